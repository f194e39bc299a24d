// SPDX-License-Identifier: GPL-2.0

//! Streaming DMA mappings.

use super::Domain;
use crate::sys::{might_sleep, raw, Pages};
use kernel::{prelude::*, sync::atomic::Relaxed};

/// A streaming DMA mapping of part of some pages.
///
/// # Invariants
///
/// `dev` is valid, and has `len` bytes at `start` in `pages` mapped at `address` for `direction`.
pub(super) struct Mapping {
    dev: *mut raw::ib_device,
    direction: raw::dma_data_direction,
    pub(super) len: u32,
    /// Where the mapping starts in `pages`.
    pub(super) start: u32,
    pub(super) address: u64,
    pub(super) pages: Pages,
}

impl Mapping {
    /// Maps `len` bytes at `start` in `pages`, which have to be physically contiguous. It fails with
    /// `EAGAIN` if the device has no DMA address or bounce buffer left.
    ///
    /// # Safety
    ///
    /// The mapping must be dropped before `domain`, and after the device has finished with it.
    pub(super) unsafe fn try_new(
        domain: &Domain,
        pages: &Pages,
        start: u32,
        len: u32,
        direction: raw::dma_data_direction,
    ) -> Result<Self> {
        let dev = domain.dev;
        let first = pages.at(start, len)?.cast();
        if !pages.is_contiguous() {
            return Err(EINVAL);
        }
        // SAFETY: The domain keeps the device valid, and the range lies in the linear map.
        let address = unsafe { raw::rs_ib_dma_map_single(dev, first, len as usize, direction) };
        // SAFETY: The domain keeps the device valid.
        if unsafe { raw::rs_ib_dma_mapping_error(dev, address) } {
            domain.device.faults.mappings.add(1, Relaxed);
            return Err(EAGAIN);
        }
        let mapping = Self {
            dev,
            direction,
            len,
            start,
            address,
            pages: pages.clone(),
        };
        mapping.sync_for_device(0, len);
        Ok(mapping)
    }

    /// Maps as `try_new` does, but tries again for as long as the domain's owner likes. This sleeps.
    ///
    /// # Safety
    ///
    /// The mapping must be dropped before `domain`, and after the device has finished with it.
    pub(super) unsafe fn new(
        domain: &Domain,
        pages: &Pages,
        start: u32,
        len: u32,
        direction: raw::dma_data_direction,
    ) -> Result<Self> {
        might_sleep();
        let mut failures = 0u32;
        loop {
            // SAFETY: The caller drops the mapping in time.
            match unsafe { Self::try_new(domain, pages, start, len, direction) } {
                Err(EAGAIN) if (domain.wait_for_mapping)(failures) => {}
                result => return result,
            }
            failures = failures.saturating_add(1);
        }
    }

    /// Allocates and maps a zeroed buffer of `len` bytes. This sleeps.
    ///
    /// # Safety
    ///
    /// The mapping must be dropped before `domain`, and after the device has finished with it.
    pub(super) unsafe fn buffer(
        domain: &Domain,
        len: u32,
        direction: raw::dma_data_direction,
    ) -> Result<Self> {
        // SAFETY: The caller drops the mapping in time.
        unsafe { Self::new(domain, &Pages::zeroed(len)?, 0, len, direction) }
    }

    /// Returns the DMA address of the byte at `offset` in the mapping.
    pub(super) fn address_of(&self, offset: u32) -> u64 {
        self.address.wrapping_add(offset.into())
    }

    pub(super) fn covers(&self, offset: u32, len: u32) -> bool {
        len != 0 && offset.checked_add(len).is_some_and(|end| end <= self.len)
    }

    pub(super) fn needs_sync(&self) -> bool {
        // SAFETY: By the type invariant, `address` is mapped for the valid device.
        unsafe { raw::rs_ib_dma_need_sync(self.dev, self.address) }
    }

    /// Shows the CPU what the device has written. A range outside the mapping is ignored.
    pub(super) fn sync_for_cpu(&self, offset: u32, len: u32) {
        if self.covers(offset, len) {
            let (address, len) = (self.address_of(offset), len as usize);
            // SAFETY: The range lies in the mapping, whose device is valid.
            unsafe { raw::rs_ib_dma_sync_single_for_cpu(self.dev, address, len, self.direction) };
        }
    }

    /// Hands a range back to the device. A range outside the mapping is ignored.
    pub(super) fn sync_for_device(&self, offset: u32, len: u32) {
        if self.covers(offset, len) {
            let (address, len) = (self.address_of(offset), len as usize);
            // SAFETY: The range lies in the mapping, whose device is valid.
            unsafe {
                raw::rs_ib_dma_sync_single_for_device(self.dev, address, len, self.direction)
            };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let len = self.len as usize;
        // SAFETY: By the type invariant, exactly this range is mapped for the valid device.
        unsafe { raw::rs_ib_dma_unmap_single(self.dev, self.address, len, self.direction) };
    }
}
