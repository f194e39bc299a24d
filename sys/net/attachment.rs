// SPDX-License-Identifier: GPL-2.0

//! The protocol's state on a socket.
//!
//! The socket's inode points to the state, so `sk_user_data` is free for sockmaps and the kernel's
//! own users once a connection has fallen back. [`watch`] has the ways in which the state follows
//! what TCP does.

mod watch;

use super::{
    fields, multipath, registration::are_tcp_variants, smc_option::client::SynAckReader, Protocol,
    Registered, Sock, Socket,
};
use crate::sys::{raw, Atomic};
use core::ptr;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Full, Relaxed},
        Arc,
    },
    types::Opaque,
};

/// The part of a socket's state that doesn't depend on the protocol's type.
///
/// # Invariants
///
/// It is the first field of an [`Anchor`], for the registered protocol. Until `detach`, the inode
/// of the socket whose wait queue `sock` uses points to it. While `watched` isn't null, `watch` is
/// on that socket's wait queue.
#[repr(C)]
pub(super) struct Attachment {
    watch: Opaque<raw::wait_queue_entry>,
    /// The socket whose wait queue has `watch`. It changes under the sock's lock.
    watched: Atomic<*mut raw::socket>,
    /// Whether a program has the socket.
    accepted: Atomic<bool>,
    /// Whether a call of `Socket::tcp_set_option` is in progress.
    pub(super) is_setting_option: Atomic<bool>,
    sock: ARef<Sock>,
    /// The operations of a layer such as TLS that lies between ours and TCP's, or null.
    pub(super) lower: Atomic<*mut raw::proto_ops>,
    pub(super) syn_ack_reader: SynAckReader,
    /// `Anchor::<P>::free`, for the code that doesn't know `P`.
    free: unsafe fn(*mut Attachment),
}

/// The field of a protocol's state by which a socket refers to that state. It serves only once.
///
/// # Invariants
///
/// `state` is set from `Attachment::attach` until `free`, and then keeps the anchor alive.
#[repr(C)]
pub struct Anchor<P> {
    attachment: Attachment,
    is_used: Atomic<bool>,
    state: Opaque<Arc<P>>,
}

// SAFETY: Nothing in it belongs to a thread, and the state may be sent.
unsafe impl<P: Protocol> Send for Anchor<P> {}
// SAFETY: It has no public method that takes a reference. This module's follow the invariants.
unsafe impl<P: Protocol> Sync for Anchor<P> {}

impl<P: Protocol> Anchor<P> {
    /// Makes the anchor of a state for `sock`.
    #[inline]
    pub fn new(sock: &Sock) -> Self {
        Self {
            attachment: Attachment {
                watch: Opaque::zeroed(),
                watched: Atomic::new(ptr::null_mut()),
                accepted: Atomic::new(false),
                is_setting_option: Atomic::new(false),
                sock: sock.into(),
                lower: Atomic::new(ptr::null_mut()),
                syn_ack_reader: SynAckReader::new(),
                free: Self::free,
            },
            is_used: Atomic::new(false),
            state: Opaque::uninit(),
        }
    }

    /// # Safety
    ///
    /// `attachment` starts an `Anchor<P>` whose state is set, and which nothing uses any more.
    unsafe fn free(attachment: *mut Attachment) {
        // SAFETY: The reference is read once, and only dropping it can free the anchor.
        drop(unsafe { (*attachment.cast::<Self>()).state.get().read() });
    }
}

/// Returns the place where a socket's inode points to its attachment.
///
/// # Safety
///
/// `socket` lives for `'a`.
#[inline]
unsafe fn slot<'a>(socket: *mut raw::socket) -> &'a Atomic<*mut Attachment> {
    // SAFETY: The socket layer never uses its inodes' private pointer, and we do so atomically.
    unsafe { Atomic::from_ptr(fields::inode_private(socket).cast()) }
}

impl Attachment {
    /// Returns the socket's attachment, or null.
    ///
    /// # Safety
    ///
    /// `socket` is valid.
    #[inline]
    pub(super) unsafe fn of_socket(socket: *mut raw::socket) -> *mut Self {
        // SAFETY: The socket outlives this call.
        unsafe { slot(socket) }.load(Acquire)
    }

    /// Returns the sock's attachment, or null.
    ///
    /// # Safety
    ///
    /// The sock stays in its socket meanwhile, as it does under its lock or its callback lock.
    pub(super) unsafe fn of(sock: &Sock) -> *mut Self {
        // SAFETY: The sock stays in its socket, so its wait queue pointer is stable.
        let holder = unsafe { fields::holder(sock.as_raw()) };
        if holder.is_null() {
            return ptr::null_mut();
        }
        // SAFETY: A socket is valid while a sock is in it.
        let found = unsafe { Self::of_socket(holder) };
        // SAFETY: An attachment is freed only after it has been unset under both of those locks.
        let attachment = unsafe { found.as_ref() };
        // An MPTCP socket has other socks beside the one that the state is for.
        if attachment.is_some_and(|it| ptr::eq(&*it.sock, sock)) {
            found
        } else {
            ptr::null_mut()
        }
    }

    /// Returns the protocol's state that follows an attachment.
    ///
    /// # Safety
    ///
    /// `this` is null, or an attachment that isn't detached during `'a`. `P` is the registered
    /// protocol.
    #[inline]
    pub(super) unsafe fn typed<'a, P>(this: *mut Self) -> Option<&'a Arc<P>> {
        // SAFETY: By the invariant an attachment starts an `Anchor<P>`, whose state is set.
        unsafe { this.cast::<Anchor<P>>().as_ref().map(|it| &*it.state.get()) }
    }

    /// Returns the protocol's state for a sock.
    ///
    /// # Safety
    ///
    /// `P` is the registered protocol, and the sock isn't moved or detached during `'a`.
    pub(super) unsafe fn state<'a, P>(sock: &Sock) -> Option<&'a Arc<P>> {
        // SAFETY: The sock stays in its socket, and so keeps its attachment, for `'a`.
        unsafe { Self::typed(Self::of(sock)) }
    }

    /// Gives the socket `state`, unless it has one.
    ///
    /// # Safety
    ///
    /// `sock` uses the wait queue of `socket`, and `detach` is called before that is freed.
    pub(super) unsafe fn attach<P: Protocol>(
        _: Registered<P>,
        socket: *mut raw::socket,
        sock: &Sock,
        state: Arc<P>,
        accepted: bool,
    ) -> Result {
        let anchor = state.anchor();
        if !ptr::eq(&*anchor.attachment.sock, sock) || anchor.is_used.xchg(true, Relaxed) {
            return Err(EINVAL);
        }
        // SAFETY: The exchange has given the anchor to this call alone.
        unsafe { anchor.state.get().write(state.clone()) };
        anchor.attachment.accepted.store(accepted, Relaxed);
        let watch = anchor.attachment.watch.get();
        // SAFETY: The entry is unshared, and starts the `Anchor<P>` that `woken::<P>` expects.
        unsafe { raw::rs_init_waitqueue_func_entry(watch, Some(watch::woken::<P>)) };
        let new = ptr::from_ref(anchor).cast_mut().cast::<Self>();
        // SAFETY: The socket outlives this call.
        let slot = unsafe { slot(socket) };
        // The lock keeps a call that began earlier from attaching to a socket that was given back.
        let is_taken = sock.with_callbacks_write_locked(|| {
            // SAFETY: The socket is valid, and the kernel writes this aligned pointer whole.
            let ops = unsafe { (&raw const (*socket).ops).read_volatile() };
            let is_ours =
                ops.is_null() || are_tcp_variants(ops) || multipath::original_of(ops).is_some();
            is_ours && slot.cmpxchg(ptr::null_mut(), new, Full).is_ok()
        });
        if !is_taken {
            // SAFETY: The socket hasn't taken the anchor, so nobody else uses it.
            unsafe { Anchor::<P>::free(new) };
            return Ok(());
        }
        P::attached(&state, accepted);
        Ok(())
    }

    /// Removes every pointer to this module from the socket and its sock. Sleeps.
    ///
    /// # Safety
    ///
    /// `socket` is valid, and no call on it is in progress or will be made.
    pub(super) unsafe fn detach(socket: *mut raw::socket) {
        // SAFETY: The socket outlives this call.
        let slot = unsafe { slot(socket) };
        let this = slot.load(Acquire);
        // SAFETY: Only this function frees an attachment that a socket has taken.
        let Some(attachment) = (unsafe { this.as_ref() }) else {
            return;
        };
        attachment.sock.locked(|| {
            // SAFETY: The sock is locked.
            unsafe { attachment.unwatch() };
            let unset = || slot.store(ptr::null_mut(), Relaxed);
            attachment.sock.with_callbacks_write_locked(unset);
        });
        // SAFETY: Each remaining user of the attachment held the wait queue's lock, the sock's lock
        // or the callback lock. All three have been taken since, and nothing points to it now.
        unsafe { Self::free(this) };
    }

    /// Removes every pointer to this module from a socket that is in use, if `restore_ops` replaces
    /// its operations. Returns the attachment, which calls in progress may still use. Sleeps.
    ///
    /// # Safety
    ///
    /// `socket` is the holder of `sock`, and isn't released during the call.
    pub(super) unsafe fn unset(
        sock: &Sock,
        socket: *mut raw::socket,
        restore_ops: fn(&Socket) -> bool,
    ) -> Option<*mut Self> {
        let unset = |attachment: &Self| {
            // SAFETY: `with_attachment` holds the sock's lock.
            unsafe { attachment.unwatch() };
            // SAFETY: A socket with an attachment is ours, and this one outlives the call.
            let (slot, socket) = unsafe { (slot(socket), Socket::from_raw(socket)) };
            sock.with_callbacks_write_locked(|| {
                restore_ops(socket).then(|| slot.xchg(ptr::null_mut(), Full))
            })
        };
        sock.with_attachment(unset).flatten()
    }

    /// # Safety
    ///
    /// Nothing points to the attachment, and nothing uses it any more.
    pub(super) unsafe fn free(this: *mut Self) {
        // SAFETY: The attachment is still valid.
        let free = unsafe { (*this).free };
        // SAFETY: By the invariant the attachment starts the anchor that `free` is for.
        unsafe { free(this) };
    }

    /// Moves the attachment of `from`, if it has one, to `to`, while `graft` moves the sock.
    ///
    /// # Safety
    ///
    /// Both sockets are valid, and the sock of `from` is locked. `to` has no attachment, and our
    /// operations will release it.
    pub(super) unsafe fn accept(
        from: *mut raw::socket,
        to: *mut raw::socket,
        graft: impl FnOnce(),
    ) {
        // SAFETY: Both sockets outlive this call.
        let (old_slot, new_slot) = unsafe { (slot(from), slot(to)) };
        // Both point to the attachment during the graft, so that the sock always finds it.
        let attachment = old_slot.load(Acquire);
        new_slot.store(attachment, Relaxed);
        graft();
        old_slot.store(ptr::null_mut(), Relaxed);
        // SAFETY: The sock is locked, and `detach` takes that lock before it frees.
        if let Some(attachment) = unsafe { attachment.as_ref() } {
            attachment.accepted.store(true, Relaxed);
            if attachment.is_watching() {
                // SAFETY: The sock is locked, and now uses the wait queue of `to`.
                unsafe { attachment.move_watch(to) };
                // SAFETY: The socket is valid, and has a TCP sock whose options we pass on.
                unsafe { raw::rs_socket_take_all_options(to, true) };
            }
        }
    }
}

impl Sock {
    /// Runs `work` on the sock's attachment, if it has one, under the sock's lock. Sleeps.
    pub(super) fn with_attachment<R>(&self, work: impl FnOnce(&Attachment) -> R) -> Option<R> {
        // SAFETY: The attachment is freed only after it has been unset under this lock.
        self.locked(|| unsafe { Attachment::of(self).as_ref() }.map(work))
    }
}

/// Runs `work` on the sock's state under the callback lock. Returns the default if it has no state.
///
/// # Safety
///
/// `sk` is a full TCP sock, and `P` is the registered protocol.
pub(super) unsafe fn with_state<P: Protocol, R: Default>(
    sk: *const raw::sock,
    work: impl FnOnce(&Arc<P>) -> R,
) -> R {
    // SAFETY: `sk` is a full TCP sock, and the reference ends with this call.
    let sock = unsafe { Sock::from_raw(sk) };
    // SAFETY: A sock is moved or detached only under the callback lock.
    sock.with_callbacks_read_locked(|| unsafe { Attachment::state(sock) }.map(work))
        .unwrap_or_default()
}
