// SPDX-License-Identifier: GPL-2.0

//! One run: two hosts and their fabric, and what must hold when it ends.

use crate::clock::{trace, Clock, Micros, SimEvent, CLIENT, MS, SECOND, SERVER};
use crate::coverage::Coverage;
use crate::fabric::Fabric;
use crate::faults::{FaultTrigger, LONGEST_FAULT};
use crate::host::{Host, TEST_LINK_MS};
use crate::plan::{FaultPolicy, Plan, Script, BUSY_TIME};
use smc_protocol::llc::{LinkId, Symmetry};
use std::rc::Rc;

/// The time in which an idle link is tested, and then two links are taken down one after the other.
const LONGEST_TEARDOWN: Micros = TEST_LINK_MS as Micros * MS + 15 * SECOND;
/// By this time the programs have ended, the cache is empty, and every retry has been made.
const SETTLED_AT: Micros = BUSY_TIME + LONGEST_FAULT + 180 * SECOND;
const QUIET_TIME: Micros = 50 * SECOND;
/// This limit is many times what the busiest run needs.
const MOST_EVENTS: u64 = 5_000_000;

/// All that is outside the hosts.
pub struct Env {
    pub plan: Rc<Plan>,
    pub scripts: Vec<Script>,
    pub clock: Clock,
    pub fabric: Fabric,
    pub seen: Coverage,
    /// No link is sure to survive.
    pub may_end: bool,
}

pub struct World {
    pub env: Env,
    pub hosts: [Host; 2],
    pub fault_trigger: Option<FaultTrigger>,
    /// The time at which each port has recovered from its last fault.
    pub recovered_at: [[Micros; 2]; 2],
    pub has_had_fault: bool,
    pub all_ports_failed: bool,
    event_count: u64,
}

impl World {
    pub fn new(seed: u64, traces: bool) -> World {
        let mut clock = Clock::new(seed, traces);
        let plan = Rc::new(Plan::new(&mut clock));
        trace!(clock, "{plan:?}");
        let mut scripts = vec![];
        for (start, script) in plan.scripts(&mut clock) {
            clock.after(start, SimEvent::Connect(scripts.len()));
            scripts.push(script);
        }
        for event in [
            SimEvent::Tick(CLIENT),
            SimEvent::Tick(SERVER),
            SimEvent::Fault,
        ] {
            let delay = clock.delay(SECOND, MS);
            clock.after(delay, event);
        }
        let (fabric, seen) = (Fabric::new(plan.clone()), Coverage::default());
        let may_end = plan.fault_policy == FaultPolicy::Unrestricted;
        World {
            env: Env {
                plan,
                scripts,
                clock,
                fabric,
                seen,
                may_end,
            },
            hosts: [CLIENT, SERVER].map(Host::new),
            fault_trigger: None,
            recovered_at: Default::default(),
            has_had_fault: false,
            all_ports_failed: false,
            event_count: 0,
        }
    }

    pub fn run(mut self) -> Coverage {
        let fault_policy = self.env.plan.fault_policy;
        if let FaultPolicy::Fatal(time) = fault_policy {
            self.run_until(time);
            self.fail_all_ports();
            self.run_until(time + LONGEST_TEARDOWN);
            self.check_ended();
            return self.env.seen;
        }
        self.run_until(SETTLED_AT);
        if self.hosts.iter().any(|host| host.ended_at.is_some()) {
            self.check_ended();
        } else {
            self.check_settled();
        }
        self.env.seen
    }

    fn run_until(&mut self, limit: Micros) {
        while let Some(event) = self.env.clock.advance(limit) {
            self.dispatch(event);
            for host in &mut self.hosts {
                host.follow_up(&mut self.env);
                let is_allowed = self.env.may_end || host.ended_at.is_none();
                assert!(is_allowed, "the group ends with a link to spare");
            }
            self.event_count += 1;
            assert!(self.event_count < MOST_EVENTS, "endless activity");
        }
    }

    fn dispatch(&mut self, event: SimEvent) {
        let World { env, hosts, .. } = self;
        match event {
            SimEvent::Arrival(packet) => {
                if let Some((id, write)) = env.fabric.arrive(packet, &mut env.clock) {
                    hosts[env.fabric.queue_pairs[id].port.side].land(id, &write, env);
                }
                self.check_fault_trigger();
            }
            SimEvent::Retransmission(id) => env.fabric.retransmit(id, &mut env.clock),
            SimEvent::Registered(id) => env.fabric.retire_requests(id, &mut env.clock),
            SimEvent::Drain(id) => {
                env.fabric.begin_drain(id);
                hosts[env.fabric.queue_pairs[id].port.side].drain(id, env);
            }
            SimEvent::Tick(side) => hosts[side].tick(env),
            SimEvent::DeferredWorkDone(side) => hosts[side].finish_deferred_work(env),
            SimEvent::Connect(connection) => hosts[CLIENT].connect(connection, env),
            SimEvent::Clc(side, connection, bytes) => {
                hosts[side].receive_clc(connection, &bytes, env)
            }
            SimEvent::Program(side, connection) => hosts[side].run_program(connection, env),
            SimEvent::PortEvent(port, is_back) => {
                hosts[port.side].on_port_event(port, is_back, env)
            }
            SimEvent::Fault => self.arm_fault_trigger(),
            SimEvent::Repair(port) => self.repair(port),
        }
    }

    fn check_ended(&mut self) {
        // A client that was declined at once has never had a group.
        let ends = self.hosts.iter().filter(|host| host.control.is_some());
        let times: Option<Vec<_>> = ends.map(|host| host.ended_at).collect();
        let times = times.expect("a group outlives its last link");
        if let [client, server] = times[..] {
            assert!(
                client.abs_diff(server) <= LONGEST_TEARDOWN,
                "one end is slow to notice"
            );
            self.env.seen.note("a group that lost its last link");
        }
    }

    fn check_settled(&mut self) {
        let llc_messages = self.env.seen.llc_messages;
        self.run_until(SETTLED_AT + QUIET_TIME);
        assert_eq!(
            self.env.seen.llc_messages, llc_messages,
            "endless LLC messages"
        );
        let plan = &self.env.plan;
        let expected = match plan.ports {
            _ if plan.max_links == 1 => [Symmetry::Single; 2],
            [2, 2] => [Symmetry::Symmetric; 2],
            // A fault in the first attempt looks just like a missing cable.
            _ if !self.hosts[SERVER].has_had_two_links && self.has_had_fault => {
                [Symmetry::Single; 2]
            }
            [1, 2] if plan.switched => [Symmetry::AsymmetricLocal, Symmetry::AsymmetricPeer],
            [2, 1] if plan.switched => [Symmetry::AsymmetricPeer, Symmetry::AsymmetricLocal],
            _ => [Symmetry::Single; 2],
        };
        for (host, expected) in self.hosts.iter_mut().zip(expected) {
            assert_eq!(host.connections(), [], "connections are stuck");
            assert_eq!(host.control().symmetry(), expected);
            let links = LinkId::ALL
                .into_iter()
                .filter(|&link| host.control().is_up(link));
            assert_eq!(
                links.count(),
                if expected == Symmetry::Single { 1 } else { 2 }
            );
            host.assert_no_leak(plan.rows());
        }
        let has_lost_link = self.env.fabric.queue_pairs.len() > 4;
        match expected[CLIENT] {
            Symmetry::Symmetric => self
                .env
                .seen
                .note_if(has_lost_link, "a group that was symmetric again"),
            Symmetry::Single => {}
            _ => self.env.seen.note("a group that stayed asymmetric"),
        }
    }
}
