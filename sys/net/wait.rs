// SPDX-License-Identifier: GPL-2.0

//! Sleeping on a socket's wait queue, and waking it.
//!
//! We wake in `TASK_NORMAL` mode and TCP in `TASK_INTERRUPTIBLE`, which is how the watch in
//! `attachment.rs` tells the two apart.

use super::{Sock, Socket};
use crate::sys::{blank, raw};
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
pub struct Patience(c_long);

impl Patience {
    /// Long enough for a runnable task to have had a turn.
    pub const fn brief() -> Self {
        Self(2)
    }

    /// Takes a brief while out of this, for a wait that nothing will end.
    pub fn take_brief(&mut self) -> Result<Self> {
        self.check()?;
        self.spend(Self::brief().0);
        Ok(Self::brief())
    }

    /// Counts what `wait` uses up of `part` against this as well.
    pub fn share_with<R>(&mut self, part: &mut Self, wait: impl FnOnce(&mut Self) -> R) -> R {
        let before = part.0;
        let result = wait(part);
        self.spend(before.saturating_sub(part.0));
        result
    }

    fn spend(&mut self, jiffies: c_long) {
        if self.0 != c_long::MAX {
            self.0 = self.0.saturating_sub(jiffies).max(0);
        }
    }

    /// Sleeps for a few microseconds, deaf to the socket, if the kernel's timers are that fine.
    pub fn nap(&self, microseconds: u32) -> Result {
        self.check()?;
        // SAFETY: The first reads a variable, and the second only puts the current task to sleep.
        unsafe {
            if raw::rs_timers_are_fine() {
                raw::rs_nap(microseconds);
            }
        }
        Ok(())
    }

    /// Tries `ready` once, and then for as long as `microseconds` while the call may block and
    /// nothing else wants the CPU.
    pub fn spin(&self, microseconds: u32, mut ready: impl FnMut() -> bool) -> bool {
        // SAFETY: Only reads the clock.
        let now = || unsafe { raw::rs_nanoseconds() };
        // SAFETY: Only looks at the current task.
        let should_yield = || unsafe { raw::rs_should_yield() };
        let until = now().saturating_add(u64::from(microseconds).saturating_mul(1000));
        while !ready() {
            if self.check().is_err() || should_yield() || until <= now() {
                return false;
            }
        }
        true
    }

    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }

    /// Fails as a socket call does that may not sleep any more.
    fn check(&self) -> Result {
        // SAFETY: Only looks at the current task.
        match (self.0, unsafe { raw::rs_signal_pending() }) {
            (0, _) => Err(EAGAIN),
            (c_long::MAX, true) => Err(ERESTARTSYS),
            (_, true) => Err(EINTR),
            (_, false) => Ok(()),
        }
    }
}

/// A socket's wait queue, which outlasts its sock until the end of an RCU read-side section.
pub struct Waiters<'a>(*mut raw::socket_wq, PhantomData<&'a rcu::Guard>);

impl Waiters<'_> {
    /// Wakes those who wait for `events`, and sends the matching SIGIO.
    #[inline(always)]
    pub fn wake(self, events: u32) {
        // SAFETY: The lifetime keeps the queue valid.
        unsafe {
            raw::rs_wq_wake(self.0, events);
            if events & poll::IN != 0 {
                raw::rs_wq_signal(self.0, raw::SOCK_WAKE_WAITD as c_int, raw::POLL_IN as c_int);
            }
            if events & poll::OUT != 0 {
                raw::rs_wq_signal(
                    self.0,
                    raw::SOCK_WAKE_SPACE as c_int,
                    raw::POLL_OUT as c_int,
                );
            }
        }
    }
}

impl Sock {
    #[inline]
    pub fn send_patience(&self, nonblocking: bool) -> Patience {
        // SAFETY: Only reads a field.
        let timeout = unsafe { raw::rs_sock_send_timeout(self.as_raw()) };
        Patience(if nonblocking { 0 } else { timeout })
    }

    #[inline]
    pub fn receive_patience(&self, nonblocking: bool) -> Patience {
        // SAFETY: Only reads a field.
        let timeout = unsafe { raw::rs_sock_receive_timeout(self.as_raw()) };
        Patience(if nonblocking { 0 } else { timeout })
    }

    /// How long `close` waits for its data to leave.
    pub fn linger_patience(&self) -> Patience {
        // SAFETY: These only read fields of the sock and of the current task.
        Patience(unsafe {
            let lingers = raw::rs_sock_lingers(self.as_raw()) && !raw::rs_exiting();
            if lingers {
                raw::rs_sock_linger_time(self.as_raw())
            } else {
                0
            }
        })
    }

    /// Who waits on a watched socket, or wants its SIGIO, if anyone does. Their condition must have
    /// changed under a lock that they take to check it.
    #[inline(always)]
    pub fn waiters<'a>(&self, _: &'a rcu::Guard) -> Option<Waiters<'a>> {
        // SAFETY: The queue is read, and stays valid, under RCU.
        unsafe {
            let queue = NonNull::new(raw::rs_sock_wq(self.as_raw()))?.as_ptr();
            // The watch is always there, and cares only while the socket has no file.
            let is_awaited = !raw::rs_wq_has_one_waiter(queue)
                || !raw::rs_wq_has_file(queue)
                || raw::rs_wq_has_signals(queue);
            is_awaited.then_some(Waiters(queue, PhantomData))
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.waiters(&rcu::read_lock()).is_some()
    }

    #[inline]
    pub fn wake(&self, events: u32) {
        if let Some(waiters) = self.waiters(&rcu::read_lock()) {
            waiters.wake(events);
        }
    }

    /// The same for a condition that waiters check without a lock.
    pub fn wake_always(&self, events: u32) {
        crate::sys::compat::full_barrier();
        self.wake(events);
    }

    /// Makes every waiter look again. SIGIO announces the most important of `events`, if any.
    pub fn wake_all(&self, events: u32) {
        let signals = [
            (poll::ERR, raw::SOCK_WAKE_IO, raw::POLL_ERR),
            (poll::HUP, raw::SOCK_WAKE_WAITD, raw::POLL_HUP),
            (poll::IN, raw::SOCK_WAKE_WAITD, raw::POLL_IN),
            (poll::OUT, raw::SOCK_WAKE_IO, raw::POLL_OUT),
        ];
        let _rcu = rcu::read_lock();
        // SAFETY: The queue is read, and stays valid, under RCU.
        unsafe {
            let queue = raw::rs_sock_wq(self.as_raw());
            if queue.is_null() {
                return;
            }
            raw::rs_wq_wake_all(queue);
            if let Some(&(_, how, band)) = signals.iter().find(|signal| events & signal.0 != 0) {
                raw::rs_wq_signal(queue, how as c_int, band as c_int);
            }
        }
    }

    pub fn send_sigurg(&self) {
        // SAFETY: The callback lock keeps the sock's socket, and so its file, from being released.
        unsafe {
            raw::rs_callbacks_read_lock(self.as_raw());
            raw::sk_send_sigurg(self.as_raw());
            raw::rs_callbacks_read_unlock(self.as_raw());
        }
    }
}

impl Socket {
    /// Sleeps until the next wake-up, unless `ready`, which must not sleep, already holds.
    #[inline]
    pub fn sleep_unless(&self, patience: &mut Patience, ready: impl FnOnce() -> bool) -> Result {
        self.sleep(false, patience, ready)
    }

    /// The same, but one wake-up rouses only one such sleeper.
    pub fn take_turn_unless(
        &self,
        patience: &mut Patience,
        ready: impl FnOnce() -> bool,
    ) -> Result {
        self.sleep(true, patience, ready)
    }

    fn sleep(
        &self,
        exclusive: bool,
        patience: &mut Patience,
        ready: impl FnOnce() -> bool,
    ) -> Result {
        patience.check()?;
        // SAFETY: The entry stays in place until `finish_wait`, and the queue is the socket's own.
        unsafe {
            let queue = raw::rs_socket_waiters(self.as_raw());
            let mut entry: raw::wait_queue_entry = blank();
            let entry = &raw mut entry;
            raw::rs_init_wait(entry);
            if exclusive {
                raw::prepare_to_wait_exclusive(queue, entry, raw::TASK_INTERRUPTIBLE as c_int);
            } else {
                raw::prepare_to_wait(queue, entry, raw::TASK_INTERRUPTIBLE as c_int);
            }
            if !ready() {
                patience.0 = raw::schedule_timeout(patience.0);
            }
            raw::finish_wait(queue, entry);
        }
        Ok(())
    }
}
