// SPDX-License-Identifier: GPL-2.0

//! A device's link groups, found by id or by name in a time that no peer can stretch.

use super::{group::Group, GroupKey};
use crate::{
    sys,
    wire::{Gid, Instant},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
};

/// More than an ISM device has buffers.
const MAX_GROUPS: usize = 2048;
/// The most groups that a search looks at.
pub(super) const GLANCE: usize = 16;

/// Sorts a peer's groups together, and the newest first among those that are alike.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    peer: Gid,
    /// The group that a client's follows.
    server_id: Option<u32>,
    rest_of_key: (u64, u16, u8, u16),
    age: u64,
}

impl Name {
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
    ids: RBTree<Name, u32>,
    len: usize,
    /// Counts down.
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

    /// The group with the lowest id from `id` on. It suits a walk that removes groups.
    pub(super) fn at_or_after(&self, id: u32) -> Option<&Group> {
        let id = *self.by_id.cursor_lower_bound(&id)?.current().0;
        self.get(id)
    }

    fn named_from(&self, name: &Name) -> Option<&Group> {
        self.get(*self.ids.cursor_lower_bound(name)?.current().1)
    }

    /// The next group with the same peer, after the one that has or had `name`.
    pub(super) fn sibling_after(&self, name: &Name) -> Option<&Group> {
        let age = name.age.wrapping_add(1);
        self.named_from(&Name { age, ..*name })
            .filter(|group| group.name.peer == name.peer)
    }

    /// The peer's groups, from those that follow its group `server_id` on, or else all.
    pub(super) fn with(&self, peer: &Gid, server_id: Option<u32>) -> impl Iterator<Item = &Group> {
        let start = Name {
            peer: *peer,
            server_id,
            ..Name::default()
        };
        core::iter::successors(self.sibling_after(&start), |group| {
            self.sibling_after(&group.name)
        })
    }

    pub(super) fn newest(&self, key: &GroupKey, server_id: Option<u32>) -> Option<&Group> {
        let name = Name::new(key, server_id);
        self.named_from(&name).filter(|group| {
            name == Name {
                age: 0,
                ..group.name
            }
        })
    }

    /// The one that has been idle for longest, among a few that are picked at random.
    pub(super) fn least_missed(&self) -> Option<u32> {
        let pick = |_| self.at_or_after(u32::from_ne_bytes(sys::random()));
        let expiry = |group: &Group| Some((group.expiry()?, group.id));
        let idle = (0..GLANCE).filter_map(pick).filter_map(expiry);
        idle.min().map(|(_, id): (Instant, _)| id)
    }

    /// Adds the group that `make` makes of an id and a name, and returns the id.
    pub(super) fn add(
        &mut self,
        key: &GroupKey,
        server_id: Option<u32>,
        make: impl FnOnce(u32, Name) -> Group,
    ) -> Result<u32> {
        // Random, so that a peer never takes it for one from before our module was loaded.
        let id = loop {
            let id = u32::from_ne_bytes(sys::random());
            if self.get(id).is_none() {
                break id;
            }
        };
        let name = Name {
            age: self.next_age,
            ..Name::new(key, server_id)
        };
        let named = RBTreeNode::new(name, id, GFP_KERNEL)?;
        let group = RBTreeNode::new(id, make(id, name), GFP_KERNEL)?;
        self.ids.insert(named);
        self.by_id.insert(group);
        (self.len, self.next_age) = (self.len.wrapping_add(1), self.next_age.wrapping_sub(1));
        Ok(id)
    }

    pub(super) fn remove(&mut self, id: u32) -> Option<Group> {
        let group = self.by_id.remove(&id)?;
        self.ids.remove(&group.name);
        self.len = self.len.wrapping_sub(1);
        Some(group)
    }
}
