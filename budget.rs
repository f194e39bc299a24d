// SPDX-License-Identifier: GPL-2.0

//! The cap on the host's buffers, `net.smc.max_memory`, and who yields as it comes near.
//!
//! New connections yield first. Those that exist are only slowed: each can always queue a little.

#![forbid(unsafe_code)]

use crate::{clc::Reason, sys::memory};
use kernel::sync::atomic::{Atomic, Relaxed};

/// In bytes.
pub static LIMIT: Atomic<usize> = Atomic::new(0);

const LEAST_RING: u32 = 16 << 10;
const LEAST_QUEUE: u32 = 4 << 10;
/// Twice the largest ring that is charged to a cgroup.
const CGROUP_RESERVE: usize = 1 << 20;

pub fn set_default() {
    LIMIT.store(memory::installed() / 4, Relaxed);
}

/// How large a new connection's ring should be. Small ones make the second half last longer.
#[inline]
pub fn ring_bytes(wanted: u32) -> u32 {
    match memory::exceeds(LIMIT.load(Relaxed) / 2) {
        true => wanted.min(LEAST_RING),
        false => wanted,
    }
}

/// Whether a new connection may take `bytes`. The last eighth is for the queues of those that exist.
#[inline]
pub fn admits(bytes: u32) -> bool {
    let limit = LIMIT.load(Relaxed);
    let mark = limit.wrapping_sub(limit / 8);
    mark.checked_sub(bytes.max(1) as usize)
        .is_some_and(|mark| !memory::exceeds(mark))
}

/// The same for a ring that a cgroup pays for. One that rings had filled to its limit would have a
/// process killed at the next page fault. Sleeps.
pub fn admits_charged(bytes: u32) -> bool {
    admits(bytes) && memory::cgroup_has_room(CGROUP_RESERVE)
}

/// Why a new connection got no buffer.
pub fn shortage() -> Reason {
    match admits(LEAST_RING) {
        true => Reason::MEMORY,
        false => Reason::MEMORY_LIMIT,
    }
}

/// How many bytes may wait in a queue whose own limit is `limit`.
#[inline(always)]
pub fn queue_bytes(limit: u32) -> u32 {
    match memory::roughly_used() >= LIMIT.load(Relaxed) {
        true => limit.min(LEAST_QUEUE),
        false => limit,
    }
}
