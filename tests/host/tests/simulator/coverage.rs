// SPDX-License-Identifier: GPL-2.0

//! Counts the cases that the runs have reached, so that a simulator that no longer reaches one
//! fails.

use crate::clock::{Side, CLIENT, SERVER};
use crate::fabric::QpId;
use smc_protocol::llc::{Body, Message};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ConfirmLink,
    AddLink,
    LinkKeys,
    DeleteLink,
    DeleteGroup,
    RequestLink,
    ConfirmRkey,
    ConfirmRkeyContinuation,
    DeleteRkey,
    TestLink,
}

impl Kind {
    fn of(sender: Side, message: &Message) -> Kind {
        match message.body {
            Body::AddLink(_) if sender == CLIENT && !message.reply => Kind::RequestLink,
            Body::ConfirmLink(_) => Kind::ConfirmLink,
            Body::AddLink(_) => Kind::AddLink,
            Body::AddLinkContinuation(_) => Kind::LinkKeys,
            Body::DeleteLink(delete) if delete.link.is_none() => Kind::DeleteGroup,
            Body::DeleteLink(_) => Kind::DeleteLink,
            Body::RequestAddLink(_) => Kind::RequestLink,
            Body::ConfirmRkey(_) => Kind::ConfirmRkey,
            Body::ConfirmRkeyContinuation(_) => Kind::ConfirmRkeyContinuation,
            Body::DeleteRkey(_) => Kind::DeleteRkey,
            Body::TestLink(_) => Kind::TestLink,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    Request(Side, Kind),
    Reply(Side, Kind),
    /// The client's request and the server's were on their way at once.
    Collision(Kind, Kind),
    Other(&'static str),
}

const OTHERS: &[&str] = &[
    "version 1",
    "version 2.0",
    "version 2.1 without key notices",
    "version 2.1 with key notices",
    "a declined connection",
    "a link lost between Accept and Confirm",
    "a reused RMB",
    "an RMB retired before it was announced",
    "an ADD LINK with over 100 keys",
    "an ADD LINK CONTINUATION with over 100 keys to go",
    "a rejected ADD LINK",
    "a link replaced by a better one",
    "deferred work that failed",
    "deferred work that was overtaken",
    "a completion reported on closing",
    "a write that landed after its sender had stopped",
    "a failover",
    "a failover of a closed connection",
    "bytes written again",
    "unacknowledged bytes that the peer had read",
    "bytes carried in a bundle",
    "bytes carried after a failover",
    "an urgent byte",
    "an urgent byte after a failover",
    "a ring that grew",
    "a ring that shrank",
    "a refused ring",
    "unread bytes in a replaced ring",
    "a failover while a ring was replaced",
    "a connection that ended with a ring on offer",
    "a whole stream",
    "a reset by the peer's program",
    "a stream cut by the group's end",
    "a port that went down",
    "a port that dropped everything",
    "a port that dropped one direction",
    "a slow port",
    "a queue pair that failed",
    "a fault during ADD LINK",
    "a group that was symmetric again",
    "a group that stayed asymmetric",
    "a group that lost its last link",
];

#[derive(Default)]
pub struct Coverage {
    pub counts: BTreeMap<Case, u64>,
    /// The requests that each end has sent and the other has yet to receive.
    in_flight: [Vec<(QpId, Kind)>; 2],
    /// The number of LLC messages other than TEST LINK.
    pub llc_messages: u64,
}

impl Coverage {
    fn count(&mut self, case: Case) {
        *self.counts.entry(case).or_default() += 1;
    }

    pub fn note(&mut self, what: &'static str) {
        self.count(Case::Other(what));
    }

    pub fn note_if(&mut self, happened: bool, what: &'static str) {
        if happened {
            self.note(what);
        }
    }

    pub fn sent(&mut self, side: Side, on: QpId, message: &Message) {
        let kind = Kind::of(side, message);
        self.llc_messages += u64::from(kind != Kind::TestLink);
        if message.reply {
            return self.count(Case::Reply(side, kind));
        }
        self.count(Case::Request(side, kind));
        self.in_flight[side].push((on, kind));
        if let Some(&(_, other)) = self.in_flight[1 - side].last() {
            let (client, server) = if side == CLIENT {
                (kind, other)
            } else {
                (other, kind)
            };
            self.count(Case::Collision(client, server));
        }
    }

    pub fn heard(&mut self, sender: Side, from: QpId, message: &Message) {
        let in_flight = &mut self.in_flight[sender];
        let oldest = in_flight.iter().position(|&(on, _)| on == from);
        if let Some(oldest) = oldest.filter(|_| !message.reply) {
            in_flight.remove(oldest);
        }
    }

    pub fn closed(&mut self, side: Side, queue_pair: QpId) {
        self.in_flight[side].retain(|&(on, _)| on != queue_pair);
    }

    pub fn add(&mut self, run: Coverage) {
        for (case, count) in run.counts {
            *self.counts.entry(case).or_default() += count;
        }
    }

    pub fn missing(&self) -> Vec<Case> {
        use Kind::*;
        let mut wanted: Vec<_> = OTHERS.iter().copied().map(Case::Other).collect();
        for kind in [
            ConfirmLink,
            AddLink,
            LinkKeys,
            DeleteLink,
            ConfirmRkey,
            DeleteRkey,
            TestLink,
        ] {
            wanted.extend([Case::Request(SERVER, kind), Case::Reply(CLIENT, kind)]);
        }
        for kind in [RequestLink, ConfirmRkey, DeleteRkey, TestLink] {
            wanted.extend([Case::Request(CLIENT, kind), Case::Reply(SERVER, kind)]);
        }
        wanted.extend([CLIENT, SERVER].map(|side| Case::Request(side, DeleteGroup)));
        for client in [RequestLink, DeleteLink, ConfirmRkey, DeleteRkey] {
            let servers = [AddLink, DeleteLink, ConfirmRkey, DeleteRkey];
            wanted.extend(servers.map(|server| Case::Collision(client, server)));
        }
        wanted.retain(|case| !self.counts.contains_key(case));
        wanted
    }
}
