// SPDX-License-Identifier: GPL-2.0

//! InfiniBand verbs. This file has the client's registration and its devices.

mod batch;
mod buffers;
mod bundles;
mod faults;
mod interrupt;
mod limits;
mod mapped_chunks;
mod mapping;
mod memory;
mod port;
mod queue_pair;
mod receive_queue;
mod send_queue;

pub use batch::{Batch, Completion};
pub use bundles::BUNDLE_SIZE;
pub use faults::Faults;
pub use limits::Limits;
pub use memory::{Domain, Region};
pub use port::Source;
pub use queue_pair::{Path, QueuePair, QueuePairConfig, Workarounds, MESSAGE_SIZE};
pub use send_queue::{SendQueue, WriteSource};

use super::{
    might_sleep, raw,
    sync::{claim::StaticCell, use_count::UseCount},
};
use crate::sys::Atomic;
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    types::Opaque,
};

/// The size of `ib_device::name`.
const NAME_SIZE: usize = 64;

/// The callbacks of an `ib_client`. Each may sleep.
pub trait Client {
    /// A device has been registered. After an error, no other callback is made for it.
    fn added(device: Arc<Device>) -> Result;

    /// A port has come up or gone down, or its GIDs have changed.
    fn changed();

    /// A device has got another name.
    fn renamed();

    /// A device is being removed. This must lead to every `Domain` being dropped whose device
    /// `is_removed`, because the removal waits for that.
    fn removed();

    /// The client is about to be unregistered, which removes every device.
    fn unregistering();
}

static CLIENT: StaticCell<raw::ib_client> = StaticCell::new();

/// The module's registration with the RDMA core. Dropping it sleeps, and removes every device.
///
/// # Invariants
///
/// `CLIENT` is registered.
pub struct Registration {
    unregistering: fn(),
}

impl Registration {
    /// Registers `C`. This works only once, and later calls get `EBUSY`.
    pub fn new<C: Client>() -> Result<Self> {
        might_sleep();
        let client = CLIENT.claim()?;
        // SAFETY: The claim gives exclusive access, and all zeroes is a valid `ib_client`.
        let fields = unsafe { &mut *client };
        fields.name = c"smc_rs".as_char_ptr();
        fields.add = Some(add::<C>);
        fields.rename = Some(rename::<C>);
        fields.remove = Some(remove::<C>);
        // SAFETY: `client` is a static that is filled in, and that we never write again.
        to_result(unsafe { raw::ib_register_client(client) })?;
        Ok(Self {
            unregistering: C::unregistering,
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        might_sleep();
        (self.unregistering)();
        // SAFETY: By the type invariant, the client is registered.
        unsafe { raw::ib_unregister_client(CLIENT.get()) };
    }
}

/// # Safety
///
/// `dev` is valid during the call. If the call succeeds, it stays valid until `remove` returns.
unsafe extern "C" fn add<C: Client>(dev: *mut raw::ib_device) -> c_int {
    from_result(|| {
        // SAFETY: The RDMA core keeps `dev` valid until `remove` has closed the use count. A client
        // that refuses the device doesn't keep it.
        let device = unsafe { Device::new(dev) }?;
        // SAFETY: `dev` is valid until the handler is unregistered, below or in `remove`.
        let handler = unsafe { EventHandler::register::<C>(device.clone()) }?;
        if let Err(error) = C::added(device) {
            // SAFETY: `handler` came from `register`, and `remove` won't be called for it.
            drop(unsafe { EventHandler::unregister(handler) });
            return Err(error);
        }
        // SAFETY: `dev` is valid, and a client may set its own data on a device from `add`.
        unsafe { raw::ib_set_client_data(dev, CLIENT.get(), handler.cast()) };
        Ok(0)
    })
}

extern "C" fn rename<C: Client>(_: *mut raw::ib_device, _: *mut c_void) {
    C::renamed();
}

/// # Safety
///
/// `data` is the client data that `add` has set, and this is the only call with it.
unsafe extern "C" fn remove<C: Client>(_: *mut raw::ib_device, data: *mut c_void) {
    // SAFETY: `add` got `data` from `EventHandler::register`, and left it registered.
    let handler = unsafe { EventHandler::unregister(data.cast()) };
    handler.device.users.close(C::removed);
}

/// A device's handler for asynchronous events. `handler` comes first, so the two share an address.
#[repr(C)]
struct EventHandler {
    handler: Opaque<raw::ib_event_handler>,
    device: Arc<Device>,
}

impl EventHandler {
    /// Registers a handler for `device`, and returns it as a leaked box.
    ///
    /// # Safety
    ///
    /// `device.dev` stays valid until `unregister` has been called.
    unsafe fn register<C: Client>(device: Arc<Device>) -> Result<*mut Self> {
        let dev = device.dev;
        let handler = Opaque::zeroed();
        let this = KBox::into_raw(KBox::new(Self { handler, device }, GFP_KERNEL)?);
        // SAFETY: `dev` is valid, and the leaked box doesn't move until it has been unregistered.
        unsafe { raw::rs_ib_register_event_handler(dev, this.cast(), Some(handle_event::<C>)) };
        Ok(this)
    }

    /// # Safety
    ///
    /// `this` came from `register`, and hasn't been unregistered yet.
    unsafe fn unregister(this: *mut Self) -> KBox<Self> {
        // SAFETY: `this` points at a registered `ib_event_handler`, its first field.
        unsafe { raw::ib_unregister_event_handler(this.cast()) };
        // SAFETY: `register` leaked this box, and unregistering has waited for running callbacks.
        unsafe { KBox::from_raw(this) }
    }
}

/// # Safety
///
/// `handler` is the first field of a registered `EventHandler`, and `event` is valid.
unsafe extern "C" fn handle_event<C: Client>(
    handler: *mut raw::ib_event_handler,
    event: *mut raw::ib_event,
) {
    // SAFETY: The `EventHandler` starts at `handler`, and isn't freed while a callback runs.
    let device = unsafe { &(*handler.cast::<EventHandler>()).device };
    // SAFETY: The RDMA core keeps `event` valid during the callback.
    match unsafe { raw::rs_ib_event_type(event) } {
        raw::IB_EVENT_DEVICE_FATAL => device.has_failed.store(true, Relaxed),
        raw::IB_EVENT_PORT_ACTIVE => device.has_failed.store(false, Relaxed),
        raw::IB_EVENT_PORT_ERR | raw::IB_EVENT_GID_CHANGE => {}
        _ => return,
    }
    C::changed();
}

/// # Safety
///
/// `dev` is valid.
unsafe fn read_limits(dev: *mut raw::ib_device) -> Limits {
    // SAFETY: `dev` is valid, and its attributes don't change after its registration.
    let attributes = unsafe { &*raw::rs_ib_device_attrs(dev) };
    // SAFETY: `dev` is valid.
    let has_fast_registration = unsafe { raw::rs_ib_has_fast_registration(dev) };
    // SAFETY: `dev` is valid.
    let mut ports = 1..=unsafe { raw::rs_ib_phys_port_cnt(dev) };
    // SAFETY: `dev` is valid, and the helper checks the port.
    let has_roce = ports.any(|port| unsafe { raw::rs_rdma_protocol_roce(dev, port) });
    let limit = |value: i64| u32::try_from(value).unwrap_or(0);
    Limits {
        work_requests: limit(attributes.max_qp_wr.into()),
        completions: limit(attributes.max_cqe.into()),
        receive_segments: limit(attributes.max_recv_sge.into()),
        region_pages: if has_fast_registration {
            limit(attributes.max_fast_reg_page_list_len.into())
        } else {
            0
        },
        page_sizes: attributes.page_size_cap,
        // SAFETY: `dev` is valid.
        largest_mapping: unsafe { raw::rs_ib_dma_max_mapping_size(dev) },
        // SAFETY: `dev` is valid.
        vectors: unsafe { raw::rs_ib_num_comp_vectors(dev) },
        // SAFETY: `dev` is valid.
        nearby_cpus: unsafe { raw::rs_ib_cpus_of_node(dev) },
        has_roce,
    }
}

/// Returns the device's present name, padded with zeros.
///
/// # Safety
///
/// `dev` is valid.
unsafe fn read_name(dev: *mut raw::ib_device) -> [u8; NAME_SIZE] {
    // SAFETY: `dev` is valid.
    let name = unsafe { raw::rs_ib_name(dev) }.cast::<[u8; NAME_SIZE]>();
    // SAFETY: `name` points at an array of this size in the device. A concurrent rename can only
    // mix two names.
    let mut name = unsafe { name.read_volatile() };
    name.iter_mut()
        .skip_while(|letter| **letter != 0)
        .for_each(|letter| *letter = 0);
    name
}

/// An RDMA device. It may outlive its `ib_device`, and its methods then fail.
///
/// # Invariants
///
/// `dev` is valid while a guard of `users` exists.
pub struct Device {
    dev: *mut raw::ib_device,
    users: Arc<UseCount>,
    /// The device has reported a fatal error, and no port has come up since.
    has_failed: Atomic<bool>,
    /// How many ports it has. Their numbers start at 1.
    pub ports: u32,
    pub limits: Limits,
    pub faults: Faults,
    /// Its driver's `rdma_driver_id`.
    pub driver: u32,
    /// The name that it was added with. Unlike `name`, this is still known after its removal.
    pub first_name: [u8; NAME_SIZE],
}

// SAFETY: An `ib_device` isn't tied to a thread.
unsafe impl Send for Device {}
// SAFETY: The RDMA core does its own locking for every call that is made through `&Device`.
unsafe impl Sync for Device {}

impl Device {
    /// # Safety
    ///
    /// `dev` is valid now, and stays so until `users` has been closed or the device is dropped.
    unsafe fn new(dev: *mut raw::ib_device) -> Result<Arc<Self>> {
        let device = Self {
            dev,
            users: UseCount::new()?,
            has_failed: Atomic::new(false),
            // SAFETY: `dev` is valid.
            ports: unsafe { raw::rs_ib_phys_port_cnt(dev) },
            // SAFETY: `dev` is valid.
            limits: unsafe { read_limits(dev) },
            faults: Faults::new(),
            // SAFETY: `dev` is valid.
            driver: unsafe { raw::rs_ib_driver_id(dev) },
            // SAFETY: `dev` is valid.
            first_name: unsafe { read_name(dev) },
        };
        Ok(Arc::new(device, GFP_KERNEL)?)
    }

    /// Returns whether the device's removal has begun.
    pub fn is_removed(&self) -> bool {
        self.users.is_closed()
    }

    /// Calls `work` with the `ib_device`, which is valid during that call. This fails once the
    /// device's removal has begun.
    pub(super) fn with_raw<R>(&self, work: impl FnOnce(*mut raw::ib_device) -> R) -> Result<R> {
        let _guard = self.users.enter()?;
        Ok(work(self.dev))
    }

    /// Returns whether memory that the device writes may need a DMA sync before the CPU sees it.
    /// The two can't then both write to one ring.
    pub fn may_need_sync(&self) -> bool {
        // SAFETY: `with_raw` keeps the device valid.
        let needs_sync = self.with_raw(|dev| unsafe { raw::rs_ib_dma_dev_need_sync(dev) });
        // The kernel learns of bounce buffers only at their first use, but their limit shows them.
        needs_sync.is_ok_and(|it| it || self.limits.largest_mapping != usize::MAX)
    }

    /// Returns the device's present name, padded with zeros.
    pub fn name(&self) -> Result<[u8; NAME_SIZE]> {
        // SAFETY: `with_raw` keeps the device valid.
        self.with_raw(|dev| unsafe { read_name(dev) })
    }
}
