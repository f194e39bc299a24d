// SPDX-License-Identifier: GPL-2.0

//! A spinlock that may be shared with a hard interrupt, for a `kernel` crate that has none.

use crate::sys::raw;
use kernel::{
    bindings,
    prelude::*,
    sync::lock::{spinlock::SpinLockBackend, Backend, Lock},
};

/// A spinlock that is held with interrupts off.
pub type SpinLockIrq<T> = Lock<T, IrqBackend>;

/// The backend that calls `spin_lock_irqsave`.
pub struct IrqBackend;

// SAFETY: A spinlock admits one holder at a time.
unsafe impl Backend for IrqBackend {
    type State = bindings::spinlock_t;
    /// The saved flags, which say whether interrupts were on.
    type GuardState = c_ulong;

    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: Both backends have the same state and the same contract.
        unsafe { SpinLockBackend::init(ptr, name, key) }
    }

    unsafe fn lock(ptr: *mut Self::State) -> c_ulong {
        // SAFETY: The trait's contract makes `ptr` an initialised lock.
        unsafe { raw::rs_spin_lock_irqsave(ptr.cast()) }
    }

    unsafe fn try_lock(ptr: *mut Self::State) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: The trait's contract makes `ptr` an initialised lock.
        unsafe { raw::rs_spin_trylock_irqsave(ptr.cast(), &mut flags) }.then_some(flags)
    }

    unsafe fn unlock(ptr: *mut Self::State, flags: &c_ulong) {
        // SAFETY: The trait's contract says that the caller holds the lock.
        unsafe { raw::rs_spin_unlock_irqrestore(ptr.cast(), *flags) }
    }

    unsafe fn assert_is_held(ptr: *mut Self::State) {
        // SAFETY: Both backends have the same state and the same contract.
        unsafe { SpinLockBackend::assert_is_held(ptr) }
    }
}
