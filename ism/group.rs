// SPDX-License-Identifier: GPL-2.0

//! An SMC-D link group: the parameters that a first contact has agreed on, and how long they are
//! valid.
//!
//! The C module uses one group for both roles and all namespaces, so its groups don't match ours
//! one to one. Each Accept and Confirm has the ID of its sender's group, and our group records the
//! IDs that it has seen.

use super::groups::SortKey;
use crate::{
    clc::{GroupParams, Options},
    sys::invariant,
    wire::{Gid, Instant, Role, Version},
};
use kernel::prelude::*;

/// How long after a contact a server relies on the client to have its group. The C module keeps a
/// group for 600 s, and the handshakes at both ends of that time may be slow.
const FRESH_MS: u32 = 580_000;
/// How long a server keeps an idle group. That is longer than the C module does, so that the group
/// still knows the ID in the C module's shutdown signal.
const SERVER_IDLE_MS: u32 = 610_000;
/// How long a client keeps an idle group.
const CLIENT_IDLE_MS: u32 = 620_000;
/// How many of the peer's group IDs a group records. The oldest is forgotten first.
const MAX_PEER_IDS: usize = 512;

/// What connections must have in common, besides our device, to share a group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct GroupKey {
    pub namespace: u64,
    pub role: Role,
    /// The GID of the peer's device.
    pub peer: Gid,
    /// The VLAN ID. It is zero without a VLAN, and in version 2.
    pub vlan: u16,
    pub version: Version,
    /// The extensions that the server would agree to.
    pub options: Options,
}

/// The description of a group in a listing.
#[derive(Clone, Copy)]
pub struct GroupInfo {
    pub id: u32,
    pub key: GroupKey,
    /// The parameters of the first contact, with the peer's host name.
    pub params: GroupParams,
    pub connections: u32,
    /// The total size of the group's DMBs.
    pub buffer_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// No handshake has succeeded yet.
    FirstContact,
    /// A handshake has succeeded, most recently at `last_contact`.
    Established { last_contact: Instant },
    /// The group takes no new connections.
    Closed,
    /// The group takes no new connections, and the ones that it has are being ended.
    Ended,
}

pub(super) struct Group {
    pub(super) id: u32,
    pub(super) sort_key: SortKey,
    pub(super) key: GroupKey,
    pub(super) params: GroupParams,
    state: State,
    /// The IDs of the peer's groups that our connections have been in.
    pub(super) peer_ids: KVec<u32>,
    /// The number of connections, including those whose handshake is pending.
    connections: u32,
    pub(super) buffer_bytes: u64,
    /// When a connection last left the group.
    last_removal: Instant,
}

impl Group {
    pub(super) fn new(id: u32, sort_key: SortKey, key: GroupKey, params: GroupParams) -> Self {
        Self {
            id,
            sort_key,
            key,
            params,
            state: State::FirstContact,
            peer_ids: KVec::new(),
            connections: 0,
            buffer_bytes: 0,
            last_removal: Instant::default(),
        }
    }

    pub(super) fn info(&self) -> GroupInfo {
        GroupInfo {
            id: self.id,
            key: self.key,
            params: self.params,
            connections: self.connections,
            buffer_bytes: self.buffer_bytes,
        }
    }

    pub(super) fn is_in_first_contact(&self) -> bool {
        self.state == State::FirstContact
    }

    /// Returns whether the client must still have its side of the group. An open connection doesn't
    /// show that, since the client may have closed its end long ago.
    pub(super) fn is_fresh(&self, now: Instant) -> bool {
        match self.state {
            State::Established { last_contact } => now < last_contact.after(FRESH_MS),
            State::FirstContact | State::Closed | State::Ended => false,
        }
    }

    /// Returns whether the group takes new connections.
    pub(super) fn is_open(&self) -> bool {
        !matches!(self.state, State::Closed | State::Ended)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state == State::Ended
    }

    pub(super) fn has_peer_id(&self, peer_id: u32) -> bool {
        self.peer_ids.contains(&peer_id)
    }

    /// Records that a connection of this group is in the peer's group `peer_id`.
    pub(super) fn add_peer_id(&mut self, peer_id: u32) -> Result {
        if !self.has_peer_id(peer_id) {
            if self.peer_ids.len() == MAX_PEER_IDS {
                self.peer_ids.remove(0)?;
            }
            self.peer_ids.push(peer_id, GFP_KERNEL)?;
        }
        Ok(())
    }

    /// Records that a handshake has succeeded with these `params`.
    pub(super) fn confirm_contact(&mut self, params: &GroupParams, now: Instant) {
        // The Confirm decides the options, and has the client's host name.
        if params.first_contact && self.key.role == Role::Server {
            self.params = *params;
        }
        if self.is_open() {
            self.state = State::Established { last_contact: now };
        }
    }

    pub(super) fn add_connection(&mut self) {
        self.connections = invariant::add(self.connections, 1);
    }

    pub(super) fn remove_connection(&mut self, now: Instant) {
        self.connections = invariant::sub(self.connections, 1);
        self.last_removal = now;
    }

    pub(super) fn close(&mut self) {
        if self.is_open() {
            self.state = State::Closed;
        }
    }

    pub(super) fn end(&mut self) {
        self.state = State::Ended;
    }

    /// Returns whether the group has no connection, and no subsequent contact can use it.
    pub(super) fn is_obsolete(&self) -> bool {
        self.connections == 0 && !matches!(self.state, State::Established { .. })
    }

    /// Returns when the group is to be removed, if it is idle.
    pub(super) fn expiry(&self) -> Option<Instant> {
        (self.connections == 0).then(|| {
            self.last_removal.after(match self.key.role {
                Role::Server => SERVER_IDLE_MS,
                Role::Client => CLIENT_IDLE_MS,
            })
        })
    }
}
