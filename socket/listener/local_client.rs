// SPDX-License-Identifier: GPL-2.0

//! Lets a client in this kernel finish its server's part of the handshake.
//!
//! Over loopback or a virtual network, TCP creates the child within the client's call of `connect`.
//! The client so learns of the child, in whichever namespace that is. It also takes the child out of
//! TCP's queue, which saves a switch to the listener's work item.

use super::Listener;
use crate::{
    socket::SmcSocket,
    sys::{net::Sock, TaskSlots, WorkItem},
};
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};

static CHILDREN: TaskSlots<LocalChild> = TaskSlots::new();

/// A child that has agreed on SMC, and for which the listener's work item isn't run until this is
/// dropped.
pub struct LocalChild {
    /// It may belong to another connection, whose packet was processed at the same time.
    pub sock: ARef<Sock>,
    parent: Arc<SmcSocket>,
    listener: Arc<Listener>,
}

impl LocalChild {
    /// Runs `connect`, which must not wait for the peer, and also returns the child that it causes.
    pub fn collect<R>(connect: impl FnOnce() -> R) -> (R, Option<Self>) {
        CHILDREN.collect(connect)
    }

    /// Reports a new child to the current task, if that is connecting.
    pub(super) fn offer(parent: &Arc<SmcSocket>, listener: &Arc<Listener>, child: &Sock) {
        CHILDREN.offer(|| {
            listener.left_to_clients.increment();
            Self {
                sock: child.into(),
                parent: parent.clone(),
                listener: listener.clone(),
            }
        });
    }

    /// Makes the child ready for `accept`, unless the work item is due anyway. Sleeps.
    pub fn dequeue(self) {
        if self.listener.needs_dequeuing() {
            return;
        }
        let dequeue = || self.listener.dequeue_next(&self.parent);
        match self.parent.sock.charged(dequeue) {
            Ok(child) => child.process_events(),
            Err(EAGAIN) => {}
            Err(_) => self.parent.queue(),
        }
    }
}

impl Drop for LocalChild {
    fn drop(&mut self) {
        self.listener.left_to_clients.try_decrement();
        if self.listener.needs_dequeuing() {
            self.parent.queue();
        }
    }
}

impl Listener {
    /// Whether TCP's queue has more SMC children than clients are about to take out.
    pub(super) fn needs_dequeuing(&self) -> bool {
        self.queued_smc.get() > self.left_to_clients.get()
    }
}
