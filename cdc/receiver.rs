// SPDX-License-Identifier: GPL-2.0

//! SMC-R's receiving end, which puts the messages of two links in order and validates a failover
//! (RFC 7609, section 4.6.1).
//!
//! A peer that has moved to another link names the last message that our adapter acknowledged. If
//! we never receive that message, the bytes before it may be missing too. It may only be waiting in
//! the old link's queue, so the new link's messages are held until it arrives.
//!
//! Each link's messages are applied apart from another's, because each link may have bounce buffers
//! of its own. Only the link that brought a message has the bytes which that message reports.

use super::message::{flag, Message, Packet};
use super::Flow;

/// What the caller has to do with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The caller applies this message to the flow.
    Apply(Message),
    /// The caller applies this message, and then all that [`Receiver::release`] returns.
    ApplyAndRelease(Message),
    /// The packet is stale, needs no action, or is held for later.
    Ignore,
    /// A validation names a message that hasn't arrived. The caller resets the connection unless
    /// [`Receiver::is_validating`] soon becomes false.
    AwaitValidation,
}

/// A failover validation that waits for a message from the old link.
#[derive(Clone, Copy, Debug)]
struct PendingValidation<L> {
    /// The sequence number that the validation named.
    awaited: u16,
    new_link: L,
    /// The latest packet from `new_link`, which is held back. It replaces those before it.
    held: Option<Packet>,
}

/// The receive sequence of one connection. `L` identifies a link.
#[derive(Debug, Default)]
pub struct Receiver<L> {
    /// The sequence number of the last message that was applied.
    sequence: u16,
    /// The peer has failed over. Linux's C module then sends bytes again, with its cursor moved
    /// back.
    peer_has_moved: bool,
    /// Of a group's three links, two can wait for another.
    validations: [Option<PendingValidation<L>>; 2],
}

/// Compares two sequence numbers, which wrap.
fn is_before(one: u16, other: u16) -> bool {
    (one.wrapping_sub(other) as i16) < 0
}

impl<L: Copy + PartialEq> Receiver<L> {
    /// Decides what to do with a packet that has arrived on `link`.
    #[inline]
    pub fn receive(&mut self, packet: &Packet, link: L, flow: &Flow) -> Verdict {
        if self.peer_has_moved || packet.message.has(flag::FAILOVER_VALIDATION) {
            return self.receive_after_move(*packet, link, flow);
        }
        self.sequence = packet.sequence;
        Verdict::Apply(packet.message)
    }

    #[cold]
    fn receive_after_move(&mut self, packet: Packet, link: L, flow: &Flow) -> Verdict {
        self.peer_has_moved = true;
        if packet.message.has(flag::FAILOVER_VALIDATION) {
            return self.validate(packet.sequence, link);
        }
        let mut pending = self.validations.iter_mut().flatten();
        if let Some(validation) = pending.find(|it| it.new_link == link) {
            let later = validation
                .held
                .filter(|held| is_before(packet.sequence, held.sequence));
            validation.held = later.or(Some(packet));
            return Verdict::Ignore;
        }
        // A link that waits for none delivers an awaited message before any later one.
        let mut pending = self.validations.iter().flatten();
        if pending.all(|it| is_before(it.awaited, packet.sequence)) && self.is_validating() {
            return Verdict::Ignore;
        }
        match self.advance(packet, flow) {
            Some(message) if self.is_validating() => Verdict::ApplyAndRelease(message),
            Some(message) => Verdict::Apply(message),
            None => Verdict::Ignore,
        }
    }

    fn validate(&mut self, awaited: u16, new_link: L) -> Verdict {
        if !is_before(self.sequence, awaited) {
            return Verdict::Ignore;
        }
        let mut pending = self.validations.iter().flatten();
        if !pending.any(|it| it.new_link == new_link) {
            if let Some(free) = self.validations.iter_mut().find(|it| it.is_none()) {
                *free = Some(PendingValidation {
                    awaited,
                    new_link,
                    held: None,
                });
            }
        }
        Verdict::AwaitValidation
    }

    /// Makes `packet` the last that was applied, and returns its message unless it is stale.
    fn advance(&mut self, mut packet: Packet, flow: &Flow) -> Option<Message> {
        if is_before(packet.sequence, self.sequence) {
            return None;
        }
        self.sequence = packet.sequence;
        flow.inbound.clamp_producer(&mut packet.message);
        Some(packet.message)
    }

    /// Returns the next held message that need wait no longer, with the link that brought it. The
    /// caller applies it to `flow` before it asks again.
    pub fn release(&mut self, flow: &Flow) -> Option<(Message, L)> {
        loop {
            let sequence = self.sequence;
            let is_settled = |it: &mut PendingValidation<L>| !is_before(sequence, it.awaited);
            let mut pending = self.validations.iter_mut();
            let settled = pending.find_map(|it| it.take_if(is_settled))?;
            if let Some(message) = settled.held.and_then(|held| self.advance(held, flow)) {
                return Some((message, settled.new_link));
            }
        }
    }

    /// Whether a failover validation still waits for the message that it named.
    pub fn is_validating(&self) -> bool {
        self.validations.iter().any(Option::is_some)
    }
}
