// SPDX-License-Identifier: GPL-2.0

//! How a stream breaks without its program's doing (RFC 7609, sections 4.8.2 and 4.8.3).

use super::{Connection, Effects, State};
use crate::{
    cdc::{Phase, Reset},
    clc::Reason,
    core::{log_end, stats},
    sys::{
        self,
        errno::{ECONNABORTED, ECONNRESET},
        net::{poll, TcpState},
    },
};
use kernel::{prelude::*, sync::Arc};

impl Connection {
    /// Breaks the stream, and leaves `error`, if there is one, for the program to find.
    pub(super) fn fail(&self, state: &mut State, effects: &mut Effects, error: Option<Error>) {
        state.flow.abort();
        // The peer answers our abort with TCP's reset, which would replace the error.
        let guards_error = error.is_some() && state.closing.owns_error;
        let is_answered = !state.flow.peer_is_final() && !state.flow.is_returning();
        state.flow.hold_abort(guards_error && is_answered);
        state.queue.release(u32::MAX);
        match error {
            Some(error) if state.closing.owns_error => self.sock.set_error(error),
            _ => state.closing.early_error = error,
        }
        effects.state_change = Some(poll::ERR);
        effects.queue_work |= state.closing.owns_error;
    }

    /// Breaks the stream for a `reason` that is logged and shown to an administrator.
    pub(in crate::core) fn fail_for(
        &self,
        state: &mut State,
        effects: &mut Effects,
        reason: Reason,
        error: Error,
    ) {
        self.note_failure(state, reason);
        self.fail(state, effects, Some(error));
    }

    fn note_failure(&self, state: &mut State, reason: Reason) {
        state.reason = reason;
        log_end("a connection", reason);
        stats::count_abort(&self.sock, reason);
    }

    /// Breaks the stream as a reset from a TCP peer would.
    pub(super) fn handle_reset(&self, state: &mut State, effects: &mut Effects, reset: Reset) {
        let error = match reset {
            Reset::ByPeer => ECONNRESET,
            Reset::AfterEnd => EPIPE,
        };
        // If TCP is closed though we sent no FIN, it was reset and has reported that itself.
        let is_reported = self.sock.is(TcpState::Closed) && !state.cork.is_disabled;
        state.closing.owes_reset = state.flow.peer_is_final();
        self.fail(state, effects, (!is_reported).then_some(error));
    }

    /// Notes that we can send no more messages. The connection returns to TCP if it can, and breaks
    /// otherwise. The bytes that have arrived can still be read.
    pub(in crate::core) fn fail_transport(&self, state: &mut State, effects: &mut Effects) {
        if state.flow.can_outlive_transport()
            && self.begin_return(state, effects, Reason::RETURN_LINK_LOST)
        {
            // The transport stays attached, since messages that have arrived may still be queued.
            return state.flow.stop_sending();
        }
        if state.flow.transport_lost() {
            self.fail_for(state, effects, Reason::LINK_LOST, ECONNABORTED);
        }
        state.queue.release(u32::MAX);
        state.closing.transport_failed = true;
        effects.queue_work = true;
    }

    /// Frees the transport at once, because its link group or device is going. Sleeps.
    pub fn lose_transport(self: &Arc<Self>) {
        sys::might_sleep();
        self.update(|state, effects| {
            self.fail_transport(state, effects);
            state.closing.transport_failed = true;
            effects.queue_work = false;
        });
        self.advance_close();
    }

    /// Breaks the stream because TCP was reset or timed out. TCP has set the error for the program.
    pub fn lose_tcp(self: &Arc<Self>) {
        self.update(|state, effects| {
            if state.flow.phase() != Phase::Closed && !state.flow.is_returning() {
                self.fail(state, effects, None);
            }
        });
    }

    /// Breaks both the stream and its TCP connection, unless the stream has closed. Sleeps.
    pub fn abort_for(self: &Arc<Self>, reason: Reason, error: Error) {
        sys::might_sleep();
        let mut state = self.state.lock();
        if state.flow.phase() == Phase::Closed {
            return;
        }
        self.note_failure(&mut state, reason);
        drop(state);
        // TCP's abort sets the error too. If the stream broke first, a program could get it twice.
        let is_reported = self.sock.abort(error);
        self.update(|state, effects| {
            if !state.flow.is_broken() {
                self.fail(state, effects, (!is_reported).then_some(error));
            }
        });
    }
}
