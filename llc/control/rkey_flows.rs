// SPDX-License-Identifier: GPL-2.0

//! The CONFIRM RKEY and DELETE RKEY flows for our own RMBs (RFC 7609, sections 3.5.5.2.1 and
//! 3.5.5.2.2).
//!
//! An RMB is registered on every link, and then its rkeys are sent to the peer. In plain SMC one
//! request at a time awaits its reply. With key notices a request gets no reply, and the RMB can be
//! used at once: the CLC message has the rkey for the connection's link, and the other rkeys are
//! needed only after a DELETE LINK, which follows the notice.

use super::{Control, REPLY_MS};
use crate::llc::local_rkeys::State;
use crate::llc::rkey::{ConfirmRkey, DeleteRkey, LinkRtoken, RMB_ADDRESS};
use crate::llc::{Body, Driver, Event, LinkId, LocalRmbRow, Message, PeerRmbRow, PerLink};
use crate::llc::{RkeyState, SendTag, WINDOW};
use crate::wire::{Instant, List};
use core::ops::DerefMut;

/// The tag of the first slot's work requests. Each further slot has the next value.
const FIRST_SLOT_TAG: u32 = 16;

/// The step that an [`RkeyFlow`] is at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// The RMB's registration has yet to complete on these links.
    Registering(PerLink<bool>),
    /// The request is ready to be sent.
    Unsent,
    /// The request has been sent on `link`. Its reply, or a notice's completion, is due by `until`.
    Sent { link: LinkId, until: Instant },
}

/// The CONFIRM RKEY or DELETE RKEY flow of one RMB.
#[derive(Clone, Copy, Debug)]
struct RkeyFlow {
    rmb: usize,
    is_delete: bool,
    step: Step,
}

/// The rkey flows that are running.
#[derive(Debug, Default)]
pub(super) struct RkeyFlows {
    slots: [Option<RkeyFlow>; WINDOW],
    /// Some RMB may be waiting for a free slot.
    backlog: bool,
}

impl RkeyFlows {
    /// Returns the flows with their slots.
    fn iter(&self) -> impl Iterator<Item = (usize, RkeyFlow)> + '_ {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(slot, flow)| Some((slot, (*flow)?)))
    }

    fn set(&mut self, slot: usize, flow: Option<RkeyFlow>) {
        if let Some(slot) = self.slots.get_mut(slot) {
            *slot = flow;
        }
    }

    /// Returns the flows whose request has been sent, each with its slot, link and deadline.
    fn sent(&self) -> impl Iterator<Item = (usize, RkeyFlow, LinkId, Instant)> + '_ {
        self.iter().filter_map(|(slot, flow)| match flow.step {
            Step::Sent { link, until } => Some((slot, flow, link, until)),
            _ => None,
        })
    }

    pub fn are_done(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Returns a link on which a reply is overdue, and which therefore has to be taken down.
    pub fn overdue(&self, now: Instant) -> Option<LinkId> {
        self.sent()
            .find_map(|(_, _, link, until)| (until <= now).then_some(link))
    }

    /// Stops waiting for the link `lost`. Requests that were sent on it will be sent again.
    pub fn link_down(&mut self, lost: LinkId) {
        for flow in self.slots.iter_mut().flatten() {
            match &mut flow.step {
                Step::Registering(links) => links[lost] = false,
                Step::Sent { link, .. } if *link == lost => flow.step = Step::Unsent,
                _ => {}
            }
        }
    }
}

fn slot_tag(slot: usize) -> SendTag {
    SendTag(FIRST_SLOT_TAG.wrapping_add(slot as u32))
}

impl<O, P> Control<O, P>
where
    O: DerefMut<Target = [LocalRmbRow]>,
    P: DerefMut<Target = [PeerRmbRow]>,
{
    /// Adds an RMB, which has an rkey for each link that has a queue pair.
    ///
    /// The first RMB needs no CONFIRM RKEY, since the first contact's CLC message names it.
    pub fn add_rmb(&mut self, rmb: usize, keys: PerLink<Option<u32>>, driver: &mut impl Driver) {
        for link in LinkId::ALL {
            self.local.set_rkey(rmb, link, keys[link]);
        }
        if self.is_first_link_unstarted() {
            return self.local.set_state(rmb, State::Confirmed);
        }
        self.local.set_state(rmb, State::New);
        self.rkey_flows.backlog = true;
        self.advance(driver);
    }

    /// Sets an RMB's rkey on the link that is being opened.
    pub fn set_rkey(&mut self, rmb: usize, link: LinkId, rkey: u32) {
        self.local.set_rkey(rmb, link, Some(rkey));
    }

    /// Returns an RMB's rkey on `link`.
    pub fn key(&self, rmb: usize, link: LinkId) -> Option<u32> {
        self.local.get(rmb).keys[link]
    }

    /// Returns what the owner may do with an RMB.
    pub fn rkey_state(&self, rmb: usize) -> RkeyState {
        self.local.rkey_state(rmb)
    }

    /// Starts to delete an RMB. The owner repeats the call from time to time, until the RMB is
    /// [`RkeyState::Gone`].
    pub fn retire_rmb(&mut self, rmb: usize, driver: &mut impl Driver) {
        match self.local.get(rmb).state {
            State::New | State::Refused => self.local.set_state(rmb, State::Absent),
            State::Confirmed => {
                self.local.set_state(rmb, State::Retired);
                self.rkey_flows.backlog = true;
                self.advance(driver);
            }
            _ => {}
        }
    }

    /// Starts a flow for each waiting RMB, as far as there are free slots.
    pub(super) fn begin_rkey_flows(&mut self, driver: &mut impl Driver) {
        while self.rkey_flows.backlog {
            let Some(slot) = self.rkey_flows.slots.iter().position(Option::is_none) else {
                break;
            };
            // New RMBs go first, because a connection waits for each of them.
            let find = |state| {
                let is_idle = |rmb| self.rkey_flows.iter().all(|(_, flow)| flow.rmb != rmb);
                let mut rows = self.local.rows_from(0);
                rows.find_map(|(rmb, row)| (row.state == state && is_idle(rmb)).then_some(rmb))
            };
            let flow = match find(State::New) {
                Some(rmb) => self.begin_confirm_rkey(rmb, slot, driver),
                None => match find(State::Retired) {
                    Some(rmb) => self.begin_delete_rkey(rmb),
                    None => {
                        self.rkey_flows.backlog = false;
                        break;
                    }
                },
            };
            self.rkey_flows.set(slot, Some(flow));
        }
        self.continue_rkey_flows(driver);
    }

    fn begin_confirm_rkey(
        &mut self,
        rmb: usize,
        slot: usize,
        driver: &mut impl Driver,
    ) -> RkeyFlow {
        self.local.set_state(rmb, State::Confirming);
        let mut links = PerLink::default();
        for link in self.links.up() {
            links[link] = true;
            driver.register(link, rmb, slot_tag(slot));
        }
        RkeyFlow {
            rmb,
            is_delete: false,
            step: Step::Registering(links),
        }
    }

    fn begin_delete_rkey(&mut self, rmb: usize) -> RkeyFlow {
        self.local.set_state(rmb, State::Deleting);
        RkeyFlow {
            rmb,
            is_delete: true,
            step: Step::Unsent,
        }
    }

    /// Sends the requests that are ready and may go now.
    pub(super) fn continue_rkey_flows(&mut self, driver: &mut impl Driver) {
        let notices = self.config.key_notices;
        for slot in 0..WINDOW {
            let Some(&Some(mut flow)) = self.rkey_flows.slots.get(slot) else {
                continue;
            };
            if flow.step == Step::Registering(PerLink::default()) {
                flow.step = Step::Unsent;
                if notices {
                    self.report_rkey_state(flow.rmb, State::Confirmed, driver);
                }
            }
            let may_send = notices || self.rkey_flows.sent().next().is_none();
            let left = match self.links.llc_link() {
                Some(link) if flow.step == Step::Unsent && may_send => {
                    self.send_rkey_request(link, slot, flow, driver)
                }
                _ => Some(flow),
            };
            self.rkey_flows.set(slot, left);
        }
    }

    /// Sends a flow's request. Returns the flow's new state, or `None` if it needed no message.
    fn send_rkey_request(
        &self,
        link: LinkId,
        slot: usize,
        flow: RkeyFlow,
        driver: &mut impl Driver,
    ) -> Option<RkeyFlow> {
        let notices = self.config.key_notices;
        let keys = self.local.get(flow.rmb).keys;
        let rkey = keys[link].unwrap_or_default();
        let body = if flow.is_delete {
            Body::DeleteRkey(DeleteRkey::of(rkey))
        } else {
            let others = self.other_rtokens(&keys, link);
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
        let tag = if notices {
            slot_tag(slot)
        } else {
            SendTag::default()
        };
        self.send(link, Message { reply: false, body }, tag, driver);
        let until = self.now.after(REPLY_MS);
        let step = Step::Sent { link, until };
        Some(RkeyFlow { step, ..flow })
    }

    /// Returns the rtokens for a CONFIRM RKEY on `via`: an RMB's `keys` on the other links.
    fn other_rtokens(&self, keys: &PerLink<Option<u32>>, via: LinkId) -> List<LinkRtoken, 2> {
        let mut others = List::default();
        // The peer may know the RMB only by its rkey on a link that has just been lost.
        let known = self
            .links
            .matching(|it| it.was_up && (it.is_live() || it.is_leaving()));
        for other in known.filter(|&other| other != via) {
            if let Some(rkey) = keys[other] {
                others.push(LinkRtoken {
                    link: self.links[other].attrs.number,
                    rkey,
                    address: RMB_ADDRESS,
                });
            }
        }
        others
    }

    /// Gives an RMB the outcome of its CONFIRM RKEY flow, and tells the owner.
    fn report_rkey_state(&mut self, rmb: usize, state: State, driver: &mut impl Driver) {
        self.local.set_state(rmb, state);
        driver.notify(Event::RkeyStateChanged { rmb });
    }

    fn finish_rkey_flow(&mut self, slot: usize, flow: RkeyFlow) {
        self.rkey_flows.set(slot, None);
        match self.local.get(flow.rmb).state {
            State::Deleting => self.local.set_state(flow.rmb, State::Absent),
            State::Retired => self.rkey_flows.backlog = true,
            _ => {}
        }
    }

    /// Handles the completion of a registration, or of a notice.
    pub(super) fn on_rkey_completion(&mut self, link: LinkId, done: SendTag) {
        let found = self
            .rkey_flows
            .iter()
            .find(|(slot, _)| slot_tag(*slot) == done);
        // A lost link's last completions may belong to a flow whose slot has been reused.
        let Some((slot, mut flow)) = found.filter(|_| self.is_up(link)) else {
            return;
        };
        match &mut flow.step {
            Step::Registering(links) => {
                links[link] = false;
                self.rkey_flows.set(slot, Some(flow));
            }
            Step::Sent { link: sent_on, .. } if *sent_on == link => {
                self.finish_rkey_flow(slot, flow);
            }
            _ => {}
        }
    }

    /// Handles the peer's reply to our CONFIRM RKEY or DELETE RKEY.
    pub(super) fn on_rkey_reply(&mut self, via: LinkId, reply: &Body, driver: &mut impl Driver) {
        let awaited = self.rkey_flows.sent().find(|&(_, _, link, _)| link == via);
        let Some((slot, flow, ..)) = awaited.filter(|_| !self.config.key_notices) else {
            return;
        };
        match reply {
            Body::ConfirmRkey(it) if !flow.is_delete => {
                if self.key(flow.rmb, via) != Some(it.rkey) {
                    return;
                }
                let state = if it.refused {
                    State::Refused
                } else {
                    State::Confirmed
                };
                self.report_rkey_state(flow.rmb, state, driver);
            }
            // The reply need not repeat the rkey, and an rkey that the peer never knew is gone too.
            Body::DeleteRkey(_) if flow.is_delete => {}
            _ => return,
        }
        self.finish_rkey_flow(slot, flow);
    }
}
