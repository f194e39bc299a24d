// SPDX-License-Identifier: GPL-2.0

//! Which link group a connection joins, in either role.

use super::{group::Group, groups::GLANCE, table::Table, Device, GroupKey};
use crate::{
    clc::{Options, Reason, Terms},
    sys,
    wire::{Gid, Role},
};
use kernel::sync::Arc;

/// A connection's place in a group. Dropping it sleeps.
pub struct Member {
    pub(super) device: Arc<Device>,
    pub(super) group: u32,
    pub(super) role: Role,
    pub(super) peer: Gid,
    pub(super) vlan: u16,
}

impl Member {
    /// Sets whether `terms` are a first contact's, and gives a later one the group's options.
    ///
    /// Until one handshake has succeeded, each is a first contact in the same group. So none waits
    /// for another, whose client may never answer.
    pub fn as_server(
        device: &Arc<Device>,
        key: GroupKey,
        terms: &mut Terms,
    ) -> Result<Self, Reason> {
        let (mut table, now) = (device.table.lock(), sys::now());
        let usable = |group: &Group| group.is_fresh(now) || group.is_founding();
        let nameless = Terms {
            host_name: Terms::default().host_name,
            ..*terms
        };
        let group = table.find_or_found((key, None), usable, &nameless)?;
        terms.first_contact = group.is_founding();
        if !terms.first_contact {
            terms.options = group.terms.options;
        }
        Ok(Self::join(device, group))
    }

    /// Follows the server into its group `server_id`. Also returns the options that hold there,
    /// which only a first contact's `terms` carry.
    pub fn as_client(
        device: &Arc<Device>,
        mut key: GroupKey,
        server_id: u32,
        terms: &Terms,
    ) -> Result<(Self, Options), Reason> {
        let mut table = device.table.lock();
        let mut kept = match terms.first_contact {
            true => *terms,
            false => recall(&table, &key.peer, server_id).ok_or(Reason::OUT_OF_SYNC)?,
        };
        (kept.version, kept.eid) = (terms.version, terms.eid);
        key.options = kept.options;
        let group = table.find_or_found((key, Some(server_id)), Group::is_open, &kept)?;
        let (learnt, member) = (group.learn(server_id), Self::join(device, group));
        drop(table);
        learnt
            .map(|()| (member, kept.options))
            .map_err(|_| Reason::MEMORY)
    }

    fn join(device: &Arc<Device>, group: &mut Group) -> Self {
        group.add_connection();
        Self {
            device: device.clone(),
            group: group.id,
            role: group.key.role,
            peer: group.key.peer,
            vlan: group.key.vlan,
        }
    }
}

/// The terms of the server's group `id`. Its first contact may have been with another of our
/// namespaces or, if it is the C module's, in the other role. That module also moves between its
/// groups at will, so any plain group with the peer shows that contact was made.
fn recall(table: &Table, peer: &Gid, id: u32) -> Option<Terms> {
    let some_of = |server_id| {
        let groups = table.groups.with(peer, server_id).take(GLANCE);
        groups.filter(|group| !group.has_ended())
    };
    let named = some_of(Some(id)).find(|group| group.knows(id));
    let plain = || some_of(None).find(|group| group.terms.options == Options::NONE);
    let group = named.or_else(plain)?;
    Some(group.terms)
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut table = self.device.table.lock();
        table.change_group(self.group, |group| group.remove_connection(sys::now()));
        if let Some(expiry) = table.groups.get(self.group).and_then(Group::expiry) {
            self.device.set_alarm(&mut table, expiry);
        }
    }
}
