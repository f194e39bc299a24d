// SPDX-License-Identifier: GPL-2.0

//! A connection's two halves on SMC-R. Each end sends on one link, and receives on any.

use super::{Rerouted, Sent};
use crate::{
    cdc::{Flow, Offer, Packet, Receiver, Record, Sender, Verdict},
    clc::Options,
    core::{group::Group, seat::Lease, send_queue::SendQueue, tenants::index_of},
    ib::Notice,
    llc::{LinkId, Loss, PeerRef, RemoteKey, Way},
    sys::{errno::ENOLINK, ib},
};
use kernel::{prelude::*, sync::Arc};

const HEAD: u32 = Packet::SIZE as u32;

pub struct RdmaInlet {
    pub lease: Lease,
    pub(super) receiver: Receiver<LinkId>,
    pub(super) last_link: LinkId,
}

impl RdmaInlet {
    pub fn new(lease: Lease) -> Self {
        Self {
            lease,
            receiver: Receiver::default(),
            last_link: LinkId::default(),
        }
    }

    pub fn poller(&self) -> LinkPoller {
        LinkPoller(self.lease.seat.group.clone())
    }

    #[inline]
    pub(super) fn receive(&mut self, packet: &Packet, link: LinkId, flow: &Flow) -> Verdict {
        self.last_link = link;
        self.receiver.receive(packet, link, flow)
    }
}

/// Lets a reader look for its messages itself, with its connection unlocked.
pub struct LinkPoller(Arc<Group>);

impl LinkPoller {
    /// Drains each link once. It doesn't sleep, and no spinlock may be held.
    pub fn busy_poll(&self) {
        self.0.busy_poll();
    }
}

pub struct RdmaOutlet {
    rmb: PeerRef,
    /// Where in that RMB the connection's element starts.
    offset: u64,
    pub link: LinkId,
    /// `None` until the way has first been found.
    key: Option<RemoteKey>,
    /// The peer takes bundles.
    bundles: bool,
    /// How many bytes had come from the peer at our last record.
    heard: u64,
    pub(super) sender: Sender,
}

impl RdmaOutlet {
    pub fn new(rmb: PeerRef, offset: u64, link: LinkId, token: u32) -> Self {
        Self {
            rmb,
            offset,
            link,
            key: None,
            bundles: false,
            heard: 0,
            sender: Sender::new(token),
        }
    }

    #[inline]
    pub(super) fn transmit(
        &mut self,
        lease: &Lease,
        flow: &mut Flow,
        queue: &SendQueue,
        limit: u32,
    ) -> Sent {
        let Some(RemoteKey { rkey, address }) = self.key else {
            return Sent::Later;
        };
        let (group, token) = (&lease.seat.group, lease.room.token);
        let ring = address.wrapping_add(self.offset);
        let posted = group
            .link(self.link)
            .send_data(index_of(token), |requests, room| {
                if let Some(notice) = self.carry(requests, token, flow, queue, limit)? {
                    return Ok(notice);
                }
                let put = |to: u32, back, most| {
                    let (pages, from, len) = queue.piece(back, most)?;
                    requests.write(pages, from, len, ring.wrapping_add(to.into()), rkey)?;
                    Ok::<_, Error>(len)
                };
                let (packet, delivery) =
                    self.sender
                        .transmit(flow, limit, room.saturating_sub(1), put)?;
                requests.message(&packet.encode(), Group::tag(token, delivery))?;
                Ok(Notice::Prompt)
            });
        match posted {
            Ok(Some(Notice::Prompt)) => return Sent::InFlight,
            // Its bytes stay in the queue until it is acknowledged, but nothing gathers behind it.
            Ok(Some(Notice::Leisurely)) => return Sent::Delivered(0),
            // With `ENOLINK`, the group knows already.
            Err(error) if error != ENOLINK => group.lose_link(self.link, Loss::Request),
            Ok(None) | Err(_) => {}
        }
        Sent::Later
    }

    /// Puts the message and its bytes into a bundle, if one has room.
    #[inline]
    fn carry(
        &mut self,
        requests: &mut ib::SendQueue,
        token: u32,
        flow: &mut Flow,
        queue: &SendQueue,
        limit: u32,
    ) -> Result<Option<Notice>> {
        if !self.bundles || !self.sender.can_carry() {
            return Ok(None);
        }
        let is_alone = requests.is_idle();
        let Some((bundle, start)) = requests.place_for_record(limit.saturating_add(HEAD))? else {
            return Ok(None);
        };
        let mut end = start.wrapping_add(HEAD);
        let put = |_, back, most| {
            let (pages, from, len) = queue.piece(back, most)?;
            bundle.copy_from(end, pages, from, len)?;
            end = end.wrapping_add(len);
            Ok::<_, Error>(len)
        };
        let (packet, delivery) = self.sender.transmit(flow, limit, u32::MAX, put)?;
        let len = end.wrapping_sub(start);
        let carried = u16::try_from(len.wrapping_sub(HEAD))?;
        bundle.write(start, &Record::head(&packet, carried))?;
        // In a dialogue the peer's next message is soon there. In a stream, bytes should gather.
        let heard = flow.inbound.received();
        let is_reply = core::mem::replace(&mut self.heard, heard) != heard;
        let (notice, delivery) = match is_alone && is_reply && flow.is_plain() {
            true => (Notice::Leisurely, delivery.unawaited()),
            false => (Notice::Prompt, delivery),
        };
        requests.add_record(len, Group::tag(token, delivery))?;
        Ok(Some(notice))
    }

    /// Writes to the offered ring from now on, and returns whether it can.
    pub fn aim_at(&mut self, lease: &Lease, offer: &Offer) -> bool {
        let way = self.key.and_then(|_| lease.way_to(offer, self.link));
        if let Some((rmb, key)) = way {
            (self.rmb, self.offset, self.key) = (rmb, 0, Some(key));
        }
        way.is_some()
    }

    pub(super) fn reroute(&mut self, lease: &Lease, flow: &mut Flow) -> Rerouted {
        match lease.way(self.rmb, self.link, self.key.is_some()) {
            None | Some(Way::Wait) => Rerouted::Same,
            Some(Way::Lost) => Rerouted::Lost,
            Some(Way::Use(link, key)) => {
                self.link = link;
                match self.key.replace(key) {
                    None => {
                        let agreed = lease.seat.group.state.lock().terms.options;
                        self.bundles = agreed.has(Options::BUNDLES);
                        Rerouted::Same
                    }
                    Some(_) => Rerouted::Moved(self.sender.switch(flow)),
                }
            }
        }
    }
}
