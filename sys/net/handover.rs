// SPDX-License-Identifier: GPL-2.0

//! Moves a stream's unsent and unread bytes into TCP's own queues.

use super::{Sock, TcpState};
use crate::sys::{self, invariant, raw, Pages};
use core::ptr::NonNull;
use kernel::{error::to_result, prelude::*};

/// The most memory that TCP needs for queued bytes, beyond twice their number.
const SEGMENT_OVERHEAD: i32 = 64 << 10;

/// What TCP has received, at one moment.
pub struct Arrived {
    /// How many of the first unread bytes were copied.
    pub peeked: usize,
    /// The number of unread bytes, whatever the urgent mark.
    pub unread: u32,
    pub has_fin: bool,
    pub is_closed: bool,
}

/// An unread urgent byte.
#[derive(Clone, Copy)]
pub struct UrgentMark {
    /// How many unread bytes precede it.
    pub before: u32,
    /// The byte, unless the program has read it out of band.
    pub byte: Option<u8>,
}

/// # Invariants
///
/// It owns the buffer, which is on no queue.
struct Segment(NonNull<raw::sk_buff>);

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: By the invariant the buffer is ours.
        unsafe { raw::rs_consume_skb(self.0.as_ptr()) };
    }
}

/// Bytes that are collected for the front of TCP's receive queue.
///
/// # Invariants
///
/// The segments have `len` bytes, `RS_SEGMENT_BYTES` in each but the last. The first `filled` have
/// been written.
pub struct Unread {
    segments: KVec<Segment>,
    len: u32,
    filled: u32,
}

impl Unread {
    /// Allocates room for exactly `len` bytes. It fails rather than have a process killed. Sleeps.
    pub fn with_len(len: u32) -> Result<Self> {
        sys::might_sleep();
        let mut segments = KVec::new();
        let mut left = len;
        while left != 0 {
            let size = left.min(raw::RS_SEGMENT_BYTES);
            // SAFETY: The helper only allocates, and the size is within its limit.
            let segment = NonNull::new(unsafe { raw::rs_alloc_segment(size) });
            segments.push(Segment(segment.ok_or(ENOMEM)?), GFP_KERNEL)?;
            left = invariant::sub(left, size);
        }
        Ok(Self {
            segments,
            len,
            filled: 0,
        })
    }

    /// Returns how many bytes have been added.
    pub fn filled(&self) -> u32 {
        self.filled
    }

    /// Adds `len` bytes at `offset` of `pages`.
    pub fn add(&mut self, pages: &Pages, offset: u32, len: u32) -> Result {
        // SAFETY: Each part is readable.
        pages.for_each_part(offset, len, |part| unsafe {
            self.add_raw(part.start, part.len)
        })
    }

    pub fn add_byte(&mut self, byte: u8) -> Result {
        // SAFETY: `byte` is one readable byte.
        unsafe { self.add_raw(&byte, 1) }
    }

    /// # Safety
    ///
    /// `from` is readable for `len` bytes.
    unsafe fn add_raw(&mut self, mut from: *const u8, mut len: u32) -> Result {
        const SIZE: u32 = raw::RS_SEGMENT_BYTES;
        while len != 0 {
            let (index, offset) = (self.filled / SIZE, self.filled % SIZE);
            let segment = self.segments.get(index as usize).ok_or(ERANGE)?;
            let part = len.min(invariant::sub(SIZE, offset));
            let (skb, at) = (segment.0.as_ptr(), offset as c_int);
            // SAFETY: The buffer is ours, `from` has `part` bytes, and the function checks the room.
            to_result(unsafe { raw::skb_store_bits(skb, at, from.cast(), part as c_int) })?;
            from = from.wrapping_add(part as usize);
            len = invariant::sub(len, part);
            self.filled = invariant::add(self.filled, part);
        }
        Ok(())
    }
}

impl Sock {
    /// Copies the first unread bytes to `start`, and reports what else has arrived. Sleeps.
    pub fn peek_arrived(&self, start: &mut [u8]) -> Arrived {
        let sk = self.as_raw();
        self.locked(|| Arrived {
            // SAFETY: The sock is locked, and the helper writes at most `start.len()` bytes.
            peeked: unsafe { raw::rs_tcp_peek(sk, start.as_mut_ptr(), start.len()) },
            // SAFETY: The sock is locked, and the helper only reads it.
            unread: unsafe { raw::rs_tcp_unread(sk) },
            // SAFETY: The sock is locked, and the helper only reads it.
            has_fin: unsafe { raw::rs_tcp_has_fin(sk) },
            is_closed: self.is(TcpState::Closed),
        })
    }

    /// Drops up to `len` unread bytes, and an urgent mark among them. Sleeps.
    pub fn discard_in_band(&self, len: u32) {
        let sk = self.as_raw();
        self.locked(|| {
            // SAFETY: The sock is locked, and the helper only reads it.
            let len = len.min(unsafe { raw::rs_tcp_unread(sk) });
            // SAFETY: The sock is locked, and has that many bytes.
            unsafe { raw::tcp_read_done(sk, len as usize) };
            // SAFETY: The sock is locked.
            unsafe { raw::rs_tcp_drop_passed_urgent(sk) };
        });
    }

    /// Makes a closed sock forget the peer's FIN, after which `recv` would report no error. Sleeps.
    pub fn forget_fin(&self) {
        // SAFETY: The sock is locked, and the helper leaves an open connection alone.
        self.locked(|| unsafe { raw::rs_tcp_forget_fin(self.as_raw()) });
    }

    /// Queues `bytes` whatever the send buffer's limits, and returns how many TCP took. Sleeps.
    pub fn force_send(&self, bytes: &[u8]) -> Result<u32> {
        // SAFETY: A slice is readable for its length.
        unsafe { self.force_send_raw(bytes.as_ptr(), bytes.len().try_into()?, 0) }
    }

    /// Does the same for `len` bytes at `offset` of `pages`. The last that TCP takes may be urgent.
    pub fn force_send_from(
        &self,
        pages: &Pages,
        offset: u32,
        len: u32,
        urgent: bool,
    ) -> Result<u32> {
        let flags = if urgent { raw::MSG_OOB } else { 0 };
        let part = pages.first_part(offset, len)?;
        // SAFETY: The part is readable.
        unsafe { self.force_send_raw(part.start, part.len, flags) }
    }

    /// Fails with `EPIPE` if TCP can send no more, and with `EAGAIN` if memory is short.
    ///
    /// # Safety
    ///
    /// `from` is readable for `len` bytes.
    unsafe fn force_send_raw(&self, from: *const u8, len: u32, flags: u32) -> Result<u32> {
        let sk = self.as_raw();
        let needed = i32::try_from(len)?
            .saturating_mul(2)
            .saturating_add(SEGMENT_OVERHEAD);
        // SAFETY: The helper takes any sock, and `paused` is given back below.
        let paused = unsafe { raw::rs_sock_pause_redirects(sk) };
        let sent = self.locked(|| {
            // SAFETY: The sock is locked, and the helper only reads it.
            if !unsafe { raw::rs_tcp_can_send(sk) } {
                return Err(EPIPE);
            }
            // SAFETY: The sock is locked, and the helper only reads it.
            let limit = unsafe { raw::rs_sock_queued_memory(sk) }.saturating_add(needed);
            // SAFETY: The sock's lock covers both limits, which are put back below.
            let (buffer, unsent) = unsafe {
                (
                    raw::rs_sock_replace_send_buffer(sk, limit.max(self.raw_send_buffer())),
                    raw::rs_tcp_replace_notsent_lowat(sk, u32::MAX),
                )
            };
            // SAFETY: The sock is locked, its redirects are paused, and the bytes are readable.
            let sent = unsafe { self.send_locked(from, len as usize, flags) };
            // SAFETY: The sock is still locked, and these are the limits that it had.
            unsafe {
                raw::rs_sock_replace_send_buffer(sk, buffer);
                raw::rs_tcp_replace_notsent_lowat(sk, unsent);
            }
            sent
        });
        // SAFETY: `paused` is what the first call returned.
        unsafe { raw::rs_sock_resume_redirects(sk, paused) };
        match sent {
            Ok(sent) => Ok(sent.try_into()?),
            Err(error) if [EAGAIN, ENOMEM].contains(&error) => Err(EAGAIN),
            Err(error) => {
                // TCP has taken the pending error, which is the program's.
                if error != EPIPE && self.is(TcpState::Closed) {
                    self.set_error(error);
                }
                Err(EPIPE)
            }
        }
    }

    /// Puts `unread` before the bytes that TCP has received.
    ///
    /// Only the segments' headers count against `SO_RCVBUF`. TCP has already offered its window,
    /// and would otherwise drop what the peer sends into it. Sleeps.
    pub fn prepend_unread(&self, mut unread: Unread, mark: Option<UrgentMark>) -> Result {
        // A reset keeps the urgent mark of the bytes that it drops.
        let is_mark_valid =
            mark.is_none_or(|it| it.before < unread.len) || self.is(TcpState::Closed);
        if !invariant::holds(unread.filled == unread.len && is_mark_valid) {
            return Err(EINVAL);
        }
        let (sk, count) = (self.as_raw(), u32::try_from(unread.segments.len())?);
        self.locked(|| {
            let fits = |one: &Segment| {
                // SAFETY: The sock is locked, and the buffer is valid.
                unsafe { raw::rs_sk_rmem_schedule(sk, one.0.as_ptr(), count) }
            };
            if !unread.segments.first().is_none_or(fits) {
                return Err(ENOMEM);
            }
            // SAFETY: The sock is locked.
            unsafe { raw::rs_tcp_trim_first_segment(sk) };
            while let Some(segment) = unread.segments.pop() {
                let skb = core::mem::ManuallyDrop::new(segment).0.as_ptr();
                // SAFETY: The sock is locked and has reserved the memory. All of the buffer has
                // been written, and the queue owns it from now on.
                unsafe { raw::rs_tcp_prepend(sk, skb) };
            }
            if let Some(UrgentMark { before, byte }) = mark {
                let data = byte.map_or(raw::TCP_URG_READ, |it| raw::TCP_URG_VALID | u32::from(it));
                // SAFETY: The sock is locked, and TCP takes a mark anywhere ahead of its reader.
                unsafe { raw::rs_tcp_set_urgent(sk, before, data as u16) };
            }
            Ok(())
        })
    }

    /// Returns whether TCP is writable. If it isn't, TCP wakes the socket when it is.
    pub fn check_tcp_space(&self) -> bool {
        // SAFETY: The helper takes any TCP sock, and needs no lock.
        unsafe { raw::rs_tcp_check_space(self.as_raw()) }
    }

    /// Takes back `count_sent` for `sent` bytes that TCP is about to count too. Sleeps.
    pub fn uncount_sent(&self, sent: u32) {
        self.locked(|| self.count_sent((sent as usize).wrapping_neg()));
    }

    /// Counts `added` bytes of the stream that no call has counted, less those that TCP has
    /// `repeated`. Sleeps.
    pub fn recount_received(&self, added: u32, repeated: u32) {
        self.locked(|| self.count_received((added as usize).wrapping_sub(repeated as usize)));
    }
}
