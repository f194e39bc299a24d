// SPDX-License-Identifier: GPL-2.0

//! A connection: a byte stream over a transport, which behaves as TCP's would.
//!
//! One spinlock covers its state. A short copy that needs no page fault is made under that lock. Any
//! other takes its direction's [`Turn`], and copies to or from a place reserved under the lock. Every
//! change goes through `update`, which then sends what is due and wakes whoever can go on.

mod close;
mod end;
mod inbox;
mod link;
mod local;
mod receive;
mod resize;
mod send;
mod status;
mod trickle;
mod turn;

pub use self::receive::Glance;

use self::{
    end::End,
    inbox::{Inbox, Ring},
    trickle::Trickle,
    turn::Turn,
};
use super::{
    log_end,
    send_queue::SendQueue,
    transport::{Inlet, Outlet, Sent, Transport},
};
use crate::{
    cdc::{Flow, Header, Message, Reset},
    clc::{Options, Reason},
    sys::{
        self,
        errno::{ECONNRESET, EPROTO},
        net::{poll, Sock, TcpState},
        Drain, Job, Pages, Worker,
    },
    wire::Instant,
};
use kernel::{
    prelude::*,
    sync::{aref::ARef, new_mutex, Arc, Mutex, SetOnce},
};

/// As in `smc_diag.h`.
#[derive(Clone, Copy)]
pub enum Mode {
    Rdma = 0,
    Tcp = 1,
    Ism = 2,
}

/// The most that is copied under the spinlock.
const SHORT_COPY: u32 = 2048;

#[derive(Default)]
struct State {
    flow: Flow,
    inbox: Inbox,
    rings: resize::Rings,
    queue: SendQueue,
    /// Gone once the connection is over; no deadline is set after that.
    transport: Option<Transport>,
    /// A local peer, while it listens.
    peer: Option<Arc<Connection>>,
    /// Our message for it, until the lock is released.
    mail: Option<Message>,
    trickle: Trickle,
    /// The host's buffers are at their cap, so we wait until a local peer has read what it has.
    held_up: bool,
    /// That peer's view of it.
    holds_up_peer: bool,
    /// When the inbox gives up its spent chunks.
    spent_until: Option<Instant>,
    /// Messages that the peer's adapter hasn't acknowledged.
    in_flight: u32,
    hold: send::Hold,
    /// Someone waits for room in the queue, or in the peer's ring.
    wants_space: bool,
    wants_ring: bool,
    /// The peer has stopped reading, so waiting for its ring is no use.
    stalled: bool,
    /// A reader sleeps, perhaps for less than the low-water mark.
    reader_sleeps: bool,
    /// When the queue last moved.
    progress_at: Instant,
    /// When a message that a failover has left out must have come.
    doubt_until: Option<Instant>,
    closing: close::Stage,
    options: Options,
    reason: Reason,
}

impl State {
    #[inline(always)]
    fn is_at_rest(&self) -> bool {
        self.flow.is_at_rest(|| self.hold.may_hold(self.in_flight))
    }
}

/// What to do once the lock is released.
#[derive(Default)]
struct Effects {
    /// Wakes those who wait for these events.
    events: u32,
    /// Wakes everyone.
    changed: Option<u32>,
    sigurg: bool,
    job: bool,
}

#[pin_data]
pub struct Connection {
    sock: ARef<Sock>,
    pub mode: Mode,
    pub is_local: bool,
    /// Set if the peer's ring is mapped here.
    peer_ring: SetOnce<Ring>,
    state: End,
    #[pin]
    sending: Turn,
    #[pin]
    receiving: Turn,
    #[pin]
    tcp: Mutex<close::Tcp>,
    #[pin]
    job: Job<Self>,
}

impl Connection {
    /// The bytes before the ring in a buffer.
    fn header_size(mode: Mode) -> u32 {
        if matches!(mode, Mode::Ism) {
            Header::SIZE
        } else {
            0
        }
    }

    pub(super) fn new(
        sock: &Sock,
        mode: Mode,
        pages: Pages,
        buffer_size: u32,
    ) -> Result<Arc<Self>> {
        let base = Self::header_size(mode);
        let state = State {
            flow: Flow::new(buffer_size.saturating_sub(base)),
            inbox: Inbox::Ring(Ring { pages, base }),
            ..State::default()
        };
        Self::with_end(sock, mode, false, End::new(state)?)
    }

    fn with_end(sock: &Sock, mode: Mode, is_local: bool, state: End) -> Result<Arc<Self>> {
        let connection = pin_init!(Self {
            sock: sock.into(),
            mode,
            is_local,
            peer_ring: SetOnce::new(),
            state,
            sending <- Turn::new(),
            receiving <- Turn::new(),
            tcp <- new_mutex!(close::Tcp::Negotiating),
            job <- Job::new(),
        });
        Arc::pin_init(connection, GFP_KERNEL_ACCOUNT)
    }

    /// From now on it receives, which may be before the peer's ring is known.
    pub(super) fn listen_on(&self, inlet: Inlet) {
        self.state.lock().transport = Some(Transport {
            outlet: None,
            inlet,
        });
    }

    /// Makes it ready to send. Fails if the transport has been lost meanwhile.
    pub(super) fn open(
        self: &Arc<Self>,
        outlet: Outlet,
        buffer_size: u32,
        options: Options,
    ) -> Result<(), Reason> {
        if let Some((pages, base)) = outlet.mapped_ring() {
            self.peer_ring.populate(Ring {
                pages: pages.clone(),
                base,
            });
        }
        let (mut tcp, mut outlet) = (self.tcp.lock(), Some(outlet));
        self.update(|state, effects| {
            let transport = state
                .transport
                .as_mut()
                .filter(|_| !state.closing.severed)
                .ok_or(Reason::NO_ACTIVE_LINK)?;
            transport.outlet = outlet.take();
            let header = state.inbox.ring().map_or(0, |ring| ring.base);
            state.flow.outbound.open(buffer_size.saturating_sub(header));
            state.options = options;
            if options.has(Options::URGENT_ECHO) {
                state.flow.echo_urgent();
            }
            if options.has(Options::ELASTIC_RINGS) {
                self.review_ring(state, sys::now());
            } else {
                state.flow.forbid_resizing();
            }
            state.closing.owns_error = true;
            // The peer may have come and gone already.
            if let Some(error) = state.closing.early_error {
                self.sock.set_error(error);
            }
            *tcp = close::Tcp::Program;
            self.find_way(state, effects);
            Ok(())
        })
    }

    #[inline(always)]
    fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut State, &mut Effects) -> R) -> R {
        self.update_both(|state, _, effects| change(state, effects))
    }

    /// `change` gets a local peer's state too, in which it may only store bytes.
    #[inline(always)]
    fn update_both<R>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State, &mut State, &mut Effects) -> R,
    ) -> R {
        let (mut held, mut effects) = (self.state.lock(), Effects::default());
        let (state, other) = held.both();
        let result = change(state, other, &mut effects);
        self.settle(state, &mut effects);
        if state.mail.is_some() {
            self.deliver(held, &mut effects);
        } else {
            drop(held);
        }
        self.carry_out(effects);
        result
    }

    #[inline(always)]
    fn settle(&self, state: &mut State, effects: &mut Effects) {
        if state.holds_up_peer {
            self.relieve_peer(state);
        }
        if state.flow.minds_rings() {
            self.settle_rings(state, effects);
        }
        self.pump(state, effects);
        if state.wants_ring | state.wants_space | state.closing.has_begun() {
            self.notice_progress(state, effects);
        }
    }

    fn notice_progress(&self, state: &mut State, effects: &mut Effects) {
        if state.wants_ring && self.ring_has_room(state) {
            state.wants_ring = false;
            effects.events |= poll::OUT;
        }
        if state.wants_space && self.is_writable(state) {
            state.wants_space = false;
            effects.events |= poll::OUT;
        }
        Self::settle_closing(state, effects);
    }

    #[inline(always)]
    fn carry_out(self: &Arc<Self>, effects: Effects) {
        if effects.sigurg | effects.job | effects.changed.is_some() {
            self.carry_out_all(effects);
        } else if effects.events != 0 {
            self.sock.wake(effects.events);
        }
    }

    #[cold]
    fn carry_out_all(self: &Arc<Self>, effects: Effects) {
        if effects.sigurg {
            self.sock.send_sigurg();
        }
        if effects.events != 0 {
            self.sock.wake(effects.events);
        }
        if let Some(events) = effects.changed {
            self.sock.wake_all(events);
        }
        if effects.job {
            self.run_soon();
        }
    }

    /// Sends bytes and messages until none is due, or the transport is full.
    #[inline(always)]
    fn pump(&self, state: &mut State, effects: &mut Effects) {
        if !state.is_at_rest() {
            self.transmit(state, effects);
        }
    }

    fn transmit(&self, state: &mut State, effects: &mut Effects) {
        loop {
            let State {
                flow,
                queue,
                hold,
                in_flight,
                transport: Some(transport),
                ..
            } = state
            else {
                return;
            };
            let can_wait = hold.may_hold(*in_flight) && flow.can_hold_back();
            let ready = if flow.can_produce() {
                flow.outbound.unsent().min(flow.outbound.room())
            } else {
                0
            };
            if (ready == 0 || can_wait) && !flow.owes_message(can_wait) {
                return;
            }
            // Bytes that only wait for an acknowledgement ride with a message that goes anyway.
            let limit = if can_wait && hold.is_asked_for() {
                0
            } else {
                ready
            };
            match transport.transmit(flow, queue, limit) {
                Ok(Sent::Delivered(0)) => {}
                Ok(Sent::Delivered(len)) => Self::release(state, len),
                Ok(Sent::ByHand(len, message)) => {
                    state.mail = Some(message);
                    Self::release(state, len);
                }
                Ok(Sent::InFlight) => *in_flight = in_flight.saturating_add(1),
                Ok(Sent::Later) => return,
                Err(_) => return self.sever(state, effects),
            }
            if state.is_at_rest() {
                return;
            }
        }
    }

    fn release(state: &mut State, len: u32) {
        state.queue.release(len);
        state.progress_at = sys::now();
    }

    /// Breaks the stream, and leaves `error`, if any, for the program to find.
    fn fail(&self, state: &mut State, effects: &mut Effects, error: Option<Error>) {
        state.flow.abort();
        state.queue.release(u32::MAX);
        match error {
            Some(error) if state.closing.owns_error => self.sock.set_error(error),
            _ => state.closing.early_error = error,
        }
        effects.changed = Some(poll::ERR);
        effects.job |= state.closing.owns_error;
    }

    fn fail_for(&self, state: &mut State, effects: &mut Effects, reason: Reason, error: Error) {
        state.reason = reason;
        log_end("a connection", reason);
        self.fail(state, effects, Some(error));
    }

    fn reset(&self, state: &mut State, effects: &mut Effects, reset: Reset) {
        let error = match reset {
            Reset::ByPeer => ECONNRESET,
            Reset::AfterEnd => EPIPE,
        };
        // TCP has reported it already if it is closed without our FIN.
        let reported = self.sock.is(TcpState::Closed) && !state.hold.forbidden;
        self.fail(state, effects, (!reported).then_some(error));
    }

    /// Takes in a message from the peer.
    #[inline(always)]
    fn apply(&self, state: &mut State, effects: &mut Effects, message: &Message) {
        let inline = || self.sock.urgent_is_inline();
        let before = state.flow.inbound.received();
        let Ok(news) = state.flow.receive(message, inline) else {
            return self.fail_for(state, effects, Reason::BAD_CURSOR, EPROTO);
        };
        state.stalled &= !news.room;
        state.held_up = false;
        if news.arrival.span.len != 0 {
            if let Some(transport) = &state.transport {
                transport.arrived(news.arrival.span);
            }
            if core::mem::take(&mut state.reader_sleeps)
                || state
                    .flow
                    .inbound
                    .is_readable(self.sock.low_water(), inline)
            {
                effects.events |= poll::IN;
            }
        }
        if let Some(offset) = news.arrival.urgent_offset {
            let end = before.wrapping_add(news.arrival.span.len.into());
            if let Some(byte) = state.inbox.byte(end.wrapping_sub(1), offset) {
                state.flow.inbound.keep_urgent(byte);
                effects.events |= poll::PRI;
            }
        }
        effects.sigurg |= news.arrival.signal;
        if news.ended {
            effects.changed = Some(if state.flow.writing_is_over() {
                poll::HUP
            } else {
                poll::IN
            });
        }
        if let Some(reset) = news.reset {
            self.reset(state, effects, reset);
        }
    }

    /// Looks again at what can be sent, and at who can be woken.
    pub fn resume(self: &Arc<Self>) {
        self.update(|_, _| ());
    }
}

/// SMC-D's interrupt: the header before the ring has changed.
impl Drain for Connection {
    fn drain(this: &Arc<Self>) -> bool {
        this.update(|state, effects| {
            let read = |ring: &Ring| Header::read(|offset| ring.pages.load(offset));
            if let Some(Ok(message)) = state.inbox.ring().map(read) {
                this.apply(state, effects, &message);
            }
        });
        false
    }
}
