// SPDX-License-Identifier: GPL-2.0

//! Elastic rings on SMC-R: the memory and the timing for what `cdc::Flow` decides.
//!
//! Offers and answers are dealt with under the lock. The job makes a ring and gives one back.

use super::{inbox::Pieces, Connection, Effects, Mode, State};
use crate::{
    budget,
    cdc::{Answer, Sizes, Span},
    clc::BufferSize,
    core::{
        group::Group,
        room::Room,
        seat::{Lease, Spare},
        transport::{Inlet, Outlet, RdmaOutlet, Transport},
        Waiter,
    },
    sys::{self, net::poll, Pages, Worker},
    wire::Instant,
};
use kernel::sync::Arc;

const REVIEW_MS: u32 = 1000;
/// How soon to look again whether a reader has finished its copy.
const READER_MS: u32 = 1;

#[derive(Default)]
pub struct Rings {
    /// The one that was replaced. Its last bytes can be read even if the transport is lost.
    former: Option<Pages>,
    review_at: Option<Instant>,
}

impl Rings {
    #[cold]
    pub fn find_in_former(&self, span: Span) -> Option<(&Pages, Pieces, u32)> {
        Some((self.former.as_ref()?, span.pieces(0), span.len))
    }
}

/// What the job does next.
enum Chore {
    Make {
        group: Arc<Group>,
        token: u32,
        present: u32,
        wanted: u32,
    },
    GiveBack(Room),
}

fn halves(transport: &mut Option<Transport>) -> Option<(&mut Lease, &mut RdmaOutlet)> {
    let transport = transport.as_mut()?;
    match (&mut transport.inlet, transport.outlet.as_mut()?) {
        (Inlet::Rdma(inlet), Outlet::Rdma(outlet)) => Some((&mut inlet.lease, outlet)),
        _ => None,
    }
}

impl Connection {
    /// Both ends know the extension. Our own ring changes only if it `adapts`.
    pub(in crate::core) fn allow_resizing(&self, adapts: bool) {
        self.state
            .lock()
            .flow
            .allow_resizing(Sizes::STANDARD, adapts);
    }

    /// Acts on the peer's offer, and on its answer to ours.
    #[cold]
    pub(super) fn settle_rings(&self, state: &mut State, effects: &mut Effects) {
        let State {
            flow,
            transport,
            inbox,
            rings,
            ..
        } = state;
        let Some((lease, outlet)) = halves(transport) else {
            return;
        };
        flow.answer_offer(|offer| outlet.aim_at(lease, offer));
        if let Some(answer) = flow.take_answer() {
            lease.spare = match (lease.spare.take(), answer) {
                (Some(Spare::Offered(room)), Answer::Accepted) => {
                    rings.former = inbox.replace_ring(room.pages.clone());
                    let mut former = core::mem::replace(&mut lease.room, room);
                    former.written = u32::try_from(flow.inbound.received()).unwrap_or(u32::MAX);
                    Some(Spare::Former(former))
                }
                (Some(Spare::Offered(room)), Answer::Refused) => Some(Spare::Refused(room)),
                (other, _) => other,
            };
        }
        if flow.take_stir() {
            effects.job = true;
            self.wake_if_short_of_promise(state, effects);
        }
    }

    /// A reader whose low-water mark counted on a larger ring may have to make do.
    fn wake_if_short_of_promise(&self, state: &State, effects: &mut Effects) {
        let (inbound, low_water) = (&state.flow.inbound, self.sock.low_water());
        if low_water > 1 && inbound.is_readable(low_water, || self.sock.urgent_is_inline()) {
            effects.events |= poll::IN;
        }
    }

    /// The job's part. Sleeps.
    pub(super) fn tend_ring(self: &Arc<Self>) {
        if !matches!(self.mode, Mode::Rdma) {
            return;
        }
        while let Some(chore) = self.update(|state, effects| self.next_chore(state, effects)) {
            match chore {
                Chore::GiveBack(room) => drop(room),
                Chore::Make {
                    group,
                    token,
                    present,
                    wanted,
                } => {
                    let size = BufferSize::at_least(wanted, BufferSize::MAX_RDMA);
                    let make = || Room::spare(&group, token, present, size);
                    let is_allowed = budget::ring_bytes(wanted) == wanted;
                    let mut room = is_allowed.then(|| self.sock.charged(make)).flatten();
                    self.update(|state, effects| match halves(&mut state.transport) {
                        Some((lease, _)) if room.is_some() => {
                            lease.spare = room.take().map(Spare::Next)
                        }
                        _ => self.forgo_resizing(state, effects),
                    });
                }
            }
        }
    }

    fn forgo_resizing(&self, state: &mut State, effects: &mut Effects) {
        state.flow.forgo_resizing();
        self.wake_if_short_of_promise(state, effects);
    }

    fn next_chore(self: &Arc<Self>, state: &mut State, effects: &mut Effects) -> Option<Chore> {
        let now = sys::now();
        self.review_ring(state, now);
        let State {
            flow,
            transport,
            rings,
            ..
        } = state;
        let (lease, outlet) = halves(transport)?;
        match lease.spare.take() {
            None => Some(Chore::Make {
                wanted: flow.wanted_ring()?,
                present: flow.inbound.size(),
                token: lease.room.token,
                group: lease.seat.group.clone(),
            }),
            Some(Spare::Next(room)) => {
                lease.spare = match room.offer(outlet.link, self.clone()) {
                    Ok(None) => Some(Spare::Next(room)),
                    Ok(Some(offer)) if flow.offer_ring(offer) => Some(Spare::Offered(room)),
                    _ => {
                        self.forgo_resizing(state, effects);
                        return Some(Chore::GiveBack(room));
                    }
                };
                None
            }
            Some(Spare::Refused(room)) => Some(Chore::GiveBack(room)),
            Some(Spare::Former(room)) if !flow.inbound.reads_former() => {
                if self.receiving.is_free() {
                    rings.former = None;
                    return Some(Chore::GiveBack(room));
                }
                lease.spare = Some(Spare::Former(room));
                self.run_at(now.after(READER_MS));
                None
            }
            waiting => {
                lease.spare = waiting;
                None
            }
        }
    }

    /// Reviews the ring if that is due, and sets the time of the next review.
    pub(super) fn review_ring(self: &Arc<Self>, state: &mut State, now: Instant) {
        if state.rings.review_at.take_if(|at| *at <= now).is_some() {
            state.flow.review_ring();
        }
        if state.transport.is_some() && state.flow.needs_review() {
            self.run_at(*state.rings.review_at.get_or_insert(now.after(REVIEW_MS)));
        }
    }
}

/// The peer may now be told of the next ring.
impl Waiter for Connection {
    fn wake(self: Arc<Self>) {
        self.run_soon();
    }
}
