// SPDX-License-Identifier: GPL-2.0

//! The handshake. Two correct ends agree, and whatever is accepted from any other peer had been
//! offered.

use crate::input::Input;
use crate::support::{self, *};
use smc_protocol::clc::*;
use smc_protocol::wire::{Gid, Version};

pub const CASES: &[&str] = &[
    "bytes that are no message",
    "a message longer than a frame",
    "a decline",
    "nothing in common",
    "agreement on SMC-R",
    "agreement on SMC-D",
    "agreement in version 1",
    "agreement on options",
    "a damaged Proposal that is taken up",
    "a damaged Accept that passes",
    "a refused Accept",
    "a damaged Confirm that passes",
    "a refused Confirm",
];

pub fn check(input: &mut Input) {
    if input.one_in(4) {
        let step = 1 + input.below(64);
        let stream = input.take(usize::MAX);
        read(stream, step, input);
    } else {
        run_handshake(input);
    }
}

/// Takes one message from `stream`, as a whole and `step` bytes at a time.
fn read(stream: &[u8], step: usize, input: &mut Input) -> Option<Message> {
    let (mut rest, mut dribbled) = (stream, stream);
    let outcome = receive(&mut rest, usize::MAX);
    assert_eq!(outcome, receive(&mut dribbled, step), "pace matters");
    input.note_if(outcome == Some(Err(Malformed)), "bytes that are no message");
    let message = outcome?.ok()?;

    let len = usize::from(u16::from_be_bytes([stream[5], stream[6]]));
    let taken = [rest, dribbled].map(|left| stream.len() - left.len());
    assert_eq!(taken, [len; 2], "the program's bytes are taken");
    input.note_if(len > 768, "a message longer than a frame");
    let is_decline = matches!(message, Message::Decline(_));
    assert_eq!(Decline::starts(stream), is_decline);

    // We always name our own operating system.
    let mut again = parse(&encode(&message)).expect("we can't read what we write");
    if let (Message::Accept(new), Message::Accept(old))
    | (Message::Confirm(new), Message::Confirm(old)) = (&mut again, &message)
    {
        new.params.system = old.params.system;
    }
    assert_eq!(again, message);
    Some(message)
}

/// Returns what the other end parses from `message`, and whether that is what was sent.
fn deliver(message: Message, input: &mut Input) -> Option<(Message, bool)> {
    let mut bytes = encode(&message);
    let sent = parse(&bytes).expect("we can't read what we write");
    match input.below(8) {
        0..=4 => {}
        5 | 6 => input.damage(&mut bytes),
        _ => bytes = resized(&bytes, 12 + input.below(2000)),
    }
    bytes.extend(b"the program's bytes");
    let heard = read(&bytes, 1 + input.below(64), input)?;
    let is_intact = heard == sent;
    Some((heard, is_intact))
}

fn some_eids(input: &mut Input) -> Eids {
    let names = ["A", "B", "C", "D", "E", "F", "G", "H"];
    let (first, count) = (input.below(4), input.below(9));
    let user: Vec<_> = names.iter().cycle().skip(first).take(count).collect();
    Eids {
        system: input.pick(&[Some("ONE"), Some("TWO"), None]).map(eid),
        user: list(&user.iter().map(|name| eid(name)).collect::<Vec<_>>()),
    }
}

fn some_devices(input: &mut Input) -> Vec<IsmId> {
    let device = |input: &mut Input| {
        let like = input.pick(&[LOOPBACK, HARDWARE]);
        let fabric = like.fabric - input.below(5) as u16;
        IsmId { fabric, ..like }
    };
    (0..input.below(10)).map(|_| device(input)).collect()
}

struct Server {
    eids: Eids,
    options: Options,
    subnet: Prefix,
    devices: Vec<IsmId>,
    /// Whether the host has a RoCE port for version 1, and for version 2.
    has_ports: [bool; 2],
}

impl Server {
    fn new(input: &mut Input) -> Server {
        Server {
            eids: some_eids(input),
            options: Options(input.u16()),
            subnet: prefix(input.pick(&["192.0.2.9/24", "fd03::9/64", "192.0.2.9/25"])),
            devices: some_devices(input),
            has_ports: [!input.one_in(3), !input.one_in(3)],
        }
    }

    fn check_choice(&self, proposal: &Proposal, Choice { params, path }: &Choice) {
        assert!(proposal.options.and(self.options).has(params.options));
        let (is_rdma, system_eid) = match path {
            Path::Rdma { peer, .. } => {
                assert!(self.has_rdma_port(params.version, &peer.gid));
                (true, None)
            }
            Path::Ism { local, peer } => {
                assert_eq!(self.ism_device_reaching(peer, params.version), Some(*local));
                (false, self.eids.system)
            }
        };
        assert!(
            self.eids.user.contains(&params.eid) || system_eid == Some(params.eid) || {
                params.version == Version::V1 && self.in_subnets(&proposal.v1.unwrap().subnets)
            }
        );
        assert!(params.release <= 1 && (1..=2).contains(&params.max_links));
        check_offered(proposal, params, is_rdma);
    }
}

impl Host for Server {
    fn eids(&self) -> &Eids {
        &self.eids
    }

    fn options(&self) -> Options {
        self.options
    }

    fn in_subnets(&self, subnets: &Subnets) -> bool {
        subnets.includes(self.subnet)
    }

    fn ism_device_reaching(&self, peer: &IsmId, _: Version) -> Option<IsmId> {
        let reaches = |ours: &&IsmId| ours.fabric == peer.fabric;
        self.devices.iter().find(reaches).copied()
    }

    fn has_rdma_port(&self, version: Version, _: &Gid) -> bool {
        self.has_ports[usize::from(version == Version::V2)]
    }
}

fn check_offered(proposal: &Proposal, params: &GroupParams, is_rdma: bool) {
    if params.version == Version::V1 {
        let v1 = proposal.v1.expect("version 1 wasn't offered");
        assert!((is_rdma && v1.rdma.is_some()) || (!is_rdma && v1.ism.is_some()));
        return assert_eq!(params.options, Options::NONE);
    }
    let v2 = proposal.v2.expect("version 2 wasn't offered");
    assert!(params.release <= v2.release);
    let has_user_eid = v2.user_eids.contains(&params.eid);
    if !is_rdma {
        let ism = v2.ism.expect("SMC-D wasn't offered");
        return assert!(has_user_eid || ism.system_eid == Some(params.eid));
    }
    let rdma = v2.rdma.expect("SMC-R wasn't offered");
    assert!(has_user_eid);
    if params.release > 0 {
        assert!((16..=rdma.max_connections).contains(&params.max_connections));
        assert!((1..=rdma.max_links).contains(&params.max_links));
    }
}

/// Asserts that the whole element can be addressed.
fn check_usable(buffer: &Buffer) {
    match buffer {
        Buffer::Rdma(it) => {
            assert!((1..=5).contains(&it.mtu) && it.element >= 1);
            let size = u128::from(it.size.bytes());
            let end = u128::from(it.address) + size * u128::from(it.element);
            assert!(end <= u64::MAX.into());
            assert_eq!(it.element_address().map(u128::from), Some(end - size));
        }
        Buffer::Ism(it) => {
            let end = u64::from(it.size.bytes()) * (u64::from(it.element) + 1);
            assert!(end <= u32::MAX.into());
        }
    }
}

fn some_buffer(device: Option<IsmId>, input: &mut Input) -> Buffer {
    let wanted = u32::from(input.u16()) << 5;
    let size = |most: BufferSize| {
        let size = BufferSize::at_least(wanted, most);
        assert!(size == most || size.bytes() >= wanted);
        assert!(size.smaller().is_none_or(|half| half.bytes() < wanted));
        size
    };
    match device {
        Some(device) => Buffer::Ism(IsmBuffer {
            size: size(BufferSize::MAX_ISM),
            ..ism_buffer(device)
        }),
        None => Buffer::Rdma(RdmaBuffer {
            size: size(BufferSize::MAX_RDMA),
            ..rdma_buffer()
        }),
    }
}

fn propose(input: &mut Input) -> Option<Proposal> {
    let (eids, devices) = (some_eids(input), some_devices(input));
    let subnets = [bare_offer(&eids).subnets, Some(eight_prefixes()), None];
    let [has_v1, has_v2] = [(); 2].map(|()| input.one_in(2));
    Proposal::new(&Offer {
        roce: RoceSet::of(|roce| {
            if roce == smc_protocol::wire::Roce::V1 {
                has_v1
            } else {
                has_v2
            }
        }),
        subnets: input.pick(&subnets),
        rdma_v1: input.pick(&[Some(support::PORT), None]),
        rdma_v2: input.pick(&[Some(V2_PORT), None]),
        ism_v1: input.pick(&[Some(HARDWARE), Some(LOOPBACK), None]),
        ism: &devices,
        options: Options(input.u16()),
        ..bare_offer(&eids)
    })
}

fn decline(version: Version, reason: Reason, input: &mut Input) -> Option<()> {
    assert_ne!(reason, Reason::NONE);
    input.note("a decline");
    deliver(
        Message::Decline(Decline::new(version, PEER_ID, reason)),
        input,
    )
    .and(None)
}

/// Runs one handshake. Returns `None` where the connection ends or falls back.
fn run_handshake(input: &mut Input) -> Option<()> {
    let (proposal, server) = (propose(input)?, Server::new(input));
    let (Message::Proposal(heard), mut is_honest) =
        deliver(Message::Proposal(proposal.clone()), input)?
    else {
        return None;
    };
    assert!(!is_honest || heard.options == proposal.options);
    let choices = match choose(&heard, &server) {
        Ok(choices) => choices,
        Err(reason) => {
            input.note("nothing in common");
            return decline(heard.version(), reason, input);
        }
    };
    choices
        .iter()
        .for_each(|it| server.check_choice(&heard, it));
    input.note_if(!is_honest, "a damaged Proposal that is taken up");

    let Choice { mut params, path } = input.pick(&choices);
    params.first_contact = !input.one_in(4);
    let device = match path {
        Path::Ism { local, .. } => Some(local),
        Path::Rdma { .. } => None,
    };
    let buffer = some_buffer(device, input);
    let accept = AcceptConfirm { params, buffer };
    let (Message::Accept(answer), is_intact) = deliver(Message::Accept(accept), input)? else {
        return None;
    };
    is_honest &= is_intact;
    if let Err(reason) = check_accept(&proposal, &answer) {
        assert!(!is_honest, "an honest Accept is refused: {reason:?}");
        input.note("a refused Accept");
        return decline(answer.params.version, reason, input);
    }
    input.note_if(!is_intact, "a damaged Accept that passes");
    let mut params = answer.params.confirming([b'C'; 32], proposal.options);
    let device = proposal.ism_device_for(&answer);
    assert_eq!(device.is_some(), matches!(answer.buffer, Buffer::Ism(_)));
    assert!(proposal.options.has(params.options));
    check_offered(&proposal, &params, device.is_none());
    check_usable(&answer.buffer);

    params.other_port = input.pick(&[None, Some(V2_PORT.gid)]);
    let buffer = some_buffer(device, input);
    let confirm = Message::Confirm(AcceptConfirm { params, buffer });
    let (Message::Confirm(confirm), is_intact) = deliver(confirm, input)? else {
        return None;
    };
    is_honest &= is_intact;
    if let Err(reason) = check_confirm(&accept, &confirm) {
        assert!(!is_honest, "an honest Confirm is refused: {reason:?}");
        input.note("a refused Confirm");
        return decline(accept.params.version, reason, input);
    }
    input.note_if(!is_intact, "a damaged Confirm that passes");
    check_agreement(&accept, &confirm, is_honest, input);
    Some(())
}

fn check_agreement(
    accept: &AcceptConfirm,
    confirm: &AcceptConfirm,
    is_honest: bool,
    input: &mut Input,
) {
    let (ours, theirs) = (&accept.params, &confirm.params);
    let is_rdma = matches!(accept.buffer, Buffer::Rdma(_));
    assert_eq!(is_rdma, matches!(confirm.buffer, Buffer::Rdma(_)));
    assert_eq!((ours.version, ours.eid), (theirs.version, theirs.eid));
    check_usable(&confirm.buffer);
    if ours.version == Version::V2 && ours.first_contact {
        let limits = |it: &GroupParams| {
            (
                it.first_contact,
                it.release,
                it.max_connections,
                it.max_links,
            )
        };
        assert_eq!(limits(ours), limits(theirs));
        assert!(!is_honest || ours.options == theirs.options);
        input.note_if(theirs.options != Options::NONE, "agreement on options");
    }
    input.note_if(is_rdma, "agreement on SMC-R");
    input.note_if(!is_rdma, "agreement on SMC-D");
    input.note_if(ours.version == Version::V1, "agreement in version 1");
}
