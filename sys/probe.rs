// SPDX-License-Identifier: GPL-2.0

//! Kprobes at the entry of kernel functions, and the task marks and port lists that adoption uses.

mod mark;
mod port_list;

pub use mark::{runs_set_id, Mark};
pub use port_list::PortList;

use super::{errno::EOPNOTSUPP, might_sleep, raw};
use core::ptr::NonNull;
use kernel::{error::to_result, prelude::*};

/// What runs at the entry of one function.
pub(super) trait Handler {
    /// The name of the kernel function.
    const FUNCTION: &'static CStr;

    /// Called at the function's entry. Interrupts may be off, so it must neither sleep nor enable
    /// bottom halves.
    ///
    /// # Safety
    ///
    /// `arguments` are the first three of a call of `FUNCTION`, which has yet to run.
    unsafe fn entered(arguments: [usize; 3]);
}

/// A registered kprobe. Dropping it sleeps.
///
/// # Invariants
///
/// It owns the allocation, and the probe is registered.
pub(super) struct Probe(NonNull<raw::kprobe>);

// SAFETY: Any thread may unregister and free a probe.
unsafe impl Send for Probe {}
// SAFETY: A shared reference gives no access to it.
unsafe impl Sync for Probe {}

impl Probe {
    /// Registers the probe. Fails with `EOPNOTSUPP` if the kernel has no kprobes, or has that
    /// function only inline. Sleeps.
    pub(super) fn new<H: Handler>() -> Result<Self> {
        might_sleep();
        // SAFETY: The name is static, and the handler suits that function.
        let probe = unsafe { raw::rs_probe_alloc(H::FUNCTION.as_char_ptr(), Some(entered::<H>)) };
        let probe = NonNull::new(probe).ok_or(ENOMEM)?;
        // SAFETY: The probe is filled in, and stays allocated until it is unregistered.
        if let Err(error) = to_result(unsafe { raw::rs_register_kprobe(probe.as_ptr()) }) {
            // SAFETY: The probe isn't registered, and nothing else refers to it.
            unsafe { raw::rs_probe_free(probe.as_ptr()) };
            return Err(if error == ENOENT { EOPNOTSUPP } else { error });
        }
        Ok(Self(probe))
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: By the invariant the probe is registered.
        unsafe { raw::rs_unregister_kprobe(self.0.as_ptr()) };
        // SAFETY: The allocation is ours, and unregistering has waited for running handlers.
        unsafe { raw::rs_probe_free(self.0.as_ptr()) };
    }
}

/// # Safety
///
/// `regs` are those at the entry of `H::FUNCTION`.
unsafe extern "C" fn entered<H: Handler>(_: *mut raw::kprobe, regs: *mut raw::pt_regs) -> c_int {
    let mut arguments = [0; 3];
    // SAFETY: The first three arguments are in registers, whether the function has them or not.
    unsafe { raw::rs_regs_get_kernel_arguments(regs, arguments.as_mut_ptr()) };
    // SAFETY: The arguments were read at that function's entry.
    unsafe { H::entered(arguments) };
    0
}
