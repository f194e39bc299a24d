// SPDX-License-Identifier: GPL-2.0

//! The cap on the host's buffers, `net.smc.max_memory`, and who is refused memory near it.
//!
//! New connections are refused first, and so is the tenant that holds the most. A tenant is the
//! sockets of one user, memory cgroup and network namespace. A stream that exists is only slowed,
//! since it can always queue a little.

#![forbid(unsafe_code)]

mod tenants;

pub use tenants::{Account, Reservation, Tenant};

use crate::{
    clc::Reason,
    sys::{memory, Atomic},
};
use kernel::{page::PAGE_SIZE, sync::atomic::Relaxed};

/// The cap, in bytes.
pub static LIMIT: Atomic<usize> = Atomic::new(0);

/// The smallest size that CLC can give a ring.
const LEAST_RING: u32 = 16 << 10;
/// A queue with less in it gets a page even above the cap.
pub const LEAST_QUEUE: u32 = 4 << 10;
/// The room that a cgroup must have left. It is twice the largest ring that is charged to one.
const CGROUP_RESERVE: usize = 1 << 20;

/// Sets the cap to a quarter of the host's memory.
pub fn set_default() {
    LIMIT.store(memory::installed() / 4, Relaxed);
}

/// Returns the size for a new ring. Rings are small above half of the cap, so that more of them
/// fit.
#[inline]
pub fn ring_bytes(wanted: u32) -> u32 {
    if memory::exceeds(LIMIT.load(Relaxed) / 2) {
        wanted.min(LEAST_RING)
    } else {
        wanted
    }
}

/// Whether a new connection may take `bytes`. The cap's last eighth is kept for the queues of
/// existing connections.
#[inline]
pub fn admits(bytes: u32) -> bool {
    let limit = LIMIT.load(Relaxed);
    let mark = limit.wrapping_sub(limit / 8);
    mark.checked_sub(bytes.max(1) as usize)
        .is_some_and(|mark| !memory::exceeds(mark))
}

/// Whether a new connection may take a ring of `bytes` that a cgroup pays for. It may sleep.
pub fn admits_charged(bytes: u32) -> bool {
    admits(bytes) && cgroup_has_room()
}

/// Whether the cgroup that is being charged can take more of a peer's bytes. If they filled it to
/// its limit, the next page fault would have a process killed. It may sleep.
pub fn cgroup_has_room() -> bool {
    const PAGES: usize = CGROUP_RESERVE / PAGE_SIZE;
    memory::cgroup_free_pages() >= PAGES
        // Reclaim can make room by dropping cached files.
        || memory::cgroup_file_pages() >= 4 * PAGES
        // The files may be a sibling cgroup's. Reclaiming twice the reserve spares the next callers
        // this step.
        || memory::could_allocate(2 * CGROUP_RESERVE)
}

/// Returns the reason to decline with, after a new connection got no buffer.
pub fn shortage() -> Reason {
    if admits(LEAST_RING) {
        Reason::MEMORY
    } else {
        Reason::MEMORY_LIMIT
    }
}

/// Whether half of the cap is in use.
#[inline(always)]
pub fn is_tight() -> bool {
    memory::roughly_used() >= LIMIT.load(Relaxed) / 2
}
