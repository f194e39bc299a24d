// SPDX-License-Identifier: GPL-2.0

//! SMC-D's transport: DIBS devices, the link groups on them, and their buffers (DMBs).
//!
//! One mutex protects all of a device's state. It is never held across the registration of a DMB,
//! or a call to a DMB's owner. The device's work item handles events, removes idle link groups, and
//! evicts owners, which means that it makes them give up their DMBs.

#![forbid(unsafe_code)]

mod channel;
mod event;
mod group;
mod groups;
mod member;
mod spares;
mod table;
mod targets;
mod vlan;

pub use channel::{Channel, ConnectionInfo, Owner, Tx};
pub use group::{GroupInfo, GroupKey};
pub use member::Member;
pub use vlan::VlanHold;

use self::{group::Group, table::Table};
use crate::{
    clc::{GroupParams, IsmId},
    sys::{self, dibs, Work, WorkItem},
    wire::Instant,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex, SetOnce},
};

/// An ISM device shows that it supports version 2 by being a member of this VLAN.
const V2_VLAN: u16 = 0x1fff;
/// The fabric ID (CHID) of loopback devices.
pub const LOOPBACK_FABRIC: u16 = 0xffff;

/// A DIBS device with its link groups and DMBs. It must be shut down before it is dropped.
#[pin_data]
pub struct Device {
    pub dibs: Arc<dibs::Device>,
    pub id: IsmId,
    speaks_v2: SetOnce<()>,
    #[pin]
    table: Mutex<Table>,
    #[pin]
    work: Work<Self>,
}

impl Device {
    /// Starts to use `dibs`, and finds out whether it supports version 2. Sleeps.
    pub fn new(dibs: Arc<dibs::Device>) -> Result<Arc<Self>> {
        sys::might_sleep();
        let id = IsmId {
            fabric: dibs.fabric,
            gid: dibs.gid,
        };
        let device = pin_init!(Self {
            dibs,
            id,
            speaks_v2: SetOnce::new(),
            table <- new_mutex!(Table::new(id.gid)),
            work <- Work::new(),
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

    /// Returns whether version 1 can use the device. Its messages have no room for the whole GID of
    /// an emulated device.
    pub fn speaks_v1(&self) -> bool {
        !self.id.is_emulated()
    }

    pub fn speaks_v2(&self) -> bool {
        self.speaks_v2.as_ref().is_some()
    }

    /// Returns whether version 1 can reach `peer` in `vlan`, which is 0 for none.
    pub fn reaches_in_v1(&self, peer: &IsmId, vlan: u16) -> bool {
        self.speaks_v1() && self.dibs.reaches(&peer.gid, vlan)
    }

    pub fn reaches_in_v2(&self, peer: &IsmId) -> bool {
        self.speaks_v2() && peer.fabric == self.id.fabric && self.dibs.reaches(&peer.gid, V2_VLAN)
    }

    pub fn group_count(&self) -> usize {
        sys::might_sleep();
        self.table.lock().groups.len()
    }

    /// Lists the device's link groups. Sleeps.
    pub fn groups(&self) -> Result<KVVec<GroupInfo>> {
        sys::might_sleep();
        let table = self.table.lock();
        let mut listing = KVVec::new();
        for group in table.groups.iter() {
            listing.push(group.info(), GFP_KERNEL)?;
        }
        Ok(listing)
    }

    /// Records that a handshake in `group` has succeeded with these `params`. Sleeps.
    pub fn confirm_contact(&self, group: u32, params: &GroupParams) {
        sys::might_sleep();
        if let Some(group) = self.table.lock().group(group) {
            group.confirm_contact(params, sys::now());
        }
    }

    /// Closes a group to new connections, because the peer says that it doesn't know the group.
    /// Sleeps.
    ///
    /// Anyone who can reach a listener can say that in the peer's name. So an existing connection
    /// is ended only if the peer's DMB is really gone.
    pub fn disown_group(self: &Arc<Self>, id: u32) {
        sys::might_sleep();
        let table = &mut *self.table.lock();
        table.change_group(id, Group::close);
        if !self.is_loopback() {
            table.mark_orphans(id, &self.dibs);
            self.queue();
        }
    }

    /// Ends every group, tells the peers, and evicts the owner of every DMB. Sleeps.
    pub fn shut_down(self: &Arc<Self>) {
        sys::might_sleep();
        self.table.lock().begin_shutdown();
        self.evict_owners();
        self.table.lock().release_device();
        self.free_spares();
        self.cancel_timer();
    }

    /// Sleeps.
    fn free_spares(&self) {
        let spares = core::mem::take(&mut self.table.lock().spares);
        drop(spares);
    }

    /// Evicts each owner that has to give up its DMB. The mutex is released for each eviction.
    fn evict_owners(&self) {
        let next = |from| self.table.lock().take_next_eviction(from);
        let mut from = 0;
        while let Some((token, attachment)) = next(from) {
            attachment.evict();
            from = token;
        }
    }

    /// Makes sure that the work item runs by `deadline`. Most calls find an earlier deadline set.
    fn arm_timer(self: &Arc<Self>, table: &mut Table, deadline: Instant) {
        if table.timer_deadline.is_none_or(|set| deadline < set) {
            table.timer_deadline = Some(deadline);
            self.queue_at(deadline);
        }
    }
}

impl dibs::Listener for Device {
    fn wake(self: Arc<Self>) {
        self.queue();
    }
}

impl WorkItem for Device {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(this: &Arc<Self>) {
        this.free_spares();
        {
            let mut table = this.table.lock();
            table.handle_events();
            table.timer_deadline = None;
            let deadlines = [table.expire_groups(sys::now()), table.spares.until];
            if let Some(next) = deadlines.into_iter().flatten().min() {
                this.arm_timer(&mut table, next);
            }
        }
        if core::mem::take(&mut this.table.lock().has_evictions) {
            this.evict_owners();
        }
    }
}
