// SPDX-License-Identifier: GPL-2.0

//! CONFIRM RKEY and DELETE RKEY, ours and the peer's. The peer behaves as the C module does.

mod lone_end;
mod support;

use lone_end::*;
use smc_protocol::clc::Reason;
use smc_protocol::llc::*;

fn confirm_rkey_request(rkey: u32) -> Text {
    Text(6, 0, format!("00 {rkey:08x} {ADDRESS}"))
}

fn confirm_rkey_request_with(rkey: u32, other_link: u8, other_rkey: u32) -> Text {
    Text(
        6,
        0,
        format!("01 {rkey:08x} {ADDRESS} {other_link:02x} {other_rkey:08x} {ADDRESS}"),
    )
}

fn delete_rkey_request(rkey: u32) -> Text {
    Text(9, 0, format!("01 000000 {rkey:08x}"))
}

fn with_notices() -> End {
    End::symmetric(GroupConfig {
        key_notices: true,
        ..config(Client, V2)
    })
}

#[test]
fn either_end_registers_an_rmb_on_both_links_then_announces_and_withdraws_it() {
    for role in [Client, Server] {
        let mut end = End::symmetric(config(role, V2));
        let rmb = end.add_rmb();
        assert_eq!(end.take_registered(), [(A, rmb), (B, rmb)]);
        end.expect([]);
        end.complete();
        end.expect([(A, confirm_rkey_request_with(0x101, 2, 0x201))]);
        end.complete();
        assert_eq!(end.control.rkey_state(rmb), RkeyState::Pending);
        end.receive(A, confirm_rkey_request_with(0x101, 2, 0x201).reply());
        assert_eq!(end.control.rkey_state(rmb), RkeyState::Usable);
        assert_eq!(end.take_events(), [Event::RkeyStateChanged { rmb }]);

        end.retire_rmb(rmb);
        end.expect([(A, delete_rkey_request(0x101))]);
        assert_eq!(end.control.rkey_state(rmb), RkeyState::Unusable);
        // In version 2 the C module wipes the keys from its reply.
        end.receive(A, text(9, REPLY, "01"));
        assert_eq!(end.control.rkey_state(rmb), RkeyState::Gone);
        end.wait(20, [BUSY; 2]);
        end.expect([]);
    }
}

#[test]
fn an_rkey_flow_waits_alone_for_its_own_reply() {
    let mut end = End::single(Client, V1);
    let [first, second] = [end.add_rmb(), end.add_rmb()];
    end.complete();
    end.retire_rmb(0);
    end.expect([(A, confirm_rkey_request(0x101))]);
    end.receive(A, confirm_rkey_request(0x102).reply());
    end.receive(A, delete_rkey_request(0x101).reply());
    end.receive(A, confirm_rkey_request(0x101));
    end.expect([(A, confirm_rkey_request(0x101).reply())]);
    assert_eq!(end.take_events(), []);

    // The C module's refusal also says that a retry may work.
    end.receive(A, Text(6, REPLY | 0x30, confirm_rkey_request(0x101).2));
    assert_eq!(end.take_events(), [Event::RkeyStateChanged { rmb: first }]);
    assert_eq!(
        [first, second].map(|rmb| end.control.rkey_state(rmb)),
        [RkeyState::Unusable, RkeyState::Pending]
    );
    end.expect([(A, confirm_rkey_request(0x102))]);
    end.retire_rmb(first);
    assert_eq!(end.control.rkey_state(first), RkeyState::Gone);
    end.receive(A, confirm_rkey_request(0x102).reply());
    end.expect([(A, delete_rkey_request(0x100))]);
}

#[test]
fn a_deleted_rkey_is_gone_even_if_the_peer_never_knew_it() {
    let mut end = End::single(Server, V2);
    end.retire_rmb(0);
    end.receive(A, text(9, REPLY | 0x20, "01 01"));
    assert_eq!(end.control.rkey_state(0), RkeyState::Gone);
}

#[test]
fn an_unanswered_rkey_flow_ends_the_link_despite_other_traffic() {
    let mut end = End::single(Client, V2);
    end.retire_rmb(0);
    end.complete();
    end.wait(9, [BUSY; 2]);
    assert_eq!(end.take_events(), []);
    end.wait(1, [BUSY; 2]);
    assert_eq!(end.take_events(), [Event::Down(Reason::LINK_LOST)]);
}

#[test]
fn a_notice_holds_up_no_connection_and_gets_no_reply() {
    let mut end = with_notices();
    let rmbs = [end.add_rmb(), end.add_rmb()];
    end.complete();
    assert_eq!(
        end.take_events(),
        rmbs.map(|rmb| Event::RkeyStateChanged { rmb })
    );
    end.expect([
        (A, confirm_rkey_request_with(0x101, 2, 0x201)),
        (A, confirm_rkey_request_with(0x102, 2, 0x202)),
    ]);
    end.complete();
    end.retire_rmb(rmbs[0]);
    end.expect([(A, delete_rkey_request(0x101))]);
    end.complete();
    assert_eq!(
        rmbs.map(|rmb| end.control.rkey_state(rmb)),
        [RkeyState::Gone, RkeyState::Usable]
    );

    end.receive(A, confirm_rkey_request_with(0x333, 2, 0x444));
    end.receive(B, delete_rkey_request(0x222));
    end.wait(20, [BUSY; 2]);
    end.expect([]);
    assert_eq!(end.tx_path(A), TxPath::Lost);
}

#[test]
fn an_rmb_that_is_named_on_both_links_before_its_notice_is_still_one_rmb() {
    let mut end = with_notices();
    let names = [(A, 0x333), (B, 0x444)];
    let rmbs = names.map(|(link, rkey)| end.control.add_rtoken(link, remote(rkey)).unwrap());
    end.receive(
        A,
        Text(
            6,
            0,
            format!("01 {} 02 {}", remote_hex(0x333), remote_hex(0x444)),
        ),
    );
    for (link, rkey) in names {
        assert_eq!(
            rmbs.map(|rmb| end.control.tx_path(rmb, link)),
            [TxPath::Use(link, remote(rkey)); 2]
        );
    }
    end.receive(A, delete_rkey_request(0x333));
    assert_eq!(
        rmbs.map(|rmb| end.control.tx_path(rmb, B)),
        [TxPath::Lost; 2]
    );
}

#[test]
fn with_one_link_the_clc_message_is_notice_enough() {
    let mut end = End::up(GroupConfig {
        key_notices: true,
        ..config(Client, V2)
    });
    let rmb = end.add_rmb();
    end.complete();
    end.expect([]);
    assert_eq!(end.control.rkey_state(rmb), RkeyState::Usable);
}

#[test]
fn a_lost_notice_is_repeated_before_the_link_is_deleted() {
    let mut end = with_notices();
    end.add_rmb();
    end.complete();
    end.log = Log::default();
    end.link_down(A);
    end.close(A);
    end.expect([(B, confirm_rkey_request_with(0x201, 1, 0x101))]);
    end.complete();
    end.expect([(B, lost_link(1))]);
}

#[test]
fn only_a_window_of_rmbs_is_registered_at_a_time() {
    let mut end = End::single(Client, V2);
    let rmbs: Vec<_> = (0..3 * WINDOW).map(|_| (A, end.add_rmb())).collect();
    assert_eq!(end.take_registered(), rmbs[..WINDOW]);
}

#[test]
fn an_rmb_that_is_announced_on_every_use_is_one_rmb_until_it_is_withdrawn() {
    let mut end = End::symmetric(config(Server, V2));
    let again = Text(
        6,
        0,
        format!("01 {} 01 {}", remote_hex(0x222), remote_hex(0x111)),
    );
    for _ in 0..2 * MAX_RMBS {
        end.receive(B, again.clone());
        end.expect([(B, again.clone().reply())]);
    }
    assert_eq!(end.control.add_rtoken(A, remote(0x111)), Some(end.peer_rmb));
    end.receive(A, delete_rkey_request(0x111));
    end.expect([(A, delete_rkey_request(0x111).reply())]);
    end.receive(B, again);
    assert_eq!([A, B].map(|link| end.tx_path(link)), [TxPath::Lost; 2]);
}

#[test]
fn an_rmb_beyond_the_table_is_refused() {
    let mut end = End::single(Server, V1);
    for rkey in (0x1000..).take(MAX_RMBS - 1) {
        end.receive(A, confirm_rkey_request(rkey));
        end.expect([(A, confirm_rkey_request(rkey).reply())]);
    }
    end.receive(A, confirm_rkey_request(7));
    end.expect([(A, Text(6, REPLY | 0x20, confirm_rkey_request(7).2))]);
}

#[test]
fn a_continuation_gives_keys_of_the_rmb_that_was_announced_last() {
    let mut end = End::up(config(Client, V1));
    end.receive(A, add_link(0, 0xc2, 2));
    end.open(B, Some(0xa2));
    end.connect(B, 0xc2);
    end.receive(A, text(3, 0, "02 00"));
    end.complete();
    end.log.sent.clear();
    end.confirm(B, 2);

    let unknown = format!("07 {0} 08 {0}", remote_hex(9));
    let first = Text(6, 0, format!("04 {} {unknown}", remote_hex(0x333)));
    let more = Text(
        8,
        0,
        format!("02 09 {} 02 {}", remote_hex(9), remote_hex(0x444)),
    );
    end.receive(A, first.clone());
    end.receive(A, more.clone());
    end.expect([(A, first.reply()), (A, more.reply())]);
    let rmb = end.control.add_rtoken(A, remote(0x333)).unwrap();
    assert_eq!(end.control.tx_path(rmb, B), TxPath::Use(B, remote(0x444)));
    assert_eq!(end.tx_path(B), TxPath::Use(A, remote(0x111)));
}

#[test]
fn version_1_marks_each_unknown_key() {
    let mut end = End::single(Server, V1);
    let keys = "00000007 00000111 00000008";
    end.receive(A, Text(9, 0, format!("03 00 0000 {keys}")));
    end.expect([(A, Text(9, REPLY | 0x20, format!("03 a0 0000 {keys}")))]);
    assert_eq!(end.tx_path(A), TxPath::Lost);
}

#[test]
fn a_long_delete_rkey_reaches_the_keys_in_its_tail_and_counts_the_unknown() {
    let mut end = End::single(Server, V2);
    let kept = end.control.add_rtoken(A, remote(0x999)).unwrap();
    end.receive(A, text(9, 0, "0b 00 0000 00000007*10 00000111 00000999"));
    end.expect([(A, text(9, REPLY | 0x20, "09 0a 0000 00000007*9"))]);
    assert_eq!(
        (end.tx_path(A), end.control.tx_path(kept, A)),
        (TxPath::Lost, TxPath::Use(A, remote(0x999)))
    );
}
