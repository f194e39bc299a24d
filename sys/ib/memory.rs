// SPDX-License-Identifier: GPL-2.0

//! Protection domains, DMA mappings and memory regions.

use super::Device;
use crate::sys::{might_sleep, raw, sync::use_count::UseGuard, Pages};
use core::ptr;
use kernel::{error::from_err_ptr, page::PAGE_SIZE, prelude::*, sync::Arc};

/// The device only writes to a region, but the CPU's zeroing must reach a bounce buffer too.
const REGION_DIRECTION: raw::dma_data_direction = raw::DMA_BIDIRECTIONAL;

/// A protection domain. It holds back its device's removal, and dropping it sleeps.
///
/// # Invariants
///
/// `dev` and `pd` are valid.
pub struct Domain {
    pub(super) dev: *mut raw::ib_device,
    pub(super) pd: *mut raw::ib_pd,
    /// The lkey for any DMA address of the device.
    pub(super) local_key: u32,
    _guard: UseGuard,
}

// SAFETY: A protection domain may be used and freed from any thread.
unsafe impl Send for Domain {}
// SAFETY: The fields never change, and verbs on one domain may run concurrently.
unsafe impl Sync for Domain {}

impl Domain {
    pub fn new(device: &Device) -> Result<Arc<Self>> {
        might_sleep();
        let guard = device.users.enter()?;
        // SAFETY: The guard keeps the device valid.
        let pd = from_err_ptr(unsafe { raw::rs_ib_alloc_pd(device.dev) })?;
        let domain = Self {
            dev: device.dev,
            pd,
            // SAFETY: `pd` was just allocated.
            local_key: unsafe { raw::rs_ib_local_dma_lkey(pd) },
            _guard: guard,
        };
        Ok(Arc::new(domain, GFP_KERNEL)?)
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: Everything that was created in the domain held a reference to it, and so is gone.
        unsafe { raw::rs_ib_dealloc_pd(self.pd) };
    }
}

/// A streaming DMA mapping of part of some pages.
///
/// # Invariants
///
/// `dev` is valid, and has `len` bytes of `pages` mapped at `address` for `direction`.
pub(super) struct Mapping {
    dev: *mut raw::ib_device,
    direction: raw::dma_data_direction,
    len: u32,
    pub(super) address: u64,
    pub(super) pages: Pages,
}

impl Mapping {
    /// Maps `len` bytes at `offset` in `pages`, which have to be physically contiguous.
    ///
    /// # Safety
    ///
    /// The mapping must be dropped before `domain`, and after the device has finished with it.
    pub(super) unsafe fn new(
        domain: &Domain,
        pages: Pages,
        offset: u32,
        len: u32,
        direction: raw::dma_data_direction,
    ) -> Result<Self> {
        let dev = domain.dev;
        let start = pages.at(offset, len)?.cast();
        if !pages.is_contiguous() {
            return Err(EINVAL);
        }
        // SAFETY: The domain keeps the device valid, and the range lies in the linear map.
        let address = unsafe { raw::rs_ib_dma_map_single(dev, start, len as usize, direction) };
        // SAFETY: The domain keeps the device valid.
        if unsafe { raw::rs_ib_dma_mapping_error(dev, address) } {
            return Err(ENOMEM);
        }
        Ok(Self {
            dev,
            direction,
            len,
            address,
            pages,
        })
    }

    /// Returns the DMA address of the byte at `offset` in the mapping.
    pub(super) fn address_of(&self, offset: u32) -> u64 {
        self.address.wrapping_add(offset.into())
    }

    fn covers(&self, offset: u32, len: u32) -> bool {
        len != 0 && offset.checked_add(len).is_some_and(|end| end <= self.len)
    }

    fn needs_sync(&self) -> bool {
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

/// Describes `mappings` in a scatterlist, with one entry for each.
fn scatterlist(mappings: &[Mapping]) -> Result<KVec<raw::scatterlist>> {
    if mappings.is_empty() {
        return Err(EINVAL);
    }
    let empty: raw::scatterlist = pin_init::zeroed();
    let mut list = KVec::from_elem(empty, mappings.len(), GFP_KERNEL)?;
    let count = mappings.len().try_into()?;
    // SAFETY: `list` has `count` entries, which is at least one.
    unsafe { raw::sg_init_table(list.as_mut_ptr(), count) };
    for (entry, mapping) in list.iter_mut().zip(mappings) {
        let start = mapping.pages.at(0, mapping.len)?.cast();
        // SAFETY: `entry` is initialised, and a mapping's pages are in the linear map.
        unsafe { raw::rs_sg_set_mapped(entry, start, mapping.address, mapping.len) };
    }
    Ok(list)
}

/// A memory region. The peer can write to its pages once a send queue has registered it. Dropping
/// it sleeps.
///
/// # Invariants
///
/// `mr` is valid, and names no memory outside `mappings`.
pub struct Region {
    pub(super) mr: *mut raw::ib_mr,
    mappings: KVec<Mapping>,
    pub rkey: u32,
    /// The CPU sees the peer's writes only after `sync_for_cpu`.
    pub needs_sync: bool,
    /// This is the last field, so that it is dropped after the mappings.
    _domain: Arc<Domain>,
}

// SAFETY: A memory region may be used and freed from any thread.
unsafe impl Send for Region {}
// SAFETY: The fields never change, and DMA syncs may run concurrently.
unsafe impl Sync for Region {}

impl Region {
    /// Creates a region for `pages`. The peer addresses their first byte as `iova`.
    pub fn new(domain: &Arc<Domain>, pages: Pages, iova: u64) -> Result<Self> {
        might_sleep();
        let mut mappings = KVec::new();
        for piece in pages.pieces() {
            let piece = piece?;
            let len = piece.len();
            // SAFETY: The region holds the domain, and drops its mappings after it has
            // deregistered.
            let mapping = unsafe { Mapping::new(domain, piece, 0, len, REGION_DIRECTION) }?;
            mappings.push(mapping, GFP_KERNEL)?;
        }
        let mut list = scatterlist(&mappings)?;
        let needs_sync = mappings.iter().any(Mapping::needs_sync);
        let page_size = PAGE_SIZE as u32;
        let page_count = pages.len().div_ceil(page_size);
        // SAFETY: By its type invariant, the protection domain is valid.
        let mr = unsafe { raw::ib_alloc_mr(domain.pd, raw::IB_MR_TYPE_MEM_REG, page_count) };
        let mr = from_err_ptr(mr)?;
        let region = Self {
            mr,
            needs_sync,
            mappings,
            // SAFETY: `mr` was just allocated.
            rkey: unsafe { raw::rs_ib_mr_rkey(mr) },
            _domain: domain.clone(),
        };
        let (entries, count) = (list.as_mut_ptr(), list.len().try_into()?);
        // SAFETY: `mr` is valid, and the `count` entries describe mappings that the region holds.
        if unsafe { raw::ib_map_mr_sg(mr, entries, count, ptr::null_mut(), page_size) } != count {
            return Err(EINVAL);
        }
        // SAFETY: `mr` is valid, and no work request names it yet.
        unsafe { raw::rs_ib_mr_set_iova(mr, iova) };
        Ok(region)
    }

    /// Calls `sync` with each mapping's part of a range.
    fn sync(&self, mut offset: u32, mut len: u32, sync: fn(&Mapping, u32, u32)) {
        for mapping in &self.mappings {
            let part = len.min(mapping.len.saturating_sub(offset));
            sync(mapping, offset, part);
            offset = offset.saturating_sub(mapping.len);
            len = len.wrapping_sub(part);
        }
    }

    /// Makes what the peer has written to a range visible to the CPU.
    pub fn sync_for_cpu(&self, offset: u32, len: u32) {
        self.sync(offset, len, Mapping::sync_for_cpu);
    }

    /// Shows the device what the CPU has written to the first `len` bytes, while the peer wasn't
    /// writing.
    pub fn sync_for_device(&self, len: u32) {
        self.sync(0, len, Mapping::sync_for_device);
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: `mr` is valid, and a pending registration would still hold the region.
        unsafe { raw::rs_ib_dereg_mr(self.mr) };
    }
}
