// SPDX-License-Identifier: GPL-2.0

//! The list of this host's DIBS devices.

use super::Registry;
use crate::{
    ism,
    sys::{self, dibs, RcuVec},
};
use kernel::{prelude::*, sync::Arc};

/// The devices that SMC-D can use.
#[pin_data]
pub struct IsmDevices {
    /// If there is no memory to take a removed device off the list, it stays there and refuses all
    /// use.
    #[pin]
    pub devices: RcuVec<Arc<ism::Device>>,
}

impl IsmDevices {
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self { devices <- RcuVec::new() })
    }

    /// Ends the use of every device. Sleeps.
    pub fn retire(&self) {
        sys::might_sleep();
        for device in self.devices.iter() {
            device.dibs.retire(|| device.shut_down());
        }
    }
}

/// Sets up a new device, and adds it to the registry's list.
fn add(device: Arc<dibs::Device>) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    let device = ism::Device::new(device)?;
    let push = |devices: &mut KVec<_>| Ok(devices.push(device.clone(), GFP_KERNEL)?);
    let listed = registry.ism.devices.edit(push);
    listed.inspect_err(|_| device.shut_down())
}

impl dibs::Client for IsmDevices {
    fn added(device: Arc<dibs::Device>) {
        if add(device).is_err() {
            pr_warn!("no memory to use a DIBS device\n");
        }
    }

    fn removed(device: &Arc<dibs::Device>) {
        let Some(registry) = Registry::get() else {
            return;
        };
        let devices = &registry.ism.devices;
        let ours = devices
            .iter()
            .find(|other| Arc::ptr_eq(&other.dibs, device));
        let _ = devices.edit(|devices| {
            devices.retain(|other| !other.dibs.is_removed());
            Ok(())
        });
        if let Some(device) = ours {
            device.shut_down();
        }
    }
}
