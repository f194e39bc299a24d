// SPDX-License-Identifier: GPL-2.0

//! One item for each feature of the `kernel` crate that some kernel lacks. Kbuild finds the names.

#[cfg(probe = "barrier_kinds")]
pub use kernel::sync::barrier::Full;

#[cfg(probe = "rcu_waits")]
pub use kernel::sync::rcu::{rcu_barrier, synchronize_rcu};

#[cfg(probe = "socket_errors")]
pub use kernel::error::code::ENOTCONN;

#[cfg(probe = "spin_lock_irq")]
pub use kernel::sync::SpinLockIrq;
