// SPDX-License-Identifier: GPL-2.0

//! The calls that are in progress in our socket operations, which must end before the module goes.
//!
//! A socket that has been given back holds no reference to the module. A call that began earlier
//! may sleep in TCP for ever, with our functions on its stack. Such a call is interrupted as if by
//! a signal without a handler, so the kernel starts it again, now with TCP's own operations.

use super::{Sock, Socket};
use crate::sys::{self, raw, Atomic};
use core::{marker::PhantomData, pin::pin};
use kernel::{prelude::*, sync::atomic::Relaxed, types::Opaque};

/// Counts a call for as long as it exists. Every socket operation that may sleep makes one first.
pub(super) struct Call(PhantomData<*mut ()>);

impl Call {
    #[inline(always)]
    pub(super) fn begin() -> Self {
        // SAFETY: The helper only increments a per-CPU counter.
        unsafe { raw::rs_count_call_begun() };
        Self(PhantomData)
    }
}

impl Drop for Call {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: The helper only increments a per-CPU counter.
        unsafe { raw::rs_count_call_ended() };
    }
}

/// Returns true only if no task is in one of our operations, or is about to enter one through a
/// pointer that it read before this call. Sleeps for a grace period.
pub(super) fn have_ended() -> bool {
    sys::might_sleep();
    // SAFETY: The helper only adds up per-CPU counters.
    let ended = unsafe { raw::rs_sum_calls(true) };
    // No task sleeps between reading an operation and counting its call, or between the end of the
    // count and its return.
    // SAFETY: The function takes no arguments and only waits.
    unsafe { raw::rs_synchronize_rcu_tasks() };
    // SAFETY: The helper only adds up per-CPU counters.
    ended == unsafe { raw::rs_sum_calls(false) }
}

/// A call that may sleep for ever. It is on its socket's wait queue.
///
/// # Invariants
///
/// The entry is for the task that makes the call, and `socket` outlives the structure.
#[repr(C)]
pub(super) struct Sleeper {
    entry: Opaque<raw::wait_queue_entry>,
    socket: *mut raw::socket,
    /// The call is interrupted when the socket is given back.
    is_restartable: Atomic<bool>,
    was_interrupted: Atomic<bool>,
}

impl Sleeper {
    /// Runs `call`, which is interrupted when `socket` is given back if it `is_restartable`.
    pub(super) fn run<R>(
        socket: &Socket,
        is_restartable: bool,
        call: impl FnOnce(&Self) -> R,
    ) -> R {
        // SAFETY: The helper only reads the current task.
        let is_restartable = is_restartable && unsafe { raw::rs_current_is_user_task() };
        let this = pin!(Self {
            entry: Opaque::zeroed(),
            socket: socket.as_raw(),
            is_restartable: Atomic::new(is_restartable),
            was_interrupted: Atomic::new(false),
        });
        let entry = this.entry.get();
        // SAFETY: The entry is on no queue. The first call makes it the current task's.
        unsafe {
            raw::rs_init_wait(entry);
            (*entry).func = Some(woken);
        }
        // SAFETY: The helper returns a field of the socket, which outlives this call.
        let queue = unsafe { raw::rs_socket_waiters(socket.as_raw()) };
        // SAFETY: The entry is initialised and pinned, and is removed below.
        unsafe { raw::add_wait_queue(queue, entry) };
        this.interrupt_if_given_back();
        let result = call(&this);
        // SAFETY: The entry is on this queue.
        unsafe { raw::remove_wait_queue(queue, entry) };
        result
    }

    fn interrupt_if_given_back(&self) {
        // SAFETY: By the invariant the socket is in a call of ours.
        let is_given_back = unsafe { Socket::from_raw(self.socket) }.is_given_back();
        if is_given_back && self.is_restartable.xchg(false, Relaxed) {
            self.was_interrupted.store(true, Relaxed);
            // SAFETY: By the invariant the entry has a task, which is still in the call.
            unsafe { raw::rs_interrupt_waiter(self.entry.get()) };
        }
    }

    /// Returns the result of a call that has done nothing. A socket with a timeout reports an
    /// interruption as `EINTR`, which ours must not be.
    pub(super) fn restart_for(&self, error: Error) -> Error {
        if error == EINTR && self.was_interrupted.load(Relaxed) {
            ERESTARTSYS
        } else {
            error
        }
    }

    /// Returns whether only our interruption has cut the call short, and if so undoes it.
    pub(super) fn may_go_on(&self) -> bool {
        // SAFETY: The helper only changes the current task's flags.
        self.was_interrupted.xchg(false, Relaxed) && unsafe { raw::rs_clear_interruption() }
    }
}

/// # Safety
///
/// `entry` is that of a [`Sleeper`], and its queue is locked.
unsafe extern "C" fn woken(
    entry: *mut raw::wait_queue_entry,
    _: c_uint,
    _: c_int,
    _: *mut c_void,
) -> c_int {
    // SAFETY: The entry is the first field, and `run` takes the queue's lock before it returns.
    unsafe { &*entry.cast::<Sleeper>() }.interrupt_if_given_back();
    0
}

impl Sock {
    /// Returns whether a blocking call on the sock's socket is still in our operations.
    pub fn has_sleeping_call(&self) -> bool {
        // SAFETY: A socket is freed a grace period after its sock has left it.
        self.with_holder(|socket| unsafe { raw::rs_socket_has_waiter(socket, Some(woken)) })
            .unwrap_or(false)
    }
}
