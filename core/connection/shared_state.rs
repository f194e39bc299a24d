// SPDX-License-Identifier: GPL-2.0

//! A connection's spinlock. It covers two states, so that both ends of a connection within one
//! kernel can be under one lock. Any other connection leaves the second state blank.

use super::State;
use crate::sys::{net::SleepSlot, PairGuard, PairHalf};
use kernel::prelude::*;

/// The tasks that sleep for one connection, apart from those on its socket's wait queue.
#[derive(Default)]
pub struct Sleepers {
    pub reader: SleepSlot,
    /// A writer that waits for room in a mapped ring.
    pub writer: SleepSlot,
}

/// One connection's handle on the two states.
pub struct SharedState(PairHalf<State, Sleepers>);

/// The held lock, which dereferences to the handle's own state.
pub(in crate::core) type Guard<'a> = PairGuard<'a, State>;

impl SharedState {
    /// Both states start blank. They are made in place, since the stack has no room for copies.
    #[inline(never)]
    pub(super) fn new() -> Result<Self> {
        PairHalf::new(State::blank).map(Self)
    }

    /// The handle for the connection that has the other state.
    pub fn other_half(&self) -> Self {
        Self(self.0.other_half())
    }

    #[inline(always)]
    pub(super) fn sleepers(&self) -> &Sleepers {
        self.0.unlocked()
    }

    /// The sleeping reader of the connection that has the other state.
    #[inline(always)]
    pub(in crate::core) fn other_reader(&self) -> &SleepSlot {
        &self.0.other_unlocked().reader
    }

    #[inline(always)]
    pub(in crate::core) fn lock(&self) -> Guard<'_> {
        self.0.lock()
    }
}
