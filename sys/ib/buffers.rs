// SPDX-License-Identifier: GPL-2.0

//! Numbered message buffers of one size. They lie in single pages, which fragmented memory has too.

use super::{memory::Mapping, Domain};
use crate::sys::{raw, Pages};
use kernel::{page::PAGE_SIZE, prelude::*};

const PAGE: u32 = PAGE_SIZE as u32;

pub(super) struct Buffers {
    pages: KVec<Mapping>,
    stride: u32,
}

impl Buffers {
    /// `size` is at most a page.
    ///
    /// # Safety
    ///
    /// They must be dropped before `domain`, and after the device has finished with them.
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
            // SAFETY: The caller's promise.
            let page = unsafe { Mapping::new(domain, Pages::zeroed(PAGE)?, 0, PAGE, direction) }?;
            pages.push(page, GFP_KERNEL)?;
        }
        Ok(Self { pages, stride })
    }

    /// A buffer's page, and its offset there.
    #[inline]
    pub(super) fn at(&self, index: u32) -> Result<(&Mapping, u32)> {
        let start = index.wrapping_mul(self.stride);
        let page = self.pages.get((start / PAGE) as usize).ok_or(ERANGE)?;
        Ok((page, start % PAGE))
    }
}
