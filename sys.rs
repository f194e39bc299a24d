// SPDX-License-Identifier: GPL-2.0

//! The kernel's C behind sound types. All of the module's `unsafe` is here, and no policy.
//!
//! A type whose `Drop` sleeps says so; its owner drops it in process context.

pub mod dibs;
pub mod ib;
pub mod invariant;
pub mod module_ban;
pub mod net;
pub mod parameters;
pub mod probe;
pub mod trace;

mod adapter;
mod compat;
mod mm;
mod module_use;
mod netlink;
mod sync;
mod sysctl;
mod zeroable;

pub use adapter::{Adapter, DeviceName, Pci};
pub use compat::errno;
pub use mm::{
    accounting as memory,
    fifo::{Fifo, Node},
    folio_cache::FolioCache,
    pages::{PageBuffer, Pages},
    shrinker::{Cache, Shrinker},
};
pub use module_use::ModuleUse;
pub use netlink::{diag, genl};
pub(crate) use sync::lock::new_bh_lock;
pub use sync::{
    alarm::{Alarm, Alarmed},
    arc_cell::ArcCell,
    atomic::Atomic,
    later::drop_later,
    lock::BhLock,
    pair::{PairGuard, PairHalf},
    per_cpu::{Counter, PerCpu},
    rcu_vec::RcuVec,
    task_slots::TaskSlots,
    tasklet::Drain,
    work::{Work, WorkItem, Workqueue},
};
pub use sysctl::{Sysctl, Sysctls, TextSetting, TextSysctl};

use crate::wire::Instant;
use kernel::prelude::*;

/// What bindgen makes of `helpers.c` and of the kernel's headers.
#[allow(
    clippy::all,
    clippy::arithmetic_side_effects,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::indexing_slicing,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unsafe_op_in_unsafe_fn
)]
mod raw {
    type __kernel_size_t = usize;
    type __kernel_ssize_t = isize;

    include!(env!("SMC_RS_BINDINGS"));
}

/// The constants of `linux/smc.h`, `linux/smc_diag.h` and our own header.
#[allow(dead_code, non_camel_case_types)]
pub mod abi {
    include!(env!("SMC_RS_ABI"));
}

/// Whether the kernel has what SMC-R needs.
pub const HAS_INFINIBAND: bool = raw::RS_HAS_INFINIBAND;
/// Whether the kernel has what ISM devices and their loopback need.
pub const HAS_DIBS: bool = raw::RS_HAS_DIBS;

/// The step in which [`now`] advances, rounded up.
pub const TICK_MS: u32 = 1000u64.div_ceil(raw::RS_HZ) as u32;

/// Returns the monotonic time, which is as coarse as a jiffy.
#[inline]
pub fn now() -> Instant {
    const { assert!(usize::BITS == 64, "the jiffies counter would wrap") };
    let elapsed = (jiffies() as u64).wrapping_sub(raw::RS_INITIAL_JIFFIES);
    Instant(match 1000 % raw::RS_HZ {
        0 => elapsed.wrapping_mul(1000 / raw::RS_HZ),
        _ => elapsed.wrapping_mul(1000) / raw::RS_HZ,
    })
}

#[inline]
fn jiffies() -> c_ulong {
    // SAFETY: The counter is a static word, which the kernel writes whole.
    unsafe { (&raw const raw::jiffies).read_volatile() }
}

/// Marks a function that may sleep. It is free on a kernel that doesn't check for that, where
/// the `kernel` crate's version would still be a call.
#[inline(always)]
#[track_caller]
pub fn might_sleep() {
    #[cfg(CONFIG_DEBUG_ATOMIC_SLEEP)]
    kernel::task::might_sleep();
}

/// Returns bytes from the kernel's cryptographic generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // SAFETY: `bytes` is valid for writing `N` bytes.
    unsafe { raw::get_random_bytes(bytes.as_mut_ptr().cast(), N) };
    bytes
}

pub fn random_u64() -> u64 {
    // SAFETY: The helper takes no arguments and works in any context.
    unsafe { raw::rs_get_random_u64() }
}

/// Returns a SipHash, which nobody can predict without `secret`.
pub fn keyed_hash(secret: u64, [first, second, third]: [u64; 3]) -> u64 {
    // SAFETY: The helper only computes, and takes any values.
    unsafe { raw::rs_siphash_3u64(secret, first, second, third) }
}

/// On s390, returns the CPU identification number and the machine's type.
pub fn s390_cpu_id() -> Option<(u32, u16)> {
    let (mut ident, mut machine) = (0, 0);
    // SAFETY: The helper writes only to the two variables.
    unsafe { raw::rs_get_cpu_id(&mut ident, &mut machine) }.then_some((ident, machine))
}

/// Returns the start of this host's name, padded with blanks.
pub fn host_name() -> [u8; 32] {
    // SAFETY: The helper only returns the address of a static.
    let name = unsafe { raw::rs_init_utsname_nodename() }.cast::<[u8; 32]>();
    // SAFETY: The name is a static array of 65 bytes. A concurrent rename only mixes two names.
    let name = unsafe { name.read_volatile() };
    let mut padded = [b' '; 32];
    for (to, from) in padded
        .iter_mut()
        .zip(name.into_iter().take_while(|&c| c != 0))
    {
        *to = from;
    }
    padded
}

/// Returns `text` up to its first NUL.
pub fn until_nul(text: &[u8]) -> &[u8] {
    text.split(|&c| c == 0).next().unwrap_or(text)
}

/// Returns as much of `text` as fits before a NUL, padded with zeros.
pub fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    let mut name = [0; N];
    for (to, from) in name.iter_mut().rev().skip(1).rev().zip(until_nul(text)) {
        *to = *from;
    }
    name
}

/// Whether the networking log's rate limit admits another line.
pub fn may_log() -> bool {
    // SAFETY: The function takes no arguments and works in any context.
    unsafe { raw::net_ratelimit() != 0 }
}

/// Turns a C function's count or negative errno into a `Result`.
fn count_or_error(value: isize) -> Result<usize> {
    usize::try_from(value).map_err(|_| Error::from_errno(value as c_int))
}
