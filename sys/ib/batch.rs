// SPDX-License-Identifier: GPL-2.0

//! What one poll of a completion queue has found, copied out so that the queue can go on.

use super::{bundles::MOST_RECORDS, Shape};
use kernel::prelude::*;

/// The most work completions in one poll.
pub(super) const POLL_BATCH: usize = 8;

#[derive(Clone, Copy)]
pub enum Completion {
    /// `overflow` more bytes are in the buffer that all long messages share.
    Received {
        at: u16,
        len: u16,
        overflow: u16,
    },
    Sent {
        tag: u64,
    },
    Failed,
}

#[derive(Default)]
pub struct Batch {
    completions: KVec<Completion>,
    messages: KVVec<u8>,
    filled: u16,
}

impl Batch {
    pub fn new(shape: &Shape) -> Result<Self> {
        // A message may be followed by a failure, and a bundle has a tag for each record.
        let each = if shape.bundles { MOST_RECORDS } else { 2 };
        let bytes = POLL_BATCH.saturating_mul(shape.receive_size() as usize);
        Ok(Self {
            completions: KVec::with_capacity(POLL_BATCH.saturating_mul(each), GFP_KERNEL)?,
            messages: KVVec::from_elem(0, bytes, GFP_KERNEL)?,
            filled: 0,
        })
    }

    #[inline]
    pub fn completions(&self) -> &[Completion] {
        &self.completions
    }

    /// The bytes that a `Completion::Received` names.
    #[inline]
    pub fn message(&self, at: u16, len: u16) -> &[u8] {
        let rest = self.messages.get(at.into()..).unwrap_or_default();
        rest.get(..len.into()).unwrap_or_default()
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.completions.clear();
        self.filled = 0;
    }

    #[inline]
    pub(super) fn push(&mut self, completion: Completion) {
        // There is room for all that one poll can find.
        let _ = self.completions.push_within_capacity(completion);
    }

    /// Adds a message of `len` bytes, which `copy` gives.
    #[inline]
    pub(super) fn push_message(
        &mut self,
        len: u16,
        overflow: u16,
        copy: impl FnOnce(&mut [u8]) -> Result,
    ) -> Result {
        let (at, end) = (self.filled, self.filled.checked_add(len).ok_or(ENOSPC)?);
        copy(self.messages.get_mut(at.into()..end.into()).ok_or(ENOSPC)?)?;
        self.filled = end;
        self.push(Completion::Received { at, len, overflow });
        Ok(())
    }
}
