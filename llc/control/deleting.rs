// SPDX-License-Identifier: GPL-2.0

//! DELETE LINK.
//!
//! The server requests and the client replies; a client's request only prompts the server's. We
//! send either only once our queue pair has stopped, and after all that we had to say about keys.

use super::Control;
use crate::clc::Reason;
use crate::llc::link::DeleteLink;
use crate::llc::links::{Farewell, State};
use crate::llc::{Body, Driver, LinkId, Loss, OwnRmb, PeerRmb, Phase};
use core::ops::DerefMut;

/// Linux's C module may drop the message, or stall before it answers.
const FAREWELL_MS: u32 = 4000;

impl<O, P> Control<O, P>
where
    O: DerefMut<Target = [OwnRmb]>,
    P: DerefMut<Target = [PeerRmb]>,
{
    /// [`crate::llc::Chore::Close`] is done.
    pub fn closed(&mut self, link: LinkId, driver: &mut impl Driver) {
        if self.links[link].state == State::Stopping {
            self.links[link].state = State::Stopped;
        }
        self.advance(driver);
    }

    /// Whether a link that is due for [`crate::llc::Chore::Close`] may yet bring a message that
    /// nothing would replace.
    ///
    /// The C module's DELETE LINK can overtake a cursor update, which it never repeats. A peer that
    /// sends key notices stops its queue pair first, and a link that has failed brings nothing.
    pub fn may_bring_more(&self, link: LinkId) -> bool {
        self.loss(link) == Some(Loss::Peer) && !self.charter.key_notices
    }

    /// Why the link that is, or was last, in this place was given up, if it was up then.
    pub fn loss(&self, link: LinkId) -> Option<Loss> {
        self.links[link].loss
    }

    /// Stops using a link. Without another, that ends the group.
    pub(super) fn give_up(&mut self, link: LinkId, loss: Loss, driver: &mut impl Driver) {
        if self.phase == Phase::Down || !self.is_live(link) {
            return;
        }
        self.links[link].loss = self.is_up(link).then_some(loss);
        if self.links.up().all(|other| other == link) {
            if self.phase == Phase::Up {
                // A peer that was only slow must not keep its half of the group.
                self.say_goodbye(false, DeleteLink::LOST_PATH, driver);
            }
            return self.go_down(Reason::LINK_LOST, driver);
        }
        if self.adding.as_ref().is_some_and(|it| it.needs(link)) {
            self.abandon_adding(driver);
        }
        if self.is_up(link) {
            self.stop(link, Farewell::Request);
            self.errands.lose_link(link);
        }
    }

    pub(super) fn stop(&mut self, link: LinkId, farewell: Farewell) {
        let link = &mut self.links[link];
        (link.state, link.farewell) = (State::Stopping, farewell);
    }

    pub(super) fn say_goodbye(&self, orderly: bool, cause: u32, driver: &mut impl Driver) {
        let goodbye = Body::DeleteLink(DeleteLink {
            link: None,
            orderly,
            cause,
        });
        let least_suspect = |&id: &LinkId| self.links[id].watchdog.is_suspect();
        if let Some(link) = self.links.up().min_by_key(least_suspect) {
            self.request(link, goodbye, driver);
        }
    }

    pub(super) fn hear_delete_link(
        &mut self,
        via: LinkId,
        delete: DeleteLink,
        reply: bool,
        driver: &mut impl Driver,
    ) {
        let Some(number) = delete.link else {
            if !reply {
                self.links[via].loss.get_or_insert(Loss::Peer);
                self.go_down(Reason::LINK_LOST, driver);
            }
            return;
        };
        let named = self.links.numbered(number);
        let named = named.filter(|&id| self.links[id].state != State::Free);
        match (named, reply, self.is_server()) {
            (Some(link), true, true) => {
                let farewell = &mut self.links[link].farewell;
                if matches!(farewell, Farewell::Awaited(_)) {
                    *farewell = Farewell::Nothing;
                }
            }
            (Some(link), false, true) => self.give_up(link, Loss::Peer, driver),
            (Some(link), false, false) => {
                self.give_up(link, Loss::Peer, driver);
                self.links[link].farewell = Farewell::Reply;
            }
            (None, false, false) => {
                let cause = DeleteLink::UNKNOWN_LINK;
                let unknown = DeleteLink { cause, ..delete };
                self.reply(via, Body::DeleteLink(unknown), driver);
            }
            (None, _, _) | (_, true, false) => {}
        }
    }

    pub(super) fn owes_farewell(&self) -> bool {
        let owes = |farewell| matches!(farewell, Farewell::Request | Farewell::Reply);
        self.links.0.iter().any(|link| owes(link.farewell))
    }

    pub(super) fn continue_deleting(&mut self, driver: &mut impl Driver) {
        for id in LinkId::ALL {
            if self.links[id].state == State::Stopped {
                self.links[id].farewell = self.say_farewell(id, driver);
                if self.links[id].farewell == Farewell::Nothing {
                    self.free(id);
                }
            }
        }
    }

    /// Returns what is then left to say.
    fn say_farewell(&self, id: LinkId, driver: &mut impl Driver) -> Farewell {
        let link = &self.links[id];
        let Some(via) = self.links.carrier().filter(|_| self.errands.are_done()) else {
            return link.farewell;
        };
        let delete = |cause| {
            Body::DeleteLink(DeleteLink {
                link: Some(link.facts.number),
                orderly: true,
                cause,
            })
        };
        match link.farewell {
            Farewell::Request => {
                let cause = match self.links.up().count() {
                    2.. if link.was_up => DeleteLink::NO_LONGER_NEEDED,
                    _ => DeleteLink::LOST_PATH,
                };
                self.request(via, delete(cause), driver);
                Farewell::Awaited(self.now.after(FAREWELL_MS))
            }
            Farewell::Reply => {
                self.reply(via, delete(0), driver);
                Farewell::Nothing
            }
            // While the link that carries the answer is in doubt, its silence says nothing.
            Farewell::Awaited(until)
                if self.now < until || self.links[via].watchdog.is_suspect() =>
            {
                link.farewell
            }
            Farewell::Awaited(_) | Farewell::Nothing => Farewell::Nothing,
        }
    }

    fn free(&mut self, link: LinkId) {
        self.links.free(link);
        self.must_reroute = true;
        if self.links[link].was_up {
            let (facts, is_server) = (&self.links[link].facts, self.is_server());
            self.wish.link_was_lost(facts, is_server, self.now);
        }
    }
}
