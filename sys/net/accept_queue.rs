// SPDX-License-Identifier: GPL-2.0

//! TCP's queue of a listener's children.
//!
//! Children that have agreed on SMC are taken out of the queue. The others stay in it.

use super::{
    attachment::{with_state, Attachment},
    owned_sock::EmptySocket,
    OwnedSock, Protocol, Registered, Sock, TcpState,
};
use crate::sys::{
    self,
    errno::EOPNOTSUPP,
    probe::{Handler, Probe},
    raw, Atomic,
};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    prelude::*,
    sync::{aref::ARef, atomic::Relaxed, Arc},
};

/// Whether the `ListenStopProbe` is registered.
static IS_PROBED: Atomic<bool> = Atomic::new(false);

/// The kind of child at the head of TCP's queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FirstChild {
    None,
    Plain,
    Smc,
}

/// How much has been added to one listener's `sk_ack_backlog` for children that aren't in TCP's
/// queue.
pub struct ExtraBacklog(Atomic<u32>);

impl ExtraBacklog {
    pub const fn none() -> Self {
        Self(Atomic::new(0))
    }

    pub fn count(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

/// # Safety
///
/// `child` is a full TCP sock that outlives the call.
unsafe extern "C" fn has_agreed(child: *mut raw::sock) -> bool {
    // SAFETY: `child` is a full TCP sock, and the reference ends with this call.
    unsafe { Sock::from_raw(child) }.child_agreed_on_smc()
}

impl Sock {
    /// Runs `work` under the accept queue's lock, with interrupts off.
    fn with_accept_queue<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: Every TCP sock has this lock.
        let flags = unsafe { raw::rs_lock_accept_queue(self.as_raw()) };
        let result = work();
        // SAFETY: The lock was taken above, and returned `flags`.
        unsafe { raw::rs_unlock_accept_queue(self.as_raw(), flags) };
        result
    }

    /// Returns what TCP's `accept` would take next.
    pub fn first_child(&self) -> FirstChild {
        // SAFETY: The helper reads one field of a TCP sock, and needs no lock.
        if unsafe { raw::rs_reqsk_queue_empty(self.as_raw()) } {
            return FirstChild::None;
        }
        self.with_accept_queue(|| {
            // SAFETY: The queue is locked.
            let child = unsafe { raw::rs_accept_queue_first(self.as_raw()) };
            if child.is_null() {
                return FirstChild::None;
            }
            // SAFETY: A queued child is a full TCP sock, and the lock keeps it in the queue.
            if unsafe { has_agreed(child) } {
                FirstChild::Smc
            } else {
                FirstChild::Plain
            }
        })
    }

    /// Makes `ss` and TCP's check of the backlog count `children` more than are in the queue. The
    /// number must be zero again when TCP stops listening, and [`Protocol::listen_stopping`] is the
    /// last chance for that. Callable from any context.
    pub fn set_extra_backlog(&self, extra: &ExtraBacklog, children: impl FnOnce() -> u32) {
        self.with_accept_queue(|| {
            let is_allowed = IS_PROBED.load(Relaxed) && self.is(TcpState::Listening);
            let count = if is_allowed { children() } else { 0 };
            let change = count.wrapping_sub(extra.0.xchg(count, Relaxed));
            // SAFETY: The queue is locked, and its lock covers its length.
            unsafe { raw::rs_accept_queue_add_to_length(self.as_raw(), change) };
        });
    }

    /// Takes the first child that has agreed on SMC, and returns it with the number of children
    /// before it. Fails with `EAGAIN` if there is none. If another thread accepts meanwhile, the
    /// result may be the wrong child. The child goes into `spare`, or else a new socket. Sleeps.
    pub fn take_smc_child(&self, spare: Option<EmptySocket>) -> Result<(OwnedSock, u32)> {
        sys::might_sleep();
        let accept = self.tcp_proto().accept.ok_or(EOPNOTSUPP)?;
        let socket = spare.map_or_else(|| EmptySocket::new(self), Ok)?;
        let passed = self.with_accept_queue(|| {
            // SAFETY: The queue is locked, and its children are the TCP socks that the test needs.
            unsafe { raw::rs_accept_queue_promote(self.as_raw(), Some(has_agreed)) }
        });
        let passed = u32::try_from(passed).map_err(|_| EAGAIN)?;
        let mut arguments = raw::proto_accept_arg {
            flags: raw::O_NONBLOCK as c_int,
            ..pin_init::zeroed()
        };
        // SAFETY: `inet_csk_accept` locks the sock and checks its state itself.
        let child = unsafe { accept(self.as_raw(), &mut arguments) };
        if child.is_null() {
            return Err(Error::from_errno(arguments.err));
        }
        // SAFETY: An accepted child is a full TCP sock, and TCP has left it to us to close.
        let child = unsafe { socket.fill(Sock::from_raw(child)) };
        Ok((child, passed))
    }

    /// Returns the state of the listener to which TCP would migrate `child`, now that this listener
    /// has stopped.
    pub fn migration_target<P: Protocol>(&self, _: Registered<P>, child: &Sock) -> Option<Arc<P>> {
        // SAFETY: Both are full TCP socks.
        let target = unsafe { raw::rs_reuseport_migrate_sock(self.as_raw(), child.as_raw()) };
        let target = NonNull::new(target)?;
        // SAFETY: The target is a TCP listener, and comes with a reference.
        let target = unsafe { ARef::<Sock>::from_raw(target.cast()) };
        // SAFETY: The target is a TCP sock, and `Registered` proves that `P` is the protocol.
        unsafe { with_state::<P, _>(target.as_raw(), |state| Some(state.clone())) }
    }
}

/// The probe that makes an [`ExtraBacklog`] possible. TCP warns if the queue's length isn't zero
/// when it stops listening, and `ss -K` stops it without a call on the socket. Dropping it sleeps.
pub(super) struct ListenStopProbe(#[allow(dead_code)] Option<Probe>);

impl ListenStopProbe {
    /// Registers the probe if the kernel allows. Without it, `ss` shows only TCP's own children.
    pub(super) fn new<P: Protocol>(_: Registered<P>) -> Self {
        let probe = Probe::new::<ListenStop<P>>().ok();
        IS_PROBED.store(probe.is_some(), Relaxed);
        Self(probe)
    }
}

struct ListenStop<P>(PhantomData<P>);

impl<P: Protocol> Handler for ListenStop<P> {
    const FUNCTION: &'static CStr = c"inet_csk_listen_stop";

    unsafe fn entered([sk, ..]: [usize; 3]) {
        // SAFETY: The first argument of `inet_csk_listen_stop` is a TCP sock.
        let sock = unsafe { Sock::from_raw(sk as *const raw::sock) };
        // SAFETY: That function's caller holds the sock's lock, which `detach` takes before it
        // frees the state. `ListenStopProbe::new` had the proof that `P` is the protocol.
        if let Some(state) = unsafe { Attachment::state::<P>(sock) } {
            state.listen_stopping();
        }
    }
}
