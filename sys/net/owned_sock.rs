// SPDX-License-Identifier: GPL-2.0

//! TCP socks that no descriptor refers to: before `accept`, and after `close`.

use super::{attachment::Attachment, sock::tcp_ops, CloseMode, Protocol, Registered, Sock, Socket};
use crate::sys::{self, raw};
use core::{mem::ManuallyDrop, ptr};
use kernel::{error::to_result, prelude::*, sync::Arc};

/// A socket without a file or operations. A sock in it uses its wait queue but doesn't point to it,
/// so a sockmap treats the sock like any other that has yet to be accepted. Dropping it
/// sleeps.
///
/// # Invariants
///
/// It owns the socket.
pub struct EmptySocket(*mut raw::socket);

// SAFETY: Any thread may use and release a socket.
unsafe impl Send for EmptySocket {}

impl EmptySocket {
    /// Allocates a socket of the same family as `like`. Sleeps.
    pub(super) fn new(like: &Sock) -> Result<Self> {
        let mut socket = ptr::null_mut();
        let family = tcp_ops(like.is_ipv6()).family;
        let kind = raw::SOCK_STREAM as c_int;
        let protocol = raw::IPPROTO_TCP as c_int;
        // SAFETY: `socket` has room for the result.
        to_result(unsafe { raw::sock_create_lite(family, kind, protocol, &mut socket) })?;
        Ok(Self(socket))
    }

    /// Moves `sock` into the socket. Sleeps.
    ///
    /// # Safety
    ///
    /// It is the caller's duty to close `sock`, and that duty passes to the result.
    pub(super) unsafe fn fill(self, sock: &Sock) -> OwnedSock {
        // SAFETY: The socket is empty, and the lock keeps TCP from seeing half of the move.
        sock.locked(|| unsafe { raw::rs_sock_lend_wait_queue(sock.as_raw(), self.0) });
        OwnedSock(self)
    }
}

impl Drop for EmptySocket {
    fn drop(&mut self) {
        // SAFETY: By the invariant the socket is ours. It has no operations, so this only frees it.
        unsafe { raw::sock_release(self.0) };
    }
}

/// An open sock that the module owns. Dropping it closes the sock, and sleeps.
///
/// # Invariants
///
/// The socket holds a TCP sock, which nobody else will close.
pub struct OwnedSock(EmptySocket);

impl OwnedSock {
    fn socket(&self) -> *mut raw::socket {
        self.0 .0
    }

    pub fn sock(&self) -> &Sock {
        // SAFETY: By the invariant the socket holds a TCP sock until we close it.
        unsafe { Sock::from_raw((*self.socket()).sk) }
    }

    /// Gives a listener's child its own state. Sleeps.
    pub fn attach<P: Protocol>(&self, registered: Registered<P>, state: Arc<P>) -> Result {
        // SAFETY: The sock uses this socket's wait queue. `drop` detaches, unless `graft_onto` has
        // moved the attachment.
        unsafe { Attachment::attach(registered, self.socket(), self.sock(), state, false) }
    }

    /// Closes the sock. Sleeps.
    pub fn close(self, mode: CloseMode) {
        self.sock().prepare_close(mode);
    }

    /// Moves the sock and its state to the new socket of an `accept`. The sock joins the cgroup of
    /// the current task. Returns the socket that the sock has left. Sleeps.
    ///
    /// # Safety
    ///
    /// `socket` is empty, and has our operations or is about to get them.
    pub(super) unsafe fn graft_onto(
        self,
        listener: &Socket,
        socket: *mut raw::socket,
    ) -> EmptySocket {
        // From here on it is the new socket that closes the sock.
        let this = ManuallyDrop::new(self);
        let sock = this.sock();
        sock.locked(|| {
            // SAFETY: The sock is locked and has no socket of its own, and `socket` is empty.
            let graft = || unsafe { raw::__inet_accept(listener.as_raw(), socket, sock.as_raw()) };
            // SAFETY: The sock is locked, and `socket` is new and will have our operations.
            unsafe { Attachment::accept(this.socket(), socket, graft) };
        });
        sock.notify_other_user();
        // INVARIANT: `this` is never dropped, so the ownership of its socket moves here.
        EmptySocket(this.socket())
    }
}

impl Drop for OwnedSock {
    fn drop(&mut self) {
        sys::might_sleep();
        let sock = self.sock();
        // SAFETY: The socket has no file, so no program can make a call on it.
        unsafe { Attachment::detach(self.socket()) };
        if !sock.lingers_for_no_time() {
            // This may run in a worker, which must not wait for the peer.
            sock.set_zero_linger(false);
        }
        if let Some(release) = tcp_ops(sock.is_ipv6()).release {
            // SAFETY: By the invariant the socket holds a TCP sock that is ours to close.
            unsafe { release(self.socket()) };
        }
    }
}
