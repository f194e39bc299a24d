// SPDX-License-Identifier: GPL-2.0

//! Connection layer control (CLC): the handshake that runs over TCP before any data.
//!
//! ```text
//! client                                      server
//! Proposal::new            --- Proposal -->   choose
//! check_accept             <--- Accept ----
//! GroupParams::confirming  --- Confirm --->   check_confirm
//! ```
//!
//! Either side may send a [`Decline`] in place of its next message, and both then use plain TCP. A
//! [`Frame`] holds one message's bytes. Parsing checks only a message's form, and a failure ends
//! the connection. The `check_*` functions check its values, and a failure is a [`Reason`] to
//! decline.
//!
//! RFC 7609 has version 1's flows in section 3.5 and its formats in appendix A.2. Version 2 and
//! SMC-D have no RFC; `net/smc/smc_clc.h` is their reference.

#![forbid(unsafe_code)]
#![warn(clippy::arithmetic_side_effects, clippy::indexing_slicing)]
#![warn(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

pub mod tcp_option;

mod accept_confirm;
mod buffer;
mod check;
mod choose;
mod decline;
mod ece;
mod eid;
mod frame;
mod header;
mod offer;
mod params;
mod proposal;
mod reason;
mod roce;
mod subnet;

pub use accept_confirm::AcceptConfirm;
pub use buffer::{Buffer, BufferSize, IsmBuffer, RdmaBuffer};
pub use check::{check_accept, check_confirm};
pub use choose::{choose, Choice, Host, Path};
pub use decline::Decline;
pub use ece::{Options, VENDOR_ID};
pub use eid::{Eid, Eids};
pub use frame::{Frame, Start};
pub use offer::Offer;
pub use params::GroupParams;
pub use proposal::Proposal;
pub use reason::Reason;
pub use roce::RoceSet;
pub use subnet::{Prefix, Subnets};

use crate::wire::{Gid, Mac};

/// The operating system's code in version 2 messages.
const OS_LINUX: u8 = 2;

/// A whole, well-formed message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant)] // There is no allocator here.
pub enum Message {
    /// The client lists the transports that it could use.
    Proposal(Proposal),
    /// The server names the transport that it chose, and its receive buffer.
    Accept(AcceptConfirm),
    /// The client agrees, and names its receive buffer.
    Confirm(AcceptConfirm),
    /// Either side refuses SMC.
    Decline(Decline),
}

/// The bytes are not a CLC message, so nothing after them can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// The addresses of a RoCE port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Port {
    /// The port's RDMA address.
    pub gid: Gid,
    /// The port's Ethernet address.
    pub mac: Mac,
}

/// Identifies an ISM device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IsmId {
    /// The device's fabric, which `net/smc` calls the CHID. Only devices on one fabric can reach
    /// each other. The field is zero where version 1 leaves it out.
    pub fabric: u16,
    /// The device's UUID. Only its first half is sent, unless the device is emulated.
    pub gid: Gid,
}

impl IsmId {
    /// Whether software provides the device, as it does the loopback device.
    pub fn is_emulated(&self) -> bool {
        self.fabric >= 0xff00
    }

    /// Builds an ID from the halves of a GID. Only an emulated device keeps the second half.
    fn from_halves(fabric: u16, first: u64, second: u64) -> IsmId {
        let mut id = IsmId {
            fabric,
            gid: [0; 16],
        };
        let second = if id.is_emulated() { second } else { 0 };
        id.gid = ((u128::from(first) << 64) | u128::from(second)).to_be_bytes();
        id
    }

    /// Returns the two halves of the GID as they are sent.
    fn halves(&self) -> (u64, u64) {
        let gid = u128::from_be_bytes(self.gid);
        let second = if self.is_emulated() { gid as u64 } else { 0 };
        ((gid >> 64) as u64, second)
    }
}
