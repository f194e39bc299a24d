// SPDX-License-Identifier: GPL-2.0

//! Remembers the peers with which no link could be set up, so that their connections go straight to
//! TCP. Now and then one connection tries again.

use super::group::GroupKey;
use crate::{
    clc::Options,
    sys,
    wire::{Gid, Instant, PeerId, Version},
};
use kernel::prelude::*;

/// A peer counts as failed once attempts have kept its connections waiting this long in all. The
/// time is added up, because programs may give up long before a link times out.
const WASTED_MS: u32 = 900;
/// An attempt that fails at once is counted as this long.
const MIN_WASTED_MS: u32 = 100;
/// The pause before a failed peer is tried again. It doubles with each further failure.
const MIN_PAUSE_MS: u32 = 10_000;
const MAX_PAUSE_MS: u32 = 40_000;
/// While one connection tries again, the others go to TCP for this long without waiting for it.
const TRIAL_MS: u32 = 4_000;
/// A peer's record is dropped this long after its pause has ended.
const FORGOTTEN_AFTER_MS: u32 = 600_000;
const MAX_PEERS: usize = 512;

/// A peer whose failures are remembered. Both forms depend on the TCP peer's address, so that no
/// host can fail in another's name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    /// A server is known by the peer ID that we use towards it, since a client has nothing else
    /// before it sends its Proposal.
    Server(PeerId),
    /// A client is known by its group's key and its port.
    Client(GroupKey, Gid),
}

impl Peer {
    /// Names the client with the port `gid`, whatever version and extensions it proposes.
    pub fn client(key: GroupKey, gid: Gid) -> Self {
        let key = GroupKey {
            version: Version::V1,
            options: Options::NONE,
            ..key
        };
        Self::Client(key, gid)
    }
}

struct Failure {
    peer: Peer,
    wasted_ms: u32,
    /// This is 0 until the peer counts as failed.
    pause_ms: u32,
    /// When the peer may be tried again.
    until: Instant,
}

impl Failure {
    /// Counts a failed attempt, and starts or lengthens the pause if enough time has been wasted.
    fn add_attempt(&mut self, waited_ms: u32, now: Instant) {
        self.wasted_ms = self.wasted_ms.saturating_add(waited_ms.max(MIN_WASTED_MS));
        if self.wasted_ms >= WASTED_MS {
            let doubled = self.pause_ms.saturating_mul(2);
            self.pause_ms = doubled.clamp(MIN_PAUSE_MS, MAX_PAUSE_MS);
        }
        self.until = now.after(self.pause_ms);
    }
}

/// The peers with failed attempts, in the order of their latest ones.
#[derive(Default)]
pub struct Failures(KVVec<Failure>);

impl Failures {
    /// Returns whether a connection may try to set up a link with `peer`. After a pause, that is
    /// true for one connection only.
    pub fn may_try(&mut self, peer: &Peer) -> bool {
        let has_failed = |it: &&mut Failure| it.pause_ms != 0 && it.peer == *peer;
        let Some(failure) = self.0.iter_mut().find(has_failed) else {
            return true;
        };
        let now = sys::now();
        let is_due = failure.until <= now;
        if is_due {
            failure.until = now.after(TRIAL_MS);
        }
        is_due
    }

    /// Records that a connection has waited for a link with `peer` that never came up.
    pub fn record(&mut self, peer: Peer, waited_ms: u32) {
        let now = sys::now();
        self.0.retain(|it| now < it.until.after(FORGOTTEN_AFTER_MS));
        let index = self.0.iter().position(|it| it.peer == peer);
        let known = index.and_then(|index| self.0.remove(index).ok());
        let mut failure = known.unwrap_or(Failure {
            peer,
            wasted_ms: 0,
            pause_ms: 0,
            until: now,
        });
        failure.add_attempt(waited_ms, now);
        if self.0.len() >= MAX_PEERS {
            let _ = self.0.remove(0);
        }
        // A peer that is left out is only tried again too soon.
        let _ = self.0.push(failure, GFP_KERNEL);
    }

    /// Forgets the failures of `peer`, with which a link has come up.
    pub fn forget(&mut self, peer: &Peer) {
        self.0.retain(|it| it.peer != *peer);
    }
}
