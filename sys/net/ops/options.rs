// SPDX-License-Identifier: GPL-2.0

//! The operations that set and get socket options.

use super::{state_or_create, status};
use crate::sys::{
    errno::EOPNOTSUPP,
    net::{
        attachment::Attachment, calls::Call, sock::tcp_ops, GetOption, Protocol, SetOption, Sock,
    },
    raw,
};
use core::marker::PhantomData;
use kernel::{
    error::{from_result, to_result},
    prelude::*,
};

pub(super) unsafe extern "C" fn setsockopt<P: Protocol>(
    socket: *mut raw::socket,
    level: c_int,
    number: c_int,
    value: raw::sockptr_t,
    len: c_uint,
) -> c_int {
    let _call = Call::begin();
    // INVARIANT: `value` and `len` are this call's.
    let option = SetOption {
        level,
        number,
        value,
        len,
        call: PhantomData,
    };
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    status(match unsafe { state_or_create::<P>(socket) } {
        (socket, Some(state)) => P::set_option(state, socket, &option),
        (socket, None) => socket.tcp_set_option(&option),
    })
}

pub(super) unsafe extern "C" fn getsockopt<P: Protocol>(
    socket: *mut raw::socket,
    level: c_int,
    number: c_int,
    value: *mut c_char,
    len: *mut c_int,
) -> c_int {
    let _call = Call::begin();
    let option = GetOption {
        level,
        number,
        value: UserPtr::from_ptr(value.cast()),
        len: UserPtr::from_ptr(len.cast()),
        call: PhantomData,
    };
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    let (socket, state) = unsafe { state_or_create::<P>(socket) };
    let result = state.and_then(|state| state.get_option(&option));
    status(result.unwrap_or_else(|| {
        let getsockopt = socket.lower().getsockopt.ok_or(EOPNOTSUPP)?;
        // SAFETY: The lower operation gets this call's arguments.
        to_result(unsafe { getsockopt(socket.as_raw(), level, number, value, len) })
    }))
}

pub(super) unsafe extern "C" fn set_rcvlowat<P: Protocol>(
    sk: *mut raw::sock,
    bytes: c_int,
) -> c_int {
    let _call = Call::begin();
    // SAFETY: Only a socket with a TCP sock has this operation.
    let sock = unsafe { Sock::from_raw(sk) };
    from_result(|| {
        let set_rcvlowat = tcp_ops(sock.is_ipv6()).set_rcvlowat.ok_or(EOPNOTSUPP)?;
        // SAFETY: TCP's operation gets this call's arguments.
        let result = unsafe { set_rcvlowat(sk, bytes) };
        // SAFETY: The caller holds the sock's lock, which `detach` takes before it frees the state.
        if let Some(state) = unsafe { Attachment::state::<P>(sock) } {
            state.low_water_changed();
        }
        Ok(result)
    })
}
