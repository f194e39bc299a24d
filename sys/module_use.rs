// SPDX-License-Identifier: GPL-2.0

//! A reference to the module, for work that goes on after its socket has been closed.

use super::raw;

/// A reference to the module. While one exists, `rmmod` is refused.
///
/// Drop it only in a work item, or in a call that unloading waits for.
pub struct ModuleUse(());

impl ModuleUse {
    /// Takes a reference, or returns `None` if the module is being unloaded already.
    pub fn take() -> Option<Self> {
        // SAFETY: The module is loaded while its code runs.
        unsafe { raw::rs_try_module_get() }.then(|| Self(()))
    }
}

impl Drop for ModuleUse {
    fn drop(&mut self) {
        // SAFETY: `take` raised the count.
        unsafe { raw::rs_module_put() };
    }
}
