// SPDX-License-Identifier: GPL-2.0

//! An RMB's memory regions. They have a lock of their own, so that a DMA sync for a message needs
//! none of the group's.

use crate::{
    cdc::Span,
    llc::{LinkId, PerLink},
    sys::{ib::Region, new_bh_lock, BhLock},
};
use kernel::{prelude::*, sync::Arc};

type Shared = Arc<BhLock<PerLink<Option<Arc<Region>>>>>;

/// Owns an RMB's memory region on each open link. Dropping it sleeps.
pub struct Regions(Shared);

impl Regions {
    pub(super) fn new() -> Result<Self> {
        Arc::pin_init(new_bh_lock!(PerLink::default()), GFP_KERNEL).map(Self)
    }

    /// Returns the region on `link`. It must be dropped before that is replaced.
    pub(super) fn get(&self, link: LinkId) -> Option<Arc<Region>> {
        self.0.lock()[link].clone()
    }

    /// Sets the region on `link`, and returns the former one, whose drop sleeps.
    pub(super) fn replace(&self, link: LinkId, new: Option<Arc<Region>>) -> Option<Arc<Region>> {
        core::mem::replace(&mut self.0.lock()[link], new)
    }

    pub(super) fn syncer(&self) -> Syncer {
        Syncer(self.0.clone())
    }
}

impl Drop for Regions {
    /// A `Syncer` may live on, and must not hold back a device's removal.
    fn drop(&mut self) {
        for link in LinkId::ALL {
            self.replace(link, None);
        }
    }
}

/// Syncs an RMB's regions, for as long as they exist.
pub(super) struct Syncer(Shared);

impl Syncer {
    /// Returns whether bytes that the peer has written over `link` can still be synced.
    pub(super) fn has(&self, link: LinkId) -> bool {
        self.0.lock()[link].is_some()
    }

    /// Makes bytes that the peer has written over `link` visible to the CPU.
    pub(super) fn sync_for_cpu(&self, span: Span, link: LinkId) {
        if let Some(region) = &self.0.lock()[link] {
            for (offset, len) in span.pieces(0) {
                region.sync_for_cpu(offset, len);
            }
        }
    }

    /// Shows every device what the CPU has written to the first `len` bytes.
    pub(super) fn sync_for_device(&self, len: u32) {
        for region in self.0.lock().0.iter().flatten() {
            region.sync_for_device(len);
        }
    }
}
