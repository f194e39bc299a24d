// SPDX-License-Identifier: GPL-2.0

//! Sleeps on a socket's wait queue, and wakes it.
//!
//! We wake in `TASK_NORMAL` mode and TCP in `TASK_INTERRUPTIBLE`, which is how the watch in
//! `attachment/watch.rs` tells the two apart.

use super::{fields, Sock, Socket};
use crate::sys::{self, raw};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{prelude::*, sync::rcu};

/// The `EPOLL` bits.
pub mod poll {
    pub const IN: u32 = 0x001 | 0x040;
    pub const PRI: u32 = 0x002;
    pub const OUT: u32 = 0x004 | 0x100;
    pub const ERR: u32 = 0x008;
    pub const HUP: u32 = 0x010;
    pub const RDHUP: u32 = 0x2000;
}

/// How much longer a call may block, in jiffies.
pub struct Timeout(c_long);

impl Timeout {
    /// Returns a timeout that is just long enough for another runnable task to run.
    const fn brief() -> Self {
        Self(2)
    }

    pub fn from_ms(milliseconds: u32) -> Self {
        // SAFETY: The helper only computes, and takes any value.
        Self(unsafe { raw::rs_msecs_to_jiffies(milliseconds) } as c_long)
    }

    /// Splits a brief timeout off this one, for a wait that no wake-up will end. Fails if the call
    /// may not block.
    pub fn take_brief(&mut self) -> Result<Self> {
        self.check()?;
        self.spend(Self::brief().0);
        Ok(Self::brief())
    }

    fn spend(&mut self, jiffies: c_long) {
        if self.0 != c_long::MAX {
            self.0 = self.0.saturating_sub(jiffies).max(0);
        }
    }

    /// Polls `ready` at least once, and for up to `microseconds` while the call may block and no
    /// other task needs the CPU. Returns its last answer.
    pub fn spin(&self, microseconds: u32, mut ready: impl FnMut() -> bool) -> bool {
        // SAFETY: The helper only reads the clock.
        let now = || unsafe { raw::rs_local_clock() };
        // SAFETY: The helper only reads the current task.
        let should_yield = || unsafe { raw::rs_should_yield() };
        let until = now().saturating_add(u64::from(microseconds).saturating_mul(1000));
        while !ready() {
            if self.check().is_err() || should_yield() || until <= now() {
                return false;
            }
        }
        true
    }

    /// Returns whether the call may not block any longer.
    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }

    /// Returns the error of a socket call that has timed out or has been interrupted.
    #[inline]
    pub(super) fn check(&self) -> Result {
        // SAFETY: The helper only reads the current task.
        match (self.0, unsafe { raw::rs_signal_pending() }) {
            (0, _) => Err(EAGAIN),
            (c_long::MAX, true) => Err(ERESTARTSYS),
            (_, true) => Err(EINTR),
            (_, false) => Ok(()),
        }
    }

    /// Sleeps as the current task's state says, and deducts the time.
    #[inline]
    pub(super) fn schedule(&mut self) {
        // SAFETY: A call on a socket runs in process context.
        self.0 = unsafe { raw::schedule_timeout(self.0) };
    }
}

/// A socket's wait queue.
///
/// # Invariants
///
/// The queue was read from a sock in the RCU read-side section `'a`, and so is valid during it.
pub struct Waiters<'a>(*mut raw::socket_wq, PhantomData<&'a rcu::Guard>);

impl Waiters<'_> {
    /// Wakes those who wait for `events`, and sends the matching SIGIO.
    #[inline(always)]
    pub fn wake(self, events: u32) {
        // SAFETY: By the invariant the queue is valid.
        unsafe { raw::rs_wake_up_sync_key(self.0, events) };
        if events & poll::IN != 0 {
            self.signal(raw::SOCK_WAKE_WAITD, raw::POLL_IN);
        }
        if events & poll::OUT != 0 {
            self.signal(raw::SOCK_WAKE_SPACE, raw::POLL_OUT);
        }
    }

    /// Whether the program has asked for SIGIO.
    #[inline(always)]
    pub fn wants_signals(&self) -> bool {
        // SAFETY: By the invariant the queue is valid.
        unsafe { fields::signals(self.0) != 0 }
    }

    #[inline(always)]
    fn signal(&self, how: c_uint, band: c_uint) {
        if self.wants_signals() {
            // SAFETY: By the invariant the queue is valid, and RCU is held.
            unsafe { raw::rs_sock_wake_async(self.0, how as c_int, band as c_int) };
        }
    }
}

impl Sock {
    /// Returns `SO_SNDTIMEO`, or no time at all for a nonblocking call.
    #[inline]
    pub fn send_timeout(&self, nonblocking: bool) -> Timeout {
        // SAFETY: The sock has the field.
        let timeout = unsafe { fields::send_timeout(self.as_raw()) };
        Timeout(if nonblocking { 0 } else { timeout })
    }

    /// Returns `SO_RCVTIMEO`, or no time at all for a nonblocking call.
    #[inline]
    pub fn receive_timeout(&self, nonblocking: bool) -> Timeout {
        // SAFETY: The sock has the field.
        let timeout = unsafe { fields::receive_timeout(self.as_raw()) };
        Timeout(if nonblocking { 0 } else { timeout })
    }

    /// Returns how long `close` waits for its data to leave. An exiting task doesn't wait.
    pub fn linger_timeout(&self) -> Timeout {
        // SAFETY: The helper only reads the current task's flags.
        if self.lingers() && !unsafe { raw::rs_exiting() } {
            Timeout(self.linger_time())
        } else {
            Timeout(0)
        }
    }

    /// Returns the wait queue, unless the sock has left its socket.
    #[inline(always)]
    fn wait_queue<'a>(&self, _: &'a rcu::Guard) -> Option<Waiters<'a>> {
        // SAFETY: The guard shows that the pointer is read under RCU.
        let queue = NonNull::new(unsafe { fields::wait_queue(self.as_raw()) })?;
        Some(Waiters(queue.as_ptr(), PhantomData))
    }

    /// Whether the sock has a file. A listener's child has none, and no cgroup, until it is
    /// accepted.
    #[inline]
    pub fn has_file(&self) -> bool {
        // SAFETY: A socket is freed a grace period after its sock has left it.
        self.with_holder(|socket| unsafe { fields::has_file(socket) })
            .unwrap_or(false)
    }

    /// Returns a watched socket's wait queue, if anyone waits on it or wants its SIGIO. Their
    /// condition must have changed under a lock that they take to check it.
    #[inline(always)]
    pub fn waiters<'a>(&self, rcu: &'a rcu::Guard) -> Option<Waiters<'a>> {
        let waiters = self.wait_queue(rcu)?;
        // The watch is always on the queue, and needs our wake-ups only while there is no file.
        // SAFETY: Each function reads one field of the queue or its socket, which RCU keeps valid.
        let is_awaited = unsafe {
            fields::first_waiter(waiters.0) != fields::last_waiter(waiters.0)
                || !fields::has_file(fields::socket_of(waiters.0))
        };
        (is_awaited || waiters.wants_signals()).then_some(waiters)
    }

    /// Returns whether anyone waits on a watched socket, or wants its SIGIO.
    pub fn is_awaited(&self) -> bool {
        self.waiters(&rcu::read_lock()).is_some()
    }

    /// Does what `is_awaited` does, for waiters that check their condition without a lock.
    pub fn may_be_awaited(&self) -> bool {
        sys::compat::full_barrier();
        self.is_awaited()
    }

    /// Wakes those who wait for `events`, under the condition that [`Self::waiters`] states.
    #[inline]
    pub fn wake(&self, events: u32) {
        if let Some(waiters) = self.waiters(&rcu::read_lock()) {
            waiters.wake(events);
        }
    }

    /// Wakes those who wait for `events`, even if they check their condition without a lock.
    pub fn wake_always(&self, events: u32) {
        sys::compat::full_barrier();
        self.wake(events);
    }

    /// Wakes every waiter. SIGIO announces the most important of `events`, if there is one.
    pub fn wake_all(&self, events: u32) {
        let signals = [
            (poll::ERR, raw::SOCK_WAKE_IO, raw::POLL_ERR),
            (poll::HUP, raw::SOCK_WAKE_WAITD, raw::POLL_HUP),
            (poll::IN, raw::SOCK_WAKE_WAITD, raw::POLL_IN),
            (poll::OUT, raw::SOCK_WAKE_IO, raw::POLL_OUT),
        ];
        let rcu = rcu::read_lock();
        let Some(waiters) = self.wait_queue(&rcu) else {
            return;
        };
        // SAFETY: The queue is valid under RCU.
        unsafe { raw::rs_wake_up_all(waiters.0) };
        if let Some(&(_, how, band)) = signals.iter().find(|signal| events & signal.0 != 0) {
            waiters.signal(how, band);
        }
    }

    /// Sends SIGURG to the socket's owner.
    pub fn send_sigurg(&self) {
        // SAFETY: The callback lock keeps the sock's socket, and so its file, from being released.
        self.with_callbacks_read_locked(|| unsafe { raw::sk_send_sigurg(self.as_raw()) });
    }
}

impl Socket {
    /// Sleeps until the next wake-up, unless `ready`, which must not sleep, already holds.
    #[inline]
    pub fn sleep_unless(&self, timeout: &mut Timeout, ready: impl FnOnce() -> bool) -> Result {
        self.sleep(false, timeout, ready)
    }

    /// Does what `sleep_unless` does, as an exclusive waiter: each wake-up wakes only one of those.
    pub fn sleep_exclusive_unless(
        &self,
        timeout: &mut Timeout,
        ready: impl FnOnce() -> bool,
    ) -> Result {
        self.sleep(true, timeout, ready)
    }

    fn sleep(
        &self,
        exclusive: bool,
        timeout: &mut Timeout,
        ready: impl FnOnce() -> bool,
    ) -> Result {
        sys::might_sleep();
        timeout.check()?;
        // SAFETY: The helper returns a field of the socket, which outlives this call.
        let queue = unsafe { raw::rs_socket_waiters(self.as_raw()) };
        let mut entry: raw::wait_queue_entry = pin_init::zeroed();
        let entry = &raw mut entry;
        // SAFETY: The entry is a local that is on no queue.
        unsafe { raw::rs_init_wait(entry) };
        let state = raw::TASK_INTERRUPTIBLE as c_int;
        if exclusive {
            // SAFETY: The entry is initialised, and stays in place until `finish_wait`.
            unsafe { raw::prepare_to_wait_exclusive(queue, entry, state) };
        } else {
            // SAFETY: The entry is initialised, and stays in place until `finish_wait`.
            unsafe { raw::prepare_to_wait(queue, entry, state) };
        }
        if !ready() {
            timeout.schedule();
        }
        // SAFETY: The entry was prepared on this queue.
        unsafe { raw::finish_wait(queue, entry) };
        Ok(())
    }
}
