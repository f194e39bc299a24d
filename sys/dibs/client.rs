// SPDX-License-Identifier: GPL-2.0

//! The module's registration as a DIBS client, and the callbacks that it gets.
//!
//! A device's private pointer for our client is null, or a reference to its [`Device`] from
//! `Arc::into_raw`. `add_dev` sets it, and `del_dev` gives the reference up.

use super::Device;
use crate::sys::{might_sleep, raw, sync::claim::StaticCell};
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{atomic::Acquire, Arc},
};

/// Hears of DIBS devices as they come and go.
pub trait Client {
    fn added(device: Arc<Device>);

    /// It must lead to every `Dmb`, `Remote` and `Control` of the device being dropped.
    fn removed(device: &Arc<Device>);
}

pub(super) static CLIENT: StaticCell<raw::dibs_client> = StaticCell::new();
static OPS: StaticCell<raw::dibs_client_ops> = StaticCell::new();

/// The registered client. Dropping it sleeps, and must come after every `Dmb` is gone.
pub struct Registration(());

impl Registration {
    /// Registers `C`. A second call gives `EBUSY`.
    pub fn new<C: Client>() -> Result<Self> {
        let client = CLIENT.claim()?;
        let ops = OPS.claim()?;
        let callbacks = raw::dibs_client_ops {
            add_dev: Some(add_dev::<C>),
            del_dev: Some(del_dev::<C>),
            handle_irq: Some(handle_irq),
            handle_event: Some(handle_event),
        };
        // SAFETY: The claim makes the static ours alone.
        unsafe { ops.write(callbacks) };
        let name = c"smc_rs".as_char_ptr();
        // SAFETY: The claim makes the static ours alone.
        unsafe { client.write(raw::dibs_client { name, ops, id: 0 }) };
        // SAFETY: Both structures are filled in, and statics outlast the registration.
        to_result(unsafe { raw::dibs_register_client(client) })?;
        Ok(Self(()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: `new` has registered the client.
        unsafe { raw::dibs_unregister_client(CLIENT.get()) };
    }
}

/// Returns the device's private pointer for our client.
///
/// # Safety
///
/// `dev` is valid.
#[inline]
unsafe fn private(dev: *mut raw::dibs_dev) -> *const Device {
    // SAFETY: `dev` is valid, and our client has an ID, since only its callbacks get devices.
    unsafe { raw::rs_dibs_get_priv(dev, CLIENT.get()) }.cast()
}

/// # Safety
///
/// `dev` is valid until `del_dev` returns.
unsafe extern "C" fn add_dev<C: Client>(dev: *mut raw::dibs_dev) {
    // SAFETY: `dev` is valid until `del_dev` returns, which first closes the use count.
    let device = unsafe { Device::new(dev) }.ok();
    let reference = device.clone().map_or(ptr::null(), Arc::into_raw);
    // SAFETY: The device's private pointer for our client is ours to set.
    unsafe { raw::rs_dibs_set_priv(dev, CLIENT.get(), reference.cast_mut().cast()) };
    if let Some(device) = device {
        C::added(device);
    }
}

/// # Safety
///
/// `add_dev` was called for `dev`, and its handlers have stopped.
unsafe extern "C" fn del_dev<C: Client>(dev: *mut raw::dibs_dev) {
    // SAFETY: `dev` is valid until this returns.
    let reference = unsafe { private(dev) };
    if reference.is_null() {
        return;
    }
    // SAFETY: This is the reference that `add_dev` left, and no handler uses it any more.
    let device = unsafe { Arc::from_raw(reference) };
    device.users.close(|| C::removed(&device));
}

/// # Safety
///
/// It is called between `add_dev` and `del_dev`, under the device's lock.
unsafe extern "C" fn handle_irq(dev: *mut raw::dibs_dev, index: c_uint, _elements: u16) {
    // SAFETY: Until `del_dev`, `dev` is valid and its private pointer is null or a live `Device`.
    let Some(device) = (unsafe { private(dev).as_ref() }) else {
        return;
    };
    let Some(slot) = device.tasklets.get(index as usize) else {
        return;
    };
    let tasklet = slot.load(Acquire);
    if !tasklet.is_null() {
        // SAFETY: A published tasklet is alive, since `Watch::drop` takes the device's lock between
        // unpublishing and freeing it.
        unsafe { raw::rs_tasklet_schedule(tasklet) };
    }
}

/// # Safety
///
/// It is called between `add_dev` and `del_dev`, with an event that is valid for reading.
unsafe extern "C" fn handle_event(dev: *mut raw::dibs_dev, event: *const raw::dibs_event) {
    // SAFETY: Until `del_dev`, `dev` is valid and its private pointer is null or a live `Device`.
    if let Some(device) = unsafe { private(dev).as_ref() } {
        // SAFETY: The driver keeps the event unchanged during this call.
        device.mailbox.lock().post(unsafe { &*event });
    }
}
