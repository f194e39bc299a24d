// SPDX-License-Identifier: GPL-2.0

//! `accept` and `poll` on a listener, over its own children and those in TCP's queue.

use super::Listener;
use crate::{
    clc::Reason,
    socket::SmcSocket,
    sys::{
        errno::ECONNABORTED,
        net::{self, poll, Accept, EmptySocket, FirstChild, Flag, Socket, TcpState},
    },
    wire::Role,
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

impl Listener {
    fn has_plain(&self) -> bool {
        self.sock.first_child() == FirstChild::Plain
    }

    fn can_accept(&self) -> bool {
        self.ready.get() != 0 || self.has_plain()
    }

    /// Accepts the first child in TCP's queue. Returns `None` if that isn't a plain one.
    fn accept_plain(&self, call: &Accept<'_>) -> Option<Result> {
        let _dequeuing = self.dequeue_lock.lock();
        self.has_plain().then(|| {
            call.leave_to_tcp(true)?;
            self.plain_accepted.fetch_add(1, Relaxed);
            Ok(())
        })
    }

    /// Wakes the program if a plain child waits. TCP's own wake-up for it may have been suppressed
    /// because an SMC child came at the same time.
    pub fn wake_for_plain_child(&self) {
        if self.has_plain() {
            self.sock.wake_always(poll::IN);
        }
    }
}

impl SmcSocket {
    /// Returns a listener's `poll` events. Sleeps, but never waits for a peer.
    pub(in crate::socket) fn poll_listener(self: &Arc<Self>, listener: &Arc<Listener>) -> u32 {
        listener.note_activity();
        if !listener.can_accept() {
            self.process_pending_children(listener);
        }
        if listener.can_accept() {
            poll::IN
        } else {
            0
        }
    }

    /// Completes `call` with the next child, SMC or plain, in the order of their arrival.
    pub(in crate::socket) fn accept(
        self: &Arc<Self>,
        listener: &Arc<Listener>,
        socket: &Socket,
        call: &Accept<'_>,
    ) -> Result {
        let mut timeout = self.sock.receive_timeout(call.nonblocking());
        let is_listening = || self.sock.is(TcpState::Listening);
        while is_listening() {
            listener.note_activity();
            self.process_pending_children(listener);
            if let Some((child, slot)) = listener.take_ready() {
                self.keep_spare(listener, (child.hand_to_program(call)?, slot));
            } else if let Some(accepted) = listener.accept_plain(call) {
                accepted?;
                self.attach_plain_child(listener, call);
            } else {
                let should_wake = || listener.can_accept() || !is_listening();
                socket.sleep_exclusive_unless(&mut timeout, should_wake)?;
                continue;
            }
            call.report_more(listener.can_accept());
            return Ok(());
        }
        Err(EINVAL)
    }

    /// Completes `call` with this socket, which is a ready child. Returns the socket that it had.
    fn hand_to_program(self: &Arc<Self>, call: &Accept<'_>) -> Result<EmptySocket> {
        let mut control = self.control.lock();
        let mut child = control.child.take().ok_or(ECONNABORTED)?;
        // The sock moves under the control lock, so that a handshake that is still running never
        // sees it between two sockets.
        match call.complete(child.owned) {
            Ok(emptied) => {
                self.is_accepted.store(true, Relaxed);
                Ok(emptied)
            }
            Err(owned) => {
                child.owned = owned;
                control.child = Some(child);
                drop(control);
                self.reset_unaccepted();
                Err(ECONNABORTED)
            }
        }
    }

    /// Gives an accepted plain child a state that records why it is TCP, if its port is enabled.
    fn attach_plain_child(&self, listener: &Listener, call: &Accept<'_>) {
        let is_excluded = self.sock.has(Flag::ByPort) && self.has_excluded_port();
        if self.is_disabled() || is_excluded || net::is_paused() || self.as_listener().is_none() {
            return;
        }
        call.adopt(self.registered, |sock| {
            let reason = match self.fallback_reason(listener, Some(sock.peer_address())) {
                Some(reason) => reason,
                None if listener.refused_children.try_decrement() => Reason::TOO_MANY_HANDSHAKES,
                None => Reason::PEER_NOT_SMC,
            };
            let child = Self::with_reason(self.registered, sock, reason)?;
            child.count_fallback(Role::Server, reason);
            Ok(child)
        });
    }
}
