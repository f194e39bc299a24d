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
        let sleepers = self.state.sleepers();
        if events & poll::IN != 0 {
            sleepers.reader.wake(rcu);
        }
        if events & poll::OUT != 0 {
            sleepers.writer.wake(rcu);
        }
        if let Some(waiters) = self.sock.waiters(rcu) {
            waiters.wake(events);
        }
    }

    /// Wakes everyone, as for a change of TCP's state. SIGIO announces one of `events`.
    pub(super) fn wake_all(&self, events: u32) {
        let rcu = rcu::read_lock();
        let sleepers = self.state.sleepers();
        sleepers.reader.wake(&rcu);
        sleepers.writer.wake(&rcu);
        drop(rcu);
        self.sock.wake_all(events);
    }
}
