// SPDX-License-Identifier: GPL-2.0

//! Splices into a pipe, by receiving into pages of our own.

use super::{Incoming, Socket};
use crate::sys::{count_or_error, invariant, raw, PageBuffer};
use kernel::{page::PAGE_SIZE, prelude::*};

/// Fills pipe buffers with up to `len` bytes. Returns `None` if `receive` leaves the work to TCP.
///
/// # Safety
///
/// The arguments are those of `splice_read`: the socket has a file, and the pipe is locked and has
/// a free buffer for each page of `len`.
pub(super) unsafe fn into_pipe(
    socket: &Socket,
    pipe: *mut raw::pipe_inode_info,
    len: usize,
    receive: impl Fn(&mut Incoming<'_>) -> Option<Result<usize>>,
) -> Option<Result<usize>> {
    let mut spliced = 0usize;
    loop {
        // Only the first page may wait for bytes.
        // SAFETY: The socket has a file.
        let blocking = spliced == 0 && !unsafe { raw::rs_socket_is_nonblocking(socket.as_raw()) };
        // SAFETY: The pipe is locked, and has a free buffer since every earlier page was full.
        match unsafe { add_page(pipe, len.saturating_sub(spliced), blocking, &receive) } {
            Some(Ok(filled @ 1..)) => {
                spliced = invariant::add(spliced, filled);
                if spliced >= len || filled < PAGE_SIZE {
                    return Some(Ok(spliced));
                }
            }
            nothing if spliced == 0 => return nothing,
            // The next call reports the error.
            Some(Err(error)) if ![EAGAIN, ENOMEM].contains(&error) => {
                if let Some(sock) = socket.sock() {
                    sock.set_error(error);
                }
                return Some(Ok(spliced));
            }
            _ => return Some(Ok(spliced)),
        }
    }
}

/// Receives up to `most` bytes into a new page, and adds that to the pipe.
///
/// # Safety
///
/// The pipe is locked, and has a free buffer.
unsafe fn add_page(
    pipe: *mut raw::pipe_inode_info,
    most: usize,
    blocking: bool,
    receive: &impl Fn(&mut Incoming<'_>) -> Option<Result<usize>>,
) -> Option<Result<usize>> {
    let page = match PageBuffer::with_capacity(0) {
        Ok(page) => page,
        Err(error) => return Some(Err(error)),
    };
    let start = page.as_ptr().cast();
    let room = most.min(page.capacity() as usize);
    let mut vector = raw::kvec {
        iov_base: start,
        iov_len: room,
    };
    let mut header: raw::msghdr = pin_init::zeroed();
    // SAFETY: The vector describes part of the page, and both outlive the header.
    unsafe { raw::rs_iov_iter_kvec_dest(&mut header, &mut vector) };
    // SAFETY: The header describes writable kernel memory, and both outlive the message.
    let mut message = unsafe { Incoming::for_splice(&mut header, blocking) };
    let len = match receive(&mut message)? {
        Ok(len @ 1..) => len,
        nothing => return Some(nothing),
    };
    // The pipe's reader must never get bytes that weren't written, whatever `receive` returns.
    if !invariant::holds(len <= room.saturating_sub(message.left() as usize)) {
        return Some(Err(EFAULT));
    }
    // SAFETY: The pipe is locked and has a free buffer. It takes its own reference on the page,
    // whose first `len` bytes have been written.
    let added = unsafe { raw::rs_add_to_pipe(pipe, start, len as u32) };
    Some(count_or_error(added))
}
