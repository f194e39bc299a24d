// SPDX-License-Identifier: GPL-2.0

//! A connection's CDC messages: when ours are sent, and what the peer's change.

use super::{Connection, Effects, State};
use crate::{
    budget,
    cdc::{Message, Span},
    clc::Reason,
    core::transport::Sent,
    sys::{self, errno::EPROTO, net::poll},
};

impl Connection {
    /// Sends bytes and messages until none is due, or the transport is full.
    #[inline(always)]
    pub(super) fn transmit_pending(&self, state: &mut State, effects: &mut Effects) {
        if !state.has_nothing_to_send() && !state.flow.is_final() {
            self.transmit(state, effects);
        }
    }

    fn transmit(&self, state: &mut State, effects: &mut Effects) {
        loop {
            let State {
                flow,
                queue,
                cork,
                transport,
                ..
            } = state;
            let can_wait = cork.may_hold(transport) && flow.can_hold_back();
            let ready = if flow.can_produce() {
                flow.outbound.unsent().min(flow.outbound.room())
            } else {
                0
            };
            if (ready == 0 || can_wait) && !flow.owes_message(can_wait) {
                return;
            }
            // Corked bytes stay back. Autocorked ones go with a message that is sent anyway.
            let limit = if can_wait && cork.is_explicit() {
                0
            } else {
                ready
            };
            match transport.transmit(flow, queue, limit) {
                Ok(Sent::Released(len)) => self.release_queued(state, len),
                Ok(Sent::Posted) => {}
                Ok(Sent::Blocked) => return,
                Err(_) => return self.fail_transport(state, effects),
            }
            if state.has_nothing_to_send() {
                return;
            }
        }
    }

    /// Takes the oldest `len` bytes off the send queue, since the peer has them.
    pub(in crate::core) fn release_queued(&self, state: &mut State, len: u32) {
        self.release_queued_and_keep(state, len, false);
    }

    /// Takes bytes off the send queue as `release_queued` does, and `keeps` their chunks if asked.
    #[inline(always)]
    pub(in crate::core) fn release_queued_and_keep(
        &self,
        state: &mut State,
        len: u32,
        keeps: bool,
    ) {
        state.queue.release_and_keep(len, keeps);
        if state.waits_for_memory && self.kind.writer_holds_unsent() {
            state.waits_for_memory = state.queue.len() >= budget::LEAST_QUEUE;
        }
        state.progress_at = sys::now();
    }

    /// Applies a CDC message from the peer. An impossible cursor breaks the stream.
    #[inline(always)]
    pub(in crate::core) fn apply(
        &self,
        state: &mut State,
        effects: &mut Effects,
        message: &Message,
    ) {
        // The first copy loses most of its branches to this condition.
        if state.flow.stays_plain_with(message) {
            self.apply_inline(state, effects, message);
        } else {
            self.apply_apart(state, effects, message);
        }
    }

    #[inline(never)]
    fn apply_apart(&self, state: &mut State, effects: &mut Effects, message: &Message) {
        self.apply_inline(state, effects, message);
    }

    #[inline(always)]
    fn apply_inline(&self, state: &mut State, effects: &mut Effects, message: &Message) {
        let inline = || self.sock.urgent_is_inline();
        let before = state.flow.inbound.received();
        let Ok(changes) = state.flow.receive(message, inline) else {
            return self.fail_for(state, effects, Reason::BAD_CURSOR, EPROTO);
        };
        state.transport.note_changes(&changes);
        state.waits_for_memory = false;
        let arrival = changes.arrival;
        if arrival.span.len != 0 {
            self.note_arrival(state, effects);
        }
        if let Some(offset) = arrival.urgent_offset {
            let end = before.wrapping_add(arrival.span.len.into());
            Self::keep_urgent_byte(state, effects, end.wrapping_sub(1), offset);
        }
        effects.sigurg |= arrival.signal;
        if changes.ended {
            effects.state_change = Some(if state.flow.writing_is_over() {
                poll::HUP
            } else {
                poll::IN
            });
        }
        if let Some(reset) = changes.reset {
            self.handle_reset(state, effects, reset);
        }
        if changes.returns {
            self.follow_peer(state, effects);
        }
    }

    #[inline(always)]
    fn note_arrival(&self, state: &mut State, effects: &mut Effects) {
        let inline = || self.sock.urgent_is_inline();
        let inbound = &state.flow.inbound;
        if core::mem::take(&mut state.reader_sleeps)
            || inbound.is_readable(self.sock.low_water(), inline)
        {
            effects.events |= poll::IN;
        }
        if inbound.is_full() {
            self.note_full(state, effects);
        }
    }

    /// Saves the urgent byte, which is at `offset` of the ring after `before` bytes of the stream
    /// (RFC 7609, section 4.7.5).
    #[cold]
    fn keep_urgent_byte(state: &mut State, effects: &mut Effects, before: u64, offset: u32) {
        let span = Span {
            offset,
            len: 1,
            before_wrap: 1,
        };
        let Some((pages, [(offset, _), _], _)) = state.transport.find(before, span) else {
            return;
        };
        if let Ok([byte]) = pages.read(offset) {
            state.flow.inbound.keep_urgent(byte);
            effects.events |= poll::PRI;
        }
    }
}
