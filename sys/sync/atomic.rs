// SPDX-License-Identifier: GPL-2.0

//! The `kernel` crate's atomics, with loads and stores that aren't calls.
//!
//! Unless clang has built the kernel, each operation of that crate calls a C helper. On x86-64 the
//! kernel's C makes a load or a store of any ordering from a volatile access and a compiler barrier,
//! and so does this file.

use core::{
    ops::{Deref, DerefMut},
    sync::atomic::{compiler_fence, Ordering::SeqCst},
};
use kernel::sync::atomic::{
    self,
    ordering::{AcquireOrRelaxed, OrderingType, ReleaseOrRelaxed},
    AtomicType,
};

/// An atomic value. Its other operations are those of the `kernel` crate's.
#[repr(transparent)]
pub struct Atomic<T: AtomicType>(atomic::Atomic<T>);

impl<T: AtomicType> Atomic<T> {
    pub const fn new(value: T) -> Self {
        Self(atomic::Atomic::new(value))
    }

    /// # Safety
    ///
    /// `place` is aligned and valid for `'a`, and no access to it meanwhile is a data race.
    #[inline(always)]
    pub unsafe fn from_ptr<'a>(place: *mut T) -> &'a Self {
        // SAFETY: Both types are transparent, and the caller's promise is what the inner one needs.
        unsafe { &*place.cast() }
    }
}

/// KCSAN has to see the helpers, or it would take the accesses for plain ones.
const IS_INLINE: bool = cfg!(all(CONFIG_X86_64, not(CONFIG_KCSAN)));

/// The trait that the `kernel` crate's `load` and `store` ask for is private, so each type is named.
macro_rules! load_and_store {
    ($($type:ty $(, $pointee:ident)?;)*) => {$(
        impl$(<$pointee>)? Atomic<$type> {
            #[inline(always)]
            pub fn load<O: AcquireOrRelaxed>(&self, ordering: O) -> $type {
                if !IS_INLINE {
                    return self.0.load(ordering);
                }
                // SAFETY: The value is aligned and no wider than a word, so this is `READ_ONCE`.
                let value = unsafe { self.0.as_ptr().read_volatile() };
                if !matches!(O::TYPE, OrderingType::Relaxed) {
                    compiler_fence(SeqCst);
                }
                value
            }

            #[inline(always)]
            #[allow(dead_code)] // Some types are only read.
            pub fn store<O: ReleaseOrRelaxed>(&self, value: $type, ordering: O) {
                if !IS_INLINE {
                    return self.0.store(value, ordering);
                }
                if !matches!(O::TYPE, OrderingType::Relaxed) {
                    compiler_fence(SeqCst);
                }
                // SAFETY: The value is aligned and no wider than a word, so this is `WRITE_ONCE`.
                unsafe { self.0.as_ptr().write_volatile(value) };
            }
        }
    )*};
}

load_and_store!(bool; i8; i32; u32; u64; isize; usize; *mut P, P;);

impl<T: AtomicType> Deref for Atomic<T> {
    type Target = atomic::Atomic<T>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: AtomicType> DerefMut for Atomic<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
