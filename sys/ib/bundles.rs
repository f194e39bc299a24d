// SPDX-License-Identifier: GPL-2.0

//! A send queue's buffers for bundles: sends that are put together from several records, each with
//! a tag of its own. They are filled, sent and freed in order.

use super::{buffers::Buffers, memory::Mapping, Domain, MESSAGE_SIZE};
use crate::sys::raw;
use kernel::prelude::*;

/// One packet on an Ethernet without jumbo frames.
pub const BUNDLE_SIZE: u32 = 1024;
/// A record is at least a message.
pub(super) const MOST_RECORDS: usize = BUNDLE_SIZE as usize / MESSAGE_SIZE;
const COUNT: u32 = 32;

pub(super) struct Bundles {
    buffers: Buffers,
    tags: KVec<KVec<u64>>,
    oldest: u32,
    sealed: u32,
    /// The bytes in the open one, which comes after the sealed.
    filled: u32,
}

impl Bundles {
    /// # Safety
    ///
    /// They must be dropped before `domain`, and after the device has finished with them.
    pub(super) unsafe fn new(domain: &Domain) -> Result<Self> {
        let mut tags = KVec::with_capacity(COUNT as usize, GFP_KERNEL)?;
        for _ in 0..COUNT {
            tags.push(KVec::with_capacity(MOST_RECORDS, GFP_KERNEL)?, GFP_KERNEL)?;
        }
        Ok(Self {
            // SAFETY: The caller's promise.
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

    /// Whether the open one, or else a free one, has room for `len` more bytes.
    #[inline]
    pub(super) fn takes(&self, len: u32) -> bool {
        self.sealed < COUNT && len <= BUNDLE_SIZE.saturating_sub(self.filled)
    }

    /// Where the next record goes.
    #[inline]
    pub(super) fn end(&self) -> Result<(&Mapping, u32)> {
        let (page, offset) = self.buffers.at(self.open_index())?;
        Ok((page, offset.wrapping_add(self.filled)))
    }

    /// A record of `len` bytes has been put at the `end`.
    #[inline]
    pub(super) fn extend(&mut self, len: u32, tag: u64) -> Result {
        let (fits, index) = (self.takes(len), self.open_index());
        let tags = self.tags.get_mut(index as usize).filter(|_| fits);
        let pushed = tags.and_then(|tags| tags.push_within_capacity(tag).ok());
        pushed.ok_or(ENOSPC)?;
        self.filled = self.filled.wrapping_add(len);
        Ok(())
    }

    /// Ends the open one, and gives its page, offset and length.
    #[inline]
    pub(super) fn seal(&mut self) -> Result<(&Mapping, u32, u32)> {
        let (page, offset) = self.buffers.at(self.open_index())?;
        self.sealed = self.sealed.wrapping_add(1);
        Ok((page, offset, core::mem::take(&mut self.filled)))
    }

    /// Frees the oldest, and reports its tags.
    #[inline]
    pub(super) fn complete(&mut self, report: impl FnMut(u64)) {
        if let Some(tags) = self.tags.get_mut(self.oldest as usize) {
            tags.iter().copied().for_each(report);
            tags.clear();
        }
        self.oldest = self.oldest.wrapping_add(1) % COUNT;
        self.sealed = self.sealed.saturating_sub(1);
    }
}
