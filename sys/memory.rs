// SPDX-License-Identifier: GPL-2.0

//! How much memory the module's buffers take, and whose cgroup pays for it.
//!
//! Each CPU keeps its own balance, and moves it to the shared total once it reaches a batch.

use super::{net::Sock, raw};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

const BATCH: usize = 256 << 10;

static TOTAL: Atomic<isize> = Atomic::new(0);

/// Callable from any context.
#[inline(always)]
pub(super) fn count(bytes: isize) {
    // SAFETY: Both change this CPU's balance in a way that no interrupt or migration can split.
    unsafe {
        if raw::rs_balance_add(bytes).unsigned_abs() >= BATCH {
            TOTAL.fetch_add(raw::rs_balance_take(), Relaxed);
        }
    }
}

/// The bytes in all buffers, give or take a batch for each CPU.
#[inline(always)]
pub fn roughly_used() -> usize {
    TOTAL.load(Relaxed).max(0).unsigned_abs()
}

/// The bytes in all buffers.
pub fn used() -> usize {
    (0..kernel::cpu::nr_cpu_ids())
        // SAFETY: A CPU that isn't possible gives zero.
        .map(|cpu| unsafe { raw::rs_balance_of(cpu) })
        .fold(TOTAL.load(Relaxed), isize::wrapping_add)
        .max(0)
        .unsigned_abs()
}

/// Whether `used` is above `mark`. It looks at other CPUs only when that is close.
#[inline]
pub fn exceeds(mark: usize) -> bool {
    let doubt = BATCH.saturating_mul(kernel::cpu::nr_cpu_ids() as usize);
    match roughly_used() {
        rough if rough.abs_diff(mark) > doubt => rough > mark,
        _ => used() > mark,
    }
}

/// The bytes of RAM that the host has.
pub fn installed() -> usize {
    // SAFETY: Only reads a counter.
    unsafe { raw::rs_ram_pages() }.saturating_mul(PAGE_SIZE)
}

/// Memory that is counted for as long as this exists.
pub(super) struct Counted(isize);

impl Counted {
    pub(super) fn new(bytes: u32) -> Self {
        count(bytes as isize);
        Self(bytes as isize)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        count(self.0.wrapping_neg());
    }
}

/// # Safety
///
/// `cgroup` is null, or a memory cgroup that outlives the call.
#[inline(always)]
unsafe fn charged_to<R>(cgroup: *mut c_void, work: impl FnOnce() -> R) -> R {
    // SAFETY: The caller's promise, and the earlier cgroup's scope encloses this one.
    let earlier = unsafe { raw::rs_charge_to(cgroup) };
    let result = work();
    // SAFETY: As above.
    unsafe { raw::rs_charge_to(earlier) };
    result
}

impl Sock {
    /// Charges what `work` allocates to this sock's memory cgroup, whichever task runs it. A
    /// listener's child has no cgroup until it is accepted.
    #[inline(always)]
    pub fn charged<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: A sock keeps its cgroup until it is freed, and the root is never freed.
        unsafe { charged_to(raw::rs_sock_cgroup(self.as_raw()), work) }
    }
}

/// Whether the cgroup that is being charged could take `bytes` more, if need be by giving up cached
/// files. Sleeps.
pub fn cgroup_has_room(bytes: usize) -> bool {
    // SAFETY: The first reads the cgroup that the enclosing `charged_to` keeps alive, and the
    // others free what they allocate.
    unsafe {
        raw::rs_cgroup_free_pages() >= bytes / PAGE_SIZE
            || raw::rs_could_allocate(bytes, true)
            // With no such block free, that has shown nothing.
            || !raw::rs_could_allocate(bytes, false)
    }
}

/// Charges what `work` allocates to no cgroup, since sockets of several may use it.
pub fn shared<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: The root is never freed.
    unsafe { charged_to(raw::rs_root_cgroup(), work) }
}

/// What `work` allocates may reclaim clean pages, but waits for no compaction and no disk.
pub(super) fn without_stalling<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: Sets a flag of the current task, which is put back below.
    let earlier = unsafe { raw::rs_forbid_io() };
    let result = work();
    // SAFETY: As above.
    unsafe { raw::rs_restore_io(earlier) };
    result
}
