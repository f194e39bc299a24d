// SPDX-License-Identifier: GPL-2.0

//! Two correct ends that return to TCP at any time, while their transport works, fails over or
//! dies. Each program sees what TCP would have shown it, and no return waits for a timeout.

use crate::end::End;
use crate::input::Input;
use crate::pair::Pair;
use crate::socket::{Mode, Socket};
use smc_protocol::cdc::Fault;
use smc_protocol::wire::Instant;

pub const CASES: &[&str] = &[
    "whole streams after a return from SMC-R",
    "whole streams after a return from SMC-D",
    "whole streams after a return without markers",
    "whole streams after both ends have asked",
    "whole streams after the transport has died",
    "whole streams after a failover and the loss of the last link",
    "a half-closed stream returns",
    "a closed socket's stream returns",
    "an urgent byte on TCP",
    "an abandoned stream ends in an error",
    "a marker that doesn't wait for the answer",
    "bytes that come twice",
    "bytes whose header was lost",
    "unread bytes that move to TCP",
    "a probe",
];

/// The clock stops here, since a transport that is silent for longer would have been given up.
const LAST_INSTANT: Instant = Instant(20_000);

/// What an end knows of its transport.
#[derive(Clone, Copy, PartialEq)]
enum Transport {
    Trusted,
    /// It sends nothing, and has yet to take in the messages that have arrived.
    Draining,
    Gone,
}

struct Run {
    pair: Pair,
    sockets: [Socket; 2],
    transports: [Transport; 2],
    has_asked: [bool; 2],
    /// The end's last header was lost after its bytes, and an urgent flag with it.
    has_lost_header: [bool; 2],
}

pub fn check(input: &mut Input) {
    let mut pair = Pair::new(input);
    let is_rdma = pair.is_rdma;
    let mut run = Run {
        sockets: pair.ends.each_mut().map(|end| Socket::new(end, is_rdma)),
        pair,
        transports: [Transport::Trusted; 2],
        has_asked: [false; 2],
        has_lost_header: [false; 2],
    };
    let is_local = !is_rdma && input.one_in(3);
    run.sockets.iter_mut().for_each(|it| it.is_local = is_local);
    while !input.is_empty() {
        let choice = input.byte();
        let side = usize::from(choice & 1);
        let (end, socket) = (&mut run.pair.ends[side], &mut run.sockets[side]);
        match choice {
            0..=39 => socket.run_program(end, input),
            40..=79 => _ = socket.work(end, input),
            80..=113 => _ = run.pair.transmit(side, input),
            114..=147 => _ = run.pair.land(side),
            148..=181 => _ = run.take_in(side, input),
            182..=209 => _ = run.acknowledge(side),
            210..=239 => _ = run.carry_segments(side, input.pick(&[1, 7, 20, 1000]), input),
            240..=243 => _ = run.notice_loss(side, input),
            244..=245 => run.pass_time(),
            246..=249 if is_rdma && !run.pair.is_cut => run.fail_over(input),
            250..=251 => run.request(side, input),
            252 if !is_local && !run.pair.is_cut => run.cut(input),
            255 if input.one_in(2) => break,
            _ => {}
        }
        run.deliver_locally();
        run.check_clean_ends();
    }
    run.finish(&mut Input::new(&[]), input);
}

impl Run {
    fn side(&self, side: usize) -> (&End, &Socket) {
        (&self.pair.ends[side], &self.sockets[side])
    }

    fn take_in(&mut self, from: usize, input: &mut Input) -> bool {
        let to = 1 - from;
        let has_arrived = self.transports[to] != Transport::Gone && self.pair.take_in(from, input);
        self.sockets[to].note_message(&mut self.pair.ends[to]);
        has_arrived
    }

    fn acknowledge(&mut self, from: usize) -> bool {
        self.transports[from] == Transport::Trusted && self.pair.acknowledge(from)
    }

    /// The local device applies each message as soon as it is due.
    fn deliver_locally(&mut self) {
        let calm = &mut Input::new(&[]);
        while self.sockets[0].is_local {
            let Some(from) = (0..2).find(|&from| self.pair.transmit(from, calm)) else {
                break;
            };
            while self.pair.land(from) {}
            self.take_in(from, calm);
            self.acknowledge(from);
        }
    }

    fn carry_segments(&mut self, from: usize, most: usize, input: &Input) -> bool {
        let outgoing = &mut self.sockets[from].tcp.outgoing;
        let segments: Vec<_> = outgoing.drain(..most.min(outgoing.len())).collect();
        for &segment in &segments {
            input.trace(format_args!("TCP carries {segment:?} from side {from}"));
            self.sockets[1 - from].tcp.receive(segment);
        }
        !segments.is_empty()
    }

    fn pass_time(&mut self) {
        for socket in &mut self.sockets {
            socket.now = socket.now.after(600).min(LAST_INSTANT);
        }
    }

    fn fail_over(&mut self, input: &mut Input) {
        self.pair.fail_over(input);
        for (socket, end) in self.sockets.iter_mut().zip(&mut self.pair.ends) {
            socket.note_message(end);
        }
    }

    fn request(&mut self, side: usize, input: &Input) {
        input.trace(format_args!("side {side} asks for a return"));
        self.has_asked[side] |= matches!(self.sockets[side].mode, Mode::Smc);
        self.sockets[side].request(&mut self.pair.ends[side]);
    }

    fn cut(&mut self, input: &mut Input) {
        input.trace(format_args!("the transport dies"));
        self.has_lost_header = self.pair.cut(input);
        // A sender learns at once that it couldn't write a header.
        for side in 0..2 {
            if self.has_lost_header[side] {
                self.notice_loss(side, input);
            }
        }
    }

    /// Lets an end take the next step of giving a dead transport up.
    fn notice_loss(&mut self, side: usize, input: &mut Input) -> bool {
        let (end, socket) = (&mut self.pair.ends[side], &mut self.sockets[side]);
        self.transports[side] = match self.transports[side] {
            _ if !self.pair.is_cut => return false,
            Transport::Gone => return false,
            Transport::Trusted if socket.lose_transport(end) => Transport::Draining,
            Transport::Trusted => Transport::Gone,
            Transport::Draining => {
                while self.take_in(1 - side, &mut Input::new(&[])) {}
                self.pair.ends[side].flow.stop_messages();
                Transport::Gone
            }
        };
        input.trace(format_args!("side {side} gives its transport up"));
        true
    }

    fn check_clean_ends(&self) {
        for side in 0..2 {
            let ((end, socket), (peer_end, peer)) = (self.side(side), self.side(1 - side));
            if !end.is_closed && socket.is_at_clean_end(end) {
                assert!(peer.is_shut, "a clean end that nobody has asked for");
                let written = peer.written(peer_end);
                assert_eq!(socket.read_so_far(end), written, "a short clean end");
            }
            let is_lie = matches!(socket.fault, Some(Fault::Malformed | Fault::Gap));
            assert!(!is_lie || peer.has_error(peer_end), "{:?}", socket.fault);
        }
    }

    /// Delivers everything while the clock stands still, and lets the programs read all of it.
    fn settle(&mut self, calm: &mut Input) {
        let comes_to_rest = (0..10_000).any(|_| {
            let mut is_busy = false;
            for side in 0..2 {
                self.deliver_locally();
                is_busy |= self.pair.transmit(side, calm) | self.pair.land(side);
                is_busy |= self.take_in(side, calm) | self.acknowledge(side);
                is_busy |= self.notice_loss(side, calm) | self.carry_segments(side, 1000, calm);
                let (end, socket) = (&mut self.pair.ends[side], &mut self.sockets[side]);
                is_busy |= socket.work(end, calm);
                is_busy |= !end.is_closed && socket.read(end, u32::MAX, calm);
                self.check_clean_ends();
            }
            !is_busy
        });
        assert!(comes_to_rest, "endless steps");
        for socket in &self.sockets {
            let is_returning = matches!(socket.mode, Mode::Returning(_));
            assert!(!is_returning, "a return that doesn't finish");
        }
    }

    /// Whether TCP would have reset the connection too, since a program has given bytes up.
    fn is_given_up(&self) -> bool {
        (0..2).any(|side| {
            let ((end, socket), (peer_end, peer)) = (self.side(side), self.side(1 - side));
            let has_missed_bytes = socket.read_so_far(end) != peer.written(peer_end);
            socket.has_aborted || (end.is_closed && has_missed_bytes)
        })
    }

    /// Asserts that the open socket at `side` has got all that its peer wrote.
    fn check_stream(&self, side: usize, input: &mut Input) {
        let ((end, socket), (peer_end, peer)) = (self.side(side), self.side(1 - side));
        assert_eq!(socket.read_so_far(end), peer.written(peer_end), "a stall");
        assert_eq!(socket.is_at_clean_end(end), peer.is_shut, "a lost end");
        // A marker that can't wait for the answer may meet a socket that has just been closed.
        let is_excused = peer_end.is_closed && (self.pair.is_cut || socket.has_sent_unasked);
        assert!(!socket.has_error(end) || is_excused, "a needless reset");

        let heard = socket
            .tcp
            .urgent_heard
            .max(end.urgent_heard.last().copied());
        let is_heard = heard == peer.last_urgent(peer_end);
        assert!(is_heard || self.has_lost_header[1 - side], "a lost mark");

        if matches!(socket.mode, Mode::Tcp) && socket.read_so_far(end) > end.flow.inbound.received()
        {
            input.note_if(socket.tcp.urgent_heard.is_some(), "an urgent byte on TCP");
            input.note_if(socket.is_shut, "a half-closed stream returns");
            input.note_if(peer_end.is_closed, "a closed socket's stream returns");
            let is_early = peer.has_sent_unasked;
            input.note_if(is_early, "a marker that doesn't wait for the answer");
            self.note_whole_streams(input);
        }
    }

    fn note_whole_streams(&self, input: &mut Input) {
        let Pair {
            is_rdma, is_cut, ..
        } = self.pair;
        input.note_if(is_rdma, "whole streams after a return from SMC-R");
        input.note_if(!is_rdma, "whole streams after a return from SMC-D");
        let is_local = self.sockets[0].is_local;
        input.note_if(is_local, "whole streams after a return without markers");
        let both = self.has_asked == [true; 2];
        input.note_if(both, "whole streams after both ends have asked");
        input.note_if(is_cut, "whole streams after the transport has died");
        input.note_if(
            is_cut && self.pair.link != 0,
            "whole streams after a failover and the loss of the last link",
        );
    }

    fn finish(&mut self, calm: &mut Input, input: &mut Input) {
        self.settle(calm);
        for side in (0..2).filter(|&side| !self.pair.ends[side].is_closed) {
            let ((end, socket), (_, peer)) = (self.side(side), self.side(1 - side));
            if !self.is_given_up() {
                self.check_stream(side, input);
            } else {
                let is_over = socket.has_error(end) || socket.is_at_clean_end(end);
                assert!(is_over, "a reset that never arrives");
                let has_failed = peer.has_aborted && socket.fault == Some(Fault::Ended);
                input.note_if(has_failed, "an abandoned stream ends in an error");
            }
        }
        for (socket, end) in self.sockets.iter_mut().zip(&mut self.pair.ends) {
            socket.close(end, false);
        }
        self.settle(calm);
        for end in &self.pair.ends {
            let is_over = end.flow.is_final() && end.flow.peer_is_final();
            assert!(is_over, "a ring that can never be freed");
        }
        input.seen.append(&mut calm.seen);
    }
}
