// SPDX-License-Identifier: GPL-2.0

//! A timer for delays of microseconds, whose function runs in softirq context.
//!
//! The `kernel` crate's `HrTimer` can be stopped only by waiting for its function, which a caller
//! can't do while it holds the lock that the function takes.
//!
//! Most owners never set theirs, so it is allocated on first use.

use super::work::count_timers;
use crate::sys::{invariant, raw, Atomic};
use core::ptr;
use kernel::{
    alloc::flags::__GFP_NOWARN,
    prelude::*,
    sync::{
        atomic::{Acquire, Full, Relaxed},
        Arc,
    },
    types::Opaque,
};

/// An object that has an [`Alarm`] among its fields.
pub trait Alarmed: Send + Sync + Sized + 'static {
    /// Returns that field. An `Alarm` that lies outside `self` is never set.
    fn alarm(&self) -> &Alarm<Self>;

    /// Runs in softirq context.
    fn ring(&self);

    /// Has `ring` called within `microseconds`. Returns false if the kernel's timers are too coarse,
    /// or memory is short.
    fn set_alarm(self: &Arc<Self>, microseconds: u32) -> bool {
        // SAFETY: The helper reads one global variable.
        let alarm = Alarm::of(self).filter(|_| unsafe { raw::rs_timers_are_fine() });
        let Some(timer) = alarm.and_then(|it| it.timer().or_else(|| it.allocate())) else {
            return false;
        };
        let reference = Arc::into_raw(self.clone()).cast_mut();
        if timer
            .owner
            .cmpxchg(ptr::null_mut(), reference, Relaxed)
            .is_err()
        {
            // SAFETY: The timer has a reference already, so this one is still ours.
            drop(unsafe { Arc::from_raw(reference) });
            return true;
        }
        count_timers(1);
        // SAFETY: `Alarm::allocate` has initialised the timer, and `reference` keeps it alive.
        unsafe { raw::rs_hrtimer_start(timer.raw.get(), microseconds) };
        true
    }

    /// Stops the timer, unless it is firing.
    #[inline]
    fn cancel_alarm(self: &Arc<Self>) {
        let timer = Alarm::of(self).and_then(Alarm::timer);
        let Some(timer) = timer.filter(|it| !it.owner.load(Relaxed).is_null()) else {
            return;
        };
        // SAFETY: `Alarm::allocate` has initialised the timer.
        if unsafe { raw::hrtimer_try_to_cancel(timer.raw.get()) } == 1 {
            // SAFETY: The timer was pending, and will not run.
            drop(unsafe { timer.take_reference() });
        }
    }
}

/// The timer of an [`Alarmed`]. Every one must be cancelled before the module's workqueue goes.
///
/// # Invariants
///
/// The pointer is null, or a leaked box that belongs to this `Alarm` until that is dropped.
pub struct Alarm<T>(Atomic<*mut Timer<T>>);

/// # Invariants
///
/// `owner` is null, or a reference from `Arc::into_raw` to the `T` that contains the [`Alarm`].
/// Whoever makes it non-null starts the timer, and whoever ends that run of the timer takes it.
#[repr(C)]
struct Timer<T> {
    raw: Opaque<raw::hrtimer>,
    owner: Atomic<*mut T>,
}

// SAFETY: The timer isn't tied to a thread, and an `Arc<T>` may be sent.
unsafe impl<T: Send + Sync> Send for Alarm<T> {}
// SAFETY: The kernel serialises calls on one timer, and both pointers are atomic.
unsafe impl<T: Send + Sync> Sync for Alarm<T> {}

impl<T: Alarmed> Alarm<T> {
    pub const fn new() -> Self {
        Self(Atomic::new(ptr::null_mut()))
    }

    /// Returns the `Alarm` of `owner`, if it lies inside `owner` and so is kept alive by it.
    #[inline]
    fn of(owner: &Arc<T>) -> Option<&Self> {
        let owner: &T = owner;
        let alarm = owner.alarm();
        invariant::holds(super::work::lies_inside(alarm, owner)).then_some(alarm)
    }

    #[inline]
    fn timer(&self) -> Option<&Timer<T>> {
        // SAFETY: By the invariant the box lasts as long as `self`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[cold]
    fn allocate(&self) -> Option<&Timer<T>> {
        let timer = Timer::<T> {
            raw: Opaque::zeroed(),
            owner: Atomic::new(ptr::null_mut()),
        };
        let timer = KBox::new(timer, GFP_NOWAIT | __GFP_NOWARN).ok()?;
        // SAFETY: The timer is ours, never leaves its box, and is the field that `function` expects.
        unsafe { raw::rs_hrtimer_setup(timer.raw.get(), Some(Timer::<T>::function)) };
        let timer = KBox::into_raw(timer);
        if self.0.cmpxchg(ptr::null_mut(), timer, Full).is_err() {
            // SAFETY: Another caller has come first, so this box is still ours.
            drop(unsafe { KBox::from_raw(timer) });
        }
        self.timer()
    }
}

impl<T> Drop for Alarm<T> {
    fn drop(&mut self) {
        let timer = *self.0.get_mut();
        if !timer.is_null() {
            // SAFETY: By the invariant the box is ours. A pending timer would keep `self` alive, and
            // the kernel lets a timer's function free it.
            drop(unsafe { KBox::from_raw(timer) });
        }
    }
}

impl<T: Alarmed> Timer<T> {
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
    /// Only the timer core calls this, for the `raw` of a `Timer<T>`.
    unsafe extern "C" fn function(timer: *mut raw::hrtimer) -> raw::hrtimer_restart {
        // SAFETY: `raw` is the first field, and its reference keeps the `Timer` alive until here.
        let owner = unsafe { (*timer.cast::<Self>()).take_reference() };
        owner.ring();
        raw::HRTIMER_NORESTART
    }
}
