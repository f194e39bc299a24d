// SPDX-License-Identifier: GPL-2.0

//! A device's link groups. They are indexed by ID and by sort key, so a peer can't make a lookup
//! slow by creating many.

use super::{group::Group, GroupKey};
use crate::{
    sys::{self, invariant},
    wire::{Gid, Instant},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
};

/// The limit on a device's groups. An ISM device has fewer DMBs than this.
const MAX_GROUPS: usize = 2048;
/// The most groups that one search looks at.
pub(super) const SEARCH_LIMIT: usize = 16;

/// The order of the index. A peer's groups are adjacent, and the newest comes first among those
/// with the same [`GroupKey`].
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SortKey {
    peer: Gid,
    /// In a client's group, this is the ID of the server's group.
    server_id: Option<u32>,
    /// The namespace, the VLAN, the version and the options.
    rest_of_key: (u64, u16, u8, u16),
    /// This is lower in newer groups. No group has 0, so a search can start there.
    age: u64,
}

impl SortKey {
    fn new(key: &GroupKey, server_id: Option<u32>) -> Self {
        Self {
            peer: key.peer,
            server_id,
            rest_of_key: (key.namespace, key.vlan, key.version as u8, key.options.0),
            age: 0,
        }
    }
}

pub(super) struct Groups {
    by_id: RBTree<u32, Group>,
    ids: RBTree<SortKey, u32>,
    len: usize,
    /// The `age` of the next group. It counts down.
    next_age: u64,
}

impl Groups {
    pub(super) fn new() -> Self {
        Self {
            by_id: RBTree::new(),
            ids: RBTree::new(),
            len: 0,
            next_age: u64::MAX / 2,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_full(&self) -> bool {
        self.len >= MAX_GROUPS
    }

    pub(super) fn get(&self, id: u32) -> Option<&Group> {
        self.by_id.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: u32) -> Option<&mut Group> {
        self.by_id.get_mut(&id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Group> {
        self.by_id.values()
    }

    /// Returns the group with the lowest ID from `id` on. A walk that removes groups can continue
    /// from here.
    pub(super) fn at_or_after(&self, id: u32) -> Option<&Group> {
        let id = *self.by_id.cursor_lower_bound(&id)?.current().0;
        self.get(id)
    }

    /// Returns the first group whose sort key is at least `sort_key`.
    fn first_from(&self, sort_key: &SortKey) -> Option<&Group> {
        self.get(*self.ids.cursor_lower_bound(sort_key)?.current().1)
    }

    /// Returns the peer's next group after the one that has, or had, `sort_key`.
    pub(super) fn next_with_same_peer(&self, sort_key: &SortKey) -> Option<&Group> {
        let age = sort_key.age.wrapping_add(1);
        self.first_from(&SortKey { age, ..*sort_key })
            .filter(|group| group.sort_key.peer == sort_key.peer)
    }

    /// Iterates over the groups with `peer`. It starts at those that belong to the server's group
    /// `server_id`, or at the first if that is `None`.
    pub(super) fn with(&self, peer: &Gid, server_id: Option<u32>) -> impl Iterator<Item = &Group> {
        let start = SortKey {
            peer: *peer,
            server_id,
            ..SortKey::default()
        };
        core::iter::successors(self.next_with_same_peer(&start), |group| {
            self.next_with_same_peer(&group.sort_key)
        })
    }

    /// Returns the newest group with this `key` and `server_id`.
    pub(super) fn newest(&self, key: &GroupKey, server_id: Option<u32>) -> Option<&Group> {
        let sort_key = SortKey::new(key, server_id);
        let group = self.first_from(&sort_key)?;
        let found = SortKey {
            age: 0,
            ..group.sort_key
        };
        (found == sort_key).then_some(group)
    }

    /// Samples a few groups at random, and returns the ID of the one that has been idle for
    /// longest.
    pub(super) fn pick_idle(&self) -> Option<u32> {
        let pick = |_| self.at_or_after(u32::from_ne_bytes(sys::random()));
        let expiry = |group: &Group| Some((group.expiry()?, group.id));
        let idle = (0..SEARCH_LIMIT).filter_map(pick).filter_map(expiry);
        idle.min().map(|(_, id): (Instant, _)| id)
    }

    /// Adds the group that `make` builds from a new ID and sort key, and returns the ID.
    pub(super) fn add(
        &mut self,
        key: &GroupKey,
        server_id: Option<u32>,
        make: impl FnOnce(u32, SortKey) -> Group,
    ) -> Result<u32> {
        // The ID is random, so that a peer never confuses the group with one from before the module
        // was loaded.
        let id = loop {
            let id = u32::from_ne_bytes(sys::random());
            if self.get(id).is_none() {
                break id;
            }
        };
        let sort_key = SortKey {
            age: self.next_age,
            ..SortKey::new(key, server_id)
        };
        let key_node = RBTreeNode::new(sort_key, id, GFP_KERNEL)?;
        let group = RBTreeNode::new(id, make(id, sort_key), GFP_KERNEL)?;
        self.ids.insert(key_node);
        self.by_id.insert(group);
        self.len = invariant::add(self.len, 1);
        self.next_age = self.next_age.wrapping_sub(1);
        Ok(id)
    }

    pub(super) fn remove(&mut self, id: u32) -> Option<Group> {
        let group = self.by_id.remove(&id)?;
        self.ids.remove(&group.sort_key);
        self.len = invariant::sub(self.len, 1);
        Some(group)
    }
}
