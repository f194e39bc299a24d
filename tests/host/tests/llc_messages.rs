// SPDX-License-Identifier: GPL-2.0

//! The layout of each LLC message, and what is refused.

mod support;

use smc_protocol::llc::link::*;
use smc_protocol::llc::rkey::*;
use smc_protocol::llc::{Body, LinkEnd, Message, MAX_RMBS, MAX_SIZE, SIZE};
use smc_protocol::wire::Version::{self, V1, V2};
use support::{hex, list, Random, PORT};

fn padded(layout: &str) -> [u8; SIZE] {
    let mut bytes = hex(layout);
    assert!(bytes.len() <= SIZE);
    bytes.resize(SIZE, 0);
    bytes.try_into().unwrap()
}

fn parse(layout: &str) -> Option<Body> {
    Message::parse(&padded(layout)).map(|message| message.body)
}

/// Checks a request and a reply in each of `versions`, and that the type exists in no other.
fn assert_layout(versions: &[Version], body: Body, kind: u8, flags: u8, fields: &str) {
    for (version, start) in [(V1, format!("0{kind}2c00")), (V2, format!("2{kind}002c"))] {
        for (reply, flags) in [(false, flags), (true, flags | 0x80)] {
            let bytes = padded(&format!("{start} {flags:02x} {fields}"));
            let message = Message { reply, body };
            if versions.contains(&version) {
                assert_eq!(message.encode(version), bytes);
                assert_eq!(Message::parse(&bytes), Some(message));
            } else {
                assert_eq!(Message::parse(&bytes), None);
            }
        }
    }
}

fn key(link: u8) -> LinkRtoken {
    LinkRtoken {
        link,
        rkey: 0xa1a2_a3a4,
        address: 0xb1b2_b3b4_b5b6_b7b8,
    }
}

const KEY: &str = "a1a2a3a4 b1b2b3b4b5b6b7b8";

#[test]
fn confirm_link() {
    let body = |eye_catcher| {
        Body::ConfirmLink(ConfirmLink {
            port: PORT,
            queue_pair: 0x01_0203,
            link: 4,
            uid: 0x0506_0708,
            max_links: 2,
            max_connections: 255,
            eye_catcher,
        })
    };
    let fields = "33*6 22*16 010203 04 05060708 02 ff";
    assert_layout(&[V1, V2], body(false), 1, 0x03, fields);
    assert_layout(&[V1, V2], body(true), 1, 0x00, fields);
    for one_bit in ["01", "02"] {
        assert_eq!(
            parse(&format!("012c00 {one_bit} {fields}")),
            Some(body(false))
        );
    }
}

fn add_link() -> AddLink {
    let end = LinkEnd {
        port: PORT,
        queue_pair: 0x01_0203,
        psn: 0x04_0506,
        mtu: 5,
    };
    AddLink {
        end,
        link: 2,
        rejected: false,
    }
}

fn long_add_link(key_count: usize, swapped: bool) -> (AddLinkTail, Vec<RtokenPair>, Vec<u8>) {
    let LinkRtoken { rkey, address, .. } = key(0);
    let new_key = |known_rkey| RtokenPair {
        known_rkey,
        rkey,
        address,
    };
    let keys: Vec<_> = (7..).take(key_count).map(new_key).collect();
    let tail = AddLinkTail {
        direct: true,
        client_port: [0x44; 16],
    };
    let message = Message {
        reply: false,
        body: Body::AddLink(add_link()),
    };
    let mut buffer = [0xee; MAX_SIZE];
    let bytes = message.encode_long(&mut buffer, |writer| {
        tail.write(keys.iter().copied(), swapped, writer)
    });
    (tail, keys, bytes.to_vec())
}

fn read_tail(bytes: &[u8], swapped: bool) -> Option<(AddLinkTail, Vec<RtokenPair>)> {
    AddLinkTail::read(bytes, swapped).map(|(tail, keys)| (tail, keys.collect()))
}

#[test]
fn version_2_add_link_has_its_key_count_in_either_byte_order() {
    for (swapped, count) in [(false, "0002"), (true, "0200")] {
        let (tail, keys, bytes) = long_add_link(2, swapped);
        let head = "22 0068 00  33*6 0000 22*16 010203 02 05 040506 00*8";
        let rest = format!("80 00 44*16 00*8 {count}  00000007 {KEY} 00000008 {KEY}");
        assert_eq!(bytes, hex(&format!("{head} {rest}")));
        assert_eq!(read_tail(&bytes[SIZE..], swapped), Some((tail, keys)));
    }
    let routed = read_tail(&hex("7f ff 00*16 ff*8 0000"), false);
    assert_eq!(
        routed,
        Some((
            AddLinkTail {
                direct: false,
                client_port: [0; 16]
            },
            vec![]
        ))
    );
}

#[test]
fn a_short_tail_gives_only_the_whole_keys_in_it() {
    let (_, keys, bytes) = long_add_link(3, false);
    for len in 0..=bytes.len() - SIZE {
        let expected = len.checked_sub(28).map(|rest| keys[..rest / 16].to_vec());
        assert_eq!(
            read_tail(&bytes[SIZE..][..len], false).map(|it| it.1),
            expected,
            "{len}"
        );
    }
}

/// The C module drops a message whose length, as it reads it, is under 44.
#[test]
fn every_add_link_fits_and_has_a_length_that_passes_in_either_byte_order() {
    for key_count in 0..=MAX_RMBS {
        let (_, keys, bytes) = long_add_link(key_count, false);
        assert_eq!(read_tail(&bytes[SIZE..], false).unwrap().1, keys);
        assert_eq!(
            usize::from(u16::from_be_bytes([bytes[1], bytes[2]])),
            bytes.len()
        );
        assert!(
            u16::from_le_bytes([bytes[1], bytes[2]]) >= 44,
            "{key_count}"
        );
    }
}

#[test]
fn only_version_2_with_the_low_byte_first_is_swapped() {
    let swapped = ["212c00", "21002c", "012c00"].map(|start| Message::is_swapped(&padded(start)));
    assert_eq!(swapped, [true, false, false]);
}

#[test]
fn a_long_delete_rkey_goes_on_in_its_tail() {
    let all =
        |count: &str, tail: &str| match parse(&format!("29 0038 00 {count} 000000 00000007*9")) {
            Some(Body::DeleteRkey(delete)) => delete.all(&hex(tail)).collect::<Vec<_>>(),
            other => panic!("{other:?}"),
        };
    let nine_and = |more: &[u32]| [&[7; 9], more].concat();
    assert_eq!(all("0b", "00000008 00000009 0000000a"), nine_and(&[8, 9]));
    assert_eq!(all("ff", "00000008 0000"), nine_and(&[8]));
    assert_eq!(all("02", "00000008"), [7, 7]);
    assert_eq!(parse("09 2c00 00 09"), None);
}

#[test]
fn add_link_and_its_rejection() {
    let add = add_link();
    let fields = "33*6 0000 22*16 010203 02 05 040506";
    assert_layout(&[V1, V2], Body::AddLink(add), 2, 0, fields);

    let body = Body::AddLink(AddLink {
        rejected: true,
        ..add
    });
    let rejection = Message { reply: true, body };
    for (version, header) in [(V1, "02 2c 01 c0"), (V2, "22 002c c0")] {
        let bytes = padded(&format!("{header} {fields}"));
        assert_eq!(rejection.encode(version), bytes);
        assert_eq!(Message::parse(&bytes), Some(rejection));
    }
}

#[test]
fn add_link_continuation() {
    let LinkRtoken { rkey, address, .. } = key(0);
    let keys = [7, 8].map(|known_rkey| RtokenPair {
        known_rkey,
        rkey,
        address,
    });
    let body = Body::AddLinkContinuation(AddLinkContinuation {
        link: 2,
        remaining: 5,
        keys,
    });
    assert_layout(
        &[V1],
        body,
        3,
        0,
        &format!("02 05 0000 00000007 {KEY} 00000008 {KEY}"),
    );
}

#[test]
fn delete_link() {
    let body = |link, orderly| {
        Body::DeleteLink(DeleteLink {
            link,
            orderly,
            cause: 0x0003_0000,
        })
    };
    assert_layout(&[V1, V2], body(Some(2), false), 4, 0x00, "02 00030000");
    assert_layout(&[V1, V2], body(None, true), 4, 0x60, "00 00030000");
}

#[test]
fn request_add_link() {
    let body = Body::RequestAddLink(RequestAddLink {
        gid_count: 2,
        first_gid: PORT.gid,
    });
    assert_layout(&[V2], body, 5, 0, "00*20 02 000000 22*16");
}

#[test]
fn confirm_rkey() {
    let alone = ConfirmRkey {
        rkey: 1,
        address: 2,
        ..ConfirmRkey::default()
    };
    let own = "00000001 0000000000000002";
    assert_layout(
        &[V1, V2],
        Body::ConfirmRkey(alone),
        6,
        0,
        &format!("00 {own}"),
    );
    let others = list(&[key(2), key(3)]);
    let body = Body::ConfirmRkey(ConfirmRkey {
        other_links: 5,
        others,
        refused: true,
        ..alone
    });
    assert_layout(
        &[V1, V2],
        body,
        6,
        0x20,
        &format!("05 {own} 02 {KEY} 03 {KEY}"),
    );
}

#[test]
fn test_link() {
    assert_layout(&[V1, V2], Body::TestLink([0x5a; 16]), 7, 0, "5a*16");
}

#[test]
fn confirm_rkey_continuation() {
    let keys = list(&[key(4), key(5), key(6)]);
    let body = Body::ConfirmRkeyContinuation(ConfirmRkeyContinuation {
        remaining: 4,
        keys,
        refused: false,
    });
    assert_layout(&[V1], body, 8, 0, &format!("04 04 {KEY} 05 {KEY} 06 {KEY}"));
}

#[test]
fn delete_rkey() {
    let body = |count, rkeys: &[u32], unknown| {
        Body::DeleteRkey(DeleteRkey {
            count,
            rkeys: list(rkeys),
            unknown,
        })
    };
    assert_layout(&[V1, V2], body(1, &[7], 0), 9, 0, "01 00 0000 00000007");
    assert_layout(
        &[V1, V2],
        body(8, &[7; 8], 2),
        9,
        0x20,
        "08 02 0000 00000007*8",
    );
    assert_layout(&[V2], body(9, &[7; 9], 0), 9, 0, "09 00 0000 00000007*9");
    assert_layout(&[V2], body(255, &[7; 9], 0), 9, 0, "ff 00 0000 00000007*9");
}

#[test]
fn unknown_types_are_refused() {
    for first in 0..=255_u8 {
        let known = matches!(first, 1..=4 | 6..=9 | 0x21 | 0x22 | 0x24..=0x27 | 0x29);
        assert_eq!(
            parse(&format!("{first:02x} 2c00")).is_some(),
            known,
            "{first:#x}"
        );
    }
}

#[test]
fn version_1_has_one_length() {
    for len in 0..=255 {
        assert_eq!(parse(&format!("07 {len:02x}")).is_some(), len == 44);
    }
}

#[test]
fn version_2_lengths_come_in_either_byte_order() {
    for length in ["002c", "2c00", "0058", "5800", "2000", "0020"] {
        assert!(parse(&format!("22 {length}")).is_some(), "{length}");
    }
    for length in ["0000", "002b", "2b00", "ffff"] {
        assert!(parse(&format!("22 {length}")).is_none(), "{length}");
    }
}

#[test]
fn random_messages_are_refused_or_survive_a_round_trip() {
    let (mut random, mut parsed) = (Random(3), 0);
    for _ in 0..100_000 {
        let mut bytes = [0; SIZE].map(|_: u8| random.byte());
        bytes[0] &= 0x2f;
        bytes[1] = if bytes[0] & 0x20 == 0 { 44 } else { bytes[1] };
        if let Some(message) = Message::parse(&bytes) {
            parsed += 1;
            let version = if bytes[0] & 0x20 == 0 { V1 } else { V2 };
            assert_eq!(Message::parse(&message.encode(version)), Some(message));
        }
    }
    assert!(parsed > 10_000, "{parsed}");
}
