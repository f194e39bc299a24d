// SPDX-License-Identifier: GPL-2.0

//! The bytes that a program has written and that have yet to reach the peer's ring.

use super::chunks::Chunks;
use crate::sys::Pages;
use kernel::prelude::*;

#[derive(Default)]
pub struct SendQueue {
    /// Empty with a local peer, whose inbox has the bytes from the start.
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

    /// `len` more bytes have been put into chunks.
    #[inline]
    pub fn count(&mut self, len: u32) {
        self.len = self.len.saturating_add(len);
    }

    /// Up to `most` contiguous bytes, as pages, offset and length, that start `back` before the end.
    #[inline]
    pub fn piece(&self, back: u32, most: u32) -> Result<(&Pages, u32, u32)> {
        let skipped = self.len.checked_sub(back).ok_or(ERANGE)?;
        self.chunks.piece(skipped, most)
    }

    /// The first `len` bytes are done with.
    #[inline]
    pub fn release(&mut self, len: u32) {
        self.len = self.len.saturating_sub(len);
        self.chunks.release(len);
    }
}
