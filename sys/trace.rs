// SPDX-License-Identifier: GPL-2.0

//! The tracepoints in `events/smc`. One that is off costs a no-op.
//!
//! `declare_trace!` can't declare them. It looks for a tracepoint in `kernel::bindings`, which has
//! only those of the kernel's own tree.

use super::{net::Sock, padded, raw, DeviceName};
use kernel::prelude::*;

/// The C module's number for a link that is being set up.
pub const LINK_ACTIVATING: u32 = 2;
/// The C module's number for a link that carries data.
pub const LINK_ACTIVE: u32 = 3;

/// A helper that emits `smc_tx_sendmsg` or `smc_rx_recvmsg`.
type Transfer = unsafe extern "C" fn(u64, u64, usize, *const c_char);

/// Emits `smc_switch_to_fallback`.
pub fn fallback(sock: &Sock, reason: u32) {
    // SAFETY: The helper only tests a static key.
    if unsafe { raw::rs_trace_smc_switch_to_fallback_enabled() } {
        // SAFETY: The event records only integers, and works in any context.
        unsafe { raw::rs_trace_smc_switch_to_fallback(sock.cookie(), sock.namespace(), reason) };
    }
}

#[cold]
#[inline(never)]
fn transfer(event: Transfer, sock: &Sock, len: usize, device: impl FnOnce() -> Option<DeviceName>) {
    let name: DeviceName = padded(&device().unwrap_or([0; 64]));
    // SAFETY: `padded` ends the name with a NUL, and the event copies it during the call.
    unsafe { event(sock.cookie(), sock.namespace(), len, name.as_ptr()) };
}

/// Emits `smc_tx_sendmsg`. `device` is called only if the event is on.
#[inline(always)]
pub fn sent(sock: &Sock, len: usize, device: impl FnOnce() -> Option<DeviceName>) {
    // SAFETY: The helper only tests a static key.
    if unsafe { raw::rs_trace_smc_tx_sendmsg_enabled() } {
        transfer(raw::rs_trace_smc_tx_sendmsg, sock, len, device);
    }
}

/// Emits `smc_rx_recvmsg`. `device` is called only if the event is on.
#[inline(always)]
pub fn received(sock: &Sock, len: usize, device: impl FnOnce() -> Option<DeviceName>) {
    // SAFETY: The helper only tests a static key.
    if unsafe { raw::rs_trace_smc_rx_recvmsg_enabled() } {
        transfer(raw::rs_trace_smc_rx_recvmsg, sock, len, device);
    }
}

/// Emits `smcr_link_down`, for a link that was active.
pub fn link_down(group: u32, link: u8, namespace: u64, device: &DeviceName) {
    let name: DeviceName = padded(device);
    let state = LINK_ACTIVE as c_int;
    // SAFETY: `padded` ends the name with a NUL, and the event copies it during the call.
    unsafe { raw::rs_trace_smcr_link_down(link, group, namespace, state, name.as_ptr()) };
}
