// SPDX-License-Identifier: GPL-2.0

//! The protocol's state on a sock, and the hooks that reach it from TCP.
//!
//! No callback of the sock is replaced, because a listener's children would inherit it. A watch at
//! the head of the wait queue sees TCP's wake-ups instead, and can keep them from the program.

use super::{
    registration::tables,
    smc_option::{self, client::SynAckReader},
    sock::tcp_proto,
    Protocol, Sock, Waker,
};
use crate::sys::raw;
use core::ptr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
    types::Opaque,
};

/// # Invariants
///
/// It is the first field of a leaked `Typed<P>`, for the registered `P`, and `sk_user_data` points
/// at it until `detach`. While `watched` isn't null, `watch` is on that socket's wait queue.
#[repr(C)]
pub(super) struct Attachment {
    watch: Opaque<raw::wait_queue_entry>,
    /// Changes under the sock's lock.
    watched: Atomic<*mut raw::socket>,
    accepted: Atomic<bool>,
    pub(super) lower: Atomic<*mut raw::proto_ops>,
    /// Of a listener, where the SMC option is ours to write.
    pub(super) offers_smc: Atomic<bool>,
    pub(super) syn_ack_reader: SynAckReader,
    free: unsafe fn(*mut Attachment),
}

#[repr(C)]
struct Typed<P> {
    attachment: Attachment,
    state: Arc<P>,
}

impl Attachment {
    /// Null if there is none; other users of the field tag it differently.
    #[inline]
    pub(super) fn of(sock: &Sock) -> *mut Self {
        // SAFETY: Reads one field.
        let data = unsafe { raw::rs_sock_user_data(sock.as_raw()) };
        let ours = data & raw::RS_USER_DATA_FLAGS == raw::RS_USER_DATA_NOCOPY;
        if ours {
            (data & !raw::RS_USER_DATA_FLAGS) as *mut Self
        } else {
            ptr::null_mut()
        }
    }

    /// # Safety
    ///
    /// `P` is the registered protocol, and the sock isn't detached during `'a`.
    #[inline]
    pub(super) unsafe fn state<'a, P>(sock: &Sock) -> Option<&'a Arc<P>> {
        // SAFETY: The invariant, and the caller's promise.
        unsafe { Self::of(sock).cast::<Typed<P>>().as_ref() }.map(|typed| &typed.state)
    }

    /// Gives the sock `state`, unless it has one.
    ///
    /// # Safety
    ///
    /// `P` is the registered protocol, and the sock is in a socket whose release detaches it.
    pub(super) unsafe fn attach<P: Protocol>(sock: &Sock, state: Arc<P>, accepted: bool) -> Result {
        let attachment = Self {
            watch: Opaque::zeroed(),
            watched: Atomic::new(ptr::null_mut()),
            accepted: Atomic::new(accepted),
            lower: Atomic::new(ptr::null_mut()),
            offers_smc: Atomic::new(false),
            syn_ack_reader: SynAckReader::new(),
            free: |attachment| {
                // SAFETY: Called once, by `detach`, on the box leaked below.
                drop(unsafe { KBox::from_raw(attachment.cast::<Typed<P>>()) });
            },
        };
        let typed = KBox::new(
            Typed {
                attachment,
                state: state.clone(),
            },
            GFP_KERNEL_ACCOUNT,
        )?;
        // SAFETY: The entry is the first field of the `Typed<P>` that `woken::<P>` expects. The
        // lock orders those who would set the field.
        let is_first = sock.locked(|| unsafe {
            let is_first = raw::rs_sock_user_data(sock.as_raw()) == 0;
            if is_first {
                raw::rs_init_watch(typed.attachment.watch.get(), Some(woken::<P>));
                raw::rs_sock_set_user_data(
                    sock.as_raw(),
                    KBox::into_raw(typed) as usize | raw::RS_USER_DATA_NOCOPY,
                );
            }
            is_first
        });
        if is_first {
            P::attached(&state, accepted);
        }
        Ok(())
    }

    /// Removes every pointer to this module from the sock.
    ///
    /// # Safety
    ///
    /// No call on the sock's socket is in progress, or will be made.
    pub(super) unsafe fn detach(sock: &Sock) {
        let (sk, attachment) = (sock.as_raw(), Self::of(sock));
        if attachment.is_null() {
            return;
        }
        // SAFETY: Each remaining user of the attachment holds the wait queue's lock, the sock's or
        // the callback lock, and each of them is taken here before it is freed.
        unsafe {
            sock.locked(|| {
                (*attachment).stand_down(sock);
                raw::rs_callbacks_write_lock(sk);
                raw::rs_sock_set_user_data(sk, 0);
                raw::rs_callbacks_write_unlock(sk);
            });
            ((*attachment).free)(attachment);
        }
    }

    /// Moves the watch, and returns whether it was on a queue.
    ///
    /// # Safety
    ///
    /// The sock is locked, and `to` is null or its socket.
    unsafe fn move_watch(&self, to: *mut raw::socket) -> bool {
        let from = self.watched.xchg(to, Relaxed);
        // SAFETY: By the invariant the entry is on `from` alone. A socket outlives its watch.
        unsafe {
            if !from.is_null() && from != to {
                raw::remove_wait_queue(raw::rs_socket_waiters(from), self.watch.get());
            }
            if !to.is_null() && from != to {
                raw::add_wait_queue_priority(raw::rs_socket_waiters(to), self.watch.get());
            }
        }
        !from.is_null()
    }

    /// # Safety
    ///
    /// The sock is locked, and has just been grafted onto `socket`.
    pub(super) unsafe fn accept(&self, socket: *mut raw::socket) {
        self.accepted.store(true, Relaxed);
        if !self.watched.load(Relaxed).is_null() {
            // SAFETY: The caller's promise.
            unsafe { self.move_watch(socket) };
        }
    }

    /// # Safety
    ///
    /// `sock` is this attachment's, and is locked.
    unsafe fn stand_down(&self, sock: &Sock) {
        // SAFETY: The caller's promise; only our own tables are replaced, by TCP's.
        unsafe {
            if self.move_watch(ptr::null_mut()) {
                if raw::rs_sock_proto(sock.as_raw()) == tables(sock.is_ipv6()).proto.get() {
                    raw::rs_sock_set_proto(sock.as_raw(), tcp_proto(sock.is_ipv6()));
                }
                ungate(sock);
                self.syn_ack_reader.remove(sock.as_raw());
            }
        }
    }
}

impl Sock {
    pub(super) fn with_attachment(&self, work: impl FnOnce(&Attachment)) {
        // SAFETY: The attachment is freed only after it has been unset under this lock.
        self.locked(|| unsafe { Attachment::of(self).as_ref() }.map(work));
    }

    /// Watches a connection, takes over the calls that bypass a socket's operations, and runs
    /// `also` under the same hold of the sock's lock. Sleeps.
    pub fn watch_connection(&self, also: impl FnOnce()) {
        let sk = self.as_raw();
        // SAFETY: The sock is locked. Our protocol is TCP's, but for functions that defer to it.
        self.with_attachment(|attachment| unsafe {
            attachment.move_watch(raw::rs_sock_socket(sk));
            if raw::rs_sock_proto(sk) == tcp_proto(self.is_ipv6()) {
                raw::rs_sock_set_proto(sk, tables(self.is_ipv6()).proto.get());
            }
            also();
        });
    }

    /// Watches a socket that is about to listen, and counts held children in its backlog. Sleeps.
    pub fn watch_listener(&self) {
        let (sk, tables) = (self.as_raw(), tables(self.is_ipv6()));
        // SAFETY: The sock is locked. The gated functions are TCP's, behind one more check.
        self.with_attachment(|attachment| unsafe {
            attachment.move_watch(raw::rs_sock_socket(sk));
            if raw::rs_tcp_family_ops(sk) == tables.ungated.load(Relaxed) {
                raw::rs_tcp_set_family_ops(sk, tables.gated.get());
                if !smc_option::is_ours() {
                    raw::rs_tcp_set_congestion_check(sk, *tables.congested.get());
                }
            }
        });
    }

    /// Leaves the sock to TCP. Sleeps.
    pub fn unwatch(&self) {
        // SAFETY: The sock is locked.
        self.with_attachment(|attachment| unsafe { attachment.stand_down(self) });
    }
}

/// # Safety
///
/// The sock is locked.
unsafe fn ungate(sock: &Sock) {
    let tables = tables(sock.is_ipv6());
    // SAFETY: Puts back what `watch_listener` replaced. The check goes first, so that no child
    // that has it is made past the gate.
    unsafe {
        raw::rs_tcp_set_congestion_check(sock.as_raw(), None);
        if raw::rs_tcp_family_ops(sock.as_raw()) == tables.gated.get() {
            raw::rs_tcp_set_family_ops(sock.as_raw(), tables.ungated.load(Relaxed));
        }
    }
}

/// # Safety
///
/// `entry` is the watch of a `Typed<P>`, and its queue is locked.
unsafe extern "C" fn woken<P: Protocol>(
    entry: *mut raw::wait_queue_entry,
    mode: c_uint,
    _: c_int,
    _: *mut c_void,
) -> c_int {
    // SAFETY: The caller's promise; `detach` takes the queue's lock before it frees.
    let typed = unsafe { &*entry.cast::<Typed<P>>() };
    let by = if mode == raw::TASK_INTERRUPTIBLE {
        Waker::Tcp
    } else {
        Waker::Stream
    };
    let unasked = by == Waker::Stream && typed.attachment.accepted.load(Relaxed);
    // A negative result ends the walk of the queue.
    if unasked || P::woken(&typed.state, by) {
        0
    } else {
        -1
    }
}

/// Asks the listener's state, if it has one.
///
/// # Safety
///
/// `sk` is a TCP listener, and `P` the registered protocol.
unsafe fn ask<P: Protocol, R: Default>(sk: *const raw::sock, question: fn(&Typed<P>) -> R) -> R {
    // SAFETY: The caller's promise; `detach` takes the callback lock before it frees.
    unsafe {
        raw::rs_callbacks_read_lock(sk);
        let answer = Attachment::of(Sock::from_raw(sk))
            .cast::<Typed<P>>()
            .as_ref()
            .map(question);
        raw::rs_callbacks_read_unlock(sk);
        answer.unwrap_or_default()
    }
}

/// # Safety
///
/// As for `ask`.
pub(super) unsafe extern "C" fn congested<P: Protocol>(sk: *const raw::sock) -> bool {
    // SAFETY: The caller's promise.
    unsafe { ask::<P, _>(sk, |typed| typed.state.is_congested()) }
}

/// Whether the listener has more children than `backlogs` times its backlog.
///
/// # Safety
///
/// `sk` is a TCP listener, and `P` the registered protocol.
unsafe fn overflows<P: Protocol>(sk: *const raw::sock, backlogs: u32) -> bool {
    // SAFETY: The caller's promise.
    unsafe {
        let (sock, held) = (
            Sock::from_raw(sk),
            ask::<P, _>(sk, |typed| typed.state.held_children()),
        );
        let full =
            held.saturating_add(sock.queued_children()) > sock.backlog().saturating_mul(backlogs);
        if full {
            raw::rs_tcp_count_overflow(sk);
        }
        full
    }
}

/// # Safety
///
/// As for TCP's `conn_request`, on a listener of the family `IPV6`.
pub(super) unsafe extern "C" fn gated_request<P: Protocol, const IPV6: bool>(
    sk: *mut raw::sock,
    skb: *mut raw::sk_buff,
) -> c_int {
    // SAFETY: The caller's promise; a gate is only installed once `ungated` is known.
    unsafe {
        match (*tables(IPV6).ungated.load(Relaxed)).conn_request {
            Some(request) if !overflows::<P>(sk, 1) => {
                let accepts = || {
                    ask::<P, _>(sk, |typed| {
                        typed.attachment.offers_smc.load(Relaxed) && !typed.state.is_congested()
                    })
                };
                smc_option::server::answer_syn(skb, accepts, || request(sk, skb))
            }
            _ => 0,
        }
    }
}

/// A client whose SYN was answered is already waiting for our CLC reply, against a time limit, so
/// this gate is wider than the first.
///
/// # Safety
///
/// As for TCP's `syn_recv_sock`, on a listener of the family `IPV6`.
pub(super) unsafe extern "C" fn gated_child<P: Protocol, const IPV6: bool>(
    sk: *const raw::sock,
    skb: *mut raw::sk_buff,
    request: *mut raw::request_sock,
    route: *mut raw::dst_entry,
    unhash: *mut raw::request_sock,
    owned: *mut bool,
    init: Option<unsafe extern "C" fn(*mut raw::sock, *const raw::sock)>,
) -> *mut raw::sock {
    // SAFETY: As above. The callee owns `route`, and returns a child locked.
    unsafe {
        match (*tables(IPV6).ungated.load(Relaxed)).syn_recv_sock {
            Some(make_child) if !overflows::<P>(sk, 2) => {
                let child = make_child(sk, skb, request, route, unhash, owned, init);
                if !child.is_null() {
                    ungate(Sock::from_raw(child));
                    smc_option::server::pass_to_child(request, child);
                }
                child
            }
            _ => {
                raw::rs_route_put(route);
                ptr::null_mut()
            }
        }
    }
}
