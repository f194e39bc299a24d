// SPDX-License-Identifier: GPL-2.0

//! Decides when records gather in a bundle, and when the bundle is sent.
//!
//! A record is a CDC message with the few bytes that it announces, and a bundle is one send with
//! several records. While a send queue is busy, records gather in its open bundle. That is sent
//! when it is full or with the next completion, so nothing waits for a timer. The send queue itself
//! puts the bundle ahead of any later request, which keeps everything in order.

use crate::sys::{
    ib::{QueuePair, SendQueue, BUNDLE_SIZE},
    Pages,
};
use kernel::prelude::*;

/// With fewer work requests than this outstanding, a record is sent at once.
const BUSY: u32 = 4;

impl SendQueue {
    /// Returns the page and the offset for a record of up to `len` bytes, or `None` if no bundle
    /// can take it. The record counts as a work request, and `add_record` must follow.
    #[inline]
    pub fn place_for_record(&mut self, len: u32) -> Result<Option<(&Pages, u32)>> {
        if !self.bundle_has_room(len) && len <= BUNDLE_SIZE {
            self.seal_bundle()?;
        }
        self.bundle_end(len)
    }

    /// Adds the record of `len` bytes that was written at `place_for_record`. Its completion
    /// reports `tag`.
    #[inline(always)]
    pub fn add_record(&mut self, len: u32, tag: u64) -> Result {
        self.extend_bundle(len, tag)?;
        if self.outstanding() < BUSY {
            self.seal_bundle()?;
        }
        Ok(())
    }
}

/// Posts the records that have gathered, now that a work request has completed.
#[inline]
pub(super) fn on_send_completion(queue_pair: &mut QueuePair) -> Result {
    let queue = queue_pair.send_queue();
    if !queue.has_open_bundle() {
        return Ok(());
    }
    let sealed = queue.seal_bundle();
    sealed.and(queue_pair.post(true))
}
