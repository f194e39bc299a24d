// SPDX-License-Identifier: GPL-2.0

//! Checks that RoCE packets reach the peer, before a link is given a connection.
//!
//! At first contact, the server's CONFIRM LINK is the check. At a subsequent contact the client
//! sends TEST LINK, since only the client knows that both ends still have the group. The peer's
//! adapter acknowledges either at once, however slow its host is, so silence soon shows that the
//! path is blocked.

use super::{Group, State, Status};
use crate::{
    clc::Reason,
    ib::Waiter,
    llc::LinkId,
    sys::{self, invariant, WorkItem},
    wire::Instant,
};
use kernel::sync::Arc;

/// The timeout is counted in steps of this length, so that a pause of this host doesn't use it up.
const STEP_MS: u32 = 100;
/// How long an acknowledgement may take, on top of two round trips. An adapter's own retries take
/// as long.
const TIMEOUT_MS: u32 = 1000;
/// A successful check also counts for the connections that arrive this soon after it.
const VALID_MS: u32 = 10;

/// The state of the latest check.
#[derive(Clone, Copy)]
pub(super) enum Reachability {
    /// The peer was reachable at that time.
    Confirmed(Instant),
    /// The check times out after so many `steps`, the first of which ends at `next`.
    Pending {
        steps: u32,
        next: Instant,
    },
    TimedOut,
}

/// When a connection's Accept arrived, and the round-trip time that TCP has measured.
#[derive(Clone, Copy)]
pub struct AcceptTiming {
    pub arrived_at: Instant,
    pub round_trip_ms: u32,
}

impl State {
    /// Records that the peer has acknowledged an LLC message, or has sent any message.
    pub(super) fn confirm_reachability(&mut self) {
        self.reachability = Reachability::Confirmed(sys::now());
        self.resources.wake_waiters();
    }

    fn fail_reachability_check(&mut self) {
        self.reachability = Reachability::TimedOut;
        if self.status() == Status::Confirming {
            self.resources.down = Some(Reason::LINK_TIMEOUT);
        }
        self.resources.wake_waiters();
    }
}

impl Group {
    /// Starts the timeout for a CONFIRM LINK or TEST LINK that is about to be sent.
    pub(super) fn start_reachability_check(
        self: &Arc<Self>,
        state: &mut State,
        round_trip_ms: u32,
    ) {
        let steps = round_trip_ms.saturating_mul(2).saturating_add(TIMEOUT_MS) / STEP_MS;
        let next = sys::now().after(STEP_MS);
        state.reachability = Reachability::Pending { steps, next };
        // The work item cancels its timer when the group ends, so nothing else may set that timer.
        self.queue();
    }

    /// Returns whether a link has worked since about the time of the Accept. If that isn't known
    /// yet, a check is started and `waiter` is woken when it ends.
    pub fn check_reachability(
        self: &Arc<Self>,
        accept: AcceptTiming,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<bool, Reason> {
        let state = &mut *self.state.lock();
        match state.reachability {
            // The server has only just received the reply to its CONFIRM LINK.
            _ if state.status() != Status::Up => return Ok(true),
            Reachability::Confirmed(at) if accept.arrived_at <= at.after(VALID_MS) => {
                return Ok(true)
            }
            Reachability::TimedOut => return Err(Reason::PEER_FAILED),
            Reachability::Pending { .. } => {}
            Reachability::Confirmed(_) => {
                // Messages from before the check say nothing about the present.
                self.take_has_received();
                self.start_reachability_check(state, accept.round_trip_ms);
                self.drive_llc(state, |control, driver, _| control.test_links(driver));
            }
        }
        state.resources.add_waiter(waiter);
        Ok(false)
    }

    /// Returns whether any link has received a message since the last call.
    fn take_has_received(&self) -> bool {
        LinkId::ALL
            .map(|id| self.link(id).take_has_received())
            .contains(&true)
    }

    /// Counts a pending check down, and returns when to do so again.
    pub(super) fn advance_reachability_check(&self) -> Option<Instant> {
        let state = &mut *self.state.lock();
        let now = sys::now();
        match state.reachability {
            Reachability::Confirmed(_) => {}
            Reachability::Pending { next, .. } if now < next => return Some(next),
            // Any message will do, since on a busy link the request queues behind data.
            _ if self.take_has_received() => state.confirm_reachability(),
            Reachability::Pending { steps, .. } if steps > 1 => {
                let steps = invariant::sub(steps, 1);
                let next = now.after(STEP_MS);
                state.reachability = Reachability::Pending { steps, next };
                return Some(next);
            }
            Reachability::Pending { .. } => state.fail_reachability_check(),
            Reachability::TimedOut => {}
        }
        None
    }
}
