// SPDX-License-Identifier: GPL-2.0

//! Lets the kernel take back cached buffers when memory is short.

use crate::sys::{might_sleep, raw};
use core::ptr::NonNull;
use kernel::prelude::*;

/// `SHRINK_STOP`, which tells reclaim to leave this cache alone for now.
const STOP: usize = usize::MAX;

/// Buffers that can be freed on demand.
///
/// Reclaim calls both functions from inside any allocation that can sleep, ours too. So they must
/// not wait for a lock or a work item that may itself be waiting for memory.
pub trait Cache {
    /// Returns how many pages could be freed. Reclaim calls this often.
    fn cached_pages() -> usize;

    /// Frees about that many pages, or has a work item do so, and returns their number.
    fn release(pages: usize) -> usize;
}

/// The registration of a [`Cache`]. Dropping it sleeps until no call of the cache is under way.
///
/// # Invariants
///
/// The shrinker is registered, and this owns it.
pub struct Shrinker(NonNull<c_void>);

// SAFETY: It only frees the shrinker, which any thread may.
unsafe impl Send for Shrinker {}
// SAFETY: A shared reference gives no access to the shrinker.
unsafe impl Sync for Shrinker {}

impl Shrinker {
    pub fn new<C: Cache>() -> Result<Self> {
        // SAFETY: Both callbacks work with any shrinker, and `scan` is given a valid request.
        let shrinker =
            unsafe { raw::rs_shrinker_alloc_and_register(Some(count::<C>), Some(scan::<C>)) };
        NonNull::new(shrinker).map(Self).ok_or(ENOMEM)
    }
}

impl Drop for Shrinker {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: By the invariant, the shrinker is registered and ours to free.
        unsafe { raw::rs_shrinker_free(self.0.as_ptr()) };
    }
}

extern "C" fn count<C: Cache>(_: *mut raw::shrinker, _: *mut raw::shrink_control) -> usize {
    C::cached_pages()
}

/// # Safety
///
/// `request` is valid.
unsafe extern "C" fn scan<C: Cache>(
    _: *mut raw::shrinker,
    request: *mut raw::shrink_control,
) -> usize {
    // SAFETY: Reclaim keeps `request` valid during this call.
    match C::release(unsafe { raw::rs_shrink_nr_to_scan(request) }) {
        0 => STOP,
        freed => freed,
    }
}
