// SPDX-License-Identifier: GPL-2.0

//! The names, bus addresses and port states of RDMA and DIBS devices.

use super::{dibs, ib, net::Net, raw};
use core::ptr;
use kernel::{prelude::*, sync::Arc};

/// A device's name, padded with zeros.
pub type DeviceName = [u8; 64];

/// A device of either kind. Once it has been removed, queries give `None` or `false`.
#[derive(Clone)]
pub enum Adapter {
    Rdma(Arc<ib::Device>),
    Ism(Arc<dibs::Device>),
}

/// The state of an RDMA device's port.
pub struct PortStatus {
    pub is_active: bool,
    /// The index of its network interface, or 0.
    pub interface: u32,
}

/// The identity of a PCI function.
#[derive(Default)]
pub struct Pci {
    pub vendor: u16,
    pub device: u16,
    pub address: [u8; 16],
    /// The function and channel IDs that s390 has, or 0.
    pub function: u32,
    pub channel: u16,
}

/// # Safety
///
/// `device` is null or valid.
unsafe fn name_of(device: *mut raw::device) -> Option<DeviceName> {
    if device.is_null() {
        return None;
    }
    // SAFETY: `device` is not null, and so is valid.
    let name = unsafe { raw::rs_device_name(device) };
    // SAFETY: A device's name is a C string that the device keeps.
    let name = unsafe { CStr::from_char_ptr(name) };
    Some(super::padded(name.to_bytes()))
}

/// # Safety
///
/// `device` is null or valid.
unsafe fn pci_of(device: *mut raw::device) -> Option<Pci> {
    // SAFETY: `device` is not null, and so is valid.
    if device.is_null() || !unsafe { raw::rs_dev_is_pci(device) } {
        return None;
    }
    Some(Pci {
        // SAFETY: `device` is a valid PCI device.
        vendor: unsafe { raw::rs_pci_vendor(device) },
        // SAFETY: `device` is a valid PCI device.
        device: unsafe { raw::rs_pci_device(device) },
        // SAFETY: `device` is valid.
        address: super::padded(&unsafe { name_of(device) }?),
        // SAFETY: `device` is a valid PCI device.
        function: unsafe { raw::rs_zpci_fid(device) },
        // SAFETY: `device` is a valid PCI device.
        channel: unsafe { raw::rs_zpci_pchid(device) },
    })
}

/// # Safety
///
/// `dev` is valid.
unsafe fn status_of(dev: *mut raw::ib_device, port: u32) -> Option<PortStatus> {
    let mut state = raw::IB_PORT_DOWN;
    // SAFETY: `dev` is valid, and the function checks the port's number.
    if unsafe { raw::ib_get_cached_port_state(dev, port, &mut state) } != 0 {
        return None;
    }
    let mut status = PortStatus {
        is_active: state == raw::IB_PORT_ACTIVE,
        interface: 0,
    };
    // SAFETY: `dev` is valid, and the function checks the port's number.
    let interface = unsafe { raw::ib_device_get_netdev(dev, port) };
    if !interface.is_null() {
        // SAFETY: `ib_device_get_netdev` took a reference to the interface.
        status.interface = unsafe { raw::rs_dev_index(interface) };
        // SAFETY: That reference is ours to give up.
        unsafe { raw::rs_dev_put(interface) };
    }
    Some(status)
}

/// Returns the PNET ID that the platform's firmware gives a port, which counts from 0.
///
/// # Safety
///
/// `device` is null or valid.
pub(super) unsafe fn firmware_pnet_id(device: *mut raw::device, port: u16) -> Option<[u8; 16]> {
    let mut id = [0; 16];
    // SAFETY: The helper accepts a null or valid device, and `id` has a PNET ID's length.
    unsafe { raw::rs_pnet_id_by_dev_port(device, port, id.as_mut_ptr()) }.then_some(id)
}

impl Adapter {
    pub fn is_removed(&self) -> bool {
        match self {
            Self::Rdma(device) => device.is_removed(),
            Self::Ism(device) => device.is_removed(),
        }
    }

    /// Runs `work` on the bus device that the adapter is on. That pointer is null or valid.
    fn with_parent<R>(&self, work: impl FnOnce(*mut raw::device) -> Option<R>) -> Option<R> {
        let result = match self {
            Self::Rdma(device) => device.with_raw(|dev| {
                // SAFETY: `with_raw` keeps the device valid, and a device keeps its parent.
                work(unsafe { raw::rs_ib_device_parent(dev) })
            }),
            Self::Ism(device) => device.with_raw(|dev| {
                // SAFETY: `with_raw` keeps the device valid, and a device keeps its parent.
                work(unsafe { raw::rs_dibs_parent(dev) })
            }),
        };
        result.ok()?
    }

    pub fn name(&self) -> Option<DeviceName> {
        match self {
            Self::Rdma(device) => device.name().ok(),
            Self::Ism(device) => device
                // SAFETY: `with_raw` keeps the device valid during the closure.
                .with_raw(|dev| unsafe { name_of(raw::rs_dibs_device(dev)) })
                .ok()?,
        }
    }

    /// Returns the name of the bus device that the adapter is on, such as a PCI address.
    pub fn parent_name(&self) -> Option<DeviceName> {
        // SAFETY: `with_parent` passes a pointer that is null or valid.
        self.with_parent(|parent| unsafe { name_of(parent) })
    }

    /// Returns the PNET ID that the firmware gives `port`, which counts from 0.
    pub fn firmware_pnet_id(&self, port: u16) -> Option<[u8; 16]> {
        // SAFETY: `with_parent` passes a pointer that is null or valid.
        self.with_parent(|parent| unsafe { firmware_pnet_id(parent, port) })
    }

    /// Returns `None` unless the adapter is on a PCI bus.
    pub fn pci(&self) -> Option<Pci> {
        // SAFETY: `with_parent` passes a pointer that is null or valid.
        self.with_parent(|parent| unsafe { pci_of(parent) })
    }

    /// Returns the state of an RDMA device's `port`, which counts from 1.
    pub fn rdma_port(&self, port: u32) -> Option<PortStatus> {
        let Self::Rdma(device) = self else {
            return None;
        };
        // SAFETY: `with_raw` keeps the device valid during the closure.
        let status = device.with_raw(|dev| unsafe { status_of(dev, port) });
        status.ok()?
    }

    pub fn is_visible_in(&self, net: &Net) -> bool {
        match self {
            Self::Rdma(device) => device
                // SAFETY: `with_raw` keeps the device valid during the closure.
                .with_raw(|dev| unsafe { raw::rdma_dev_access_netns(dev, net.as_raw()) })
                .unwrap_or(false),
            Self::Ism(device) => !device.is_removed(),
        }
    }

    /// Whether this is the RDMA device `other`.
    pub fn is_rdma(&self, other: &ib::Device) -> bool {
        matches!(self, Self::Rdma(device) if ptr::eq(&**device, other))
    }

    /// Whether this is the DIBS device `other`.
    pub fn is_ism(&self, other: &dibs::Device) -> bool {
        matches!(self, Self::Ism(device) if ptr::eq(&**device, other))
    }
}
