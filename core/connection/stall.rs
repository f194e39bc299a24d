// SPDX-License-Identifier: GPL-2.0

//! What happens when a reader has let its ring fill.
//!
//! A stream that flows is fastest within its ring. The rest of the receive buffer is used only when
//! the reader has stopped, or waits to see more bytes at once than the ring holds. The work item
//! checks for that from time to time, and then asks the transport for more room.

use super::{backoff::Backoff, Connection, Effects, State};
use crate::{
    core::transport::hooks,
    sys::{self, net::poll, WorkItem},
    wire::Instant,
};
use kernel::sync::Arc;

/// The longest time between two checks of a stalled reader, whose `SO_RCVBUF` may have changed.
const LONGEST_CHECK_MS: u32 = 16_000;
/// The longest time between two attempts to get memory for a program that waits.
pub const MEMORY_RETRY_MS: u32 = 250;

#[derive(Default)]
pub struct Stall {
    check: Backoff,
    /// How many bytes had been read at the last check.
    consumed: u64,
    /// The ring has been full at some time since the last check.
    was_full: bool,
}

impl Stall {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.check.due
    }
}

/// What a check leaves for the work item to do outside the lock.
#[derive(Default)]
struct Plan {
    /// The ring is spilled until this many unread bytes fit.
    spill_for: Option<u32>,
    /// The received bytes move to pages that the reader's cgroup pays for.
    recharges: bool,
}

impl Connection {
    /// Whether the program waits for bytes that can't arrive unless the buffer grows.
    #[inline]
    pub(in crate::core) fn reader_needs_room(&self, state: &State) -> bool {
        let inbound = &state.flow.inbound;
        (inbound.is_full() || state.transport.blocks_peer())
            && self.sock.low_water().max(state.sizing.peeked) > inbound.unread().max(1)
    }

    /// Notes that bytes have arrived which fill the ring.
    pub(in crate::core) fn note_full(&self, state: &mut State, effects: &mut Effects) {
        let stall = &mut state.stall;
        stall.was_full = true;
        let is_stalled = stall.consumed == state.flow.inbound.consumed();
        effects.queue_work |= is_stalled || !stall.check.is_near() || self.reader_needs_room(state);
    }

    pub(in crate::core) fn check_stall_soon(self: &Arc<Self>, state: &mut State) {
        if !state.stall.check.is_near() && state.transport.is_attached() {
            self.queue_at(state.stall.check.start(sys::now()));
        }
    }

    /// Brings a pending check forward, because the program has read.
    #[inline]
    pub(super) fn note_reader_moved(self: &Arc<Self>, state: &mut State) {
        if state.stall.check.due.is_some() {
            self.check_stall_soon(state);
        }
    }

    /// Checks the reader, and gets the memory that it needs. Sleeps.
    pub(super) fn handle_stall(self: &Arc<Self>) {
        let plan =
            self.update_both(|state, other, effects| self.check_stall(state, other, effects));
        if plan.recharges {
            self.recharge();
        }
        if plan.spill_for.is_some_and(|it| self.spill(it).is_err()) {
            self.update(|state, effects| self.waive_low_water(state, effects));
        }
    }

    fn check_stall(&self, state: &mut State, other: &mut State, effects: &mut Effects) -> Plan {
        if !state.transport.is_attached() || state.closing.is_released {
            state.stall.check.stop();
            return Plan::default();
        }
        if state.charging.needs_check {
            self.check_payers(state);
        }
        if state.transport.blocks_peer() {
            self.waive_low_water(state, effects);
        }
        let is_stalled = state.stall.consumed == state.flow.inbound.consumed();
        let is_due = self.schedule_next_check(state, is_stalled);
        let mut plan = Plan {
            recharges: is_due && is_stalled && state.charging.needs_check,
            spill_for: None,
        };
        let inbound = &state.flow.inbound;
        if !inbound.is_full() || inbound.expects_growth() || !state.flow.can_produce() {
            return plan;
        }
        let capacity = if is_stalled { self.capacity(state) } else { 0 };
        plan.spill_for = hooks::make_room(self, state, other, capacity);
        let is_waiting = self.reader_needs_room(state) || self.is_below_low_water(state);
        if is_waiting && plan.spill_for.is_none() && !state.flow.inbound.offer_room() {
            self.waive_low_water(state, effects);
        }
        plan
    }

    /// Asks for a ring of `capacity` bytes, or for one that holds what the reader waits for.
    /// Returns that size if the present ring and the spill together are smaller.
    pub(in crate::core) fn grow_ring(&self, state: &mut State, capacity: u32) -> Option<u32> {
        let wanted = capacity.max(self.awaited(state));
        let inbound = &mut state.flow.inbound;
        inbound.grow_towards(wanted);
        let present = inbound.size().saturating_add(inbound.spilled());
        (wanted > present).then_some(wanted)
    }

    fn is_below_low_water(&self, state: &State) -> bool {
        let inline = || self.sock.urgent_is_inline();
        let inbound = &state.flow.inbound;
        !inbound.is_readable(self.sock.low_water(), inline)
    }

    /// Makes the socket readable below `SO_RCVLOWAT`, because no more bytes can arrive.
    fn waive_low_water(&self, state: &mut State, effects: &mut Effects) {
        if self.is_below_low_water(state) {
            state.flow.inbound.set_under_pressure();
            effects.events |= poll::IN;
        }
    }

    /// Sets the time of the next check, if one is needed. Returns whether this one was due.
    fn schedule_next_check(&self, state: &mut State, is_stalled: bool) -> bool {
        let now = sys::now();
        // Nothing tells a connection that memory has returned, or that it has been accepted.
        let must_poll =
            self.reader_needs_room(state) || (state.charging.needs_check && !self.sock.has_file());
        let inbound = &state.flow.inbound;
        let stall = &mut state.stall;
        let is_due = stall.check.due.is_some_and(|due| due <= now);
        let can_wait = stall.check.is_near() || (is_stalled && !must_poll);
        if !is_due && stall.check.due.is_some() && can_wait {
            return false;
        }
        let was_full = core::mem::take(&mut stall.was_full);
        stall.consumed = inbound.consumed();
        let is_full = inbound.is_full() && state.flow.can_produce();
        if !(was_full || is_full || state.charging.needs_check) {
            stall.check.stop();
        } else if is_stalled && is_due {
            let longest = if must_poll {
                MEMORY_RETRY_MS
            } else {
                LONGEST_CHECK_MS
            };
            stall.check.repeat(now, longest);
        } else {
            stall.check.start(now);
        }
        is_due
    }
}
