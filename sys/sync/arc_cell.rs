// SPDX-License-Identifier: GPL-2.0

//! An optional `Arc` that is read often, without a lock, and seldom replaced.

use crate::sys::{raw, Atomic};
use core::{marker::PhantomData, mem::ManuallyDrop, ptr};
use kernel::sync::{
    atomic::{Acquire, Full},
    rcu, Arc, ArcBorrow,
};

/// An `Option<Arc<T>>` that is protected by RCU.
///
/// # Invariants
///
/// `value` is null or from `Arc::into_raw`. That reference is given up only a grace period after
/// it has left the cell, or when nobody else can reach the cell.
pub struct ArcCell<T> {
    value: Atomic<*mut T>,
    owns: PhantomData<Arc<T>>,
}

// SAFETY: The cell only hands out `Arc<T>`, which these bounds make `Send`.
unsafe impl<T: Send + Sync> Send for ArcCell<T> {}
// SAFETY: The pointer changes atomically, and these bounds make `Arc<T>` `Send` and `Sync`.
unsafe impl<T: Send + Sync> Sync for ArcCell<T> {}

impl<T> ArcCell<T> {
    pub const fn empty() -> Self {
        Self {
            value: Atomic::new(ptr::null_mut()),
            owns: PhantomData,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.value.load(Acquire).is_null()
    }

    #[inline]
    pub fn get(&self) -> Option<Arc<T>> {
        let _rcu = rcu::read_lock();
        let value = self.value.load(Acquire);
        // SAFETY: By the invariant, the cell's reference outlasts this read-side section.
        (!value.is_null()).then(|| unsafe { ArcBorrow::from_raw(value) }.into())
    }

    /// Calls `look` on the value without taking a reference. `look` must not sleep.
    #[inline(always)]
    pub fn peek<R>(&self, look: impl FnOnce(&Arc<T>) -> Option<R>) -> Option<R> {
        self.peek_under(&rcu::read_lock(), look)
    }

    /// Does what `peek` does, in a read-side section that the caller has begun.
    #[inline(always)]
    pub fn peek_under<R>(
        &self,
        _: &rcu::Guard,
        look: impl FnOnce(&Arc<T>) -> Option<R>,
    ) -> Option<R> {
        let value = self.value.load(Acquire);
        if value.is_null() {
            return None;
        }
        // SAFETY: By the invariant, the cell's reference outlasts this read-side section. It is
        // only borrowed, and not dropped.
        look(&ManuallyDrop::new(unsafe { Arc::from_raw(value) }))
    }

    /// Stores `new`, and returns the old value. If there was one, this sleeps for a grace period.
    pub fn replace(&self, new: Option<Arc<T>>) -> Option<Arc<T>> {
        let new = new.map_or(ptr::null(), Arc::into_raw).cast_mut();
        let old = self.value.xchg(new, Full);
        if old.is_null() {
            return None;
        }
        // SAFETY: The function takes no arguments and only waits.
        unsafe { raw::synchronize_rcu_expedited() };
        // SAFETY: After the grace period no reader borrows `old`, so its reference is ours.
        Some(unsafe { Arc::from_raw(old) })
    }
}

impl<T> Drop for ArcCell<T> {
    fn drop(&mut self) {
        let value = *self.value.get_mut();
        if !value.is_null() {
            // SAFETY: The pointer came from `Arc::into_raw`, and `&mut self` excludes readers.
            drop(unsafe { Arc::from_raw(value) });
        }
    }
}
