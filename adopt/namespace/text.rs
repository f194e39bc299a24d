// SPDX-License-Identifier: GPL-2.0

//! Reads and writes a list as a file, which takes several calls if the list is long.

use core::{
    fmt::{self, Write},
    mem,
};
use kernel::prelude::*;

/// A buffered writer cuts its text at multiples of this, even inside an item.
const BLOCK: usize = 512;

/// A set whose text has items that a comma may separate.
pub trait List: Send + Sync + Sized + Unpin + 'static {
    /// Holds the item that is being read, and whether the text has been valid so far.
    type Parser: Copy + Send + Unpin;

    fn parser() -> Self::Parser;
    fn empty() -> Result<Self>;
    fn copy(&self) -> Result<Self>;
    fn is_empty(&self) -> bool;
    /// Adds the items that `text` completes.
    fn feed(&mut self, parser: &mut Self::Parser, text: &[u8]);
    /// Adds the last item, and reports whether the whole text was valid.
    fn finish(&mut self, parser: Self::Parser) -> Result;
    fn write(&self, out: &mut impl Write) -> fmt::Result;
}

/// A list that is being written.
pub struct Draft<L: List> {
    /// The setting that a bad list leaves in place.
    before: L,
    listed: L,
    parser: L::Parser,
    /// Where in the file the list's next write belongs.
    position: u64,
}

impl<L: List> Draft<L> {
    /// Starts a list. One at the start of the file replaces `setting`, and one further on adds to
    /// it.
    pub fn new(setting: L, position: u64) -> Result<Self> {
        let listed = match position {
            0 => L::empty()?,
            _ => setting.copy()?,
        };
        Ok(Self {
            before: setting,
            listed,
            parser: L::parser(),
            position,
        })
    }

    /// Returns whether a write at `position` continues this list.
    pub fn continues_at(&self, position: u64) -> bool {
        position != 0 && position == self.position
    }

    /// Adds the text of one write. Returns the new setting, since any write may be the last, and
    /// the result that the write reports.
    pub fn append(&mut self, text: &[u8]) -> Result<(L, Result)> {
        let may_be_cut = text.len() % BLOCK == 0 && !text.ends_with(b"\n");
        self.listed.feed(&mut self.parser, text);
        if !may_be_cut {
            self.listed.feed(&mut self.parser, b",");
        }
        self.position = self.position.saturating_add(text.len() as u64);

        let mut setting = self.listed.copy()?;
        let Err(error) = setting.finish(self.parser) else {
            return Ok((setting, Ok(())));
        };
        // Only the last write fails. A failed write doesn't advance the file's position, so the
        // rest of the text could be taken for a list of its own.
        let result = if may_be_cut { Ok(()) } else { Err(error) };
        Ok((self.before.copy()?, result))
    }
}

/// Fills `buffer` with the list's text from `position` on, and returns its length.
pub fn read(list: Option<&impl List>, position: u64, buffer: &mut [u8]) -> usize {
    let size = buffer.len();
    let mut window = Window {
        to_skip: usize::try_from(position).unwrap_or(usize::MAX),
        room: buffer,
    };
    let items = list.map_or(Ok(()), |list| list.write(&mut window));
    // An error only says that the buffer is full.
    let _ = items.and_then(|()| window.write_char('\n'));
    size.saturating_sub(window.room.len())
}

/// Keeps the part of a text that one read asks for.
struct Window<'a> {
    to_skip: usize,
    room: &'a mut [u8],
}

impl Write for Window<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes().skip(self.to_skip) {
            let room = mem::take(&mut self.room);
            let (place, rest) = room.split_first_mut().ok_or(fmt::Error)?;
            *place = byte;
            self.room = rest;
        }
        self.to_skip = self.to_skip.saturating_sub(text.len());
        Ok(())
    }
}
