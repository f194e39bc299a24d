// SPDX-License-Identifier: GPL-2.0

//! `smcctl save` and `restore`.

pub(super) mod file;

mod parse;
mod render;
mod settings;

use self::settings::Settings;
use crate::{
    error::{Error, Result},
    output::{self, escaped},
};
use clap::{Args, ValueHint};
use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// The file that is restored whenever the module is loaded.
pub const PATH: &str = "/etc/smc-rs.toml";

pub const SAVE_EXAMPLES: &str = "\
Examples:
  smcctl enable 6379 && smcctl exclude add 10.0.0.0/8 && smcctl save
  ip netns exec blue smcctl save --file blue.toml";
pub const RESTORE_EXAMPLES: &str = "\
Examples:
  editor /etc/smc-rs.toml && smcctl restore
  ip netns exec blue smcctl restore --file blue.toml";

#[derive(Args)]
pub struct Location {
    /// Another file than /etc/smc-rs.toml, which is the initial network namespace's
    #[arg(short, long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
}

impl Location {
    fn path(&self) -> &Path {
        self.file.as_deref().unwrap_or(Path::new(PATH))
    }

    fn name(&self) -> String {
        escaped(self.path().as_os_str().as_bytes())
    }

    /// Keeps one namespace's settings from taking the place of another's. The module is loaded.
    fn require_its_namespace(&self) -> Result {
        if self.file.is_none() && !settings::is_initial_namespace() {
            return Err(Error::new(format!(
                "{PATH} is for the host's initial network namespace; give this one a file with --file"
            )));
        }
        Ok(())
    }

    /// Returns the file's text and its settings, or `None` if there is no file.
    fn load(&self, advice: &str) -> Result<Option<(String, Settings)>> {
        let name = self.name();
        let bytes = file::read(self.path())
            .map_err(|error| Error::cannot(format!("read {name}"), &error))?;
        let parsed = bytes.as_deref().map(parse::file).transpose();
        parsed.map_err(|parse::BadLine { number, why }| {
            Error::new(format!("{name}, line {number}: {}{advice}", escaped(why)))
        })
    }
}

pub fn save(location: Location, as_json: bool) -> Result {
    let live = Settings::read()?;
    location.require_its_namespace()?;
    // A file that can't be understood may be the only copy of somebody's settings.
    let old = location.load("; correct or remove the file, and save again")?;
    let text = render::file(old, &live)?;
    let name = location.name();
    file::replace(location.path(), &text)
        .map_err(|error| Error::cannot(format!("write {name}"), &error))?;
    report(&format!("the settings are saved in {name}"), &live, as_json)
}

pub fn restore(location: Location, as_json: bool) -> Result {
    let name = location.name();
    let (_, saved) = location
        .load("")?
        .ok_or_else(|| Error::new(format!("there is no {name}; `smcctl save` writes it")))?;
    let before = Settings::read()?;
    location.require_its_namespace()?;
    saved.apply().inspect_err(|_| {
        // The first error is the one to report.
        let _ = before.apply();
    })?;
    report(
        &format!("the settings in {name} are in force"),
        &saved,
        as_json,
    )
}

fn report(sentence: &str, settings: &Settings, as_json: bool) -> Result {
    if as_json {
        output::print_json(&settings.json())
    } else {
        output::print(&format!("{sentence}\n"))
    }
}
