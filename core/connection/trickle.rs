// SPDX-License-Identifier: GPL-2.0

//! Notices a one-way stream of small writes from a local peer.
//!
//! Waking its reader for each costs several times what the write does. So the reader naps instead,
//! for as long as each nap gathers a batch. Like Nagle's algorithm, the writer's `TCP_NODELAY`
//! turns that off.

pub const NAP_MICROSECONDS: u32 = 30;
/// The waits in a row, each ended by small writes and with no answer, before the first nap.
const STREAK: u32 = 16;
/// A nap that gathers fewer writes ends the streak.
const BATCH: u32 = 4;

#[derive(Default)]
pub struct Trickle {
    /// Since the reader last found nothing.
    writes: u32,
    streak: u32,
}

impl Trickle {
    #[inline(always)]
    pub fn dripped(&mut self) {
        self.writes = self.writes.wrapping_add(1);
    }

    /// The reader has written, so its peer may be waiting for that.
    #[inline(always)]
    pub fn answered(&mut self) {
        self.streak = 0;
    }

    /// The reader has found nothing. Returns whether it should nap rather than wait to be woken.
    #[inline]
    pub fn suggests_nap(&mut self) -> bool {
        let least = if self.streak == STREAK { BATCH } else { 1 };
        self.streak = if core::mem::take(&mut self.writes) < least {
            0
        } else {
            self.streak.wrapping_add(1).min(STREAK)
        };
        self.streak == STREAK
    }
}
