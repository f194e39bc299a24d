// SPDX-License-Identifier: GPL-2.0

//! Protection domains and memory regions.

use super::{mapping::Mapping, Device};
use crate::sys::{might_sleep, raw, sync::use_count::UseGuard, Pages};
use core::ptr;
use kernel::{error::from_err_ptr, prelude::*, sync::Arc};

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
    pub device: Arc<Device>,
    pub(super) wait_for_mapping: fn(u32) -> bool,
    _guard: UseGuard,
}

// SAFETY: A protection domain may be used and freed from any thread.
unsafe impl Send for Domain {}
// SAFETY: The fields never change, and verbs on one domain may run concurrently.
unsafe impl Sync for Domain {}

impl Domain {
    /// When a mapping fails where sleeping is allowed, `wait_for_mapping` is told how often it has
    /// failed before. It may sleep, and returns whether to try again.
    pub fn new(device: &Arc<Device>, wait_for_mapping: fn(u32) -> bool) -> Result<Arc<Self>> {
        might_sleep();
        let guard = device.users.enter()?;
        // SAFETY: The guard keeps the device valid.
        let pd = from_err_ptr(unsafe { raw::rs_ib_alloc_pd(device.dev) })?;
        let domain = Self {
            dev: device.dev,
            pd,
            // SAFETY: `pd` was just allocated.
            local_key: unsafe { raw::rs_ib_local_dma_lkey(pd) },
            device: device.clone(),
            wait_for_mapping,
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

/// Describes `mappings` in a scatterlist, with one entry for each.
fn scatterlist(mappings: &[Mapping]) -> Result<KVVec<raw::scatterlist>> {
    if mappings.is_empty() {
        return Err(EINVAL);
    }
    let empty: raw::scatterlist = pin_init::zeroed();
    let mut list = KVVec::from_elem(empty, mappings.len(), GFP_KERNEL)?;
    let count = mappings.len().try_into()?;
    // SAFETY: `list` has `count` entries, which is at least one.
    unsafe { raw::sg_init_table(list.as_mut_ptr(), count) };
    for (entry, mapping) in list.iter_mut().zip(mappings) {
        let start = mapping.pages.at(mapping.start, mapping.len)?.cast();
        // SAFETY: `entry` is initialised, and a mapping's pages are in the linear map.
        unsafe { raw::rs_sg_set_mapped(entry, start, mapping.address, mapping.len) };
    }
    Ok(list)
}

/// Maps all of `pages` for a region, in pieces of at most `most` bytes. This sleeps.
///
/// # Safety
///
/// The mappings must be dropped before `domain`, and after the device has finished with them.
unsafe fn map_in_pieces(domain: &Domain, pages: &Pages, most: u32) -> Result<KVVec<Mapping>> {
    let mut mappings = KVVec::new();
    for piece in pages.pieces() {
        let piece = piece?;
        for start in (0..piece.len()).step_by(most.max(1) as usize) {
            let len = piece.len().wrapping_sub(start).min(most);
            // SAFETY: The caller drops the mapping in time.
            let mapping = unsafe { Mapping::new(domain, &piece, start, len, REGION_DIRECTION) }?;
            mappings.push(mapping, GFP_KERNEL)?;
        }
    }
    Ok(mappings)
}

/// A memory region. The peer can write to its pages once a send queue has registered it. Dropping
/// it sleeps.
///
/// # Invariants
///
/// `mr` is valid, and names no memory outside `mappings`.
pub struct Region {
    pub(super) mr: *mut raw::ib_mr,
    mappings: KVVec<Mapping>,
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
    /// Creates a region for `pages`, which are mapped in pieces of at most `largest_piece` bytes.
    /// The peer addresses their first byte as `iova`.
    ///
    /// `page_size` is given the largest power of two to which all pieces are aligned, and returns
    /// the size of the region's pages. If it finds none, this fails with `E2BIG`.
    pub fn new(
        domain: &Arc<Domain>,
        pages: &Pages,
        iova: u64,
        largest_piece: u32,
        page_size: impl FnOnce(u64) -> Option<u32>,
    ) -> Result<Self> {
        might_sleep();
        // SAFETY: The region holds the domain, and drops its mappings after it has deregistered.
        let mappings = unsafe { map_in_pieces(domain, pages, largest_piece) }?;
        let mut list = scatterlist(&mappings)?;
        let needs_sync = mappings.iter().any(Mapping::needs_sync);
        let edges = mappings.iter().map(|it| it.address | u64::from(it.len));
        let edges = edges.fold(iova, |all, edge| all | edge);
        let alignment = edges & edges.wrapping_neg();
        // With any other size, the device would write outside the mappings.
        let is_sound = |&size: &u32| {
            let is_supported = domain.device.limits.page_sizes & u64::from(size) != 0;
            size.is_power_of_two() && u64::from(size) <= alignment && is_supported
        };
        let page_size = page_size(alignment).filter(is_sound).ok_or(E2BIG)?;
        let page_count = pages.len().div_ceil(page_size.max(1));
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
