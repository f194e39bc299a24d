// SPDX-License-Identifier: GPL-2.0

//! Wakes the reader of a one-way stream once for a batch of writes.
//!
//! A wake-up costs several times what a write does. So the first write of a batch only sets a timer,
//! and that wakes the reader, however it waits. The bytes can be read at once all the same. The
//! writer's `TCP_NODELAY` turns this off, as it does Nagle's algorithm.
//!
//! With or without the timer, an [`Epoll`] instance is woken only once until it looks at the socket.

/// How long a wake-up waits at first. A sleep of a program's own may be as late.
const SHORT_MICROSECONDS: u32 = 50;
/// How long it waits after a batch of `MANY_WRITES`, whose writer can't have paused for long.
const LONG_MICROSECONDS: u32 = 100;
const MANY_WRITES: u16 = 8;
/// With this many unread bytes the reader is woken at once.
pub const BATCH_BYTES: u32 = 128 << 10;
/// The first batch begins after this many wake-ups in a row with no reply.
const STREAK: u16 = 16;
/// Each batch that fails doubles that number, up to this many times.
const MOST_FAILURES: u8 = 6;
/// A batch has failed if it gathers fewer writes than this.
const LEAST_WRITES: u16 = 3;

/// What a write does about the reader's wake-up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    Now,
    /// It wakes the reader, and stops the timer.
    EndBatch,
    /// It sets the timer for this many microseconds.
    BeginBatch(u32),
}

/// What a wake-up would do for those on the wait queue of the reader's socket.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Epoll {
    /// Someone there may count each wake-up, as io_uring's multishot poll does.
    #[default]
    NotAlone,
    /// One epoll instance is the only waiter.
    Alone,
    /// That instance has the socket on its ready list, so a wake-up adds nothing until it has polled.
    Woken,
}

/// The reader's state.
#[derive(Default)]
pub struct Batching {
    /// The number of writes that wait for the timer, which is zero unless that is set.
    writes: u16,
    /// The number of wake-ups since the reader last wrote, or a batch failed.
    streak: u16,
    failures: u8,
    had_many_writes: bool,
}

impl Batching {
    /// The reader has written, so the peer may wait for each reply, and a batch would delay it.
    #[inline]
    pub fn note_reply(&mut self) {
        self.streak = 0;
    }

    /// Whether the reader takes the stream in batches.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.streak >= STREAK << self.failures.min(MOST_FAILURES)
    }

    /// Adds a write that `may_wait` to the present batch. Returns whether there is one.
    #[inline(always)]
    pub fn join(&mut self, may_wait: bool) -> bool {
        let joins = self.writes != 0 && may_wait;
        if joins {
            self.writes = self.writes.saturating_add(1);
        }
        joins
    }

    /// Decides for a write that has joined no batch, and for which the reader waits.
    #[inline(always)]
    pub fn plan(&mut self, may_wait: bool) -> Wake {
        if self.writes != 0 {
            self.writes = self.writes.saturating_add(1);
            self.end();
            Wake::EndBatch
        } else if !may_wait {
            Wake::Now
        } else if self.is_on() {
            self.writes = 1;
            Wake::BeginBatch(if self.had_many_writes {
                LONG_MICROSECONDS
            } else {
                SHORT_MICROSECONDS
            })
        } else {
            self.streak = self.streak.wrapping_add(1);
            Wake::Now
        }
    }

    /// Ends the present batch, and returns whether there was one.
    pub fn end(&mut self) -> bool {
        let writes = core::mem::take(&mut self.writes);
        match writes {
            0 => return false,
            LEAST_WRITES.. => self.failures = 0,
            _ => (self.streak, self.failures) = (0, self.failures.saturating_add(1)),
        }
        self.had_many_writes = writes >= MANY_WRITES;
        true
    }
}
