// SPDX-License-Identifier: GPL-2.0

//! Marks on tasks.
//!
//! A module has no field of its own in a task. The personality has spare bits, which threads and
//! children inherit and `exec` keeps.

use crate::sys::{raw, Atomic};
use kernel::sync::{atomic::Relaxed, rcu};

/// A bit in a task's personality.
#[derive(Clone, Copy)]
pub struct Mark(u32);

impl Mark {
    /// The task gets SMC sockets.
    pub const ADOPTED: Self = Self(1 << 28);

    /// Returns whether the current task has the mark.
    pub fn is_set(self) -> bool {
        with_personality(|bits| bits.load(Relaxed) & self.0 != 0)
    }

    /// Sets or clears the mark on the current task.
    pub fn set(self, on: bool) {
        let wanted = if on { self.0 } else { 0 };
        with_personality(|bits| bits.store(bits.load(Relaxed) & !self.0 | wanted, Relaxed));
    }

    /// Returns whether any task on the host has the mark. This walks the task list.
    pub fn is_on_some_task(self) -> bool {
        let _rcu = rcu::read_lock();
        // SAFETY: The read-side section keeps the tasks from being freed.
        unsafe { raw::rs_some_personality_has(self.0) }
    }
}

fn with_personality<R>(work: impl FnOnce(&Atomic<u32>) -> R) -> R {
    // SAFETY: The current task outlives this call, and no other writes the field.
    work(unsafe { Atomic::from_ptr(raw::rs_personality()) })
}

/// Returns whether the current task's effective user or group isn't its real one.
pub fn runs_set_id() -> bool {
    // SAFETY: A task may always read its own credentials.
    unsafe { raw::rs_runs_set_id() }
}
