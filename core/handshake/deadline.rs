// SPDX-License-Identifier: GPL-2.0

//! The handshake's time limits.

use super::{Common, Phase, Step, Stop};
use crate::{
    sys::{self, net::Sock},
    wire::Instant,
};
use core::ops::RangeInclusive;

/// How long an end may wait for its link group before it answers. The C module waits 6 s for the
/// answer.
pub const PREPARE_MS: u32 = 4000;
/// How long the whole exchange may take. It covers TCP's first nine retransmissions.
const EXCHANGE_MS: u32 = 110_000;
/// The range of polling intervals for a sock in a sockmap, which doesn't pass TCP's wake-ups on.
const POLL_MS: RangeInclusive<u32> = 4..=1000;

impl Common {
    /// Starts the clock for an exchange that the program waits for.
    pub(super) fn begin_exchange(&mut self, sock: &Sock) {
        self.started = sys::now();
        self.phase = Phase::Negotiating;
        self.deadline = Some(self.exchange_deadline(sock));
    }

    /// Returns when the exchange fails. As on TCP, `TCP_USER_TIMEOUT` limits a wait for the peer.
    pub(super) fn exchange_deadline(&self, sock: &Sock) -> Instant {
        match sock.user_timeout_ms() {
            0 => self.started.after(EXCHANGE_MS),
            timeout => self.started.after(timeout.min(EXCHANGE_MS)),
        }
    }

    /// Returns how long the current exchange has lasted.
    pub(super) fn elapsed_ms(&self) -> u32 {
        u32::try_from(sys::now().0.saturating_sub(self.started.0)).unwrap_or(u32::MAX)
    }

    /// Returns when the handshake must be advanced again if nothing wakes it.
    pub(super) fn next_poll(&self, sock: &Sock) -> Option<Instant> {
        let delay = (self.elapsed_ms() / 4)
            .max(*POLL_MS.start())
            .min(*POLL_MS.end());
        let poll = sock.has_other_user().then(|| sys::now().after(delay));
        [self.deadline, poll].into_iter().flatten().min()
    }

    /// Sets the deadline to `ms` from now.
    pub(super) fn set_timeout(&mut self, ms: u32) {
        self.deadline = Some(sys::now().after(ms));
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= sys::now())
    }

    /// Keeps waiting, or ends the handshake with `stop` if the deadline has passed.
    pub(super) fn wait_or(&self, stop: Stop) -> Result<Step, Stop> {
        if self.has_timed_out() {
            Err(stop)
        } else {
            Ok(Step::Wait)
        }
    }
}
