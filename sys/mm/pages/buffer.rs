// SPDX-License-Identifier: GPL-2.0

//! Pages that are not zeroed, and so can be read only as far as they have been written.

use super::{Fragments, Pages, Source};
use crate::sys::{net::Outgoing, raw};
use core::{mem::ManuallyDrop, ptr::NonNull};
use kernel::prelude::*;

/// The most bytes that a buffer of references takes. Its pages stay until all of them are read.
const MOST_REFERENCED: u32 = 128 << 10;

/// A counted reference to pages that are filled from their start. They are either a folio of the
/// buffer's own, into which bytes are copied, or references to a sender's pages.
///
/// A clone refers to the same pages, but has a length of its own.
///
/// # Invariants
///
/// A folio of its own has `capacity` bytes, and `len` is at most that.
#[derive(Clone)]
pub struct PageBuffer(Pages);

impl PageBuffer {
    /// Allocates an empty buffer for at least `capacity` bytes.
    ///
    /// More than one page comes only from what is free at once.
    pub fn with_capacity(capacity: u32) -> Result<Self> {
        Pages::allocate(capacity, false).map(Self)
    }

    /// Allocates an empty buffer that takes references, and no copies.
    pub fn for_references() -> Result<Self> {
        Ok(Self(Pages {
            base: NonNull::dangling(),
            len: 0,
            capacity: 0,
            source: Source::Fragments(Fragments::new()?),
        }))
    }

    /// Returns the size of its own folio, which is zero for a buffer of references.
    #[inline]
    pub fn capacity(&self) -> u32 {
        self.0.capacity
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.0.len
    }

    /// Returns how many more bytes can be copied into it.
    #[inline]
    pub fn room(&self) -> u32 {
        self.0.capacity.saturating_sub(self.0.len)
    }

    /// Returns the bytes that have been written.
    #[inline]
    pub fn filled(&self) -> &Pages {
        &self.0
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.len = 0;
    }

    /// Whether a pipe or another socket refers to its own folio, which must then not be overwritten.
    pub fn is_referenced(&self) -> bool {
        matches!(self.0.source, Source::Own(_))
            // SAFETY: This handle keeps the folio alive.
            && unsafe { raw::rs_folio_ref_count(self.0.base.as_ptr().cast()) } != 1
    }

    /// Appends `len` bytes of `source`, or nothing.
    pub fn append_from(&mut self, source: &Pages, offset: u32, len: u32) -> Result {
        let copy = |to: &Pages| to.copy_from(0, source, offset, len).is_ok();
        // SAFETY: `copy_from` only writes to `to`, and writes all `len` bytes if it succeeds.
        if unsafe { self.append_with(len, copy) } {
            return Ok(());
        }
        Err(ERANGE)
    }

    /// Appends the next `len` bytes that `clone` has written to the same pages, or nothing. Returns
    /// whether it did.
    #[inline]
    pub fn append_from_clone(&mut self, clone: &Self, len: u32) -> bool {
        let end = self.0.len.saturating_add(len);
        let is_written = clone.0.is_same(&self.0) && end <= clone.0.len;
        if is_written {
            self.0.len = end;
        }
        is_written
    }

    /// Lets `write` fill the next `len` bytes, if they fit. Returns whether it did.
    ///
    /// # Safety
    ///
    /// `write` neither reads nor clones its argument, and returns `true` only if it has written
    /// every byte of it.
    #[inline(always)]
    unsafe fn append_with(&mut self, len: u32, write: impl FnOnce(&Pages) -> bool) -> bool {
        if len.wrapping_sub(1) >= self.room() {
            return len == 0;
        }
        // This view holds no reference, and its bytes are uninitialised. It is never dropped, and
        // `write` does nothing that depends on either.
        let view = ManuallyDrop::new(Pages {
            // SAFETY: By the invariant, the offset is within the folio or at its end.
            base: unsafe { self.0.base.add(self.0.len as usize) },
            len,
            capacity: len,
            source: Source::Foreign,
        });
        let is_written = write(&view);
        if is_written {
            self.0.len = self.0.len.wrapping_add(len);
        }
        is_written
    }
}

impl Outgoing<'_> {
    /// Appends the next `len` bytes to `buffer`, or nothing. It may sleep on a page fault.
    #[inline(always)]
    pub fn append_to(&mut self, buffer: &mut PageBuffer, len: u32) -> Result {
        // SAFETY: `copy_to` only writes to `to`, and writes all `len` bytes if it succeeds.
        let is_written = unsafe {
            buffer.append_with(
                len,
                #[inline(always)]
                |to| self.copy_to(to, [(0, len), (0, 0)]).is_ok(),
            )
        };
        if !is_written {
            return Err(EFAULT);
        }
        Ok(())
    }

    /// Appends the next `len` bytes as copies or references, whichever `buffer` takes, or nothing.
    /// It never sleeps. Returns whether it appended.
    #[inline(always)]
    pub fn try_append_to(&mut self, buffer: &mut PageBuffer, len: u32) -> bool {
        if buffer.capacity() == 0 {
            return self.lends_pages() && self.lend_to(buffer, len, len) != 0;
        }
        // SAFETY: `try_copy_to` only writes to `to`, and writes all `len` bytes if it succeeds.
        unsafe {
            buffer.append_with(
                len,
                #[inline(always)]
                |to| self.try_copy_to(to, [(0, len), (0, 0)]),
            )
        }
    }

    /// Appends references to between `least` and `most` of the next bytes, or nothing. It never
    /// sleeps. Returns how many bytes it appended.
    #[inline(never)]
    pub fn lend_to(&mut self, buffer: &mut PageBuffer, least: u32, most: u32) -> u32 {
        let Pages { len, source, .. } = &mut buffer.0;
        let Source::Fragments(list) = source else {
            return 0;
        };
        let most = most.min(MOST_REFERENCED.saturating_sub(*len));
        // SAFETY: `lend` yields such fragments, of no more than `most` bytes.
        let added = self.lend(most, |next| unsafe { list.extend(*len, least, next) });
        *len = len.wrapping_add(added);
        added
    }
}
