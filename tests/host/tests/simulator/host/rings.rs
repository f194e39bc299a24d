// SPDX-License-Identifier: GPL-2.0

//! Elastic rings: a stream's second RMB, from its offer until the old one is given back.

use super::rmbs::RING;
use super::Host;
use crate::world::Env;
use smc_protocol::cdc::{Answer, Offer, Sizes};
use smc_protocol::llc::RkeyState;

pub const SIZES: Sizes = Sizes {
    least: RING / 4,
    usual: RING / 2,
    most: RING * 2,
};

#[derive(Clone, Copy, Debug)]
pub enum ResizeRmbe {
    Next { rmb: usize, size: u32 },
    Offered(usize),
    Old(usize),
}

impl ResizeRmbe {
    pub fn rmb(self) -> usize {
        let (ResizeRmbe::Next { rmb, .. } | ResizeRmbe::Offered(rmb) | ResizeRmbe::Old(rmb)) = self;
        rmb
    }
}

impl Host {
    /// Handles offers and answers at once, as the module does under a connection's lock.
    pub(super) fn answer_ring_offer(&mut self, connection: usize, env: &mut Env) {
        let stream = self.streams.get_mut(&connection).unwrap();
        let control = self.control.as_mut().unwrap();
        let (link, size) = (stream.link, stream.flow.outbound.size());
        stream.flow.answer_offer(|offer| {
            let route = stream.route.as_mut();
            let tx_path = route.and_then(|it| {
                Some((
                    it,
                    control.add_offered_rtoken(offer.link, offer.rkey, link)?,
                ))
            });
            let Some((route, (rmb, key))) = tx_path else {
                return false;
            };
            (route.1, stream.peer_rmb) = (key, Some(rmb));
            env.seen.note_if(offer.size > size, "a ring that grew");
            env.seen.note_if(offer.size < size, "a ring that shrank");
            true
        });
        let (Some(answer), Some(ResizeRmbe::Offered(rmb))) =
            (stream.flow.take_answer(), stream.spare)
        else {
            return;
        };
        if answer == Answer::Refused {
            env.seen.note("a refused ring");
            stream.spare = None;
            return self.release_rmb(rmb, true, env);
        }
        env.seen.note_if(
            stream.flow.inbound.reads_old_ring(),
            "unread bytes in a replaced ring",
        );
        let old = std::mem::replace(&mut stream.rmb, rmb);
        stream.spare = Some(ResizeRmbe::Old(old));
        self.close_rmb(old);
    }

    /// Takes one step of the connection's work item.
    pub(super) fn resize_step(&mut self, connection: usize, env: &mut Env) {
        let stream = &self.streams[&connection];
        let (wanted, link) = (stream.flow.wanted_ring(), stream.link);
        let spare = match (stream.spare, wanted) {
            (None, Some(size)) => {
                let has_room = self.rmbs.iter().flatten().count() < 12 && !env.clock.one_in(10);
                let rmb = has_room.then(|| self.take_rmb(connection, env)).flatten();
                rmb.map(|rmb| ResizeRmbe::Next { rmb, size })
            }
            (Some(ResizeRmbe::Next { rmb, size }), _) => {
                let control = self.control.as_ref().unwrap();
                let rkey_state = control.rkey_state(rmb);
                if rkey_state == RkeyState::Pending {
                    return;
                }
                let is_usable = rkey_state == RkeyState::Usable && control.is_live(link);
                let rkey = control.key(rmb, link).filter(|_| is_usable);
                let link = control.attrs(link).number;
                let flow = &mut self.streams.get_mut(&connection).unwrap().flow;
                let is_offered =
                    rkey.is_some_and(|rkey| flow.offer_ring(Offer { size, link, rkey }));
                if !is_offered {
                    self.release_rmb(rmb, true, env);
                }
                is_offered.then_some(ResizeRmbe::Offered(rmb))
            }
            (Some(ResizeRmbe::Old(rmb)), _) if !stream.flow.inbound.reads_old_ring() => {
                self.streams.get_mut(&connection).unwrap().spare = None;
                return self.release_rmb(rmb, true, env);
            }
            _ => return,
        };
        let stream = self.streams.get_mut(&connection).unwrap();
        stream.spare = spare;
        if spare.is_none() {
            stream.flow.back_off_resizing();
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
