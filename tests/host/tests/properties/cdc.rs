// SPDX-License-Identifier: GPL-2.0

//! One end of a connection, whose peer may send anything. [`End`] has most of the assertions.

use crate::end::{cursor, End, ABORTED, CLOSED, DONE_WRITING, RETURNING, RING_SIZES, VALIDATION};
use crate::input::Input;
use smc_protocol::cdc::{Delivery, Header, Message, Packet};
use std::collections::VecDeque;
use std::convert::Infallible;

pub const CASES: &[&str] = &[
    "a bad cursor",
    "bytes that are no packet",
    "a header that changes while it is read",
    "a ring that wraps",
    "an urgent byte left out",
    "a reset",
    "a validation that finds a message missing",
    "a validation that is settled",
    "bytes written again",
    "a cut stream",
];

/// One end, and a transport on which its peer sends anything.
pub struct Run {
    pub end: End,
    pub is_rdma: bool,
    unacknowledged: VecDeque<Delivery>,
    sequence: u16,
    /// The peer has written our ring up to here.
    stored: u64,
}

pub fn check(input: &mut Input) {
    let mut run = Run::new(input);
    while !input.is_empty() {
        let was_broken = run.end.flow.is_broken();
        match input.byte() {
            0..=79 => run.end.run_program(input),
            80..=159 => run.receive(input),
            160..=219 => _ = run.transmit(input),
            220..=249 => run.acknowledge(),
            250..=254 if run.is_rdma => run.fail_over(input),
            255 => break,
            _ => {}
        }
        // This end hasn't agreed to return to TCP, so the module ends the stream.
        if run.end.was_told_to_return {
            run.end.flow.abort();
        }
        assert!(!was_broken || run.end.flow.is_broken(), "a stream heals");
    }
    // With no further input, the end must stop sending.
    assert!((0..1000).any(|_| !run.transmit(input)), "endless messages");
    let flow = &mut run.end.flow;
    let may_have_lost_bytes = !flow.peer_ended() && !flow.peer_is_final();
    input.note_if(flow.transport_lost(), "a cut stream");
    assert!(!may_have_lost_bytes || flow.is_broken(), "a silent loss");
    assert!(flow.reading_is_over() && !flow.can_produce() && !flow.owes_message(false));
    while run.end.read(u32::MAX, input) {}
    assert_eq!(run.end.flow.inbound.unread(), 0, "bytes that can't be read");
}

impl Run {
    pub fn new(input: &mut Input) -> Run {
        let sizes = [input.pick(&RING_SIZES), input.pick(&RING_SIZES)];
        let (is_rdma, echoes) = (input.one_in(2), input.one_in(2));
        Run {
            end: End::new(sizes, is_rdma, echoes, input),
            is_rdma,
            unacknowledged: VecDeque::new(),
            sequence: 0,
            stored: 0,
        }
    }

    pub fn fail_over(&mut self, input: &Input) {
        self.unacknowledged.clear();
        self.end.switch_link(input);
    }

    /// Makes the ring as full as the peer may make it, so that any valid cursor finds its bytes.
    pub fn fill_ring(&mut self) {
        let room = self.end.told_consumed + u64::from(self.end.flow.inbound.size());
        (self.stored..room).for_each(|byte| self.end.store(byte));
        self.stored = self.stored.max(room);
    }

    pub fn transmit(&mut self, input: &mut Input) -> bool {
        let Some(burst) = self.end.transmit(input) else {
            return false;
        };
        self.unacknowledged.push_back(burst.delivery);
        if !self.is_rdma {
            self.acknowledge();
        }
        true
    }

    pub fn acknowledge(&mut self) {
        if let Some(delivery) = self.unacknowledged.pop_front() {
            self.end.delivered(delivery);
        }
    }

    /// Makes up a message. Its cursors are mostly valid or only just invalid, so that the stream
    /// gets far.
    fn compose(&mut self, input: &mut Input) -> Message {
        let (end, flow) = (&self.end, &self.end.flow);
        let between = |first: u64, last: u64, input: &mut Input| match input.byte() {
            0 => first,
            254 => first.saturating_sub(1 + input.below(300) as u64),
            255 => last + 1,
            128.. => last,
            step => last.min(first + u64::from(step % 16)),
        };
        let (size, peer_size) = (flow.inbound.size(), flow.outbound.size());
        let room = end.told_consumed + u64::from(size);
        let produced = between(flow.inbound.received(), room, input);
        let consumed = between(end.peer_consumed, end.told_produced, input);
        let flags = match input.byte() {
            0..=127 => 0,
            128..=239 => (u16::from(input.byte()) << 8) & !VALIDATION,
            240..=249 => VALIDATION,
            250..=253 => input.pick(&[DONE_WRITING, DONE_WRITING | CLOSED, CLOSED, ABORTED]),
            254 => CLOSED | RETURNING | input.pick(&[0, DONE_WRITING]),
            _ => input.u16(),
        };
        self.fill_ring();
        Message {
            producer: cursor(produced, size),
            consumer: cursor(consumed, peer_size),
            flags,
            resize: 0,
        }
    }

    pub fn receive(&mut self, input: &mut Input) {
        let mut next = match self.is_rdma {
            true => self.receive_packet(input),
            false => Some(self.read_header(input)),
        };
        while let Some(message) = next {
            if !self.end.apply(&message, input) {
                input.note("a bad cursor");
                // The module ends the stream here. Going on also shows that nothing has changed.
                if input.one_in(8) {
                    self.end.flow.abort();
                }
            }
            next = self.end.release(input);
        }
    }

    fn receive_packet(&mut self, input: &mut Input) -> Option<Message> {
        self.sequence = self.sequence.wrapping_add(match input.below(16) {
            0..=11 => 1,
            12..=14 => (input.below(7) as u16).wrapping_sub(3),
            _ => input.u16(),
        });
        let sent = Packet {
            sequence: self.sequence,
            token: 1,
            message: self.compose(input),
        };
        let mut bytes = sent.encode();
        assert_eq!(Packet::parse(&bytes), Some(sent));
        if input.one_in(16) {
            input.damage(&mut bytes);
        }
        let packet = Packet::parse(&bytes);
        assert_eq!(packet.is_some(), bytes[..2] == [0xfe, 44]);
        input.note_if(packet.is_none(), "bytes that are no packet");
        self.end.sort(&packet?, input.below(2) as u8, input)
    }

    fn read_header(&mut self, input: &mut Input) -> Message {
        let sent = self.compose(input);
        let words = Header::encode(&sent);
        let Ok(whole) = Header::read(|at| Ok::<_, Infallible>(words[at as usize / 8]));
        assert_eq!(whole, sent);
        if !input.one_in(8) {
            return whole;
        }
        input.note("a header that changes while it is read");
        let mut later = Header::encode(&self.compose(input));
        if input.one_in(4) {
            later[input.below(4)] = u64::from_ne_bytes(input.array());
        }
        let (loads, changes_at) = (std::cell::Cell::new(0), input.below(4));
        let Ok(torn) = Header::read(|at| {
            let is_changed = loads.replace(loads.get() + 1) >= changes_at;
            Ok::<_, Infallible>([words, later][usize::from(is_changed)][at as usize / 8])
        });
        assert!(loads.get() <= 4, "a peer can keep a reader busy");
        torn
    }
}
