// SPDX-License-Identifier: GPL-2.0

//! `recvmsg`, with TCP's rules for low-water marks, peeks and urgent data.

use super::{Connection, State, MOVED, SHORT_COPY, SMALL_MESSAGE};
use crate::{
    cdc::{Inbound, Reading, UrgentByte},
    clc::Reason,
    core::{
        stats::BufferPressure,
        transport::{hooks, Pieces},
    },
    sys::{
        errno::{ECONNABORTED, ENOTCONN},
        net::{Incoming, Socket, Timeout},
        Pages,
    },
};
use kernel::{prelude::*, sync::Arc};

/// The progress of one call.
struct Call {
    copied: u32,
    left: u32,
    /// The call returns with fewer bytes than this only if something stops it.
    target: u32,
    /// How far into the unread bytes a peek has come.
    ahead: u32,
    pressure: BufferPressure,
}

/// The outcome of [`Connection::try_receive`].
pub enum TryRecv {
    /// This many bytes were copied, and they complete the call.
    Took(u32),
    /// Nothing has arrived, and nothing has happened that would end the call.
    Empty,
    /// The call needs the general path.
    Undecided,
}

/// What a call does next, as decided under the lock.
enum Next {
    /// It copies `len` bytes, which may be none if it has only skipped an urgent byte.
    Copy {
        source: Source,
        len: u32,
    },
    Return,
    Wait,
}

/// Where the bytes of [`Next::Copy`] are.
pub(super) enum Source {
    Pages(Pages, Pieces),
    /// The urgent byte, which is kept apart from the ring.
    Byte(u8),
    /// There are none, or the program wants them dropped.
    Nowhere,
}

#[inline(always)]
fn pressure_on(inbound: &Inbound, wanted: u32) -> BufferPressure {
    BufferPressure {
        too_small: wanted < inbound.unread(),
        full: inbound.unread() >= inbound.size(),
        ..BufferPressure::default()
    }
}

impl Connection {
    /// The fewest bytes that the call returns with, unless something stops it.
    #[inline(always)]
    fn target(&self, message: &Incoming<'_>) -> u32 {
        let left = message.left();
        let most = if message.wait_all() {
            left
        } else {
            self.sock.low_water()
        };
        left.min(most).max(1)
    }

    /// Copies a few bytes under one hold of the lock, if they complete the call. It never sleeps.
    #[inline(always)]
    pub fn try_receive(
        self: &Arc<Self>,
        message: &mut Incoming<'_>,
        pressure: &mut BufferPressure,
    ) -> TryRecv {
        if !message.is_plain() {
            return TryRecv::Undecided;
        }
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let State {
            flow,
            transport,
            closing,
            ..
        } = state;
        if flow.inbound.unread() == 0 {
            if flow.is_plain() {
                return TryRecv::Empty;
            }
            if flow.peer_ended() && closing.owns_error && !flow.is_returning() {
                return TryRecv::Took(0);
            }
        }
        let Some(span) = flow.inbound.unmarked(message.left()) else {
            return TryRecv::Undecided;
        };
        *pressure = pressure_on(&flow.inbound, message.left());
        let is_copied = (self.target(message)..=SHORT_COPY).contains(&span.len)
            && self.receiving.is_free()
            && matches!(
                transport.find(flow.inbound.consumed(), span),
                Some((pages, pieces, len)) if len == span.len && message.try_copy_from(pages, pieces)
            );
        if !is_copied {
            return TryRecv::Undecided;
        }
        flow.inbound.consume_unmarked(span.len);
        if span.len <= SMALL_MESSAGE {
            transport.free_consumed(&flow.inbound);
        } else {
            self.note_read(state, span.len);
        }
        let owes_update = state.flow.inbound.owes_update() | state.transport.blocks_peer();
        self.sock.move_peek_offset((span.len as i32).wrapping_neg());
        drop(guard);
        if owes_update {
            self.resume();
        }
        TryRecv::Took(span.len)
    }

    /// Waits for as long as `timeout` allows, and then does what [`try_receive`](Self::try_receive)
    /// does. That has just found nothing. Returns `None` if the call needs [`receive`](Self::receive).
    #[inline(always)]
    pub fn wait_and_try_receive(
        self: &Arc<Self>,
        socket: &Socket,
        message: &mut Incoming<'_>,
        timeout: &mut Timeout,
        pressure: &mut BufferPressure,
    ) -> Result<Option<u32>> {
        loop {
            self.wait_for_bytes(socket, timeout, 0)?;
            match self.try_receive(message, pressure) {
                TryRecv::Took(len) => return Ok(Some(len)),
                TryRecv::Empty => {}
                TryRecv::Undecided => return Ok(None),
            }
        }
    }

    /// Receives for any call, and waits for as long as `timeout` allows. Sleeps.
    #[inline]
    pub fn receive(
        self: &Arc<Self>,
        socket: &Socket,
        message: &mut Incoming<'_>,
        timeout: Timeout,
        pressure: &mut BufferPressure,
    ) -> Result<usize> {
        if message.urgent() {
            return self.receive_urgent(message);
        }
        // The fast path has passed over such a call, since the report may fault.
        if message.asks_for_unread(&self.sock) {
            if let TryRecv::Took(len) = self.try_receive(message, pressure) {
                self.report_unread(message);
                return Ok(len as usize);
            }
        }
        self.receive_any(socket, message, timeout, pressure)
    }

    /// Returns when there may be more than `ahead` bytes to read, or when reading may be over.
    #[inline(always)]
    fn wait_for_bytes(&self, socket: &Socket, timeout: &mut Timeout, ahead: u32) -> Result {
        if self.sock.busy_poll_microseconds() != 0 && self.poll_for_bytes(timeout, ahead) {
            return Ok(());
        }
        let sleeper = &self.state.sleepers().reader;
        sleeper.sleep_unless(
            socket,
            timeout,
            #[inline(always)]
            || {
                let mut guard = self.state.lock();
                let (state, other) = guard.both();
                state.reader_sleeps = true;
                hooks::before_sleep(state, other);
                self.has_more(state, ahead)
            },
        )
    }

    /// Spins for as long as `SO_BUSY_POLL` asks, and returns whether the wait is over.
    #[inline(never)]
    fn poll_for_bytes(&self, timeout: &Timeout, ahead: u32) -> bool {
        let poller = self.state.lock().transport.poller();
        timeout.spin(self.sock.busy_poll_microseconds(), || {
            poller.poll();
            self.has_more(&self.state.lock(), ahead)
        })
    }

    #[inline(always)]
    fn has_more(&self, state: &State, ahead: u32) -> bool {
        state.flow.inbound.unread() > ahead
            || state.flow.reading_is_over()
            || (state.flow.is_returning() && self.has_returned())
    }

    /// The general path, which copies outside the spinlock.
    #[inline]
    fn receive_any(
        self: &Arc<Self>,
        socket: &Socket,
        message: &mut Incoming<'_>,
        mut timeout: Timeout,
        pressure: &mut BufferPressure,
    ) -> Result<usize> {
        let mut call = self.start_call(message);
        let result = self.copy_and_wait(socket, message, &mut timeout, &mut call);
        *pressure = call.pressure;
        if result == Err(MOVED) {
            if message.peek() {
                self.sock
                    .move_peek_offset((call.copied as i32).wrapping_neg());
            }
            message.leave_to_tcp(call.copied);
            return Err(MOVED);
        }
        // An error that follows some bytes is left for the next call to meet.
        if call.copied == 0 {
            result?;
        }
        self.report_unread(message);
        Ok(call.copied as usize)
    }

    #[inline(always)]
    fn start_call(&self, message: &Incoming<'_>) -> Call {
        let target = if message.is_splice() {
            1
        } else {
            self.target(message)
        };
        let ahead = if message.peek() {
            self.sock.peek_offset()
        } else {
            0
        };
        Call {
            copied: 0,
            left: message.left(),
            target,
            ahead,
            pressure: BufferPressure::default(),
        }
    }

    #[inline(always)]
    fn copy_and_wait(
        self: &Arc<Self>,
        socket: &Socket,
        message: &mut Incoming<'_>,
        timeout: &mut Timeout,
        call: &mut Call,
    ) -> Result {
        loop {
            let is_over = self.receiving.with(|| self.copy_available(message, call))?;
            if message.peek() && call.left != 0 {
                self.note_short_peek(call, is_over);
            }
            if is_over {
                return Ok(());
            }
            self.wait_for_bytes(socket, timeout, call.ahead)?;
        }
    }

    /// Asks for a larger buffer, since a peek frees no room for the bytes that it still wants.
    fn note_short_peek(self: &Arc<Self>, call: &Call, is_over: bool) {
        let asked = call.ahead.saturating_add(call.left);
        let mut wanted = asked.min(self.sock.receive_buffer());
        if !is_over {
            let missing = call.target.saturating_sub(call.copied);
            wanted = wanted.max(call.ahead.saturating_add(missing));
        }
        self.update(|state, effects| {
            state.reader_sleeps |= !is_over;
            state.sizing.peeked = state.sizing.peeked.max(wanted);
            effects.queue_work |= self.reader_needs_room(state);
        });
    }

    /// Adds the control message that `TCP_INQ` asks for.
    #[inline(always)]
    fn report_unread(&self, message: &mut Incoming<'_>) {
        if message.asks_for_unread(&self.sock) {
            let unread = {
                let flow = &self.state.lock().flow;
                // The end of the stream counts as a byte, since the program needs a call to see it.
                flow.inbound.unread().max(flow.peer_ended().into())
            };
            message.report_unread(&self.sock, unread);
        }
    }

    /// Copies the bytes that have arrived, and returns whether the call is over. The caller holds
    /// the copy lock.
    #[inline]
    fn copy_available(
        self: &Arc<Self>,
        message: &mut Incoming<'_>,
        call: &mut Call,
    ) -> Result<bool> {
        loop {
            let (source, len) = match self.plan_copy(message, call)? {
                Next::Copy { source, len } => (source, len),
                Next::Return => return Ok(true),
                Next::Wait => return Ok(false),
            };
            let taken = match source {
                Source::Pages(pages, pieces) => {
                    message.put(&pages, pieces, self.kind.lends_pages())?
                }
                Source::Byte(byte) => message.put_byte(byte).map(|()| len)?,
                Source::Nowhere => len,
            };
            call.copied = call.copied.wrapping_add(taken);
            call.left = call.left.wrapping_sub(taken);
            let has_more = self.finish_copy(message, taken);
            if call.left == 0 || taken < len || (!has_more && call.copied >= call.target) {
                return Ok(true);
            }
        }
    }

    /// Decides under the lock what the call does next, and steps over an urgent byte.
    #[inline(always)]
    fn plan_copy(&self, message: &Incoming<'_>, call: &mut Call) -> Result<Next> {
        let inline = || self.sock.urgent_is_inline();
        let state = &mut *self.state.lock();
        if state.flow.is_returning() && self.has_returned() {
            return Err(MOVED);
        }
        let reading = state.flow.inbound.reading(call.ahead, call.left, inline);
        let unread = state.flow.inbound.unread();
        if call.copied == 0 {
            call.pressure = pressure_on(&state.flow.inbound, call.left);
        }
        // As on TCP, a call that has copied bytes stops at the urgent mark.
        if (reading.at_mark && call.copied != 0) || (call.left == 0 && unread > call.ahead) {
            return Ok(Next::Return);
        }
        // A splice never passes the mark.
        if reading.at_mark && message.is_splice() {
            if self.is_over(state, call)? || !message.nonblocking() {
                return Ok(Next::Return);
            }
            return Err(EAGAIN);
        }
        if reading.span.len == 0 && reading.skipped == 0 {
            if self.is_over(state, call)? {
                return Ok(Next::Return);
            }
            return Ok(Next::Wait);
        }
        let ahead = call.ahead.saturating_add(reading.skipped);
        let (source, len) = if message.discard() {
            (Source::Nowhere, reading.span.len)
        } else {
            state.find_source(&reading, ahead)?
        };
        if message.peek() {
            call.ahead = ahead.saturating_add(len);
        } else if reading.skipped != 0 {
            state.flow.inbound.skip_urgent();
        }
        if message.is_splice() {
            state.received_chunks().note_splice();
        }
        Ok(Next::Copy { source, len })
    }

    /// Accounts for `len` copied bytes, and returns whether more may be there to copy.
    #[inline(always)]
    fn finish_copy(self: &Arc<Self>, message: &Incoming<'_>, len: u32) -> bool {
        if message.peek() {
            self.sock.move_peek_offset(len as i32);
            return true;
        }
        if !message.is_splice() {
            self.sock.move_peek_offset((len as i32).wrapping_neg());
        }
        self.update(|state, _| {
            let inline = || self.sock.urgent_is_inline();
            state.flow.inbound.consume(len, inline);
            self.note_read(state, len);
            if state.spill.len() != 0 {
                state.trim_spill();
            }
            state.flow.inbound.unread() != 0
        })
    }

    /// Fits the connection's memory to a reader that has consumed `len` bytes.
    #[inline(never)]
    fn note_read(self: &Arc<Self>, state: &mut State, len: u32) {
        self.grow_receive_buffer(state, len);
        self.note_reader_moved(state);
        hooks::after_read(self, state);
    }

    /// Whether a call that finds nothing to read returns or fails, and doesn't wait.
    #[inline]
    fn is_over(&self, state: &State, call: &Call) -> Result<bool> {
        if !state.closing.owns_error {
            // Another thread has disconnected the socket during this call.
            return Err(EPIPE);
        }
        if call.copied == 0 && state.flow.is_broken() && !state.flow.peer_ended() {
            // A writer may have taken the error, and lost bytes must not look like the stream's
            // end.
            let is_cut = state.reason != Reason::NONE;
            let error = self.sock.take_error().or(is_cut.then_some(ECONNABORTED));
            return error.map_or(Ok(true), Err);
        }
        Ok(call.copied >= call.target || state.flow.reading_is_over())
    }

    /// Receives for `MSG_OOB`. The copy lock keeps a return from copying the byte meanwhile.
    #[cold]
    #[inline(never)]
    fn receive_urgent(&self, message: &mut Incoming<'_>) -> Result<usize> {
        self.receiving.with(|| self.take_urgent(message))
    }

    fn take_urgent(&self, message: &mut Incoming<'_>) -> Result<usize> {
        let mut state = self.state.lock();
        let flow = &mut state.flow;
        match flow.inbound.urgent() {
            _ if self.has_returned() => Err(MOVED),
            _ if self.sock.urgent_is_inline() => Err(EINVAL),
            UrgentByte::None => Err(EINVAL),
            _ if flow.is_broken() && !flow.peer_ended() => Err(ENOTCONN),
            UrgentByte::Announced if flow.reading_is_over() => Ok(0),
            UrgentByte::Announced => Err(EAGAIN),
            UrgentByte::Waiting(byte) => {
                if !message.peek() {
                    flow.inbound.take_urgent();
                }
                drop(state);
                message.put_urgent(byte)
            }
        }
    }
}

impl State {
    /// Finds the first bytes of `reading`, which follow `ahead` unread ones, and counts them.
    #[inline(always)]
    pub(super) fn find_source(&self, reading: &Reading, ahead: u32) -> Result<(Source, u32)> {
        let span = reading.span;
        if let Some(byte) = reading.kept {
            return Ok((Source::Byte(byte), span.len));
        }
        if span.len == 0 {
            return Ok((Source::Nowhere, 0));
        }
        let before = self.flow.inbound.consumed().wrapping_add(ahead.into());
        let place = match reading.in_spill {
            Some(back) => self.find_in_spill(back, span.len),
            None if reading.in_old_ring => self.transport.find_in_old_ring(span),
            None => self.transport.find(before, span),
        };
        // The bytes are missing only if a disconnect has freed them.
        let (pages, pieces, len) = place.ok_or(EPIPE)?;
        Ok((Source::Pages(pages.clone(), pieces), len))
    }
}
