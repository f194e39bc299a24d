// SPDX-License-Identifier: GPL-2.0

//! The fields of the kernel's structures that most calls read. A helper for each would cost a call,
//! so `field_helpers.c` gives their offsets instead.
//!
//! # Safety
//!
//! Each function's argument is valid during the call, and is a structure that has the field.

#![allow(clippy::missing_safety_doc)]

use crate::sys::{raw, Atomic};
use core::{mem::offset_of, ptr};
use kernel::{prelude::*, sync::atomic::Acquire};

/// Defines functions that read a field as `READ_ONCE` does.
macro_rules! readers {
    ($($name:ident($outer:ident) -> $type:ty = $view:ident;)*) => {$(
        #[inline(always)]
        pub unsafe fn $name(outer: *const raw::$outer) -> $type {
            // SAFETY: The structure has the field at the view's offset, aligned for its type.
            unsafe { (&raw const (*outer.cast::<raw::$view>()).value).read_volatile() }
        }
    )*};
}

/// Defines functions that return a field's address.
macro_rules! places {
    ($($name:ident($outer:ident) -> $type:ty = $view:ident;)*) => {$(
        #[inline(always)]
        pub unsafe fn $name(outer: *mut raw::$outer) -> *mut $type {
            // SAFETY: The structure has the field at the view's offset.
            unsafe { &raw mut (*outer.cast::<raw::$view>()).value }
        }
    )*};
}

readers! {
    family(sock) -> u16 = rs_field_family;
    protocol(sock) -> u16 = rs_field_protocol;
    error(sock) -> c_int = rs_field_error;
    error_queue_length(sock) -> u32 = rs_field_error_queue_length;
    low_water(sock) -> c_int = rs_field_low_water;
    peek_offset(sock) -> c_int = rs_field_peek_offset;
    send_buffer(sock) -> c_int = rs_field_send_buffer;
    receive_buffer(sock) -> c_int = rs_field_receive_buffer;
    user_locks(sock) -> u8 = rs_field_user_locks;
    send_timeout(sock) -> c_long = rs_field_send_timeout;
    receive_timeout(sock) -> c_long = rs_field_receive_timeout;
    backlog(sock) -> u32 = rs_field_backlog;
    queue_length(sock) -> u32 = rs_field_queue_length;
    wait_queue(sock) -> *mut raw::socket_wq = rs_field_wait_queue;
    proto(sock) -> *mut raw::proto = rs_field_proto;
    user_data(sock) -> usize = rs_field_user_data;
    user_timeout(sock) -> u32 = rs_field_user_timeout;
    family_ops(sock) -> *const raw::inet_connection_sock_af_ops = rs_field_family_ops;
    first_waiter(socket_wq) -> usize = rs_field_first_waiter;
    last_waiter(socket_wq) -> usize = rs_field_last_waiter;
    signals(socket_wq) -> usize = rs_field_signals;
    data_left(msghdr) -> usize = rs_field_data_left;
    control_length(msghdr) -> usize = rs_field_control_length;
}

places! {
    state_place(sock) -> i8 = rs_field_state;
    inode_private(socket) -> *mut c_void = rs_field_inode_private;
    flags(msghdr) -> c_uint = rs_field_flags;
    iter(msghdr) -> raw::iov_iter = rs_field_iter;
}

#[inline(always)]
pub unsafe fn is_ipv6(sk: *const raw::sock) -> bool {
    // SAFETY: Every sock has a family.
    u32::from(unsafe { family(sk) }) == raw::AF_INET6
}

/// Reads TCP's state with acquire ordering, as `inet_sk_state_load` does.
#[inline(always)]
pub unsafe fn state(sk: *mut raw::sock) -> u8 {
    // SAFETY: Every sock has a state, which the kernel writes whole.
    unsafe { Atomic::from_ptr(state_place(sk)) }.load(Acquire) as u8
}

/// Returns the socket that has the wait queue.
#[inline(always)]
pub fn socket_of(queue: *mut raw::socket_wq) -> *mut raw::socket {
    queue.wrapping_byte_sub(offset_of!(raw::socket, wq)).cast()
}

/// Returns the socket whose wait queue a sock uses, or null. The result is valid under the sock's
/// lock, its callback lock, or RCU.
#[inline(always)]
pub unsafe fn holder(sk: *const raw::sock) -> *mut raw::socket {
    // SAFETY: Every full sock has this pointer.
    match unsafe { wait_queue(sk) } {
        queue if queue.is_null() => ptr::null_mut(),
        queue => socket_of(queue),
    }
}

/// Returns whether the socket's flag number `bit` is set.
#[inline(always)]
pub unsafe fn has_flag(socket: *const raw::socket, bit: u32) -> bool {
    // SAFETY: The kernel changes this aligned word atomically.
    let flags = unsafe { (&raw const (*socket).flags).read_volatile() };
    flags.wrapping_shr(bit) & 1 != 0
}

#[inline(always)]
pub unsafe fn has_file(socket: *const raw::socket) -> bool {
    // SAFETY: The kernel writes this aligned pointer whole.
    !unsafe { (&raw const (*socket).file).read_volatile() }.is_null()
}
