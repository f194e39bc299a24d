// SPDX-License-Identifier: GPL-2.0

//! A cache of the peers with which a handshake has delayed or ended a connection. For a while, new
//! connections with them are not offered SMC.

use crate::{
    sys::{self, Atomic},
    wire::Role,
};
use core::net::Ipv6Addr;
use kernel::sync::atomic::Relaxed;

/// How long a peer stays in the cache.
const REMEMBER_SECONDS: u64 = 600;
const SLOTS: usize = 64;

/// A direct-mapped cache. A peer may displace another, which then gets one more try.
pub struct FailedPeers {
    /// The hash's key. It keeps a peer from choosing an address that is mistaken for another's.
    secret: u64,
    /// The high half of a slot is that of a peer's hash, and the low half is the second at which
    /// the entry expires.
    slots: [Atomic<u64>; SLOTS],
    /// Whether any peer has been added. Until then no hash is needed.
    is_used: Atomic<bool>,
}

fn seconds() -> u64 {
    sys::now().0 / 1000
}

impl FailedPeers {
    pub fn new() -> Self {
        Self {
            secret: sys::random_u64(),
            slots: [const { Atomic::new(0) }; SLOTS],
            is_used: Atomic::new(false),
        }
    }

    /// Returns a peer's slot, and the tag that identifies the peer there.
    fn slot_of(&self, ours: Role, peer: Ipv6Addr, port: u16) -> Option<(&Atomic<u64>, u64)> {
        let bits = peer.to_bits();
        let is_server = u64::from(ours == Role::Server);
        let words = [
            (bits >> 64) as u64,
            bits as u64,
            u64::from(port) << 1 | is_server,
        ];
        let hash = sys::keyed_hash(self.secret, words);
        Some((self.slots.get(hash as usize % SLOTS)?, hash >> 32))
    }

    /// Records a failed handshake with `peer`. `ours` is our role in it, and `port` is the server's
    /// port.
    pub fn add(&self, ours: Role, peer: Ipv6Addr, port: u16) {
        if let Some((slot, tag)) = self.slot_of(ours, peer, port) {
            let until = seconds().wrapping_add(REMEMBER_SECONDS) as u32;
            slot.store(tag << 32 | u64::from(until), Relaxed);
            self.is_used.store(true, Relaxed);
        }
    }

    /// Returns whether such a handshake has failed recently. It may be called in any context.
    pub fn has(&self, ours: Role, peer: Ipv6Addr, port: u16) -> bool {
        if !self.is_used.load(Relaxed) {
            return false;
        }
        self.slot_of(ours, peer, port).is_some_and(|(slot, tag)| {
            let entry = slot.load(Relaxed);
            entry >> 32 == tag && seconds() < u64::from(entry as u32)
        })
    }
}
