// SPDX-License-Identifier: GPL-2.0

//! The state that a device's mutex protects, and the creation and removal of its link groups.

use super::{
    channel::Entry, group::Group, groups::Groups, spares::Spares, targets::Targets, vlan::Vlans,
    GroupKey,
};
use crate::{
    clc::{GroupParams, Reason},
    sys::dibs::Control,
    wire::{Gid, Instant},
};
use kernel::{prelude::*, rbtree::RBTree};

pub(super) struct Table {
    pub(super) own_gid: Gid,
    /// This is `None` once the device has been shut down, when it has no groups either.
    pub(super) control: Option<Control>,
    /// No more groups may be created.
    pub(super) is_shutting_down: bool,
    pub(super) groups: Groups,
    /// Our DMBs, by token.
    pub(super) buffers: RBTree<u64, Entry>,
    pub(super) spares: Spares,
    /// The work item has to look for owners to evict.
    pub(super) has_evictions: bool,
    pub(super) targets: Targets,
    pub(super) vlans: Vlans,
    /// The peer's group IDs in the last group that expired. The peer's shutdown signals for them
    /// may still arrive.
    pub(super) expired_peer_ids: KVec<u32>,
    /// When the device's work item is due to run.
    pub(super) timer_deadline: Option<Instant>,
}

impl Table {
    pub(super) fn new(own_gid: Gid) -> Self {
        Self {
            own_gid,
            control: None,
            is_shutting_down: false,
            groups: Groups::new(),
            buffers: RBTree::new(),
            spares: Spares::default(),
            has_evictions: false,
            targets: Targets::default(),
            vlans: Vlans::default(),
            expired_peer_ids: KVec::new(),
            timer_deadline: None,
        }
    }

    pub(super) fn group(&mut self, id: u32) -> Option<&mut Group> {
        self.groups.get_mut(id)
    }

    /// Returns the newest group with `key` if it is `usable`, and otherwise creates one. The caller
    /// must add a connection to a new group. A client passes the ID of the server's group as
    /// `server_id`.
    pub(super) fn find_or_create(
        &mut self,
        key: GroupKey,
        server_id: Option<u32>,
        usable: impl Fn(&Group) -> bool,
        params: &GroupParams,
    ) -> Result<&mut Group, Reason> {
        let id = match self.groups.newest(&key, server_id) {
            Some(group) if usable(group) => group.id,
            _ => self.create_group(key, server_id, params)?,
        };
        self.group(id).ok_or(Reason::INTERNAL)
    }

    fn create_group(
        &mut self,
        key: GroupKey,
        server_id: Option<u32>,
        params: &GroupParams,
    ) -> Result<u32, Reason> {
        if self.is_shutting_down {
            return Err(Reason::NO_DEVICE);
        }
        // An idle group is removed to make room. Otherwise a peer that has filled the table would
        // keep others out.
        if self.groups.is_full() {
            let idle = self.groups.pick_idle();
            self.remove_group(idle.ok_or(Reason::LINK_GROUP_LIMIT)?);
        }
        self.join_vlan(key.vlan)?;
        let make = |id, sort_key| Group::new(id, sort_key, key, *params);
        self.groups.add(&key, server_id, make).map_err(|_| {
            self.leave_vlan(key.vlan);
            Reason::MEMORY
        })
    }

    /// Applies `change` to a group, and removes the group if that makes it obsolete.
    pub(super) fn change_group(&mut self, id: u32, change: impl FnOnce(&mut Group)) {
        let Some(group) = self.groups.get_mut(id) else {
            return;
        };
        let had_ended = group.has_ended();
        change(group);
        if group.is_obsolete() {
            self.remove_group(id);
        } else {
            self.has_evictions |= group.has_ended() && !had_ended;
        }
    }

    /// Calls [`Self::change_group`] for each group with `peer`.
    pub(super) fn change_groups_with(&mut self, peer: &Gid, mut change: impl FnMut(&mut Group)) {
        let position = |group: &Group| (group.id, group.sort_key);
        let mut next = self.groups.with(peer, None).next().map(position);
        while let Some((id, sort_key)) = next {
            self.change_group(id, &mut change);
            next = self.groups.next_with_same_peer(&sort_key).map(position);
        }
    }

    /// Calls `visit` with the ID of each group. `visit` may remove groups.
    fn for_each_id(&mut self, mut visit: impl FnMut(&mut Self, u32)) {
        let mut from = Some(0);
        while let Some(id) = from.and_then(|id| Some(self.groups.at_or_after(id)?.id)) {
            visit(self, id);
            from = id.checked_add(1);
        }
    }

    /// Ends every group. The caller must make sure that the DMBs' owners are evicted.
    pub(super) fn end_all_groups(&mut self) {
        self.for_each_id(|table, id| table.change_group(id, Group::end));
    }

    fn remove_group(&mut self, id: u32) -> Option<Group> {
        let group = self.groups.remove(id)?;
        self.leave_vlan(group.key.vlan);
        Some(group)
    }

    /// Removes the groups that have been idle for too long, and returns when the next one expires.
    pub(super) fn expire_groups(&mut self, now: Instant) -> Option<Instant> {
        let is_due = |group: &Group| group.expiry().is_some_and(|expiry| expiry <= now);
        self.for_each_id(|table, id| {
            if !table.groups.get(id).is_some_and(is_due) {
                return;
            }
            let Some(group) = table.remove_group(id) else {
                return;
            };
            // The C module answers a shutdown by ending all its groups with us, even busy ones. So
            // only the last group with a peer sends the signal.
            if table.groups.with(&group.key.peer, None).next().is_none() {
                table.signal_shutdown(&group);
                table.expired_peer_ids = group.peer_ids;
            }
        });
        self.groups.iter().filter_map(Group::expiry).min()
    }

    /// Ends every group, tells the peers, and prevents new groups.
    pub(super) fn begin_shutdown(&mut self) {
        self.is_shutting_down = true;
        for group in self.groups.iter().filter(|group| !group.has_ended()) {
            self.signal_shutdown(group);
        }
        self.end_all_groups();
    }

    /// Releases everything that the device's removal waits for, apart from the DMBs.
    pub(super) fn release_device(&mut self) {
        self.groups = Groups::new();
        self.leave_all_vlans();
        self.control = None;
    }
}
