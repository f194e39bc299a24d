// SPDX-License-Identifier: GPL-2.0

//! The processes that hold sockets, as far as `/proc` shows them to this user.

use crate::output::escaped;
use serde_json::{json, Value};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt, fs,
    path::{Path, PathBuf},
};

#[derive(Clone)]
struct Process {
    pid: u32,
    command: String,
}

/// The processes that hold one socket, in the order of their IDs.
#[derive(Clone, Default)]
pub struct Holders(Vec<Process>);

impl Holders {
    /// Returns the first process's name.
    pub fn command(&self) -> Option<&str> {
        Some(&self.0.first()?.command)
    }

    pub fn json(&self) -> Value {
        let process = |one: &Process| json!({ "pid": one.pid, "command": one.command });
        self.0.iter().map(process).collect()
    }
}

/// Shows the first process, and how many others there are.
impl fmt::Display for Holders {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_slice() {
            [] => out.write_str("-"),
            [only] => write!(out, "{}/{}", only.command, only.pid),
            [first, others @ ..] => write!(out, "{}/{}+{}", first.command, first.pid, others.len()),
        }
    }
}

/// Returns each process's directory by its ID.
pub fn directories() -> BTreeMap<u32, PathBuf> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
        .collect()
}

/// Maps each socket's inode to the processes that hold it.
pub fn socket_holders() -> HashMap<u64, Holders> {
    let mut holders = HashMap::<u64, Holders>::new();
    for (pid, directory) in directories() {
        let inodes = socket_inodes(&directory);
        if inodes.is_empty() {
            continue;
        }
        // The process may have exited meanwhile.
        let Ok(line) = fs::read(directory.join("comm")) else {
            continue;
        };
        let command = escaped(line.strip_suffix(b"\n").unwrap_or(&line));
        let process = Process { pid, command };
        for inode in inodes {
            holders.entry(inode).or_default().0.push(process.clone());
        }
    }
    holders
}

fn socket_inodes(process: &Path) -> BTreeSet<u64> {
    let descriptors = fs::read_dir(process.join("fd"))
        .into_iter()
        .flatten()
        .flatten();
    let inodes = descriptors.filter_map(|descriptor| {
        let target = fs::read_link(descriptor.path()).ok()?;
        let inode = target
            .to_str()?
            .strip_prefix("socket:[")?
            .strip_suffix(']')?;
        inode.parse().ok()
    });
    inodes.collect()
}
