// SPDX-License-Identifier: GPL-2.0

//! What differs between the kernels that we build for.
//!
//! Kbuild compiles each item of `compat/probes.rs` against the kernel, and sets `kernel_has_NAME`
//! for those that compile. Where one doesn't, a stand-in with the newer kernel's name is here.
//! `compat/absent.c` has stand-ins for the subsystems that a kernel's configuration leaves out.

/// A full memory barrier, `smp_mb`.
#[cfg(kernel_has_barrier_kinds)]
#[inline]
pub fn full_barrier() {
    kernel::sync::barrier::smp_mb(kernel::sync::barrier::Full);
}
#[cfg(not(kernel_has_barrier_kinds))]
pub use kernel::sync::barrier::smp_mb as full_barrier;

#[cfg(kernel_has_rcu_waits)]
pub use kernel::sync::rcu::{rcu_barrier, synchronize_rcu};

#[cfg(not(kernel_has_rcu_waits))]
pub fn synchronize_rcu() {
    // SAFETY: The function takes no arguments and only waits.
    unsafe { kernel::bindings::synchronize_rcu() };
}

#[cfg(not(kernel_has_rcu_waits))]
pub fn rcu_barrier() {
    // SAFETY: The function takes no arguments and only waits.
    unsafe { kernel::bindings::rcu_barrier() };
}

#[cfg(kernel_has_spin_lock_irq)]
pub use kernel::sync::SpinLockIrq;
#[cfg(not(kernel_has_spin_lock_irq))]
mod irq_lock;
#[cfg(not(kernel_has_spin_lock_irq))]
pub use irq_lock::SpinLockIrq;

/// The errors that an older `kernel::prelude` lacks. Import them from here by name.
pub mod errno {
    macro_rules! errors {
        ($($name:ident)*) => {$(
            #[cfg(kernel_has_socket_errors)]
            pub use kernel::error::code::$name;
            // SAFETY: An `Error` is a negative errno, and nothing else fits in its four bytes.
            #[cfg(not(kernel_has_socket_errors))]
            pub const $name: kernel::error::Error =
                unsafe { core::mem::transmute((kernel::bindings::$name as i32).wrapping_neg()) };
        )*};
    }

    errors! {
        EAFNOSUPPORT EALREADY ECONNABORTED ECONNRESET EINPROGRESS EISCONN ENETUNREACH ENOBUFS
        ENOLINK ENOPROTOOPT ENOTCONN EOPNOTSUPP EPROTO EPROTONOSUPPORT ESOCKTNOSUPPORT
    }
}
