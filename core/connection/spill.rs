// SPDX-License-Identifier: GPL-2.0

//! Copies unread bytes out of a ring, so that the peer can send more than the ring holds.
//!
//! The peer sees them as read, so this needs no extension.

use super::{
    chunks::{Chunk, LARGE_CHUNK},
    Connection, State, READER_RETRY_MS,
};
use crate::{
    budget::{self, Account, Tenant},
    core::transport::Pieces,
    sys::{self, Node, PageBuffer, Pages, WorkItem},
};
use kernel::{prelude::*, sync::Arc};

/// The outcome of one attempt under the lock.
enum Step {
    Copied,
    NeedsChunk(u32),
    Done,
}

impl State {
    /// Finds up to `len` spilled bytes that start `back` bytes before the end of the spill.
    #[cold]
    pub(super) fn find_in_spill(&self, back: u32, len: u32) -> Option<(&Pages, Pieces, u32)> {
        let skipped = self.spill.len().checked_sub(back)?;
        let (pages, offset, len) = self.spill.piece(skipped, len).ok()?;
        Some((pages, [(offset, len), (0, 0)], len))
    }

    /// Frees the spilled bytes that have been read.
    #[cold]
    pub(super) fn trim_spill(&mut self) {
        let unread = self.flow.inbound.spilled();
        self.spill.release(self.spill.len().saturating_sub(unread));
    }
}

impl Connection {
    /// Spills what has arrived, until the ring and the spill together can hold `capacity` bytes.
    /// Fails if memory is short. Sleeps.
    pub(super) fn spill(self: &Arc<Self>, capacity: u32) -> Result {
        let mut chunk = None;
        loop {
            match self.update(|state, _| self.spill_some(state, capacity, chunk.take())) {
                Step::Copied => {}
                Step::NeedsChunk(len) => chunk = Some(self.sock.charged(|| self.spill_chunk(len))?),
                Step::Done => return Ok(()),
            }
        }
    }

    fn spill_chunk(&self, len: u32) -> Result<Node<Chunk>> {
        let account = Account::admit(len, || Tenant::of(&self.sock, false));
        let account = account.filter(|_| budget::cgroup_has_room());
        let account = account.ok_or(ENOMEM)?;
        Chunk::new(Chunk::buffer_for(len)?, self.sock.cgroup(), account)
    }

    /// Copies the oldest bytes that fit the last chunk, after adding `chunk` if there is one.
    fn spill_some(
        self: &Arc<Self>,
        state: &mut State,
        capacity: u32,
        chunk: Option<Node<Chunk>>,
    ) -> Step {
        let inbound = &state.flow.inbound;
        let missing = capacity.saturating_sub(inbound.size().saturating_add(inbound.spilled()));
        let (span, in_old_ring) = inbound.oldest(missing.min(LARGE_CHUNK));
        if span.len == 0 || !state.transport.is_attached() || state.closing.is_released {
            return Step::Done;
        }
        // The peer would overwrite what a reader is copying.
        if !self.receiving.is_free() {
            self.queue_at(sys::now().after(READER_RETRY_MS));
            return Step::Done;
        }
        if let Some(chunk) = chunk {
            state.spill.push(chunk);
            // A socket that has not been accepted doesn't have its reader's cgroup yet.
            state.charging.needs_check = true;
        }
        let place = if in_old_ring {
            state.transport.find_in_old_ring(span)
        } else {
            state.transport.find(0, span)
        };
        let Some((ring, [(from, len), _], _)) = place else {
            return Step::Done;
        };
        let len = len.min(state.spill.tail_room());
        if len == 0 {
            return Step::NeedsChunk(missing.min(LARGE_CHUNK));
        }
        let copy = |buffer: &mut PageBuffer| buffer.append_from(ring, from, len).is_ok();
        if !state.spill.append(len, copy) {
            return Step::Done;
        }
        state.flow.inbound.spill(len);
        Step::Copied
    }
}
