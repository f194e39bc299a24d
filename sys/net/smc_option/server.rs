// SPDX-License-Identifier: GPL-2.0

//! Our handling of the SMC option at the end that listens.
//!
//! TCP creates a request and sends its SYN-ACK in one call. During that call, a per-CPU word
//! identifies the SYN that is to be answered with the option. The first SYN-ACK to reach the hook
//! fixes the result for the request's retransmissions and for its child. A SYN cookie has no
//! request, and so gets no option.
//!
//! The request's `smc_ok` can't hold the result, because without `CONFIG_SMC` it is never
//! initialised. Its transmit queue always starts out unset, TCP never sets it, and a number that no
//! device has is ignored. So two such numbers hold the result.

use super::segment::{self, Segment};
use crate::{
    clc::tcp_option::{Presence, PADDED},
    sys::{net::listener_ops, raw},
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
    // SAFETY: TCP has checked the header. With bottom halves off, the task stays on this CPU.
    unsafe { raw::rs_set_smc_syn(syn) };
    let result = conn_request();
    // SAFETY: The helper stores one per-CPU word.
    unsafe { raw::rs_clear_smc_syn() };
    result
}

/// Adds the option to a SYN-ACK that should have it, and returns whether the packet may pass. A
/// retransmission that lacks the option of the first must not, or the two ends would disagree.
///
/// # Safety
///
/// `skb` is at `LOCAL_OUT`, and belongs to `request`.
pub(super) unsafe fn write_syn_ack(
    skb: *mut raw::sk_buff,
    request: *mut raw::request_sock,
) -> bool {
    // SAFETY: A request that owns a packet holds its listener, which is a TCP sock.
    if !unsafe { listener_ops::has_our_ops(raw::rs_request_listener(request)) } {
        return true;
    }
    let settle = |can_have_it| {
        // SAFETY: The helper only reads the request, which the packet holds.
        let agrees = can_have_it && unsafe { raw::rs_request_is_for_smc_syn(request) };
        let result = if agrees { AGREED } else { REFUSED };
        // SAFETY: The helper exchanges one field of the request atomically.
        AGREED == unsafe { raw::rs_request_settle_queue(request, result) }
    };
    // SAFETY: The packet is the hook's until this returns.
    unsafe { Segment::new(skb) }.is_none_or(|segment| segment.append_if(|_| &PADDED, settle))
}

/// Returns whether the request's child may be an SMC one. A request that has no result yet is
/// refused from now on.
///
/// # Safety
///
/// `request` is about to get its child.
pub(in crate::sys::net) unsafe fn may_have_agreed(request: *mut raw::request_sock) -> bool {
    // SAFETY: The helper exchanges one field of the request atomically.
    !super::is_ours() || unsafe { raw::rs_request_settle_queue(request, REFUSED) } == AGREED
}

/// Copies the request's result to its child.
///
/// # Safety
///
/// `child` has just been made from `request`, and is locked.
pub(in crate::sys::net) unsafe fn pass_to_child(
    request: *mut raw::request_sock,
    child: *mut raw::sock,
) {
    if super::is_ours() {
        // SAFETY: The caller still holds the request.
        let has_agreed = unsafe { may_have_agreed(request) };
        // SAFETY: The child is locked, and its lock covers the bit.
        unsafe { raw::rs_tcp_set_smc_ok(child, has_agreed) };
    }
}
