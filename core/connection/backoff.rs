// SPDX-License-Identifier: GPL-2.0

//! A deadline whose wait doubles for as long as nothing changes.

use crate::wire::Instant;

const FIRST_MS: u32 = 20;

#[derive(Default)]
pub struct Backoff {
    pub due: Option<Instant>,
    wait_ms: u32,
}

impl Backoff {
    /// Whether the deadline is set with the shortest wait.
    #[inline]
    pub fn is_near(&self) -> bool {
        self.wait_ms == FIRST_MS
    }

    /// Sets the deadline with the shortest wait, and returns it.
    pub fn start(&mut self, now: Instant) -> Instant {
        self.wait_ms = FIRST_MS;
        *self.due.insert(now.after(FIRST_MS))
    }

    /// Sets the deadline with twice the last wait, up to `longest_ms`.
    pub fn repeat(&mut self, now: Instant, longest_ms: u32) {
        self.wait_ms = self.wait_ms.saturating_mul(2).max(FIRST_MS).min(longest_ms);
        self.due = Some(now.after(self.wait_ms));
    }

    pub fn stop(&mut self) {
        *self = Self::default();
    }
}
