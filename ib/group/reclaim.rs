// SPDX-License-Identifier: GPL-2.0

//! Frees a group's unused RMBs when they expire, or when memory is short.
//!
//! An RMB's rkeys are withdrawn from the peer first (RFC 7609, section 3.5.5.2.2), so freeing one
//! may take several passes.

use super::{Group, State};
use crate::{
    ib::rmb_pool::Slot,
    llc::RkeyState,
    sys::{self, invariant, WorkItem},
    wire::Instant,
};
use kernel::sync::Arc;

/// How long it usually takes to withdraw a retired RMB's rkeys from the peer.
const WITHDRAWAL_MS: u32 = 20;

impl Group {
    /// Has the work item free about `pages` of cached RMBs, and returns how many pages that will
    /// be. This can be called from any context.
    pub(in crate::ib) fn evict(self: &Arc<Self>, state: &mut State, pages: usize) -> usize {
        let now = sys::now();
        let evicted = state.resources.pool.evict(pages, now);
        if evicted != 0 {
            state.next_reclaim = Some(now);
            self.queue();
        }
        evicted
    }

    pub(super) fn reclaim_if_due(self: &Arc<Self>) {
        let now = sys::now();
        let due = self.state.lock().next_reclaim.take_if(|at| *at <= now);
        if due.is_some() {
            self.reclaim(now);
        }
    }

    fn reclaim(self: &Arc<Self>, now: Instant) {
        let mut state = self.state.lock();
        let quarantines_ended = state.resources.pool.expire(now);
        state.members = invariant::sub(state.members, quarantines_ended);
        let mut first = 0;
        while let Some(index) = state.resources.pool.next_retired(first) {
            first = invariant::add(index, 1);
            let slot = self.withdraw_rmb(&mut state, index, now);
            // Dropping an RMB sleeps.
            drop(state);
            drop(slot);
            state = self.state.lock();
        }
    }

    /// Starts or continues to withdraw the rkeys of the retired RMB at `index`. Once the peer has
    /// forgotten them, this takes the RMB out of the pool and returns it.
    fn withdraw_rmb(
        self: &Arc<Self>,
        state: &mut State,
        index: usize,
        now: Instant,
    ) -> Option<Slot> {
        let mut has_started = false;
        let mut is_gone = false;
        self.drive_llc(state, |control, driver, _| {
            has_started = control.rkey_state(index) == RkeyState::Usable;
            control.retire_rmb(index, driver);
            is_gone = control.rkey_state(index) == RkeyState::Gone;
        });
        // Only progress brings the next pass forward, so that a dead link isn't polled.
        if has_started || is_gone {
            state.next_reclaim = Some(now.after(WITHDRAWAL_MS));
        }
        if is_gone {
            state.resources.pool.remove(index)
        } else {
            None
        }
    }
}
