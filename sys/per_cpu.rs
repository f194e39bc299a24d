// SPDX-License-Identifier: GPL-2.0

//! Counters that each CPU has its own of, so that counting needs no lock and no atomic instruction.

use super::raw;
use core::{marker::PhantomData, mem};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

pub struct Counter(Atomic<u64>);

impl Default for Counter {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl Counter {
    /// Exact inside `PerCpu::count`.
    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.0
            .store(self.0.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

/// # Invariants
///
/// `base` is a per-CPU allocation that holds a `T` for each possible CPU.
pub struct PerCpu<T> {
    base: *mut c_void,
    owns: PhantomData<T>,
}

// SAFETY: It only hands out shared references, and may be freed anywhere.
unsafe impl<T: Send + Sync> Send for PerCpu<T> {}
// SAFETY: As above.
unsafe impl<T: Send + Sync> Sync for PerCpu<T> {}

impl<T: Default> PerCpu<T> {
    pub fn new() -> Result<Self> {
        const { assert!(!mem::needs_drop::<T>()) };
        // SAFETY: No preconditions.
        let base = unsafe { raw::rs_alloc_per_cpu(size_of::<T>(), align_of::<T>()) };
        if base.is_null() {
            return Err(ENOMEM);
        }
        let this = Self {
            base,
            owns: PhantomData,
        };
        for place in this.places() {
            // SAFETY: The place has the size and alignment of a `T`, and nobody else knows it.
            unsafe { place.write(T::default()) };
        }
        Ok(this)
    }

    fn places(&self) -> impl Iterator<Item = *mut T> + '_ {
        (0..kernel::cpu::nr_cpu_ids())
            // SAFETY: `base` is a per-CPU allocation; a CPU that isn't possible gives null.
            .map(|cpu| unsafe { raw::rs_on_cpu(self.base, cpu) }.cast::<T>())
            .filter(|place| !place.is_null())
    }

    /// Runs `count`, which must not sleep, on this CPU's counters. Only in process context.
    #[inline(always)]
    pub fn count(&self, count: impl FnOnce(&T)) {
        // SAFETY: The invariant. Preemption is turned off by the first call, and on by the second.
        unsafe {
            count(&*raw::rs_get_this_cpu(self.base).cast::<T>());
            raw::rs_put_this_cpu();
        }
    }

    /// The sum over all CPUs of the counter that `pick` picks.
    pub fn total(&self, pick: impl Fn(&T) -> &Counter) -> u64 {
        self.places()
            // SAFETY: The invariant.
            .map(|place| pick(unsafe { &*place }).0.load(Relaxed))
            .fold(0, u64::wrapping_add)
    }
}

impl<T> Drop for PerCpu<T> {
    fn drop(&mut self) {
        // SAFETY: The invariant; a `T` needs no dropping.
        unsafe { raw::rs_free_per_cpu(self.base) };
    }
}
