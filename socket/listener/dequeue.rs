// SPDX-License-Identifier: GPL-2.0

//! Takes the children that have agreed on SMC out of TCP's queue and starts their handshakes. When
//! the listener stops, it migrates them as TCP does its own.

use super::{
    children::{Child, Slot},
    Listener,
};
use crate::{
    clc::Reason,
    core::Handshake,
    socket::{Opening, SmcSocket},
    sys::{
        self,
        net::{CloseMode, FirstChild, TcpState},
        WorkItem,
    },
    wire::{Instant, Role},
};
use kernel::{prelude::*, sync::Arc};

impl Listener {
    fn has_queued_smc(&self) -> bool {
        // A child that TCP has migrated here from another listener hasn't been counted.
        self.queued_smc.get() != 0 || self.sock.first_child() == FirstChild::Smc
    }

    /// Takes the next SMC child from TCP's queue, gives it its state and its handshake, and adds it
    /// to the list. Fails with `EAGAIN` if there is none.
    pub(super) fn dequeue_next(self: &Arc<Self>, parent: &SmcSocket) -> Result<Arc<SmcSocket>> {
        let mut waiting = self.dequeue_lock.lock();
        let mut slot = None;
        if waiting.is_none() {
            if !self.has_queued_smc() || parent.as_listener().is_none() {
                return Err(EAGAIN);
            }
            self.negotiating.increment();
            let spare;
            (spare, slot) = self.take_spare().unzip();
            *waiting = Some(self.sock.take_smc_child(spare).inspect_err(|_| {
                self.negotiating.try_decrement();
            })?);
        }
        // If an allocation fails, the child stays in `waiting` for the next attempt.
        let (owned, _) = waiting.as_ref().ok_or(EAGAIN)?;
        let opening = if Handshake::is_paired(owned.sock()) {
            Opening::Paired
        } else {
            Opening::Handshake(Handshake::new(Role::Server)?)
        };
        let socket = SmcSocket::with_reason(parent.registered, owned.sock(), Reason::NONE)?;
        let slot = slot.map_or_else(|| Slot::new(GFP_KERNEL_ACCOUNT), Ok)?;
        owned.attach(parent.registered, socket.clone())?;

        let (owned, plain_before) = waiting.take().ok_or(EAGAIN)?;
        let mut control = socket.control.lock();
        socket.pending_events.raise();
        socket.begin_handshake(&mut control, opening, Role::Server);
        // The list is closed only by a thread that has taken the dequeue lock after the listener
        // stopped. It was found listening under that lock, so the list is still open.
        let number = self.insert(slot, &socket, plain_before).unwrap_or(0);
        control.child = Some(Child::new(owned, self, number));
        drop(control);
        self.queued_smc.try_decrement();
        Ok(socket)
    }
}

impl SmcSocket {
    /// Starts the handshake of every SMC child in TCP's queue. Sleeps.
    pub(in crate::socket) fn dequeue_children(self: &Arc<Self>, listener: &Arc<Listener>) {
        sys::might_sleep();
        if !self.sock.is(TcpState::Listening) {
            return self.stop_listening();
        }
        loop {
            match self.sock.charged(|| listener.dequeue_next(self)) {
                // This thread runs the last child's handshake, and workers run the others.
                Ok(child) if listener.queued_smc.get() == 0 => child.process_events(),
                Ok(child) => child.queue(),
                Err(EAGAIN | EINVAL) => return,
                Err(_) => {
                    self.queue_listener_at(sys::now().after(Handshake::ALLOCATION_RETRY_MS));
                    return;
                }
            }
        }
    }

    /// Runs the listener's work item at `deadline`. Returns false if it has stopped listening.
    pub(super) fn queue_listener_at(self: &Arc<Self>, deadline: Instant) -> bool {
        // The lock keeps the timer from being set after the release has cancelled it.
        let control = self.control.lock();
        let is_listening = !control.released && self.as_listener().is_some();
        if is_listening {
            self.queue_at(deadline);
        }
        is_listening
    }

    /// Does the work that is queued for the listener and its children. Once a local client's
    /// `connect` has returned, TCP would have the connection ready, and programs rely on that.
    pub(super) fn process_pending_children(self: &Arc<Self>, listener: &Arc<Listener>) {
        if listener.has_queued_smc() {
            self.dequeue_children(listener);
        }
        let mut last = 0;
        while listener.negotiating.get() != 0 {
            let Some((number, child)) = listener.next_due(last) else {
                return;
            };
            child.process_events();
            last = number;
        }
    }

    /// Moves each child to the listener that `tcp_migrate_req` picks for it, or else resets it.
    pub(super) fn migrate_or_reset_children(&self, listener: &Listener) {
        let waiting = listener.dequeue_lock.lock().take();
        if let Some((owned, _)) = waiting {
            listener.negotiating.try_decrement();
            owned.close(CloseMode::Reset);
        }
        while let Some((child, node)) = listener.close_and_take() {
            let target = self.sock.migration_target(self.registered, &child.sock);
            let target = target.as_ref().and_then(|target| target.as_listener());
            if !target.is_some_and(|target| target.inherit(&child, node.into_reservation())) {
                child.reset_unaccepted();
            }
        }
    }
}
