// SPDX-License-Identifier: GPL-2.0

//! A connection's return to TCP. `cdc::Return` decides, and this file acts on the TCP connection.
//!
//! A return begins under the spinlock, in any context. From then on the send queue takes no more
//! bytes, and the program can still read what has arrived. Its steps run under the TCP mutex, in the
//! work item or in a call that waits for them. A call that the connection can no longer serve fails
//! with [`MOVED`], and goes on in TCP.

mod backlog;
mod unread;

use self::backlog::Backlog;
use super::{backoff::Backoff, close::TcpOwner, timers::ORPHAN_MS, Connection, Effects, State};
use crate::{
    cdc::{Fault, Marker, Parsed, Return, Step, TcpView},
    clc::{Options, Reason},
    core::{stats, transport::hooks},
    sys::{
        self,
        errno::{ECONNRESET, EPROTO},
        net::{poll, Socket, Timeout},
        ModuleUse, WorkItem,
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Release},
        Arc,
    },
};

/// The result of a call that TCP has to finish. No program sees it.
pub const MOVED: Error = EXDEV;

/// The longest time between two looks at TCP. Its wake-ups miss an orphan, an ACK, and bytes below
/// `SO_RCVLOWAT`.
const LONGEST_POLL_MS: u32 = 1000;

/// How far a connection has come on its way back to TCP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReturnStage {
    NotBegun = 0,
    Begun = 1,
    Done = 2,
}

/// The part of a return that is under the spinlock.
#[derive(Default)]
pub struct Returning {
    reason: Reason,
    /// A program or an administrator waits for the return.
    is_wanted: bool,
    /// The program has bytes or a FIN to send.
    pub(super) is_urgent: bool,
    /// TCP has all bytes that the program has written, and takes the next ones.
    pub(super) sends_on_tcp: bool,
    has_sent_marker: bool,
    has_received_marker: bool,
    /// Keeps the module loaded, since the return sets timers even without a transport.
    module: Option<ModuleUse>,
}

/// The part of a return that is under the TCP mutex.
pub struct Handover {
    machine: Return,
    backlog: Option<Backlog>,
    /// How many of TCP's bytes were the stream's but had arrived already.
    repeated: u32,
    has_probed: bool,
    poll: Backoff,
}

impl Connection {
    #[inline]
    pub fn return_stage(&self) -> ReturnStage {
        match self.return_stage.load(Acquire) {
            0 => ReturnStage::NotBegun,
            1 => ReturnStage::Begun,
            _ => ReturnStage::Done,
        }
    }

    #[inline]
    pub fn has_returned(&self) -> bool {
        self.return_stage() == ReturnStage::Done
    }

    /// Why TCP has the connection: what broke the stream, or else what began the return.
    pub fn return_reason(&self) -> Reason {
        let state = self.state.lock();
        match state.reason {
            Reason::NONE => state.returning.reason,
            failure => failure,
        }
    }

    /// Returns how many of the bytes that TCP has sent, and received, were markers.
    pub fn marker_bytes(&self) -> [u32; 2] {
        let returning = &self.state.lock().returning;
        let has_marker = [returning.has_sent_marker, returning.has_received_marker];
        has_marker.map(|has| if has { Marker::SIZE as u32 } else { 0 })
    }

    /// Whether [`request_return`](Self::request_return) would succeed.
    pub fn can_return(&self) -> bool {
        self.state.lock().can_return()
    }

    /// Begins a return that somebody waits for. Returns false if the peer can't take part.
    pub fn request_return(self: &Arc<Self>, reason: Reason) -> bool {
        self.update(|state, effects| {
            let is_returning = self.begin_return(state, effects, reason);
            let was_wanted = core::mem::replace(&mut state.returning.is_wanted, is_returning);
            effects.queue_work |= is_returning && !was_wanted;
            is_returning
        })
    }

    /// Begins the return if it hasn't begun, and returns whether the connection is returning.
    #[cold]
    pub(in crate::core) fn begin_return(
        &self,
        state: &mut State,
        effects: &mut Effects,
        reason: Reason,
    ) -> bool {
        if state.flow.is_returning() {
            return true;
        }
        let Some(module) = state.can_return().then(ModuleUse::take).flatten() else {
            return false;
        };
        state.flow.begin_return();
        state.returning.reason = reason;
        state.returning.module = Some(module);
        self.return_stage.store(ReturnStage::Begun as u32, Release);
        effects.queue_work = true;
        true
    }

    /// Answers the peer's last message, which has said that it returns.
    #[cold]
    pub(super) fn follow_peer(&self, state: &mut State, effects: &mut Effects) {
        // The handshake has yet to say whether the peer may do that, and `open` asks again.
        if state.flow.outbound.size() == 0 {
            return;
        }
        effects.queue_work = true;
        if !state.options.has(Options::RETURN) {
            self.fail_for(state, effects, Reason::BAD_CURSOR, EPROTO);
        } else if !self.begin_return(state, effects, Reason::RETURN_BY_PEER)
            && !state.queue.is_empty()
        {
            self.fail(state, effects, Some(ECONNRESET));
        }
    }

    /// Acts on bytes that have arrived on TCP under a running stream. Returns false if they are no
    /// marker that the peer may send. Sleeps.
    pub fn receive_marker(self: &Arc<Self>) -> bool {
        let _tcp = self.tcp.lock();
        let start = self.view_tcp(false).start;
        self.update(|state, effects| match start {
            _ if state.flow.is_returning() => true,
            _ if !state.options.has(Options::RETURN) => false,
            Parsed::Whole(Marker::Resume(_)) => {
                self.begin_return(state, effects, Reason::RETURN_BY_PEER)
            }
            // The peer's last message should follow. If it doesn't, a return finds this marker.
            Parsed::Whole(Marker::Abandon) | Parsed::Partial => true,
            Parsed::Other => false,
        })
    }

    /// Tells the peer that the FIN which follows doesn't end a complete stream. It would believe that
    /// if our last message were lost. Sleeps.
    pub(super) fn send_abandon_marker(&self) {
        if self.kind.can_lose_messages() && self.options().has(Options::RETURN) {
            // If TCP can't send, the FIN has gone already, after all of the stream.
            let _ = self.sock.force_send(&Marker::Abandon.encode());
        }
    }

    /// Waits until TCP has all written bytes, so that a send can go on there. That needs no answer
    /// from the peer, but may have to wait for memory. Sleeps.
    pub(super) fn move_sending(self: &Arc<Self>, socket: &Socket, timeout: &mut Timeout) -> Result {
        let is_moved = || self.has_returned() || self.state.lock().returning.sends_on_tcp;
        while !is_moved() {
            self.state.lock().returning.is_urgent = true;
            self.advance_return();
            if !is_moved() {
                socket.sleep_unless(&mut timeout.take_brief()?, is_moved)?;
            }
        }
        Ok(())
    }

    /// Takes a return as far as it can go without waiting for the peer. Sleeps.
    #[inline]
    pub fn advance_return(self: &Arc<Self>) {
        if self.return_stage() == ReturnStage::Begun {
            self.run_return();
        }
    }

    #[cold]
    fn run_return(self: &Arc<Self>) {
        sys::might_sleep();
        let mut guard = self.tcp.lock();
        let tcp = &mut *guard;
        if self.has_returned() || matches!(tcp.owner, TcpOwner::Handshake | TcpOwner::Nobody) {
            return;
        }
        if tcp.handover.is_none() {
            tcp.handover = KBox::new(self.new_handover(), GFP_KERNEL).ok();
        }
        let Some(handover) = &mut tcp.handover else {
            return self.queue_at(Backoff::default().start(sys::now()));
        };
        if !self.take_steps(handover) {
            return self.poll_again(&mut handover.poll);
        }
        tcp.handover = None;
        // An orphan's sock is closed here, and TCP delivers the rest.
        tcp.owner = TcpOwner::Nobody;
        drop(guard);
        self.finish_return();
    }

    fn new_handover(&self) -> Handover {
        let has_sent_fin = self.state.lock().closing.has_sent_fin;
        let mut machine = Return::new(sys::now(), has_sent_fin, self.kind.ring_precedes_messages());
        if !self.kind.can_lose_messages() {
            machine.omit_markers();
        }
        Handover {
            machine,
            backlog: None,
            repeated: 0,
            has_probed: false,
            poll: Backoff::default(),
        }
    }

    fn poll_again(self: &Arc<Self>, poll: &mut Backoff) {
        let now = sys::now();
        if poll.due.is_none_or(|due| due <= now) {
            poll.repeat(now, LONGEST_POLL_MS);
        }
        if let Some(due) = poll.due {
            self.queue_at(due);
        }
    }

    fn view_tcp(&self, has_probed: bool) -> TcpView {
        let mut start = [0; Marker::SIZE];
        let arrived = self.sock.peek_arrived(&mut start);
        TcpView {
            start: Marker::parse(start.get(..arrived.peeked).unwrap_or_default()),
            unread: arrived.unread,
            has_fin: arrived.has_fin,
            is_closed: arrived.is_closed,
            is_reachable: has_probed && !self.sock.has_unanswered_probe(),
        }
    }

    /// Takes steps until one has to wait. Returns whether TCP has the connection now.
    fn take_steps(self: &Arc<Self>, handover: &mut Handover) -> bool {
        loop {
            let view = self.view_tcp(handover.has_probed);
            let was_skipping = handover.machine.has_peers_marker();
            match self.next_step(&mut handover.machine, &view) {
                Step::Send => {
                    if self.send_backlog(handover).is_err() {
                        return false;
                    }
                }
                Step::Discard(len) => {
                    self.sock.discard_in_band(len);
                    if was_skipping {
                        handover.repeated = handover.repeated.wrapping_add(len);
                    }
                }
                Step::Fail(fault) => self.fail_return(fault),
                Step::Finish => return self.hand_over_unread(handover.repeated).is_ok(),
                Step::Probe => {
                    self.sock.send_probe();
                    handover.has_probed = true;
                    return false;
                }
                Step::Wait => return false,
            }
        }
    }

    /// Asks for the next step. Once TCP has our direction, it also sends a FIN that is due.
    fn next_step(self: &Arc<Self>, machine: &mut Return, view: &TcpView) -> Step {
        let (step, sends_fin) = self.update_both(|state, other, effects| {
            if state.returning.is_wanted {
                machine.want();
            }
            if state.returning.is_urgent || state.closing.owes_fin {
                machine.hurry();
            }
            let before = state.flow.inbound.received();
            let mut step = machine.next(&mut state.flow, view, !state.queue.is_empty(), sys::now());
            state.returning.has_received_marker = machine.has_peers_marker();
            if state.flow.inbound.received() != before {
                effects.events |= poll::IN;
            }
            // A peer that never answers can't keep an orphan, whose bytes TCP has.
            let is_late = state.progress_at.after(ORPHAN_MS) <= sys::now();
            if step == Step::Wait && state.closing.is_released && machine.has_sent() && is_late {
                step = Step::Finish;
            }
            if step == Step::Finish && hooks::holds_peers_unsent(state, other) {
                step = Step::Wait;
            }
            if !machine.has_sent() || state.flow.is_broken() {
                return (step, false);
            }
            if !core::mem::replace(&mut state.returning.sends_on_tcp, true) {
                // Any bytes that are left have nobody to read them.
                state.queue.release(u32::MAX);
                state.waits_for_memory = false;
                effects.events |= poll::OUT;
            }
            (step, core::mem::take(&mut state.closing.owes_fin))
        });
        if sends_fin {
            self.sock.shut_down(false, true);
        }
        step
    }

    fn fail_return(self: &Arc<Self>, fault: Fault) {
        self.update(|state, effects| match fault {
            Fault::Malformed => self.fail_for(state, effects, Reason::BAD_MARKER, EPROTO),
            Fault::Gap => self.fail_for(state, effects, Reason::BAD_MARKER, ECONNRESET),
            // TCP has reported why it has ended.
            Fault::Ended if self.sock.has_failed() => self.fail(state, effects, None),
            Fault::Ended => self.fail_for(state, effects, Reason::TCP_CLOSED, ECONNRESET),
        });
    }

    /// Frees all that the connection holds, and tells the socket and its waiters. Sleeps.
    fn finish_return(self: &Arc<Self>) {
        if !self.is_broken() {
            stats::count_return(&self.sock, self.return_reason());
        }
        self.end_return();
        self.release();
        self.free_rings();
        self.sock.announce_data();
        self.wake_all(0);
    }

    /// Stops the timer of a return that has ended either way, and lets the module go.
    pub(super) fn end_return(self: &Arc<Self>) {
        if self.return_stage() != ReturnStage::NotBegun {
            self.cancel_timer();
            self.state.lock().returning.module = None;
        }
    }
}

impl State {
    fn can_return(&self) -> bool {
        let (flow, closing) = (&self.flow, &self.closing);
        flow.is_returning()
            || (flow.returns_alone() && closing.owns_error)
            || flow.can_outlive_transport()
    }
}
