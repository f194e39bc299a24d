// SPDX-License-Identifier: GPL-2.0

//! One end: the owner of a link group, as the module is in the kernel.

mod deferred_work;
mod driver;
mod handshake;
mod rings;
mod rmbs;
mod stream;
mod streams;

pub use self::handshake::TEST_LINK_MS;

use self::driver::SimDriver;
use self::handshake::Handshake;
use self::rmbs::Rmb;
use self::stream::Stream;
use crate::clock::{trace, Micros, Side, SimEvent, MS};
use crate::fabric::{Completion, PortId, QpId, Tag};
use crate::world::Env;
use smc_protocol::cdc::Bundle;
use smc_protocol::clc::Options;
use smc_protocol::llc::{
    self, DeferredWork, Event, LinkId, LocalRmbRow, Message, PeerRmbRow, PerLink,
};
use smc_protocol::llc::{LinkActivity, LinkDownReason, Phase, Symmetry, SIZE, TICK_MS};
use std::collections::{BTreeMap, BTreeSet};

pub type Control = llc::Control<Vec<LocalRmbRow>, Vec<PeerRmbRow>>;

#[derive(Default)]
pub struct Host {
    side: Side,
    /// The group, which is `None` until the first contact.
    pub control: Option<Control>,
    pub links: PerLink<Option<QpId>>,
    pub ended_at: Option<Micros>,
    pub has_had_two_links: bool,
    ever_up: BTreeSet<QpId>,
    /// The connection that created the group.
    first_contact: Option<usize>,
    options: Options,
    events: Vec<Event>,
    deferred_work: Option<DeferredWork>,
    /// How many items of deferred work in a row have failed by chance.
    work_failures: u32,
    rmbs: Vec<Option<Rmb>>,
    handshakes: BTreeMap<usize, Handshake>,
    streams: BTreeMap<usize, Stream>,
}

impl Host {
    pub fn new(side: Side) -> Host {
        Host {
            side,
            ..Host::default()
        }
    }

    pub fn control(&self) -> &Control {
        self.control.as_ref().unwrap()
    }

    pub fn is_up(&self) -> bool {
        self.control
            .as_ref()
            .is_some_and(|it| it.phase() == Phase::Up)
    }

    /// Returns the connections that have yet to end.
    pub fn connections(&self) -> Vec<usize> {
        self.handshakes
            .keys()
            .chain(self.streams.keys())
            .copied()
            .collect()
    }

    pub fn link_of(&self, queue_pair: QpId) -> Option<LinkId> {
        LinkId::ALL
            .into_iter()
            .find(|&link| self.links[link] == Some(queue_pair))
    }

    /// Returns how often a link has come up, or one that was up has been closed.
    fn changes(&self) -> usize {
        let closed = self
            .ever_up
            .iter()
            .filter(|&&id| self.link_of(id).is_none());
        self.ever_up.len() + closed.count()
    }

    /// Gives the group an input.
    fn drive(&mut self, env: &mut Env, input: impl FnOnce(&mut Control, &mut SimDriver<'_>)) {
        let Host {
            side,
            control,
            links,
            rmbs,
            events,
            ..
        } = self;
        let Some(control) = control else { return };
        input(
            control,
            &mut SimDriver {
                side: *side,
                env,
                links,
                rmbs,
                events,
            },
        );
        let up = LinkId::ALL.into_iter().filter(|&link| control.is_up(link));
        self.ever_up.extend(up.filter_map(|link| links[link]));
        self.has_had_two_links |= control.symmetry() != Symmetry::Single;
    }

    /// Acts on all that the last input has brought about.
    pub fn follow_up(&mut self, env: &mut Env) {
        while !self.events.is_empty() {
            for event in std::mem::take(&mut self.events) {
                trace!(env.clock, "{} {event:?}", self.side);
                if let Event::Down(_) = event {
                    self.end_group(env);
                }
            }
            self.continue_handshakes(env);
        }
        self.begin_deferred_work(env);
    }

    fn end_group(&mut self, env: &mut Env) {
        self.drive(env, |control, driver| control.close(driver));
        self.ended_at.get_or_insert(env.clock.now);
        for queue_pair in std::mem::take(&mut self.links).0.into_iter().flatten() {
            env.fabric.stop(queue_pair);
        }
        for (_, mut stream) in std::mem::take(&mut self.streams) {
            let is_cut = stream.transport_lost();
            env.seen.note_if(is_cut, "a stream cut by the group's end");
        }
    }

    pub fn tick(&mut self, env: &mut Env) {
        let delay = Micros::from(TICK_MS) * MS + env.clock.below(20 * MS);
        env.clock.after(delay, SimEvent::Tick(self.side));
        let mut take_activity = |id: QpId| env.fabric.queue_pairs[id].take_activity();
        let activity = PerLink(
            self.links
                .0
                .map(|it| it.map_or(LinkActivity::default(), &mut take_activity)),
        );
        self.drive(env, |control, driver| control.tick(activity, driver));
        self.continue_handshakes(env);
        self.review_rings(env);
        self.retire_rmbs(env);
    }

    pub fn on_port_event(&mut self, port: PortId, is_back: bool, env: &mut Env) {
        for link in LinkId::ALL {
            let is_there = |id: QpId| env.fabric.queue_pairs[id].port == port;
            if !is_back && self.links[link].is_some_and(is_there) {
                self.drive(env, |control, driver| {
                    control.link_down(link, LinkDownReason::Port, driver)
                });
            }
        }
        self.drive(env, |control, driver| control.ports_changed(driver));
    }

    /// Reports what a queue pair has completed.
    pub fn drain(&mut self, queue_pair: QpId, env: &mut Env) {
        let Some(link) = self.link_of(queue_pair) else {
            return;
        };
        while let Some(completion) = env.fabric.queue_pairs[queue_pair].next_completion() {
            match completion {
                Completion::Received(bytes) => self.receive(link, &bytes, env),
                Completion::Done(Tag::Control(tag)) => {
                    self.drive(env, |control, driver| control.delivered(link, tag, driver));
                }
                Completion::Done(Tag::Stream(connection, delivery)) => {
                    self.stream_delivered(connection, delivery, env);
                }
                Completion::Done(Tag::Unsignalled) => unreachable!(),
                Completion::Failed => {
                    trace!(env.clock, "{} {link:?} has failed", self.side);
                    self.drive(env, |control, driver| {
                        control.link_down(link, LinkDownReason::Request, driver)
                    });
                }
            }
        }
    }

    fn receive(&mut self, link: LinkId, bytes: &[u8], env: &mut Env) {
        let (head, tail) = bytes.split_first_chunk::<SIZE>().unwrap();
        if let Some(bundle) = Bundle::parse(bytes) {
            return bundle.for_each(|record| self.stream_receive(&record.unwrap(), link, env));
        }
        let message = Message::parse(head).unwrap();
        trace!(
            env.clock,
            "{} {link:?} receives {}",
            self.side,
            driver::describe(&message)
        );
        let from = env.fabric.queue_pairs[self.links[link].unwrap()]
            .peer
            .unwrap();
        env.seen.heard(1 - self.side, from, &message);
        self.drive(env, |control, driver| {
            control.receive(link, head, tail, driver)
        });
    }
}
