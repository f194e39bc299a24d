// SPDX-License-Identifier: GPL-2.0

//! Lets the kernel take back cached buffers when memory is short.

use super::raw;
use core::ptr::NonNull;
use kernel::prelude::*;

/// Tells reclaim to leave this cache alone for now.
const STOP: usize = usize::MAX;

/// Both may be called from inside any allocation that can sleep, ours too. So they must not wait
/// for a lock or a job that may itself be waiting for memory.
pub trait Cache {
    /// How many pages could be freed. It is asked often.
    fn cached_pages() -> usize;

    /// Frees about that many pages, or has a worker do so. Returns how many.
    fn release(pages: usize) -> usize;
}

/// Dropping it sleeps, until no call of the cache is under way.
///
/// # Invariants
///
/// The shrinker is registered, and this owns it.
pub struct Shrinker(NonNull<c_void>);

// SAFETY: It only frees the shrinker, which any thread may.
unsafe impl Send for Shrinker {}
// SAFETY: As above.
unsafe impl Sync for Shrinker {}

impl Shrinker {
    pub fn new<C: Cache>() -> Result<Self> {
        // SAFETY: The two functions take what a shrinker's are given.
        let shrinker = unsafe { raw::rs_shrinker_new(Some(count::<C>), Some(scan::<C>)) };
        NonNull::new(shrinker).map(Self).ok_or(ENOMEM)
    }
}

impl Drop for Shrinker {
    fn drop(&mut self) {
        // SAFETY: The invariant.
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
    // SAFETY: The caller's promise.
    match C::release(unsafe { raw::rs_pages_to_scan(request) }) {
        0 => STOP,
        freed => freed,
    }
}
