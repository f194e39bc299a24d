// SPDX-License-Identifier: GPL-2.0

//! Message buffers of one size, mapped for a device. They lie in single pages, so that they can be
//! allocated when memory is fragmented.

use super::{memory::Mapping, Domain};
use crate::sys::{raw, Pages};
use kernel::{page::PAGE_SIZE, prelude::*};

const PAGE: u32 = PAGE_SIZE as u32;

/// An array of buffers, none of which crosses a page boundary.
pub(super) struct Buffers {
    pages: KVec<Mapping>,
    /// The distance between two buffers. It is a power of two.
    stride: u32,
}

impl Buffers {
    /// Allocates and maps `count` buffers of `size` bytes, which is at most a page.
    ///
    /// # Safety
    ///
    /// The buffers must be dropped before `domain`, and after the device has finished with them.
    pub(super) unsafe fn new(
        domain: &Domain,
        count: u32,
        size: u32,
        direction: raw::dma_data_direction,
    ) -> Result<Self> {
        let stride = size.checked_next_power_of_two().ok_or(EINVAL)?;
        let len = count.checked_mul(stride).ok_or(EINVAL)?.div_ceil(PAGE);
        let mut pages = KVec::with_capacity(len as usize, GFP_KERNEL)?;
        for _ in 0..len {
            let page = Pages::zeroed(PAGE)?;
            // SAFETY: The mapping is dropped with `Self`: before `domain`, and after its last DMA.
            let mapping = unsafe { Mapping::new(domain, page, 0, PAGE, direction) }?;
            pages.push(mapping, GFP_KERNEL)?;
        }
        Ok(Self { pages, stride })
    }

    /// Returns the page of the buffer at `index`, and the buffer's offset in it.
    #[inline]
    pub(super) fn at(&self, index: u32) -> Result<(&Mapping, u32)> {
        let start = index.wrapping_mul(self.stride);
        let page = self.pages.get((start / PAGE) as usize).ok_or(ERANGE)?;
        Ok((page, start % PAGE))
    }
}
