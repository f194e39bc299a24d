// SPDX-License-Identifier: GPL-2.0

//! The return to TCP, one decision at a time. `properties/returns.rs` runs two whole ends.

mod support;

use smc_protocol::cdc::*;
use smc_protocol::wire::Instant;
use std::convert::Infallible;
use support::{hex, patched};

const RING: u32 = 1000;
const RETURNING: u16 = 0x0200;
const DONE_WRITING: u16 = 0x0080;
const CLOSED: u16 = 0x0040;
const ABORTED: u16 = 0x0020;

const SILENT: TcpView = TcpView {
    start: Parsed::Partial,
    unread: 0,
    has_fin: false,
    is_closed: false,
    is_reachable: false,
};
const FIN: TcpView = TcpView {
    has_fin: true,
    ..SILENT
};

fn open_flow() -> Flow {
    let mut flow = Flow::new(RING);
    flow.outbound.open(RING);
    flow
}

fn agreed_flow() -> Flow {
    let mut flow = open_flow();
    flow.allow_return(true);
    flow
}

/// Applies a message that says that the peer has written `count` bytes in all.
fn hear(flow: &mut Flow, count: u32, flags: u16) -> Changes {
    let message = Message {
        producer: Cursor { wrap: 0, count },
        flags,
        ..Message::default()
    };
    flow.receive(&message, || false).unwrap()
}

/// An end that has received 100 bytes, and has then begun to return.
struct End {
    flow: Flow,
    state: Return,
    now: Instant,
    has_backlog: bool,
}

impl End {
    fn new(has_sent_fin: bool, ring_precedes_messages: bool) -> End {
        let (mut flow, now) = (agreed_flow(), Instant(0));
        hear(&mut flow, 100, 0);
        flow.begin_return();
        End {
            flow,
            state: Return::new(now, has_sent_fin, ring_precedes_messages),
            now,
            has_backlog: false,
        }
    }

    /// Returns an end whose own direction has moved, and that has taken the peer's `marker`.
    fn after(marker: Marker, ring_precedes_messages: bool) -> End {
        let mut end = End::new(true, ring_precedes_messages);
        assert_eq!(end.next(showing(marker)), Step::Discard(20));
        end
    }

    fn next(&mut self, tcp: TcpView) -> Step {
        self.state
            .next(&mut self.flow, &tcp, self.has_backlog, self.now)
    }
}

fn showing(marker: Marker) -> TcpView {
    TcpView {
        start: Parsed::Whole(marker),
        unread: 20,
        ..SILENT
    }
}

fn stream_bytes(unread: u32) -> TcpView {
    TcpView {
        start: Parsed::Other,
        unread,
        ..SILENT
    }
}

#[test]
fn markers_have_their_layout() {
    for (marker, layout) in [
        (Marker::Resume(0x0102_0304_0506_0708), "01 0102030405060708"),
        (Marker::Abandon, "02 00*8"),
    ] {
        let bytes = hex(&format!("e2d4c3d9 52 0014 {layout} e2d4c3d9"));
        assert_eq!(marker.encode()[..], bytes);
        assert_eq!(Marker::parse(&bytes), Parsed::Whole(marker));
        let followed = [&bytes[..], b"more"].concat();
        assert_eq!(Marker::parse(&followed), Parsed::Whole(marker));
        for len in 0..bytes.len() {
            assert_eq!(Marker::parse(&bytes[..len]), Parsed::Partial, "{len}");
        }
    }
}

#[test]
fn a_wrong_byte_outside_the_offset_makes_no_marker() {
    let bytes = Marker::Resume(7).encode();
    for at in (0..8).chain(16..20) {
        let damaged = patched(&bytes, at, "ff");
        assert_eq!(Marker::parse(&damaged), Parsed::Other, "{at}");
    }
    assert_eq!(Marker::parse(b"G"), Parsed::Other);
}

#[test]
fn the_last_message_is_final_but_ends_no_stream() {
    let (mut flow, mut peer) = (agreed_flow(), agreed_flow());
    flow.write(10, false);
    flow.shut_down(false, true);
    flow.begin_return();
    assert!(!flow.can_produce() && flow.owes_message(false));
    let message = flow.announce();
    assert_eq!(message.flags, CLOSED | RETURNING);
    assert!(flow.is_final() && !flow.owes_message(false));
    assert_eq!(flow.phase(), Phase::FinWait1);

    peer.write(5, false);
    let changes = peer.receive(&message, || false).unwrap();
    assert!(changes.returns && !changes.ended && changes.reset.is_none());
    assert!(peer.peer_is_final() && peer.peer_returns() && !peer.peer_closed());
}

#[test]
fn the_last_message_repeats_an_end_of_stream_that_it_may_overwrite() {
    let mut flow = agreed_flow();
    flow.shut_down(false, true);
    assert_eq!(flow.announce().flags, DONE_WRITING);
    flow.begin_return();
    let flags = flow.announce().flags;
    assert_eq!(flags, DONE_WRITING | CLOSED | RETURNING);
    let changes = hear(&mut agreed_flow(), 0, flags);
    assert!(changes.returns && changes.ended);
}

#[test]
fn a_return_that_crosses_our_close_is_answered_with_the_close() {
    let mut flow = agreed_flow();
    flow.write(10, false);
    flow.outbound.produce(10);
    flow.announce();
    flow.close();
    flow.allow_return(false);
    assert!(hear(&mut flow, 0, CLOSED | RETURNING).reset.is_none());
    assert_eq!(flow.announce().flags, DONE_WRITING | CLOSED);
}

#[test]
fn only_an_open_stream_outlives_its_transport() {
    assert!(agreed_flow().can_outlive_transport());
    assert!(!open_flow().can_outlive_transport());
    for flags in [CLOSED, ABORTED] {
        let mut flow = agreed_flow();
        hear(&mut flow, 0, flags);
        assert!(flow.returns_alone() && !flow.can_outlive_transport());
    }
}

#[test]
fn the_marker_follows_the_peers_last_message() {
    let mut end = End::new(false, false);
    end.state.want();
    assert_eq!(end.next(SILENT), Step::Wait);
    hear(&mut end.flow, 100, CLOSED | RETURNING);
    assert_eq!(end.next(SILENT), Step::Send);
    assert!(!end.state.has_sent());
    end.state.sent();
    assert_eq!(end.next(SILENT), Step::Wait);
    assert_eq!(end.next(showing(Marker::Resume(100))), Step::Discard(20));
    assert_eq!(end.next(SILENT), Step::Finish);
}

#[test]
fn a_half_closed_peer_is_waited_for_too_and_gets_no_marker_once_it_has_closed() {
    for (answer, step) in [(CLOSED | RETURNING, Step::Send), (CLOSED, Step::Finish)] {
        let mut end = End::new(false, false);
        hear(&mut end.flow, 100, DONE_WRITING);
        assert_eq!(end.next(FIN), Step::Wait);
        hear(&mut end.flow, 100, DONE_WRITING | answer);
        assert_eq!(end.next(FIN), step);
    }
}

#[test]
fn a_program_that_writes_waits_for_no_answer() {
    let mut end = End::new(false, false);
    end.state.hurry();
    assert_eq!(end.next(SILENT), Step::Send);
}

#[test]
fn without_an_answer_an_idle_end_first_proves_the_path() {
    let unanswered = || {
        let mut end = End::new(false, false);
        end.now = Instant(999);
        assert_eq!(end.next(SILENT), Step::Wait);
        end.now = Instant(1000);
        assert_eq!(end.next(SILENT), Step::Probe);
        end
    };
    let reachable = TcpView {
        is_reachable: true,
        ..SILENT
    };
    assert_eq!(unanswered().next(reachable), Step::Send);
    let mut wanted = unanswered();
    wanted.state.want();
    assert_eq!(wanted.next(SILENT), Step::Send);
    let mut busy = unanswered();
    busy.has_backlog = true;
    assert_eq!(busy.next(SILENT), Step::Send);
}

#[test]
fn bytes_that_come_twice_are_dropped_and_later_messages_bring_none() {
    let mut end = End::after(Marker::Resume(70), false);
    assert_eq!(end.next(stream_bytes(10)), Step::Discard(10));
    assert_eq!(end.next(SILENT), Step::Wait);
    assert_eq!(hear(&mut end.flow, 150, 0).arrival.span.len, 0);
    assert_eq!(end.next(stream_bytes(500)), Step::Discard(20));
    assert_eq!(end.next(stream_bytes(480)), Step::Finish);
    assert_eq!(end.flow.inbound.unread(), 100);
    end.flow.inbound.forget_unread();
    assert_eq!(end.flow.inbound.unread(), 0);
}

#[test]
fn a_marker_that_overtakes_the_bytes_waits_for_them() {
    let mut end = End::after(Marker::Resume(120), false);
    assert_eq!(end.next(stream_bytes(50)), Step::Wait);
    hear(&mut end.flow, 125, 0);
    assert_eq!(end.next(stream_bytes(50)), Step::Discard(5));
    assert_eq!(end.next(stream_bytes(45)), Step::Finish);
}

#[test]
fn an_offset_beyond_what_arrives_is_a_gap() {
    for offset in [101, 1 << 32, u64::MAX] {
        let mut end = End::after(Marker::Resume(offset), false);
        end.now = Instant(29_999);
        assert_eq!(end.next(SILENT), Step::Wait);
        end.now = Instant(30_000);
        assert_eq!(end.next(SILENT), Step::Fail(Fault::Gap));

        let mut end = End::after(Marker::Resume(offset), false);
        end.flow.stop_messages();
        assert_eq!(end.next(SILENT), Step::Fail(Fault::Gap));
    }
}

#[test]
fn a_lost_header_is_made_up_for_only_within_the_ring() {
    for (offset, step, received) in [
        (1000, Step::Finish, 1000),
        (1001, Step::Fail(Fault::Gap), 100),
        ((1 << 32) + 101, Step::Fail(Fault::Gap), 100),
    ] {
        let mut end = End::after(Marker::Resume(offset), true);
        assert_eq!(end.next(SILENT), Step::Wait);
        end.flow.stop_messages();
        assert_eq!(end.next(SILENT), step);
        assert_eq!(end.flow.inbound.received(), received);
    }
    let mut end = End::after(Marker::Resume(101), true);
    hear(&mut end.flow, 100, CLOSED | RETURNING);
    assert_eq!(end.next(SILENT), Step::Fail(Fault::Gap));
}

#[test]
fn a_fin_stands_for_the_marker_once_no_more_bytes_can_come() {
    let mut end = End::new(true, false);
    assert_eq!(end.next(FIN), Step::Wait);
    hear(&mut end.flow, 130, 0);
    end.flow.stop_messages();
    assert_eq!(end.next(FIN), Step::Finish);
    assert_eq!(end.flow.inbound.unread(), 130);
}

#[test]
fn a_connection_that_ends_early_is_never_a_clean_end() {
    let reset = TcpView {
        is_closed: true,
        ..SILENT
    };
    let truncated = TcpView { unread: 19, ..FIN };
    for tcp in [reset, truncated] {
        assert_eq!(End::new(true, false).next(tcp), Step::Fail(Fault::Ended));
    }
    let mut skipping = End::after(Marker::Resume(99), false);
    assert_eq!(skipping.next(FIN), Step::Fail(Fault::Ended));
    let mut abandoned = End::after(Marker::Abandon, false);
    assert_eq!(abandoned.next(FIN), Step::Wait);
    abandoned.flow.stop_messages();
    assert_eq!(abandoned.next(FIN), Step::Fail(Fault::Ended));
}

#[test]
fn without_markers_the_last_message_says_where_tcp_continues() {
    let mut end = End::new(true, false);
    end.state.omit_markers();
    assert_eq!(end.next(stream_bytes(5)), Step::Wait);
    hear(&mut end.flow, 110, CLOSED | RETURNING);
    assert_eq!(end.next(stream_bytes(5)), Step::Finish);
    assert_eq!(end.flow.inbound.unread(), 110);
}

#[test]
fn other_bytes_in_place_of_a_marker_are_malformed() {
    let step = End::new(false, false).next(stream_bytes(1));
    assert_eq!(step, Step::Fail(Fault::Malformed));
}

/// The last link may fail just after a failover, and a marker or a FIN must not pass bytes that no
/// message has reported.
#[test]
fn replayed_bytes_stay_queued_until_a_message_has_reported_them() {
    let (mut flow, mut sender) = (agreed_flow(), Sender::new(1));
    let put = |_, _, most| Ok::<_, Infallible>(most);
    flow.write(10, false);
    let Ok(_lost) = sender.transmit(&mut flow, 10, 1, put);
    assert_eq!(sender.switch(&mut flow), 0);
    let Ok((_, validation)) = sender.transmit(&mut flow, 0, 1, put);
    assert_eq!(sender.delivered(&mut flow, validation), 0);
    let Ok((packet, report)) = sender.transmit(&mut flow, 0, 1, put);
    assert_eq!(packet.message.producer.count, 10);
    assert_eq!(sender.delivered(&mut flow, report), 10);
}
