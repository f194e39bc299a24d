// SPDX-License-Identifier: GPL-2.0

//! The loopback device's DMBs whose connections have just ended, kept for the next ones.
//!
//! Registering a DMB zeroes all of it, which is a tenth of a short connection's cost. A kept DMB has a
//! token that others have seen, so a server takes one only for a client that it can identify.

use crate::{
    cdc::Header,
    clc::BufferSize,
    sys::{dibs::Dmb, Pages},
    wire::Instant,
};
use kernel::{prelude::*, sync::Arc};

const MOST: usize = 8;
pub const KEPT_MS: u32 = 250;

/// A registered DMB. Dropping it sleeps.
pub struct Buffer {
    pub dmb: Arc<Dmb>,
    pub pages: Pages,
    pub size: BufferSize,
}

impl Buffer {
    /// Whether neither its last connection nor that one's peer can reach it any more. The two
    /// references are then the driver's and ours.
    fn is_unused(&self) -> bool {
        self.pages.references() == Some(2)
    }
}

/// Dropping it sleeps.
#[derive(Default)]
pub struct Spares {
    /// Each buffer comes with the number of bytes that have passed through its ring.
    buffers: KVec<(Buffer, u64)>,
    /// When the device's work item frees them. There are none unless this is set.
    pub until: Option<Instant>,
}

impl Spares {
    /// Keeps `buffer` at most `until` then, or gives it back if there is no room.
    pub fn keep(&mut self, buffer: Buffer, received: u64, until: Instant) -> Option<Buffer> {
        if self.buffers.len() >= MOST || self.buffers.reserve(1, GFP_KERNEL).is_err() {
            return Some(buffer);
        }
        self.until.get_or_insert(until);
        let refused = self.buffers.push_within_capacity((buffer, received)).err();
        refused.map(|it| it.0 .0)
    }

    /// Returns a buffer of `size` that is all zeroes again.
    pub fn take(&mut self, size: BufferSize) -> Option<Buffer> {
        let suits = |(it, _): &(Buffer, u64)| it.size == size && it.is_unused();
        let index = self.buffers.iter().position(suits)?;
        let (buffer, received) = self.buffers.remove(index).ok()?;
        let used = u32::try_from(received).unwrap_or(u32::MAX);
        buffer.pages.clear(used.saturating_add(Header::SIZE));
        Some(buffer)
    }
}
