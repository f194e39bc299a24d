// SPDX-License-Identifier: GPL-2.0

//! CONFIRM RKEY and DELETE RKEY, ours and the peer's.
//!
//! An RMB is registered on every link, and then announced. In plain SMC one message at a time
//! awaits its reply. As a notice it gets none, and the RMB can be used at once: the CLC message has
//! the key for the connection's link, and the others are needed only after a DELETE LINK, which
//! follows the notice.

use super::{Control, REPLY_MS};
use crate::llc::own_keys::State;
use crate::llc::rkey::{ConfirmRkey, DeleteRkey, LinkKey, MoreRkeys, RMB_ADDRESS};
use crate::llc::{Body, Driver, Event, LinkId, Message, OwnRmb, PeerRmb, PerLink, Phase};
use crate::llc::{Receipt, RemoteKey, Standing, WINDOW};
use crate::wire::{Instant, List, Version};
use core::ops::DerefMut;

const FIRST_RECEIPT: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// On these links.
    Registering(PerLink<bool>),
    Unsent,
    Sent {
        link: LinkId,
        until: Instant,
    },
}

/// An RMB that is being announced or withdrawn.
#[derive(Clone, Copy, Debug)]
struct Errand {
    rmb: usize,
    withdrawing: bool,
    step: Step,
}

#[derive(Debug, Default)]
pub(super) struct Errands {
    places: [Option<Errand>; WINDOW],
    /// Some RMB may be waiting for a place.
    backlog: bool,
}

impl Errands {
    fn iter(&self) -> impl Iterator<Item = (usize, Errand)> + '_ {
        let places = self.places.iter().enumerate();
        places.filter_map(|(place, errand)| Some((place, (*errand)?)))
    }

    fn set(&mut self, place: usize, errand: Option<Errand>) {
        if let Some(place) = self.places.get_mut(place) {
            *place = errand;
        }
    }

    fn sent(&self) -> impl Iterator<Item = (usize, Errand, LinkId, Instant)> + '_ {
        self.iter().filter_map(|(place, errand)| match errand.step {
            Step::Sent { link, until } => Some((place, errand, link, until)),
            _ => None,
        })
    }

    pub fn are_done(&self) -> bool {
        self.iter().next().is_none()
    }

    /// A link that owes a reply for too long, and so is of no use.
    pub fn overdue(&self, now: Instant) -> Option<LinkId> {
        self.sent()
            .find_map(|(_, _, link, until)| (until <= now).then_some(link))
    }

    /// What was sent on `lost` will be sent again.
    pub fn lose_link(&mut self, lost: LinkId) {
        for errand in self.places.iter_mut().flatten() {
            match &mut errand.step {
                Step::Registering(links) => links[lost] = false,
                Step::Sent { link, .. } if *link == lost => errand.step = Step::Unsent,
                _ => {}
            }
        }
    }
}

fn receipt(place: usize) -> Receipt {
    Receipt(FIRST_RECEIPT.wrapping_add(place as u32))
}

impl<O, P> Control<O, P>
where
    O: DerefMut<Target = [OwnRmb]>,
    P: DerefMut<Target = [PeerRmb]>,
{
    /// A new RMB, with a key for each link that has a queue pair. The first contact's CLC messages
    /// announce the first.
    pub fn add_rmb(&mut self, rmb: usize, keys: PerLink<Option<u32>>, driver: &mut impl Driver) {
        for link in LinkId::ALL {
            self.own.set_key(rmb, link, keys[link]);
        }
        if self.is_first_link_unstarted() {
            return self.own.set_state(rmb, State::Shared);
        }
        self.own.set_state(rmb, State::New);
        self.errands.backlog = true;
        self.advance(driver);
    }

    /// An RMB's key on the link that is being opened.
    pub fn set_key(&mut self, rmb: usize, link: LinkId, rkey: u32) {
        self.own.set_key(rmb, link, Some(rkey));
    }

    /// An RMB's key on `link`.
    pub fn key(&self, rmb: usize, link: LinkId) -> Option<u32> {
        self.own.get(rmb).keys[link]
    }

    /// What may be done with an RMB.
    pub fn standing(&self, rmb: usize) -> Standing {
        self.own.standing(rmb)
    }

    /// An RMB is no longer wanted. Call this from time to time, until it is [`Standing::Gone`].
    pub fn retire_rmb(&mut self, rmb: usize, driver: &mut impl Driver) {
        match self.own.get(rmb).state {
            State::New | State::Refused => self.own.set_state(rmb, State::Absent),
            State::Shared => {
                self.own.set_state(rmb, State::Stale);
                self.errands.backlog = true;
                self.advance(driver);
            }
            _ => {}
        }
    }

    pub(super) fn begin_errands(&mut self, driver: &mut impl Driver) {
        while self.errands.backlog {
            let Some(place) = self.errands.places.iter().position(Option::is_none) else {
                break;
            };
            // A connection waits for a new RMB, and nobody for a stale one.
            let find = |state| {
                let is_idle = |rmb| self.errands.iter().all(|(_, errand)| errand.rmb != rmb);
                let mut rows = self.own.from(0);
                rows.find_map(|(rmb, row)| (row.state == state && is_idle(rmb)).then_some(rmb))
            };
            let errand = match find(State::New) {
                Some(rmb) => self.begin_announcing(rmb, place, driver),
                None => match find(State::Stale) {
                    Some(rmb) => self.begin_withdrawing(rmb),
                    None => {
                        self.errands.backlog = false;
                        break;
                    }
                },
            };
            self.errands.set(place, Some(errand));
        }
        self.continue_errands(driver);
    }

    fn begin_announcing(&mut self, rmb: usize, place: usize, driver: &mut impl Driver) -> Errand {
        self.own.set_state(rmb, State::Announcing);
        let mut links = PerLink::default();
        for link in self.links.up() {
            links[link] = true;
            driver.register(link, rmb, receipt(place));
        }
        Errand {
            rmb,
            withdrawing: false,
            step: Step::Registering(links),
        }
    }

    fn begin_withdrawing(&mut self, rmb: usize) -> Errand {
        self.own.set_state(rmb, State::Withdrawing);
        Errand {
            rmb,
            withdrawing: true,
            step: Step::Unsent,
        }
    }

    pub(super) fn continue_errands(&mut self, driver: &mut impl Driver) {
        let notices = self.charter.key_notices;
        for place in 0..WINDOW {
            let Some(&Some(mut errand)) = self.errands.places.get(place) else {
                continue;
            };
            if errand.step == Step::Registering(PerLink::default()) {
                errand.step = Step::Unsent;
                if notices {
                    self.settle(errand.rmb, State::Shared, driver);
                }
            }
            let may_send = notices || self.errands.sent().next().is_none();
            let left = match self.links.carrier() {
                Some(link) if errand.step == Step::Unsent && may_send => {
                    self.send_errand(link, place, errand, driver)
                }
                _ => Some(errand),
            };
            self.errands.set(place, left);
        }
    }

    /// Returns what is left of it.
    fn send_errand(
        &self,
        link: LinkId,
        place: usize,
        errand: Errand,
        driver: &mut impl Driver,
    ) -> Option<Errand> {
        let (notices, keys) = (self.charter.key_notices, self.own.get(errand.rmb).keys);
        let rkey = keys[link].unwrap_or_default();
        let body = if errand.withdrawing {
            Body::DeleteRkey(DeleteRkey::of(rkey))
        } else {
            // The peer may know the RMB only by its key on a link that has just been lost.
            let mut others = List::default();
            let known = self
                .links
                .those(|it| it.was_up && (it.is_live() || it.is_leaving()));
            for other in known.filter(|&other| other != link) {
                if let Some(rkey) = keys[other] {
                    let (link, address) = (self.links[other].facts.number, RMB_ADDRESS);
                    others.push(LinkKey {
                        link,
                        rkey,
                        address,
                    });
                }
            }
            if notices && others.is_empty() {
                return None;
            }
            Body::ConfirmRkey(ConfirmRkey {
                rkey,
                address: RMB_ADDRESS,
                other_links: others.len() as u8,
                others,
                refused: false,
            })
        };
        let receipt = if notices {
            receipt(place)
        } else {
            Receipt::default()
        };
        self.send(link, Message { reply: false, body }, receipt, driver);
        let until = self.now.after(REPLY_MS);
        let step = Step::Sent { link, until };
        Some(Errand { step, ..errand })
    }

    fn settle(&mut self, rmb: usize, state: State, driver: &mut impl Driver) {
        self.own.set_state(rmb, state);
        driver.tell(Event::Announced { rmb });
    }

    fn finish_errand(&mut self, place: usize, errand: Errand) {
        self.errands.set(place, None);
        match self.own.get(errand.rmb).state {
            State::Withdrawing => self.own.set_state(errand.rmb, State::Absent),
            State::Stale => self.errands.backlog = true,
            _ => {}
        }
    }

    pub(super) fn errand_step_done(&mut self, link: LinkId, done: Receipt) {
        let found = self
            .errands
            .iter()
            .find(|(place, _)| receipt(*place) == done);
        // A lost link's last completions may be about an errand whose place has passed on.
        let Some((place, mut errand)) = found.filter(|_| self.is_up(link)) else {
            return;
        };
        match &mut errand.step {
            Step::Registering(links) => {
                links[link] = false;
                self.errands.set(place, Some(errand));
            }
            Step::Sent { link: sent_on, .. } if *sent_on == link => {
                self.finish_errand(place, errand);
            }
            _ => {}
        }
    }

    pub(super) fn hear_key_reply(&mut self, via: LinkId, reply: &Body, driver: &mut impl Driver) {
        let awaited = self.errands.sent().find(|&(_, _, link, _)| link == via);
        let Some((place, errand, ..)) = awaited.filter(|_| !self.charter.key_notices) else {
            return;
        };
        match reply {
            Body::ConfirmRkey(it) if !errand.withdrawing => {
                if self.key(errand.rmb, via) != Some(it.rkey) {
                    return;
                }
                let state = if it.refused {
                    State::Refused
                } else {
                    State::Shared
                };
                self.settle(errand.rmb, state, driver);
            }
            // The reply need not repeat the key, and one that the peer never knew is gone too.
            Body::DeleteRkey(_) if errand.withdrawing => {}
            _ => return,
        }
        self.finish_errand(place, errand);
    }

    fn answer(&self, link: LinkId, body: Body, driver: &mut impl Driver) {
        if !self.charter.key_notices && self.phase == Phase::Up {
            self.reply(link, body, driver);
        }
    }

    fn placed(&self, key: &LinkKey) -> Option<(LinkId, RemoteKey)> {
        let (rkey, address) = (key.rkey, key.address);
        Some((self.links.numbered(key.link)?, RemoteKey { rkey, address }))
    }

    pub(super) fn hear_confirm_rkey(
        &mut self,
        via: LinkId,
        new: ConfirmRkey,
        driver: &mut impl Driver,
    ) {
        let (rkey, address) = (new.rkey, new.address);
        let mut keys = List::<_, 3>::default();
        for other in new.others.iter().filter_map(|key| self.placed(key)) {
            keys.push(other);
        }
        keys.push((via, RemoteKey { rkey, address }));
        let learnt = self.peer.learn(&keys);
        self.last_announced = learnt.unwrap_or_default();
        let refused = learnt.is_none();
        self.answer(
            via,
            Body::ConfirmRkey(ConfirmRkey { refused, ..new }),
            driver,
        );
    }

    pub(super) fn hear_more_keys(
        &mut self,
        via: LinkId,
        more: MoreRkeys,
        driver: &mut impl Driver,
    ) {
        for key in more.keys.iter() {
            if let Some((link, key)) = self.placed(key) {
                self.peer.set(self.last_announced, link, key);
            }
        }
        self.answer(via, Body::ConfirmRkeyContinuation(more), driver);
    }

    pub(super) fn hear_delete_rkey(
        &mut self,
        via: LinkId,
        gone: DeleteRkey,
        tail: &[u8],
        driver: &mut impl Driver,
    ) {
        let mut unknown = 0u8;
        for (position, rkey) in gone.all(tail).enumerate() {
            if !self.peer.forget(via, rkey) {
                unknown = match self.charter.version {
                    Version::V1 => unknown | 0x80u8.checked_shr(position as u32).unwrap_or(0),
                    Version::V2 => unknown.saturating_add(1),
                };
            }
        }
        // The reply has no tail.
        let count = gone.rkeys.len() as u8;
        let reply = DeleteRkey {
            count,
            unknown,
            ..gone
        };
        self.answer(via, Body::DeleteRkey(reply), driver);
    }
}
