// SPDX-License-Identifier: GPL-2.0

//! What the runs have really done, so that a simulator that has gone tame fails.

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
    MoreRkeys,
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
            Body::ConfirmRkeyContinuation(_) => Kind::MoreRkeys,
            Body::DeleteRkey(_) => Kind::DeleteRkey,
            Body::TestLink(_) => Kind::TestLink,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sight {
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
    "a chore that failed",
    "a chore that was overtaken",
    "a completion reported on closing",
    "a write that landed after its sender had stopped",
    "a failover",
    "a failover of a closed connection",
    "bytes written again",
    "bytes in doubt that the peer had read",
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
    pub counts: BTreeMap<Sight, u64>,
    /// The requests that each end has sent and the other has yet to hear.
    unheard: [Vec<(QpId, Kind)>; 2],
    /// The LLC messages other than TEST LINK.
    pub chatter: u64,
}

impl Coverage {
    fn count(&mut self, sight: Sight) {
        *self.counts.entry(sight).or_default() += 1;
    }

    pub fn note(&mut self, what: &'static str) {
        self.count(Sight::Other(what));
    }

    pub fn note_if(&mut self, happened: bool, what: &'static str) {
        if happened {
            self.note(what);
        }
    }

    pub fn sent(&mut self, side: Side, on: QpId, message: &Message) {
        let kind = Kind::of(side, message);
        self.chatter += u64::from(kind != Kind::TestLink);
        if message.reply {
            return self.count(Sight::Reply(side, kind));
        }
        self.count(Sight::Request(side, kind));
        self.unheard[side].push((on, kind));
        if let Some(&(_, other)) = self.unheard[1 - side].last() {
            let (client, server) = if side == CLIENT {
                (kind, other)
            } else {
                (other, kind)
            };
            self.count(Sight::Collision(client, server));
        }
    }

    pub fn heard(&mut self, sender: Side, from: QpId, message: &Message) {
        let unheard = &mut self.unheard[sender];
        let oldest = unheard.iter().position(|&(on, _)| on == from);
        if let Some(oldest) = oldest.filter(|_| !message.reply) {
            unheard.remove(oldest);
        }
    }

    pub fn closed(&mut self, side: Side, queue_pair: QpId) {
        self.unheard[side].retain(|&(on, _)| on != queue_pair);
    }

    pub fn add(&mut self, run: Coverage) {
        for (sight, count) in run.counts {
            *self.counts.entry(sight).or_default() += count;
        }
    }

    pub fn missing(&self) -> Vec<Sight> {
        use Kind::*;
        let mut wanted: Vec<_> = OTHERS.iter().copied().map(Sight::Other).collect();
        for kind in [
            ConfirmLink,
            AddLink,
            LinkKeys,
            DeleteLink,
            ConfirmRkey,
            DeleteRkey,
            TestLink,
        ] {
            wanted.extend([Sight::Request(SERVER, kind), Sight::Reply(CLIENT, kind)]);
        }
        for kind in [RequestLink, ConfirmRkey, DeleteRkey, TestLink] {
            wanted.extend([Sight::Request(CLIENT, kind), Sight::Reply(SERVER, kind)]);
        }
        wanted.extend([CLIENT, SERVER].map(|side| Sight::Request(side, DeleteGroup)));
        for client in [RequestLink, DeleteLink, ConfirmRkey, DeleteRkey] {
            let servers = [AddLink, DeleteLink, ConfirmRkey, DeleteRkey];
            wanted.extend(servers.map(|server| Sight::Collision(client, server)));
        }
        wanted.retain(|sight| !self.counts.contains_key(sight));
        wanted
    }
}
