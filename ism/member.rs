// SPDX-License-Identifier: GPL-2.0

//! The choice of a connection's link group, as a server and as a client.

use super::{group::Group, groups::SEARCH_LIMIT, table::Table, Device, GroupKey};
use crate::{
    clc::{GroupParams, Options, Reason},
    sys,
    wire::{Gid, Role},
};
use kernel::sync::Arc;

/// A connection's membership of a link group. Dropping it sleeps.
pub struct Member {
    pub(super) device: Arc<Device>,
    pub(super) group: u32,
    pub(super) role: Role,
    pub(super) peer: Gid,
    pub(super) vlan: u16,
}

impl Member {
    /// Joins the group for `key`, and creates it if necessary. This sets `params.first_contact`,
    /// and at a subsequent contact also sets `params.options` to the group's. Sleeps.
    ///
    /// Until one handshake has succeeded, each one is a first contact in the same group. So no
    /// handshake waits for another, whose client may never answer.
    pub fn as_server(
        device: &Arc<Device>,
        key: GroupKey,
        params: &mut GroupParams,
    ) -> Result<Self, Reason> {
        sys::might_sleep();
        let mut table = device.table.lock();
        let now = sys::now();
        let usable = |group: &Group| group.is_fresh(now) || group.is_in_first_contact();
        let without_host_name = GroupParams {
            host_name: GroupParams::default().host_name,
            ..*params
        };
        let group = table.find_or_create(key, None, usable, &without_host_name)?;
        params.first_contact = group.is_in_first_contact();
        if !params.first_contact {
            params.options = group.params.options;
        }
        Ok(Self::join(device, group))
    }

    /// Joins our group for the server's group `server_id`, and creates it if necessary. Also
    /// returns the group's options, which only the `params` of a first contact carry. Sleeps.
    pub fn as_client(
        device: &Arc<Device>,
        mut key: GroupKey,
        server_id: u32,
        params: &GroupParams,
    ) -> Result<(Self, Options), Reason> {
        sys::might_sleep();
        let mut table = device.table.lock();
        let mut group_params = if params.first_contact {
            *params
        } else {
            find_params(&table, &key.peer, server_id).ok_or(Reason::OUT_OF_SYNC)?
        };
        group_params.version = params.version;
        group_params.eid = params.eid;
        key.options = group_params.options;
        let group = table.find_or_create(key, Some(server_id), Group::is_open, &group_params)?;
        let added = group.add_peer_id(server_id);
        // The member is created even after a failure, so that dropping it removes a new group
        // again. Its `Drop` takes the mutex.
        let member = Self::join(device, group);
        drop(table);
        added.map_err(|_| Reason::MEMORY)?;
        Ok((member, group_params.options))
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

/// Returns the parameters of the server's group `id`, for a subsequent contact.
///
/// The first contact may have been with another of our namespaces or, if the peer is the C module,
/// in the other role. The C module also moves between its groups at will, so any group with the
/// peer that has no extensions shows that there has been a first contact.
fn find_params(table: &Table, peer: &Gid, id: u32) -> Option<GroupParams> {
    let search = |server_id| {
        let groups = table.groups.with(peer, server_id).take(SEARCH_LIMIT);
        groups.filter(|group| !group.has_ended())
    };
    let by_id = search(Some(id)).find(|group| group.has_peer_id(id));
    let without_extensions = || search(None).find(|group| group.params.options == Options::NONE);
    let group = by_id.or_else(without_extensions)?;
    Some(group.params)
}

impl Drop for Member {
    fn drop(&mut self) {
        sys::might_sleep();
        let mut table = self.device.table.lock();
        table.change_group(self.group, |group| group.remove_connection(sys::now()));
        if let Some(expiry) = table.groups.get(self.group).and_then(Group::expiry) {
            self.device.arm_timer(&mut table, expiry);
        }
    }
}
