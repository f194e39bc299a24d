// SPDX-License-Identifier: GPL-2.0

//! Link layer control (LLC): the messages on an SMC-R link that manage its link group.
//!
//! [`Message`] is their format, in both versions. [`Control`] is one end of a group: it decides
//! what to send and which links work, and it has the rkeys of both ends' RMBs. Its owner has the
//! queue pairs and the memory. `Control` asks the owner through [`Driver`] for what can be done at
//! once, and leaves what has to sleep as [`DeferredWork`].
//!
//! RFC 7609 has version 1's flows in sections 3.5.1 and 3.5.5, and its formats in appendix A.3.
//! Version 2 has no RFC; `net/smc/smc_llc.c` is its reference.

#![forbid(unsafe_code)]
#![warn(clippy::arithmetic_side_effects, clippy::indexing_slicing)]
#![warn(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod control;
mod links;
mod local_rkeys;
mod loss;
mod message;
mod rtokens;
mod watchdog;

pub use control::{Control, TxPath};
pub use links::{LinkAttrs, LinkEnd, LinkId, PerLink, Symmetry};
pub use local_rkeys::{LocalRmbRow, RkeyState};
pub use loss::LinkDownReason;
pub use message::{link, rkey, Body, Message};
pub use rtokens::{PeerRmbId, PeerRmbRow, Rtoken};
pub use watchdog::LinkActivity;

use crate::clc::Reason;
use crate::wire::{Gid, Role, Version};

/// The length of a message. Some version 2 messages have a tail beyond it.
pub const SIZE: usize = 44;
/// The length of the longest version 2 message.
pub const MAX_SIZE: usize = 8192;
/// The most RMBs at one end of a group. Their rkeys must fit in one ADD LINK.
pub const MAX_RMBS: usize = 500;
/// How often [`Control::tick`] is called.
pub const TICK_MS: u32 = 1000;
/// The most work requests for RMBs that a [`Control`] has outstanding on one link.
pub const WINDOW: usize = 8;

/// How long a server waits for the reply to the first CONFIRM LINK before it declines.
///
/// Linux's C client gives up after 5 s, and the two Declines must not cross.
pub const CONFIRM_WAIT_MS: u32 = 3000;

/// The settings that hold for a group's whole life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupConfig {
    /// This end's role. Only the server numbers, adds and deletes links.
    pub role: Role,
    /// The version, which decides the format of the messages.
    pub version: Version,
    /// The number of links to keep: 1 or 2.
    pub max_links: u8,
    /// The most connections in the group, or 0 before version 2.1.
    pub max_connections: u8,
    /// No router is between the hosts.
    pub direct: bool,
    /// Both ends have agreed that CONFIRM RKEY and DELETE RKEY get no reply.
    pub key_notices: bool,
    /// On a server, the client's spare port, if the client has listed one.
    pub other_port: Option<Gid>,
    /// How long a link may be silent before it gets a TEST LINK. `None` turns the test off.
    pub test_link_ms: Option<u32>,
    /// The group's ID in logs. A link's ID is this plus the link's number.
    pub id: u32,
}

/// The state of a link group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The first CONFIRM LINK has not yet gone both ways.
    Confirming,
    /// Connections can use the group.
    Up,
    /// The group has ended for good.
    Down,
}

/// Identifies a work request. The owner passes it to [`Control::delivered`] on completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendTag(pub u32);

/// The operations that a group's owner provides. None of them may sleep.
///
/// If a work request can't be posted, its link has failed, and the owner calls
/// [`Control::link_down`] afterwards.
pub trait Driver {
    /// Posts a message. It is longer than [`SIZE`] only in the course of a [`DeferredWork::Open`]
    /// or a [`DeferredWork::Connect`], and then only once.
    fn send(&mut self, link: LinkId, message: &[u8], tag: SendTag);
    /// Posts a work request that registers an RMB for the peer's writes on `link`.
    fn register(&mut self, link: LinkId, rmb: usize, tag: SendTag);
    /// Reports an event to the owner.
    fn notify(&mut self, event: Event);
}

/// A change that the group's owner has to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The first link is confirmed.
    Up,
    /// An RMB's [`RkeyState`] is no longer pending.
    RkeyStateChanged {
        /// The RMB's index.
        rmb: usize,
    },
    /// The group has ended.
    Down(Reason),
}

/// Work that may sleep, which the group's owner does one item at a time.
///
/// An item stays due until the owner reports its outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeferredWork {
    /// The owner stops the link's queue pair, reports its completions, frees it and calls
    /// [`Control::closed`].
    Close(LinkId),
    /// The owner calls [`Control::begin_reroute`], and then has every connection ask for its
    /// [`TxPath`].
    Reroute,
    /// The owner creates a queue pair, gives each RMB an rkey on it with [`Control::set_rkey`], and
    /// calls [`Control::opened`].
    Open {
        /// The new link.
        link: LinkId,
        /// An existing link, whose port the new link should avoid.
        beside: LinkId,
        /// The new link would be of no use on the port of `beside`.
        must_differ: bool,
        /// The port that the server has asked for.
        preferred: Option<Gid>,
    },
    /// The owner connects the link's queue pair, and calls [`Control::connected`].
    Connect {
        /// The new link.
        link: LinkId,
        /// The peer's end.
        theirs: LinkEnd,
    },
    /// The owner looks for a second port, and calls [`Control::alternate_port_found`].
    FindAlternatePort {
        /// A working link, whose port doesn't count.
        beside: LinkId,
    },
}
