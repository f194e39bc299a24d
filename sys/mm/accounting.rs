// SPDX-License-Identifier: GPL-2.0

//! How much memory the module's buffers take, and whose cgroup pays for it.
//!
//! Each CPU keeps its own balance, and moves it to the shared total once it reaches a batch.

mod sock;

pub use sock::Cgroup;

use crate::sys::{might_sleep, net::Sock, raw, Atomic};
use kernel::{page::PAGE_SIZE, prelude::*, sync::atomic::Relaxed};

const BATCH: usize = 256 << 10;

static TOTAL: Atomic<isize> = Atomic::new(0);

/// Adds `bytes`, which may be negative, to the memory in use. It works in any context.
#[inline]
pub(in crate::sys) fn count(bytes: isize) {
    // SAFETY: The helper is one `this_cpu` operation, which no interrupt or migration can split.
    if unsafe { raw::rs_balance_add(bytes) }.unsigned_abs() >= BATCH {
        // SAFETY: This helper is one `this_cpu` operation too.
        TOTAL.fetch_add(unsafe { raw::rs_balance_take() }, Relaxed);
    }
}

/// Returns the bytes in all buffers, give or take a batch for each CPU.
#[inline]
pub fn roughly_used() -> usize {
    TOTAL.load(Relaxed).max(0).unsigned_abs()
}

/// Returns the bytes in all buffers.
pub fn used() -> usize {
    (0..kernel::cpu::nr_cpu_ids())
        // SAFETY: The number is below `nr_cpu_ids`, and the helper skips impossible CPUs.
        .map(|cpu| unsafe { raw::rs_balance_of(cpu) })
        .fold(TOTAL.load(Relaxed), isize::wrapping_add)
        .max(0)
        .unsigned_abs()
}

/// Whether `used` is above `mark`. It reads other CPUs' balances only if they could decide that.
#[inline]
pub fn exceeds(mark: usize) -> bool {
    let max_error = BATCH.saturating_mul(kernel::cpu::nr_cpu_ids() as usize);
    match roughly_used() {
        rough if rough.abs_diff(mark) > max_error => rough > mark,
        _ => used() > mark,
    }
}

/// Returns the bytes of RAM that the host has.
pub fn installed() -> usize {
    // SAFETY: The helper only reads a counter.
    unsafe { raw::rs_totalram_pages() }.saturating_mul(PAGE_SIZE)
}

/// Memory that is counted for as long as this exists.
pub(in crate::sys) struct Counted(isize);

impl Counted {
    pub(in crate::sys) fn new(bytes: u32) -> Self {
        count(bytes as isize);
        Self(bytes as isize)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        count(self.0.wrapping_neg());
    }
}

/// Runs `work` with `cgroup` as the active memory cgroup.
///
/// # Safety
///
/// `cgroup` is null, or a memory cgroup that outlives the call.
#[inline]
unsafe fn charged_to<R>(cgroup: *mut c_void, work: impl FnOnce() -> R) -> R {
    // SAFETY: `cgroup` is null or outlives this call, and stops being active before the return.
    let earlier = unsafe { raw::rs_set_active_memcg(cgroup) };
    let result = work();
    // SAFETY: Whoever made `earlier` active keeps it alive in a scope that encloses this call.
    unsafe { raw::rs_set_active_memcg(earlier) };
    result
}

impl Sock {
    /// Charges what `work` allocates to this sock's memory cgroup, whichever task runs it. A
    /// listener's child has no cgroup until it is accepted.
    #[inline]
    pub fn charged<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: The sock is valid while it is borrowed.
        let cgroup = unsafe { raw::rs_sock_cgroup(self.as_raw()) };
        // SAFETY: A sock keeps its cgroup until it is freed, and the root is never freed.
        unsafe { charged_to(cgroup, work) }
    }
}

/// Returns how many more pages the active cgroup can take before it or an ancestor is at its limit.
pub fn cgroup_free_pages() -> usize {
    // SAFETY: Whoever makes a cgroup active keeps it alive, and a cgroup keeps its ancestors.
    unsafe { raw::rs_cgroup_free_pages() }
}

/// Returns how many pages of cached files the active cgroup has.
pub fn cgroup_file_pages() -> usize {
    // SAFETY: Whoever makes a cgroup active keeps it alive.
    unsafe { raw::rs_cgroup_file_pages() }
}

/// Whether the active cgroup can be charged `bytes`, if need be after reclaim. It sleeps.
pub fn could_allocate(bytes: usize) -> bool {
    might_sleep();
    // SAFETY: The helper frees what it allocates, and an impossible size fails.
    unsafe { raw::rs_could_allocate(bytes) }
}

/// Charges what `work` allocates to no cgroup, since sockets of several may use it.
pub fn shared<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: The helper only reads a pointer that is set at boot.
    let root = unsafe { raw::rs_root_mem_cgroup() };
    // SAFETY: The root cgroup is never freed.
    unsafe { charged_to(root, work) }
}

/// Runs `work` so that its allocations may reclaim clean pages, but wait for no compaction or I/O.
pub(in crate::sys) fn without_stalling<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: The helper only sets a flag of the current task, which is restored below.
    let earlier = unsafe { raw::rs_memalloc_noio_save() };
    let result = work();
    // SAFETY: `earlier` is what the matching save returned in this task.
    unsafe { raw::rs_memalloc_noio_restore(earlier) };
    result
}
