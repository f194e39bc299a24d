// SPDX-License-Identifier: GPL-2.0

//! A connection's state behind its spinlock, which a local peer's state shares.

use super::State;
use crate::sys::{new_bh_lock, BhGuard, BhLock};
use core::ops::{Deref, DerefMut};
use kernel::{prelude::*, sync::Arc};

pub(super) struct End {
    /// The other one is blank, unless a local peer has joined.
    states: Arc<BhLock<[State; 2]>>,
    is_second: bool,
}

impl End {
    pub(super) fn new(state: State) -> Result<Self> {
        let states = new_bh_lock!([state, State::default()]);
        Ok(Self {
            states: Arc::pin_init(states, GFP_KERNEL_ACCOUNT)?,
            is_second: false,
        })
    }

    pub(super) fn opposite(&self) -> Self {
        Self {
            states: self.states.clone(),
            is_second: !self.is_second,
        }
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> Held<'_> {
        Held {
            states: self.states.lock(),
            is_second: self.is_second,
        }
    }
}

/// Derefs to our own state.
pub(super) struct Held<'a> {
    states: BhGuard<'a, [State; 2]>,
    is_second: bool,
}

impl Held<'_> {
    /// Our state, and the other.
    #[inline(always)]
    pub(super) fn both(&mut self) -> (&mut State, &mut State) {
        match (&mut *self.states, self.is_second) {
            ([ours, other], false) | ([other, ours], true) => (ours, other),
        }
    }
}

impl Deref for Held<'_> {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        match (&*self.states, self.is_second) {
            ([ours, _], false) | ([_, ours], true) => ours,
        }
    }
}

impl DerefMut for Held<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State {
        self.both().0
    }
}
