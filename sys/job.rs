// SPDX-License-Identifier: GPL-2.0

//! Work that may sleep, run at once or at a deadline on the module's own workqueue.

use super::{compat, now, raw};
use crate::wire::Instant;
use core::{marker::PhantomData, mem::offset_of, ptr};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed, Release},
        rcu, Arc,
    },
    types::Opaque,
};

static QUEUE: Atomic<*mut raw::workqueue_struct> = Atomic::new(ptr::null_mut());

/// Jobs run while this exists. Dropping it runs those queued; no deadline may be set by then.
pub struct Workqueue(());

impl Workqueue {
    pub fn new() -> Result<Self> {
        // SAFETY: No preconditions.
        let queue = unsafe { raw::rs_alloc_workqueue() };
        if queue.is_null() {
            return Err(ENOMEM);
        }
        QUEUE.store(queue, Release);
        Ok(Self(()))
    }
}

impl Drop for Workqueue {
    fn drop(&mut self) {
        // Timers and network callbacks that have begun may still queue work.
        compat::synchronize_rcu();
        // SAFETY: The queue is the one made in `new`. Nobody uses it after the grace period.
        unsafe {
            raw::drain_workqueue(QUEUE.load(Acquire));
            let queue = QUEUE.xchg(ptr::null_mut(), Full);
            compat::synchronize_rcu();
            raw::destroy_workqueue(queue);
        }
        compat::rcu_barrier();
    }
}

pub trait Worker: Send + Sync + Sized + 'static {
    fn job(&self) -> &Job<Self>;

    /// Runs in process context, never twice at once.
    fn run(this: &Arc<Self>);

    fn run_soon(self: &Arc<Self>) {
        let job = self.job();
        let reference = job.lend(self);
        let _rcu = rcu::read_lock();
        let queue = QUEUE.load(Acquire);
        // SAFETY: A published queue outlasts this read-side section, and the work is initialised.
        if queue.is_null() || !unsafe { raw::rs_queue_work(queue, job.work.get()) } {
            // SAFETY: The work didn't take the reference.
            drop(unsafe { Arc::from_raw(reference) });
        }
    }

    /// Runs at `deadline`, or at an earlier one that is already set.
    fn run_at(self: &Arc<Self>, deadline: Instant) {
        let job = self.job();
        let reference = job.lend(self);
        let wait = u32::try_from(deadline.0.saturating_sub(now().0)).unwrap_or(u32::MAX);
        // SAFETY: The timer is initialised. If it was pending, it holds a reference already.
        unsafe {
            let expires = raw::rs_jiffies().wrapping_add(raw::rs_msecs_to_jiffies(wait));
            if raw::timer_reduce(job.timer.get(), expires) != 0 {
                drop(Arc::from_raw(reference));
            }
        }
    }

    fn cancel_deadline(self: &Arc<Self>) {
        // SAFETY: The timer is initialised. If it was pending, its reference is now ours.
        unsafe {
            if raw::timer_delete(self.job().timer.get()) != 0 {
                drop(Arc::from_raw(self.job().owner.load(Relaxed)));
            }
        }
    }
}

/// # Invariants
///
/// The work and the timer each hold one reference to `owner` while they are pending.
#[pin_data]
#[repr(C)]
pub struct Job<T> {
    #[pin]
    work: Opaque<raw::work_struct>,
    #[pin]
    timer: Opaque<raw::timer_list>,
    owner: Atomic<*mut T>,
    runs: PhantomData<fn(&T)>,
}

// SAFETY: Work and timer functions may be called from any thread.
unsafe impl<T: Send + Sync> Send for Job<T> {}
// SAFETY: As above.
unsafe impl<T: Send + Sync> Sync for Job<T> {}

impl<T: Worker> Job<T> {
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: The slot is valid, and is the `work` of the `Job<T>` that the function needs.
            work <- Opaque::ffi_init(|work| unsafe { raw::rs_init_work(work, Some(Self::work)) }),
            timer <- Opaque::ffi_init(|timer| {
                // SAFETY: Likewise for `timer`.
                unsafe { raw::rs_timer_setup(timer, Some(Self::expired)) }
            }),
            owner: Atomic::new(ptr::null_mut()),
            runs: PhantomData,
        })
    }

    /// A reference for the work or the timer to hold.
    fn lend(&self, owner: &Arc<T>) -> *const T {
        let reference = Arc::into_raw(owner.clone());
        self.owner.store(reference.cast_mut(), Relaxed);
        reference
    }

    /// # Safety
    ///
    /// `work` is that of a `Job<T>`, and was pending.
    unsafe extern "C" fn work(work: *mut raw::work_struct) {
        // SAFETY: `work` is the first field, and its reference is now ours.
        T::run(&unsafe { Arc::from_raw((*work.cast::<Self>()).owner.load(Relaxed)) });
    }

    /// # Safety
    ///
    /// `timer` is that of a `Job<T>`, and was pending.
    unsafe extern "C" fn expired(timer: *mut raw::timer_list) {
        // SAFETY: The offset leads back to the job, and the timer's reference is now ours.
        let owner = unsafe {
            let job = timer.byte_sub(offset_of!(Self, timer)).cast::<Self>();
            Arc::from_raw((*job).owner.load(Relaxed))
        };
        owner.run_soon();
    }
}
