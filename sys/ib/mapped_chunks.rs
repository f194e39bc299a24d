// SPDX-License-Identifier: GPL-2.0

//! The chunks that a send queue keeps mapped, so that a connection which fills its chunks again
//! needs no new mapping for each write.
//!
//! An entry holds a reference to its pages, so their address identifies them. Only bytes that have
//! been written are mapped, since a bounce buffer would otherwise show stale memory to a hypervisor.

use super::{mapping::Mapping, Domain};
use crate::sys::{invariant, raw, Pages};
use kernel::{page::PAGE_SHIFT, prelude::*};

/// A chunk can be in any entry of one set.
const WAYS: usize = 8;
const SET_BITS: u32 = 6;
/// This is 2^64 divided by the golden ratio, which spreads neighbouring pages over the sets.
const HASH_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

struct Entry {
    /// This starts at the chunk's first byte.
    mapping: Mapping,
    /// How many work requests read from the mapping.
    requests: u32,
}

impl Entry {
    /// Returns whether the chunk's connection has freed it, and the device has finished with it.
    fn is_unused(&self) -> bool {
        self.requests == 0 && self.mapping.pages.is_last_handle()
    }
}

/// # Invariants
///
/// An entry stays while its count of `requests` isn't zero.
pub(super) struct MappedChunks {
    entries: KVVec<Option<Entry>>,
    /// No entry has been added since the table was last found empty.
    is_empty: bool,
}

impl MappedChunks {
    pub(super) fn new() -> Result<Self> {
        let mut entries = KVVec::with_capacity(WAYS << SET_BITS, GFP_KERNEL)?;
        for _ in 0..WAYS << SET_BITS {
            entries.push(None, GFP_KERNEL)?;
        }
        Ok(Self {
            entries,
            is_empty: true,
        })
    }

    /// Shows the device `len` bytes at `offset` in `chunk`, and returns their DMA address with the
    /// index of an entry. Returns `None` if every entry that could hold the chunk is in use.
    ///
    /// # Safety
    ///
    /// The table must be dropped before `domain`, and after the device has finished with it.
    /// `release` must not be called for this request until the device has finished with the bytes.
    pub(super) unsafe fn acquire(
        &mut self,
        domain: &Domain,
        chunk: &Pages,
        offset: u32,
        len: u32,
    ) -> Result<Option<(u64, usize)>> {
        chunk.at(offset, len)?;
        let page = chunk.at(0, 0)? as u64 >> PAGE_SHIFT;
        let set = page.wrapping_mul(HASH_FACTOR) >> (u64::BITS - SET_BITS);
        let first = (set as usize).wrapping_mul(WAYS);
        let set = self.entries.get_mut(first..first.wrapping_add(WAYS));
        let set = set.ok_or(ERANGE)?;
        let is_chunk = |entry: &Entry| entry.mapping.pages.is_same(chunk);
        for (way, entry) in set.iter_mut().enumerate() {
            let has_bytes = |it: &&mut Entry| is_chunk(it) && it.mapping.covers(offset, len);
            if let Some(entry) = entry.as_mut().filter(has_bytes) {
                entry.mapping.sync_for_device(offset, len);
                entry.requests = invariant::add(entry.requests, 1);
                let address = entry.mapping.address_of(offset);
                return Ok(Some((address, first.wrapping_add(way))));
            }
        }
        for entry in set.iter_mut() {
            entry.take_if(|it| it.is_unused() || (it.requests == 0 && is_chunk(it)));
        }
        let is_idle = |entry: &Option<Entry>| entry.as_ref().is_some_and(|it| it.requests == 0);
        let way = set.iter().position(Option::is_none);
        let way = way.or_else(|| set.iter().position(is_idle));
        let Some((way, entry)) = way.and_then(|way| Some((way, set.get_mut(way)?))) else {
            return Ok(None);
        };
        let direction = raw::DMA_TO_DEVICE;
        // SAFETY: The entry stays while a request reads from it, and the table goes before `domain`.
        let mapping = unsafe { Mapping::try_new(domain, chunk, 0, chunk.len(), direction) }?;
        let address = mapping.address_of(offset);
        *entry = Some(Entry {
            mapping,
            requests: 1,
        });
        self.is_empty = false;
        Ok(Some((address, first.wrapping_add(way))))
    }

    /// Notes that a request which read from the entry at `index` has completed.
    pub(super) fn release(&mut self, index: usize) {
        if let Some(Some(entry)) = self.entries.get_mut(index) {
            entry.requests = invariant::sub(entry.requests, 1);
        }
    }

    /// Unmaps the chunks that their connections have freed, which frees their pages.
    pub(super) fn unmap_unused(&mut self) {
        self.unmap_if(Entry::is_unused);
    }

    /// Unmaps every chunk that no request reads from.
    pub(super) fn unmap_idle(&mut self) {
        self.unmap_if(|_| true);
    }

    fn unmap_if(&mut self, should_go: impl Fn(&Entry) -> bool) {
        if core::mem::replace(&mut self.is_empty, true) {
            return;
        }
        for entry in self.entries.iter_mut() {
            entry.take_if(|it| it.requests == 0 && should_go(it));
            self.is_empty &= entry.is_none();
        }
    }
}
