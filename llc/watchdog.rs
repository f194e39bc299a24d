// SPDX-License-Identifier: GPL-2.0

//! Detects a link that has stopped working without reporting an error.
//!
//! An idle link is probed with TEST LINK (RFC 7609, section 4.5.3).

use super::TICK_MS;

/// How many ticks a silent link may owe a reply or a completion while the group has another link.
const TIMEOUT_TICKS: u8 = 3;
/// A link counts as silent once it has received nothing for this long.
const SILENCE_MS: u32 = TIMEOUT_TICKS as u32 * TICK_MS;
/// The timeout for the last link, whose loss ends every connection, and for a link that still
/// receives messages, which under packet loss may only be slow to finish a long write.
const LONG_TIMEOUT_TICKS: u8 = 10;

/// What a link has done since the last tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkActivity {
    /// A message has arrived.
    pub heard: bool,
    /// Work requests were outstanding all the time, and none has completed.
    pub stuck: bool,
}

/// The timers of one link.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Watchdog {
    /// The time since the last message arrived.
    silent_ms: u32,
    /// A TEST LINK has been sent, and nothing has arrived since.
    probed: bool,
    /// The number of ticks in a row at which the link owed a reply or a completion.
    overdue_ticks: u8,
}

/// What a tick asks the caller to do with the link.
pub(super) enum Verdict {
    /// The link needs no action.
    Wait,
    /// The link needs a TEST LINK.
    Probe,
    /// The link has to be taken down.
    Lost,
}

impl Watchdog {
    /// Accounts for one tick. A link is probed after `idle_ms` of silence, and `is_last` says that
    /// the group has no other link.
    pub(super) fn tick(
        &mut self,
        activity: LinkActivity,
        idle_ms: Option<u32>,
        is_last: bool,
    ) -> Verdict {
        self.probed &= !activity.heard;
        self.silent_ms = if activity.heard {
            0
        } else {
            self.silent_ms.saturating_add(TICK_MS)
        };
        self.overdue_ticks = if activity.stuck || self.probed {
            self.overdue_ticks.saturating_add(1)
        } else {
            0
        };
        let timeout = if is_last || self.silent_ms < SILENCE_MS {
            LONG_TIMEOUT_TICKS
        } else {
            TIMEOUT_TICKS
        };
        if self.overdue_ticks >= timeout {
            Verdict::Lost
        } else if !self.probed && idle_ms.is_some_and(|idle_ms| self.silent_ms >= idle_ms) {
            self.probed = true;
            Verdict::Probe
        } else {
            Verdict::Wait
        }
    }

    /// Records that the caller has sent a TEST LINK of its own accord.
    pub(super) fn await_reply(&mut self) {
        self.probed = true;
    }

    /// Whether the link has owed a reply or a completion for a whole tick.
    pub(super) fn is_suspect(&self) -> bool {
        self.overdue_ticks != 0
    }
}
