// SPDX-License-Identifier: GPL-2.0

//! What a link group tells its connections: messages, completions and the loss of links.

use super::{both_halves, tx::Rerouted, Smcr};
use crate::{
    cdc::{Delivery, Message, Record, Verdict},
    clc::Reason,
    core::connection::{Connection, Effects, State},
    ib,
    llc::LinkId,
    sys::{
        self,
        errno::{ECONNABORTED, ECONNRESET, EPROTO},
        net::Route,
    },
    wire::Instant,
};
use kernel::sync::Arc;

/// How long a message that our adapter has acknowledged may take to reach us.
const VALIDATION_MS: u32 = 2000;

impl ib::Owner for Connection {
    fn received(self: Arc<Self>, record: &Record<'_>, link: LinkId) {
        self.update(|state, effects| {
            let Some(Smcr {
                attachment: Some(attachment),
                ring,
                validation_due,
                ..
            }) = Smcr::of(&mut state.transport)
            else {
                return;
            };
            if let Some((span, bytes)) = record.place(&state.flow) {
                if ring.store(span, bytes).is_err() {
                    return self.fail_for(state, effects, Reason::BAD_CURSOR, EPROTO);
                }
            }
            attachment.last_link = link;
            match attachment
                .receiver
                .receive(&record.packet, link, &state.flow)
            {
                Verdict::Apply(message) => self.apply(state, effects, &message),
                Verdict::ApplyAndRelease(message) => {
                    apply_and_release(&self, state, effects, message)
                }
                Verdict::Ignore => {}
                Verdict::AwaitValidation => {
                    *validation_due = Some(sys::now().after(VALIDATION_MS));
                    self.set_timer(state);
                }
            }
        });
    }

    fn delivered(self: Arc<Self>, delivery: Delivery) {
        self.update(|state, _| {
            let Some(smcr) = Smcr::of(&mut state.transport) else {
                return;
            };
            // A move to another link resets the count, so a late completion may find it at zero.
            smcr.in_flight = smcr.in_flight.saturating_sub(delivery.is_awaited().into());
            if let Some((_, tx)) = both_halves(&mut smcr.attachment) {
                let len = tx.complete(&mut state.flow, delivery);
                super::release_delivered(&self, state, len);
            }
        });
    }

    fn send_queue_has_room(self: Arc<Self>) {
        self.resume();
    }

    fn fail_over(self: Arc<Self>) {
        self.update(|state, effects| choose_link(&self, state, effects));
    }

    /// Returns the stream to TCP, or else ends it, if an IPsec policy now covers its TCP connection.
    /// It would otherwise go on in clear.
    fn policies_changed(self: Arc<Self>) {
        let is_covered =
            self.sock.route() == Route::Ipsec || self.sock.filtered_route() == Route::Ipsec;
        if is_covered && !self.request_return(Reason::RETURN_IPSEC) {
            self.abort_for(Reason::IPSEC, ECONNABORTED);
        }
    }

    fn group_ended(self: Arc<Self>) {
        self.lose_transport();
    }
}

/// Applies `message`, and then the messages that a failover has held back for it.
#[cold]
fn apply_and_release(
    connection: &Connection,
    state: &mut State,
    effects: &mut Effects,
    mut message: Message,
) {
    loop {
        connection.apply(state, effects, &message);
        let Some(Smcr {
            attachment: Some(attachment),
            ..
        }) = Smcr::of(&mut state.transport)
        else {
            return;
        };
        let Some((held, link)) = attachment.receiver.release(&state.flow) else {
            return;
        };
        if !attachment.channel.can_sync(link) {
            return connection.fail_for(state, effects, Reason::FAILOVER, ECONNRESET);
        }
        attachment.last_link = link;
        message = held;
    }
}

/// Finds the link to send on, and fails the connection if there is none.
pub(super) fn choose_link(connection: &Connection, state: &mut State, effects: &mut Effects) {
    let Some(smcr) = Smcr::of(&mut state.transport) else {
        return;
    };
    let halves = both_halves(&mut smcr.attachment);
    let Some((channel, tx)) = halves.filter(|_| !state.closing.transport_failed) else {
        return;
    };
    match tx.choose_link(channel, &mut state.flow) {
        Rerouted::Same => {}
        Rerouted::Moved(len) => {
            smcr.in_flight = 0;
            connection.release_queued(state, len);
        }
        Rerouted::Lost => connection.fail_transport(state, effects),
    }
}

/// Resets the stream if a failover has lost some of the peer's bytes (RFC 7609, section 4.6.1).
pub fn check_failover(
    connection: &Connection,
    state: &mut State,
    effects: &mut Effects,
    now: Instant,
) {
    let Some(smcr) = Smcr::of(&mut state.transport) else {
        return;
    };
    let is_due = smcr.validation_due.take_if(|due| *due <= now).is_some();
    let attachment = smcr.attachment.as_ref();
    let is_missing = attachment.is_some_and(|it| it.receiver.is_validating());
    if is_due && is_missing && !state.flow.is_broken() && !state.flow.is_returning() {
        connection.fail_for(state, effects, Reason::FAILOVER, ECONNRESET);
    }
}
