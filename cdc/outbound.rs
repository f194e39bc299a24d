// SPDX-License-Identifier: GPL-2.0

//! The peer's ring, and the bytes that wait to go into it.

use super::{
    cursor::{Position, Span},
    message::{flag, Message},
    BadCursor,
};

/// An urgent byte is marked by a flag beside the producer cursor. SMC-D's messages overwrite each
/// other, so the cursor stays there until the peer has seen the flag or consumed the byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Marking {
    #[default]
    Off,
    Raised,
    /// The flag must be seen down before the cursor moves on.
    Lowering,
}

#[derive(Debug, Default)]
pub struct Outbound {
    /// Zero until the peer has named its ring.
    size: u32,
    /// Where cursors wrap: at `size`, or later if the ring may be replaced.
    lap: u32,
    /// No byte may go while the ring is being replaced.
    pub(super) is_paused: bool,
    /// The bytes taken from the program.
    written: u64,
    produced: Position,
    /// The `produced` that the peer knows of.
    announced: Position,
    peer_consumed: Position,
    /// The last bytes produced, while the peer's adapter has yet to acknowledge them.
    pub(super) in_doubt: u32,
    /// The stream's length with the latest urgent byte, until that is in the ring.
    urgent_end: Option<u64>,
    marking: Marking,
    peer_saw_urgent: bool,
}

impl Outbound {
    pub fn open(&mut self, size: u32) {
        (self.size, self.lap) = (size, self.lap.max(size));
    }

    pub(super) fn stretch(&mut self, lap: u32) {
        self.lap = lap.max(self.size);
    }

    pub(super) fn change_ring(&mut self, size: u32) {
        self.size = size;
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Our producer cursor, and the peer's last consumer cursor.
    pub(super) fn positions(&self) -> (Position, Position) {
        (self.produced, self.peer_consumed)
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Written, but not yet in the ring.
    #[inline]
    pub fn unsent(&self) -> u32 {
        self.written.wrapping_sub(self.produced.total) as u32
    }

    /// Written, and unknown to the peer.
    #[inline]
    pub fn unannounced(&self) -> u32 {
        self.written.wrapping_sub(self.announced.total) as u32
    }

    pub(super) fn is_consumed(&self) -> bool {
        self.written == self.peer_consumed.total
    }

    #[inline]
    fn window(&self) -> u32 {
        self.size.saturating_sub(self.unconsumed())
    }

    /// How many bytes may go into the ring now.
    #[inline]
    pub fn room(&self) -> u32 {
        if self.marking != Marking::Off || self.is_paused {
            return 0;
        }
        let Some(end) = self.urgent_end else {
            return self.window();
        };
        // Stop at the urgent byte, or before it while the last one's echo still stands.
        let end = end.wrapping_sub(self.peer_saw_urgent.into());
        self.window()
            .min(end.wrapping_sub(self.produced.total) as u32)
    }

    #[inline]
    pub fn span(&self, len: u32) -> Span {
        self.produced.span(len, self.size)
    }

    #[inline]
    pub(super) fn write(&mut self, len: u32, urgent: bool) {
        self.written = self.written.wrapping_add(len.into());
        if urgent {
            self.urgent_end = Some(self.written);
        }
    }

    pub(super) fn mark_last_unsent_urgent(&mut self) {
        self.write(0, self.unsent() != 0);
    }

    /// `len` bytes, at most `room`, have been put into the ring.
    #[inline]
    pub fn produce(&mut self, len: u32) {
        self.produced = self.produced.advanced(len, self.lap);
        if self.urgent_end == Some(self.produced.total) {
            (self.urgent_end, self.marking) = (None, Marking::Raised);
        }
    }

    #[inline(always)]
    pub(super) fn can_hand_over(&self, len: u32) -> bool {
        self.written == self.announced.total && len < self.window()
    }

    #[inline(always)]
    pub(super) fn hand_over(&mut self, len: u32) -> Position {
        let end = self.produced.advanced(len, self.lap);
        (self.written, self.produced, self.announced) = (end.total, end, end);
        end
    }

    /// Moves up to `limit` unsent bytes into the ring, and returns how many.
    ///
    /// `put(offset, back, most)` is called up to `pieces` times. It puts at `offset` up to `most`
    /// of the bytes that start `back` before the end of what is written, and returns their count.
    #[inline]
    pub fn fill<E>(
        &mut self,
        limit: u32,
        pieces: u32,
        mut put: impl FnMut(u32, u32, u32) -> Result<u32, E>,
    ) -> Result<u32, E> {
        let mut left = limit;
        for _ in 0..pieces {
            if left == 0 {
                break;
            }
            let span = self.span(left);
            let len = put(span.offset, self.unsent(), span.before_wrap)?;
            self.produce(len);
            left = left.wrapping_sub(len);
        }
        Ok(limit.wrapping_sub(left))
    }

    /// The place `len` bytes before the last one produced.
    pub(super) fn before(&self, len: u32) -> Position {
        self.produced.rewound(len, self.lap)
    }

    /// The bytes in the ring that the peer may not have read.
    #[inline]
    pub(super) fn unconsumed(&self) -> u32 {
        self.produced.since(self.peer_consumed)
    }

    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.window() == 0
    }

    /// Whether the unannounced bytes are too few to be worth a message yet.
    #[inline]
    pub(super) fn is_short_of_a_batch(&self) -> bool {
        const BATCH: u32 = 32 << 10;
        self.unannounced() < BATCH.min(self.size / 2)
    }

    pub(super) fn has_urgent(&self) -> bool {
        self.urgent_end.is_some() || self.marking != Marking::Off
    }

    /// How many more bytes `message` reports as consumed, if we had sent them.
    #[inline]
    pub(super) fn check(&self, message: &Message) -> Result<u32, BadCursor> {
        self.peer_consumed.distance_to(
            message.consumer,
            self.lap,
            self.announced.since(self.peer_consumed),
        )
    }

    #[inline]
    pub(super) fn receive(&mut self, message: &Message, consumed: u32) {
        self.peer_consumed = self.peer_consumed.advanced(consumed, self.lap);
        self.peer_saw_urgent = message.has(flag::URGENT_SEEN);
        if self.marking == Marking::Raised && (self.peer_saw_urgent || self.window() == self.size) {
            self.marking = Marking::Lowering;
        }
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.produced.total != self.announced.total
    }

    #[inline]
    pub(super) fn flags(&self) -> u16 {
        let urgent = match self.marking {
            Marking::Raised => flag::URGENT_PENDING | flag::URGENT_PRESENT,
            // Announced apart only when a full ring holds it up.
            Marking::Off if self.urgent_end.is_some() && self.window() == 0 => flag::URGENT_PENDING,
            _ => 0,
        };
        urgent
            | if self.window() == 0 {
                flag::WRITE_BLOCKED
            } else {
                0
            }
    }

    #[inline]
    pub(super) fn announce(&mut self) -> Position {
        if self.marking == Marking::Lowering {
            self.marking = Marking::Off;
        }
        self.announced = self.produced;
        self.announced
    }
}
