// SPDX-License-Identifier: GPL-2.0

//! What an SMC-R link group tells a connection.

use super::{Connection, Effects, State};
use crate::{
    cdc::{Delivery, Record, Verdict},
    clc::Reason,
    core::transport::{Inlet, LinkPoller, Rerouted},
    llc::LinkId,
    sys,
    sys::errno::{ECONNRESET, EPROTO},
    wire::Instant,
};
use kernel::sync::Arc;

/// How long a message that our adapter has acknowledged may take to reach us.
const DOUBT_MS: u32 = 2000;

impl Connection {
    #[inline]
    pub(in crate::core) fn receive_record(self: &Arc<Self>, record: &Record<'_>, link: LinkId) {
        self.update(|state, effects| {
            let Some(transport) = &mut state.transport else {
                return;
            };
            if let Some((span, bytes)) = record.place(&state.flow) {
                if state.inbox.store(span, bytes).is_err() {
                    return self.fail_for(state, effects, Reason::BAD_CURSOR, EPROTO);
                }
            }
            match transport.receive(&record.packet, link, &state.flow) {
                Verdict::Apply(message) => self.apply(state, effects, &message),
                Verdict::Ignore => {}
                Verdict::Doubt => {
                    state.doubt_until = Some(sys::now().after(DOUBT_MS));
                    self.set_deadline(state);
                }
            }
        });
    }

    pub(super) fn poller(&self) -> Option<LinkPoller> {
        match &self.state.lock().transport.as_ref()?.inlet {
            Inlet::Rdma(inlet) => Some(inlet.poller()),
            _ => None,
        }
    }

    /// Resets the stream if a failover has lost some of the peer's bytes.
    pub(super) fn end_doubt(&self, state: &mut State, effects: &mut Effects, now: Instant) {
        let is_over = state.doubt_until.take_if(|until| *until <= now).is_some();
        let is_missing = state.transport.as_ref().is_some_and(|it| it.is_in_doubt());
        if is_over && is_missing && !state.flow.is_broken() {
            self.fail_for(state, effects, Reason::FAILOVER, ECONNRESET);
        }
    }

    /// The peer's adapter has acknowledged a message, and the bytes before it.
    pub(in crate::core) fn delivered(self: &Arc<Self>, delivery: Delivery) {
        self.update(|state, _| {
            state.in_flight = state.in_flight.saturating_sub(delivery.is_awaited().into());
            if let Some(transport) = &mut state.transport {
                let len = transport.delivered(&mut state.flow, delivery);
                Self::release(state, len);
            }
        });
    }

    /// A link has gone, and both ends have stopped it.
    pub(in crate::core) fn reroute(self: &Arc<Self>) {
        self.update(|state, effects| self.find_way(state, effects));
    }

    pub(super) fn find_way(&self, state: &mut State, effects: &mut Effects) {
        let Some(transport) = state.transport.as_mut().filter(|_| !state.closing.severed) else {
            return;
        };
        match transport.reroute(&mut state.flow) {
            Rerouted::Same => {}
            Rerouted::Moved(len) => {
                state.in_flight = 0;
                Self::release(state, len);
            }
            Rerouted::Lost => self.sever(state, effects),
        }
    }
}
