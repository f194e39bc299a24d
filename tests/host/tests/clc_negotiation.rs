// SPDX-License-Identifier: GPL-2.0

//! What a client proposes, what a server chooses, and what each refuses.

mod support;

use smc_protocol::clc::*;
use smc_protocol::wire::Version::{V1, V2};
use smc_protocol::wire::{Gid, Roce, Version};
use support::*;

const SERVER_HARDWARE: IsmId = IsmId {
    gid: *b"QRSTUVWX\0\0\0\0\0\0\0\0",
    ..HARDWARE
};

struct Server {
    eids: Eids,
    network: Prefix,
    ism: Vec<IsmId>,
    rdma: bool,
    barred: Option<Reason>,
}

impl Host for Server {
    fn eids(&self) -> &Eids {
        &self.eids
    }

    fn options(&self) -> Options {
        Options::NONE
    }

    fn in_subnets(&self, subnets: &Subnets) -> bool {
        subnets.includes(self.network)
    }

    fn ism_device_reaching(&self, peer: &IsmId, version: Version) -> Option<IsmId> {
        let reaches = |ours: &&IsmId| match version {
            _ if ours.is_emulated() => *ours == peer,
            V1 => true,
            V2 => ours.fabric == peer.fabric,
        };
        self.ism.iter().find(reaches).copied()
    }

    fn has_rdma_port(&self, _: Version, _: &Gid) -> bool {
        self.rdma
    }

    fn rdma_denied_reason(&self) -> Option<Reason> {
        self.barred
    }
}

fn client_eids() -> Eids {
    eids("CLIENT", &["ONE", "TWO"])
}

/// Returns a server in the client's subnet, with RoCE and one of the client's EIDs.
fn remote() -> Server {
    Server {
        eids: eids("SERVER", &["THREE", "TWO"]),
        network: prefix("192.0.2.1/24"),
        ism: vec![],
        rdma: true,
        barred: None,
    }
}

/// Returns a server on the client's ISM fabric.
fn neighbour() -> Server {
    Server {
        ism: vec![SERVER_HARDWARE],
        ..remote()
    }
}

fn propose(offer: Offer<'_>) -> Proposal {
    Proposal::new(&offer).unwrap()
}

fn full_proposal() -> Proposal {
    propose(full_offer(&client_eids()))
}

/// Encodes and parses the Proposal, and returns the server's choices.
fn choices(proposal: &Proposal, server: &Server) -> Result<Vec<Choice>, Reason> {
    match parse(&encode(&Message::Proposal(proposal.clone()))) {
        Ok(Message::Proposal(received)) => choose(&received, server).map(|list| list.to_vec()),
        other => panic!("{other:?}"),
    }
}

fn kinds(proposal: &Proposal, server: &Server) -> Result<String, Reason> {
    let kind = |choice: &Choice| match choice.path {
        Path::Ism { .. } => format!("D{:?}", choice.params.version),
        Path::Rdma { .. } => format!("R{:?}", choice.params.version),
    };
    let kinds: Vec<_> = choices(proposal, server)?.iter().map(kind).collect();
    Ok(kinds.join(" "))
}

fn over_the_wire(message: Message) -> AcceptConfirm {
    match parse(&encode(&message)) {
        Ok(Message::Accept(accept_confirm) | Message::Confirm(accept_confirm)) => accept_confirm,
        other => panic!("{other:?}"),
    }
}

fn accept_for(choice: &Choice, first_contact: bool) -> AcceptConfirm {
    AcceptConfirm {
        params: GroupParams {
            first_contact,
            ..choice.params
        },
        buffer: match choice.path {
            Path::Ism { local, .. } => Buffer::Ism(ism_buffer(local)),
            Path::Rdma { .. } => Buffer::Rdma(rdma_buffer()),
        },
    }
}

/// Returns first-contact Accepts of the full Proposal: SMC-D version 2 and 1, and SMC-R version 2
/// and 1.
fn accepts() -> [AcceptConfirm; 4] {
    let choices = choices(&full_proposal(), &neighbour()).unwrap();
    [0, 1, 2, 3].map(|n| accept_for(&choices[n], true))
}

fn with_params(
    mut accept_confirm: AcceptConfirm,
    change: impl Fn(&mut GroupParams),
) -> AcceptConfirm {
    change(&mut accept_confirm.params);
    accept_confirm
}

fn with_rdma(accept_confirm: AcceptConfirm, change: impl Fn(&mut RdmaBuffer)) -> AcceptConfirm {
    let mut buffer = rdma_buffer();
    change(&mut buffer);
    let buffer = Buffer::Rdma(buffer);
    AcceptConfirm {
        buffer,
        ..accept_confirm
    }
}

#[test]
fn every_choice_leads_to_a_complete_handshake() {
    let proposal = full_proposal();
    assert_eq!(kinds(&proposal, &neighbour()).unwrap(), "DV2 DV1 RV2 RV1");
    for choice in choices(&proposal, &neighbour()).unwrap() {
        for first_contact in [true, false] {
            let sent = accept_for(&choice, first_contact);
            let accept = over_the_wire(Message::Accept(sent));
            assert_eq!(check_accept(&proposal, &accept), Ok(()));
            let buffer = match (proposal.ism_device_for(&accept), choice.path) {
                (Some(device), Path::Ism { peer, .. }) if device == peer => {
                    Buffer::Ism(ism_buffer(device))
                }
                (None, Path::Rdma { .. }) => Buffer::Rdma(rdma_buffer()),
                mismatch => panic!("{mismatch:?}"),
            };
            let params = accept.params.confirming([b'C'; 32], Options::NONE);
            let confirm = over_the_wire(Message::Confirm(AcceptConfirm { params, buffer }));
            assert_eq!(check_confirm(&sent, &confirm), Ok(()));
        }
    }
}

#[test]
fn a_client_proposes_only_what_it_can_use() {
    let (some, none) = (client_eids(), eids("CLIENT", &[]));
    let offered = |offer| Proposal::new(&offer).map(|p| kinds(&p, &neighbour()).unwrap());
    assert_eq!(offered(bare_offer(&some)), None);
    for subnets in [None, Some(Subnets::V6(list(&[])))] {
        let offer = Offer {
            subnets,
            ..full_offer(&some)
        };
        assert_eq!(offered(offer).unwrap(), "DV2 RV2");
        assert_eq!(propose(offer).mac, V2_PORT.mac);
        assert_eq!(
            offered(Offer {
                eids: &none,
                ism: &[],
                ..offer
            }),
            None
        );
    }
    let rdma_only = Offer {
        ism_v1: None,
        ism: &[],
        ..full_offer(&none)
    };
    assert_eq!(offered(rdma_only).unwrap(), "RV1");
    assert_eq!(propose(rdma_only).version(), V1);
    assert_eq!(full_proposal().version(), V2);
}

#[test]
fn a_proposal_has_one_device_for_each_fabric_that_fits() {
    let emulated = |fabric| IsmId { fabric, ..LOOPBACK };
    let last = IsmId {
        fabric: 9,
        ..HARDWARE
    };
    let [a, b, c, d] = [0xff01, 0xff02, 0xff03, 0xff04].map(emulated);
    let ism = &[a, HARDWARE, SERVER_HARDWARE, b, c, d, last];
    let proposal = propose(Offer {
        ism_v1: Some(HARDWARE),
        ism,
        ..bare_offer(&client_eids())
    });
    assert_eq!(
        *proposal.v2.unwrap().ism.unwrap().devices,
        [a, HARDWARE, b, c, last]
    );
    assert_eq!(proposal.v1.unwrap().ism, Some(HARDWARE));
}

#[test]
fn one_host_uses_its_loopback_with_no_user_eid() {
    let eids = eids("SYSTEM", &[]);
    let proposal = propose(Offer {
        ism: &[LOOPBACK],
        ..bare_offer(&eids)
    });
    let server = Server {
        eids,
        ism: vec![LOOPBACK],
        ..remote()
    };
    let expected = Choice {
        params: GroupParams {
            release: 1,
            features: 1,
            ..v2_params("SYSTEM")
        },
        path: Path::Ism {
            local: LOOPBACK,
            peer: LOOPBACK,
        },
    };
    assert_eq!(choices(&proposal, &server), Ok(vec![expected]));
    assert_eq!(
        check_accept(&proposal, &accept_for(&expected, true)),
        Ok(())
    );

    let mut withheld = proposal;
    withheld
        .v2
        .as_mut()
        .unwrap()
        .ism
        .as_mut()
        .unwrap()
        .system_eid = None;
    assert_eq!(choices(&withheld, &server), Err(Reason::NO_COMMON_EID));
}

#[test]
fn each_version_of_rdma_has_its_own_gid_and_parameters() {
    let path = |gid, encapsulations| Path::Rdma {
        peer_id: PEER_ID,
        peer: Port { gid, ..PORT },
        encapsulations,
    };
    let params = GroupParams {
        release: 1,
        features: 1,
        ..v2_params("TWO")
    };
    let expected = vec![
        Choice {
            params,
            path: path(V2_PORT.gid, &[Roce::V2]),
        },
        Choice {
            params: GroupParams::default(),
            path: path(PORT.gid, &[Roce::V1]),
        },
    ];
    assert_eq!(choices(&full_proposal(), &remote()), Ok(expected));
}

#[test]
fn the_server_answers_with_the_lower_release_and_limits() {
    let answer = |release, max_connections, max_links| {
        let mut proposal = full_proposal();
        proposal.v1 = None;
        let v2 = proposal.v2.as_mut().unwrap();
        let rdma = v2.rdma.as_mut().unwrap();
        (v2.release, rdma.max_connections, rdma.max_links) = (release, max_connections, max_links);
        let params = choices(&proposal, &remote())?[0].params;
        Ok((params.release, params.max_connections, params.max_links))
    };
    assert_eq!(answer(0, 0, 0), Ok((0, 255, 2)));
    assert_eq!(answer(1, 16, 1), Ok((1, 16, 1)));
    assert_eq!(answer(1, 16, 2), Ok((1, 16, 2)));
    assert_eq!(answer(7, 255, 8), Ok((1, 255, 2)));
    assert_eq!(answer(1, 15, 2), Err(Reason::MAX_CONNECTIONS));
    assert_eq!(answer(1, 255, 0), Err(Reason::MAX_LINKS));
}

#[test]
fn version_1_needs_a_common_subnet() {
    let server = Server {
        network: prefix("192.0.3.1/24"),
        ..neighbour()
    };
    assert_eq!(kinds(&full_proposal(), &server).unwrap(), "DV2 RV2");
}

#[test]
fn any_of_eight_ipv6_prefixes_will_do() {
    let eids = eids("CLIENT", &[]);
    let subnets = Some(eight_prefixes());
    let proposal = propose(Offer {
        subnets,
        ism_v1: None,
        ism: &[],
        ..full_offer(&eids)
    });
    let from = |network: &str| {
        kinds(
            &proposal,
            &Server {
                network: prefix(network),
                ..remote()
            },
        )
    };
    for n in 1..=8 {
        assert_eq!(from(&format!("fd0{n}::5/64")).unwrap(), "RV1");
    }
    for other in ["fd09::5/64", "fd01::5/48", "192.0.2.1/24"] {
        assert_eq!(from(other), Err(Reason::DIFFERENT_SUBNET));
    }
}

#[test]
fn a_decline_gives_the_most_telling_reason() {
    let (some, none) = (client_eids(), eids("CLIENT", &[]));
    let reason = |offer, server| kinds(&propose(offer), &server).unwrap_err();
    let no_rdma = || Server {
        rdma: false,
        ..remote()
    };
    let stranger = || Server {
        eids: eids("SERVER", &[]),
        network: prefix("10.0.0.0/8"),
        ..neighbour()
    };
    let only = |ism: &'static [IsmId]| Offer {
        ism_v1: ism.first().copied(),
        ism,
        ..bare_offer(&some)
    };
    assert_eq!(reason(full_offer(&some), no_rdma()), Reason::NO_RDMA_DEVICE);
    assert_eq!(reason(full_offer(&none), no_rdma()), Reason::NO_RDMA_DEVICE);
    assert_eq!(reason(full_offer(&some), stranger()), Reason::NO_COMMON_EID);
    assert_eq!(
        reason(full_offer(&none), stranger()),
        Reason::DIFFERENT_SUBNET
    );
    assert_eq!(
        reason(only(&[LOOPBACK]), remote()),
        Reason::NO_ISM_V2_DEVICE
    );
    assert_eq!(reason(only(&[HARDWARE]), stranger()), Reason::NO_COMMON_EID);

    let mut proposal = propose(only(&[HARDWARE]));
    proposal.v2 = None;
    assert_eq!(kinds(&proposal, &remote()), Err(Reason::NO_ISM_DEVICE));
    proposal.v1 = None;
    assert_eq!(kinds(&proposal, &remote()), Err(Reason::PEER_NOT_SMC));
}

#[test]
fn the_c_modules_version_2_proposal_names_no_peer_or_mac() {
    let bytes = hex("e2d4c3d9 01 009c 22  00*32  00*10 001c 00*28
         01 00 00 10 0000 0000 44*16 ff 02 0001 00*12 'TWO e2d4c3d9");
    let Ok(Message::Proposal(proposal)) = parse(&bytes) else {
        panic!("refused");
    };
    let peer = Port {
        mac: [0; 6],
        ..V2_PORT
    };
    let choice = choices(&proposal, &remote()).unwrap()[0];
    assert_eq!(
        choice.path,
        Path::Rdma {
            peer_id: [0; 8],
            peer,
            encapsulations: &[Roce::V2],
        }
    );
}

#[test]
fn the_version_1_ism_device_serves_version_2_without_being_listed_again() {
    let mut proposal = full_proposal();
    proposal.v2.as_mut().unwrap().ism.as_mut().unwrap().devices = list(&[]);
    assert_eq!(kinds(&proposal, &neighbour()).unwrap(), "DV2 DV1 RV2 RV1");
    proposal.v1.as_mut().unwrap().ism.as_mut().unwrap().fabric = 0;
    assert_eq!(kinds(&proposal, &neighbour()).unwrap(), "DV1 RV2 RV1");
}

#[test]
fn a_client_refuses_a_type_or_version_that_it_did_not_offer() {
    let eids = client_eids();
    let offers = [
        Offer {
            subnets: None,
            ism: &[HARDWARE],
            ..bare_offer(&eids)
        },
        Offer {
            rdma_v2: Some(V2_PORT),
            ..bare_offer(&eids)
        },
        Offer {
            rdma_v1: Some(PORT),
            ..bare_offer(&eids)
        },
    ];
    for (offer, offered) in offers.into_iter().zip([0, 2, 3]) {
        for (n, accept) in accepts().iter().enumerate() {
            let expected = if n == offered {
                Ok(())
            } else {
                Err(Reason::TYPE_MISMATCH)
            };
            assert_eq!(check_accept(&propose(offer), accept), expected);
        }
    }
}

#[test]
fn a_client_refuses_parameters_beyond_its_offer() {
    let [ism, _, rdma, _] = accepts();
    let reason = |accept| check_accept(&full_proposal(), &accept).unwrap_err();
    for accept_confirm in [ism, rdma] {
        assert_eq!(
            reason(with_params(accept_confirm, |t| t.eid = eid("THREE"))),
            Reason::NO_COMMON_EID
        );
        assert_eq!(
            reason(with_params(accept_confirm, |t| t.release = 2)),
            Reason::RELEASE
        );
    }
    assert_eq!(
        reason(with_params(rdma, |t| t.eid = eid("CLIENT"))),
        Reason::NO_COMMON_EID
    );
    assert_eq!(
        reason(with_params(rdma, |t| t.max_connections = 15)),
        Reason::MAX_CONNECTIONS
    );
    assert_eq!(
        reason(with_params(rdma, |t| t.max_links = 0)),
        Reason::MAX_LINKS
    );
    assert_eq!(
        reason(with_params(rdma, |t| t.max_links = 3)),
        Reason::MAX_LINKS
    );
}

#[test]
fn both_sides_refuse_a_buffer_that_cannot_be_used() {
    let [ism, _, _, rdma] = accepts();
    let elsewhere = Buffer::Ism(ism_buffer(IsmId {
        fabric: 9,
        ..HARDWARE
    }));
    let huge = patched(&encode(&Message::Accept(ism)), 24, "07f0");
    let Ok(Message::Accept(past_4_gib)) = parse(&huge) else {
        panic!("refused");
    };
    for (good, bad, reason) in [
        (rdma, with_rdma(rdma, |b| b.mtu = 0), Reason::LINK_NOT_READY),
        (rdma, with_rdma(rdma, |b| b.mtu = 6), Reason::LINK_NOT_READY),
        (rdma, with_rdma(rdma, |b| b.element = 0), Reason::BAD_TOKEN),
        (
            rdma,
            with_rdma(rdma, |b| b.address = u64::MAX),
            Reason::BAD_TOKEN,
        ),
        (ism, past_4_gib, Reason::BAD_TOKEN),
        (
            ism,
            AcceptConfirm {
                buffer: elsewhere,
                ..ism
            },
            Reason::NO_ISM_V2_DEVICE,
        ),
    ] {
        assert_eq!(check_accept(&full_proposal(), &bad), Err(reason));
        assert_eq!(check_confirm(&good, &bad), Err(reason));
    }
}

#[test]
fn a_server_refuses_a_confirm_that_changes_the_parameters() {
    let [ism, _, rdma, rdma_v1] = accepts();
    for (confirm, reason) in [
        (ism, Reason::TYPE_MISMATCH),
        (rdma_v1, Reason::VERSION_MISMATCH),
        (
            with_params(rdma, |t| t.first_contact = false),
            Reason::OUT_OF_SYNC,
        ),
        (
            with_params(rdma, |t| t.eid = eid("ONE")),
            Reason::NO_COMMON_EID,
        ),
        (with_params(rdma, |t| t.release = 0), Reason::RELEASE),
        (
            with_params(rdma, |t| t.max_connections = 254),
            Reason::MAX_CONNECTIONS,
        ),
        (with_params(rdma, |t| t.max_links = 1), Reason::MAX_LINKS),
    ] {
        assert_eq!(check_confirm(&rdma, &confirm), Err(reason));
    }
    let as_in_the_rfc = with_params(rdma_v1, |t| t.first_contact = false);
    assert_eq!(check_confirm(&rdma_v1, &as_in_the_rfc), Ok(()));
}

#[test]
fn a_client_confirms_only_the_features_that_it_has() {
    let accepted = GroupParams {
        features: 0xffff,
        ..v2_params("ONE")
    };
    let expected = GroupParams {
        features: 1,
        host_name: [b'C'; 32],
        ..accepted
    };
    assert_eq!(accepted.confirming([b'C'; 32], Options::NONE), expected);
}

#[test]
fn server_that_is_barred_from_rdma_says_so_unless_ism_serves() {
    let barred = |server| Server {
        rdma: false,
        barred: Some(Reason::OTHER_PATH),
        ..server
    };
    let kinds = |server| kinds(&full_proposal(), &barred(server));
    assert_eq!(kinds(remote()), Err(Reason::OTHER_PATH));
    assert_eq!(kinds(neighbour()).unwrap(), "DV2 DV1");
}

/// Returns the encapsulations that a server may use for the version 1 offer of `proposal`.
fn encapsulations(proposal: &Proposal) -> &'static [Roce] {
    match choices(proposal, &remote()).unwrap().last().unwrap().path {
        Path::Rdma { encapsulations, .. } => encapsulations,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_server_uses_a_version_of_roce_that_the_client_has_and_prefers_the_second() {
    let eids = client_eids();
    for has in [&[Roce::V1][..], &[Roce::V2], &[Roce::V2, Roce::V1]] {
        let roce = RoceSet::of(|roce| has.contains(&roce));
        let only_version_1 = Offer {
            rdma_v1: Some(PORT),
            ..bare_offer(&eids)
        };
        for offer in [only_version_1, full_offer(&eids)] {
            assert_eq!(encapsulations(&propose(Offer { roce, ..offer })), has);
        }
    }
}

#[test]
fn a_client_that_names_no_version_of_roce_has_only_the_first_unless_it_is_smc_rs() {
    let eids = client_eids();
    let mut version_1 = propose(Offer {
        rdma_v1: Some(PORT),
        ..bare_offer(&eids)
    });
    let with_options = propose(Offer {
        options: Options::RETURN,
        ..full_offer(&eids)
    });
    assert_eq!(encapsulations(&version_1), [Roce::V1, Roce::V2]);
    assert_eq!(encapsulations(&with_options), [Roce::V1, Roce::V2]);

    // The C module's header says version 2 even then.
    let bytes = patched(&encode(&Message::Proposal(version_1.clone())), 7, "28");
    let Ok(Message::Proposal(from_c)) = parse(&bytes) else {
        panic!("refused");
    };
    assert_eq!(encapsulations(&from_c), [Roce::V1]);
    version_1.is_short = true;
    assert_eq!(encapsulations(&version_1), [Roce::V1]);
}

#[test]
fn a_client_uses_the_version_of_roce_that_the_accept_names() {
    let allowed = |address, is_roce_v2| {
        let accept = over_the_wire(Message::Accept(AcceptConfirm {
            params: GroupParams::default(),
            buffer: Buffer::Rdma(RdmaBuffer {
                address,
                is_roce_v2,
                ..rdma_buffer()
            }),
        }));
        match accept.buffer {
            Buffer::Rdma(buffer) => buffer.encapsulations(V1),
            other => panic!("{other:?}"),
        }
    };
    let (ours, other) = (smc_protocol::llc::rkey::RMB_ADDRESS, rdma_buffer().address);
    assert_eq!(allowed(ours, true), [Roce::V2]);
    assert_eq!(allowed(ours, false), [Roce::V1, Roce::V2]);
    assert_eq!(allowed(other, false), [Roce::V1]);
    assert_eq!(allowed(other, true), [Roce::V2]);
}
