// SPDX-License-Identifier: GPL-2.0

//! The layout of each CLC message, and what is refused.

mod support;

use smc_protocol::clc::*;
use smc_protocol::wire::Version::{V1, V2};
use support::*;

const SMCR: &str = "e2d4c3d9";
const SMCD: &str = "e2d4c3c4";
const RDMA_FIELDS: &str =
    "11*8 22*16 33*6 010203 0708090a 02 0b0c0d0e 53 00 1020304050607000 00 040506";
const ISM_FIELDS: &str = "0102030405060708 01 60 0000 090a0b0c";
const LOOPBACK_HALVES: [&str; 2] = ["4142434445464748", "6162636465666768"];
const HARDWARE_GID: &str = "494a4b4c4d4e4f50";

struct Sample {
    message: Message,
    bytes: Vec<u8>,
}

fn sample(message: Message, eye_catcher: &str, layout: &str) -> Sample {
    let bytes = hex(&format!("{eye_catcher} {layout} {eye_catcher}"));
    Sample { message, bytes }
}

fn proposal(offer: Offer<'_>, layout: &str) -> Sample {
    let message = Message::Proposal(Proposal::new(&offer).unwrap());
    sample(message, SMCR, layout)
}

fn short_proposal(offer: Offer<'_>, layout: &str) -> Sample {
    let mut proposal = Proposal::new(&offer).unwrap();
    proposal.is_short = true;
    sample(Message::Proposal(proposal), SMCR, layout)
}

fn long_v1_proposal() -> Sample {
    let eids = eids("SYSTEM", &[]);
    let offer = Offer {
        rdma_v1: Some(PORT),
        ..bare_offer(&eids)
    };
    let layout = "01 005c 10  11*8 22*16 33*6 0028  00*40  c0000200 18 0000 00";
    proposal(offer, layout)
}

fn v1_proposal() -> Sample {
    let eids = eids("SYSTEM", &[]);
    let offer = Offer {
        rdma_v1: Some(PORT),
        ..bare_offer(&eids)
    };
    short_proposal(
        offer,
        "01 0034 10  11*8 22*16 33*6 0000  c0000200 18 0000 00",
    )
}

fn ipv6_proposal() -> Sample {
    let eids = eids("SYSTEM", &[]);
    let offer = Offer {
        subnets: Some(Subnets::V6(list(&[
            prefix("fd01::9/64"),
            prefix("::1/128"),
        ]))),
        rdma_v1: Some(PORT),
        ..bare_offer(&eids)
    };
    let layout = "01 0056 10  11*8 22*16 33*6 0000  00*7 02  fd01 00*14 40  00*15 01 80";
    short_proposal(offer, layout)
}

fn loopback_proposal() -> Sample {
    let eids = eids("SYSTEM", &[]);
    let offer = Offer {
        ism: &[LOOPBACK],
        ..bare_offer(&eids)
    };
    let [first, second] = LOOPBACK_HALVES;
    let layout = format!(
        "01 00c0 26  11*8 00*16 00*6 0000  00*10 001c 00*28
         00 02 00 11 0000 0020 00*16 00 00 0001 00*12
         'SYSTEM 00*16  {first} ffff {second} ffff"
    );
    proposal(offer, &layout)
}

fn full_proposal() -> Sample {
    let [first, second] = LOOPBACK_HALVES;
    let layout = format!(
        "01 0112 2f  11*8 22*16 33*6 0028  {HARDWARE_GID} 07c0 0024 00*28  c0000200 18 0000 00
         02 03 00 11 0000 0060 44*16 ff 02 0001 00*12  'ONE 'TWO
         'SYSTEM 00*16  {first} ffff {second} ffff {HARDWARE_GID} 07c0"
    );
    proposal(full_offer(&eids("SYSTEM", &["ONE", "TWO"])), &layout)
}

fn first_contact(release: u8) -> GroupParams {
    GroupParams {
        first_contact: true,
        release,
        host_name: *eid("HOST").as_bytes(),
        features: release.into(),
        ..v2_params("ONE")
    }
}

fn rdma_accepts() -> Vec<Sample> {
    let accept_confirm = |params| AcceptConfirm {
        params,
        buffer: Buffer::Rdma(rdma_buffer()),
    };
    let accept = |params, head: &str, tail: &str| {
        let layout = format!("02 {head} {RDMA_FIELDS} {tail}");
        sample(Message::Accept(accept_confirm(params)), SMCR, &layout)
    };
    let confirm = |params, head: &str, tail: &str| {
        let layout = format!("03 {head} {RDMA_FIELDS} {tail}");
        sample(Message::Confirm(accept_confirm(params)), SMCR, &layout)
    };
    let v1_first = GroupParams {
        first_contact: true,
        ..GroupParams::default()
    };
    let limited = GroupParams {
        max_connections: 200,
        max_links: 1,
        ..first_contact(1)
    };
    let routed = GroupParams {
        direct: false,
        ..first_contact(0)
    };
    let extension = "'ONE 00*8  80 21 0000 'HOST c8 01 0001 00*12";
    let old_extension = "'ONE 00*8  00 20 0000 'HOST 00*16";
    vec![
        accept(v1_first, "0044 18", ""),
        confirm(GroupParams::default(), "0044 10", ""),
        accept(v2_params("ONE"), "006c 20", "'ONE 00*8"),
        confirm(v2_params("ONE"), "006c 20", "'ONE 00*8"),
        accept(limited, "00a0 28", extension),
        confirm(limited, "00b4 28", &format!("{extension} 01000000 22*16")),
        accept(routed, "00a0 28", old_extension),
        confirm(
            routed,
            "00b4 28",
            &format!("{old_extension} 01000000 22*16"),
        ),
    ]
}

fn ism_accepts() -> Vec<Sample> {
    let both = |params, device, head: &str, gid: &str, tail: &str| {
        let buffer = Buffer::Ism(ism_buffer(device));
        let layout = format!("{head} {gid} {ISM_FIELDS} {tail}");
        let accept_confirm = AcceptConfirm { params, buffer };
        [
            sample(
                Message::Accept(accept_confirm),
                SMCD,
                &format!("02 {layout}"),
            ),
            sample(
                Message::Confirm(accept_confirm),
                SMCD,
                &format!("03 {layout}"),
            ),
        ]
    };
    let [first, second] = LOOPBACK_HALVES;
    let no_fabric = IsmId {
        fabric: 0,
        ..HARDWARE
    };
    let old = format!("ffff 'ONE {second}  00 20 0000 'HOST");
    let new = format!("ffff 'ONE {second}  00 21 0000 'HOST 0000 0001 00*12");
    let later = "07c0 'ONE 00*8";
    [
        both(
            GroupParams::default(),
            no_fabric,
            "0030 11",
            HARDWARE_GID,
            "00*12",
        ),
        both(v2_params("ONE"), HARDWARE, "004e 21", HARDWARE_GID, later),
        both(first_contact(0), LOOPBACK, "0072 29", first, &old),
        both(first_contact(1), LOOPBACK, "0082 29", first, &new),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn declines() -> Vec<Sample> {
    let decline = |version, reason, layout| {
        let message = Message::Decline(Decline::new(version, PEER_ID, reason));
        sample(message, SMCR, layout)
    };
    vec![
        decline(V1, Reason::NO_DEVICE, "04 001c 10 11*8 03030000 00*4"),
        decline(V1, Reason::OUT_OF_SYNC, "04 001c 18 11*8 04000000 00*4"),
        decline(V2, Reason::IPSEC, "04 002c 20 11*8 03020000 20 00*19"),
        decline(V2, Reason::OUT_OF_SYNC, "04 002c 28 11*8 04000000 20 00*19"),
    ]
}

fn proposals() -> Vec<Sample> {
    vec![
        v1_proposal(),
        ipv6_proposal(),
        loopback_proposal(),
        full_proposal(),
        long_v1_proposal(),
    ]
}

fn samples() -> impl Iterator<Item = Sample> {
    [proposals(), rdma_accepts(), ism_accepts(), declines()]
        .into_iter()
        .flatten()
}

fn assert_layouts(samples: Vec<Sample>) {
    for Sample { message, bytes } in samples {
        assert_eq!(encode(&message), bytes, "{message:?}");
        assert_eq!(parse(&bytes), Ok(message));
    }
}

fn assert_refused(bytes: &[u8]) {
    assert_eq!(parse(bytes), Err(Malformed), "{bytes:02x?}");
}

#[test]
fn proposal_layouts() {
    assert_layouts(proposals());
}

#[test]
fn rdma_accept_and_confirm_layouts() {
    assert_layouts(rdma_accepts());
}

#[test]
fn ism_accept_and_confirm_layouts() {
    assert_layouts(ism_accepts());
}

#[test]
fn decline_layouts() {
    assert_layouts(declines());
}

#[test]
fn the_longest_proposal_round_trips() {
    let eids = eids("SYSTEM", &["A", "B", "C", "D", "E", "F", "G", "H"]);
    let devices: Vec<_> = (1..=8).map(|fabric| IsmId { fabric, ..HARDWARE }).collect();
    let offer = Offer {
        subnets: Some(eight_prefixes()),
        ism: &devices,
        ..full_offer(&eids)
    };
    let message = Message::Proposal(Proposal::new(&offer).unwrap());
    let bytes = encode(&message);
    assert_eq!(bytes.len(), 652);
    assert_eq!(parse(&bytes), Ok(message));
}

#[test]
fn a_frame_takes_no_byte_past_its_message_at_any_pace() {
    for Sample { message, bytes } in samples() {
        let stream = [&bytes, &b"data"[..]].concat();
        for step in 1..=bytes.len() + 1 {
            let mut rest = &stream[..];
            assert_eq!(receive(&mut rest, step), Some(Ok(message.clone())));
            assert_eq!(rest, b"data");
        }
    }
}

#[test]
fn a_truncated_message_is_never_complete() {
    for Sample { bytes, .. } in samples() {
        for len in 0..bytes.len() {
            assert_eq!(receive(&mut &bytes[..len], usize::MAX), None);
        }
    }
}

#[test]
fn a_frame_can_be_used_again() {
    let mut frame = Frame::new();
    assert!(frame.is_empty());
    Decline::new(V1, PEER_ID, Reason::MEMORY).encode(&mut frame);
    assert!(!frame.is_empty() && frame.space().is_empty());
    frame.clear();
    assert!(frame.is_empty());
    assert_eq!(frame.fill(0), Ok(false));
    assert_eq!(frame.space().len(), 8);
    assert_eq!(frame.fill(9), Err(Malformed));
}

#[test]
fn a_bad_header_fails_at_the_byte_that_shows_it() {
    let good = v1_proposal().bytes;
    let wrong_bytes = [
        (0, "47"),
        (1, "00"),
        (2, "00"),
        (3, "c5"),
        (4, "00"),
        (4, "05"),
        (7, "00"),
    ];
    for (at, value) in wrong_bytes {
        let bad = patched(&good, at, value);
        let mut rest = &bad[..];
        assert_eq!(receive(&mut rest, 1), Some(Err(Malformed)));
        assert_eq!(bad.len() - rest.len(), at + 1);
    }
}

#[test]
fn a_bad_trailer_is_refused() {
    for Sample { bytes, .. } in samples() {
        assert_refused(&patched(&bytes, bytes.len() - 1, "00"));
    }
}

#[test]
fn either_eye_catcher_serves() {
    let Sample { message, bytes } = v1_proposal();
    assert_eq!(parse(&patched(&bytes, 0, SMCD)), Ok(message.clone()));
    assert_eq!(parse(&patched(&bytes, 48, SMCD)), Ok(message));
}

#[test]
fn a_length_shorter_than_the_header_is_refused() {
    for Sample { bytes, .. } in samples() {
        for len in 0..12 {
            assert_refused(&patched(&bytes, 5, &format!("{len:04x}")));
        }
    }
}

#[test]
fn each_message_has_only_the_lengths_of_its_form() {
    for Sample { message, bytes } in samples() {
        let allowed = match &message {
            Message::Accept(accept_confirm) | Message::Confirm(accept_confirm)
                if accept_confirm.params.version == V2 =>
            {
                let fixed = if let Buffer::Rdma(_) = accept_confirm.buffer {
                    108
                } else {
                    78
                };
                let extension = if accept_confirm.params.release > 0 {
                    52
                } else {
                    36
                };
                (fixed + extension * usize::from(accept_confirm.params.first_contact)..900)
                    .collect()
            }
            Message::Decline(decline) if decline.version == V2 => vec![28, 44],
            _ => vec![bytes.len()],
        };
        for len in 12..900 {
            let expected = allowed.contains(&len).then(|| message.clone());
            assert_eq!(parse(&resized(&bytes, len)).ok(), expected, "{len} bytes");
        }
    }
}

#[test]
fn an_accept_longer_than_the_frame_loses_only_its_middle() {
    let Sample { message, bytes } = rdma_accepts().remove(4);
    for len in [768, 769, 772, 773, 1277, 65535] {
        let long = resized(&bytes, len);
        let stream = [&long, &b"data"[..]].concat();
        for step in [1, 3, 255, 509, usize::MAX] {
            let mut rest = &stream[..];
            assert_eq!(receive(&mut rest, step), Some(Ok(message.clone())));
            assert_eq!(rest, b"data");
        }
        assert_refused(&patched(&long, len - 4, "00"));
    }
}

#[test]
fn an_accept_or_confirm_names_exactly_one_transport() {
    let accepts = rdma_accepts();
    for (sample, flags) in [(0, "12"), (0, "13"), (2, "22"), (2, "23")] {
        assert_refused(&patched(&accepts[sample].bytes, 7, flags));
    }
}

#[test]
fn a_proposal_with_a_bad_field_is_refused() {
    let (v1, ipv6, full) = (
        v1_proposal().bytes,
        ipv6_proposal().bytes,
        full_proposal().bytes,
    );
    assert_refused(&patched(&v1, 7, "12")); // No transport.
    assert_refused(&patched(&v1, 7, "11")); // SMC-D, but no device.
    assert_refused(&patched(&v1, 38, "0001")); // The subnets' offset.
    assert_refused(&patched(&v1, 44, "21")); // An IPv4 subnet of 33 bits.
    assert_refused(&patched(&ipv6, 47, "01")); // The count of prefixes.
    assert_refused(&patched(&ipv6, 47, "03"));
    assert_refused(&patched(&ipv6, 64, "81")); // A prefix of 129 bits.
    assert_refused(&patched(&full, 38, "0000")); // The subnets' offset.
    assert_refused(&patched(&full, 50, "0000")); // The extension's offset.
    assert_refused(&patched(&full, 50, "ffff"));
    assert_refused(&patched(&full, 88, "03")); // The count of EIDs.
    assert_refused(&patched(&full, 89, "04")); // The count of device entries.
    assert_refused(&patched(&full, 94, "0000")); // The SMC-D part's offset.
}

#[test]
fn a_proposal_holds_eight_of_each_thing_and_not_nine() {
    let loopback = loopback_proposal().bytes;
    let with = |base: &[u8], len, at, count: usize| {
        parse(&patched(&resized(base, len), at, &format!("{count:02x}"))).is_ok()
    };
    let rdma_only = patched(&loopback[..120], 7, "22");
    let rdma_only = [rdma_only, hex(SMCR)].concat();
    for count in [8, 9] {
        let fits = count == 8;
        assert_eq!(with(&v1_proposal().bytes, 52 + 17 * count, 47, count), fits);
        assert_eq!(with(&rdma_only, 124 + 32 * count, 80, count), fits);
        assert_eq!(with(&loopback, 172 + 10 * count, 81, count), fits);
    }
}

#[test]
fn an_emulated_device_without_its_second_entry_is_left_out() {
    let unpaired = patched(&full_proposal().bytes, 258, "ff00");
    let Ok(Message::Proposal(proposal)) = parse(&unpaired) else {
        panic!("refused");
    };
    assert_eq!(*proposal.v2.unwrap().ism.unwrap().devices, [HARDWARE]);
}

#[test]
fn reserved_bits_and_a_later_version_are_ignored() {
    let Sample { message, bytes } = full_proposal();
    for (at, value) in [
        (7, "3f"),
        (52, "ff*28"),
        (85, "ffff"),
        (90, "ff1fffff"),
        (116, "ff*12"),
    ] {
        assert_eq!(parse(&patched(&bytes, at, value)), Ok(message.clone()));
    }
}

#[test]
fn damaged_messages_are_refused_or_survive_a_round_trip() {
    let (mut random, mut refused, mut parsed) = (Random(1), 0, 0);
    for Sample { bytes, .. } in samples() {
        for _ in 0..5000 {
            let mut damaged = bytes.clone();
            for _ in 0..=random.below(12) {
                damaged[random.below(bytes.len())] = random.byte();
            }
            match receive(&mut &damaged[..], 1 + random.below(300)) {
                Some(Ok(mut message)) => {
                    parsed += 1;
                    // The peer's operating system is read, but ours is always written.
                    if let Message::Accept(accept_confirm) | Message::Confirm(accept_confirm) =
                        &mut message
                    {
                        accept_confirm.params.system = GroupParams::default().system;
                    }
                    assert_eq!(parse(&encode(&message)), Ok(message));
                }
                _ => refused += 1,
            }
        }
    }
    assert!(
        parsed > 10_000 && refused > 10_000,
        "{parsed} and {refused}"
    );
}

#[test]
fn random_bodies_behind_a_good_header_never_overrun() {
    let mut random = Random(2);
    for _ in 0..50_000 {
        let (kind, len) = (1 + random.below(4), 12 + random.below(800));
        let mut bytes = hex(&format!("{SMCR} {kind:02x} {len:04x}"));
        bytes.push(0x10 + random.below(0x20) as u8);
        bytes.extend((12..len).map(|_| random.byte()));
        bytes.extend(hex(&format!("{SMCR} ffff")));
        let mut rest = &bytes[..];
        assert!(receive(&mut rest, usize::MAX).is_some());
        assert!(rest.len() == 2 || rest.len() == len - 6);
    }
}
