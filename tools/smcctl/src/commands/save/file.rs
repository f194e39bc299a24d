// SPDX-License-Identifier: GPL-2.0

//! Reads a file, and replaces one so that a crash or a full disk leaves it whole.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{fchown, MetadataExt, PermissionsExt},
    path::{self, Path},
};
use tempfile::NamedTempFile;

const NEW_FILE_MODE: u32 = 0o644;

/// Returns the file's contents, or `None` if there is no file.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => fs::read(path).map(Some),
        Ok(_) => Err(io::Error::other("it is not a regular file")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Gives the file a new text. It keeps its owner and its mode, and a link to it stays a link.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| path::absolute(path))?;
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    // The kind of error leaves out the temporary name, which would only confuse.
    let new = NamedTempFile::new_in(directory).map_err(|error| error.kind())?;
    let mut file = new.as_file();
    file.write_all(text.as_bytes())?;
    match fs::metadata(&path) {
        Ok(old) => {
            fchown(file, Some(old.uid()), Some(old.gid()))?;
            file.set_permissions(old.permissions())?;
        }
        Err(_) => file.set_permissions(Permissions::from_mode(NEW_FILE_MODE))?,
    }
    file.sync_all()?;
    new.persist(&path)?;
    File::open(directory)?.sync_all()
}
