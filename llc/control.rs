// SPDX-License-Identifier: GPL-2.0

//! One end of a link group. The flows are beside this file: adding a link, deleting one, and
//! announcing RMBs.
//!
//! Inputs only record what has happened. [`Control::advance`] then starts whatever is due, in an
//! order that settles every collision: flows about keys finish, links are deleted, a link is added,
//! and only then do new flows about keys begin.

mod adding;
mod announcing;
mod deleting;
mod joining;
mod wish;

use self::adding::Adding;
use self::announcing::Errands;
use self::wish::Wish;
use super::link::DeleteLink;
use super::links::{Links, State};
use super::own_keys::OwnKeys;
use super::peer_keys::PeerKeys;
use super::rkey::RMB_ADDRESS;
use super::watchdog::Verdict;
use super::{Body, Charter, Chore, Driver, Event, LinkEnd, LinkFacts, LinkId, Message, OwnRmb};
use super::{Loss, TICK_MS};
use super::{PeerRef, PeerRmb, PerLink, Phase, Pulse, Receipt, RemoteKey, Symmetry, SIZE};
use crate::clc::Reason;
use crate::wire::{Instant, Role};
use core::ops::DerefMut;

/// Where a connection writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// On this link, with this key.
    Use(LinkId, RemoteKey),
    /// Nowhere, until the next [`Chore::Reroute`].
    Wait,
    /// No link reaches the peer's RMB any more.
    Lost,
}

/// For a reply on a link in use, where both it and the request may queue behind data.
const REPLY_MS: u32 = 10_000;

/// The receipts that mean something. Any other names an RMB's errand.
const CONFIRMED: Receipt = Receipt(1);
const JOINED: Receipt = Receipt(2);

/// One end of a link group. `O` and `P` hold its tables, of [`super::MAX_RMBS`] rows each.
#[derive(Debug)]
pub struct Control<O, P> {
    charter: Charter,
    phase: Phase,
    /// Advances by ticks alone, so that a pause of this host is not held against the peer.
    now: Instant,
    links: Links,
    adding: Option<Adding>,
    wish: Wish,
    own: OwnKeys<O>,
    errands: Errands,
    peer: PeerKeys<P>,
    /// The RMB that a CONFIRM RKEY CONTINUATION would be about.
    last_announced: PeerRef,
    /// The peer writes version 2's counts with the low byte first, and reads ours so.
    peer_swaps: bool,
    must_reroute: bool,
}

impl<O, P> Control<O, P>
where
    O: DerefMut<Target = [OwnRmb]>,
    P: DerefMut<Target = [PeerRmb]>,
{
    /// A group whose first link, in [`LinkId::A`], has a queue pair that is yet to be connected.
    pub fn new(charter: Charter, ours: LinkEnd, own: O, peer: P) -> Self {
        let mut control = Control {
            charter,
            phase: Phase::Confirming,
            now: Instant::default(),
            links: Links::default(),
            adding: None,
            wish: Wish::default(),
            own: OwnKeys::new(own),
            errands: Errands::default(),
            peer: PeerKeys::new(peer),
            last_announced: PeerRef::default(),
            peer_swaps: false,
            must_reroute: false,
        };
        control.begin_first_link(ours);
        control
    }

    /// The first link is connected. The client's Confirm may have changed the `charter`.
    pub fn start(&mut self, charter: Charter, theirs: LinkEnd, driver: &mut impl Driver) {
        self.charter = charter;
        self.start_first_link(theirs);
        self.advance(driver);
    }

    /// Where the group is in its life.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// What the group runs on.
    pub fn charter(&self) -> &Charter {
        &self.charter
    }

    /// How well it would survive the loss of a port.
    pub fn symmetry(&self) -> Symmetry {
        self.links.symmetry()
    }

    /// Whether connections can use `link`.
    pub fn is_up(&self, link: LinkId) -> bool {
        self.links[link].state == State::Up
    }

    /// Whether `link` is up, or on its way there.
    pub fn is_live(&self, link: LinkId) -> bool {
        self.links[link].is_live()
    }

    /// The facts of the link that is, or was last, in this place.
    pub fn facts(&self, link: LinkId) -> &LinkFacts {
        &self.links[link].facts
    }

    /// The link for a server's next connection, where `load` counts those on a link.
    ///
    /// Links that share a port gain nothing from sharing the load.
    pub fn least_loaded(&self, load: impl Fn(LinkId) -> usize) -> Option<LinkId> {
        if self.symmetry() != Symmetry::Symmetric {
            return self.links.carrier();
        }
        let rank = |&id: &LinkId| (self.links[id].watchdog.is_suspect(), load(id));
        self.links.up().min_by_key(rank)
    }

    /// Takes in an RMB that a CLC message has named. `None` if the peer has too many.
    ///
    /// The first contact's must be learnt before [`Control::start`], since ADD LINK may follow at once.
    pub fn learn(&mut self, link: LinkId, key: RemoteKey) -> Option<PeerRef> {
        self.peer.learn(&[(link, key)])
    }

    /// Takes in an RMB that a connection's peer has offered by its key on the link with `number`, if
    /// the connection can write there on its own `link` at once.
    pub fn learn_offer(
        &mut self,
        number: u8,
        rkey: u32,
        link: LinkId,
    ) -> Option<(PeerRef, RemoteKey)> {
        let is_usable = |&named: &LinkId| self.is_up(named) && self.is_up(link);
        let named = self.links.numbered(number).filter(is_usable)?;
        let address = RMB_ADDRESS;
        let rmb = self.learn(named, RemoteKey { rkey, address })?;
        Some((rmb, self.peer.key(rmb, link)?))
    }

    /// Where to write to `rmb`, for a connection that has been using `link`.
    ///
    /// It moves only once both ends have stopped that link. Until then a write that is still on its
    /// way could land on newer bytes.
    pub fn way(&mut self, rmb: PeerRef, link: LinkId) -> Way {
        let Control { links, peer, .. } = self;
        if self.phase == Phase::Down || links[link].is_leaving() {
            return Way::Wait;
        }
        let found = core::iter::once(link)
            .chain(LinkId::ALL)
            .filter(|&id| links[id].state == State::Up)
            .find_map(|id| Some(Way::Use(id, peer.key(rmb, id)?)));
        let may_learn_more = links.those(|link| link.is_leaving()).next().is_some();
        found.unwrap_or(if may_learn_more { Way::Wait } else { Way::Lost })
    }

    /// The work that is due.
    pub fn chore(&self) -> Option<Chore> {
        if self.phase != Phase::Up {
            return None;
        }
        let stopping = self
            .links
            .those(|link| link.state == State::Stopping)
            .next();
        stopping
            .map(Chore::Close)
            .or(self.must_reroute.then_some(Chore::Reroute))
            .or_else(|| self.adding_chore())
    }

    /// [`Chore::Reroute`] is about to be done.
    pub fn rerouting(&mut self) {
        self.must_reroute = false;
    }

    /// A message has arrived on `link`, with the `tail` beyond its first bytes.
    pub fn receive(
        &mut self,
        link: LinkId,
        head: &[u8; SIZE],
        tail: &[u8],
        driver: &mut impl Driver,
    ) {
        let Some(Message { reply, body }) = Message::parse(head) else {
            return;
        };
        if self.phase == Phase::Confirming {
            self.hear_on_first_link(&body, driver);
        }
        match (body, reply) {
            _ if self.phase == Phase::Down => {}
            (Body::ConfirmLink(confirm), _) => {
                self.peer_swaps = Message::is_swapped(head);
                self.hear_confirm_link(link, &confirm, reply, driver);
            }
            (Body::DeleteLink(delete), _) => self.hear_delete_link(link, delete, reply, driver),
            _ if self.phase == Phase::Confirming => {}
            (Body::AddLink(add), _) => self.hear_add_link(link, &add, reply, tail, driver),
            (Body::AddLinkContinuation(keys), _) => self.hear_link_keys(link, &keys, reply, driver),
            (Body::RequestAddLink(_), _) => self.hear_link_request(reply),
            (Body::TestLink(_), false) => self.reply(link, body, driver),
            (Body::TestLink(_), true) => {}
            (Body::ConfirmRkey(new), false) => self.hear_confirm_rkey(link, new, driver),
            (Body::ConfirmRkeyContinuation(more), false) => self.hear_more_keys(link, more, driver),
            (Body::DeleteRkey(gone), false) => self.hear_delete_rkey(link, gone, tail, driver),
            (_, true) => self.hear_key_reply(link, &body, driver),
        }
        self.advance(driver);
    }

    /// The request that was given `receipt` has been carried out.
    pub fn delivered(&mut self, link: LinkId, receipt: Receipt, driver: &mut impl Driver) {
        match receipt {
            Receipt(0) => return,
            CONFIRMED | JOINED => self.join_step_done(link, receipt, driver),
            _ => self.errand_step_done(link, receipt),
        }
        self.advance(driver);
    }

    /// The link's queue pair has failed, or its port has gone.
    pub fn lose_link(&mut self, link: LinkId, loss: Loss, driver: &mut impl Driver) {
        self.give_up(link, loss, driver);
        self.advance(driver);
    }

    /// At least [`TICK_MS`] have passed.
    pub fn tick(&mut self, pulses: PerLink<Pulse>, driver: &mut impl Driver) {
        self.now = self.now.after(TICK_MS);
        for id in LinkId::ALL {
            if self.phase != Phase::Up || !self.is_up(id) {
                continue;
            }
            let is_last = self.links.up().count() == 1;
            let watchdog = &mut self.links[id].watchdog;
            match watchdog.tick(pulses[id], self.charter.test_link_ms, is_last) {
                Verdict::Wait => {}
                Verdict::Probe => self.request(id, Body::TestLink([0; 16]), driver),
                Verdict::Lost => self.give_up(id, Loss::Silence, driver),
            }
        }
        if let Some(link) = self.errands.overdue(self.now) {
            self.give_up(link, Loss::Silence, driver);
        }
        self.time_out_adding(driver);
        self.advance(driver);
    }

    /// Sends TEST LINK on every link now, so that those that the peer has lost are given up.
    pub fn test_links(&mut self, driver: &mut impl Driver) {
        for id in LinkId::ALL {
            if self.phase == Phase::Up && self.is_up(id) {
                self.links[id].watchdog.await_answer();
                self.request(id, Body::TestLink([0; 16]), driver);
            }
        }
    }

    /// Ends the group in good order. The caller knows, so there is no event.
    pub fn close(&mut self, driver: &mut impl Driver) {
        if self.phase == Phase::Up {
            self.say_goodbye(true, DeleteLink::ENDED_BY_PROGRAM, driver);
        }
        (self.phase, self.adding) = (Phase::Down, None);
    }

    fn advance(&mut self, driver: &mut impl Driver) {
        if self.phase == Phase::Up {
            self.continue_errands(driver);
            self.continue_deleting(driver);
        }
        if self.phase != Phase::Down {
            self.continue_adding(driver);
        }
        if self.phase == Phase::Up && !self.owes_farewell() && !self.is_adding() {
            self.begin_errands(driver);
        }
    }

    fn go_down(&mut self, reason: Reason, driver: &mut impl Driver) {
        (self.phase, self.adding) = (Phase::Down, None);
        driver.tell(Event::Down(reason));
    }

    fn is_server(&self) -> bool {
        self.charter.role == Role::Server
    }

    fn send(&self, link: LinkId, message: Message, receipt: Receipt, driver: &mut impl Driver) {
        if self.phase != Phase::Down && self.is_live(link) {
            driver.send(link, &message.encode(self.charter.version), receipt);
        }
    }

    fn request(&self, link: LinkId, body: Body, driver: &mut impl Driver) {
        let reply = false;
        self.send(link, Message { reply, body }, Receipt::default(), driver);
    }

    fn reply(&self, link: LinkId, body: Body, driver: &mut impl Driver) {
        let reply = true;
        self.send(link, Message { reply, body }, Receipt::default(), driver);
    }
}
