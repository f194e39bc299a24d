// SPDX-License-Identifier: GPL-2.0

//! Splices into a pipe, which gets references to the received bytes or to copies of them.

use super::{Incoming, Socket};
use crate::sys::{count_or_error, mm::fragments::Fragment, raw, PageBuffer, Pages};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{page::PAGE_SIZE, prelude::*};

/// A pipe that is locked for `'a`.
pub(super) struct Pipe<'a>(NonNull<raw::pipe_inode_info>, PhantomData<&'a mut ()>);

impl Pipe<'_> {
    /// Adds the `(offset, len)` pieces of `pages` as far as they fit, and returns how many bytes
    /// that was. Fails if it can add none. May sleep.
    #[inline(never)]
    pub(super) fn add(
        &mut self,
        pages: &Pages,
        pieces: [(u32, u32); 2],
        may_lend: bool,
    ) -> Result<u32> {
        let mut added = 0u32;
        let mut add_part = |part: Fragment| {
            // SAFETY: The pipe is locked. The part is initialised, and lies in one live folio on
            // which the pipe takes a reference.
            let result =
                unsafe { raw::rs_add_to_pipe(self.0.as_ptr(), part.start.cast(), part.len) };
            count_or_error(result).map(|_| added = added.wrapping_add(part.len))
        };
        let mut pieces = pieces.into_iter().filter(|&(_, len)| len != 0);
        let result = pieces.try_for_each(|(offset, len)| {
            if may_lend && pages.is_in_folios() {
                return pages.for_each_part(offset, len, &mut add_part);
            }
            (0..len).step_by(PAGE_SIZE).try_for_each(|done| {
                let mut page = PageBuffer::with_capacity(0)?;
                let part = len.wrapping_sub(done).min(page.capacity());
                page.append_from(pages, offset.saturating_add(done), part)?;
                page.filled().for_each_part(0, part, &mut add_part)
            })
        });
        if added == 0 {
            result?;
        }
        Ok(added)
    }
}

/// Lets `receive` add up to `len` bytes to the pipe. Returns `None` if it leaves the work to TCP.
///
/// # Safety
///
/// The arguments are those of `splice_read`: the socket has a file, and the pipe is locked.
pub(super) unsafe fn into_pipe(
    socket: &Socket,
    pipe: *mut raw::pipe_inode_info,
    len: usize,
    receive: impl FnOnce(&mut Incoming<'_>) -> Option<Result<usize>>,
) -> Option<Result<usize>> {
    let pipe = Pipe(NonNull::new(pipe)?, PhantomData);
    let len = len.min(i32::MAX as usize) as u32;
    // SAFETY: The socket has a file.
    let blocking = !unsafe { raw::rs_socket_is_nonblocking(socket.as_raw()) };
    let mut header: raw::msghdr = pin_init::zeroed();
    // SAFETY: The header is all zeroes.
    let mut message = unsafe { Incoming::for_splice(&mut header, pipe, len, blocking) };
    let result = receive(&mut message);
    // The count is of what the pipe has got, whatever `receive` returns.
    match len.saturating_sub(message.left()) {
        0 => result.map(|result| result.map(|_| 0)),
        added => Some(Ok(added as usize)),
    }
}
