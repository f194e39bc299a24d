// SPDX-License-Identifier: GPL-2.0

//! Tasklets, which turn a device's interrupt into a call in softirq context.

use crate::sys::{might_sleep, raw, Atomic};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    types::Opaque,
};

/// The owner of a tasklet, which handles a device's completions or messages.
pub trait Drain: Send + Sync + 'static {
    /// Handles a bounded batch, in softirq context. Returns whether more is waiting.
    fn drain(this: &Arc<Self>) -> bool;
}

/// The part of an `Inner<T>` that doesn't depend on `T`.
#[repr(C)]
struct Head {
    tasklet: Opaque<raw::tasklet_struct>,
    stopped: Atomic<bool>,
}

#[repr(C)]
struct Inner<T> {
    head: Head,
    owner: Arc<T>,
}

/// A tasklet that calls [`Drain::drain`] until nothing is waiting.
///
/// Dropping it sleeps. Whatever schedules it must have been stopped before that.
///
/// # Invariants
///
/// `tasklet` is the first field of a leaked `Inner<T>`, which `free` frees.
pub struct Tasklet {
    tasklet: *mut raw::tasklet_struct,
    free: unsafe fn(*mut raw::tasklet_struct),
}

// SAFETY: Tasklet functions work from any thread, and a `Drain` is `Send` and `Sync`.
unsafe impl Send for Tasklet {}
// SAFETY: Through `&self`, only an atomic flag is set and `tasklet_kill` is called.
unsafe impl Sync for Tasklet {}

impl Tasklet {
    pub fn new<T: Drain>(owner: Arc<T>) -> Result<Self> {
        let inner = KBox::new(
            Inner {
                head: Head {
                    tasklet: Opaque::zeroed(),
                    stopped: Atomic::new(false),
                },
                owner,
            },
            GFP_KERNEL,
        )?;
        let tasklet = KBox::into_raw(inner).cast();
        // SAFETY: `tasklet` points at the first field of the `Inner<T>` that `run::<T>` expects.
        unsafe { raw::tasklet_setup(tasklet, Some(run::<T>)) };
        let free = |tasklet: *mut raw::tasklet_struct| {
            // SAFETY: Only `drop` calls this, once, on the box that was leaked above.
            drop(unsafe { KBox::from_raw(tasklet.cast::<Inner<T>>()) })
        };
        Ok(Self { tasklet, free })
    }

    /// Ends the calls of `drain`, though the tasklet may still be scheduled. It sleeps.
    pub fn stop(&self) {
        might_sleep();
        // SAFETY: By the invariant, `tasklet` starts a live `Inner<T>`, and so a `Head`.
        let head = unsafe { &*self.tasklet.cast::<Head>() };
        head.stopped.store(true, Relaxed);
        // SAFETY: `new` has set the tasklet up.
        unsafe { raw::tasklet_kill(self.tasklet) };
    }

    /// Returns a pointer that is valid for `tasklet_schedule` until `self` is dropped.
    pub(in crate::sys) fn as_raw(&self) -> *mut raw::tasklet_struct {
        self.tasklet
    }
}

/// # Safety
///
/// `tasklet` is the first field of a live `Inner<T>`.
unsafe extern "C" fn run<T: Drain>(tasklet: *mut raw::tasklet_struct) {
    // SAFETY: `new` set this function up for an `Inner<T>`, and `drop` waits for it before freeing.
    let Inner { head, owner } = unsafe { &*tasklet.cast::<Inner<T>>() };
    if !head.stopped.load(Relaxed) && T::drain(owner) {
        // SAFETY: The tasklet is alive while it runs, and `tasklet_kill` waits for the next run
        // too.
        unsafe { raw::rs_tasklet_schedule(tasklet) };
    }
}

impl Drop for Tasklet {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: `new` has set the tasklet up.
        unsafe { raw::tasklet_kill(self.tasklet) };
        // SAFETY: `free` belongs to this allocation, whose tasklet is now neither queued nor
        // running.
        unsafe { (self.free)(self.tasklet) };
    }
}
