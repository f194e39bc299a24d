// SPDX-License-Identifier: GPL-2.0

//! The DELETE LINK flow (RFC 7609, sections 3.5.5.1.3 and 3.5.5.1.4).
//!
//! The server requests and the client replies; a client's request only prompts the server's. We
//! send a request or a reply only once our queue pair has stopped and our rkey flows are done.

use super::Control;
use crate::clc::Reason;
use crate::llc::link::DeleteLink;
use crate::llc::links::{DeleteStep, State};
use crate::llc::{Body, Driver, LinkDownReason, LinkId, LocalRmbRow, PeerRmbRow, Phase};
use core::ops::DerefMut;

/// How long we wait for the peer's DELETE LINK. Linux's C module may drop our message, or stall
/// before it answers.
const DELETE_LINK_WAIT_MS: u32 = 4000;

impl<O, P> Control<O, P>
where
    O: DerefMut<Target = [LocalRmbRow]>,
    P: DerefMut<Target = [PeerRmbRow]>,
{
    /// Reports that [`crate::llc::DeferredWork::Close`] is done.
    pub fn closed(&mut self, link: LinkId, driver: &mut impl Driver) {
        if self.links[link].state == State::Stopping {
            self.links[link].state = State::Stopped;
        }
        self.advance(driver);
    }

    /// Whether a link that is due for [`crate::llc::DeferredWork::Close`] may still deliver a
    /// message that no later one would replace.
    ///
    /// The C module's DELETE LINK can overtake a cursor update, which it never repeats. A peer that
    /// sends key notices stops its queue pair first, and a failed link delivers nothing.
    pub fn may_deliver_more(&self, link: LinkId) -> bool {
        self.loss(link) == Some(LinkDownReason::Peer) && !self.config.key_notices
    }

    /// Returns why the link that is, or was last, in this slot was taken down, if it was up then.
    pub fn loss(&self, link: LinkId) -> Option<LinkDownReason> {
        self.links[link].loss
    }

    /// Stops using a link. If no other link is up, the group ends.
    pub(super) fn take_link_down(
        &mut self,
        link: LinkId,
        loss: LinkDownReason,
        driver: &mut impl Driver,
    ) {
        if self.phase == Phase::Down || !self.is_live(link) {
            return;
        }
        self.links[link].loss = self.is_up(link).then_some(loss);
        if self.links.up().all(|other| other == link) {
            if self.phase == Phase::Up {
                // A peer that was only slow must not keep its half of the group.
                self.send_delete_all(false, DeleteLink::LOST_PATH, driver);
            }
            return self.terminate(Reason::LINK_LOST, driver);
        }
        if self.add_flow.as_ref().is_some_and(|it| it.needs(link)) {
            self.abort_add_link(driver);
        }
        if self.is_up(link) {
            self.stop(link, DeleteStep::SendRequest);
            self.rkey_flows.link_down(link);
        }
    }

    /// Marks a link for closing. `delete_step` follows once its queue pair is gone.
    pub(super) fn stop(&mut self, link: LinkId, delete_step: DeleteStep) {
        let link = &mut self.links[link];
        link.state = State::Stopping;
        link.delete_step = delete_step;
    }

    /// Sends a DELETE LINK for the whole group, on the link that is most likely to work.
    pub(super) fn send_delete_all(&self, orderly: bool, cause: u32, driver: &mut impl Driver) {
        let delete_all = Body::DeleteLink(DeleteLink {
            link: None,
            orderly,
            cause,
        });
        let least_suspect = |&id: &LinkId| self.links[id].watchdog.is_suspect();
        if let Some(link) = self.links.up().min_by_key(least_suspect) {
            self.request(link, delete_all, driver);
        }
    }

    pub(super) fn on_delete_link(
        &mut self,
        via: LinkId,
        delete: DeleteLink,
        reply: bool,
        driver: &mut impl Driver,
    ) {
        let Some(number) = delete.link else {
            if !reply {
                self.links[via].loss.get_or_insert(LinkDownReason::Peer);
                self.terminate(Reason::LINK_LOST, driver);
            }
            return;
        };
        let named = self.links.by_number(number);
        let named = named.filter(|&id| self.links[id].state != State::Free);
        match (named, reply, self.is_server()) {
            (Some(link), true, true) => {
                let delete_step = &mut self.links[link].delete_step;
                if matches!(delete_step, DeleteStep::AwaitPeer(_)) {
                    *delete_step = DeleteStep::Done;
                }
            }
            (Some(link), false, true) => self.take_link_down(link, LinkDownReason::Peer, driver),
            (Some(link), false, false) => {
                self.take_link_down(link, LinkDownReason::Peer, driver);
                self.links[link].delete_step = DeleteStep::SendReply;
            }
            (None, false, false) => {
                let cause = DeleteLink::UNKNOWN_LINK;
                let unknown = DeleteLink { cause, ..delete };
                self.reply(via, Body::DeleteLink(unknown), driver);
            }
            (None, _, _) | (_, true, false) => {}
        }
    }

    /// Whether we have yet to send a DELETE LINK request or reply for some link.
    pub(super) fn owes_delete_link(&self) -> bool {
        let owes =
            |delete_step| matches!(delete_step, DeleteStep::SendRequest | DeleteStep::SendReply);
        self.links.0.iter().any(|link| owes(link.delete_step))
    }

    /// Continues the flow of each closed link, and frees the slots of those that are done.
    pub(super) fn continue_delete_link(&mut self, driver: &mut impl Driver) {
        for id in LinkId::ALL {
            if self.links[id].state == State::Stopped {
                self.links[id].delete_step = self.advance_delete_step(id, driver);
                if self.links[id].delete_step == DeleteStep::Done {
                    self.free(id);
                }
            }
        }
    }

    /// Sends the DELETE LINK that is due for a closed link, if any, and returns the next step.
    fn advance_delete_step(&self, id: LinkId, driver: &mut impl Driver) -> DeleteStep {
        let link = &self.links[id];
        let Some(via) = self.links.llc_link().filter(|_| self.rkey_flows.are_done()) else {
            return link.delete_step;
        };
        let delete = |cause| {
            Body::DeleteLink(DeleteLink {
                link: Some(link.attrs.number),
                orderly: true,
                cause,
            })
        };
        match link.delete_step {
            DeleteStep::SendRequest => {
                let cause = match self.links.up().count() {
                    2.. if link.was_up => DeleteLink::NO_LONGER_NEEDED,
                    _ => DeleteLink::LOST_PATH,
                };
                self.request(via, delete(cause), driver);
                DeleteStep::AwaitPeer(self.now.after(DELETE_LINK_WAIT_MS))
            }
            DeleteStep::SendReply => {
                self.reply(via, delete(0), driver);
                DeleteStep::Done
            }
            // While the link that carries the reply is suspect, a missing reply proves nothing.
            DeleteStep::AwaitPeer(until)
                if self.now < until || self.links[via].watchdog.is_suspect() =>
            {
                link.delete_step
            }
            DeleteStep::AwaitPeer(_) | DeleteStep::Done => DeleteStep::Done,
        }
    }

    /// Frees a link's slot, so that its connections move and a new link can be tried.
    fn free(&mut self, link: LinkId) {
        self.links.free(link);
        self.must_reroute = true;
        if self.links[link].was_up {
            let attrs = &self.links[link].attrs;
            let is_server = self.is_server();
            self.backoff.link_was_lost(attrs, is_server, self.now);
        }
    }
}
