// SPDX-License-Identifier: GPL-2.0

//! Passes a value from a softirq to the task that has raised it, and on which it runs.

use crate::sys::{raw, Atomic};
use core::ptr;
use kernel::sync::atomic::{Acquire, Full, Relaxed, Release};

const SLOTS: usize = 64;

/// A slot has a cache line of its own, since tasks on different CPUs use neighbouring ones.
#[repr(align(64))]
struct Slot<T> {
    task: Atomic<usize>,
    place: Atomic<*mut Option<T>>,
}

/// The places in which tasks wait for a `T`.
///
/// # Invariants
///
/// While a slot's `place` isn't null, the slot's `task` is in `collect`, and doesn't touch the
/// variable that `place` points to.
pub struct TaskSlots<T>([Slot<T>; SLOTS]);

// SAFETY: The fields are atomic, and a `T` never leaves the task on which it was made.
unsafe impl<T> Sync for TaskSlots<T> {}

impl<T> TaskSlots<T> {
    pub const fn new() -> Self {
        Self(
            [const {
                Slot {
                    task: Atomic::new(0),
                    place: Atomic::new(ptr::null_mut()),
                }
            }; SLOTS],
        )
    }

    /// Returns the current task's number, which isn't zero, and its slot.
    #[inline]
    fn current(&self) -> (usize, &Slot<T>) {
        // SAFETY: The helper only returns the address of the current task.
        let task = unsafe { raw::rs_current() };
        let hash = (task as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let [first, ..] = &self.0;
        (task, self.0.get(hash as usize % SLOTS).unwrap_or(first))
    }

    /// Runs `work`, and also returns the first value that was offered on this task meanwhile. There
    /// is none if another task has the slot.
    #[inline]
    pub fn collect<R>(&self, work: impl FnOnce() -> R) -> (R, Option<T>) {
        let (task, slot) = self.current();
        let mut value = None;
        let has_slot = slot.task.cmpxchg(0, task, Acquire).is_ok();
        if has_slot {
            slot.place.store(&raw mut value, Release);
        }
        let result = work();
        if has_slot {
            slot.place.xchg(ptr::null_mut(), Full);
            slot.task.store(0, Release);
        }
        (result, value)
    }

    /// Gives the current task what `make` returns, if it is in `collect` and has no value yet.
    #[inline]
    pub fn offer(&self, make: impl FnOnce() -> T) {
        let (task, slot) = self.current();
        if slot.task.load(Relaxed) != task {
            return;
        }
        // SAFETY: By the invariant the variable is alive and unused, and the exchange gives it to one
        // caller alone. Its task can't leave `collect` while this call runs on top of it.
        if let Some(place) = unsafe { slot.place.xchg(ptr::null_mut(), Full).as_mut() } {
            *place = Some(make());
        }
    }
}
