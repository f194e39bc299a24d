// SPDX-License-Identifier: GPL-2.0

//! How a connection ends. The flags are those of RFC 7609, section 4.8, and a program sees the
//! states and the errors that TCP would give it.

use super::{Flow, FINAL};
use crate::cdc::message::flag;

/// The state that TCP would be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Neither end has ended its stream.
    Established,
    /// The program has ended our stream, and the peer has yet to be told.
    FinWait1,
    /// The peer has been told that our stream has ended, and its own goes on.
    FinWait2,
    /// The peer has ended its stream, and ours goes on.
    CloseWait,
    /// Both streams have ended, and the peer has yet to be told of ours.
    LastAck,
    /// Both streams have ended and the peer has been told, or the connection is broken.
    Closed,
}

/// Why a stream broke, as TCP would tell the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// The peer has reset the connection, and the program gets `ECONNRESET`.
    ByPeer,
    /// The peer's end of stream came before the reset, and the program gets `EPIPE`.
    AfterEnd,
}

impl Flow {
    /// Records the program's `shutdown`. The end of stream follows the bytes already written.
    pub fn shut_down(&mut self, read: bool, write: bool) {
        self.needs_slow_path = true;
        self.read_shut |= read;
        self.write_shut |= write;
    }

    /// Records that the program has closed the socket. What it wrote is still sent.
    pub fn close(&mut self) {
        self.shut_down(true, true);
        self.app_closed = true;
    }

    /// Makes our end of stream wait, or lets it go.
    pub fn hold_end(&mut self, holds: bool) {
        self.holds_end = holds;
    }

    /// Aborts the connection (RFC 7609, section 4.8.2). Unsent bytes are dropped, and the next
    /// message tells the peer.
    pub fn abort(&mut self) {
        self.broken = true;
        self.needs_slow_path = true;
    }

    /// Makes the message of an aborted flow wait, or lets it go.
    pub fn hold_abort(&mut self, holds: bool) {
        self.holds_abort = holds && self.broken;
    }

    /// Records that the transport can carry no more messages. Returns whether that cuts the stream
    /// short.
    pub fn transport_lost(&mut self) -> bool {
        let cut = !self.broken && !self.peer_final && self.phase() != Phase::Closed;
        self.broken |= cut;
        self.peer_final = true;
        self.needs_slow_path = true;
        self.sent_flags = self.flags() | flag::CLOSED;
        cut
    }

    /// Marks the stream as broken by the peer, and returns the error that the program gets.
    pub(super) fn mark_reset(&mut self) -> Reset {
        self.broken = true;
        if self.peer_ended && !self.write_shut {
            Reset::AfterEnd
        } else {
            Reset::ByPeer
        }
    }

    /// Returns the state that TCP would be in.
    pub fn phase(&self) -> Phase {
        let fin_sent = self.has_ended() || (self.is_final() && !self.is_returning());
        match (self.write_shut, fin_sent, self.peer_ended) {
            _ if self.broken => Phase::Closed,
            (false, _, false) => Phase::Established,
            (false, _, true) => Phase::CloseWait,
            (true, false, false) => Phase::FinWait1,
            (true, true, false) => Phase::FinWait2,
            (true, false, true) => Phase::LastAck,
            (true, true, true) => Phase::Closed,
        }
    }

    /// Whether we have sent our close, or both streams have ended.
    pub(super) fn has_closed(&self) -> bool {
        (self.is_final() && !self.is_returning()) || self.phase() == Phase::Closed
    }

    /// Returns whether the program has shut down reading, and whether writing.
    pub fn shutdown(&self) -> (bool, bool) {
        (self.read_shut, self.write_shut)
    }

    /// Whether either end has aborted the connection, or its transport has failed.
    #[inline]
    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// Whether we have told the peer that our stream has ended.
    pub fn has_ended(&self) -> bool {
        self.sent_flags & flag::DONE_WRITING != 0
    }

    /// Whether the peer has ended its stream in good order.
    #[inline]
    pub fn peer_ended(&self) -> bool {
        self.peer_ended
    }

    /// Whether a reader with nothing left to read returns instead of waiting.
    #[inline]
    pub fn reading_is_over(&self) -> bool {
        self.read_shut || self.peer_ended || self.broken
    }

    /// Whether the program may write no more.
    #[inline]
    pub fn writing_is_over(&self) -> bool {
        self.write_shut || self.broken
    }

    /// Whether the peer has promised never to write to our ring again.
    pub fn peer_is_final(&self) -> bool {
        self.peer_final
    }

    /// Whether the peer has closed in good order.
    pub fn peer_closed(&self) -> bool {
        self.peer_closed
    }

    /// Whether the program has closed in good order and the peer has been told, so that the peer's
    /// answer only says that it no longer writes to our ring.
    pub fn has_left(&self) -> bool {
        self.app_closed && self.is_final() && !self.broken && !self.is_returning()
    }

    /// Whether we have sent our last message.
    #[inline]
    pub fn is_final(&self) -> bool {
        self.sent_flags & FINAL != 0
    }
}
