// SPDX-License-Identifier: GPL-2.0

//! The settings that can be saved, and how they are taken from the module and given to it.

use crate::{
    error::Result,
    kernel::{
        adoption, eids,
        exclusions::{self, Exclusions, Peers},
        pnets::{self, Entry},
    },
    output::Row,
    ports::Ports,
};
use serde_json::{json, Value};
use std::{collections::BTreeSet, path::Path};

/// Only the initial network namespace has this sysctl.
const HOST_SYSCTL: &str = "/proc/sys/net/smc/max_memory";

/// The format that this smcctl writes. It reads no later one.
pub const FORMAT: i64 = 1;

pub const VERSION: &str = "version";
pub const PORTS: &str = "ports";
pub const EXCLUDE_PORTS: &str = "exclude_ports";
pub const EXCLUDE_PEERS: &str = "exclude_peers";
pub const EIDS: &str = "eids";
pub const PNET_IDS: &str = "pnet_ids";

/// A setting that is `None` is left as it is.
#[derive(Default)]
pub struct Settings {
    pub ports: Option<Ports>,
    pub exclude_ports: Option<Ports>,
    pub exclude_peers: Option<Peers>,
    pub eids: Option<BTreeSet<String>>,
    pub pnet_ids: Option<BTreeSet<Assignment>>,
}

/// An entry of the PNET table.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Assignment {
    pub id: String,
    pub member: Member,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Member {
    Interface(String),
    /// A device's name or bus address, and its port.
    Device(String, u8),
}

impl Assignment {
    /// Returns an assignment for each member of `entry`.
    pub fn all_in(entry: Entry) -> impl Iterator<Item = Self> {
        let interface = entry.interface.map(Member::Interface);
        let port = entry.port.unwrap_or(1);
        let device = entry.device.map(|name| Member::Device(name, port));
        interface.into_iter().chain(device).map(move |member| Self {
            id: entry.id.clone(),
            member,
        })
    }

    fn entry(&self) -> Entry {
        let (interface, device, port) = match self.member.clone() {
            Member::Interface(name) => (Some(name), None, None),
            Member::Device(name, port) => (None, Some(name), Some(port)),
        };
        Entry {
            id: self.id.clone(),
            interface,
            device,
            port,
        }
    }
}

pub fn is_initial_namespace() -> bool {
    Path::new(HOST_SYSCTL).exists()
}

impl Settings {
    /// Returns this namespace's settings. The EIDs are the host's, and count as the initial one's.
    pub fn read() -> Result<Self> {
        let Exclusions { ports, peers } = exclusions::read()?;
        Ok(Self {
            ports: Some(adoption::ports()?),
            exclude_ports: Some(ports),
            exclude_peers: Some(peers),
            eids: is_initial_namespace().then(read_eids).transpose()?,
            pnet_ids: Some(read_pnet_ids()?),
        })
    }

    /// Puts the settings in force. The ports come last, so that their first connection finds the
    /// rest in place.
    pub fn apply(&self) -> Result {
        let old = exclusions::read()?;
        let new = Exclusions {
            ports: self.exclude_ports.as_ref().unwrap_or(&old.ports).clone(),
            peers: self.exclude_peers.as_ref().unwrap_or(&old.peers).clone(),
        };
        exclusions::replace(&old, &new)?;
        if let Some(wanted) = &self.eids {
            set_eids(wanted)?;
        }
        if let Some(wanted) = &self.pnet_ids {
            set_pnet_ids(wanted)?;
        }
        self.ports.as_ref().map_or(Ok(()), adoption::set_ports)
    }

    pub fn json(&self) -> Value {
        let entries = |all: &BTreeSet<Assignment>| -> Value {
            all.iter().map(|one| one.entry().json()).collect()
        };
        json!({
            PORTS: self.ports.as_ref().map(Ports::to_string),
            EXCLUDE_PORTS: self.exclude_ports.as_ref().map(Ports::to_string),
            EXCLUDE_PEERS: self.exclude_peers.as_ref().map(Peers::texts),
            EIDS: self.eids,
            PNET_IDS: self.pnet_ids.as_ref().map(entries),
        })
    }
}

fn read_eids() -> Result<BTreeSet<String>> {
    Ok(eids::list()?.into_iter().collect())
}

/// Leaves the EIDs that stay in place, so that no handshake misses one.
fn set_eids(wanted: &BTreeSet<String>) -> Result {
    let present = read_eids()?;
    for eid in present.difference(wanted) {
        eids::remove(eid)?;
    }
    wanted
        .difference(&present)
        .try_for_each(|eid| eids::add(eid))
}

fn read_pnet_ids() -> Result<BTreeSet<Assignment>> {
    let entries = pnets::list()?.into_iter();
    Ok(entries.flat_map(Assignment::all_in).collect())
}

fn set_pnet_ids(wanted: &BTreeSet<Assignment>) -> Result {
    let present = read_pnet_ids()?;
    // The kernel only removes an ID from all of its members at once.
    let outdated: BTreeSet<_> = present.difference(wanted).map(|one| &one.id).collect();
    for id in outdated {
        pnets::remove(id)?;
    }
    wanted.iter().try_for_each(|one| pnets::add(&one.entry()))
}
