// SPDX-License-Identifier: GPL-2.0

//! Connection layer control: the handshake that runs over TCP before any data.
//!
//! ```text
//! client                               server
//! Proposal::new    --- Proposal -->    choose
//! check_accept     <--- Accept ----
//! Terms::confirming --- Confirm -->    check_confirm
//! ```
//!
//! Either side may send a [`Decline`] in place of its next message, and both then use plain TCP.
//! A [`Frame`] holds one message's bytes. Parsing judges only a message's form, and a failure
//! ends the connection; the checks judge its values, and a failure is a [`Reason`] to decline.

#![forbid(unsafe_code)]
#![warn(clippy::arithmetic_side_effects, clippy::indexing_slicing)]
#![warn(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

pub mod tcp_option;

mod buffer;
mod check;
mod choose;
mod decline;
mod ece;
mod eid;
mod frame;
mod grant;
mod header;
mod offer;
mod proposal;
mod reason;
mod subnet;
mod terms;

pub use buffer::{Buffer, BufferSize, IsmBuffer, RdmaBuffer};
pub use check::{check_accept, check_confirm};
pub use choose::{choose, Choice, Host, Path};
pub use decline::Decline;
pub use ece::{Options, VENDOR_ID};
pub use eid::{Eid, Eids};
pub use frame::Frame;
pub use grant::Grant;
pub use offer::Offer;
pub use proposal::Proposal;
pub use reason::Reason;
pub use subnet::{Prefix, Subnets};
pub use terms::Terms;

use crate::wire::{Gid, Mac};

/// How long each side waits for the other's next message.
pub const WAIT_MS: u32 = 6000;

/// The operating system's code in version 2 messages.
const OS_LINUX: u8 = 2;

/// A whole, well-formed message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant)] // There is no allocator here.
pub enum Message {
    /// What the client could use.
    Proposal(Proposal),
    /// What the server chose, and its buffer.
    Accept(Grant),
    /// The client's agreement, and its buffer.
    Confirm(Grant),
    /// Either side's refusal.
    Decline(Decline),
}

/// The bytes are not a CLC message, so nothing after them can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// The addresses of a RoCE port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Port {
    /// Its RDMA address.
    pub gid: Gid,
    /// Its Ethernet address.
    pub mac: Mac,
}

/// Names an ISM device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IsmId {
    /// Only devices on one fabric can reach each other. Zero where version 1 leaves it out.
    pub fabric: u16,
    /// The device's UUID. Only its first half travels, unless the device is emulated.
    pub gid: Gid,
}

impl IsmId {
    /// Whether software provides the device, as it does the loopback.
    pub fn is_emulated(&self) -> bool {
        self.fabric >= 0xff00
    }

    fn from_halves(fabric: u16, first: u64, second: u64) -> IsmId {
        let mut id = IsmId {
            fabric,
            gid: [0; 16],
        };
        let second = if id.is_emulated() { second } else { 0 };
        id.gid = ((u128::from(first) << 64) | u128::from(second)).to_be_bytes();
        id
    }

    /// The GID's halves as they travel.
    fn halves(&self) -> (u64, u64) {
        let gid = u128::from_be_bytes(self.gid);
        let second = if self.is_emulated() { gid as u64 } else { 0 };
        ((gid >> 64) as u64, second)
    }
}
