// SPDX-License-Identifier: GPL-2.0

//! Elastic rings: a stream's second RMB, from its offer until the old one is given back.

use super::rmbs::RING;
use super::Host;
use crate::world::Env;
use smc_protocol::cdc::{Answer, Offer, Sizes};
use smc_protocol::llc::Standing;

pub const SIZES: Sizes = Sizes {
    least: RING / 4,
    usual: RING / 2,
    most: RING * 2,
};

#[derive(Clone, Copy, Debug)]
pub enum Spare {
    Next { rmb: usize, size: u32 },
    Offered(usize),
    Former(usize),
}

impl Spare {
    pub fn rmb(self) -> usize {
        let (Spare::Next { rmb, .. } | Spare::Offered(rmb) | Spare::Former(rmb)) = self;
        rmb
    }
}

impl Host {
    /// Does at once what the module does under a connection's lock.
    pub(super) fn settle_rings(&mut self, connection: usize, env: &mut Env) {
        let stream = self.streams.get_mut(&connection).unwrap();
        let control = self.control.as_mut().unwrap();
        let (link, size) = (stream.link, stream.flow.outbound.size());
        stream.flow.answer_offer(|offer| {
            let route = stream.route.as_mut();
            let way =
                route.and_then(|it| Some((it, control.learn_offer(offer.link, offer.rkey, link)?)));
            let Some((route, (rmb, key))) = way else {
                return false;
            };
            (route.1, stream.peer_rmb) = (key, Some(rmb));
            env.seen.note_if(offer.size > size, "a ring that grew");
            env.seen.note_if(offer.size < size, "a ring that shrank");
            true
        });
        let (Some(answer), Some(Spare::Offered(rmb))) = (stream.flow.take_answer(), stream.spare)
        else {
            return;
        };
        if answer == Answer::Refused {
            env.seen.note("a refused ring");
            stream.spare = None;
            return self.release_rmb(rmb, true, env);
        }
        env.seen.note_if(
            stream.flow.inbound.reads_former(),
            "unread bytes in a replaced ring",
        );
        let former = std::mem::replace(&mut stream.rmb, rmb);
        stream.spare = Some(Spare::Former(former));
        self.close_rmb(former);
    }

    /// Takes one step of the connection's job.
    pub(super) fn tend_ring(&mut self, connection: usize, env: &mut Env) {
        let stream = &self.streams[&connection];
        let (wanted, link) = (stream.flow.wanted_ring(), stream.link);
        let spare = match (stream.spare, wanted) {
            (None, Some(size)) => {
                let has_room = self.rmbs.iter().flatten().count() < 12 && !env.clock.one_in(10);
                let rmb = has_room.then(|| self.take_rmb(connection, env)).flatten();
                rmb.map(|rmb| Spare::Next { rmb, size })
            }
            (Some(Spare::Next { rmb, size }), _) => {
                let control = self.control.as_ref().unwrap();
                let standing = control.standing(rmb);
                if standing == Standing::Pending {
                    return;
                }
                let is_usable = standing == Standing::Usable && control.is_live(link);
                let rkey = control.key(rmb, link).filter(|_| is_usable);
                let link = control.facts(link).number;
                let flow = &mut self.streams.get_mut(&connection).unwrap().flow;
                let is_offered =
                    rkey.is_some_and(|rkey| flow.offer_ring(Offer { size, link, rkey }));
                if !is_offered {
                    self.release_rmb(rmb, true, env);
                }
                is_offered.then_some(Spare::Offered(rmb))
            }
            (Some(Spare::Former(rmb)), _) if !stream.flow.inbound.reads_former() => {
                self.streams.get_mut(&connection).unwrap().spare = None;
                return self.release_rmb(rmb, true, env);
            }
            _ => return,
        };
        let stream = self.streams.get_mut(&connection).unwrap();
        stream.spare = spare;
        if spare.is_none() {
            stream.flow.forgo_resizing();
        }
    }

    pub(super) fn review_rings(&mut self, env: &mut Env) {
        for connection in self.streams.keys().copied().collect::<Vec<_>>() {
            if self.streams[&connection].flow.needs_review()
                || self.streams[&connection].spare.is_some()
            {
                self.with_stream(connection, env, |stream, _, _| {
                    // A script's pauses are too short for a ring to go idle otherwise.
                    (0..4).for_each(|_| stream.flow.review_ring());
                });
            }
        }
    }
}
