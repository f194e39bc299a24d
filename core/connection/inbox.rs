// SPDX-License-Identifier: GPL-2.0

//! Where the bytes lie that the peer has sent.

use crate::{
    cdc::{Inbound, Span},
    core::chunks::Chunks,
    sys::Pages,
};
use kernel::prelude::*;

#[derive(Clone)]
pub struct Ring {
    pub pages: Pages,
    /// Where in the pages it starts.
    pub base: u32,
}

pub enum Inbox {
    Ring(Ring),
    /// With a local peer, the cursors go round a ring that has no memory. The peer puts its bytes
    /// here as it writes them, and they have arrived once its cursor has passed them.
    Local {
        chunks: Chunks,
        /// The bytes of the stream that came before those in the chunks.
        released: u64,
    },
}

/// Two `(offset, len)` ranges of some pages. Either may be empty.
pub type Pieces = [(u32, u32); 2];

impl Default for Inbox {
    fn default() -> Self {
        Self::Local {
            chunks: Chunks::default(),
            released: 0,
        }
    }
}

impl Inbox {
    #[inline]
    pub fn ring(&self) -> Option<&Ring> {
        match self {
            Self::Ring(ring) => Some(ring),
            Self::Local { .. } => None,
        }
    }

    /// Later bytes arrive in `pages`. Returns those of the old ring.
    pub fn replace_ring(&mut self, pages: Pages) -> Option<Pages> {
        match self {
            Self::Ring(ring) => Some(core::mem::replace(&mut ring.pages, pages)),
            Self::Local { .. } => None,
        }
    }

    #[inline(always)]
    pub fn chunks(&mut self) -> Option<&mut Chunks> {
        match self {
            Self::Ring(_) => None,
            Self::Local { chunks, .. } => Some(chunks),
        }
    }

    /// Finds the start of `span`, which has `before` bytes of the stream before it. Also returns
    /// how many of its bytes were found.
    #[inline(always)]
    pub fn find(&self, before: u64, span: Span) -> Option<(&Pages, Pieces, u32)> {
        match self {
            Self::Ring(ring) => Some((&ring.pages, span.pieces(ring.base), span.len)),
            Self::Local { chunks, released } => {
                let skipped = before.wrapping_sub(*released) as u32;
                let (pages, offset, len) = chunks.piece(skipped, span.len).ok()?;
                Some((pages, [(offset, len), (0, 0)], len))
            }
        }
    }

    /// The byte at `offset` of the ring, which has `before` bytes of the stream before it.
    pub fn byte(&self, before: u64, offset: u32) -> Option<u8> {
        let span = Span {
            offset,
            len: 1,
            before_wrap: 1,
        };
        let (pages, [(offset, _), _], _) = self.find(before, span)?;
        pages.read(offset).ok().map(|[byte]| byte)
    }

    /// Puts bytes that came with their message where an RDMA write would have.
    #[inline]
    pub fn store(&self, span: Span, bytes: &[u8]) -> Result {
        let ring = self.ring().ok_or(ERANGE)?;
        let [(offset, len), (start, _)] = span.pieces(ring.base);
        let (first, wrapped) = bytes.split_at_checked(len as usize).ok_or(ERANGE)?;
        ring.pages.write(offset, first)?;
        if wrapped.is_empty() {
            return Ok(());
        }
        ring.pages.write(start, wrapped)
    }

    /// Lets go of what the program has read. No reader may be copying. `may_keep` allows
    /// spent chunks to stay.
    #[inline(always)]
    pub fn keep_unread(&mut self, inbound: &Inbound, may_keep: bool) {
        if let Self::Local { chunks, released } = self {
            let before = core::mem::replace(released, inbound.consumed());
            chunks.release_and_keep(inbound.consumed().wrapping_sub(before) as u32, may_keep);
        }
    }
}
