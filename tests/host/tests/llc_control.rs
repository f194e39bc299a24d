// SPDX-License-Identifier: GPL-2.0

//! A group's first link, its watchdog and its end, message by message.

mod lone_end;
mod support;

use lone_end::*;
use smc_protocol::clc::Reason;
use smc_protocol::llc::*;
use support::Random;

const LOST: Event = Event::Down(Reason::LINK_LOST);

#[test]
fn a_link_is_confirmed_in_two_messages() {
    for (role, version) in [(Client, V1), (Client, V2), (Server, V1), (Server, V2)] {
        let mut end = End::started(config(role, version));
        assert_eq!(end.control.phase(), Phase::Confirming);
        end.confirm(A, 1);
        end.complete();
        end.expect([]);
        assert_eq!(
            (end.control.phase(), end.take_events()),
            (Phase::Up, vec![Event::Up])
        );
        assert_eq!(end.tx_path(A), TxPath::Use(A, remote(0x111)));
    }
}

#[test]
fn a_client_is_up_once_its_reply_is_delivered() {
    let mut end = End::started(config(Client, V2));
    end.receive(A, confirm_link(0, 0xc1, 5));
    end.expect([(A, confirm_link(REPLY, 0xa1, 5))]);
    assert_eq!(end.control.phase(), Phase::Confirming);
    let (link, tag) = end.log.tags[0];
    for expected in [vec![Event::Up], vec![]] {
        end.control.delivered(link, tag, &mut end.log);
        assert_eq!(end.take_events(), expected);
    }
}

#[test]
fn a_later_request_proves_that_the_reply_arrived() {
    let mut end = End::started(config(Client, V2));
    end.confirm(A, 1);
    assert_eq!(end.take_events(), []);
    end.receive(A, text(7, 0, "09*16"));
    end.expect([(A, text(7, REPLY, "09*16"))]);
    end.complete();
    assert_eq!(end.take_events(), [Event::Up]);
}

#[test]
fn nothing_but_the_right_confirm_link_confirms() {
    for (role, wrong_way) in [(Client, REPLY), (Server, 0)] {
        let mut end = End::started(config(role, V2));
        end.log.sent.clear();
        end.receive(A, confirm_link(wrong_way, 0xc1, 1));
        end.receive(A, test_link(0));
        end.complete();
        end.wait(100, [SILENT; 2]);
        end.expect([]);
        assert_eq!(
            (end.control.phase(), end.take_events()),
            (Phase::Confirming, vec![])
        );
    }
}

#[test]
fn a_peer_with_eye_catchers_is_refused() {
    for (role, flags) in [(Client, 0), (Server, REPLY)] {
        let mut end = End::started(config(role, V2));
        end.log.sent.clear();
        end.receive(A, Text(1, flags, confirm_link(0, 0xc1, 1).2));
        end.expect([]);
        assert_eq!(end.take_events(), [Event::Down(Reason::EYE_CATCHER)]);
        assert_eq!(end.control.phase(), Phase::Down);
    }
}

#[test]
fn an_idle_link_is_tested_every_30_seconds() {
    let mut end = End::single(Client, V2);
    for _ in 0..10 {
        end.wait(29, [SILENT; 2]);
        end.expect([]);
        end.wait(1, [SILENT; 2]);
        end.expect([(A, test_link(0))]);
        end.receive(A, test_link(REPLY));
        end.wait(1, [BUSY; 2]);
    }
    assert_eq!(end.control.phase(), Phase::Up);
}

#[test]
fn a_busy_link_is_never_tested_nor_is_any_if_that_is_turned_off() {
    let mut end = End::single(Client, V2);
    for _ in 0..10 {
        end.wait(20, [SILENT; 2]);
        end.wait(1, [BUSY; 2]);
    }
    end.expect([]);
    let mut end = End::up(GroupConfig {
        test_link_ms: None,
        ..config(Client, V2)
    });
    end.wait(1000, [SILENT; 2]);
    end.expect([]);
}

#[test]
fn a_silent_last_link_is_lost_10_seconds_after_its_test() {
    let mut end = End::single(Server, V2);
    end.wait(39, [SILENT; 2]);
    end.expect([(A, test_link(0))]);
    assert_eq!(end.control.phase(), Phase::Up);
    end.wait(1, [SILENT; 2]);
    assert_eq!(end.control.phase(), Phase::Down);
    end.wait(100, [SILENT; 2]);
    end.expect([(A, text(4, 0x40, "00 00010000"))]);
    assert_eq!(end.take_events(), [LOST]);
}

#[test]
fn a_stuck_link_is_given_up_after_3_seconds_if_there_is_another() {
    let mut end = End::symmetric(config(Server, V2));
    end.wait(2, [STUCK, BUSY]);
    assert!(end.control.is_up(A));
    assert_eq!(
        end.control.least_loaded(|link| usize::from(link == B)),
        Some(B)
    );
    end.wait(1, [STUCK, BUSY]);
    end.close(A);
    end.expect([(B, lost_link(1))]);
}

#[test]
fn a_link_keeps_the_first_cause_of_its_loss() {
    let losses = |end: &End| [A, B].map(|link| end.control.loss(link));
    let mut end = End::symmetric(config(Client, V2));
    assert_eq!(losses(&end), [None, None]);
    end.wait(3, [STUCK, BUSY]);
    end.receive(B, lost_link(1));
    end.link_down(B);
    assert_eq!(
        losses(&end),
        [Some(LinkDownReason::Silence), Some(LinkDownReason::Request)]
    );

    let mut end = End::symmetric(config(Client, V2));
    end.receive(A, lost_link(2));
    end.link_down(B);
    end.receive(A, text(4, 0x40, "00 00010000"));
    assert_eq!(losses(&end), [Some(LinkDownReason::Peer); 2]);
}

#[test]
fn a_stuck_link_that_still_brings_messages_gets_10_seconds() {
    let (heard, stuck) = (true, true);
    let mut end = End::symmetric(config(Server, V2));
    for _ in 0..3 {
        end.wait(1, [LinkActivity { heard, stuck }, BUSY]);
        end.wait(2, [STUCK, BUSY]);
    }
    assert!(end.control.is_up(A));
    end.wait(1, [LinkActivity { heard, stuck }, BUSY]);
    assert!(!end.control.is_up(A));
}

#[test]
fn closing_tells_the_peer_once() {
    let delete_all = text(4, 0x60, "00 00030000");
    for role in [Client, Server] {
        let mut end = End::single(role, V2);
        end.control.close(&mut end.log);
        end.control.close(&mut end.log);
        end.receive(A, delete_all.clone());
        end.expect([(A, delete_all.clone())]);
        assert_eq!(
            (end.control.phase(), end.take_events()),
            (Phase::Down, vec![])
        );

        let mut peer = End::single(role, V2);
        peer.receive(A, delete_all.clone());
        peer.control.close(&mut peer.log);
        peer.expect([]);
        assert_eq!(
            (peer.control.phase(), peer.take_events()),
            (Phase::Down, vec![LOST])
        );
    }
}

#[test]
fn a_group_that_has_ended_offers_no_link() {
    let mut end = End::up(config(Server, V2));
    assert!(matches!(
        end.control.deferred_work(),
        Some(DeferredWork::Open { .. })
    ));
    end.receive(A, text(4, 0x60, "00 00030000"));
    end.control
        .opened(Some(link_end(0xa2)), &mut [0; MAX_SIZE], &mut end.log);
    end.expect([]);
}

#[test]
fn only_the_servers_number_for_the_link_deletes_it() {
    let mut end = End::started(config(Client, V2));
    end.receive(A, confirm_link(0, 0xc1, 5));
    end.complete();
    end.log = Log::default();
    end.receive(A, lost_link(1));
    end.expect([(A, text(4, REPLY | 0x20, "01 00100000"))]);
    assert_eq!(end.take_events(), []);
    end.receive(A, lost_link(5));
    assert_eq!(end.take_events(), [LOST]);
}

#[test]
fn stray_replies_and_repeated_confirmations_are_ignored() {
    for role in [Client, Server] {
        let mut end = End::symmetric(config(role, V2));
        for stray in [
            text(1, 0, ""),
            text(1, REPLY, ""),
            text(4, REPLY | 0x60, ""),
            link_deleted(2),
            add_link(REPLY, 0xc2, 2),
            test_link(REPLY),
            text(6, REPLY, "00 00000100"),
            text(9, REPLY, "01 000000 00000100"),
        ] {
            end.receive(A, stray);
        }
        end.expect([]);
        assert_eq!(
            (end.take_events(), end.control.deferred_work()),
            (vec![], None)
        );
        assert_eq!(end.control.symmetry(), Symmetry::Symmetric);
        assert_eq!(end.control.rkey_state(0), RkeyState::Usable);
    }
}

fn do_deferred_work(end: &mut End, random: &mut Random) {
    let (works, buffer) = (random.below(4) != 0, &mut [0; MAX_SIZE]);
    let name = works.then_some(0xa1 + random.below(2) as u8);
    match end.control.deferred_work() {
        Some(DeferredWork::Close(link)) => end.close(link),
        Some(DeferredWork::Reroute) => end.reroute(),
        Some(DeferredWork::Open { link, .. }) => end.open(link, name),
        Some(DeferredWork::Connect { .. }) => end.control.connected(works, buffer, &mut end.log),
        Some(DeferredWork::FindAlternatePort { .. }) => end.find_alternate_port(name),
        None => {}
    }
}

/// Returns a random message. It is often one that could come next, so that flows get far.
fn random_message(end: &End, random: &mut Random) -> Text {
    let number = end.control.attrs(LinkId::ALL[random.below(3)]).number;
    let (flags, port) = (random.byte() & REPLY, 0xc1 + random.below(2) as u8);
    let len = if end.control.config().version == V2 {
        40 + random.below(80)
    } else {
        40
    };
    match random.below(24) {
        0..=9 => confirm_link(flags, port, number),
        10..=13 => add_link(flags, port, number.wrapping_add(u8::from(flags == 0))),
        14..=17 => Text(3, flags, format!("{number:02x} 01")),
        18 => Text(4, flags, format!("{number:02x}")),
        _ => {
            let noise: Vec<_> = (0..len).map(|_| format!("{:02x}", random.byte())).collect();
            Text(
                random.below(10) as u8,
                (random.byte() & 0xbf) | 1,
                noise.concat(),
            )
        }
    }
}

#[test]
fn under_random_input_the_phase_moves_only_forward_and_with_its_event() {
    let (mut random, mut came_up, mut had_two_links) = (Random(4), 0, 0);
    for run in 0..600 {
        let mut end = End::started(config([Client, Server][run % 2], [V1, V2][run / 2 % 2]));
        let mut most_links = 0;
        for _ in 0..200 {
            let before = end.control.phase();
            let link = LinkId::ALL[random.below(3)];
            match random.below(12) {
                0 => end.wait(1, [BUSY; 2]),
                1 | 2 => end.complete(),
                3 | 4 => do_deferred_work(&mut end, &mut random),
                5 if random.below(2) == 0 => _ = end.add_rmb(),
                5 => end.retire_rmb(random.below(4)),
                _ => end.receive(link, random_message(&end, &mut random)),
            }
            let (mut events, sent) = (end.take_events(), std::mem::take(&mut end.log.sent));
            events.retain(|event| !matches!(event, Event::RkeyStateChanged { .. }));
            match (before, end.control.phase(), &events[..]) {
                (Phase::Down, after, _) => {
                    assert_eq!((after, events, sent), (Phase::Down, vec![], vec![]));
                }
                (Phase::Confirming, Phase::Up, [Event::Up]) => came_up += 1,
                (_, Phase::Down, [Event::Down(_)]) => {}
                (_, after, _) => assert_eq!((after, events), (before, vec![])),
            }
            most_links = most_links.max(
                LinkId::ALL
                    .iter()
                    .filter(|&&it| end.control.is_up(it))
                    .count(),
            );
        }
        had_two_links += usize::from(most_links > 1);
    }
    assert!(
        came_up > 300 && had_two_links > 5,
        "{came_up} {had_two_links}"
    );
}
