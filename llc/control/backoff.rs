// SPDX-License-Identifier: GPL-2.0

//! The ADD LINK back-off: when a group that lacks a link next tries to add one.
//!
//! A port that comes back raises an event. A path that drops every packet raises none, so it is
//! retried without end, at growing intervals. A failure that may be either a passing shortage or
//! permanent gets a limited number of retries.

use crate::llc::LinkAttrs;
use crate::wire::{Gid, Instant};

const FIRST_PAUSE_MS: u32 = 2000;
const LONGEST_PAUSE_MS: u32 = 16_000;
/// A client waits this much longer, so that the server's own attempt comes first.
const CLIENT_DELAY_MS: u32 = 6000;
const MAX_LIMITED_RETRIES: u8 = 5;

/// The schedule of a group's attempts to add a link.
#[derive(Debug, Default)]
pub(super) struct AddLinkBackoff {
    /// The time of the next attempt, if one is planned.
    due: Option<Instant>,
    /// The length of the last pause.
    pause_ms: u32,
    /// How many of `MAX_LIMITED_RETRIES` have been used.
    limited_retries: u8,
    /// Our port and the peer's on the last link that was lost.
    lost_path: Option<(Gid, Gid)>,
    /// On a server, the client has asked for a link and waits for ADD LINK or a refusal.
    pub owes_reply: bool,
}

impl AddLinkBackoff {
    pub fn is_due(&self, now: Instant) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    pub fn retry_now(&mut self) {
        self.due = Some(Instant::default());
    }

    /// Cancels the planned attempt.
    pub fn clear(&mut self) {
        self.due = None;
    }

    pub fn ports_changed(&mut self) {
        self.limited_retries = 0;
        self.retry_now();
    }

    /// Plans an attempt after a pause, unless one is planned already.
    pub fn retry_later(&mut self, is_server: bool, now: Instant) {
        self.limited_retries = 0;
        self.pause(is_server, now);
    }

    /// Plans an attempt after a pause, for a client that has no attempt of the server's to wait
    /// for.
    pub fn retry_without_client_delay(&mut self, now: Instant) {
        self.retry_later(true, now);
    }

    /// Plans an attempt after a pause, but only `MAX_LIMITED_RETRIES` times in a row.
    pub fn retry_limited(&mut self, is_server: bool, now: Instant) {
        if self.limited_retries < MAX_LIMITED_RETRIES {
            self.limited_retries = self.limited_retries.saturating_add(1);
            self.pause(is_server, now);
        }
    }

    /// Plans a client's attempt after a pause, but only if it has used no limited retry yet.
    pub fn retry_once(&mut self, now: Instant) {
        if self.limited_retries == 0 {
            self.retry_limited(false, now);
        }
    }

    fn pause(&mut self, is_server: bool, now: Instant) {
        self.pause_ms = self
            .pause_ms
            .saturating_mul(2)
            .clamp(FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
        let delay = if is_server { 0 } else { CLIENT_DELAY_MS };
        self.due
            .get_or_insert(now.after(self.pause_ms).after(delay));
    }

    /// Whether the ports of `link` are those of the last lost link, and so have reached each other.
    pub fn has_worked(&self, link: &LinkAttrs) -> bool {
        self.lost_path == Some(path(link))
    }

    /// Starts the schedule anew after the loss of `link`.
    pub fn link_was_lost(&mut self, link: &LinkAttrs, is_server: bool, now: Instant) {
        self.pause_ms = 0;
        self.limited_retries = 0;
        self.lost_path = Some(path(link));
        if is_server {
            self.retry_now();
        } else {
            self.retry_later(is_server, now);
        }
    }
}

fn path(link: &LinkAttrs) -> (Gid, Gid) {
    (link.ours.port.gid, link.theirs.port.gid)
}
