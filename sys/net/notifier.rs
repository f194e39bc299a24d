// SPDX-License-Identifier: GPL-2.0

//! Notifications of interfaces that join or leave a namespace.

use super::Interface;
use crate::sys::{self, raw};
use kernel::{error::to_result, prelude::*, types::Opaque};

/// Receives the notifications, under the RTNL lock. When an interface moves to another namespace,
/// it leaves one and then arrives in the other. One that is renamed arrives again.
pub trait InterfaceEvents {
    fn arrived(interface: &Interface);
    fn left(interface: &Interface);
}

/// A registered netdevice notifier. Dropping it sleeps.
///
/// # Invariants
///
/// The block is registered.
pub struct InterfaceWatch(KBox<Opaque<raw::notifier_block>>);

// SAFETY: The block is only touched by the notifier chain, under its lock.
unsafe impl Send for InterfaceWatch {}
// SAFETY: A shared reference gives no access to the block.
unsafe impl Sync for InterfaceWatch {}

impl InterfaceWatch {
    /// Registers the notifier, which first reports each interface that exists. Sleeps.
    pub fn new<E: InterfaceEvents>() -> Result<Self> {
        sys::might_sleep();
        let block = raw::notifier_block {
            notifier_call: Some(notify::<E>),
            ..pin_init::zeroed()
        };
        let block = KBox::new(Opaque::new(block), GFP_KERNEL)?;
        // SAFETY: The block stays where it is until it has been unregistered.
        to_result(unsafe { raw::register_netdevice_notifier(block.get()) })?;
        Ok(Self(block))
    }
}

impl Drop for InterfaceWatch {
    fn drop(&mut self) {
        sys::might_sleep();
        // SAFETY: By the invariant the block is registered.
        unsafe { raw::unregister_netdevice_notifier(self.0.get()) };
    }
}

/// # Safety
///
/// `info` is that of a network device's event.
unsafe extern "C" fn notify<E: InterfaceEvents>(
    _: *mut raw::notifier_block,
    event: c_ulong,
    info: *mut c_void,
) -> c_int {
    // SAFETY: The device is valid during its event.
    let interface = || unsafe { Interface::hold(raw::rs_netdev_notifier_info_to_dev(info)) };
    match u32::try_from(event) {
        Ok(raw::NETDEV_REGISTER | raw::NETDEV_CHANGENAME) => {
            interface().iter().for_each(E::arrived)
        }
        Ok(raw::NETDEV_UNREGISTER) => interface().iter().for_each(E::left),
        _ => {}
    }
    raw::NOTIFY_DONE as c_int
}
