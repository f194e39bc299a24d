// SPDX-License-Identifier: GPL-2.0

//! Taking a program's bytes: straight into the peer's ring where that is mapped and has room, and
//! otherwise into the send queue.

use super::{Connection, Effects, Mode, State, SHORT_COPY};
use crate::{
    budget,
    cdc::Span,
    core::{
        chunks::{Chunk, Chunks},
        stats::Strain,
        Settings,
    },
    sys::{
        self,
        net::{Outgoing, Patience, Socket},
        Pages, Worker,
    },
    wire::Instant,
};
use kernel::{prelude::*, sync::Arc};

const CORK_MS: u32 = 200;
const RETRY_MS: u32 = 10;
/// TCP would grow a small send buffer with its congestion window, which doesn't move here.
const LEAST_AUTOMATIC_BUFFER: u32 = 256 << 10;

/// Why a few bytes might wait for more, and how many may wait at all.
#[derive(Default)]
pub struct Hold {
    /// The cork or `MSG_MORE`.
    pub(super) corked_until: Option<Instant>,
    /// The rest of this call's bytes are about to follow.
    mid_call: bool,
    /// The socket is being closed or shut down.
    pub(super) forbidden: bool,
    /// Fewer bytes than `autocorking_size` wait.
    gathers: bool,
    autocorking_size: u32,
    fixed_send_buffer: Option<u32>,
}

impl Hold {
    #[inline]
    pub(super) fn is_asked_for(&self) -> bool {
        self.mid_call || self.corked_until.is_some()
    }

    /// While a message is in flight, small writes gather behind it at no cost in latency.
    #[inline]
    pub(super) fn may_hold(&self, in_flight: u32) -> bool {
        (self.is_asked_for() || (in_flight != 0 && self.gathers)) && !self.forbidden
    }
}

/// Where the next bytes go.
enum Place {
    Ring(Span),
    Tail {
        pages: Pages,
        offset: u32,
        len: u32,
    },
    NewChunk {
        len: u32,
        size_hint: u32,
    },
    /// The reader will probably make room in a moment, which saves a copy.
    RingIsFull,
    QueueIsFull,
}

impl State {
    /// Where the bytes wait that the peer's ring has no room for, or isn't mapped for.
    #[inline(always)]
    fn store<'a>(&'a mut self, other: &'a mut Self) -> &'a mut Chunks {
        match other.inbox.chunks() {
            Some(chunks) if self.is_local() => chunks,
            _ => &mut self.queue.chunks,
        }
    }
}

impl Connection {
    /// Applies the sysctls that concern sending.
    pub fn tune(&self, settings: &Settings) {
        let hold = &mut self.state.lock().hold;
        hold.autocorking_size = settings.autocorking_size;
        hold.fixed_send_buffer = settings.fixed_send_buffer();
    }

    /// Takes all of a short, plain message under one hold of the lock, or else nothing.
    #[inline]
    pub fn try_send(self: &Arc<Self>, message: &mut Outgoing<'_>) -> Option<usize> {
        let len = message.left();
        if !(1..=SHORT_COPY).contains(&len) || !message.is_plain() {
            return None;
        }
        let is_taken = !message.more()
            && !self.sock.is_corked()
            && match self.mode {
                _ if self.is_local => self.hand_over(message, len),
                Mode::Rdma => self.gather(message, len),
                _ => false,
            };
        (is_taken || self.send_short(message, len)).then_some(len as usize)
    }

    /// Adds bytes to those that wait in the queue already, which seldom makes anything due.
    #[inline(always)]
    fn gather(self: &Arc<Self>, message: &mut Outgoing<'_>, len: u32) -> bool {
        let mut held = self.state.lock();
        let state = &mut *held;
        let (queued, unsent) = (state.queue.len(), state.flow.outbound.unsent());
        let copied = unsent != 0
            && state.flow.is_plain()
            && !state.hold.is_asked_for()
            && self.sending.is_free()
            && len <= self.queue_room(&state.hold, queued, unsent)
            && state.queue.chunks.append(
                len,
                #[inline(always)]
                |pages, offset| message.try_copy_to(pages, [(offset, len), (0, 0)]),
            );
        if !copied {
            return false;
        }
        state.queue.count(len);
        // Only an eventful flow answers with a reset.
        state.flow.write(len, false);
        state.hold.gathers = state.flow.outbound.unannounced() < state.hold.autocorking_size;
        let is_due = !state.is_at_rest();
        drop(held);
        if is_due {
            self.resume();
        }
        true
    }

    #[inline(never)]
    fn send_short(self: &Arc<Self>, message: &mut Outgoing<'_>, len: u32) -> bool {
        self.update_both(|state, other, effects| {
            if !self.sending.is_free() || !state.flow.is_plain() {
                return false;
            }
            let outbound = &state.flow.outbound;
            if let Some(ring) = self.peer_ring.as_ref() {
                let copied = state.queue.is_empty()
                    && len <= outbound.room()
                    && message.try_copy_to(&ring.pages, outbound.span(len).pieces(ring.base));
                if copied {
                    self.count_written(state, effects, message, len);
                    state.flow.outbound.produce(len);
                }
                return copied;
            }
            let copied = len <= self.queue_room(&state.hold, state.queue.len(), outbound.unsent())
                && state.store(other).append(len, |pages, offset| {
                    message.try_copy_to(pages, [(offset, len), (0, 0)])
                });
            if copied {
                self.queue(state, len);
                self.count_written(state, effects, message, len);
            }
            copied
        })
    }

    pub fn send(
        self: &Arc<Self>,
        socket: &Socket,
        message: &mut Outgoing<'_>,
        mut patience: Patience,
        strain: &mut Strain,
    ) -> Result<usize> {
        let wanted = message.left();
        let result = loop {
            match self
                .sending
                .take(|| self.fill(socket, message, &mut patience, strain))
            {
                Ok(true) => break Ok(()),
                stopped => {
                    self.flush();
                    let has_space = || self.await_space(&mut self.state.lock());
                    // Even a call that won't sleep is owed a wake-up when there is space.
                    let slept = match stopped {
                        Ok(_) if has_space() => Ok(()),
                        Ok(_) => socket.sleep_unless(&mut patience, has_space),
                        // As in TCP, a lack of memory is waited out.
                        Err(ENOMEM) => patience
                            .take_brief()
                            .inspect_err(|_| self.invite_to_retry())
                            .and_then(|mut nap| socket.sleep_unless(&mut nap, || false)),
                        Err(error) => Err(error),
                    };
                    if slept.is_err() {
                        break slept;
                    }
                }
            }
        };
        match wanted.wrapping_sub(message.left()) {
            0 => result.map(|()| 0),
            sent => {
                if result.is_err() && message.urgent() {
                    self.update(|state, _| state.flow.mark_last_unsent_urgent());
                }
                Ok(sent as usize)
            }
        }
    }

    /// The socket stays writable through a lack of memory, so nothing else would give an edge.
    #[cold]
    fn invite_to_retry(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.transport.is_some() {
            state.wants_space = true;
            self.sock.want_space_signal();
            self.run_at(sys::now().after(RETRY_MS));
        }
    }

    /// Takes bytes until the queue is full, and returns whether it took them all. As in TCP, other
    /// writers can't get in between.
    #[inline]
    fn fill(
        self: &Arc<Self>,
        socket: &Socket,
        message: &mut Outgoing<'_>,
        patience: &mut Patience,
        strain: &mut Strain,
    ) -> Result<bool> {
        let mut grace = Patience::brief();
        loop {
            match self.reserve(message, !patience.is_spent(), strain)? {
                None => return Ok(true),
                Some(Place::QueueIsFull) => return Ok(false),
                Some(Place::RingIsFull) => {
                    self.flush();
                    let has_room = || {
                        let mut state = self.state.lock();
                        state.wants_ring = !self.ring_has_room(&state);
                        !state.wants_ring
                    };
                    let wait = |grace: &mut Patience| socket.sleep_unless(grace, has_room);
                    if patience.share_with(&mut grace, wait).is_err() {
                        self.state.lock().stalled = true;
                    }
                    continue;
                }
                Some(Place::Ring(span)) => {
                    let ring = self.peer_ring.as_ref().ok_or(EPIPE)?;
                    message.copy_to(&ring.pages, span.pieces(ring.base))?;
                    self.update(|state, effects| {
                        self.commit(state, effects, message, span.len)?;
                        state.flow.outbound.produce(span.len);
                        Ok::<_, Error>(())
                    })
                }
                Some(Place::Tail { pages, offset, len }) => {
                    let copied = message.copy_to(&pages, [(offset, len), (0, 0)]);
                    self.update_both(|state, other, effects| {
                        let takes = copied.is_ok() && !state.flow.writing_is_over();
                        let taken = if takes { len } else { 0 };
                        state.store(other).return_tail(taken);
                        self.queue(state, taken);
                        copied.and_then(|()| self.commit(state, effects, message, len))
                    })
                }
                Some(Place::NewChunk { len, size_hint }) => {
                    let pages = self.sock.charged(|| Chunk::pages_for(size_hint))?;
                    let len = len.min(pages.len());
                    let chunk = Chunk::filled(pages.clone(), len)?;
                    message.copy_to(&pages, [(0, len), (0, 0)])?;
                    self.update_both(|state, other, effects| {
                        if !state.flow.writing_is_over() {
                            state.store(other).push(chunk);
                            self.queue(state, len);
                        }
                        self.commit(state, effects, message, len)
                    })
                }
            }?;
            if message.left() == 0 {
                return Ok(true);
            }
            grace = Patience::brief();
        }
    }

    /// `None` if the message is empty.
    #[inline]
    fn reserve(
        &self,
        message: &Outgoing<'_>,
        blocking: bool,
        strain: &mut Strain,
    ) -> Result<Option<Place>> {
        let (left, mut held) = (message.left(), self.state.lock());
        let (state, other) = held.both();
        if state.flow.writing_is_over() {
            return Err(EPIPE);
        }
        if left == 0 {
            return Ok(None);
        }
        strain.too_small |= left > self.queue_limit(&state.hold);
        strain.peer_too_small |= left > state.flow.outbound.size();
        strain.peer_full |= state.flow.outbound.room() <= state.flow.outbound.unsent();
        // An urgent byte may have to wait for its turn, and so goes through the queue.
        if self.peer_ring.as_ref().is_some() && state.flow.can_produce() && !message.urgent() {
            let outbound = &state.flow.outbound;
            if state.queue.is_empty() && outbound.room() != 0 {
                return Ok(Some(Place::Ring(outbound.span(left.min(outbound.room())))));
            }
            if blocking && !state.stalled {
                return Ok(Some(Place::RingIsFull));
            }
        }
        let room = self.queue_room(&state.hold, state.queue.len(), state.flow.outbound.unsent());
        if room == 0 || (self.is_local && Self::is_held_up(state, other)) {
            strain.full = true;
            return Ok(Some(Place::QueueIsFull));
        }
        let len = left.min(room);
        let store = state.store(other);
        Ok(Some(match store.lend_tail(len) {
            Some((pages, offset)) => Place::Tail {
                len: len.min(pages.len().saturating_sub(offset)),
                pages,
                offset,
            },
            // A queue that is growing gets larger chunks.
            None => Place::NewChunk {
                len,
                size_hint: len.max(store.len()),
            },
        }))
    }

    /// Counts bytes that were stored. The first ones start the clock for `TCP_USER_TIMEOUT`.
    #[inline]
    fn queue(self: &Arc<Self>, state: &mut State, len: u32) {
        if state.queue.is_empty() {
            state.progress_at = sys::now();
            if self.sock.user_timeout_ms() != 0 {
                self.set_deadline(state);
            }
        }
        state.queue.count(len);
    }

    /// Counts `len` bytes that were copied outside the lock, unless the stream ended meanwhile.
    #[inline]
    fn commit(
        self: &Arc<Self>,
        state: &mut State,
        effects: &mut Effects,
        message: &mut Outgoing<'_>,
        len: u32,
    ) -> Result {
        if state.flow.writing_is_over() {
            message.take_back(len);
            return Err(EPIPE);
        }
        self.count_written(state, effects, message, len);
        Ok(())
    }

    #[inline(always)]
    fn count_written(
        self: &Arc<Self>,
        state: &mut State,
        effects: &mut Effects,
        message: &Outgoing<'_>,
        len: u32,
    ) {
        let last = message.left() == 0;
        state.hold.mid_call = !last;
        state.trickle.answered();
        if !message.more() && !self.sock.is_corked() {
            state.hold.corked_until = None;
        } else if state.hold.corked_until.is_none() && state.transport.is_some() {
            self.run_at(*state.hold.corked_until.insert(sys::now().after(CORK_MS)));
        }
        if let Some(reset) = state.flow.write(len, last && message.urgent()) {
            self.reset(state, effects, reset);
        }
        state.hold.gathers = state.flow.outbound.unannounced() < state.hold.autocorking_size;
    }

    /// Sends what was being held back.
    pub fn flush(self: &Arc<Self>) {
        self.update(|state, _| (state.hold.corked_until, state.hold.mid_call) = (None, false));
    }

    #[inline(always)]
    fn queue_room(&self, hold: &Hold, queued: u32, unsent: u32) -> u32 {
        let takes_more = unsent < self.sock.unsent_low_water().max(1);
        if takes_more {
            self.queue_limit(hold).saturating_sub(queued)
        } else {
            0
        }
    }

    #[inline(always)]
    pub(super) fn queue_limit(&self, hold: &Hold) -> u32 {
        let tcp = self.sock.send_buffer();
        if self.sock.send_buffer_is_set() {
            return budget::queue_bytes(tcp);
        }
        let automatic = tcp.max(LEAST_AUTOMATIC_BUFFER);
        budget::queue_bytes(hold.fixed_send_buffer.unwrap_or(automatic))
    }

    /// Whether a writer that waits for the peer's ring should look again.
    pub(super) fn ring_has_room(&self, state: &State) -> bool {
        (state.queue.is_empty() && state.flow.outbound.room() != 0)
            || state.flow.writing_is_over()
            || !state.flow.can_produce()
    }

    /// As in TCP, a third of the buffer must be free.
    #[inline]
    pub(super) fn is_writable(&self, state: &State) -> bool {
        if state.held_up {
            return state.flow.writing_is_over();
        }
        state.queue.is_empty()
            || state.flow.writing_is_over()
            || (state.queue.len() <= (self.queue_limit(&state.hold) / 3).saturating_mul(2)
                && state.flow.outbound.unsent().saturating_mul(2)
                    < self.sock.unsent_low_water().max(1))
    }

    /// Returns whether it is writable, and otherwise asks for a wake-up when it is.
    #[inline]
    pub(super) fn await_space(&self, state: &mut State) -> bool {
        let writable = self.is_writable(state);
        if !writable {
            state.wants_space = true;
            self.sock.want_space_signal();
        }
        writable
    }
}
