// SPDX-License-Identifier: GPL-2.0

//! The ADD LINK flow, in which the two ends agree on a new link (RFC 7609, sections 3.5.1.6,
//! 3.5.5.1.1 and 3.5.5.1.2). The link is then confirmed as the first one was.
//!
//! ```text
//! server                                        client
//!          <-- REQUEST ADD LINK (optional) --   FindAlternatePort
//! Open     --- ADD LINK ------------------->    Open, Connect
//! Connect  <-- ADD LINK reply --------------
//! ```
//!
//! The outer columns are each end's [`DeferredWork`]. Version 2 carries the RMBs' new rtokens in
//! ADD LINK and its reply, and version 1 sends them afterwards.

use super::confirm_link::ConfirmProgress;
use super::{Control, REPLY_MS};
use crate::clc::Port;
use crate::llc::link::{AddLink, AddLinkTail, RequestAddLink};
use crate::llc::links::{DeleteStep, Link, State};
use crate::llc::{
    Body, DeferredWork, Driver, LinkAttrs, LinkEnd, LinkId, LocalRmbRow, Message, PeerRmbRow,
};
use crate::llc::{Phase, SendTag, Symmetry};
use crate::wire::{Gid, Instant, Version};
use core::ops::DerefMut;

/// How long a server waits for the new link to work. It is short because new RMBs wait too.
const SERVER_WAIT_MS: u32 = 3000;
/// How long a client waits for the server's next message. Linux's C server gives up after 5 s.
const CLIENT_WAIT_MS: u32 = 7000;

/// The step that an [`AddLinkFlow`] is at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The first link waits for the handshake to connect it.
    Unstarted,
    /// A client has received ADD LINK, and first finishes its rkey and DELETE LINK flows.
    Deferred,
    /// The owner has to create the queue pair.
    Open,
    /// A server has sent ADD LINK, and waits for the reply.
    Offered,
    /// The owner has to connect the queue pair.
    Connect,
    /// The link is connected, and is being confirmed.
    Confirm(ConfirmProgress),
}

/// The state of the one flow that is adding a link.
#[derive(Clone, Copy, Debug)]
pub(super) struct AddLinkFlow {
    /// The new link.
    pub link: LinkId,
    /// The link that carries the flow's messages. For the first link this equals `link`.
    pub via: LinkId,
    pub stage: Stage,
    /// The deadline for the peer's next message.
    pub until: Option<Instant>,
    /// On a client, the port that the server has asked for.
    preferred: Option<Gid>,
}

impl AddLinkFlow {
    /// Whether the flow fails if `link` does.
    pub fn needs(&self, link: LinkId) -> bool {
        link == self.link || link == self.via
    }
}

impl<O, P> Control<O, P>
where
    O: DerefMut<Target = [LocalRmbRow]>,
    P: DerefMut<Target = [PeerRmbRow]>,
{
    /// Tries again to add a link, because a port has come or gone.
    pub fn ports_changed(&mut self, driver: &mut impl Driver) {
        self.backoff.ports_changed();
        self.advance(driver);
    }

    /// Reports the outcome of [`DeferredWork::FindAlternatePort`]. With a `port`, the client asks
    /// the server for a link.
    pub fn alternate_port_found(&mut self, port: Option<Port>, driver: &mut impl Driver) {
        self.backoff.clear();
        if let (Some(port), Some(via)) = (port, self.links.llc_link()) {
            let request = match self.config.version {
                Version::V1 => Body::AddLink(AddLink::hint(port)),
                Version::V2 => Body::RequestAddLink(RequestAddLink::of(port.gid)),
            };
            self.request(via, request, driver);
            // Linux's C server drops the request if it is busy, and version 1 has no refusal.
            self.backoff.retry_limited(false, self.now);
        }
        self.advance(driver);
    }

    /// Reports the outcome of [`DeferredWork::Open`]: our `end` of the link, or `None` on failure.
    ///
    /// `buffer` must have room for the longest message.
    pub fn opened(&mut self, end: Option<LinkEnd>, buffer: &mut [u8], driver: &mut impl Driver) {
        if let Some(flow) = self.add_flow.filter(|it| it.stage == Stage::Open) {
            self.links[flow.link].attrs.ours = end.unwrap_or_default();
            match (end, self.is_server()) {
                (None, _) => self.abort_add_link(driver),
                (Some(_), true) => {
                    self.backoff.owes_reply = false;
                    self.send_add_link(&flow, buffer, driver);
                    self.await_peer(Stage::Offered);
                }
                (Some(_), false) => self.set_stage(Stage::Connect),
            }
        }
        self.advance(driver);
    }

    /// Reports the outcome of [`DeferredWork::Connect`].
    ///
    /// `buffer` must have room for the longest message.
    pub fn connected(&mut self, works: bool, buffer: &mut [u8], driver: &mut impl Driver) {
        match self.add_flow.filter(|it| it.stage == Stage::Connect) {
            Some(flow) if works => {
                if !self.is_server() {
                    self.send_add_link(&flow, buffer, driver);
                }
                self.begin_confirm_link(driver);
            }
            Some(_) => self.abort_add_link(driver),
            None => {}
        }
        self.advance(driver);
    }

    /// Whether a link is being added or is about to be. The set of RMBs that the peer knows of must
    /// not change meanwhile.
    pub(super) fn is_adding_link(&self) -> bool {
        self.add_flow.is_some() || (self.is_server() && self.wants_link())
    }

    /// Whether an attempt is due, and no link is still being deleted.
    fn wants_link(&self) -> bool {
        self.backoff.is_due(self.now) && self.links.matching(Link::is_leaving).next().is_none()
    }

    /// Whether another link could improve the group.
    fn could_use_link(&self) -> bool {
        self.config.max_links > 1 && self.symmetry() != Symmetry::Symmetric
    }

    /// Returns the work that adding a link needs from the owner now.
    pub(super) fn add_link_work(&self) -> Option<DeferredWork> {
        let Some(AddLinkFlow {
            link,
            via,
            stage,
            preferred,
            ..
        }) = self.add_flow
        else {
            let beside = self.links.llc_link()?;
            return (!self.is_server() && self.wants_link())
                .then_some(DeferredWork::FindAlternatePort { beside });
        };
        let peer_has_one_port = !self.is_server() && !self.links.ports_differ(link, via).1;
        match stage {
            Stage::Open => Some(DeferredWork::Open {
                link,
                beside: via,
                must_differ: self.links.up().count() > 1 || peer_has_one_port,
                preferred,
            }),
            Stage::Connect => {
                let theirs = self.links[link].attrs.theirs;
                Some(DeferredWork::Connect { link, theirs })
            }
            _ => None,
        }
    }

    /// Starts a flow for a new link in the slot `link`, and forgets the rkeys of the slot's last
    /// link.
    pub(super) fn begin_add_link(&mut self, link: LinkId, via: LinkId, number: u8, stage: Stage) {
        let ranks = self.links.0.iter().map(|link| link.age_rank);
        self.links[link] = Link {
            state: State::Activating,
            attrs: LinkAttrs {
                number,
                ..LinkAttrs::default()
            },
            age_rank: ranks.max().unwrap_or(0).saturating_add(1),
            ..Link::default()
        };
        self.local.clear_link(link);
        self.rtokens.clear_link(link);
        self.backoff.clear();
        self.add_flow = Some(AddLinkFlow {
            link,
            via,
            stage,
            until: None,
            preferred: None,
        });
    }

    /// Moves the flow to `stage`, with no deadline.
    pub(super) fn set_stage(&mut self, stage: Stage) {
        if let Some(flow) = &mut self.add_flow {
            flow.stage = stage;
            flow.until = None;
        }
    }

    /// Moves the flow to `stage`, with a deadline for the peer's next message. The first link gets
    /// none, since the handshake times it.
    pub(super) fn await_peer(&mut self, stage: Stage) {
        let wait_ms = match stage {
            _ if !self.is_server() => CLIENT_WAIT_MS,
            Stage::Confirm(progress) if progress.may_confirm => SERVER_WAIT_MS,
            _ => REPLY_MS,
        };
        let until = (self.phase == Phase::Up).then_some(self.now.after(wait_ms));
        if let Some(flow) = &mut self.add_flow {
            flow.stage = stage;
            flow.until = until;
        }
    }

    /// Continues the flow that is adding a link, or starts one if the back-off says so.
    pub(super) fn continue_add_link(&mut self, driver: &mut impl Driver) {
        let is_quiet = self.rkey_flows.are_done() && !self.owes_delete_link();
        // Until an abandoned link is closed, the owner may still report work that was for it.
        let is_closing = self
            .links
            .0
            .iter()
            .any(|link| link.state == State::Stopping);
        match self.add_flow.map(|flow| flow.stage) {
            Some(Stage::Deferred) if is_quiet && !is_closing => self.set_stage(Stage::Open),
            Some(Stage::Confirm(progress)) => self.continue_confirm_link(progress, driver),
            None if self.wants_link() && !self.could_use_link() => self.backoff.clear(),
            None if self.wants_link() && self.is_server() && is_quiet => self.offer_link(),
            _ => {}
        }
        self.refuse_link_request(driver);
    }

    /// Refuses a client's REQUEST ADD LINK, if no ADD LINK is going to answer it.
    fn refuse_link_request(&mut self, driver: &mut impl Driver) {
        if self.backoff.owes_reply && self.add_flow.is_none() && !self.backoff.is_due(self.now) {
            self.backoff.owes_reply = false;
            if let Some(via) = self.links.llc_link() {
                self.reply(via, Body::RequestAddLink(RequestAddLink::default()), driver);
            }
        }
    }

    /// Starts a server's flow, with the next unused link number.
    fn offer_link(&mut self) {
        let newest = self.links.0.iter().max_by_key(|link| link.age_rank);
        let last = newest.map_or(0, |link| link.attrs.number);
        let number = (1..=4)
            .map(|step| last.wrapping_add(step))
            .find(|&number| number != 0 && self.links.by_number(number).is_none());
        match (self.links.free_slot(), self.links.llc_link(), number) {
            (Some(link), Some(via), Some(number)) => {
                self.begin_add_link(link, via, number, Stage::Open);
            }
            _ => self.backoff.clear(),
        }
    }

    /// Sends a server's ADD LINK or a client's reply.
    fn send_add_link(&self, flow: &AddLinkFlow, buffer: &mut [u8], driver: &mut impl Driver) {
        let LinkAttrs {
            number,
            mut ours,
            theirs,
            ..
        } = self.links[flow.link].attrs;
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
        if self.config.version == Version::V1 {
            return self.send(flow.via, message, SendTag::default(), driver);
        }
        let in_use = self.links[flow.via].attrs.theirs.port.gid;
        let spare = self.config.other_port.filter(|gid| *gid != in_use);
        let tail = AddLinkTail {
            direct: self.config.direct,
            client_port: if reply {
                ours.port.gid
            } else {
                spare.unwrap_or_default()
            },
        };
        let keys = self.new_keys(flow, 0).map(|(_, key)| key);
        let bytes = message.encode_long(buffer, |writer| tail.write(keys, self.peer_swaps, writer));
        driver.send(flow.via, bytes, SendTag::default());
    }

    /// Handles version 2's REQUEST ADD LINK. A reply to it is the server's refusal.
    pub(super) fn on_request_add_link(&mut self, reply: bool) {
        match (self.is_server(), reply) {
            (true, false) => {
                self.backoff.owes_reply = true;
                self.backoff.retry_now();
            }
            (false, true) => self.backoff.clear(),
            _ => {}
        }
    }

    /// Handles ADD LINK. A request from a client is version 1's way to ask for a link.
    pub(super) fn on_add_link(
        &mut self,
        via: LinkId,
        add: &AddLink,
        reply: bool,
        tail: &[u8],
        driver: &mut impl Driver,
    ) {
        match (self.is_server(), reply) {
            _ if !self.is_up(via) => {}
            (true, false) => self.backoff.retry_now(),
            (true, true) => self.on_add_link_reply(via, add, tail, driver),
            (false, false) => self.on_add_link_request(via, add, tail, driver),
            (false, true) => {}
        }
    }

    /// Handles the server's offer, on a client (RFC 7609, section 3.5.1.6.1).
    fn on_add_link_request(
        &mut self,
        via: LinkId,
        add: &AddLink,
        tail: &[u8],
        driver: &mut impl Driver,
    ) {
        // The server has given up on any earlier offer.
        if let Some(earlier) = self.add_flow.take() {
            self.stop(earlier.link, DeleteStep::Done);
        }
        let is_taken = self
            .links
            .by_number(add.link)
            .is_some_and(|id| self.is_live(id));
        let is_valid = add.has_queue_pair() && add.link != 0 && !is_taken;
        let wanted = is_valid && self.config.max_links > 1;
        let Some(link) = self.links.free_slot().filter(|_| wanted) else {
            if wanted {
                self.backoff.retry_now();
            }
            return self.reject(via, *add, driver);
        };
        self.begin_add_link(link, via, add.link, Stage::Deferred);
        self.links[link].attrs.theirs = add.end;
        let preferred = self.store_tail_rtokens(link, via, tail);
        if let Some(flow) = &mut self.add_flow {
            flow.preferred = preferred;
        }
    }

    fn reject(&self, via: LinkId, offer: AddLink, driver: &mut impl Driver) {
        let rejection = AddLink {
            rejected: true,
            ..offer
        };
        self.reply(via, Body::AddLink(rejection), driver);
    }

    /// Handles the client's reply, on a server (RFC 7609, section 3.5.1.6.2).
    fn on_add_link_reply(
        &mut self,
        via: LinkId,
        add: &AddLink,
        tail: &[u8],
        driver: &mut impl Driver,
    ) {
        let is_ours =
            |it: &AddLinkFlow| it.via == via && self.links[it.link].attrs.number == add.link;
        let Some(flow) = self.add_flow.filter(is_ours) else {
            return;
        };
        if add.rejected {
            self.add_flow = None;
            self.stop(flow.link, DeleteStep::Done);
            // Any port of the client's would have done, and a client with only one won't ask again.
            if self.links.ports_differ(flow.link, via).0 && self.links.up().count() == 1 {
                self.backoff.retry_limited(true, self.now);
            }
        } else if flow.stage == Stage::Offered {
            self.links[flow.link].attrs.theirs = add.end;
            let (here, there) = self.links.ports_differ(flow.link, via);
            let is_better = (here && there) || self.links.up().count() == 1;
            if add.has_queue_pair() && is_better {
                self.store_tail_rtokens(flow.link, via, tail);
                self.set_stage(Stage::Connect);
            } else {
                self.abort_add_link(driver);
            }
        }
    }

    pub(super) fn time_out_add_link(&mut self, driver: &mut impl Driver) {
        let until = self.add_flow.and_then(|flow| flow.until);
        if until.is_some_and(|until| until <= self.now) {
            self.abort_add_link(driver);
        }
    }

    /// Ends the flow without a link, tells the peer if it needs to know, and schedules a retry.
    pub(super) fn abort_add_link(&mut self, driver: &mut impl Driver) {
        let Some(AddLinkFlow {
            link, via, stage, ..
        }) = self.add_flow.take()
        else {
            return;
        };
        let attrs = self.links[link].attrs;
        let delete_step = match (stage, self.is_server()) {
            (Stage::Open, true) => DeleteStep::Done,
            (Stage::Deferred | Stage::Open | Stage::Connect, false) => {
                let offer = AddLink {
                    end: attrs.theirs,
                    link: attrs.number,
                    rejected: false,
                };
                self.reject(via, offer, driver);
                DeleteStep::Done
            }
            _ => DeleteStep::SendRequest,
        };
        self.stop(link, delete_step);
        self.schedule_retry(link, via, stage);
    }

    /// Plans the next attempt, after the flow that was adding `link` has failed at `stage`.
    fn schedule_retry(&mut self, link: LinkId, via: LinkId, stage: Stage) {
        let is_server = self.is_server();
        let attrs = &self.links[link].attrs;
        let should_work =
            self.links.ports_differ(link, via) == (true, true) || self.backoff.has_worked(attrs);
        match stage {
            Stage::Deferred | Stage::Open => self.backoff.retry_limited(is_server, self.now),
            // The route of a new port may not exist yet.
            Stage::Connect if should_work => self.backoff.retry_without_client_delay(self.now),
            _ if should_work => self.backoff.retry_later(is_server, self.now),
            // Ports on different cables can't share one port at the other end, so a retry is
            // futile. But Linux's C server misses a port's return while it tries that, so a client
            // asks once more.
            Stage::Confirm(_) if is_server => {}
            Stage::Confirm(_) => self.backoff.retry_once(self.now),
            _ => self.backoff.retry_limited(is_server, self.now),
        }
    }
}
