// SPDX-License-Identifier: GPL-2.0

//! What one device has, and how its link groups begin and end.

use super::{
    channel::Entry, group::Group, groups::Groups, targets::Targets, vlan::Vlans, GroupKey,
};
use crate::{
    clc::{Reason, Terms},
    sys::dibs::Control,
    wire::{Gid, Instant},
};
use kernel::{prelude::*, rbtree::RBTree};

pub(super) struct Table {
    pub(super) own_gid: Gid,
    /// Gone once the device has been shut down, and with it every group.
    pub(super) control: Option<Control>,
    /// No group may begin any more.
    leaving: bool,
    pub(super) groups: Groups,
    /// By token.
    pub(super) buffers: RBTree<u64, Entry>,
    /// Some may be doomed.
    pub(super) has_doomed: bool,
    pub(super) targets: Targets,
    pub(super) vlans: Vlans,
    /// The peer's groups in the last one that expired. Their own shutdowns may be on the way.
    pub(super) parted: KVec<u32>,
    /// When the device's job is due.
    pub(super) alarm: Option<Instant>,
}

impl Table {
    pub(super) fn new(own_gid: Gid) -> Self {
        Self {
            own_gid,
            control: None,
            leaving: false,
            groups: Groups::new(),
            buffers: RBTree::new(),
            has_doomed: false,
            targets: Targets::default(),
            vlans: Vlans::default(),
            parted: KVec::new(),
            alarm: None,
        }
    }

    pub(super) fn group(&mut self, id: u32) -> Option<&mut Group> {
        self.groups.get_mut(id)
    }

    /// The newest such group if it is `usable`, or a new one, to which the caller must add a
    /// connection. A client's follows the server's group `server_id`.
    pub(super) fn find_or_found(
        &mut self,
        (key, server_id): (GroupKey, Option<u32>),
        usable: impl Fn(&Group) -> bool,
        terms: &Terms,
    ) -> Result<&mut Group, Reason> {
        let id = match self.groups.newest(&key, server_id) {
            Some(group) if usable(group) => group.id,
            _ => self.found(key, server_id, terms)?,
        };
        self.group(id).ok_or(Reason::INTERNAL)
    }

    fn found(
        &mut self,
        key: GroupKey,
        server_id: Option<u32>,
        terms: &Terms,
    ) -> Result<u32, Reason> {
        if self.leaving {
            return Err(Reason::NO_DEVICE);
        }
        // An idle group gives way, or a peer that had filled the table would keep others out.
        if self.groups.is_full() {
            let idle = self.groups.least_missed();
            self.remove_group(idle.ok_or(Reason::LINK_GROUP_LIMIT)?);
        }
        self.join_vlan(key.vlan)?;
        let make = |id, name| Group::new(id, name, key, *terms);
        self.groups.add(&key, server_id, make).map_err(|_| {
            self.leave_vlan(key.vlan);
            Reason::MEMORY
        })
    }

    /// Applies `change` to a group, and removes the group if that leaves it spent.
    pub(super) fn change_group(&mut self, id: u32, change: impl FnOnce(&mut Group)) {
        let Some(group) = self.groups.get_mut(id) else {
            return;
        };
        let had_ended = group.has_ended();
        change(group);
        if group.is_spent() {
            self.remove_group(id);
        } else {
            self.has_doomed |= group.has_ended() && !had_ended;
        }
    }

    /// The same for each group with `peer`.
    pub(super) fn change_groups_with(&mut self, peer: &Gid, mut change: impl FnMut(&mut Group)) {
        let place = |group: &Group| (group.id, group.name);
        let mut next = self.groups.with(peer, None).next().map(place);
        while let Some((id, name)) = next {
            self.change_group(id, &mut change);
            next = self.groups.sibling_after(&name).map(place);
        }
    }

    fn for_each_id(&mut self, mut visit: impl FnMut(&mut Self, u32)) {
        let mut from = Some(0);
        while let Some(id) = from.and_then(|id| Some(self.groups.at_or_after(id)?.id)) {
            visit(self, id);
            from = id.checked_add(1);
        }
    }

    /// The caller sees to it that the buffers' owners are evicted.
    pub(super) fn end_all_groups(&mut self) {
        self.for_each_id(|table, id| table.change_group(id, Group::end));
    }

    fn remove_group(&mut self, id: u32) -> Option<Group> {
        let group = self.groups.remove(id)?;
        self.leave_vlan(group.key.vlan);
        Some(group)
    }

    /// Ends the groups that have been idle for too long, and returns when the next one will have.
    pub(super) fn expire_groups(&mut self, now: Instant) -> Option<Instant> {
        let is_due = |group: &Group| group.expiry().is_some_and(|expiry| expiry <= now);
        self.for_each_id(|table, id| {
            let due = table.groups.get(id).is_some_and(is_due);
            let Some(group) = due.then(|| table.remove_group(id)).flatten() else {
                return;
            };
            // The C module answers a shutdown by ending all its groups with us, busy ones too.
            if table.groups.with(&group.key.peer, None).next().is_none() {
                table.signal_shutdown(&group);
                table.parted = group.peer_ids;
            }
        });
        self.groups.iter().filter_map(Group::expiry).min()
    }

    /// Ends every group for good, and tells the peers.
    pub(super) fn take_leave(&mut self) {
        self.leaving = true;
        for group in self.groups.iter().filter(|group| !group.has_ended()) {
            self.signal_shutdown(group);
        }
        self.end_all_groups();
    }

    /// Gives back all that the device's removal waits for, apart from the buffers.
    pub(super) fn release_device(&mut self) {
        self.groups = Groups::new();
        self.leave_all_vlans();
        self.control = None;
    }
}
