// SPDX-License-Identifier: GPL-2.0

//! How a connection ends, and what its TCP connection does meanwhile.
//!
//! TCP's FIN goes just before our own end of stream, so TIME_WAIT falls to the end that closed
//! first, and never while bytes are unsent, so keepalives go on until then. A reset goes by CDC
//! alone: TCP's would overtake the bytes before it, and report the error a second time.

use super::{Connection, Effects, State};
use crate::{
    cdc::Phase,
    clc::Reason,
    core::transport::Transport,
    ism,
    sys::{
        self,
        errno::ECONNABORTED,
        net::{poll, Closing, Goodbye, Shell},
        Job, Worker,
    },
    wire::Instant,
};
use kernel::{prelude::*, sync::Arc};

/// How long a closed socket waits for a peer that reads nothing; about as long as TCP's would.
const ORPHAN_MS: u32 = 240_000;
/// How long it then waits for the peer's last message.
const FAREWELL_MS: u32 = 60_000;
/// How often it looks whether TCP has been reset meanwhile, since nothing watches that any more.
const RESET_CHECK_MS: u32 = 2000;

/// Who has the TCP connection.
pub enum Tcp {
    /// The handshake; it may yet become the program's by a fallback.
    Negotiating,
    Program,
    /// We do, until the last bytes have gone.
    Kept(Shell),
    Gone,
}

#[derive(Default)]
pub struct Stage {
    /// Whether the sock's pending error is ours to set.
    pub(super) owns_error: bool,
    pub(super) early_error: Option<Error>,
    /// TCP's FIN is due once all bytes have gone.
    fin_owed: bool,
    /// `close` is waiting for that, or has left a shell to us.
    draining: bool,
    /// No program has the connection any more.
    released: bool,
    /// The transport has failed, which the job has to tell TCP.
    pub(super) severed: bool,
}

impl Stage {
    #[inline]
    pub(super) fn has_begun(&self) -> bool {
        self.fin_owed | self.draining | self.released
    }
}

impl Connection {
    /// Returns whether TCP would have been connected. Sleeps.
    pub fn shut_down(self: &Arc<Self>, read: bool, write: bool) -> bool {
        let (connected, fin_now) = if write {
            self.send_all_there_is_room_for()
        } else {
            (!self.is_closed(), false)
        };
        if connected && fin_now {
            self.sock.shut_down(false, true);
        }
        self.update(|state, effects| {
            state.closing.fin_owed |= connected && write && !fin_now;
            state.flow.shut_down(read, write);
            effects.changed.get_or_insert(0);
        });
        connected
    }

    /// Returns whether the stream is still open, and whether all its bytes have gone.
    fn send_all_there_is_room_for(self: &Arc<Self>) -> (bool, bool) {
        self.update(|state, effects| {
            state.hold.forbidden = true;
            self.pump(state, effects);
            (
                state.flow.phase() != Phase::Closed,
                state.flow.outbound.unsent() == 0,
            )
        })
    }

    /// The program's last descriptor is gone. Sleeps only as long as `SO_LINGER` asks.
    pub fn close(self: &Arc<Self>, socket: Closing<'_>) {
        *self.tcp.lock() = Tcp::Gone;
        let (open, drained) = self.send_all_there_is_room_for();
        let mut patience = self.sock.linger_patience();
        let (unread, broken, in_flight) = {
            let State { flow, queue, .. } = &*self.state.lock();
            (
                flow.inbound.unread() != 0,
                flow.is_broken(),
                !queue.is_empty(),
            )
        };
        if broken || (open && (unread || self.sock.lingers_for_no_time())) {
            return socket.close(self.abandon());
        }
        if !open || (drained && (!in_flight || patience.is_spent())) {
            socket.close(Goodbye::Fin);
            self.update(|state, _| state.flow.close());
        } else {
            self.update(|state, _| {
                state.flow.close();
                state.closing.draining = true;
            });
            let is_drained = || self.state.lock().queue.is_empty();
            while !is_drained() && socket.sleep_unless(&mut patience, is_drained).is_ok() {}
            let shell = socket.keep();
            *self.tcp.lock() = shell.map_or(Tcp::Gone, Tcp::Kept);
            self.run_soon();
        }
        self.release_by_program();
    }

    /// Resets the stream and lets go of TCP. Returns what TCP should say as it closes. Sleeps.
    pub fn abandon(self: &Arc<Self>) -> Goodbye {
        *self.tcp.lock() = Tcp::Gone;
        let peer_hears = self.update(|state, effects| {
            let peer_hears = !state.flow.peer_closed() && !state.closing.severed;
            state.closing.owns_error = false;
            self.fail(state, effects, None);
            peer_hears
        });
        self.release_by_program();
        if peer_hears {
            Goodbye::Nothing
        } else {
            Goodbye::Reset
        }
    }

    fn release_by_program(self: &Arc<Self>) {
        let finished = {
            let mut state = self.state.lock();
            (state.closing.released, state.closing.owns_error) = (true, false);
            state.progress_at = sys::now();
            let finished = Self::is_finished(&state)
                .then(|| state.transport.take())
                .flatten();
            self.set_deadline(&state);
            if Self::is_stranded(&state) {
                self.run_soon();
            }
            finished
        };
        self.give_back(finished, true);
    }

    /// The handshake has failed. `reusable` says that the peer will never write to our ring.
    pub(in crate::core) fn discard(self: &Arc<Self>, reusable: bool) {
        *self.tcp.lock() = Tcp::Gone;
        let (transport, peer) = {
            let mut held = self.state.lock();
            let peer = held.peer.take();
            if peer.is_some() {
                held.both().1.peer = None;
            }
            held.closing.owns_error = false;
            (held.transport.take(), peer)
        };
        // A local peer may be open already, and this end has no way to send it a last message.
        peer.inspect(|peer| peer.run_soon());
        self.give_back(transport, reusable);
    }

    fn give_back(self: &Arc<Self>, transport: Option<Transport>, reusable: bool) {
        if let Some(transport) = transport {
            self.cancel_deadline();
            let received = {
                let state = &mut *self.state.lock();
                state.peer = None;
                state.queue.chunks.drop_spare();
                if let Some(chunks) = state.inbox.chunks() {
                    chunks.clear();
                }
                state.flow.inbound.received()
            };
            transport.close(received, reusable);
        }
    }

    /// TCP was reset or timed out, and has left its error for the program.
    pub fn lose_tcp(self: &Arc<Self>) {
        self.update(|state, effects| {
            if state.flow.phase() != Phase::Closed {
                self.fail(state, effects, None);
            }
        });
    }

    /// The TCP connection shows that the peer isn't taking part in the stream. Sleeps.
    pub fn disown(self: &Arc<Self>, reason: Reason, error: Error) {
        let broke = self.update(|state, effects| {
            let open = state.flow.phase() != Phase::Closed;
            if open {
                self.fail_for(state, effects, reason, error);
            }
            open
        });
        if broke {
            self.sock.abort(error);
        }
    }

    /// No message will pass any more. What has arrived can still be read.
    pub(super) fn sever(&self, state: &mut State, effects: &mut Effects) {
        if state.flow.sever() {
            self.fail_for(state, effects, Reason::LINK_LOST, ECONNABORTED);
        }
        state.queue.release(u32::MAX);
        (state.closing.severed, effects.job) = (true, true);
    }

    /// The link or the device is gone, and waits for our buffers. Sleeps.
    pub(in crate::core) fn lose_transport(self: &Arc<Self>) {
        self.update(|state, effects| {
            self.sever(state, effects);
            effects.job = false;
        });
        self.tidy();
    }

    /// Until our last message is acknowledged, a failover may have to send it again. A local peer
    /// has no ring of ours to let go of.
    fn is_finished(state: &State) -> bool {
        state.flow.is_final()
            && (state.is_local() || (state.flow.peer_is_final() && state.in_flight == 0))
    }

    /// Notices the moments at which the job has something to do.
    #[inline]
    pub(super) fn settle_closing(state: &mut State, effects: &mut Effects) {
        let Stage {
            fin_owed,
            draining,
            released,
            ..
        } = state.closing;
        if state.transport.is_none() {
            return;
        }
        let drained = draining && state.queue.is_empty();
        if drained {
            state.closing.draining = false;
            effects.changed.get_or_insert(poll::HUP);
        }
        effects.job |= drained
            || (fin_owed && state.flow.outbound.unsent() == 0)
            || (released && Self::is_finished(state));
    }

    /// Whether bytes still wait that a program wrote before it closed.
    fn is_orphan(state: &State) -> bool {
        state.closing.released && !state.queue.is_empty()
    }

    /// Whether those bytes wait for a local end that has gone. No device or link group knows of a
    /// local orphan, so one that waited on would outlast the module.
    fn is_stranded(state: &State) -> bool {
        Self::is_orphan(state) && state.is_local() && state.peer.is_none()
    }

    /// When the peer's silence ends the connection.
    fn patience_ends(&self, state: &State) -> Option<Instant> {
        let wait = match (state.queue.is_empty(), self.sock.user_timeout_ms()) {
            (true, _) => state.closing.released.then_some(FAREWELL_MS),
            (false, 0) => state.closing.released.then_some(ORPHAN_MS),
            (false, timeout) => Some(timeout),
        };
        Some(state.progress_at.after(wait?))
    }

    pub(super) fn set_deadline(self: &Arc<Self>, state: &State) {
        let user_timeout = Some(self.sock.user_timeout_ms()).filter(|&timeout| timeout != 0);
        // The second covers a queue that is about to get its first bytes.
        let starting = user_timeout
            .map(|timeout| state.progress_at.after(timeout))
            .filter(|&end| end > sys::now());
        let deadlines = [
            self.patience_ends(state),
            starting,
            state.hold.corked_until,
            state.doubt_until,
            state.spent_until,
            Self::is_orphan(state).then(|| sys::now().after(RESET_CHECK_MS)),
        ];
        if let Some(deadline) = deadlines
            .into_iter()
            .flatten()
            .min()
            .filter(|_| state.transport.is_some())
        {
            self.run_at(deadline);
        }
    }

    /// `TCP_USER_TIMEOUT` has changed.
    pub fn reschedule(self: &Arc<Self>) {
        self.set_deadline(&self.state.lock());
    }

    /// Acts on the deadlines that have passed. Returns whether the peer has been given up on.
    fn keep_time(self: &Arc<Self>) -> bool {
        self.update(|state, effects| {
            let now = sys::now();
            state.hold.corked_until.take_if(|until| *until <= now);
            Self::drop_spent(state, now);
            self.end_doubt(state, effects, now);
            if Self::is_stranded(state) || (Self::is_orphan(state) && self.sock.has_failed()) {
                self.fail(state, effects, None);
            }
            let late = self.patience_ends(state).is_some_and(|end| end <= now);
            let given_up = late && state.queue.is_empty();
            if late && !given_up {
                self.fail(state, effects, Some(ETIMEDOUT));
                state.progress_at = now;
            }
            if !given_up {
                self.set_deadline(state);
            }
            given_up
        })
    }

    /// Does what has to sleep: TCP's part in the close, and giving the transport back.
    fn tidy(self: &Arc<Self>) {
        let given_up = self.keep_time();
        let mut tcp = self.tcp.lock();
        let (transport, reusable, fin, drained, broken, cut) = {
            let state = &mut *self.state.lock();
            let (closing, flow) = (&mut state.closing, &state.flow);
            let fin = closing.fin_owed && flow.outbound.unsent() == 0 && !flow.is_broken();
            closing.fin_owed &= !fin && !flow.is_broken();
            let (severed, finished) = (
                closing.severed,
                closing.released && Self::is_finished(state),
            );
            let transport = (severed || finished || given_up)
                .then(|| state.transport.take())
                .flatten();
            let cut = transport.is_some() && state.reason == Reason::LINK_LOST;
            (
                transport,
                finished && !severed,
                fin,
                state.queue.is_empty(),
                state.flow.is_broken(),
                cut,
            )
        };
        match core::mem::replace(&mut *tcp, Tcp::Gone) {
            Tcp::Kept(shell) if drained => {
                shell.close(if broken { Goodbye::Reset } else { Goodbye::Fin })
            }
            Tcp::Program => {
                if cut {
                    // Only TCP can still tell the peer.
                    self.sock.abort(ECONNABORTED);
                } else if broken {
                    // A stray segment would draw a reset, and so a second error.
                    self.sock.go_deaf();
                } else if fin {
                    self.sock.shut_down(false, true);
                }
                *tcp = Tcp::Program;
            }
            unchanged => *tcp = unchanged,
        }
        drop(tcp);
        self.give_back(transport, reusable);
    }
}

impl Worker for Connection {
    fn job(&self) -> &Job<Self> {
        &self.job
    }

    fn run(this: &Arc<Self>) {
        this.tend_ring();
        this.tidy();
    }
}

impl ism::Owner for Connection {
    fn lose_device(self: Arc<Self>) {
        self.lose_transport();
    }
}
