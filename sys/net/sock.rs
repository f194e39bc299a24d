// SPDX-License-Identifier: GPL-2.0

//! A TCP `struct sock`: its state and options.

use super::fields;
use crate::sys::{self, raw};
use core::{net::Ipv6Addr, ptr::NonNull};
use kernel::{
    prelude::*,
    sync::{
        aref::{ARef, AlwaysRefCounted},
        rcu,
    },
    types::Opaque,
};

/// The states of a TCP connection that the module tests for, with the kernel's numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum TcpState {
    Established = 1,
    SynSent,
    SynReceived,
    FinWait1,
    FinWait2,
    Closed = 7,
    CloseWait,
    LastAck,
    Listening,
}

/// Our bits in a `struct socket`'s flags. The kernel counts its own up from 0.
#[derive(Clone, Copy)]
pub enum Flag {
    /// The program has asked for kernel TLS, or another layer over TCP.
    WantsUpperLayer = 29,
    /// The listener may have connections that agreed on SMC.
    HadSmc = 30,
    /// The program asked for TCP, and gets SMC only while the port is enabled.
    ByPort = 31,
}

/// A reference-counted TCP `struct sock`.
///
/// # Invariants
///
/// It is a full TCP sock, of either family. It may have been closed.
#[repr(transparent)]
pub struct Sock(Opaque<raw::sock>);

// SAFETY: Any thread may use a sock, and drop the last reference to it.
unsafe impl Send for Sock {}
// SAFETY: The methods read or write single fields atomically, or take the sock's lock.
unsafe impl Sync for Sock {}

// SAFETY: A sock lives until its count, which these two functions change, reaches zero.
unsafe impl AlwaysRefCounted for Sock {
    fn inc_ref(&self) {
        // SAFETY: The reference proves that the count isn't zero.
        unsafe { raw::rs_sock_hold(self.as_raw()) };
    }

    unsafe fn dec_ref(sock: NonNull<Self>) {
        // SAFETY: The caller owns a count.
        unsafe { raw::rs_sock_put(sock.as_ptr().cast()) };
    }
}

/// Defines methods whose helpers only read a field or change it atomically.
macro_rules! accessors {
    ($($(#[$doc:meta])* $name:ident($($arg:ident: $type:ty)?) $(-> $result:ty)? = $helper:path;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(&self $(, $arg: $type)?) $(-> $result)? {
            // SAFETY: By the invariant this is a TCP sock, and the helper needs no lock.
            unsafe { $helper(self.as_raw() $(, $arg)?) }
        }
    )*};
}

impl Sock {
    /// # Safety
    ///
    /// `sk` is a full TCP sock that lives for `'a`.
    pub(super) unsafe fn from_raw<'a>(sk: *const raw::sock) -> &'a Self {
        // SAFETY: The sock is valid for `'a`, and the type is transparent.
        unsafe { &*sk.cast() }
    }

    pub(in crate::sys) fn as_raw(&self) -> *mut raw::sock {
        self.0.get()
    }

    accessors! {
        is_ipv6() -> bool = fields::is_ipv6;
        /// The cookie of the sock's network namespace, which no other namespace will have.
        namespace() -> u64 = raw::rs_sock_net_cookie;
        /// Whether the sock is connected to itself.
        is_own_peer() -> bool = raw::rs_tcp_is_own_peer;
        /// Whether IPsec or PSP protects the connection.
        has_ipsec() -> bool = raw::rs_sock_has_ipsec;
        /// Whether TCP has sent or received any byte.
        has_carried_data() -> bool = raw::rs_tcp_has_carried_data;
        /// Whether TCP's receive queue has unread bytes.
        has_tcp_data() -> bool = raw::rs_tcp_has_data;
        /// `SO_OOBINLINE`.
        urgent_is_inline() -> bool = raw::rs_sock_urgent_inline;
        /// `IP_TOS` or `IPV6_TCLASS`, whichever the connection's packets have.
        traffic_class() -> u8 = raw::rs_sock_traffic_class;
        /// `TCP_INQ`.
        reports_unread() -> bool = raw::rs_tcp_reports_inq;
        /// `TCP_NOTSENT_LOWAT`, or the namespace's default.
        unsent_low_water() -> u32 = raw::rs_tcp_notsent_lowat;
        /// `TCP_USER_TIMEOUT`.
        user_timeout_ms() -> u32 = fields::user_timeout;
        /// Stores `SO_RCVLOWAT`, without TCP's side effects.
        set_low_water(bytes: i32) = raw::rs_sock_set_low_water;
        /// The backlog that `listen` was given.
        backlog() -> u32 = fields::backlog;
        /// The length of the accept queue, including its [`ExtraBacklog`](super::ExtraBacklog).
        queue_length() -> u32 = fields::queue_length;
        /// Whether a listener has answered SYNs that have no child yet.
        has_requests() -> bool = raw::rs_inet_csk_reqsk_queue_len;
        /// `SO_REUSEPORT`.
        reuses_port() -> bool = raw::rs_sock_reuses_port;
        /// The local port, or 0 until the sock is bound.
        bound_port() -> u16 = raw::rs_sock_bound_port;
        /// The local port of a connection, also after it has closed.
        local_port() -> u16 = raw::rs_sock_local_port;
        peer_port() -> u16 = raw::rs_sock_peer_port;
        /// Whether TCP holds back an acknowledgement.
        owes_ack() -> bool = raw::rs_inet_csk_ack_scheduled;
        /// Whether the peer's last acknowledgement showed bytes of its own that have yet to arrive.
        misses_data() -> bool = raw::rs_tcp_misses_data;
        /// Whether the sock has an option that acts on TCP's segments, such as signing or pacing.
        has_segment_option() -> bool = raw::rs_tcp_has_segment_option;
        /// `TCP_DEFER_ACCEPT`, as a number of retransmissions.
        defer_accept() -> u8 = raw::rs_tcp_defer_accept;
        /// Arms the SIGIO that announces room to send.
        want_space_signal() = raw::rs_sock_want_space_signal;
        /// `SO_BUSY_POLL`.
        busy_poll_microseconds() -> u32 = raw::rs_sock_busy_poll_time;
        /// Wakes the sock's readers, as TCP does when bytes have arrived.
        announce_data() = raw::rs_sock_data_ready;
        /// Whether no acknowledgement has come since `send_probe`.
        has_unanswered_probe() -> bool = raw::rs_tcp_has_unanswered_probe;
        /// Adds sent bytes of the stream to TCP's counts and times, which `ss` and keepalives read.
        count_sent(bytes: usize) = raw::rs_tcp_count_sent;
        /// Adds received bytes of the stream to TCP's counts and times.
        count_received(bytes: usize) = raw::rs_tcp_count_received;
        raw_state() -> u8 = fields::state;
        raw_error() -> i32 = fields::error;
        raw_move_peek_offset(bytes: i32) = raw::rs_sk_peek_offset_fwd;
        error_queue_length() -> u32 = fields::error_queue_length;
        user_locks() -> u8 = fields::user_locks;
        raw_nagle() -> u8 = raw::rs_tcp_nagle;
        raw_low_water() -> i32 = fields::low_water;
        raw_peek_offset() -> i32 = fields::peek_offset;
        raw_send_buffer() -> i32 = fields::send_buffer;
        raw_receive_buffer() -> i32 = fields::receive_buffer;
    }

    pub fn is(&self, state: TcpState) -> bool {
        self.raw_state() == state as u8
    }

    /// Whether the error queue has a message.
    #[inline]
    pub fn has_error_queue(&self) -> bool {
        self.error_queue_length() != 0
    }

    /// Whether the program has set `SO_SNDBUF`.
    #[inline]
    pub fn send_buffer_is_set(&self) -> bool {
        self.user_locks() & raw::RS_SNDBUF_LOCK != 0
    }

    /// Whether the program has set `SO_RCVBUF`.
    #[inline]
    pub fn receive_buffer_is_set(&self) -> bool {
        self.user_locks() & raw::RS_RCVBUF_LOCK != 0
    }

    /// Adds to `SO_PEEK_OFF`, if that is in use.
    #[inline]
    pub fn move_peek_offset(&self, bytes: i32) {
        if self.raw_peek_offset() >= 0 {
            self.raw_move_peek_offset(bytes);
        }
    }

    /// Runs `work` under RCU on the socket whose wait queue the sock uses, if there is one.
    #[inline]
    pub(super) fn with_holder<R>(&self, work: impl FnOnce(*mut raw::socket) -> R) -> Option<R> {
        let _rcu = rcu::read_lock();
        // SAFETY: The pointer is read under RCU.
        let holder = NonNull::new(unsafe { fields::holder(self.as_raw()) })?;
        Some(work(holder.as_ptr()))
    }

    /// Returns whether the sock's socket has the flag.
    pub fn has(&self, flag: Flag) -> bool {
        // SAFETY: A socket is freed a grace period after its sock has left it.
        self.with_holder(|socket| unsafe { fields::has_flag(socket, flag as u32) })
            .unwrap_or(false)
    }

    /// Sets the flag on the sock's socket, if it has one.
    pub fn set(&self, flag: Flag) {
        // SAFETY: A socket is freed a grace period after its sock has left it.
        self.with_holder(|socket| unsafe { raw::rs_socket_set_flag(socket, flag as u32) });
    }

    /// Whether an option acts on TCP's segments, which a stream would bypass.
    pub fn needs_segments(&self) -> bool {
        self.has_segment_option() || self.has(Flag::WantsUpperLayer)
    }

    pub fn is_corked(&self) -> bool {
        u32::from(self.raw_nagle()) & raw::TCP_NAGLE_CORK != 0
    }

    pub fn has_no_delay(&self) -> bool {
        u32::from(self.raw_nagle()) & raw::TCP_NAGLE_OFF != 0
    }

    /// Returns the other end of a connection that is established and has nothing in flight, if
    /// that end is in the same namespace.
    pub fn local_peer(&self) -> Option<ARef<Self>> {
        let peer = self.find_reverse()?;
        // Address translation can give an unrelated connection the same addresses.
        self.is_peer_of(&peer).then_some(peer)
    }

    /// Returns whether `other` is established, and each sock expects the other's next sequence
    /// number. Translation of addresses and ports leaves those as they are.
    pub fn is_peer_of(&self, other: &Self) -> bool {
        other.is(TcpState::Established) && self.expects_from(other) && other.expects_from(self)
    }

    /// Looks up the established sock that has this one's addresses and ports the other way round.
    fn find_reverse(&self) -> Option<ARef<Self>> {
        let _rcu = rcu::read_lock();
        // SAFETY: TCP's table is read under RCU.
        let found = unsafe { raw::rs_inet_lookup_established_reverse(self.as_raw()) };
        let found = NonNull::new(found)?;
        // SAFETY: The sock comes with a reference. It may not be a full one, but it has a state.
        if unsafe { fields::state(found.as_ptr()) } != TcpState::Established as u8 {
            // SAFETY: The reference is ours, and the helper takes any kind of sock.
            unsafe { raw::rs_sock_gen_put(found.as_ptr()) };
            return None;
        }
        // SAFETY: An established sock is a full one, and the reference is ours.
        Some(unsafe { ARef::from_raw(found.cast()) })
    }

    /// Returns whether the next sequence number that this sock expects is the next of `other`.
    fn expects_from(&self, other: &Self) -> bool {
        // SAFETY: The helper reads one field of each TCP sock, and needs no lock.
        unsafe { raw::rs_tcp_expects_from(self.as_raw(), other.as_raw()) }
    }

    /// `SO_RCVLOWAT`, which is at least 1.
    pub fn low_water(&self) -> u32 {
        self.raw_low_water().max(1) as u32
    }

    /// `SO_PEEK_OFF`, or 0 if that isn't in use.
    pub fn peek_offset(&self) -> u32 {
        u32::try_from(self.raw_peek_offset()).unwrap_or(0)
    }

    /// `SO_SNDBUF`.
    pub fn send_buffer(&self) -> u32 {
        self.raw_send_buffer().unsigned_abs()
    }

    /// `SO_RCVBUF`.
    pub fn receive_buffer(&self) -> u32 {
        self.raw_receive_buffer().unsigned_abs()
    }

    /// Whether the sock has a pending error, which the program has yet to be told.
    pub fn has_error(&self) -> bool {
        self.raw_error() != 0
    }

    /// Whether TCP was reset or timed out, and nobody has taken that error.
    pub fn has_failed(&self) -> bool {
        self.is(TcpState::Closed) && self.has_error()
    }

    /// Returns the pending error, and clears it.
    pub fn take_error(&self) -> Option<Error> {
        // SAFETY: The helper swaps the field atomically.
        kernel::error::to_result(unsafe { raw::rs_sock_error(self.as_raw()) }).err()
    }

    /// Sets the pending error, without waking anyone.
    pub fn set_error(&self, error: Error) {
        // SAFETY: The helper stores the field atomically.
        unsafe { raw::rs_sock_set_error(self.as_raw(), error.to_errno().wrapping_neg()) };
    }

    /// Whether `SO_LINGER` is on.
    pub(super) fn lingers(&self) -> bool {
        // SAFETY: The helper reads one flag, and needs no lock.
        unsafe { raw::rs_sock_lingers(self.as_raw()) }
    }

    /// The time of `SO_LINGER`, in jiffies.
    pub(super) fn linger_time(&self) -> c_long {
        // SAFETY: The helper reads one field, and needs no lock.
        unsafe { raw::rs_sock_linger_time(self.as_raw()) }
    }

    /// Whether `SO_LINGER` asks for a reset.
    pub fn lingers_for_no_time(&self) -> bool {
        self.lingers() && self.linger_time() == 0
    }

    /// Returns the local address, with an IPv4 address mapped.
    pub fn local_address(&self) -> Ipv6Addr {
        // SAFETY: The helper only reads the sock, and `to` has room for an `in6_addr`.
        read_address(|to| unsafe { raw::rs_sock_local_address(self.as_raw(), to) })
    }

    /// Returns the peer's address, with an IPv4 address mapped.
    pub fn peer_address(&self) -> Ipv6Addr {
        // SAFETY: The helper only reads the sock, and `to` has room for an `in6_addr`.
        read_address(|to| unsafe { raw::rs_sock_peer_address(self.as_raw(), to) })
    }

    /// Runs `work` under the sock's lock, during which TCP defers incoming segments. Sleeps.
    pub fn locked<R>(&self, work: impl FnOnce() -> R) -> R {
        sys::might_sleep();
        // SAFETY: Any full sock can be locked.
        unsafe { raw::rs_lock_sock(self.as_raw()) };
        let result = work();
        // SAFETY: The lock was taken above.
        unsafe { raw::release_sock(self.as_raw()) };
        result
    }

    /// Runs `work` with `sk_callback_lock` held for reading, and bottom halves off.
    #[inline]
    pub(super) fn with_callbacks_read_locked<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: Every full sock has this lock.
        unsafe { raw::rs_callbacks_read_lock(self.as_raw()) };
        let result = work();
        // SAFETY: The lock was taken above.
        unsafe { raw::rs_callbacks_read_unlock(self.as_raw()) };
        result
    }

    /// Runs `work` with `sk_callback_lock` held for writing, and bottom halves off.
    #[inline]
    pub(super) fn with_callbacks_write_locked<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: Every full sock has this lock.
        unsafe { raw::rs_callbacks_write_lock(self.as_raw()) };
        let result = work();
        // SAFETY: The lock was taken above.
        unsafe { raw::rs_callbacks_write_unlock(self.as_raw()) };
        result
    }

    /// Resets the TCP connection and reports `error`. Returns false if the connection was closed
    /// already. Sleeps.
    pub fn abort(&self, error: Error) -> bool {
        sys::might_sleep();
        // SAFETY: `tcp_abort` takes the lock itself, and accepts a sock in any state.
        unsafe { raw::tcp_abort(self.as_raw(), error.to_errno().wrapping_neg()) == 0 }
    }

    /// Resets the TCP connection, unless it is closed. The pending error stays, and `poll` sees it
    /// all the while. Sleeps.
    pub fn abort_keeping_error(&self) {
        sys::might_sleep();
        // SAFETY: `tcp_abort` takes the lock itself, and accepts a sock in any state.
        unsafe { raw::tcp_abort(self.as_raw(), self.raw_error()) };
    }

    /// Takes a connection out of TCP's table, so that no segment finds it any more. The connection
    /// must later be closed without a FIN. Sleeps.
    pub fn unhash(&self) {
        if let Some(unhash) = self.tcp_proto().unhash {
            // SAFETY: The function is TCP's own, and the sock is locked. A second call does
            // nothing.
            self.locked(|| unsafe { unhash(self.as_raw()) });
        }
    }

    /// Sends a keepalive probe, if the connection is in a state in which TCP would. Sleeps.
    pub fn send_probe(&self) {
        // SAFETY: The sock is locked, as sending needs.
        self.locked(|| unsafe { raw::rs_tcp_send_probe(self.as_raw()) });
    }

    /// Sends the acknowledgement that TCP holds back. Sleeps.
    pub fn send_ack(&self) {
        // SAFETY: The sock is locked, as sending needs.
        self.locked(|| unsafe { raw::rs_tcp_send_ack(self.as_raw()) });
    }

    /// Sends a reset, and leaves the sock and its pending error as they are. Sleeps.
    pub fn send_reset(&self) {
        // SAFETY: The sock is locked, as sending needs.
        self.locked(|| unsafe { raw::rs_tcp_send_reset(self.as_raw()) });
    }

    /// Does what `shutdown` does to a connected TCP socket, but wakes nobody. Sleeps.
    pub fn shut_down(&self, read: bool, write: bool) {
        let how = u8::from(read) | u8::from(write) << 1;
        self.locked(|| {
            // SAFETY: The sock's lock covers `sk_shutdown`.
            unsafe { raw::rs_sock_add_shutdown(self.as_raw(), how) };
            if let Some(shutdown) = self.tcp_proto().shutdown {
                // SAFETY: `tcp_shutdown` needs the sock's lock, and checks the state itself.
                unsafe { shutdown(self.as_raw(), how.into()) };
            }
        });
    }

    pub(super) fn tcp_proto(&self) -> &'static raw::proto {
        // SAFETY: TCP's tables are filled in at boot, and we read only their functions.
        unsafe { &*tcp_proto(self.is_ipv6()) }
    }
}

/// Returns the address that `read` writes. Its argument has room for one `in6_addr`.
pub(super) fn read_address(read: impl FnOnce(*mut raw::in6_addr)) -> Ipv6Addr {
    let mut words = [0u32; 4];
    read(words.as_mut_ptr().cast());
    Ipv6Addr::from(<[u8; 16] as FromBytes>::read_from_bytes(words.as_bytes()).unwrap_or_default())
}

pub(super) fn tcp_proto(ipv6: bool) -> *mut raw::proto {
    if ipv6 {
        &raw mut raw::tcpv6_prot
    } else {
        &raw mut raw::tcp_prot
    }
}

pub(super) fn tcp_ops(ipv6: bool) -> &'static raw::proto_ops {
    let ops = if ipv6 {
        &raw const raw::inet6_stream_ops
    } else {
        &raw const raw::inet_stream_ops
    };
    // SAFETY: Both tables are constants of the kernel's.
    unsafe { &*ops }
}
