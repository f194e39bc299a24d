// SPDX-License-Identifier: GPL-2.0

//! The operations that move a program's bytes, and `poll`.

use super::{count, state_of, state_or_create, transfer::Transfer};
use crate::sys::{
    errno::EOPNOTSUPP,
    net::{calls::Call, fields, poll::OUT, splice, Incoming, Outgoing, Protocol, Sock, Socket},
    raw,
};
use core::ptr;
use kernel::{prelude::*, sync::Arc};

pub(in crate::sys::net) unsafe extern "C" fn poll<P: Protocol>(
    file: *mut raw::file,
    raw_socket: *mut raw::socket,
    table: *mut raw::poll_table_struct,
) -> raw::__poll_t {
    let _call = Call::begin();
    // SAFETY: `sock_poll_wait` takes the arguments of a `poll` operation.
    unsafe { raw::rs_sock_poll_wait(file, raw_socket, table) };
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    let (socket, state) = unsafe { state_of::<P>(raw_socket) };
    if let Some(events) = state.and_then(|state| P::poll(state, socket)) {
        return events;
    }
    // SAFETY: The file is this call's.
    unsafe { poll_on_tcp(file, socket, state) }
}

/// # Safety
///
/// `file` is that of a call of `poll` on `socket`.
#[inline(never)]
unsafe fn poll_on_tcp<P: Protocol>(
    file: *mut raw::file,
    socket: &Socket,
    state: Option<&Arc<P>>,
) -> raw::__poll_t {
    let hides_tcp = state.is_some_and(|state| state.hides_tcp());
    let events = socket.lower().poll.map_or(0, |poll| {
        // SAFETY: The lower operation gets this call's socket. Without a table it only reports.
        unsafe { poll(file, socket.as_raw(), ptr::null_mut()) }
    });
    if hides_tcp {
        events & OUT
    } else {
        events
    }
}

pub(super) unsafe extern "C" fn sendmsg<P: Protocol>(
    socket: *mut raw::socket,
    header: *mut raw::msghdr,
    len: usize,
) -> c_int {
    let _call = Call::begin();
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    let (socket, state) = unsafe { state_or_create::<P>(socket) };
    let sent = state.and_then(|state| {
        // SAFETY: The header is this call's, and the message ends with this closure.
        P::send(state, socket, &mut unsafe { Outgoing::new(header) }).map(count)
    });
    // SAFETY: The arguments are this call's.
    sent.unwrap_or_else(|| count(unsafe { send_on_tcp(socket, header, len) }))
}

/// Sends what the protocol has left of a message of `len` bytes.
///
/// # Safety
///
/// The arguments are those of a call of `sendmsg`.
#[inline(never)]
unsafe fn send_on_tcp(socket: &Socket, header: *mut raw::msghdr, len: usize) -> Result<usize> {
    let sendmsg = socket.lower().sendmsg.ok_or(EOPNOTSUPP)?;
    // SAFETY: The header is this call's.
    let (flags, left) = unsafe { (fields::flags(header), fields::data_left(header)) };
    // SAFETY: The flags are a field of the header.
    let has = |flag: u32| unsafe { *flags } & flag != 0;
    let transfer = Transfer {
        done: len.saturating_sub(left),
        target: len,
        is_blocking: !has(raw::MSG_DONTWAIT),
        // A splice would report what it has sent before this call.
        is_restartable: !has(raw::MSG_SPLICE_PAGES),
    };
    transfer.run(socket, |done| {
        if done != 0 {
            // SAFETY: The header belongs to this call, which succeeds whatever TCP does now.
            unsafe { *flags |= raw::MSG_NOSIGNAL };
        }
        // SAFETY: The lower operation gets this call's arguments, less the bytes that have gone.
        unsafe { sendmsg(socket.as_raw(), header, len.saturating_sub(done)) as isize }
    })
}

pub(super) unsafe extern "C" fn recvmsg<P: Protocol>(
    socket: *mut raw::socket,
    header: *mut raw::msghdr,
    len: usize,
    flags: c_int,
) -> c_int {
    let _call = Call::begin();
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    let (socket, state) = unsafe { state_of::<P>(socket) };
    // SAFETY: The header is this call's, and the message isn't used once TCP has the header.
    let mut message = unsafe { Incoming::new(header, flags) };
    let received = state.and_then(|state| P::receive(state, socket, &mut message).map(count));
    received.unwrap_or_else(|| {
        let done = message.done_before_tcp();
        // SAFETY: The arguments are this call's.
        count(unsafe { receive_on_tcp(socket, header, len, flags, done) })
    })
}

/// Receives up to `len` bytes, of which the protocol has `done` some.
///
/// # Safety
///
/// The first four arguments are those of a call of `recvmsg`.
#[inline(never)]
unsafe fn receive_on_tcp(
    socket: &Socket,
    header: *mut raw::msghdr,
    len: usize,
    flags: c_int,
    done: u32,
) -> Result<usize> {
    let recvmsg = socket.lower().recvmsg.ok_or(EOPNOTSUPP)?;
    let has = |flag: u32| flags as u32 & flag != 0;
    let low_water = socket.sock().map_or(1, Sock::low_water) as usize;
    let target = if has(raw::MSG_WAITALL) {
        len
    } else {
        low_water.min(len)
    };
    let transfer = Transfer {
        done: len.min(done as usize),
        // A second peek would see the same bytes again.
        target: if has(raw::MSG_PEEK) { 0 } else { target },
        is_blocking: !has(raw::MSG_DONTWAIT),
        is_restartable: true,
    };
    let receive = |len: usize, more_flags: u32| {
        // SAFETY: The lower operation gets this call's arguments, less the bytes that have come.
        unsafe { recvmsg(socket.as_raw(), header, len, flags | more_flags as c_int) as isize }
    };
    let mut is_split = false;
    let done = transfer.run(socket, |done| {
        is_split |= done != 0;
        match done {
            0 => receive(len, 0),
            _ => receive(target.saturating_sub(done), raw::MSG_WAITALL),
        }
    })?;
    if !is_split || done != target || done == len {
        return Ok(done);
    }
    // A call that has reached the low-water mark takes whatever else has arrived.
    let rest = Transfer {
        done,
        target,
        is_blocking: false,
        is_restartable: false,
    };
    rest.run(socket, |done| {
        receive(len.saturating_sub(done), raw::MSG_DONTWAIT)
    })
}

pub(super) unsafe extern "C" fn splice_read<P: Protocol>(
    socket: *mut raw::socket,
    position: *mut raw::loff_t,
    pipe: *mut raw::pipe_inode_info,
    len: usize,
    flags: c_uint,
) -> isize {
    let _call = Call::begin();
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    let (socket, state) = unsafe { state_of::<P>(socket) };
    let spliced = state.filter(|state| state.hides_tcp()).and_then(|state| {
        // SAFETY: `splice_read` always gets a valid position.
        if unsafe { *position } != 0 {
            return Some(Err(ESPIPE));
        }
        let receive = |message: &mut Incoming<'_>| P::receive(state, socket, message);
        // SAFETY: The socket, the pipe and the length are those of `splice_read`.
        unsafe { splice::into_pipe(socket, pipe, len, receive) }
    });
    count(spliced.unwrap_or_else(|| {
        let splice_read = socket.lower().splice_read.ok_or(EOPNOTSUPP)?;
        let transfer = Transfer {
            done: 0,
            target: 0,
            is_blocking: true,
            is_restartable: true,
        };
        // SAFETY: The lower operation gets this call's arguments.
        transfer.run(socket, |_| unsafe {
            splice_read(socket.as_raw(), position, pipe, len, flags)
        })
    })) as isize
}

pub(super) unsafe extern "C" fn splice_eof<P: Protocol>(socket: *mut raw::socket) {
    let _call = Call::begin();
    // SAFETY: The socket has our operations for `P`, and isn't released during the call.
    let (socket, state) = unsafe { state_of::<P>(socket) };
    if let Some(state) = state.filter(|state| state.hides_tcp()) {
        state.flush();
    } else if let Some(splice_eof) = socket.lower().splice_eof {
        // SAFETY: The lower operation gets this call's socket.
        unsafe { splice_eof(socket.as_raw()) };
    }
}
