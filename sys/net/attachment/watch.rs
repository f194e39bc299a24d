// SPDX-License-Identifier: GPL-2.0

//! How a socket's state follows TCP, and keeps other users away from the sock.
//!
//! No callback of the sock is replaced, because a listener's children would inherit it. Instead the
//! attachment has a *watch*: an entry at the head of the socket's wait queue. It sees each of TCP's
//! wake-ups first, and can keep it from the program.

use super::Attachment;
use crate::sys::{
    self,
    net::{
        fields, listener_ops, registration::tables, sock::tcp_proto, Protocol, Sock, Socket,
        TcpState, Waker,
    },
    raw,
};
use core::ptr;
use kernel::{prelude::*, sync::atomic::Relaxed};

/// The address of this static is in the `sk_user_data` of each sock that we have claimed.
static CLAIM: u64 = 0;

fn claim_tag() -> usize {
    (&raw const CLAIM).addr() | raw::RS_USER_DATA_NOCOPY
}

impl Attachment {
    pub(super) fn is_watching(&self) -> bool {
        !self.watched.load(Relaxed).is_null()
    }

    /// Puts the watch on the wait queue of `to`, or on none if that is null.
    ///
    /// # Safety
    ///
    /// The sock is locked, and `to` is null or the socket whose wait queue it uses.
    pub(super) unsafe fn move_watch(&self, to: *mut raw::socket) {
        let from = self.watched.xchg(to, Relaxed);
        if from == to {
            return;
        }
        if !from.is_null() {
            // SAFETY: By the invariant the entry is on this queue, whose socket outlives the watch.
            unsafe { raw::remove_wait_queue(raw::rs_socket_waiters(from), self.watch.get()) };
        }
        if !to.is_null() {
            // SAFETY: The entry is on no queue, and `detach` removes it before either is freed.
            unsafe { raw::add_wait_queue_priority(raw::rs_socket_waiters(to), self.watch.get()) };
        }
    }

    /// Removes the watch, and undoes every change that we have made to the sock since it was added.
    ///
    /// # Safety
    ///
    /// The sock is locked.
    pub(super) unsafe fn unwatch(&self) {
        if !self.is_watching() {
            return;
        }
        let sock = &*self.sock;
        let (sk, ipv6) = (sock.as_raw(), sock.is_ipv6());
        let socket = self.watched.load(Relaxed);
        // SAFETY: The watched socket outlives the watch.
        let is_multipath = unsafe { (*socket).sk } != sk;
        // MPTCP takes all options itself.
        if !is_multipath {
            // SAFETY: The socket is valid, and the socket layer can handle its options.
            unsafe { raw::rs_socket_take_all_options(socket, false) };
        }
        // SAFETY: The sock is locked.
        unsafe { self.move_watch(ptr::null_mut()) };
        if sock.proto() == tables(ipv6).proto.get() {
            // SAFETY: The sock is locked, and had TCP's protocol before ours.
            unsafe { raw::rs_sock_set_proto(sk, tcp_proto(ipv6)) };
        }
        if sock.user_data() == claim_tag() {
            // SAFETY: The field has our tag, so nobody else uses it.
            unsafe { raw::rs_sock_set_user_data(sk, 0) };
        }
        // SAFETY: The sock is locked.
        unsafe { listener_ops::remove(sock) };
        // SAFETY: It is a TCP sock, and is locked.
        unsafe { self.syn_ack_reader.remove(sk) };
    }
}

impl Socket {
    /// Returns whether one epoll instance, and nobody else, is on a watched socket's wait queue.
    #[inline]
    pub fn is_only_in_epoll(&self) -> bool {
        self.attachment().is_some_and(|it| {
            // SAFETY: The socket and the entry are valid, and the helper only compares their links.
            unsafe { raw::rs_socket_is_only_in_epoll(self.as_raw(), it.watch.get()) }
        })
    }

    /// Watches a socket that listens or is about to, and passes its SYNs and new children to the
    /// protocol. Sleeps.
    pub fn watch_listener(&self) {
        sys::might_sleep();
        let Some(attachment) = self.attachment() else {
            return;
        };
        attachment.sock.locked(|| {
            // SAFETY: The sock is locked, and uses this socket's wait queue.
            unsafe { attachment.move_watch(self.as_raw()) };
            // SAFETY: The sock is locked.
            unsafe { listener_ops::install(&attachment.sock, self.is_multipath()) };
        });
    }
}

impl Sock {
    fn proto(&self) -> *mut raw::proto {
        // SAFETY: The sock has this field, and reading it needs no lock.
        unsafe { fields::proto(self.as_raw()) }
    }

    fn user_data(&self) -> usize {
        // SAFETY: The sock has this field, and reading it needs no lock.
        unsafe { fields::user_data(self.as_raw()) }
    }

    /// Watches a connection, and runs `also` under the same hold of the sock's lock. If the sock
    /// has yet to connect, its SYN will offer SMC. Sleeps.
    pub fn watch_connection(&self, is_client: bool, also: impl FnOnce()) {
        let (sk, ipv6) = (self.as_raw(), self.is_ipv6());
        self.with_attachment(|attachment| {
            // SAFETY: The sock is locked, so its holder is stable.
            let holder = unsafe { fields::holder(sk) };
            // SAFETY: The sock is locked, and its holder is the socket whose wait queue it uses.
            unsafe { attachment.move_watch(holder) };
            // SAFETY: A sock with an attachment has a holder, and our `setsockopt` passes options on.
            unsafe { raw::rs_socket_take_all_options(holder, true) };
            if is_client && self.is(TcpState::Closed) && self.proto() == tcp_proto(ipv6) {
                // SAFETY: The sock is locked. Our protocol is TCP's, except for functions that
                // defer to it, and `unwatch` restores TCP's.
                unsafe { raw::rs_sock_set_proto(sk, tables(ipv6).proto.get()) };
            }
            also();
        });
    }

    /// Keeps sockmaps and the kernel's own users away from a watched connection, whose TCP bytes
    /// won't be the stream's. It also takes over the calls that bypass a socket's operations.
    /// Returns false if such a user came first. Sleeps.
    pub fn claim(&self) -> bool {
        let (sk, ipv6) = (self.as_raw(), self.is_ipv6());
        let claim = |attachment: &Attachment| {
            self.with_callbacks_write_locked(|| {
                if self.user_data() == claim_tag() {
                    return true;
                }
                let is_free = self.user_data() == 0
                    && self.proto() == tcp_proto(ipv6)
                    && attachment.is_watching();
                if is_free {
                    // SAFETY: The field is free, and others take it only under the callback lock.
                    unsafe { raw::rs_sock_set_user_data(sk, claim_tag()) };
                    // SAFETY: Others change the protocol only under the locks that are held here,
                    // and `unwatch` restores TCP's.
                    unsafe { raw::rs_sock_set_proto(sk, tables(ipv6).proto.get()) };
                }
                is_free
            })
        };
        self.with_attachment(claim).unwrap_or(false)
    }

    /// Returns whether a sockmap or one of the kernel's own users has the sock.
    pub fn has_other_user(&self) -> bool {
        ![0, claim_tag()].contains(&self.user_data())
    }

    /// Returns whether a listener's children inherit another user, as those of nfsd do.
    pub fn passes_on_other_user(&self) -> bool {
        let data = self.user_data();
        data != 0 && data & raw::RS_USER_DATA_NOCOPY == 0
    }

    /// Tells the sock's other user about bytes that came while it couldn't read them. Sleeps.
    pub fn notify_other_user(&self) {
        sys::might_sleep();
        if self.has_other_user() && self.has_tcp_data() {
            // SAFETY: TCP makes the same call, under the same lock.
            self.locked(|| unsafe { raw::rs_sock_call_data_ready(self.as_raw()) });
        }
    }

    /// Stops watching the sock, and leaves it to TCP. Sleeps.
    pub fn unwatch(&self) {
        // SAFETY: `with_attachment` holds the sock's lock.
        self.with_attachment(|attachment| unsafe { attachment.unwatch() });
    }
}

/// The watch's wake function.
///
/// # Safety
///
/// `entry` is the watch of an `Anchor<P>`, and its queue is locked.
pub(super) unsafe extern "C" fn woken<P: Protocol>(
    entry: *mut raw::wait_queue_entry,
    mode: c_uint,
    _: c_int,
    _: *mut c_void,
) -> c_int {
    // SAFETY: The watch is the first field, and `detach` takes the queue's lock before it frees.
    let (attachment, state) = unsafe {
        (
            &*entry.cast::<Attachment>(),
            Attachment::typed(entry.cast()),
        )
    };
    let by = if mode == raw::TASK_INTERRUPTIBLE {
        Waker::Tcp
    } else {
        Waker::Stream
    };
    let is_unreported = by == Waker::Stream && attachment.accepted.load(Relaxed);
    // A negative result ends the walk of the queue.
    if is_unreported || state.is_none_or(|state| P::woken(state, by)) {
        0
    } else {
        -1
    }
}
