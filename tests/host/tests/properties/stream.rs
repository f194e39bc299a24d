// SPDX-License-Identifier: GPL-2.0

//! Two correct ends, in any order of calls, deliveries and failovers. Neither refuses the other's
//! cursors, nothing stalls, and each stream arrives whole unless its writer or reader has given it
//! up.

use crate::end::End;
use crate::input::Input;
use crate::pair::Pair;

pub const CASES: &[&str] = &[
    "whole streams on SMC-D",
    "whole streams on SMC-R",
    "whole streams after a failover",
    "a header that changes while it is read",
    "a ring that wraps",
    "more unread than the ring holds",
    "an urgent byte left out",
    "a reset",
    "a validation that finds a message missing",
    "bytes written again",
];

pub fn check(input: &mut Input) {
    let mut pair = Pair::new(input);
    while !input.is_empty() {
        let choice = input.byte();
        let side = usize::from(choice & 1);
        match choice {
            0..=69 => pair.ends[side].run_program(input),
            70..=119 => _ = pair.transmit(side, input),
            120..=169 => _ = pair.land(side),
            170..=219 => _ = pair.take_in(side, input),
            220..=249 => _ = pair.acknowledge(side),
            250..=253 if pair.is_rdma => pair.fail_over(input),
            255 => break,
            _ => {}
        }
    }
    pair.finish(&mut Input::new(&[]), input);
}

impl Pair {
    /// Delivers everything, and lets the programs read all that they can.
    fn settle(&mut self, calm: &mut Input) {
        let has_nothing_to_send = (0..10_000).any(|_| {
            let mut is_busy = false;
            for side in 0..2 {
                is_busy |= self.transmit(side, calm) | self.land(side);
                is_busy |= self.take_in(side, calm) | self.acknowledge(side);
                is_busy |= !self.ends[side].is_closed && self.ends[side].read(u32::MAX, calm);
            }
            !is_busy
        });
        assert!(has_nothing_to_send, "endless messages");
    }

    fn finish(&mut self, calm: &mut Input, input: &mut Input) {
        self.settle(calm);
        let is_open = |end: &End| !end.flow.is_broken() && !end.is_closed;
        for (end, peer) in [(0, 1), (1, 0)].map(|(a, b)| (&self.ends[a], &self.ends[b])) {
            assert!(
                !end.receiver.is_validating(),
                "a validation that nothing settles"
            );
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
