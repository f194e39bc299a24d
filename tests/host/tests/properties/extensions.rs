// SPDX-License-Identifier: GPL-2.0

//! One SMC-R end with bundles and elastic rings, whose peer may send anything.

use crate::end::cursor;
use crate::input::Input;
use smc_protocol::cdc::{
    Answer, Bundle, Delivery, Flow, Message, Offer, Packet, Record, Sender, Sizes, Span,
};
use std::collections::VecDeque;
use std::convert::Infallible;

pub const CASES: &[&str] = &[
    "a bad bundle",
    "several records",
    "carried bytes that wrap",
    "a refused message",
    "a ring that grew",
    "a ring that shrank",
    "a refused offer",
    "a read from the old ring",
    "a write to the peer's new ring",
];

const SIZES: Sizes = Sizes {
    least: 8,
    usual: 16,
    most: 64,
};
const WRITE_BLOCKED: u16 = 0x8000;
const URGENT_AND_BLOCKED: u16 = 0xf100;

struct Run {
    flow: Flow,
    sender: Sender,
    unacknowledged: VecDeque<Delivery>,
    ring: Vec<u8>,
    offered: Option<Vec<u8>>,
    old: Option<Vec<u8>>,
    /// Each byte of the peer's stream, as it was when it arrived.
    stream: Vec<u8>,
    /// The size of the ring that our writes are aimed at, and whether that is still the first.
    peer_ring: (u32, bool),
    told: Message,
    inline: bool,
}

/// Returns the offsets of the bytes in `span`. Their use panics if the span leaves its ring.
fn offsets(span: Span) -> impl Iterator<Item = usize> {
    let piece = |(at, len): (u32, u32)| at as usize..(at + len) as usize;
    span.pieces(0).into_iter().flat_map(piece)
}

pub fn check(input: &mut Input) {
    let [size, peer_size] = [(); 2].map(|()| input.pick(&[8, 16, 64]));
    let mut flow = Flow::new(size);
    flow.allow_resizing(SIZES, !input.one_in(8));
    flow.outbound.open(peer_size);
    let mut run = Run {
        flow,
        sender: Sender::new(1),
        unacknowledged: VecDeque::new(),
        ring: vec![0; size as usize],
        offered: None,
        old: None,
        stream: vec![],
        peer_ring: (peer_size, true),
        told: Message::default(),
        inline: input.one_in(2),
    };
    while !input.is_empty() {
        match input.byte() {
            0..=79 => run.receive(input),
            80..=129 => _ = run.read(input.byte().into(), input),
            130..=179 => run.transmit(input),
            180..=209 => run.acknowledge(),
            210..=239 => run.resize_step(input),
            240.. => (0..4).for_each(|_| run.flow.review_ring()),
        }
        run.answer_offer(input);
    }
    while run.read(u32::MAX, input) {}
    assert_eq!(run.flow.inbound.unread(), 0, "bytes that can't be read");
    assert!(!run.flow.inbound.reads_old_ring(), "a ring is never freed");
}

impl Run {
    /// Makes up a message, mostly with valid cursors and with an answer to our present offer.
    fn compose(&self, input: &mut Input) -> Message {
        let ahead = input.below(self.ring.len() + 2) * input.below(2);
        let ours = (self.told.resize >> 56) as u8;
        let answer = input.pick(&[0, ours | 0x80, ours | 0x80, ours, 0x81]);
        let (number, bits) = (input.pick(&[0, 0, 0, 1, 2]), input.pick(&[3, 4, 5, 6]));
        Message {
            producer: cursor(self.flow.inbound.received() + ahead as u64, SIZES.most),
            consumer: self.told.producer,
            flags: match input.below(8) {
                0..=3 => 0,
                4..=6 => WRITE_BLOCKED,
                _ => input.u16() & URGENT_AND_BLOCKED,
            },
            resize: u64::from_be_bytes([number, bits, 1, answer, 0, 0, 0, 7]),
        }
    }

    fn receive(&mut self, input: &mut Input) {
        let mut send = vec![];
        for _ in 0..=input.below(3) {
            let packet = Packet {
                sequence: 0,
                token: 1,
                message: self.compose(input),
            };
            let len = input.below(12);
            let bytes = input.take(len);
            send.extend(Record::head(&packet, bytes.len() as u16));
            send.extend(bytes);
        }
        match input.below(32) {
            30 => input.damage(&mut send),
            31 => send.truncate(input.below(send.len())),
            _ => {}
        }
        let Some(bundle) = Bundle::parse(&send) else {
            return assert!(send.len() < Packet::SIZE || send[..2] != [0xfe, 44]);
        };
        let records: Vec<_> = bundle.collect();
        let good = || records.iter().map_while(|record| record.ok());
        let taken: usize = good().map(|it| Packet::SIZE + it.bytes.len()).sum();
        let errors = records.len() - good().count();
        assert_eq!(errors, usize::from(taken != send.len()), "stray bytes");
        input.note_if(errors != 0, "a bad bundle");
        input.note_if(good().count() > 1, "several records");
        good().for_each(|record| self.take(&record, input));
    }

    fn take(&mut self, record: &Record, input: &mut Input) {
        input.trace(format_args!("hears {record:x?}"));
        if let Some((span, bytes)) = record.place(&self.flow) {
            assert!(span.len as usize == bytes.len() && record.bytes.ends_with(bytes));
            input.note_if(span.before_wrap < span.len, "carried bytes that wrap");
            for (offset, &byte) in offsets(span).zip(bytes) {
                self.ring[offset] = byte;
            }
        }
        let view = |it: &Flow| (it.diag_cursors(), it.inbound.size(), it.outbound.room());
        let (before, inline) = (view(&self.flow), self.inline);
        let Ok(changes) = self.flow.receive(&record.packet.message, || inline) else {
            assert_eq!(
                view(&self.flow),
                before,
                "a refused message leaves its mark"
            );
            return input.note("a refused message");
        };
        let arrived = offsets(changes.arrival.span).map(|offset| self.ring[offset]);
        self.stream.extend(arrived);
        assert_eq!(self.stream.len() as u64, self.flow.inbound.received());
        if let Some(offset) = changes.arrival.urgent_offset {
            // A peer that marks a byte again may get another from the ring, but none from outside.
            self.flow.inbound.keep_urgent(self.ring[offset as usize]);
        }
        match self.flow.take_answer().map(|it| (it, self.offered.take())) {
            Some((Answer::Accepted, Some(ring))) => {
                input.note_if(ring.len() > self.ring.len(), "a ring that grew");
                input.note_if(ring.len() < self.ring.len(), "a ring that shrank");
                assert!(self.old.is_none(), "a third ring");
                self.old = Some(std::mem::replace(&mut self.ring, ring));
            }
            Some((Answer::Refused, Some(_))) => input.note("a refused offer"),
            Some((_, None)) => panic!("an answer to no offer"),
            None => {}
        }
        assert_eq!(self.flow.inbound.size() as usize, self.ring.len());
    }

    /// Reads up to `len` bytes, and returns whether the reader has moved. No later message may have
    /// changed a byte that had arrived.
    fn read(&mut self, len: u32, input: &mut Input) -> bool {
        let (inbound, inline) = (&mut self.flow.inbound, self.inline);
        let reading = inbound.reading(0, len, || inline);
        let start = (inbound.consumed() + u64::from(reading.skipped)) as usize;
        if reading.kept.is_none() && reading.span.len != 0 {
            input.note_if(reading.in_old_ring, "a read from the old ring");
            let ring = match reading.in_old_ring {
                true => self.old.as_ref().expect("a read from a freed ring"),
                false => &self.ring,
            };
            let found: Vec<_> = offsets(reading.span).map(|offset| ring[offset]).collect();
            assert_eq!(found, self.stream[start..][..found.len()], "a changed byte");
        }
        inbound.consume(reading.skipped, || inline);
        inbound.consume(reading.span.len, || inline);
        reading.skipped + reading.span.len != 0
    }

    fn transmit(&mut self, input: &mut Input) {
        let flow = &mut self.flow;
        if !flow.writing_is_over() && flow.outbound.unsent() < 100 {
            flow.write(input.below(30) as u32, false);
        }
        let ready = flow.outbound.unsent().min(flow.outbound.room());
        let limit = if flow.can_produce() { ready } else { 0 };
        if limit == 0 && !flow.owes_message(false) {
            return;
        }
        let (size, is_first) = self.peer_ring;
        let put = |offset: u32, _, most: u32| {
            assert!(offset + most <= size, "a write outside the peer's ring");
            input.note_if(!is_first, "a write to the peer's new ring");
            Ok::<_, Infallible>(most)
        };
        let Ok((packet, delivery)) = self.sender.transmit(flow, limit, 2, put);
        self.told = packet.message;
        self.unacknowledged.push_back(delivery);
    }

    fn acknowledge(&mut self) {
        if let Some(delivery) = self.unacknowledged.pop_front() {
            self.sender.delivered(&mut self.flow, delivery);
        }
    }

    fn answer_offer(&mut self, input: &mut Input) {
        self.flow.answer_offer(|offer| {
            assert!(offer.size.is_power_of_two());
            assert!((SIZES.least..=SIZES.most).contains(&offer.size));
            let has_unacked = self.unacknowledged.iter().any(|it| it.0 != 0);
            assert!(!has_unacked, "a failover would write to the old ring");
            let has_key = !input.one_in(8);
            if has_key {
                self.peer_ring = (offer.size, false);
            }
            has_key
        });
        assert_eq!(self.flow.outbound.size(), self.peer_ring.0);
    }

    /// Does what the connection's work item does for an elastic ring.
    fn resize_step(&mut self, input: &mut Input) {
        if !self.flow.inbound.reads_old_ring() {
            self.old = None;
        }
        let Some(size) = self.flow.wanted_ring() else {
            return;
        };
        assert!((SIZES.least..=SIZES.most).contains(&size));
        assert!(self.offered.is_none(), "two offers at once");
        if input.one_in(8) {
            return self.flow.back_off_resizing();
        }
        let (link, rkey) = (1, 7);
        assert!(self.flow.offer_ring(Offer { size, link, rkey }));
        self.offered = Some(vec![0; size as usize]);
    }
}
