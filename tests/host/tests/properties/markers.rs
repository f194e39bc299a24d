// SPDX-License-Identifier: GPL-2.0

//! One end that may return to TCP, whose peer sends anything on both paths. Its program gets only
//! bytes that the peer has sent, each at its own offset, and none of a marker. [`Socket`] and
//! [`crate::end::End`] have most of the assertions.

use crate::cdc::Run;
use crate::input::Input;
use crate::socket::{Mode, Socket};
use crate::tcp::{Octet, Segment};
use smc_protocol::cdc::{Fault, Marker, Parsed};

pub const CASES: &[&str] = &[
    "bytes that are no marker",
    "an offset beyond what has arrived",
    "a connection that ends before its stream",
    "bytes that come twice",
    "bytes whose header was lost",
    "unread bytes that move to TCP",
    "a stream that goes on by TCP",
];

/// What the peer has put on the TCP connection.
#[derive(Default)]
struct Script {
    /// Its first bytes, which should be a marker.
    start: Vec<u8>,
    /// How many bytes it has sent.
    sent: usize,
}

impl Script {
    fn compose(&mut self, received: u64, input: &mut Input) {
        let marker = match input.byte() {
            0..=79 => Marker::Resume(received),
            80..=149 => Marker::Resume(received.saturating_sub(input.byte().into())),
            150..=219 => Marker::Resume(received + input.below(40) as u64),
            220..=229 => Marker::Resume(received + (1 << input.pick(&[16, 31, 32, 63]))),
            230..=239 => Marker::Resume(u64::from_be_bytes(input.array())),
            240..=255 => Marker::Abandon,
        };
        self.start = marker.encode().to_vec();
        assert_eq!(Marker::parse(&self.start), Parsed::Whole(marker));
        if input.one_in(8) {
            input.damage(&mut self.start);
        }
    }

    /// Returns the next byte, if the script has one. After a marker, any bytes count as the stream
    /// from its offset on.
    fn next(&mut self) -> Option<Octet> {
        let octet = match (self.start.get(self.sent), Marker::parse(&self.start)) {
            (Some(&value), _) => Octet::Framing(value),
            (None, Parsed::Whole(Marker::Resume(offset))) => {
                Octet::Stream(offset.wrapping_add((self.sent - Marker::SIZE) as u64))
            }
            (None, Parsed::Whole(Marker::Abandon)) => return None,
            (None, _) => Octet::Framing(0),
        };
        self.sent += 1;
        Some(octet)
    }
}

pub fn check(input: &mut Input) {
    let mut run = Run::new(input);
    let mut socket = Socket::new(&mut run.end, run.is_rdma);
    let (mut script, mut has_transport) = (Script::default(), true);
    while !input.is_empty() {
        let was_broken = run.end.flow.is_broken();
        run.fill_ring();
        match input.byte() {
            0..=39 => socket.run_program(&mut run.end, input),
            40..=109 => _ = socket.work(&mut run.end, input),
            110..=149 if has_transport => {
                run.receive(input);
                socket.note_message(&mut run.end);
            }
            150..=189 => _ = run.transmit(input),
            190..=209 if has_transport => run.acknowledge(),
            210..=229 if !socket.tcp.has_fin && !socket.tcp.was_reset => {
                if script.start.is_empty() {
                    script.compose(run.end.flow.inbound.received(), input);
                }
                let octets = std::iter::from_fn(|| script.next()).take(input.below(60));
                octets.for_each(|octet| socket.tcp.receive(Segment::Data(octet)));
            }
            230..=233 => {
                let segments = [Segment::ProbeAnswer, Segment::Fin, Segment::Reset];
                socket.tcp.receive(input.pick(&segments));
            }
            234..=239 => socket.now = socket.now.after(input.pick(&[600, 20_000])),
            240..=243 => socket.request(&mut run.end),
            244..=247 if has_transport && run.is_rdma => run.fail_over(input),
            248..=250 if std::mem::take(&mut has_transport) => {
                if socket.lose_transport(&mut run.end) {
                    run.end.flow.stop_messages();
                }
            }
            255 => break,
            _ => {}
        }
        assert!(!was_broken || run.end.flow.is_broken(), "a stream heals");
    }
    finish(&mut run, &mut socket, input);
    let is_abandoned = Marker::parse(&script.start) == Parsed::Whole(Marker::Abandon);
    if is_abandoned && script.sent != 0 && socket.is_at_clean_end(&run.end) {
        assert!(
            run.end.flow.peer_ended(),
            "an abandoned stream ends cleanly"
        );
    }
}

/// Ends the TCP connection. Whatever the peer has said, the return must then end in time.
fn finish(run: &mut Run, socket: &mut Socket, input: &mut Input) {
    run.fill_ring();
    socket.tcp.receive(Segment::Fin);
    for _ in 0..2 {
        let comes_to_rest = (0..1000).any(|_| !socket.work(&mut run.end, input));
        assert!(comes_to_rest, "endless steps");
        socket.tcp.receive(Segment::ProbeAnswer);
        socket.now = socket.now.after(30_000);
    }
    while socket.work(&mut run.end, input) {}
    let is_returning = matches!(socket.mode, Mode::Returning(_));
    assert!(!is_returning, "a return that doesn't finish");
    while socket.read(&mut run.end, u32::MAX, input) {}
    let has_gone_on = socket.read_so_far(&run.end) > run.end.flow.inbound.received();
    input.note_if(has_gone_on, "a stream that goes on by TCP");
    match socket.fault {
        Some(Fault::Malformed) => input.note("bytes that are no marker"),
        Some(Fault::Gap) => input.note("an offset beyond what has arrived"),
        Some(Fault::Ended) => input.note("a connection that ends before its stream"),
        None => {}
    }
}
