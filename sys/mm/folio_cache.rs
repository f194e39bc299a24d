// SPDX-License-Identifier: GPL-2.0

//! Keeps the last few folios that each CPU has emptied, for the next bytes that it has to hold.
//!
//! A connection that is short or mostly idle takes a folio for each message. Allocating, clearing and
//! charging one costs more than the rest of the write. A kept folio stays charged to its cgroup, so
//! it serves only that one, as a task's page fragment does on TCP.
//!
//! # Invariants
//!
//! A slot is null, or owns a folio from `rs_folio_alloc` that has no handle and no other reference.
//! The folio's first word is its [`Key`].

use crate::sys::raw;
use core::ptr::{self, NonNull};
use kernel::prelude::*;

/// Larger folios are freed at once.
const LARGEST: u32 = 64 << 10;

/// A folio's order, and who pays for it. Two folios with one key can stand for each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Key(usize);

impl Key {
    /// Returns the key of a folio of that order, if the current task allocated it now.
    #[inline]
    pub(super) fn for_new(order: u32) -> Self {
        // SAFETY: The helper only reads the current task.
        let payer = unsafe { raw::rs_charge_target() };
        // The payer is the address of a large structure, so the sum is unique.
        Self(payer.wrapping_add(order as usize))
    }

    /// The orders of one payer have different slots.
    #[inline]
    fn slot(self) -> u32 {
        let payer = ((self.0 >> 6) as u32).wrapping_mul(0x9e37_79b9) >> 24;
        payer.wrapping_add(self.0 as u32) % raw::RS_FOLIO_SLOTS
    }
}

/// Returns a kept folio that has `key`, with one handle.
#[inline]
pub(super) fn take(key: Key) -> Option<NonNull<u8>> {
    // SAFETY: The number is that of a slot, and null keeps the invariant.
    let folio = NonNull::new(unsafe { raw::rs_folio_slot_xchg(key.slot(), ptr::null_mut()) })?;
    // SAFETY: By the invariant the folio is now ours, and starts with its key.
    if unsafe { folio.cast::<usize>().read() } != key.0 {
        // SAFETY: The folio's one reference is ours.
        unsafe { raw::rs_folio_put(folio.as_ptr()) };
        return None;
    }
    // SAFETY: `rs_folio_alloc` made the folio, and it is ours.
    unsafe { raw::rs_folio_add_handle(folio.as_ptr()) };
    Some(folio.cast())
}

/// Keeps a folio of `capacity` bytes, or frees it.
///
/// # Safety
///
/// `rs_folio_alloc` made the folio, and its last handle has gone. The handles' reference is the
/// caller's to give up.
#[inline]
pub(super) unsafe fn keep_or_free(mut folio: *mut c_void, capacity: u32, key: Key) {
    // SAFETY: The caller's reference keeps the folio alive.
    if capacity <= LARGEST && unsafe { raw::rs_folio_is_reusable(folio) } {
        // SAFETY: Nobody else has a reference, so nobody reads the folio.
        unsafe { folio.cast::<usize>().write(key.0) };
        // SAFETY: The number is that of a slot, and the folio now meets the invariant.
        folio = unsafe { raw::rs_folio_slot_xchg(key.slot(), folio) };
    }
    if !folio.is_null() {
        // SAFETY: The reference is the caller's, or was the slot's.
        unsafe { raw::rs_folio_put(folio) };
    }
}

/// Dropping this frees the kept folios. It has to outlast every buffer, or the last ones leak.
pub struct FolioCache;

impl Drop for FolioCache {
    fn drop(&mut self) {
        for cpu in 0..kernel::cpu::nr_cpu_ids() {
            for slot in 0..raw::RS_FOLIO_SLOTS {
                // SAFETY: Both numbers are in range, and the helper skips impossible CPUs.
                let folio = unsafe { raw::rs_folio_slot_take_from(cpu, slot) };
                if !folio.is_null() {
                    // SAFETY: By the invariant the slot had the folio's one reference.
                    unsafe { raw::rs_folio_put(folio) };
                }
            }
        }
    }
}
