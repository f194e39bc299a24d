// SPDX-License-Identifier: GPL-2.0

//! The functions that the socket layer calls. Each asks the protocol first, and otherwise calls the
//! *lower* operation: TCP's, MPTCP's, or that of a layer such as TLS.
//!
//! # Safety
//!
//! Every `extern "C"` function in the modules below has the same contract. Its arguments are those
//! of the C operation that it implements, and `P` is the registered protocol. A socket argument has
//! our operations, or had them when the call began, and isn't released during the call. Each function
//! counts itself as a [`Call`](super::calls::Call), so a state that it finds stays valid until it returns.

#![allow(clippy::missing_safety_doc)]

pub(super) mod control;
pub(super) mod proto;
pub(super) mod stream;

mod kernel_users;
mod options;
mod transfer;

use super::{
    attachment::Attachment, calls::Call, registration::drop_creator, Protocol, Registered, Socket,
};
use crate::sys::{errno::EOPNOTSUPP, raw};
use kernel::{error::from_result, prelude::*, sync::Arc};

/// Returns TCP's operations, with ours in place of those that concern the stream.
pub(super) fn socket_ops<P: Protocol>(
    _: Registered<P>,
    tcp: &raw::proto_ops,
    module: &ThisModule,
) -> raw::proto_ops {
    raw::proto_ops {
        owner: module.as_ptr().cast(),
        release: Some(control::release::<P>),
        bind: Some(control::bind::<P>),
        connect: Some(control::connect::<P>),
        listen: Some(control::listen::<P>),
        accept: Some(control::accept::<P>),
        shutdown: Some(control::shutdown::<P>),
        getname: Some(control::getname::<P>),
        poll: Some(stream::poll::<P>),
        sendmsg: Some(stream::sendmsg::<P>),
        recvmsg: Some(stream::recvmsg::<P>),
        splice_read: Some(stream::splice_read::<P>),
        splice_eof: Some(stream::splice_eof::<P>),
        setsockopt: Some(options::setsockopt::<P>),
        getsockopt: Some(options::getsockopt::<P>),
        getsockopt_iter: None,
        set_rcvlowat: Some(options::set_rcvlowat::<P>),
        read_sock: Some(kernel_users::read_sock::<P>),
        read_skb: Some(kernel_users::read_skb::<P>),
        sendmsg_locked: Some(kernel_users::sendmsg_locked::<P>),
        peek_len: Some(kernel_users::peek_len::<P>),
        ..*tcp
    }
}

/// Returns the socket, and its state if it has one.
///
/// # Safety
///
/// `socket` has our operations and a sock, and isn't released during `'a`. `P` is the registered
/// protocol.
#[inline]
pub(super) unsafe fn state_of<'a, P>(socket: *mut raw::socket) -> (&'a Socket, Option<&'a Arc<P>>) {
    // SAFETY: The state's type is `P`. It is freed by the socket's release, or when all calls have
    // ended.
    let state = unsafe { Attachment::typed(Attachment::of_socket(socket)) };
    // SAFETY: The socket has our operations and a sock for `'a`.
    (unsafe { Socket::from_raw(socket) }, state)
}

/// Returns the socket and its state, which is created if it is missing and memory allows.
///
/// # Safety
///
/// The requirements are those of [`state_of`].
#[inline]
pub(super) unsafe fn state_or_create<'a, P: Protocol>(
    socket: *mut raw::socket,
) -> (&'a Socket, Option<&'a Arc<P>>) {
    // SAFETY: `P` is the registered protocol.
    let registered = unsafe { Registered::<P>::new() };
    // SAFETY: The socket has our operations, and isn't released during `'a`.
    match unsafe { state_of(socket) } {
        // SAFETY: The socket has our operations, and isn't released during `'a`.
        (found, None) if create_state(registered, found).is_ok() => unsafe { state_of(socket) },
        found => found,
    }
}

/// Creates the socket's state if it is missing. Returns false if there is no memory for that.
///
/// # Safety
///
/// The requirements are those of [`state_of`].
pub(super) unsafe fn has_state<P: Protocol>(socket: *mut raw::socket) -> bool {
    let _call = Call::begin();
    // SAFETY: The requirements are the same.
    let (socket, state) = unsafe { state_or_create::<P>(socket) };
    state.is_some() || socket.is_given_back()
}

#[cold]
fn create_state<P: Protocol>(registered: Registered<P>, socket: &Socket) -> Result {
    let sock = socket.sock().ok_or(EOPNOTSUPP)?;
    drop_creator(sock);
    let state = P::new(registered, sock)?;
    // SAFETY: The sock is the socket's own, and our `release` detaches.
    unsafe { Attachment::attach(registered, socket.as_raw(), sock, state, true) }
}

/// Turns a result into zero or a negative errno.
pub(super) fn status(result: Result) -> c_int {
    from_result(|| result.map(|()| 0))
}

/// Turns a result into a count or a negative errno.
#[inline(always)]
fn count(result: Result<usize>) -> c_int {
    match result {
        // The socket layer passes no message that is longer than this.
        Ok(count) => count.min(c_int::MAX as usize) as c_int,
        Err(error) => error.to_errno(),
    }
}
