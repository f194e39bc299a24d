// SPDX-License-Identifier: GPL-2.0

//! Lets one task sleep for a socket without its wait queue, which takes a lock on either side.

use super::{Socket, Timeout};
use crate::sys::{self, raw, Atomic};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Full, Relaxed},
        rcu,
    },
};

/// The place of one sleeping task. Its condition must change under a lock that it takes to check it.
///
/// # Invariants
///
/// The word is zero, or the address of a task that is in [`SleepSlot::sleep_unless`].
pub struct SleepSlot(Atomic<usize>);

impl Default for SleepSlot {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl SleepSlot {
    /// Asks the scheduler how it wants to be told of a waker that is about to sleep.
    pub fn prepare() {
        // SAFETY: The helper uses only its own wait queue and a static that nothing reads yet.
        unsafe { raw::rs_learn_sync_wake_flags() };
    }

    /// Does what [`Socket::sleep_unless`] does. The socket's queue is used only if another task has
    /// this place, so a waker has to wake both.
    #[inline(always)]
    pub fn sleep_unless(
        &self,
        socket: &Socket,
        timeout: &mut Timeout,
        ready: impl FnOnce() -> bool,
    ) -> Result {
        sys::might_sleep();
        timeout.check()?;
        // SAFETY: The helper sets the current task's state, which is restored below.
        let task = unsafe { raw::rs_set_current_interruptible() };
        if self.0.cmpxchg(0, task, Full).is_err() {
            // SAFETY: The helper only sets the current task's state.
            unsafe { raw::rs_set_current_running() };
            return sleep_in_queue(socket, timeout, ready);
        }
        if ready() {
            // SAFETY: The helper only sets the current task's state.
            unsafe { raw::rs_set_current_running() };
        } else {
            timeout.schedule();
        }
        if self.0.load(Relaxed) == task {
            let _ = self.0.cmpxchg(task, 0, Relaxed);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn is_taken(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Wakes the task, if there is one.
    #[inline(always)]
    pub fn wake(&self, _: &rcu::Guard) {
        if !self.is_taken() {
            return;
        }
        if let task @ 1.. = self.0.xchg(0, Full) {
            // SAFETY: By the invariant the task was alive just now, so RCU keeps it valid.
            unsafe { raw::rs_wake_task_sync(task) };
        }
    }
}

#[cold]
#[inline(never)]
fn sleep_in_queue(socket: &Socket, timeout: &mut Timeout, ready: impl FnOnce() -> bool) -> Result {
    socket.sleep_unless(timeout, ready)
}
