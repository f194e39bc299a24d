// SPDX-License-Identifier: GPL-2.0

//! Stands in for the parts of the `kernel` crate that the module's containers use.

extern crate std;

pub mod page {
    pub const PAGE_SIZE: usize = 4096;
}

pub mod prelude {
    use super::std::{boxed::Box, vec::Vec};
    use core::ops::{Deref, DerefMut};

    /// A negative errno.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Error(i32);

    pub type Result<T = (), E = Error> = core::result::Result<T, E>;

    pub const ENOMEM: Error = Error(-12);
    pub const EINVAL: Error = Error(-22);
    pub const ERANGE: Error = Error(-34);

    /// Allocation flags, which mean nothing here.
    #[derive(Clone, Copy)]
    pub struct Flags;

    pub const GFP_KERNEL: Flags = Flags;
    pub const GFP_KERNEL_ACCOUNT: Flags = Flags;

    pub struct KBox<T>(Box<T>);

    impl<T> KBox<T> {
        pub fn new(value: T, _: Flags) -> Result<Self> {
            Ok(Self(Box::new(value)))
        }

        pub fn leak<'a>(this: Self) -> &'a mut T {
            Box::leak(this.0)
        }

        /// # Safety
        ///
        /// `value` came from `leak`, and nothing else uses it any more.
        pub unsafe fn from_raw(value: *mut T) -> Self {
            // SAFETY: `leak` took the pointer from a `Box`, and the caller gives it up.
            Self(unsafe { Box::from_raw(value) })
        }
    }

    impl<T> Deref for KBox<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    impl<T> DerefMut for KBox<T> {
        fn deref_mut(&mut self) -> &mut T {
            &mut self.0
        }
    }

    /// A vector that never grows beyond the capacity that it was made with.
    pub struct KVec<T> {
        items: Vec<T>,
        capacity: usize,
    }

    pub type KVVec<T> = KVec<T>;

    impl<T> KVec<T> {
        pub fn with_capacity(capacity: usize, _: Flags) -> Result<Self> {
            let items = Vec::with_capacity(capacity);
            Ok(Self { items, capacity })
        }

        pub fn push_within_capacity(&mut self, item: T) -> Result<(), T> {
            if self.items.len() == self.capacity {
                return Err(item);
            }
            self.items.push(item);
            Ok(())
        }

        pub fn pop(&mut self) -> Option<T> {
            self.items.pop()
        }
    }

    impl<T> Default for KVec<T> {
        fn default() -> Self {
            Self {
                items: Vec::new(),
                capacity: 0,
            }
        }
    }

    impl<T> Deref for KVec<T> {
        type Target = [T];

        fn deref(&self) -> &[T] {
            &self.items
        }
    }

    impl<T> DerefMut for KVec<T> {
        fn deref_mut(&mut self) -> &mut [T] {
            &mut self.items
        }
    }
}

pub mod sync {
    /// Unlike the kernel's, its `new` takes no flags and can't fail. Only tests call that.
    pub use super::std::sync::Arc;

    pub mod atomic {
        use core::marker::PhantomData;
        use core::sync::atomic::{AtomicUsize, Ordering};

        pub use Ordering::Relaxed;

        /// Only `Atomic<usize>` has methods.
        pub struct Atomic<T>(AtomicUsize, PhantomData<T>);

        impl Atomic<usize> {
            pub const fn new(value: usize) -> Self {
                Self(AtomicUsize::new(value), PhantomData)
            }

            pub fn load(&self, ordering: Ordering) -> usize {
                self.0.load(ordering)
            }

            pub fn add(&self, amount: usize, ordering: Ordering) {
                self.0.fetch_add(amount, ordering);
            }

            pub fn fetch_sub(&self, amount: usize, ordering: Ordering) -> usize {
                self.0.fetch_sub(amount, ordering)
            }
        }
    }
}

/// A warning fails the test.
#[macro_export]
macro_rules! warn_on {
    ($condition:expr) => {
        if $condition {
            panic!("one of the module's invariants is broken");
        }
    };
}
