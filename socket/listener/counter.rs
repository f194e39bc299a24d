// SPDX-License-Identifier: GPL-2.0

//! A counter for children and SYNs.

use crate::sys::Atomic;
use kernel::sync::atomic::{Acquire, Full, Relaxed};

/// A count that several CPUs change, and that never goes below zero.
pub(super) struct Counter(Atomic<i32>);

impl Counter {
    pub(super) const fn zero() -> Self {
        Self(Atomic::new(0))
    }

    pub(super) fn get(&self) -> u32 {
        self.0.load(Acquire).unsigned_abs()
    }

    pub(super) fn increment(&self) {
        self.0.fetch_add(1, Full);
    }

    /// Subtracts one unless the count is zero, and returns whether it did.
    pub(super) fn try_decrement(&self) -> bool {
        let mut count = self.0.load(Relaxed);
        while count > 0 {
            match self.0.cmpxchg(count, count.wrapping_sub(1), Full) {
                Ok(_) => return true,
                Err(found) => count = found,
            }
        }
        false
    }

    pub(super) fn clear(&self) {
        self.0.store(0, Relaxed);
    }
}
