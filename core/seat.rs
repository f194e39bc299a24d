// SPDX-License-Identifier: GPL-2.0

//! A connection's place in an SMC-R link group.

use super::{
    group::{Group, State},
    room::Room,
};
use crate::{
    cdc::{Offer, Span},
    clc::{BufferSize, Reason},
    llc::{LinkId, PeerRef, RemoteKey, Way},
    sys,
};
use kernel::sync::{atomic::Relaxed, Arc};

/// Counts against the group's limit on connections.
pub struct Seat {
    pub group: Arc<Group>,
    token: u32,
}

impl Seat {
    pub fn take(group: &Arc<Group>) -> Option<Self> {
        let mut state = group.state.lock();
        (state.seats < group.capacity).then_some(())?;
        let token = state.assets.tenants.admit()?;
        state.seats = state.seats.saturating_add(1);
        let group = group.clone();
        Some(Self { group, token })
    }

    /// Finds it an RMB, a cached one if there is any, and says whether there was. Sleeps.
    pub fn furnish(self, size: BufferSize) -> Result<(Lease, bool), Reason> {
        let (room, is_cached) = Room::first(&self.group, self.token, size)?;
        let lease = Lease {
            room,
            spare: None,
            seat: self,
        };
        Ok((lease, is_cached))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut state = self.group.state.lock();
        state.assets.tenants.dismiss(self.token);
        state.seats = state.seats.saturating_sub(1);
        state.last_used = sys::now();
    }
}

/// A connection's second RMB, while its ring is being replaced.
pub enum Spare {
    /// The peer has yet to be told of it.
    Next(Room),
    Offered(Room),
    /// The peer has left it, but the reader may not have.
    Former(Room),
    Refused(Room),
}

/// A seat with its RMB.
pub struct Lease {
    pub room: Room,
    pub spare: Option<Spare>,
    pub seat: Seat,
}

impl Lease {
    /// Where to write to the peer's RMB, having used `link` so far. `None` if that link still works
    /// and its key `is_known`: the C module withdraws a key before its connection's last message.
    pub fn way(&self, peer: PeerRef, link: LinkId, is_known: bool) -> Option<Way> {
        let State {
            control, assets, ..
        } = &mut *self.seat.group.state.lock();
        let control = control
            .as_mut()
            .filter(|it| !(is_known && it.is_up(link)))?;
        let way = control.way(peer, link);
        if let Way::Use(link, _) = way {
            assets.tenants.set_link(self.seat.token, Some(link));
        }
        Some(way)
    }

    /// Where to write, on `link`, to a ring that the peer has offered.
    pub fn way_to(&self, offer: &Offer, link: LinkId) -> Option<(PeerRef, RemoteKey)> {
        let mut state = self.seat.group.state.lock();
        state
            .control
            .as_mut()?
            .learn_offer(offer.link, offer.rkey, link)
    }

    /// Makes bytes that the peer has written over `link` visible to the CPU.
    #[inline]
    pub fn arrived(&self, span: Span, link: LinkId) {
        if self.seat.group.needs_sync.load(Relaxed) {
            self.room.sync(span, link);
        }
    }

    /// The connection is over, having `received` so many bytes. `reusable` says that the peer has
    /// promised to write no more.
    pub fn end(&mut self, received: u64, reusable: bool) {
        // No byte lies further into a ring than into the stream.
        let written = u32::try_from(received).unwrap_or(u32::MAX);
        (self.room.written, self.room.reusable) = (written, reusable);
        match &mut self.spare {
            Some(Spare::Offered(room)) => room.reusable = reusable,
            // The group may have ended under a reader.
            Some(Spare::Former(room)) => room.reusable = reusable,
            _ => {}
        }
    }
}
