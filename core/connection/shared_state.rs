// SPDX-License-Identifier: GPL-2.0

//! A connection's spinlock. It covers two states, so that both ends of a connection within one
//! kernel can be under one lock. Any other connection leaves the second state blank.

use super::State;
use crate::sys::{new_bh_lock, BhGuard, BhLock};
use core::ops::{Deref, DerefMut};
use kernel::{prelude::*, sync::Arc};

/// One connection's handle on the two states.
pub struct SharedState {
    states: Arc<BhLock<[State; 2]>>,
    is_second: bool,
}

impl SharedState {
    /// Both states start blank. They are made in place, since the stack has no room for copies.
    #[inline(never)]
    pub(super) fn new() -> Result<Self> {
        let states = new_bh_lock!(pin_init::init_array_from_fn(|_| State::blank()));
        Ok(Self {
            states: Arc::pin_init(states, GFP_KERNEL_ACCOUNT)?,
            is_second: false,
        })
    }

    /// The handle for the connection that has the other state.
    pub fn other_half(&self) -> Self {
        Self {
            states: self.states.clone(),
            is_second: !self.is_second,
        }
    }

    #[inline(always)]
    pub(in crate::core) fn lock(&self) -> Guard<'_> {
        Guard {
            states: self.states.lock(),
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
