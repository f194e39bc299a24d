// SPDX-License-Identifier: GPL-2.0

//! Statics that the module fills in once, and then registers with the kernel.

use crate::sys::Atomic;
use kernel::{prelude::*, sync::atomic::Relaxed, types::Opaque};

/// Zeroed storage for a `T`, whose address [`claim`](Self::claim) gives to one caller only.
pub struct StaticCell<T> {
    value: Opaque<T>,
    claimed: Atomic<bool>,
}

// SAFETY: The cell gives out only raw pointers, and never touches the value itself.
unsafe impl<T> Sync for StaticCell<T> {}

impl<T> StaticCell<T> {
    pub const fn new() -> Self {
        Self {
            value: Opaque::zeroed(),
            claimed: Atomic::new(false),
        }
    }

    /// Returns the storage, which nobody else has written or will write. Later calls get `EBUSY`.
    pub fn claim(&'static self) -> Result<*mut T> {
        if self.claimed.xchg(true, Relaxed) {
            return Err(EBUSY);
        }
        Ok(self.value.get())
    }

    /// Returns the storage's address, for use after its claimant has filled it in.
    pub fn get(&'static self) -> *mut T {
        self.value.get()
    }
}
