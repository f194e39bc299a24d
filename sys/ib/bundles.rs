// SPDX-License-Identifier: GPL-2.0

//! A send queue's buffers for bundles. A bundle is one send that is put together from several
//! records, each with a tag of its own. `ib/bundles.rs` decides when one is sent.

use super::{buffers::Buffers, mapping::Mapping, Domain, MESSAGE_SIZE};
use crate::sys::{invariant, raw};
use kernel::prelude::*;

/// The most bytes in a bundle. That is one packet on an Ethernet without jumbo frames.
pub const BUNDLE_SIZE: u32 = 1024;
/// The most records in a bundle. Each is at least as long as a message.
pub(super) const MAX_RECORDS: usize = BUNDLE_SIZE as usize / MESSAGE_SIZE;
/// How many bundles can be open or in flight.
const COUNT: u32 = 32;

/// A ring of buffers, which are filled, sealed and completed in order.
pub(super) struct Bundles {
    buffers: Buffers,
    /// The tags of each buffer's records.
    tags: KVec<KVec<u64>>,
    /// The index of the next bundle to complete.
    oldest: u32,
    /// How many bundles are staged or in flight.
    sealed: u32,
    /// How many bytes the open bundle has. It follows the sealed ones.
    filled: u32,
}

impl Bundles {
    /// # Safety
    ///
    /// The buffers must be dropped before `domain`, and after the device has finished with them.
    pub(super) unsafe fn new(domain: &Domain) -> Result<Self> {
        let mut tags = KVec::with_capacity(COUNT as usize, GFP_KERNEL)?;
        for _ in 0..COUNT {
            tags.push(KVec::with_capacity(MAX_RECORDS, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        Ok(Self {
            // SAFETY: The buffers go with `Self`, before `domain` and after their last DMA.
            buffers: unsafe { Buffers::new(domain, COUNT, BUNDLE_SIZE, raw::DMA_TO_DEVICE) }?,
            tags,
            oldest: 0,
            sealed: 0,
            filled: 0,
        })
    }

    #[inline]
    fn open_index(&self) -> u32 {
        self.oldest.wrapping_add(self.sealed) % COUNT
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.filled != 0
    }

    /// Returns whether the open bundle, or a free buffer if none is open, has room for `len` more
    /// bytes.
    #[inline]
    pub(super) fn has_room(&self, len: u32) -> bool {
        self.sealed < COUNT && len <= BUNDLE_SIZE.saturating_sub(self.filled)
    }

    /// Returns the page and the offset for the next record.
    #[inline]
    pub(super) fn end(&self) -> Result<(&Mapping, u32)> {
        let (page, offset) = self.buffers.at(self.open_index())?;
        Ok((page, offset.wrapping_add(self.filled)))
    }

    /// Adds the record of `len` bytes that has been written at the `end`.
    #[inline]
    pub(super) fn extend(&mut self, len: u32, tag: u64) -> Result {
        let fits = self.has_room(len);
        let index = self.open_index();
        let tags = self.tags.get_mut(index as usize).filter(|_| fits);
        let pushed = tags.and_then(|tags| tags.push_within_capacity(tag).ok());
        pushed.ok_or(ENOSPC)?;
        self.filled = self.filled.wrapping_add(len);
        Ok(())
    }

    /// Closes the open bundle, and returns its page, offset and length.
    #[inline]
    pub(super) fn seal(&mut self) -> Result<(&Mapping, u32, u32)> {
        let (page, offset) = self.buffers.at(self.open_index())?;
        self.sealed = self.sealed.wrapping_add(1);
        Ok((page, offset, core::mem::take(&mut self.filled)))
    }

    /// Frees the oldest bundle, and reports its tags.
    #[inline]
    pub(super) fn complete(&mut self, report: impl FnMut(u64)) {
        if let Some(tags) = self.tags.get_mut(self.oldest as usize) {
            tags.iter().copied().for_each(report);
            tags.clear();
        }
        self.oldest = self.oldest.wrapping_add(1) % COUNT;
        self.sealed = invariant::sub(self.sealed, 1);
    }
}
