// SPDX-License-Identifier: GPL-2.0

//! A connection's spinlock. It covers two states, so that both ends of a connection within one
//! kernel can be under one lock. Any other connection leaves the second state blank.

use super::State;
use crate::sys::{net::SleepSlot, new_bh_lock, BhGuard, BhLock};
use core::ops::{Deref, DerefMut};
use kernel::{prelude::*, sync::Arc};

/// The tasks that sleep for one connection, apart from those on its socket's wait queue.
#[derive(Default)]
pub struct Sleepers {
    pub reader: SleepSlot,
    /// A writer that waits for room in a mapped ring.
    pub writer: SleepSlot,
}

#[pin_data]
struct Shared {
    #[pin]
    states: BhLock<[State; 2]>,
    sleepers: [Sleepers; 2],
}

/// One connection's handle on the two states.
pub struct SharedState {
    shared: Arc<Shared>,
    is_second: bool,
}

impl SharedState {
    /// Both states start blank. They are made in place, since the stack has no room for copies.
    #[inline(never)]
    pub(super) fn new() -> Result<Self> {
        let shared = pin_init!(Shared {
            states <- new_bh_lock!(pin_init::init_array_from_fn(|_| State::blank())),
            sleepers: Default::default(),
        });
        Ok(Self {
            shared: Arc::pin_init(shared, GFP_KERNEL_ACCOUNT)?,
            is_second: false,
        })
    }

    /// The handle for the connection that has the other state.
    pub fn other_half(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            is_second: !self.is_second,
        }
    }

    #[inline(always)]
    pub(super) fn sleepers(&self) -> &Sleepers {
        match (&self.shared.sleepers, self.is_second) {
            ([ours, _], false) | ([_, ours], true) => ours,
        }
    }

    /// The sleeping reader of the connection that has the other state.
    #[inline(always)]
    pub(in crate::core) fn other_reader(&self) -> &SleepSlot {
        match (&self.shared.sleepers, self.is_second) {
            ([_, other], false) | ([other, _], true) => &other.reader,
        }
    }

    #[inline(always)]
    pub(in crate::core) fn lock(&self) -> Guard<'_> {
        Guard {
            states: self.shared.states.lock(),
            is_second: self.is_second,
        }
    }
}

/// The held lock, which dereferences to the handle's own state.
pub(in crate::core) struct Guard<'a> {
    states: BhGuard<'a, [State; 2]>,
    is_second: bool,
}

impl Guard<'_> {
    /// Returns the handle's own state and the other one.
    #[inline]
    pub fn both(&mut self) -> (&mut State, &mut State) {
        match (&mut *self.states, self.is_second) {
            ([ours, other], false) | ([other, ours], true) => (ours, other),
        }
    }
}

impl Deref for Guard<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        match (&*self.states, self.is_second) {
            ([ours, _], false) | ([_, ours], true) => ours,
        }
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.both().0
    }
}
