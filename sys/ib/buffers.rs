// SPDX-License-Identifier: GPL-2.0

//! Message buffers of one size, mapped for a device. They lie in the smallest blocks that hold
//! them, so that they can be allocated when memory is fragmented.

use super::{mapping::Mapping, Domain};
use crate::sys::raw;
use kernel::{page::PAGE_SIZE, prelude::*};

/// An array of buffers, each of which is physically contiguous.
pub(super) struct Buffers {
    blocks: KVec<Mapping>,
    /// The distance between two buffers. It is a power of two.
    stride: u32,
    /// A block has two to this power bytes.
    block_bits: u32,
}

impl Buffers {
    /// Allocates and maps `count` buffers of `size` bytes. This sleeps.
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
        let block = stride.max(PAGE_SIZE as u32);
        let len = count.checked_mul(stride).ok_or(EINVAL)?.div_ceil(block);
        let mut blocks = KVec::with_capacity(len as usize, GFP_KERNEL)?;
        for _ in 0..len {
            // SAFETY: The mapping is dropped with `Self`: before `domain`, and after its last DMA.
            let mapping = unsafe { Mapping::buffer(domain, block, direction) }?;
            blocks.push(mapping, GFP_KERNEL)?;
        }
        Ok(Self {
            blocks,
            stride,
            block_bits: block.trailing_zeros(),
        })
    }

    /// Returns the block of the buffer at `index`, and the buffer's offset in it.
    #[inline]
    pub(super) fn at(&self, index: u32) -> Result<(&Mapping, u32)> {
        let start = index.wrapping_mul(self.stride);
        let block = self
            .blocks
            .get(start.wrapping_shr(self.block_bits) as usize);
        let block = block.ok_or(ERANGE)?;
        Ok((block, start & block.len.wrapping_sub(1)))
    }
}
