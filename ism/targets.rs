// SPDX-License-Identifier: GPL-2.0

//! The peers' buffers that a device's connections write to.
//!
//! Hardware lets this host write to every buffer that was given to it, whichever connection asks.
//! So a forged grant that names another connection's buffer has to be refused here.

use crate::clc::IsmBuffer;
use core::ops::Range;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// A connection's claim to some bytes of a peer's buffer.
pub(super) struct Target {
    pub(super) grant: IsmBuffer,
    /// The same for all tokens that name it.
    buffer: u64,
    bytes: Range<u32>,
    /// The peer has been told that nothing more comes, and may grant the bytes again.
    is_spent: Atomic<bool>,
}

impl Target {
    pub(super) fn spend(&self) {
        self.is_spent.store(true, Relaxed);
    }

    pub(super) fn is_spent(&self) -> bool {
        self.is_spent.load(Relaxed)
    }

    pub(super) fn start(&self) -> u32 {
        self.bytes.start
    }

    fn key(&self) -> (u64, u32) {
        (self.buffer, self.bytes.end)
    }
}

/// By buffer and end. No two overlap.
#[derive(Default)]
pub(super) struct Targets(RBTree<(u64, u32), Arc<Target>>);

impl Targets {
    /// `EINVAL` if another connection still writes to any of these bytes.
    pub(super) fn claim(
        &mut self,
        grant: &IsmBuffer,
        buffer: u64,
        bytes: Range<u32>,
    ) -> Result<Arc<Target>> {
        let first_end = (buffer, bytes.start.saturating_add(1));
        while let Some(cursor) = self.0.cursor_lower_bound_mut(&first_end) {
            let (_, other) = cursor.current();
            if other.buffer != buffer || other.bytes.start >= bytes.end {
                break;
            }
            other.is_spent().then_some(()).ok_or(EINVAL)?;
            cursor.remove_current();
        }
        let target = Target {
            grant: *grant,
            buffer,
            bytes,
            is_spent: Atomic::new(false),
        };
        let target = Arc::new(target, GFP_KERNEL_ACCOUNT)?;
        let node = RBTreeNode::new(target.key(), target.clone(), GFP_KERNEL_ACCOUNT)?;
        self.0.insert(node);
        Ok(target)
    }

    pub(super) fn release(&mut self, target: &Arc<Target>) {
        let is_ours = |found: &Arc<Target>| Arc::ptr_eq(found, target);
        if self.0.get(&target.key()).is_some_and(is_ours) {
            self.0.remove(&target.key());
        }
    }
}
