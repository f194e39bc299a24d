// SPDX-License-Identifier: GPL-2.0

//! Per-CPU counters, which need no lock and no atomic instruction.

use crate::sys::{raw, Atomic};
use core::{marker::PhantomData, mem};
use kernel::{prelude::*, sync::atomic::Relaxed};

/// One CPU's share of a count.
pub struct Counter(Atomic<u64>);

impl Default for Counter {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl Counter {
    /// Adds `amount`. Outside of [`PerCpu::count`], concurrent additions may be lost.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0
            .store(self.0.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

/// A `T` for each possible CPU.
///
/// # Invariants
///
/// `base` is a per-CPU allocation that holds a `T` for each possible CPU.
pub struct PerCpu<T> {
    base: *mut c_void,
    owns: PhantomData<T>,
}

// SAFETY: It only hands out shared references, and may be freed anywhere.
unsafe impl<T: Send + Sync> Send for PerCpu<T> {}
// SAFETY: It only hands out `&T`, which any thread may use since `T` is `Sync`.
unsafe impl<T: Send + Sync> Sync for PerCpu<T> {}

impl<T: Default> PerCpu<T> {
    pub fn new() -> Result<Self> {
        const { assert!(!mem::needs_drop::<T>()) };
        // SAFETY: The helper only allocates, and a type's alignment is a power of two.
        let base = unsafe { raw::rs_alloc_percpu(size_of::<T>(), align_of::<T>()) };
        if base.is_null() {
            return Err(ENOMEM);
        }
        let this = Self {
            base,
            owns: PhantomData,
        };
        for slot in this.slots() {
            // SAFETY: The slot has the size and alignment of a `T`, and nobody else knows it.
            unsafe { slot.write(T::default()) };
        }
        Ok(this)
    }

    fn slots(&self) -> impl Iterator<Item = *mut T> + '_ {
        (0..kernel::cpu::nr_cpu_ids())
            // SAFETY: `base` is a per-CPU allocation; a CPU that isn't possible gives null.
            .map(|cpu| unsafe { raw::rs_per_cpu_ptr(self.base, cpu) }.cast::<T>())
            .filter(|slot| !slot.is_null())
    }

    /// Runs `count`, which must not sleep, on this CPU's counters. Call it only in process context.
    #[inline]
    pub fn count(&self, count: impl FnOnce(&T)) {
        // SAFETY: `base` is a per-CPU allocation.
        let slot = unsafe { raw::rs_get_cpu_ptr(self.base) }.cast::<T>();
        // SAFETY: By the invariant, this CPU's slot holds a `T`.
        count(unsafe { &*slot });
        // SAFETY: This turns preemption on again, which `rs_get_cpu_ptr` turned off.
        unsafe { raw::rs_put_cpu_ptr() };
    }

    /// Returns the sum over all CPUs of the counter that `pick` selects.
    pub fn total(&self, pick: impl Fn(&T) -> &Counter) -> u64 {
        self.slots()
            // SAFETY: By the invariant, each slot holds a `T`.
            .map(|slot| pick(unsafe { &*slot }).0.load(Relaxed))
            .fold(0, u64::wrapping_add)
    }
}

impl<T> Drop for PerCpu<T> {
    fn drop(&mut self) {
        // SAFETY: `base` is our per-CPU allocation, and `&mut self` excludes its users.
        unsafe { raw::rs_free_percpu(self.base) };
    }
}
