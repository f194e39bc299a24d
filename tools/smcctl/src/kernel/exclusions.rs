// SPDX-License-Identifier: GPL-2.0

//! The ports and peers that this namespace keeps on TCP.

mod peers;

pub use peers::Peers;

use super::module;
use crate::{
    error::{Error, Result},
    ports::Ports,
};
use serde_json::{json, Value};
use std::{
    fmt::Display,
    fs::{File, OpenOptions},
    io::{self, Read, Write},
    net::IpAddr,
    str::FromStr,
};

const PORTS: &str = "/proc/sys/net/smc/exclude_ports";
const PEERS: &str = "/proc/sys/net/smc/exclude_peers";
/// The buffer for reading a sysctl has room for the longest list.
const LIST_BYTES: usize = 256 * 1024;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Exclusions {
    pub ports: Ports,
    pub peers: Peers,
}

impl Exclusions {
    /// Returns whether a connection with `peer` stays on TCP, if `port` is its server's.
    pub fn covers(&self, peer: IpAddr, port: u16) -> bool {
        let peer = peer.to_canonical();
        self.ports.contains(port) || self.peers.iter().any(|prefix| prefix.contains(&peer))
    }

    pub fn is_empty(&self) -> bool {
        self.ports.is_empty() && self.peers.is_empty()
    }

    pub fn json(&self) -> Value {
        json!({ "ports": self.ports.to_string(), "peers": self.peers.texts() })
    }
}

/// Returns the exclusions. A module that is too old to have any has an empty list.
pub fn read() -> Result<Exclusions> {
    module::require_ours()?;
    Ok(Exclusions {
        ports: read_list(PORTS)?,
        peers: read_list(PEERS)?,
    })
}

/// Replaces the exclusions `old`, which are in force. If that fails, they stay.
pub fn replace(old: &Exclusions, new: &Exclusions) -> Result {
    replace_list(PEERS, &old.peers, &new.peers)?;
    replace_list(PORTS, &old.ports, &new.ports).inspect_err(|_| {
        // The first error is the one to report.
        let _ = replace_list(PEERS, &new.peers, &old.peers);
    })
}

fn read_list<T: Default + FromStr<Err = String>>(path: &str) -> Result<T> {
    let read = || {
        // A single read gets the list as it was at one moment.
        let mut list = vec![0; LIST_BYTES];
        let len = File::open(path)?.read(&mut list)?;
        list.truncate(len);
        let list = String::from_utf8_lossy(&list);
        list.parse().map_err(io::Error::other)
    };
    match read() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        result => result.map_err(|error| Error::cannot(format!("read {path}"), &error)),
    }
}

fn replace_list<T: Display + PartialEq>(path: &str, old: &T, new: &T) -> Result {
    if old == new {
        return Ok(());
    }
    let file = OpenOptions::new().write(true).open(path);
    let written = file.and_then(|mut file| file.write_all(format!("{new}\n").as_bytes()));
    written.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::new(
            "the loaded smc_rs is too old for exclusions; try `smcctl unload && modprobe smc_rs`",
        ),
        _ => Error::cannot_change(format!("set {path}"), &error),
    })
}
