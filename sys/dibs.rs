// SPDX-License-Identifier: GPL-2.0

//! The DIBS layer: devices, their buffers (DMBs) and their interrupts.

mod control;

pub use control::{Control, Event, Listener};

use self::control::Mailbox;
use super::{
    blank,
    compat::SpinLockIrq,
    errno::EOPNOTSUPP,
    gate::{Gate, Pass},
    memory::{self, Counted},
    raw,
    tasklet::{Drain, Tasklet},
    Pages,
};
use crate::wire::Gid;
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        new_mutex, Arc, ArcBorrow, Mutex,
    },
    types::Opaque,
};

pub trait Client {
    fn added(device: Arc<Device>);

    /// Must lead to every `Dmb`, `Remote` and `Control` of the device being dropped.
    fn removed(device: &Arc<Device>);
}

struct Statics {
    client: Opaque<raw::dibs_client>,
    ops: Opaque<raw::dibs_client_ops>,
}

// SAFETY: Written only by `Registration::new`, before the DIBS layer can read them.
unsafe impl Sync for Statics {}

static STATICS: Statics = Statics {
    client: Opaque::zeroed(),
    ops: Opaque::zeroed(),
};

/// Dropping it sleeps, and must come after every `Dmb` is gone.
pub struct Registration(());

impl Registration {
    /// Called once, when the module loads.
    pub fn new<C: Client>() -> Result<Self> {
        // SAFETY: The statics are unused so far, and outlast the registration.
        unsafe {
            STATICS.ops.get().write(raw::dibs_client_ops {
                add_dev: Some(add::<C>),
                del_dev: Some(remove::<C>),
                handle_irq: Some(interrupt),
                handle_event: Some(event),
            });
            let name = c"smc_rs".as_char_ptr();
            STATICS.client.get().write(raw::dibs_client {
                name,
                ops: STATICS.ops.get(),
                id: 0,
            });
            to_result(raw::dibs_register_client(STATICS.client.get()))?;
        }
        Ok(Self(()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: The client is registered.
        unsafe { raw::dibs_unregister_client(STATICS.client.get()) };
    }
}

/// # Safety
///
/// `dev` is valid until `remove` returns.
unsafe extern "C" fn add<C: Client>(dev: *mut raw::dibs_dev) {
    // SAFETY: The caller's promise.
    let device = unsafe { Device::new(dev) }.ok();
    let reference = device.clone().map_or(ptr::null(), Arc::into_raw);
    // SAFETY: The device's private pointer for our client is ours to set.
    unsafe { raw::rs_dibs_set_priv(dev, STATICS.client.get(), reference.cast_mut().cast()) };
    if let Some(device) = device {
        C::added(device);
    }
}

/// # Safety
///
/// `add` was called for `dev`, and its handlers have stopped.
unsafe extern "C" fn remove<C: Client>(dev: *mut raw::dibs_dev) {
    // SAFETY: The private pointer is null, or the reference that `add` left there.
    let device = unsafe {
        let reference = raw::rs_dibs_get_priv(dev, STATICS.client.get());
        (!reference.is_null()).then(|| Arc::from_raw(reference.cast::<Device>()))
    };
    if let Some(device) = device {
        device.gate.close(|| C::removed(&device));
    }
}

/// # Safety
///
/// Called between `add` and `remove`, under the device's lock.
unsafe extern "C" fn interrupt(dev: *mut raw::dibs_dev, index: c_uint, _elements: u16) {
    // SAFETY: The private pointer is null or a live `Device`. A published tasklet is alive, since
    // `Watch::drop` takes the device's lock between unpublishing and freeing it.
    unsafe {
        let device = raw::rs_dibs_get_priv(dev, STATICS.client.get()).cast::<Device>();
        if device.is_null() {
            return;
        }
        let device = ArcBorrow::from_raw(device);
        let tasklet = device
            .tasklets
            .get(index as usize)
            .map(|slot| slot.load(Acquire));
        if let Some(tasklet) = tasklet.filter(|tasklet| !tasklet.is_null()) {
            raw::rs_tasklet_schedule(tasklet);
        }
    }
}

/// # Safety
///
/// Called between `add` and `remove`, with an event that is valid for reading.
unsafe extern "C" fn event(dev: *mut raw::dibs_dev, event: *const raw::dibs_event) {
    // SAFETY: The caller's promise, and the private pointer is null or a live `Device`.
    let (device, event) = unsafe {
        let device = raw::rs_dibs_get_priv(dev, STATICS.client.get());
        (device.cast::<Device>().as_ref(), &*event)
    };
    if let Some(device) = device {
        device.mailbox.lock().post(event);
    }
}

/// The hardware's commands fail with positive codes of their own.
fn outcome(code: c_int) -> Result {
    (code == 0).then_some(()).ok_or(EIO)
}

/// # Invariants
///
/// `dev` and `ops` are valid for whoever holds a pass of `gate`.
#[pin_data]
pub struct Device {
    dev: *mut raw::dibs_dev,
    ops: raw::dibs_dev_ops,
    gate: Arc<Gate>,
    /// By DMB index.
    tasklets: KVVec<Atomic<*mut raw::tasklet_struct>>,
    #[pin]
    mailbox: SpinLockIrq<Mailbox>,
    /// The ISM driver refuses one of two registrations that pick the same free index.
    #[pin]
    registering: Mutex<()>,
    pub fabric: u16,
    pub gid: Gid,
}

// SAFETY: DIBS operations may be called from any thread.
unsafe impl Send for Device {}
// SAFETY: As above.
unsafe impl Sync for Device {}

impl Device {
    /// # Safety
    ///
    /// `dev` stays valid until the new device's gate has been closed.
    unsafe fn new(dev: *mut raw::dibs_dev) -> Result<Arc<Self>> {
        // SAFETY: `dev` is valid, and so are its operations and its 16-byte GID.
        let (ops, gid, fabric, dmbs) = unsafe {
            let ops = raw::rs_dibs_ops(dev).read();
            let gid = raw::rs_dibs_gid(dev).cast::<Gid>().read();
            (
                ops,
                gid,
                ops.get_fabric_id.ok_or(EINVAL)?(dev),
                ops.max_dmbs.ok_or(EINVAL)?(),
            )
        };
        let mut tasklets = KVVec::with_capacity(usize::try_from(dmbs)?, GFP_KERNEL)?;
        for _ in 0..dmbs {
            tasklets.push(Atomic::new(ptr::null_mut()), GFP_KERNEL)?;
        }
        let gate = Gate::new()?;
        let device = pin_init!(Self {
            dev,
            ops,
            gate,
            tasklets,
            mailbox <- SpinLockIrq::new(Mailbox::default(), c"mailbox", kernel::static_lock_class!()),
            registering <- new_mutex!(()),
            fabric,
            gid,
        });
        Arc::pin_init(device, GFP_KERNEL)
    }

    /// Runs `work` while the device is valid.
    pub(super) fn with_raw<R>(&self, work: impl FnOnce(*mut raw::dibs_dev) -> R) -> Result<R> {
        let _pass = self.gate.enter()?;
        Ok(work(self.dev))
    }

    pub fn is_removed(&self) -> bool {
        self.gate.is_closed()
    }

    /// Ends the device's use ahead of its removal: `evict` must lead to every `Dmb`, `Remote`
    /// and `Control` being dropped, which this waits for.
    pub fn retire(&self, evict: impl FnOnce()) {
        self.gate.close(evict);
    }

    /// Whether `peer` is on the fabric, and in `vlan` unless that is 0.
    pub fn reaches(&self, peer: &Gid, vlan: u16) -> bool {
        let Some(query) = self.ops.query_remote_gid else {
            return false;
        };
        let (peer, tagged) = (raw::uuid_t { b: *peer }, vlan != 0);
        // SAFETY: The device is valid meanwhile.
        self.with_raw(|dev| unsafe { query(dev, &peer, tagged.into(), vlan.into()) }) == Ok(0)
    }

    /// A zeroed buffer that only `peer` may write, and only from `vlan` unless that is 0.
    pub fn register(self: &Arc<Self>, peer: &Gid, vlan: u16, len: u32) -> Result<(Dmb, Pages)> {
        let pass = self.gate.enter()?;
        let register = self.ops.register_dmb.ok_or(EOPNOTSUPP)?;
        // SAFETY: A `dibs_dmb` is integers and a pointer.
        let mut dmb: raw::dibs_dmb = unsafe { blank() };
        (dmb.rgid.b, dmb.dmb_len) = (*peer, len);
        (dmb.vlan_valid, dmb.vlan_id) = ((vlan != 0).into(), vlan.into());
        // SAFETY: The pass keeps the device valid, and the client is registered.
        let ask = || unsafe { register(self.dev, &mut dmb, STATICS.client.get()) };
        let turn = self
            .ops
            .attach_dmb
            .is_none()
            .then(|| self.registering.lock());
        let errno = memory::without_stalling(ask);
        drop(turn);
        if errno != 0 {
            return Err(if errno == ENOSPC.to_errno() {
                ENOSPC
            } else {
                ENOMEM
            });
        }
        let registered = Dmb {
            device: self.clone(),
            dmb,
            _counted: Counted::new(len),
            _pass: pass,
        };
        // SAFETY: The buffer is alive while it is registered.
        Ok((registered, unsafe { Pages::share(dmb.cpu_addr, len) }?))
    }

    /// The peer's buffer, which is attached if the device can map it.
    pub fn remote(self: &Arc<Self>, token: u64, element: u8) -> Result<Remote> {
        let pass = self.gate.enter()?;
        let mut remote = Remote {
            device: self.clone(),
            token,
            element,
            mapping: None,
            attached: false,
            _pass: pass,
        };
        // SAFETY: The pass keeps the device valid, and an attached buffer is alive.
        unsafe {
            if self
                .ops
                .support_mmapped_rdmb
                .is_some_and(|maps| maps(self.dev) != 0)
            {
                let mut dmb = raw::dibs_dmb {
                    dmb_tok: token,
                    ..blank()
                };
                to_result(self.ops.attach_dmb.ok_or(EOPNOTSUPP)?(self.dev, &mut dmb))?;
                remote.attached = true;
                remote.mapping = Pages::share(dmb.cpu_addr, dmb.dmb_len).ok();
            }
        }
        Ok(remote)
    }
}

/// A buffer's registration. Dropping it sleeps.
pub struct Dmb {
    device: Arc<Device>,
    dmb: raw::dibs_dmb,
    _counted: Counted,
    _pass: Pass,
}

// SAFETY: The pointer in `dmb` is only handed back to the driver.
unsafe impl Send for Dmb {}
// SAFETY: As above.
unsafe impl Sync for Dmb {}

impl Dmb {
    pub fn token(&self) -> u64 {
        self.dmb.dmb_tok
    }

    fn slot(&self) -> Option<&Atomic<*mut raw::tasklet_struct>> {
        self.device.tasklets.get(self.dmb.idx as usize)
    }

    /// Lets `owner` drain the buffer whenever the peer signals.
    pub fn watch<T: Drain>(self: &Arc<Self>, owner: Arc<T>) -> Result<Watch> {
        let tasklet = Tasklet::new(owner)?;
        self.slot().ok_or(EINVAL)?.store(tasklet.as_raw(), Release);
        Ok(Watch {
            _tasklet: tasklet,
            dmb: self.clone(),
        })
    }
}

impl Drop for Dmb {
    fn drop(&mut self) {
        if let Some(unregister) = self.device.ops.unregister_dmb {
            // SAFETY: The pass keeps the device valid, and `dmb` is as the driver filled it in.
            unsafe { unregister(self.device.dev, &mut self.dmb) };
        }
    }
}

/// Dropping it sleeps.
pub struct Watch {
    _tasklet: Tasklet,
    dmb: Arc<Dmb>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(slot) = self.dmb.slot() {
            slot.store(ptr::null_mut(), Release);
        }
        // SAFETY: The buffer's pass keeps the device valid.
        unsafe { raw::rs_dibs_wait_for_handlers(self.dmb.device.dev) };
    }
}

/// A peer's buffer. Write to it with bottom halves off and interrupts on, as the loopback needs.
pub struct Remote {
    device: Arc<Device>,
    token: u64,
    element: u8,
    attached: bool,
    mapping: Option<Pages>,
    _pass: Pass,
}

impl Remote {
    pub fn token(&self) -> u64 {
        self.token
    }

    pub fn mapping(&self) -> Option<&Pages> {
        self.mapping.as_ref()
    }

    pub fn write(&self, offset: u32, source: &Pages, source_offset: u32, len: u32) -> Result {
        // SAFETY: `at` checked the range.
        unsafe { self.move_data(offset, source.at(source_offset, len)?, len, false) }
    }

    /// Writes whole words, then interrupts the peer.
    pub fn signal(&self, offset: u32, words: &[u64]) -> Result {
        // SAFETY: The length is that of the slice.
        unsafe {
            self.move_data(
                offset,
                words.as_ptr().cast(),
                u32::try_from(size_of_val(words))?,
                true,
            )
        }
    }

    /// # Safety
    ///
    /// `data` is valid for reading `len` bytes.
    unsafe fn move_data(&self, offset: u32, data: *const u8, len: u32, signal: bool) -> Result {
        let (device, data) = (&self.device, data.cast_mut().cast());
        let move_data = device.ops.move_data.ok_or(EOPNOTSUPP)?;
        // SAFETY: The pass keeps the device valid. It only reads `data`, and checks the target.
        outcome(unsafe {
            move_data(
                device.dev,
                self.token,
                self.element.into(),
                signal,
                offset,
                data,
                len,
            )
        })
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if let Some(detach) = self.device.ops.detach_dmb.filter(|_| self.attached) {
            // SAFETY: The pass keeps the device valid, and the token is attached.
            unsafe { detach(self.device.dev, self.token) };
        }
    }
}
