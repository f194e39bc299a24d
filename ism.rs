// SPDX-License-Identifier: GPL-2.0

//! SMC-D's transport: DIBS devices, the link groups on them, and their buffers (DMBs).
//!
//! One mutex covers what a device has. It is never held across a buffer's registration, or a call
//! to a buffer's owner. The device's job takes in events, ends idle groups and evicts owners.

#![forbid(unsafe_code)]

mod channel;
mod event;
mod group;
mod groups;
mod member;
mod table;
mod targets;
mod vlan;

pub use channel::{Channel, ConnectionInfo, Outlet, Owner};
pub use group::{GroupInfo, GroupKey};
pub use member::Member;
pub use vlan::VlanHold;

use self::{group::Group, table::Table};
use crate::{
    clc::{IsmId, Terms},
    sys::{self, dibs, Job, Worker},
    wire::Instant,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex, SetOnce},
};

/// Membership of this VLAN is how an ISM device shows that it speaks version 2.
const V2_VLAN: u16 = 0x1fff;
pub const LOOPBACK_FABRIC: u16 = 0xffff;

/// It must be shut down before it is dropped.
#[pin_data]
pub struct Device {
    pub dibs: Arc<dibs::Device>,
    pub id: IsmId,
    speaks_v2: SetOnce<()>,
    #[pin]
    table: Mutex<Table>,
    #[pin]
    job: Job<Self>,
}

impl Device {
    pub fn new(dibs: Arc<dibs::Device>) -> Result<Arc<Self>> {
        let id = IsmId {
            fabric: dibs.fabric,
            gid: dibs.gid,
        };
        let device = pin_init!(Self {
            dibs,
            id,
            speaks_v2: SetOnce::new(),
            table <- new_mutex!(Table::new(id.gid)),
            job <- Job::new(),
        });
        let device: Arc<Self> = Arc::pin_init(device, GFP_KERNEL)?;
        let control = dibs::Control::new(&device.dibs, device.clone())?;
        if device.is_loopback() || control.join_vlan(V2_VLAN).is_ok() {
            device.speaks_v2.populate(());
        }
        device.table.lock().control = Some(control);
        Ok(device)
    }

    pub fn is_loopback(&self) -> bool {
        self.id.fabric == LOOPBACK_FABRIC
    }

    /// Version 1 has no room for an emulated device's whole GID.
    pub fn speaks_v1(&self) -> bool {
        !self.id.is_emulated()
    }

    pub fn speaks_v2(&self) -> bool {
        self.speaks_v2.as_ref().is_some()
    }

    /// `vlan` is 0 for none.
    pub fn reaches_in_v1(&self, peer: &IsmId, vlan: u16) -> bool {
        self.speaks_v1() && self.dibs.reaches(&peer.gid, vlan)
    }

    pub fn reaches_in_v2(&self, peer: &IsmId) -> bool {
        self.speaks_v2() && peer.fabric == self.id.fabric && self.dibs.reaches(&peer.gid, V2_VLAN)
    }

    pub fn group_count(&self) -> usize {
        self.table.lock().groups.len()
    }

    pub fn groups(&self) -> Result<KVVec<GroupInfo>> {
        let (table, mut listing) = (self.table.lock(), KVVec::new());
        for group in table.groups.iter() {
            listing.push(group.info(), GFP_KERNEL)?;
        }
        Ok(listing)
    }

    /// A handshake in `group` has succeeded on these `terms`.
    pub fn confirm_contact(&self, group: u32, terms: &Terms) {
        if let Some(group) = self.table.lock().group(group) {
            group.confirm_contact(terms, sys::now());
        }
    }

    /// The peer says that it doesn't know the group. Anyone who can reach a listener may say that in
    /// its name, so a connection ends only if the peer's buffer is really gone.
    pub fn disown_group(self: &Arc<Self>, id: u32) {
        let table = &mut *self.table.lock();
        table.change_group(id, Group::close);
        if !self.is_loopback() {
            table.doom_orphans(id, &self.dibs);
            self.run_soon();
        }
    }

    /// Ends every group, tells the peers, and makes every buffer's owner give it up. Sleeps.
    pub fn shut_down(self: &Arc<Self>) {
        self.table.lock().take_leave();
        self.evict_doomed();
        self.table.lock().release_device();
        self.cancel_deadline();
    }

    fn evict_doomed(&self) {
        let next = |from| self.table.lock().take_doomed(from);
        let mut from = 0;
        while let Some((token, tenant)) = next(from) {
            tenant.evict();
            from = token;
        }
    }

    /// Makes sure that the job runs by `deadline`. Most calls find an earlier one set.
    fn set_alarm(self: &Arc<Self>, table: &mut Table, deadline: Instant) {
        if table.alarm.is_none_or(|alarm| deadline < alarm) {
            table.alarm = Some(deadline);
            self.run_at(deadline);
        }
    }
}

impl dibs::Listener for Device {
    fn wake(self: Arc<Self>) {
        self.run_soon();
    }
}

impl Worker for Device {
    fn job(&self) -> &Job<Self> {
        &self.job
    }

    fn run(this: &Arc<Self>) {
        {
            let mut table = this.table.lock();
            table.take_in_events();
            table.alarm = None;
            if let Some(next) = table.expire_groups(sys::now()) {
                this.set_alarm(&mut table, next);
            }
        }
        if core::mem::take(&mut this.table.lock().has_doomed) {
            this.evict_doomed();
        }
    }
}
