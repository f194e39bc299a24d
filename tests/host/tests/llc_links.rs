// SPDX-License-Identifier: GPL-2.0

//! Adding and deleting links, message by message. The peer behaves as the C module does.

mod lone_end;
mod support;

use lone_end::*;
use smc_protocol::llc::LinkId::C;
use smc_protocol::llc::*;

const REJECTION: u8 = REPLY | 0x40;

/// Returns the C module's REQUEST ADD LINK, which lists the port in use first.
fn link_request() -> Text {
    text(5, 0, "00*20 02 000000 c1*16 c2*16")
}

/// Returns a server whose first offer has been rejected, since each host has one port.
fn rejected_server() -> End {
    let mut end = End::up(config(Server, V2));
    end.open(B, Some(0xa1));
    end.log.sent.clear();
    end.receive(A, add_link(REJECTION, 0xa1, 2));
    end.close(B);
    end.reroute();
    end
}

/// Counts the deferred work that comes up in ten minutes, and lets `fail` deal with each item.
fn attempts(end: &mut End, fail: impl Fn(&mut End)) -> usize {
    let mut count = 0;
    for _ in 0..600 {
        end.wait(1, [BUSY; 2]);
        if end.control.deferred_work().is_some() {
            count += 1;
            fail(end);
        }
    }
    count
}

#[test]
fn version_2_adds_a_link_in_either_role() {
    for role in [Client, Server] {
        let mut end = End::symmetric(config(role, V2));
        assert_eq!(
            [A, B].map(|link| end.tx_path(link)),
            [TxPath::Use(A, remote(0x111)), TxPath::Use(B, remote(0x222))]
        );
    }
}

#[test]
fn key_counts_follow_the_byte_order_of_the_peers_confirm_link() {
    for (peer_swaps, one) in [(false, "0001"), (true, "0100")] {
        let mut end = End::started(config(Client, V2));
        end.peer_swaps = peer_swaps;
        end.confirm(A, 1);
        // What follows the counted key must not be read.
        let keys = format!("00000111 {} 00000111 {}", remote_hex(0x222), remote_hex(9));
        end.receive(
            A,
            add_link(0, 0xc2, 2).and(&format!("8000 a2*16 00*8 {one} {keys}")),
        );
        let preferred = Some(port(0xa2).gid);
        assert_eq!(
            end.control.deferred_work(),
            Some(DeferredWork::Open {
                link: B,
                beside: A,
                must_differ: false,
                preferred
            })
        );
        end.open(B, Some(0xa2));
        end.connect(B, 0xc2);
        let tail = format!("8000 a2*16 00*8 {one} 00000100 00000200 {ADDRESS}");
        end.expect([(A, add_link(REPLY, 0xa2, 2).and(&tail))]);
        end.complete();
        end.confirm(B, 2);
        assert_eq!(end.tx_path(B), TxPath::Use(B, remote(0x222)));
    }
}

#[test]
fn a_server_asks_for_the_port_that_the_confirm_listed() {
    let other_port = Some(port(0xc2).gid);
    let mut end = End::up(GroupConfig {
        other_port,
        direct: false,
        ..config(Server, V2)
    });
    end.open(B, Some(0xa2));
    let tail = format!("0000 c2*16 00*8 0100 00000100 00000200 {ADDRESS}");
    end.expect([(A, add_link(0, 0xa2, 2).and(&tail))]);
}

#[test]
fn a_version_1_server_trades_keys_until_neither_end_has_more() {
    let mut end = End::up(config(Server, V1));
    end.open(B, Some(0xa2));
    end.expect([(A, add_link(0, 0xa2, 2))]);
    end.receive(A, add_link(REPLY, 0xc2, 2));
    end.connect(B, 0xc2);
    end.complete();
    end.expect([(
        A,
        Text(3, 0, format!("02 01 0000 00000100 00000200 {ADDRESS}")),
    )]);
    // The C module also lists RMBs for which it has yet to send CONFIRM RKEY.
    let unknown = format!("00000007 {}", remote_hex(9));
    end.receive(A, Text(3, REPLY, format!("02 03 0000 {unknown} {unknown}")));
    end.expect([(A, text(3, 0, "02 00"))]);
    end.receive(
        A,
        Text(
            3,
            REPLY,
            format!("02 01 0000 00000111 {}", remote_hex(0x222)),
        ),
    );
    end.confirm(B, 2);
    assert_eq!(end.tx_path(B), TxPath::Use(B, remote(0x222)));
}

#[test]
fn a_version_1_client_answers_each_continuation_with_two_keys() {
    let mut end = End::up(config(Client, V1));
    for rkey in [0x101, 0x102] {
        end.add_rmb();
        end.complete();
        end.receive(A, Text(6, REPLY, format!("00 {rkey:08x}")));
    }
    end.log.sent.clear();
    end.receive(A, add_link(0, 0xc2, 2));
    end.open(B, Some(0xa2));
    end.connect(B, 0xc2);
    end.expect([(A, add_link(REPLY, 0xa2, 2))]);
    let key = |rmb: u8| format!("0000010{rmb} 0000020{rmb} {ADDRESS}");
    end.receive(
        A,
        Text(3, 0, format!("02 01 0000 00000111 {}", remote_hex(0x222))),
    );
    end.expect([(
        A,
        Text(3, REPLY, format!("02 03 0000 {} {}", key(0), key(1))),
    )]);
    end.receive(A, text(3, 0, "02 00"));
    end.expect([(A, Text(3, REPLY, format!("02 01 0000 {}", key(2))))]);

    end.receive(B, confirm_link(0, 0xc2, 2));
    end.expect([]);
    end.complete();
    end.expect([(B, confirm_link(REPLY, 0xa2, 2))]);
    assert_eq!(end.tx_path(B), TxPath::Use(B, remote(0x222)));
}

/// The C module's client waits two seconds for this ADD LINK before it sends a byte.
#[test]
fn a_server_with_one_port_offers_it_once() {
    let mut end = rejected_server();
    assert_eq!(attempts(&mut end, |_| {}), 0);
    end.expect([]);
    assert_eq!(End::single(Server, V2).control.deferred_work(), None);
}

#[test]
fn a_client_rejects_a_link_that_it_cannot_use() {
    let rejects = |mut end: End, offer: Text| {
        end.receive(A, offer.clone());
        end.expect([(A, Text(2, REJECTION, offer.2))]);
        assert_eq!(end.control.deferred_work(), None);
    };
    rejects(End::single(Client, V1), add_link(0, 0xc2, 2));
    for offer in [
        add_link(0, 0xc2, 0),
        add_link(0, 0xc2, 1),
        text(2, 0, "c2*6 0000 c2*16 000000 02"),
    ] {
        rejects(End::up(config(Client, V1)), offer);
    }

    let mut end = End::up(config(Client, V1));
    end.receive(A, add_link(0, 0xc1, 2));
    assert!(matches!(
        end.control.deferred_work(),
        Some(DeferredWork::Open {
            must_differ: true,
            ..
        })
    ));
    end.open(B, None);
    end.expect([(A, add_link(REJECTION, 0xc1, 2))]);
}

/// The C module's client starts no other flow until it has one of the two answers.
#[test]
fn a_request_for_a_link_gets_an_offer_or_a_refusal() {
    let refusal = || (A, text(5, REPLY, ""));
    for mut end in [End::single(Server, V2), End::symmetric(config(Server, V2))] {
        end.receive(A, link_request());
        end.expect([refusal()]);
    }
    let mut end = rejected_server();
    end.receive(A, link_request());
    end.open(C, None);
    end.expect([refusal()]);

    let mut end = rejected_server();
    end.receive(A, link_request());
    end.open(C, Some(0xa1));
    let tail = format!("8000 00*16 00*8 0100 00000100 00000300 {ADDRESS}");
    end.expect([(A, add_link(0, 0xa1, 3).and(&tail))]);

    let mut client = End::up(config(Client, V2));
    client.receive(A, link_request());
    client.expect([]);
}

#[test]
fn a_client_asks_for_a_link_when_a_port_comes_but_not_for_ever() {
    for (version, request) in [
        (V1, text(2, 0, "a2*6 0000 a2*16")),
        (V2, text(5, 0, "00*20 01 000000 a2*16")),
    ] {
        let mut end = End::up(config(Client, version));
        end.control.ports_changed(&mut end.log);
        let ask = |end: &mut End| {
            end.find_alternate_port(Some(0xa2));
            end.expect([(A, request.clone())]);
        };
        assert_eq!(attempts(&mut end, ask), 6);
    }
    let mut end = End::up(config(Client, V2));
    end.control.ports_changed(&mut end.log);
    end.find_alternate_port(Some(0xa2));
    end.receive(A, text(5, REPLY, ""));
    assert_eq!(attempts(&mut end, |_| {}), 0);
}

#[test]
fn a_group_that_ends_while_it_looks_for_a_port_asks_for_no_link() {
    let mut end = End::up(config(Client, V2));
    end.control.ports_changed(&mut end.log);
    assert!(matches!(
        end.control.deferred_work(),
        Some(DeferredWork::FindAlternatePort { .. })
    ));
    end.receive(A, text(4, 0x40, ""));
    end.control
        .alternate_port_found(Some(port(0xa2)), &mut end.log);
    end.expect([]);
}

#[test]
fn a_server_that_cannot_make_a_queue_pair_tries_a_few_more_times() {
    let fail = |end: &mut End| {
        let Some(DeferredWork::Open { link, .. }) = end.control.deferred_work() else {
            panic!()
        };
        end.open(link, None);
        end.close(link);
        end.reroute();
    };
    assert_eq!(attempts(&mut End::up(config(Server, V2)), fail), 6);
}

/// The C module's server gives up on an offer after two seconds, and says nothing.
#[test]
fn a_second_offer_never_gets_the_first_ones_queue_pair() {
    let mut end = End::up(config(Client, V1));
    end.receive(A, add_link(0, 0xc2, 2));
    assert!(matches!(
        end.control.deferred_work(),
        Some(DeferredWork::Open { link: B, .. })
    ));
    end.receive(A, add_link(0, 0xc2, 3));
    end.control
        .opened(Some(link_end(0xee)), &mut [0; MAX_SIZE], &mut end.log);
    end.close(B);
    end.reroute();
    end.open(C, Some(0xa2));
    end.connect(C, 0xc2);
    end.expect([(A, add_link(REPLY, 0xa2, 3))]);
}

/// The C module's client follows its answer to DELETE LINK with a rejection of the same link.
#[test]
fn an_unconfirmed_link_is_deleted_and_offered_again() {
    let mut end = End::up(config(Server, V2));
    end.open(B, Some(0xa2));
    end.receive(A, add_link(REPLY, 0xc2, 2));
    end.connect(B, 0xc2);
    end.complete();
    end.log.sent.clear();
    end.wait(3, [BUSY; 2]);
    end.close(B);
    end.expect([(A, lost_link(2))]);
    end.receive(A, lost_link(2).reply());
    end.receive(A, add_link(REJECTION, 0xa2, 2));
    end.reroute();
    assert_eq!(end.control.deferred_work(), None);
    end.wait(2, [BUSY; 2]);
    end.open(C, Some(0xa2));
}

#[test]
fn answers_that_queue_behind_data_still_add_the_link() {
    let mut end = End::up(config(Server, V1));
    end.open(B, Some(0xa2));
    end.wait(9, [BUSY; 2]);
    end.receive(A, add_link(REPLY, 0xc2, 2));
    end.connect(B, 0xc2);
    end.complete();
    end.wait(9, [BUSY; 2]);
    let keys = format!("02 01 0000 00000111 {}", remote_hex(0x222));
    end.receive(A, Text(3, REPLY, keys));
    end.log.sent.retain(|(link, _)| *link == B);
    end.confirm(B, 2);
    assert_eq!(end.tx_path(B), TxPath::Use(B, remote(0x222)));
}

#[test]
fn an_offer_that_gets_no_answer_is_given_up() {
    let mut end = End::up(config(Server, V2));
    end.open(B, Some(0xa2));
    end.wait(9, [BUSY; 2]);
    assert_eq!(end.control.deferred_work(), None);
    end.wait(1, [BUSY; 2]);
    assert_eq!(end.control.deferred_work(), Some(DeferredWork::Close(B)));
}

#[test]
fn a_link_has_none_of_the_keys_from_an_earlier_one_in_its_place() {
    let mut end = End::up(config(Client, V2));
    let keys = format!("8000 00*24 0100 00000111 {}", remote_hex(0x222));
    for (link, number) in [(B, 2), (C, 3)] {
        end.receive(A, add_link(0, 0xc2, number).and(&keys));
        end.open(link, None);
        end.close(link);
        end.reroute();
    }
    end.receive(A, add_link(0, 0xc2, 4).and("8000 00*24 0000"));
    end.open(B, Some(0xa2));
    end.connect(B, 0xc2);
    end.complete();
    end.receive(B, confirm_link(0, 0xc2, 4));
    assert!(end.control.is_up(B));
    assert_eq!(end.tx_path(B), TxPath::Use(A, remote(0x111)));
}

#[test]
fn an_offer_waits_for_the_clients_confirm_rkey_and_then_lists_that_rmb() {
    let mut end = End::up(config(Client, V2));
    end.add_rmb();
    end.complete();
    end.log.sent.clear();
    end.receive(A, add_link(0, 0xc2, 2));
    let late = end.add_rmb();
    assert_eq!(end.control.deferred_work(), None);
    end.receive(A, text(6, REPLY, "00 00000101"));
    end.open(B, Some(0xa2));
    end.connect(B, 0xc2);
    let keys = format!("00000100 00000200 {ADDRESS} 00000101 00000201 {ADDRESS}");
    end.expect([(
        A,
        add_link(REPLY, 0xa2, 2)
            .and("8000 a2*16 00*8 0200")
            .and(&keys),
    )]);
    end.complete();
    end.take_registered();
    end.confirm(B, 2);
    assert_eq!(end.take_registered(), [(A, late), (B, late)]);
}

#[test]
fn a_server_moves_its_connections_once_the_client_has_stopped_the_link() {
    // The C module's client may already have forgotten the link.
    for answer in [link_deleted(1), text(4, REPLY | 0x20, "01 00100000")] {
        let mut end = End::symmetric(config(Server, V2));
        end.receive(B, lost_link(1));
        end.expect([]);
        end.close(A);
        end.expect([(B, lost_link(1))]);
        assert_eq!(
            (end.tx_path(A), end.control.deferred_work()),
            (TxPath::Wait, None)
        );
        end.receive(B, answer);
        end.reroute();
        assert_eq!(end.tx_path(A), TxPath::Use(B, remote(0x222)));
        end.open(C, Some(0xa1));
        assert_eq!(end.control.attrs(A).theirs, link_end(0xc1));
    }
}

#[test]
fn a_client_asks_for_a_deletion_and_answers_the_servers_echo() {
    let mut end = End::symmetric(config(Client, V2));
    end.link_down(B);
    end.expect([]);
    end.close(B);
    end.expect([(A, lost_link(2))]);
    assert_eq!(end.tx_path(B), TxPath::Wait);
    end.receive(A, lost_link(2));
    end.expect([(A, link_deleted(2))]);
    end.reroute();
    assert_eq!(end.tx_path(B), TxPath::Use(A, remote(0x111)));
}

/// The C module drops a DELETE LINK that comes while it is deleting another link.
#[test]
fn connections_move_without_an_answer_unless_the_other_link_is_suspect_too() {
    let mut end = End::symmetric(config(Client, V2));
    end.link_down(B);
    end.close(B);
    end.wait(3, [BUSY; 2]);
    end.wait(5, [STUCK; 2]);
    assert_eq!(end.tx_path(B), TxPath::Wait);
    end.wait(1, [BUSY; 2]);
    assert_eq!(end.tx_path(B), TxPath::Use(A, remote(0x111)));
}

#[test]
fn a_symmetric_link_replaces_one_that_shares_a_port() {
    let mut end = End::up(config(Server, V2));
    for (link, ours, number) in [(B, 0xa1, 2), (C, 0xa2, 3)] {
        end.control.ports_changed(&mut end.log);
        end.open(link, Some(ours));
        end.receive(A, add_link(REPLY, 0xc2, number));
        end.connect(link, 0xc2);
        end.complete();
        end.receive(link, confirm_link(REPLY, 0xc2, number));
        let expected = if link == B {
            Symmetry::AsymmetricLocal
        } else {
            Symmetry::Symmetric
        };
        assert_eq!(end.control.symmetry(), expected);
    }
    end.log.sent.clear();
    end.close(B);
    end.expect([(A, text(4, 0x20, "02 00050000"))]);
}

#[test]
fn only_a_working_link_that_a_plain_peer_deletes_may_bring_more() {
    for role in [Client, Server] {
        for (key_notices, has_failed) in [(false, false), (false, true), (true, false)] {
            let mut end = End::symmetric(GroupConfig {
                key_notices,
                ..config(role, V2)
            });
            if has_failed {
                end.link_down(B);
            }
            end.receive(A, lost_link(2));
            assert_eq!(end.control.deferred_work(), Some(DeferredWork::Close(B)));
            assert_eq!(end.control.may_deliver_more(B), !key_notices && !has_failed);
        }
    }
}

#[test]
fn an_offered_ring_needs_a_key_on_the_link_that_would_write_to_it() {
    let mut end = End::symmetric(config(Client, V2));
    let mut key = |number, rkey, link| {
        let tx_path = end.control.add_offered_rtoken(number, rkey, link);
        tx_path.map(|(_, key)| key.rkey)
    };
    assert_eq!(key(1, 0x333, A), Some(0x333));
    assert_eq!(
        [key(1, 0x333, B), key(0, 0x333, A), key(9, 0x333, A)],
        [None; 3]
    );
    end.link_down(B);
    assert_eq!(end.control.add_offered_rtoken(2, 0x444, B), None);
}
