// SPDX-License-Identifier: GPL-2.0

//! How a connection closes (RFC 7609, section 4.8), and what its TCP connection does meanwhile.
//!
//! TCP's FIN goes just before the CDC end of stream, so that TIME_WAIT falls to the end that closed
//! first. It never goes while bytes are unsent, so keepalives continue until then. If the connection
//! could return to TCP, the FIN also waits until the bytes have been delivered. A reset goes by
//! CDC first, since TCP's would overtake the bytes before it and report the error a second time.
//! The end that receives the reset then sends TCP's, for the firewalls on the way. So an end that
//! has given its program an error takes its sock out of TCP's table before it sends a reset.
//!
//! [`calls`] has the program's part, and this file what follows it.

mod calls;

use super::{orphan::Orphan, returning::Handover, Connection, Effects, ReturnStage, State};
use crate::{
    clc::Reason,
    core::transport::{hooks, Detached, Transport},
    sys::{
        self,
        errno::ECONNABORTED,
        net::{poll, CloseMode},
        Alarmed, ModuleUse, WorkItem,
    },
};
use kernel::{prelude::*, sync::Arc};

/// Who is responsible for the TCP connection.
#[derive(Default)]
pub enum TcpOwner {
    /// The handshake, which may still fall back to it.
    #[default]
    Handshake,
    Program,
    /// The program's call of `close`, which may linger. Meanwhile only a return uses TCP.
    Closing,
    /// The connection itself, from the program's `close` until the last bytes have gone.
    Connection(Orphan),
    Nobody,
}

/// What the TCP mutex covers.
#[derive(Default)]
pub struct Tcp {
    pub owner: TcpOwner,
    /// The state of a return, while that runs.
    pub handover: Option<KBox<Handover>>,
}

/// How far the connection's close has come.
#[derive(Default)]
pub struct Closing {
    /// The connection may set the sock's pending error, because a program has the stream.
    pub(super) owns_error: bool,
    /// An error that came while `owns_error` was false.
    pub(super) early_error: Option<Error>,
    /// TCP's FIN is due once all bytes have been sent.
    pub(super) owes_fin: bool,
    /// TCP's FIN has been sent, or is about to be.
    pub(super) has_sent_fin: bool,
    /// `close` waits for the send queue to drain, or has left the sock to the connection.
    is_draining: bool,
    /// No program has the connection any more.
    pub(super) is_released: bool,
    /// The peer has reset the stream, or has closed on unread bytes, so TCP's reset is due.
    pub(super) owes_reset: bool,
    /// No message can pass any more, and the work item has to abort TCP.
    pub transport_failed: bool,
    /// Keeps the module loaded while an orphan has bytes that unloading would drop.
    pub(super) module: Option<ModuleUse>,
}

impl Closing {
    #[inline]
    pub(super) fn has_begun(&self) -> bool {
        self.owes_fin | self.is_draining | self.is_released
    }

    fn take_reset(&mut self) -> bool {
        core::mem::take(&mut self.owes_reset)
    }
}

impl State {
    /// Whether bytes still wait that a program wrote before it closed the socket.
    pub(super) fn is_orphan(&self) -> bool {
        self.closing.is_released && !self.queue.is_empty()
    }

    /// Whether an orphan's bytes can never be delivered. Nothing else would end such a connection,
    /// so it would outlast the module.
    pub(super) fn is_undeliverable(&self) -> bool {
        self.is_orphan() && self.transport.has_lost_peer() && !self.flow.is_returning()
    }

    /// Whether all bytes have come far enough for TCP's FIN to go. A return sends its FIN itself.
    fn may_send_fin(&self) -> bool {
        if self.flow.is_returning() {
            false
        } else if self.flow.allows_return() {
            self.queue.is_empty()
        } else {
            self.flow.outbound.unsent() == 0
        }
    }

    /// Whether we have sent our last message, and the transport waits for nothing more.
    fn is_finished(&self) -> bool {
        self.flow.is_final() && self.transport.can_detach(&self.flow)
    }
}

/// What the work item has found under the spinlock, and has to do without it.
struct CloseStep {
    detached: Option<Detached>,
    /// The peer will never write to our buffer again.
    is_reusable: bool,
    sends_fin: bool,
    /// TCP's FIN goes now, by a `shutdown` or a `close`, so the CDC end of stream may follow.
    ends_stream: bool,
    /// The return is in charge of TCP.
    is_returning: bool,
    is_drained: bool,
    is_broken: bool,
    /// The transport has failed under an open stream.
    is_cut: bool,
}

impl Connection {
    /// Gives the TCP connection to `owner`. Returns false if it is TCP's own again. Sleeps.
    fn pass_tcp_to(&self, owner: TcpOwner) -> bool {
        let mut tcp = self.tcp.lock();
        if self.has_returned() {
            return false;
        }
        tcp.owner = owner;
        true
    }

    /// Notes that no program has the connection any more. Sleeps.
    pub(super) fn release(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.closing.is_released = true;
        state.closing.owns_error = false;
        state.progress_at = sys::now();
        state.spill.clear();
        // If the reader has the unsent bytes, its own socket keeps the module loaded.
        if state.is_orphan() && self.kind.writer_holds_unsent() && state.transport.is_attached() {
            state.closing.module = ModuleUse::take();
        }
        let mut detached = if state.is_finished() {
            state.transport.detach()
        } else {
            None
        };
        self.set_timer(&state);
        if state.is_undeliverable() {
            self.queue();
        }
        drop(state);
        self.free_transport(&mut detached, true);
    }

    /// Undoes a connection whose handshake has failed. `is_reusable` says that the peer will never
    /// write to our buffer. Sleeps.
    pub(in crate::core) fn discard(self: &Arc<Self>, is_reusable: bool) {
        self.pass_tcp_to(TcpOwner::Nobody);
        let mut guard = self.state.lock();
        let (state, other) = guard.both();
        let peer = hooks::unpair(state, other);
        state.closing.owns_error = false;
        let mut detached = state.transport.detach();
        drop(guard);
        if let Some(peer) = peer {
            peer.queue();
        }
        self.free_transport(&mut detached, is_reusable);
    }

    /// Frees what has been `detached`, if anything has, and all that served it. Sleeps.
    fn free_transport(self: &Arc<Self>, detached: &mut Option<Detached>, is_reusable: bool) {
        if detached.is_none() {
            return;
        }
        self.cancel_timer();
        self.cancel_alarm();
        let mut state = self.state.lock();
        state.transport.clear();
        state.closing.module = None;
        state.queue.chunks.give_up_spare();
        drop(state.queue.chunks.take_spent());
        let received = state.flow.inbound.received();
        let owes_wake_up = hooks::end_batch(&mut state);
        drop(state);
        if owes_wake_up {
            self.wake(poll::IN);
        }
        Detached::free(detached, received, is_reusable);
        match self.return_stage() {
            ReturnStage::NotBegun => {}
            // The return's timer has just been cancelled too.
            ReturnStage::Begun => self.queue(),
            ReturnStage::Done => self.free_rings(),
        }
    }

    /// Frees the rings of a connection that has returned, once it is detached. Its socket may last.
    pub(super) fn free_rings(&self) {
        let mut state = self.state.lock();
        if !state.transport.is_attached() {
            let transport: Transport = core::mem::take(&mut state.transport);
            drop(state);
            drop(transport);
        }
    }

    /// Asks for the work item whenever a change lets the close take its next step.
    #[inline]
    pub(super) fn note_close_progress(state: &mut State, effects: &mut Effects) {
        if !state.transport.is_attached() {
            return;
        }
        let has_drained = state.closing.is_draining && state.queue.is_empty();
        if has_drained {
            state.closing.is_draining = false;
            effects.state_change.get_or_insert(poll::HUP);
        }
        let closing = &state.closing;
        effects.queue_work |= has_drained
            || (closing.module.is_some() && state.queue.is_empty())
            || (closing.owes_fin && state.may_send_fin())
            || (closing.is_released && state.is_finished());
    }

    /// Takes the steps of the close that sleep: those on TCP, and freeing the transport.
    pub(super) fn advance_close(self: &Arc<Self>) {
        let has_timed_out = self.expire_timers();
        let mut tcp = self.tcp.lock();
        let mut step = self.next_close_step(&tcp.owner, has_timed_out);
        if !step.is_returning {
            tcp.owner = self.close_tcp(core::mem::replace(&mut tcp.owner, TcpOwner::Nobody), &step);
        }
        drop(tcp);
        if step.ends_stream {
            self.update(|state, _| state.flow.hold_end(false));
        }
        if step.is_broken {
            self.update(|state, _| state.flow.hold_abort(false));
        }
        self.free_transport(&mut step.detached, step.is_reusable);
    }

    /// `has_timed_out` says that the peer's last message is no longer waited for.
    fn next_close_step(&self, owner: &TcpOwner, has_timed_out: bool) -> CloseStep {
        let state = &mut *self.state.lock();
        let is_broken = state.flow.is_broken();
        let is_returning = state.flow.is_returning();
        let sends_fin = state.closing.owes_fin
            && state.may_send_fin()
            && !is_broken
            && matches!(owner, TcpOwner::Program);
        state.closing.owes_fin &=
            !sends_fin && !is_broken && (is_returning || matches!(owner, TcpOwner::Program));
        state.closing.has_sent_fin |= sends_fin;
        let closes =
            matches!(owner, TcpOwner::Connection(_)) && state.queue.is_empty() && !is_returning;
        if closes {
            state.flow.allow_return(false);
            state.closing.owns_error = false;
        }
        let has_failed = state.closing.transport_failed;
        let is_finished = state.closing.is_released && state.is_finished();
        let mut detached = None;
        if has_failed || is_finished || has_timed_out {
            detached = state.transport.detach();
        }
        if detached.is_some() && is_returning {
            state.flow.stop_messages();
        }
        CloseStep {
            is_returning,
            ends_stream: sends_fin || closes,
            is_cut: detached.is_some() && state.reason == Reason::LINK_LOST,
            detached,
            is_reusable: is_finished && !has_failed,
            sends_fin,
            is_drained: state.queue.is_empty(),
            is_broken,
        }
    }

    /// Makes TCP follow the stream, and returns who has it afterwards. Sleeps.
    fn close_tcp(&self, owner: TcpOwner, step: &CloseStep) -> TcpOwner {
        match owner {
            TcpOwner::Connection(orphan) if step.is_drained => {
                orphan.close(if step.is_broken {
                    CloseMode::Reset
                } else {
                    CloseMode::Fin
                });
                return TcpOwner::Nobody;
            }
            // Only TCP can still tell the peer.
            TcpOwner::Program if step.is_cut => _ = self.sock.abort(ECONNABORTED),
            TcpOwner::Program if step.is_broken => {
                // A stray segment would draw a reset, and the program would get a second error.
                self.sock.unhash();
                if self.state.lock().closing.take_reset() {
                    self.sock.send_reset();
                }
            }
            TcpOwner::Program if step.sends_fin => self.sock.shut_down(false, true),
            _ => {}
        }
        owner
    }
}
