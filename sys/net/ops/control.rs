// SPDX-License-Identifier: GPL-2.0

//! The operations that set up and end a connection or a listener.

use super::{state_of, state_or_create, status};
use crate::sys::{
    errno::{ENOTCONN, EOPNOTSUPP},
    net::{
        calls::{Call, Sleeper},
        fields,
        registration::drop_creator,
        Accept, Closing, Connect, Protocol, TcpState,
    },
    raw,
};
use kernel::{error::from_result, prelude::*};

const SHUT_RDWR: c_int = 2;

pub(in crate::sys::net) unsafe extern "C" fn release<P: Protocol>(
    socket: *mut raw::socket,
) -> c_int {
    // A socket without a sock is one whose `accept` failed.
    // SAFETY: The socket is valid, and nothing else uses it any more.
    if unsafe { (*socket).sk }.is_null() {
        return 0;
    }
    // SAFETY: The socket has our operations and a sock. The state is cloned before it is detached.
    let (socket, state) = unsafe { state_of::<P>(socket) };
    let state = state.cloned();
    if let Some(sock) = socket.sock() {
        drop_creator(sock);
    }
    // SAFETY: The socket keeps its sock valid.
    let tcp_state = unsafe { fields::state(socket.raw_sock()) };
    // A listener stops while it still has our `syn_recv_sock`. That must see every child that TCP
    // creates, since the child may migrate to another listener.
    if tcp_state == TcpState::Listening as u8 {
        if let Some(state) = &state {
            let _ = P::shutdown(state, socket, SHUT_RDWR);
        }
    }
    let release = |closing: Closing<'_>| {
        if let Some(state) = state {
            P::release(&state, closing);
        }
    };
    // SAFETY: The socket is being released, and isn't used after this.
    unsafe { Closing::run(socket, release) };
    0
}

/// Leaves the work to TCP, but creates the state so that a bound socket is listed.
pub(super) unsafe extern "C" fn bind<P: Protocol>(
    socket: *mut raw::socket,
    address: *mut raw::sockaddr_unsized,
    len: c_int,
) -> c_int {
    let _call = Call::begin();
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    let (socket, _) = unsafe { state_or_create::<P>(socket) };
    from_result(|| {
        let bind = socket.lower().bind.ok_or(EOPNOTSUPP)?;
        // SAFETY: The lower operation gets this call's arguments.
        Ok(unsafe { bind(socket.as_raw(), address, len) })
    })
}

pub(super) unsafe extern "C" fn connect<P: Protocol>(
    socket: *mut raw::socket,
    address: *mut raw::sockaddr_unsized,
    len: c_int,
    flags: c_int,
) -> c_int {
    let _call = Call::begin();
    // SAFETY: The socket layer has copied `len` bytes to `address` for this call.
    let request = unsafe { Connect::new(address, len, flags) };
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    status(match unsafe { state_or_create::<P>(socket) } {
        (socket, Some(state)) => P::connect(state, socket, &request),
        (socket, None) => socket.tcp_connect(&request, false),
    })
}

pub(super) unsafe extern "C" fn listen<P: Protocol>(
    socket: *mut raw::socket,
    backlog: c_int,
) -> c_int {
    let _call = Call::begin();
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    status(match unsafe { state_or_create::<P>(socket) } {
        (socket, Some(state)) => P::listen(state, socket, backlog),
        (socket, None) => socket.tcp_listen(backlog),
    })
}

pub(in crate::sys::net) unsafe extern "C" fn shutdown<P: Protocol>(
    socket: *mut raw::socket,
    how: c_int,
) -> c_int {
    let _call = Call::begin();
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    status(match unsafe { state_of::<P>(socket) } {
        (socket, Some(state)) => P::shutdown(state, socket, how),
        (socket, None) => socket.tcp_shutdown(how),
    })
}

pub(in crate::sys::net) unsafe extern "C" fn accept<P: Protocol>(
    socket: *mut raw::socket,
    new: *mut raw::socket,
    arguments: *mut raw::proto_accept_arg,
) -> c_int {
    let _call = Call::begin();
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    let (socket, state) = unsafe { state_of::<P>(socket) };
    // SAFETY: The arguments are this call's, and `call` ends before it returns.
    let call = unsafe { Accept::new(socket, new, arguments) };
    let accept = || {
        let accepted = state.and_then(|state| P::accept(state, socket, &call));
        accepted.unwrap_or_else(|| call.leave_to_tcp(false))
    };
    let accept_or_sleep = || {
        Sleeper::run(socket, true, |it| {
            accept().map_err(|error| it.restart_for(error))
        })
    };
    let result = if call.nonblocking() {
        accept()
    } else if socket.sock().is_some_and(|it| it.queue_length() != 0) {
        // A call that doesn't sleep needn't be on the wait queue.
        match call.without_blocking(accept) {
            Err(EAGAIN) => accept_or_sleep(),
            result => result,
        }
    } else {
        accept_or_sleep()
    };
    status(call.finish(result))
}

pub(super) unsafe extern "C" fn getname<P: Protocol>(
    socket: *mut raw::socket,
    address: *mut raw::sockaddr,
    peer: c_int,
) -> c_int {
    let _call = Call::begin();
    /// The value of `peer` that `getpeername` passes.
    const PEER: c_int = 1;
    /// The value that asks for the peer's name whatever TCP's state is.
    const PEER_IN_ANY_STATE: c_int = 2;

    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    let (socket, state) = unsafe { state_of::<P>(socket) };
    from_result(|| {
        let state = state.filter(|_| peer == PEER);
        let peer = match state.and_then(|state| state.has_peer()) {
            Some(true) => PEER_IN_ANY_STATE,
            Some(false) => return Err(ENOTCONN),
            None => peer,
        };
        let getname = socket.lower().getname.ok_or(EOPNOTSUPP)?;
        // SAFETY: The lower operation gets this call's socket and buffer.
        Ok(unsafe { getname(socket.as_raw(), address, peer) })
    })
}
