// SPDX-License-Identifier: GPL-2.0

//! The urgent mark and the urgent byte, which a reader sees as it would on TCP. RFC 7609 has the
//! flows in sections 4.7.5 and 4.7.6.

use super::{Arrival, Inbound};
use crate::cdc::message::{flag, Message};

/// What `recv` with `MSG_OOB` would find.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UrgentByte {
    /// There is no urgent byte to read.
    #[default]
    None,
    /// The peer has announced an urgent byte, which has yet to arrive.
    Announced,
    /// This urgent byte waits to be read.
    Waiting(u8),
}

impl Inbound {
    /// Acts on a message's update request and urgent flags. `raised` has the flags that are new.
    #[cold]
    pub(super) fn apply_flags(
        &mut self,
        message: &Message,
        raised: u16,
        arrival: &mut Arrival,
        inline: impl Fn() -> bool,
    ) {
        // In SMC-D a message can be read twice, so a request counts when it's new or brings data.
        self.update_due |= raised & flag::UPDATE_REQUESTED != 0
            || (arrival.span.len != 0 && message.has(flag::UPDATE_REQUESTED));

        if message.has(flag::URGENT_PRESENT) {
            let mark = self.produced.total.wrapping_sub(1);
            if self.unread() != 0 && self.mark != Some(mark) {
                arrival.signal = self.urgent != UrgentByte::Announced;
                arrival.urgent_offset = Some(
                    self.produced
                        .rewound(1, self.wrap_size)
                        .span(1, self.size)
                        .offset,
                );
                self.forget_mark(inline());
                self.mark = Some(mark);
                self.release(&inline);
            }
        } else if raised & flag::URGENT_PENDING != 0 {
            arrival.signal = true;
            self.forget_mark(inline());
            self.urgent = UrgentByte::Announced;
        }
    }

    /// Drops the urgent mark. As in TCP, the older urgent byte becomes ordinary data unless the
    /// reader is right at it.
    fn forget_mark(&mut self, inline: bool) {
        if self.at_mark() && !inline {
            self.consumed = self.consumed.advanced(1, self.wrap_size);
            self.skipped = self.skipped.wrapping_add(1);
        }
        self.mark = None;
        self.release(|| inline);
    }

    /// Releases the consumed bytes to the peer, and also an out-of-band urgent byte that is next.
    #[inline]
    pub(super) fn release(&mut self, inline: impl Fn() -> bool) {
        // A sender may wait until its urgent byte is consumed, and the program may never read on.
        let aside = self.at_mark() && !inline();
        let released = self.consumed.advanced(aside.into(), self.wrap_size);
        if released.total > self.released.total {
            self.released = released;
            self.kept_byte = self.marked_byte;
            self.update_due |= aside;
            self.drop_old_ring_if_read();
        }
    }

    /// Consumes the out-of-band urgent byte that is next, as a read steps over it.
    pub fn skip_urgent(&mut self) {
        self.skipped = self.skipped.wrapping_add(1);
        self.consume(1, || false);
    }

    /// Returns how many urgent bytes have been consumed without being read in band.
    pub fn skipped(&self) -> u32 {
        self.skipped
    }

    /// Stores the urgent byte, which the caller has read at `Arrival::urgent_offset`.
    pub fn keep_urgent(&mut self, byte: u8) {
        self.urgent = UrgentByte::Waiting(byte);
        self.marked_byte = byte;
        if self.at_mark() {
            self.kept_byte = byte;
        }
    }

    /// Whether the next byte to read is in `kept_byte`, and no longer in the ring.
    #[inline]
    pub(super) fn has_kept_byte(&self) -> bool {
        self.has_released_unread() && !self.spilled.contains(&self.consumed.total)
    }

    /// Returns what `recv` with `MSG_OOB` would find.
    pub fn urgent(&self) -> UrgentByte {
        self.urgent
    }

    /// Records that the program has read the urgent byte out of band. The mark stays.
    pub fn take_urgent(&mut self) {
        self.urgent = UrgentByte::None;
    }

    /// Whether the next byte to read is the urgent byte, as `SIOCATMARK` reports.
    #[inline]
    pub fn at_mark(&self) -> bool {
        self.mark == Some(self.consumed.total)
    }

    /// Returns how far the urgent byte is ahead of the reader. After a reset it may lie beyond the
    /// unread bytes.
    pub fn before_mark(&self) -> Option<u32> {
        let before = self.mark?.checked_sub(self.consumed.total)?;
        u32::try_from(before).ok()
    }

    /// Returns the count that `FIONREAD` reports.
    pub fn unread_before_mark(&self, inline: bool) -> u32 {
        match self.mark {
            Some(mark) if !inline => self
                .unread()
                .min(mark.wrapping_sub(self.consumed.total) as u32),
            _ => self.unread(),
        }
    }
}
