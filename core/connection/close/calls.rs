// SPDX-License-Identifier: GPL-2.0

//! The calls by which a program ends its stream: `shutdown`, `close` and a disconnect.

use super::TcpOwner;
use crate::{
    cdc::Phase,
    core::connection::{orphan::Orphan, Connection, Effects, ReturnStage, State},
    sys::{
        self,
        net::{self, CloseMode},
        WorkItem,
    },
};
use kernel::sync::{atomic::Relaxed, Arc};

/// How `close` ends the stream.
enum Ending {
    Reset,
    Fin,
    /// The FIN has to wait for bytes, or for a return to TCP.
    Drain,
}

impl Connection {
    /// Does `shutdown`, and returns whether TCP would have been connected. Sleeps.
    pub fn shut_down(self: &Arc<Self>, read: bool, write: bool) -> bool {
        sys::might_sleep();
        let (is_connected, sends_fin) = self.update(|state, effects| {
            if write {
                self.uncork_for_good(state, effects);
            }
            let is_connected = state.flow.phase() != Phase::Closed;
            let needs_fin = is_connected && write && !state.closing.has_sent_fin;
            let sends_fin = needs_fin && state.may_send_fin();
            state.closing.has_sent_fin |= sends_fin;
            state.closing.owes_fin |= needs_fin && !sends_fin;
            if sends_fin || (needs_fin && self.end_waits_for_fin(state)) {
                state.flow.hold_end(true);
            }
            state.flow.shut_down(read, write);
            effects.state_change.get_or_insert(0);
            (is_connected, sends_fin)
        });
        if sends_fin {
            self.sock.shut_down(false, true);
            self.update(|state, _| state.flow.hold_end(false));
        }
        if self.return_stage() != ReturnStage::NotBegun {
            self.advance_return();
            // The return may have ended before it saw this call.
            if self.has_returned() {
                self.sock.shut_down(read, write);
            }
        }
        is_connected
    }

    /// Sends all that the peer has room for.
    fn uncork_for_good(&self, state: &mut State, effects: &mut Effects) {
        state.cork.is_disabled = true;
        self.transmit_pending(state, effects);
    }

    /// Whether the CDC end of stream would get far ahead of a FIN that waits for acknowledgements.
    fn end_waits_for_fin(&self, state: &State) -> bool {
        self.kind.awaits_acknowledgements() && state.flow.allows_return()
    }

    /// Closes the stream after the program's last descriptor has gone. It waits for the peer only
    /// as long as `SO_LINGER` asks. Sleeps.
    pub fn close(self: &Arc<Self>, socket: net::Closing<'_>) {
        // TCP would answer an unread marker with a reset.
        if self.sock.has_tcp_data() && !self.has_returned() {
            self.receive_marker();
        }
        if !self.pass_tcp_to(TcpOwner::Closing) {
            return;
        }
        let mut timeout = self.sock.linger_timeout();
        let lingers = !timeout.is_spent();
        match self.update(|state, effects| self.choose_ending(state, effects, lingers)) {
            Ending::Reset => {
                if let Some(mode) = self.reset() {
                    socket.close(mode);
                }
                return;
            }
            Ending::Fin => {
                self.pass_tcp_to(TcpOwner::Nobody);
                socket.close(CloseMode::Fin);
                self.update(|state, _| state.flow.close());
            }
            Ending::Drain => {
                let is_drained = || match self.return_stage() {
                    ReturnStage::NotBegun => self.state.lock().queue.is_empty(),
                    stage => stage == ReturnStage::Done,
                };
                while !is_drained() && socket.sleep_unless(&mut timeout, is_drained).is_ok() {}
                if !self.keep_tcp(socket) {
                    return;
                }
                self.queue();
            }
        }
        self.release();
    }

    fn choose_ending(&self, state: &mut State, effects: &mut Effects, lingers: bool) -> Ending {
        self.uncork_for_good(state, effects);
        let is_open = state.flow.phase() != Phase::Closed;
        let has_unread = state.flow.inbound.unread() != 0;
        if state.flow.is_broken() || (is_open && (has_unread || self.sock.lingers_for_no_time())) {
            return Ending::Reset;
        }
        let is_sent = state.may_send_fin() && (state.queue.is_empty() || !lingers);
        if !state.flow.is_returning() && (!is_open || is_sent) {
            state.flow.allow_return(false);
            state.closing.owns_error = false;
            if let Some(peer) = state.transport.reader() {
                peer.peer_is_closing.store(true, Relaxed);
            }
            return Ending::Fin;
        }
        let holds_end = self.end_waits_for_fin(state) && !state.closing.has_sent_fin;
        state.flow.hold_end(holds_end);
        state.flow.close();
        state.closing.is_draining = true;
        state.returning.is_urgent = true;
        effects.queue_work |= state.flow.is_returning();
        Ending::Drain
    }

    /// Keeps the TCP connection open for the last bytes. Returns false if the connection has been
    /// released instead. Sleeps.
    fn keep_tcp(self: &Arc<Self>, socket: net::Closing<'_>) -> bool {
        let mut tcp = self.tcp.lock();
        if self.has_returned() {
            return false;
        }
        let socket = match socket.keep() {
            Ok(sock) => {
                tcp.owner = TcpOwner::Connection(Orphan::new(self, sock));
                return true;
            }
            Err(socket) => socket,
        };
        // Without the memory for that, the bytes can still go by the transport, but only by that.
        tcp.owner = TcpOwner::Nobody;
        drop(tcp);
        let is_returning = self.update(|state, _| {
            state.flow.allow_return(false);
            state.flow.hold_end(false);
            state.closing.owns_error = false;
            state.flow.is_returning()
        });
        if is_returning {
            socket.close(self.abandon().unwrap_or(CloseMode::Reset));
        } else {
            self.send_abandon_marker();
        }
        !is_returning
    }

    /// Does what [`abandon`](Self::abandon) does, for a caller that will close TCP. Sleeps.
    pub fn reset(self: &Arc<Self>) -> Option<CloseMode> {
        let mode = self.abandon()?;
        if matches!(mode, CloseMode::FinAtOnce) {
            self.send_abandon_marker();
        }
        Some(mode)
    }

    /// Resets the stream and gives TCP up. Returns how the caller should end TCP, or `None` if the
    /// connection has returned to it. Sleeps.
    pub fn abandon(self: &Arc<Self>) -> Option<CloseMode> {
        if !self.pass_tcp_to(TcpOwner::Nobody) {
            return None;
        }
        let mode = self.update(|state, effects| {
            let mode = self.close_mode_for_reset(state);
            state.closing.owns_error = false;
            self.fail(state, effects, None);
            mode
        });
        self.end_return();
        self.release();
        Some(mode)
    }

    fn close_mode_for_reset(&self, state: &mut State) -> CloseMode {
        let State { closing, flow, .. } = state;
        if closing.take_reset()
            || closing.transport_failed
            || flow.peer_closed()
            || flow.is_returning()
        {
            CloseMode::Reset
        } else if !self.kind.resets_can_cross() || flow.peer_is_final() {
            CloseMode::Nothing
        } else if flow.is_broken() {
            // The peer has not answered our earlier reset, and an unhashed sock can't finish a FIN.
            CloseMode::Reset
        } else {
            // If two resets cross, neither end is left to send TCP's.
            CloseMode::FinAtOnce
        }
    }
}
