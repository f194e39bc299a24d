// SPDX-License-Identifier: GPL-2.0

//! Two honest ends, in any order of calls, deliveries and failovers. Neither refuses the other's
//! cursors, nothing stalls, and each stream arrives whole or its writer or reader has given it up.

use crate::end::{Burst, End, RING_SIZES};
use crate::input::Input;
use smc_protocol::cdc::{Delivery, Header, Message, Packet};
use std::collections::VecDeque;
use std::convert::Infallible;

pub const CASES: &[&str] = &[
    "whole streams on SMC-D",
    "whole streams on SMC-R",
    "whole streams after a failover",
    "a header that changes while it is read",
    "a ring that wraps",
    "an urgent byte left out",
    "a reset",
    "a validation that finds a message missing",
    "bytes written again",
];

/// What is on its way from one end to the other.
#[derive(Default)]
struct Path {
    travelling: VecDeque<Burst>,
    acknowledgements: VecDeque<Delivery>,
    /// SMC-R: what the receiver's adapter has taken on the last link, and on the present one.
    completed: [VecDeque<Packet>; 2],
    /// SMC-D: the receiver's header, and whether it has changed since it was read.
    header: [u64; 4],
    is_signalled: bool,
    /// In a mapped ring: the word that is yet to be stored.
    consumer_word: Option<u64>,
}

struct Pair {
    ends: [End; 2],
    /// From each end.
    paths: [Path; 2],
    is_rdma: bool,
    is_mapped: bool,
    link: u8,
}

pub fn check(input: &mut Input) {
    let (a, b) = (input.pick(&RING_SIZES), input.pick(&RING_SIZES));
    let (is_rdma, echoes) = (input.one_in(2), input.one_in(2));
    let mut pair = Pair {
        ends: [[a, b], [b, a]].map(|sizes| End::new(sizes, is_rdma, echoes, input)),
        paths: Default::default(),
        is_rdma,
        is_mapped: input.one_in(2),
        link: 0,
    };
    while !input.is_empty() {
        let choice = input.byte();
        let side = usize::from(choice & 1);
        match choice {
            0..=69 => pair.ends[side].run_program(input),
            70..=119 => _ = pair.transmit(side, input),
            120..=169 => _ = pair.land(side),
            170..=219 => _ = pair.take_in(side, input),
            220..=249 => _ = pair.acknowledge(side),
            250..=253 if is_rdma => pair.fail_over(input),
            255 => break,
            _ => {}
        }
    }
    pair.finish(&mut Input::new(&[]), input);
}

impl Pair {
    fn transmit(&mut self, from: usize, input: &mut Input) -> bool {
        let Some(burst) = self.ends[from].transmit(input) else {
            return false;
        };
        self.paths[from].travelling.push_back(burst);
        true
    }

    fn land(&mut self, from: usize) -> bool {
        let path = &mut self.paths[from];
        if let Some(word) = path.consumer_word.take() {
            (path.header[2], path.is_signalled) = (word, true);
            return true;
        }
        let Some(burst) = path.travelling.pop_front() else {
            return false;
        };
        let receiver = &mut self.ends[1 - from];
        burst.bytes.iter().for_each(|&byte| receiver.store(byte));
        if self.is_rdma {
            path.completed[1].push_back(burst.packet);
        } else if self.is_mapped {
            let [_, producer, consumer, _] = Header::encode_mapped(&burst.packet.message);
            (path.header[1], path.consumer_word) = (producer, Some(consumer));
        } else {
            (path.header, path.is_signalled) = (Header::encode(&burst.packet.message), true);
        }
        path.acknowledgements.push_back(burst.delivery);
        true
    }

    fn acknowledge(&mut self, from: usize) -> bool {
        let delivery = self.paths[from].acknowledgements.pop_front();
        delivery.map(|it| self.ends[from].delivered(it)).is_some()
    }

    /// Returns whether anything had come.
    fn take_in(&mut self, from: usize, input: &mut Input) -> bool {
        let message = if self.is_rdma {
            let (queues, first) = (&mut self.paths[from].completed, input.below(2));
            let next = |queue: usize| Some((queue, queues[queue].pop_front()?));
            let Some((queue, packet)) = [first, 1 - first].into_iter().find_map(next) else {
                return false;
            };
            let link = self.link.wrapping_sub(1 - queue as u8);
            self.ends[1 - from].sort(&packet, link, input)
        } else if std::mem::take(&mut self.paths[from].is_signalled) || input.one_in(4) {
            Some(self.read_header(from, input))
        } else {
            return false;
        };
        let [sender, receiver] = match &mut self.ends {
            [first, second] if from == 0 => [first, second],
            [first, second] => [second, first],
        };
        let is_taken = message.is_none_or(|message| receiver.apply(&message, input));
        assert!(is_taken, "an honest cursor is refused: {message:?}");
        let mark = receiver.urgent_heard.last();
        assert!(mark.is_none_or(|mark| sender.urgent_sent.contains(mark)));
        if receiver.flow.peer_ended() && !receiver.flow.is_broken() && !receiver.is_closed {
            let (written, received) = (&sender.flow.outbound, &receiver.flow.inbound);
            let is_whole = written.written() == received.received();
            assert!(is_whole, "a clean end after lost bytes");
        }
        true
    }

    /// The sender's next message may land between any two loads.
    fn read_header(&mut self, from: usize, input: &mut Input) -> Message {
        let mut headers = [self.paths[from].header; 4];
        for header in &mut headers[1..] {
            if input.one_in(4) && self.land(from) {
                input.note("a header that changes while it is read");
            }
            *header = self.paths[from].header;
        }
        let loads = std::cell::Cell::new(0);
        let Ok(message) = Header::read(|at| {
            Ok::<_, Infallible>(headers[loads.replace(loads.get() + 1)][at as usize / 8])
        });
        message
    }

    /// What was travelling is lost, but for some bytes, and so are the acknowledgements.
    fn fail_over(&mut self, input: &mut Input) {
        for from in 0..2 {
            while !self.paths[from].completed[0].is_empty() {
                self.take_in(from, &mut Input::new(&[]));
            }
        }
        for from in 0..2 {
            let path = &mut self.paths[from];
            if let Some(burst) = path.travelling.pop_front() {
                let landed = burst.bytes.into_iter().take(input.below(8));
                landed.for_each(|byte| self.ends[1 - from].store(byte));
            }
            path.travelling.clear();
            path.acknowledgements.clear();
            path.completed.swap(0, 1);
            self.ends[from].switch_link(input);
        }
        self.link = self.link.wrapping_add(1);
    }

    /// Everything arrives, and the programs read all that they can.
    fn settle(&mut self, calm: &mut Input) {
        let is_at_rest = (0..10_000).any(|_| {
            let mut is_busy = false;
            for side in 0..2 {
                is_busy |= self.transmit(side, calm) | self.land(side);
                is_busy |= self.take_in(side, calm) | self.acknowledge(side);
                is_busy |= !self.ends[side].is_closed && self.ends[side].read(u32::MAX, calm);
            }
            !is_busy
        });
        assert!(is_at_rest, "endless messages");
    }

    fn finish(&mut self, calm: &mut Input, input: &mut Input) {
        self.settle(calm);
        let is_open = |end: &End| !end.flow.is_broken() && !end.is_closed;
        for (end, peer) in [(0, 1), (1, 0)].map(|(a, b)| (&self.ends[a], &self.ends[b])) {
            assert!(!end.receiver.is_in_doubt(), "a doubt that nothing settles");
            if is_open(end) && !peer.flow.is_broken() {
                let (inbound, written) = (&end.flow.inbound, peer.flow.outbound.written());
                assert_eq!(
                    (inbound.received(), inbound.unread()),
                    (written, 0),
                    "a stall"
                );
                assert_eq!(
                    end.urgent_heard.last(),
                    peer.urgent_sent.last(),
                    "a lost mark"
                );
            }
        }
        if self.ends.iter().all(|end| is_open(end) && end.read != 0) {
            input.note_if(self.is_rdma, "whole streams on SMC-R");
            input.note_if(!self.is_rdma, "whole streams on SMC-D");
            input.note_if(self.link != 0, "whole streams after a failover");
        }
        self.ends.iter_mut().for_each(End::close);
        self.settle(calm);
        for end in &self.ends {
            let is_over = end.flow.is_final() && end.flow.peer_is_final();
            assert!(is_over, "a ring that can never be freed");
        }
    }
}
