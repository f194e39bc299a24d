// SPDX-License-Identifier: GPL-2.0

//! Turns the events of a queue pair and its completion queue into runs of their owner's tasklet.

use super::Domain;
use crate::sys::{
    might_sleep, raw,
    sync::tasklet::{Drain, Tasklet},
    Atomic,
};
use kernel::{
    container_of,
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    types::Opaque,
};

type EventHandler = Option<unsafe extern "C" fn(*mut raw::ib_event, *mut c_void)>;

/// `work` comes first, so the two share an address.
#[repr(C)]
struct Inner {
    work: Opaque<raw::irq_work>,
    timer: Opaque<raw::timer_list>,
    tasklet: Tasklet,
    /// An event has reported a fatal error.
    has_seen_error: Atomic<bool>,
    domain: Arc<Domain>,
}

impl Inner {
    fn schedule(&self) {
        // SAFETY: The pointer is valid until `self.tasklet` is dropped.
        unsafe { raw::rs_tasklet_schedule(self.tasklet.as_raw()) };
    }
}

/// A tasklet, with an `irq_work` and a timer that can schedule it. Dropping it sleeps, and must
/// come after its queue pair and its completion queue have been destroyed.
///
/// # Invariants
///
/// `work` has been initialised to call `on_irq_work`, and `timer` to call `on_timer`.
pub(super) struct Interrupt(Pin<KBox<Inner>>);

impl Interrupt {
    pub(super) fn new<T: Drain>(owner: Arc<T>, domain: &Arc<Domain>) -> Result<Self> {
        let inner = Inner {
            work: Opaque::zeroed(),
            timer: Opaque::zeroed(),
            tasklet: Tasklet::new(owner)?,
            has_seen_error: Atomic::new(false),
            domain: domain.clone(),
        };
        let inner = KBox::pin(inner, GFP_KERNEL)?;
        // SAFETY: The work is pinned, and nothing uses it yet.
        unsafe { raw::rs_init_irq_work(inner.work.get(), Some(on_irq_work)) };
        // SAFETY: The timer is pinned, and nothing uses it yet.
        unsafe { raw::rs_timer_setup(inner.timer.get(), Some(on_timer)) };
        Ok(Self(inner))
    }

    /// Returns the handler for asynchronous events, and the context for both handlers.
    pub(super) fn event_handler(&self) -> (EventHandler, *mut c_void) {
        let context = core::ptr::from_ref::<Inner>(&self.0).cast_mut().cast();
        (Some(on_event), context)
    }

    /// Returns the handler for completions. With `interrupt_self`, a completion in a thread
    /// interrupts its own CPU, so that the tasklet doesn't wait for `ksoftirqd`.
    pub(super) fn completion_handler(interrupt_self: bool) -> raw::ib_comp_handler {
        if interrupt_self {
            Some(on_completion_in_thread)
        } else {
            Some(on_completion)
        }
    }

    #[inline]
    pub(super) fn has_seen_error(&self) -> bool {
        self.0.has_seen_error.load(Relaxed)
    }

    pub(super) fn domain(&self) -> &Domain {
        &self.0.domain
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
/// `context` came from `event_handler` of an `Interrupt` that is still alive.
unsafe extern "C" fn on_completion(_: *mut raw::ib_cq, context: *mut c_void) {
    // SAFETY: `context` points at the `Inner` of a live `Interrupt`.
    unsafe { &*context.cast::<Inner>() }.schedule();
}

/// # Safety
///
/// `context` came from `event_handler` of an `Interrupt` that is still alive.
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
/// `event` is valid, and `context` came from `event_handler` of an `Interrupt` that is still alive.
unsafe extern "C" fn on_event(event: *mut raw::ib_event, context: *mut c_void) {
    // SAFETY: `context` points at the `Inner` of a live `Interrupt`.
    let inner = unsafe { &*context.cast::<Inner>() };
    // SAFETY: The driver keeps `event` valid during the call.
    let event = unsafe { raw::rs_ib_event_type(event) };
    if inner.domain.report_event(event) {
        inner.has_seen_error.store(true, Relaxed);
        inner.schedule();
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
