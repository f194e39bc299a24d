// SPDX-License-Identifier: GPL-2.0

//! A connection's place in an SMC-R link group.

use super::{
    group::{Group, State, Status},
    rmb_pool::{index_of, Rmb, Slot, Tenant},
    Connection, Waiter,
};
use crate::{
    cdc::Span,
    clc::{BufferSize, Reason},
    llc::{LinkEnd, LinkId, PeerRef, PerLink, Standing, Way},
    sys::{self, Pages},
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

/// Counts against the group's limit on connections.
pub struct Seat {
    pub group: Arc<Group>,
    /// A quarantined RMB has inherited it.
    bequeathed: bool,
}

impl Seat {
    pub fn take(group: &Arc<Group>) -> Option<Self> {
        let mut state = group.state.lock();
        state.seats = state
            .seats
            .checked_add(1)
            .filter(|&seats| seats <= group.capacity)?;
        Some(Self {
            group: group.clone(),
            bequeathed: false,
        })
    }

    /// Finds it an RMB, a cached one if there is any, and says whether there was. Sleeps.
    pub fn furnish(self, size: BufferSize) -> Result<(Lease, bool), Reason> {
        let cached = {
            let State {
                control, assets, ..
            } = &mut *self.group.state.lock();
            let control = control.as_ref().ok_or(Reason::NO_ACTIVE_LINK)?;
            let is_sound = |rmb| control.standing(rmb) != Standing::Unusable;
            assets.pool.reuse(size, is_sound).map(Room::of)
        };
        let is_cached = cached.is_some();
        let room = cached.map_or_else(|| self.new_room(size), Ok)?;
        let lease = Lease {
            room,
            written: 0,
            reusable: true,
            seat: self,
        };
        Ok((lease, is_cached))
    }

    /// The largest RMB, up to `size`, that the devices and the free memory allow.
    fn new_room(&self, size: BufferSize) -> Result<Room, Reason> {
        let group = &self.group;
        let limits = LinkId::ALL
            .into_iter()
            .filter_map(|id| group.link(id).largest_rmb());
        let most = limits.min().ok_or(Reason::NO_ACTIVE_LINK)?;
        let mut rmb = core::iter::successors(Some(size), |size| size.smaller())
            .filter(|size| size.bytes() <= most)
            .find_map(|size| {
                Some((
                    group.settings.buffer_type.allocate(size.bytes()).ok()?,
                    size,
                ))
            })
            .map(|(pages, size)| Rmb {
                pages,
                size,
                regions: PerLink::default(),
            })
            .ok_or_else(crate::budget::shortage)?;

        let _setup = group.setup.lock();
        let mut keys = PerLink::default();
        for id in LinkId::ALL {
            rmb.regions[id] = match group.link(id).region(&rmb.pages) {
                Err(_)
                    if group
                        .link(id)
                        .port()
                        .is_some_and(|port| port.interface().is_none()) =>
                {
                    group.lose_link(id);
                    None
                }
                region => region.map_err(|_| Reason::MEMORY)?,
            };
            if let Some(region) = &rmb.regions[id] {
                keys[id] = Some(region.rkey);
                if region.needs_sync {
                    group.needs_sync.store(true, Relaxed);
                }
            }
        }
        // Declared before the lock is taken, so that a refused one is dropped after it.
        let mut rmb = Some(rmb);
        let mut state = group.state.lock();
        let room = state
            .assets
            .pool
            .insert(&mut rmb)
            .map(Room::of)
            .ok_or(Reason::MEMORY)?;
        group.steer(&mut state, |control, hands, _| {
            control.add_rmb(index_of(room.token), keys, hands);
        });
        Ok(room)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut state = self.group.state.lock();
        state.seats = state.seats.saturating_sub((!self.bequeathed).into());
        state.last_used = sys::now();
    }
}

/// An RMB, as its tenant has it.
pub struct Room {
    pub token: u32,
    pub pages: Pages,
    pub size: BufferSize,
}

impl Room {
    fn of(slot: &Slot) -> Self {
        Self {
            token: slot.token,
            pages: slot.rmb.pages.clone(),
            size: slot.rmb.size,
        }
    }
}

/// A seat with its RMB.
pub struct Lease {
    pub room: Room,
    /// How much of the RMB may hold the connection's bytes.
    pub written: u32,
    /// Whether the peer is known not to write there any more.
    pub reusable: bool,
    pub seat: Seat,
}

impl Lease {
    /// Sends the peer's messages for this token to `connection`.
    pub fn house(group: &Group, token: u32, connection: &Arc<Connection>) -> Result<(), Reason> {
        let mut state = group.state.lock();
        let slot = state.assets.pool.get(token).ok_or(Reason::NO_ACTIVE_LINK)?;
        slot.tenant = Tenant::Connection(connection.clone());
        Ok(())
    }

    /// How the peer reaches the RMB: on the `named` link, or else on the best. `None` until the
    /// peer may be told, which `waiter` will hear of.
    pub fn address(
        group: &Group,
        token: u32,
        named: Option<LinkId>,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Option<(LinkEnd, u32)>, Reason> {
        let mut state = group.state.lock();
        let is_down = matches!(state.status(), Status::Down(_));
        let State {
            control, assets, ..
        } = &mut *state;
        let control = control
            .as_ref()
            .filter(|_| !is_down)
            .ok_or(Reason::NO_ACTIVE_LINK)?;
        let (pool, rmb) = (&mut assets.pool, index_of(token));
        let link = named.or_else(|| control.least_loaded(|link| pool.load(link)));
        let slot = pool.get(token).ok_or(Reason::NO_ACTIVE_LINK)?;
        match control.standing(rmb) {
            Standing::Usable => {}
            Standing::Pending => {
                slot.waiter = Some(waiter.clone());
                return Ok(None);
            }
            Standing::Unusable | Standing::Gone => return Err(Reason::REGISTRATION),
        }
        let link = link
            .filter(|&link| control.is_live(link))
            .ok_or(Reason::UNKNOWN_LINK)?;
        let rkey = control.key(rmb, link).ok_or(Reason::UNKNOWN_LINK)?;
        slot.link = Some(link);
        Ok(Some((control.facts(link).ours, rkey)))
    }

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
        if let (Way::Use(link, _), Some(slot)) = (way, assets.pool.get(self.room.token)) {
            slot.link = Some(link);
        }
        Some(way)
    }

    /// Makes bytes that the peer has written over `link` visible to the CPU.
    #[inline]
    pub fn arrived(&self, span: Span, link: LinkId) {
        if self.seat.group.needs_sync.load(Relaxed) {
            self.sync(span, link);
        }
    }

    #[cold]
    fn sync(&self, span: Span, link: LinkId) {
        let mut state = self.seat.group.state.lock();
        let slot = state.assets.pool.get(self.room.token);
        if let Some(region) = slot.and_then(|slot| slot.rmb.regions[link].as_ref()) {
            for (offset, len) in span.pieces(0) {
                region.sync_arrived(offset, len);
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Otherwise the peer could show the next program these bytes, by moving its cursor.
        let cleared = if self.reusable { self.written } else { 0 };
        self.room.pages.clear(cleared);
        self.seat.bequeathed = !self.reusable;
        let pool = &mut self.seat.group.state.lock().assets.pool;
        if let Some(slot) = pool.get(self.room.token) {
            let regions = slot.rmb.regions.0.iter().flatten();
            regions.for_each(|region| region.sync_cleared(cleared));
        }
        pool.vacate(self.room.token, self.reusable, sys::now());
    }
}
