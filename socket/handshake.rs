// SPDX-License-Identifier: GPL-2.0

//! Runs a socket's CLC handshake, and applies its outcome to the socket.

use super::{listener::Child, Control, Opening, SmcSocket, State};
use crate::{
    clc::Reason,
    core::{Connection, Handshake, Listed, Outcome, Phase, Progress},
    ib::Waiter,
    sys::{
        net::{poll, Query, TcpState},
        WorkItem,
    },
    wire::{Role, Version},
};
use core::ops::ControlFlow;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

impl SmcSocket {
    /// Gives the socket its handshake, and starts to watch its TCP connection.
    pub(super) fn begin_handshake(&self, control: &mut Control, opening: Opening, role: Role) {
        control.opening = opening;
        control.shut_read = false;
        control.shut_write = false;
        control.orphaned_fin = None;
        self.pending_events.tcp_failed.store(false, Relaxed);
        self.set_state(State::Handshake);
        self.sock
            .watch_connection(role == Role::Client, || self.apply_low_water());
    }

    /// Drops the handshake, and leaves the socket to TCP.
    pub(super) fn end_handshake(&self, control: &mut Control) {
        self.leave_handshake(control, State::Tcp);
        self.sock.unwatch();
    }

    /// Drops the handshake, restores the program's `SO_RCVLOWAT`, and enters `state`.
    fn leave_handshake(&self, control: &mut Control, state: State) {
        control.opening = Opening::Nothing;
        control.hooks = None;
        self.sock.locked(|| {
            if let bytes @ 1.. = self.pending_events.low_water.xchg(0, Relaxed) {
                self.sock.set_low_water(bytes);
            }
            self.set_state(state);
        });
    }

    /// Acts on the sock's `SO_RCVLOWAT`. The caller holds the sock's lock.
    pub(super) fn apply_low_water(&self) {
        if self.state().has_handshake() {
            let bytes = self.sock.raw_low_water();
            self.pending_events.low_water.store(bytes, Relaxed);
            self.sock.set_low_water(1);
        } else if let Some(connection) = self.stream() {
            connection.resume();
            if connection.is_readable() == Some(true) {
                self.sock.wake(poll::IN);
            }
        }
    }

    /// Takes the handshake, if there is one, as far as it can go without waiting for the peer.
    /// Returns whether it has just ended without a connection that a program could accept.
    ///
    /// The handshake's own frames are large, so this shouldn't add one below them.
    #[inline]
    pub(super) fn advance_handshake(self: &Arc<Self>, control: &mut Control) -> bool {
        let progress = loop {
            match &mut control.opening {
                Opening::Nothing => return false,
                Opening::Paired => break Progress::Done(Handshake::accept_paired(&self.sock)),
                Opening::Connecting(child) => {
                    match self
                        .sock
                        .charged(|| Handshake::for_client(&self.sock, child))
                    {
                        ControlFlow::Continue(new) => control.opening = Opening::Handshake(new),
                        ControlFlow::Break(progress) => break progress,
                    }
                }
                Opening::Handshake(handshake) => {
                    let child = control.child.as_ref();
                    let charged_sock = child.map_or(&*self.sock, Child::charged_sock);
                    let waiter: Arc<dyn Waiter> = self.clone();
                    break charged_sock.charged(|| handshake.advance(&self.sock, &waiter));
                }
            }
        };
        match progress {
            Progress::Pending(phase, deadline) => {
                if let Some(deadline) = deadline {
                    self.queue_at(deadline);
                }
                self.enter_phase(control, phase);
                false
            }
            Progress::Done(outcome) => {
                let has_failed = self.is_failure(&outcome);
                self.finish_handshake(control, outcome);
                has_failed
            }
        }
    }

    fn is_failure(&self, outcome: &Outcome) -> bool {
        match *outcome {
            Outcome::Smc(..) => false,
            // A client that resets before it has answered never saw a connection.
            Outcome::Tcp { reason, .. } => {
                reason == Reason::TCP_CLOSED && self.sock.is(TcpState::Closed)
            }
            Outcome::Failed { .. } => true,
        }
    }

    /// Makes an undecided connection decide, because the program has something to send. Sleeps.
    pub(super) fn decide_now(self: &Arc<Self>) {
        if self.state() != State::Undecided {
            return;
        }
        let mut control = self.control.lock();
        if let Opening::Handshake(handshake) = &mut control.opening {
            handshake.prepare_to_send();
        }
        drop(control);
        self.process_events();
    }

    /// Shows the program the phase in which the handshake now waits.
    fn enter_phase(&self, control: &mut Control, phase: Phase) {
        let state = match phase {
            Phase::Negotiating => State::Handshake,
            Phase::Undecided => State::Undecided,
            Phase::SendingOnTcp(_) => State::SendingOnTcp,
        };
        if self.state() == state {
            return;
        }
        self.set_state(state);
        if let Phase::SendingOnTcp(reason) = phase {
            self.set_reason(reason, Reason::NONE);
            self.run_deferred_shutdown(control);
        }
        if state != State::Handshake && control.child.is_none() {
            self.sock.wake_all(poll::OUT);
        }
    }

    fn finish_handshake(self: &Arc<Self>, control: &mut Control, outcome: Outcome) {
        self.cancel_timer();
        match outcome {
            Outcome::Smc(connection, version) => self.start_stream(control, connection, version),
            Outcome::Tcp {
                reason,
                peer_diagnosis,
            } => self.fall_back(control, reason, peer_diagnosis),
            Outcome::Failed { reason, error } => self.abort_handshake(control, reason, error),
        }
        self.run_deferred_shutdown(control);
        if control.child.is_none() {
            self.wake_after_handshake();
        }
    }

    /// Lets `connection` carry the socket's bytes from now on.
    fn start_stream(
        self: &Arc<Self>,
        control: &mut Control,
        connection: Arc<Connection>,
        version: Version,
    ) {
        connection.apply_settings(&self.namespace.tunables.read());
        self.count_connection(&connection, version);
        // The count takes the sock's lock, and two local ends have usually sent nothing.
        if self.sock.has_carried_data() {
            self.count_clc_bytes(false);
        }
        // The program may have set such an option during the handshake.
        if self.sock.needs_segments() {
            connection.request_return(Reason::RETURN_OPTION);
        }
        self.connection.replace(Some(connection));
        self.leave_handshake(control, State::Stream);
        self.note_tcp_event();
    }

    /// Lets TCP carry the socket's bytes from now on.
    fn fall_back(&self, control: &mut Control, reason: Reason, peer_diagnosis: Reason) {
        let was_sending = self.state() == State::SendingOnTcp;
        if was_sending && reason == Reason::PEER_NOT_SMC {
            self.remember_failure();
        }
        self.set_reason(reason, peer_diagnosis);
        self.count_clc_bytes(was_sending);
        self.count_handshake_left_to_tcp(reason);
        self.leave_handshake(control, State::Tcp);
        // A child stays watched until it is ready, since it may have to wait for its first bytes.
        if control.child.is_none() {
            self.sock.unwatch();
            self.sock.notify_other_user();
        }
    }

    /// Resets the TCP connection of a handshake that has failed, and reports `error`.
    fn abort_handshake(&self, control: &mut Control, reason: Reason, error: Error) {
        let is_peers_fault = [Reason::CLC_MALFORMED, Reason::CLC_TIMEOUT].contains(&reason);
        if is_peers_fault && self.role() == Role::Client {
            self.remember_failure();
        }
        self.set_reason(reason, Reason::NONE);
        self.count_failed_handshake();
        self.sock.abort_dropping_unread(error);
        self.end_handshake(control);
    }

    /// Records that the peer made a program wait or its connection fail, so that later connections
    /// don't offer it SMC.
    fn remember_failure(&self) {
        let role = self.role();
        let port = match role {
            Role::Client => self.sock.peer_port(),
            Role::Server => self.sock.bound_port(),
        };
        self.namespace
            .failed_peers
            .add(role, self.sock.peer_address(), port);
    }

    /// Tells the program that the connection is made or has failed, and whether bytes are waiting.
    fn wake_after_handshake(&self) {
        // Only a stream is still watched, as this check requires.
        if self.state() == State::Stream && !self.sock.may_be_awaited() {
            return;
        }
        let has_error = self.sock.has_error();
        self.sock
            .wake_all(if has_error { poll::ERR } else { poll::OUT });
        let unread = self.connection.peek(|it| it.query(Query::Unread));
        if unread.map_or_else(|| self.sock.has_tcp_data(), |it| it != 0) {
            self.sock.wake_all(poll::IN);
        }
    }
}
