// SPDX-License-Identifier: GPL-2.0

//! The DIBS layer: devices, their buffers (DMBs) and their interrupts.

mod client;
mod control;
mod dmb;

pub use client::{Client, Registration};
pub use control::{Control, Event, Listener};
pub use dmb::{Dmb, Remote, Watch};

use self::control::Mailbox;
use super::{compat::SpinLockIrq, raw, sync::use_count::UseCount};
use crate::{sys::Atomic, wire::Gid};
use core::ptr;
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// Turns a command's status into a `Result`. The hardware fails with positive codes of its own.
fn command_result(code: c_int) -> Result {
    if code != 0 {
        return Err(EIO);
    }
    Ok(())
}

/// An ISM device, or the DIBS loopback.
///
/// # Invariants
///
/// `dev` and `ops` are valid for whoever holds a guard of `users`.
#[pin_data]
pub struct Device {
    dev: *mut raw::dibs_dev,
    ops: raw::dibs_dev_ops,
    users: Arc<UseCount>,
    /// The tasklet for each DMB's interrupts, by the DMB's index. It is null if there is none.
    tasklets: KVVec<Atomic<*mut raw::tasklet_struct>>,
    #[pin]
    mailbox: SpinLockIrq<Mailbox>,
    /// The ISM driver refuses one of two registrations that pick the same free index.
    #[pin]
    registering: Mutex<()>,
    /// The ID of the fabric that the device is on, which CLC calls the CHID.
    pub fabric: u16,
    pub gid: Gid,
}

// SAFETY: DIBS operations may be called from any thread.
unsafe impl Send for Device {}
// SAFETY: Drivers allow concurrent operations, and our own fields are locked or atomic.
unsafe impl Sync for Device {}

impl Device {
    /// # Safety
    ///
    /// `dev` stays valid until the new device's use count has been closed.
    unsafe fn new(dev: *mut raw::dibs_dev) -> Result<Arc<Self>> {
        // SAFETY: A valid device has a table of operations.
        let ops = unsafe { *raw::rs_dibs_ops(dev) };
        // SAFETY: A valid device has a GID of 16 bytes.
        let gid = unsafe { *raw::rs_dibs_gid(dev).cast::<Gid>() };
        let get_fabric_id = ops.get_fabric_id.ok_or(EINVAL)?;
        let max_dmbs = ops.max_dmbs.ok_or(EINVAL)?;
        // SAFETY: `dev` is valid, and the operation is its own.
        let fabric = unsafe { get_fabric_id(dev) };
        // SAFETY: The operation takes no arguments, and its driver is loaded while `dev` is valid.
        let dmbs = unsafe { max_dmbs() };
        let mut tasklets = KVVec::with_capacity(usize::try_from(dmbs)?, GFP_KERNEL)?;
        for _ in 0..dmbs {
            tasklets.push(Atomic::new(ptr::null_mut()), GFP_KERNEL)?;
        }
        let users = UseCount::new()?;
        let device = pin_init!(Self {
            dev,
            ops,
            users,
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
        let _guard = self.users.enter()?;
        Ok(work(self.dev))
    }

    pub fn is_removed(&self) -> bool {
        self.users.is_closed()
    }

    /// Ends the device's use ahead of its removal: `evict` must lead to every `Dmb`, `Remote`
    /// and `Control` being dropped, which this waits for.
    pub fn retire(&self, evict: impl FnOnce()) {
        self.users.close(evict);
    }

    /// Whether `peer` is on the fabric, and in `vlan` unless that is 0.
    pub fn reaches(&self, peer: &Gid, vlan: u16) -> bool {
        let Some(query) = self.ops.query_remote_gid else {
            return false;
        };
        let peer = raw::uuid_t { b: *peer };
        let tagged = vlan != 0;
        // SAFETY: `with_raw` keeps the device valid during the closure.
        self.with_raw(|dev| unsafe { query(dev, &peer, tagged.into(), vlan.into()) }) == Ok(0)
    }
}
