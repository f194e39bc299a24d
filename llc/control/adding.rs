// SPDX-License-Identifier: GPL-2.0

//! ADD LINK: the two ends agree on a new link. It is then confirmed as the first one was.
//!
//! ```text
//! server                                        client
//!          <-- REQUEST ADD LINK (optional) --   Scout
//! Open     --- ADD LINK ------------------->    Open, Connect
//! Connect  <-- ADD LINK reply --------------
//! ```
//!
//! Version 2 has the RMBs' new keys in those two messages, and version 1 sends them afterwards.

use super::joining::Joining;
use super::{Control, REPLY_MS};
use crate::clc::Port;
use crate::llc::link::{AddLink, AddLinkTail, RequestAddLink};
use crate::llc::links::{Farewell, Link, State};
use crate::llc::{Body, Chore, Driver, LinkEnd, LinkFacts, LinkId, Message, OwnRmb, PeerRmb};
use crate::llc::{Phase, Receipt, Symmetry};
use crate::wire::{Gid, Instant, Version};
use core::ops::DerefMut;

/// How long a server waits for the new link to work. New RMBs wait too, so it is short.
const SERVER_WAIT_MS: u32 = 3000;
/// Linux's C server gives up after 5 s.
const CLIENT_WAIT_MS: u32 = 7000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The first link, until the handshake has connected it.
    Unstarted,
    /// A client that is asked while it announces an RMB finishes that first.
    Deferred,
    Open,
    Offered,
    Connect,
    Joining(Joining),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Adding {
    pub link: LinkId,
    /// The link that carries the flow. For the first link, itself.
    pub via: LinkId,
    pub stage: Stage,
    /// For the peer's next message.
    pub until: Option<Instant>,
    preferred: Option<Gid>,
}

impl Adding {
    pub fn needs(&self, link: LinkId) -> bool {
        link == self.link || link == self.via
    }
}

impl<O, P> Control<O, P>
where
    O: DerefMut<Target = [OwnRmb]>,
    P: DerefMut<Target = [PeerRmb]>,
{
    /// A port has come or gone, so a link may be possible that wasn't.
    pub fn ports_changed(&mut self, driver: &mut impl Driver) {
        self.wish.ports_changed();
        self.advance(driver);
    }

    /// [`Chore::Scout`] has found a `port`, or none.
    pub fn scouted(&mut self, port: Option<Port>, driver: &mut impl Driver) {
        self.wish.clear();
        if let (Some(port), Some(via)) = (port, self.links.carrier()) {
            let request = match self.charter.version {
                Version::V1 => Body::AddLink(AddLink::hint(port)),
                Version::V2 => Body::RequestAddLink(RequestAddLink::of(port.gid)),
            };
            self.request(via, request, driver);
            // Linux's C server drops it if it is busy. Version 1's has no refusal.
            self.wish.perhaps_again(false, self.now);
        }
        self.advance(driver);
    }

    /// [`Chore::Open`] has made our `end`, or failed. `buffer` takes the longest message.
    pub fn opened(&mut self, end: Option<LinkEnd>, buffer: &mut [u8], driver: &mut impl Driver) {
        if let Some(adding) = self.adding.filter(|it| it.stage == Stage::Open) {
            self.links[adding.link].facts.ours = end.unwrap_or_default();
            match (end, self.is_server()) {
                (None, _) => self.abandon_adding(driver),
                (Some(_), true) => {
                    self.wish.owes_answer = false;
                    self.send_add_link(&adding, buffer, driver);
                    self.await_peer(Stage::Offered);
                }
                (Some(_), false) => self.set_stage(Stage::Connect),
            }
        }
        self.advance(driver);
    }

    /// [`Chore::Connect`] is done, or has failed. `buffer` takes the longest message.
    pub fn connected(&mut self, works: bool, buffer: &mut [u8], driver: &mut impl Driver) {
        match self.adding.filter(|it| it.stage == Stage::Connect) {
            Some(adding) if works => {
                if !self.is_server() {
                    self.send_add_link(&adding, buffer, driver);
                }
                self.begin_joining(driver);
            }
            Some(_) => self.abandon_adding(driver),
            None => {}
        }
        self.advance(driver);
    }

    /// Whether the RMBs that the peer knows of must stay as they are.
    pub(super) fn is_adding(&self) -> bool {
        self.adding.is_some() || (self.is_server() && self.wants_link())
    }

    fn wants_link(&self) -> bool {
        self.wish.is_due(self.now) && self.links.those(Link::is_leaving).next().is_none()
    }

    fn could_use_link(&self) -> bool {
        self.charter.max_links > 1 && self.symmetry() != Symmetry::Symmetric
    }

    pub(super) fn adding_chore(&self) -> Option<Chore> {
        let Some(Adding {
            link,
            via,
            stage,
            preferred,
            ..
        }) = self.adding
        else {
            let beside = self.links.carrier()?;
            return (!self.is_server() && self.wants_link()).then_some(Chore::Scout { beside });
        };
        let peer_has_one_port = !self.is_server() && !self.links.differ(link, via).1;
        match stage {
            Stage::Open => Some(Chore::Open {
                link,
                beside: via,
                must_differ: self.links.up().count() > 1 || peer_has_one_port,
                preferred,
            }),
            Stage::Connect => {
                let theirs = self.links[link].facts.theirs;
                Some(Chore::Connect { link, theirs })
            }
            _ => None,
        }
    }

    pub(super) fn begin_adding(&mut self, link: LinkId, via: LinkId, number: u8, stage: Stage) {
        let ranks = self.links.0.iter().map(|link| link.age_rank);
        self.links[link] = Link {
            state: State::Joining,
            facts: LinkFacts {
                number,
                ..LinkFacts::default()
            },
            age_rank: ranks.max().unwrap_or(0).saturating_add(1),
            ..Link::default()
        };
        self.own.clear_link(link);
        self.peer.clear_link(link);
        self.wish.clear();
        let (until, preferred) = (None, None);
        self.adding = Some(Adding {
            link,
            via,
            stage,
            until,
            preferred,
        });
    }

    pub(super) fn set_stage(&mut self, stage: Stage) {
        if let Some(adding) = &mut self.adding {
            (adding.stage, adding.until) = (stage, None);
        }
    }

    /// The same, where it is the peer's turn. The handshake times the first link.
    pub(super) fn await_peer(&mut self, stage: Stage) {
        let wait_ms = match stage {
            _ if !self.is_server() => CLIENT_WAIT_MS,
            Stage::Joining(joining) if joining.is_our_turn => SERVER_WAIT_MS,
            _ => REPLY_MS,
        };
        let until = (self.phase == Phase::Up).then_some(self.now.after(wait_ms));
        if let Some(adding) = &mut self.adding {
            (adding.stage, adding.until) = (stage, until);
        }
    }

    pub(super) fn continue_adding(&mut self, driver: &mut impl Driver) {
        let is_quiet = self.errands.are_done() && !self.owes_farewell();
        // Until an abandoned link is closed, the owner may still report a chore that was for it.
        let is_closing = self
            .links
            .0
            .iter()
            .any(|link| link.state == State::Stopping);
        match self.adding.map(|adding| adding.stage) {
            Some(Stage::Deferred) if is_quiet && !is_closing => self.set_stage(Stage::Open),
            Some(Stage::Joining(joining)) => self.continue_joining(joining, driver),
            None if self.wants_link() && !self.could_use_link() => self.wish.clear(),
            None if self.wants_link() && self.is_server() && is_quiet => self.offer_link(),
            _ => {}
        }
        if self.wish.owes_answer && self.adding.is_none() && !self.wish.is_due(self.now) {
            self.wish.owes_answer = false;
            if let Some(via) = self.links.carrier() {
                self.reply(via, Body::RequestAddLink(RequestAddLink::default()), driver);
            }
        }
    }

    fn offer_link(&mut self) {
        let newest = self.links.0.iter().max_by_key(|link| link.age_rank);
        let last = newest.map_or(0, |link| link.facts.number);
        let number = (1..=4)
            .map(|step| last.wrapping_add(step))
            .find(|&number| number != 0 && self.links.numbered(number).is_none());
        match (self.links.vacancy(), self.links.carrier(), number) {
            (Some(link), Some(via), Some(number)) => {
                self.begin_adding(link, via, number, Stage::Open);
            }
            _ => self.wish.clear(),
        }
    }

    fn send_add_link(&self, adding: &Adding, buffer: &mut [u8], driver: &mut impl Driver) {
        let LinkFacts {
            number,
            mut ours,
            theirs,
            ..
        } = self.links[adding.link].facts;
        let reply = !self.is_server();
        if reply {
            ours.mtu = ours.mtu.min(theirs.mtu);
        }
        let body = Body::AddLink(AddLink {
            end: ours,
            link: number,
            rejected: false,
        });
        let message = Message { reply, body };
        if self.charter.version == Version::V1 {
            return self.send(adding.via, message, Receipt::default(), driver);
        }
        let in_use = self.links[adding.via].facts.theirs.port.gid;
        let spare = self.charter.other_port.filter(|gid| *gid != in_use);
        let tail = AddLinkTail {
            direct: self.charter.direct,
            client_port: if reply {
                ours.port.gid
            } else {
                spare.unwrap_or_default()
            },
        };
        let keys = self.new_keys(adding, 0).map(|(_, key)| key);
        let bytes = message.encode_long(buffer, |writer| tail.write(keys, self.peer_swaps, writer));
        driver.send(adding.via, bytes, Receipt::default());
    }

    pub(super) fn hear_link_request(&mut self, reply: bool) {
        match (self.is_server(), reply) {
            (true, false) => {
                self.wish.owes_answer = true;
                self.wish.at_once();
            }
            (false, true) => self.wish.clear(),
            _ => {}
        }
    }

    pub(super) fn hear_add_link(
        &mut self,
        via: LinkId,
        add: &AddLink,
        reply: bool,
        tail: &[u8],
        driver: &mut impl Driver,
    ) {
        match (self.is_server(), reply) {
            _ if !self.is_up(via) => {}
            (true, false) => self.wish.at_once(),
            (true, true) => self.hear_answer(via, add, tail, driver),
            (false, false) => self.hear_offer(via, add, tail, driver),
            (false, true) => {}
        }
    }

    fn hear_offer(&mut self, via: LinkId, add: &AddLink, tail: &[u8], driver: &mut impl Driver) {
        // The server has given up on any earlier offer.
        if let Some(earlier) = self.adding.take() {
            self.stop(earlier.link, Farewell::Nothing);
        }
        let is_taken = self
            .links
            .numbered(add.link)
            .is_some_and(|id| self.is_live(id));
        let is_sound = add.has_queue_pair() && add.link != 0 && !is_taken;
        let wanted = is_sound && self.charter.max_links > 1;
        let Some(link) = self.links.vacancy().filter(|_| wanted) else {
            if wanted {
                self.wish.at_once();
            }
            return self.reject(via, *add, driver);
        };
        self.begin_adding(link, via, add.link, Stage::Deferred);
        self.links[link].facts.theirs = add.end;
        let preferred = self.learn_tail(link, via, tail);
        if let Some(adding) = &mut self.adding {
            adding.preferred = preferred;
        }
    }

    fn reject(&self, via: LinkId, offer: AddLink, driver: &mut impl Driver) {
        let rejected = true;
        self.reply(via, Body::AddLink(AddLink { rejected, ..offer }), driver);
    }

    fn hear_answer(&mut self, via: LinkId, add: &AddLink, tail: &[u8], driver: &mut impl Driver) {
        let is_ours = |it: &Adding| it.via == via && self.links[it.link].facts.number == add.link;
        let Some(adding) = self.adding.filter(is_ours) else {
            return;
        };
        if add.rejected {
            self.adding = None;
            self.stop(adding.link, Farewell::Nothing);
            // Any port of the client's would have done, and with only one it won't ask.
            if self.links.differ(adding.link, via).0 && self.links.up().count() == 1 {
                self.wish.perhaps_again(true, self.now);
            }
        } else if adding.stage == Stage::Offered {
            self.links[adding.link].facts.theirs = add.end;
            let (here, there) = self.links.differ(adding.link, via);
            let is_better = (here && there) || self.links.up().count() == 1;
            if add.has_queue_pair() && is_better {
                self.learn_tail(adding.link, via, tail);
                self.set_stage(Stage::Connect);
            } else {
                self.abandon_adding(driver);
            }
        }
    }

    /// Takes in version 2's keys, and returns the client's port if one is named.
    fn learn_tail(&mut self, link: LinkId, via: LinkId, bytes: &[u8]) -> Option<Gid> {
        let (tail, keys) = AddLinkTail::read(bytes, self.peer_swaps)?;
        keys.for_each(|key| self.learn_new_key(link, via, &key));
        Some(tail.client_port)
    }

    pub(super) fn time_out_adding(&mut self, driver: &mut impl Driver) {
        let until = self.adding.and_then(|adding| adding.until);
        if until.is_some_and(|until| until <= self.now) {
            self.abandon_adding(driver);
        }
    }

    pub(super) fn abandon_adding(&mut self, driver: &mut impl Driver) {
        let Some(Adding {
            link, via, stage, ..
        }) = self.adding.take()
        else {
            return;
        };
        let (facts, is_server) = (self.links[link].facts, self.is_server());
        let farewell = match (stage, is_server) {
            (Stage::Open, true) => Farewell::Nothing,
            (Stage::Deferred | Stage::Open | Stage::Connect, false) => {
                let offer = AddLink {
                    end: facts.theirs,
                    link: facts.number,
                    rejected: false,
                };
                self.reject(via, offer, driver);
                Farewell::Nothing
            }
            _ => Farewell::Request,
        };
        self.stop(link, farewell);
        let should_work =
            self.links.differ(link, via) == (true, true) || self.wish.has_worked(&facts);
        match stage {
            Stage::Deferred | Stage::Open => self.wish.perhaps_again(is_server, self.now),
            _ if should_work => self.wish.again(is_server, self.now),
            // Ports on different cables can't share one at the other end, and never will. But while
            // Linux's C server tries that, it misses a port's return.
            Stage::Joining(_) if is_server => {}
            Stage::Joining(_) => self.wish.once_more(self.now),
            _ => self.wish.perhaps_again(is_server, self.now),
        }
    }
}
