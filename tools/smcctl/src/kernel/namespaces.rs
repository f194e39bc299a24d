// SPDX-License-Identifier: GPL-2.0

//! The network namespaces that `/proc` and `/run/netns` show.

use super::processes;
use crate::{
    error::{Error, Result},
    output::escaped,
};
use serde_json::Value;
use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

const OWN: &str = "/proc/thread-self/ns/net";
/// `ip netns` keeps its namespaces here.
pub const NAMED: &str = "/run/netns";
/// This is `NET_NS_INIT_INO`, which Debian 13's headers lack.
const INITIAL_INODE: u64 = 0xefff_fff9;
const INITIAL_NAME: &str = "host";
const TURN_WAIT: Duration = Duration::from_secs(10);

/// Keeps other runs of `smcctl` from changing this namespace's lists, until the file is closed.
///
/// Any user may hold that lock, so after `TURN_WAIT` the caller goes on without it.
pub fn take_turn() -> Option<File> {
    let (file, start) = (File::open(OWN).ok()?, Instant::now());
    // SAFETY: The descriptor is open, and the call touches no memory.
    while unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) } != 0 {
        let is_held = io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock;
        if !is_held || start.elapsed() > TURN_WAIT {
            return None;
        }
        thread::sleep(Duration::from_millis(5));
    }
    Some(file)
}

#[derive(Clone)]
pub struct Namespace {
    pub inode: u64,
    /// No two namespaces have the same name.
    name: Option<String>,
    /// The files that stood for the namespace when it was found.
    files: Vec<PathBuf>,
}

impl Namespace {
    fn new(inode: u64) -> Self {
        Self {
            inode,
            name: (inode == INITIAL_INODE).then(|| INITIAL_NAME.to_owned()),
            files: Vec::new(),
        }
    }

    /// Returns the JSON object with the namespace's name and inode number added.
    pub fn added_to(&self, mut object: Value) -> Value {
        if let Some(fields) = object.as_object_mut() {
            fields.insert("namespace".into(), self.to_string().into());
            fields.insert("namespace_inode".into(), self.inode.into());
        }
        object
    }

    /// Returns `None` if the namespace has lost its processes and its name meanwhile.
    fn open(&self) -> Option<File> {
        let mut opened = self.files.iter().filter_map(|path| File::open(path).ok());
        opened.find(|file| file.metadata().is_ok_and(|found| found.ino() == self.inode))
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => out.write_str(name),
            None => write!(out, "net:[{}]", self.inode),
        }
    }
}

/// The namespaces by their inode numbers.
pub struct Namespaces(BTreeMap<u64, Namespace>);

impl Namespaces {
    pub fn find() -> Self {
        let mut found = Self(BTreeMap::new());
        let Ok(own) = fs::metadata(OWN) else {
            return found;
        };
        for path in entries(Path::new(NAMED)) {
            let name = path.file_name().map(|name| escaped(name.as_bytes()));
            if let Some(namespace) = found.add(path, own.dev()) {
                let name = name.filter(|name| name != INITIAL_NAME && !name.starts_with("net:["));
                namespace.name = namespace.name.take().or(name);
            }
        }
        // A thread may be in another namespace than its process.
        for (_, process) in processes::directories() {
            for thread in entries(&process.join("task")) {
                found.add(thread.join("ns/net"), own.dev());
            }
        }
        found
    }

    /// Records the namespace that `path` stands for, if the file is on the namespaces' file system.
    fn add(&mut self, path: PathBuf, file_system: u64) -> Option<&mut Namespace> {
        let file = fs::metadata(&path).ok();
        let inode = file.filter(|file| file.dev() == file_system)?.ino();
        let namespace = self.0.entry(inode).or_insert_with(|| Namespace::new(inode));
        namespace.files.push(path);
        Some(namespace)
    }

    /// Returns the namespace with this inode number, even if it wasn't found.
    pub fn get(&self, inode: u64) -> Namespace {
        let found = self.0.get(&inode).cloned();
        found.unwrap_or_else(|| Namespace::new(inode))
    }

    /// Calls `read` in each namespace. The initial one comes first, and the others go by name.
    pub fn in_each<T>(&self, read: impl Fn() -> Result<T>) -> Result<Vec<(Namespace, T)>> {
        let home = File::open(OWN).map_err(|error| Error::cannot(format!("open {OWN}"), &error))?;
        // This fails before the move to a namespace from which there would be no way back.
        enter(&home)?;
        let mut namespaces: Vec<_> = self.0.values().collect();
        namespaces.sort_by_cached_key(|one| (one.inode != INITIAL_INODE, one.to_string()));
        let mut results = Vec::new();
        for namespace in namespaces {
            let Some(file) = namespace.open() else {
                continue;
            };
            enter(&file)?;
            let result = read();
            enter(&home)?;
            results.push((namespace.clone(), result?));
        }
        Ok(results)
    }
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn enter(namespace: &File) -> Result {
    // SAFETY: The call takes no pointer.
    if unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) } == 0 {
        return Ok(());
    }
    let (action, cause) = ("enter each network namespace", io::Error::last_os_error());
    Err(Error::cannot_without("CAP_SYS_ADMIN", action, &cause))
}
