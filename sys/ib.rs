// SPDX-License-Identifier: GPL-2.0

//! InfiniBand verbs: devices here, and their ports, memory and queue pairs beside.

mod batch;
mod buffers;
mod bundles;
mod interrupt;
mod memory;
mod port;
mod queue_pair;
mod send_queue;

pub use batch::{Batch, Completion};
pub use bundles::BUNDLE_SIZE;
pub use memory::{Domain, Region};
pub use port::{Roce, Source};
pub use queue_pair::{Path, QueuePair, Shape, MESSAGE_SIZE};
pub use send_queue::SendQueue;

use super::{gate::Gate, raw};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    types::Opaque,
};

pub trait Client {
    fn added(device: Arc<Device>) -> Result;

    /// A port has come up or gone down, or its addresses have changed. May sleep.
    fn changed();

    /// Must lead to every `Domain` of each device that `is_removed` being dropped.
    fn removed();

    /// Every device is about to be removed.
    fn leaving();
}

struct Statics(Opaque<raw::ib_client>);

// SAFETY: Written only by `Registration::new`, before the RDMA core takes it over.
unsafe impl Sync for Statics {}

static CLIENT: Statics = Statics(Opaque::zeroed());

/// Dropping it sleeps, and removes every device.
pub struct Registration {
    leaving: fn(),
}

impl Registration {
    /// Called once, when the module loads.
    pub fn new<C: Client>() -> Result<Self> {
        let client = CLIENT.0.get();
        // SAFETY: The static is unused so far, and outlasts the registration.
        unsafe {
            (*client).name = c"smc_rs".as_char_ptr();
            (*client).add = Some(add::<C>);
            (*client).remove = Some(remove::<C>);
            to_result(raw::ib_register_client(client))?;
        }
        Ok(Self {
            leaving: C::leaving,
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        (self.leaving)();
        // SAFETY: The client is registered.
        unsafe { raw::ib_unregister_client(CLIENT.0.get()) };
    }
}

/// # Safety
///
/// If this succeeds, `dev` is valid until `remove` returns.
unsafe extern "C" fn add<C: Client>(dev: *mut raw::ib_device) -> c_int {
    from_result(|| {
        // SAFETY: `dev` is valid, and its attributes don't change.
        let (attributes, ports) = unsafe { (&*raw::rs_ib_limits(dev), raw::rs_ib_port_count(dev)) };
        let limit = |value: i64| u32::try_from(value).unwrap_or(0);
        let limits = Limits {
            work_requests: limit(attributes.max_qp_wr.into()),
            completions: limit(attributes.max_cqe.into()),
            receive_segments: limit(attributes.max_recv_sge.into()),
            region_pages: limit(attributes.max_fast_reg_page_list_len.into()),
        };
        let device = Arc::new(
            Device {
                dev,
                gate: Gate::new()?,
                dead: Atomic::new(false),
                ports,
                limits,
                // SAFETY: `dev` is valid, and its name is an array of this size in it.
                first_name: super::padded(&unsafe {
                    raw::rs_ib_name(dev).cast::<[u8; 64]>().read()
                }),
            },
            GFP_KERNEL,
        )?;
        let handler = Opaque::zeroed();
        let watch = KBox::into_raw(KBox::new(
            Watch {
                handler,
                device: device.clone(),
            },
            GFP_KERNEL,
        )?);
        // SAFETY: The watch stays where it is until it has been unregistered. Our client's data on
        // the device is ours to set; `remove` takes it back.
        unsafe {
            raw::rs_ib_watch(dev, watch.cast(), Some(event::<C>));
            C::added(device).inspect_err(|_| drop(Watch::end(watch)))?;
            raw::ib_set_client_data(dev, CLIENT.0.get(), watch.cast());
        }
        Ok(0)
    })
}

/// # Safety
///
/// `data` is what `add` stored.
unsafe extern "C" fn remove<C: Client>(_: *mut raw::ib_device, data: *mut c_void) {
    // SAFETY: The caller's promise.
    let watch = unsafe { Watch::end(data.cast()) };
    watch.device.gate.close(C::removed);
}

#[repr(C)]
struct Watch {
    handler: Opaque<raw::ib_event_handler>,
    device: Arc<Device>,
}

impl Watch {
    /// # Safety
    ///
    /// `watch` is a leaked box whose handler is registered.
    unsafe fn end(watch: *mut Self) -> KBox<Self> {
        // SAFETY: The caller's promise. Unregistering waits for calls that have begun.
        unsafe {
            raw::ib_unregister_event_handler(watch.cast());
            KBox::from_raw(watch)
        }
    }
}

/// # Safety
///
/// `handler` is the first field of a registered `Watch`, and `event` is valid.
unsafe extern "C" fn event<C: Client>(
    handler: *mut raw::ib_event_handler,
    event: *mut raw::ib_event,
) {
    // SAFETY: The caller's promise.
    let (device, kind) = unsafe {
        (
            &(*handler.cast::<Watch>()).device,
            raw::rs_ib_event_type(event),
        )
    };
    match kind {
        raw::IB_EVENT_DEVICE_FATAL => device.dead.store(true, Relaxed),
        raw::IB_EVENT_PORT_ACTIVE => device.dead.store(false, Relaxed),
        raw::IB_EVENT_PORT_ERR | raw::IB_EVENT_GID_CHANGE => {}
        _ => return,
    }
    C::changed();
}

pub struct Limits {
    pub work_requests: u32,
    pub completions: u32,
    pub receive_segments: u32,
    pub region_pages: u32,
}

/// # Invariants
///
/// `dev` is valid for whoever holds a pass of `gate`.
pub struct Device {
    dev: *mut raw::ib_device,
    gate: Arc<Gate>,
    /// It has reported a fatal error.
    dead: Atomic<bool>,
    /// They count from 1.
    pub ports: u32,
    pub limits: Limits,
    /// What it was called when it arrived, which is still known once it has gone.
    pub first_name: [u8; 64],
}

// SAFETY: Verbs may be called from any thread.
unsafe impl Send for Device {}
// SAFETY: As above.
unsafe impl Sync for Device {}

impl Device {
    pub fn is_removed(&self) -> bool {
        self.gate.is_closed()
    }

    pub(super) fn with_raw<R>(&self, work: impl FnOnce(*mut raw::ib_device) -> R) -> Result<R> {
        let _pass = self.gate.enter()?;
        Ok(work(self.dev))
    }

    /// Whether memory that it writes may be out of step with the CPU's view. The two can't then both
    /// write to one ring.
    pub fn may_need_sync(&self) -> bool {
        // SAFETY: `with_raw` keeps the device valid.
        self.with_raw(|dev| unsafe { raw::rs_ib_may_need_sync(dev) })
            .unwrap_or(false)
    }

    fn is_dead(&self) -> bool {
        self.dead.load(Relaxed)
    }

    /// Its present name, padded with zeros.
    pub fn name(&self) -> Result<[u8; 64]> {
        let _pass = self.gate.enter()?;
        // SAFETY: The pass keeps the device valid, and the name is an array of this size in it. A
        // concurrent rename only mixes two names.
        let mut name = unsafe { raw::rs_ib_name(self.dev).cast::<[u8; 64]>().read_volatile() };
        name.iter_mut()
            .skip_while(|letter| **letter != 0)
            .for_each(|letter| *letter = 0);
        Ok(name)
    }
}
