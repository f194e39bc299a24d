// SPDX-License-Identifier: GPL-2.0

//! One end of a link group. Each LLC flow has a submodule.
//!
//! Inputs only record what has happened. [`Control::advance`] then starts whatever is due, in an
//! order that resolves every collision (RFC 7609, section 3.5.5.3): running rkey flows finish,
//! links are deleted, a link is added, and only then do new rkey flows begin.

mod add_link;
mod backoff;
mod confirm_link;
mod delete_link;
mod peer_rkeys;
mod rkey_flows;
mod rtoken_exchange;

use self::add_link::AddLinkFlow;
use self::backoff::AddLinkBackoff;
use self::rkey_flows::RkeyFlows;
use super::link::DeleteLink;
use super::links::{Links, State};
use super::local_rkeys::LocalRkeys;
use super::rkey::RMB_ADDRESS;
use super::rtokens::RtokenTable;
use super::watchdog::Verdict;
use super::{
    Body, DeferredWork, Driver, Event, GroupConfig, LinkAttrs, LinkEnd, LinkId, LocalRmbRow,
    Message,
};
use super::{LinkActivity, PeerRmbId, PeerRmbRow, PerLink, Phase, Rtoken, SendTag, Symmetry, SIZE};
use super::{LinkDownReason, TICK_MS};
use crate::clc::Reason;
use crate::wire::{Instant, Role};
use core::ops::DerefMut;

/// The link and the rtoken with which a connection writes to the peer's RMB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TxPath {
    /// The connection writes on this link, with this rtoken.
    Use(LinkId, Rtoken),
    /// The connection must not write until the next [`DeferredWork::Reroute`].
    Wait,
    /// No link reaches the peer's RMB any more.
    Lost,
}

/// The timeout for a reply on a link in use, where both request and reply may queue behind data.
const REPLY_MS: u32 = 10_000;

/// Tags a client's reply to the first CONFIRM LINK.
///
/// Tag 0 means that the completion doesn't matter. Any tag without a constant here belongs to an
/// rkey flow.
const FIRST_REPLY_SENT: SendTag = SendTag(1);
/// Tags the registration of an RMB on a new link.
const RMB_REGISTERED: SendTag = SendTag(2);

/// One end of a link group.
///
/// `O` holds the table of our RMBs and `P` that of the peer's, with [`super::MAX_RMBS`] rows each.
#[derive(Debug)]
pub struct Control<O, P> {
    config: GroupConfig,
    phase: Phase,
    /// The time, which only ticks advance, so that a pause of this host causes no timeout.
    now: Instant,
    links: Links,
    /// The flow that is adding a link, which includes the first link.
    add_flow: Option<AddLinkFlow>,
    backoff: AddLinkBackoff,
    local: LocalRkeys<O>,
    rkey_flows: RkeyFlows,
    rtokens: RtokenTable<P>,
    /// The peer's RMB that a CONFIRM RKEY CONTINUATION would refer to.
    last_confirmed: PeerRmbId,
    /// The peer writes and reads version 2's counts with the low byte first.
    peer_swaps: bool,
    /// A link has been freed since the last [`DeferredWork::Reroute`].
    must_reroute: bool,
}

impl<O, P> Control<O, P>
where
    O: DerefMut<Target = [LocalRmbRow]>,
    P: DerefMut<Target = [PeerRmbRow]>,
{
    /// Creates a group whose first link, in [`LinkId::A`], has a queue pair that is yet to be
    /// connected.
    pub fn new(config: GroupConfig, ours: LinkEnd, local: O, rtokens: P) -> Self {
        let mut control = Control {
            config,
            phase: Phase::Confirming,
            now: Instant::default(),
            links: Links::default(),
            add_flow: None,
            backoff: AddLinkBackoff::default(),
            local: LocalRkeys::new(local),
            rkey_flows: RkeyFlows::default(),
            rtokens: RtokenTable::new(rtokens),
            last_confirmed: PeerRmbId::default(),
            peer_swaps: false,
            must_reroute: false,
        };
        control.begin_first_link(ours);
        control
    }

    /// Starts to confirm the first link, which is now connected. The client's Confirm may have
    /// changed the `config`.
    pub fn start(&mut self, config: GroupConfig, theirs: LinkEnd, driver: &mut impl Driver) {
        self.config = config;
        self.start_first_link(theirs);
        self.advance(driver);
    }

    /// Returns the group's state.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Returns the group's settings.
    pub fn config(&self) -> &GroupConfig {
        &self.config
    }

    /// Returns how well the group would survive the loss of a port.
    pub fn symmetry(&self) -> Symmetry {
        self.links.symmetry()
    }

    /// Whether connections can use `link`.
    pub fn is_up(&self, link: LinkId) -> bool {
        self.links[link].state == State::Up
    }

    /// Whether `link` is up or being activated.
    pub fn is_live(&self, link: LinkId) -> bool {
        self.links[link].is_live()
    }

    /// Returns the attributes of the link that is, or was last, in this slot.
    pub fn attrs(&self, link: LinkId) -> &LinkAttrs {
        &self.links[link].attrs
    }

    /// Picks the link for a server's next connection. `load` counts the connections on a link.
    ///
    /// Links that share a port gain nothing from sharing the load.
    pub fn least_loaded(&self, load: impl Fn(LinkId) -> usize) -> Option<LinkId> {
        if self.symmetry() != Symmetry::Symmetric {
            return self.links.llc_link();
        }
        let rank = |&id: &LinkId| (self.links[id].watchdog.is_suspect(), load(id));
        self.links.up().min_by_key(rank)
    }

    /// Stores the rtoken of an RMB that a CLC message has named. Returns `None` if the peer has too
    /// many RMBs.
    ///
    /// The first contact's rtoken must be stored before [`Control::start`], since ADD LINK may
    /// follow at once.
    pub fn add_rtoken(&mut self, link: LinkId, key: Rtoken) -> Option<PeerRmbId> {
        self.rtokens.add_rtoken(&[(link, key)])
    }

    /// Stores the rtoken of an RMB that the peer has offered as an elastic ring, by its `rkey` on
    /// the link with `number`.
    ///
    /// Returns the RMB and its rtoken on `link`, if the connection can write to it there at once.
    pub fn add_offered_rtoken(
        &mut self,
        number: u8,
        rkey: u32,
        link: LinkId,
    ) -> Option<(PeerRmbId, Rtoken)> {
        let is_usable = |&named: &LinkId| self.is_up(named) && self.is_up(link);
        let named = self.links.by_number(number).filter(is_usable)?;
        let address = RMB_ADDRESS;
        let rmb = self.add_rtoken(named, Rtoken { rkey, address })?;
        Some((rmb, self.rtokens.key(rmb, link)?))
    }

    /// Returns how a connection that has been using `link` writes to `rmb`.
    ///
    /// A connection moves to another link (RFC 7609, section 4.6) only once both ends have stopped
    /// the old one. Until then a write that is still in flight could overwrite newer bytes.
    pub fn tx_path(&mut self, rmb: PeerRmbId, link: LinkId) -> TxPath {
        let Control { links, rtokens, .. } = self;
        if self.phase == Phase::Down || links[link].is_leaving() {
            return TxPath::Wait;
        }
        let found = core::iter::once(link)
            .chain(LinkId::ALL)
            .filter(|&id| links[id].state == State::Up)
            .find_map(|id| Some(TxPath::Use(id, rtokens.key(rmb, id)?)));
        let may_learn_more = links.matching(|link| link.is_leaving()).next().is_some();
        found.unwrap_or(if may_learn_more {
            TxPath::Wait
        } else {
            TxPath::Lost
        })
    }

    /// Returns the most urgent work that is due.
    pub fn deferred_work(&self) -> Option<DeferredWork> {
        if self.phase != Phase::Up {
            return None;
        }
        let stopping = self
            .links
            .matching(|link| link.state == State::Stopping)
            .next();
        stopping
            .map(DeferredWork::Close)
            .or(self.must_reroute.then_some(DeferredWork::Reroute))
            .or_else(|| self.add_link_work())
    }

    /// Records that the owner is about to do [`DeferredWork::Reroute`].
    pub fn begin_reroute(&mut self) {
        self.must_reroute = false;
    }

    /// Handles a message that has arrived on `link`. `tail` has its bytes beyond [`SIZE`].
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
            self.on_first_link_message(&body, driver);
        }
        match (body, reply) {
            _ if self.phase == Phase::Down => {}
            (Body::ConfirmLink(confirm), _) => {
                self.peer_swaps = Message::is_swapped(head);
                self.on_confirm_link(link, &confirm, reply, driver);
            }
            (Body::DeleteLink(delete), _) => self.on_delete_link(link, delete, reply, driver),
            _ if self.phase == Phase::Confirming => {}
            (Body::AddLink(add), _) => self.on_add_link(link, &add, reply, tail, driver),
            (Body::AddLinkContinuation(keys), _) => {
                self.on_add_link_continuation(link, &keys, reply, driver)
            }
            (Body::RequestAddLink(_), _) => self.on_request_add_link(reply),
            (Body::TestLink(_), false) => self.reply(link, body, driver),
            (Body::TestLink(_), true) => {}
            (Body::ConfirmRkey(new), false) => self.on_confirm_rkey(link, new, driver),
            (Body::ConfirmRkeyContinuation(more), false) => {
                self.on_confirm_rkey_continuation(link, more, driver)
            }
            (Body::DeleteRkey(gone), false) => self.on_delete_rkey(link, gone, tail, driver),
            (_, true) => self.on_rkey_reply(link, &body, driver),
        }
        self.advance(driver);
    }

    /// Handles the completion of the work request that was given `tag`.
    pub fn delivered(&mut self, link: LinkId, tag: SendTag, driver: &mut impl Driver) {
        match tag {
            SendTag(0) => return,
            FIRST_REPLY_SENT | RMB_REGISTERED => self.on_confirm_link_completion(link, tag, driver),
            _ => self.on_rkey_completion(link, tag),
        }
        self.advance(driver);
    }

    /// Takes down a link whose queue pair has failed, or whose port has gone.
    pub fn link_down(&mut self, link: LinkId, loss: LinkDownReason, driver: &mut impl Driver) {
        self.take_link_down(link, loss, driver);
        self.advance(driver);
    }

    /// Runs the timers. The owner calls this whenever at least [`TICK_MS`] have passed.
    pub fn tick(&mut self, activity: PerLink<LinkActivity>, driver: &mut impl Driver) {
        self.now = self.now.after(TICK_MS);
        self.tick_watchdogs(activity, driver);
        if let Some(link) = self.rkey_flows.overdue(self.now) {
            self.take_link_down(link, LinkDownReason::Silence, driver);
        }
        self.time_out_add_link(driver);
        self.advance(driver);
    }

    /// Probes each link that has been idle, and takes down each that has stopped working.
    fn tick_watchdogs(&mut self, activity: PerLink<LinkActivity>, driver: &mut impl Driver) {
        for id in LinkId::ALL {
            if self.phase != Phase::Up || !self.is_up(id) {
                continue;
            }
            let is_last = self.links.up().count() == 1;
            let watchdog = &mut self.links[id].watchdog;
            match watchdog.tick(activity[id], self.config.test_link_ms, is_last) {
                Verdict::Wait => {}
                Verdict::Probe => self.request(id, Body::TestLink([0; 16]), driver),
                Verdict::Lost => self.take_link_down(id, LinkDownReason::Silence, driver),
            }
        }
    }

    /// Sends TEST LINK on every link now, so that links that the peer has lost are taken down.
    pub fn test_links(&mut self, driver: &mut impl Driver) {
        for id in LinkId::ALL {
            if self.phase == Phase::Up && self.is_up(id) {
                self.links[id].watchdog.await_reply();
                self.request(id, Body::TestLink([0; 16]), driver);
            }
        }
    }

    /// Ends the group in good order (RFC 7609, section 3.5.4). No [`Event::Down`] follows, since
    /// the caller knows.
    pub fn close(&mut self, driver: &mut impl Driver) {
        if self.phase == Phase::Up {
            self.send_delete_all(true, DeleteLink::ENDED_BY_PROGRAM, driver);
        }
        self.phase = Phase::Down;
        self.add_flow = None;
    }

    /// Continues or starts every flow that can make progress. Each input ends with this call.
    fn advance(&mut self, driver: &mut impl Driver) {
        if self.phase == Phase::Up {
            self.continue_rkey_flows(driver);
            self.continue_delete_link(driver);
        }
        if self.phase != Phase::Down {
            self.continue_add_link(driver);
        }
        if self.phase == Phase::Up && !self.owes_delete_link() && !self.is_adding_link() {
            self.begin_rkey_flows(driver);
        }
    }

    /// Ends the group at once, and reports that to the owner.
    fn terminate(&mut self, reason: Reason, driver: &mut impl Driver) {
        self.phase = Phase::Down;
        self.add_flow = None;
        driver.notify(Event::Down(reason));
    }

    fn is_server(&self) -> bool {
        self.config.role == Role::Server
    }

    fn send(&self, link: LinkId, message: Message, tag: SendTag, driver: &mut impl Driver) {
        if self.phase != Phase::Down && self.is_live(link) {
            driver.send(link, &message.encode(self.config.version), tag);
        }
    }

    fn request(&self, link: LinkId, body: Body, driver: &mut impl Driver) {
        let reply = false;
        self.send(link, Message { reply, body }, SendTag::default(), driver);
    }

    fn reply(&self, link: LinkId, body: Body, driver: &mut impl Driver) {
        let reply = true;
        self.send(link, Message { reply, body }, SendTag::default(), driver);
    }
}
