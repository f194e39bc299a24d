// SPDX-License-Identifier: GPL-2.0

//! A connection's one timer, which is set for the earliest of its deadlines, and its timeouts.

use super::{Connection, Effects, State, USUAL_RECEIVE_BUFFER};
use crate::{
    budget,
    core::transport::{hooks, Transport},
    sys::{self, WorkItem},
    wire::Instant,
};
use kernel::{prelude::*, sync::Arc};

/// How long an orphan waits for a peer that reads nothing. TCP gives up within this time, once its
/// window probes have backed off to two minutes.
pub(super) const ORPHAN_MS: u32 = 360_000;
/// How long a closed socket whose bytes have all gone waits for the peer's last message.
const PEER_CLOSE_MS: u32 = 60_000;
/// How often an orphan checks whether TCP has been reset, since no socket watches for that.
const RESET_CHECK_MS: u32 = 2000;

impl Connection {
    /// When the connection times out, unless the peer makes progress.
    fn timeout_at(&self, state: &State) -> Option<Instant> {
        let is_released = state.closing.is_released;
        let wait = match (state.queue.is_empty(), self.sock.user_timeout_ms()) {
            (true, _) => is_released.then_some(PEER_CLOSE_MS),
            (false, 0) => is_released.then_some(ORPHAN_MS),
            (false, user_timeout) => Some(user_timeout),
        };
        Some(state.progress_at.after(wait?))
    }

    /// Makes sure that the work item runs by the earliest deadline in `state`.
    pub(in crate::core) fn set_timer(self: &Arc<Self>, state: &State) {
        if !state.transport.is_attached() {
            return;
        }
        let now = sys::now();
        // `timeout_at` misses `TCP_USER_TIMEOUT` for a queue that is about to get its first bytes.
        let user_timeout = match self.sock.user_timeout_ms() {
            0 => None,
            wait => Some(state.progress_at.after(wait)).filter(|&end| end > now),
        };
        let deadlines = [
            self.timeout_at(state),
            user_timeout,
            state.cork.until,
            state.transport.deadline(),
            state.stall.deadline(),
            state.charging.deadline(),
            state.is_orphan().then(|| now.after(RESET_CHECK_MS)),
        ];
        if let Some(deadline) = deadlines.into_iter().flatten().min() {
            self.queue_at(deadline);
        }
    }

    /// Sets `deadline` to `ms` from now, unless it is set already or `transport` has gone.
    #[inline(always)]
    pub(super) fn start_deadline(
        self: &Arc<Self>,
        deadline: &mut Option<Instant>,
        ms: u32,
        transport: &Transport,
    ) {
        if deadline.is_none() && transport.is_attached() {
            self.queue_at(*deadline.insert(sys::now().after(ms)));
        }
    }

    /// Sets the timer again after `TCP_USER_TIMEOUT` has changed.
    pub fn update_timer(self: &Arc<Self>) {
        self.set_timer(&self.state.lock());
    }

    /// Acts on the deadlines that have passed. Returns whether the wait for the peer's last message
    /// has timed out.
    pub(super) fn expire_timers(self: &Arc<Self>) -> bool {
        self.update_both(|state, other, effects| {
            let now = sys::now();
            state.cork.until.take_if(|until| *until <= now);
            self.expire_memory_timers(state, now);
            hooks::expire(self, state, effects, now);
            if state.is_undeliverable() || (state.is_orphan() && self.sock.has_failed()) {
                self.fail(state, effects, None);
            }
            let is_late = self.timeout_at(state).is_some_and(|end| end <= now);
            let gives_up = is_late && state.queue.is_empty();
            if is_late && !gives_up {
                self.time_out_queue(state, other, effects);
                state.progress_at = now;
            }
            if state.queue.is_empty() {
                state.closing.module = None;
            }
            if !gives_up {
                self.set_timer(state);
            }
            gives_up
        })
    }

    /// Deals with a send queue that has not moved for too long. Without `TCP_USER_TIMEOUT`, bytes
    /// that would be in a TCP reader's buffer by now are kept, since TCP would not lose them.
    fn time_out_queue(&self, state: &mut State, other: &mut State, effects: &mut Effects) {
        let is_kept = self.sock.user_timeout_ms() == 0
            && (hooks::force_delivery(state, other)
                || (state.queue.len() <= USUAL_RECEIVE_BUFFER && !budget::is_tight()));
        if !is_kept {
            self.fail(state, effects, Some(ETIMEDOUT));
        }
    }
}
