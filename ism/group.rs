// SPDX-License-Identifier: GPL-2.0

//! An SMC-D link group: the terms that a first contact agreed on, and how long they hold.
//!
//! The C module has one kind of group for both roles and all namespaces, so its groups and ours
//! don't pair off. Each Accept and Confirm names its sender's group, and ours remembers the names.

use super::groups::Name;
use crate::{
    clc::{Options, Terms},
    wire::{Gid, Instant, Role, Version},
};
use kernel::prelude::*;

/// How long after a contact a server counts on the client's group. The C module keeps one for
/// 600 s, and a handshake at either end of that time may be slow.
const FRESH_MS: u32 = 580_000;
/// An idle group outlasts the C module's, so that it still knows the name in that one's shutdown.
const SERVER_IDLE_MS: u32 = 610_000;
const CLIENT_IDLE_MS: u32 = 620_000;
const MAX_PEER_IDS: usize = 512;

/// What connections must have in common, besides our device, to share a group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct GroupKey {
    pub namespace: u64,
    pub role: Role,
    pub peer: Gid,
    /// Zero for none, and in version 2.
    pub vlan: u16,
    pub version: Version,
    /// Those that the server would agree to.
    pub options: Options,
}

/// A group, for a listing.
#[derive(Clone, Copy)]
pub struct GroupInfo {
    pub id: u32,
    pub key: GroupKey,
    /// Its first contact's, with the peer's host name.
    pub terms: Terms,
    pub connections: u32,
    pub buffer_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// No handshake has succeeded yet.
    Founding,
    Established {
        last_contact: Instant,
    },
    /// It takes no more connections.
    Closed,
    /// Those that it has are being ended too.
    Ended,
}

pub(super) struct Group {
    pub(super) id: u32,
    pub(super) name: Name,
    pub(super) key: GroupKey,
    pub(super) terms: Terms,
    stage: Stage,
    /// The peer's groups that our connections have been in.
    pub(super) peer_ids: KVec<u32>,
    /// With those still in their handshake.
    connections: u32,
    pub(super) buffer_bytes: u64,
    last_left: Instant,
}

impl Group {
    pub(super) fn new(id: u32, name: Name, key: GroupKey, terms: Terms) -> Self {
        Self {
            id,
            name,
            key,
            terms,
            stage: Stage::Founding,
            peer_ids: KVec::new(),
            connections: 0,
            buffer_bytes: 0,
            last_left: Instant::default(),
        }
    }

    pub(super) fn info(&self) -> GroupInfo {
        GroupInfo {
            id: self.id,
            key: self.key,
            terms: self.terms,
            connections: self.connections,
            buffer_bytes: self.buffer_bytes,
        }
    }

    pub(super) fn is_founding(&self) -> bool {
        self.stage == Stage::Founding
    }

    /// Whether the client must still have its side. An open connection doesn't show that: the
    /// client may have closed its end long ago.
    pub(super) fn is_fresh(&self, now: Instant) -> bool {
        matches!(self.stage, Stage::Established { last_contact } if now < last_contact.after(FRESH_MS))
    }

    pub(super) fn is_open(&self) -> bool {
        !matches!(self.stage, Stage::Closed | Stage::Ended)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.stage == Stage::Ended
    }

    pub(super) fn knows(&self, peer_id: u32) -> bool {
        self.peer_ids.contains(&peer_id)
    }

    pub(super) fn learn(&mut self, peer_id: u32) -> Result {
        if !self.knows(peer_id) {
            if self.peer_ids.len() == MAX_PEER_IDS {
                self.peer_ids.remove(0)?;
            }
            self.peer_ids.push(peer_id, GFP_KERNEL)?;
        }
        Ok(())
    }

    pub(super) fn confirm_contact(&mut self, terms: &Terms, now: Instant) {
        // The Confirm has the last word on the options, and the client's name.
        if terms.first_contact && self.key.role == Role::Server {
            self.terms = *terms;
        }
        if self.is_open() {
            self.stage = Stage::Established { last_contact: now };
        }
    }

    pub(super) fn add_connection(&mut self) {
        self.connections = self.connections.saturating_add(1);
    }

    pub(super) fn remove_connection(&mut self, now: Instant) {
        self.connections = self.connections.saturating_sub(1);
        self.last_left = now;
    }

    pub(super) fn close(&mut self) {
        if self.is_open() {
            self.stage = Stage::Closed;
        }
    }

    pub(super) fn end(&mut self) {
        self.stage = Stage::Ended;
    }

    /// It has no connection, and no later contact can name it.
    pub(super) fn is_spent(&self) -> bool {
        self.connections == 0 && !matches!(self.stage, Stage::Established { .. })
    }

    pub(super) fn expiry(&self) -> Option<Instant> {
        (self.connections == 0).then(|| {
            self.last_left.after(match self.key.role {
                Role::Server => SERVER_IDLE_MS,
                Role::Client => CLIENT_IDLE_MS,
            })
        })
    }
}
