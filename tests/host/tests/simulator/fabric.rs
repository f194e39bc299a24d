// SPDX-License-Identifier: GPL-2.0

//! Ports, cables and reliable-connected queue pairs.
//!
//! Requests are carried out in order and once, and sent again until they are acknowledged. A packet
//! that has left still arrives after its sender has stopped.

use crate::clock::{Clock, Micros, Side, SimEvent, MS};
use crate::plan::Plan;
use smc_protocol::cdc::Delivery;
use smc_protocol::clc::Port;
use smc_protocol::llc::{LinkActivity, LinkEnd, Rtoken, SendTag, WINDOW};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

const RETRANSMIT_AFTER: Micros = 200 * MS;
/// Beyond its window, a link has room for replies and for the flows about links.
const MOST_CONTROL_REQUESTS: usize = WINDOW + 8;

pub type QpId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortId {
    pub side: Side,
    pub index: usize,
}

impl PortId {
    pub fn address(self) -> Port {
        let name = (0x10 * (self.side + 1) + self.index) as u8;
        Port {
            gid: [name; 16],
            mac: [name; 6],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Sound,
    /// The port is down, and its host is told.
    Down,
    Dropping,
    /// The port drops only the packets that come in.
    DropsIncoming,
    /// The packets that the port sends and receives take this much longer.
    Slow(Micros),
}

#[derive(Clone)]
pub struct Write {
    pub key: Rtoken,
    pub bytes: Rc<[u8]>,
    /// The writing connection. It isn't on the real wire, and lets the receiver detect a write to
    /// the wrong RMB.
    pub connection: usize,
}

#[derive(Clone)]
pub enum Work {
    Send(Rc<[u8]>),
    Write(Write),
    Register { rkey: u32, rmb: usize },
}

#[derive(Clone, Copy)]
pub enum Tag {
    Control(SendTag),
    Stream(usize, Delivery),
    Unsignalled,
}

pub enum Completion {
    Received(Rc<[u8]>),
    Done(Tag),
    Failed,
}

pub struct Packet {
    from: QpId,
    to: QpId,
    psn: u32,
    /// The request, or `None` for an acknowledgement of all before `psn`.
    work: Option<Work>,
}

struct Request {
    psn: u32,
    /// The request can't complete before this time.
    ready_at: Micros,
    work: Work,
    tag: Tag,
}

pub struct QueuePair {
    pub port: PortId,
    pub peer: Option<QpId>,
    pub running: bool,
    /// The RMB that each registered key opens.
    pub keys: BTreeMap<u32, usize>,
    pub completions: VecDeque<Completion>,
    /// The time at which the last packet that this queue pair has sent arrives.
    pub last_arrival: Micros,
    /// The last rkey given out. Rkeys are unique on one link, but two links use the same numbers
    /// for different RMBs.
    last_key: u32,
    next_psn: u32,
    expected_psn: u32,
    acknowledged_psn: u32,
    requests: VecDeque<Request>,
    /// How many of the group's work requests are posted and not yet reported.
    control_requests: usize,
    /// The number of timeouts since the last progress, while the timer runs.
    timeouts: Option<u32>,
    drain_is_due: bool,
    activity: LinkActivity,
}

impl QueuePair {
    pub fn new_key(&mut self) -> u32 {
        self.last_key += 1;
        self.last_key
    }

    pub fn take_activity(&mut self) -> LinkActivity {
        let stuck = !self.requests.is_empty();
        std::mem::replace(
            &mut self.activity,
            LinkActivity {
                heard: false,
                stuck,
            },
        )
    }

    pub fn is_retrying(&self) -> bool {
        self.timeouts.is_some_and(|count| count > 1)
    }

    pub fn next_completion(&mut self) -> Option<Completion> {
        let completion = self.completions.pop_front()?;
        match completion {
            Completion::Received(_) => self.activity.heard = true,
            Completion::Done(Tag::Control(_)) => self.control_requests -= 1,
            _ => {}
        }
        Some(completion)
    }
}

pub struct Fabric {
    plan: Rc<Plan>,
    health: [[Health; 2]; 2],
    pub queue_pairs: Vec<QueuePair>,
}

impl Fabric {
    pub fn new(plan: Rc<Plan>) -> Fabric {
        Fabric {
            plan,
            health: Default::default(),
            queue_pairs: vec![],
        }
    }

    pub fn health(&self, port: PortId) -> Health {
        self.health[port.side][port.index]
    }

    pub fn set_health(&mut self, port: PortId, health: Health) {
        self.health[port.side][port.index] = health;
    }

    /// Returns the ports that a host would use.
    pub fn active_ports(&self, side: Side) -> impl Iterator<Item = PortId> + '_ {
        let ports = (0..self.plan.ports[side]).map(move |index| PortId { side, index });
        ports.filter(|&port| self.health(port) != Health::Down)
    }

    pub fn create(&mut self, port: PortId, clock: &mut Clock) -> (QpId, LinkEnd) {
        let (id, psn) = (self.queue_pairs.len(), clock.below(1 << 24) as u32);
        self.queue_pairs.push(QueuePair {
            port,
            peer: None,
            running: true,
            keys: BTreeMap::new(),
            completions: VecDeque::new(),
            last_arrival: 0,
            last_key: clock.below(4) as u32,
            next_psn: psn,
            expected_psn: 0,
            acknowledged_psn: psn,
            requests: VecDeque::new(),
            control_requests: 0,
            timeouts: None,
            drain_is_due: false,
            activity: LinkActivity::default(),
        });
        let (port, queue_pair, mtu) = (port.address(), id as u32 + 1, clock.pick(&[3, 5]));
        (
            id,
            LinkEnd {
                port,
                queue_pair,
                psn,
                mtu,
            },
        )
    }

    pub fn connect(&mut self, id: QpId, theirs: LinkEnd) {
        let peer = theirs.queue_pair as usize - 1;
        let other = &self.queue_pairs[peer];
        assert_eq!(
            other.port.address(),
            theirs.port,
            "a queue pair on another port"
        );
        assert!(
            other.peer.is_none_or(|it| it == id),
            "connected to another link's end"
        );
        let ours = &mut self.queue_pairs[id];
        assert_eq!(ours.peer.replace(peer), None, "connected twice");
        ours.expected_psn = theirs.psn;
    }

    /// Stops a queue pair. Its completions remain to be reported.
    pub fn stop(&mut self, id: QpId) {
        self.queue_pairs[id].running = false;
        self.queue_pairs[id].requests.clear();
    }

    pub fn fail(&mut self, id: QpId, clock: &mut Clock) {
        if self.queue_pairs[id].running {
            self.stop(id);
            self.complete(id, Completion::Failed, clock);
        }
    }

    pub fn post(&mut self, id: QpId, work: Work, tag: Tag, clock: &mut Clock) {
        let pair = &mut self.queue_pairs[id];
        assert!(
            pair.peer.is_some(),
            "a request on an unconnected queue pair"
        );
        if !pair.running {
            return;
        }
        pair.control_requests += usize::from(matches!(tag, Tag::Control(_)));
        assert!(
            pair.control_requests <= MOST_CONTROL_REQUESTS,
            "too many control requests"
        );
        let is_local = matches!(work, Work::Register { .. });
        let duration = if is_local {
            clock.delay(100, 50 * MS)
        } else {
            0
        };
        let (psn, ready_at) = (pair.next_psn, clock.now + duration);
        pair.requests.push_back(Request {
            psn,
            ready_at,
            work: work.clone(),
            tag,
        });
        if is_local {
            pair.last_arrival = pair.last_arrival.max(ready_at);
            return clock.after(duration, SimEvent::Registered(id));
        }
        pair.next_psn += 1;
        if pair.timeouts.is_none() {
            pair.timeouts = Some(0);
            clock.after(RETRANSMIT_AFTER, SimEvent::Retransmission(id));
        }
        self.emit(id, psn, Some(work), clock);
    }

    fn emit(&mut self, from: QpId, psn: u32, work: Option<Work>, clock: &mut Clock) {
        let to = self.queue_pairs[from].peer.unwrap();
        let [here, there] = [from, to].map(|id| self.queue_pairs[id].port);
        let detour = match (self.health(here), self.health(there)) {
            _ if !self.plan.switched && here.index != there.index => return,
            (Health::Down | Health::Dropping, _) => return,
            (_, Health::Down | Health::Dropping | Health::DropsIncoming) => return,
            (Health::Slow(detour), _) | (_, Health::Slow(detour)) => detour,
            _ => 0,
        };
        let pair = &mut self.queue_pairs[from];
        let delay = detour + 1 + clock.below(self.plan.latency);
        pair.last_arrival = pair.last_arrival.max(clock.now + delay);
        let packet = Packet {
            from,
            to,
            psn,
            work,
        };
        clock.after(pair.last_arrival - clock.now, SimEvent::Arrival(packet));
    }

    /// Returns a write that is to land, with the queue pair that has taken it.
    pub fn arrive(&mut self, packet: Packet, clock: &mut Clock) -> Option<(QpId, Write)> {
        let Packet {
            from,
            to,
            psn,
            work,
        } = packet;
        let pair = &mut self.queue_pairs[to];
        if !pair.running || pair.peer != Some(from) {
            return None;
        }
        let Some(work) = work else {
            pair.acknowledged_psn = psn;
            self.retire_requests(to, clock);
            return None;
        };
        let is_next = psn == pair.expected_psn;
        pair.expected_psn += u32::from(is_next);
        let expected = pair.expected_psn;
        // A repeated request is always answered, or chance alone could fail a sound link.
        if !is_next || !clock.one_in(self.plan.ack_loss) {
            self.emit(to, expected, None, clock);
        }
        match work {
            Work::Write(write) if is_next => return Some((to, write)),
            Work::Send(bytes) if is_next => self.complete(to, Completion::Received(bytes), clock),
            _ => {}
        }
        None
    }

    /// Completes the requests that are done. An rkey becomes valid as late as an adapter may make
    /// it: when its registration completes.
    pub fn retire_requests(&mut self, id: QpId, clock: &mut Clock) {
        loop {
            let pair = &mut self.queue_pairs[id];
            match pair.requests.front() {
                Some(request) if clock.now < request.ready_at => return,
                Some(&Request {
                    work: Work::Register { rkey, rmb },
                    ..
                }) => {
                    assert_eq!(pair.keys.insert(rkey, rmb), None, "registered twice");
                }
                Some(request) if request.psn < pair.acknowledged_psn => {}
                _ => return,
            }
            pair.timeouts = pair.timeouts.map(|_| 0);
            pair.activity.stuck = false;
            match pair.requests.pop_front().unwrap().tag {
                Tag::Unsignalled => {}
                tag => self.complete(id, Completion::Done(tag), clock),
            }
        }
    }

    pub fn retransmit(&mut self, id: QpId, clock: &mut Clock) {
        let pair = &mut self.queue_pairs[id];
        let Some(timeouts) = pair.timeouts.take().filter(|_| !pair.requests.is_empty()) else {
            return;
        };
        if timeouts > self.plan.retries {
            return self.fail(id, clock);
        }
        pair.timeouts = Some(timeouts + 1);
        clock.after(RETRANSMIT_AFTER, SimEvent::Retransmission(id));
        if timeouts == 0 {
            return;
        }
        let remote = pair
            .requests
            .iter()
            .filter(|it| !matches!(it.work, Work::Register { .. }));
        for (psn, work) in remote
            .map(|it| (it.psn, it.work.clone()))
            .collect::<Vec<_>>()
        {
            self.emit(id, psn, Some(work), clock);
        }
    }

    fn complete(&mut self, id: QpId, completion: Completion, clock: &mut Clock) {
        let pair = &mut self.queue_pairs[id];
        pair.completions.push_back(completion);
        if !std::mem::replace(&mut pair.drain_is_due, true) {
            let delay = clock.delay(50, self.plan.slowest_drain);
            clock.after(delay, SimEvent::Drain(id));
        }
    }

    pub fn begin_drain(&mut self, id: QpId) {
        self.queue_pairs[id].drain_is_due = false;
    }
}
