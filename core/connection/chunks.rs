// SPDX-License-Identifier: GPL-2.0

//! A byte queue in a chain of chunks, whose pages exist only while bytes wait in them.
//!
//! Two exceptions save allocations. For small messages, an emptied chain can keep its last chunk as
//! a spare, if that is a single page. For streams, a chain can keep its spent chunks for
//! reuse. The chain's owner decides how long either stays.
//!
//! A chunk may hold references to a sender's pages, in place of copies. It is never reused.

use crate::{
    budget::{Account, Reservation},
    sys::{invariant, memory::Cgroup, might_sleep, Fifo, Node, PageBuffer, Pages},
};
use kernel::{page::PAGE_SIZE, prelude::*};

/// The usual limit of a chunk's size. No chunk is smaller than a page, which may have 64 KiB.
pub const LARGE_CHUNK: u32 = if PAGE_SIZE > 32 << 10 {
    PAGE_SIZE as u32
} else {
    32 << 10
};

/// The size of a chunk in a long stream, whose spent chunks are used again and again.
pub const STREAM_CHUNK: u32 = 64 << 10;

/// One link of the chain.
pub struct Chunk {
    pub buffer: PageBuffer,
    /// The memory cgroup that the pages are charged to.
    payer: Cgroup,
    _reservation: Reservation,
}

impl Chunk {
    /// Allocates a buffer for up to `len` bytes, or a smaller one if memory is fragmented. It sleeps.
    pub fn buffer_for(len: u32) -> Result<PageBuffer> {
        might_sleep();
        let largest = (len > LARGE_CHUNK).then(|| PageBuffer::with_capacity(STREAM_CHUNK).ok());
        let usual = || PageBuffer::with_capacity(len.min(LARGE_CHUNK));
        largest
            .flatten()
            .map_or_else(usual, Ok)
            .or_else(|_| PageBuffer::with_capacity(0))
    }

    /// Makes a chunk of `buffer`, and counts its pages against `account`.
    pub fn new(buffer: PageBuffer, payer: Cgroup, account: Account) -> Result<Node<Self>> {
        Node::new(Self {
            _reservation: account.reserve(buffer.capacity()),
            buffer,
            payer,
        })
    }
}

/// The chain of chunks. A writer adds bytes at its tail, and a reader releases them from its head.
#[derive(Default)]
pub struct Chunks {
    chain: Fifo<Chunk>,
    /// Empty chunks that are kept for reuse.
    spent: Fifo<Chunk>,
    /// How many bytes of the first chunk have been released.
    released: u32,
    /// How many bytes have been added and not released.
    len: u32,
    /// The writer is copying into the last chunk, which must stay as it is.
    tail_is_lent: bool,
    /// An emptied chain keeps its last chunk, if that is a single page.
    keeps_spare: bool,
    /// A pipe may refer to the chunks, so each has to be checked before it is filled again.
    is_spliced: bool,
}

impl Chunks {
    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    /// Lets `copy` append `len` bytes to the last chunk. It returns whether it could, as this does.
    #[inline(always)]
    pub fn append(&mut self, len: u32, copy: impl FnOnce(&mut PageBuffer) -> bool) -> bool {
        let Some(tail) = self.chain.last_mut() else {
            return false;
        };
        let copied = copy(&mut tail.buffer);
        if copied {
            self.len = self.len.wrapping_add(len);
        }
        copied
    }

    /// Lends out the last chunk's buffer, so that a writer can append to it outside the lock.
    /// `return_tail` must follow. Returns `None` if a new chunk suits `wanted` bytes better.
    #[inline]
    pub fn lend_tail(&mut self, wanted: u32) -> Option<PageBuffer> {
        let suits = |tail: &mut Chunk| match tail.buffer.len() {
            0 => wanted.min(LARGE_CHUNK) <= tail.buffer.capacity(),
            _ => tail.buffer.room() != 0,
        };
        if !self.chain.last_mut().is_some_and(suits) {
            let mut chunk = self.spent.pop()?;
            if self.is_spliced && chunk.get_mut().buffer.is_referenced() {
                self.spent.push(chunk);
                return None;
            }
            self.push(chunk);
        }
        let tail = self.chain.last_mut()?;
        self.tail_is_lent = true;
        Some(tail.buffer.clone())
    }

    /// Ends the loan of the last chunk, and takes `added` of the bytes that were appended to
    /// `lent`.
    #[inline]
    pub fn return_tail(&mut self, lent: &PageBuffer, added: u32) {
        self.tail_is_lent = false;
        if added == 0 {
            self.release(0);
        } else if let Some(tail) = self.chain.last_mut() {
            if invariant::holds(tail.buffer.append_from_clone(lent, added)) {
                self.len = invariant::add(self.len, added);
            }
        }
    }

    /// Adds `chunk` with its bytes at the tail, in place of any spare.
    pub fn push(&mut self, chunk: Node<Chunk>) {
        self.drop_spare();
        self.chain.push(chunk);
        let added = self.chain.last_mut().map_or(0, |tail| tail.buffer.len());
        self.len = invariant::add(self.len, added);
    }

    /// Returns how many bytes `append` could add.
    pub fn tail_room(&mut self) -> u32 {
        let tail = self.chain.last_mut();
        tail.map_or(0, |tail| tail.buffer.room())
    }

    /// Finds the first chunk that `payer` doesn't pay for. Returns its index, the number of
    /// unreleased bytes before it, and the size of its pages.
    pub fn first_unpaid(&self, payer: Cgroup) -> Option<(usize, u32, u32)> {
        let mut before = 0u32;
        for (index, chunk) in self.chain.iter().enumerate() {
            if chunk.payer != payer {
                let before = before.saturating_sub(self.released);
                let size = chunk.buffer.capacity().max(chunk.buffer.len());
                return Some((index, before, size));
            }
            before = invariant::add(before, chunk.buffer.len());
        }
        None
    }

    /// Moves the bytes of the first unpaid chunk into the empty `buffer`, which `payer` pays for.
    /// Returns whether it could.
    pub fn repay(&mut self, payer: Cgroup, mut buffer: PageBuffer) -> bool {
        let unpaid = self.first_unpaid(payer).filter(|_| !self.tail_is_lent);
        let Some(chunk) = unpaid.and_then(|(index, ..)| self.chain.nth_mut(index)) else {
            return false;
        };
        let bytes = chunk.buffer.filled();
        let copied = buffer.append_from(bytes, 0, bytes.len()).is_ok();
        if copied {
            chunk.buffer = buffer;
            chunk.payer = payer;
        }
        copied
    }

    /// Returns up to `most` contiguous bytes that follow the first `skipped`, as pages, offset and
    /// length. It fails with `ERANGE` if no byte follows those.
    #[inline(always)]
    pub fn piece(&self, skipped: u32, most: u32) -> Result<(&Pages, u32, u32)> {
        let mut offset = self.released.saturating_add(skipped);
        for chunk in self.chain.iter() {
            match chunk.buffer.len().saturating_sub(offset) {
                0 => offset = offset.wrapping_sub(chunk.buffer.len()),
                len => return Ok((chunk.buffer.filled(), offset, len.min(most))),
            }
        }
        Err(ERANGE)
    }

    /// Returns the last `len` bytes, in pieces as `piece` does. It fails if there are fewer.
    pub fn last(&self, len: u32) -> Result<impl Iterator<Item = (&Pages, u32, u32)>> {
        let skipped = self.len.checked_sub(len).ok_or(ERANGE)?;
        let mut skipped = self.released.saturating_add(skipped);
        Ok(self.chain.iter().filter_map(move |chunk| {
            let offset = skipped.min(chunk.buffer.len());
            skipped = skipped.wrapping_sub(offset);
            let len = chunk.buffer.len().wrapping_sub(offset);
            (len != 0).then_some((chunk.buffer.filled(), offset, len))
        }))
    }

    /// Removes up to `len` bytes from the head, and frees the chunks that this empties.
    #[inline(always)]
    pub fn release(&mut self, len: u32) {
        self.release_and_keep(len, false);
    }

    /// Releases bytes as `release` does. If it `keeps` them, the emptied chunks stay for reuse.
    #[inline(always)]
    pub fn release_and_keep(&mut self, len: u32, keeps: bool) {
        let len = len.min(self.len);
        self.len = self.len.wrapping_sub(len);
        self.released = self.released.wrapping_add(len);
        while let Some((head, is_last)) = self.chain.first_mut() {
            if head.buffer.len() > self.released || (is_last && self.tail_is_lent) {
                return;
            }
            self.released = self.released.wrapping_sub(head.buffer.len());
            head.buffer.clear();
            match head.buffer.capacity() {
                len if is_last
                    && len as usize == PAGE_SIZE
                    && self.keeps_spare
                    && !self.is_spliced =>
                {
                    return
                }
                1.. if keeps => {
                    if let Some(chunk) = self.chain.pop() {
                        self.spent.push(chunk);
                    }
                }
                _ => self.drop_head(),
            }
        }
    }

    #[inline(never)]
    fn drop_head(&mut self) {
        self.chain.pop();
    }

    /// Whether any spent chunks are being kept.
    #[inline]
    pub fn has_spent(&self) -> bool {
        self.spent.iter().next().is_some()
    }

    /// Removes the spent chunks, which are freed when the result is dropped.
    pub fn take_spent(&mut self) -> Fifo<Chunk> {
        core::mem::take(&mut self.spent)
    }

    /// Lets an emptied chain keep a spare page, until `give_up_spare`.
    pub fn keep_spare(&mut self) {
        self.keeps_spare = true;
    }

    /// Whether the chain is in steady use, so that its empty chunks are worth keeping.
    #[inline]
    pub fn keeps_spare(&self) -> bool {
        self.keeps_spare
    }

    /// Notes that a pipe is about to get references to the chunks.
    pub fn note_splice(&mut self) {
        self.is_spliced = true;
    }

    /// Frees the spare page, and keeps none from now on.
    pub fn give_up_spare(&mut self) {
        self.keeps_spare = false;
        self.drop_spare();
    }

    fn drop_spare(&mut self) {
        if self.len == 0 && !self.tail_is_lent && self.chain.last_mut().is_some() {
            self.drop_head();
        }
    }

    /// Releases all bytes and frees all chunks, except for a tail that is lent out.
    pub fn clear(&mut self) {
        self.release(u32::MAX);
        self.give_up_spare();
        self.take_spent();
    }
}
