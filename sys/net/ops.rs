// SPDX-License-Identifier: GPL-2.0

//! The functions that the socket layer calls. Each asks the protocol, then falls to TCP.
//!
//! They all have the contract of the C operation that they stand in for. In particular the socket
//! has our operations, holds a TCP sock, and isn't released during the call; so `P` is the
//! registered protocol, and its state stays attached.

#![allow(clippy::missing_safety_doc)]

use super::{
    attachment::Attachment, registration::drop_creator, splice, Closing, Connect, GetOption,
    Incoming, Outgoing, Protocol, Query, SetOption, Sock, Socket,
};
use crate::sys::{
    count_or_error,
    errno::{ENOTCONN, EOPNOTSUPP},
    raw,
};
use core::{marker::PhantomData, ptr};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::Arc,
};

/// TCP's operations, with ours in place of those that concern the stream.
pub(super) fn socket_ops<P: Protocol>(tcp: &raw::proto_ops, module: &ThisModule) -> raw::proto_ops {
    raw::proto_ops {
        owner: module.as_ptr().cast(),
        release: Some(release::<P>),
        bind: Some(bind::<P>),
        connect: Some(connect::<P>),
        listen: Some(listen::<P>),
        accept: Some(accept::<P>),
        shutdown: Some(shutdown::<P>),
        getname: Some(get_name::<P>),
        poll: Some(poll::<P>),
        sendmsg: Some(send::<P>),
        recvmsg: Some(receive::<P>),
        splice_read: Some(splice_read::<P>),
        splice_eof: Some(splice_eof::<P>),
        setsockopt: Some(set_option::<P>),
        getsockopt: Some(get_option::<P>),
        getsockopt_iter: None,
        set_rcvlowat: Some(set_low_water::<P>),
        // Through these, kernel users would reach the TCP connection behind the stream's back.
        read_sock: None,
        read_skb: None,
        sendmsg_locked: None,
        peek_len: None,
        ..*tcp
    }
}

#[inline]
unsafe fn open<'a, P>(socket: *mut raw::socket) -> (&'a Socket, Option<&'a Arc<P>>) {
    // SAFETY: This file's contract.
    unsafe {
        let socket = Socket::from_raw(socket);
        (socket, Attachment::state(socket.sock()))
    }
}

/// The same, but makes the state if it's missing and memory allows.
#[inline]
pub(super) unsafe fn open_or_adopt<'a, P: Protocol>(
    socket: *mut raw::socket,
) -> (&'a Socket, Option<&'a Arc<P>>) {
    #[cold]
    unsafe fn adopt<P: Protocol>(sock: &Sock) -> Result {
        drop_creator(sock);
        // SAFETY: This file's contract; `release` detaches.
        unsafe { Attachment::attach(sock, P::new(sock)?, true) }
    }

    // SAFETY: This file's contract.
    unsafe {
        match open(socket) {
            (opened, None) if adopt::<P>(opened.sock()).is_ok() => open(socket),
            opened => opened,
        }
    }
}

fn status(result: Result) -> c_int {
    from_result(|| result.map(|()| 0))
}

fn count(result: Result<usize>) -> c_int {
    from_result(|| Ok(c_int::try_from(result?)?))
}

unsafe extern "C" fn release<P: Protocol>(socket: *mut raw::socket) -> c_int {
    // SAFETY: A socket without a sock is one whose `accept` failed. Otherwise this file's contract
    // holds, and the state is cloned before `Closing` detaches it.
    unsafe {
        if (*socket).sk.is_null() {
            return 0;
        }
        let (socket, state) = open::<P>(socket);
        let state = state.cloned();
        drop_creator(socket.sock());
        let closing = Closing::new(socket);
        if let Some(state) = state {
            P::release(&state, closing);
        }
    }
    0
}

/// Only makes the state, so that a bound socket is listed.
unsafe extern "C" fn bind<P: Protocol>(
    socket: *mut raw::socket,
    address: *mut raw::sockaddr_unsized,
    len: c_int,
) -> c_int {
    // SAFETY: This file's contract.
    from_result(|| unsafe {
        let (opened, _) = open_or_adopt::<P>(socket);
        Ok(opened.lower().bind.ok_or(EOPNOTSUPP)?(socket, address, len))
    })
}

unsafe extern "C" fn connect<P: Protocol>(
    socket: *mut raw::socket,
    address: *mut raw::sockaddr_unsized,
    len: c_int,
    flags: c_int,
) -> c_int {
    let request = Connect {
        address,
        len,
        flags,
        call: PhantomData,
    };
    // SAFETY: This file's contract.
    status(match unsafe { open_or_adopt::<P>(socket) } {
        (socket, Some(state)) => P::connect(state, socket, &request),
        (socket, None) => socket.tcp_connect(&request, false),
    })
}

unsafe extern "C" fn listen<P: Protocol>(socket: *mut raw::socket, backlog: c_int) -> c_int {
    // SAFETY: This file's contract.
    status(match unsafe { open_or_adopt::<P>(socket) } {
        (socket, Some(state)) => P::listen(state, socket, backlog),
        (socket, None) => socket.tcp_listen(backlog),
    })
}

unsafe extern "C" fn shutdown<P: Protocol>(socket: *mut raw::socket, how: c_int) -> c_int {
    // SAFETY: This file's contract.
    status(match unsafe { open::<P>(socket) } {
        (socket, Some(state)) => P::shutdown(state, socket, how),
        (socket, None) => socket.tcp_shutdown(how),
    })
}

unsafe extern "C" fn accept<P: Protocol>(
    socket: *mut raw::socket,
    new: *mut raw::socket,
    arguments: *mut raw::proto_accept_arg,
) -> c_int {
    // SAFETY: This file's contract; `new` is empty and has been given our operations.
    from_result(|| unsafe {
        let (socket, state) = open::<P>(socket);
        let nonblocking = (*arguments).flags & raw::O_NONBLOCK as c_int != 0;
        let Some(result) = state.and_then(|state| P::accept(state, socket, nonblocking)) else {
            return Ok(socket.lower().accept.ok_or(EOPNOTSUPP)?(
                socket.as_raw(),
                new,
                arguments,
            ));
        };
        let (child, more) = result?;
        child.hand_over(socket, new);
        (*arguments).is_empty = (!more).into();
        Ok(0)
    })
}

unsafe extern "C" fn get_name<P: Protocol>(
    socket: *mut raw::socket,
    address: *mut raw::sockaddr,
    peer: c_int,
) -> c_int {
    /// Asks for the peer's name whatever TCP's state is.
    const REGARDLESS: c_int = 2;
    // SAFETY: This file's contract.
    from_result(|| unsafe {
        let (socket, state) = open::<P>(socket);
        let peer = match state
            .filter(|_| peer == 1)
            .and_then(|state| state.has_peer())
        {
            Some(true) => REGARDLESS,
            Some(false) => return Err(ENOTCONN),
            None => peer,
        };
        Ok(socket.lower().getname.ok_or(EOPNOTSUPP)?(
            socket.as_raw(),
            address,
            peer,
        ))
    })
}

unsafe extern "C" fn poll<P: Protocol>(
    file: *mut raw::file,
    socket: *mut raw::socket,
    table: *mut raw::poll_table_struct,
) -> raw::__poll_t {
    // SAFETY: This file's contract. Without a table, TCP's function only reports.
    unsafe {
        raw::rs_socket_poll_wait(file, socket, table);
        let (opened, state) = open::<P>(socket);
        let ours = state.and_then(P::poll);
        ours.or_else(|| Some(opened.lower().poll?(file, socket, ptr::null_mut())))
            .unwrap_or(0)
    }
}

unsafe extern "C" fn send<P: Protocol>(
    socket: *mut raw::socket,
    header: *mut raw::msghdr,
    len: usize,
) -> c_int {
    // SAFETY: This file's contract.
    count(unsafe {
        let (socket, state) = open_or_adopt::<P>(socket);
        state
            .and_then(|state| P::send(state, socket, &mut Outgoing::new(header)))
            .unwrap_or_else(|| {
                count_or_error(socket.lower().sendmsg.ok_or(EOPNOTSUPP)?(
                    socket.as_raw(),
                    header,
                    len,
                ) as isize)
            })
    })
}

unsafe extern "C" fn receive<P: Protocol>(
    socket: *mut raw::socket,
    header: *mut raw::msghdr,
    len: usize,
    flags: c_int,
) -> c_int {
    // SAFETY: This file's contract.
    count(unsafe {
        let (socket, state) = open::<P>(socket);
        state
            .and_then(|state| P::receive(state, socket, &mut Incoming::new(header, flags)))
            .unwrap_or_else(|| {
                count_or_error(socket.lower().recvmsg.ok_or(EOPNOTSUPP)?(
                    socket.as_raw(),
                    header,
                    len,
                    flags,
                ) as isize)
            })
    })
}

unsafe extern "C" fn splice_read<P: Protocol>(
    socket: *mut raw::socket,
    position: *mut raw::loff_t,
    pipe: *mut raw::pipe_inode_info,
    len: usize,
    flags: c_uint,
) -> isize {
    // SAFETY: This file's contract.
    let spliced = unsafe {
        let (opened, state) = open::<P>(socket);
        let ours = state
            .filter(|state| state.hides_tcp())
            .and_then(|state| match *position {
                0 => splice::into_pipe(opened, pipe, len, |message| {
                    P::receive(state, opened, message)
                }),
                _ => Some(Err(ESPIPE)),
            });
        ours.unwrap_or_else(|| {
            count_or_error(opened.lower().splice_read.ok_or(EOPNOTSUPP)?(
                socket, position, pipe, len, flags,
            ))
        })
    };
    count(spliced) as isize
}

unsafe extern "C" fn splice_eof<P: Protocol>(socket: *mut raw::socket) {
    // SAFETY: This file's contract.
    unsafe {
        match open::<P>(socket) {
            (_, Some(state)) if state.hides_tcp() => state.flush(),
            (opened, _) => opened.lower().splice_eof.map_or((), |end| end(socket)),
        }
    }
}

unsafe extern "C" fn set_option<P: Protocol>(
    socket: *mut raw::socket,
    level: c_int,
    number: c_int,
    value: raw::sockptr_t,
    len: c_uint,
) -> c_int {
    let option = SetOption {
        level,
        number,
        value,
        len,
        call: PhantomData,
    };
    // SAFETY: This file's contract.
    status(match unsafe { open_or_adopt::<P>(socket) } {
        (socket, Some(state)) => P::set_option(state, socket, &option),
        // The option may be one that rules SMC out, and there is nowhere to note that.
        (_, None) => Err(ENOMEM),
    })
}

unsafe extern "C" fn get_option<P: Protocol>(
    socket: *mut raw::socket,
    level: c_int,
    number: c_int,
    value: *mut c_char,
    len: *mut c_int,
) -> c_int {
    let option = GetOption {
        level,
        number,
        value: UserPtr::from_ptr(value.cast()),
        len: UserPtr::from_ptr(len.cast()),
        call: PhantomData,
    };
    // SAFETY: This file's contract.
    status(unsafe {
        let (opened, state) = open_or_adopt::<P>(socket);
        state
            .and_then(|state| state.get_option(&option))
            .unwrap_or_else(|| {
                to_result(opened.lower().getsockopt.ok_or(EOPNOTSUPP)?(
                    socket, level, number, value, len,
                ))
            })
    })
}

unsafe extern "C" fn set_low_water<P: Protocol>(sk: *mut raw::sock, bytes: c_int) -> c_int {
    // SAFETY: The caller holds the sock's lock, which `detach` takes before it frees the state.
    from_result(|| unsafe {
        let sock = Sock::from_raw(sk);
        let result = super::sock::tcp_ops(sock.is_ipv6())
            .set_rcvlowat
            .ok_or(EOPNOTSUPP)?(sk, bytes);
        if let Some(state) = Attachment::state::<P>(sock) {
            state.low_water_changed();
        }
        Ok(result)
    })
}

/// In the sock's `struct proto`, because io_uring calls that directly.
pub(super) unsafe extern "C" fn ioctl<P: Protocol>(
    sk: *mut raw::sock,
    command: c_int,
    answer: *mut c_int,
) -> c_int {
    let query = match command as u32 {
        raw::RS_SIOCINQ => Some(Query::Unread),
        raw::RS_SIOCOUTQ => Some(Query::Unacknowledged),
        raw::SIOCOUTQNSD => Some(Query::Unsent),
        raw::SIOCATMARK => Some(Query::AtMark),
        _ => None,
    };
    // SAFETY: This file's contract; `answer` is a kernel integer.
    from_result(|| unsafe {
        let sock = Sock::from_raw(sk);
        match Attachment::state::<P>(sock).and_then(|state| state.query(query?)) {
            Some(value) => *answer = c_int::try_from(value)?,
            None => {
                return Ok(sock.tcp_proto().ioctl.ok_or(ENOIOCTLCMD)?(
                    sk, command, answer,
                ))
            }
        }
        Ok(0)
    })
}

/// Only differs from TCP's by its address, which makes io_uring's zero-copy receive refuse.
pub(super) unsafe extern "C" fn proto_receive(
    sk: *mut raw::sock,
    header: *mut raw::msghdr,
    len: usize,
    flags: c_int,
) -> c_int {
    // SAFETY: TCP's function, with its own arguments.
    from_result(|| unsafe {
        Ok(Sock::from_raw(sk).tcp_proto().recvmsg.ok_or(EOPNOTSUPP)?(
            sk, header, len, flags,
        ))
    })
}
