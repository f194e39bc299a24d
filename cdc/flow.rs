// SPDX-License-Identifier: GPL-2.0

//! Both directions of a connection, and how it ends, by TCP's rules.

use super::{
    inbound::{Arrival, Inbound},
    message::{flag, Message},
    outbound::Outbound,
    resize::Resizer,
    BadCursor,
};

/// After one of these, an end sends nothing more and never writes to the other's ring again.
const FINAL: u16 = flag::CLOSED | flag::ABORTED;
/// The flags whose change is worth a message of its own.
const PRESSING: u16 = flag::URGENT_PRESENT | flag::URGENT_SEEN | flag::DONE_WRITING | FINAL;

/// The state that TCP would be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Established,
    FinWait1,
    FinWait2,
    CloseWait,
    LastAck,
    Closed,
}

/// Why a stream broke, as TCP would tell the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// `ECONNRESET`.
    ByPeer,
    /// `EPIPE`: the peer's end of stream came first.
    AfterEnd,
}

/// What a message changed.
#[derive(Clone, Copy, Debug, Default)]
pub struct News {
    pub arrival: Arrival,
    /// The peer has made room.
    pub room: bool,
    /// The peer has ended its stream.
    pub ended: bool,
    pub reset: Option<Reset>,
}

#[derive(Debug, Default)]
pub struct Flow {
    pub inbound: Inbound,
    pub outbound: Outbound,
    pub(super) resizer: Resizer,
    read_shut: bool,
    write_shut: bool,
    /// The program has closed the socket.
    abandoned: bool,
    broken: bool,
    peer_ended: bool,
    peer_final: bool,
    peer_closed: bool,
    /// Until urgent data or closing sets this, only the cursors matter.
    eventful: bool,
    /// Both ends know `URGENT_SEEN`.
    echoes_urgent: bool,
    /// The flags of our last message.
    told: u16,
}

impl Flow {
    pub fn new(ring_size: u32) -> Self {
        Self {
            inbound: Inbound::new(ring_size),
            ..Self::default()
        }
    }

    /// The peer has agreed to echo the urgent flag, and expects the same.
    pub fn echo_urgent(&mut self) {
        self.echoes_urgent = true;
    }

    /// Applies a message; `inline` says whether `SO_OOBINLINE` is set. A bad one changes nothing.
    #[inline]
    pub fn receive(
        &mut self,
        message: &Message,
        inline: impl Fn() -> bool,
    ) -> Result<News, BadCursor> {
        let mut news = News::default();
        self.eventful |= message.has(!flag::WRITE_BLOCKED);
        if message.has(flag::FAILOVER_VALIDATION) || self.peer_final {
            return Ok(news);
        }
        if self.broken {
            self.peer_final = message.has(FINAL);
            return Ok(news);
        }
        let (arrived, consumed) = (self.inbound.check(message)?, self.outbound.check(message)?);
        if arrived != 0 && self.peer_ended {
            return Err(BadCursor);
        }
        let note = self.resizer.check(message)?;
        if let Some(note) = &note {
            self.check_note(note, arrived)?;
        }
        // The answer to our close says nothing of what the peer's program will still read.
        let was_closed = self.eventful && (self.is_final() || self.phase() == Phase::Closed);
        self.peer_final = message.has(FINAL);
        self.peer_closed = message.flags & FINAL == flag::CLOSED;
        if arrived != 0 && self.read_shut && self.write_shut {
            self.broken = true;
            let arrival = self.inbound.refuse(message, arrived, inline);
            return Ok(News {
                arrival,
                reset: Some(Reset::ByPeer),
                ..news
            });
        }

        self.outbound.receive(message, consumed);
        news.room = consumed != 0;
        news.arrival = self.inbound.receive(message, arrived, inline);
        if let Some(note) = &note {
            self.hear_note(note);
        }
        news.ended = !self.peer_ended && message.has(flag::DONE_WRITING | flag::CLOSED);
        self.peer_ended |= news.ended;
        if self.peer_final
            && !was_closed
            && (message.has(flag::ABORTED) || !self.outbound.is_consumed())
        {
            news.reset = Some(self.break_off());
        }
        Ok(news)
    }

    fn break_off(&mut self) -> Reset {
        self.broken = true;
        if self.peer_ended && !self.write_shut {
            Reset::AfterEnd
        } else {
            Reset::ByPeer
        }
    }

    /// The program has handed over `len` more bytes. A closed peer would answer them with a reset.
    #[inline]
    pub fn write(&mut self, len: u32, urgent: bool) -> Option<Reset> {
        self.eventful |= urgent;
        self.outbound.write(len, urgent);
        self.peer_final.then(|| self.break_off())
    }

    /// Whether `len` bytes can go to `peer`, the other end itself, and leave nothing else to say.
    #[inline(always)]
    pub fn can_hand_over(&self, peer: &Self, len: u32) -> bool {
        !(self.eventful | peer.eventful) && self.outbound.can_hand_over(len)
    }

    /// Does what writing those bytes, a message and its receipt would.
    #[inline(always)]
    pub fn hand_over(&mut self, peer: &mut Self, len: u32) {
        peer.inbound.take_over(self.outbound.hand_over(len));
    }

    /// For an urgent send that was cut short.
    pub fn mark_last_unsent_urgent(&mut self) {
        self.eventful = true;
        self.outbound.mark_last_unsent_urgent();
    }

    pub fn shut_down(&mut self, read: bool, write: bool) {
        self.eventful = true;
        self.read_shut |= read;
        self.write_shut |= write;
    }

    /// The program has closed the socket. What it wrote still goes out.
    pub fn close(&mut self) {
        self.shut_down(true, true);
        self.abandoned = true;
    }

    /// Drops what is unsent and tells the peer.
    pub fn abort(&mut self) {
        (self.broken, self.eventful) = (true, true);
    }

    /// No message will pass any more. Returns whether that cuts the stream short.
    pub fn sever(&mut self) -> bool {
        let cut = !self.broken && !self.peer_final && self.phase() != Phase::Closed;
        self.broken |= cut;
        (self.peer_final, self.eventful) = (true, true);
        self.told = self.flags() | flag::CLOSED;
        cut
    }

    /// Our last messages may have been lost, so another is due.
    pub(super) fn repeat(&mut self) {
        self.told &= !FINAL;
        self.inbound.owe_update();
    }

    pub fn phase(&self) -> Phase {
        let fin_sent = self.told & (flag::DONE_WRITING | FINAL) != 0;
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

    /// What the peer has last told us, and our own cursors with the flags that it last heard.
    pub fn both_sides(&self) -> [Message; 2] {
        let (peer_produced, peer_flags, consumed) = self.inbound.positions();
        let (produced, peer_consumed) = self.outbound.positions();
        let (ours, theirs) = (self.inbound.size(), self.outbound.size());
        [
            (
                peer_produced.in_ring(ours),
                peer_consumed.in_ring(theirs),
                peer_flags,
            ),
            (produced.in_ring(theirs), consumed.in_ring(ours), self.told),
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
        !self.eventful
    }

    #[inline]
    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// Whether we have told the peer that our stream has ended.
    pub fn has_ended(&self) -> bool {
        self.told & flag::DONE_WRITING != 0
    }

    /// Whether the peer has ended its stream in good order.
    #[inline]
    pub fn peer_ended(&self) -> bool {
        self.peer_ended
    }

    /// Whether a reader with nothing left to read doesn't wait.
    #[inline]
    pub fn reading_is_over(&self) -> bool {
        self.read_shut || self.peer_ended || self.broken
    }

    #[inline]
    pub fn writing_is_over(&self) -> bool {
        self.write_shut || self.broken
    }

    /// Whether the peer's ring may still be written.
    #[inline]
    pub fn can_produce(&self) -> bool {
        !self.broken && !self.peer_final && self.outbound.size() != 0
    }

    /// Whether the peer has promised never to write to our ring again.
    pub fn peer_is_final(&self) -> bool {
        self.peer_final
    }

    /// Whether the peer has closed in good order.
    pub fn peer_closed(&self) -> bool {
        self.peer_closed
    }

    /// Whether our last message has gone.
    pub fn is_final(&self) -> bool {
        self.told & FINAL != 0
    }

    /// Whether the unannounced bytes are few enough, and nothing so pressing, that they can wait.
    #[inline]
    pub fn can_hold_back(&self) -> bool {
        let outbound = &self.outbound;
        !self.write_shut
            && !outbound.has_urgent()
            && !outbound.is_blocked()
            && outbound.is_short_of_a_batch()
    }

    /// A quick way to see, most of the time, that neither bytes nor a message should go.
    #[inline(always)]
    pub fn is_at_rest(&self, may_hold: impl FnOnce() -> bool) -> bool {
        let outbound = &self.outbound;
        !self.eventful
            && !self.inbound.owes_update()
            && match outbound.unannounced() {
                0 => true,
                _ if outbound.is_blocked() => !outbound.has_news(),
                _ => outbound.is_short_of_a_batch() && may_hold(),
            }
    }

    #[inline]
    fn flags(&self) -> u16 {
        if !self.eventful {
            return if self.outbound.is_blocked() {
                flag::WRITE_BLOCKED
            } else {
                0
            };
        }
        if self.broken {
            return flag::ABORTED | self.told & flag::DONE_WRITING;
        }
        let drained = self.outbound.unsent() == 0;
        let mut flags = self.outbound.flags();
        if self.echoes_urgent {
            flags |= self.inbound.flags();
        }
        if self.write_shut && drained {
            flags |= flag::DONE_WRITING;
        }
        // Answering a close at once lets the peer free its ring, however long the program takes.
        // Our own close waits for the last bytes, which a failover would write there again.
        if (self.abandoned && drained && self.outbound.in_doubt == 0) || self.peer_final {
            flags |= flag::CLOSED;
        }
        flags
    }

    /// Whether a message should go even if no more bytes do. `holding` keeps produced bytes back.
    #[inline]
    pub fn owes_message(&self, holding: bool) -> bool {
        if self.is_final() || self.outbound.size() == 0 {
            return false;
        }
        if (self.outbound.has_news() && !holding) || self.inbound.owes_update() {
            return true;
        }
        let flags = self.flags();
        (flags ^ self.told) & PRESSING != 0 || flags & !self.told & flag::URGENT_PENDING != 0
    }

    /// The message to send now.
    #[inline]
    pub fn announce(&mut self) -> Message {
        self.told = self.flags();
        let (producer, consumer) = (
            self.outbound.announce().cursor,
            self.inbound.announce().cursor,
        );
        Message {
            producer,
            consumer,
            flags: self.told,
            resize: self.resizer.word,
        }
    }
}
