// SPDX-License-Identifier: GPL-2.0

//! Turns a completion queue's event into a run of its owner's tasklet.

use crate::sys::{
    might_sleep, raw,
    sync::tasklet::{Drain, Tasklet},
};
use kernel::{container_of, prelude::*, sync::Arc, types::Opaque};

/// `work` comes first, so the two share an address.
#[repr(C)]
struct Inner {
    work: Opaque<raw::irq_work>,
    timer: Opaque<raw::timer_list>,
    tasklet: Tasklet,
}

impl Inner {
    fn schedule(&self) {
        // SAFETY: The pointer is valid until `self.tasklet` is dropped.
        unsafe { raw::rs_tasklet_schedule(self.tasklet.as_raw()) };
    }
}

/// A tasklet, with an `irq_work` and a timer that can schedule it. Dropping it sleeps, and must
/// come after its completion queue has been destroyed.
///
/// # Invariants
///
/// `work` has been initialised to call `on_irq_work`, and `timer` to call `on_timer`.
pub(super) struct Interrupt(Pin<KBox<Inner>>);

impl Interrupt {
    pub(super) fn new<T: Drain>(owner: Arc<T>) -> Result<Self> {
        let inner = Inner {
            work: Opaque::zeroed(),
            timer: Opaque::zeroed(),
            tasklet: Tasklet::new(owner)?,
        };
        let inner = KBox::pin(inner, GFP_KERNEL)?;
        // SAFETY: The work is pinned, and nothing uses it yet.
        unsafe { raw::rs_init_irq_work(inner.work.get(), Some(on_irq_work)) };
        // SAFETY: The timer is pinned, and nothing uses it yet.
        unsafe { raw::rs_timer_setup(inner.timer.get(), Some(on_timer)) };
        Ok(Self(inner))
    }

    /// Returns the handler and the context for a completion queue. With `interrupt_self`, an event
    /// in a thread interrupts its own CPU, so that the tasklet doesn't wait for `ksoftirqd`.
    pub(super) fn handler(&self, interrupt_self: bool) -> (raw::ib_comp_handler, *mut c_void) {
        let context = core::ptr::from_ref::<Inner>(&self.0).cast_mut().cast();
        if interrupt_self {
            (Some(on_completion_in_thread), context)
        } else {
            (Some(on_completion), context)
        }
    }

    /// Schedules the tasklet, even though there has been no event.
    pub(super) fn raise(&self) {
        self.0.schedule();
    }

    /// Schedules the tasklet within two jiffies.
    #[inline]
    pub(super) fn raise_soon(&self) {
        // SAFETY: By the type invariant, the timer is initialised.
        unsafe { raw::rs_start_timer_unless_pending(self.0.timer.get()) };
    }

    /// Waits for a running drain, and prevents any further one. This sleeps.
    pub(super) fn stop(&self) {
        self.0.tasklet.stop();
    }
}

/// # Safety
///
/// `context` came from `handler` of an `Interrupt` that is still alive.
unsafe extern "C" fn on_completion(_: *mut raw::ib_cq, context: *mut c_void) {
    // SAFETY: `context` points at the `Inner` of a live `Interrupt`.
    unsafe { &*context.cast::<Inner>() }.schedule();
}

/// # Safety
///
/// `context` came from `handler` of an `Interrupt` that is still alive.
unsafe extern "C" fn on_completion_in_thread(_: *mut raw::ib_cq, context: *mut c_void) {
    // SAFETY: `context` points at the `Inner` of a live `Interrupt`.
    let inner = unsafe { &*context.cast::<Inner>() };
    // SAFETY: Both calls only read the state of this CPU.
    if unsafe { raw::rs_in_interrupt() || !raw::rs_arch_irq_work_has_interrupt() } {
        inner.schedule();
    } else {
        // SAFETY: By the type invariant the work is initialised, and `drop` waits for it.
        unsafe { raw::rs_irq_work_queue(inner.work.get()) };
    }
}

/// # Safety
///
/// `work` is the first field of a live `Inner`.
unsafe extern "C" fn on_irq_work(work: *mut raw::irq_work) {
    // SAFETY: The `Inner` starts at `work`, and `drop` waits for this callback.
    unsafe { &*work.cast::<Inner>() }.schedule();
}

/// # Safety
///
/// `timer` is the field of a live `Inner`.
unsafe extern "C" fn on_timer(timer: *mut raw::timer_list) {
    // SAFETY: `timer` lies in an `Inner`, and `drop` waits for this callback.
    unsafe { &*container_of!(Opaque::cast_from(timer), Inner, timer) }.schedule();
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        might_sleep();
        // The tasklet is dropped after these two, which schedule it.
        // SAFETY: The work is initialised, and the completion queue that queued it is gone.
        unsafe { raw::rs_irq_work_sync(self.0.work.get()) };
        // SAFETY: By the type invariant, the timer is initialised.
        unsafe { raw::rs_timer_shutdown_sync(self.0.timer.get()) };
    }
}
