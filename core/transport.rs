// SPDX-License-Identifier: GPL-2.0

//! How a connection's bytes and CDC messages reach its peer.
//!
//! [`Transport`] has one variant for each way, and the variant owns all the state that only it
//! needs. `core/connection` never asks which variant it has. It calls the methods here and the
//! functions of [`hooks`], whose matches have no wildcard arm. So a new transport is a new file,
//! and the compiler lists what it has to answer.

pub(super) mod hooks;
mod info;
pub(super) mod local;
mod ring;
pub(super) mod smcd;
pub(super) mod smcr;

pub use info::TransportInfo;
pub(super) use ring::{Pieces, Ring};

use self::{local::Local, smcd::Smcd, smcr::Smcr};
use super::connection::{Chunks, Connection, SendQueue};
use crate::{
    cdc::{Changes, Flow, Inbound, Span},
    ism,
    sys::{net::Socket, Pages},
    wire::Instant,
};
use kernel::{prelude::*, sync::Arc};

/// What carries a socket's bytes, as `smc_diag.h` numbers it. The local device counts as SMC-D.
#[derive(Clone, Copy)]
pub enum Mode {
    Rdma = 0,
    Tcp = 1,
    Ism = 2,
}

/// Which [`Transport`] a connection has. It never changes, so it can be read without the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Smcr,
    Smcd,
    Local,
}

impl Kind {
    pub fn mode(self) -> Mode {
        match self {
            Self::Smcr => Mode::Rdma,
            Self::Smcd | Self::Local => Mode::Ism,
        }
    }

    /// Whether both ends can reset the stream before either sees the other's reset.
    pub(super) fn resets_can_cross(self) -> bool {
        match self {
            Self::Smcr | Self::Smcd => true,
            Self::Local => false,
        }
    }

    /// Whether unsent bytes are in the writer's own pages, and not in the reader's already.
    #[inline]
    pub(super) fn writer_holds_unsent(self) -> bool {
        match self {
            Self::Smcr | Self::Smcd => true,
            Self::Local => false,
        }
    }

    /// Whether bytes can pass as references to pages, since no ring has to hold them.
    #[inline]
    pub(super) fn lends_pages(self) -> bool {
        match self {
            Self::Smcr | Self::Smcd => false,
            Self::Local => true,
        }
    }

    /// Whether a CDC message can be lost, so that a return to TCP needs its markers.
    pub(super) fn can_lose_messages(self) -> bool {
        match self {
            Self::Smcr | Self::Smcd => true,
            Self::Local => false,
        }
    }

    /// Whether bytes that have left the send queue are in the peer's ring, though no message may
    /// have reported them yet.
    pub(super) fn ring_precedes_messages(self) -> bool {
        match self {
            Self::Smcd => true,
            Self::Smcr | Self::Local => false,
        }
    }

    /// Whether sent bytes stay in the send queue until the peer's adapter has acknowledged them.
    pub(super) fn awaits_acknowledgements(self) -> bool {
        match self {
            Self::Smcr => true,
            Self::Smcd | Self::Local => false,
        }
    }

    /// Whether the stream has no network path of its own, and so stops when TCP's is blocked.
    pub(super) fn follows_tcp_path(self) -> bool {
        match self {
            Self::Smcr | Self::Smcd => false,
            Self::Local => true,
        }
    }
}

/// A connection's transport. It lasts as long as the connection, because bytes that have arrived
/// can still be read after the device has been [detached](Self::detach).
// A plain tag makes each match one comparison.
#[repr(u8)]
pub(super) enum Transport {
    /// This one is large, and a local connection has two transports in one allocation.
    Smcr(KBox<Smcr>),
    Smcd(Smcd),
    Local(Local),
}

/// The default is a local end that is not attached, and so holds nothing.
impl Default for Transport {
    fn default() -> Self {
        Self::Local(Local::default())
    }
}

/// The way to the peer's buffer, which the handshake finds.
pub enum Tx {
    Smcr(smcr::Tx),
    Smcd(ism::Tx),
    Local,
}

/// The outcome of [`Transport::transmit`].
pub(super) enum Sent {
    /// The message has gone, and this many of the send queue's oldest bytes are no longer needed.
    Released(u32),
    /// The message has gone, and the send queue stays as it is for now.
    Posted,
    /// Nothing has gone. The transport calls `Connection::resume` when it has room, or it fails.
    Blocked,
}

/// The device's resources, after they have left a connection. Dropping them sleeps.
pub(super) enum Detached {
    Smcr(smcr::Attachment),
    Smcd(smcd::Attachment),
    Local,
}

impl Detached {
    /// Frees those in `place`, which are too large to move for nothing. `received` bytes have passed
    /// through our buffer, which serves another connection only if it `is_reusable`. Sleeps.
    pub fn free(place: &mut Option<Self>, received: u64, is_reusable: bool) {
        match place.take_if(|it| !matches!(it, Self::Local)) {
            Some(Self::Smcr(attachment)) => attachment.free(received, is_reusable),
            Some(Self::Smcd(attachment)) => attachment.free(received, is_reusable),
            Some(Self::Local) | None => {}
        }
    }
}

/// Lets a reader that busy-polls look for messages itself, while its connection is unlocked.
pub(super) struct Poller(Option<smcr::Poller>);

impl Poller {
    /// Takes in the messages that have arrived. The caller must hold no spinlock.
    pub fn poll(&self) {
        self.0.iter().for_each(smcr::Poller::poll);
    }
}

impl Transport {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Smcr(_) => Kind::Smcr,
            Self::Smcd(_) => Kind::Smcd,
            Self::Local(_) => Kind::Local,
        }
    }

    /// Whether messages can still pass. The connection sets no timer once this is false, since
    /// nothing would cancel it.
    #[inline]
    pub fn is_attached(&self) -> bool {
        match self {
            Self::Smcr(smcr) => smcr.is_attached(),
            Self::Smcd(smcd) => smcd.is_attached(),
            Self::Local(local) => local.is_attached(),
        }
    }

    /// Takes the device's resources out, so that the caller can free them outside the lock.
    pub fn detach(&mut self) -> Option<Detached> {
        match self {
            Self::Smcr(smcr) => smcr.detach().map(Detached::Smcr),
            Self::Smcd(smcd) => smcd.detach().map(Detached::Smcd),
            // `then_some` would copy all the bytes of the largest variant.
            Self::Local(local) => match local.detach() {
                true => Some(Detached::Local),
                false => None,
            },
        }
    }

    /// Frees the memory that a detached transport has no more use for.
    pub fn clear(&mut self) {
        match self {
            Self::Smcr(_) | Self::Smcd(_) => {}
            Self::Local(local) => local.clear(),
        }
    }

    /// Moves up to `limit` bytes from `queue` to the peer, and sends a CDC message after them.
    #[inline]
    pub fn transmit(&mut self, flow: &mut Flow, queue: &SendQueue, limit: u32) -> Result<Sent> {
        match self {
            Self::Smcr(smcr) => Ok(smcr.transmit(flow, queue, limit)),
            Self::Smcd(smcd) => smcd.transmit(flow, queue, limit),
            Self::Local(local) => Ok(local.transmit(flow, limit)),
        }
    }

    /// Whether a message awaits its acknowledgement, so that small writes can gather behind it.
    #[inline]
    pub fn has_message_in_flight(&self) -> bool {
        match self {
            Self::Smcr(smcr) => smcr.has_message_in_flight(),
            Self::Smcd(_) | Self::Local(_) => false,
        }
    }

    /// The peer's ring, if a program's bytes can be copied straight into it.
    #[inline]
    pub fn mapped_ring(&mut self) -> Option<smcd::MappedRing<'_>> {
        match self {
            Self::Smcd(smcd) => smcd.mapped_ring(),
            Self::Smcr(_) | Self::Local(_) => None,
        }
    }

    /// Notes that the program has written.
    #[inline]
    pub fn note_write(&mut self) {
        match self {
            Self::Smcr(_) | Self::Smcd(_) => {}
            Self::Local(local) => local.note_write(),
        }
    }

    /// Notes that `socket` is being polled, as it is for each new waiter and by `epoll_wait`.
    #[inline]
    pub fn note_poll(&mut self, socket: &Socket) {
        match self {
            Self::Smcr(_) | Self::Smcd(_) => {}
            Self::Local(local) => local.note_poll(socket),
        }
    }

    /// Notes what a message from the peer has changed, before any new byte is read.
    #[inline]
    pub fn note_changes(&mut self, changes: &Changes) {
        match self {
            Self::Smcr(smcr) => smcr.sync_for_cpu(changes.arrival.span),
            Self::Smcd(smcd) => smcd.note_changes(changes),
            Self::Local(_) => {}
        }
    }

    /// Finds the received bytes at `span`, which follow `before` bytes of the stream. Returns their
    /// pages, their place, and how many of them are there.
    #[inline(always)]
    pub fn find(&self, before: u64, span: Span) -> Option<(&Pages, Pieces, u32)> {
        match self {
            Self::Smcr(smcr) => Some(smcr.ring().find(span)),
            Self::Smcd(smcd) => Some(smcd.ring().find(span)),
            Self::Local(local) => local.find(before, span),
        }
    }

    /// Finds received bytes in a ring that another has replaced.
    pub fn find_in_old_ring(&self, span: Span) -> Option<(&Pages, Pieces, u32)> {
        match self {
            Self::Smcr(smcr) => Some(smcr.old_ring()?.find(span)),
            Self::Smcd(_) | Self::Local(_) => None,
        }
    }

    /// The chain that holds the received bytes, if they aren't in a ring.
    #[inline]
    pub fn received_chunks(&mut self) -> Option<&mut Chunks> {
        match self {
            Self::Smcr(_) | Self::Smcd(_) => None,
            Self::Local(local) => Some(local.chunks()),
        }
    }

    /// Frees the bytes that a short read has consumed. No reader may be copying.
    #[inline(always)]
    pub fn free_consumed(&mut self, inbound: &Inbound) {
        match self {
            Self::Smcr(_) | Self::Smcd(_) => {}
            Self::Local(local) => local.free_consumed(inbound, false),
        }
    }

    /// How many bytes of memory the receiving side holds.
    pub fn receive_memory(&self, inbound: &Inbound) -> u32 {
        match self {
            Self::Smcr(_) | Self::Smcd(_) => inbound.size(),
            Self::Local(_) => inbound.unread(),
        }
    }

    /// Whether the peer's writer can have no memory until our program has read.
    #[inline]
    pub fn blocks_peer(&self) -> bool {
        match self {
            Self::Smcr(_) | Self::Smcd(_) => false,
            Self::Local(local) => local.blocks_peer(),
        }
    }

    /// Notes that our cgroup can pay for received bytes again.
    pub fn lift_cgroup_limit(&mut self) {
        match self {
            Self::Smcr(_) | Self::Smcd(_) => {}
            Self::Local(local) => local.lift_cgroup_limit(),
        }
    }

    /// The peer's connection, if our unsent bytes are in its memory.
    #[inline]
    pub fn reader(&self) -> Option<&Arc<Connection>> {
        match self {
            Self::Smcr(_) | Self::Smcd(_) => None,
            Self::Local(local) => local.peer(),
        }
    }

    pub fn poller(&self) -> Poller {
        match self {
            Self::Smcr(smcr) => Poller(smcr.poller()),
            Self::Smcd(_) | Self::Local(_) => Poller(None),
        }
    }

    /// Whether it can be detached, now that our last message has been sent. A ring has to stay
    /// until the peer has promised not to write to it (RFC 7609, section 4.4.2), and a failover may
    /// have to repeat a message that has not been acknowledged.
    pub fn can_detach(&self, flow: &Flow) -> bool {
        match self {
            Self::Smcr(smcr) => flow.peer_is_final() && !smcr.has_message_in_flight(),
            Self::Smcd(_) => flow.peer_is_final(),
            Self::Local(_) => true,
        }
    }

    /// Whether the peer has gone in a way that no device or link group will report.
    pub fn has_lost_peer(&self) -> bool {
        match self {
            Self::Smcr(_) | Self::Smcd(_) => false,
            Self::Local(local) => local.peer().is_none(),
        }
    }

    /// When [`hooks::expire`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Smcr(smcr) => smcr.deadline(),
            Self::Smcd(smcd) => smcd.deadline(),
            Self::Local(_) => None,
        }
    }

    /// `None` before the connection is open, and after it has been detached.
    pub fn info(&self) -> Option<TransportInfo> {
        match self {
            Self::Smcr(smcr) => smcr.info(),
            Self::Smcd(smcd) => smcd.info(),
            Self::Local(local) => local.info(),
        }
    }
}
