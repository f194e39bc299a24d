// SPDX-License-Identifier: GPL-2.0

//! Virtual time, its queue of events, and the run's only source of randomness.

use crate::fabric::{Packet, PortId, QpId};
use crate::support::Random;
use std::collections::BTreeMap;

pub type Micros = u64;
pub const MS: Micros = 1000;
pub const SECOND: Micros = 1000 * MS;

/// [`CLIENT`] or [`SERVER`].
pub type Side = usize;
pub const CLIENT: Side = 0;
pub const SERVER: Side = 1;

pub enum SimEvent {
    Arrival(Packet),
    Retransmission(QpId),
    Registered(QpId),
    Drain(QpId),
    Tick(Side),
    DeferredWorkDone(Side),
    /// The client's program connects. Connections are numbered in the plan.
    Connect(usize),
    Clc(Side, usize, Vec<u8>),
    Program(Side, usize),
    /// The host is told that the port has gone, or has come back.
    PortEvent(PortId, bool),
    Fault,
    Repair(PortId),
}

pub struct Clock {
    pub now: Micros,
    agenda: BTreeMap<(Micros, u64), SimEvent>,
    entries: u64,
    random: Random,
    pub traces: bool,
}

/// Prints a line if the run is traced.
macro_rules! trace {
    ($clock:expr, $($line:tt)*) => {
        if $clock.traces {
            println!("{:10.6} {}", $clock.now as f64 / 1e6, format_args!($($line)*));
        }
    };
}
pub(crate) use trace;

impl Clock {
    pub fn new(seed: u64, traces: bool) -> Clock {
        let (agenda, random) = (BTreeMap::new(), Random(seed));
        Clock {
            now: 0,
            agenda,
            entries: 0,
            random,
            traces,
        }
    }

    pub fn after(&mut self, delay: Micros, event: SimEvent) {
        self.entries += 1;
        self.agenda.insert((self.now + delay, self.entries), event);
    }

    /// Moves on to the next event, unless that is after `limit`.
    pub fn advance(&mut self, limit: Micros) -> Option<SimEvent> {
        let next = self.agenda.first_entry().filter(|it| it.key().0 <= limit)?;
        self.now = next.key().0;
        Some(next.remove())
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.random.below(bound as usize) as u64
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.below(choices.len())]
    }

    /// Returns a delay of up to `usual`, and now and then of up to `worst`.
    pub fn delay(&mut self, usual: Micros, worst: Micros) -> Micros {
        let bound = if self.one_in(16) { worst } else { usual };
        1 + self.below(bound)
    }
}
