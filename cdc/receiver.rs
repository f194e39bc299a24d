// SPDX-License-Identifier: GPL-2.0

//! SMC-R's receiving end, which puts the messages of two links in order and validates a failover
//! (RFC 7609, section 4.6.1).
//!
//! A peer that has moved to another link names the last message that our adapter acknowledged. If
//! we never receive that message, the bytes before it may be missing too. It may only be waiting in
//! the old link's queue, so the new link's messages are held until it arrives.

use super::message::{flag, Message, Packet};
use super::Flow;

/// What the caller has to do with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The caller applies this message to the flow.
    Apply(Message),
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
    /// The latest packet that is held back. It replaces those before it.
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
    validation: Option<PendingValidation<L>>,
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
    fn receive_after_move(&mut self, mut packet: Packet, link: L, flow: &Flow) -> Verdict {
        self.peer_has_moved = true;
        if packet.message.has(flag::FAILOVER_VALIDATION) {
            if !is_before(self.sequence, packet.sequence) {
                return Verdict::Ignore;
            }
            // A second failover doesn't change which message the first one left missing.
            self.validation.get_or_insert(PendingValidation {
                awaited: packet.sequence,
                new_link: link,
                held: None,
            });
            return Verdict::AwaitValidation;
        }
        match &mut self.validation {
            // The old link delivers the awaited message before any later one.
            Some(validation)
                if validation.new_link == link
                    || is_before(validation.awaited, packet.sequence) =>
            {
                let later = validation
                    .held
                    .filter(|held| is_before(packet.sequence, held.sequence));
                validation.held = later.or(Some(packet));
                return Verdict::Ignore;
            }
            Some(validation) if packet.sequence == validation.awaited => {
                packet = validation.held.unwrap_or(packet);
                self.validation = None;
            }
            _ => {}
        }
        if is_before(packet.sequence, self.sequence) {
            return Verdict::Ignore;
        }
        self.sequence = packet.sequence;
        flow.inbound.clamp_producer(&mut packet.message);
        Verdict::Apply(packet.message)
    }

    /// Whether a failover validation still waits for the message that it named.
    pub fn is_validating(&self) -> bool {
        self.validation.is_some()
    }
}
