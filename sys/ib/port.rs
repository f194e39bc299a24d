// SPDX-License-Identifier: GPL-2.0

//! A device's ports and their GID tables.

use super::Device;
use crate::{
    sys::{might_sleep, net::Interface, raw, sync::use_count::UseGuard},
    wire::{Gid, Mac, Roce},
};
use core::{marker::PhantomData, ptr};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::{atomic::Relaxed, rcu},
};

impl Roce {
    fn as_raw(self) -> raw::ib_gid_type {
        match self {
            Self::V1 => raw::IB_GID_TYPE_ROCE,
            Self::V2 => raw::IB_GID_TYPE_ROCE_UDP_ENCAP,
        }
    }

    fn from_raw(gid_type: raw::ib_gid_type) -> Option<Self> {
        let mut all = [Self::V1, Self::V2].into_iter();
        all.find(|roce| roce.as_raw() == gid_type)
    }
}

/// A copy of an entry in a port's GID table, which a queue pair can use as its source address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Source {
    pub port: u32,
    /// The entry's index in the table.
    pub(super) index: u8,
    pub roce: Roce,
    pub gid: Gid,
    pub mac: Mac,
    /// The index of the interface that has the address.
    pub interface: u32,
}

/// A device whose removal is held back.
///
/// # Invariants
///
/// `_guard` belongs to `device`, so `device.dev` is valid.
struct LiveDevice<'a> {
    device: &'a Device,
    _guard: UseGuard,
}

impl<'a> LiveDevice<'a> {
    fn new(device: &'a Device) -> Option<Self> {
        let _guard = device.users.enter().ok()?;
        Some(Self { device, _guard })
    }

    /// Returns whether `port` is an active RoCE port, and the device has had no fatal error.
    fn port_works(&self, port: u32) -> bool {
        let dev = self.device.dev;
        let mut state = raw::IB_PORT_DOWN;
        // SAFETY: By the type invariant `dev` is valid, and the call checks `port`.
        unsafe { raw::ib_get_cached_port_state(dev, port, &mut state) };
        state == raw::IB_PORT_ACTIVE
            // SAFETY: By the type invariant `dev` is valid, and the helper checks `port`.
            && unsafe { raw::rs_rdma_protocol_roce(dev, port) }
            && !self.device.has_failed.load(Relaxed)
    }

    fn gid_at(&self, port: u32, index: u8) -> Option<GidAttr<'_>> {
        // SAFETY: By the type invariant the device is valid, and the call checks both numbers.
        let attr = unsafe { raw::rdma_get_gid_attr(self.device.dev, port, index.into()) };
        // SAFETY: The call has returned an error or a reference to an entry of this device.
        unsafe { GidAttr::from_result(self, attr) }
    }

    fn find_gid(&self, port: u32, gid: Gid, roce: Roce, on: &Interface) -> Option<GidAttr<'_>> {
        let (dev, gid) = (self.device.dev, raw::ib_gid { raw: gid });
        // A search that fails reads the whole table, which may have a thousand entries.
        // SAFETY: By the type invariant `dev` is valid, and the helper checks `port`.
        if !unsafe { raw::rs_rdma_has_gid_type(dev, port, roce.as_raw()) } {
            return None;
        }
        // SAFETY: By the type invariant `dev` is valid, and `on` holds its `net_device`.
        let attr =
            unsafe { raw::rdma_find_gid_by_port(dev, &gid, roce.as_raw(), port, on.as_raw()) };
        // SAFETY: The call has returned an error or a reference to an entry of this device.
        unsafe { GidAttr::from_result(self, attr) }
    }
}

/// A reference to an entry of a GID table.
///
/// # Invariants
///
/// `dev` is valid, and we own a reference to `attr`, which is one of its entries.
struct GidAttr<'a> {
    dev: *mut raw::ib_device,
    attr: *const raw::ib_gid_attr,
    _device: PhantomData<&'a UseGuard>,
}

impl<'a> GidAttr<'a> {
    /// # Safety
    ///
    /// `attr` is an error pointer, or a reference to an entry of `device` that the caller gives up.
    unsafe fn from_result(
        device: &'a LiveDevice<'_>,
        attr: *const raw::ib_gid_attr,
    ) -> Option<Self> {
        Some(Self {
            dev: device.device.dev,
            attr: from_err_ptr(attr.cast_mut()).ok()?,
            _device: PhantomData,
        })
    }

    /// Returns the entry's interface, unless that is gone or its namespace may not use the device.
    fn interface(&self, _rcu: &rcu::Guard) -> Option<Interface> {
        // SAFETY: By the type invariant the entry is valid, and the RCU read lock is held.
        let ndev = from_err_ptr(unsafe { raw::rdma_read_gid_attr_ndev_rcu(self.attr) }).ok()?;
        // SAFETY: The device is valid, and RCU keeps `ndev` so.
        if !unsafe { raw::rs_rdma_dev_access_netns(self.dev, ndev) } {
            return None;
        }
        // SAFETY: RCU keeps `ndev` valid until it is held.
        unsafe { Interface::hold(ndev) }
    }

    fn mac(&self) -> Option<Mac> {
        let (mut mac, no_vlan) = (Mac::default(), ptr::null_mut());
        // SAFETY: By the type invariant the entry is valid, and `mac` has room for an address.
        let error = unsafe { raw::rdma_read_gid_l2_fields(self.attr, no_vlan, mac.as_mut_ptr()) };
        (error == 0).then_some(mac)
    }

    /// Copies the entry, and holds its interface.
    fn read(&self) -> Option<(Source, Interface)> {
        let (interface, mac) = {
            let rcu = rcu::read_lock();
            (self.interface(&rcu), self.mac())
        };
        let (interface, mac) = interface.zip(mac)?;
        // SAFETY: By the type invariant, the entry is valid.
        let attr = unsafe { &*self.attr };
        let source = Source {
            port: attr.port_num,
            index: u8::try_from(attr.index).ok()?,
            roce: Roce::from_raw(attr.gid_type)?,
            // SAFETY: Every member of the union covers the same 16 initialised bytes.
            gid: unsafe { attr.gid.raw },
            mac,
            interface: interface.index(),
        };
        Some((source, interface))
    }
}

impl Drop for GidAttr<'_> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, we own a reference.
        unsafe { raw::rdma_put_gid_attr(self.attr) };
    }
}

impl Device {
    /// Finds the entry for `gid` on `interface`, in the table of any working port.
    pub fn find_source(&self, interface: &Interface, gid: Gid, roce: Roce) -> Option<Source> {
        let device = LiveDevice::new(self)?;
        (1..=self.ports).find_map(|port| {
            if !device.port_works(port) {
                return None;
            }
            let (source, _) = device.find_gid(port, gid, roce, interface)?.read()?;
            Some(source)
        })
    }

    /// Returns every entry of every working port, with its interface.
    pub fn sources(&self) -> impl Iterator<Item = (Source, Interface)> + '_ {
        let entries = |port| (0..=u8::MAX).map(move |index| (port, index));
        (1..=self.ports)
            .flat_map(entries)
            .filter_map(|(port, index)| self.source_at(port, index))
    }

    fn source_at(&self, port: u32, index: u8) -> Option<(Source, Interface)> {
        let device = LiveDevice::new(self)?;
        if !device.port_works(port) {
            return None;
        }
        let attr = device.gid_at(port, index)?;
        attr.read()
    }

    /// Returns the interface of `source`, while its port works and still has that entry.
    pub fn interface_of(&self, source: &Source) -> Option<Interface> {
        let (present, interface) = self.source_at(source.port, source.index)?;
        (present == *source).then_some(interface)
    }

    /// Returns the `net_device` of `port` itself. Its GIDs may belong to interfaces above that one.
    pub fn own_interface(&self, port: u32) -> Option<Interface> {
        let _guard = self.users.enter().ok()?;
        // SAFETY: The guard keeps the device valid, and the call checks `port`.
        let ndev = unsafe { raw::ib_device_get_netdev(self.dev, port) };
        // SAFETY: `ndev` is null, or we hold a reference to it.
        let interface = unsafe { Interface::hold(ndev) };
        // SAFETY: This gives up the reference from `ib_device_get_netdev`, and accepts null.
        unsafe { raw::rs_dev_put(ndev) };
        interface
    }

    /// Returns the active MTU of the port of `source`, as an `enum ib_mtu`. This sleeps.
    pub fn mtu(&self, source: &Source) -> Result<u8> {
        might_sleep();
        let _guard = self.users.enter()?;
        let mut attributes: raw::ib_port_attr = pin_init::zeroed();
        // SAFETY: The guard keeps the device valid, and the call checks the port.
        to_result(unsafe { raw::ib_query_port(self.dev, source.port, &mut attributes) })?;
        Ok(u8::try_from(attributes.active_mtu)?)
    }
}
