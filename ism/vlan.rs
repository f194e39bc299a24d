// SPDX-License-Identifier: GPL-2.0

//! The VLANs of version 1. A device is a member of a VLAN while a link group or a handshake needs
//! that. ID 0 means no VLAN.

use super::{table::Table, Device};
use crate::{
    clc::Reason,
    sys::{self, invariant},
};
use kernel::{prelude::*, sync::Arc};

struct Vlan {
    id: u16,
    /// The number of link groups and [`VlanHold`]s in the VLAN.
    users: u32,
}

/// The VLANs that a device is a member of.
#[derive(Default)]
pub(super) struct Vlans(KVec<Vlan>);

impl Table {
    /// Adds a user to a VLAN. The first user makes the device a member.
    pub(super) fn join_vlan(&mut self, id: u16) -> Result<(), Reason> {
        let control = self.control.as_ref().ok_or(Reason::NO_DEVICE)?;
        let vlans = &mut self.vlans.0;
        if let Some(vlan) = vlans.iter_mut().find(|vlan| vlan.id == id) {
            vlan.users = invariant::add(vlan.users, 1);
        } else if id != 0 {
            let pushed = vlans.push(Vlan { id, users: 1 }, GFP_KERNEL);
            pushed.map_err(|_| Reason::MEMORY)?;
            if control.join_vlan(id).is_err() {
                vlans.pop();
                return Err(Reason::VLAN_REFUSED);
            }
        }
        Ok(())
    }

    /// Removes a user from a VLAN. The device leaves the VLAN with the last user.
    pub(super) fn leave_vlan(&mut self, id: u16) {
        self.release_vlans(|vlan| {
            if vlan.id == id {
                vlan.users = invariant::sub(vlan.users, 1);
            }
            vlan.users == 0
        });
    }

    pub(super) fn leave_all_vlans(&mut self) {
        self.release_vlans(|_| true);
    }

    fn release_vlans(&mut self, is_unused: impl Fn(&mut Vlan) -> bool) {
        self.vlans.0.retain(|vlan| {
            let unused = is_unused(vlan);
            if let Some(control) = self.control.as_ref().filter(|_| unused) {
                // Only a failed device refuses, and its memberships no longer matter.
                let _ = control.leave_vlan(vlan.id);
            }
            !unused
        });
    }
}

/// Keeps a device in a VLAN before it has a group there. Dropping it sleeps.
pub struct VlanHold {
    device: Arc<Device>,
    id: u16,
}

impl VlanHold {
    pub fn new(device: Arc<Device>, id: u16) -> Result<Self, Reason> {
        sys::might_sleep();
        device.table.lock().join_vlan(id)?;
        Ok(Self { device, id })
    }
}

impl Drop for VlanHold {
    fn drop(&mut self) {
        sys::might_sleep();
        self.device.table.lock().leave_vlan(self.id);
    }
}
