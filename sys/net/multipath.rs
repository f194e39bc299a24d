// SPDX-License-Identifier: GPL-2.0

//! An MPTCP listener that serves SMC clients too.
//!
//! MPTCP listens through its first subflow, a TCP sock, and accepts a client without MPTCP as plain
//! TCP. So the protocol's state is that of a listener on the subflow.

use super::{
    attachment::Attachment,
    calls::Call,
    listener_ops,
    ops::{self, state_of, status},
    overlay::Overlay,
    smc_option, Connect, Protocol, Registered, Sock, Socket,
};
use crate::sys::raw;
use core::ptr::{self, NonNull};
use kernel::{
    prelude::*,
    sync::{aref::ARef, rcu},
};

/// Our variants of MPTCP's socket operations, for IPv4 and IPv6.
static TABLES: [Overlay<raw::proto_ops>; 2] = [const { Overlay::new() }; 2];

/// Stores our functions in the tables.
///
/// # Safety
///
/// No socket can be adopted yet, and nothing else calls this.
pub(super) unsafe fn prepare<P: Protocol>(_: Registered<P>, module: &ThisModule) {
    for table in &TABLES {
        // SAFETY: No socket uses the table yet, and all zeroes are a valid value.
        let ops = unsafe { &mut *table.as_raw() };
        ops.owner = module.as_ptr().cast();
        ops.release = Some(ops::control::release::<P>);
        ops.connect = Some(connect::<P>);
        ops.listen = Some(listen::<P>);
        ops.accept = Some(ops::control::accept::<P>);
        ops.shutdown = Some(ops::control::shutdown::<P>);
        ops.poll = Some(ops::stream::poll::<P>);
    }
}

/// Returns our operations for a socket that has MPTCP's, or null if it can't have ours.
///
/// # Safety
///
/// `original` is MPTCP's table for that family, and `prepare` has been called.
pub(super) unsafe fn ops_over(
    original: *const raw::proto_ops,
    ipv6: bool,
) -> *const raw::proto_ops {
    let [ipv4_table, ipv6_table] = &TABLES;
    let table = if ipv6 { ipv6_table } else { ipv4_table };
    let merge = |ours: &raw::proto_ops, original: &raw::proto_ops| raw::proto_ops {
        owner: ours.owner,
        release: ours.release,
        connect: ours.connect,
        listen: ours.listen,
        accept: ours.accept,
        shutdown: ours.shutdown,
        poll: ours.poll,
        ..*original
    };
    // TCP's own handling would give the SMC option to an MPTCP client as well.
    // SAFETY: MPTCP's table is a constant, and zeroes are valid for each of its fields.
    if smc_option::is_ours() && unsafe { table.fill_once(original, merge) } {
        table.as_raw()
    } else {
        ptr::null()
    }
}

/// Returns MPTCP's operations, if `ours` is our variant of them.
#[inline]
pub(super) fn original_of(ours: *const raw::proto_ops) -> Option<&'static raw::proto_ops> {
    let table = TABLES.iter().find(|table| ours == table.as_raw())?;
    table.original()
}

/// Returns the TCP sock through which an MPTCP socket listens.
fn listening_subflow(socket: &Socket) -> Option<ARef<Sock>> {
    let _rcu = rcu::read_lock();
    // SAFETY: A `Socket` holds an inet sock, and the read-side section lasts until we return.
    for sk in unsafe { listener_ops::listeners_beside(socket.raw_sock()) } {
        // SAFETY: The listener isn't freed during the read-side section.
        if unsafe { raw::rs_sock_socket(sk) == socket.as_raw() && raw::rs_sock_try_hold(sk) } {
            let subflow = NonNull::new(sk)?.cast();
            // SAFETY: A listener is a full TCP sock, and we have just taken a reference.
            return Some(unsafe { ARef::from_raw(subflow) });
        }
    }
    None
}

/// # Safety
///
/// The call meets the contract in [`ops`].
unsafe extern "C" fn listen<P: Protocol>(raw_socket: *mut raw::socket, backlog: c_int) -> c_int {
    let _call = Call::begin();
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    let look_up = || unsafe { state_of::<P>(raw_socket) };
    let (socket, _) = look_up();
    if let Err(error) = socket.tcp_listen(backlog) {
        return error.to_errno();
    }
    if let (Some(subflow), (_, None)) = (listening_subflow(socket), look_up()) {
        // SAFETY: Only the registered protocol's functions are in the table.
        let registered = unsafe { Registered::new() };
        // Without the memory for a state, the socket listens as plain MPTCP.
        if let Ok(state) = P::new(registered, &subflow) {
            // SAFETY: The subflow uses the socket's wait queue, and our `release` detaches.
            let _ = unsafe { Attachment::attach(registered, raw_socket, &subflow, state, true) };
        }
    }
    if let (_, Some(state)) = look_up() {
        P::started_listening(state, socket);
    }
    0
}

/// Leaves a connect to MPTCP. Only a disconnect, which stops the listener, concerns the protocol.
///
/// # Safety
///
/// The call meets the contract in [`ops`].
unsafe extern "C" fn connect<P: Protocol>(
    socket: *mut raw::socket,
    address: *mut raw::sockaddr_unsized,
    len: c_int,
    flags: c_int,
) -> c_int {
    let _call = Call::begin();
    // SAFETY: The socket layer has copied `len` bytes to `address` for this call.
    let request = unsafe { Connect::new(address, len, flags) };
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    status(match unsafe { state_of::<P>(socket) } {
        (socket, Some(state)) if request.disconnects() => P::connect(state, socket, &request),
        (socket, _) => socket.tcp_connect(&request, false),
    })
}
