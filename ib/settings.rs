// SPDX-License-Identifier: GPL-2.0

//! The settings that a link group takes from its namespace's sysctls when it is created.

use crate::{budget, clc::BufferSize, sys::Pages};
use kernel::prelude::*;

/// How RMBs lie in physical memory. The numbers are those of `smcr_buf_type`.
#[derive(Clone, Copy)]
pub enum BufferType {
    Contiguous = 0,
    Scattered = 1,
    /// An RMB is scattered only if no free block is large enough.
    Either = 2,
}

impl BufferType {
    /// Allocates zeroed memory for an RMB, if the budget admits it.
    pub(super) fn allocate(self, size: BufferSize) -> Result<Pages> {
        let len = size.bytes();
        if !budget::admits_charged(len) {
            return Err(ENOMEM);
        }
        match self {
            // A host that has been up for long has few free blocks for a larger ring.
            Self::Contiguous if size <= BufferSize::MAX_RDMA => Pages::zeroed(len),
            Self::Scattered => Pages::scattered(len),
            Self::Contiguous | Self::Either => {
                Pages::zeroed(len).or_else(|_| Pages::scattered(len))
            }
        }
    }
}

/// A group keeps these for its whole life, even if the sysctls change.
#[derive(Clone, Copy)]
pub struct GroupSettings {
    pub buffer_type: BufferType,
    /// The wanted depth of each link's receive queue.
    pub max_receive_requests: u32,
    /// The wanted depth of each link's send queue.
    pub max_send_requests: u32,
    /// How many groups a peer's connections are spread over, or zero to leave that to the device.
    pub queue_pairs: u32,
    /// How long a link may be silent before TEST LINK is sent. With `None` it never is.
    pub test_link_ms: Option<u32>,
}
