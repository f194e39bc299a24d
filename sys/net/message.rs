// SPDX-License-Identifier: GPL-2.0

//! The buffers and flags of one send or receive call.

use super::Sock;
use crate::sys::{errno::ENOBUFS, raw, Pages};
use core::marker::PhantomData;
use kernel::{error::to_result, prelude::*};

/// # Invariants
///
/// `header` is ours alone for `'a`, and `iter` is its iterator.
struct Buffers<'a> {
    header: *mut raw::msghdr,
    iter: *mut raw::iov_iter,
    flags: u32,
    /// The iterator's count.
    left: u32,
    last_copy: usize,
    borrows: PhantomData<&'a mut ()>,
}

impl Buffers<'_> {
    /// # Safety
    ///
    /// `header` is valid, and not used by anything else, for the lifetime.
    #[inline]
    unsafe fn new(header: *mut raw::msghdr, flags: u32) -> Self {
        // SAFETY: The caller's promise.
        let (iter, left) = unsafe { (raw::rs_msg_iter(header), raw::rs_msg_left(header)) };
        let left = u32::try_from(left).unwrap_or(u32::MAX);
        Self {
            header,
            iter,
            flags,
            left,
            last_copy: 0,
            borrows: PhantomData,
        }
    }

    /// Copies all of the `(offset, len)` pieces, or leaves the buffers as if it had copied none.
    #[inline(always)]
    fn copy(
        &mut self,
        pages: &Pages,
        pieces: [(u32, u32); 2],
        copy: impl Fn(*mut c_void, usize, *mut raw::iov_iter) -> usize,
    ) -> Result {
        let copy_piece = |(offset, len)| {
            pages
                .at(offset, len)
                .map_or(0, |at| copy(at.cast(), len as usize, self.iter))
        };
        let [first, second] = pieces;
        let mut done = copy_piece(first);
        if second.1 != 0 && done == first.1 as usize {
            done = done.wrapping_add(copy_piece(second));
        }
        if done != (first.1 as usize).wrapping_add(second.1 as usize) {
            // SAFETY: The iterator has just advanced by `done`.
            unsafe { raw::iov_iter_revert(self.iter, done) };
            return Err(EFAULT);
        }

        (self.last_copy, self.left) = (done, self.left.saturating_sub(done as u32));
        Ok(())
    }
}

/// Runs a copy that may be under a spinlock: where it would wait for a page, it fails.
#[inline(always)]
fn without_faults(copy: impl FnOnce() -> Result) -> bool {
    // SAFETY: Only counts in the current task, and is undone below.
    unsafe { raw::rs_pagefault_disable() };
    let copied = copy().is_ok();
    // SAFETY: Undoes the above.
    unsafe { raw::rs_pagefault_enable() };
    copied
}

macro_rules! flags {
    ($($name:ident = $flag:ident),*) => {
        $(#[inline] pub fn $name(&self) -> bool { self.0.flags & raw::$flag != 0 })*

        /// The bytes not yet copied.
        #[inline]
        pub fn left(&self) -> u32 {
            self.0.left
        }
    };
}

pub struct Outgoing<'a>(Buffers<'a>);

impl Outgoing<'_> {
    /// # Safety
    ///
    /// `header` is that of a send call, which lasts for the lifetime.
    #[inline]
    pub(super) unsafe fn new(header: *mut raw::msghdr) -> Self {
        // SAFETY: The caller's promise.
        unsafe { Self(Buffers::new(header, *raw::rs_msg_flags(header))) }
    }

    flags!(
        nonblocking = MSG_DONTWAIT,
        more = MSG_MORE,
        urgent = MSG_OOB,
        fast_open = MSG_FASTOPEN
    );

    #[inline(always)]
    pub fn copy_to(&mut self, pages: &Pages, pieces: [(u32, u32); 2]) -> Result {
        // SAFETY: `copy` passes a checked range of the pages, and the message's iterator.
        self.0.copy(pages, pieces, |to, len, iter| unsafe {
            raw::_copy_from_iter(to, len, iter)
        })
    }

    /// The same without sleeping. Returns whether it copied.
    #[inline(always)]
    pub fn try_copy_to(&mut self, pages: &Pages, pieces: [(u32, u32); 2]) -> bool {
        without_faults(
            #[inline(always)]
            || self.copy_to(pages, pieces),
        )
    }

    /// Whether it has nothing but bytes, and perhaps `MSG_MORE`.
    #[inline]
    pub fn is_plain(&self) -> bool {
        const SPECIAL: u32 = raw::MSG_OOB | raw::MSG_FASTOPEN | raw::MSG_ZEROCOPY;
        // SAFETY: The header is ours.
        self.0.flags & SPECIAL == 0 && !unsafe { raw::rs_msg_has_control(self.0.header) }
    }

    /// Counts up to `len` bytes of the last copy as not sent after all.
    pub fn take_back(&mut self, len: u32) {
        let len = core::mem::take(&mut self.0.last_copy).min(len as usize);
        self.0.left = self.0.left.saturating_add(len as u32);
        // SAFETY: The iterator has advanced by at least that much.
        unsafe { raw::iov_iter_revert(self.0.iter, len) };
    }

    /// Runs `send` with what TCP does around a send: checking control messages, a notice for
    /// `MSG_ZEROCOPY`, and turning `EPIPE` into the pending error or SIGPIPE.
    pub fn send_as_tcp(
        &mut self,
        sock: &Sock,
        send: impl FnOnce(&mut Self) -> Result<usize>,
    ) -> Result<usize> {
        let (sk, header, flags) = (sock.as_raw(), self.0.header, self.0.flags);
        // SAFETY: The header and the sock are valid. A notice is made under the sock's lock, and
        // its one reference is given up once.
        unsafe {
            to_result(raw::rs_msg_check_control(sk, header))?;
            let mut notice = core::ptr::null_mut();
            if flags & raw::MSG_ZEROCOPY != 0
                && self.left() != 0
                && raw::rs_msg_wants_notice(sk, header)
            {
                notice = sock
                    .locked(|| raw::msg_zerocopy_realloc(sk, self.left() as usize, notice, false));
                if notice.is_null() {
                    return Err(ENOBUFS);
                }
                raw::rs_notice_mark_copied(notice);
            }
            let result = send(self);
            match result {
                _ if notice.is_null() => {}
                Ok(_) => raw::rs_notice_send(notice),
                Err(_) => raw::rs_notice_abort(notice),
            }
            result.map_err(|error| {
                Error::from_errno(raw::sk_stream_error(sk, flags as c_int, error.to_errno()))
            })
        }
    }
}

/// The flag says that it is for a splice.
pub struct Incoming<'a>(Buffers<'a>, bool);

impl Incoming<'_> {
    /// # Safety
    ///
    /// `header` is that of a receive call, which lasts for the lifetime.
    pub(super) unsafe fn new(header: *mut raw::msghdr, flags: c_int) -> Self {
        // SAFETY: The caller's promise.
        Self(unsafe { Buffers::new(header, flags as u32) }, false)
    }

    /// # Safety
    ///
    /// `header` describes writable kernel memory, and both last for the lifetime.
    pub(super) unsafe fn for_splice(header: *mut raw::msghdr, blocking: bool) -> Self {
        let flags = if blocking { 0 } else { raw::MSG_DONTWAIT };
        // SAFETY: The caller's promise.
        Self(unsafe { Buffers::new(header, flags) }, true)
    }

    /// TCP's splice has no low-water mark or peek offset, and never passes the urgent mark.
    #[inline]
    pub fn is_splice(&self) -> bool {
        self.1
    }

    flags!(
        nonblocking = MSG_DONTWAIT,
        peek = MSG_PEEK,
        wait_all = MSG_WAITALL,
        discard = MSG_TRUNC,
        urgent = MSG_OOB,
        error_queue = MSG_ERRQUEUE
    );

    #[inline(always)]
    pub fn copy_from(&mut self, pages: &Pages, pieces: [(u32, u32); 2]) -> Result {
        // SAFETY: `copy` passes a checked range of the pages, and the message's iterator.
        self.0.copy(pages, pieces, |from, len, iter| unsafe {
            raw::_copy_to_iter(from, len, iter)
        })
    }

    /// The same without sleeping. Returns whether it copied.
    #[inline(always)]
    pub fn try_copy_from(&mut self, pages: &Pages, pieces: [(u32, u32); 2]) -> bool {
        without_faults(|| self.copy_from(pages, pieces))
    }

    /// Whether it only asks for the next bytes.
    #[inline]
    pub fn is_plain(&self) -> bool {
        const SPECIAL: u32 = raw::MSG_OOB | raw::MSG_PEEK | raw::MSG_TRUNC | raw::MSG_ERRQUEUE;
        self.0.flags & SPECIAL == 0 && !self.is_splice()
    }

    pub fn put_byte(&mut self, byte: u8) -> Result {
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
        // SAFETY: The header is ours.
        unsafe { *raw::rs_msg_flags(self.0.header) |= flags };
        if fits && !self.discard() {
            self.put_byte(byte)?;
        }
        Ok(fits.into())
    }

    /// Whether `TCP_INQ` or io_uring asks how much is left to read.
    #[inline(always)]
    pub fn asks_for_unread(&self, sock: &Sock) -> bool {
        // SAFETY: The header is ours.
        sock.reports_unread() || unsafe { raw::rs_msg_wants_inq(self.0.header) }
    }

    /// Answers that.
    pub fn report_unread(&mut self, sock: &Sock, unread: u32) {
        let (header, mut unread) = (self.0.header, c_int::try_from(unread).unwrap_or(c_int::MAX));
        // SAFETY: The header is ours, and `put_cmsg` copies the integer.
        unsafe {
            raw::rs_msg_set_inq(header, unread);
            if sock.reports_unread() {
                raw::put_cmsg(
                    header,
                    raw::SOL_TCP as c_int,
                    raw::TCP_CM_INQ as c_int,
                    4,
                    (&raw mut unread).cast(),
                );
            }
        }
    }
}
