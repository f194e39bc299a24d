// SPDX-License-Identifier: GPL-2.0

//! Our own SMC option at the end that listens.
//!
//! TCP makes a request and sends its SYN-ACK in one call, so the listener's wish waits in a per-CPU
//! word meanwhile. The first SYN-ACK to reach the hook settles the request, for its retransmissions
//! and its child. A SYN cookie has no request, and so no option.
//!
//! The request's `smc_ok` can't hold the result: without `CONFIG_SMC` it starts out as whatever was
//! in that memory. Its transmit queue always starts out unset, TCP never sets it, and a number that
//! no device has is ignored. So two such numbers hold the result.

use super::segment::{self, Segment};
use crate::{
    clc::tcp_option::Presence,
    sys::{net::registration::tables, raw},
};

const AGREED: u16 = 0xfffe;
const REFUSED: u16 = 0xfffd;

/// Runs TCP's `conn_request`, whose SYN-ACK gets the option if the SYN has it and `accepts` agrees.
///
/// # Safety
///
/// `syn` is the segment that `conn_request` was given, and bottom halves are off.
pub(in crate::sys::net) unsafe fn answer_syn<R>(
    syn: *const raw::sk_buff,
    accepts: impl FnOnce() -> bool,
    conn_request: impl FnOnce() -> R,
) -> R {
    // SAFETY: TCP has checked the segment's header.
    if !super::is_ours() || unsafe { segment::presence(syn) } != Presence::Present || !accepts() {
        return conn_request();
    }
    // SAFETY: Reads the same header. With bottom halves off, the task stays on this CPU.
    unsafe { raw::rs_wish_smc_for(syn) };
    let result = conn_request();
    // SAFETY: Stores one per-CPU word.
    unsafe { raw::rs_end_smc_wish() };
    result
}

/// Returns whether the packet may pass. One that lacks the option which an earlier one had must
/// not, or the two ends would disagree.
///
/// # Safety
///
/// `skb` is at `LOCAL_OUT`, and belongs to `request`.
pub(super) unsafe fn write_syn_ack(
    skb: *mut raw::sk_buff,
    request: *mut raw::request_sock,
) -> bool {
    // SAFETY: A request that owns a packet holds its listener, which is a TCP or MPTCP subflow sock.
    let ops = unsafe { raw::rs_tcp_family_ops(raw::rs_request_listener(request)) };
    if ![false, true]
        .map(|ipv6| tables(ipv6).gated.get().cast_const())
        .contains(&ops)
    {
        return true;
    }
    // SAFETY: Both helpers only read the request, or exchange one of its fields atomically.
    let settle = |can_have_it| unsafe {
        let agrees = can_have_it && raw::rs_is_smc_wished_for(request);
        raw::rs_request_settle_queue(request, if agrees { AGREED } else { REFUSED }) == AGREED
    };
    // SAFETY: The packet is the hook's until this returns.
    unsafe { Segment::new(skb) }.is_none_or(|segment| segment.append_if(settle))
}

/// # Safety
///
/// `child` has just been made from `request`, and is locked.
pub(in crate::sys::net) unsafe fn pass_to_child(
    request: *mut raw::request_sock,
    child: *mut raw::sock,
) {
    if super::is_ours() {
        // SAFETY: The request is still the caller's, and the child's lock covers the bit.
        unsafe {
            let agreed = raw::rs_request_settle_queue(request, REFUSED) == AGREED;
            raw::rs_tcp_set_smc_ok(child, agreed);
        }
    }
}
