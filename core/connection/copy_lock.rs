// SPDX-License-Identifier: GPL-2.0

//! The lock for copying in one direction outside a connection's spinlock.

use crate::sys::Atomic;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Relaxed, Release},
        new_mutex, Mutex,
    },
};

/// How soon the work item checks again whether a reader has finished its copy.
pub const READER_RETRY_MS: u32 = 1;

/// A mutex whose state can be read under the spinlock, so that short copies needn't take it.
#[pin_data]
pub struct CopyLock {
    is_held: Atomic<bool>,
    #[pin]
    mutex: Mutex<()>,
}

impl CopyLock {
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self { is_held: Atomic::new(false), mutex <- new_mutex!(()) })
    }

    /// Runs `copy` with the lock held. `copy` must take the spinlock before it copies. Sleeps.
    #[inline]
    pub fn with<R>(&self, copy: impl FnOnce() -> R) -> R {
        let _guard = self.mutex.lock();
        self.is_held.store(true, Relaxed);
        let result = copy();
        self.is_held.store(false, Release);
        result
    }

    /// If this returns true, nobody else copies for as long as the caller holds the spinlock.
    #[inline]
    pub fn is_free(&self) -> bool {
        !self.is_held.load(Acquire)
    }
}
