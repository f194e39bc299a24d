// SPDX-License-Identifier: GPL-2.0

//! Gives a connection an RMBE, from the group's cache or by creating an RMB (RFC 7609,
//! sections 2.1 and 3.5.5.2.1).

use super::{
    group::{Group, State},
    regions::{Regions, Syncer},
    rmb_pool::{Rmb, ELASTIC_KEYS, PLAIN_KEYS},
    Waiter,
};
use crate::{
    budget,
    cdc::Offer,
    clc::{BufferSize, Options, Reason},
    llc::{LinkDownReason, LinkId, PerLink, RkeyState},
    sys::{self, invariant, Pages},
};
use kernel::{prelude::*, sync::Arc};

/// The only element of an RMB, while a connection has it. Dropping it gives the RMB back to the
/// group, zeroed if it is `reusable` and quarantined otherwise.
pub struct Rmbe {
    pub pages: Pages,
    pub size: BufferSize,
    /// How many bytes from the start may hold the connection's data.
    pub(super) written: u32,
    /// Whether the peer is known not to write here any more.
    pub(super) reusable: bool,
    /// The RMB's index in the group's pool, and in `llc::Control`'s table of rkeys.
    pub index: usize,
    pub(super) syncer: Syncer,
    group: Arc<Group>,
}

impl Rmbe {
    fn new(group: &Arc<Group>, index: usize, rmb: &Rmb) -> Self {
        Self {
            pages: rmb.pages.clone(),
            size: rmb.size,
            written: 0,
            reusable: true,
            index,
            syncer: rmb.regions.syncer(),
            group: group.clone(),
        }
    }

    /// Gets the RMBE for a new connection, and returns whether it was cached. Its size differs from
    /// `size` only if memory or rkeys are short, or a device can't register that much. This sleeps.
    pub(super) fn initial(group: &Arc<Group>, size: BufferSize) -> Result<(Self, bool), Reason> {
        let is_short_of_rkeys = {
            let mut state = group.state.lock();
            if let Some(rmbe) = Self::reuse(group, &mut state, |it| it == size) {
                return Ok((rmbe, true));
            }
            let is_elastic = state.params.options.has(Options::ELASTIC_RINGS);
            state.resources.pool.count() >= if is_elastic { ELASTIC_KEYS } else { PLAIN_KEYS }
        };
        let reuse_any = || Self::reuse(group, &mut group.state.lock(), |_| true);
        if is_short_of_rkeys {
            if let Some(rmbe) = reuse_any() {
                return Ok((rmbe, true));
            }
        }
        match Self::create(group, size, |_| true) {
            Ok(rmbe) => Ok((rmbe, false)),
            Err(reason) => reuse_any().map(|rmbe| (rmbe, true)).ok_or(reason),
        }
    }

    /// Gets an RMBE to replace a connection's ring of `present` bytes. It has the size `size`, or
    /// else one between the two. This sleeps.
    pub fn for_resize(group: &Arc<Group>, present: u32, size: BufferSize) -> Option<Self> {
        sys::might_sleep();
        let mut state = group.state.lock();
        let connections = state.resources.tokens.count();
        if !state.resources.pool.allows_resize(connections) {
            return None;
        }
        if let Some(rmbe) = Self::reuse(group, &mut state, |it| it == size) {
            return Some(rmbe);
        }
        if state.resources.pool.count() >= ELASTIC_KEYS {
            // Freeing a cached RMB of another size makes room for the next attempt.
            group.evict(&mut state, 1);
            return None;
        }
        drop(state);
        Self::create(group, size, |it| it == size || it.bytes() > present).ok()
    }

    /// Takes a cached RMB whose size `suits`.
    fn reuse(
        group: &Arc<Group>,
        state: &mut State,
        suits: impl Fn(BufferSize) -> bool,
    ) -> Option<Self> {
        let control = state.control.as_ref()?;
        let is_usable = |index| control.rkey_state(index) != RkeyState::Unusable;
        let pool = &mut state.resources.pool;
        let (index, rmb) = pool.reuse(|index, size| suits(size) && is_usable(index))?;
        Some(Self::new(group, index, rmb))
    }

    /// Creates the largest RMB of up to `size` whose size `suits`, and adds it to the group.
    fn create(
        group: &Arc<Group>,
        size: BufferSize,
        suits: impl Fn(BufferSize) -> bool,
    ) -> Result<Self, Reason> {
        let mut failure = None;
        let sizes = core::iter::successors(Some(size), |size| size.smaller());
        // Memory, DMA mappings and a device's limits may each allow only a smaller RMB.
        for size in sizes.filter(|&size| suits(size)) {
            let Ok(rmb) = allocate(group, size) else {
                continue;
            };
            let _setup = group.setup.lock();
            match create_regions(group, &rmb) {
                Ok(rkeys) if rkeys.0 == [None; 3] => return Err(Reason::NO_ACTIVE_LINK),
                Ok(rkeys) => return Self::add_to_group(group, rmb, rkeys),
                Err(EAGAIN | E2BIG) => failure = Some(Reason::REGISTRATION),
                Err(_) => return Err(Reason::MEMORY),
            }
        }
        Err(failure.unwrap_or_else(budget::shortage))
    }

    /// Puts a new RMB into the pool, and has `Control` register it and announce its `rkeys`. The
    /// caller holds the group's `setup`.
    fn add_to_group(
        group: &Arc<Group>,
        rmb: Rmb,
        rkeys: PerLink<Option<u32>>,
    ) -> Result<Self, Reason> {
        // This is declared before the guard, so that an RMB that doesn't fit is dropped unlocked.
        let mut rmb = Some(rmb);
        let mut state = group.state.lock();
        let pool = &mut state.resources.pool;
        let (index, inserted) = pool.insert(&mut rmb).ok_or(Reason::MEMORY)?;
        let rmbe = Self::new(group, index, inserted);
        group.drive_llc(&mut state, |control, driver, _| {
            control.add_rmb(index, rkeys, driver);
        });
        Ok(rmbe)
    }

    /// Describes how the peer reaches this RMBE on `link`. While the peer must not be given the
    /// rkey yet, this returns `None` and arranges for `waiter` to be woken.
    pub fn offer(&self, link: LinkId, waiter: Arc<dyn Waiter>) -> Result<Option<Offer>, Reason> {
        let mut state = self.group.state.lock();
        let found = state.rkey(self.index, Some(link), &waiter)?;
        Ok(found.map(|(_, attrs, rkey)| Offer {
            size: self.size.bytes(),
            link: attrs.number,
            rkey,
        }))
    }
}

/// Allocates an RMB that has no memory region yet.
fn allocate(group: &Group, size: BufferSize) -> Result<Rmb> {
    Ok(Rmb {
        pages: group.settings.buffer_type.allocate(size)?,
        size,
        regions: Regions::new()?,
    })
}

/// Gives `rmb` a memory region on each open link, and returns their rkeys. A link whose port has
/// gone is failed instead. The caller holds the group's `setup`.
fn create_regions(group: &Arc<Group>, rmb: &Rmb) -> Result<PerLink<Option<u32>>> {
    let mut rkeys = PerLink::default();
    for id in LinkId::ALL {
        match group.create_region(id, &rmb.pages) {
            Ok(region) => {
                rkeys[id] = region.as_ref().map(|region| region.rkey);
                rmb.regions.replace(id, region);
            }
            Err(_) if group.link(id).has_lost_port() => group.link_down(id, LinkDownReason::Port),
            Err(error) => return Err(error),
        }
    }
    Ok(rkeys)
}

impl Drop for Rmbe {
    fn drop(&mut self) {
        // Without zeroing, the peer could move its cursor and show these bytes to the next program.
        let cleared = if self.reusable { self.written } else { 0 };
        self.pages.clear(cleared);
        self.syncer.sync_for_device(cleared);
        let state = &mut *self.group.state.lock();
        if !self.reusable {
            // The peer may still count the connection and keep its rkey, until the quarantine ends.
            state.members = invariant::add(state.members, 1);
        }
        let pool = &mut state.resources.pool;
        pool.release(self.index, self.reusable, sys::now());
    }
}
