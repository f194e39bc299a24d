// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, and state that each has one of.
//!
//! The state isn't in `struct net`'s own SMC fields: those are the C module's, which may be loaded
//! before or after this one.

use super::Sock;
use crate::sys::{blank, raw};
use core::{marker::PhantomData, ptr};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        rcu, Arc, ArcBorrow,
    },
    types::Opaque,
};

/// A network namespace, which may be on its way out.
#[repr(transparent)]
pub struct Net(Opaque<raw::net>);

/// What every namespace has one of, while its `PerNetRegistration` exists.
pub trait PerNet: Send + Sync + Sized + 'static {
    /// Always the same static.
    fn key() -> &'static Key<Self>;

    fn new(net: &Net) -> Result<Arc<Self>>;

    /// The namespace or the module is going, and the state can no longer be found. May sleep.
    fn retire(_this: &Arc<Self>) {}
}

/// # Invariants
///
/// While `registered` is set, each live namespace's slot number `id` is null or a `Slot<T>`.
pub struct Key<T> {
    id: Opaque<c_uint>,
    operations: Opaque<raw::pernet_operations>,
    claimed: Atomic<bool>,
    registered: Atomic<bool>,
    finds: PhantomData<fn() -> T>,
}

/// Null, or from `Arc::into_raw`.
type Slot<T> = Atomic<*mut T>;

// SAFETY: Only the one who has claimed the key writes to it, and before `registered` is set.
unsafe impl<T> Sync for Key<T> {}

impl<T> Key<T> {
    pub const fn new() -> Self {
        Self {
            id: Opaque::zeroed(),
            operations: Opaque::zeroed(),
            claimed: Atomic::new(false),
            registered: Atomic::new(false),
            finds: PhantomData,
        }
    }
}

impl Net {
    /// # Safety
    ///
    /// `net` isn't freed during `'a`.
    pub(in crate::sys) unsafe fn from_raw<'a>(net: *const raw::net) -> &'a Self {
        // SAFETY: The caller's promise, and the type is transparent.
        unsafe { &*net.cast() }
    }

    pub(in crate::sys) fn as_raw(&self) -> *mut raw::net {
        self.0.get()
    }

    pub fn initial() -> &'static Self {
        // SAFETY: The first namespace is a static.
        unsafe { Self::from_raw(&raw const raw::init_net) }
    }

    pub fn is_initial(&self) -> bool {
        ptr::eq(self, Self::initial())
    }

    /// Runs `work`, which must not sleep, on the calling task's namespace, if it has one.
    pub fn with_current<R>(work: impl FnOnce(&Self) -> R) -> Option<R> {
        let _rcu = rcu::read_lock();
        // SAFETY: Only a task itself changes its namespace, and one that it has just left outlasts
        // this read-side section.
        unsafe {
            let net = raw::rs_current_net();
            (!net.is_null()).then(|| work(Self::from_raw(net)))
        }
    }

    /// Tells namespaces apart, and is never used again.
    pub fn cookie(&self) -> u64 {
        // SAFETY: Reads a field that never changes.
        unsafe { raw::rs_net_cookie(self.as_raw()) }
    }

    /// `None` once the namespace or the module is going. Callable from any context.
    pub fn get<T: PerNet>(&self) -> Option<Arc<T>> {
        let (key, _rcu) = (T::key(), rcu::read_lock());
        // SAFETY: The key's invariant. A slot is emptied and freed only a grace period after one of
        // these two conditions has ended.
        unsafe {
            if !key.registered.load(Acquire) || !raw::rs_net_is_alive(self.as_raw()) {
                return None;
            }
            let state = slot::<T>(self.as_raw()).as_ref()?.load(Acquire);
            (!state.is_null()).then(|| ArcBorrow::from_raw(state).into())
        }
    }
}

impl Sock {
    pub fn net(&self) -> &Net {
        // SAFETY: A sock keeps its namespace from being freed.
        unsafe { Net::from_raw(raw::rs_sock_net(self.as_raw())) }
    }
}

/// # Safety
///
/// `T`'s key has been given its number, and `net` still has its slots.
unsafe fn slot<T: PerNet>(net: *mut raw::net) -> *const Slot<T> {
    // SAFETY: The caller's promise.
    unsafe { raw::rs_net_slot(net, *T::key().id.get()).cast() }
}

/// Dropping it sleeps.
pub struct PerNetRegistration<T: PerNet>(PhantomData<T>);

impl<T: PerNet> PerNetRegistration<T> {
    /// Works once for each `T`.
    pub fn new() -> Result<Self> {
        let key = T::key();
        if key.claimed.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        // SAFETY: The key is ours alone so far, and static.
        unsafe {
            key.operations.get().write(raw::pernet_operations {
                init: Some(fill::<T>),
                exit: Some(empty::<T>),
                id: key.id.get(),
                size: size_of::<Slot<T>>(),
                ..blank()
            });
            to_result(raw::register_pernet_subsys(key.operations.get()))?;
        }
        key.registered.store(true, Release);
        Ok(Self(PhantomData))
    }
}

impl<T: PerNet> Drop for PerNetRegistration<T> {
    fn drop(&mut self) {
        T::key().registered.store(false, Release);
        // SAFETY: The operations are registered.
        unsafe { raw::unregister_pernet_subsys(T::key().operations.get()) };
    }
}

/// # Safety
///
/// `net` has just been given a zeroed slot for `T`.
unsafe extern "C" fn fill<T: PerNet>(net: *mut raw::net) -> c_int {
    // SAFETY: The caller's promise.
    from_result(|| unsafe {
        let state = T::new(Net::from_raw(net))?;
        (*slot::<T>(net)).store(Arc::into_raw(state).cast_mut(), Release);
        Ok(0)
    })
}

/// # Safety
///
/// `fill` has succeeded for `net`, and `get` has been refusing for a grace period.
unsafe extern "C" fn empty<T: PerNet>(net: *mut raw::net) {
    // SAFETY: The caller's promise makes the slot's reference ours.
    T::retire(&unsafe { Arc::from_raw((*slot::<T>(net)).xchg(ptr::null_mut(), Acquire)) });
}
