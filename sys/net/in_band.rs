// SPDX-License-Identifier: GPL-2.0

//! Our own bytes on the TCP connection, unaffected by the options that the program has set.

use super::Sock;
use crate::sys::{
    blank, count_or_error,
    errno::{ENOBUFS, ENOTCONN},
    raw,
};
use kernel::prelude::*;

impl Sock {
    /// Queues all of `bytes` and pushes them out, without waiting for room. Sleeps.
    pub fn send_in_band(&self, bytes: &[u8]) -> Result {
        let sk = self.as_raw();
        // SAFETY: The lock is held, and TCP is given only a sock that still has its socket. It
        // reads `bytes` during the call alone.
        let sent = self.locked(|| unsafe {
            if raw::rs_sock_socket(sk).is_null() {
                return Err(ENOTCONN);
            }
            let mut vector = raw::kvec {
                iov_base: bytes.as_ptr().cast_mut().cast(),
                iov_len: bytes.len(),
            };
            let mut message: raw::msghdr = blank();
            *raw::rs_msg_flags(&mut message) = raw::MSG_DONTWAIT | raw::MSG_NOSIGNAL;
            raw::rs_msg_from_kernel(&mut message, &mut vector);

            let nagle = self.raw_nagle();
            let timestamps = raw::rs_sock_timestamp_flags(sk).replace(0);
            raw::rs_tcp_set_nagle(sk, raw::TCP_NAGLE_OFF as u8);
            let sent = raw::tcp_sendmsg_locked(sk, &mut message, bytes.len());
            raw::rs_tcp_set_nagle(sk, nagle);
            raw::rs_sock_timestamp_flags(sk).write(timestamps);
            count_or_error(sent as isize)
        })?;
        if sent == bytes.len() {
            Ok(())
        } else {
            Err(ENOBUFS)
        }
    }

    /// Like `abort`, but also drops what has arrived, which is not the program's to read.
    pub fn abort_dropping_unread(&self, error: Error) {
        if !self.abort(error) {
            self.set_error(error);
        }
        while self.receive_in_band(&mut [0; 256]) != 0 {}
    }

    /// Takes what has arrived, up to the length of `buffer`. Leaves a pending error alone. Sleeps.
    pub fn receive_in_band(&self, buffer: &mut [u8]) -> usize {
        self.read_in_band::<true>(buffer)
    }

    /// The same for the first segment alone, which stays where it is.
    pub fn peek_in_band(&self, buffer: &mut [u8]) -> usize {
        self.read_in_band::<false>(buffer)
    }

    /// Whether the peer's TCP has acknowledged all that was sent. Sleeps.
    pub fn is_acknowledged(&self) -> bool {
        // SAFETY: It is a TCP sock, and locked.
        self.locked(|| unsafe { raw::rs_tcp_is_acknowledged(self.as_raw()) })
    }

    fn read_in_band<const TAKE: bool>(&self, buffer: &mut [u8]) -> usize {
        if buffer.is_empty() || !self.has_tcp_data() {
            return 0;
        }
        // SAFETY: The descriptor is integers and pointers, and tells `copy` about `buffer`.
        self.locked(|| unsafe {
            let mut descriptor: raw::read_descriptor_t = blank();
            (descriptor.arg.data, descriptor.count) = (buffer.as_mut_ptr().cast(), buffer.len());
            raw::tcp_read_sock(self.as_raw(), &mut descriptor, Some(copy::<TAKE>));
            descriptor.written
        })
    }
}

/// # Safety
///
/// The descriptor's data has room for `written + count` bytes, and `skb` has `len` at `offset`.
unsafe extern "C" fn copy<const TAKE: bool>(
    descriptor: *mut raw::read_descriptor_t,
    skb: *mut raw::sk_buff,
    offset: c_uint,
    len: usize,
) -> c_int {
    // SAFETY: The caller's promise.
    unsafe {
        let descriptor = &mut *descriptor;
        let len = len.min(descriptor.count);
        let to = descriptor.arg.data.byte_add(descriptor.written);
        if raw::skb_copy_bits(skb, offset as c_int, to, len as c_int) != 0 {
            return 0;
        }
        descriptor.written = descriptor.written.wrapping_add(len);
        descriptor.count = descriptor.count.wrapping_sub(len);
        if TAKE {
            len as c_int
        } else {
            0
        }
    }
}
