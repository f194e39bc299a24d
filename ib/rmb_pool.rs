// SPDX-License-Identifier: GPL-2.0

//! A link group's RMBs, and what each is used for. The host's tests run this file.
//!
//! An RMB that both ends have finished with stays registered for a while. The next connection then
//! needs neither a registration nor a CONFIRM RKEY. An RMB never passes to another peer.

use super::{regions::Regions, Waiter};
use crate::{
    clc::BufferSize,
    llc::MAX_RMBS,
    sys::{invariant, Pages},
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

/// How many rtokens the C module can store for one group.
pub const PLAIN_KEYS: usize = 255;
/// A peer with elastic rings stores `MAX_RMBS` rtokens. The last few are left for connections that
/// arrive at the same time.
pub const ELASTIC_KEYS: usize = MAX_RMBS - 16;
/// The most connections that have a second RMB, because their rings are being resized. With
/// `MAX_RETIRED`, this leaves room for a full group's connections.
const MAX_RESIZING: usize = 160;
/// The most RMBs that are retired at a time, in a pool that has more than `PLAIN_KEYS`.
const MAX_RETIRED: usize = 64;
/// How long an unused RMB is kept for another connection.
const CACHE_MS: u32 = 10_000;
/// How long an RMB stays registered if its peer never said that it had stopped writing. A write to
/// an unregistered one would break the link for every connection.
const QUARANTINE_MS: u32 = 60_000;

static CACHED_PAGES: Atomic<usize> = Atomic::new(0);

/// Returns how many pages the cached RMBs of all groups have.
pub fn cached_pages() -> usize {
    CACHED_PAGES.load(Relaxed)
}

/// A number of pages that count towards `cached_pages` for as long as this exists.
struct CachedPages(usize);

impl CachedPages {
    fn new(size: BufferSize) -> Self {
        let pages = (size.bytes() as usize).div_ceil(PAGE_SIZE);
        CACHED_PAGES.add(pages, Relaxed);
        Self(pages)
    }
}

impl Drop for CachedPages {
    fn drop(&mut self) {
        CACHED_PAGES.add(self.0.wrapping_neg(), Relaxed);
    }
}

enum Usage {
    /// A connection has the RMB.
    InUse,
    /// The RMB is zeroed, and another connection may take it.
    Cached { until: Instant, pages: CachedPages },
    /// The peer may still write to the RMB, so it is never used again.
    Quarantined { until: Instant },
    /// The RMB is freed once the peer has forgotten its rkeys.
    Retired,
}

/// A remote memory buffer, with its memory region on each open link. Dropping it sleeps.
pub struct Rmb {
    pub pages: Pages,
    pub size: BufferSize,
    pub regions: Regions,
}

/// An RMB in the pool.
pub struct Slot {
    pub rmb: Rmb,
    /// This is woken when the peer may be given the RMB's rkey.
    pub waiter: Option<Arc<dyn Waiter>>,
    usage: Usage,
}

impl Slot {
    /// Returns whether a connection has the RMB.
    pub fn is_in_use(&self) -> bool {
        matches!(self.usage, Usage::InUse)
    }

    fn is_retired(&self) -> bool {
        matches!(self.usage, Usage::Retired)
    }
}

/// Up to `MAX_RMBS` RMBs, each of which keeps its index. Only `new` allocates, so the pool can be
/// used under a spinlock. The default pool takes no RMB.
#[derive(Default)]
pub struct RmbPool {
    slots: KVVec<Option<Slot>>,
    /// How many of `slots` are `Some`.
    count: usize,
}

impl RmbPool {
    pub fn new() -> Result<Self> {
        Ok(Self {
            slots: KVVec::with_capacity(MAX_RMBS, GFP_KERNEL)?,
            count: 0,
        })
    }

    /// Returns how many RMBs there are, whatever they are used for.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Returns whether one more of the group's `connections` may have a second RMB.
    pub fn allows_resize(&self, connections: usize) -> bool {
        let in_use = self.iter().filter(|slot| slot.is_in_use()).count();
        // A connection is counted before it has its first RMB.
        in_use.saturating_sub(connections) < MAX_RESIZING
    }

    /// Takes the first cached RMB whose index and size `suits` accepts, and returns it with its
    /// index.
    pub fn reuse(&mut self, suits: impl Fn(usize, BufferSize) -> bool) -> Option<(usize, &Rmb)> {
        for (index, slot) in self.slots.iter_mut().enumerate() {
            let Some(slot) = slot else { continue };
            if matches!(slot.usage, Usage::Cached { .. }) && suits(index, slot.rmb.size) {
                slot.usage = Usage::InUse;
                return Some((index, &slot.rmb));
            }
        }
        None
    }

    /// Takes `rmb` into the pool as in use, and returns it with its index. If the pool is full,
    /// `rmb` is left for the caller to drop where it can sleep.
    pub fn insert(&mut self, rmb: &mut Option<Rmb>) -> Option<(usize, &Rmb)> {
        let index = self.free_index()?;
        let slot = self.slots.get_mut(index)?.insert(Slot {
            rmb: rmb.take()?,
            waiter: None,
            usage: Usage::InUse,
        });
        self.count = invariant::add(self.count, 1);
        Some((index, &slot.rmb))
    }

    /// Returns the index of the first empty slot, and appends one if need be.
    fn free_index(&mut self) -> Option<usize> {
        if self.count < self.slots.len() {
            return self.slots.iter().position(Option::is_none);
        }
        if self.count >= MAX_RMBS {
            return None;
        }
        self.slots.push_within_capacity(None).ok()?;
        Some(self.count)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().flatten()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.slots.iter_mut().flatten()
    }

    /// Returns the RMB at `index`, if there is one.
    pub fn at(&mut self, index: usize) -> Option<&mut Slot> {
        self.slots.get_mut(index)?.as_mut()
    }

    /// Takes the RMB at `index` back from its connection. It is cached if it is `reusable`, and
    /// quarantined otherwise.
    pub fn release(&mut self, index: usize, reusable: bool, now: Instant) {
        let Some(slot) = self.at(index) else { return };
        slot.waiter = None;
        slot.usage = if reusable {
            Usage::Cached {
                until: now.after(CACHE_MS),
                pages: CachedPages::new(slot.rmb.size),
            }
        } else {
            Usage::Quarantined {
                until: now.after(QUARANTINE_MS),
            }
        };
    }

    /// Retires the RMBs that have expired, and returns how many of them were quarantined.
    pub fn expire(&mut self, now: Instant) -> u32 {
        let mut quarantines_ended = 0;
        let mut allowed = self.retirements_allowed();
        for slot in self.iter_mut() {
            if allowed == 0 {
                break;
            }
            match slot.usage {
                Usage::Cached { until, .. } if until <= now => {}
                Usage::Quarantined { until } if until <= now => {
                    quarantines_ended = invariant::add(quarantines_ended, 1);
                }
                _ => continue,
            }
            slot.usage = Usage::Retired;
            allowed = invariant::sub(allowed, 1);
        }
        quarantines_ended
    }

    fn retirements_allowed(&self) -> usize {
        if self.count <= PLAIN_KEYS {
            return usize::MAX;
        }
        // More than the limit may have been retired while the pool was smaller.
        MAX_RETIRED.saturating_sub(self.iter().filter(|slot| slot.is_retired()).count())
    }

    /// Makes cached RMBs expire `now`, until they add up to `wanted` pages. Returns how many pages
    /// they have.
    pub fn evict(&mut self, wanted: usize, now: Instant) -> usize {
        let mut evicted = 0;
        for slot in self.iter_mut() {
            if evicted >= wanted {
                break;
            }
            match &mut slot.usage {
                Usage::Cached { until, pages } if now < *until => {
                    *until = now;
                    evicted = invariant::add(evicted, pages.0);
                }
                _ => {}
            }
        }
        evicted
    }

    /// Returns the index of the first retired RMB at or after `first`.
    pub fn next_retired(&self, first: usize) -> Option<usize> {
        let mut slots = self.slots.iter().enumerate().skip(first);
        slots.find_map(|(index, slot)| slot.as_ref()?.is_retired().then_some(index))
    }

    /// Takes the RMB at `index` out of the pool, which frees that index.
    pub fn remove(&mut self, index: usize) -> Option<Slot> {
        let slot = self.slots.get_mut(index)?.take()?;
        self.count = invariant::sub(self.count, 1);
        Some(slot)
    }
}
