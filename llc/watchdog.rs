// SPDX-License-Identifier: GPL-2.0

//! Notices that a link has stopped working without a word.

use super::TICK_MS;

/// How many ticks a silent link may owe an answer while the group has another.
const PATIENCE: u8 = 3;
const SILENCE_MS: u32 = PATIENCE as u32 * TICK_MS;
/// The same for the last link, whose loss ends every connection, and for one that still brings
/// messages: under loss it may only be slow to finish a long write.
const LONG_PATIENCE: u8 = 10;

/// What a link has done since the last tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pulse {
    /// A message has arrived.
    pub heard: bool,
    /// Requests were waiting all the time, and none has completed.
    pub stuck: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Watchdog {
    silent_ms: u32,
    probed: bool,
    strikes: u8,
}

pub(super) enum Verdict {
    Wait,
    Probe,
    Lost,
}

impl Watchdog {
    pub(super) fn tick(&mut self, pulse: Pulse, idle_ms: Option<u32>, is_last: bool) -> Verdict {
        self.probed &= !pulse.heard;
        self.silent_ms = match pulse.heard {
            true => 0,
            false => self.silent_ms.saturating_add(TICK_MS),
        };
        self.strikes = match pulse.stuck || self.probed {
            true => self.strikes.saturating_add(1),
            false => 0,
        };
        let patience = match is_last || self.silent_ms < SILENCE_MS {
            true => LONG_PATIENCE,
            false => PATIENCE,
        };
        if self.strikes >= patience {
            Verdict::Lost
        } else if !self.probed && idle_ms.is_some_and(|idle_ms| self.silent_ms >= idle_ms) {
            self.probed = true;
            Verdict::Probe
        } else {
            Verdict::Wait
        }
    }

    /// A probe has been sent out of turn.
    pub(super) fn await_answer(&mut self) {
        self.probed = true;
    }

    /// Whether it has owed an answer for a whole tick.
    pub(super) fn is_suspect(&self) -> bool {
        self.strikes != 0
    }
}
