// SPDX-License-Identifier: GPL-2.0

//! SMC-R. Bytes go by RDMA write into the peer's RMBE, and a CDC message follows them on the same
//! link (RFC 7609, section 4.7). Each end sends on one link of its group, and receives on any.

mod events;
mod resize;
mod tx;

pub(super) use events::check_failover;
pub(super) use resize::{limit_ring, resize_ring};
pub use tx::Tx;

use super::{Ring, Sent, Transport, TransportInfo};
use crate::{
    budget,
    cdc::{Flow, Receiver, Span},
    clc::Options,
    core::connection::{Connection, Effects, SendQueue, State},
    ib::{Channel, Group},
    llc::LinkId,
    sys::{self, net::Sock},
    wire::Instant,
};
use kernel::{prelude::*, sync::Arc};

pub struct Smcr {
    ring: Ring,
    /// The ring that `ring` has replaced, until its last bytes have been read.
    old_ring: Option<Ring>,
    attachment: Option<Attachment>,
    /// The number of CDC messages whose acknowledgement the connection awaits.
    in_flight: u32,
    /// When a message that failover validation has found missing must have arrived.
    validation_due: Option<Instant>,
    /// When the ring's size is next reviewed.
    review_due: Option<Instant>,
    sizing: RingSizing,
}

/// The connection's place in its link group. Dropping it sleeps.
pub struct Attachment {
    /// The way to the peer's RMBE, once the connection is open.
    tx: Option<Tx>,
    channel: Channel,
    receiver: Receiver<LinkId>,
    /// The link that brought the peer's last message.
    last_link: LinkId,
}

impl Attachment {
    pub(super) fn free(mut self, received: u64, is_reusable: bool) {
        self.channel.end(received, is_reusable);
    }
}

/// Which of a connection's two rings may change size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RingSizing {
    /// The group hasn't agreed to elastic rings.
    Fixed,
    /// The peer's ring may change, but the size of ours has been chosen.
    PeerOnly,
    /// Our ring starts small, and follows its stream.
    Elastic,
}

impl RingSizing {
    fn apply(self, flow: &mut Flow, options: Options) {
        if self != Self::Fixed {
            flow.allow_resizing(resize::sizes(options), self == Self::Elastic);
        }
    }
}

pub(super) struct Poller(Arc<Group>);

impl Poller {
    pub(super) fn poll(&self) {
        self.0.busy_poll();
    }
}

/// Makes a connection that receives in the RMBE of `channel`.
pub fn new_connection(
    sock: &Sock,
    channel: Channel,
    sizing: RingSizing,
    options: Options,
) -> Result<Arc<Connection>> {
    let ring_size = channel.rmbe.size.bytes();
    let slot = KBox::new_uninit(GFP_KERNEL_ACCOUNT)?;
    let smcr = slot.write(Smcr {
        ring: Ring {
            pages: channel.rmbe.pages.clone(),
            base: 0,
        },
        old_ring: None,
        attachment: Some(Attachment {
            tx: None,
            channel,
            receiver: Receiver::default(),
            last_link: LinkId::default(),
        }),
        in_flight: 0,
        validation_due: None,
        review_due: None,
        sizing,
    });
    Connection::new(sock, |state| {
        state.flow = Flow::new(ring_size);
        smcr.sizing.apply(&mut state.flow, options);
        state.transport = Transport::Smcr(smcr);
    })
}

pub(super) fn open(
    connection: &Arc<Connection>,
    state: &mut State,
    effects: &mut Effects,
    tx: Tx,
    buffer_size: u32,
) {
    let (flow, Transport::Smcr(smcr)) = (&mut state.flow, &mut state.transport) else {
        return;
    };
    if let Some(attachment) = &mut smcr.attachment {
        attachment.tx = Some(tx);
    }
    flow.outbound.open(buffer_size);
    if state.options.has(Options::ELASTIC_RINGS) {
        // The Confirm may have fewer extensions than the Accept had.
        smcr.sizing.apply(flow, state.options);
        smcr.review_ring(connection, flow, sys::now());
    } else {
        flow.forbid_resizing();
    }
    events::choose_link(connection, state, effects);
}

/// Takes `len` delivered bytes off the send queue. Their chunks stay for a while, since a chunk that
/// is filled again is still mapped for the adapter.
#[inline]
fn release_delivered(connection: &Arc<Connection>, state: &mut State, len: u32) {
    connection.release_queued_and_keep(state, len, !budget::is_tight());
    if state.queue.chunks.has_spent() {
        connection.time_spent_chunks(state);
    }
}

impl Smcr {
    #[inline]
    fn of(transport: &mut Transport) -> Option<&mut Self> {
        let Transport::Smcr(smcr) = transport else {
            return None;
        };
        Some(smcr)
    }

    #[inline]
    pub(super) fn is_attached(&self) -> bool {
        self.attachment.is_some()
    }

    pub(super) fn detach(&mut self) -> Option<Attachment> {
        self.attachment.take()
    }

    #[inline]
    pub(super) fn ring(&self) -> &Ring {
        &self.ring
    }

    pub(super) fn old_ring(&self) -> Option<&Ring> {
        self.old_ring.as_ref()
    }

    #[inline]
    pub(super) fn has_message_in_flight(&self) -> bool {
        self.in_flight != 0
    }

    #[inline]
    pub(super) fn transmit(&mut self, flow: &mut Flow, queue: &SendQueue, limit: u32) -> Sent {
        let Some((channel, tx)) = both_halves(&mut self.attachment) else {
            return Sent::Blocked;
        };
        tx.transmit(channel, flow, queue, limit, &mut self.in_flight)
    }

    /// Makes the bytes that the peer has written at `span` visible to the CPU.
    #[inline]
    pub(super) fn sync_for_cpu(&self, span: Span) {
        if let Some(attachment) = self.attachment.as_ref().filter(|_| span.len != 0) {
            attachment.channel.sync_for_cpu(span, attachment.last_link);
        }
    }

    pub(super) fn poller(&self) -> Option<Poller> {
        let channel = &self.attachment.as_ref()?.channel;
        Some(Poller(channel.group().clone()))
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.validation_due
    }

    pub(super) fn info(&self) -> Option<TransportInfo> {
        let Attachment { tx, channel, .. } = self.attachment.as_ref()?;
        Some(TransportInfo::Rdma {
            link: tx.as_ref()?.link(),
            group: channel.group().clone(),
            token: channel.token(),
        })
    }
}

/// The receiving and sending halves of a connection that is open and attached.
#[inline]
fn both_halves(attachment: &mut Option<Attachment>) -> Option<(&mut Channel, &mut Tx)> {
    let Attachment { tx, channel, .. } = attachment.as_mut()?;
    Some((channel, tx.as_mut()?))
}
