// SPDX-License-Identifier: GPL-2.0

//! Keeps the adoption probes registered only while something needs them.

use super::Policy;
use crate::sys::{self, net::Probes, probe::Mark, ArcCell, Atomic, Work, WorkItem};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Full},
        new_mutex, Arc, Mutex,
    },
};

/// How often to check whether a marked task remains, since nothing reports the end of one. The
/// delay also keeps a run of short programs from patching the kernel's code for each.
const REVIEW_MS: u32 = 5000;

static MANAGER: ArcCell<ProbeManager> = ArcCell::empty();

enum State {
    Idle,
    Probing {
        _probes: Probes,
    },
    /// The module is being unloaded.
    Stopped,
}

/// Owns the probes. Its work item unregisters them when they are no longer needed.
#[pin_data]
struct ProbeManager {
    /// The number of [`ProbeUse`]s.
    users: Atomic<i32>,
    #[pin]
    state: Mutex<State>,
    #[pin]
    work: Work<Self>,
}

impl ProbeManager {
    fn review_later(self: &Arc<Self>) {
        self.queue_at(sys::now().after(REVIEW_MS));
    }
}

impl WorkItem for ProbeManager {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(this: &Arc<Self>) {
        let mut state = this.state.lock();
        if !matches!(*state, State::Probing { .. }) || this.users.load(Acquire) != 0 {
            return;
        }
        if Mark::ADOPTED.is_on_some_task() {
            this.review_later();
        } else {
            *state = State::Idle;
        }
    }
}

/// The probes are registered while one of these exists, and after that while a task is marked.
pub struct ProbeUse(Arc<ProbeManager>);

impl ProbeUse {
    /// Registers the probes, unless they are registered already. Sleeps.
    pub fn new() -> Result<Self> {
        sys::might_sleep();
        let manager = MANAGER.get().ok_or(ENODEV)?;
        let mut state = manager.state.lock();
        if let State::Idle = *state {
            *state = State::Probing {
                _probes: Probes::new::<Policy>()?,
            };
        }
        manager.users.fetch_add(1, Full);
        drop(state);
        Ok(Self(manager))
    }
}

impl Drop for ProbeUse {
    fn drop(&mut self) {
        if self.0.users.fetch_sub(1, Full) == 1 {
            self.0.review_later();
        }
    }
}

/// Makes a [`ProbeUse`] possible, and must outlast every one. Dropping it sleeps.
pub struct Registration(());

impl Registration {
    /// Fails with `EBUSY` while another exists.
    pub fn new() -> Result<Self> {
        if MANAGER.get().is_some() {
            return Err(EBUSY);
        }
        let manager = pin_init!(ProbeManager {
            users: Atomic::new(0),
            state <- new_mutex!(State::Idle),
            work <- Work::new(),
        });
        MANAGER.replace(Some(Arc::pin_init(manager, GFP_KERNEL)?));
        Ok(Self(()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        sys::might_sleep();
        if let Some(manager) = MANAGER.replace(None) {
            *manager.state.lock() = State::Stopped;
            manager.cancel_timer();
        }
    }
}
