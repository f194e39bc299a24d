// SPDX-License-Identifier: GPL-2.0

//! Sends that hold several CDC messages and their bytes: the format, and where the bytes go.

mod support;

use smc_protocol::cdc::*;
use std::convert::Infallible;
use support::{hex, Random};

const RING: u32 = 1000;
const CLOSED: u16 = 0x00c0;
const VALIDATION: u16 = 0x0800;

fn open_flow() -> Flow {
    let mut flow = Flow::new(RING);
    flow.outbound.open(RING);
    flow
}

/// Returns a packet whose producer cursor has passed `produced` bytes.
fn packet(sequence: u16, produced: u32, flags: u16) -> Packet {
    let producer = Cursor {
        wrap: (produced / RING) as u16,
        count: produced % RING,
    };
    Packet {
        sequence,
        token: 7,
        message: Message {
            producer,
            flags,
            ..Message::default()
        },
    }
}

fn encode(records: &[Record]) -> Vec<u8> {
    let each = |it: &Record| [&Record::head(&it.packet, it.bytes.len() as u16), it.bytes].concat();
    records.iter().flat_map(each).collect()
}

/// An offset and a length on each side of the ring's end.
type Pieces = [(u32, u32); 2];

fn records(bytes: &[u8]) -> Vec<Result<Record<'_>, BadBundle>> {
    Bundle::parse(bytes).unwrap().collect()
}

/// Returns a flow that has received `produced` bytes, read `consumed` and told its peer.
fn reader(produced: u32, consumed: u32) -> Flow {
    let mut flow = open_flow();
    flow.receive(&packet(1, produced, 0).message, || true)
        .unwrap();
    flow.inbound.consume(consumed, || true);
    flow.announce();
    flow
}

/// Returns the pieces of the ring that a record's bytes go to, and those bytes.
fn place<'a>(flow: &Flow, produced: u32, bytes: &'a [u8]) -> Option<(Pieces, &'a [u8])> {
    let packet = packet(2, produced, 0);
    let (span, bytes) = Record { packet, bytes }.place(flow)?;
    Some((span.pieces(0), bytes))
}

#[test]
fn a_record_is_a_message_with_a_count_and_that_many_bytes() {
    let sent = [
        (packet(1, 3, 0), &b"abc"[..]),
        (packet(2, 1003, CLOSED), b""),
    ]
    .map(|(packet, bytes)| Record { packet, bytes });
    let bytes = hex(
        "fe2c 0001 00000007 0000 0000 00000003 00*8 0000 0003 00*16 616263
         fe2c 0002 00000007 0000 0001 00000003 00*8 00c0 0000 00*16",
    );
    assert_eq!(encode(&sent), bytes);
    assert_eq!(records(&bytes), sent.map(Ok));
}

#[test]
fn a_plain_message_carries_nothing_whatever_its_reserved_bytes() {
    let (packet, bytes) = (packet(1, 3, 0), &[][..]);
    assert_eq!(Record::head(&packet, 0), packet.encode());
    assert_eq!(
        records(&Record::head(&packet, 0xffff)),
        [Ok(Record { packet, bytes })]
    );
}

#[test]
fn a_control_message_or_a_short_one_is_no_bundle() {
    assert!(Bundle::parse(&hex("072c 00*42")).is_none());
    assert!(Bundle::parse(&hex("fe2c 00*41")).is_none());
    assert!(Bundle::parse(&[]).is_none());
}

#[test]
fn a_bundle_that_is_cut_short_or_holds_something_else_ends_with_an_error() {
    let (packet, bytes) = (packet(1, 3, 0), &b"abc"[..]);
    let record = Record { packet, bytes };
    let whole = encode(&[record; 2]);
    for len in 45..47 {
        assert_eq!(records(&whole[..len]), [Err(BadBundle)]);
    }
    for len in 48..whole.len() {
        assert_eq!(records(&whole[..len]), [Ok(record), Err(BadBundle)]);
    }
    let mixed = [&whole[..47], &hex("072c 00*42"), &whole[47..]].concat();
    assert_eq!(records(&mixed), [Ok(record), Err(BadBundle)]);
}

#[test]
fn carried_bytes_end_at_the_producer_cursor() {
    let flow = reader(998, 998);
    let expected = ([(998, 2), (0, 3)], &b"abcde"[..]);
    assert_eq!(place(&flow, 1003, b"abcde"), Some(expected));
    // The earlier bytes have come by an RDMA write, or are in a message that is still to come.
    let expected = ([(98, 2), (0, 0)], &b"ab"[..]);
    assert_eq!(place(&flow, 1100, b"ab"), Some(expected));
}

#[test]
fn bytes_that_have_arrived_are_never_written_over() {
    let flow = reader(500, 100);
    let expected = ([(500, 2), (0, 0)], &b"de"[..]);
    assert_eq!(place(&flow, 502, b"abcde"), Some(expected));
    assert_eq!(place(&flow, 499, b"a"), None);
    assert!(place(&flow, 1100, b"a").is_some());
    assert_eq!(place(&flow, 1101, b"a"), None);
}

#[test]
fn a_stream_that_is_over_takes_no_bytes() {
    let (mut aborted, mut closed) = (reader(0, 0), reader(0, 0));
    aborted.abort();
    closed
        .receive(&packet(1, 0, CLOSED).message, || true)
        .unwrap();
    assert_eq!(place(&aborted, 1, b"a"), None);
    assert_eq!(place(&closed, 1, b"a"), None);
}

#[test]
fn any_record_stays_in_the_free_part_of_the_ring() {
    let (mut random, filler) = (Random(1), [0; 1200]);
    for _ in 0..100_000 {
        let produced = random.below(RING as usize) as u32;
        let consumed = random.below(produced as usize + 1) as u32;
        let (cursor, len) = (random.below(3000) as u32, random.below(1200));
        let Some((pieces, bytes)) = place(&reader(produced, consumed), cursor, &filler[..len])
        else {
            continue;
        };
        assert_eq!(pieces[0].1 + pieces[1].1, bytes.len() as u32);
        for (at, len) in pieces.into_iter().filter(|&(_, len)| len != 0) {
            assert!(at + len <= consumed || (at >= produced && at + len <= RING));
        }
    }
}

#[test]
fn bytes_whose_message_a_failover_holds_back_are_there_when_it_ends() {
    let (mut flow, mut receiver, mut ring) = (open_flow(), Receiver::default(), [0; 6]);
    let (old, new) = (1, 2);
    for (link, packet, bytes, arrived) in [
        (new, packet(1, 0, VALIDATION), &b""[..], 0),
        (new, packet(2, 4, 0), b"cd", 0),
        (new, packet(3, 6, 0), b"ef", 0),
        (old, packet(1, 2, 0), b"ab", 6),
    ] {
        if let Some((span, bytes)) = (Record { packet, bytes }).place(&flow) {
            ring[span.offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        let verdict = receiver.receive(&packet, link, &flow);
        if let Verdict::Apply(message) | Verdict::ApplyAndRelease(message) = verdict {
            flow.receive(&message, || true).unwrap();
        }
        while let Some((message, _)) = receiver.release(&flow) {
            flow.receive(&message, || true).unwrap();
        }
        assert_eq!(flow.inbound.received(), arrived);
    }
    assert_eq!(&ring, b"abcdef");
}

#[test]
fn bytes_that_are_written_again_are_not_carried() {
    let (mut flow, mut sender) = (open_flow(), Sender::new(7));
    let put = |_, _, most: u32| Ok::<_, Infallible>(most.min(20));
    flow.write(40, false);
    assert!(sender.can_carry());
    sender.transmit(&mut flow, 40, 2, put).unwrap();
    sender.switch(&mut flow);
    for _ in 0..2 {
        assert!(!sender.can_carry());
        let Ok((packet, _)) = sender.transmit(&mut flow, 0, 1, put);
        assert_eq!(packet.message.flags, VALIDATION);
    }
    assert!(sender.can_carry());
}
