// SPDX-License-Identifier: GPL-2.0

//! The receiving direction: the ring that the peer writes and the program reads.

mod read;
mod urgent;

pub use read::Reading;
pub use urgent::UrgentByte;

use super::{
    cursor::{Position, Span},
    message::{flag, Message},
    BadCursor, Sizes,
};
use core::ops::Range;

/// What a message brought for the reader.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// The place of the new bytes in the ring.
    pub span: Span,
    /// The program gets a SIGURG.
    pub signal: bool,
    /// The offset in the ring of an urgent byte, which the caller passes to
    /// [`Inbound::keep_urgent`].
    pub urgent_offset: Option<u32>,
}

/// A ring that has been replaced, but still has unread bytes.
#[derive(Clone, Copy, Debug)]
struct OldRing {
    size: u32,
    /// The stream's length when the ring was replaced.
    end: u64,
}

/// The cursors and the urgent state of the receiving direction.
#[derive(Debug, Default)]
pub struct Inbound {
    /// The size of the present ring.
    size: u32,
    /// The offset at which cursors wrap. It is `size`, or more if either end's ring may be
    /// replaced.
    wrap_size: u32,
    /// The size that the ring has, or will grow to once the peer has filled it.
    expected_size: u32,
    /// The bounds of an elastic ring, or `None` if the ring's size is fixed.
    sizes: Option<Sizes>,
    old_ring: Option<OldRing>,
    /// A larger ring would help.
    pub(super) wants_growth: bool,
    /// Something has happened that the owner of the rings has to act on.
    pub(super) has_ring_event: bool,
    /// How far the peer has written.
    produced: Position,
    /// How far the program has read.
    consumed: Position,
    /// How far the peer may overwrite the ring. It is `consumed`, or more if bytes have been
    /// spilled or an urgent byte is kept aside.
    released: Position,
    /// The part of the stream that was last copied out of the ring, to make room for more.
    spilled: Range<u64>,
    /// No more bytes can arrive until some are read, so the low-water mark is ignored.
    under_pressure: bool,
    /// The value of `released` that the peer last received as our consumer cursor.
    announced: Position,
    /// The urgent byte's offset in the stream, until the reader has passed it.
    mark: Option<u64>,
    urgent: UrgentByte,
    /// The byte at the mark.
    marked_byte: u8,
    /// The next byte to read, while `released` is past it.
    kept_byte: u8,
    /// How many urgent bytes have been consumed without being read in band.
    skipped: u32,
    /// The flags of the peer's last message.
    peer_flags: u16,
    /// The peer has to be sent our consumer cursor.
    update_due: bool,
}

impl Inbound {
    /// Creates the state of an empty ring of `size` bytes.
    pub fn new(size: u32) -> Self {
        Self {
            size,
            wrap_size: size,
            expected_size: size,
            ..Self::default()
        }
    }

    /// Makes cursors wrap at `wrap_size`, or at the ring's size if that is more. With `sizes` the
    /// ring is elastic.
    pub(super) fn set_wrap_size(&mut self, wrap_size: u32, sizes: Option<Sizes>) {
        self.wrap_size = wrap_size.max(self.size);
        self.sizes = sizes;
        self.expected_size = sizes.map_or(self.size, |sizes| sizes.usual);
    }

    pub(super) fn sizes(&self) -> Option<&Sizes> {
        self.sizes.as_ref()
    }

    /// Records that the reader can't count on a larger ring for now.
    pub(super) fn expect_no_growth(&mut self) {
        self.expected_size = self.expected_size.min(self.size);
    }

    /// Whether a larger ring will come as soon as this one is full.
    pub fn expects_growth(&self) -> bool {
        self.expected_size > self.size
    }

    /// Lets an elastic ring grow to `usual` bytes while nobody reads, and to `most` bytes
    /// otherwise. Each must be a power of two that the wire format allows.
    pub fn set_size_limits(&mut self, usual: u32, most: u32) {
        if let Some(sizes) = &mut self.sizes {
            sizes.usual = usual.min(most);
            sizes.most = most;
            self.expected_size = self.expected_size.min(sizes.usual);
        }
    }

    /// Asks for a larger ring, if one of twice the size is still below `bytes`.
    pub fn grow_towards(&mut self, bytes: u32) {
        if self.size.saturating_mul(2) < bytes {
            self.want_growth_below(|sizes| sizes.most);
        }
    }

    /// Changes the size in place, which only a local ring can do, since it has no memory.
    pub(super) fn set_size(&mut self, size: u32) {
        // A message makes the writer use a wider window, and tells it of the room in a narrower one.
        self.update_due |= size > self.size || self.released.total != self.announced.total;
        self.size = size;
        self.expected_size = size;
    }

    /// Switches to a new ring of `size` bytes, in which the next bytes arrive.
    pub(super) fn change_ring(&mut self, size: u32) {
        let size = core::mem::replace(&mut self.size, size);
        let end = self.produced.total;
        self.old_ring = (self.released.total < end).then_some(OldRing { size, end });
        self.reset_growth();
    }

    /// Forgets that the ring was too small, and that it couldn't grow.
    pub(super) fn reset_growth(&mut self) {
        self.wants_growth = false;
        self.set_wrap_size(self.wrap_size, self.sizes);
        // The next change waits for the reader.
        if self.old_ring.is_some() {
            self.expect_no_growth();
        }
    }

    /// Whether a replaced ring still has bytes to read.
    pub fn reads_old_ring(&self) -> bool {
        self.old_ring.is_some()
    }

    /// Asks for a larger ring if this one is full and below the usual size, whatever the reader
    /// does.
    pub(super) fn check_full(&mut self) {
        if self.peer_flags & flag::WRITE_BLOCKED != 0 {
            self.want_growth_below(|sizes| sizes.usual);
        }
    }

    /// Asks for a larger ring if this one is elastic, and smaller than `limit` says.
    #[inline]
    fn want_growth_below(&mut self, limit: impl FnOnce(Sizes) -> u32) {
        if !self.wants_growth && self.sizes.is_some_and(|sizes| self.size < limit(sizes)) {
            self.wants_growth = true;
            self.has_ring_event = true;
        }
    }

    #[inline]
    fn drop_old_ring_if_read(&mut self) {
        if self
            .old_ring
            .take_if(|it| it.end <= self.released.total)
            .is_some()
        {
            self.has_ring_event = true;
        }
    }

    /// Returns how many new bytes `message` reports, or an error if the peer had no room for them.
    #[inline]
    pub(super) fn check(&self, message: &Message) -> Result<u32, BadCursor> {
        self.produced
            .distance_to(message.producer, self.wrap_size, self.window())
    }

    /// Returns the place of `len` bytes that start `ahead` bytes past the producer cursor.
    #[inline]
    pub(super) fn span_ahead(&self, ahead: u32, len: u32) -> Span {
        self.produced
            .advanced(ahead, self.wrap_size)
            .span(len, self.size)
    }

    /// Raises a message's producer cursor to ours if it is behind, so that it reports no bytes.
    pub(super) fn clamp_producer(&self, message: &mut Message) {
        let cursor = message.producer;
        let behind = Position { total: 0, cursor }.distance_to(
            self.produced.cursor,
            self.wrap_size,
            self.size,
        );
        if cursor.count < self.wrap_size && behind.is_ok_and(|len| len != 0) {
            message.producer = self.produced.cursor;
            message.flags &= !flag::URGENT_PRESENT;
        }
    }

    /// Makes a message with our consumer cursor due.
    pub fn owe_update(&mut self) {
        self.update_due = true;
    }

    /// Whether the peer believes that it has no room.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.window() == 0
    }

    /// Makes an update due if the ring has room and the peer believes it full. Returns whether the
    /// ring has room.
    pub fn offer_room(&mut self) -> bool {
        let has_room = self.unreleased() < self.size;
        self.update_due |= has_room && self.is_full();
        has_room
    }

    /// Returns how many bytes take up room in the ring.
    fn unreleased(&self) -> u32 {
        // `receive_mark_only` can release an urgent byte that never counted as arrived.
        self.produced.total.saturating_sub(self.released.total) as u32
    }

    /// Returns the room that the peer believes it has.
    pub(super) fn window(&self) -> u32 {
        self.size
            .saturating_sub(self.produced.since(self.announced))
    }

    /// Applies a message for which [`Inbound::check`] has returned `len`.
    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        message: &Message,
        len: u32,
        inline: impl Fn() -> bool,
    ) -> Arrival {
        let start = self.produced;
        let mut arrival = Arrival {
            span: start.span(len, self.size),
            ..Arrival::default()
        };
        self.produced = start.advanced(len, self.wrap_size);
        let raised = message.flags & !core::mem::replace(&mut self.peer_flags, message.flags);
        if message.has(flag::UPDATE_REQUESTED | flag::URGENT_PRESENT | flag::URGENT_PENDING) {
            self.apply_flags(message, raised, &mut arrival, inline);
        }
        self.check_window_update();
        arrival
    }

    /// Records that a peer in this kernel has handed over the bytes up to `produced`.
    #[inline(always)]
    pub(super) fn set_produced(&mut self, produced: Position) {
        self.produced = produced;
    }

    /// Counts the bytes in the ring up to the stream's length `end` as arrived, though no message
    /// has reported them. Returns false if the peer had no room for them.
    pub(super) fn receive_unreported(&mut self, end: u64) -> bool {
        let len = u32::try_from(end.wrapping_sub(self.produced.total)).ok();
        let Some(len) = len.filter(|&len| len <= self.window()) else {
            return false;
        };
        self.produced = self.produced.advanced(len, self.wrap_size);
        true
    }

    /// Drops every unread byte and the urgent mark, since TCP has them now.
    pub fn forget_unread(&mut self) {
        self.consumed = self.produced;
        self.released = self.produced;
        self.mark = None;
        self.urgent = UrgentByte::None;
        self.drop_old_ring_if_read();
    }

    /// Takes a message's urgent mark but not its bytes, as TCP does just before it resets.
    pub(super) fn receive_mark_only(
        &mut self,
        message: &Message,
        len: u32,
        inline: impl Fn() -> bool,
    ) -> Arrival {
        let before = self.produced;
        let arrival = self.receive(message, len, inline);
        self.produced = before;
        arrival
    }

    #[inline]
    fn has_released_unread(&self) -> bool {
        self.released.total > self.consumed.total
    }

    /// Returns how many bytes have arrived and are unread.
    #[inline]
    pub fn unread(&self) -> u32 {
        self.produced.since(self.consumed)
    }

    /// Returns the size of the present ring.
    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Returns the peer's last producer cursor and flags, and our consumer cursor.
    pub(super) fn positions(&self) -> (Position, u16, Position) {
        (self.produced, self.peer_flags, self.released)
    }

    /// Returns how many bytes have arrived in all.
    pub fn received(&self) -> u64 {
        self.produced.total
    }

    /// Returns how many bytes the program has read in all.
    #[inline(always)]
    pub fn consumed(&self) -> u64 {
        self.consumed.total
    }

    /// Makes an update due once half the ring has been freed, or a quarter if the peer is blocked.
    /// RFC 7609 discusses when to send one in section 4.5.1.
    #[inline(always)]
    fn check_window_update(&mut self) {
        let freed = self.released.since(self.announced);
        if freed >= self.size / 4 {
            let blocked = self.window() == 0 || self.peer_flags & flag::WRITE_BLOCKED != 0;
            self.update_due |= blocked || freed >= self.size / 2;
            // Both ends now wait for each other, and only because of the ring.
            if blocked && self.unread() == 0 {
                self.want_growth_below(|sizes| sizes.most);
            }
        }
    }

    /// Whether our consumer cursor has to be sent, even if nothing else has.
    #[inline]
    pub fn owes_update(&self) -> bool {
        self.update_due
    }

    /// Returns the echo of the peer's urgent flag.
    #[inline]
    pub(super) fn flags(&self) -> u16 {
        if self.peer_flags & flag::URGENT_PRESENT != 0 {
            flag::URGENT_SEEN
        } else {
            0
        }
    }

    /// Returns the consumer cursor for a message, and records that the peer knows it.
    #[inline]
    pub(super) fn announce(&mut self) -> Position {
        self.announced = self.released;
        self.update_due = false;
        if self.under_pressure {
            self.under_pressure = self.is_full();
        }
        self.announced
    }
}
