// SPDX-License-Identifier: GPL-2.0

//! A connected link joins the group: each end registers its RMBs on it, version 1 exchanges their
//! keys with ADD LINK CONTINUATION, and CONFIRM LINK goes both ways on the link itself.

use super::adding::{Adding, Stage};
use super::{Control, CONFIRMED, JOINED};
use crate::clc::Reason;
use crate::llc::link::{AddLinkKeys, ConfirmLink, NewKey};
use crate::llc::links::State;
use crate::llc::rkey::RMB_ADDRESS;
use crate::llc::{Body, Driver, Event, LinkEnd, LinkId, Message, OwnRmb, PeerRmb, Phase};
use crate::llc::{Loss, Receipt, RemoteKey, WINDOW};
use crate::wire::Version;
use core::ops::DerefMut;

const FIRST_NUMBER: u8 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Joining {
    /// The first RMB that is yet to be registered, and to be listed.
    to_register: usize,
    to_list: usize,
    registering: usize,
    /// A server has all the keys; a client has been asked to confirm.
    pub is_our_turn: bool,
    has_confirmed: bool,
}

impl<O, P> Control<O, P>
where
    O: DerefMut<Target = [OwnRmb]>,
    P: DerefMut<Target = [PeerRmb]>,
{
    pub(super) fn begin_first_link(&mut self, ours: LinkEnd) {
        self.begin_adding(LinkId::A, LinkId::A, FIRST_NUMBER, Stage::Unstarted);
        self.links[LinkId::A].facts.ours = ours;
    }

    pub(super) fn is_first_link_unstarted(&self) -> bool {
        self.adding.is_some_and(|it| it.stage == Stage::Unstarted)
    }

    pub(super) fn start_first_link(&mut self, theirs: LinkEnd) {
        if self.is_first_link_unstarted() {
            self.links[LinkId::A].facts.theirs = theirs;
            let is_our_turn = self.is_server();
            self.set_stage(Stage::Joining(Joining {
                is_our_turn,
                ..Joining::default()
            }));
        }
    }

    pub(super) fn begin_joining(&mut self, driver: &mut impl Driver) {
        let is_our_turn = self.is_server() && self.charter.version == Version::V2;
        let mut joining = Joining {
            is_our_turn,
            ..Joining::default()
        };
        if let Some(adding) = self.adding.filter(|_| self.is_server() && !is_our_turn) {
            self.list_keys(&adding, &mut joining, driver);
        }
        self.await_peer(Stage::Joining(joining));
    }

    fn joining(&self) -> Option<(Adding, Joining)> {
        match self.adding? {
            adding @ Adding {
                stage: Stage::Joining(joining),
                ..
            } => Some((adding, joining)),
            _ => None,
        }
    }

    /// Notes progress that leaves the peer's deadline as it is.
    fn store(&mut self, joining: Joining) {
        if let Some(adding) = &mut self.adding {
            adding.stage = Stage::Joining(joining);
        }
    }

    pub(super) fn continue_joining(&mut self, mut joining: Joining, driver: &mut impl Driver) {
        let Some(Adding { link, .. }) = self.adding else {
            return;
        };
        let room = WINDOW.saturating_sub(joining.registering);
        for (rmb, _) in self.own.shared(joining.to_register).take(room) {
            driver.register(link, rmb, JOINED);
            joining.to_register = rmb.saturating_add(1);
            joining.registering = joining.registering.saturating_add(1);
        }
        if joining.registering != 0 || !joining.is_our_turn || joining.has_confirmed {
            return self.store(joining);
        }
        joining.has_confirmed = true;
        self.await_peer(Stage::Joining(joining));
        let facts = self.facts(link);
        let body = Body::ConfirmLink(ConfirmLink {
            port: facts.ours.port,
            queue_pair: facts.ours.queue_pair,
            link: facts.number,
            uid: self.charter.id.wrapping_add(facts.number.into()),
            max_links: self.charter.max_links,
            max_connections: self.charter.max_connections,
            eye_catcher: false,
        });
        // Until the server has the first link's reply, it may still decline.
        let (reply, is_first) = (!self.is_server(), self.phase == Phase::Confirming);
        let receipt = if reply && is_first {
            CONFIRMED
        } else {
            Receipt::default()
        };
        self.send(link, Message { reply, body }, receipt, driver);
        if reply && !is_first {
            self.come_up(driver);
        }
    }

    pub(super) fn join_step_done(&mut self, link: LinkId, done: Receipt, driver: &mut impl Driver) {
        match self.joining().filter(|(adding, _)| adding.link == link) {
            Some((_, joining)) if done == JOINED => {
                let registering = joining.registering.saturating_sub(1);
                self.await_peer(Stage::Joining(Joining {
                    registering,
                    ..joining
                }));
            }
            Some(_) if self.phase == Phase::Confirming => self.come_up(driver),
            _ => {}
        }
    }

    /// Whatever a server sends after its CONFIRM LINK shows that it has had our reply.
    pub(super) fn hear_on_first_link(&mut self, body: &Body, driver: &mut impl Driver) {
        let has_replied = self.joining().is_some_and(|(_, it)| it.has_confirmed);
        let is_news = !matches!(body, Body::ConfirmLink(_) | Body::DeleteLink(_));
        if has_replied && is_news && !self.is_server() {
            self.come_up(driver);
        }
    }

    pub(super) fn hear_confirm_link(
        &mut self,
        link: LinkId,
        confirm: &ConfirmLink,
        reply: bool,
        driver: &mut impl Driver,
    ) {
        let is_expected = |(adding, joining): &(Adding, Joining)| {
            adding.link == link && reply == self.is_server() && reply == joining.has_confirmed
        };
        let Some((_, joining)) = self.joining().filter(is_expected) else {
            return;
        };
        if confirm.eye_catcher {
            return self.go_down(Reason::EYE_CATCHER, driver);
        }
        self.links[link].facts.peer_uid = confirm.uid;
        if reply {
            return self.come_up(driver);
        }
        if self.phase == Phase::Confirming {
            self.links[link].facts.number = confirm.link;
        }
        let is_our_turn = true;
        self.store(Joining {
            is_our_turn,
            ..joining
        });
    }

    fn come_up(&mut self, driver: &mut impl Driver) {
        let Some(adding) = self.adding.take() else {
            return;
        };
        let link = &mut self.links[adding.link];
        (link.state, link.was_up) = (State::Up, true);
        if self.phase == Phase::Confirming {
            self.phase = Phase::Up;
            driver.tell(Event::Up);
            if self.is_server() {
                self.wish.at_once();
            }
        }
        let replaced = self.links.up().find(|&link| !adding.needs(link));
        if let Some(replaced) = replaced.filter(|_| self.is_server()) {
            self.give_up(replaced, Loss::Replaced, driver);
        }
    }

    /// Our RMBs from `first` on, with their keys on the old link and on the new.
    pub(super) fn new_keys(
        &self,
        adding: &Adding,
        first: usize,
    ) -> impl Iterator<Item = (usize, NewKey)> + Clone + '_ {
        let (link, via) = (adding.link, adding.via);
        let mut shared = self.own.shared(first);
        // `filter_map` would give a symbol that is too long for objtool.
        core::iter::from_fn(move || loop {
            let (rmb, row) = shared.next()?;
            if let (Some(known_rkey), Some(rkey)) = (row.keys[via], row.keys[link]) {
                let key = NewKey {
                    known_rkey,
                    rkey,
                    address: RMB_ADDRESS,
                };
                return Some((rmb, key));
            }
        })
    }

    pub(super) fn learn_new_key(&mut self, link: LinkId, via: LinkId, new: &NewKey) {
        let (rkey, address) = (new.rkey, new.address);
        let key = RemoteKey { rkey, address };
        let known = core::iter::once((via, new.known_rkey));
        // With one link there was no notice, and its CLC message may have yet to be read.
        if self.peer.extend(known, &[(link, key)]).is_none() && self.charter.key_notices {
            let known = RemoteKey {
                rkey: new.known_rkey,
                address,
            };
            self.peer.learn(&[(via, known), (link, key)]);
        }
    }

    /// Sends the next two keys.
    fn list_keys(&self, adding: &Adding, joining: &mut Joining, driver: &mut impl Driver) {
        let unlisted = self.new_keys(adding, joining.to_list);
        let mut message = AddLinkKeys {
            link: self.facts(adding.link).number,
            remaining: u8::try_from(unlisted.clone().count()).unwrap_or(u8::MAX),
            keys: Default::default(),
        };
        for (place, (rmb, key)) in message.keys.iter_mut().zip(unlisted) {
            (*place, joining.to_list) = (key, rmb.saturating_add(1));
        }
        let (reply, body) = (!self.is_server(), Body::AddLinkContinuation(message));
        self.send(
            adding.via,
            Message { reply, body },
            Receipt::default(),
            driver,
        );
    }

    pub(super) fn hear_link_keys(
        &mut self,
        via: LinkId,
        theirs: &AddLinkKeys,
        reply: bool,
        driver: &mut impl Driver,
    ) {
        let is_expected = |(adding, joining): &(Adding, Joining)| {
            let is_ours = adding.via == via && self.facts(adding.link).number == theirs.link;
            is_ours && reply == self.is_server() && !joining.is_our_turn
        };
        let Some((adding, mut joining)) = self.joining().filter(is_expected) else {
            return;
        };
        for key in theirs.listed() {
            self.learn_new_key(adding.link, via, key);
        }
        let has_more = self.new_keys(&adding, joining.to_list).next().is_some();
        if !reply || has_more || theirs.has_more() {
            self.list_keys(&adding, &mut joining, driver);
        } else {
            joining.is_our_turn = true;
        }
        self.await_peer(Stage::Joining(joining));
    }
}
