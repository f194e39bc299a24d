// SPDX-License-Identifier: GPL-2.0

//! The alert tokens that name a link group's connections in the peer's CDC messages. The host's tests
//! run this file.
//!
//! A token's low bits are its index in the table, so a lookup needs no search. Its high bits are a
//! generation, so a late message for a closed connection doesn't reach the next one at that index.

use super::{waiting::SLOTS, Owner};
use crate::{
    llc::{LinkId, PerLink, MAX_RMBS},
    sys::invariant,
};
use kernel::{prelude::*, sync::Arc};

const INDEX_BITS: u32 = SLOTS.trailing_zeros();
const MAX_GENERATION: u32 = u32::MAX >> INDEX_BITS;

// Every index fits into a token's low bits.
const _: () = assert!(SLOTS.is_power_of_two() && MAX_RMBS <= SLOTS);

#[derive(Default)]
struct Entry {
    /// This is zero while the entry is free.
    token: u32,
    /// The link that the connection sends on.
    link: Option<LinkId>,
}

/// Up to `MAX_RMBS` alert tokens. Only `new` allocates, so the table can be used under a spinlock.
/// The default table gives out no token.
#[derive(Default)]
pub struct TokenTable {
    entries: KVVec<Entry>,
    /// The indices of the free entries.
    free: KVec<u16>,
    /// The generation of the latest token. It wraps from `MAX_GENERATION` to 1.
    generation: u32,
    /// How many connections send on each link.
    loads: PerLink<usize>,
}

/// Returns a token's index in its table. That is also its slot among a link's waiting senders.
pub fn index_of(token: u32) -> usize {
    token as usize % SLOTS
}

/// The connection at one index, with the token that names it.
#[derive(Default)]
pub struct TokenOwner {
    token: u32,
    owner: Option<Arc<dyn Owner>>,
}

impl TokenOwner {
    pub fn new(token: u32, owner: Arc<dyn Owner>) -> Self {
        Self {
            token,
            owner: Some(owner),
        }
    }

    /// Returns the connection if `token` names it.
    #[inline]
    pub fn get(&self, token: u32) -> Option<&Arc<dyn Owner>> {
        self.owner.as_ref().filter(|_| self.token == token)
    }

    /// Returns the connection, whatever its token.
    pub fn any(&self) -> Option<&Arc<dyn Owner>> {
        self.owner.as_ref()
    }

    pub fn take(&mut self) -> Option<Arc<dyn Owner>> {
        self.owner.take()
    }
}

impl TokenTable {
    pub fn new() -> Result<Self> {
        Ok(Self {
            entries: KVVec::with_capacity(MAX_RMBS, GFP_KERNEL)?,
            free: KVec::with_capacity(MAX_RMBS, GFP_KERNEL)?,
            ..Self::default()
        })
    }

    /// Returns a new token, which is never zero, or `None` if the table is full.
    pub fn allocate(&mut self) -> Option<u32> {
        let index = self.free.pop().map_or(self.entries.len(), usize::from);
        if index == self.entries.len() && index < MAX_RMBS {
            self.entries.push_within_capacity(Entry::default()).ok()?;
        }
        self.generation = (self.generation % MAX_GENERATION).wrapping_add(1);
        let token = self.generation << INDEX_BITS | index as u32;
        self.entries.get_mut(index)?.token = token;
        Some(token)
    }

    fn entry(&mut self, token: u32) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(index_of(token));
        entry.filter(|entry| entry.token == token)
    }

    /// Returns whether `token` is in the table. None is after the group has ended.
    pub fn contains(&mut self, token: u32) -> bool {
        self.entry(token).is_some()
    }

    /// Records which link the connection with `token` sends on.
    pub fn set_link(&mut self, token: u32, link: Option<LinkId>) {
        let Some(entry) = self.entry(token) else {
            return;
        };
        if let Some(old) = core::mem::replace(&mut entry.link, link) {
            self.loads[old] = invariant::sub(self.loads[old], 1);
        }
        if let Some(new) = link {
            self.loads[new] = invariant::add(self.loads[new], 1);
        }
    }

    pub fn free(&mut self, token: u32) {
        self.set_link(token, None);
        if let Some(entry) = self.entry(token) {
            *entry = Entry::default();
            // The free list has room for every entry.
            let pushed = self.free.push_within_capacity(index_of(token) as u16);
            invariant::holds(pushed.is_ok());
        }
    }

    /// Returns how many tokens are allocated.
    pub fn count(&self) -> usize {
        invariant::sub(self.entries.len(), self.free.len())
    }

    /// Returns how many connections send on `link`.
    pub fn load(&self, link: LinkId) -> usize {
        self.loads[link]
    }
}
