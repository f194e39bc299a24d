// SPDX-License-Identifier: GPL-2.0

//! Elastic rings. `cdc::Flow` decides when a ring changes its size, and this file provides the
//! RMBEs.
//!
//! Offers and answers are handled under the connection's lock. The work item allocates and frees.

use super::{both_halves, Smcr};
use crate::{
    budget,
    cdc::{Answer, Flow, Sizes},
    clc::{BufferSize, Options},
    core::{
        connection::{Connection, Effects, State, READER_RETRY_MS},
        transport::Ring,
    },
    ib::{Group, ResizeRmbe, Rmbe, Waiter},
    sys::{self, WorkItem},
    wire::Instant,
};
use kernel::sync::Arc;

const REVIEW_MS: u32 = 1000;

/// Returns the bounds on the rings of a group with these `options`.
pub(super) fn sizes(options: Options) -> Sizes {
    if options.has(Options::LARGE_RINGS) {
        Sizes::LARGE
    } else {
        Sizes::STANDARD
    }
}

/// What the work item does next, outside the lock.
enum Step {
    Allocate(Request),
    Free(Rmbe),
}

/// A request for an RMBE to replace a ring of `present` bytes.
struct Request {
    group: Arc<Group>,
    present: u32,
    wanted: u32,
}

impl Smcr {
    /// Acts on the peer's offer of a ring, and on its answer to ours.
    #[inline]
    pub(in crate::core::transport) fn answer_resizing(
        &mut self,
        flow: &mut Flow,
        effects: &mut Effects,
    ) {
        if flow.has_resize_work() {
            self.switch_rings(flow, effects);
        }
    }

    #[cold]
    fn switch_rings(&mut self, flow: &mut Flow, effects: &mut Effects) {
        let Some((channel, tx)) = both_halves(&mut self.attachment) else {
            return;
        };
        flow.answer_offer(|offer| tx.switch_ring(channel, offer));
        if let Some(answer) = flow.take_answer() {
            channel.resize = match (channel.resize.take(), answer) {
                (Some(ResizeRmbe::Offered(rmbe)), Answer::Accepted) => {
                    let pages = rmbe.pages.clone();
                    let old_ring = core::mem::replace(&mut self.ring, Ring { pages, base: 0 });
                    self.old_ring = Some(old_ring);
                    let old = channel.replace_rmbe(rmbe, flow.inbound.received());
                    Some(ResizeRmbe::Old(old))
                }
                (Some(ResizeRmbe::Offered(rmbe)), Answer::Refused) => {
                    Some(ResizeRmbe::Refused(rmbe))
                }
                (other, _) => other,
            };
        }
        effects.queue_work |= flow.take_ring_event();
    }

    /// Reviews the ring's size if that is due, and sets the time of the next review.
    pub(super) fn review_ring(
        &mut self,
        connection: &Arc<Connection>,
        flow: &mut Flow,
        now: Instant,
    ) {
        if self.review_due.take_if(|due| *due <= now).is_some() {
            flow.review_ring();
        }
        if self.is_attached() && flow.needs_review() {
            connection.queue_at(*self.review_due.get_or_insert(now.after(REVIEW_MS)));
        }
    }

    fn next_step(&mut self, connection: &Arc<Connection>, flow: &mut Flow) -> Option<Step> {
        let now = sys::now();
        self.review_ring(connection, flow, now);
        let (channel, tx) = both_halves(&mut self.attachment)?;
        match channel.resize.take() {
            None => Some(Step::Allocate(Request {
                wanted: flow.wanted_ring()?,
                present: flow.inbound.size(),
                group: channel.group().clone(),
            })),
            Some(ResizeRmbe::Next(rmbe)) => {
                channel.resize = match rmbe.offer(tx.link(), connection.clone()) {
                    Ok(None) => Some(ResizeRmbe::Next(rmbe)),
                    Ok(Some(offer)) if flow.offer_ring(offer) => Some(ResizeRmbe::Offered(rmbe)),
                    _ => {
                        flow.back_off_resizing();
                        return Some(Step::Free(rmbe));
                    }
                };
                None
            }
            Some(ResizeRmbe::Refused(rmbe)) => Some(Step::Free(rmbe)),
            Some(ResizeRmbe::Old(rmbe)) if !flow.inbound.reads_old_ring() => {
                if connection.receiving.is_free() {
                    self.old_ring = None;
                    return Some(Step::Free(rmbe));
                }
                channel.resize = Some(ResizeRmbe::Old(rmbe));
                connection.queue_at(now.after(READER_RETRY_MS));
                None
            }
            waiting => {
                channel.resize = waiting;
                None
            }
        }
    }
}

/// Allocates the next ring or frees the old one, as far as either is due. Sleeps.
pub fn resize_ring(connection: &Arc<Connection>) {
    let next_step = |state: &mut State, _: &mut Effects| {
        limit_ring(connection, state);
        Smcr::of(&mut state.transport)?.next_step(connection, &mut state.flow)
    };
    while let Some(step) = connection.update(next_step) {
        match step {
            Step::Allocate(request) => allocate(connection, request),
            Step::Free(rmbe) => drop(rmbe),
        }
    }
}

/// Gives the connection its next RMBE, or tells its flow that there is none. Sleeps.
fn allocate(connection: &Arc<Connection>, request: Request) {
    let size = BufferSize::at_least(request.wanted, BufferSize::MAX_ELASTIC);
    // An RMBE that the connection doesn't take is dropped outside the lock.
    let mut rmbe = None;
    if budget::ring_bytes(request.wanted) == request.wanted {
        let make = || Rmbe::for_resize(&request.group, request.present, size);
        rmbe = connection.sock.charged(make);
    }
    connection.update(|state, _| {
        let Some(smcr) = Smcr::of(&mut state.transport) else {
            return;
        };
        match both_halves(&mut smcr.attachment) {
            Some((channel, _)) if rmbe.is_some() => {
                channel.resize = rmbe.take().map(ResizeRmbe::Next)
            }
            _ => state.flow.back_off_resizing(),
        }
    });
}

/// Keeps an elastic ring within the receive buffer, half of which is for data.
pub fn limit_ring(connection: &Connection, state: &mut State) {
    let Sizes { least, usual, most } = Sizes::STANDARD;
    let ring = |buffer: u32, most| (buffer / 2).clamp(least, most).next_power_of_two();
    let usual = ring(connection.sock.receive_buffer(), usual);
    let most = ring(connection.sock.largest_receive_buffer(), most);
    // Beyond the standard sizes a ring follows `SO_RCVBUF`, which grows only with a fast stream.
    let large = ring(connection.sock.receive_buffer(), sizes(state.options).most);
    state.flow.inbound.set_size_limits(usual, most.max(large));
}

/// The peer has confirmed the next RMB's rkey, so the ring can be offered.
impl Waiter for Connection {
    fn wake(self: Arc<Self>) {
        self.queue();
    }
}
