// SPDX-License-Identifier: GPL-2.0

//! The functions in a claimed sock's `struct proto`. io_uring uses that table directly, without the
//! socket's operations.

use crate::sys::{
    errno::EOPNOTSUPP,
    net::{attachment::Attachment, calls::Call, Protocol, Query, Sock},
    raw,
};
use kernel::{error::from_result, prelude::*};

pub(in crate::sys::net) unsafe extern "C" fn ioctl<P: Protocol>(
    sk: *mut raw::sock,
    command: c_int,
    answer: *mut c_int,
) -> c_int {
    let _call = Call::begin();
    let query = match command as u32 {
        raw::RS_SIOCINQ => Some(Query::Unread),
        raw::RS_SIOCOUTQ => Some(Query::Unacknowledged),
        raw::SIOCOUTQNSD => Some(Query::Unsent),
        raw::SIOCATMARK => Some(Query::AtMark),
        _ => None,
    };
    // SAFETY: Only a TCP sock is given this function.
    let sock = unsafe { Sock::from_raw(sk) };
    // SAFETY: The caller holds the file of the sock's socket, so the state stays attached.
    let state = unsafe { Attachment::state::<P>(sock) };
    from_result(|| {
        let Some(value) = state.and_then(|state| state.query(query?)) else {
            let ioctl = sock.tcp_proto().ioctl.ok_or(ENOIOCTLCMD)?;
            // SAFETY: TCP's function gets this call's arguments.
            return Ok(unsafe { ioctl(sk, command, answer) });
        };
        let value = c_int::try_from(value)?;
        // SAFETY: `answer` points to an integer in kernel memory.
        unsafe { *answer = value };
        Ok(0)
    })
}

/// Differs from TCP's function only by its address, which makes io_uring's zero-copy receive refuse
/// the sock.
pub(in crate::sys::net) unsafe extern "C" fn recvmsg(
    sk: *mut raw::sock,
    header: *mut raw::msghdr,
    len: usize,
    flags: c_int,
) -> c_int {
    // SAFETY: Only a TCP sock is given this function.
    let sock = unsafe { Sock::from_raw(sk) };
    from_result(|| {
        let recvmsg = sock.tcp_proto().recvmsg.ok_or(EOPNOTSUPP)?;
        // SAFETY: TCP's function gets this call's arguments.
        Ok(unsafe { recvmsg(sk, header, len, flags) })
    })
}
