// SPDX-License-Identifier: GPL-2.0

//! Places in a ring.

use super::BadCursor;

/// A place as the wire has it: an offset, and how often the ring has wrapped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub wrap: u16,
    pub count: u32,
}

/// A checked cursor, with the number of bytes that came before it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    pub total: u64,
    pub cursor: Cursor,
}

impl Position {
    /// `len` is at most `size`.
    #[inline]
    pub fn advanced(self, len: u32, size: u32) -> Self {
        let Cursor { wrap, count } = self.cursor;
        let count = count.wrapping_add(len);
        let cursor = match count.checked_sub(size) {
            Some(count) if len != 0 => Cursor {
                wrap: wrap.wrapping_add(1),
                count,
            },
            _ => Cursor { wrap, count },
        };
        Self {
            total: self.total.wrapping_add(len.into()),
            cursor,
        }
    }

    /// `len` is at most `size`, and no more than the bytes that came before.
    pub fn rewound(self, len: u32, size: u32) -> Self {
        let Cursor { wrap, count } = self.cursor;
        let cursor = match count.checked_sub(len) {
            Some(count) => Cursor { wrap, count },
            None => Cursor {
                wrap: wrap.wrapping_sub(1),
                count: count.wrapping_add(size).wrapping_sub(len),
            },
        };
        let total = self.total.wrapping_sub(len.into());
        Self { total, cursor }
    }

    /// How far ahead the peer's `cursor` is, which may be no more than `most`.
    #[inline]
    pub fn distance_to(self, cursor: Cursor, size: u32, most: u32) -> Result<u32, BadCursor> {
        let from = self.cursor;
        let distance = match cursor.wrap.wrapping_sub(from.wrap) {
            0 if cursor == from => return Ok(0),
            _ if cursor.count >= size => None,
            0 => cursor.count.checked_sub(from.count),
            1 => size.wrapping_sub(from.count).checked_add(cursor.count),
            _ => None,
        };
        distance
            .filter(|&distance| distance <= most)
            .ok_or(BadCursor)
    }

    /// The bytes since `earlier`, which is in the same ring.
    #[inline]
    pub fn since(self, earlier: Self) -> u32 {
        self.total.wrapping_sub(earlier.total) as u32
    }

    /// The cursor as it would be if laps were of `size` bytes.
    pub fn in_ring(self, size: u32) -> Cursor {
        Cursor {
            wrap: self.total.checked_div(size.into()).unwrap_or(0) as u16,
            count: self.total.checked_rem(size.into()).unwrap_or(0) as u32,
        }
    }

    #[inline]
    pub fn span(self, len: u32, size: u32) -> Span {
        // Only an elastic ring is shorter than a lap, and its size is a power of two.
        let offset = match self.cursor.count {
            count if count < size => count,
            count => count & size.wrapping_sub(1),
        };
        Span {
            offset,
            len,
            before_wrap: len.min(size.saturating_sub(offset)),
        }
    }
}

/// Consecutive bytes of a ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub offset: u32,
    pub len: u32,
    pub before_wrap: u32,
}

impl Span {
    /// Its two `(offset, len)` pieces in memory where the ring starts at `base`. Either may be empty.
    #[inline]
    pub fn pieces(self, base: u32) -> [(u32, u32); 2] {
        let wrapped = self.len.saturating_sub(self.before_wrap);
        [
            (base.wrapping_add(self.offset), self.before_wrap),
            (base, wrapped),
        ]
    }
}
