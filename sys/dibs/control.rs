// SPDX-License-Identifier: GPL-2.0

//! What a DIBS device does besides buffers: VLANs, and events to and from other devices.

use super::{command_result, Device};
use crate::{
    sys::{errno::EOPNOTSUPP, raw, sync::use_count::UseGuard},
    wire::Gid,
};
use kernel::{alloc::flags::__GFP_NOWARN, prelude::*, sync::Arc};

/// Bounds the memory that a peer's signals can take.
const MAX_WAITING_EVENTS: usize = 4096;

/// An event that a device reports.
pub enum Event {
    /// This device of the fabric is disabled or in error. The GID is zero if none was named.
    Failed(Gid),
    /// Another device's client has called `signal`.
    Signal { from: Gid, code: u32, info: u64 },
}

/// The receiver of a device's events.
pub trait Listener: Send + Sync {
    /// Says that an event is waiting. It is called in hard interrupt context.
    fn wake(self: Arc<Self>);
}

/// Carries events from hard interrupts to the listener.
#[derive(Default)]
pub(super) struct Mailbox {
    events: KVec<Event>,
    listener: Option<Arc<dyn Listener>>,
}

impl Mailbox {
    /// Queues an event. One that finds no room is lost, and failed writes or TCP report the fault.
    pub(super) fn post(&mut self, event: &raw::dibs_event) {
        let event = match event.type_ {
            raw::RS_DIBS_DEV_EVENT => Event::Failed(event.gid.b),
            raw::RS_DIBS_SW_EVENT => Event::Signal {
                from: event.gid.b,
                code: event.subtype,
                info: event.data,
            },
            // Every close causes a buffer event, which tells us nothing new.
            _ => return,
        };
        let Some(listener) = &self.listener else {
            return;
        };
        if self.events.len() < MAX_WAITING_EVENTS
            && self.events.push(event, GFP_ATOMIC | __GFP_NOWARN).is_ok()
        {
            listener.clone().wake();
        }
    }
}

/// A handle for a device's VLANs and events.
///
/// It works during the device's removal too, which waits for it to be dropped.
pub struct Control {
    device: Arc<Device>,
    _guard: UseGuard,
}

impl Control {
    /// Makes a handle. Events go to the latest listener, until a `Control` of the device is
    /// dropped.
    pub fn new(device: &Arc<Device>, listener: Arc<dyn Listener>) -> Result<Self> {
        let guard = device.users.enter()?;
        device.mailbox.lock().listener = Some(listener);
        Ok(Self {
            device: device.clone(),
            _guard: guard,
        })
    }

    /// Returns the events that have arrived since the last call, the oldest first.
    pub fn take_events(&self) -> KVec<Event> {
        core::mem::take(&mut self.device.mailbox.lock().events)
    }

    pub fn join_vlan(&self, vlan: u16) -> Result {
        let Device { dev, ops, .. } = &*self.device;
        // SAFETY: Our guard keeps the device valid.
        command_result(unsafe { ops.add_vlan_id.ok_or(EOPNOTSUPP)?(*dev, vlan.into()) })
    }

    pub fn leave_vlan(&self, vlan: u16) -> Result {
        let Device { dev, ops, .. } = &*self.device;
        // SAFETY: Our guard keeps the device valid.
        command_result(unsafe { ops.del_vlan_id.ok_or(EOPNOTSUPP)?(*dev, vlan.into()) })
    }

    /// Interrupts the device `to` with an `Event::Signal`.
    pub fn signal(&self, to: &Gid, code: u32, info: u64) -> Result {
        let Device { dev, ops, .. } = &*self.device;
        let to = raw::uuid_t { b: *to };
        // SAFETY: Our guard keeps the device valid.
        command_result(unsafe { ops.signal_event.ok_or(EOPNOTSUPP)?(*dev, &to, 1, code, info) })
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let mailbox = core::mem::take(&mut *self.device.mailbox.lock());
        drop(mailbox);
    }
}
