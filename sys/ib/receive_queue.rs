// SPDX-License-Identifier: GPL-2.0

//! A queue pair's receive buffers.

use super::{batch::Batch, buffers::Buffers, mapping::Mapping, Domain, QueuePairConfig};
use crate::sys::{raw, Pages};
use kernel::{error::to_result, prelude::*};

/// This bit marks the `wr_id` of a receive, since a failed completion has no opcode.
pub(super) const RECEIVE: u64 = 1 << 32;

/// Where the bytes of the last long message are, beyond those that its batch has.
enum Overflow {
    /// The queue pair takes no long messages.
    None,
    /// The device writes them to a second segment, which all receives share.
    Segment(Mapping),
    /// Each receive buffer holds a whole long message, and they are copied from there.
    Copy(Pages),
}

pub(super) struct ReceiveQueue {
    buffers: Buffers,
    buffer_size: u32,
    /// The most bytes of a message that go into a batch.
    message_size: u32,
    overflow: Overflow,
    local_key: u32,
}

impl ReceiveQueue {
    /// Allocates and maps the buffers. This sleeps.
    ///
    /// # Safety
    ///
    /// The queue must be dropped before `domain`, and after the device has finished with it.
    pub(super) unsafe fn new(domain: &Domain, config: &QueuePairConfig) -> Result<Self> {
        let (message_size, direction) = (config.message_size(), raw::DMA_FROM_DEVICE);
        let (buffer_size, overflow) = match config.longest_message {
            None => (message_size, Overflow::None),
            Some(len) if config.has_two_segments => {
                // SAFETY: The mapping is dropped with the queue.
                let segment = unsafe { Mapping::buffer(domain, len, direction) }?;
                (message_size, Overflow::Segment(segment))
            }
            Some(len) => (len.max(message_size), Overflow::Copy(Pages::zeroed(len)?)),
        };
        Ok(Self {
            // SAFETY: The buffers are dropped with the queue.
            buffers: unsafe { Buffers::new(domain, config.receive_depth, buffer_size, direction) }?,
            buffer_size,
            message_size,
            overflow,
            local_key: domain.local_key,
        })
    }

    /// Returns how many segments each receive has.
    pub(super) fn segments(&self) -> u32 {
        match self.overflow {
            Overflow::Segment(_) => 2,
            Overflow::None | Overflow::Copy(_) => 1,
        }
    }

    /// Gives the buffer at `index` to the device.
    ///
    /// # Safety
    ///
    /// `qp` is valid, belongs to the queue's domain, and is destroyed before the queue is dropped.
    #[inline(always)]
    pub(super) unsafe fn post(&self, qp: *mut raw::ib_qp, index: u32) -> Result {
        let (block, offset) = self.buffers.at(index)?;
        let (length, lkey) = (self.buffer_size, self.local_key);
        // This checks that the buffer lies within its block.
        block.pages.at(offset, length)?;
        block.sync_for_device(offset, length);
        let mut segments = [raw::ib_sge {
            addr: block.address_of(offset),
            length,
            lkey,
        }; 2];
        let mut request: raw::ib_recv_wr = pin_init::zeroed();
        request.__bindgen_anon_1.wr_id = RECEIVE | u64::from(index);
        request.num_sge = 1;
        if let Overflow::Segment(overflow) = &self.overflow {
            segments[1] = raw::ib_sge {
                addr: overflow.address,
                length: overflow.len,
                lkey,
            };
            request.num_sge = 2;
        }
        request.sg_list = segments.as_mut_ptr();
        // SAFETY: The queue pair is valid, and the segments lie in mappings that outlive it.
        to_result(unsafe { raw::rs_ib_post_recv(qp, &request) })
    }

    /// Copies the message of `len` bytes in the buffer at `index` into `batch`.
    #[inline(always)]
    pub(super) fn take(&self, index: u32, len: u32, batch: &mut Batch) -> Result {
        let (block, offset) = self.buffers.at(index)?;
        block.sync_for_cpu(offset, len.min(self.buffer_size));
        let start = len.min(self.message_size);
        let rest = u16::try_from(len.wrapping_sub(start))?;
        if let (1.., Overflow::Copy(overflow)) = (rest, &self.overflow) {
            overflow.copy_from(0, &block.pages, offset.wrapping_add(start), rest.into())?;
        }
        batch.push_message(u16::try_from(start)?, rest, |bytes| {
            block.pages.read_into(offset, bytes)
        })
    }

    /// Fills `tail` from the start of the last long message's overflow.
    pub(super) fn read_overflow(&self, tail: &mut [u8]) -> Result {
        match &self.overflow {
            Overflow::None => Err(ERANGE),
            Overflow::Copy(overflow) => overflow.read_into(0, tail),
            Overflow::Segment(overflow) => {
                let len = u32::try_from(tail.len())?;
                overflow.sync_for_cpu(0, len);
                let copied = overflow.pages.read_into(0, tail);
                overflow.sync_for_device(0, len);
                copied
            }
        }
    }
}
