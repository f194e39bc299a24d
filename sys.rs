// SPDX-License-Identifier: GPL-2.0

//! The kernel's C behind sound types. All of the module's `unsafe` is here, and no policy.
//!
//! A type whose `Drop` sleeps says so; its owner drops it in process context.

pub mod diag;
pub mod dibs;
pub mod genl;
pub mod ib;
pub mod memory;
pub mod net;
pub mod parameters;
pub mod probe;
pub mod trace;

mod adapter;
mod arc_cell;
mod compat;
mod fifo;
mod gate;
mod job;
mod later;
mod lock;
mod netlink;
mod pages;
mod per_cpu;
mod roster;
mod scattered;
mod shrinker;
mod sysctl;
mod tasklet;

pub use adapter::{Adapter, DeviceName, Pci};
pub use arc_cell::ArcCell;
pub use compat::errno;
pub use fifo::{Fifo, Node};
pub use job::{Job, Worker, Workqueue};
pub use later::drop_later;
pub(crate) use lock::new_bh_lock;
pub use lock::{BhGuard, BhLock};
pub use pages::Pages;
pub use per_cpu::{Counter, PerCpu};
pub use roster::Roster;
pub use shrinker::{Cache, Shrinker};
pub use sysctl::{Sysctl, Sysctls};
pub use tasklet::Drain;

use crate::wire::Instant;
use kernel::prelude::*;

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

/// The numbers in `linux/smc.h`, `linux/smc_diag.h` and our own header.
#[allow(dead_code, non_camel_case_types)]
pub mod abi {
    include!(env!("SMC_RS_ABI"));
}

/// Whether the kernel has what SMC-R needs.
pub const HAS_INFINIBAND: bool = raw::RS_HAS_INFINIBAND;
/// Whether the kernel has what ISM devices and their loopback need.
pub const HAS_DIBS: bool = raw::RS_HAS_DIBS;

/// The monotonic time, as coarse as a jiffy.
#[inline]
pub fn now() -> Instant {
    // SAFETY: Only reads the jiffies counter.
    Instant(unsafe { raw::rs_milliseconds() })
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // SAFETY: `bytes` is valid for writing `N` bytes.
    unsafe { raw::get_random_bytes(bytes.as_mut_ptr().cast(), N) };
    bytes
}

pub fn random_u64() -> u64 {
    // SAFETY: No preconditions.
    unsafe { raw::rs_random_u64() }
}

/// The start of this host's name, padded with blanks.
pub fn host_name() -> [u8; 32] {
    // SAFETY: The name is a static array of 65 bytes. A concurrent rename only mixes two names.
    let name: [u8; 32] = unsafe { raw::rs_host_name().cast::<[u8; 32]>().read_volatile() };
    let mut padded = [b' '; 32];
    for (to, from) in padded
        .iter_mut()
        .zip(name.into_iter().take_while(|&c| c != 0))
    {
        *to = from;
    }
    padded
}

/// A C string's characters.
pub fn until_nul(text: &[u8]) -> &[u8] {
    text.split(|&c| c == 0).next().unwrap_or(text)
}

/// As much of `text` as fits before a NUL, padded with zeros.
pub fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    let mut name = [0; N];
    for (to, from) in name.iter_mut().rev().skip(1).rev().zip(until_nul(text)) {
        *to = *from;
    }
    name
}

/// Whether the networking log's rate limit admits another line.
pub fn may_log() -> bool {
    // SAFETY: Callable from any context.
    unsafe { raw::net_ratelimit() != 0 }
}

/// A C structure with nothing filled in.
///
/// # Safety
///
/// All zeroes must be a valid `T`, as it is for integers, raw pointers and optional functions.
const unsafe fn blank<T>() -> T {
    // SAFETY: The caller's promise.
    unsafe { core::mem::zeroed() }
}

/// Turns a C function's count or negative errno into a `Result`.
fn count_or_error(value: isize) -> Result<usize> {
    usize::try_from(value).map_err(|_| Error::from_errno(value as c_int))
}
