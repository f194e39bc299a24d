// SPDX-License-Identifier: GPL-2.0

//! Memory that is contiguous only in the kernel's address space, and so needs no large free block.

use super::{memory::Counted, raw};
use core::ptr::NonNull;
use kernel::prelude::*;

/// # Invariants
///
/// It owns this `vmalloc` allocation.
pub(super) struct Scattered {
    pub(super) base: NonNull<u8>,
    _counted: Counted,
}

// SAFETY: It only frees the memory, which any thread may.
unsafe impl Send for Scattered {}
// SAFETY: As above.
unsafe impl Sync for Scattered {}

impl Scattered {
    pub(super) fn zeroed(len: u32) -> Result<Self> {
        // SAFETY: No preconditions.
        let base = unsafe { raw::rs_vzalloc(len as usize) };
        Ok(Self {
            base: NonNull::new(base.cast()).ok_or(ENOMEM)?,
            _counted: Counted::new(len),
        })
    }
}

impl Drop for Scattered {
    fn drop(&mut self) {
        // SAFETY: The invariant. The helper doesn't sleep.
        unsafe { raw::rs_vfree_soon(self.base.as_ptr().cast()) };
    }
}
