// SPDX-License-Identifier: GPL-2.0

//! The sending direction of a return: the marker, and the bytes that may not have been delivered.

use super::Handover;
use crate::{
    cdc::Marker,
    core::{
        connection::{Connection, State},
        transport::hooks,
    },
    sys::{errno::ECONNRESET, invariant, Pages},
};
use kernel::{prelude::*, sync::Arc};

/// Some bytes of the send queue, with a reference to their pages.
struct Piece {
    pages: Pages,
    offset: u32,
    len: u32,
}

/// What has left the send queue, and has yet to be taken by TCP.
pub struct Backlog {
    marker: [u8; Marker::SIZE],
    /// How many bytes of the marker need no more sending.
    marker_sent: usize,
    pieces: KVVec<Piece>,
    /// The index of the first piece that has bytes left.
    next: usize,
    /// How many bytes precede an urgent one.
    before_urgent: Option<u32>,
}

impl Backlog {
    /// Takes the send queue's bytes, for whose pieces `pieces` must have room.
    fn take(state: &mut State, other: &mut State, mut pieces: KVVec<Piece>) -> Result<Self> {
        let len = state.queue.len();
        for (pages, offset, len) in hooks::unsent_chunks(state, other).last(len)? {
            let pages = pages.clone();
            let piece = Piece { pages, offset, len };
            pieces.push_within_capacity(piece).map_err(|_| ERANGE)?;
        }
        state.queue.release(len);
        let outbound = &state.flow.outbound;
        let start = invariant::sub(outbound.written(), len.into());
        let urgent_end = outbound.unconfirmed_urgent();
        let before_urgent = urgent_end.and_then(|end| end.checked_sub(start)?.checked_sub(1));
        Ok(Self {
            marker: Marker::Resume(start).encode(),
            marker_sent: 0,
            pieces,
            next: 0,
            before_urgent: before_urgent.map(|it| it as u32),
        })
    }
}

impl Connection {
    /// Gives TCP the marker and the backlog. Fails if memory is short, and goes on from there when
    /// it is called again. Sleeps.
    pub(super) fn send_backlog(self: &Arc<Self>, handover: &mut Handover) -> Result {
        handover.machine.hurry();
        if handover.backlog.is_none() {
            handover.backlog = self.take_backlog()?;
        }
        let Some(backlog) = &mut handover.backlog else {
            return Ok(());
        };
        match self.push_backlog(backlog) {
            Err(EAGAIN) => return Err(EAGAIN),
            // TCP has ended, and the next step finds out how.
            Ok(()) | Err(_) => handover.machine.sent(),
        }
        handover.backlog = None;
        Ok(())
    }

    /// Empties the send queue. Breaks the stream and returns `None` if a local reader has closed,
    /// and has freed the bytes.
    fn take_backlog(self: &Arc<Self>) -> Result<Option<Backlog>> {
        let mut guard = self.state.lock();
        let (state, other) = guard.both();
        let len = state.queue.len();
        let count = hooks::unsent_chunks(state, other)
            .last(len)
            .map_or(0, Iterator::count);
        drop(guard);
        // The queue can only shrink meanwhile.
        let pieces = KVVec::with_capacity(count, GFP_KERNEL)?;
        let (len, mut backlog) = self.update_both(|state, other, effects| {
            let len = state.queue.len();
            let backlog = Backlog::take(state, other, pieces).ok();
            if backlog.is_none() {
                self.fail(state, effects, Some(ECONNRESET));
            }
            state.returning.has_sent_marker = self.kind.can_lose_messages();
            (len, backlog)
        });
        if let Some(backlog) = &mut backlog {
            self.sock.uncount_sent(len);
            if !self.kind.can_lose_messages() {
                backlog.marker_sent = Marker::SIZE;
            }
        }
        Ok(backlog)
    }

    fn push_backlog(&self, backlog: &mut Backlog) -> Result {
        while let Some(rest @ [_, ..]) = backlog.marker.get(backlog.marker_sent..) {
            let sent = self.sock.force_send(rest)?;
            backlog.marker_sent = invariant::add(backlog.marker_sent, sent as usize);
        }
        while let Some(piece) = backlog.pieces.get_mut(backlog.next) {
            // The urgent byte goes alone, since TCP marks the last byte that it takes.
            let (len, is_urgent) = match backlog.before_urgent {
                Some(0) => (1, true),
                before => (piece.len.min(before.unwrap_or(u32::MAX)), false),
            };
            let sent = self
                .sock
                .force_send_from(&piece.pages, piece.offset, len, is_urgent)?;
            backlog.before_urgent = backlog.before_urgent.and_then(|it| it.checked_sub(sent));
            piece.offset = invariant::add(piece.offset, sent);
            piece.len = invariant::sub(piece.len, sent);
            if piece.len == 0 {
                backlog.next = invariant::add(backlog.next, 1);
            }
        }
        Ok(())
    }
}
