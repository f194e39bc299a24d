// SPDX-License-Identifier: GPL-2.0

//! A connection that moves to another link: what is written again, and what is validated.

mod support;

use smc_protocol::cdc::*;
use std::collections::VecDeque;
use std::convert::Infallible;
use support::{hex, Random};

const RING: u32 = 1000;
const URGENT: u16 = 0x6000;
const VALIDATION: u16 = 0x0800;
const DONE_WRITING: u16 = 0x0080;
const CLOSED: u16 = 0x00c0;
const ABORTED: u16 = 0x0020;
const OLD: u8 = 1;
const NEW: u8 = 2;
const THIRD: u8 = 3;

fn open_flow() -> Flow {
    let mut flow = Flow::new(RING);
    flow.outbound.open(RING);
    flow
}

/// Returns a packet whose cursors have passed `produced` and `consumed` bytes.
fn packet(sequence: u16, produced: u32, consumed: u32, flags: u16) -> Packet {
    let cursor = |total: u32| format!("0000 {:04x} {:08x}", total / RING, total % RING);
    let (producer, consumer) = (cursor(produced), cursor(consumed));
    let bytes = hex(&format!(
        "fe2c {sequence:04x} 00000007 {producer} {consumer} {flags:04x} 00*18"
    ));
    Packet::parse(&bytes.try_into().unwrap()).unwrap()
}

fn validation(sequence: u16) -> Packet {
    packet(sequence, 0, 0, VALIDATION)
}

struct Reader {
    flow: Flow,
    receiver: Receiver<u8>,
    /// For each message that was applied: its link, and the bytes that had then arrived in all.
    applied: Vec<(u8, u64)>,
}

impl Reader {
    fn new() -> Reader {
        Reader {
            flow: open_flow(),
            receiver: Receiver::default(),
            applied: vec![],
        }
    }

    fn apply(&mut self, link: u8, message: Message) {
        self.flow.receive(&message, || true).unwrap();
        self.applied.push((link, self.flow.inbound.received()));
    }

    /// Delivers a packet on `link`, and returns how many bytes have arrived in all.
    fn receive(&mut self, link: u8, packet: Packet) -> u64 {
        match self.receiver.receive(&packet, link, &self.flow) {
            Verdict::Apply(message) => self.apply(link, message),
            Verdict::ApplyAndRelease(message) => {
                self.apply(link, message);
                while let Some((message, link)) = self.receiver.release(&self.flow) {
                    self.apply(link, message);
                }
            }
            Verdict::AwaitValidation => assert!(self.receiver.is_validating()),
            Verdict::Ignore => {}
        }
        self.flow.inbound.received()
    }
}

/// A write's offset in the ring, its offset in the stream, and its length.
type Write = (u32, u64, u32);

struct Writer {
    flow: Flow,
    sender: Sender,
}

impl Writer {
    fn new() -> Writer {
        Writer {
            flow: open_flow(),
            sender: Sender::new(7),
        }
    }

    fn transmit(&mut self, pieces: u32, longest: u32) -> (Vec<Write>, Packet, Delivery) {
        let (outbound, mut writes) = (&self.flow.outbound, vec![]);
        let (ready, written) = (outbound.unsent().min(outbound.room()), outbound.written());
        let limit = if self.flow.can_produce() { ready } else { 0 };
        let put = |offset, back: u32, most: u32| {
            writes.push((offset, written - u64::from(back), most.min(longest)));
            Ok::<_, Infallible>(most.min(longest))
        };
        let Ok((packet, delivery)) = self.sender.transmit(&mut self.flow, limit, pieces, put);
        (writes, packet, delivery)
    }

    fn send(&mut self, len: u32) -> Delivery {
        self.flow.write(len, false);
        self.transmit(2, RING).2
    }

    fn send_acknowledged(&mut self, len: u32) {
        let delivery = self.send(len);
        assert_eq!(self.sender.delivered(&mut self.flow, delivery), len);
    }

    fn receive(&mut self, consumed: u32, flags: u16) {
        self.flow
            .receive(&packet(0, 0, consumed, flags).message, || true)
            .unwrap();
    }

    #[track_caller]
    fn expect(&mut self, pieces: u32, writes: &[Write], packet: Packet) -> Delivery {
        assert!(self.flow.owes_message(false));
        let sent = self.transmit(pieces, RING);
        assert_eq!((&sent.0[..], sent.1), (writes, packet));
        sent.2
    }
}

#[test]
fn a_move_names_the_last_acknowledged_message_and_writes_the_rest_again() {
    let mut writer = Writer::new();
    writer.send_acknowledged(900);
    writer.receive(900, 0);
    writer.send(50);
    writer.send(100);
    writer.flow.write(30, false);
    assert_eq!(writer.sender.switch(&mut writer.flow), 0);
    let deliveries = [
        writer.expect(1, &[(900, 900, 100)], validation(1)),
        writer.expect(1, &[(0, 1000, 50)], validation(1)),
        writer.expect(1, &[(50, 1050, 30)], packet(4, 1080, 0, 0)),
    ];
    // A validation has no cursor, so its bytes wait for the next ordinary message.
    assert_eq!(
        deliveries.map(|it| writer.sender.delivered(&mut writer.flow, it)),
        [0, 0, 180]
    );
    assert!(!writer.flow.owes_message(false));
}

#[test]
fn bytes_that_the_peer_has_read_are_not_written_again() {
    let mut writer = Writer::new();
    writer.send(300);
    writer.receive(120, 0);
    assert_eq!(writer.sender.switch(&mut writer.flow), 120);
    writer.expect(2, &[(120, 120, 180)], validation(0));
}

#[test]
fn bytes_that_went_just_before_a_failed_write_are_written_again() {
    let mut writer = Writer::new();
    writer.flow.write(100, false);
    let put = |offset, _, _| if offset == 0 { Ok(60) } else { Err(()) };
    assert_eq!(
        writer.sender.transmit(&mut writer.flow, 100, 2, put),
        Err(())
    );
    writer.sender.switch(&mut writer.flow);
    writer.expect(2, &[(0, 0, 60)], validation(0));
    writer.expect(2, &[(60, 60, 40)], packet(1, 100, 0, 0));
}

#[test]
fn a_close_waits_for_the_last_bytes_and_is_repeated_after_a_move() {
    let mut writer = Writer::new();
    let delivery = writer.send(10);
    writer.flow.close();
    writer.expect(1, &[], packet(2, 10, 0, DONE_WRITING));
    writer.sender.delivered(&mut writer.flow, delivery);
    writer.expect(1, &[], packet(3, 10, 0, CLOSED));
    writer.sender.switch(&mut writer.flow);
    writer.expect(1, &[], validation(1));
    writer.expect(1, &[], packet(4, 10, 0, CLOSED));
}

#[test]
fn an_abort_never_announces_bytes_that_may_be_missing() {
    let mut writer = Writer::new();
    writer.send_acknowledged(10);
    writer.flow.shut_down(false, true);
    writer.send(20);
    writer.flow.abort();
    writer.sender.switch(&mut writer.flow);
    writer.expect(1, &[], validation(1));
    writer.expect(1, &[], packet(3, 10, 0, ABORTED));
}

#[test]
fn a_cursor_that_stops_short_of_the_urgent_byte_marks_no_other() {
    let mut writer = Writer::new();
    writer.send_acknowledged(10);
    writer.flow.write(20, true);
    writer.flow.shut_down(false, true);
    let lost = writer.transmit(1, RING).1;
    assert_eq!(lost, packet(2, 30, 0, URGENT | DONE_WRITING));
    writer.sender.switch(&mut writer.flow);
    writer.receive(0, DONE_WRITING);
    assert_eq!(writer.transmit(1, 5).0, [(10, 10, 5)]);
    writer.receive(0, CLOSED);
    writer.expect(1, &[], packet(3, 15, 0, CLOSED & !DONE_WRITING));
}

#[test]
fn a_validation_of_a_message_that_has_arrived_changes_nothing() {
    for named in [0xffff, 0, 1] {
        let mut reader = Reader::new();
        reader.receive(OLD, packet(1, 10, 0, 0));
        assert_eq!(reader.receive(NEW, validation(named)), 10);
        assert!(!reader.receiver.is_validating());
        assert_eq!(reader.receive(NEW, packet(5, 50, 0, 0)), 50);
    }
}

#[test]
fn nothing_passes_a_missing_message_however_often_the_peer_moves() {
    let mut reader = Reader::new();
    reader.receive(OLD, packet(1, 10, 0, 0));
    assert_eq!(
        reader.receiver.receive(&validation(2), NEW, &reader.flow),
        Verdict::AwaitValidation
    );
    assert_eq!(reader.receive(NEW, packet(3, 30, 0, 0)), 10);
    assert_eq!(reader.receive(THIRD, validation(3)), 10);
    assert_eq!(reader.receive(THIRD, packet(5, 50, 0, CLOSED)), 10);
    assert_eq!(reader.receive(NEW, packet(4, 40, 0, 0)), 10);
    assert!(reader.receiver.is_validating() && !reader.flow.peer_ended());
    assert_eq!(reader.receive(OLD, packet(2, 20, 0, 0)), 50);
}

/// With bounce buffers, only the link that brought a message has its bytes.
#[test]
fn held_bytes_are_taken_from_the_link_that_brought_them() {
    let mut reader = Reader::new();
    reader.receive(NEW, validation(1));
    reader.receive(NEW, packet(2, 30, 0, 0));
    reader.receive(NEW, packet(3, 40, 0, 0));
    reader.receive(OLD, packet(1, 10, 0, 0));
    assert_eq!(reader.applied, [(OLD, 10), (NEW, 40)]);
}

#[test]
fn a_third_link_waits_for_the_second_in_any_order_of_arrival() {
    let queues = [
        (OLD, vec![packet(1, 10, 0, 0)]),
        (NEW, vec![validation(1), packet(2, 20, 0, 0)]),
        (THIRD, vec![validation(2), packet(4, 40, 0, 0)]),
    ];
    for seed in 1..200 {
        let (mut reader, mut random) = (Reader::new(), Random(seed));
        let mut queues = queues.to_vec();
        while !queues.is_empty() {
            let turn = random.below(queues.len());
            let (link, packets) = &mut queues[turn];
            reader.receive(*link, packets.remove(0));
            queues.retain(|(_, packets)| !packets.is_empty());
        }
        assert_eq!(reader.applied, [(OLD, 10), (NEW, 20), (THIRD, 40)]);
        assert!(!reader.receiver.is_validating());
    }
}

#[test]
fn a_late_message_releases_the_new_links_even_as_the_numbers_wrap() {
    for first in [1u16, 0xfffd, 0xfffe, 0xffff] {
        let (mut reader, number) = (Reader::new(), |n| first.wrapping_add(n));
        reader.receive(OLD, packet(first, 10, 0, 0));
        reader.receive(NEW, validation(number(2)));
        assert_eq!(reader.receive(NEW, packet(number(4), 50, 0, 0)), 10);
        assert_eq!(reader.receive(NEW, packet(number(5), 60, 0, 0)), 10);
        assert_eq!(reader.receive(OLD, packet(number(1), 20, 0, 0)), 20);
        assert!(reader.receiver.is_validating());
        assert_eq!(reader.receive(OLD, packet(number(2), 30, 0, 0)), 60);
        assert!(!reader.receiver.is_validating());
        assert_eq!(reader.receive(OLD, packet(number(3), 40, 0, ABORTED)), 60);
        assert!(!reader.flow.is_broken());
    }
}

/// The C module goes back to its last acknowledged cursor, and sends from there.
#[test]
fn a_cursor_may_move_back_only_after_a_validation() {
    let mut reader = Reader::new();
    reader.receive(OLD, packet(1, 900, 0, 0));
    reader.flow.inbound.consume(900, || true);
    reader.flow.announce();
    reader.receive(OLD, packet(2, 1100, 0, 0));
    let back = packet(3, 950, 0, URGENT);
    assert_eq!(
        reader.receiver.receive(&back, OLD, &reader.flow),
        Verdict::Apply(back.message)
    );
    assert_eq!(
        reader.flow.receive(&back.message, || true).err(),
        Some(BadCursor)
    );

    reader.receive(NEW, validation(1));
    assert_eq!(reader.receive(NEW, back), 1100);
    assert_eq!(reader.flow.inbound.unread_before_mark(false), 200);
    assert_eq!(reader.receive(NEW, packet(4, 1150, 0, 0)), 1150);
}

#[test]
fn a_move_excuses_no_cursor_beyond_the_ring() {
    let mut reader = Reader::new();
    reader.receive(OLD, packet(1, 10, 0, 0));
    reader.receive(NEW, validation(1));
    for (wrap, count) in [
        (1, 1),
        (0, RING),
        (0xffff, 9),
        (0xffff, u32::MAX),
        (0x8000, 0),
    ] {
        let mut bad = packet(2, 0, 0, 0);
        (bad.message.producer.wrap, bad.message.producer.count) = (wrap, count);
        let Verdict::Apply(message) = reader.receiver.receive(&bad, NEW, &reader.flow) else {
            panic!("{bad:?} is not applied");
        };
        assert_eq!(
            reader.flow.receive(&message, || true).err(),
            Some(BadCursor),
            "{bad:?}"
        );
    }
}

/// The simulator rarely makes a second failover come so soon. Each place in the ring holds its
/// byte's position.
#[test]
fn a_stream_stays_whole_when_it_moves_again_and_again() {
    const LENGTH: u32 = 20_000;
    for seed in 0..300 {
        let (mut random, mut writer, mut reader) = (Random(seed), Writer::new(), Reader::new());
        let (mut ring, mut read, mut freed, mut link) = ([u64::MAX; RING as usize], 0, 0, 0u8);
        let (mut wire, mut acknowledgements) = (VecDeque::new(), VecDeque::new());
        writer.flow.write(LENGTH, false);
        writer.flow.close();
        for _ in 0..100_000 {
            match random.below(16) {
                0 => {
                    (wire, acknowledgements) = Default::default();
                    link = link.wrapping_add(1);
                    freed += writer.sender.switch(&mut writer.flow);
                }
                1..=5 if !writer.flow.is_final() => {
                    wire.push_back(writer.transmit(2, 1 + random.below(300) as u32));
                }
                6..=10 if !wire.is_empty() => {
                    let (writes, packet, delivery) = wire.pop_front().unwrap();
                    for (offset, start, len) in writes {
                        (0..len).for_each(|n| ring[(offset + n) as usize] = start + u64::from(n));
                    }
                    reader.receive(link, packet);
                    assert!(!reader.receiver.is_validating(), "seed {seed}");
                    acknowledgements.push_back(delivery);
                }
                11..=13 if !acknowledgements.is_empty() => {
                    let delivery = acknowledgements.pop_front().unwrap();
                    freed += writer.sender.delivered(&mut writer.flow, delivery);
                }
                14 => {
                    for _ in 0..reader.flow.inbound.unread() {
                        assert_eq!(ring[(read % RING) as usize], read.into(), "seed {seed}");
                        read += 1;
                    }
                    reader.flow.inbound.consume(RING, || true);
                    if reader.flow.peer_is_final() {
                        break;
                    }
                    writer
                        .flow
                        .receive(&reader.flow.announce(), || true)
                        .unwrap();
                }
                _ => {}
            }
        }
        assert_eq!(
            (read, freed, reader.flow.peer_closed()),
            (LENGTH, LENGTH, true),
            "seed {seed}"
        );
    }
}
