// SPDX-License-Identifier: GPL-2.0

//! Memory that a peer or a device may write at any time, and so is never a Rust slice.

use super::{errno::EOPNOTSUPP, memory, raw, scattered::Scattered};
use core::ptr::NonNull;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        Arc,
    },
};

/// A counted reference to contiguous pages. Every access is checked against their length.
///
/// # Invariants
///
/// `base` starts at least `len` bytes, which `source` keeps alive.
pub struct Pages {
    base: NonNull<u8>,
    len: u32,
    source: Source,
}

#[derive(Clone)]
enum Source {
    /// A folio of `len` bytes, which are counted as used. Its handles share one reference.
    Own,
    /// Another's folio, on which this holds a reference.
    Foreign,
    Scattered {
        _memory: Arc<Scattered>,
    },
}

// SAFETY: The bytes are only ever copied by raw pointer, and any value is valid for them.
unsafe impl Send for Pages {}
// SAFETY: As above.
unsafe impl Sync for Pages {}

impl Pages {
    /// At least `len` bytes with whatever they held before: write before reading.
    ///
    /// More than one page comes only from what is free at once.
    pub fn scratch(len: u32) -> Result<Self> {
        Self::allocate(len, false)
    }

    /// It fails rather than wait for compaction, or have a process killed.
    pub fn zeroed(len: u32) -> Result<Self> {
        Self::allocate(len, true)
    }

    /// Zeroed, and in single pages. `len` is a whole number of them.
    pub fn scattered(len: u32) -> Result<Self> {
        let memory = Arc::new(Scattered::zeroed(len)?, GFP_KERNEL_ACCOUNT)?;
        Ok(Self {
            base: memory.base,
            len,
            source: Source::Scattered { _memory: memory },
        })
    }

    /// Whether a device can be given any range of it in one piece.
    pub(super) fn is_contiguous(&self) -> bool {
        !matches!(self.source, Source::Scattered { .. })
    }

    /// The same memory, in contiguous pieces of one size.
    pub(super) fn pieces(&self) -> impl Iterator<Item = Result<Self>> + '_ {
        let len = if self.is_contiguous() {
            self.len
        } else {
            PAGE_SIZE as u32
        };
        (0..self.len)
            .step_by(len.max(1) as usize)
            .map(move |offset| {
                if self.is_contiguous() {
                    return Ok(self.clone());
                }
                // SAFETY: `at` checked that the page lies in our allocation, which keeps it alive.
                unsafe { Self::share(raw::rs_vmalloc_page(self.at(offset, len)?.cast()), len) }
            })
    }

    fn allocate(len: u32, zero: bool) -> Result<Self> {
        let len = len
            .max(PAGE_SIZE as u32)
            .checked_next_power_of_two()
            .ok_or(ENOMEM)?;
        let order = len
            .trailing_zeros()
            .saturating_sub(PAGE_SIZE.trailing_zeros());
        // SAFETY: No preconditions; an impossible order fails.
        let base = unsafe { raw::rs_alloc_pages(order, zero) };
        let base = NonNull::new(base.cast()).ok_or(ENOMEM)?;
        memory::count(len as isize);
        Ok(Self {
            base,
            len,
            source: Source::Own,
        })
    }

    /// Takes a reference on a driver's buffer, so that it outlasts the driver's own.
    ///
    /// # Safety
    ///
    /// `base` is a live allocation of `len` bytes.
    pub(super) unsafe fn share(base: *mut c_void, len: u32) -> Result<Self> {
        // SAFETY: The caller keeps the memory alive, and only a whole folio is referenced.
        unsafe {
            if !raw::rs_is_folio(base, len as usize) {
                return Err(EOPNOTSUPP);
            }
            raw::rs_get_pages(base);
        }
        Ok(Self {
            base: NonNull::new(base.cast()).ok_or(ENOMEM)?,
            len,
            source: Source::Foreign,
        })
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    /// The address of `len` bytes at `offset`, if they lie inside.
    #[inline]
    pub(super) fn at(&self, offset: u32, len: u32) -> Result<*mut u8> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(self.base.as_ptr().wrapping_add(offset as usize)),
            _ => Err(ERANGE),
        }
    }

    #[inline]
    pub fn read<const N: usize>(&self, offset: u32) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_into(offset, &mut bytes).map(|()| bytes)
    }

    #[inline]
    pub fn read_into(&self, offset: u32, bytes: &mut [u8]) -> Result {
        let from = self.at(offset, u32::try_from(bytes.len())?)?;
        // SAFETY: `at` checked the range, and no slice lies in these pages.
        unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    pub fn write(&self, offset: u32, bytes: &[u8]) -> Result {
        let to = self.at(offset, u32::try_from(bytes.len())?)?;
        // SAFETY: `at` checked the range, and no slice lies in these pages.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    pub fn copy_from(&self, offset: u32, source: &Pages, source_offset: u32, len: u32) -> Result {
        let (to, from) = (self.at(offset, len)?, source.at(source_offset, len)?);
        // SAFETY: `at` checked both ranges, and `copy_from` allows them to overlap.
        unsafe { to.copy_from(from, len as usize) };
        Ok(())
    }

    /// Zeroes up to `len` bytes from the start.
    pub fn clear(&self, len: u32) {
        // SAFETY: The length is cut to that of the pages.
        unsafe { self.base.write_bytes(0, len.min(self.len) as usize) };
    }

    #[inline]
    fn word(&self, offset: u32) -> Result<&Atomic<u64>> {
        let word = self.at(offset & !7, 8)?;
        // SAFETY: The word is inside the pages and aligned, as they are.
        Ok(unsafe { Atomic::from_ptr(word.cast()) })
    }

    /// Reads a word whole, before anything that is read after it.
    #[inline]
    pub fn load(&self, offset: u32) -> Result<u64> {
        Ok(self.word(offset)?.load(Acquire))
    }

    /// Writes a word whole, after everything that was written before it.
    #[inline]
    pub fn store(&self, offset: u32, value: u64) -> Result {
        self.word(offset)?.store(value, Release);
        Ok(())
    }
}

impl Clone for Pages {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: By the invariant the folio is alive, and of that kind.
        unsafe {
            match self.source {
                Source::Own => raw::rs_add_handle(self.base.as_ptr().cast()),
                Source::Foreign => raw::rs_get_pages(self.base.as_ptr().cast()),
                Source::Scattered { .. } => {}
            }
        }
        Self {
            base: self.base,
            len: self.len,
            source: self.source.clone(),
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let base = self.base.as_ptr().cast();
        // SAFETY: Gives up what the invariant holds, and the shared reference with the last handle.
        unsafe {
            match self.source {
                Source::Own if raw::rs_drop_handle(base) => {
                    memory::count((self.len as isize).wrapping_neg());
                    raw::rs_put_pages(base);
                }
                Source::Foreign => raw::rs_put_pages(base),
                Source::Own | Source::Scattered { .. } => {}
            }
        }
    }
}
