// SPDX-License-Identifier: GPL-2.0

//! Elastic rings: when they change, what the messages say, and what a hostile peer achieves.

mod support;

use smc_protocol::cdc::*;
use support::{hex, Random};

const K: u32 = 1024;
const SIZES: Sizes = Sizes::STANDARD;

/// One direction of a connection.
struct Pair {
    writer: Flow,
    reader: Flow,
}

fn offer(size: u32) -> Offer {
    Offer {
        size,
        link: 2,
        rkey: 0x0a0b0c0d,
    }
}

impl Pair {
    fn new(size: u32, adapts: bool) -> Pair {
        let [writer, reader] = [(); 2].map(|()| {
            let mut flow = Flow::new(size);
            flow.allow_resizing(SIZES, adapts);
            flow.outbound.open(size);
            flow
        });
        Pair { writer, reader }
    }

    /// Sends what fits of `len` more bytes.
    fn send(&mut self, len: u32) {
        self.writer.write(len, false);
        let outbound = &mut self.writer.outbound;
        outbound.produce(outbound.unsent().min(outbound.room()));
        self.reader
            .receive(&self.writer.announce(), || false)
            .unwrap();
    }

    fn reply(&mut self) {
        self.writer
            .receive(&self.reader.announce(), || false)
            .unwrap();
    }

    fn read(&mut self, len: u32) {
        self.reader.inbound.consume(len, || false);
    }

    fn make_offer(&mut self) {
        assert!(self
            .reader
            .offer_ring(offer(self.reader.wanted_ring().unwrap())));
        assert!(self.reader.owes_message(false));
    }

    fn finish_change(&mut self) -> Option<Answer> {
        self.reply();
        self.writer.answer_offer(|_| true);
        self.send(0);
        self.reply();
        self.reader.take_answer()
    }

    fn change(&mut self) -> u32 {
        self.make_offer();
        assert_eq!(self.finish_change(), Some(Answer::Accepted));
        assert_eq!(self.writer.outbound.size(), self.reader.inbound.size());
        self.reader.inbound.size()
    }

    fn rest(&mut self) {
        (0..4).for_each(|_| self.reader.review_ring());
    }
}

#[test]
fn a_full_ring_grows_to_the_usual_size_and_no_further_if_nobody_reads() {
    let mut pair = Pair::new(16 * K, true);
    pair.send(16 * K - 1);
    assert_eq!(pair.reader.wanted_ring(), None);
    pair.send(1000 * K);
    assert!(pair.reader.has_resize_work() && pair.reader.take_ring_event());
    assert_eq!(pair.change(), 64 * K);
    pair.send(0);
    pair.rest();
    assert_eq!(
        (pair.reader.inbound.unread(), pair.reader.wanted_ring()),
        (64 * K, None)
    );
}

#[test]
fn a_ring_doubles_while_its_reader_keeps_up_and_shrinks_when_idle() {
    let (mut pair, mut sizes) = (Pair::new(16 * K, true), vec![]);
    for _ in 0..6 {
        pair.send(pair.writer.outbound.size());
        pair.read(512 * K);
        pair.reply();
        sizes.extend(pair.reader.wanted_ring().map(|_| pair.change() / K));
    }
    assert_eq!(sizes, [64, 128, 256, 512]);
    for _ in 0..4 {
        assert!(pair.reader.needs_review() && pair.reader.wanted_ring().is_none());
        pair.reader.review_ring();
        pair.send(100);
        pair.read(100);
    }
    assert_eq!(pair.change(), 16 * K);
    assert!(!pair.reader.needs_review());
}

#[test]
fn a_fixed_ring_never_changes() {
    let mut pair = Pair::new(16 * K, false);
    pair.send(100 * K);
    pair.read(16 * K);
    assert!(pair.reader.wanted_ring().is_none() && !pair.reader.needs_review());
    assert!(!pair.reader.inbound.expects_growth());
}

#[test]
fn the_old_ring_is_read_to_its_end_first() {
    let mut pair = Pair::new(16 * K, true);
    pair.send(10 * K);
    pair.read(10 * K);
    pair.reply();
    pair.send(30 * K);
    pair.change();
    pair.send(0);
    let plan = |pair: &Pair, ahead| {
        let reading = pair.reader.inbound.reading(ahead, u32::MAX, || false);
        (reading.in_old_ring, reading.span.pieces(0))
    };
    assert_eq!(pair.reader.inbound.unmarked(1), None);
    assert_eq!(plan(&pair, 0), (true, [(10 * K, 6 * K), (0, 10 * K)]));
    assert_eq!(plan(&pair, 16 * K), (false, [(26 * K, 14 * K), (0, 0)]));
    pair.read(16 * K - 1);
    assert_eq!(plan(&pair, 0), (true, [(10 * K - 1, 1), (0, 0)]));
    pair.reader.take_ring_event();
    pair.read(1);
    assert!(pair.reader.take_ring_event() && !pair.reader.inbound.reads_old_ring());
}

#[test]
fn a_reader_counts_on_growth_until_that_fails() {
    let mut pair = Pair::new(16 * K, true);
    pair.send(40 * K);
    assert!(pair.reader.inbound.expects_growth());
    pair.reader.back_off_resizing();
    assert!(!pair.reader.inbound.expects_growth());
    assert_eq!(pair.reader.wanted_ring(), None);
    pair.reader.review_ring();

    // If the new ring has only half the wanted size, the next change has to wait for the reader.
    assert!(pair.reader.offer_ring(offer(32 * K)));
    pair.finish_change();
    pair.send(0);
    assert!(!pair.reader.inbound.expects_growth());
}

#[test]
fn a_spill_empties_the_old_ring_first() {
    let mut pair = Pair::new(16 * K, true);
    pair.send(100 * K);
    pair.change();
    pair.send(0);
    let inbound = &mut pair.reader.inbound;
    let (span, in_old_ring) = inbound.oldest(32 * K);
    assert_eq!((span.offset, span.len, in_old_ring), (0, 16 * K, true));
    inbound.spill(span.len);
    assert!(!inbound.reads_old_ring());
    let (span, in_old_ring) = inbound.oldest(32 * K);
    assert_eq!(
        (span.offset, span.len, in_old_ring),
        (16 * K, 32 * K, false)
    );
    inbound.spill(span.len);
    pair.reply();
    pair.send(0);
    let inbound = &pair.reader.inbound;
    assert_eq!((inbound.unread(), inbound.spilled()), (100 * K, 48 * K));
    assert_eq!(inbound.reading(K, K, || false).in_spill, Some(47 * K));
    let reading = inbound.reading(90 * K, K, || false);
    assert_eq!((reading.in_spill, reading.span.offset), (None, 26 * K));
}

#[test]
fn a_ring_keeps_to_a_lowered_limit() {
    let mut pair = Pair::new(16 * K, true);
    pair.send(16 * K);
    assert_eq!(pair.change(), 64 * K);
    pair.reader.inbound.set_size_limits(64 * K, 32 * K);
    assert_eq!(pair.reader.wanted_ring(), None);
    pair.read(16 * K);
    assert_eq!(pair.change(), 32 * K);
    pair.send(32 * K);
    pair.read(32 * K);
    assert_eq!(pair.reader.wanted_ring(), None);
}

#[test]
fn a_sender_answers_once_every_byte_is_acknowledged_and_then_waits() {
    let (mut pair, mut sender) = (Pair::new(16 * K, true), Sender::new(7));
    pair.writer.write(20 * K, false);
    let put = |_, _, most| Ok::<_, ()>(most);
    let (packet, delivery) = sender.transmit(&mut pair.writer, 16 * K, 2, put).unwrap();
    pair.reader.receive(&packet.message, || false).unwrap();
    pair.read(16 * K);
    pair.make_offer();
    pair.reply();
    pair.writer.answer_offer(|_| panic!("too early"));
    assert!(pair.writer.has_resize_work() && pair.writer.outbound.room() == 0);

    sender.delivered(&mut pair.writer, delivery);
    pair.writer.answer_offer(|heard| *heard == offer(64 * K));
    // The offer is repeated, as after a failover.
    pair.reply();
    pair.writer.answer_offer(|_| panic!("answered twice"));
    assert_eq!(pair.writer.outbound.room(), 0);
    pair.send(0);
    pair.reply();
    assert_eq!(pair.writer.outbound.room(), 64 * K);
    assert_eq!(
        (pair.writer.announce().resize, pair.reader.announce().resize),
        (0, 0)
    );
}

#[test]
fn bytes_that_cross_an_offer_to_shrink_have_it_refused() {
    let mut pair = Pair::new(64 * K, true);
    pair.rest();
    pair.make_offer();
    pair.send(20 * K);
    assert_eq!(pair.finish_change(), Some(Answer::Refused));
    assert_eq!(
        (pair.reader.inbound.size(), pair.writer.outbound.room()),
        (64 * K, 44 * K)
    );
}

#[test]
fn the_word_has_its_place_on_the_wire() {
    let mut pair = Pair::new(16 * K, true);
    pair.send(16 * K);
    pair.make_offer();
    let encode = |message| {
        Packet {
            sequence: 1,
            token: 7,
            message,
        }
        .encode()
    };
    let offered = pair.reader.announce();
    assert_eq!(encode(offered)[28..36], hex("01 10 02 00 0a0b0c0d"));
    assert_eq!(Packet::parse(&encode(offered)).unwrap().message, offered);
    pair.reply();
    pair.writer.answer_offer(|_| true);
    assert_eq!(
        encode(pair.writer.announce())[28..36],
        hex("00 00 00 81 00000000")
    );
}

#[test]
fn an_impossible_offer_is_an_error_only_if_the_extension_is_agreed() {
    for head in [0x010d, 0x0114, 0x0120, 0x01ff, 0x8010u64] {
        let message = Message {
            resize: head << 48,
            ..Message::default()
        };
        let mut flow = Pair::new(16 * K, true).writer;
        assert_eq!(
            flow.receive(&message, || false).err(),
            Some(BadCursor),
            "{head:x}"
        );
        flow.forbid_resizing();
        assert!(flow.receive(&message, || false).is_ok() && !flow.has_resize_work());
    }
}

#[test]
fn a_peer_cannot_shrink_a_ring_that_has_bytes_or_answer_what_was_not_offered() {
    let mut pair = Pair::new(64 * K, true);
    let accepting = |number: u64, count| Message {
        resize: (0x80 | number) << 32,
        producer: Cursor { wrap: 0, count },
        ..Message::default()
    };
    pair.reader.receive(&accepting(1, 0), || false).unwrap();
    pair.rest();
    pair.make_offer();
    pair.reader.receive(&accepting(2, 0), || false).unwrap();
    assert_eq!(
        pair.reader.receive(&accepting(1, 1), || false).err(),
        Some(BadCursor)
    );
    pair.send(20 * K);
    assert_eq!(
        pair.reader.receive(&accepting(1, 20 * K), || false).err(),
        Some(BadCursor)
    );
    assert_eq!(
        (pair.reader.take_answer(), pair.reader.inbound.size()),
        (None, 64 * K)
    );
}

#[test]
fn no_message_makes_a_span_leave_either_ring() {
    let (mut random, mut changes) = (Random(11), 0);
    let mut below = |bound: u64| random.below(bound as usize) as u64;
    let inside = |span: Span, size: u32| span.pieces(0).iter().all(|(at, len)| at + len <= size);
    for _ in 0..500 {
        let (mut flow, mut old) = (Pair::new(16 * K, true).reader, 0);
        for _ in 0..200 {
            let (size, inline) = (flow.inbound.size(), below(2) == 0);
            let total = flow.inbound.received() + below(2) * below(size as u64 + 9);
            let ours = flow.announce().resize >> 56;
            let message = Message {
                producer: Cursor {
                    wrap: (total >> 19) as u16,
                    count: total as u32 % SIZES.most,
                },
                flags: below(1 << 16) as u16 & 0xf100,
                resize: (below(3) << 56)
                    | ((13 + below(8)) << 48)
                    | (((below(2) << 7) | (ours + below(2))) << 32),
                ..Message::default()
            };
            if let Ok(changes) = flow.receive(&message, || inline) {
                assert!(inside(changes.arrival.span, size));
                assert!(changes
                    .arrival
                    .urgent_offset
                    .is_none_or(|offset| offset < size));
            }
            if flow.take_answer() == Some(Answer::Accepted) {
                (old, changes) = (size, changes + 1);
            }
            flow.answer_offer(|offer| offer.size <= SIZES.most);
            assert!(flow.outbound.size() <= SIZES.most);
            let size = flow.inbound.size();
            assert!(flow.inbound.unread() <= size + 1);
            let ahead = below(2) * below(size.into());
            let reading = flow.inbound.reading(ahead as u32, u32::MAX, || inline);
            assert!(inside(
                reading.span,
                if reading.in_old_ring { old } else { size }
            ));
            flow.inbound
                .consume((below(2 * size as u64) as u32).min(size), || inline);
            (0..below(5)).for_each(|_| flow.review_ring());
            flow.wanted_ring().map(|size| flow.offer_ring(offer(size)));
        }
    }
    assert!(changes > 1000, "{changes}");
}
