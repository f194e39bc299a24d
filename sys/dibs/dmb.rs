// SPDX-License-Identifier: GPL-2.0

//! Direct memory buffers (DMBs): our own, which a peer writes, and the peer's, which we write.

use super::{client::CLIENT, command_result, Device};
use crate::{
    sys::{
        errno::EOPNOTSUPP,
        memory::{self, Counted},
        might_sleep, raw,
        sync::{
            tasklet::{Drain, Tasklet},
            use_count::UseGuard,
        },
        Atomic, Pages,
    },
    wire::Gid,
};
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{atomic::Release, Arc},
};
use pin_init::zeroed;

impl Device {
    /// Makes a zeroed buffer that only `peer` may write, and only from `vlan` unless that is 0.
    /// It sleeps.
    pub fn register(self: &Arc<Self>, peer: &Gid, vlan: u16, len: u32) -> Result<(Dmb, Pages)> {
        might_sleep();
        let guard = self.users.enter()?;
        let register = self.ops.register_dmb.ok_or(EOPNOTSUPP)?;
        let mut dmb = raw::dibs_dmb {
            rgid: raw::uuid_t { b: *peer },
            dmb_len: len,
            vlan_valid: (vlan != 0).into(),
            vlan_id: vlan.into(),
            ..zeroed()
        };
        // Only the loopback can attach buffers, and it needs no lock.
        let is_ism = self.ops.attach_dmb.is_none();
        let lock = is_ism.then(|| self.registering.lock());
        let errno = memory::without_stalling(|| {
            // SAFETY: `guard` keeps the device valid, and the client is registered.
            unsafe { register(self.dev, &mut dmb, CLIENT.get()) }
        });
        drop(lock);
        if errno == ENOSPC.to_errno() {
            return Err(ENOSPC);
        }
        if errno != 0 {
            return Err(ENOMEM);
        }
        let registered = Dmb {
            device: self.clone(),
            dmb,
            _counted: Counted::new(len),
            _guard: guard,
        };
        // SAFETY: The driver has allocated `len` zeroed bytes, which live while they are
        // registered.
        let pages = unsafe { Pages::share(dmb.cpu_addr, len) }?;
        Ok((registered, pages))
    }

    /// Opens the peer's buffer, and attaches it if the device can map it.
    pub fn remote(self: &Arc<Self>, token: u64, element: u8) -> Result<Remote> {
        let mut remote = Remote {
            _guard: self.users.enter()?,
            device: self.clone(),
            token,
            element,
            mapping: None,
            attached: false,
        };
        let can_map = self.ops.support_mmapped_rdmb;
        // SAFETY: The guard in `remote` keeps the device valid.
        if can_map.is_some_and(|can_map| unsafe { can_map(self.dev) } != 0) {
            remote.attach()?;
        }
        Ok(remote)
    }
}

/// The registration of one of our buffers. Dropping it sleeps.
pub struct Dmb {
    device: Arc<Device>,
    dmb: raw::dibs_dmb,
    _counted: Counted,
    _guard: UseGuard,
}

// SAFETY: The pointer in `dmb` is only handed back to the driver.
unsafe impl Send for Dmb {}
// SAFETY: Through `&self`, only integers of `dmb` are read.
unsafe impl Sync for Dmb {}

impl Dmb {
    /// Returns the token by which the peer names the buffer.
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
        might_sleep();
        if let Some(unregister) = self.device.ops.unregister_dmb {
            // SAFETY: Our guard keeps the device valid, and `dmb` is as the driver filled it in.
            unsafe { unregister(self.device.dev, &mut self.dmb) };
        }
    }
}

/// The tasklet that a buffer's interrupts schedule. Dropping it sleeps.
pub struct Watch {
    _tasklet: Tasklet,
    dmb: Arc<Dmb>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(slot) = self.dmb.slot() {
            slot.store(ptr::null_mut(), Release);
        }
        // SAFETY: The buffer's guard keeps the device valid.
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
    _guard: UseGuard,
}

impl Remote {
    fn attach(&mut self) -> Result {
        let attach = self.device.ops.attach_dmb.ok_or(EOPNOTSUPP)?;
        let mut dmb = raw::dibs_dmb {
            dmb_tok: self.token,
            ..zeroed()
        };
        // SAFETY: Our guard keeps the device valid, and the driver checks the token.
        to_result(unsafe { attach(self.device.dev, &mut dmb) })?;
        self.attached = true;
        // SAFETY: The driver has described the buffer, which lives while it is attached.
        self.mapping = unsafe { Pages::share(dmb.cpu_addr, dmb.dmb_len) }.ok();
        Ok(())
    }

    pub fn token(&self) -> u64 {
        self.token
    }

    /// Returns the buffer's memory, if the device has mapped it.
    pub fn mapping(&self) -> Option<&Pages> {
        self.mapping.as_ref()
    }

    /// Has the device copy `len` bytes of `source` to `offset`, without an interrupt.
    pub fn write(&self, offset: u32, source: &Pages, source_offset: u32, len: u32) -> Result {
        let data = source.at(source_offset, len)?;
        // SAFETY: `at` checked the range.
        unsafe { self.move_data(offset, data, len, false) }
    }

    /// Writes whole words, then interrupts the peer.
    pub fn signal(&self, offset: u32, words: &[u64]) -> Result {
        let len = u32::try_from(size_of_val(words))?;
        // SAFETY: `len` is the size of the slice.
        unsafe { self.move_data(offset, words.as_ptr().cast(), len, true) }
    }

    /// # Safety
    ///
    /// `data` is valid for reading `len` bytes.
    unsafe fn move_data(&self, offset: u32, data: *const u8, len: u32, signal: bool) -> Result {
        let (dev, token, element) = (self.device.dev, self.token, self.element.into());
        let data = data.cast_mut().cast();
        let move_data = self.device.ops.move_data.ok_or(EOPNOTSUPP)?;
        // SAFETY: Our guard keeps the device valid. The driver only reads `data`, and checks the
        // target.
        command_result(unsafe { move_data(dev, token, element, signal, offset, data, len) })
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if let Some(detach) = self.device.ops.detach_dmb.filter(|_| self.attached) {
            // SAFETY: Our guard keeps the device valid, and the token is attached.
            unsafe { detach(self.device.dev, self.token) };
        }
    }
}
