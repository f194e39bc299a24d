// SPDX-License-Identifier: GPL-2.0

//! Frees a group's unused RMBs: when their time is up, or when memory is short.

use super::{Group, State};
use crate::{
    llc::Standing,
    sys::{self, Worker},
    wire::Instant,
};
use kernel::sync::Arc;

/// The peer has usually been told of a retired RMB by then.
const WITHDRAWAL_MS: u32 = 20;

impl Group {
    /// Has up to about `pages` of cached RMBs freed soon, and returns how many. Any context.
    pub(in crate::core) fn evict(self: &Arc<Self>, state: &mut State, pages: usize) -> usize {
        let now = sys::now();
        let evicted = state.assets.pool.evict(pages, now);
        if evicted != 0 {
            state.next_sweep = Some(now);
            self.run_soon();
        }
        evicted
    }

    pub(super) fn sweep_if_due(self: &Arc<Self>) {
        let now = sys::now();
        let is_due = self
            .state
            .lock()
            .next_sweep
            .take_if(|at| *at <= now)
            .is_some();
        if is_due {
            self.sweep(now);
        }
    }

    fn sweep(self: &Arc<Self>, now: Instant) {
        let mut state = self.state.lock();
        state.seats = state.seats.saturating_sub(state.assets.pool.expire(now));
        let mut first = 0;
        while let Some(index) = state.assets.pool.next_retired(first) {
            first = index.saturating_add(1);
            let mut standings = [Standing::Pending; 2];
            self.steer(&mut state, |control, hands, _| {
                let before = control.standing(index);
                control.retire_rmb(index, hands);
                standings = [before, control.standing(index)];
            });
            // Only progress brings the next sweep forward, so a dead link isn't polled.
            if standings[0] == Standing::Usable || standings[1] == Standing::Gone {
                state.next_sweep = Some(now.after(WITHDRAWAL_MS));
            }
            let slot = (standings[1] == Standing::Gone).then(|| state.assets.pool.take(index));
            drop(state);
            drop(slot);
            state = self.state.lock();
        }
    }
}
