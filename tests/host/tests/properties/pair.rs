// SPDX-License-Identifier: GPL-2.0

//! Two correct ends and the transport between them, which delays bytes, messages and
//! acknowledgements.

use crate::end::{Burst, End, RING_SIZES};
use crate::input::Input;
use smc_protocol::cdc::{Delivery, Header, Message, Packet};
use std::collections::VecDeque;
use std::convert::Infallible;

/// What is on its way from one end to the other.
#[derive(Default)]
struct Path {
    travelling: VecDeque<Burst>,
    acknowledgements: VecDeque<Delivery>,
    /// On SMC-R, the packets that the receiver's adapter has taken on the last link and on the
    /// present one.
    completed: [VecDeque<Packet>; 2],
    /// On SMC-D, the receiver's header, and whether it has changed since it was read.
    header: [u64; 4],
    is_signalled: bool,
    /// In a mapped ring, the word that is yet to be stored.
    consumer_word: Option<u64>,
}

pub struct Pair {
    pub ends: [End; 2],
    /// The path from each end to the other.
    paths: [Path; 2],
    pub is_rdma: bool,
    is_mapped: bool,
    pub link: u8,
    /// The transport has died, so nothing more lands.
    pub is_cut: bool,
}

impl Pair {
    pub fn new(input: &mut Input) -> Pair {
        let (a, b) = (input.pick(&RING_SIZES), input.pick(&RING_SIZES));
        let (is_rdma, echoes) = (input.one_in(2), input.one_in(2));
        Pair {
            ends: [[a, b], [b, a]].map(|sizes| End::new(sizes, is_rdma, echoes, input)),
            paths: Default::default(),
            is_rdma,
            is_mapped: input.one_in(2),
            link: 0,
            is_cut: false,
        }
    }

    pub fn transmit(&mut self, from: usize, input: &mut Input) -> bool {
        let Some(burst) = self.ends[from].transmit(input) else {
            return false;
        };
        if !self.is_cut {
            self.paths[from].travelling.push_back(burst);
        }
        true
    }

    pub fn land(&mut self, from: usize) -> bool {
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

    pub fn acknowledge(&mut self, from: usize) -> bool {
        let delivery = self.paths[from].acknowledgements.pop_front();
        delivery.map(|it| self.ends[from].delivered(it)).is_some()
    }

    /// Receives from the end `from`, and returns whether anything had arrived.
    pub fn take_in(&mut self, from: usize, input: &mut Input) -> bool {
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
        let mut next = message;
        while let Some(message) = next {
            let is_taken = receiver.apply(&message, input);
            assert!(is_taken, "an honest cursor is refused: {message:?}");
            next = receiver.release(input);
        }
        let mark = receiver.urgent_heard.last();
        assert!(mark.is_none_or(|mark| sender.urgent_sent.contains(mark)));
        if receiver.flow.peer_ended() && !receiver.flow.is_broken() && !receiver.is_closed {
            let (written, received) = (&sender.flow.outbound, &receiver.flow.inbound);
            let is_whole = written.written() == received.received();
            assert!(is_whole, "a clean end after lost bytes");
        }
        true
    }

    /// Reads an SMC-D header. The sender's next message may land between any two loads.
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

    /// Moves to another link. The acknowledgements and all that was in flight are lost, except for
    /// some bytes.
    pub fn fail_over(&mut self, input: &mut Input) {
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

    /// Kills the transport. What has landed can still be taken in. Returns, for each end, whether
    /// its last bytes are in an SMC-D ring without their header.
    pub fn cut(&mut self, input: &mut Input) -> [bool; 2] {
        self.is_cut = true;
        [0, 1].map(|from| {
            if self.paths[from].consumer_word.is_some() {
                self.land(from);
            }
            let burst = self.paths[from].travelling.pop_front();
            self.paths[from].travelling.clear();
            let receiver = &mut self.ends[1 - from];
            if self.is_rdma {
                let landed = burst.iter().flat_map(|it| &it.bytes).take(input.below(8));
                landed.for_each(|&byte| receiver.store(byte));
                self.paths[from].acknowledgements.truncate(input.below(8));
                return false;
            }
            let burst = burst.filter(|_| input.one_in(2));
            let landed = burst.iter().flat_map(|it| &it.bytes);
            landed.for_each(|&byte| receiver.store(byte));
            while self.acknowledge(from) {}
            burst
                .map(|it| self.ends[from].delivered(it.delivery))
                .is_some()
        })
    }
}
