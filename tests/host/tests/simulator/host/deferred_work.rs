// SPDX-License-Identifier: GPL-2.0

//! The group's deferred work. An item takes effect when it ends, and much may happen before that.

use super::Host;
use crate::clock::{trace, SimEvent};
use crate::fabric::PortId;
use crate::plan::BUSY_TIME;
use crate::world::Env;
use smc_protocol::llc::{DeferredWork, LinkEnd, LinkId, MAX_SIZE};
use smc_protocol::wire::Gid;

/// The most items that fail in a row, since a shortage passes.
const MOST_WORK_FAILURES: u32 = 2;

impl Host {
    pub(super) fn begin_deferred_work(&mut self, env: &mut Env) {
        let Some(control) = self
            .control
            .as_mut()
            .filter(|_| self.deferred_work.is_none())
        else {
            return;
        };
        self.deferred_work = control.deferred_work();
        let slowest = match self.deferred_work {
            None => return,
            Some(DeferredWork::Open { .. } | DeferredWork::Connect { .. }) => env.plan.slowest_work,
            Some(_) => env.plan.slowest_work / 4,
        };
        let delay = env.clock.delay(slowest / 50, slowest);
        env.clock
            .after(delay, SimEvent::DeferredWorkDone(self.side));
    }

    pub fn finish_deferred_work(&mut self, env: &mut Env) {
        let Some(deferred_work) = self.deferred_work.take().filter(|_| self.is_up()) else {
            return;
        };
        env.seen.note_if(
            self.control().deferred_work() != Some(deferred_work),
            "deferred work that was overtaken",
        );
        let buffer = &mut [0; MAX_SIZE];
        match deferred_work {
            DeferredWork::Close(link) => self.close_link(link, env),
            DeferredWork::Reroute => {
                trace!(env.clock, "{} reroutes", self.side);
                self.drive(env, |control, _| control.begin_reroute());
                self.reroute_streams(env);
            }
            DeferredWork::Open {
                link,
                beside,
                must_differ,
                preferred,
            } => {
                let same = self.port_of(beside, env).filter(|_| !must_differ);
                let port = self.other_port(beside, preferred, env).or(same);
                let port = port.filter(|_| !self.work_fails(env));
                trace!(env.clock, "{} {link:?} opens on {port:?}", self.side);
                let end = port.map(|port| self.open_link(link, port, env));
                self.drive(env, |control, driver| control.opened(end, buffer, driver));
            }
            DeferredWork::Connect { link, theirs } => {
                let works = !self.work_fails(env);
                trace!(env.clock, "{} {link:?} connects: {works}", self.side);
                if works {
                    env.fabric.connect(self.links[link].unwrap(), theirs);
                    self.work_failures = 0;
                }
                self.drive(env, |control, driver| {
                    control.connected(works, buffer, driver)
                });
            }
            DeferredWork::FindAlternatePort { beside } => {
                let port = self.other_port(beside, None, env).map(PortId::address);
                self.drive(env, |control, driver| {
                    control.alternate_port_found(port, driver)
                });
            }
        }
    }

    fn work_fails(&mut self, env: &mut Env) -> bool {
        let may_fail = env.plan.work_can_fail && env.clock.now < BUSY_TIME;
        let fails = may_fail && self.work_failures < MOST_WORK_FAILURES && env.clock.one_in(4);
        self.work_failures += u32::from(fails);
        env.seen.note_if(fails, "deferred work that failed");
        fails
    }

    fn port_of(&self, link: LinkId, env: &Env) -> Option<PortId> {
        let ours = self.control().attrs(link).ours.port;
        env.fabric
            .active_ports(self.side)
            .find(|port| port.address() == ours)
    }

    fn other_port(&self, beside: LinkId, preferred: Option<Gid>, env: &Env) -> Option<PortId> {
        let taken = self.control().attrs(beside).ours.port;
        let others = env
            .fabric
            .active_ports(self.side)
            .filter(|port| port.address() != taken);
        others.max_by_key(|port| Some(port.address().gid) == preferred)
    }

    pub(super) fn open_link(&mut self, link: LinkId, port: PortId, env: &mut Env) -> LinkEnd {
        let (queue_pair, end) = env.fabric.create(port, &mut env.clock);
        assert_eq!(
            self.links[link].replace(queue_pair),
            None,
            "a queue pair has leaked"
        );
        for (index, rmb) in self.rmbs.iter_mut().enumerate() {
            if let (Some(rmb), Some(control)) = (rmb, &mut self.control) {
                let rkey = env.fabric.queue_pairs[queue_pair].new_key();
                rmb.keys[link] = Some(rkey);
                control.set_rkey(index, link, rkey);
            }
        }
        end
    }

    fn close_link(&mut self, link: LinkId, env: &mut Env) {
        trace!(env.clock, "{} {link:?} closes", self.side);
        if let Some(queue_pair) = self.links[link] {
            env.fabric.stop(queue_pair);
            let has_completions = !env.fabric.queue_pairs[queue_pair].completions.is_empty();
            env.seen
                .note_if(has_completions, "a completion reported on closing");
            self.drain(queue_pair, env);
            env.seen.closed(self.side, queue_pair);
        }
        self.links[link] = None;
        self.rmbs
            .iter_mut()
            .flatten()
            .for_each(|rmb| rmb.keys[link] = None);
        self.drive(env, |control, driver| control.closed(link, driver));
    }
}
