// SPDX-License-Identifier: GPL-2.0

//! Detects a one-way stream of writes from a local peer.
//!
//! Waking the reader for each write costs several times what the write does. So the reader naps
//! instead, for as long as each nap gathers a batch. The writer's `TCP_NODELAY` turns this off, as
//! it does Nagle's algorithm.

pub const NAP_MICROSECONDS: u32 = 30;
/// The first nap comes after this many waits in a row that writes ended, with no reply.
const STREAK: u32 = 16;
/// A nap that gathers fewer writes than this ends the streak.
const BATCH: u32 = 4;

#[derive(Default)]
pub struct Batching {
    /// The number of writes since the reader last found nothing.
    writes: u32,
    streak: u32,
}

impl Batching {
    #[inline]
    pub fn note_write(&mut self) {
        self.writes = self.writes.wrapping_add(1);
    }

    /// The reader has written, so the peer may wait for each reply, and a nap would delay it.
    #[inline]
    pub fn note_reply(&mut self) {
        self.streak = 0;
    }

    /// Whether the reader takes the stream in batches.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.streak == STREAK
    }

    /// Notes that the reader has found nothing, and returns whether it should nap.
    #[inline]
    pub fn should_nap(&mut self) -> bool {
        let least = if self.is_on() { BATCH } else { 1 };
        self.streak = if core::mem::take(&mut self.writes) < least {
            0
        } else {
            self.streak.wrapping_add(1).min(STREAK)
        };
        self.is_on()
    }
}
