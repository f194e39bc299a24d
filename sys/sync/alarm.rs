// SPDX-License-Identifier: GPL-2.0

//! A timer for delays of microseconds, whose function runs in softirq context.
//!
//! The `kernel` crate's `HrTimer` can be stopped only by waiting for its function, which a caller
//! can't do while it holds the lock that the function takes.

use super::work::count_timers;
use crate::sys::{invariant, raw, Atomic};
use core::{marker::PhantomData, ptr};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    types::Opaque,
};

/// An object that has an [`Alarm`] among its fields.
pub trait Alarmed: Send + Sync + Sized + 'static {
    /// Returns that field. An `Alarm` that lies outside `self` is never set.
    fn alarm(&self) -> &Alarm<Self>;

    /// Runs in softirq context.
    fn ring(&self);

    /// Has `ring` called within `microseconds`. Returns false if the kernel's timers are too coarse.
    fn set_alarm(self: &Arc<Self>, microseconds: u32) -> bool {
        // SAFETY: The helper reads one global variable.
        let Some(alarm) = Alarm::of(self).filter(|_| unsafe { raw::rs_timers_are_fine() }) else {
            return false;
        };
        let reference = Arc::into_raw(self.clone()).cast_mut();
        if alarm
            .owner
            .cmpxchg(ptr::null_mut(), reference, Relaxed)
            .is_err()
        {
            // SAFETY: The timer has a reference already, so this one is still ours.
            drop(unsafe { Arc::from_raw(reference) });
            return true;
        }
        count_timers(1);
        // SAFETY: `Alarm::new` has initialised the timer, and `reference` keeps it alive.
        unsafe { raw::rs_hrtimer_start(alarm.timer.get(), microseconds) };
        true
    }

    /// Stops the timer, unless it is firing.
    fn cancel_alarm(self: &Arc<Self>) {
        let Some(alarm) = Alarm::of(self).filter(|it| !it.owner.load(Relaxed).is_null()) else {
            return;
        };
        // SAFETY: `Alarm::new` has initialised the timer.
        if unsafe { raw::hrtimer_try_to_cancel(alarm.timer.get()) } == 1 {
            // SAFETY: The timer was pending, and will not run.
            drop(unsafe { alarm.take_reference() });
        }
    }
}

/// The timer of an [`Alarmed`]. Every one must be cancelled before the module's workqueue goes.
///
/// # Invariants
///
/// `owner` is null, or a reference from `Arc::into_raw` to the `T` that contains this `Alarm`.
/// Whoever makes it non-null starts the timer, and whoever ends that run of the timer takes it.
#[pin_data]
#[repr(C)]
pub struct Alarm<T> {
    #[pin]
    timer: Opaque<raw::hrtimer>,
    owner: Atomic<*mut T>,
    rings: PhantomData<fn(&T)>,
}

// SAFETY: The timer isn't tied to a thread, and an `Arc<T>` may be sent.
unsafe impl<T: Send + Sync> Send for Alarm<T> {}
// SAFETY: The kernel serialises calls on one timer, and `owner` is atomic.
unsafe impl<T: Send + Sync> Sync for Alarm<T> {}

impl<T: Alarmed> Alarm<T> {
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            timer <- Opaque::ffi_init(|timer| {
                // SAFETY: The slot is writable, and is the field that `timer_function` expects.
                unsafe { raw::rs_hrtimer_setup(timer, Some(Self::timer_function)) }
            }),
            owner: Atomic::new(ptr::null_mut()),
            rings: PhantomData,
        })
    }

    /// Returns the `Alarm` of `owner`, if it lies inside `owner` and so is kept alive by it.
    #[inline]
    fn of(owner: &Arc<T>) -> Option<&Self> {
        let owner: &T = owner;
        let alarm = owner.alarm();
        invariant::holds(super::work::lies_inside(alarm, owner)).then_some(alarm)
    }

    /// # Safety
    ///
    /// The caller has ended a run of the timer, by being its function or by cancelling it.
    unsafe fn take_reference(&self) -> Arc<T> {
        count_timers(-1);
        // SAFETY: By the invariant that run had a reference, which is the caller's to take.
        unsafe { Arc::from_raw(self.owner.xchg(ptr::null_mut(), Relaxed)) }
    }

    /// # Safety
    ///
    /// Only the timer core calls this, for the `timer` of an `Alarm<T>`.
    unsafe extern "C" fn timer_function(timer: *mut raw::hrtimer) -> raw::hrtimer_restart {
        // SAFETY: `timer` is the first field, and its reference keeps the `Alarm` alive until here.
        let owner = unsafe { (*timer.cast::<Self>()).take_reference() };
        owner.ring();
        raw::HRTIMER_NORESTART
    }
}
