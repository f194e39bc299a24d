// SPDX-License-Identifier: GPL-2.0

//! The simulator's [`Driver`], which posts the group's work requests to the fabric.

use super::rmbs::Rmb;
use crate::clock::{trace, Side};
use crate::fabric::{QpId, Tag, Work};
use crate::world::Env;
use smc_protocol::llc::link::DeleteLink;
use smc_protocol::llc::{Body, Driver, Event, LinkId, Message, PerLink, SendTag};

pub struct SimDriver<'a> {
    pub side: Side,
    pub env: &'a mut Env,
    pub links: &'a PerLink<Option<QpId>>,
    pub rmbs: &'a [Option<Rmb>],
    pub events: &'a mut Vec<Event>,
}

impl SimDriver<'_> {
    fn queue_pair(&self, link: LinkId) -> QpId {
        self.links[link].expect("a request on a link with no queue pair")
    }

    fn post(&mut self, link: LinkId, work: Work, tag: SendTag) {
        let (queue_pair, Env { fabric, clock, .. }) = (self.queue_pair(link), &mut *self.env);
        fabric.post(queue_pair, work, Tag::Control(tag), clock);
    }
}

impl Driver for SimDriver<'_> {
    fn send(&mut self, link: LinkId, bytes: &[u8], tag: SendTag) {
        let message = Message::parse(bytes.first_chunk().unwrap()).unwrap();
        trace!(
            self.env.clock,
            "{} {link:?} sends {}",
            self.side,
            describe(&message)
        );
        let (queue_pair, seen) = (self.queue_pair(link), &mut self.env.seen);
        seen.sent(self.side, queue_pair, &message);
        match message.body {
            Body::AddLink(add) if add.rejected => seen.note("a rejected ADD LINK"),
            Body::AddLink(_) if bytes.len() > 1700 => seen.note("an ADD LINK with over 100 keys"),
            Body::AddLinkContinuation(keys) if keys.remaining > 100 => {
                seen.note("an ADD LINK CONTINUATION with over 100 keys to go");
            }
            Body::DeleteLink(delete) if delete.cause == DeleteLink::NO_LONGER_NEEDED => {
                seen.note("a link replaced by a better one");
            }
            _ => {}
        }
        self.post(link, Work::Send(bytes.into()), tag);
    }

    fn register(&mut self, link: LinkId, rmb: usize, tag: SendTag) {
        let keys = self.rmbs[rmb]
            .as_ref()
            .expect("a freed RMB is registered")
            .keys;
        let rkey = keys[link].expect("an RMB is registered where it has no key");
        trace!(
            self.env.clock,
            "{} {link:?} registers RMB {rmb} as {rkey}",
            self.side
        );
        self.post(link, Work::Register { rkey, rmb }, tag);
    }

    fn notify(&mut self, event: Event) {
        self.events.push(event);
    }
}

/// Formats a message for a line of the trace.
pub fn describe(Message { reply, body }: &Message) -> String {
    let text = match body {
        Body::ConfirmLink(it) => format!("CONFIRM LINK {}", it.link),
        Body::AddLink(it) if it.rejected => format!("ADD LINK {} rejected", it.link),
        Body::AddLink(it) => format!("ADD LINK {} on port {:x}", it.link, it.end.port.gid[0]),
        Body::RequestAddLink(_) => "REQUEST ADD LINK".into(),
        Body::ConfirmRkey(it) => {
            let others: Vec<_> = it.others.iter().map(|key| (key.link, key.rkey)).collect();
            format!("CONFIRM RKEY {} {others:?}", it.rkey)
        }
        Body::DeleteRkey(it) => format!("DELETE RKEY {:?}", &it.rkeys[..]),
        Body::TestLink(_) => "TEST LINK".into(),
        other => format!("{other:?}"),
    };
    text + if *reply { " reply" } else { "" }
}
