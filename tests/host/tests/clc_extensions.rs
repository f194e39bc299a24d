// SPDX-License-Identifier: GPL-2.0

//! Our options in version 2.1's vendor fields, and the Confirm's list of GIDs.

mod support;

use smc_protocol::clc::*;
use smc_protocol::wire::{Gid, Version};
use support::*;

const BOTH: Options = Options(3);
/// Where the vendor's eight bytes are in a Proposal.
const OFFER_AT: usize = 52;
/// Where the vendor's four bytes are in a first contact's Accept or Confirm for SMC-R.
const ANSWER_AT: usize = 144;
const GID_LIST_AT: usize = 156;

struct Server(Eids, Options);

impl Host for Server {
    fn eids(&self) -> &Eids {
        &self.0
    }

    fn options(&self) -> Options {
        self.1
    }

    fn in_subnets(&self, _: &Subnets) -> bool {
        true
    }

    fn ism_device_reaching(&self, peer: &IsmId, _: Version) -> Option<IsmId> {
        Some(*peer)
    }

    fn has_rdma_port(&self, _: Version, _: &Gid) -> bool {
        true
    }
}

fn proposal(options: Options) -> Proposal {
    let eids = eids("CLIENT", &["FLEET"]);
    Proposal::new(&Offer {
        options,
        ..full_offer(&eids)
    })
    .unwrap()
}

fn proposal_bytes(options: Options) -> Vec<u8> {
    encode(&Message::Proposal(proposal(options)))
}

/// Returns the options that a server accepts for SMC-D version 2 and 1, and SMC-R version 2 and 1.
fn accepted(bytes: &[u8], allowed: Options) -> Vec<u16> {
    let Ok(Message::Proposal(proposal)) = parse(bytes) else {
        panic!("not a Proposal");
    };
    let choices = choose(&proposal, &Server(eids("SERVER", &["FLEET"]), allowed)).unwrap();
    choices
        .iter()
        .map(|choice| choice.params.options.0)
        .collect()
}

fn accept_confirm(release: u8, options: Options, other_port: Option<Gid>) -> AcceptConfirm {
    let params = GroupParams {
        first_contact: true,
        release,
        options,
        other_port,
        ..v2_params("FLEET")
    };
    AcceptConfirm {
        params,
        buffer: Buffer::Rdma(rdma_buffer()),
    }
}

fn params_of(bytes: &[u8]) -> GroupParams {
    match parse(bytes) {
        Ok(Message::Accept(accept_confirm) | Message::Confirm(accept_confirm)) => {
            accept_confirm.params
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_offer_is_our_oui_and_the_bits_and_changes_nothing_else() {
    let plain = proposal_bytes(Options::NONE);
    assert_eq!(plain[OFFER_AT..][..8], [0; 8]);
    assert_eq!(
        proposal_bytes(BOTH),
        patched(&plain, OFFER_AT, "025253 000000 0003")
    );
    assert_eq!(
        proposal_bytes(Options(0xf0fe)),
        patched(&plain, OFFER_AT, "025253 000000 000e")
    );
}

#[test]
fn an_answer_is_our_tag_and_the_bits_and_changes_nothing_else() {
    let ism = |options| AcceptConfirm {
        buffer: Buffer::Ism(ism_buffer(LOOPBACK)),
        ..accept_confirm(1, options, None)
    };
    let rdma = |options| accept_confirm(1, options, None);
    for message in [Message::Accept, Message::Confirm] {
        for (plain, extended, at) in [
            (rdma(Options::NONE), rdma(BOTH), ANSWER_AT),
            (ism(Options::NONE), ism(BOTH), 114),
        ] {
            let plain = encode(&message(plain));
            assert_eq!(plain[at..][..4], [0; 4]);
            assert_eq!(encode(&message(extended)), patched(&plain, at, "5253 0003"));
            assert_eq!(
                parse(&patched(&plain, at, "5253 0003")),
                Ok(message(extended))
            );
        }
    }
}

#[test]
fn a_server_accepts_what_both_allow_and_the_transport_can_use() {
    assert_eq!(accepted(&proposal_bytes(BOTH), BOTH), [2, 0, 3, 0]);
    assert_eq!(
        accepted(&proposal_bytes(BOTH), Options::KEY_NOTICES),
        [0, 0, 1, 0]
    );
    assert_eq!(
        accepted(&proposal_bytes(Options::URGENT_ECHO), BOTH),
        [2, 0, 2, 0]
    );
    assert_eq!(accepted(&proposal_bytes(BOTH), Options::NONE), [0; 4]);
}

#[test]
fn zeros_another_vendor_or_unknown_bits_give_plain_smc() {
    let with = |field| {
        accepted(
            &patched(&proposal_bytes(BOTH), OFFER_AT, field),
            Options(0xffff),
        )
    };
    for field in [
        "00*8",
        "000000 000000 0003",
        "0002c9 000000 0003",
        "ff*8",
        "025253 000000 f0f0",
    ] {
        assert_eq!(with(field), [0; 4], "{field}");
    }
    assert_eq!(with("025253 ffffff f0f1"), [0, 0, 1, 0]);
}

#[test]
fn options_need_release_1_and_a_first_contact() {
    let mut old = proposal(BOTH);
    old.v2.as_mut().unwrap().release = 0;
    assert_eq!(accepted(&encode(&Message::Proposal(old)), BOTH), [0; 4]);

    let mut later = accept_confirm(1, BOTH, None);
    later.params.first_contact = false;
    for accept_confirm in [accept_confirm(0, BOTH, None), later] {
        assert_eq!(
            params_of(&encode(&Message::Accept(accept_confirm))).options,
            Options::NONE
        );
    }

    let eids = eids("CLIENT", &[]);
    let v1_only = Offer {
        rdma_v1: Some(PORT),
        options: BOTH,
        ..bare_offer(&eids)
    };
    assert_eq!(Proposal::new(&v1_only).unwrap().options, Options::NONE);
}

#[test]
fn a_client_confirms_an_answer_only_if_it_has_our_tag_and_adds_nothing() {
    let accept = encode(&Message::Accept(accept_confirm(1, Options::NONE, None)));
    for (offered, field, confirmed) in [
        (3, "5253 0003", 3),
        (3, "5253 0002", 2),
        (3, "0000 0000", 0),
        (3, "0000 0003", 0),
        (3, "5352 0003", 0),
        (3, "5253 0007", 0),
        (1, "5253 0003", 0),
        (0, "5253 0001", 0),
    ] {
        let params = params_of(&patched(&accept, ANSWER_AT, field));
        assert_eq!(
            params.confirming([b'C'; 32], Options(offered)).options,
            Options(confirmed),
            "{field}"
        );
    }
}

#[test]
fn a_confirm_that_drops_the_options_is_still_good() {
    assert_eq!(
        check_confirm(
            &accept_confirm(1, BOTH, None),
            &accept_confirm(1, Options::NONE, None)
        ),
        Ok(())
    );
}

#[test]
fn a_confirm_lists_the_port_in_use_and_then_the_spare_in_both_releases() {
    for release in [0, 1] {
        for (spare, list) in [
            (None, "01 000000 22*16"),
            (Some([0x44; 16]), "02 000000 22*16 44*16"),
        ] {
            let accept_confirm = accept_confirm(release, Options::NONE, spare);
            let confirm = encode(&Message::Confirm(accept_confirm));
            assert_eq!(confirm[GID_LIST_AT..], hex(&format!("{list} e2d4c3d9")));
            assert_eq!(params_of(&confirm).other_port, spare);
            assert_eq!(
                encode(&Message::Accept(accept_confirm)).len(),
                GID_LIST_AT + 4
            );
        }
    }
}

#[test]
fn the_spare_port_is_the_first_whole_listed_gid_that_is_not_in_use() {
    let confirm = encode(&Message::Confirm(accept_confirm(1, Options::NONE, None)));
    for (list, spare) in [
        ("", None),
        ("00 000000 44*16", None),
        ("01 000000 22*16 44*16", None),
        ("02 000000 22*16 44*15", None),
        ("ff 000000 22*32", None),
        ("02 ffffff 44*16 22*16", Some([0x44; 16])),
        ("04 000000 22*32 55*16 44*16", Some([0x55; 16])),
    ] {
        let sized = resized(&confirm, GID_LIST_AT + hex(list).len() + 4);
        assert_eq!(
            params_of(&patched(&sized, GID_LIST_AT, list)).other_port,
            spare,
            "{list}"
        );
    }
}
