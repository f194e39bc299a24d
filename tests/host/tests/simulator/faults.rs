// SPDX-License-Identifier: GPL-2.0

//! The faults, and their timing.
//!
//! A fault that is due waits for some more traffic, since flows are short and it should interrupt
//! one.

use crate::clock::{trace, Micros, SimEvent, CLIENT, MS, SECOND, SERVER};
use crate::fabric::{Health, PortId, QpId};
use crate::plan::{FaultPolicy, BUSY_TIME};
use crate::world::World;
use smc_protocol::llc::LinkId;

pub const LONGEST_FAULT: Micros = 25 * SECOND;

/// What a fault that is due waits for.
#[derive(Clone, Copy)]
pub enum FaultTrigger {
    Packets(u64),
    /// The fault comes when the count of LLC messages reaches this value.
    LlcMessages(u64),
}

impl World {
    pub fn arm_fault_trigger(&mut self) {
        let clock = &mut self.env.clock;
        if clock.now >= BUSY_TIME || self.all_ports_failed {
            self.fault_trigger = None;
            return;
        }
        let gap = clock.below(self.env.plan.fault_gap);
        clock.after(gap, SimEvent::Fault);
        self.fault_trigger = Some(match clock.one_in(2) {
            true => FaultTrigger::Packets(clock.below(30)),
            false => FaultTrigger::LlcMessages(self.env.seen.llc_messages + 1 + clock.below(6)),
        });
    }

    /// Counts a packet that has arrived, and injects the fault if its trigger is reached.
    pub fn check_fault_trigger(&mut self) {
        match &mut self.fault_trigger {
            Some(FaultTrigger::Packets(left @ 1..)) => *left -= 1,
            Some(FaultTrigger::LlcMessages(count)) if self.env.seen.llc_messages < *count => {}
            Some(_) if self.env.clock.now < BUSY_TIME => {
                self.fault_trigger = None;
                self.inject_fault();
                // The flows that mend one fault are the best target for the next.
                if self.env.clock.one_in(3) {
                    let count = self.env.seen.llc_messages + 1 + self.env.clock.below(10);
                    self.fault_trigger = Some(FaultTrigger::LlcMessages(count));
                }
            }
            _ => {}
        }
    }

    fn inject_fault(&mut self) {
        let clock = &mut self.env.clock;
        let side = clock.pick(&[CLIENT, SERVER]);
        let port = PortId {
            side,
            index: clock.below(self.env.plan.ports[side] as u64) as usize,
        };
        if clock.one_in(6) {
            // A host also gets events for ports that have nothing to do with the group.
            return clock.after(0, SimEvent::PortEvent(port, true));
        }
        let slow = Health::Slow(clock.below(5 * SECOND));
        let health = clock.pick(&[
            Health::Down,
            Health::Down,
            Health::Dropping,
            Health::DropsIncoming,
            slow,
        ]);
        let (link, hits_port) = (clock.pick(&LinkId::ALL), clock.one_in(2));
        let is_joining = |link| {
            let control = self.hosts[SERVER].control.as_ref();
            control.is_some_and(|it| it.is_live(link) && !it.is_up(link))
        };
        let is_adding = self.hosts[SERVER].is_up() && LinkId::ALL.into_iter().any(is_joining);
        match self.hosts[side].links[link] {
            Some(victim) if !hits_port && self.may_inject_fault(|id| id == victim) => {
                trace!(self.env.clock, "FAULT: {side} {link:?} fails");
                self.env.seen.note("a queue pair that failed");
                self.env.fabric.fail(victim, &mut self.env.clock);
            }
            _ if self.env.fabric.health(port) != Health::Sound => return,
            _ if self.may_inject_fault(|id| self.env.fabric.queue_pairs[id].port == port) => {
                self.harm(port, health);
                let longest = self.env.clock.pick(&[100 * MS, 4 * SECOND, LONGEST_FAULT]);
                let duration = self.env.clock.below(longest);
                self.env.clock.after(duration, SimEvent::Repair(port));
            }
            _ => return,
        }
        self.has_had_fault = true;
        self.env.seen.note_if(is_adding, "a fault during ADD LINK");
    }

    fn may_inject_fault(&self, is_hit: impl Fn(QpId) -> bool) -> bool {
        if self.env.plan.fault_policy == FaultPolicy::Unrestricted {
            return true;
        }
        let (fabric, now) = (&self.env.fabric, self.env.clock.now);
        let is_sound = |id: QpId| {
            let pair = &fabric.queue_pairs[id];
            let is_prompt = !pair.is_retrying() && pair.last_arrival <= now + self.env.plan.latency;
            // The last fault's effects, and its port events, take a while to pass.
            let has_recovered = self.recovered_at[pair.port.side][pair.port.index] <= now;
            pair.running && is_prompt && has_recovered
        };
        let is_spared = |id: QpId| {
            let host = &self.hosts[fabric.queue_pairs[id].port.side];
            let is_up = host.is_up() && host.link_of(id).is_some_and(|it| host.control().is_up(it));
            is_up && is_sound(id) && !is_hit(id)
        };
        let ends = |id: QpId| [Some(id), fabric.queue_pairs[id].peer];
        let links = self.hosts[SERVER].links.0.into_iter().flatten().map(ends);
        let is_whole = |ends: &[Option<QpId>; 2]| ends.iter().all(|it| it.is_some_and(is_spared));
        // A third link may replace the spared one, so it takes only two faults to end such a group.
        let is_exposed =
            links.clone().count() == 3 && !links.clone().flatten().flatten().all(is_sound);
        links.filter(is_whole).count() > usize::from(is_exposed)
    }

    fn harm(&mut self, port: PortId, health: Health) {
        trace!(self.env.clock, "FAULT: {port:?} is {health:?}");
        self.env.seen.note(match health {
            Health::Down => "a port that went down",
            Health::DropsIncoming => "a port that dropped one direction",
            Health::Slow(_) => "a slow port",
            _ => "a port that dropped everything",
        });
        self.recovered_at[port.side][port.index] = Micros::MAX;
        self.env.fabric.set_health(port, health);
        if health == Health::Down {
            let delay = self.env.clock.below(10 * MS);
            self.env
                .clock
                .after(delay, SimEvent::PortEvent(port, false));
        }
    }

    pub fn repair(&mut self, port: PortId) {
        if self.all_ports_failed {
            return;
        }
        trace!(self.env.clock, "REPAIR: {port:?}");
        let Self {
            env, recovered_at, ..
        } = self;
        let mut rest = 2 * SECOND;
        match env.fabric.health(port) {
            Health::Down => env.clock.after(10 * MS, SimEvent::PortEvent(port, true)),
            Health::Slow(detour) => rest += 2 * detour,
            _ => {}
        }
        recovered_at[port.side][port.index] = env.clock.now + rest;
        env.fabric.set_health(port, Health::Sound);
    }

    /// Takes every port of one host down for good.
    pub fn fail_all_ports(&mut self) {
        (self.all_ports_failed, self.env.may_end, self.fault_trigger) = (true, true, None);
        let side = self.env.clock.pick(&[CLIENT, SERVER]);
        for index in 0..self.env.plan.ports[side] {
            let health =
                self.env
                    .clock
                    .pick(&[Health::Down, Health::Dropping, Health::DropsIncoming]);
            self.harm(PortId { side, index }, health);
        }
    }
}
