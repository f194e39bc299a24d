// SPDX-License-Identifier: GPL-2.0

//! A run of bytes that lies in other people's pages, such as a file's, and holds references to them.

use crate::sys::{memory, raw, Atomic};
use core::{cell::UnsafeCell, mem::MaybeUninit};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Release},
        Arc,
    },
};

/// This many fit an allocation of 512 bytes.
const SLOTS: usize = 30;
/// The value of `Fragments::len` while bytes are being added.
const GROWING: u32 = u32::MAX;

/// Contiguous bytes within one folio.
#[derive(Clone, Copy)]
pub(in crate::sys) struct Fragment {
    pub start: *mut u8,
    pub len: u32,
}

/// A list of fragments that only grows. Its bytes are counted as used.
///
/// # Invariants
///
/// The first `count` slots are initialised, and each holds a reference on its folio. They don't
/// change. Unless `len` is `GROWING`, it is the sum of their lengths. Only the thread that has made
/// it `GROWING` touches `count` or a later slot.
pub(in crate::sys) struct Fragments {
    len: Atomic<u32>,
    count: UnsafeCell<u32>,
    slots: [UnsafeCell<MaybeUninit<Fragment>>; SLOTS],
}

// SAFETY: The references on the folios belong to no thread.
unsafe impl Send for Fragments {}
// SAFETY: By the invariant a slot has either one writer or only readers.
unsafe impl Sync for Fragments {}

impl Fragments {
    pub fn new() -> Result<Arc<Self>> {
        let empty = init!(Self {
            len: Atomic::new(0),
            count: UnsafeCell::new(0),
            slots <- pin_init::init_array_from_fn(|_| UnsafeCell::new(MaybeUninit::uninit())),
        });
        Arc::init(empty, GFP_KERNEL_ACCOUNT)
    }

    /// Adds fragments from `next` to a list of `len` bytes, until it is full or `next` has no more.
    /// It keeps them only if they have `least` bytes or more. Returns how many bytes it has added.
    ///
    /// # Safety
    ///
    /// Each fragment is initialised memory within a folio on which references may be taken, and
    /// which is alive during this call. Together with `len` they have less than 2 GiB.
    #[inline]
    pub unsafe fn extend(
        &self,
        len: u32,
        least: u32,
        mut next: impl FnMut() -> Option<Fragment>,
    ) -> u32 {
        if len == GROWING || self.len.cmpxchg(len, GROWING, Acquire).is_err() {
            return 0;
        }
        // SAFETY: This thread has made the length `GROWING`.
        let count = unsafe { &mut *self.count.get() };
        let free = self.slots.get(*count as usize..).unwrap_or_default();
        let (mut added, mut taken) = (0u32, 0usize);
        for slot in free {
            let Some(fragment) = next() else { break };
            // SAFETY: The slot is beyond `count`, so only this thread touches it.
            unsafe { slot.get().write(MaybeUninit::new(fragment)) };
            added = added.wrapping_add(fragment.len);
            taken = taken.wrapping_add(1);
        }
        if added < least {
            (added, taken) = (0, 0);
        }
        for slot in free.iter().take(taken) {
            // SAFETY: The slot was written above, with a fragment of a live folio.
            unsafe { raw::rs_folio_get((*slot.get()).assume_init().start.cast()) };
        }
        *count = count.wrapping_add(taken as u32);
        memory::count(added as isize);
        self.len.store(len.wrapping_add(added), Release);
        added
    }

    /// Returns the fragments that hold the `len` bytes at `offset`, cut to that range.
    ///
    /// # Safety
    ///
    /// The range lies within bytes whose addition happened before this call.
    #[inline]
    pub unsafe fn range(
        &self,
        mut offset: u32,
        mut len: u32,
    ) -> impl Iterator<Item = Fragment> + '_ {
        let mut slots = self.slots.iter();
        core::iter::from_fn(move || {
            while len != 0 {
                // SAFETY: Bytes of the range remain, so the next slot is one of the first `count`.
                let whole = unsafe { (*slots.next()?.get()).assume_init() };
                if let Some(rest @ 1..) = whole.len.checked_sub(offset) {
                    let part = Fragment {
                        start: whole.start.wrapping_add(offset as usize),
                        len: rest.min(len),
                    };
                    (offset, len) = (0, len.wrapping_sub(part.len));
                    return Some(part);
                }
                offset = offset.wrapping_sub(whole.len);
            }
            None
        })
    }
}

impl Drop for Fragments {
    fn drop(&mut self) {
        let count = *self.count.get_mut() as usize;
        for slot in self.slots.iter_mut().take(count) {
            // SAFETY: By the invariant the slot is initialised, and holds a reference.
            unsafe { raw::rs_folio_put(slot.get_mut().assume_init().start.cast()) };
        }
        memory::count((*self.len.get_mut() as isize).wrapping_neg());
    }
}
