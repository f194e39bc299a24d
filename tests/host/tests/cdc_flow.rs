// SPDX-License-Identifier: GPL-2.0

//! The two ends of a connection, with real rings and a wire that the test controls.

mod support;

use smc_protocol::cdc::*;
use std::collections::VecDeque;
use support::{hex, Random};

const RING: u32 = 1000;
const DONE_WRITING: u16 = 0x0080;
const CLOSED: u16 = 0x0040;
const URGENT_SEEN: u16 = 0x0100;

struct End {
    flow: Flow,
    ring: Vec<u8>,
    queue: VecDeque<u8>,
    inbox: VecDeque<Message>,
    signals: u32,
    reset: Option<Reset>,
}

impl End {
    fn new() -> End {
        let mut flow = Flow::new(RING);
        flow.outbound.open(RING);
        let (ring, queue, inbox) = (vec![0; RING as usize], VecDeque::new(), VecDeque::new());
        End {
            flow,
            ring,
            queue,
            inbox,
            signals: 0,
            reset: None,
        }
    }

    fn write(&mut self, bytes: &[u8], urgent: bool) {
        self.queue.extend(bytes);
        self.reset = self.reset.or(self.flow.write(bytes.len() as u32, urgent));
    }

    fn transmit(&mut self, peer: &mut End) -> bool {
        let outbound = &self.flow.outbound;
        let len = if self.flow.can_produce() {
            outbound.unsent().min(outbound.room())
        } else {
            0
        };
        if len == 0 && !self.flow.owes_message(false) {
            return false;
        }
        for (offset, len) in outbound.span(len).pieces(0) {
            peer.ring[offset as usize..][..len as usize]
                .fill_with(|| self.queue.pop_front().unwrap());
        }
        self.flow.outbound.produce(len);
        peer.inbox.push_back(self.flow.announce());
        true
    }

    /// Takes the next message or, as SMC-D may, only the latest.
    fn take_message(&mut self, overwritten: bool) -> bool {
        let latest = if overwritten {
            self.inbox.drain(..).next_back()
        } else {
            self.inbox.pop_front()
        };
        let Some(message) = latest else { return false };
        let changes = self.flow.receive(&message, || false).unwrap();
        if let Some(offset) = changes.arrival.urgent_offset {
            self.flow.inbound.keep_urgent(self.ring[offset as usize]);
        }
        self.signals += u32::from(changes.arrival.signal);
        self.reset = self.reset.or(changes.reset);
        true
    }

    fn read(&mut self, most: u32) -> Vec<u8> {
        let reading = self.flow.inbound.reading(0, most, || false);
        let pieces = reading
            .span
            .pieces(0)
            .map(|(offset, len)| &self.ring[offset as usize..][..len as usize]);
        let bytes = pieces.concat();
        self.flow.inbound.consume(reading.skipped, || false);
        self.flow.inbound.consume(reading.span.len, || false);
        bytes
    }
}

fn settle(a: &mut End, b: &mut End) {
    while a.transmit(b) | b.transmit(a) | a.take_message(false) | b.take_message(false) {}
}

/// Returns two ends that have agreed to echo the urgent flag.
fn pair() -> (End, End) {
    let (mut a, mut b) = (End::new(), End::new());
    a.flow.echo_urgent();
    b.flow.echo_urgent();
    (a, b)
}

#[test]
fn streams_arrive_whole_however_the_steps_interleave() {
    for seed in 0..200 {
        let (mut random, overwritten) = (Random(seed), seed % 2 == 0);
        let sent: Vec<u8> = (0..20_000).map(|_| random.byte()).collect();
        let ((mut a, mut b), mut written, mut read) = (pair(), 0, Vec::new());
        for _ in 0..100_000 {
            let len = random.below(1500);
            match random.below(6) {
                0 if written < sent.len() => {
                    let end = sent.len().min(written + len + 1);
                    a.write(&sent[written..end], false);
                    written = end;
                    a.flow.shut_down(false, written == sent.len());
                }
                1 => read.extend(b.read(len as u32)),
                2 => _ = a.transmit(&mut b),
                3 => _ = b.transmit(&mut a),
                4 => _ = a.take_message(overwritten),
                _ => _ = b.take_message(overwritten),
            }
            if b.flow.peer_ended() && b.flow.inbound.unread() == 0 {
                break;
            }
        }
        assert!(
            read == sent && b.flow.peer_ended(),
            "seed {seed}: {} bytes",
            read.len()
        );
    }
}

#[test]
fn the_wrap_count_itself_wraps() {
    let (mut a, mut b) = pair();
    for round in 0..70_000u32 {
        let bytes = vec![round as u8; RING as usize - 1];
        a.write(&bytes, false);
        settle(&mut a, &mut b);
        assert_eq!(b.read(RING), bytes);
        settle(&mut a, &mut b);
    }
}

#[test]
fn small_reads_cost_no_message_until_half_the_ring_is_free() {
    let (mut a, mut b) = pair();
    a.write(&[0; 600], false);
    settle(&mut a, &mut b);
    b.read(499);
    assert!(!b.flow.owes_message(false));
    b.read(1);
    assert!(b.flow.owes_message(false));
}

#[test]
fn a_low_water_mark_gives_way_under_pressure_until_there_is_room() {
    let (mut a, mut b) = pair();
    a.write(&[0; 5000], false);
    settle(&mut a, &mut b);
    assert!(!b.flow.inbound.is_readable(2000, || false));
    b.flow.inbound.set_under_pressure();
    b.read(1);
    b.flow.announce();
    assert!(!b.flow.inbound.reaches_low_water(2000));
    b.flow.inbound.set_under_pressure();
    assert!(b.flow.inbound.is_readable(2000, || false) && b.flow.inbound.reaches_low_water(2000));
}

#[test]
fn a_local_window_changes_under_unread_bytes() {
    let [mut writer, mut reader] = [(); 2].map(|()| {
        let mut flow = Flow::default();
        flow.make_local(RING);
        flow.outbound.open(RING);
        flow
    });
    writer.write(100 * RING, false);
    let mut exchange = |reader: &mut Flow, window| {
        reader.set_window(&mut writer, window);
        writer.receive(&reader.announce(), || false).unwrap();
        writer.outbound.produce(writer.outbound.room());
        reader.receive(&writer.announce(), || false).unwrap();
        reader.inbound.unread()
    };
    assert_eq!(exchange(&mut reader, 7 * RING), 7 * RING);
    assert_eq!(exchange(&mut reader, 2 * RING), 7 * RING);
    (0..6).for_each(|_| reader.inbound.consume(RING, || false));
    assert_eq!(exchange(&mut reader, 2 * RING), 2 * RING);
}

#[test]
fn impossible_cursors_are_refused_and_change_nothing() {
    let (mut a, mut b) = pair();
    a.write(&[1; 100], false);
    b.write(&[2; 50], false);
    settle(&mut a, &mut b);
    let good = a.flow.announce();
    let producers = [
        (0, 99),
        (0, RING),
        (0, u32::MAX),
        (1, 1),
        (1, u32::MAX),
        (2, 0),
        (0xffff, 100),
    ];
    let consumers = [(0, 51), (0, RING), (1, 0), (0xffff, 0)];
    let cases = producers
        .map(|at| (at, (0, 0)))
        .into_iter()
        .chain(consumers.map(|at| ((0, 100), at)));
    for (producer, consumer) in cases {
        let mut bad = good;
        (bad.producer.wrap, bad.producer.count) = producer;
        (bad.consumer.wrap, bad.consumer.count) = consumer;
        bad.flags |= CLOSED;
        assert_eq!(
            b.flow.receive(&bad, || false).err(),
            Some(BadCursor),
            "{bad:?}"
        );
    }
    assert_eq!(
        (b.flow.phase(), b.read(RING)),
        (Phase::Established, vec![1; 100])
    );

    let mut full = good;
    (full.producer.wrap, full.producer.count) = (1, 0);
    assert_eq!(
        b.flow.receive(&full, || false).unwrap().arrival.span.len,
        900
    );
}

#[test]
fn bytes_after_the_end_of_the_stream_are_refused() {
    let mut b = End::new();
    let mut message = Message {
        flags: DONE_WRITING,
        ..Message::default()
    };
    assert!(b.flow.receive(&message, || false).unwrap().ended);
    message.producer.count = 1;
    assert_eq!(b.flow.receive(&message, || false).err(), Some(BadCursor));
}

#[test]
fn no_message_makes_a_span_leave_the_ring() {
    let mut random = Random(7);
    for _ in 0..2000 {
        let mut flow = End::new().flow;
        for _ in 0..100 {
            let mut message = Message {
                flags: random.below(1 << 16) as u16 & 0xf700,
                ..Message::default()
            };
            (message.producer.wrap, message.producer.count) =
                (random.below(4) as u16, random.below(1100) as u32);
            let inline = random.below(2) == 0;
            let arrival = flow
                .receive(&message, || inline)
                .map(|changes| changes.arrival)
                .unwrap_or_default();
            let reading = flow.inbound.reading(
                random.below(2) as u32 * (random.below(1200) as u32),
                random.below(2000) as u32,
                || inline,
            );
            for (offset, len) in [arrival.span, reading.span]
                .into_iter()
                .flat_map(|span| span.pieces(0))
            {
                assert!(offset + len <= RING);
            }
            assert!(arrival.urgent_offset.is_none_or(|offset| offset < RING));
            flow.inbound.consume(reading.span.len, || inline);
            flow.announce();
        }
    }
}

#[test]
fn an_urgent_byte_is_set_aside_and_the_stream_goes_on_unread() {
    let (mut a, mut b) = pair();
    a.write(b"ab!", true);
    a.write(b"cd", false);
    while a.transmit(&mut b) | b.take_message(true) | b.transmit(&mut a) | a.take_message(true) {}
    assert_eq!(
        (b.signals, b.flow.inbound.urgent()),
        (1, UrgentByte::Waiting(b'!'))
    );
    assert_eq!(
        (
            b.flow.inbound.unread(),
            b.flow.inbound.unread_before_mark(false)
        ),
        (5, 2)
    );
    assert_eq!(b.read(10), b"ab");
    assert!(b.flow.inbound.at_mark());
    assert_eq!(b.read(10), b"cd");
    assert_eq!(b.flow.inbound.urgent(), UrgentByte::None);
}

#[test]
fn a_second_urgent_byte_makes_the_first_ordinary_unless_the_reader_is_at_it() {
    for (first, expected) in [(&b"a1"[..], &b"a1b"[..]), (b"1", b"b")] {
        let (mut a, mut b) = pair();
        for bytes in [first, b"b2"] {
            a.write(bytes, true);
            settle(&mut a, &mut b);
        }
        assert_eq!(
            (b.signals, b.flow.inbound.urgent()),
            (2, UrgentByte::Waiting(b'2'))
        );
        assert_eq!(b.read(10), expected);
    }
}

#[test]
fn an_urgent_byte_that_was_overwritten_can_still_be_read_inline() {
    let (mut a, mut b) = pair();
    a.write(b"!", true);
    a.write(&[7; RING as usize], false);
    settle(&mut a, &mut b);
    assert_eq!(b.flow.inbound.unread(), RING + 1);
    let reading = b.flow.inbound.reading(0, RING, || true);
    assert_eq!((reading.kept, reading.span.len), (Some(b'!'), 1));
    b.flow.inbound.consume(1, || true);
    assert_eq!(b.read(RING), [7; RING as usize]);
}

#[test]
fn a_peer_that_never_echoes_urgency_releases_the_stream_by_reading() {
    let (mut a, mut b) = (End::new(), End::new());
    a.write(b"a!", true);
    a.write(b"z", false);
    settle(&mut a, &mut b);
    assert_eq!(b.flow.announce().flags & URGENT_SEEN, 0);
    assert_eq!((a.flow.outbound.unsent(), b.read(10)), (1, b"a".to_vec()));
    settle(&mut a, &mut b);
    assert_eq!(b.read(10), b"z");
}

#[test]
fn urgent_data_behind_a_full_ring_is_announced_once() {
    let (mut a, mut b) = pair();
    a.write(&[0; 1200], true);
    settle(&mut a, &mut b);
    assert_eq!(
        (b.signals, b.flow.inbound.urgent()),
        (1, UrgentByte::Announced)
    );
    b.read(RING);
    settle(&mut a, &mut b);
    assert_eq!(
        (b.signals, b.flow.inbound.urgent()),
        (1, UrgentByte::Waiting(0))
    );
}

#[test]
fn closing_goes_through_tcps_states() {
    let (mut a, mut b) = pair();
    a.write(&[0; 1200], false);
    a.flow.shut_down(false, true);
    settle(&mut a, &mut b);
    assert_eq!(
        (a.flow.phase(), b.flow.phase()),
        (Phase::FinWait1, Phase::Established)
    );
    b.read(RING);
    settle(&mut a, &mut b);
    assert_eq!(
        (a.flow.phase(), b.flow.phase()),
        (Phase::FinWait2, Phase::CloseWait)
    );
    b.read(RING);
    b.flow.close();
    assert_eq!(b.flow.phase(), Phase::LastAck);
    settle(&mut a, &mut b);
    for end in [a, b] {
        assert_eq!((end.flow.phase(), end.reset), (Phase::Closed, None));
        assert!(end.flow.is_final() && end.flow.peer_is_final());
    }
}

#[test]
fn a_close_is_orderly_while_the_peer_has_yet_to_read() {
    let (mut a, mut b) = pair();
    a.write(b"unread", false);
    a.flow.close();
    settle(&mut a, &mut b);
    assert!(a.flow.peer_is_final() && !a.flow.is_broken() && !b.flow.is_broken());
    assert_eq!(b.read(10), b"unread");
}

#[test]
fn bytes_for_a_closed_peer_end_in_a_reset() {
    let (mut a, mut b) = pair();
    a.flow.close();
    settle(&mut a, &mut b);
    assert_eq!(b.reset, None);
    b.write(b"late", false);
    assert_eq!(b.reset, Some(Reset::AfterEnd));

    let (mut a, mut b) = pair();
    a.flow.close();
    b.write(b"crossing", false);
    settle(&mut a, &mut b);
    assert_eq!((a.flow.is_broken(), b.reset), (true, Some(Reset::AfterEnd)));
}

#[test]
fn an_abort_keeps_what_had_arrived_and_is_no_end_of_stream() {
    let (mut a, mut b) = pair();
    a.write(&[7; 1200], false);
    settle(&mut a, &mut b);
    a.flow.abort();
    settle(&mut a, &mut b);
    assert_eq!((b.reset, b.flow.peer_ended()), (Some(Reset::ByPeer), false));
    assert_eq!(b.read(2 * RING), [7; RING as usize]);
}

#[test]
fn a_held_abort_reaches_the_peer_only_once_it_is_let_go() {
    let (mut a, mut b) = pair();
    a.write(&[7; 10], false);
    a.flow.abort();
    a.flow.hold_abort(true);
    settle(&mut a, &mut b);
    assert_eq!((b.reset, a.flow.is_final()), (None, false));
    a.flow.hold_abort(false);
    settle(&mut a, &mut b);
    assert_eq!((b.reset, a.flow.is_final()), (Some(Reset::ByPeer), true));
}

#[test]
fn a_lost_transport_cuts_only_a_stream_that_the_peer_had_not_closed() {
    let (mut a, mut b) = pair();
    assert!(End::new().flow.transport_lost());
    a.flow.close();
    settle(&mut a, &mut b);
    assert!(!b.flow.transport_lost() && b.flow.peer_ended());
}

#[test]
fn both_formats_have_their_layout() {
    let bytes: [u8; 44] =
        hex("fe 2c 0102 03040506 0000 0708 090a0b0c 0000 0d0e 0f101112 80 40 00*18")
            .try_into()
            .unwrap();
    let packet = Packet::parse(&bytes).unwrap();
    let Message {
        producer,
        consumer,
        flags,
        ..
    } = packet.message;
    assert_eq!(
        (packet.sequence, packet.token, flags),
        (0x0102, 0x03040506, 0x8040)
    );
    assert_eq!(
        (producer.wrap, producer.count, consumer.wrap, consumer.count),
        (0x0708, 0x090a0b0c, 0x0d0e, 0x0f101112)
    );
    assert_eq!(packet.encode(), bytes);
    for index in [0, 1] {
        let mut other = bytes;
        other[index] ^= 1;
        assert_eq!(Packet::parse(&other), None);
    }

    let words = Header::encode(&packet.message);
    let on_little_endian = hex("fe 00*7 0807 0c0b0a09 0000 0e0d 1211100f 80 40 00*8");
    assert_eq!(words.map(u64::to_le_bytes).concat(), on_little_endian);
    assert_eq!(
        Header::read(|offset| Ok::<_, ()>(words[offset as usize / 8])),
        Ok(packet.message)
    );
}

#[test]
fn an_urgent_byte_is_never_seen_without_its_flag() {
    let urgent = Message {
        producer: Cursor { wrap: 0, count: 4 },
        flags: 0x6000,
        ..Message::default()
    };
    let before = Header::encode(&Message::default());
    let half_stored = [0, Header::encode_mapped(&urgent)[1], before[2], 0];
    for later in [Header::encode(&urgent), half_stored] {
        let has_looked = std::cell::Cell::new(false);
        let load = |offset: u32| {
            let words = if has_looked.replace(true) {
                later
            } else {
                before
            };
            Ok::<_, ()>(words[offset as usize / 8])
        };
        assert_eq!(Header::read(load), Ok(urgent));
    }
}
