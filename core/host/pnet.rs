// SPDX-License-Identifier: GPL-2.0

//! PNET IDs, which say that interfaces and devices are on the same physical network.
//!
//! An ID comes from the firmware, or else from a [`Table`]. Only the initial namespace's table has
//! entries for devices. An interface or a device gets an entry's ID if it has that name when the
//! entry is added, or appears under that name later. It keeps the ID until it goes away.

mod id;
mod table;

pub use id::{trim, PnetId};
pub use table::{EntryName, Table};

use super::{Namespace, Registry};
use crate::sys::{
    self, dibs, ib,
    net::{Interface, InterfaceEvents, InterfaceName, Net},
    Adapter, DeviceName, RcuVec,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// The most ports of one device that can have IDs. The netlink interface has room for no more.
pub const PORTS: u8 = 2;

/// The PNET ID of a device's port.
#[derive(Clone, Copy)]
pub struct AssignedId {
    pub id: PnetId,
    /// The ID comes from the administrator's table, and not from the firmware.
    pub from_table: bool,
}

/// An RDMA or DIBS device, with its PNET IDs.
#[derive(Clone)]
pub struct PnetDevice {
    pub adapter: Adapter,
    /// The ID of each port. A DIBS device has only the first.
    pub ids: [Option<AssignedId>; PORTS as usize],
}

impl PnetDevice {
    /// Returns whether `name` is that of the device or of its parent, in the initial namespace.
    fn has_name(&self, name: &DeviceName) -> bool {
        self.adapter.is_visible_in(Net::initial())
            && [self.adapter.name(), self.adapter.parent_name()].contains(&Some(*name))
    }

    /// Gives the ports that have no ID those that the table has for the device's name.
    fn assign_from_table(&mut self) {
        let first = Net::initial().get::<Namespace>();
        for entry in first.iter().flat_map(|first| first.pnet.entries()) {
            if let EntryName::Device(name, port) = entry.name {
                if self.has_name(&name) {
                    self.assign(port, entry.id);
                }
            }
        }
    }

    /// Gives a port an ID from the table. Returns false if the port has an ID already.
    fn assign(&mut self, port: u8, id: PnetId) -> bool {
        let index = match self.adapter {
            Adapter::Rdma(_) => port.wrapping_sub(1),
            Adapter::Ism(_) => 0,
        };
        let Some(slot @ None) = self.ids.get_mut(usize::from(index)) else {
            return false;
        };
        *slot = Some(AssignedId {
            id,
            from_table: true,
        });
        true
    }
}

/// The PNET IDs of the host's devices.
#[pin_data]
pub struct Pnet {
    #[pin]
    devices: RcuVec<PnetDevice>,
    /// This serialises changes, so that a new device or interface and a new entry for its name
    /// can't miss each other.
    #[pin]
    changing: Mutex<()>,
}

/// Returns the namespace whose table applies to `interface`.
fn table_of(interface: &Interface) -> Option<Arc<Namespace>> {
    interface.with_net(Net::get)
}

fn firmware_id(interface: &Interface) -> Option<PnetId> {
    PnetId::exactly(&interface.firmware_pnet_id()?)
}

impl Pnet {
    pub(in crate::core) fn new() -> impl PinInit<Self> {
        pin_init!(Self { devices <- RcuVec::new(), changing <- new_mutex!(()) })
    }

    /// Returns an interface's ID.
    ///
    /// In a stack of interfaces, an ID that all those at the bottom have takes precedence over the
    /// ID of the one at the top. A tunnel is another network, and inherits no ID.
    pub fn of_interface(&self, interface: &Interface) -> Option<PnetId> {
        let listed = |interface: &Interface| table_of(interface)?.pnet.id_of(interface);
        let own = |interface: &Interface| firmware_id(interface).or_else(|| listed(interface));
        own(&interface.base())
            .filter(|&id| interface.leads_only_to(&|exit| own(exit) == Some(id)))
            .or_else(|| listed(interface))
    }

    /// Returns the ID of an RDMA device's `port`, which counts from 1.
    pub fn of_rdma(&self, device: &ib::Device, port: u32) -> Option<PnetId> {
        let known = self.devices().find(|known| known.adapter.is_rdma(device))?;
        let assigned = known.ids.get(port.checked_sub(1)? as usize)?.as_ref()?;
        Some(assigned.id)
    }

    /// Returns the ID of a DIBS device.
    pub fn of_ism(&self, device: &dibs::Device) -> Option<PnetId> {
        let known = self.devices().find(|known| known.adapter.is_ism(device))?;
        Some(known.ids.first()?.as_ref()?.id)
    }

    /// Iterates over the devices, in the order in which they were added.
    pub fn devices(&self) -> impl Iterator<Item = PnetDevice> {
        self.devices
            .iter()
            .filter(|known| !known.adapter.is_removed())
    }

    pub fn rdma_added(&self, device: &Arc<ib::Device>) {
        self.device_added(Adapter::Rdma(device.clone()));
    }

    pub fn ism_added(&self, device: &Arc<dibs::Device>) {
        self.device_added(Adapter::Ism(device.clone()));
    }

    /// Records a new device, with its IDs from the firmware and from the table. Sleeps.
    fn device_added(&self, adapter: Adapter) {
        sys::might_sleep();
        let ids = [0, 1].map(|port| {
            Some(AssignedId {
                id: PnetId::exactly(&adapter.firmware_pnet_id(port)?)?,
                from_table: false,
            })
        });
        let mut new = PnetDevice { adapter, ids };
        let _changing = self.changing.lock();
        new.assign_from_table();
        self.change_devices(|devices| {
            devices.retain(|known| !known.adapter.is_removed());
            Ok(devices.push(new, GFP_KERNEL)?)
        });
    }

    /// Gives a device the ID for its new name, since udev may rename it after the table has been
    /// filled. Sleeps.
    pub fn device_renamed(&self) {
        sys::might_sleep();
        let _changing = self.changing.lock();
        self.change_devices(|devices| {
            devices.iter_mut().for_each(PnetDevice::assign_from_table);
            Ok(())
        });
    }

    fn change_devices(&self, change: impl FnOnce(&mut KVec<PnetDevice>) -> Result) {
        if self.devices.edit(change).is_err() {
            pr_warn!("no memory to note a device's PNET IDs\n");
        }
    }

    /// Adds an entry for an interface. Returns false if the interface has an ID already. Sleeps.
    pub fn add_interface(&self, net: &Net, id: PnetId, name: InterfaceName) -> Result<bool> {
        sys::might_sleep();
        let namespace = net.get::<Namespace>().ok_or(ENODEV)?;
        let _changing = self.changing.lock();
        let ifindex = match Interface::named(net, &name) {
            Some(interface) if firmware_id(&interface.base()).is_some() => return Ok(false),
            Some(interface) => interface.index(),
            None => 0,
        };
        namespace.pnet.add(id, EntryName::Interface(name), ifindex)
    }

    /// Adds an entry for a device's port. Returns false if the port has an ID already, or the
    /// device has an entry. As with the C module, a device's second port gets its ID even so.
    /// Sleeps.
    pub fn add_device(&self, id: PnetId, name: DeviceName, port: u8) -> Result<bool> {
        sys::might_sleep();
        let first = Net::initial().get::<Namespace>().ok_or(ENODEV)?;
        let _changing = self.changing.lock();
        let mut was_unassigned = true;
        self.devices.edit(|devices| {
            for known in devices.iter_mut().filter(|known| known.has_name(&name)) {
                was_unassigned &= known.assign(port, id);
            }
            Ok(())
        })?;
        Ok(was_unassigned && first.pnet.add(id, EntryName::Device(name, port), 0)?)
    }

    /// Removes the IDs that `should_remove` selects, apart from the firmware's. Returns whether
    /// there were any. Sleeps.
    pub fn remove(&self, net: &Net, should_remove: impl Fn(PnetId) -> bool) -> Result<bool> {
        sys::might_sleep();
        let namespace = net.get::<Namespace>().ok_or(ENODEV)?;
        let _changing = self.changing.lock();
        let mut found = namespace.pnet.remove(&should_remove)?;
        if net.is_initial() {
            self.devices.edit(|devices| {
                for slot in devices.iter_mut().flat_map(|known| &mut known.ids) {
                    let taken =
                        slot.take_if(|assigned| assigned.from_table && should_remove(assigned.id));
                    found |= taken.is_some();
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    fn change_table_of(interface: &Interface, change: fn(&Table, &Interface)) {
        if let Some((registry, namespace)) = Registry::get().zip(table_of(interface)) {
            let _changing = registry.pnet.changing.lock();
            change(&namespace.pnet, interface);
        }
    }
}

impl InterfaceEvents for Pnet {
    fn arrived(interface: &Interface) {
        Self::change_table_of(interface, Table::bind);
    }

    fn left(interface: &Interface) {
        Self::change_table_of(interface, Table::unbind);
    }
}
