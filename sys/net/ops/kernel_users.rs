// SPDX-License-Identifier: GPL-2.0

//! The operations by which the kernel's own users, such as sockmaps and TLS, reach TCP's queues.
//!
//! They would bypass the stream, so they refuse while the protocol hides TCP.

use super::state_of;
use crate::sys::{
    errno::EOPNOTSUPP,
    net::{attachment::Attachment, calls::Call, sock::tcp_ops, Protocol, Sock},
    raw,
};
use kernel::{error::from_result, prelude::*, sync::atomic::Acquire};

/// Returns the sock's lower operations, or `EOPNOTSUPP` if they would bypass the stream.
///
/// # Safety
///
/// `sk` is a locked TCP sock, and `P` is the registered protocol.
unsafe fn lower_ops<P: Protocol>(sk: *mut raw::sock) -> Result<&'static raw::proto_ops> {
    // SAFETY: `sk` is a TCP sock, and the reference ends with this call.
    let sock = unsafe { Sock::from_raw(sk) };
    // SAFETY: The sock is locked, and `detach` takes that lock before it frees the state.
    if unsafe { Attachment::state::<P>(sock) }.is_some_and(|state| state.hides_tcp()) {
        return Err(EOPNOTSUPP);
    }
    // SAFETY: The sock is locked, and `detach` takes that lock before it frees the attachment.
    let attachment = unsafe { Attachment::of(sock).as_ref() };
    // SAFETY: A layer's operations are constant, and the sock pins the layer's module.
    let layered = attachment.and_then(|it| unsafe { it.lower.load(Acquire).as_ref() });
    Ok(layered.unwrap_or_else(|| tcp_ops(sock.is_ipv6())))
}

pub(super) unsafe extern "C" fn read_sock<P: Protocol>(
    sk: *mut raw::sock,
    descriptor: *mut raw::read_descriptor_t,
    actor: raw::sk_read_actor_t,
) -> c_int {
    let _call = Call::begin();
    from_result(|| {
        // SAFETY: The caller of `read_sock` holds the sock's lock.
        let read_sock = unsafe { lower_ops::<P>(sk) }?.read_sock.ok_or(EOPNOTSUPP)?;
        // SAFETY: The lower operation gets this call's arguments.
        Ok(unsafe { read_sock(sk, descriptor, actor) })
    })
}

pub(super) unsafe extern "C" fn read_skb<P: Protocol>(
    sk: *mut raw::sock,
    actor: raw::skb_read_actor_t,
) -> c_int {
    let _call = Call::begin();
    from_result(|| {
        // SAFETY: The caller of `read_skb` holds the sock's lock.
        let read_skb = unsafe { lower_ops::<P>(sk) }?.read_skb.ok_or(EOPNOTSUPP)?;
        // SAFETY: The lower operation gets this call's arguments.
        Ok(unsafe { read_skb(sk, actor) })
    })
}

pub(super) unsafe extern "C" fn sendmsg_locked<P: Protocol>(
    sk: *mut raw::sock,
    header: *mut raw::msghdr,
    len: usize,
) -> c_int {
    let _call = Call::begin();
    from_result(|| {
        // SAFETY: The caller of `sendmsg_locked` holds the sock's lock.
        let lower = unsafe { lower_ops::<P>(sk) }?;
        let sendmsg_locked = lower.sendmsg_locked.ok_or(EOPNOTSUPP)?;
        // SAFETY: The lower operation gets this call's arguments.
        Ok(unsafe { sendmsg_locked(sk, header, len) })
    })
}

pub(super) unsafe extern "C" fn peek_len<P: Protocol>(socket: *mut raw::socket) -> c_int {
    let _call = Call::begin();
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    let (socket, state) = unsafe { state_of::<P>(socket) };
    if state.is_some_and(|state| state.hides_tcp()) {
        return 0;
    }
    let peek_len = socket.lower().peek_len;
    // SAFETY: The lower operation gets this call's socket.
    peek_len.map_or(0, |peek_len| unsafe { peek_len(socket.as_raw()) })
}
