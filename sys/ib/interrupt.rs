// SPDX-License-Identifier: GPL-2.0

//! The way from a completion queue's event to its owner's tasklet.
//!
//! A software device raises its events in a thread, where scheduling a tasklet would wake
//! `ksoftirqd` and wait for it. An interrupt to the same CPU runs the tasklet at once, as an
//! adapter's does.

use crate::sys::{
    raw,
    tasklet::{Drain, Tasklet},
};
use kernel::{container_of, prelude::*, sync::Arc, types::Opaque};

#[repr(C)]
struct Inner {
    work: Opaque<raw::irq_work>,
    timer: Opaque<raw::timer_list>,
    tasklet: Tasklet,
}

/// Dropping it sleeps, and must come after its completion queue has been destroyed.
///
/// # Invariants
///
/// `work` has been initialised to call `interrupted`, and `timer` to call `expired`.
pub(super) struct Interrupt(Pin<KBox<Inner>>);

impl Interrupt {
    pub(super) fn new<T: Drain>(owner: Arc<T>) -> Result<Self> {
        let inner = Inner {
            work: Opaque::zeroed(),
            timer: Opaque::zeroed(),
            tasklet: Tasklet::new(owner)?,
        };
        let inner = KBox::pin(inner, GFP_KERNEL)?;
        // SAFETY: Both are unused so far, and stay where they are.
        unsafe {
            raw::rs_init_irq_work(inner.work.get(), Some(interrupted));
            raw::rs_timer_setup(inner.timer.get(), Some(expired));
        }
        Ok(Self(inner))
    }

    /// What `completed` is to be called with.
    pub(super) fn context(&self) -> *mut c_void {
        core::ptr::from_ref::<Inner>(&self.0).cast_mut().cast()
    }

    /// Has the owner drain, even with no event.
    pub(super) fn raise(&self) {
        self.0.schedule();
    }

    /// The same within two jiffies.
    #[inline]
    pub(super) fn raise_soon(&self) {
        // SAFETY: The invariant.
        unsafe { raw::rs_start_idle_timer(self.0.timer.get()) };
    }

    /// Afterwards the owner is asked to drain no more. Sleeps.
    pub(super) fn stop(&self) {
        self.0.tasklet.stop();
    }
}

impl Inner {
    fn schedule(&self) {
        // SAFETY: The tasklet is alive.
        unsafe { raw::rs_tasklet_schedule(self.tasklet.as_raw()) };
    }
}

/// # Safety
///
/// `context` is that of a live `Interrupt`.
pub(super) unsafe extern "C" fn completed(_: *mut raw::ib_cq, context: *mut c_void) {
    // SAFETY: The caller's promise, and the invariant. `drop` waits for the work.
    unsafe {
        let inner = &*context.cast::<Inner>();
        if raw::rs_in_interrupt() || !raw::rs_can_interrupt_self() {
            inner.schedule();
        } else {
            raw::rs_queue_irq_work(inner.work.get());
        }
    }
}

/// # Safety
///
/// `work` is the first field of a live `Inner`.
unsafe extern "C" fn interrupted(work: *mut raw::irq_work) {
    // SAFETY: The caller's promise.
    unsafe { &*work.cast::<Inner>() }.schedule();
}

/// # Safety
///
/// `timer` is that of a live `Inner`.
unsafe extern "C" fn expired(timer: *mut raw::timer_list) {
    // SAFETY: The caller's promise.
    unsafe { &*container_of!(Opaque::cast_from(timer), Inner, timer) }.schedule();
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        // SAFETY: The invariant. Nothing queues the work any more, and the tasklet goes last.
        unsafe {
            raw::rs_sync_irq_work(self.0.work.get());
            raw::rs_shut_down_timer(self.0.timer.get());
        }
    }
}
