// SPDX-License-Identifier: GPL-2.0

//! Checks of the module's own invariants. They warn on a kernel with Rust's debug assertions, and
//! cost nothing on any other. A peer or a program must not be able to make one fail.

/// Warns unless `condition` is true, and returns it. The warning's backtrace names the caller.
#[inline]
pub fn holds(condition: bool) -> bool {
    if cfg!(debug_assertions) && !condition {
        warn();
    }
    condition
}

#[cold]
#[inline(never)]
fn warn() {
    kernel::warn_on!(true);
}

/// A counter's integer type.
pub trait Count: Copy {
    /// The sum, and whether it is exact and not clamped.
    fn clamped_add(self, other: Self) -> (Self, bool);
    /// The difference, and whether it is exact and not clamped.
    fn clamped_sub(self, other: Self) -> (Self, bool);
}

macro_rules! impl_count {
    ($($integer:ty),*) => {$(
        impl Count for $integer {
            #[inline]
            fn clamped_add(self, other: Self) -> (Self, bool) {
                (self.saturating_add(other), self.checked_add(other).is_some())
            }

            #[inline]
            fn clamped_sub(self, other: Self) -> (Self, bool) {
                (self.saturating_sub(other), self.checked_sub(other).is_some())
            }
        }
    )*};
}

impl_count!(u8, u16, u32, u64, usize);

/// Adds to a counter that can't overflow. If it does, this warns and clamps.
#[inline]
pub fn add<T: Count>(count: T, more: T) -> T {
    let (sum, is_exact) = count.clamped_add(more);
    holds(is_exact);
    sum
}

/// Subtracts from a counter that can't underflow. If it does, this warns and clamps.
#[inline]
pub fn sub<T: Count>(count: T, less: T) -> T {
    let (difference, is_exact) = count.clamped_sub(less);
    holds(is_exact);
    difference
}
