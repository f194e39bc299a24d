// SPDX-License-Identifier: GPL-2.0

//! The reader's side of the ring: which bytes to copy next, and consuming them.
//!
//! Unread bytes may be in the spill, to which the oldest are copied to make room, in a ring that
//! has been replaced, or in the present ring.

use super::{Inbound, OldRing, UrgentByte};
use crate::cdc::cursor::{Position, Span};

/// The next step of a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// The reader is at the urgent mark, which no single call reads across.
    pub at_mark: bool,
    /// This is 1 if the urgent byte before `span` is skipped, and 0 otherwise.
    pub skipped: u32,
    /// The value of the one byte in `span`, if the peer may have overwritten it in the ring.
    pub kept: Option<u8>,
    /// The bytes to copy.
    pub span: Span,
    /// `span` is in the old ring, which the present one has replaced.
    pub in_old_ring: bool,
    /// If the bytes have been spilled, how far before the end of the spill they start.
    pub in_spill: Option<u32>,
}

impl Inbound {
    /// A quicker [`Inbound::is_readable`], for a stream that has had no urgent data.
    #[inline(always)]
    pub fn reaches_low_water(&self, low_water: u32) -> bool {
        self.unread() >= low_water || (self.under_pressure && self.unread() != 0)
    }

    /// Makes any byte count as enough to read until the peer is told of room, as TCP does under
    /// memory pressure.
    pub fn set_under_pressure(&mut self) {
        self.under_pressure = true;
    }

    /// Whether the unread bytes reach the low-water mark. An out-of-band byte that is next doesn't
    /// count.
    #[inline]
    pub fn is_readable(&self, low_water: u32, inline: impl Fn() -> bool) -> bool {
        let hidden = u32::from(self.at_mark() && !inline());
        self.unread().saturating_sub(hidden) >= if self.under_pressure { 1 } else { low_water }
    }

    /// Returns up to `len` of the next bytes. Returns `None` if an urgent mark, a spill or an old
    /// ring calls for [`Inbound::reading`].
    #[inline]
    pub fn unmarked(&self, len: u32) -> Option<Span> {
        (self.mark.is_none() && !self.has_released_unread() && self.old_ring.is_none())
            .then(|| self.consumed.span(len.min(self.unread()), self.size))
    }

    /// Plans to read up to `len` bytes, starting `ahead` bytes into what is unread.
    #[inline]
    pub fn reading(&self, ahead: u32, len: u32, inline: impl Fn() -> bool) -> Reading {
        let to_mark = self
            .mark
            .and_then(|mark| mark.checked_sub(self.consumed.total.wrapping_add(ahead.into())));
        let at_mark = to_mark == Some(0);
        let skipped = u32::from(at_mark && self.unread() > ahead && !inline());
        let ahead = ahead.saturating_add(skipped);
        let mut len = len.min(self.unread().saturating_sub(ahead)).min(self.size);
        let kept = (ahead == 0 && len != 0 && self.has_kept_byte()).then_some(self.kept_byte);
        if kept.is_some() {
            len = 1;
        }
        if let Some(to_mark @ 1..) = to_mark {
            len = len.min(to_mark as u32);
        }
        let first = self.consumed.total.wrapping_add(ahead.into());
        let in_spill = self.spilled.contains(&first);
        let in_spill = in_spill.then(|| self.spilled.end.wrapping_sub(first) as u32);
        let into_ring = first.saturating_sub(self.released.total) as u32;
        let start = self
            .released
            .advanced(into_ring.min(self.size), self.wrap_size);
        let (span, in_old_ring) = match in_spill {
            Some(back) => (Position::default().span(len.min(back), self.size), false),
            None => self.place(start, len),
        };
        Reading {
            at_mark,
            skipped,
            kept,
            span,
            in_old_ring,
            in_spill,
        }
    }

    /// Returns where up to `len` bytes from `start` lie, and whether that is in the old ring.
    #[inline]
    fn place(&self, start: Position, len: u32) -> (Span, bool) {
        match self.old_ring.filter(|old_ring| start.total < old_ring.end) {
            Some(OldRing { size, end }) => {
                let len = len.min(end.wrapping_sub(start.total) as u32);
                (start.span(len, size), true)
            }
            None => (start.span(len, self.size), false),
        }
    }

    /// Consumes the first `len` of the bytes that [`Inbound::unmarked`] gave.
    #[inline(always)]
    pub fn consume_unmarked(&mut self, len: u32) {
        self.consumed = self.consumed.advanced(len, self.wrap_size);
        self.released = self.consumed;
        self.check_window_update();
    }

    /// Consumes `len` bytes, which must not be more than the ring's size.
    #[inline]
    pub fn consume(&mut self, len: u32, inline: impl Fn() -> bool) {
        self.consumed = self
            .consumed
            .advanced(len.min(self.unread()), self.wrap_size);
        match self.mark {
            None if self.has_released_unread() => {}
            None => self.released = self.consumed,
            Some(mark) => {
                if mark < self.consumed.total {
                    self.mark = None;
                    self.urgent = UrgentByte::None;
                    self.update_due = true;
                }
                self.release(inline);
            }
        }
        self.drop_old_ring_if_read();
        self.check_window_update();
    }

    /// Returns up to `len` of the oldest bytes in the ring, and whether they are in the old ring.
    pub fn oldest(&self, len: u32) -> (Span, bool) {
        self.place(self.released, len.min(self.unreleased()))
    }

    /// Records that the first `len` bytes from [`Inbound::oldest`] have been copied to the end of
    /// the spill, which releases their room.
    pub fn spill(&mut self, len: u32) {
        if self.spilled.end != self.released.total {
            self.spilled.start = self.released.total;
        }
        self.released = self.released.advanced(len, self.wrap_size);
        self.spilled.end = self.released.total;
        self.update_due = true;
        self.drop_old_ring_if_read();
    }

    /// Returns how many of the spilled bytes are unread.
    #[inline]
    pub fn spilled(&self) -> u32 {
        let start = self.spilled.start.max(self.consumed.total);
        self.spilled.end.saturating_sub(start) as u32
    }
}
