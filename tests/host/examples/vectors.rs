// SPDX-License-Identifier: GPL-2.0

//! Checks the parsers against recorded messages: `cargo run --example vectors -- FILE`.
//!
//! FILE has a heading, then lines of a layer, a name and hex, with tabs between them. Each message
//! must parse as the kind that its name says, and encode to the same bytes as far as our types keep
//! them. They don't keep which eye catcher a Proposal has, or that a version 2 Decline was short.

use smc_protocol::wire::Version;
use smc_protocol::{cdc, clc, llc};
use std::process::ExitCode;

type Outcome<T = ()> = Result<T, String>;

const SMCR: [u8; 4] = [0xe2, 0xd4, 0xc3, 0xd9];

fn main() -> ExitCode {
    let Some(path) = std::env::args().nth(1) else {
        eprintln!("usage: vectors FILE");
        return ExitCode::FAILURE;
    };
    let table = match std::fs::read_to_string(&path) {
        Ok(table) => table,
        Err(error) => {
            eprintln!("{path}: {error}");
            return ExitCode::FAILURE;
        }
    };
    let (mut passed, mut failed) = (0, 0);
    for (number, line) in (1..).zip(table.lines().skip(1)) {
        let name = line.split('\t').nth(1).unwrap_or("?");
        match check(line) {
            Ok(()) => {
                passed += 1;
                println!("ok {number} {name}");
            }
            Err(why) => {
                failed += 1;
                println!("not ok {number} {name}: {why}");
            }
        }
    }
    println!("{passed} passed, {failed} failed");
    ExitCode::from(u8::from(failed > 0 || passed == 0))
}

fn check(line: &str) -> Outcome {
    let [layer, name, hex] = line.split('\t').collect::<Vec<_>>()[..] else {
        return Err("not three columns".into());
    };
    let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
    let bytes: Option<Vec<u8>> = (0..hex.len()).step_by(2).map(byte).collect();
    let bytes = bytes.ok_or("not hex")?;
    match layer {
        "clc" => check_clc(name, &bytes),
        "llc" => check_llc(name, fixed_size(&bytes)?),
        "cdc" => check_cdc(fixed_size(&bytes)?),
        _ => Err(format!("unknown layer {layer}")),
    }
}

fn fixed_size(bytes: &[u8]) -> Outcome<&[u8; llc::SIZE]> {
    bytes.try_into().map_err(|_| "not 44 bytes".into())
}

fn same<T: PartialEq + std::fmt::Debug>(ours: T, recorded: T) -> Outcome {
    let equal = ours == recorded;
    equal
        .then_some(())
        .ok_or(format!("{ours:02x?} is not {recorded:02x?}"))
}

fn receive(mut bytes: &[u8]) -> Outcome<clc::Message> {
    let (mut frame, mut complete) = (clc::Frame::new(), false);
    while !complete {
        let space = frame.space();
        let count = space.len();
        let (next, rest) = bytes.split_at_checked(count).ok_or("truncated")?;
        space.copy_from_slice(next);
        bytes = rest;
        complete = frame.fill(count).map_err(|_| "bad header")?;
    }
    same(bytes, &[])?;
    frame.parse().map_err(|_| "malformed".into())
}

fn check_clc(name: &str, bytes: &[u8]) -> Outcome {
    let (mut frame, mut expected) = (clc::Frame::new(), bytes.to_vec());
    let trailer = bytes.len().saturating_sub(SMCR.len());
    let kind = match receive(bytes)? {
        clc::Message::Proposal(proposal) => {
            proposal.encode(&mut frame);
            expected[..SMCR.len()].copy_from_slice(&SMCR);
            expected[trailer..].copy_from_slice(&SMCR);
            proposal_name(&proposal)
        }
        clc::Message::Accept(accept_confirm) => {
            accept_confirm.encode_accept(&mut frame);
            accept_confirm_name(&accept_confirm, "Accept")
        }
        clc::Message::Confirm(accept_confirm) => {
            accept_confirm.encode_confirm(&mut frame);
            accept_confirm_name(&accept_confirm, "Confirm")
        }
        clc::Message::Decline(decline) => {
            decline.encode(&mut frame);
            if decline.version == Version::V2 && bytes.len() == 28 {
                expected[6] = 44;
                expected.splice(trailer..trailer, [0; 16]);
            }
            format!(
                "CLCDecline{}",
                version_suffix(decline.version).to_uppercase()
            )
        }
    };
    same(kind.as_str(), name)?;
    same(frame.bytes(), &expected)
}

fn version_suffix(version: Version) -> &'static str {
    match version {
        Version::V1 => "",
        Version::V2 => "v2",
    }
}

fn proposal_name(proposal: &clc::Proposal) -> String {
    let Some(v1) = &proposal.v1 else {
        return "CLCProposalV2".into();
    };
    let types = match (v1.rdma, v1.ism) {
        (Some(_), Some(_)) => "B",
        (Some(_), None) => "R",
        (None, _) => "D",
    };
    let family = match v1.subnets {
        clc::Subnets::V4(_) => "IPv4",
        clc::Subnets::V6(_) => "IPv6",
    };
    format!("CLCProposalSMC{types}{family}")
}

fn accept_confirm_name(accept_confirm: &clc::AcceptConfirm, kind: &str) -> String {
    let transport = match accept_confirm.buffer {
        clc::Buffer::Rdma(_) => "R",
        clc::Buffer::Ism(_) => "D",
    };
    format!(
        "SMC{transport}{}{kind}",
        version_suffix(accept_confirm.params.version)
    )
}

fn check_llc(name: &str, bytes: &[u8; llc::SIZE]) -> Outcome {
    let message = llc::Message::parse(bytes).ok_or("malformed")?;
    let kind = match message.body {
        llc::Body::ConfirmLink(_) => "ConfirmLink",
        llc::Body::AddLink(_) => "AddLink",
        llc::Body::AddLinkContinuation(_) => "AddLinkCont",
        llc::Body::DeleteLink(_) => "DeleteLink",
        llc::Body::RequestAddLink(_) => "RequestAddLink",
        llc::Body::ConfirmRkey(_) => "ConfirmRKey",
        llc::Body::TestLink(_) => "TestLink",
        llc::Body::ConfirmRkeyContinuation(_) => "ConfirmRKeyCont",
        llc::Body::DeleteRkey(_) => "DeleteRKey",
    };
    same(kind, name)?;
    let version = if bytes[0] < 0x20 {
        Version::V1
    } else {
        Version::V2
    };
    same(&message.encode(version), bytes)
}

fn check_cdc(bytes: &[u8; llc::SIZE]) -> Outcome {
    same(
        &cdc::Packet::parse(bytes).ok_or("malformed")?.encode(),
        bytes,
    )
}
