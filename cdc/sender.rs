// SPDX-License-Identifier: GPL-2.0

//! SMC-R's sending end: it numbers messages, and after a failover writes again what may be missing.
//!
//! No cursor moves back. The bytes in doubt are written first, behind validation messages, and the
//! next ordinary message then says all that the lost ones did.

use super::message::{flag, Message, Packet};
use super::Flow;

/// Comes back through [`Sender::delivered`] when the peer's adapter has acknowledged a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery(pub u32);

impl Delivery {
    /// Above the count of bytes that went before the packet.
    const VALIDATION: u32 = 1 << 31;
    const UNAWAITED: u32 = 1 << 30;

    /// The same, marked as one that its connection doesn't wait for.
    #[inline]
    pub fn unawaited(self) -> Self {
        Self(self.0 | Self::UNAWAITED)
    }

    #[inline]
    pub fn is_awaited(self) -> bool {
        self.0 & Self::UNAWAITED == 0
    }
}

#[derive(Debug, Default)]
pub struct Sender {
    /// The peer's name for the connection.
    token: u32,
    sequence: u16,
    /// Ordinary messages on the present link.
    unacknowledged: u16,
    acknowledged: u16,
    /// The last bytes produced that are yet to be written on the present link.
    behind: u32,
    must_validate: bool,
}

impl Sender {
    pub fn new(token: u32) -> Self {
        Self {
            token,
            ..Self::default()
        }
    }

    /// Whether the next packet may carry its bytes in a [`super::Record`]. Those that are written
    /// again don't end at its cursor.
    #[inline]
    pub fn can_carry(&self) -> bool {
        !self.must_validate && self.behind == 0
    }

    /// Moves bytes as [`super::Outbound::fill`] does, and returns the packet that must follow them.
    #[inline]
    pub fn transmit<E>(
        &mut self,
        flow: &mut Flow,
        limit: u32,
        pieces: u32,
        mut put: impl FnMut(u32, u32, u32) -> Result<u32, E>,
    ) -> Result<(Packet, Delivery), E> {
        if self.must_validate || (self.behind != 0 && flow.can_produce()) {
            return self.replay(flow, pieces, put);
        }
        // What went before a failure is in doubt too.
        let mut moved = 0u32;
        let counted = |offset, back, most| {
            put(offset, back, most).inspect(|&len| moved = moved.wrapping_add(len))
        };
        let filled = flow.outbound.fill(limit, pieces, counted);
        flow.outbound.in_doubt = flow.outbound.in_doubt.saturating_add(moved);
        filled?;
        self.sequence = self.sequence.wrapping_add(1);
        self.unacknowledged = self.unacknowledged.wrapping_add(1);
        let mut message = flow.announce();
        if self.behind != 0 {
            // The stream broke before these bytes were written again, so they must not be read.
            // Its end and its urgent byte are among them.
            message.producer = flow.outbound.before(self.behind).cursor;
            message.flags &= !(flag::DONE_WRITING | flag::URGENT_PENDING | flag::URGENT_PRESENT);
        }
        let (sequence, token) = (self.sequence, self.token);
        Ok((
            Packet {
                sequence,
                token,
                message,
            },
            Delivery(moved),
        ))
    }

    #[cold]
    fn replay<E>(
        &mut self,
        flow: &Flow,
        pieces: u32,
        mut put: impl FnMut(u32, u32, u32) -> Result<u32, E>,
    ) -> Result<(Packet, Delivery), E> {
        let (outbound, before) = (&flow.outbound, self.behind);
        for _ in 0..pieces {
            if self.behind == 0 || !flow.can_produce() {
                break;
            }
            let span = outbound
                .before(self.behind)
                .span(self.behind, outbound.size());
            let back = outbound.unsent().saturating_add(self.behind);
            let len = put(span.offset, back, span.before_wrap)?;
            self.behind = self.behind.saturating_sub(len);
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
        let moved = before.wrapping_sub(self.behind);
        Ok((packet, Delivery(Delivery::VALIDATION | moved)))
    }

    /// Returns how many of the oldest bytes are no longer needed.
    #[inline]
    pub fn delivered(&mut self, flow: &mut Flow, delivery: Delivery) -> u32 {
        if delivery.0 & Delivery::VALIDATION == 0 {
            self.unacknowledged = self.unacknowledged.saturating_sub(1);
            self.acknowledged = self.sequence.wrapping_sub(self.unacknowledged);
        }
        let len = delivery.0 & !(Delivery::VALIDATION | Delivery::UNAWAITED);
        flow.outbound.in_doubt = flow.outbound.in_doubt.saturating_sub(len);
        len
    }

    /// The connection has moved to another link, and the old one will report nothing more. Returns
    /// how many of the oldest bytes are no longer needed, since the peer has read them.
    pub fn switch(&mut self, flow: &mut Flow) -> u32 {
        let outbound = &mut flow.outbound;
        self.behind = outbound.in_doubt.min(outbound.unconsumed());
        let read =
            core::mem::replace(&mut outbound.in_doubt, self.behind).wrapping_sub(self.behind);
        (self.unacknowledged, self.must_validate) = (0, true);
        flow.repeat();
        read
    }
}
