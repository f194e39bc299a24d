// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, and per-namespace state.
//!
//! The state isn't in `struct net`'s own SMC fields: those are the C module's, which may be loaded
//! before or after this one.

use super::Sock;
use crate::sys::{self, raw, sync::claim::StaticCell, Atomic};
use core::{marker::PhantomData, ptr};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::{
        atomic::{Acquire, Release},
        rcu, Arc, ArcBorrow,
    },
    types::Opaque,
};

/// A network namespace, which may be in the middle of being dismantled.
#[repr(transparent)]
pub struct Net(Opaque<raw::net>);

/// State that every namespace has one of, while its [`PerNetRegistration`] exists.
pub trait PerNet: Send + Sync + Sized + 'static {
    /// Names the static in which this type is registered.
    const KEY: Key<Self>;

    /// Creates a namespace's state. May sleep.
    fn new(net: &Net) -> Result<Arc<Self>>;

    /// Called when the namespace or the module is going away, once [`Net::get`] no longer finds the
    /// state. May sleep.
    fn retire(_this: &Arc<Self>) {}
}

/// The static storage with which one [`PerNet`] type is registered and found.
///
/// # Invariants
///
/// While `registered` is set, each live namespace's slot number `id` is null or a `Slot<T>`.
pub struct KeyStorage<T> {
    id: Opaque<c_uint>,
    operations: StaticCell<raw::pernet_operations>,
    registered: Atomic<bool>,
    finds: PhantomData<fn(T) -> T>,
}

/// A namespace's pointer to its state. It is null, or comes from `Arc::into_raw`.
type Slot<T> = Atomic<*mut T>;

// SAFETY: `id` is written only by the registration that claims `operations`, before any read.
unsafe impl<T> Sync for KeyStorage<T> {}

impl<T> KeyStorage<T> {
    pub const fn new() -> Self {
        Self {
            id: Opaque::zeroed(),
            operations: StaticCell::new(),
            registered: Atomic::new(false),
            finds: PhantomData,
        }
    }
}

/// A reference to a static [`KeyStorage`], in a form that a constant can hold.
///
/// Every use of a constant has the same value, so no [`PerNet`] type can be registered in one
/// static and then looked up in another. The pointer is raw because Rust 1.85 doesn't let a
/// constant hold a reference to a static with interior mutability.
///
/// # Invariants
///
/// The pointer comes from a `&'static KeyStorage<T>`.
pub struct Key<T>(*const KeyStorage<T>);

impl<T> Key<T> {
    pub const fn new(storage: &'static KeyStorage<T>) -> Self {
        Self(storage)
    }
}

fn storage<T: PerNet>() -> &'static KeyStorage<T> {
    // SAFETY: By the key's invariant the pointer comes from a static reference.
    unsafe { &*T::KEY.0 }
}

impl Net {
    /// # Safety
    ///
    /// `net` isn't freed during `'a`.
    pub(in crate::sys) unsafe fn from_raw<'a>(net: *const raw::net) -> &'a Self {
        // SAFETY: The namespace is valid for `'a`, and the type is transparent.
        unsafe { &*net.cast() }
    }

    pub(in crate::sys) fn as_raw(&self) -> *mut raw::net {
        self.0.get()
    }

    /// Returns `init_net`.
    pub fn initial() -> &'static Self {
        // SAFETY: The first namespace is a static.
        unsafe { Self::from_raw(&raw const raw::init_net) }
    }

    pub fn is_initial(&self) -> bool {
        ptr::eq(self, Self::initial())
    }

    /// Returns a number that no other namespace has had or will have.
    pub fn cookie(&self) -> u64 {
        // SAFETY: The helper reads a field that never changes.
        unsafe { raw::rs_net_cookie(self.as_raw()) }
    }

    /// Returns the namespace's `T`, or `None` once the namespace or the module is going away.
    /// Callable from any context.
    pub fn get<T: PerNet>(&self) -> Option<Arc<T>> {
        self.borrow(&rcu::read_lock()).map(Arc::from)
    }

    /// Calls `look`, which must not sleep, on what `get` would return, without taking a reference.
    #[inline]
    pub fn peek<T: PerNet, R>(&self, look: impl FnOnce(&T) -> R) -> Option<R> {
        self.borrow(&rcu::read_lock()).map(|state| look(&state))
    }

    #[inline]
    fn borrow<'a, T: PerNet>(&self, _: &'a rcu::Guard) -> Option<ArcBorrow<'a, T>> {
        if !storage::<T>().registered.load(Acquire) {
            return None;
        }
        // SAFETY: The helper reads the reference count of a valid namespace.
        if !unsafe { raw::rs_check_net(self.as_raw()) } {
            return None;
        }
        // SAFETY: The key is registered and the namespace is alive. A slot is emptied and freed
        // only a grace period after one of those has ended.
        let state = unsafe { slot::<T>(self.as_raw()).as_ref() }?.load(Acquire);
        // SAFETY: The slot holds a reference from `Arc::into_raw` for that long too.
        (!state.is_null()).then(|| unsafe { ArcBorrow::from_raw(state) })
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
    // SAFETY: The number has been written, and never changes again.
    let id = unsafe { *storage::<T>().id.get() };
    // SAFETY: The namespace has its slots, and the number is that of one of them.
    unsafe { raw::rs_net_generic(net, id) }.cast()
}

/// Every namespace has a `T` while this exists. Dropping it sleeps.
///
/// # Invariants
///
/// The operations in `T`'s key are registered.
pub struct PerNetRegistration<T: PerNet>(PhantomData<T>);

impl<T: PerNet> PerNetRegistration<T> {
    /// Creates a `T` in every namespace. Fails with `EBUSY` on any call but the first. Sleeps.
    pub fn new() -> Result<Self> {
        sys::might_sleep();
        let key = storage::<T>();
        let place = key.operations.claim()?;
        let operations = raw::pernet_operations {
            init: Some(fill::<T>),
            exit: Some(empty::<T>),
            id: key.id.get(),
            size: size_of::<Slot<T>>(),
            ..pin_init::zeroed()
        };
        // SAFETY: The cell has been claimed, so nobody else writes it.
        unsafe { place.write(operations) };
        // SAFETY: The operations and the number that they point to are static.
        to_result(unsafe { raw::register_pernet_subsys(place) })?;
        key.registered.store(true, Release);
        Ok(Self(PhantomData))
    }
}

impl<T: PerNet> Drop for PerNetRegistration<T> {
    fn drop(&mut self) {
        sys::might_sleep();
        storage::<T>().registered.store(false, Release);
        // SAFETY: By the invariant the operations are registered.
        unsafe { raw::unregister_pernet_subsys(storage::<T>().operations.get()) };
    }
}

/// # Safety
///
/// `net` has just been given a zeroed slot for `T`.
unsafe extern "C" fn fill<T: PerNet>(net: *mut raw::net) -> c_int {
    from_result(|| {
        // SAFETY: A namespace isn't freed while it is being set up.
        let state = T::new(unsafe { Net::from_raw(net) })?;
        // SAFETY: The key has its number, and a zeroed slot is a valid `Slot<T>`.
        unsafe { &*slot::<T>(net) }.store(Arc::into_raw(state).cast_mut(), Release);
        Ok(0)
    })
}

/// # Safety
///
/// `fill` has succeeded for `net`, and `get` has been refusing for a grace period.
unsafe extern "C" fn empty<T: PerNet>(net: *mut raw::net) {
    // SAFETY: The slot is freed only after this function has returned.
    let state = unsafe { &*slot::<T>(net) }.xchg(ptr::null_mut(), Acquire);
    // SAFETY: `fill` stored this reference, and no `get` is borrowing it any more.
    T::retire(&unsafe { Arc::from_raw(state) });
}
