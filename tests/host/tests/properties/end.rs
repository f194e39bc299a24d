// SPDX-License-Identifier: GPL-2.0

//! One end of a connection, checked against a model that counts the bytes of each stream from its
//! start.

use crate::input::Input;
use smc_protocol::cdc::{Cursor, Delivery, Flow, Message, Packet, Receiver, Sender, Span, Verdict};
use std::convert::Infallible;

// These are the flags of RFC 7609, appendix A.4.
pub const VALIDATION: u16 = 0x0800;
pub const DONE_WRITING: u16 = 0x0080;
pub const CLOSED: u16 = 0x0040;
pub const ABORTED: u16 = 0x0020;
/// This flag is our extension.
pub const RETURNING: u16 = 0x0200;

/// The rings are small, so that a short input wraps them often.
pub const RING_SIZES: [u32; 4] = [8, 16, 37, 200];
const SEND_BUFFER: u64 = 500;
const TOKEN: u32 = 0x0a0b_0c0d;

/// The model's value of a byte in a ring, which is its offset in the stream.
pub type Byte = u64;

pub fn cursor(total: u64, size: u32) -> Cursor {
    Cursor {
        wrap: (total / u64::from(size)) as u16,
        count: (total % u64::from(size)) as u32,
    }
}

/// Returns the stream offset from `first` to `last` that the cursor names, if any.
pub fn place(at: Cursor, size: u32, first: u64, last: u64) -> Option<u64> {
    let total = u64::from(at.wrap) * u64::from(size) + u64::from(at.count);
    (at.count < size && (first..=last).contains(&total)).then_some(total)
}

/// Bytes for the peer's ring, and the message that follows them.
pub struct Burst {
    pub bytes: Vec<Byte>,
    pub packet: Packet,
    pub delivery: Delivery,
}

pub struct End {
    pub flow: Flow,
    sender: Option<Sender>,
    pub receiver: Receiver<u8>,
    pub ring: Vec<Option<Byte>>,
    /// Every byte that has been copied out of the ring.
    spill: Vec<Option<Byte>>,
    /// The stream's length up to and including the last spilled byte.
    spill_end: u64,
    inline: bool,
    /// The cursors of our last message, and the peer's last consumer cursor.
    pub told_produced: u64,
    pub told_consumed: u64,
    pub peer_consumed: u64,
    /// The bytes before this offset have left the send queue.
    pub released: u64,
    /// The bytes before this offset have been put into the peer's ring.
    furthest: u64,
    /// The reader's offset in the stream.
    pub read: u64,
    /// The urgent bytes that the program has written, and those that the peer has marked.
    pub urgent_sent: Vec<Byte>,
    pub urgent_heard: Vec<Byte>,
    has_said_last_word: bool,
    pub is_closed: bool,
    pub was_reset: bool,
    /// A message has said that the peer returns to TCP.
    pub was_told_to_return: bool,
}

impl End {
    /// Creates an end. `sizes` has the size of our ring, and that of the peer's.
    pub fn new(sizes: [u32; 2], is_rdma: bool, echoes: bool, input: &mut Input) -> End {
        let mut flow = Flow::new(sizes[0]);
        flow.outbound.open(sizes[1]);
        if echoes {
            flow.echo_urgent();
        }
        End {
            flow,
            sender: is_rdma.then(|| Sender::new(TOKEN)),
            receiver: Receiver::default(),
            ring: vec![None; sizes[0] as usize],
            spill: vec![],
            spill_end: 0,
            inline: input.one_in(3),
            told_produced: 0,
            told_consumed: 0,
            peer_consumed: 0,
            released: 0,
            furthest: 0,
            read: 0,
            urgent_sent: vec![],
            urgent_heard: vec![],
            has_said_last_word: false,
            is_closed: false,
            was_reset: false,
            was_told_to_return: false,
        }
    }

    /// Writes `byte` to its place in our ring, as the peer would.
    pub fn store(&mut self, byte: Byte) {
        let size = self.ring.len();
        self.ring[byte as usize % size] = Some(byte);
    }

    /// Panics if `span` leaves the ring.
    fn bytes_of(&self, span: Span) -> impl Iterator<Item = Option<Byte>> + '_ {
        let piece = |(at, len): (u32, u32)| &self.ring[at as usize..(at + len) as usize];
        span.pieces(0).into_iter().flat_map(piece).copied()
    }

    /// Makes one of the program's calls.
    pub fn run_program(&mut self, input: &mut Input) {
        let call = input.byte();
        input.trace(format_args!("{:p} makes call {call}", self));
        match call {
            _ if self.is_closed => {}
            0..=19 => self.spill(input.byte().into(), input),
            20..=99 => _ = self.read(input.byte().into(), input),
            100..=109 => self.peek(input.below(40) as u32, input.byte().into()),
            110..=114 => self.flow.inbound.take_urgent(),
            115..=219 => self.write(1 + input.below(100) as u32, false),
            220..=246 => self.write(1 + input.below(20) as u32, true),
            247 => self.cut_urgent_write_short(),
            248..=250 => self.flow.shut_down(false, true),
            251 => self.flow.shut_down(true, input.one_in(2)),
            252..=254 => self.close(),
            255 => self.flow.abort(),
        }
    }

    pub fn spill(&mut self, len: u32, input: &mut Input) {
        let (span, _) = self.flow.inbound.oldest(len);
        let bytes: Vec<_> = self.bytes_of(span).collect();
        if let Some(last) = bytes.last() {
            self.spill_end = last.expect("a byte that never came") + 1;
            self.spill.extend(bytes);
            self.flow.inbound.spill(span.len);
        }
        let is_beyond = self.flow.inbound.unread() as usize > self.ring.len() + 1;
        input.note_if(is_beyond, "more unread than the ring holds");
    }

    pub fn write(&mut self, len: u32, is_urgent: bool) {
        let end = self.flow.outbound.written() + u64::from(len);
        if !self.flow.writing_is_over() && end <= self.released + SEND_BUFFER {
            self.urgent_sent.extend(is_urgent.then_some(end - 1));
            self.was_reset |= self.flow.write(len, is_urgent).is_some();
        }
    }

    fn cut_urgent_write_short(&mut self) {
        if !self.flow.writing_is_over() && self.flow.outbound.unsent() != 0 {
            self.urgent_sent.push(self.flow.outbound.written() - 1);
            self.flow.mark_last_unsent_urgent();
        }
    }

    pub fn close(&mut self) {
        if self.flow.inbound.unread() != 0 {
            self.flow.abort();
        }
        self.flow.close();
        self.is_closed = true;
    }

    pub fn next_unread(&self) -> u64 {
        self.flow.inbound.received() - u64::from(self.flow.inbound.unread())
    }

    /// Asserts that a reader gets the stream's bytes in order, and none from before or beyond it.
    fn peek(&self, ahead: u32, len: u32) {
        let reading = self.flow.inbound.reading(ahead, len, || self.inline);
        let start = self.next_unread() + u64::from(ahead + reading.skipped);
        assert!(reading.span.len <= len);
        let bytes = match reading.in_spill {
            Some(back) => {
                assert!(back <= self.flow.inbound.spilled(), "a freed byte");
                self.spill[self.spill.len() - back as usize..][..reading.span.len as usize].to_vec()
            }
            None => self.bytes_of(reading.span).collect(),
        };
        for (expected, found) in (start..).zip(bytes) {
            assert!(expected < self.flow.inbound.received(), "a byte too many");
            match reading.kept {
                Some(kept) => assert_eq!(kept, expected as u8, "the wrong byte was kept"),
                None => assert_eq!(found, Some(expected), "a wrong byte"),
            }
        }
        if let Some(span) = self.flow.inbound.unmarked(len).filter(|_| ahead == 0) {
            assert_eq!(span, reading.span);
        }
    }

    /// Reads up to `len` bytes, and returns whether the reader has moved.
    pub fn read(&mut self, len: u32, input: &mut Input) -> bool {
        self.peek(0, len);
        let inline = self.inline;
        let reading = self.flow.inbound.reading(0, len, || inline);
        let start = self.next_unread() + u64::from(reading.skipped);
        assert!(start >= self.read, "a repeated byte");
        for skipped in self.read..start {
            let is_out_of_band = !inline && self.urgent_heard.contains(&skipped);
            assert!(is_out_of_band, "a lost byte");
            input.note("an urgent byte left out");
        }
        self.read = start + u64::from(reading.span.len);
        self.flow.inbound.consume(reading.skipped, || inline);
        self.flow.inbound.consume(reading.span.len, || inline);
        input.note_if(self.read > 2 * self.ring.len() as u64, "a ring that wraps");
        reading.skipped + reading.span.len != 0
    }

    /// Sends what is due, or a first part of it.
    pub fn transmit(&mut self, input: &mut Input) -> Option<Burst> {
        let (pieces, longest) = (input.pick(&[4, 2, 1]), input.pick(&[u32::MAX, 5]));
        let (flow, mut bytes) = (&mut self.flow, vec![]);
        let (size, written) = (flow.outbound.size(), flow.outbound.written());
        let ready = flow.outbound.unsent().min(flow.outbound.room());
        let limit = if flow.can_produce() { ready } else { 0 };
        if limit == 0 && !flow.owes_message(false) {
            return None;
        }
        assert!(
            !flow.has_nothing_to_send(|| false),
            "the quick check misses work"
        );
        assert!(!self.has_said_last_word, "a message after the last");
        let may_write = !flow.peer_is_final();
        let put = |offset: u32, back: u32, most: u32| {
            let (start, len) = (written - u64::from(back), most.min(longest));
            let end = start + u64::from(len);
            assert!(may_write, "a write to a ring that may be another's");
            assert!(offset == cursor(start, size).count && offset + len <= size);
            assert!(self.released <= start && end <= written, "not in the queue");
            assert!(end <= self.peer_consumed + u64::from(size), "an overrun");
            bytes.extend(start..end);
            self.furthest = self.furthest.max(end);
            Ok::<_, Infallible>(len)
        };
        let Ok((packet, delivery)) = match &mut self.sender {
            Some(sender) => sender.transmit(flow, limit, pieces, put),
            None => flow.outbound.fill(limit, pieces, put).map(|moved| {
                let (sequence, token, message) = (0, TOKEN, flow.announce());
                let packet = Packet {
                    sequence,
                    token,
                    message,
                };
                (packet, Delivery(moved))
            }),
        };
        assert_eq!(Packet::parse(&packet.encode()), Some(packet));
        input.trace(format_args!("{:p} sends {bytes:?} {packet:x?}", self));
        let is_validation = packet.message.has(VALIDATION);
        input.note_if(is_validation && !bytes.is_empty(), "bytes written again");
        if !is_validation {
            self.check_own(&packet.message);
        }
        Some(Burst {
            bytes,
            packet,
            delivery,
        })
    }

    fn check_own(&mut self, message: &Message) {
        let (inbound, outbound) = (&self.flow.inbound, &self.flow.outbound);
        // An abort or a return in the course of a failover takes back what wasn't written again.
        let is_abort = message.has(ABORTED | RETURNING) || self.flow.peer_is_final();
        let first = if is_abort { 0 } else { self.told_produced };
        let produced = place(message.producer, outbound.size(), first, self.furthest)
            .expect("we announce bytes that we never wrote");
        self.told_produced = self.told_produced.max(produced);
        // An urgent byte is kept aside.
        let last = self.spill_end.max(self.next_unread() + 1);
        self.told_consumed = place(message.consumer, inbound.size(), self.told_consumed, last)
            .expect("we give away unread bytes");
        if message.has(DONE_WRITING) && !is_abort {
            assert_eq!(self.told_produced, outbound.written(), "an early end");
        }
        self.has_said_last_word = message.has(CLOSED | ABORTED);
    }

    pub fn delivered(&mut self, delivery: Delivery) {
        self.released += u64::from(match &mut self.sender {
            Some(sender) => sender.delivered(&mut self.flow, delivery),
            None => delivery.0,
        });
        assert!(self.released <= self.furthest, "unsent bytes are freed");
    }

    pub fn switch_link(&mut self, input: &Input) {
        input.trace(format_args!("{:p} moves to another link", self));
        let sender = self.sender.as_mut().expect("SMC-D has no links");
        self.released += u64::from(sender.switch(&mut self.flow));
        self.has_said_last_word = false;
    }

    /// Passes a packet through the receiver, and returns the message to apply, if there is one.
    pub fn sort(&mut self, packet: &Packet, link: u8, input: &mut Input) -> Option<Message> {
        match self.receiver.receive(packet, link, &self.flow) {
            Verdict::Apply(message) | Verdict::ApplyAndRelease(message) => return Some(message),
            Verdict::Ignore => {}
            Verdict::AwaitValidation => {
                assert!(self.receiver.is_validating() && packet.message.has(VALIDATION));
                input.note("a validation that finds a message missing");
            }
        }
        None
    }

    /// Returns the next message that a failover has held back, once it need wait no longer.
    pub fn release(&mut self, input: &mut Input) -> Option<Message> {
        let was_validating = self.receiver.is_validating();
        let released = self.receiver.release(&self.flow);
        let is_settled = was_validating && !self.receiver.is_validating();
        input.note_if(is_settled, "a validation that is settled");
        released.map(|(message, _)| message)
    }

    /// Applies a message, and returns whether it was accepted. It must be accepted exactly if its
    /// cursors are valid.
    pub fn apply(&mut self, message: &Message, input: &mut Input) -> bool {
        input.trace(format_args!("{:p} receives {message:x?}", self));
        let (flow, inline) = (&mut self.flow, self.inline);
        let (size, received) = (flow.inbound.size(), flow.inbound.received());
        let room = match flow.peer_ended() {
            true => received,
            false => self.told_consumed + u64::from(size),
        };
        let produced = place(message.producer, size, received, room);
        let (first, last) = (self.peer_consumed, self.told_produced);
        let consumed = place(message.consumer, flow.outbound.size(), first, last);
        let is_heard = !flow.is_broken() && !flow.peer_is_final() && !message.has(VALIDATION);

        let view = |it: &Flow| (it.diag_cursors(), it.phase(), it.inbound.urgent());
        let (before, outcome) = (view(flow), flow.receive(message, || inline));
        // A returning flow ignores the cursors once the peer's bytes come by TCP.
        let has_no_effect = flow.diag_cursors() == before.0 && flow.inbound.urgent() == before.2;
        if flow.is_returning() && has_no_effect && outcome.is_ok() {
            return true;
        }
        let (true, Some(produced), Some(consumed)) = (is_heard, produced, consumed) else {
            assert_eq!(outcome.is_err(), is_heard, "a bad cursor passes");
            assert_eq!(view(flow), before, "a refused message leaves its mark");
            return outcome.is_ok();
        };
        let changes = outcome.expect("a good cursor is refused");
        self.was_reset |= changes.reset.is_some();
        self.was_told_to_return |= changes.returns;
        input.note_if(changes.reset.is_some(), "a reset");
        assert!(changes.reset.is_none() || flow.is_broken());
        assert!(!changes.ended || message.has(DONE_WRITING | CLOSED));
        if flow.inbound.received() == produced {
            self.peer_consumed = consumed;
        } else {
            assert!(changes.reset.is_some(), "bytes are dropped without a reset");
        }
        assert!(flow.inbound.unread() <= flow.inbound.spilled() + size + 1);

        let arrived = self.bytes_of(changes.arrival.span);
        assert!(arrived.eq((received..produced).map(Some)), "wrong bytes");
        if let Some(offset) = changes.arrival.urgent_offset {
            // A peer that marks a spilled byte may have overwritten it, and spoils only its own
            // data.
            let is_spilled = produced <= self.spill_end;
            assert!(is_spilled || self.ring[offset as usize] == Some(produced - 1));
            self.flow.inbound.keep_urgent((produced - 1) as u8);
            self.urgent_heard.push(produced - 1);
        }
        true
    }
}
