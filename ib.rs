// SPDX-License-Identifier: GPL-2.0

//! SMC-R below the connection: link groups, their links and their RMBs (RFC 7609).
//!
//! [`Groups`] finds or creates the [`Group`] for a new connection, which becomes a [`Member`] of it
//! and gets an alert token. With an [`Rmbe`] to receive into, the member is a [`Channel`]. Each RMB
//! has exactly one RMBE, so no two connections share an rkey.
//!
//! Nothing here knows what a connection is. Events go up through [`Owner`] and [`Waiter`], and
//! questions about the rest of the host through [`Host`].

#![forbid(unsafe_code)]

mod adapter;
mod bundles;
mod failed_links;
mod group;
mod groups;
mod link;
mod mapping_wait;
mod member;
mod owners;
mod path;
mod port;
mod quirks;
mod regions;
mod rmb;
mod rmb_pool;
mod settings;
mod spread;
mod tokens;
mod waiting;

pub use adapter::Unusable;
pub use failed_links::Peer;
pub use group::{AcceptTiming, Group, GroupInfo, GroupKey, LinkInfo, NewGroup, Status};
pub use groups::{Groups, Placement};
pub use link::Notice;
pub use member::{Channel, Member, ResizeRmbe};
pub use path::Path;
pub use port::{AddressKind, Port};
pub use rmb::Rmbe;
pub use rmb_pool::cached_pages;
pub use settings::{BufferType, GroupSettings};

use crate::{
    cdc::{Delivery, Record},
    clc::Reason,
    llc::LinkId,
    wire::Gid,
};
use kernel::sync::Arc;

/// The connection that an alert token names. Its group's state is unlocked during each call.
///
/// The methods consume the reference that the lookup took, so a call costs no further atomic
/// operation.
pub trait Owner: Send + Sync {
    /// A CDC message has arrived on `link`. This must not sleep.
    fn received(self: Arc<Self>, record: &Record<'_>, link: LinkId);

    /// The peer's adapter has acknowledged a CDC message and the writes before it. This must not
    /// sleep.
    fn delivered(self: Arc<Self>, delivery: Delivery);

    /// The send queue that was too full for the connection has room again. This must not sleep.
    fn send_queue_has_room(self: Arc<Self>);

    /// Both ends have stopped a failed link, so the connections that sent on it can fail over
    /// (RFC 7609, section 4.6).
    fn fail_over(self: Arc<Self>);

    /// An IPsec policy has changed, and may now cover the connection. This may sleep.
    fn policies_changed(self: Arc<Self>);

    /// The link group has ended, and the connection must drop its [`Channel`]. This may sleep.
    fn group_ended(self: Arc<Self>);
}

/// A handshake or a connection that waits for its link group, or for the peer to learn an rkey.
pub trait Waiter: Send + Sync {
    /// The wait may be over. This runs in softirq context, with the group's state locked.
    fn wake(self: Arc<Self>);
}

/// What a link group needs from the rest of the host. Each method may sleep.
pub trait Host: Sync {
    /// Finds another port on the network of `port` that the group with `key` may use. The one with
    /// the `preferred` GID wins if it qualifies.
    fn alternate_port(&self, key: &GroupKey, port: &Port, preferred: Option<Gid>) -> Option<Port>;

    /// Logs why a group has ended while it had connections.
    fn log_failure(&self, reason: Reason);

    /// Takes a group that has ended out of the host's [`Groups`].
    fn remove_group(&self, group: &Arc<Group>);
}
