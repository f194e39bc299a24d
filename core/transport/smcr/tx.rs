// SPDX-License-Identifier: GPL-2.0

//! The sending half of a connection on SMC-R.

use crate::{
    budget,
    cdc::{Delivery, Flow, Offer, Packet, Record, Sender},
    clc::Options,
    core::{connection::SendQueue, transport::Sent},
    ib::{Channel, Notice},
    llc::{LinkId, PeerRmbId, Rtoken, TxPath},
    sys::{ib, invariant},
};
use kernel::prelude::*;

/// The bytes before a record's data in a bundle.
const RECORD_HEADER: u32 = Packet::SIZE as u32;

pub struct Tx {
    rmb: PeerRmbId,
    /// The offset of the connection's RMBE in the peer's RMB.
    offset: u64,
    link: LinkId,
    /// The RMB's rtoken on `link`. It is `None` until a link has first been chosen.
    rtoken: Option<Rtoken>,
    /// The peer has agreed to bundles.
    uses_bundles: bool,
    /// How many bytes had come from the peer when we last sent a record.
    received_at_last_record: u64,
    sender: Sender,
}

/// The outcome of choosing a link.
pub(super) enum Rerouted {
    Same,
    /// The connection has moved to another link. Nothing is in flight any more, and this many of
    /// the oldest queued bytes are no longer needed.
    Moved(u32),
    Lost,
}

impl Tx {
    /// Sends on `link` to the RMBE at `offset` of `rmb`, whose connection has the alert `token`.
    pub fn new(rmb: PeerRmbId, offset: u64, link: LinkId, token: u32) -> Self {
        Self {
            rmb,
            offset,
            link,
            rtoken: None,
            uses_bundles: false,
            received_at_last_record: 0,
            sender: Sender::new(token),
        }
    }

    pub(super) fn link(&self) -> LinkId {
        self.link
    }

    /// Posts up to `limit` bytes and a CDC message. `in_flight` counts the message if the
    /// connection is to wait for its completion.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        channel: &Channel,
        flow: &mut Flow,
        queue: &SendQueue,
        limit: u32,
        in_flight: &mut u32,
    ) -> Sent {
        let Some(Rtoken { rkey, address }) = self.rtoken else {
            return Sent::Blocked;
        };
        let ring = address.wrapping_add(self.offset);
        let posted = channel.send(self.link, |requests, free_requests| {
            if let Some(notice) = self.add_to_bundle(requests, channel, flow, queue, limit)? {
                return Ok(notice);
            }
            let put = |to: u32, back, most| {
                let (pages, offset, len) = queue.piece(back, most)?;
                let source = ib::WriteSource {
                    pages,
                    offset,
                    len,
                    // A chunk that stays mapped is freed late, so none does while memory is short.
                    is_reused: !budget::is_tight(),
                };
                requests.write(source, ring.wrapping_add(to.into()), rkey)
            };
            let most_writes = free_requests.saturating_sub(1);
            let (packet, delivery) = self.sender.transmit(flow, limit, most_writes, put)?;
            requests.message(&packet.encode(), channel.tag(delivery))?;
            Ok(Notice::Prompt)
        });
        match posted {
            Some(Notice::Prompt) => {
                *in_flight = invariant::add(*in_flight, 1);
                Sent::Posted
            }
            // The bytes stay queued until the completion, but no write gathers behind the message.
            Some(Notice::Deferred) => Sent::Posted,
            None => Sent::Blocked,
        }
    }

    /// Puts the message and its bytes into a bundle, if one has room.
    #[inline]
    fn add_to_bundle(
        &mut self,
        requests: &mut ib::SendQueue,
        channel: &Channel,
        flow: &mut Flow,
        queue: &SendQueue,
        limit: u32,
    ) -> Result<Option<Notice>> {
        if !self.uses_bundles || !self.sender.can_carry() {
            return Ok(None);
        }
        let is_alone = requests.is_idle();
        let place = requests.place_for_record(limit.saturating_add(RECORD_HEADER))?;
        let Some((bundle, start)) = place else {
            return Ok(None);
        };
        let mut end = start.wrapping_add(RECORD_HEADER);
        let put = |_, back, most| {
            let (pages, from, len) = queue.piece(back, most)?;
            bundle.copy_from(end, pages, from, len)?;
            end = end.wrapping_add(len);
            Ok::<_, Error>(len)
        };
        let (packet, delivery) = self.sender.transmit(flow, limit, u32::MAX, put)?;
        let len = end.wrapping_sub(start);
        let carried = u16::try_from(len.wrapping_sub(RECORD_HEADER))?;
        bundle.write(start, &Record::head(&packet, carried))?;
        // A reply needs no interrupt, since the peer's next message will soon find its completion.
        // A one-way stream needs one, so that its bytes can gather behind the message.
        let received = flow.inbound.received();
        let is_reply = core::mem::replace(&mut self.received_at_last_record, received) != received;
        let (notice, delivery) = if is_alone && is_reply && flow.is_plain() {
            (Notice::Deferred, delivery.unawaited())
        } else {
            (Notice::Prompt, delivery)
        };
        requests.add_record(len, channel.tag(delivery))?;
        Ok(Some(notice))
    }

    /// Notes a message's completion. Returns how many of the oldest bytes are no longer needed.
    #[inline]
    pub(super) fn complete(&mut self, flow: &mut Flow, delivery: Delivery) -> u32 {
        self.sender.delivered(flow, delivery)
    }

    /// Writes to the ring that the peer offers from now on, and returns whether it can.
    pub(super) fn switch_ring(&mut self, channel: &Channel, offer: &Offer) -> bool {
        let Some((rmb, rtoken)) = self
            .rtoken
            .and_then(|_| channel.tx_path_to(offer, self.link))
        else {
            return false;
        };
        self.rmb = rmb;
        self.offset = 0;
        self.rtoken = Some(rtoken);
        true
    }

    /// Asks the group for a link, at first and whenever one has gone (RFC 7609, section 4.6.2).
    pub(super) fn choose_link(&mut self, channel: &Channel, flow: &mut Flow) -> Rerouted {
        let (link, rtoken) = match channel.tx_path(self.rmb, self.link, self.rtoken.is_some()) {
            None | Some(TxPath::Wait) => return Rerouted::Same,
            Some(TxPath::Lost) => return Rerouted::Lost,
            Some(TxPath::Use(link, rtoken)) => (link, rtoken),
        };
        self.link = link;
        if self.rtoken.replace(rtoken).is_some() {
            return Rerouted::Moved(self.sender.switch(flow));
        }
        let agreed = channel.group().options();
        self.uses_bundles = agreed.has(Options::BUNDLES);
        Rerouted::Same
    }
}
