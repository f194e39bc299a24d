// SPDX-License-Identifier: GPL-2.0

//! The pages of a message with `MSG_SPLICE_PAGES`, which `sendfile` and `splice` send.

use super::Outgoing;
use crate::sys::{mm::fragments::Fragment, raw};

/// Shorter pieces are copied. That costs no more, and a few bytes can't hold on to many pages.
const LEAST_AVERAGE: usize = 1024;

/// A position in a message's page vector.
struct Position {
    entry: *const raw::bio_vec,
    /// The number of entries from `entry` on.
    count: usize,
    /// How many bytes of `entry` are before the position.
    skip: u32,
}

impl Outgoing<'_> {
    #[inline]
    fn position(&self) -> Position {
        let (mut skip, mut count) = (0, 0);
        // SAFETY: The helper only reads the iterator, which is the message's.
        let entry = unsafe { raw::rs_iov_iter_bvec(self.0.iter, &mut skip, &mut count) };
        Position {
            entry,
            count,
            skip: skip as u32,
        }
    }

    #[inline]
    fn allows_references(&self) -> bool {
        self.0.flags & (raw::MSG_SPLICE_PAGES | raw::MSG_OOB) == raw::MSG_SPLICE_PAGES
    }

    /// Whether the sender lets us keep references to its pages, and that is better than a copy.
    #[inline]
    pub fn lends_pages(&self) -> bool {
        self.allows_references()
            && (1..=self.left() as usize / LEAST_AVERAGE).contains(&self.position().count)
    }

    /// Offers `take` up to `most` of the next bytes, as fragments of live folios on which references
    /// may be taken. It returns how many of the bytes it has kept, which then count as sent.
    #[inline]
    pub(in crate::sys) fn lend(
        &mut self,
        most: u32,
        take: impl FnOnce(&mut dyn FnMut() -> Option<Fragment>) -> u32,
    ) -> u32 {
        if !self.allows_references() {
            return 0;
        }
        let mut at = self.position();
        let mut left = most.min(self.left());
        let taken = take(&mut || {
            if left == 0 || at.count == 0 {
                return None;
            }
            let (mut in_entry, mut in_folio) = (0, 0);
            // SAFETY: The entry is one of the message's, and has at least `skip` bytes.
            let start =
                unsafe { raw::rs_bvec_address(at.entry, at.skip, &mut in_entry, &mut in_folio) };
            if start.is_null() {
                return None;
            }
            let len = in_entry.min(in_folio).min(left);
            left = left.wrapping_sub(len);
            at.skip = at.skip.wrapping_add(len);
            if len == in_entry {
                at.entry = at.entry.wrapping_byte_add(raw::RS_BVEC_SIZE);
                (at.count, at.skip) = (at.count.wrapping_sub(1), 0);
            }
            Some(Fragment {
                start: start.cast(),
                len,
            })
        })
        .min(self.left());
        // SAFETY: The iterator is the message's, and has that many bytes.
        unsafe { raw::iov_iter_advance(self.0.iter, taken as usize) };
        self.0.last_copy = taken as usize;
        self.0.left = self.0.left.wrapping_sub(taken);
        taken
    }
}
