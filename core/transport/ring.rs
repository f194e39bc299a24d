// SPDX-License-Identifier: GPL-2.0

//! A receive ring in memory that the peer writes: an RMBE's or a DMB's data area.

use crate::{cdc::Span, sys::Pages};
use kernel::prelude::*;

/// Two `(offset, len)` ranges of some pages. Either may be empty.
pub type Pieces = [(u32, u32); 2];

pub struct Ring {
    pub pages: Pages,
    /// The offset in `pages` at which the ring starts.
    pub base: u32,
}

impl Ring {
    /// Returns the pages, the place and the length of `span`.
    #[inline(always)]
    pub fn find(&self, span: Span) -> (&Pages, Pieces, u32) {
        (&self.pages, span.pieces(self.base), span.len)
    }

    /// Stores `bytes` at `span`, as the peer's own write would have.
    #[inline]
    pub fn store(&self, span: Span, bytes: &[u8]) -> Result {
        let [(offset, len), (start, _)] = span.pieces(self.base);
        let (first, wrapped) = bytes.split_at_checked(len as usize).ok_or(ERANGE)?;
        self.pages.write(offset, first)?;
        if wrapped.is_empty() {
            return Ok(());
        }
        self.pages.write(start, wrapped)
    }
}
