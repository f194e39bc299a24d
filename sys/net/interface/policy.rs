// SPDX-License-Identifier: GPL-2.0

//! Notifications of changes to IPsec policies.

use crate::sys::{self, raw, Atomic};
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Release},
};

static IS_WATCHING: Atomic<bool> = Atomic::new(false);

/// Receives the notifications.
pub trait PolicyEvents {
    /// Called when a policy has been added, removed or changed, in any namespace. Must not sleep.
    fn policies_changed();
}

/// A registration for the notifications. Dropping it sleeps.
///
/// # Invariants
///
/// The helpers' one key manager is registered.
pub struct PolicyWatch(());

impl PolicyWatch {
    /// Starts notifying `E`. Fails with `EBUSY` while another watch exists.
    pub fn new<E: PolicyEvents>() -> Result<Self> {
        extern "C" fn changed<E: PolicyEvents>() {
            E::policies_changed();
        }
        if IS_WATCHING.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        // SAFETY: The flag was clear, so the key manager is not registered.
        unsafe { raw::rs_watch_policies(Some(changed::<E>)) };
        Ok(Self(()))
    }
}

impl Drop for PolicyWatch {
    fn drop(&mut self) {
        sys::might_sleep();
        // SAFETY: By the invariant the key manager is registered.
        unsafe { raw::rs_unwatch_policies() };
        IS_WATCHING.store(false, Release);
    }
}
