// SPDX-License-Identifier: GPL-2.0

//! Keeps another module from loading, before any of its code has run.

use super::{might_sleep, until_nul};
use kernel::{bindings, error::to_result, prelude::*, types::Opaque};

/// A module that must not load.
pub trait Banned {
    const NAME: &'static [u8];

    /// Returns the error that an attempt to load fails with. It is called for each attempt.
    fn refuse() -> Error;
}

/// Keeps a [`Banned`] module out for as long as it exists. Dropping it sleeps.
///
/// # Invariants
///
/// The block is on the chain of module notifiers.
pub struct ModuleBan(KBox<Opaque<bindings::notifier_block>>);

// SAFETY: Only the notifier chain touches the block, under its lock.
unsafe impl Send for ModuleBan {}
// SAFETY: A shared reference gives no access to the block.
unsafe impl Sync for ModuleBan {}

impl ModuleBan {
    pub fn new<B: Banned>() -> Result<Self> {
        let block = bindings::notifier_block {
            notifier_call: Some(notify::<B>),
            next: core::ptr::null_mut(),
            // The earlier this notifier runs, the less the other notifiers have to undo.
            priority: c_int::MAX,
        };
        let block = KBox::new(Opaque::new(block), GFP_KERNEL)?;
        // SAFETY: The block stays where it is until `drop` has unregistered it.
        to_result(unsafe { bindings::register_module_notifier(block.get()) })?;
        Ok(Self(block))
    }
}

impl Drop for ModuleBan {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: The block is registered, by the invariant. This waits for running calls.
        unsafe { bindings::unregister_module_notifier(self.0.get()) };
    }
}

/// # Safety
///
/// `module` points at the module that is entering `state`.
unsafe extern "C" fn notify<B: Banned>(
    _: *mut bindings::notifier_block,
    state: c_ulong,
    module: *mut c_void,
) -> c_int {
    // SAFETY: The module outlives its notifiers' calls, and its name never changes.
    let name = unsafe { (*module.cast::<bindings::module>()).name };
    let is_coming = u32::try_from(state) == Ok(bindings::module_state_MODULE_STATE_COMING);
    if !is_coming || until_nul(&name) != B::NAME {
        return bindings::NOTIFY_DONE as c_int;
    }
    // This is how `notifier_to_errno` expects an error.
    let code = (bindings::NOTIFY_OK as c_int).saturating_sub(B::refuse().to_errno());
    bindings::NOTIFY_STOP_MASK as c_int | code
}
