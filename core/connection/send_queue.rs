// SPDX-License-Identifier: GPL-2.0

//! The bytes that a program has written and that have yet to reach the peer's ring.

use super::chunks::Chunks;
use crate::sys::{invariant, Pages};
use kernel::prelude::*;

#[derive(Default)]
pub struct SendQueue {
    /// The bytes themselves, unless the transport keeps them in the reader's chain.
    pub chunks: Chunks,
    len: u32,
}

impl SendQueue {
    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Counts `len` more bytes that have been put into a chain.
    #[inline]
    pub fn add(&mut self, len: u32) {
        self.len = invariant::add(self.len, len);
    }

    /// Finds up to `most` contiguous bytes that start `back` bytes before the end. Returns their
    /// pages, offset and length.
    #[inline]
    pub fn piece(&self, back: u32, most: u32) -> Result<(&Pages, u32, u32)> {
        let skipped = self.len.checked_sub(back).ok_or(ERANGE)?;
        self.chunks.piece(skipped, most)
    }

    /// Drops the oldest `len` bytes, or all of them if there are fewer.
    #[inline]
    pub fn release(&mut self, len: u32) {
        self.release_and_keep(len, false);
    }

    /// Drops bytes as `release` does. If it `keeps` them, the emptied chunks stay for reuse.
    #[inline(always)]
    pub fn release_and_keep(&mut self, len: u32, keeps: bool) {
        self.len = self.len.saturating_sub(len);
        self.chunks.release_and_keep(len, keeps);
    }
}
