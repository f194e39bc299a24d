// SPDX-License-Identifier: GPL-2.0

//! Work that may sleep. It runs on the module's own workqueue, at once or at a deadline.

use crate::sys::{compat, invariant, jiffies, might_sleep, now, raw, Atomic};
use crate::wire::Instant;
use core::{marker::PhantomData, mem::offset_of, ptr};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Full, Relaxed},
        rcu, Arc,
    },
    types::Opaque,
};

/// The workqueue, or null. It is destroyed only a grace period after it has been replaced by null.
static QUEUE: Atomic<*mut raw::workqueue_struct> = Atomic::new(ptr::null_mut());

/// The number of pending timers. Only a kernel with debug assertions counts them.
static PENDING_TIMERS: Atomic<isize> = Atomic::new(0);

#[inline]
pub(super) fn count_timers(change: isize) {
    if cfg!(debug_assertions) {
        PENDING_TIMERS.add(change, Relaxed);
    }
}

/// The module's workqueue. Work items run only while it exists.
///
/// Dropping it sleeps until the queued items have run. Every timer must have been cancelled by
/// then, or it would fire after the module's code is gone. The debug kernel warns about that.
///
/// # Invariants
///
/// It owns the workqueue in `QUEUE`.
pub struct Workqueue(());

impl Workqueue {
    /// Fails with `EBUSY` while another `Workqueue` exists.
    pub fn new() -> Result<Self> {
        // SAFETY: The helper takes no arguments and only allocates.
        let queue = unsafe { raw::rs_alloc_workqueue() };
        if queue.is_null() {
            return Err(ENOMEM);
        }
        if QUEUE.cmpxchg(ptr::null_mut(), queue, Full).is_err() {
            // SAFETY: The queue was allocated above and has not been published.
            unsafe { raw::destroy_workqueue(queue) };
            return Err(EBUSY);
        }
        Ok(Self(()))
    }
}

impl Drop for Workqueue {
    fn drop(&mut self) {
        might_sleep();
        let queue = QUEUE.load(Acquire);
        // Timers and network callbacks that have begun may still queue work.
        compat::synchronize_rcu();
        // SAFETY: By the invariant, `queue` is ours and has not been destroyed.
        unsafe { raw::drain_workqueue(queue) };
        QUEUE.xchg(ptr::null_mut(), Full);
        compat::synchronize_rcu();
        // SAFETY: Others use the queue only under RCU, and a grace period has passed since they
        // could last find it.
        unsafe { raw::destroy_workqueue(queue) };
        compat::rcu_barrier();
        invariant::holds(PENDING_TIMERS.load(Relaxed) == 0);
    }
}

/// An object that has a [`Work`] among its fields.
pub trait WorkItem: Send + Sync + Sized + 'static {
    /// Returns that field. A `Work` that lies outside `self` is never queued.
    fn work(&self) -> &Work<Self>;

    /// Runs in process context, and never concurrently with itself.
    fn run(this: &Arc<Self>);

    /// Has `run` called soon, unless a call is queued already.
    fn queue(self: &Arc<Self>) {
        let Some(work) = Work::of(self) else { return };
        let reference = work.new_reference(self);
        let _rcu = rcu::read_lock();
        let queue = QUEUE.load(Acquire);
        // SAFETY: A published queue outlasts this read-side section. `Work::new` has initialised
        // the work, and `reference` keeps it alive while it is pending.
        if queue.is_null() || !unsafe { raw::rs_queue_work(queue, work.work.get()) } {
            // SAFETY: The work was not queued by this call, so `reference` is still ours.
            drop(unsafe { Arc::from_raw(reference) });
        }
    }

    /// Queues the item at `deadline`, or at an earlier deadline that is already set.
    fn queue_at(self: &Arc<Self>, deadline: Instant) {
        let Some(work) = Work::of(self) else { return };
        let reference = work.new_reference(self);
        let expires = jiffies_at(deadline);
        count_timers(1);
        // SAFETY: `Work::new` has initialised the timer, and `reference` keeps it alive while it
        // is pending.
        if unsafe { raw::timer_reduce(work.timer.get(), expires) } != 0 {
            count_timers(-1);
            // SAFETY: A timer that was pending has a reference already, so this one is still ours.
            drop(unsafe { Arc::from_raw(reference) });
        }
    }

    /// Removes the deadline. An item that has been queued still runs.
    fn cancel_timer(self: &Arc<Self>) {
        let Some(work) = Work::of(self) else { return };
        // SAFETY: `Work::new` has initialised the timer.
        if unsafe { raw::timer_delete(work.timer.get()) } != 0 {
            count_timers(-1);
            // SAFETY: The timer was pending and will not run, so its reference is ours.
            drop(unsafe { Arc::from_raw(work.owner.load(Relaxed)) });
        }
    }
}

#[inline]
pub(super) fn lies_inside<F, T>(field: &F, owner: &T) -> bool {
    let (field, owner) = (ptr::from_ref(field).addr(), ptr::from_ref(owner).addr());
    field.wrapping_sub(owner) < size_of::<T>()
}

#[inline]
fn jiffies_at(deadline: Instant) -> c_ulong {
    let wait_ms = u32::try_from(deadline.0.saturating_sub(now().0)).unwrap_or(u32::MAX);
    // SAFETY: The helper only computes, and takes any value.
    jiffies().wrapping_add(unsafe { raw::rs_msecs_to_jiffies(wait_ms) })
}

/// The work and the timer of a [`WorkItem`].
///
/// # Invariants
///
/// `owner` is null, or points to the `T` that contains this `Work`. While `work` or `timer` is
/// pending, it holds one reference to that `T`, which came from `Arc::into_raw`.
#[pin_data]
#[repr(C)]
pub struct Work<T> {
    #[pin]
    work: Opaque<raw::work_struct>,
    #[pin]
    timer: Opaque<raw::timer_list>,
    owner: Atomic<*mut T>,
    runs: PhantomData<fn(&T)>,
}

// SAFETY: Neither the work nor the timer is tied to a thread, and an `Arc<T>` may be sent.
unsafe impl<T: Send + Sync> Send for Work<T> {}
// SAFETY: The kernel serialises calls on one work or timer, and `owner` is atomic.
unsafe impl<T: Send + Sync> Sync for Work<T> {}

impl<T: WorkItem> Work<T> {
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            work <- Opaque::ffi_init(|work| {
                // SAFETY: The slot is writable, and is the field that `work_function` expects.
                unsafe { raw::rs_INIT_WORK(work, Some(Self::work_function)) }
            }),
            timer <- Opaque::ffi_init(|timer| {
                // SAFETY: The slot is writable, and is the field that `timer_function` expects.
                unsafe { raw::rs_timer_setup(timer, Some(Self::timer_function)) }
            }),
            owner: Atomic::new(ptr::null_mut()),
            runs: PhantomData,
        })
    }

    /// Returns the `Work` of `owner`, if it lies inside `owner`.
    ///
    /// `WorkItem` is a safe trait, so `work` could return a `Work` that other owners share or that
    /// its owner doesn't keep alive. One that lies inside the owner is neither. For a field, the
    /// compiler knows the offset and removes the check.
    #[inline]
    fn of(owner: &Arc<T>) -> Option<&Self> {
        let owner: &T = owner;
        let work = owner.work();
        invariant::holds(lies_inside(work, owner)).then_some(work)
    }

    /// Makes a reference for the work or the timer to hold. `self` came from `Work::of(owner)`.
    fn new_reference(&self, owner: &Arc<T>) -> *const T {
        let reference = Arc::into_raw(owner.clone());
        self.owner.store(reference.cast_mut(), Relaxed);
        reference
    }

    /// # Safety
    ///
    /// `this` is a `Work` whose work or timer has just stopped being pending in order to run.
    #[inline]
    unsafe fn take_reference(this: *const Self) -> Arc<T> {
        // SAFETY: By the invariant, what was pending has a reference that keeps `this` alive.
        let owner = unsafe { &(*this).owner }.load(Relaxed);
        // SAFETY: That reference came from `Arc::into_raw`, and each run takes it once.
        unsafe { Arc::from_raw(owner) }
    }

    /// # Safety
    ///
    /// Only the workqueue calls this, for the `work` of a `Work<T>`.
    unsafe extern "C" fn work_function(work: *mut raw::work_struct) {
        // SAFETY: `work` is the first field, and the workqueue is running it.
        T::run(&unsafe { Self::take_reference(work.cast()) });
    }

    /// # Safety
    ///
    /// Only the timer core calls this, for the `timer` of a `Work<T>`.
    unsafe extern "C" fn timer_function(timer: *mut raw::timer_list) {
        count_timers(-1);
        let this = timer.wrapping_byte_sub(offset_of!(Self, timer));
        // SAFETY: The offset leads back to the `Work`, whose timer has expired.
        unsafe { Self::take_reference(this.cast()) }.queue();
    }
}
