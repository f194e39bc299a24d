// SPDX-License-Identifier: GPL-2.0

//! A link group's RMBs, and what each is used for.
//!
//! An RMB that both ends have finished with stays registered for a while. The next connection then
//! needs neither a registration nor an LLC message. It never passes to another peer.

use super::Waiter;
use crate::{
    clc::BufferSize,
    llc::{PerLink, MAX_RMBS},
    sys::{ib::Region, Pages},
    wire::Instant,
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// As many keys as the C module can remember for one group.
pub const PLAIN_KEYS: usize = 255;
/// A peer that knows elastic rings remembers all. The rest are for connections that come at once.
pub const ELASTIC_KEYS: usize = MAX_RMBS - 16;
/// The most RMBs that are a connection's second, and the most that are retired at a time in a
/// crowded pool. Both leave room for a full group's connections.
const MOST_SPARES: usize = 160;
const MOST_RETIRED: usize = 64;
const CACHE_MS: u32 = 10_000;
/// How long an RMB stays registered for a peer that never said it had stopped writing. A write to
/// an unregistered one would break the link for every connection.
const QUARANTINE_MS: u32 = 60_000;

/// In all groups.
static CACHED_PAGES: Atomic<usize> = Atomic::new(0);

pub fn cached_pages() -> usize {
    CACHED_PAGES.load(Relaxed)
}

/// Pages that count as cached for as long as this exists.
struct Cached(usize);

impl Cached {
    fn new(size: BufferSize) -> Self {
        let pages = (size.bytes() as usize).div_ceil(PAGE_SIZE);
        CACHED_PAGES.add(pages, Relaxed);
        Self(pages)
    }
}

impl Drop for Cached {
    fn drop(&mut self) {
        CACHED_PAGES.add(self.0.wrapping_neg(), Relaxed);
    }
}

enum Use {
    Taken,
    Vacant {
        until: Instant,
        pages: Cached,
    },
    Quarantine {
        until: Instant,
    },
    /// It is freed once the peer has forgotten it.
    Retired,
}

/// Dropping it sleeps.
pub struct Rmb {
    pub pages: Pages,
    pub size: BufferSize,
    pub regions: PerLink<Option<Arc<Region>>>,
}

pub struct Slot {
    pub rmb: Rmb,
    pub waiter: Option<Arc<dyn Waiter>>,
    usage: Use,
}

impl Slot {
    pub fn is_taken(&self) -> bool {
        matches!(self.usage, Use::Taken)
    }

    fn is_retired(&self) -> bool {
        matches!(self.usage, Use::Retired)
    }
}

#[derive(Default)]
pub struct RmbPool {
    slots: KVVec<Option<Slot>>,
    count: usize,
}

impl RmbPool {
    pub fn new() -> Result<Self> {
        Ok(Self {
            slots: KVVec::with_capacity(MAX_RMBS, GFP_KERNEL)?,
            count: 0,
        })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether one more of so many `connections` may have a second RMB.
    pub fn allows_spare(&self, connections: usize) -> bool {
        let taken = self.iter().filter(|slot| slot.is_taken()).count();
        taken.saturating_sub(connections) < MOST_SPARES
    }

    /// Takes the first vacant RMB that `suits`, by its index and size.
    pub fn reuse(&mut self, suits: impl Fn(usize, BufferSize) -> bool) -> Option<(usize, &Rmb)> {
        let slots = self.slots.iter_mut().enumerate();
        let (index, slot) = slots
            .filter_map(|(index, slot)| Some((index, slot.as_mut()?)))
            .filter(|(_, slot)| matches!(slot.usage, Use::Vacant { .. }))
            .find(|(index, slot)| suits(*index, slot.rmb.size))?;
        slot.usage = Use::Taken;
        Some((index, &slot.rmb))
    }

    /// Takes `rmb` in, if there is room.
    pub fn insert(&mut self, rmb: &mut Option<Rmb>) -> Option<(usize, &Rmb)> {
        let index = if self.count < self.slots.len() {
            self.slots.iter().position(Option::is_none)?
        } else {
            (self.count < MAX_RMBS).then_some(())?;
            self.slots.push_within_capacity(None).ok()?;
            self.count
        };
        let slot = self.slots.get_mut(index)?.insert(Slot {
            rmb: rmb.take()?,
            waiter: None,
            usage: Use::Taken,
        });
        self.count = self.count.saturating_add(1);
        Some((index, &slot.rmb))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.slots.iter_mut().flatten()
    }

    pub fn at(&mut self, index: usize) -> Option<&mut Slot> {
        self.slots.get_mut(index)?.as_mut()
    }

    pub fn vacate(&mut self, index: usize, reusable: bool, now: Instant) {
        if let Some(slot) = self.at(index) {
            slot.waiter = None;
            slot.usage = match reusable {
                true => Use::Vacant {
                    until: now.after(CACHE_MS),
                    pages: Cached::new(slot.rmb.size),
                },
                false => Use::Quarantine {
                    until: now.after(QUARANTINE_MS),
                },
            };
        }
    }

    /// Retires the RMBs whose time is up, and returns how many quarantines that ends.
    pub fn expire(&mut self, now: Instant) -> u32 {
        let (mut ended, mut allowance) = (0u32, self.retirements_allowed());
        for slot in self.iter_mut() {
            match slot.usage {
                _ if allowance == 0 => break,
                Use::Vacant { until, .. } if until <= now => {}
                Use::Quarantine { until } if until <= now => ended = ended.saturating_add(1),
                _ => continue,
            }
            (slot.usage, allowance) = (Use::Retired, allowance.saturating_sub(1));
        }
        ended
    }

    fn retirements_allowed(&self) -> usize {
        if self.count <= PLAIN_KEYS {
            return usize::MAX;
        }
        MOST_RETIRED.saturating_sub(self.iter().filter(|slot| slot.is_retired()).count())
    }

    /// Ends the time of vacant RMBs until they make up `wanted` pages, and returns how many they do.
    pub fn evict(&mut self, wanted: usize, now: Instant) -> usize {
        let mut evicted = 0usize;
        for slot in self.iter_mut() {
            match &mut slot.usage {
                _ if evicted >= wanted => break,
                Use::Vacant { until, pages } if now < *until => {
                    (*until, evicted) = (now, evicted.saturating_add(pages.0));
                }
                _ => {}
            }
        }
        evicted
    }

    /// The first retired RMB from `first` on.
    pub fn next_retired(&self, first: usize) -> Option<usize> {
        let mut slots = self.slots.iter().enumerate().skip(first);
        slots.find_map(|(index, slot)| slot.as_ref()?.is_retired().then_some(index))
    }

    pub fn take(&mut self, index: usize) -> Option<Slot> {
        let slot = self.slots.get_mut(index)?.take()?;
        self.count = self.count.saturating_sub(1);
        Some(slot)
    }
}
