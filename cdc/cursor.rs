// SPDX-License-Identifier: GPL-2.0

//! Cursors, and the parts of a ring that lie between them (RFC 7609, section 4.3).

use super::BadCursor;

/// A cursor as a CDC message has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// How often the cursor has wrapped.
    pub wrap: u16,
    /// The offset in bytes since the last wrap.
    pub count: u32,
}

/// A validated cursor, with its offset in the stream.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    /// The number of bytes in the stream before the cursor.
    pub total: u64,
    pub cursor: Cursor,
}

impl Position {
    /// Returns the position `len` bytes later. Cursors wrap at `size`, which `len` must not exceed.
    #[inline]
    pub fn advanced(self, len: u32, size: u32) -> Self {
        let Cursor { wrap, count } = self.cursor;
        let count = count.wrapping_add(len);
        // A ring that isn't known yet has the size zero, and never wraps.
        let cursor = if count > size.wrapping_sub(1) {
            Cursor {
                wrap: wrap.wrapping_add(1),
                count: count.wrapping_sub(size),
            }
        } else {
            Cursor { wrap, count }
        };
        Self {
            total: self.total.wrapping_add(len.into()),
            cursor,
        }
    }

    /// Returns the position `len` bytes earlier. `len` must exceed neither `size` nor `total`.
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

    /// Returns how far ahead the peer's `cursor` is, or an error if that is more than `most`.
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

    /// Returns the number of bytes since `earlier`, which is a position in the same stream.
    #[inline]
    pub fn since(self, earlier: Self) -> u32 {
        self.total.wrapping_sub(earlier.total) as u32
    }

    /// Returns the cursor that this position would have if cursors wrapped at `size`.
    pub fn in_ring(self, size: u32) -> Cursor {
        Cursor {
            wrap: self.total.checked_div(size.into()).unwrap_or(0) as u16,
            count: self.total.checked_rem(size.into()).unwrap_or(0) as u32,
        }
    }

    /// Returns the `len` bytes that start here, in a ring of `size` bytes.
    #[inline]
    pub fn span(self, len: u32, size: u32) -> Span {
        // Only an elastic ring is smaller than the wrap size, and its size is a power of two.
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

/// Consecutive bytes of a ring, which may wrap around its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The offset of the first byte in the ring.
    pub offset: u32,
    /// The number of bytes.
    pub len: u32,
    /// How many of the bytes lie before the ring's end.
    pub before_wrap: u32,
}

impl Span {
    /// Returns the span's two `(offset, len)` pieces, in memory where the ring starts at `base`.
    /// Either may be empty.
    #[inline]
    pub fn pieces(self, base: u32) -> [(u32, u32); 2] {
        let wrapped = self.len.saturating_sub(self.before_wrap);
        [
            (base.wrapping_add(self.offset), self.before_wrap),
            (base, wrapped),
        ]
    }
}
