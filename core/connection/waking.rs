// SPDX-License-Identifier: GPL-2.0

//! Wakes the programs that wait for a connection, whether as its sleepers or on its socket.

use super::Connection;
use crate::sys::net::poll;
use kernel::sync::rcu;

impl Connection {
    /// Whether anyone may be waiting for bytes. The caller holds the lock.
    #[inline(always)]
    pub(in crate::core) fn is_awaited(&self, rcu: &rcu::Guard) -> bool {
        self.state.sleepers().reader.is_taken() || self.sock.waiters(rcu).is_some()
    }

    /// Wakes those who wait for `events`, which a change under the lock has caused.
    pub(in crate::core) fn wake(&self, events: u32) {
        let rcu = &rcu::read_lock();
        self.wake_sleepers(events, rcu);
        if let Some(waiters) = self.sock.waiters(rcu) {
            waiters.wake(events);
        }
    }

    /// Wakes everyone, as for a change of TCP's state. SIGIO announces one of `events`.
    pub(super) fn wake_all(&self, events: u32) {
        self.wake_sleepers(poll::IN | poll::OUT, &rcu::read_lock());
        self.sock.wake_all(events);
    }

    #[inline(always)]
    fn wake_sleepers(&self, events: u32, rcu: &rcu::Guard) {
        let sleepers = self.state.sleepers();
        if events & poll::IN != 0 {
            sleepers.reader.wake(rcu);
        }
        if events & poll::OUT != 0 {
            sleepers.writer.wake(rcu);
        }
    }
}
