// SPDX-License-Identifier: GPL-2.0

//! Bytes in a chain of pages that come and go with them.
//!
//! An emptied chain keeps its last page, if that is a single one, so that small messages need no
//! allocation.

use crate::sys::{Fifo, Node, Pages};
use kernel::{page::PAGE_SIZE, prelude::*};

const LARGE_CHUNK: u32 = 32 << 10;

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
        let suits = |tail: &&mut Chunk| match tail.filled {
            0 => wanted <= tail.pages.len(),
            filled => filled < tail.pages.len(),
        };
        let tail = self.chain.last_mut().filter(suits)?;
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
        let len = len.min(self.len);
        self.len = self.len.wrapping_sub(len);
        self.released = self.released.wrapping_add(len);
        while let Some((head, is_last)) = self.chain.first_mut() {
            if head.filled > self.released || (is_last && self.tail_is_lent) {
                return;
            }
            self.released = self.released.wrapping_sub(head.filled);
            if is_last && head.pages.len() as usize == PAGE_SIZE {
                head.filled = 0;
                return;
            }
            self.drop_head();
        }
    }

    #[inline(never)]
    fn drop_head(&mut self) {
        self.chain.pop();
    }

    pub fn has_spare(&self) -> bool {
        self.len == 0 && !self.tail_is_lent && self.chain.iter().next().is_some()
    }

    /// Gives up the page that an empty chain keeps. Returns whether there was one.
    pub fn drop_spare(&mut self) -> bool {
        let had = self.has_spare();
        if had {
            self.drop_head();
        }
        had
    }

    pub fn clear(&mut self) {
        self.release(u32::MAX);
        self.drop_spare();
    }
}
