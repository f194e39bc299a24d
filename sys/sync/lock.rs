// SPDX-License-Identifier: GPL-2.0

//! A spinlock that a process may share with a tasklet.

use crate::sys::raw;
use kernel::{
    bindings,
    prelude::*,
    sync::lock::{Backend, Guard, Lock},
};

/// A spinlock that is held with bottom halves off.
pub type BhLock<T> = Lock<T, BhBackend>;
/// The guard of a [`BhLock`].
pub type BhGuard<'a, T> = Guard<'a, T, BhBackend>;

/// Makes the initialiser of a [`BhLock`], with a lock class of its own.
macro_rules! new_bh_lock {
    ($inner:expr) => {
        $crate::sys::BhLock::new(
            $inner,
            ::kernel::optional_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}
pub(crate) use new_bh_lock;

/// The backend that calls `spin_lock_bh`.
pub struct BhBackend;

// SAFETY: A spinlock admits one holder at a time.
unsafe impl Backend for BhBackend {
    type State = bindings::spinlock_t;
    type GuardState = ();

    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: The trait's contract makes `ptr` writable, and `name` and `key` static.
        unsafe { bindings::__spin_lock_init(ptr, name, key) }
    }

    #[inline]
    unsafe fn lock(ptr: *mut Self::State) {
        // SAFETY: The trait's contract makes `ptr` an initialised lock.
        unsafe { raw::rs_spin_lock_bh(ptr.cast()) }
    }

    unsafe fn try_lock(ptr: *mut Self::State) -> Option<()> {
        // SAFETY: The trait's contract makes `ptr` an initialised lock.
        unsafe { raw::rs_spin_trylock_bh(ptr.cast()) }.then_some(())
    }

    #[inline]
    unsafe fn unlock(ptr: *mut Self::State, (): &()) {
        // SAFETY: The trait's contract says that the caller holds the lock.
        unsafe { raw::rs_spin_unlock_bh(ptr.cast()) }
    }

    #[inline]
    unsafe fn assert_is_held(ptr: *mut Self::State) {
        // The helper is empty without lockdep, but would still be a call.
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: The trait's contract makes `ptr` an initialised lock.
            unsafe { bindings::spin_assert_is_held(ptr) }
        }
    }
}
