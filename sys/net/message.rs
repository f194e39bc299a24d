// SPDX-License-Identifier: GPL-2.0

//! The buffers and flags of one send or receive call.

mod lending;

use super::{fields, splice::Pipe, Sock};
use crate::sys::{errno::ENOBUFS, raw, Pages};
use core::{
    marker::PhantomData,
    ptr::{self, NonNull},
};
use kernel::{error::to_result, prelude::*};

/// What the two directions have in common.
///
/// # Invariants
///
/// `header` is ours alone for `'a`, and `iter` is its iterator.
struct Buffers<'a> {
    header: *mut raw::msghdr,
    iter: *mut raw::iov_iter,
    flags: u32,
    /// The number of bytes that the iterator had at first.
    room: u32,
    /// The number of bytes that the iterator has left.
    left: u32,
    /// The length of the last copy, which `take_back` may revert.
    last_copy: usize,
    borrows: PhantomData<&'a mut ()>,
}

impl Buffers<'_> {
    /// # Safety
    ///
    /// `header` is valid, and not used by anything else, for the lifetime.
    #[inline]
    unsafe fn new(header: *mut raw::msghdr, flags: u32) -> Self {
        // SAFETY: The header is valid.
        let (iter, left) = unsafe { (fields::iter(header), fields::data_left(header)) };
        let left = u32::try_from(left).unwrap_or(u32::MAX);
        Self {
            header,
            iter,
            flags,
            room: left,
            left,
            last_copy: 0,
            borrows: PhantomData,
        }
    }

    /// Copies bytes that have no common address to the buffers, and returns how many it could.
    #[inline(never)]
    fn copy_from_parts(&self, pages: &Pages, offset: u32, len: u32) -> usize {
        let mut done = 0usize;
        let _ = pages.for_each_part(offset, len, |part| {
            let len = part.len as usize;
            // SAFETY: The part is readable, and the iterator is the message's.
            let copied = unsafe { raw::_copy_to_iter(part.start.cast(), len, self.iter) };
            done = done.wrapping_add(copied);
            (copied == len).then_some(()).ok_or(EFAULT)
        });
        done
    }

    /// Ends a copy of the `(offset, len)` pieces that has moved `done` bytes. Unless that is all of
    /// them, it leaves the buffers as if it had copied none.
    #[inline(always)]
    fn finish_copy(&mut self, [first, second]: [(u32, u32); 2], done: usize) -> Result {
        if done != (first.1 as usize).wrapping_add(second.1 as usize) {
            // SAFETY: The iterator has just advanced by `done`.
            unsafe { raw::iov_iter_revert(self.iter, done) };
            return Err(EFAULT);
        }
        self.last_copy = done;
        self.left = self.left.saturating_sub(done as u32);
        Ok(())
    }
}

/// Runs `copy` on each `(offset, len)` piece until one falls short, and adds up what it has copied.
#[inline(always)]
fn copy_pieces([first, second]: [(u32, u32); 2], copy: impl Fn(u32, u32) -> usize) -> usize {
    let done = copy(first.0, first.1);
    if second.1 == 0 || done != first.1 as usize {
        return done;
    }
    done.wrapping_add(copy(second.0, second.1))
}

/// Runs a copy that may be under a spinlock, so that it fails where it would wait for a page.
#[inline(always)]
fn without_faults(copy: impl FnOnce() -> Result) -> bool {
    // SAFETY: This only increments a counter in the current task.
    unsafe { raw::rs_pagefault_disable() };
    let copied = copy().is_ok();
    // SAFETY: The counter was incremented above.
    unsafe { raw::rs_pagefault_enable() };
    copied
}

/// Defines a method for each `MSG_` flag, and `left`.
macro_rules! flags {
    ($($name:ident = $flag:ident),*) => {
        $(#[inline] pub fn $name(&self) -> bool { self.0.flags & raw::$flag != 0 })*

        /// Returns how many bytes of the buffers have yet to be copied.
        #[inline]
        pub fn left(&self) -> u32 {
            self.0.left
        }
    };
}

/// The buffers and flags of a send call.
pub struct Outgoing<'a>(Buffers<'a>);

impl Outgoing<'_> {
    /// # Safety
    ///
    /// `header` is that of a send call, which lasts for the lifetime.
    #[inline]
    pub(super) unsafe fn new(header: *mut raw::msghdr) -> Self {
        // SAFETY: The header is valid.
        let flags = unsafe { *fields::flags(header) };
        // SAFETY: The header belongs to the call, so nothing else uses it.
        Self(unsafe { Buffers::new(header, flags) })
    }

    flags!(
        nonblocking = MSG_DONTWAIT,
        more = MSG_MORE,
        urgent = MSG_OOB,
        fast_open = MSG_FASTOPEN
    );

    /// Copies the next bytes to the two `(offset, len)` pieces of `pages`, or copies nothing. May
    /// sleep on a page fault.
    #[inline(always)]
    pub fn copy_to(&mut self, pages: &Pages, pieces: [(u32, u32); 2]) -> Result {
        let done = copy_pieces(
            pieces,
            #[inline(always)]
            |offset, len| {
                pages.at(offset, len).map_or(0, |to| {
                    // SAFETY: `at` has checked the range, and the iterator is the message's.
                    unsafe { raw::_copy_from_iter(to.cast(), len as usize, self.0.iter) }
                })
            },
        );
        self.0.finish_copy(pieces, done)
    }

    /// Does what `copy_to` does, but fails instead of sleeping. Returns whether it copied.
    #[inline(always)]
    pub fn try_copy_to(&mut self, pages: &Pages, pieces: [(u32, u32); 2]) -> bool {
        without_faults(
            #[inline(always)]
            || self.copy_to(pages, pieces),
        )
    }

    /// Returns whether the call has only bytes to send, with no control message or special flag.
    #[inline]
    pub fn is_plain(&self) -> bool {
        const SPECIAL: u32 = raw::MSG_OOB | raw::MSG_FASTOPEN | raw::MSG_ZEROCOPY;
        // SAFETY: By the invariant the header is valid, and only we use it.
        self.0.flags & SPECIAL == 0 && unsafe { fields::control_length(self.0.header) } == 0
    }

    /// Counts up to `len` bytes of the last copy as not sent after all.
    pub fn take_back(&mut self, len: u32) {
        let len = core::mem::take(&mut self.0.last_copy).min(len as usize);
        self.0.left = self.0.left.saturating_add(len as u32);
        // SAFETY: The iterator has advanced by at least that much.
        unsafe { raw::iov_iter_revert(self.0.iter, len) };
    }

    /// Runs `send` with what TCP does around a send: it checks control messages, queues the
    /// notification for `MSG_ZEROCOPY`, and turns `EPIPE` into the pending error or SIGPIPE.
    pub fn send_as_tcp(
        &mut self,
        sock: &Sock,
        send: impl FnOnce(&mut Self) -> Result<usize>,
    ) -> Result<usize> {
        let (sk, header, flags) = (sock.as_raw(), self.0.header, self.0.flags);
        if !self.is_plain() {
            // SAFETY: The sock and the header are valid, and the helper changes neither.
            to_result(unsafe { raw::rs_sock_cmsg_send(sk, header) })?;
        }
        let notice = self.zerocopy_notice(sock)?;
        let result = send(self);
        if let Some(notice) = notice {
            if result.is_ok() {
                // SAFETY: The notice's one reference is ours, and is given up here.
                unsafe { raw::rs_net_zcopy_put(notice.as_ptr()) };
            } else {
                // SAFETY: The notice's one reference is ours, and is given up here.
                unsafe { raw::rs_net_zcopy_put_abort(notice.as_ptr()) };
            }
        }
        result.map_err(|error| {
            // SAFETY: The function takes the sock's error atomically, and signals the current task.
            Error::from_errno(unsafe { raw::sk_stream_error(sk, flags as c_int, error.to_errno()) })
        })
    }

    /// Allocates the notification that `MSG_ZEROCOPY` asks for, marked to say that the bytes were
    /// copied. The caller owns its one reference.
    #[inline(always)]
    fn zerocopy_notice(&self, sock: &Sock) -> Result<Option<NonNull<raw::ubuf_info>>> {
        let (sk, len) = (sock.as_raw(), self.left() as usize);
        let is_wanted = self.0.flags & raw::MSG_ZEROCOPY != 0
            && len != 0
            // SAFETY: The helper only reads the sock and the header, which are valid.
            && unsafe { raw::rs_msg_needs_ubuf(sk, self.0.header) };
        if !is_wanted {
            return Ok(None);
        }
        let notice = sock.locked(|| {
            // SAFETY: The sock is locked, and there is no earlier notice to extend.
            unsafe { raw::msg_zerocopy_realloc(sk, len, ptr::null_mut(), false) }
        });
        let notice = NonNull::new(notice).ok_or(ENOBUFS)?;
        // SAFETY: The notice is new, and nobody else has it.
        unsafe { raw::rs_msgzc_clear_zerocopy(notice.as_ptr()) };
        Ok(Some(notice))
    }
}

/// The buffers and flags of a receive call. The second field has the pipe of a splice, and the
/// third says how many bytes the call had received when it was left to TCP.
pub struct Incoming<'a>(Buffers<'a>, Option<Pipe<'a>>, u32);

impl<'a> Incoming<'a> {
    /// # Safety
    ///
    /// `header` is that of a receive call, which lasts for the lifetime.
    #[inline]
    pub(super) unsafe fn new(header: *mut raw::msghdr, flags: c_int) -> Self {
        // SAFETY: The header belongs to the call, so nothing else uses it.
        Self(unsafe { Buffers::new(header, flags as u32) }, None, 0)
    }

    /// Makes the message for a splice of up to `len` bytes into `pipe`.
    ///
    /// # Safety
    ///
    /// `header` is all zeroes, and so has an empty iterator.
    pub(super) unsafe fn for_splice(
        header: &'a mut raw::msghdr,
        pipe: Pipe<'a>,
        len: u32,
        blocking: bool,
    ) -> Self {
        let flags = if blocking { 0 } else { raw::MSG_DONTWAIT };
        // SAFETY: The header is valid, and is borrowed for the lifetime.
        let mut buffers = unsafe { Buffers::new(header, flags) };
        buffers.left = len;
        Self(buffers, Some(pipe), 0)
    }

    /// Returns whether the call is a splice. TCP's splice has no low-water mark or peek offset, and
    /// never passes the urgent mark.
    #[inline]
    pub fn is_splice(&self) -> bool {
        self.1.is_some()
    }

    flags!(
        nonblocking = MSG_DONTWAIT,
        peek = MSG_PEEK,
        wait_all = MSG_WAITALL,
        discard = MSG_TRUNC,
        urgent = MSG_OOB,
        error_queue = MSG_ERRQUEUE
    );

    /// Gives the program the two `(offset, len)` pieces of `pages`, and returns how many bytes that
    /// was. Only a pipe may take fewer than all. With `may_lend` a pipe gets references, so the bytes
    /// must stay as they are while [`PageBuffer::is_referenced`] holds. May sleep.
    ///
    /// [`PageBuffer::is_referenced`]: crate::sys::PageBuffer::is_referenced
    #[inline(always)]
    pub fn put(&mut self, pages: &Pages, pieces: [(u32, u32); 2], may_lend: bool) -> Result<u32> {
        let Some(pipe) = &mut self.1 else {
            return self
                .copy_from(pages, pieces)
                .map(|()| self.0.last_copy as u32);
        };
        let added = pipe.add(pages, pieces, may_lend)?;
        self.0.left = self.0.left.saturating_sub(added);
        Ok(added)
    }

    /// Appends the pieces to the buffers, or copies nothing. May sleep on a page fault.
    #[inline(always)]
    fn copy_from(&mut self, pages: &Pages, pieces: [(u32, u32); 2]) -> Result {
        let done = copy_pieces(
            pieces,
            #[inline(always)]
            |offset, len| match pages.at(offset, len) {
                // SAFETY: `at` has checked the range, and the iterator is the message's.
                Ok(from) => unsafe { raw::_copy_to_iter(from.cast(), len as usize, self.0.iter) },
                Err(_) => self.0.copy_from_parts(pages, offset, len),
            },
        );
        self.0.finish_copy(pieces, done)
    }

    /// Copies the pieces to the buffers, or nothing. It never sleeps. Returns whether it copied.
    #[inline(always)]
    pub fn try_copy_from(&mut self, pages: &Pages, pieces: [(u32, u32); 2]) -> bool {
        without_faults(|| self.copy_from(pages, pieces))
    }

    /// Returns whether the call only asks for the next bytes, with no special flag.
    #[inline]
    pub fn is_plain(&self) -> bool {
        const SPECIAL: u32 = raw::MSG_OOB | raw::MSG_PEEK | raw::MSG_TRUNC | raw::MSG_ERRQUEUE;
        self.0.flags & SPECIAL == 0 && !self.is_splice()
    }

    /// Prepares for TCP to do the rest of a call that has `received` so many bytes. A peek starts
    /// again, since TCP has its bytes too.
    pub fn leave_to_tcp(&mut self, received: u32) {
        if !self.peek() {
            self.2 = received;
            return;
        }
        let copied = self.0.room.saturating_sub(self.0.left);
        self.0.left = self.0.room;
        self.0.last_copy = 0;
        // SAFETY: The iterator has advanced by that much.
        unsafe { raw::iov_iter_revert(self.0.iter, copied as usize) };
    }

    /// Returns how many bytes the call had received when it was left to TCP.
    #[inline]
    pub fn done_before_tcp(&self) -> u32 {
        self.2
    }

    /// Gives the program one byte. May sleep.
    #[cold]
    pub fn put_byte(&mut self, byte: u8) -> Result {
        if self.is_splice() {
            let page = Pages::zeroed(1)?;
            page.write(0, &[byte])?;
            return self.put(&page, [(0, 1), (0, 0)], true).map(drop);
        }
        // SAFETY: The iterator is ours, and `byte` is one readable byte.
        if unsafe { raw::_copy_to_iter((&raw const byte).cast(), 1, self.0.iter) } != 1 {
            return Err(EFAULT);
        }
        self.0.left = self.0.left.saturating_sub(1);
        Ok(())
    }

    /// Delivers the urgent byte, and returns the call's result.
    pub fn put_urgent(&mut self, byte: u8) -> Result<usize> {
        let fits = self.left() != 0;
        let flags = raw::MSG_OOB | if fits { 0 } else { raw::MSG_TRUNC };
        // SAFETY: By the invariant the header is valid, and only we use it.
        unsafe { *fields::flags(self.0.header) |= flags };
        if fits && !self.discard() {
            self.put_byte(byte)?;
        }
        Ok(fits.into())
    }

    /// Whether `TCP_INQ` or io_uring asks how much is left to read.
    #[inline(always)]
    pub fn asks_for_unread(&self, sock: &Sock) -> bool {
        // SAFETY: By the invariant the header is valid, and only we use it.
        unsafe { raw::rs_msg_wants_inq(sock.as_raw(), self.0.header) }
    }

    /// Reports how much is left to read, to io_uring and in `TCP_INQ`'s control message.
    pub fn report_unread(&mut self, sock: &Sock, unread: u32) {
        let header = self.0.header;
        let mut unread = c_int::try_from(unread).unwrap_or(c_int::MAX);
        // SAFETY: By the invariant the header is valid, and only we use it.
        unsafe { raw::rs_msg_set_inq(header, unread) };
        if sock.reports_unread() {
            let (level, kind) = (raw::SOL_TCP as c_int, raw::TCP_CM_INQ as c_int);
            // SAFETY: The header is valid, and `unread` has the four bytes that are copied.
            unsafe { raw::put_cmsg(header, level, kind, 4, (&raw mut unread).cast()) };
        }
    }
}
