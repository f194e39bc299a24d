// SPDX-License-Identifier: GPL-2.0

//! One end's state for both directions of a connection: the messages that it applies, and those
//! that it has to send.

mod close;
mod returning;

pub use close::{Phase, Reset};

use self::returning::Returning;
use super::{
    inbound::{Arrival, Inbound},
    message::{flag, Message},
    outbound::Outbound,
    resize::Resizer,
    BadCursor,
};

/// After one of these flags, an end sends nothing more and never writes to the other's ring again.
const FINAL: u16 = flag::CLOSED | flag::ABORTED;
/// The flags whose change needs a message even if no cursor has moved.
const NEEDS_MESSAGE: u16 = flag::URGENT_PRESENT | flag::URGENT_SEEN | flag::DONE_WRITING | FINAL;
/// The offset at which the cursors of a local connection wrap.
const LOCAL_WRAP_SIZE: u32 = 1 << 31;

/// What a message changed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Changes {
    /// What has arrived for the reader.
    pub arrival: Arrival,
    /// The peer has consumed bytes, which makes room in its ring.
    pub room: bool,
    /// The peer has ended its stream.
    pub ended: bool,
    /// The message has broken the stream.
    pub reset: Option<Reset>,
    /// The peer returns the connection to TCP.
    pub returns: bool,
}

/// One end's view of a connection.
#[derive(Debug, Default)]
pub struct Flow {
    /// The direction in which the peer writes.
    pub inbound: Inbound,
    /// The direction in which we write.
    pub outbound: Outbound,
    pub(super) resizer: Resizer,
    read_shut: bool,
    write_shut: bool,
    /// The program has closed the socket.
    app_closed: bool,
    /// Either end has aborted the connection, or its transport has failed.
    broken: bool,
    /// The peer has ended its stream in good order.
    peer_ended: bool,
    /// The peer has sent one of the `FINAL` flags, or can send nothing any more.
    peer_final: bool,
    /// The peer has closed without aborting.
    peer_closed: bool,
    /// There has been urgent data or a step towards closing. Until then only the cursors matter.
    needs_slow_path: bool,
    /// Both ends have agreed to use `URGENT_SEEN`.
    echoes_urgent: bool,
    /// Our end of stream waits until TCP's FIN has gone.
    holds_end: bool,
    /// Our abort waits until TCP can no longer receive the reset with which the peer answers it.
    holds_abort: bool,
    returning: Returning,
    /// The flags of our last message.
    sent_flags: u16,
}

impl Flow {
    /// Creates a flow whose receive ring has `ring_size` bytes.
    pub fn new(ring_size: u32) -> Self {
        Self {
            inbound: Inbound::new(ring_size),
            ..Self::default()
        }
    }

    /// Sets the flow up for a peer in this kernel. The rings then have no memory, and each is only
    /// a window for the cursors.
    pub fn make_local(&mut self, window: u32) {
        self.inbound = Inbound::new(window);
        self.inbound.set_wrap_size(LOCAL_WRAP_SIZE, None);
        self.outbound.set_wrap_size(LOCAL_WRAP_SIZE);
    }

    /// Changes how far `writer`, the other local end, may be ahead of our reader. No message from
    /// `writer` may be in flight.
    #[inline]
    pub fn set_window(&mut self, writer: &mut Self, window: u32) {
        let window = window.clamp(1, LOCAL_WRAP_SIZE / 2);
        if window != self.inbound.size() && writer.outbound.size() != 0 {
            self.inbound.set_size(window);
            writer.outbound.change_ring(window);
        }
    }

    /// Records that both ends have agreed to echo the urgent flag.
    pub fn echo_urgent(&mut self) {
        self.echoes_urgent = true;
    }

    /// Applies a message from the peer. An invalid message changes nothing.
    ///
    /// `inline` says whether `SO_OOBINLINE` is set.
    #[inline(always)]
    pub fn receive(
        &mut self,
        message: &Message,
        inline: impl Fn() -> bool,
    ) -> Result<Changes, BadCursor> {
        let mut changes = Changes::default();
        self.needs_slow_path = !self.stays_plain_with(message);
        if self.needs_slow_path && self.ignores_cursors_of(message) {
            return Ok(changes);
        }
        let arrived = self.inbound.check(message)?;
        let consumed = self.outbound.check(message)?;
        if arrived != 0 && self.peer_ended {
            return Err(BadCursor);
        }
        let fields = self.resizer.check(message)?;
        if let Some(fields) = &fields {
            self.check_resize(fields, arrived)?;
        }
        // The peer's answer to our close says nothing of what its program will still read.
        let was_closed = self.needs_slow_path && self.has_closed();
        if self.needs_slow_path {
            self.note_final_flags(message);
            changes.returns = self.peer_returns();
        }
        // As in TCP, data that arrives after both directions were shut down resets the connection.
        if arrived != 0 && self.read_shut && self.write_shut {
            self.broken = true;
            let arrival = self.inbound.receive_mark_only(message, arrived, inline);
            return Ok(Changes {
                arrival,
                reset: Some(Reset::ByPeer),
                ..changes
            });
        }

        self.outbound.receive(message, consumed);
        changes.room = consumed != 0;
        changes.arrival = self.inbound.receive(message, arrived, inline);
        if let Some(fields) = &fields {
            self.on_resize(fields);
        }
        let ends = flag::DONE_WRITING | if changes.returns { 0 } else { flag::CLOSED };
        changes.ended = !self.peer_ended && message.has(ends);
        self.peer_ended |= changes.ended;
        if self.peer_final
            && !(was_closed || changes.returns)
            && (message.has(flag::ABORTED) || !self.outbound.is_consumed())
        {
            changes.reset = Some(self.mark_reset());
        }
        Ok(changes)
    }

    /// Returns whether the message's cursors no longer count. Its final flags may still do.
    fn ignores_cursors_of(&mut self, message: &Message) -> bool {
        if message.has(flag::FAILOVER_VALIDATION) || self.peer_final {
            return true;
        }
        if self.broken {
            self.peer_final = message.has(FINAL);
        } else if self.returning.reads_tcp {
            self.note_final_flags(message);
        }
        self.broken || self.returning.reads_tcp
    }

    /// Records that the program has written `len` more bytes. Returns a reset if the peer has
    /// closed, since TCP's peer would answer the bytes with one.
    #[inline]
    pub fn write(&mut self, len: u32, urgent: bool) -> Option<Reset> {
        self.needs_slow_path |= urgent;
        self.outbound.write(len, urgent);
        self.peer_final.then(|| self.mark_reset())
    }

    /// Whether `len` bytes can go to `peer`, the other local end, without a message.
    #[inline(always)]
    pub fn can_hand_over(&self, peer: &Self, len: u32) -> bool {
        !(self.needs_slow_path | peer.needs_slow_path) && self.outbound.can_hand_over(len)
    }

    /// Moves the cursors of both ends as writing `len` bytes and delivering the message would.
    #[inline(always)]
    pub fn hand_over(&mut self, peer: &mut Self, len: u32) {
        peer.inbound.set_produced(self.outbound.hand_over(len));
    }

    /// Makes the last unsent byte urgent, for an urgent send that was cut short.
    pub fn mark_last_unsent_urgent(&mut self) {
        self.needs_slow_path = true;
        self.outbound.mark_last_unsent_urgent();
    }

    /// Makes another message due, because our last ones may have been lost.
    pub(super) fn resend_state(&mut self) {
        self.sent_flags &= !FINAL;
        self.inbound.owe_update();
    }

    /// Returns, for diagnostics, the peer's last cursors and flags, and then our own cursors with
    /// the flags that we last sent.
    pub fn diag_cursors(&self) -> [Message; 2] {
        let (peer_produced, peer_flags, consumed) = self.inbound.positions();
        let (produced, peer_consumed) = self.outbound.positions();
        let (ours, theirs) = (self.inbound.size(), self.outbound.size());
        [
            (
                peer_produced.in_ring(ours),
                peer_consumed.in_ring(theirs),
                peer_flags,
            ),
            (
                produced.in_ring(theirs),
                consumed.in_ring(ours),
                self.sent_flags,
            ),
        ]
        .map(|(producer, consumer, flags)| Message {
            producer,
            consumer,
            flags,
            resize: 0,
        })
    }

    /// Whether there has been no urgent data, and no step towards closing.
    #[inline]
    pub fn is_plain(&self) -> bool {
        !self.needs_slow_path
    }

    /// Whether the flow is plain, and `message` would only move its cursors.
    #[inline(always)]
    pub fn stays_plain_with(&self, message: &Message) -> bool {
        self.is_plain() && !message.has(!flag::WRITE_BLOCKED)
    }

    /// Whether the peer's ring may still be written.
    #[inline]
    pub fn can_produce(&self) -> bool {
        !(self.broken | self.peer_final | self.is_returning()) && self.outbound.size() != 0
    }

    /// Whether the unannounced bytes may wait for more: they are few, and no flag has to go with
    /// them.
    #[inline]
    pub fn can_hold_back(&self) -> bool {
        let outbound = &self.outbound;
        !self.write_shut
            && !outbound.has_urgent()
            && !outbound.is_blocked()
            && outbound.is_below_batch_size()
    }

    /// Whether it is certain that neither bytes nor a message have to be sent. The check is quick,
    /// and may return false although nothing is due.
    ///
    /// `may_hold` says whether the caller would hold back a small batch.
    #[inline(always)]
    pub fn has_nothing_to_send(&self, may_hold: impl FnOnce() -> bool) -> bool {
        let outbound = &self.outbound;
        !self.needs_slow_path
            && !self.inbound.owes_update()
            && match outbound.unannounced() {
                0 => true,
                _ if outbound.is_blocked() => !outbound.has_unannounced_data(),
                _ => outbound.is_below_batch_size() && may_hold(),
            }
    }

    /// Returns the flags that a message would have now.
    #[inline]
    fn flags(&self) -> u16 {
        if !self.needs_slow_path {
            return if self.outbound.is_blocked() {
                flag::WRITE_BLOCKED
            } else {
                0
            };
        }
        if self.broken {
            return flag::ABORTED | self.sent_flags & flag::DONE_WRITING;
        }
        if self.is_returning() {
            return self.returning_flags();
        }
        let drained = self.outbound.unsent() == 0 && !self.holds_end;
        let mut flags = self.outbound.flags();
        if self.echoes_urgent {
            flags |= self.inbound.flags();
        }
        if self.write_shut && drained {
            flags |= flag::DONE_WRITING;
        }
        // Answering a close at once lets the peer free its ring, however long the program takes.
        // Our own close waits until the last bytes are acknowledged, since a failover would write
        // them to the peer's ring again.
        if (self.app_closed && drained && self.outbound.unacked == 0) || self.peer_final {
            flags |= flag::CLOSED;
        }
        flags
    }

    /// Whether a message is due even if no more bytes are sent. With `holding`, bytes that are
    /// already in the peer's ring are no reason for one.
    #[inline]
    pub fn owes_message(&self, holding: bool) -> bool {
        if self.is_final() || self.holds_abort || self.outbound.size() == 0 {
            return false;
        }
        if (self.outbound.has_unannounced_data() && !holding) || self.inbound.owes_update() {
            return true;
        }
        let flags = self.flags();
        (flags ^ self.sent_flags) & NEEDS_MESSAGE != 0
            || flags & !self.sent_flags & flag::URGENT_PENDING != 0
    }

    /// Returns the message to send now, and records that the peer knows its contents.
    #[inline(always)]
    pub fn announce(&mut self) -> Message {
        self.sent_flags = self.flags();
        let producer = self.outbound.announce().cursor;
        let consumer = self.inbound.announce().cursor;
        Message {
            producer,
            consumer,
            flags: self.sent_flags,
            resize: self.resizer.word,
        }
    }
}
