// SPDX-License-Identifier: GPL-2.0

//! One call of `accept`, which TCP or the protocol completes.

use super::{
    adoption::replace_ops, attachment::Attachment, fields, registration::tables, sock::tcp_ops,
    EmptySocket, OwnedSock, Protocol, Registered, Sock, Socket,
};
use crate::sys::{errno::ECONNABORTED, invariant, raw};
use kernel::{error::to_result, prelude::*, sync::Arc};

/// A call of `accept`.
///
/// # Invariants
///
/// `new` and `arguments` are the call's, and nothing else uses them during `'a`. Until the call
/// succeeds `new` has no sock, and its operations are the listener's lower ones, or null for a
/// caller in the kernel.
pub struct Accept<'a> {
    listener: &'a Socket,
    new: *mut raw::socket,
    arguments: *mut raw::proto_accept_arg,
    /// `new` had our operations, and their reference to the module is ours to drop.
    has_reference: bool,
}

impl<'a> Accept<'a> {
    /// # Safety
    ///
    /// The arguments are those of the listener's `accept`, and last for `'a`.
    pub(super) unsafe fn new(
        listener: &'a Socket,
        new: *mut raw::socket,
        arguments: *mut raw::proto_accept_arg,
    ) -> Self {
        // SAFETY: `new` is valid, and nobody else knows it yet.
        let ops = unsafe { &mut (*new).ops };
        let has_reference = !ops.is_null();
        if has_reference {
            *ops = listener.lower();
        }
        Self {
            listener,
            new,
            arguments,
            has_reference,
        }
    }

    fn flags(&self) -> c_int {
        // SAFETY: By the invariant the arguments are valid, and only we use them.
        unsafe { (*self.arguments).flags }
    }

    fn set_flags(&self, flags: c_int) {
        // SAFETY: By the invariant the arguments are valid, and only we use them.
        unsafe { (*self.arguments).flags = flags };
    }

    pub fn nonblocking(&self) -> bool {
        self.flags() & raw::O_NONBLOCK as c_int != 0
    }

    /// Runs `work` as if the call were nonblocking.
    #[inline]
    pub(super) fn without_blocking<R>(&self, work: impl FnOnce() -> R) -> R {
        let flags = self.flags();
        self.set_flags(flags | raw::O_NONBLOCK as c_int);
        let result = work();
        self.set_flags(flags);
        result
    }

    /// Returns the new socket's sock, which is null until the call has succeeded.
    fn new_sock(&self) -> *mut raw::sock {
        // SAFETY: By the invariant the socket is valid, and only we use it.
        unsafe { (*self.new).sk }
    }

    fn is_empty(&self) -> bool {
        self.new_sock().is_null()
    }

    /// Tells io_uring whether another child waits.
    pub fn report_more(&self, more: bool) {
        // SAFETY: By the invariant the arguments are valid, and only we use them.
        unsafe { (*self.arguments).is_empty = (!more).into() };
    }

    /// Leaves the call to TCP, or to MPTCP.
    pub fn leave_to_tcp(&self, nonblocking: bool) -> Result {
        if !self.is_empty() {
            return Err(EINVAL);
        }
        let accept = self.listener.lower().accept.ok_or(EINVAL)?;
        // SAFETY: The function is the listener's own, and gets an empty socket.
        let accept = || unsafe { accept(self.listener.as_raw(), self.new, self.arguments) };
        to_result(if nonblocking {
            self.without_blocking(accept)
        } else {
            accept()
        })
    }

    /// Gives the TCP socket that `leave_to_tcp` has accepted our operations, and the state that
    /// `create` returns. Without the memory for that, the socket stays plain TCP.
    pub fn adopt<P: Protocol>(
        &self,
        registered: Registered<P>,
        create: impl FnOnce(&Sock) -> Result<Arc<P>>,
    ) {
        let sk = self.new_sock();
        // SAFETY: The sock isn't null, and the new socket keeps it.
        if sk.is_null() || u32::from(unsafe { fields::protocol(sk) }) != raw::IPPROTO_TCP {
            return;
        }
        // SAFETY: It is an accepted sock whose protocol is TCP.
        let sock = unsafe { Sock::from_raw(sk) };
        let ipv6 = sock.is_ipv6();
        // SAFETY: The new socket has a TCP sock of that family.
        if !unsafe { self.install_ops(tcp_ops(ipv6), ipv6) } {
            return;
        }
        if let Ok(state) = create(sock) {
            // SAFETY: The sock is grafted onto the socket, which our `release` will detach.
            let _ = unsafe { Attachment::attach(registered, self.new, sock, state, true) };
        }
    }

    /// Replaces the new socket's operations `from` with ours for TCP. Returns whether the socket
    /// will have ours.
    ///
    /// # Safety
    ///
    /// The socket has a TCP sock of that family, or is about to get one.
    unsafe fn install_ops(&self, from: *const raw::proto_ops, ipv6: bool) -> bool {
        // SAFETY: By the invariant the socket is valid, and only we use it.
        if unsafe { (*self.new).ops }.is_null() {
            // `kernel_accept` gives the socket the listener's operations afterwards.
            return !self.listener.is_multipath();
        }
        // SAFETY: The socket lasts as long as the call, and the table is for its sock's family.
        unsafe { replace_ops(self.new, from, tables(ipv6).ops.get()) }
    }

    /// Completes the call with a child that has left TCP's queue, and returns the socket that the
    /// child was in. On failure it returns the child.
    pub fn complete(&self, child: OwnedSock) -> Result<EmptySocket, OwnedSock> {
        if !self.is_empty() {
            return Err(child);
        }
        // SAFETY: The socket gets the child, a TCP sock of that family, if this succeeds.
        if !unsafe { self.install_ops(self.listener.lower(), child.sock().is_ipv6()) } {
            return Err(child);
        }
        // SAFETY: The socket is empty, and has our operations or is about to get them.
        Ok(unsafe { child.graft_onto(self.listener, self.new) })
    }

    /// Returns the call's result. The socket layer relies on the new socket having a sock exactly
    /// when that is a success, so the protocol's `result` alone can't be trusted with it.
    pub(super) fn finish(self, result: Result) -> Result {
        invariant::holds(result.is_err() == self.is_empty());
        if self.has_reference {
            // SAFETY: The reference is ours. If the listener has been given back it may be the
            // last, and then unloading waits for the end of this call.
            unsafe { raw::rs_module_put() };
        }
        if self.is_empty() {
            result.and(Err(ECONNABORTED))
        } else {
            Ok(())
        }
    }
}
