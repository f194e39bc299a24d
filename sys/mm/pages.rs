// SPDX-License-Identifier: GPL-2.0

//! Memory that a peer or a device may write at any time, and so is never a Rust slice.
//!
//! Rust's own copies must not race with a write. So the bytes are copied by C's `memcpy` and its
//! relatives, which the kernel's memory model allows to race: each byte gets an old or a new value.

mod buffer;

pub use buffer::PageBuffer;

use super::{
    folio_cache::{self, Key},
    fragments::{Fragment, Fragments},
    scattered::Scattered,
};
use crate::sys::{errno::EOPNOTSUPP, memory, raw, Atomic};
use core::{
    ptr::NonNull,
    sync::atomic::{compiler_fence, Ordering},
};
use kernel::{
    bindings,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Acquire, Release},
        Arc,
    },
};

/// A counted reference to some bytes in pages. Every access is checked against their length.
///
/// # Invariants
///
/// `base` starts at least `capacity` bytes, which `source` keeps alive. The first `len` of them
/// have been initialised. If the source is a list of fragments, `capacity` is zero instead, and
/// the list has at least `len` bytes.
pub struct Pages {
    base: NonNull<u8>,
    len: u32,
    /// It is more than `len` only for the pages of a [`PageBuffer`].
    capacity: u32,
    source: Source,
}

#[derive(Clone)]
enum Source {
    /// A folio of `capacity` bytes, which are counted as used. Its handles share one reference.
    Own(Key),
    /// A folio that someone else allocated. Each handle holds a reference to it.
    Foreign,
    /// Memory from `vmalloc`.
    Scattered { _memory: Arc<Scattered> },
    /// Parts of other people's folios, which are only read. They have no common address.
    Fragments(Arc<Fragments>),
}

// SAFETY: The memory belongs to no thread, and its counts are atomic.
unsafe impl Send for Pages {}
// SAFETY: The bytes are reached only by atomics and by C's copies, both of which may race.
unsafe impl Sync for Pages {}

impl Pages {
    /// Allocates at least `len` zeroed bytes. It fails rather than wait for compaction, or have a
    /// process killed.
    pub fn zeroed(len: u32) -> Result<Self> {
        Self::allocate(len, true)
    }

    /// Allocates at least `len` zeroed bytes in single pages.
    pub fn scattered(len: u32) -> Result<Self> {
        let len = len
            .checked_next_multiple_of(PAGE_SIZE as u32)
            .ok_or(ENOMEM)?;
        let memory = Arc::new(Scattered::zeroed(len)?, GFP_KERNEL_ACCOUNT)?;
        Ok(Self {
            base: memory.base,
            len,
            capacity: len,
            source: Source::Scattered { _memory: memory },
        })
    }

    /// Whether a device can be given any range of it in one piece.
    pub(in crate::sys) fn is_contiguous(&self) -> bool {
        matches!(self.source, Source::Own(_) | Source::Foreign)
    }

    /// Whether the two refer to the same memory.
    #[inline]
    pub(in crate::sys) fn is_same(&self, other: &Self) -> bool {
        self.base == other.base && self.capacity != 0
    }

    /// Whether these are pages of our own, which dropping this handle would free.
    pub(in crate::sys) fn is_last_handle(&self) -> bool {
        matches!(self.source, Source::Own(_))
            // SAFETY: `rs_folio_alloc` made the folio, and this handle keeps it alive.
            && unsafe { raw::rs_folio_handles(self.base.as_ptr().cast()) } == 1
    }

    /// Returns how many references a driver's buffer has: the driver's, and one for each handle.
    pub fn references(&self) -> Option<i32> {
        matches!(self.source, Source::Foreign)
            // SAFETY: This handle keeps the folio alive.
            .then(|| unsafe { raw::rs_folio_ref_count(self.base.as_ptr().cast()) })
    }

    /// Splits the memory into physically contiguous pieces of one size.
    pub(in crate::sys) fn pieces(&self) -> impl Iterator<Item = Result<Self>> + '_ {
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
                let mapped = self.at(offset, len)?;
                // SAFETY: `at` checked that the address lies in our `vmalloc` allocation.
                let page = unsafe { raw::rs_vmalloc_page_address(mapped.cast()) };
                // SAFETY: That allocation keeps the page alive during the call.
                unsafe { Self::share(page, len) }
            })
    }

    /// Allocates a folio of at least `len` bytes. Unless it is zeroed, none of them can be read
    /// yet.
    fn allocate(len: u32, zero: bool) -> Result<Self> {
        let len = len
            .max(PAGE_SIZE as u32)
            .checked_next_power_of_two()
            .ok_or(ENOMEM)?;
        let order = len
            .trailing_zeros()
            .saturating_sub(PAGE_SIZE.trailing_zeros());
        let key = Key::for_new(order);
        // SAFETY: The helper only allocates, and an impossible order fails.
        let allocate = || NonNull::new(unsafe { raw::rs_folio_alloc(order, zero) }.cast());
        let kept = if zero { None } else { folio_cache::take(key) };
        let base = kept.or_else(allocate).ok_or(ENOMEM)?;
        memory::count(len as isize);
        Ok(Self {
            base,
            len: if zero { len } else { 0 },
            capacity: len,
            source: Source::Own(key),
        })
    }

    /// Takes a reference on a driver's buffer, so that it outlasts the driver's own.
    ///
    /// # Safety
    ///
    /// `base` is a live allocation of `len` initialised bytes.
    pub(in crate::sys) unsafe fn share(base: *mut c_void, len: u32) -> Result<Self> {
        // SAFETY: The helper checks the address before it looks at the folio, which is alive.
        if !unsafe { raw::rs_is_folio(base, len as usize) } {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: `base` starts a live folio, as was just checked.
        unsafe { raw::rs_folio_get(base) };
        Ok(Self {
            base: NonNull::new(base.cast()).ok_or(ENOMEM)?,
            len,
            capacity: len,
            source: Source::Foreign,
        })
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    /// Returns the address of `len` bytes at `offset`, if they lie inside and have one.
    #[inline]
    pub(in crate::sys) fn at(&self, offset: u32, len: u32) -> Result<*mut u8> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len.min(self.capacity) => {
                Ok(self.base.as_ptr().wrapping_add(offset as usize))
            }
            _ => Err(ERANGE),
        }
    }

    /// Whether references can be taken on the folios that [`Self::for_each_part`] names.
    pub(in crate::sys) fn is_in_folios(&self) -> bool {
        !matches!(self.source, Source::Scattered { .. })
    }

    /// Passes each contiguous part of the `len` bytes at `offset` to `read`, until that fails. The
    /// parts are initialised, and live as long as `self`.
    #[inline(always)]
    pub(in crate::sys) fn for_each_part(
        &self,
        offset: u32,
        len: u32,
        mut read: impl FnMut(Fragment) -> Result,
    ) -> Result {
        match self.at(offset, len) {
            Ok(start) => read(Fragment { start, len }),
            Err(_) => self.for_each_fragment(offset, len, &mut read),
        }
    }

    /// Returns the first of the parts that [`Self::for_each_part`] names.
    pub(in crate::sys) fn first_part(&self, offset: u32, len: u32) -> Result<Fragment> {
        let mut first = None;
        self.for_each_part(offset, len, |part| {
            first.get_or_insert(part);
            Ok(())
        })?;
        first.ok_or(ERANGE)
    }

    #[inline(never)]
    fn for_each_fragment(
        &self,
        offset: u32,
        len: u32,
        read: &mut impl FnMut(Fragment) -> Result,
    ) -> Result {
        let is_inside = offset.checked_add(len).is_some_and(|end| end <= self.len);
        match &self.source {
            Source::Fragments(list) if is_inside => {
                // SAFETY: By the invariant the list had `self.len` bytes when this handle got them.
                unsafe { list.range(offset, len) }.try_for_each(read)
            }
            _ => Err(ERANGE),
        }
    }

    /// Copies the `len` bytes at `offset` to `to`.
    ///
    /// # Safety
    ///
    /// `to` is writable for `len` bytes.
    #[inline(always)]
    unsafe fn copy_out(&self, offset: u32, len: u32, mut to: *mut u8) -> Result {
        self.for_each_part(offset, len, |part| {
            // SAFETY: The parts add up to `len` bytes, and `memmove` allows the two to overlap.
            unsafe { bindings::memmove(to.cast(), part.start.cast(), part.len as usize) };
            to = to.wrapping_add(part.len as usize);
            Ok(())
        })
    }

    #[inline]
    pub fn read<const N: usize>(&self, offset: u32) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_into(offset, &mut bytes).map(|()| bytes)
    }

    #[inline]
    pub fn read_into(&self, offset: u32, bytes: &mut [u8]) -> Result {
        // SAFETY: The slice is writable for its length.
        unsafe { self.copy_out(offset, u32::try_from(bytes.len())?, bytes.as_mut_ptr()) }?;
        // The compiler knows `memmove`. It must not read the pages again in place of the copy, since
        // a peer could change a value that has been checked.
        compiler_fence(Ordering::SeqCst);
        Ok(())
    }

    pub fn write(&self, offset: u32, bytes: &[u8]) -> Result {
        let to = self.at(offset, u32::try_from(bytes.len())?)?;
        // SAFETY: `at` checked the range, and no slice lies in these pages, so nothing overlaps.
        unsafe { bindings::memcpy(to.cast(), bytes.as_ptr().cast(), bytes.len()) };
        Ok(())
    }

    pub fn copy_from(&self, offset: u32, source: &Pages, source_offset: u32, len: u32) -> Result {
        // SAFETY: `at` has checked the range.
        unsafe { source.copy_out(source_offset, len, self.at(offset, len)?) }
    }

    /// Zeroes up to `len` bytes from the start.
    pub fn clear(&self, len: u32) {
        let len = len.min(self.len);
        if let Ok(start) = self.at(0, len) {
            // SAFETY: `at` has checked the range.
            unsafe { bindings::memset(start.cast(), 0, len as usize) };
        }
    }

    #[inline]
    fn word(&self, offset: u32) -> Result<&Atomic<u64>> {
        let word = self.at(offset & !7, 8)?;
        // SAFETY: `at` checked the range, and both the pages and the offset are aligned to 8 bytes.
        Ok(unsafe { Atomic::from_ptr(word.cast()) })
    }

    /// Reads the aligned word at `offset` atomically, with acquire ordering.
    #[inline]
    pub fn load(&self, offset: u32) -> Result<u64> {
        Ok(self.word(offset)?.load(Acquire))
    }

    /// Writes the aligned word at `offset` atomically, with release ordering.
    #[inline]
    pub fn store(&self, offset: u32, value: u64) -> Result {
        self.word(offset)?.store(value, Release);
        Ok(())
    }
}

impl Clone for Pages {
    #[inline]
    fn clone(&self) -> Self {
        let base = self.base.as_ptr().cast();
        match self.source {
            // SAFETY: `rs_folio_alloc` made the folio, and this handle keeps it alive.
            Source::Own(_) => unsafe { raw::rs_folio_add_handle(base) },
            // SAFETY: This handle's reference keeps the folio alive.
            Source::Foreign => unsafe { raw::rs_folio_get(base) },
            Source::Scattered { .. } | Source::Fragments(_) => {}
        }
        Self {
            base: self.base,
            len: self.len,
            capacity: self.capacity,
            source: self.source.clone(),
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let base = self.base.as_ptr().cast();
        match self.source {
            Source::Own(key) => {
                // SAFETY: `rs_folio_alloc` made the folio, and this handle is counted in it.
                if unsafe { raw::rs_folio_drop_handle(base) } {
                    memory::count((self.capacity as isize).wrapping_neg());
                    // SAFETY: This was the last of the handles that shared the reference.
                    unsafe { folio_cache::keep_or_free(base, self.capacity, key) };
                }
            }
            // SAFETY: This handle holds a reference of its own.
            Source::Foreign => unsafe { raw::rs_folio_put(base) },
            Source::Scattered { .. } | Source::Fragments(_) => {}
        }
    }
}
