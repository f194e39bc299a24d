// SPDX-License-Identifier: GPL-2.0

//! What the kernel knows, as plain values. Any text in them has been escaped.
//!
//! These files work with the C module too, so whatever only smc_rs reports is an `Option`.

pub mod adoption;
pub mod devices;
pub mod eids;
pub mod exclusions;
pub mod interface_state;
pub mod interfaces;
pub mod links;
pub mod listeners;
pub mod log;
pub mod module;
pub mod namespaces;
pub mod pnets;
pub mod processes;
pub mod socket;
pub mod sockets;
pub mod stats;
pub mod system;
pub mod tcp_return;

mod attributes;
mod family;
mod netlink;

use crate::{
    abi::{SMC_DIAG_MODE_SMCD, SMC_DIAG_MODE_SMCR},
    reason::Reason,
};
use serde_json::{json, Value};
use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Transport {
    #[value(name = "smc-d", aliases = ["smcd", "d"])]
    SmcD,
    #[value(name = "smc-r", aliases = ["smcr", "r"])]
    SmcR,
    Tcp,
}

impl Transport {
    fn from_mode(mode: u32) -> Self {
        match mode {
            SMC_DIAG_MODE_SMCR => Self::SmcR,
            SMC_DIAG_MODE_SMCD => Self::SmcD,
            _ => Self::Tcp,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::SmcD => "SMC-D",
            Self::SmcR => "SMC-R",
            Self::Tcp => "TCP",
        }
    }
}

/// Why a connection is TCP, or why it broke.
#[derive(Clone, Copy)]
pub struct Cause {
    pub reason: Reason,
    /// The reason is the one in the peer's Decline.
    pub from_peer: bool,
}

impl Cause {
    fn new(reason: u32, peer_diagnosis: u32) -> Option<Self> {
        let from_peer = Reason(reason) == Reason::PEER_DECLINED && peer_diagnosis != 0;
        let reason = Reason(if from_peer { peer_diagnosis } else { reason });
        (reason != Reason::NONE).then_some(Self { reason, from_peer })
    }

    pub fn json(&self) -> Value {
        json!({
            "code": self.reason.code(),
            "text": self.reason.text(),
            "from_peer": self.from_peer,
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.from_peer {
            write!(out, "{}: ", Reason::PEER_DECLINED.text())?;
        }
        write!(out, "{} ({})", self.reason.text(), self.reason.code())
    }
}

impl Reason {
    /// Formats the code as smc-tools and IBM's manuals write it.
    pub fn code(self) -> String {
        format!("{:#010x}", self.0)
    }
}

fn role(is_server: bool) -> &'static str {
    if is_server {
        "server"
    } else {
        "client"
    }
}
