// SPDX-License-Identifier: GPL-2.0

//! Static copies of the kernel's operation tables, with some functions replaced by ours.
//!
//! The originals aren't exported. So our functions are stored when the module loads, and the rest
//! is copied from the first socket that needs the table.

use crate::sys::{compat::full_barrier, raw, Atomic};
use core::ptr;
use kernel::{
    sync::atomic::{Acquire, Full, Relaxed},
    types::Opaque,
};

/// Our variant of one table of type `T`.
///
/// # Invariants
///
/// `original` is null or a constant of the kernel's. Once it is set, `table` is a copy of it with
/// our functions, and never changes. Until then no socket uses `table`.
pub(super) struct Overlay<T> {
    table: Opaque<T>,
    original: Atomic<*mut T>,
}

// SAFETY: `table` is written only before `original` is set: by the one registration before any
// socket exists, and then once under the lock in `fill_once`.
unsafe impl<T> Sync for Overlay<T> {}

impl<T: 'static> Overlay<T> {
    pub(super) const fn new() -> Self {
        Self {
            table: Opaque::zeroed(),
            original: Atomic::new(ptr::null_mut()),
        }
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut T {
        self.table.get()
    }

    /// Returns the kernel's table, or `None` until `fill_once` has been called.
    #[inline]
    pub(super) fn original(&self) -> Option<&'static T> {
        // SAFETY: By the invariant the pointer is null or points to a constant.
        let load = || unsafe { self.original.load(Acquire).as_ref() };
        load().or_else(|| {
            // The kernel reads a socket's table without ordering, so that read may have come second.
            full_barrier();
            load()
        })
    }

    /// On the first call, completes the table with `merge(ours, original)`. Returns whether the
    /// table is the one for `original`. Callable from any context.
    ///
    /// # Safety
    ///
    /// `original` is a constant of the kernel's, and all zeroes are a valid `T`.
    pub(super) unsafe fn fill_once(
        &self,
        original: *const T,
        merge: impl FnOnce(&T, &T) -> T,
    ) -> bool {
        // SAFETY: A raw spinlock with interrupts off can be taken in any context.
        let flags = unsafe { raw::rs_lock_tables() };
        if self.original.load(Relaxed).is_null() {
            // SAFETY: The original is constant, and the lock keeps other writers from our table.
            let merged = unsafe { merge(&*self.table.get(), &*original) };
            // SAFETY: `original` is unset, so by the invariant no socket reads the table.
            unsafe { self.table.get().write(merged) };
            self.original.xchg(original.cast_mut(), Full);
        }
        // SAFETY: The lock was taken above, and returned `flags`.
        unsafe { raw::rs_unlock_tables(flags) };
        self.original.load(Relaxed).cast_const() == original
    }
}
