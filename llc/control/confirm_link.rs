// SPDX-License-Identifier: GPL-2.0

//! The CONFIRM LINK flow, which activates a connected link (RFC 7609, sections 3.5.1.5 and
//! 3.5.1.6).
//!
//! Each end registers its RMBs on the link, version 1 exchanges their rtokens with ADD LINK
//! CONTINUATION, and CONFIRM LINK then goes both ways on the link itself.

use super::add_link::{AddLinkFlow, Stage};
use super::{Control, FIRST_REPLY_SENT, RMB_REGISTERED};
use crate::clc::Reason;
use crate::llc::link::ConfirmLink;
use crate::llc::links::State;
use crate::llc::{Body, Driver, Event, LinkEnd, LinkId, LocalRmbRow, Message, PeerRmbRow, Phase};
use crate::llc::{LinkDownReason, SendTag, WINDOW};
use crate::wire::Version;
use core::ops::DerefMut;

/// The number that a server gives its first link.
const FIRST_NUMBER: u8 = 1;

/// How far a connected link is from being confirmed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ConfirmProgress {
    /// The index of the first RMB that is yet to be registered on the link.
    to_register: usize,
    /// The index of the first RMB that is yet to be listed in an ADD LINK CONTINUATION.
    pub to_list: usize,
    /// The number of registrations that have yet to complete.
    registering: usize,
    /// It is our turn to send CONFIRM LINK: a server has all the rtokens, or a client has received
    /// the request.
    pub may_confirm: bool,
    /// We have sent our CONFIRM LINK.
    has_confirmed: bool,
}

impl<O, P> Control<O, P>
where
    O: DerefMut<Target = [LocalRmbRow]>,
    P: DerefMut<Target = [PeerRmbRow]>,
{
    /// Creates the flow of the first link, which needs no ADD LINK.
    pub(super) fn begin_first_link(&mut self, ours: LinkEnd) {
        self.begin_add_link(LinkId::A, LinkId::A, FIRST_NUMBER, Stage::Unstarted);
        self.links[LinkId::A].attrs.ours = ours;
    }

    pub(super) fn is_first_link_unstarted(&self) -> bool {
        self.add_flow.is_some_and(|it| it.stage == Stage::Unstarted)
    }

    /// Starts to confirm the first link, now that the peer's end is known.
    pub(super) fn start_first_link(&mut self, theirs: LinkEnd) {
        if self.is_first_link_unstarted() {
            self.links[LinkId::A].attrs.theirs = theirs;
            let may_confirm = self.is_server();
            self.set_stage(Stage::Confirm(ConfirmProgress {
                may_confirm,
                ..ConfirmProgress::default()
            }));
        }
    }

    /// Starts to confirm an added link. A version 1 server begins by sending its rtokens.
    pub(super) fn begin_confirm_link(&mut self, driver: &mut impl Driver) {
        let may_confirm = self.is_server() && self.config.version == Version::V2;
        let mut progress = ConfirmProgress {
            may_confirm,
            ..ConfirmProgress::default()
        };
        if let Some(flow) = self.add_flow.filter(|_| self.is_server() && !may_confirm) {
            self.send_add_link_continuation(&flow, &mut progress, driver);
        }
        self.await_peer(Stage::Confirm(progress));
    }

    /// Returns the flow and its progress, if a link is being confirmed.
    pub(super) fn confirm_stage(&self) -> Option<(AddLinkFlow, ConfirmProgress)> {
        match self.add_flow? {
            flow @ AddLinkFlow {
                stage: Stage::Confirm(progress),
                ..
            } => Some((flow, progress)),
            _ => None,
        }
    }

    /// Records progress, and leaves the peer's deadline as it is.
    fn set_progress(&mut self, progress: ConfirmProgress) {
        if let Some(flow) = &mut self.add_flow {
            flow.stage = Stage::Confirm(progress);
        }
    }

    /// Registers more RMBs on the link, and sends CONFIRM LINK once all are done and it is our
    /// turn.
    pub(super) fn continue_confirm_link(
        &mut self,
        mut progress: ConfirmProgress,
        driver: &mut impl Driver,
    ) {
        let Some(AddLinkFlow { link, .. }) = self.add_flow else {
            return;
        };
        let room = WINDOW.saturating_sub(progress.registering);
        for (rmb, _) in self.local.confirmed(progress.to_register).take(room) {
            driver.register(link, rmb, RMB_REGISTERED);
            progress.to_register = rmb.saturating_add(1);
            progress.registering = progress.registering.saturating_add(1);
        }
        if progress.registering != 0 || !progress.may_confirm || progress.has_confirmed {
            return self.set_progress(progress);
        }
        progress.has_confirmed = true;
        self.await_peer(Stage::Confirm(progress));
        self.send_confirm_link(link, driver);
    }

    /// Sends a server's CONFIRM LINK or a client's reply. The reply activates an added link.
    fn send_confirm_link(&mut self, link: LinkId, driver: &mut impl Driver) {
        let attrs = self.attrs(link);
        let body = Body::ConfirmLink(ConfirmLink {
            port: attrs.ours.port,
            queue_pair: attrs.ours.queue_pair,
            link: attrs.number,
            uid: self.config.id.wrapping_add(attrs.number.into()),
            max_links: self.config.max_links,
            max_connections: self.config.max_connections,
            eye_catcher: false,
        });
        let reply = !self.is_server();
        let is_first = self.phase == Phase::Confirming;
        // Until the server has the first link's reply, it may still decline.
        let tag = if reply && is_first {
            FIRST_REPLY_SENT
        } else {
            SendTag::default()
        };
        self.send(link, Message { reply, body }, tag, driver);
        if reply && !is_first {
            self.activate_link(driver);
        }
    }

    /// Handles the completion of a registration, or of a client's first CONFIRM LINK reply.
    pub(super) fn on_confirm_link_completion(
        &mut self,
        link: LinkId,
        done: SendTag,
        driver: &mut impl Driver,
    ) {
        match self.confirm_stage().filter(|(flow, _)| flow.link == link) {
            Some((_, progress)) if done == RMB_REGISTERED => {
                let registering = progress.registering.saturating_sub(1);
                self.await_peer(Stage::Confirm(ConfirmProgress {
                    registering,
                    ..progress
                }));
            }
            Some(_) if self.phase == Phase::Confirming => self.activate_link(driver),
            _ => {}
        }
    }

    /// Activates a client's first link early: any later message from the server shows that it has
    /// received our reply.
    pub(super) fn on_first_link_message(&mut self, body: &Body, driver: &mut impl Driver) {
        let has_replied = self.confirm_stage().is_some_and(|(_, it)| it.has_confirmed);
        let is_later_message = !matches!(body, Body::ConfirmLink(_) | Body::DeleteLink(_));
        if has_replied && is_later_message && !self.is_server() {
            self.activate_link(driver);
        }
    }

    pub(super) fn on_confirm_link(
        &mut self,
        link: LinkId,
        confirm: &ConfirmLink,
        reply: bool,
        driver: &mut impl Driver,
    ) {
        let is_expected = |(flow, progress): &(AddLinkFlow, ConfirmProgress)| {
            flow.link == link && reply == self.is_server() && reply == progress.has_confirmed
        };
        let Some((_, progress)) = self.confirm_stage().filter(is_expected) else {
            return;
        };
        if confirm.eye_catcher {
            return self.terminate(Reason::EYE_CATCHER, driver);
        }
        self.links[link].attrs.peer_uid = confirm.uid;
        if reply {
            return self.activate_link(driver);
        }
        if self.phase == Phase::Confirming {
            self.links[link].attrs.number = confirm.link;
        }
        self.set_progress(ConfirmProgress {
            may_confirm: true,
            ..progress
        });
    }

    /// Brings the confirmed link up. A server then takes down the link that it replaces, if any.
    fn activate_link(&mut self, driver: &mut impl Driver) {
        let Some(flow) = self.add_flow.take() else {
            return;
        };
        let link = &mut self.links[flow.link];
        link.state = State::Up;
        link.was_up = true;
        if self.phase == Phase::Confirming {
            self.phase = Phase::Up;
            driver.notify(Event::Up);
            if self.is_server() {
                self.backoff.retry_now();
            }
        }
        let replaced = self.links.up().find(|&link| !flow.needs(link));
        if let Some(replaced) = replaced.filter(|_| self.is_server()) {
            self.take_link_down(replaced, LinkDownReason::Replaced, driver);
        }
    }
}
