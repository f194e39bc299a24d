// SPDX-License-Identifier: GPL-2.0

//! Holds back a device's removal until everything made on it is gone.

use crate::sys::{might_sleep, Atomic};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Full, Relaxed},
        Arc, Completion,
    },
};

const CLOSED: i32 = 1 << 30;

/// Counts a device's users.
#[pin_data]
pub struct UseCount {
    /// The number of guards, plus `CLOSED` once new ones are refused.
    state: Atomic<i32>,
    #[pin]
    empty: Completion,
}

/// One use of a device. The device stays valid while this exists.
pub struct UseGuard(Arc<UseCount>);

impl UseCount {
    pub fn new() -> Result<Arc<Self>> {
        let users = pin_init!(Self { state: Atomic::new(0), empty <- Completion::new() });
        Arc::pin_init(users, GFP_KERNEL)
    }

    /// Starts a use. It fails with `ENODEV` once `close` has been called.
    pub fn enter(self: &Arc<Self>) -> Result<UseGuard> {
        let before = self.state.fetch_add(1, Full);
        let guard = UseGuard(self.clone());
        if before & CLOSED == 0 {
            Ok(guard)
        } else {
            Err(ENODEV)
        }
    }

    pub fn is_closed(&self) -> bool {
        self.state.load(Relaxed) & CLOSED != 0
    }

    /// Refuses new guards, calls `evict` to end the uses that exist, and sleeps until they are
    /// gone.
    pub fn close(self: &Arc<Self>, evict: impl FnOnce()) {
        might_sleep();
        // This holds a guard itself, so that the completion fires even if there is no other user.
        // That also makes a second call work.
        let mut state = self.state.fetch_add(1, Full).wrapping_add(1);
        while let Err(changed) = self.state.cmpxchg(state, state | CLOSED, Full) {
            state = changed;
        }
        let guard = UseGuard(self.clone());
        evict();
        drop(guard);
        self.empty.wait_for_completion();
    }
}

impl Drop for UseGuard {
    fn drop(&mut self) {
        if self.0.state.fetch_sub(1, Full) == CLOSED | 1 {
            self.0.empty.complete_all();
        }
    }
}
