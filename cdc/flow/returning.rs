// SPDX-License-Identifier: GPL-2.0

//! A flow's part in a return to TCP: it stops producing, and its last message has `RETURNING`.
//!
//! That message is final like a close, so each ring is freed by the usual rules. The flow goes on
//! receiving until the peer's bytes come by TCP.

use super::{Flow, Phase, FINAL};
use crate::cdc::message::{flag, Message};

#[derive(Debug, Default)]
pub(super) struct Returning {
    /// Both ends have agreed to the extension, and neither has ruled a return out since.
    is_allowed: bool,
    has_begun: bool,
    /// The peer's last message had `RETURNING`.
    pub by_peer: bool,
    /// The peer's further bytes come by TCP, so only the final flags of its messages count.
    pub reads_tcp: bool,
}

impl Flow {
    /// Allows or forbids a return that has yet to begin.
    pub fn allow_return(&mut self, is_allowed: bool) {
        self.returning.is_allowed = is_allowed;
    }

    /// Whether the peer would take part in a return.
    #[inline]
    pub fn allows_return(&self) -> bool {
        self.returning.is_allowed
    }

    /// Whether a return would need nothing from the peer, because the stream is over.
    pub fn returns_alone(&self) -> bool {
        self.broken || self.peer_closed || (self.peer_final && self.phase() == Phase::Closed)
    }

    /// Whether a return would save the stream from the loss of its transport.
    pub fn can_outlive_transport(&self) -> bool {
        self.is_returning() || (self.allows_return() && !self.returns_alone() && !self.is_final())
    }

    /// Stops producing, and makes our last message due. The program may write no more to the flow.
    pub fn begin_return(&mut self) {
        self.returning.has_begun = true;
        self.needs_slow_path = true;
    }

    #[inline]
    pub fn is_returning(&self) -> bool {
        self.returning.has_begun
    }

    /// Whether the peer's last message has said that it returns.
    pub fn peer_returns(&self) -> bool {
        self.returning.by_peer
    }

    /// Whether we have sent our last message, and wait for no answer to it.
    #[inline]
    pub fn needs_no_message(&self) -> bool {
        self.is_final() && (self.peer_final || !self.is_returning())
    }

    /// Records that a returning flow can send no message. Those that have arrived still count.
    pub fn stop_sending(&mut self) {
        self.sent_flags |= flag::CLOSED;
    }

    /// Records that a returning flow can neither send nor receive a message.
    pub fn stop_messages(&mut self) {
        self.stop_sending();
        self.peer_final = true;
    }

    /// Takes no more bytes from messages.
    pub(crate) fn stop_receiving(&mut self) {
        self.returning.reads_tcp = true;
    }

    /// Records the final flags of the peer's message, if it has any.
    #[inline]
    pub(super) fn note_final_flags(&mut self, message: &Message) {
        self.peer_final = message.has(FINAL);
        self.peer_closed = message.flags & FINAL == flag::CLOSED;
        if self.peer_closed && message.has(flag::RETURNING) {
            self.peer_closed = false;
            self.returning.by_peer = true;
        }
    }

    /// Returns the flags of a returning flow's last message.
    #[cold]
    pub(super) fn returning_flags(&self) -> u16 {
        // On SMC-D this message may overwrite one that the peer has not read.
        let urgent = self.outbound.flags() & !flag::WRITE_BLOCKED;
        let returns = if self.peer_closed { 0 } else { flag::RETURNING };
        flag::CLOSED | returns | urgent | self.sent_flags & flag::DONE_WRITING
    }
}
