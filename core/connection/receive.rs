// SPDX-License-Identifier: GPL-2.0

//! Giving a program the bytes in our ring.

use super::{trickle, Connection, State, SHORT_COPY};
use crate::{
    cdc::{Inbound, UrgentByte},
    clc::Reason,
    core::{stats::Strain, transport::LinkPoller},
    sys::{
        errno::{ECONNABORTED, ENOTCONN},
        net::{Incoming, Patience, Socket},
    },
};
use kernel::{prelude::*, sync::Arc};

/// One call's progress.
struct Call {
    copied: u32,
    left: u32,
    /// The call doesn't return with less, unless something stops it.
    target: u32,
    /// How far into the unread bytes a peek has come.
    ahead: u32,
    strain: Strain,
}

#[inline(always)]
fn strain_of(inbound: &Inbound, wanted: u32) -> Strain {
    Strain {
        too_small: wanted < inbound.unread(),
        full: inbound.unread() >= inbound.size(),
        ..Strain::default()
    }
}

/// What came of looking for a few bytes under one hold of the lock.
pub enum Glance {
    Took(u32),
    /// Nothing has arrived, and nothing has happened that would end the call.
    Empty,
    /// It takes more than that.
    Undecided,
}

impl Connection {
    /// The least that the call returns with, unless something stops it.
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

    /// Copies a few bytes, if they end the call. Never sleeps.
    #[inline(always)]
    pub fn glance(self: &Arc<Self>, message: &mut Incoming<'_>, strain: &mut Strain) -> Glance {
        if !message.is_plain() {
            return Glance::Undecided;
        }
        let mut held = self.state.lock();
        let State { flow, inbox, .. } = &mut *held;
        if flow.inbound.unread() == 0 && flow.is_plain() {
            return Glance::Empty;
        }
        let Some(span) = flow.inbound.unmarked(message.left()) else {
            return Glance::Undecided;
        };
        *strain = strain_of(&flow.inbound, message.left());
        let copied = (self.target(message)..=SHORT_COPY).contains(&span.len)
            && self.receiving.is_free()
            && matches!(
                inbox.find(flow.inbound.consumed(), span),
                Some((pages, pieces, len)) if len == span.len && message.try_copy_from(pages, pieces)
            );
        if !copied {
            return Glance::Undecided;
        }
        flow.inbound.consume_unmarked(span.len);
        inbox.keep_unread(&flow.inbound, false);
        self.sock.move_peek_offset((span.len as i32).wrapping_neg());
        let owes_update = flow.inbound.owes_update() | held.holds_up_peer;
        drop(held);
        if owes_update {
            self.resume();
        }
        Glance::Took(span.len)
    }

    /// Goes on from what a `glance` has `seen`, if there was one.
    #[inline]
    pub fn receive(
        self: &Arc<Self>,
        socket: &Socket,
        message: &mut Incoming<'_>,
        mut seen: Option<Glance>,
        mut patience: Patience,
        strain: &mut Strain,
    ) -> Result<usize> {
        loop {
            match seen.take().unwrap_or_else(|| self.glance(message, strain)) {
                Glance::Took(len) => {
                    self.report_unread(message);
                    return Ok(len as usize);
                }
                Glance::Empty => self.await_bytes(socket, &mut patience, 0)?,
                Glance::Undecided if message.urgent() => return self.receive_urgent(message),
                Glance::Undecided => {
                    return self.receive_in_turn(socket, message, patience, strain)
                }
            }
        }
    }

    /// Returns when there may be more than `ahead` bytes to read, or an end to the reading.
    #[inline]
    fn await_bytes(&self, socket: &Socket, patience: &mut Patience, ahead: u32) -> Result {
        let has_more =
            |state: &State| state.flow.inbound.unread() > ahead || state.flow.reading_is_over();
        if let microseconds @ 1.. = self.sock.busy_poll_microseconds() {
            let poller = self.poller();
            let look = || {
                poller.iter().for_each(LinkPoller::busy_poll);
                has_more(&self.state.lock())
            };
            if patience.spin(microseconds, look) {
                return Ok(());
            }
        }
        let mut naps = false;
        socket.sleep_unless(patience, || {
            let state = &mut *self.state.lock();
            let allows_delay = |peer: &Arc<Self>| !peer.sock.has_no_delay();
            naps = !has_more(state)
                && state.trickle.suggests_nap()
                && state.peer.as_ref().is_some_and(allows_delay);
            state.reader_sleeps |= !naps;
            naps || has_more(state)
        })?;
        if naps {
            patience.nap(trickle::NAP_MICROSECONDS)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn receive_in_turn(
        self: &Arc<Self>,
        socket: &Socket,
        message: &mut Incoming<'_>,
        mut patience: Patience,
        strain: &mut Strain,
    ) -> Result<usize> {
        let (left, target) = (
            message.left(),
            if message.is_splice() {
                1
            } else {
                self.target(message)
            },
        );
        let ahead = if message.peek() {
            self.sock.peek_offset()
        } else {
            0
        };
        let mut call = Call {
            copied: 0,
            left,
            target,
            ahead,
            strain: Strain::default(),
        };
        let result = loop {
            let slept = self
                .receiving
                .take(|| self.receive_without_sleeping(message, &mut call))
                .and_then(|done| {
                    if !done && call.ahead != 0 {
                        self.update(|state, _| state.reader_sleeps = true);
                    }
                    (!done)
                        .then(|| self.await_bytes(socket, &mut patience, call.ahead))
                        .transpose()
                });
            if !matches!(slept, Ok(Some(()))) {
                break slept;
            }
        };
        *strain = call.strain;
        if call.copied == 0 {
            result?;
        }
        self.report_unread(message);
        Ok(call.copied as usize)
    }

    #[inline(always)]
    fn report_unread(&self, message: &mut Incoming<'_>) {
        if message.asks_for_unread(&self.sock) {
            let unread = {
                let flow = &self.state.lock().flow;
                // At the end of the stream one more call is needed, to see it.
                flow.inbound.unread().max(flow.peer_ended().into())
            };
            message.report_unread(&self.sock, unread);
        }
    }

    /// Copies what is there, and returns whether the call is over.
    #[inline]
    fn receive_without_sleeping(
        self: &Arc<Self>,
        message: &mut Incoming<'_>,
        call: &mut Call,
    ) -> Result<bool> {
        let inline = || self.sock.urgent_is_inline();
        loop {
            let mut state = self.state.lock();
            let reading = state.flow.inbound.reading(call.ahead, call.left, inline);
            let (mut len, unread) = (reading.span.len, state.flow.inbound.unread());
            if call.copied == 0 {
                call.strain = strain_of(&state.flow.inbound, call.left);
            }
            if (reading.at_mark && call.copied != 0) || (call.left == 0 && unread > call.ahead) {
                return Ok(true);
            }
            if reading.at_mark && message.is_splice() {
                let stops = self.is_over(&state, call)? || !message.nonblocking();
                return stops.then_some(true).ok_or(EAGAIN);
            }
            if len == 0 && reading.skipped == 0 {
                return self.is_over(&state, call);
            }
            let ahead = call.ahead.saturating_add(reading.skipped);
            let before = state.flow.inbound.consumed().wrapping_add(ahead.into());
            let mut source = None;
            if len != 0 && reading.kept.is_none() && !message.discard() {
                let place = match reading.in_former {
                    true => state.rings.find_in_former(reading.span),
                    false => state.inbox.find(before, reading.span),
                };
                // Only a disconnect empties the inbox.
                let (pages, pieces, found) = place.ok_or(EPIPE)?;
                (source, len) = (Some((pages.clone(), pieces)), found);
            }
            if message.peek() {
                call.ahead = call
                    .ahead
                    .saturating_add(reading.skipped)
                    .saturating_add(len);
            } else if reading.skipped != 0 {
                state.flow.inbound.consume(reading.skipped, inline);
            }
            drop(state);

            match (source, reading.kept) {
                (Some((pages, pieces)), _) => message.copy_from(&pages, pieces)?,
                (None, Some(byte)) if !message.discard() => message.put_byte(byte)?,
                _ => {}
            }
            (call.copied, call.left) = (call.copied.wrapping_add(len), call.left.wrapping_sub(len));
            let more = if message.peek() {
                self.sock.move_peek_offset(len as i32);
                true
            } else {
                if !message.is_splice() {
                    self.sock.move_peek_offset((len as i32).wrapping_neg());
                }
                self.update(|state, _| {
                    state.flow.inbound.consume(len, inline);
                    self.recycle(state);
                    state.flow.inbound.unread() != 0
                })
            };
            if call.left == 0 || (!more && call.copied >= call.target) {
                return Ok(true);
            }
        }
    }

    /// With nothing to read: whether the call returns, or fails, rather than waits.
    #[inline]
    fn is_over(&self, state: &State, call: &Call) -> Result<bool> {
        if !state.closing.owns_error {
            // Another thread has disconnected the socket under this call.
            return Err(EPIPE);
        }
        if call.copied == 0 && state.flow.is_broken() && !state.flow.peer_ended() {
            // A writer may have taken the error, and lost bytes must not look like the end.
            let is_cut = state.reason != Reason::NONE;
            let error = self.sock.take_error().or(is_cut.then_some(ECONNABORTED));
            return error.map_or(Ok(true), Err);
        }
        Ok(call.copied >= call.target || state.flow.reading_is_over())
    }

    fn receive_urgent(&self, message: &mut Incoming<'_>) -> Result<usize> {
        let mut state = self.state.lock();
        let flow = &mut state.flow;
        match flow.inbound.urgent() {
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
