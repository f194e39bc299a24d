// SPDX-License-Identifier: GPL-2.0

//! Bundles, our extension of SMC-R's format.
//!
//! One send holds the CDC messages of several connections. Each message may be followed by the last
//! bytes that it reports, which then need no RDMA write.

use super::{BadBundle, Flow, Packet, Span};

/// The offset of the reserved field in which a message says how many bytes follow it.
const CARRIED_AT: usize = 26;

/// A message, with the bytes that end at its producer cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// The CDC message.
    pub packet: Packet,
    /// The carried bytes, which may be none.
    pub bytes: &'a [u8],
}

impl<'a> Record<'a> {
    /// Encodes the start of a record that has `carried` bytes of data.
    #[inline]
    pub fn head(packet: &Packet, carried: u16) -> [u8; Packet::SIZE] {
        let mut head = packet.encode();
        [head[CARRIED_AT], head[CARRIED_AT + 1]] = carried.to_be_bytes();
        head
    }

    /// Returns the bytes that are new to `flow`, and their place in its ring.
    ///
    /// That place is always free, so the caller can copy them at once, whatever becomes of the
    /// message. A failover may hold the message back, and a later one then replaces it.
    #[inline]
    pub fn place(&self, flow: &Flow) -> Option<(Span, &'a [u8])> {
        if self.bytes.is_empty() || flow.is_broken() || flow.peer_is_final() {
            return None;
        }
        let inbound = &flow.inbound;
        let new = inbound.check(&self.packet.message).ok()?;
        let known = self.bytes.len().saturating_sub(new as usize);
        let bytes = self.bytes.get(known..)?;
        let len = bytes.len() as u32;
        Some((inbound.span_ahead(new.wrapping_sub(len), len), bytes))
    }
}

/// An iterator over the records of one send, which ends after an error. A plain CDC message is a
/// bundle of one.
pub struct Bundle<'a> {
    rest: &'a [u8],
    is_plain: bool,
}

impl<'a> Bundle<'a> {
    /// Returns `None` if the send doesn't start with a CDC message.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        Packet::parse(bytes.first_chunk()?)?;
        Some(Self {
            rest: bytes,
            // Other stacks may have anything in the reserved bytes.
            is_plain: bytes.len() == Packet::SIZE,
        })
    }

    #[inline]
    fn take(&mut self) -> Option<Record<'a>> {
        let (head, rest) = core::mem::take(&mut self.rest).split_first_chunk()?;
        let packet = Packet::parse(head)?;
        let carried = if self.is_plain {
            0
        } else {
            u16::from_be_bytes([head[CARRIED_AT], head[CARRIED_AT + 1]])
        };
        let (bytes, rest) = rest.split_at_checked(carried.into())?;
        self.rest = rest;
        Some(Record { packet, bytes })
    }
}

impl<'a> Iterator for Bundle<'a> {
    type Item = Result<Record<'a>, BadBundle>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.rest.is_empty()).then(|| self.take().ok_or(BadBundle))
    }
}
