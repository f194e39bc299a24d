// SPDX-License-Identifier: GPL-2.0

//! The parts of peers' DMBs that a device's connections write to.
//!
//! The hardware lets this host write to every DMB that was registered for it, whichever connection
//! asks. So a forged Accept or Confirm that names another connection's DMB has to be refused here.

use crate::{clc::IsmBuffer, sys::Atomic};
use core::ops::Range;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{atomic::Relaxed, Arc},
};

/// A connection's claim to a range of bytes in a peer's DMB.
pub(super) struct Target {
    /// The DMB as the peer's Accept or Confirm has described it.
    pub(super) advertised: IsmBuffer,
    /// This identifies the DMB, whichever token names it.
    dmb_id: u64,
    bytes: Range<u32>,
    /// The peer has been told that we won't write again, so it may give the range to another
    /// connection.
    is_closed: Atomic<bool>,
}

impl Target {
    pub(super) fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub(super) fn start(&self) -> u32 {
        self.bytes.start
    }

    fn key(&self) -> (u64, u32) {
        (self.dmb_id, self.bytes.end)
    }
}

/// A device's targets, ordered by DMB and by the end of the range. No two of them overlap.
#[derive(Default)]
pub(super) struct Targets(RBTree<(u64, u32), Arc<Target>>);

impl Targets {
    /// Claims `bytes` of a DMB, and drops the closed claims that overlap them. Fails with `EINVAL`
    /// if another connection still writes to any of these bytes.
    pub(super) fn claim(
        &mut self,
        advertised: &IsmBuffer,
        dmb_id: u64,
        bytes: Range<u32>,
    ) -> Result<Arc<Target>> {
        let first_end = (dmb_id, bytes.start.saturating_add(1));
        while let Some(cursor) = self.0.cursor_lower_bound_mut(&first_end) {
            let (_, other) = cursor.current();
            if other.dmb_id != dmb_id || other.bytes.start >= bytes.end {
                break;
            }
            if !other.is_closed() {
                return Err(EINVAL);
            }
            cursor.remove_current();
        }
        let target = Target {
            advertised: *advertised,
            dmb_id,
            bytes,
            is_closed: Atomic::new(false),
        };
        let target = Arc::new(target, GFP_KERNEL_ACCOUNT)?;
        let node = RBTreeNode::new(target.key(), target.clone(), GFP_KERNEL_ACCOUNT)?;
        self.0.insert(node);
        Ok(target)
    }

    /// Removes a claim, unless a later one has replaced it.
    pub(super) fn release(&mut self, target: &Arc<Target>) {
        let is_ours = |found: &Arc<Target>| Arc::ptr_eq(found, target);
        if self.0.get(&target.key()).is_some_and(is_ours) {
            self.0.remove(&target.key());
        }
    }
}
