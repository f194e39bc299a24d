// SPDX-License-Identifier: GPL-2.0

//! Protection domains, DMA mappings and memory regions.

use super::Device;
use crate::{
    llc::rkey::RMB_ADDRESS,
    sys::{blank, gate::Pass, raw, Pages},
};
use kernel::{error::from_err_ptr, page::PAGE_SIZE, prelude::*, sync::Arc};

/// The device only writes to a region, but our zeroing must reach a bounce buffer too.
const BOTH_WAYS: raw::dma_data_direction = raw::DMA_BIDIRECTIONAL;

/// A protection domain. Dropping it sleeps.
///
/// # Invariants
///
/// `dev` and `pd` are valid.
pub struct Domain {
    pub(super) dev: *mut raw::ib_device,
    pub(super) pd: *mut raw::ib_pd,
    pub(super) local_key: u32,
    _pass: Pass,
}

// SAFETY: Verbs may be called from any thread.
unsafe impl Send for Domain {}
// SAFETY: As above.
unsafe impl Sync for Domain {}

impl Domain {
    pub fn new(device: &Device) -> Result<Arc<Self>> {
        let pass = device.gate.enter()?;
        // SAFETY: The pass keeps the device valid.
        let pd = from_err_ptr(unsafe { raw::rs_ib_alloc_pd(device.dev) })?;
        // SAFETY: `pd` was just made.
        let local_key = unsafe { raw::rs_ib_local_key(pd) };
        Ok(Arc::new(
            Self {
                dev: device.dev,
                pd,
                local_key,
                _pass: pass,
            },
            GFP_KERNEL,
        )?)
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: Everything made in the domain held a reference to it, and so is gone.
        unsafe { raw::rs_ib_dealloc_pd(self.pd) };
    }
}

/// Part of some pages, mapped for a device.
///
/// # Invariants
///
/// `dev` outlives the mapping.
pub(super) struct Mapping {
    dev: *mut raw::ib_device,
    direction: raw::dma_data_direction,
    len: u32,
    pub(super) address: u64,
    pub(super) pages: Pages,
}

impl Mapping {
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
        let (dev, start) = (domain.dev, pages.at(offset, len)?);
        pages.is_contiguous().then_some(()).ok_or(EINVAL)?;
        // SAFETY: The device is valid, and the range lies in pages of the linear map.
        unsafe {
            let address = raw::rs_ib_dma_map(dev, start.cast(), len as usize, direction);
            if raw::rs_ib_dma_failed(dev, address) {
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
    }

    pub(super) fn address_of(&self, offset: u32) -> u64 {
        self.address.wrapping_add(offset.into())
    }

    fn covers(&self, offset: u32, len: u32) -> bool {
        len != 0 && offset.checked_add(len).is_some_and(|end| end <= self.len)
    }

    pub(super) fn sync_for_cpu(&self, offset: u32, len: u32) {
        if self.covers(offset, len) {
            // SAFETY: The range lies in the mapping, whose device is valid.
            unsafe {
                raw::rs_ib_dma_for_cpu(
                    self.dev,
                    self.address_of(offset),
                    len as usize,
                    self.direction,
                )
            };
        }
    }

    pub(super) fn sync_for_device(&self, offset: u32, len: u32) {
        if self.covers(offset, len) {
            // SAFETY: The range lies in the mapping, whose device is valid.
            unsafe {
                raw::rs_ib_dma_for_device(
                    self.dev,
                    self.address_of(offset),
                    len as usize,
                    self.direction,
                )
            };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: Undoes `new`, on a device that the invariant keeps valid.
        unsafe { raw::rs_ib_dma_unmap(self.dev, self.address, self.len as usize, self.direction) };
    }
}

/// Pages that the peer can write once a queue pair has registered them. Dropping it sleeps.
pub struct Region {
    pub(super) mr: *mut raw::ib_mr,
    mappings: KVec<Mapping>,
    pub rkey: u32,
    /// The CPU sees the peer's writes only after `sync_arrived`.
    pub needs_sync: bool,
    _domain: Arc<Domain>,
}

// SAFETY: Verbs may be called from any thread.
unsafe impl Send for Region {}
// SAFETY: As above.
unsafe impl Sync for Region {}

impl Region {
    /// To the peer it starts at `RMB_ADDRESS`.
    pub fn new(domain: &Arc<Domain>, pages: Pages) -> Result<Self> {
        let mut mappings = KVec::new();
        for piece in pages.pieces() {
            let (len, piece) = piece.map(|piece| (piece.len(), piece))?;
            // SAFETY: The region holds the domain, and drops its mappings after it has deregistered.
            let mapping = unsafe { Mapping::new(domain, piece, 0, len, BOTH_WAYS) }?;
            mappings.push(mapping, GFP_KERNEL)?;
        }
        let (pieces, count) = (mappings.len(), pages.len().div_ceil(PAGE_SIZE as u32));
        // SAFETY: An entry is integers. The list has one for each mapping, and describes exactly it.
        unsafe {
            let mut list = KVec::from_elem(blank::<raw::scatterlist>(), pieces, GFP_KERNEL)?;
            raw::sg_init_table(list.as_mut_ptr(), pieces.try_into()?);
            for (entry, mapping) in list.iter_mut().zip(&mappings) {
                let start = mapping.pages.at(0, mapping.len)?.cast();
                raw::rs_sg_set_mapped(entry, start, mapping.address, mapping.len);
            }
            let needs_sync = mappings
                .iter()
                .any(|it| raw::rs_ib_dma_needs_sync(domain.dev, it.address));
            let mr = from_err_ptr(raw::ib_alloc_mr(domain.pd, raw::IB_MR_TYPE_MEM_REG, count))?;
            let region = Self {
                mr,
                needs_sync,
                mappings,
                rkey: raw::rs_ib_remote_key(mr),
                _domain: domain.clone(),
            };
            let (pieces, page) = (pieces.try_into()?, PAGE_SIZE as u32);
            if raw::ib_map_mr_sg(mr, list.as_mut_ptr(), pieces, core::ptr::null_mut(), page)
                != pieces
            {
                return Err(EINVAL);
            }
            raw::rs_ib_set_iova(mr, RMB_ADDRESS);
            Ok(region)
        }
    }

    /// Calls `sync` with each mapping's part of a range.
    fn sync(&self, mut offset: u32, mut len: u32, sync: fn(&Mapping, u32, u32)) {
        for mapping in &self.mappings {
            let part = len.min(mapping.len.saturating_sub(offset));
            sync(mapping, offset, part);
            (offset, len) = (offset.saturating_sub(mapping.len), len.wrapping_sub(part));
        }
    }

    /// Makes what the peer wrote there visible to the CPU.
    pub fn sync_arrived(&self, offset: u32, len: u32) {
        self.sync(offset, len, Mapping::sync_for_cpu);
    }

    /// The CPU has zeroed up to `len` bytes from the start, while the peer wasn't writing.
    pub fn sync_cleared(&self, len: u32) {
        self.sync(0, len, Mapping::sync_for_device);
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: `mr` is valid, and a pending registration would still hold the region.
        unsafe { raw::rs_ib_dereg_mr(self.mr) };
    }
}
