// SPDX-License-Identifier: GPL-2.0

//! Pages that are not zeroed, and so can be read only as far as they have been written.

use super::{Pages, Source};
use crate::sys::net::Outgoing;
use core::mem::ManuallyDrop;
use kernel::prelude::*;

/// A counted reference to contiguous pages that are filled from their start.
///
/// A clone refers to the same pages, but has a length of its own.
///
/// # Invariants
///
/// The folio has `capacity` bytes, and `len` is at most that.
#[derive(Clone)]
pub struct PageBuffer(Pages);

impl PageBuffer {
    /// Allocates an empty buffer for at least `capacity` bytes.
    ///
    /// More than one page comes only from what is free at once.
    pub fn with_capacity(capacity: u32) -> Result<Self> {
        Pages::allocate(capacity, false).map(Self)
    }

    #[inline]
    pub fn capacity(&self) -> u32 {
        self.0.capacity
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.0.len
    }

    /// Returns how many more bytes fit.
    #[inline]
    pub fn room(&self) -> u32 {
        self.0.capacity.wrapping_sub(self.0.len)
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

    /// Returns the address of the first of `capacity` bytes. Those from `len` on may be
    /// uninitialised.
    pub(in crate::sys) fn as_ptr(&self) -> *mut u8 {
        self.0.base.as_ptr()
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
        let is_written = clone.0.base == self.0.base && end <= clone.0.len;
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
        if len > self.room() {
            return false;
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

    /// Appends as `append_to` does, but fails instead of sleeping. Returns whether it appended.
    #[inline(always)]
    pub fn try_append_to(&mut self, buffer: &mut PageBuffer, len: u32) -> bool {
        // SAFETY: `try_copy_to` only writes to `to`, and writes all `len` bytes if it succeeds.
        unsafe {
            buffer.append_with(
                len,
                #[inline(always)]
                |to| self.try_copy_to(to, [(0, len), (0, 0)]),
            )
        }
    }
}
