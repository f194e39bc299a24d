// SPDX-License-Identifier: GPL-2.0

//! Sample values and byte helpers for the CLC and LLC tests.

#![allow(dead_code)] // Each test program uses a part.

use smc_protocol::clc::*;
use smc_protocol::wire::{List, PeerId, Version};
use std::net::{IpAddr, Ipv6Addr};

pub const PEER_ID: PeerId = [0x11; 8];
pub const PORT: Port = Port {
    gid: [0x22; 16],
    mac: [0x33; 6],
};
pub const V2_PORT: Port = Port {
    gid: [0x44; 16],
    mac: [0x55; 6],
};
pub const LOOPBACK: IsmId = IsmId {
    fabric: 0xffff,
    gid: *b"ABCDEFGHabcdefgh",
};
pub const HARDWARE: IsmId = IsmId {
    fabric: 0x07c0,
    gid: *b"IJKLMNOP\0\0\0\0\0\0\0\0",
};

/// Parses words of hex. `ab*3` repeats a word, and `'TEXT` is text padded to 32 with blanks.
pub fn hex(layout: &str) -> Vec<u8> {
    let word = |word: &str| {
        if let Some(text) = word.strip_prefix('\'') {
            return format!("{text:32}").into_bytes();
        }
        let (digits, times) = word.split_once('*').unwrap_or((word, "1"));
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
        let bytes: Vec<u8> = (0..digits.len()).step_by(2).map(byte).collect();
        bytes.repeat(times.parse().unwrap())
    };
    layout.split_whitespace().flat_map(word).collect()
}

pub fn patched(bytes: &[u8], at: usize, layout: &str) -> Vec<u8> {
    let (mut bytes, patch) = (bytes.to_vec(), hex(layout));
    bytes[at..at + patch.len()].copy_from_slice(&patch);
    bytes
}

/// Returns a CLC message cut or zero-filled to `len`, with the header and the trailer to match.
pub fn resized(message: &[u8], len: usize) -> Vec<u8> {
    let (body, trailer) = message.split_at(message.len() - 4);
    let mut bytes = body.to_vec();
    bytes.resize(len - 4, 0);
    bytes.extend(trailer);
    patched(&bytes, 5, &format!("{len:04x}"))
}

/// Feeds a frame from `stream`, at most `step` bytes at a time. Returns `None` if the stream ran
/// out.
pub fn receive(stream: &mut &[u8], step: usize) -> Option<Result<Message, Malformed>> {
    let mut frame = Frame::new();
    while !stream.is_empty() {
        let space = frame.space();
        let count = space.len().min(step).min(stream.len());
        assert_ne!(count, 0, "an incomplete frame has no space");
        space[..count].copy_from_slice(&stream[..count]);
        *stream = &stream[count..];
        match frame.fill(count) {
            Ok(false) => assert_eq!(frame.parse(), Err(Malformed)),
            Ok(true) => {
                assert!(frame.space().is_empty());
                return Some(frame.parse());
            }
            Err(malformed) => return Some(Err(malformed)),
        }
    }
    None
}

pub fn parse(mut bytes: &[u8]) -> Result<Message, Malformed> {
    receive(&mut bytes, usize::MAX).expect("the message is incomplete")
}

pub fn encode(message: &Message) -> Vec<u8> {
    let mut frame = Frame::new();
    match message {
        Message::Proposal(proposal) => proposal.encode(&mut frame),
        Message::Accept(accept_confirm) => accept_confirm.encode_accept(&mut frame),
        Message::Confirm(accept_confirm) => accept_confirm.encode_confirm(&mut frame),
        Message::Decline(decline) => decline.encode(&mut frame),
    }
    frame.bytes().to_vec()
}

pub fn list<T: Copy + Default, const N: usize>(items: &[T]) -> List<T, N> {
    let mut list = List::default();
    assert!(items.iter().all(|&item| list.push(item)));
    list
}

pub fn eid(text: &str) -> Eid {
    Eid::parse(text.as_bytes()).unwrap()
}

pub fn eids(system: &str, user: &[&str]) -> Eids {
    Eids {
        system: Some(eid(system)),
        user: list(&user.iter().map(|text| eid(text)).collect::<Vec<_>>()),
    }
}

pub fn address(text: &str) -> Ipv6Addr {
    match text.parse().unwrap() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

pub fn prefix(text: &str) -> Prefix {
    let (network, len) = text.split_once('/').unwrap();
    Prefix::of(address(network), len.parse().unwrap())
}

pub fn eight_prefixes() -> Subnets {
    let prefixes: Vec<_> = (1..=8).map(|n| prefix(&format!("fd0{n}::/64"))).collect();
    Subnets::V6(list(&prefixes))
}

/// Returns an offer of no transport, from 192.0.2.0/24.
pub fn bare_offer(eids: &Eids) -> Offer<'_> {
    Offer {
        peer_id: PEER_ID,
        eids,
        subnets: Some(Subnets::V4(prefix("192.0.2.7/24"))),
        rdma_v1: None,
        roce: RoceSet::default(),
        rdma_v2: None,
        ism_v1: None,
        ism: &[],
        options: Options::NONE,
    }
}

/// Returns an offer of both transports in both versions.
pub fn full_offer(eids: &Eids) -> Offer<'_> {
    Offer {
        rdma_v1: Some(PORT),
        rdma_v2: Some(V2_PORT),
        ism_v1: Some(HARDWARE),
        ism: &[LOOPBACK, HARDWARE],
        ..bare_offer(eids)
    }
}

pub fn rdma_buffer() -> RdmaBuffer {
    RdmaBuffer {
        peer_id: PEER_ID,
        port: PORT,
        queue_pair: 0x01_0203,
        psn: 0x04_0506,
        mtu: 3,
        is_roce_v2: false,
        rkey: 0x0708_090a,
        address: 0x1020_3040_5060_7000,
        element: 2,
        token: 0x0b0c_0d0e,
        size: BufferSize::MAX_RDMA,
    }
}

pub fn ism_buffer(device: IsmId) -> IsmBuffer {
    IsmBuffer {
        device,
        token: 0x0102_0304_0506_0708,
        element: 1,
        size: BufferSize::MAX_ISM,
        link_id: 0x090a_0b0c,
    }
}

pub fn v2_params(eid_text: &str) -> GroupParams {
    GroupParams {
        version: Version::V2,
        eid: eid(eid_text),
        ..GroupParams::default()
    }
}

/// A SplitMix64 generator. It is seeded, so that a failure repeats.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    pub fn byte(&mut self) -> u8 {
        self.below(256) as u8
    }
}
