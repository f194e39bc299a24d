// SPDX-License-Identifier: GPL-2.0

//! Keeps the sockets that `accept` has emptied, for a listener's next children. Each has an inode,
//! which costs as much to make and free as the rest of an `accept`. A child's entry in the
//! listener's list is kept with its socket.

use super::{children::Slot, Listener};
use crate::{
    socket::SmcSocket,
    sys::{self, net::EmptySocket},
    wire::Instant,
};
use kernel::{prelude::*, sync::Arc};

const KEPT_MS: u32 = 250;
const MOST: usize = 1024;

/// The memory that a child needs until it is accepted.
pub(super) type Spare = (EmptySocket, Slot);

#[derive(Default)]
pub(super) struct Spares {
    sockets: KVec<Spare>,
    /// When the listener's work item frees them. There are none unless this is set.
    until: Option<Instant>,
}

impl Listener {
    pub(super) fn take_spare(&self) -> Option<Spare> {
        self.spares.lock().sockets.pop()
    }

    /// Frees all spare sockets. Sleeps.
    pub(super) fn free_spares(&self) {
        let spares = core::mem::take(&mut *self.spares.lock());
        drop(spares);
    }
}

impl SmcSocket {
    /// Keeps `spare` for a while, or else frees it. Sleeps.
    pub(super) fn keep_spare(self: &Arc<Self>, listener: &Listener, spare: Spare) {
        let mut spares = listener.spares.lock();
        let new_deadline = spares.until.is_none().then(|| sys::now().after(KEPT_MS));
        spares.until = spares.until.or(new_deadline);
        if spares.sockets.len() < MOST {
            let _ = spares.sockets.push(spare, GFP_KERNEL_ACCOUNT);
        }
        drop(spares);
        if new_deadline.is_some_and(|until| !self.queue_listener_at(until)) {
            listener.free_spares();
        }
    }

    /// Frees the spare sockets if their time has come. Sleeps.
    pub(in crate::socket) fn expire_spares(self: &Arc<Self>, listener: &Listener) {
        let until = listener.spares.lock().until;
        if until.is_some_and(|until| until <= sys::now() || !self.queue_listener_at(until)) {
            listener.free_spares();
        }
    }
}
