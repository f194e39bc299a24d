// SPDX-License-Identifier: GPL-2.0

//! The connections that wait for room in a link's send queue. They are served round robin.

/// How many senders a link tells apart.
pub const SLOTS: usize = 512;

/// A set of slots, each of which stands for one sender.
#[derive(Default)]
pub struct WaitingSenders {
    bitmap: [u64; SLOTS / 64],
    /// How many bits are set.
    count: usize,
    /// The slot that was served last.
    last: usize,
}

impl WaitingSenders {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Adds `slot` to the set if it `waits`, and removes it otherwise. Returns whether the set has
    /// changed.
    pub fn set(&mut self, slot: usize, waits: bool) -> bool {
        let Some(word) = self.bitmap.get_mut(slot / 64) else {
            return false;
        };
        let bit = 1 << (slot % 64);
        let changes = (*word & bit != 0) != waits;
        if changes {
            *word ^= bit;
            self.count = self.count.wrapping_add_signed(if waits { 1 } else { -1 });
        }
        changes
    }

    /// Removes and returns the first waiting slot after the one that was served last.
    pub fn pop(&mut self) -> Option<usize> {
        if self.is_empty() {
            return None;
        }
        let last = self.last;
        self.last = (1..=SLOTS)
            .map(|step| last.wrapping_add(step) % SLOTS)
            .find(|&slot| self.set(slot, false))?;
        Some(self.last)
    }
}
