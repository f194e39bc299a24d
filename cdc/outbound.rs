// SPDX-License-Identifier: GPL-2.0

//! The sending direction: the peer's ring, and the bytes that wait to go into it.

use super::{
    cursor::{Position, Span},
    message::{flag, Message},
    BadCursor,
};

/// The state of our `URGENT_PRESENT` flag, which marks the byte before the producer cursor.
///
/// SMC-D's messages overwrite each other, so the cursor stays at the urgent byte until the peer has
/// seen the flag or consumed the byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum UrgentFlag {
    /// The flag is clear, and the cursor may move.
    #[default]
    Off,
    /// The flag is set, and the cursor waits for the peer.
    Raised,
    /// A message with the flag clear has to be sent before the cursor moves on.
    Lowering,
}

/// The cursors and the urgent state of the sending direction.
#[derive(Debug, Default)]
pub struct Outbound {
    /// The size of the peer's ring, or zero until the peer has named it.
    size: u32,
    /// The offset at which cursors wrap. It is `size`, or more if the ring may be replaced.
    wrap_size: u32,
    /// The ring is being replaced, so no byte may be sent.
    pub(super) is_paused: bool,
    /// The path of the TCP connection is blocked, so no byte may be sent.
    pub is_stalled: bool,
    /// How many bytes the program has written in all.
    written: u64,
    /// How far we have written in the peer's ring.
    produced: Position,
    /// The value of `produced` in our last message.
    announced: Position,
    /// The peer's last consumer cursor.
    peer_consumed: Position,
    /// How many of the last bytes produced the peer's adapter has yet to acknowledge.
    pub(super) unacked: u32,
    /// The stream's length up to and including the latest urgent byte, until that is in the ring.
    urgent_end: Option<u64>,
    urgent_flag: UrgentFlag,
    /// The peer's last message had `URGENT_SEEN`.
    peer_saw_urgent: bool,
}

impl Outbound {
    /// Records the `size` of the ring that the peer has named, so that sending can start.
    pub fn open(&mut self, size: u32) {
        self.size = size;
        self.wrap_size = self.wrap_size.max(size);
    }

    pub(super) fn set_wrap_size(&mut self, wrap_size: u32) {
        self.wrap_size = wrap_size.max(self.size);
    }

    pub(super) fn change_ring(&mut self, size: u32) {
        self.size = size;
    }

    /// Returns the size of the peer's ring, or zero until the peer has named it.
    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Returns our producer cursor, and the peer's last consumer cursor.
    pub(super) fn positions(&self) -> (Position, Position) {
        (self.produced, self.peer_consumed)
    }

    /// Returns how many bytes the program has written in all.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Returns how many written bytes are not yet in the ring.
    #[inline]
    pub fn unsent(&self) -> u32 {
        self.written.wrapping_sub(self.produced.total) as u32
    }

    /// Returns how many written bytes no message has reported yet.
    #[inline]
    pub fn unannounced(&self) -> u32 {
        self.written.wrapping_sub(self.announced.total) as u32
    }

    /// Returns how much of the stream the peer has taken out of its ring.
    #[inline]
    pub fn consumed(&self) -> u64 {
        self.peer_consumed.total
    }

    pub(super) fn is_consumed(&self) -> bool {
        self.written == self.peer_consumed.total
    }

    #[inline]
    fn window(&self) -> u32 {
        self.size.saturating_sub(self.unconsumed())
    }

    /// Returns how many bytes may go into the ring now.
    #[inline]
    pub fn room(&self) -> u32 {
        if self.urgent_flag != UrgentFlag::Off || self.is_paused || self.is_stalled {
            return 0;
        }
        let Some(end) = self.urgent_end else {
            return self.window();
        };
        // Sending stops after the urgent byte, or before it while the peer still echoes the last
        // one.
        let end = end.wrapping_sub(self.peer_saw_urgent.into());
        self.window()
            .min(end.wrapping_sub(self.produced.total) as u32)
    }

    /// Returns the place of the next `len` bytes in the ring.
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

    /// Records that `len` bytes, at most [`Outbound::room`], have been put into the ring.
    #[inline]
    pub fn produce(&mut self, len: u32) {
        self.produced = self.produced.advanced(len, self.wrap_size);
        if self.urgent_end == Some(self.produced.total) {
            self.urgent_end = None;
            self.urgent_flag = UrgentFlag::Raised;
        }
    }

    #[inline(always)]
    pub(super) fn can_hand_over(&self, len: u32) -> bool {
        self.written == self.announced.total && len < self.window() && !self.is_stalled
    }

    #[inline(always)]
    pub(super) fn hand_over(&mut self, len: u32) -> Position {
        let end = self.produced.advanced(len, self.wrap_size);
        self.written = end.total;
        self.produced = end;
        self.announced = end;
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

    /// Returns the position `len` bytes before the producer cursor.
    pub(super) fn before(&self, len: u32) -> Position {
        self.produced.rewound(len, self.wrap_size)
    }

    /// Returns how many bytes in the ring the peer may not have read.
    #[inline]
    pub fn unconsumed(&self) -> u32 {
        self.produced.since(self.peer_consumed)
    }

    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.window() == 0
    }

    /// Whether the unannounced bytes are too few to be worth a message yet.
    #[inline]
    pub(super) fn is_below_batch_size(&self) -> bool {
        const BATCH: u32 = 32 << 10;
        self.unannounced() < BATCH.min(self.size / 2)
    }

    /// Returns the stream's length up to and including an urgent byte that the peer may not know of.
    pub fn unconfirmed_urgent(&self) -> Option<u64> {
        let raised = (self.urgent_flag == UrgentFlag::Raised).then_some(self.produced.total);
        self.urgent_end.or(raised)
    }

    pub(super) fn has_urgent(&self) -> bool {
        self.urgent_end.is_some() || self.urgent_flag != UrgentFlag::Off
    }

    /// Returns how many more bytes `message` reports as consumed, or an error if we never announced
    /// them.
    #[inline]
    pub(super) fn check(&self, message: &Message) -> Result<u32, BadCursor> {
        self.peer_consumed.distance_to(
            message.consumer,
            self.wrap_size,
            self.announced.since(self.peer_consumed),
        )
    }

    /// Applies a message for which [`Outbound::check`] has returned `consumed`.
    #[inline(always)]
    pub(super) fn receive(&mut self, message: &Message, consumed: u32) {
        self.peer_consumed = self.peer_consumed.advanced(consumed, self.wrap_size);
        self.peer_saw_urgent = message.has(flag::URGENT_SEEN);
        if self.urgent_flag == UrgentFlag::Raised
            && (self.peer_saw_urgent || self.window() == self.size)
        {
            self.urgent_flag = UrgentFlag::Lowering;
        }
    }

    /// Whether the ring has bytes that no message has reported yet.
    #[inline]
    pub(super) fn has_unannounced_data(&self) -> bool {
        self.produced.total != self.announced.total
    }

    #[inline]
    pub(super) fn flags(&self) -> u16 {
        let urgent = match self.urgent_flag {
            UrgentFlag::Raised => flag::URGENT_PENDING | flag::URGENT_PRESENT,
            // An urgent byte is announced ahead only when a full ring holds it up (RFC 7609,
            // section 4.7.6).
            UrgentFlag::Off if self.urgent_end.is_some() && self.window() == 0 => {
                flag::URGENT_PENDING
            }
            _ => 0,
        };
        let blocked = if self.window() == 0 {
            flag::WRITE_BLOCKED
        } else {
            0
        };
        urgent | blocked
    }

    /// Returns the producer cursor for a message, and records that the peer knows it.
    #[inline]
    pub(super) fn announce(&mut self) -> Position {
        if self.urgent_flag == UrgentFlag::Lowering {
            self.urgent_flag = UrgentFlag::Off;
        }
        self.announced = self.produced;
        self.announced
    }
}
