// SPDX-License-Identifier: GPL-2.0

//! What a seed decides before its run begins: the hosts, the cables and the programs.

use crate::clock::{Clock, Micros, Side, MS, SECOND};
use smc_protocol::clc::Options;
use smc_protocol::llc::MAX_RMBS;

/// Connections and faults begin before this time.
pub const BUSY_TIME: Micros = 40 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolLevel {
    V1,
    V2,
    V2_1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultPolicy {
    /// Every fault spares a link.
    Survivable,
    /// Every fault spares a link, until one host loses every port for good at this time.
    Fatal(Micros),
    /// A fault may hit any link.
    Unrestricted,
}

#[derive(Debug)]
pub struct Plan {
    pub level: ProtocolLevel,
    pub options: [Options; 2],
    pub max_links: u8,
    pub ports: [usize; 2],
    /// Any port reaches any other. Otherwise only ports with the same index reach each other.
    pub switched: bool,
    pub fault_policy: FaultPolicy,
    pub latency: Micros,
    /// One in this many acknowledgements is lost.
    pub ack_loss: u64,
    /// How often an adapter sends a request again before it fails the queue pair.
    pub retries: u32,
    pub slowest_drain: Micros,
    pub slowest_work: Micros,
    pub work_can_fail: bool,
    pub cache_time: Micros,
    pub fault_gap: Micros,
    /// Hundreds of connections come at once.
    pub crowded: bool,
}

impl Plan {
    pub fn new(clock: &mut Clock) -> Plan {
        let level = clock.pick(&[
            ProtocolLevel::V1,
            ProtocolLevel::V2,
            ProtocolLevel::V2_1,
            ProtocolLevel::V2_1,
        ]);
        let fatal = FaultPolicy::Fatal(SECOND + clock.below(BUSY_TIME - SECOND));
        let mild = FaultPolicy::Survivable;
        Plan {
            level,
            options: [(); 2].map(|()| {
                Options(
                    clock.pick(&[0, 1, 2, 3, 4, 7, 7, 7, 7, 7])
                        | clock.pick(&[0, 0x100, 0x100, 0x100]),
                )
            }),
            max_links: if level == ProtocolLevel::V2_1 && clock.one_in(20) {
                1
            } else {
                2
            },
            ports: [(); 2].map(|()| clock.pick(&[1, 2, 2, 2, 2, 2])),
            switched: !clock.one_in(3),
            fault_policy: clock.pick(&[mild, mild, mild, mild, fatal, FaultPolicy::Unrestricted]),
            latency: clock.pick(&[50, MS, 20 * MS]),
            ack_loss: clock.pick(&[20, 1000]),
            retries: clock.pick(&[7, u32::MAX]),
            slowest_drain: clock.pick(&[100, 10 * MS, 300 * MS]),
            slowest_work: clock.pick(&[MS, 100 * MS, SECOND, 3500 * MS]),
            work_can_fail: clock.one_in(4),
            cache_time: clock.pick(&[0, SECOND, 10 * SECOND]),
            fault_gap: clock.pick(&[500 * MS, 3 * SECOND, 10 * SECOND]),
            crowded: clock.one_in(25),
        }
    }

    /// Returns the number of rows in a table of RMBs. Filling one, to check it for leaks, is slow.
    pub fn rows(&self) -> usize {
        if self.crowded {
            MAX_RMBS
        } else {
            48
        }
    }

    /// Returns when each connection starts, and what its programs do.
    pub fn scripts(&self, clock: &mut Clock) -> Vec<(Micros, Script)> {
        let mut scripts = vec![(0, Script::new(clock, 6000))];
        for _ in 0..1 + clock.below(8) {
            let start = if clock.one_in(8) {
                1
            } else {
                clock.below(BUSY_TIME)
            };
            for _ in 0..1 + clock.below(4) {
                scripts.push((
                    start + clock.below(4 * self.latency),
                    Script::new(clock, 3000),
                ));
            }
        }
        if self.crowded {
            let start = clock.below(BUSY_TIME);
            for _ in 0..150 + clock.below(250) {
                scripts.push((start + clock.below(10 * MS), Script::new(clock, 100)));
            }
        }
        scripts
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Each end shuts down its writing, reads to the end and closes.
    Shutdown,
    /// This end closes as soon as it has written. The other writes nothing.
    Close(Side),
    /// This end aborts once it has written.
    Abort(Side),
    /// This end closes once it has written, whatever the other is still sending.
    CloseEarly(Side),
}

#[derive(Clone, Debug)]
pub struct Script {
    /// How many bytes each end writes.
    pub lengths: [u64; 2],
    /// The offsets of each end's urgent bytes, in order.
    pub urgent: [Vec<u64>; 2],
    pub inline: bool,
    pub ending: Ending,
    /// The longest pause between a program's calls.
    pub pace: Micros,
}

impl Script {
    fn new(clock: &mut Clock, longest: u64) -> Script {
        let side = clock.below(2) as Side;
        let ending = match clock.below(8) {
            0 => Ending::Abort(side),
            1 => Ending::CloseEarly(side),
            2 | 3 => Ending::Close(side),
            _ => Ending::Shutdown,
        };
        let mut lengths = [(); 2].map(|()| clock.below(longest));
        if ending == Ending::Close(side) {
            lengths[1 - side] = 0;
        }
        let urgent = lengths.map(|length| {
            let count = clock.pick(&[0, 0, 1, 5]).min(length);
            let mut places: Vec<_> = (0..count).map(|_| clock.below(length)).collect();
            places.sort_unstable();
            places
        });
        let (inline, pace) = (clock.one_in(2), clock.pick(&[MS, 100 * MS, SECOND]));
        Script {
            lengths,
            urgent,
            inline,
            ending,
            pace,
        }
    }

    pub fn is_orderly(&self) -> bool {
        matches!(self.ending, Ending::Shutdown | Ending::Close(_))
    }
}

/// Returns the byte at `position` of what `writer` sends on a connection.
pub fn byte(connection: usize, writer: Side, position: u64) -> u8 {
    let place = position ^ (((2 * connection + writer + 1) as u64) << 24);
    (place.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}
