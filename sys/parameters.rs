// SPDX-License-Identifier: GPL-2.0

//! The module's parameters, which `parameters.c` defines.

extern "C" {
    static rs_local_device: bool;
    static rs_own_option: bool;
}

/// Whether two sockets of this host use the local device, and not the DIBS loopback.
pub fn local_device() -> bool {
    // SAFETY: The parameter is read-only, so it was last written before the module's code ran.
    unsafe { rs_local_device }
}

/// Whether the module writes and reads TCP's SMC option itself, even if the kernel could.
#[inline]
pub(super) fn own_option() -> bool {
    // SAFETY: The parameter is read-only, so it was last written before the module's code ran.
    unsafe { rs_own_option }
}
