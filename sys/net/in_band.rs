// SPDX-License-Identifier: GPL-2.0

//! Sends and receives CLC messages on the TCP connection, whatever options the program has set.

use super::{fields, Sock};
use crate::sys::{
    self, count_or_error,
    errno::{ENOBUFS, ENOTCONN},
    raw,
};
use kernel::prelude::*;

impl Sock {
    /// Queues all of `bytes` and pushes them out. Fails instead of waiting for room. Sleeps.
    pub fn send_in_band(&self, bytes: &[u8]) -> Result {
        sys::might_sleep();
        // SAFETY: The helper takes any sock, and `paused` is given back below.
        let paused = unsafe { raw::rs_sock_pause_redirects(self.as_raw()) };
        // SAFETY: The sock is locked, its redirects are paused, and a slice is readable.
        let sent = self.locked(|| unsafe { self.send_locked(bytes.as_ptr(), bytes.len(), 0) });
        // SAFETY: `paused` is what the first call returned.
        unsafe { raw::rs_sock_resume_redirects(self.as_raw(), paused) };
        if sent? == bytes.len() {
            Ok(())
        } else {
            Err(ENOBUFS)
        }
    }

    /// Sends with Nagle's algorithm and timestamps off, and returns how many bytes TCP took.
    ///
    /// # Safety
    ///
    /// The sock is locked, and a sockmap's worker can't run for it. `from` is readable for `len`
    /// bytes.
    pub(super) unsafe fn send_locked(
        &self,
        from: *const u8,
        len: usize,
        flags: u32,
    ) -> Result<usize> {
        let sk = self.as_raw();
        // SAFETY: The sock's lock keeps both pointers stable.
        let (socket, holder) = unsafe { (raw::rs_sock_socket(sk), fields::holder(sk)) };
        if holder.is_null() {
            return Err(ENOTCONN);
        }
        let mut vector = raw::kvec {
            iov_base: from.cast_mut().cast(),
            iov_len: len,
        };
        let mut message: raw::msghdr = pin_init::zeroed();
        // SAFETY: The flags are a field of the local `message`.
        unsafe { *fields::flags(&mut message) = flags | raw::MSG_DONTWAIT | raw::MSG_NOSIGNAL };
        // SAFETY: `vector` and the bytes outlive the message, which is only read from.
        unsafe { raw::rs_iov_iter_kvec_source(&mut message, &mut vector) };

        let nagle = self.raw_nagle();
        // SAFETY: The sock's lock covers its timestamp flags.
        let timestamps = unsafe { raw::rs_sock_timestamp_flags(sk).replace(0) };
        // SAFETY: The sock's lock covers its Nagle flags.
        unsafe { raw::rs_tcp_set_nagle(sk, raw::TCP_NAGLE_OFF as u8) };
        // TCP needs `sk_socket` to send, and an `OwnedSock` has none, so it is set for this call.
        // SAFETY: The holder is valid under the lock, and no sockmap's worker follows the pointer.
        unsafe { raw::rs_sock_set_socket(sk, holder) };
        // SAFETY: The sock is locked and has a socket. TCP reads the bytes only during the call.
        let sent = unsafe { raw::tcp_sendmsg_locked(sk, &mut message, len) };
        // SAFETY: The sock is still locked, and this is the pointer that it had.
        unsafe { raw::rs_sock_set_socket(sk, socket) };
        // SAFETY: Each of these stores one field that the sock's lock covers.
        unsafe {
            raw::rs_tcp_forget_short_segment(sk);
            raw::rs_tcp_set_nagle(sk, nagle);
            raw::rs_sock_timestamp_flags(sk).write(timestamps);
        }
        count_or_error(sent as isize)
    }

    /// Resets the connection, reports `error`, and drops the bytes that have arrived, which the
    /// program must not read. Sleeps.
    pub fn abort_dropping_unread(&self, error: Error) {
        if !self.abort(error) {
            self.set_error(error);
        }
        while self.receive_in_band(&mut [0; 256]) != 0 {}
    }

    /// Takes the bytes that have arrived, as many as fit, and returns their number. It leaves a
    /// pending error in place. Sleeps.
    pub fn receive_in_band(&self, buffer: &mut [u8]) -> usize {
        sys::might_sleep();
        if buffer.is_empty() || !self.has_tcp_data() {
            return 0;
        }
        let mut descriptor: raw::read_descriptor_t = pin_init::zeroed();
        descriptor.arg.data = buffer.as_mut_ptr().cast();
        descriptor.count = buffer.len();
        // SAFETY: The sock is locked, and the descriptor has the room that `copy` requires.
        self.locked(|| unsafe { raw::tcp_read_sock(self.as_raw(), &mut descriptor, Some(copy)) });
        descriptor.written
    }

    /// Copies the bytes that have arrived, as many as fit, and leaves them queued. Sleeps.
    pub fn peek_in_band(&self, buffer: &mut [u8]) -> usize {
        let (to, len) = (buffer.as_mut_ptr(), buffer.len());
        // SAFETY: The sock is locked, and the helper writes at most `len` bytes.
        self.locked(|| unsafe { raw::rs_tcp_peek(self.as_raw(), to, len) })
    }

    /// Whether the peer's TCP has acknowledged all that was sent. Sleeps.
    pub fn is_acknowledged(&self) -> bool {
        // SAFETY: It is a TCP sock, and locked.
        self.locked(|| unsafe { raw::rs_tcp_is_acknowledged(self.as_raw()) })
    }
}

/// The actor for `tcp_read_sock`, which copies to the descriptor's buffer.
///
/// # Safety
///
/// The descriptor's data has room for `written + count` bytes, and `skb` has `len` at `offset`.
unsafe extern "C" fn copy(
    descriptor: *mut raw::read_descriptor_t,
    skb: *mut raw::sk_buff,
    offset: c_uint,
    len: usize,
) -> c_int {
    // SAFETY: `tcp_read_sock` doesn't use the descriptor while its actor runs.
    let descriptor = unsafe { &mut *descriptor };
    let len = len.min(descriptor.count);
    // SAFETY: `receive_in_band` has set `data`, and `written` is within that buffer.
    let to = unsafe { descriptor.arg.data.byte_add(descriptor.written) };
    // SAFETY: The buffer has room for `count` more bytes, and `len` is no more than that.
    if unsafe { raw::skb_copy_bits(skb, offset as c_int, to, len as c_int) } != 0 {
        return 0;
    }
    descriptor.written = descriptor.written.wrapping_add(len);
    descriptor.count = descriptor.count.wrapping_sub(len);
    len as c_int
}
