// SPDX-License-Identifier: GPL-2.0

//! Memory that is contiguous only in the kernel's address space, and so needs no large free block.

use crate::sys::{memory::Counted, raw};
use core::ptr::NonNull;
use kernel::prelude::*;

/// Zeroed memory from `vmalloc`. It may be dropped in softirq context.
///
/// # Invariants
///
/// It owns the allocation at `base`.
pub(in crate::sys) struct Scattered {
    pub(in crate::sys) base: NonNull<u8>,
    _counted: Counted,
}

// SAFETY: It only frees the memory, which any thread may.
unsafe impl Send for Scattered {}
// SAFETY: A shared reference gives only the memory's address.
unsafe impl Sync for Scattered {}

impl Scattered {
    pub(in crate::sys) fn zeroed(len: u32) -> Result<Self> {
        // SAFETY: The helper only allocates, and an impossible length fails.
        let base = unsafe { raw::rs_vzalloc(len as usize) };
        Ok(Self {
            base: NonNull::new(base.cast()).ok_or(ENOMEM)?,
            _counted: Counted::new(len),
        })
    }
}

impl Drop for Scattered {
    fn drop(&mut self) {
        // SAFETY: By the invariant the allocation is ours to free, and the helper doesn't sleep.
        unsafe { raw::rs_vfree_deferred(self.base.as_ptr().cast()) };
    }
}
