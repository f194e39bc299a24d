// SPDX-License-Identifier: GPL-2.0

//! The table of the peer's RMBs, with the rtoken of each on each link (RFC 7609, section 3.5.5.2).
//!
//! An RMB has two rows if CLC messages name it on two links before its notice arrives. Connections
//! may hold either row, so a change to an rkey applies to every row that has it.

use super::{LinkId, PerLink};
use core::ops::DerefMut;

/// An rtoken: the rkey and the virtual address that reach an RMB over one link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rtoken {
    /// The RMB's rkey.
    pub rkey: u32,
    /// The RMB's virtual address.
    pub address: u64,
}

/// The row of one of the peer's RMBs. It is free while it has no rtoken.
#[derive(Clone, Copy, Debug, Default)]
pub struct PeerRmbRow {
    keys: PerLink<Option<Rtoken>>,
    /// Counts the uses of the row, so that a stale [`PeerRmbId`] matches nothing.
    generation: u32,
}

impl PeerRmbRow {
    fn is_free(&self) -> bool {
        self.keys.0.iter().all(Option::is_none)
    }

    fn has(&self, link: LinkId, rkey: u32) -> bool {
        self.keys[link].is_some_and(|key| key.rkey == rkey)
    }

    /// Stores `keys`, and returns a reference to this row, which is at `index`.
    fn set_keys(&mut self, index: usize, keys: &[(LinkId, Rtoken)]) -> PeerRmbId {
        for &(link, key) in keys {
            self.keys[link] = Some(key);
        }
        let generation = self.generation;
        PeerRmbId { index, generation }
    }
}

/// Identifies one of the peer's RMBs on any link, until the peer deletes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerRmbId {
    index: usize,
    generation: u32,
}

/// The table of the peer's RMBs. `T` holds its rows.
#[derive(Debug)]
pub(super) struct RtokenTable<T> {
    rows: T,
    /// Only this many rows at the start have ever been used.
    used: usize,
}

impl<T: DerefMut<Target = [PeerRmbRow]>> RtokenTable<T> {
    pub fn new(rows: T) -> Self {
        RtokenTable { rows, used: 0 }
    }

    fn rows(&mut self) -> impl Iterator<Item = &mut PeerRmbRow> {
        self.rows.iter_mut().take(self.used)
    }

    fn row(&mut self, rmb: PeerRmbId) -> Option<&mut PeerRmbRow> {
        self.rows
            .get_mut(rmb.index)
            .filter(|row| row.generation == rmb.generation && !row.is_free())
    }

    /// Stores `keys` in each row that has any of the `known` rkeys, and returns the first such row.
    pub fn extend(
        &mut self,
        known: impl Iterator<Item = (LinkId, u32)> + Clone,
        keys: &[(LinkId, Rtoken)],
    ) -> Option<PeerRmbId> {
        let mut first = None;
        for (index, row) in self.rows().enumerate() {
            if known.clone().any(|(link, rkey)| row.has(link, rkey)) {
                first.get_or_insert(row.set_keys(index, keys));
            }
        }
        first
    }

    /// Stores `keys` in the rows that have any of them, or else in a free row. Returns `None` if
    /// the table is full.
    pub fn add_rtoken(&mut self, keys: &[(LinkId, Rtoken)]) -> Option<PeerRmbId> {
        let known = keys.iter().map(|(link, key)| (*link, key.rkey));
        self.extend(known, keys).or_else(|| {
            let (index, row) = self
                .rows
                .iter_mut()
                .enumerate()
                .find(|row| row.1.is_free())?;
            self.used = self.used.max(index.saturating_add(1));
            row.generation = row.generation.wrapping_add(1);
            Some(row.set_keys(index, keys))
        })
    }

    pub fn set(&mut self, rmb: PeerRmbId, link: LinkId, key: Rtoken) {
        if let Some(row) = self.row(rmb) {
            row.keys[link] = Some(key);
        }
    }

    pub fn key(&mut self, rmb: PeerRmbId, link: LinkId) -> Option<Rtoken> {
        self.row(rmb)?.keys[link]
    }

    /// Frees the rows that have `rkey` on `link`, and returns whether there were any.
    pub fn remove(&mut self, link: LinkId, rkey: u32) -> bool {
        let mut was_known = false;
        for row in self.rows().filter(|row| row.has(link, rkey)) {
            row.keys = PerLink::default();
            was_known = true;
        }
        was_known
    }

    /// Forgets every rtoken on `link`, whose slot a new link is about to take.
    pub fn clear_link(&mut self, link: LinkId) {
        self.rows().for_each(|row| row.keys[link] = None);
    }
}
