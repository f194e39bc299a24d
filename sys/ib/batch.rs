// SPDX-License-Identifier: GPL-2.0

//! The completions from one poll. Messages are copied here, so that their receive buffers can be
//! posted again at once.

use super::{bundles::MAX_RECORDS, QueuePairConfig};
use kernel::prelude::*;

/// The most work completions in one poll.
pub(super) const POLL_BATCH: usize = 8;

/// One event on a queue pair.
#[derive(Clone, Copy)]
pub enum Completion {
    /// A message has arrived, and `Batch::message` has its first `len` bytes. `overflow` more are
    /// in the buffer that all long messages share.
    Received { at: u16, len: u16, overflow: u16 },
    /// The work request or the record with `tag` has completed.
    Sent { tag: u64 },
    /// A work request, a poll or the posting of a receive has failed.
    Failed,
}

/// Storage for one poll's completions and messages. The default batch has no room for any.
#[derive(Default)]
pub struct Batch {
    completions: KVec<Completion>,
    messages: KVVec<u8>,
    /// How many bytes of `messages` are in use.
    filled: u16,
}

impl Batch {
    /// Allocates a batch with room for all that one poll of such a queue pair can find.
    pub fn new(config: &QueuePairConfig) -> Result<Self> {
        // A message may be followed by a failure, and a bundle has a tag for each record.
        let each = if config.bundles { MAX_RECORDS } else { 2 };
        let bytes = POLL_BATCH.saturating_mul(config.message_size() as usize);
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

    /// Returns the bytes that a `Completion::Received` names.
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
        // `new` has made room for all that one poll can find.
        let _ = self.completions.push_within_capacity(completion);
    }

    /// Adds a message of `len` bytes, which `copy` fills in.
    #[inline]
    pub(super) fn push_message(
        &mut self,
        len: u16,
        overflow: u16,
        copy: impl FnOnce(&mut [u8]) -> Result,
    ) -> Result {
        let at = self.filled;
        let end = at.checked_add(len).ok_or(ENOSPC)?;
        copy(self.messages.get_mut(at.into()..end.into()).ok_or(ENOSPC)?)?;
        self.filled = end;
        self.push(Completion::Received { at, len, overflow });
        Ok(())
    }
}
