// SPDX-License-Identifier: GPL-2.0

//! Bytes in a chain of pages that come and go with them.
//!
//! An emptied chain keeps its last page, if that is a single one, so that small messages need no
//! allocation. A long chain can keep its spent chunks too, until its owner drops them.

use crate::sys::{Fifo, Node, Pages};
use kernel::{page::PAGE_SIZE, prelude::*};

const LARGE_CHUNK: u32 = 32 << 10;
/// A chain with this much in it carries a stream that is worth keeping chunks for.
const BULK: u32 = 4 * LARGE_CHUNK;

pub struct Chunk {
    pages: Pages,
    filled: u32,
}

impl Chunk {
    /// Pages for up to `len` bytes; fewer when memory is fragmented. Sleeps.
    pub fn pages_for(len: u32) -> Result<Pages> {
        Pages::scratch(len.min(LARGE_CHUNK)).or_else(|_| Pages::scratch(0))
    }

    pub fn filled(pages: Pages, filled: u32) -> Result<Node<Self>> {
        Node::new(Self { pages, filled })
    }
}

#[derive(Default)]
pub struct Chunks {
    chain: Fifo<Chunk>,
    /// Large ones, empty.
    spent: Fifo<Chunk>,
    /// The bytes of the first chunk that are done with.
    released: u32,
    len: u32,
    /// The writer is copying into the last chunk, which must stay as it is.
    tail_is_lent: bool,
}

impl Chunks {
    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    /// Adds `len` bytes, if the last chunk has room and `copy(pages, offset)` puts them there.
    #[inline(always)]
    pub fn append(&mut self, len: u32, copy: impl FnOnce(&Pages, u32) -> bool) -> bool {
        let Some(tail) = self.chain.last_mut() else {
            return false;
        };
        let end = tail.filled.saturating_add(len);
        let copied = end <= tail.pages.len() && copy(&tail.pages, tail.filled);
        if copied {
            (tail.filled, self.len) = (end, self.len.wrapping_add(len));
        }
        copied
    }

    /// The free end of the last chunk, as pages and an offset, unless a new chunk suits `wanted`
    /// bytes better. `return_tail` must follow.
    #[inline]
    pub fn lend_tail(&mut self, wanted: u32) -> Option<(Pages, u32)> {
        let suits = |tail: &mut Chunk| match tail.filled {
            0 => wanted.min(LARGE_CHUNK) <= tail.pages.len(),
            filled => filled < tail.pages.len(),
        };
        if !self.chain.last_mut().is_some_and(suits) {
            let chunk = self.spent.pop()?;
            self.push(chunk);
        }
        let tail = self.chain.last_mut()?;
        self.tail_is_lent = true;
        Some((tail.pages.clone(), tail.filled))
    }

    #[inline]
    pub fn return_tail(&mut self, added: u32) {
        self.tail_is_lent = false;
        if let Some(tail) = self.chain.last_mut() {
            tail.filled = tail.filled.saturating_add(added);
            self.len = self.len.saturating_add(added);
        }
        if added == 0 {
            self.release(0);
        }
    }

    pub fn push(&mut self, chunk: Node<Chunk>) {
        self.drop_spare();
        self.chain.push(chunk);
        self.len = self
            .len
            .saturating_add(self.chain.last_mut().map_or(0, |tail| tail.filled));
    }

    /// Up to `most` contiguous bytes, as pages, offset and length, that follow the first `skipped`.
    #[inline(always)]
    pub fn piece(&self, skipped: u32, most: u32) -> Result<(&Pages, u32, u32)> {
        let mut offset = self.released.saturating_add(skipped);
        for chunk in self.chain.iter() {
            match chunk.filled.saturating_sub(offset) {
                0 => offset = offset.wrapping_sub(chunk.filled),
                len => return Ok((&chunk.pages, offset, len.min(most))),
            }
        }
        Err(ERANGE)
    }

    /// The first `len` bytes are done with.
    #[inline(always)]
    pub fn release(&mut self, len: u32) {
        self.release_and_keep(len, false);
    }

    /// The same, but if `may_keep`, `has_spent` may be true afterwards.
    #[inline(always)]
    pub fn release_and_keep(&mut self, len: u32, may_keep: bool) {
        let keeps = may_keep && (self.len >= BULK || self.has_spent());
        let len = len.min(self.len);
        self.len = self.len.wrapping_sub(len);
        self.released = self.released.wrapping_add(len);
        while let Some((head, is_last)) = self.chain.first_mut() {
            if head.filled > self.released || (is_last && self.tail_is_lent) {
                return;
            }
            self.released = self.released.wrapping_sub(head.filled);
            head.filled = 0;
            match head.pages.len() {
                len if is_last && len as usize == PAGE_SIZE => return,
                LARGE_CHUNK if keeps => self
                    .chain
                    .pop()
                    .into_iter()
                    .for_each(|it| self.spent.push(it)),
                _ => self.drop_head(),
            }
        }
    }

    #[inline(never)]
    fn drop_head(&mut self) {
        self.chain.pop();
    }

    #[inline]
    pub fn has_spent(&self) -> bool {
        self.spent.iter().next().is_some()
    }

    pub fn take_spent(&mut self) -> Fifo<Chunk> {
        core::mem::take(&mut self.spent)
    }

    /// Gives up the page that an empty chain keeps.
    pub fn drop_spare(&mut self) {
        if self.len == 0 && !self.tail_is_lent {
            self.drop_head();
        }
    }

    pub fn clear(&mut self) {
        self.release(u32::MAX);
        self.drop_spare();
        self.take_spent();
    }
}
