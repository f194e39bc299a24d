// SPDX-License-Identifier: GPL-2.0

//! The seam: a connection puts bytes at an offset of the peer's ring and publishes its cursors.
//! Only here is it known whether that is an RDMA write or a store to shared memory.

mod rdma;

pub use rdma::{LinkPoller, RdmaInlet, RdmaOutlet};

use super::send_queue::SendQueue;
use crate::{
    cdc::{Delivery, Flow, Message, Packet, Span, Verdict},
    ism,
    llc::LinkId,
    sys::Pages,
};
use kernel::prelude::*;

/// The peer's half of a transport.
pub enum Outlet {
    Rdma(RdmaOutlet),
    Dibs(ism::Outlet),
    Local,
}

impl Outlet {
    /// The pages that hold the peer's ring, and where it starts, if a program's bytes can be
    /// copied straight there.
    pub fn mapped_ring(&self) -> Option<(&Pages, u32)> {
        match self {
            Self::Rdma(_) | Self::Local => None,
            Self::Dibs(outlet) => outlet.mapped_ring(),
        }
    }
}

/// Our half.
pub enum Inlet {
    Rdma(RdmaInlet),
    Dibs(ism::Channel),
    /// The peer's token differs in its lowest bit.
    Local {
        token: u64,
    },
}

/// What became of a message and the bytes before it.
pub enum Sent {
    Delivered(u32),
    /// A local peer has these bytes already, and the caller gives it the message.
    ByHand(u32, Message),
    /// `Connection::delivered` follows, or a move to another link.
    InFlight,
    /// Nothing went. `Connection::resume` follows, a move, or the end of the transport.
    Later,
}

/// What became of the way to the peer.
pub enum Rerouted {
    Same,
    /// Nothing is in flight any more, and this many of the oldest bytes are no longer needed.
    Moved(u32),
    Lost,
}

/// Dropping it sleeps.
pub struct Transport {
    pub outlet: Option<Outlet>,
    pub inlet: Inlet,
}

impl Transport {
    /// Moves up to `limit` bytes from the queue into the peer's ring, and sends a message.
    #[inline]
    pub fn transmit(&mut self, flow: &mut Flow, queue: &SendQueue, limit: u32) -> Result<Sent> {
        match (&mut self.outlet, &self.inlet) {
            (Some(Outlet::Local), _) => {
                flow.outbound.produce(limit);
                Ok(Sent::ByHand(limit, flow.announce()))
            }
            (Some(Outlet::Dibs(outlet)), _) => {
                let moved = flow.outbound.fill(limit, u32::MAX, |to, back, most| {
                    let (pages, from, len) = queue.piece(back, most)?;
                    outlet.write(to, pages, from, len).map(|()| len)
                })?;
                outlet.publish(&flow.announce())?;
                Ok(Sent::Delivered(moved))
            }
            (Some(Outlet::Rdma(outlet)), Inlet::Rdma(inlet)) => {
                Ok(outlet.transmit(&inlet.lease, flow, queue, limit))
            }
            _ => Ok(Sent::Later),
        }
    }

    /// A message has been acknowledged. Returns how many of the oldest bytes are no longer needed.
    #[inline]
    pub fn delivered(&mut self, flow: &mut Flow, delivery: Delivery) -> u32 {
        match &mut self.outlet {
            Some(Outlet::Rdma(outlet)) => outlet.sender.delivered(flow, delivery),
            _ => 0,
        }
    }

    /// Looks for the way to the peer: at first, and whenever a link has gone.
    pub fn reroute(&mut self, flow: &mut Flow) -> Rerouted {
        match (&mut self.outlet, &self.inlet) {
            (Some(Outlet::Rdma(outlet)), Inlet::Rdma(inlet)) => outlet.reroute(&inlet.lease, flow),
            _ => Rerouted::Same,
        }
    }

    #[inline]
    pub fn receive(&mut self, packet: &Packet, link: LinkId, flow: &Flow) -> Verdict {
        match &mut self.inlet {
            Inlet::Rdma(inlet) => inlet.receive(packet, link, flow),
            Inlet::Dibs(_) | Inlet::Local { .. } => Verdict::Ignore,
        }
    }

    /// Whether a message from before the peer's move to another link is still missing.
    pub fn is_in_doubt(&self) -> bool {
        matches!(&self.inlet, Inlet::Rdma(inlet) if inlet.receiver.is_in_doubt())
    }

    /// Makes bytes that the peer has put into our ring visible to the CPU.
    #[inline]
    pub fn arrived(&self, span: Span) {
        if let Inlet::Rdma(inlet) = &self.inlet {
            inlet.lease.arrived(span, inlet.last_link);
        }
    }

    /// Lets our ring go. It serves another connection only if `reusable`. Sleeps.
    pub fn close(mut self, received: u64, reusable: bool) {
        if let Inlet::Rdma(RdmaInlet { lease, .. }) = &mut self.inlet {
            lease.end(received, reusable);
        }
    }
}
