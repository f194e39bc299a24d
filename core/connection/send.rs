// SPDX-License-Identifier: GPL-2.0

//! `sendmsg`. A program's bytes go straight into the peer's ring if that is mapped and has room,
//! and otherwise into the send queue.

use super::{
    charging::ChunkPermit,
    chunks::{Chunk, LARGE_CHUNK},
    cork::CORK_MS,
    Connection, Effects, Guard, Payer, State, MOVED, SHORT_COPY,
};
use crate::{
    budget,
    core::{
        stats::BufferPressure,
        transport::{hooks, smcd, Pieces},
    },
    sys::{
        self,
        net::{Outgoing, Socket, Timeout},
        Node, PageBuffer, Pages, WorkItem,
    },
};
use kernel::{
    prelude::*,
    sync::{rcu, Arc},
};

/// How soon a writer that found no memory is told to try again.
const RETRY_MS: u32 = 10;

/// The place that has been reserved for the next `len` bytes, or the reason why there is none.
enum Destination {
    /// The peer's mapped ring.
    Ring {
        pages: Pages,
        pieces: Pieces,
        len: u32,
    },
    /// The free end of the last chunk.
    Tail {
        buffer: PageBuffer,
        len: u32,
    },
    NewChunk {
        permit: ChunkPermit,
        len: u32,
    },
    /// A new chunk, which takes references to the message's pages.
    References {
        len: u32,
    },
    /// The peer will probably make room in a moment, and waiting for that saves a copy.
    RingIsFull {
        /// The peer has yet to be told of some bytes.
        must_flush: bool,
    },
    QueueIsFull,
}

/// The outcome of [`hooks::try_send`].
pub enum TrySend {
    Took,
    /// The last chunk can't take the message, so only the general path can.
    NeedsChunk,
    Undecided,
}

impl Connection {
    /// Takes all of a short message without flags, under one hold of the lock, or else nothing.
    #[inline]
    pub fn try_send(
        self: &Arc<Self>,
        message: &mut Outgoing<'_>,
        rcu: &rcu::Guard,
    ) -> Option<usize> {
        let len = message.left();
        let lends = || len <= LARGE_CHUNK && self.kind.lends_pages() && message.lends_pages();
        if !((1..=SHORT_COPY).contains(&len) || lends()) || !message.is_plain() {
            return None;
        }
        let outcome = if self.is_corked(message) {
            TrySend::Undecided
        } else {
            hooks::try_send(self, message, len, rcu)
        };
        let is_taken = match outcome {
            TrySend::Took => true,
            TrySend::NeedsChunk => false,
            TrySend::Undecided => self.send_short(message, len),
        };
        is_taken.then_some(len as usize)
    }

    /// Whether the program has said that more bytes will follow `message`.
    #[inline(always)]
    fn is_corked(&self, message: &Outgoing<'_>) -> bool {
        message.more() || self.sock.is_corked()
    }

    /// Adds a short message to bytes that are waiting already. That seldom makes anything due, so
    /// this skips [`update`](Self::update).
    #[inline(always)]
    pub(in crate::core) fn append_to_queue(
        self: &Arc<Self>,
        message: &mut Outgoing<'_>,
        len: u32,
    ) -> bool {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let is_copied = state.flow.outbound.unsent() != 0
            && state.flow.is_plain()
            && !state.cork.is_explicit()
            && self.sending.is_free()
            && len <= self.queue_room(state)
            && state.queue.chunks.append(
                len,
                #[inline(always)]
                |buffer| message.try_append_to(buffer, len),
            );
        if !is_copied {
            return false;
        }
        state.queue.add(len);
        // A write to a plain flow can't draw a reset.
        state.flow.write(len, false);
        state
            .cork
            .note_unannounced(state.flow.outbound.unannounced());
        let is_due = !state.has_nothing_to_send();
        drop(guard);
        if is_due {
            self.resume();
        }
        true
    }

    /// Copies a short message under the lock, if there is room for it without an allocation.
    #[inline(never)]
    fn send_short(self: &Arc<Self>, message: &mut Outgoing<'_>, len: u32) -> bool {
        self.update_both(|state, other, effects| {
            if !self.sending.is_free() || !state.flow.is_plain() {
                return false;
            }
            if let Some(ring) = state.transport.mapped_ring() {
                let outbound = &state.flow.outbound;
                let is_copied = state.queue.is_empty()
                    && len <= outbound.room()
                    && message.try_copy_to(ring.pages, outbound.span(len).pieces(ring.base));
                if is_copied {
                    self.note_written(state, effects, message, len);
                    state.flow.outbound.produce(len);
                }
                return is_copied;
            }
            let is_copied = len <= self.queue_room(state)
                && hooks::unsent_chunks(state, other)
                    .append(len, |buffer| message.try_append_to(buffer, len));
            if is_copied {
                self.note_queued(state, len);
                self.note_written(state, effects, message, len);
            }
            is_copied
        })
    }

    /// Sends any message, and waits for room for as long as `timeout` allows. Sleeps.
    pub fn send(
        self: &Arc<Self>,
        socket: &Socket,
        message: &mut Outgoing<'_>,
        mut timeout: Timeout,
        pressure: &mut BufferPressure,
    ) -> Result<usize> {
        let wanted = message.left();
        let result = loop {
            let copy = || self.copy_until_full(socket, message, &mut timeout, pressure);
            let outcome = self.sending.with(copy);
            if outcome == Ok(true) {
                break Ok(());
            }
            if let Err(error) = self.wait_to_go_on(socket, &mut timeout, outcome.err()) {
                break Err(error);
            }
        };
        if result == Err(MOVED) {
            return Err(MOVED);
        }
        let sent = wanted.wrapping_sub(message.left());
        if sent == 0 {
            return result.map(|()| 0);
        }
        if result.is_err() && message.urgent() {
            self.update(|state, _| state.flow.mark_last_unsent_urgent());
        }
        Ok(sent as usize)
    }

    /// Waits until a writer can try again that `error` has stopped, or else a full queue.
    #[inline]
    fn wait_to_go_on(
        self: &Arc<Self>,
        socket: &Socket,
        timeout: &mut Timeout,
        error: Option<Error>,
    ) -> Result {
        self.flush();
        let has_space = || self.check_space(&mut self.state.lock());
        match error {
            // The check comes first because a call that won't sleep is still owed a wake-up.
            None if has_space() => Ok(()),
            None => socket.sleep_unless(timeout, has_space),
            Some(MOVED) => self.move_sending(socket, timeout).and(Err(MOVED)),
            // A lack of memory is waited out, as on TCP.
            Some(ENOMEM) => {
                let mut pause = timeout
                    .take_brief()
                    .inspect_err(|_| self.wake_writer_soon())?;
                socket.sleep_unless(&mut pause, || false)
            }
            Some(error) => Err(error),
        }
    }

    /// Arranges an edge for `epoll`. The socket stays writable through a lack of memory, so nothing
    /// else would give one.
    #[cold]
    fn wake_writer_soon(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.transport.is_attached() {
            state.waits_for_space = true;
            self.sock.want_space_signal();
            self.queue_at(sys::now().after(RETRY_MS));
        }
    }

    /// Copies bytes until the queue is full, and returns whether it has copied them all. The caller
    /// holds the copy lock, so as on TCP no other writer's bytes come in between.
    #[inline]
    fn copy_until_full(
        self: &Arc<Self>,
        socket: &Socket,
        message: &mut Outgoing<'_>,
        timeout: &mut Timeout,
        pressure: &mut BufferPressure,
    ) -> Result<bool> {
        let mut may_lend = self.kind.lends_pages() && message.lends_pages();
        loop {
            match self.reserve(message, !timeout.is_spent(), may_lend, pressure)? {
                None => return Ok(true),
                Some(Destination::QueueIsFull) => return Ok(false),
                Some(Destination::RingIsFull { must_flush }) => {
                    if must_flush {
                        self.flush();
                    }
                    self.wait_for_ring(socket, timeout);
                    continue;
                }
                Some(Destination::Ring { pages, pieces, len }) => {
                    let is_full = self.copy_to_ring(message, &pages, pieces, len)?;
                    if is_full && message.left() != 0 && !timeout.is_spent() {
                        pressure.peer_full = true;
                        self.wait_for_ring(socket, timeout);
                    }
                }
                Some(Destination::Tail { buffer, len }) => {
                    self.copy_to_tail(message, buffer, len)?
                }
                Some(Destination::NewChunk { permit, len }) => {
                    self.copy_to_new_chunk(message, &permit, len)?
                }
                Some(Destination::References { len }) => {
                    may_lend = self.lend_pages(message, len)?
                }
            }
            if message.left() == 0 {
                return Ok(true);
            }
        }
    }

    /// Gives the peer a moment to make room in its mapped ring. After that the queue is used.
    #[inline]
    fn wait_for_ring(self: &Arc<Self>, socket: &Socket, timeout: &mut Timeout) {
        let sleeper = &self.state.sleepers().writer;
        let waited = sleeper.sleep_unless(
            socket,
            timeout,
            #[inline(always)]
            || !smcd::begin_wait(self, &mut self.state.lock()),
        );
        if waited.is_err() {
            if let Some(ring) = self.state.lock().transport.mapped_ring() {
                ring.writer.has_given_up = true;
            }
        }
    }

    /// Returns whether the ring is then full.
    #[inline(always)]
    fn copy_to_ring(
        self: &Arc<Self>,
        message: &mut Outgoing<'_>,
        pages: &Pages,
        pieces: Pieces,
        len: u32,
    ) -> Result<bool> {
        message.copy_to(pages, pieces)?;
        self.update(|state, effects| {
            self.commit(state, effects, message, len)?;
            state.flow.outbound.produce(len);
            Ok(state.flow.outbound.room() == 0)
        })
    }

    #[inline(always)]
    fn copy_to_tail(
        self: &Arc<Self>,
        message: &mut Outgoing<'_>,
        mut buffer: PageBuffer,
        len: u32,
    ) -> Result {
        let copied = message.append_to(&mut buffer, len);
        let mut guard = self.state.lock();
        let (state, other) = guard.both();
        let is_taken = copied.is_ok() && self.check_open(state).is_ok();
        let taken = if is_taken { len } else { 0 };
        let chunks = hooks::unsent_chunks(state, other);
        chunks.return_tail(&buffer, taken);
        if is_taken && buffer.len() == len && !chunks.keeps_spare() {
            self.note_chunk_needed(state, other);
        }
        copied?;
        self.commit_to_chain(guard, message, len)
    }

    #[inline(always)]
    fn copy_to_new_chunk(
        self: &Arc<Self>,
        message: &mut Outgoing<'_>,
        permit: &ChunkPermit,
        len: u32,
    ) -> Result {
        let (mut chunk, len, payer) = self.new_chunk(permit, len)?;
        message.append_to(&mut chunk.get_mut().buffer, len)?;
        self.commit_chunk(message, chunk, len, payer)
    }

    /// Sends up to `len` bytes as references. Returns false if the next page allows none.
    #[inline(never)]
    fn lend_pages(self: &Arc<Self>, message: &mut Outgoing<'_>, len: u32) -> Result<bool> {
        let mut chunk = self.new_chunk_for_references()?;
        match message.lend_to(&mut chunk.get_mut().buffer, 1, len) {
            0 => Ok(false),
            len => self
                .commit_chunk(message, chunk, len, Payer::Writer)
                .map(|()| true),
        }
    }

    #[inline(always)]
    fn commit_chunk(
        self: &Arc<Self>,
        message: &mut Outgoing<'_>,
        chunk: Node<Chunk>,
        len: u32,
        payer: Payer,
    ) -> Result {
        let mut guard = self.state.lock();
        let (state, other) = guard.both();
        if self.check_open(state).is_ok() {
            self.add_chunk(state, other, chunk, payer);
        }
        self.commit_to_chain(guard, message, len)
    }

    /// Sends the `len` bytes that have just joined the chain if the connection is open, and else
    /// takes them back. It releases the lock.
    #[inline(always)]
    fn commit_to_chain(
        self: &Arc<Self>,
        mut guard: Guard<'_>,
        message: &mut Outgoing<'_>,
        len: u32,
    ) -> Result {
        let is_last = message.left() == 0 && !message.urgent() && !self.is_corked(message);
        if is_last && !guard.cork.is_explicit() {
            match hooks::hand_over(self, guard, len) {
                Some(kept) => guard = kept,
                None => return Ok(()),
            }
        }
        self.update_locked(guard, |state, _, effects| {
            if self.check_open(state).is_ok() {
                self.note_queued(state, len);
            }
            self.commit(state, effects, message, len)
        })
    }

    /// Finds the place for the message's next bytes. Returns `None` if it has none left.
    #[inline]
    fn reserve(
        self: &Arc<Self>,
        message: &Outgoing<'_>,
        is_blocking: bool,
        may_lend: bool,
        pressure: &mut BufferPressure,
    ) -> Result<Option<Destination>> {
        let left = message.left();
        let mut guard = self.state.lock();
        let (state, other) = guard.both();
        self.check_open(state)?;
        if left == 0 {
            return Ok(None);
        }
        self.grow_send_buffer(state);
        let outbound = &state.flow.outbound;
        pressure.too_small |= left > self.queue_limit(state);
        pressure.peer_too_small |= left > outbound.size();
        pressure.peer_full |= outbound.room() <= outbound.unsent();
        // An urgent byte may have to wait for the one before it, so it goes through the queue.
        let may_bypass_queue = |_: &_| state.flow.can_produce() && !message.urgent();
        if let Some(ring) = state.transport.mapped_ring().filter(may_bypass_queue) {
            if state.queue.is_empty() && outbound.room() != 0 {
                let span = outbound.span(left.min(outbound.room()));
                return Ok(Some(Destination::Ring {
                    pages: ring.pages.clone(),
                    pieces: span.pieces(ring.base),
                    len: span.len,
                }));
            }
            if is_blocking && !ring.writer.has_given_up {
                let must_flush = outbound.unannounced() != 0;
                return Ok(Some(Destination::RingIsFull { must_flush }));
            }
        }
        let destination = self.reserve_in_queue(state, other, left, may_lend);
        pressure.full |= destination.is_none();
        Ok(Some(destination.unwrap_or(Destination::QueueIsFull)))
    }

    /// Finds a place for up to `left` bytes in the send queue, unless it is full or memory is
    /// short.
    #[inline(always)]
    fn reserve_in_queue(
        self: &Arc<Self>,
        state: &mut State,
        other: &mut State,
        left: u32,
        may_lend: bool,
    ) -> Option<Destination> {
        let len = left.min(self.queue_room(state));
        if len == 0 {
            return None;
        }
        let chunks = hooks::unsent_chunks(state, other);
        // Bytes that fit the last chunk are copied, or headers between files would each hold a chunk.
        if may_lend && chunks.tail_room() < len && !budget::is_tight() {
            return Some(Destination::References { len });
        }
        if let Some(buffer) = chunks.lend_tail(len) {
            let len = len.min(buffer.room());
            return Some(Destination::Tail { buffer, len });
        }
        let permit = self.permit_chunk(state, other, len)?;
        Some(Destination::NewChunk { permit, len })
    }

    /// Counts `len` bytes that were added to the chain. The first ones start `TCP_USER_TIMEOUT`.
    #[inline]
    fn note_queued(self: &Arc<Self>, state: &mut State, len: u32) {
        if state.queue.is_empty() {
            state.progress_at = sys::now();
            if self.sock.user_timeout_ms() != 0 {
                self.set_timer(state);
            }
        }
        state.queue.add(len);
    }

    /// Accepts `len` bytes that were copied outside the lock, unless the stream has ended or
    /// begun to return meanwhile.
    #[inline(always)]
    fn commit(
        self: &Arc<Self>,
        state: &mut State,
        effects: &mut Effects,
        message: &mut Outgoing<'_>,
        len: u32,
    ) -> Result {
        self.check_open(state)
            .inspect_err(|_| message.take_back(len))?;
        self.note_written(state, effects, message, len);
        Ok(())
    }

    /// Fails if the connection takes no more bytes.
    #[inline(always)]
    fn check_open(&self, state: &State) -> Result {
        if state.flow.writing_is_over() {
            Err(EPIPE)
        } else if state.flow.is_returning() {
            Err(MOVED)
        } else {
            Ok(())
        }
    }

    /// Tells the flow and the cork that the program has written `len` more bytes of `message`.
    #[inline(always)]
    fn note_written(
        self: &Arc<Self>,
        state: &mut State,
        effects: &mut Effects,
        message: &Outgoing<'_>,
        len: u32,
    ) {
        let is_last = message.left() == 0;
        state.cork.is_mid_call = !is_last;
        state.transport.note_write();
        if self.is_corked(message) {
            self.start_deadline(&mut state.cork.until, CORK_MS, &state.transport);
        } else {
            state.cork.until = None;
        }
        if let Some(reset) = state.flow.write(len, is_last && message.urgent()) {
            self.handle_reset(state, effects, reset);
        }
        state
            .cork
            .note_unannounced(state.flow.outbound.unannounced());
    }

    /// Sends the bytes that the cork holds back.
    pub fn flush(self: &Arc<Self>) {
        self.update(|state, _| {
            state.cork.until = None;
            state.cork.is_mid_call = false;
        });
    }

    /// How many more bytes `SO_SNDBUF` and `TCP_NOTSENT_LOWAT` admit.
    #[inline(always)]
    fn queue_room(&self, state: &State) -> u32 {
        if state.flow.outbound.unsent() < self.sock.unsent_low_water().max(1) {
            self.queue_limit(state).saturating_sub(state.queue.len())
        } else {
            0
        }
    }

    /// Whether `poll` reports `POLLOUT`. As on TCP, a third of the send buffer must be free.
    #[inline]
    pub(super) fn is_writable(&self, state: &State) -> bool {
        if state.waits_for_memory {
            return state.flow.writing_is_over();
        }
        state.queue.is_empty()
            || state.flow.writing_is_over()
            || (state.queue.len() <= (self.queue_limit(state) / 3).saturating_mul(2)
                && state.flow.outbound.unsent().saturating_mul(2)
                    < self.sock.unsent_low_water().max(1))
    }

    /// Returns whether the connection is writable. If it isn't, a wake-up comes when it is.
    #[inline]
    pub(super) fn check_space(&self, state: &mut State) -> bool {
        let is_writable = self.is_writable(state);
        if !is_writable {
            state.waits_for_space = true;
            self.sock.want_space_signal();
        }
        is_writable
    }
}
