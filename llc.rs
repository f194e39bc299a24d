// SPDX-License-Identifier: GPL-2.0

//! Link layer control: the messages on an SMC-R link that manage its link group.
//!
//! [`Message`] is their format, in both versions. [`Control`] is one end of a group: it decides
//! what to send, which links work, and what each end knows of the other's RMBs. Its owner has the
//! queue pairs and the memory. What can be done at once is asked of it through [`Driver`], and what
//! has to sleep waits as a [`Chore`].

#![forbid(unsafe_code)]
#![warn(clippy::arithmetic_side_effects, clippy::indexing_slicing)]
#![warn(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod control;
pub mod link;
mod links;
mod loss;
mod message;
mod own_keys;
mod peer_keys;
pub mod rkey;
mod watchdog;

pub use control::{Control, Way};
pub use links::{LinkEnd, LinkFacts, LinkId, PerLink, Symmetry};
pub use loss::Loss;
pub use message::{Body, Message};
pub use own_keys::{OwnRmb, Standing};
pub use peer_keys::{PeerRef, PeerRmb, RemoteKey};
pub use watchdog::Pulse;

use crate::clc::Reason;
use crate::wire::{Gid, Role, Version};

/// The length of a message. Some of version 2's have a tail beyond it.
pub const SIZE: usize = 44;
/// The longest message of version 2.
pub const MAX_SIZE: usize = 8192;
/// The most RMBs at one end of a group: their keys must fit in one ADD LINK.
pub const MAX_RMBS: usize = 500;
/// How often [`Control::tick`] is called.
pub const TICK_MS: u32 = 1000;
/// The most requests that a [`Control`] has on a link for its RMBs.
pub const WINDOW: usize = 8;

/// How long a server waits for the reply to the first CONFIRM LINK before it declines.
///
/// Linux's C client gives up after 5 s, and the two Declines must not cross.
pub const CONFIRM_WAIT_MS: u32 = 3000;

/// What holds for a group's whole life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charter {
    /// Only the server numbers, adds and deletes links.
    pub role: Role,
    /// The format of the messages.
    pub version: Version,
    /// The links to keep: 1 or 2.
    pub max_links: u8,
    /// The most connections; 0 before version 2.1.
    pub max_connections: u8,
    /// No router is between the hosts.
    pub direct: bool,
    /// Both ends have agreed that CONFIRM RKEY and DELETE RKEY get no reply.
    pub key_notices: bool,
    /// On a server: the client's spare port, if it has listed one.
    pub other_port: Option<Gid>,
    /// How long a link may be silent before it is tested, if it ever is.
    pub test_link_ms: Option<u32>,
    /// Names the group in logs; a link's name is this plus its number.
    pub id: u32,
}

/// Where a link group is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The first CONFIRM LINK has not yet gone both ways.
    Confirming,
    /// Connections can use it.
    Up,
    /// It has ended for good.
    Down,
}

/// Comes back through [`Control::delivered`] when a request has been carried out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt(pub u32);

/// The group's owner. A request that can't be posted fails its link: [`Control::lose_link`] follows.
pub trait Driver {
    /// Posts a message. It is longer than [`SIZE`] only in the course of an [`Chore::Open`] or
    /// [`Chore::Connect`], and then only once.
    fn send(&mut self, link: LinkId, message: &[u8], receipt: Receipt);
    /// Posts a request that opens an RMB to the peer's writes on `link`.
    fn register(&mut self, link: LinkId, rmb: usize, receipt: Receipt);
    /// Takes note of some news.
    fn tell(&mut self, event: Event);
}

/// News for the group's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The first link is confirmed.
    Up,
    /// The RMB's [`Standing`] is no longer pending.
    Announced {
        /// Its index.
        rmb: usize,
    },
    /// The group has ended.
    Down(Reason),
}

/// Work for the group's owner, one at a time. It stays due until its outcome is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    /// Stop the link's queue pair, report what it had completed, and free it. Then
    /// [`Control::closed`].
    Close(LinkId),
    /// Call [`Control::rerouting`], then have every connection ask for its [`Way`].
    Reroute,
    /// Make a queue pair, and give each RMB a key on it with [`Control::set_key`]. Then
    /// [`Control::opened`].
    Open {
        /// The new link.
        link: LinkId,
        /// It should have another port than this one.
        beside: LinkId,
        /// With the same port it would be of no use.
        must_differ: bool,
        /// The port that the server has asked for.
        preferred: Option<Gid>,
    },
    /// Connect the link's queue pair. Then [`Control::connected`].
    Connect {
        /// The new link.
        link: LinkId,
        /// The peer's end.
        theirs: LinkEnd,
    },
    /// Look for another port than this link's. Then [`Control::scouted`].
    Scout {
        /// A link that works.
        beside: LinkId,
    },
}
