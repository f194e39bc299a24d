// SPDX-License-Identifier: GPL-2.0

//! SMC-R's sending end, which numbers messages and, after a failover, writes again what may be
//! missing (RFC 7609, section 4.6.2).
//!
//! No cursor moves back. The unacknowledged bytes are written again first, each batch followed by a
//! validation message. The next ordinary message then says all that the lost ones did.

use super::message::{flag, Message, Packet};
use super::Flow;

/// Identifies a sent packet. The caller passes it to [`Sender::delivered`] when the peer's adapter
/// has acknowledged the packet.
///
/// The low bits count the bytes that were written before the packet, and the top two are flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery(pub u32);

impl Delivery {
    /// The packet is a failover validation.
    const VALIDATION: u32 = 1 << 31;
    /// The connection doesn't wait for the packet's completion.
    const UNAWAITED: u32 = 1 << 30;

    /// Returns this delivery, marked as one that its connection doesn't wait for.
    #[inline]
    pub fn unawaited(self) -> Self {
        Self(self.0 | Self::UNAWAITED)
    }

    /// Whether the connection waits for the packet's completion.
    #[inline]
    pub fn is_awaited(self) -> bool {
        self.0 & Self::UNAWAITED == 0
    }
}

/// The send sequence of one connection.
#[derive(Debug, Default)]
pub struct Sender {
    /// The peer's alert token for the connection.
    token: u32,
    /// The sequence number of the last ordinary message.
    sequence: u16,
    /// How many ordinary messages on the present link are unacknowledged.
    unacknowledged: u16,
    /// The sequence number of the last acknowledged message.
    acknowledged: u16,
    /// How many of the last bytes produced are yet to be written on the present link.
    to_replay: u32,
    /// How many replayed bytes are acknowledged, but have been reported by no acknowledged cursor.
    unreported: u32,
    /// The next packet has to be a failover validation.
    must_validate: bool,
}

impl Sender {
    /// Creates a sender for the connection that the peer knows by the alert token `token`.
    pub fn new(token: u32) -> Self {
        Self {
            token,
            ..Self::default()
        }
    }

    /// Whether the next packet may carry its bytes in a [`super::Record`]. Replayed bytes can't be
    /// carried, since they don't end at the packet's cursor.
    #[inline]
    pub fn can_carry(&self) -> bool {
        !self.must_validate && self.to_replay == 0
    }

    /// Moves bytes as `Outbound::fill` does, and returns the packet that must follow them.
    #[inline]
    pub fn transmit<E>(
        &mut self,
        flow: &mut Flow,
        limit: u32,
        pieces: u32,
        mut put: impl FnMut(u32, u32, u32) -> Result<u32, E>,
    ) -> Result<(Packet, Delivery), E> {
        if self.must_validate || (self.to_replay != 0 && flow.can_produce()) {
            return self.replay(flow, pieces, put);
        }
        // Bytes that were written before `put` failed count as unacknowledged too.
        let mut moved = 0u32;
        let counted = |offset, back, most| {
            put(offset, back, most).inspect(|&len| moved = moved.wrapping_add(len))
        };
        let filled = flow.outbound.fill(limit, pieces, counted);
        flow.outbound.unacked = flow.outbound.unacked.saturating_add(moved);
        filled?;
        self.sequence = self.sequence.wrapping_add(1);
        self.unacknowledged = self.unacknowledged.wrapping_add(1);
        let mut message = flow.announce();
        if self.to_replay != 0 {
            // The stream broke before these bytes were written again, so the peer must not read
            // them. The end of stream and the urgent byte would be among them.
            message.producer = flow.outbound.before(self.to_replay).cursor;
            message.flags &= !(flag::DONE_WRITING | flag::URGENT_PENDING | flag::URGENT_PRESENT);
        }
        let packet = Packet {
            sequence: self.sequence,
            token: self.token,
            message,
        };
        Ok((packet, Delivery(moved)))
    }

    /// Writes unacknowledged bytes again on the new link, and returns the validation to follow
    /// them.
    #[cold]
    fn replay<E>(
        &mut self,
        flow: &Flow,
        pieces: u32,
        mut put: impl FnMut(u32, u32, u32) -> Result<u32, E>,
    ) -> Result<(Packet, Delivery), E> {
        let outbound = &flow.outbound;
        let before = self.to_replay;
        for _ in 0..pieces {
            if self.to_replay == 0 || !flow.can_produce() {
                break;
            }
            let span = outbound
                .before(self.to_replay)
                .span(self.to_replay, outbound.size());
            let back = outbound.unsent().saturating_add(self.to_replay);
            let len = put(span.offset, back, span.before_wrap)?;
            self.to_replay = self.to_replay.saturating_sub(len);
        }
        self.must_validate = false;
        let packet = Packet {
            sequence: self.acknowledged,
            token: self.token,
            message: Message {
                flags: flag::FAILOVER_VALIDATION,
                ..Message::default()
            },
        };
        let moved = before.wrapping_sub(self.to_replay);
        Ok((packet, Delivery(Delivery::VALIDATION | moved)))
    }

    /// Records a packet's acknowledgement. Returns how many of the oldest bytes the send queue may
    /// drop.
    #[inline]
    pub fn delivered(&mut self, flow: &mut Flow, delivery: Delivery) -> u32 {
        let len = delivery.0 & !(Delivery::VALIDATION | Delivery::UNAWAITED);
        let len = len.saturating_add(core::mem::take(&mut self.unreported));
        if delivery.0 & Delivery::VALIDATION != 0 {
            // A validation has no cursor, so a return to TCP would still need these bytes.
            self.unreported = len;
            return 0;
        }
        self.unacknowledged = self.unacknowledged.saturating_sub(1);
        self.acknowledged = self.sequence.wrapping_sub(self.unacknowledged);
        flow.outbound.unacked = flow.outbound.unacked.saturating_sub(len);
        len
    }

    /// Records that the connection has moved to another link, and that the old one will report
    /// nothing more.
    ///
    /// Returns how many of the oldest bytes the send queue may drop, since the peer has read them.
    pub fn switch(&mut self, flow: &mut Flow) -> u32 {
        let outbound = &mut flow.outbound;
        self.to_replay = outbound.unacked.min(outbound.unconsumed());
        let read =
            core::mem::replace(&mut outbound.unacked, self.to_replay).wrapping_sub(self.to_replay);
        self.unacknowledged = 0;
        self.unreported = 0;
        self.must_validate = true;
        flow.resend_state();
        read
    }
}
