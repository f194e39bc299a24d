// SPDX-License-Identifier: GPL-2.0

//! Stands in for `sys`. The queue, a device's limits and the checks of invariants are the module's own.

extern crate std;

use core::{
    cell::{Cell, RefCell},
    ops::Range,
};
use kernel::{page::PAGE_SIZE, prelude::*};
use std::{rc::Rc, vec, vec::Vec};

#[path = "../../../../sys/mm/fifo.rs"]
mod fifo;
#[path = "../../../../sys/invariant.rs"]
pub mod invariant;

pub use fifo::{Fifo, Node};

#[path = "../../../../sys/ib/limits.rs"]
pub mod ib;

pub mod memory {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Cgroup(pub u32);
}

pub fn might_sleep() {}

std::thread_local! {
    static ALLOCATED: Cell<u32> = const { Cell::new(0) };
    static LARGEST_FREE_BLOCK: Cell<u32> = const { Cell::new(u32::MAX) };
}

/// The bytes in this thread's live pages.
pub fn allocated() -> u32 {
    ALLOCATED.get()
}

/// Makes this thread's allocations of more than `bytes` fail, as fragmented memory does.
pub fn set_largest_free_block(bytes: u32) {
    LARGEST_FREE_BLOCK.set(bytes);
}

/// `None` is a byte that nobody has written.
struct Folio(RefCell<Vec<Option<u8>>>);

impl Drop for Folio {
    fn drop(&mut self) {
        ALLOCATED.set(ALLOCATED.get() - self.0.get_mut().len() as u32);
    }
}

/// Pages that fail the test if a byte is read before it has been written.
#[derive(Clone)]
pub struct Pages {
    folio: Rc<Folio>,
    len: u32,
}

#[allow(clippy::len_without_is_empty)]
impl Pages {
    pub fn zeroed(len: u32) -> Result<Self> {
        Self::allocate(len, Some(0))
    }

    fn allocate(len: u32, fill: Option<u8>) -> Result<Self> {
        let len = len.max(PAGE_SIZE as u32).next_power_of_two();
        if len > LARGEST_FREE_BLOCK.get() {
            return Err(ENOMEM);
        }
        ALLOCATED.set(ALLOCATED.get() + len);
        let folio = Rc::new(Folio(RefCell::new(vec![fill; len as usize])));
        Ok(Self { folio, len })
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    fn range(&self, offset: u32, len: usize) -> Result<Range<usize>> {
        let end = offset as usize + len;
        if end > self.len() as usize {
            return Err(ERANGE);
        }
        Ok(offset as usize..end)
    }

    pub fn read_into(&self, offset: u32, bytes: &mut [u8]) -> Result {
        let range = self.range(offset, bytes.len())?;
        for (to, from) in bytes.iter_mut().zip(&self.folio.0.borrow()[range]) {
            *to = from.expect("a byte is read before it was written");
        }
        Ok(())
    }

    pub fn write(&self, offset: u32, bytes: &[u8]) -> Result {
        let range = self.range(offset, bytes.len())?;
        for (to, from) in self.folio.0.borrow_mut()[range].iter_mut().zip(bytes) {
            *to = Some(*from);
        }
        Ok(())
    }
}

/// Pages that are filled from their start. A clone has a length of its own.
#[derive(Clone)]
pub struct PageBuffer(Pages);

#[allow(clippy::len_without_is_empty)]
impl PageBuffer {
    pub fn with_capacity(capacity: u32) -> Result<Self> {
        let mut buffer = Self(Pages::allocate(capacity, None)?);
        buffer.clear();
        Ok(buffer)
    }

    pub fn capacity(&self) -> u32 {
        self.0.folio.0.borrow().len() as u32
    }

    pub fn len(&self) -> u32 {
        self.0.len
    }

    pub fn room(&self) -> u32 {
        self.capacity() - self.len()
    }

    pub fn filled(&self) -> &Pages {
        &self.0
    }

    pub fn clear(&mut self) {
        self.0.len = 0;
    }

    /// A clone of the pages stands in for a pipe's reference.
    pub fn is_referenced(&self) -> bool {
        Rc::strong_count(&self.0.folio) > 1
    }

    /// Stands in for the copy from a program's message.
    pub fn append(&mut self, bytes: &[u8]) -> Result {
        if bytes.len() > self.room() as usize {
            return Err(ERANGE);
        }
        let offset = self.0.len;
        self.0.len += bytes.len() as u32;
        self.0.write(offset, bytes)
    }

    pub fn append_from(&mut self, source: &Pages, offset: u32, len: u32) -> Result {
        let mut bytes = vec![0; len as usize];
        source.read_into(offset, &mut bytes)?;
        self.append(&bytes)
    }

    pub fn append_from_clone(&mut self, clone: &Self, len: u32) -> bool {
        let end = self.len() + len;
        let is_written = Rc::ptr_eq(&self.0.folio, &clone.0.folio) && end <= clone.len();
        if is_written {
            self.0.len = end;
        }
        is_written
    }
}
