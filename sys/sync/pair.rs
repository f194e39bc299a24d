// SPDX-License-Identifier: GPL-2.0

//! Two values under one spinlock, with a handle for each.
//!
//! A handle points straight at its value. With an index, the compiler would keep the pair's address
//! and an offset apart, and the hot paths have no register to spare for that.

use super::lock::{new_bh_lock, BhGuard, BhLock};
use core::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
    ptr::{self, NonNull},
};
use kernel::{prelude::*, sync::Arc};
use pin_init::{cast_init, init_array_from_fn};

struct Half<L, U> {
    locked: UnsafeCell<L>,
    unlocked: U,
}

#[pin_data]
struct Pair<L, U> {
    #[pin]
    lock: BhLock<()>,
    halves: [Half<L, U>; 2],
}

/// One half of a pair. Each half has an `L` that the pair's lock covers, and a `U` that needs none.
///
/// # Invariants
///
/// `ours` points to a half of `pair`. An `L` is used only under `pair.lock`.
pub struct PairHalf<L, U> {
    pair: Arc<Pair<L, U>>,
    ours: NonNull<Half<L, U>>,
}

// SAFETY: The lock gives an `L` to one thread at a time. Any thread may use or drop a `U`.
unsafe impl<L: Send, U: Send + Sync> Send for PairHalf<L, U> {}
// SAFETY: A reference gives a thread no more than a handle of its own would.
unsafe impl<L: Send, U: Send + Sync> Sync for PairHalf<L, U> {}

impl<L, U: Default> PairHalf<L, U> {
    /// Makes a pair, and returns its first half. Each `L` is made in place by `locked`.
    #[inline(always)]
    pub fn new<I: Init<L>>(locked: impl Fn() -> I) -> Result<Self> {
        let half = |_| {
            // SAFETY: `UnsafeCell<L>` has the layout of `L`.
            let locked = unsafe { cast_init(locked()) };
            init!(Half::<L, U> { locked <- locked, unlocked: U::default() })
        };
        let pair = pin_init!(Pair {
            lock <- new_bh_lock!(()),
            halves <- init_array_from_fn(half),
        });
        let pair = Arc::pin_init(pair, GFP_KERNEL_ACCOUNT)?;
        let ours = NonNull::from(&pair.halves[0]);
        Ok(Self { pair, ours })
    }
}

impl<L, U> PairHalf<L, U> {
    #[inline(always)]
    fn ours(&self) -> &Half<L, U> {
        // SAFETY: By the type invariant, `pair` keeps the half alive.
        unsafe { self.ours.as_ref() }
    }

    #[inline(always)]
    fn other(&self) -> &Half<L, U> {
        let [first, second] = &self.pair.halves;
        if ptr::eq(first, self.ours()) {
            second
        } else {
            first
        }
    }

    /// Returns a handle on the other half.
    pub fn other_half(&self) -> Self {
        Self {
            pair: self.pair.clone(),
            ours: self.other().into(),
        }
    }

    /// Returns this half's `U`.
    #[inline(always)]
    pub fn unlocked(&self) -> &U {
        &self.ours().unlocked
    }

    /// Returns the other half's `U`.
    #[inline(always)]
    pub fn other_unlocked(&self) -> &U {
        &self.other().unlocked
    }

    /// Locks both halves.
    #[inline(always)]
    pub fn lock(&self) -> PairGuard<'_, L> {
        PairGuard {
            _lock: self.pair.lock.lock(),
            ours: &self.ours().locked,
            other: &self.other().locked,
        }
    }
}

/// The held lock of a pair, which dereferences to the value of the half that took it.
///
/// # Invariants
///
/// `ours` and `other` are two different cells, which `_lock` covers.
pub struct PairGuard<'a, L> {
    _lock: BhGuard<'a, ()>,
    ours: &'a UnsafeCell<L>,
    other: &'a UnsafeCell<L>,
}

impl<L> PairGuard<'_, L> {
    /// Returns this half's value and the other's.
    #[inline(always)]
    pub fn both(&mut self) -> (&mut L, &mut L) {
        // SAFETY: By the type invariant, only this guard reaches the cells, and they don't overlap.
        unsafe { (&mut *self.ours.get(), &mut *self.other.get()) }
    }
}

impl<L> Deref for PairGuard<'_, L> {
    type Target = L;

    #[inline(always)]
    fn deref(&self) -> &L {
        // SAFETY: By the type invariant, only this guard reaches the cell.
        unsafe { &*self.ours.get() }
    }
}

impl<L> DerefMut for PairGuard<'_, L> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut L {
        self.both().0
    }
}
