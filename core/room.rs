// SPDX-License-Identifier: GPL-2.0

//! An RMB, while a connection has it.

use super::{
    group::{Group, State},
    rmb_pool::{Rmb, ELASTIC_KEYS, PLAIN_KEYS},
    Waiter,
};
use crate::{
    budget,
    cdc::{Offer, Span},
    clc::{BufferSize, Options, Reason},
    llc::{LinkId, Loss, PerLink, Standing},
    sys::{self, Pages},
};
use kernel::sync::Arc;

/// Dropping it zeroes the RMB and gives it back to its group.
pub struct Room {
    /// Its tenant's.
    pub token: u32,
    pub pages: Pages,
    pub size: BufferSize,
    /// How much of it may hold the connection's bytes.
    pub written: u32,
    /// Whether the peer is known not to write there any more.
    pub reusable: bool,
    /// Its place in the group's tables.
    pub index: usize,
    group: Arc<Group>,
}

impl Room {
    fn of(group: &Arc<Group>, token: u32, (index, rmb): (usize, &Rmb)) -> Self {
        Self {
            token,
            pages: rmb.pages.clone(),
            size: rmb.size,
            written: 0,
            reusable: true,
            index,
            group: group.clone(),
        }
    }

    /// A new connection's, and whether it was cached. It has another size only if need be. Sleeps.
    pub fn first(group: &Arc<Group>, token: u32, size: BufferSize) -> Result<(Self, bool), Reason> {
        let is_crowded = {
            let mut state = group.state.lock();
            if let Some(room) = Self::cached(group, &mut state, token, |it| it == size) {
                return Ok((room, true));
            }
            let is_elastic = state.terms.options.has(Options::ELASTIC_RINGS);
            state.assets.pool.count() >= if is_elastic { ELASTIC_KEYS } else { PLAIN_KEYS }
        };
        let any = || Self::cached(group, &mut group.state.lock(), token, |_| true);
        if let Some(room) = is_crowded.then(any).flatten() {
            return Ok((room, true));
        }
        match Self::new(group, token, size, |_| true) {
            Ok(room) => Ok((room, false)),
            Err(reason) => any().map(|room| (room, true)).ok_or(reason),
        }
    }

    /// One to replace a connection's ring of `present` bytes: of `size`, or else of one between the
    /// two. Sleeps.
    pub fn spare(group: &Arc<Group>, token: u32, present: u32, size: BufferSize) -> Option<Self> {
        let mut state = group.state.lock();
        if !state.assets.pool.allows_spare(state.assets.tenants.count()) {
            return None;
        }
        if let Some(room) = Self::cached(group, &mut state, token, |it| it == size) {
            return Some(room);
        }
        if state.assets.pool.count() >= ELASTIC_KEYS {
            // Rings of other sizes make way for the next attempt.
            group.evict(&mut state, 1);
            return None;
        }
        drop(state);
        Self::new(group, token, size, |it| it == size || it.bytes() > present).ok()
    }

    fn cached(
        group: &Arc<Group>,
        state: &mut State,
        token: u32,
        suits: impl Fn(BufferSize) -> bool,
    ) -> Option<Self> {
        let control = state.control.as_ref()?;
        let is_sound = |index| control.standing(index) != Standing::Unusable;
        let pool = &mut state.assets.pool;
        let rmb = pool.reuse(|index, size| suits(size) && is_sound(index))?;
        Some(Self::of(group, token, rmb))
    }

    /// The largest RMB, up to `size`, that `suits`, and that the devices and the free memory allow.
    fn new(
        group: &Arc<Group>,
        token: u32,
        size: BufferSize,
        suits: impl Fn(BufferSize) -> bool,
    ) -> Result<Self, Reason> {
        let limits = LinkId::ALL
            .into_iter()
            .filter_map(|id| group.link(id).largest_rmb());
        let most = limits.min().ok_or(Reason::NO_ACTIVE_LINK)?;
        let allocate = |size: BufferSize| {
            let pages = group.settings.buffer_type.allocate(size.bytes()).ok()?;
            let regions = PerLink::default();
            Some(Rmb {
                pages,
                size,
                regions,
            })
        };
        let mut rmb = core::iter::successors(Some(size), |size| size.smaller())
            .filter(|&size| size.bytes() <= most && suits(size))
            .find_map(allocate)
            .ok_or_else(budget::shortage)?;

        let _setup = group.setup.lock();
        let has_left = |id| {
            group
                .link(id)
                .port()
                .is_some_and(|port| port.interface().is_none())
        };
        let mut keys = PerLink::default();
        for id in LinkId::ALL {
            rmb.regions[id] = match group.region(id, &rmb.pages) {
                Err(_) if has_left(id) => {
                    group.lose_link(id, Loss::Port);
                    None
                }
                region => region.map_err(|_| Reason::MEMORY)?,
            };
            keys[id] = rmb.regions[id].as_ref().map(|region| region.rkey);
        }
        // Declared before the lock is taken, so that a refused one is dropped after it.
        let mut rmb = Some(rmb);
        let mut state = group.state.lock();
        let inserted = state.assets.pool.insert(&mut rmb).ok_or(Reason::MEMORY)?;
        let room = Self::of(group, token, inserted);
        group.steer(&mut state, |control, hands, _| {
            control.add_rmb(room.index, keys, hands);
        });
        Ok(room)
    }

    /// How the peer reaches it on `link`. `None` until the peer may be told, which `waiter` will
    /// hear of.
    pub fn offer(&self, link: LinkId, waiter: Arc<dyn Waiter>) -> Result<Option<Offer>, Reason> {
        let mut state = self.group.state.lock();
        let key = state.key(self.index, Some(link), &waiter)?;
        Ok(key.map(|(_, facts, rkey)| Offer {
            size: self.size.bytes(),
            link: facts.number,
            rkey,
        }))
    }

    /// Makes bytes that the peer has written over `link` visible to the CPU.
    #[cold]
    pub fn sync(&self, span: Span, link: LinkId) {
        let mut state = self.group.state.lock();
        let slot = state.assets.pool.at(self.index);
        if let Some(region) = slot.and_then(|slot| slot.rmb.regions[link].as_ref()) {
            for (offset, len) in span.pieces(0) {
                region.sync_arrived(offset, len);
            }
        }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        // Otherwise the peer could show the next program these bytes, by moving its cursor.
        let cleared = if self.reusable { self.written } else { 0 };
        self.pages.clear(cleared);
        let state = &mut *self.group.state.lock();
        if let Some(slot) = state.assets.pool.at(self.index) {
            let regions = slot.rmb.regions.0.iter().flatten();
            regions.for_each(|region| region.sync_cleared(cleared));
        }
        // The peer may still count the connection, and keeps the key.
        state.seats = state.seats.saturating_add((!self.reusable).into());
        state
            .assets
            .pool
            .vacate(self.index, self.reusable, sys::now());
    }
}
