// SPDX-License-Identifier: GPL-2.0

//! The connection that each of a link group's alert tokens names. Each has a lock of its own, so a
//! message takes no lock that another connection's message takes.

use super::{
    tokens::{index_of, TokenOwner},
    Owner,
};
use crate::{
    llc::MAX_RMBS,
    sys::{new_bh_lock, BhLock},
};
use kernel::{alloc::KVBox, prelude::*, sync::Arc};

pub(super) struct Owners(Pin<KVBox<[BhLock<TokenOwner>; MAX_RMBS]>>);

impl Owners {
    pub(super) fn new() -> Result<Self> {
        let slots = pin_init::pin_init_array_from_fn(|_| new_bh_lock!(TokenOwner::default()));
        KVBox::pin_init(slots, GFP_KERNEL).map(Self)
    }

    /// Returns the connection that `token` names. The peer may have made the token up.
    #[inline]
    pub(super) fn get(&self, token: u32) -> Option<Arc<dyn Owner>> {
        self.0.get(index_of(token))?.lock().get(token).cloned()
    }

    /// Returns the connection whose token has `index`, whatever its generation.
    pub(super) fn at(&self, index: usize) -> Option<Arc<dyn Owner>> {
        self.0.get(index)?.lock().any().cloned()
    }

    pub(super) fn set(&self, token: u32, owner: Arc<dyn Owner>) {
        if let Some(slot) = self.0.get(index_of(token)) {
            *slot.lock() = TokenOwner::new(token, owner);
        }
    }

    /// Removes and returns the connection whose token has `index`.
    pub(super) fn take(&self, index: usize) -> Option<Arc<dyn Owner>> {
        self.0.get(index)?.lock().take()
    }
}
