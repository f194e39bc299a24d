// SPDX-License-Identifier: GPL-2.0

//! A TCP `struct sock`: its state and options.

use crate::sys::raw;
use core::{net::Ipv6Addr, ptr::NonNull};
use kernel::{
    prelude::*,
    sync::{
        aref::{ARef, AlwaysRefCounted},
        rcu,
    },
    types::Opaque,
};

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

/// # Invariants
///
/// It is a full TCP sock, of either family. It may have been closed.
#[repr(transparent)]
pub struct Sock(Opaque<raw::sock>);

// SAFETY: The kernel shares socks among threads; fields are read once, or under the sock's lock.
unsafe impl Send for Sock {}
// SAFETY: As above.
unsafe impl Sync for Sock {}

// SAFETY: A sock lives until its count, which these two move, reaches zero.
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

/// Methods that only read a field or change it atomically.
macro_rules! accessors {
    ($($(#[$doc:meta])* $name:ident($($arg:ident: $type:ty)?) $(-> $result:ty)? = $helper:ident;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(&self $(, $arg: $type)?) $(-> $result)? {
            // SAFETY: By the invariant this is a TCP sock, and the helper needs no lock.
            unsafe { raw::$helper(self.as_raw() $(, $arg)?) }
        }
    )*};
}

impl Sock {
    /// # Safety
    ///
    /// `sk` is a full TCP sock that lives for `'a`.
    pub(super) unsafe fn from_raw<'a>(sk: *const raw::sock) -> &'a Self {
        // SAFETY: The caller's promise, and the type is transparent.
        unsafe { &*sk.cast() }
    }

    pub(in crate::sys) fn as_raw(&self) -> *mut raw::sock {
        self.0.get()
    }

    accessors! {
        is_ipv6() -> bool = rs_sock_is_ipv6;
        /// Tells network namespaces apart, and is never used again.
        namespace() -> u64 = rs_sock_net_cookie;
        is_own_peer() -> bool = rs_tcp_is_own_peer;
        has_ipsec() -> bool = rs_sock_has_ipsec;
        has_tcp_data() -> bool = rs_tcp_has_data;
        has_error_queue() -> bool = rs_sock_has_error_queue;
        urgent_is_inline() -> bool = rs_sock_urgent_inline;
        reports_unread() -> bool = rs_tcp_reports_inq;
        send_buffer_is_set() -> bool = rs_sock_send_buffer_is_set;
        receive_buffer_is_set() -> bool = rs_sock_receive_buffer_is_set;
        unsent_low_water() -> u32 = rs_tcp_unsent_low_water;
        user_timeout_ms() -> u32 = rs_tcp_user_timeout;
        set_low_water(bytes: i32) = rs_sock_set_low_water;
        move_peek_offset(bytes: i32) = rs_sock_move_peek_offset;
        backlog() -> u32 = rs_sock_backlog;
        queued_children() -> u32 = rs_sock_queued_children;
        /// `TCP_DEFER_ACCEPT`, as a number of retransmissions.
        defer_accept() -> u8 = rs_tcp_defer_accept;
        /// Arms the SIGIO that announces room to send.
        want_space_signal() = rs_sock_want_space_signal;
        /// `SO_BUSY_POLL`.
        busy_poll_microseconds() -> u32 = rs_sock_busy_poll_time;
        /// Does what TCP does when bytes have arrived.
        announce_data() = rs_sock_data_ready;
        raw_state() -> u8 = rs_sock_state;
        raw_error() -> i32 = rs_sock_pending_error;
        raw_nagle() -> u8 = rs_tcp_nagle;
        raw_low_water() -> i32 = rs_sock_low_water;
        raw_peek_offset() -> i32 = rs_sock_peek_offset;
        raw_send_buffer() -> i32 = rs_sock_send_buffer;
        raw_receive_buffer() -> i32 = rs_sock_receive_buffer;
    }

    pub fn is(&self, state: TcpState) -> bool {
        self.raw_state() == state as u8
    }

    pub fn is_corked(&self) -> bool {
        u32::from(self.raw_nagle()) & raw::TCP_NAGLE_CORK != 0
    }

    pub fn has_no_delay(&self) -> bool {
        u32::from(self.raw_nagle()) & raw::TCP_NAGLE_OFF != 0
    }

    /// The other end of a connection that is established and has carried nothing, if that is in
    /// the same namespace.
    pub fn local_peer(&self) -> Option<ARef<Self>> {
        let sk = self.as_raw();
        // SAFETY: The table is read under RCU, and what is found comes with a reference. Of a sock
        // that may not be a full one only the state is read; an established one is full.
        let found = unsafe {
            let _rcu = rcu::read_lock();
            let found = NonNull::new(raw::rs_tcp_find_reverse(sk))?;
            if raw::rs_sock_state(found.as_ptr()) != TcpState::Established as u8 {
                raw::rs_any_sock_put(found.as_ptr());
                return None;
            }
            ARef::<Self>::from_raw(found.cast())
        };
        // Address translation can give a stranger's connection the same addresses.
        // SAFETY: Only reads fields of two TCP socks.
        let in_step = unsafe {
            raw::rs_tcp_expects_from(sk, found.as_raw())
                && raw::rs_tcp_expects_from(found.as_raw(), sk)
        };
        in_step.then_some(found)
    }

    pub fn low_water(&self) -> u32 {
        self.raw_low_water().unsigned_abs().max(1)
    }

    pub fn peek_offset(&self) -> u32 {
        u32::try_from(self.raw_peek_offset()).unwrap_or(0)
    }

    pub fn send_buffer(&self) -> u32 {
        self.raw_send_buffer().unsigned_abs()
    }

    pub fn receive_buffer(&self) -> u32 {
        self.raw_receive_buffer().unsigned_abs()
    }

    /// The error that the program has yet to be told.
    pub fn has_error(&self) -> bool {
        self.raw_error() != 0
    }

    /// Whether TCP was reset or timed out, and nobody has taken that error.
    pub fn has_failed(&self) -> bool {
        self.is(TcpState::Closed) && self.has_error()
    }

    pub fn take_error(&self) -> Option<Error> {
        // SAFETY: Swaps the field atomically.
        kernel::error::to_result(unsafe { raw::rs_sock_take_error(self.as_raw()) }).err()
    }

    pub fn set_error(&self, error: Error) {
        // SAFETY: Stores the field atomically.
        unsafe { raw::rs_sock_set_error(self.as_raw(), error.to_errno().wrapping_neg()) };
    }

    /// Whether `SO_LINGER` asks for a reset.
    pub fn lingers_for_no_time(&self) -> bool {
        // SAFETY: Both only read a field.
        unsafe {
            raw::rs_sock_lingers(self.as_raw()) && raw::rs_sock_linger_time(self.as_raw()) == 0
        }
    }

    /// An IPv4 address comes mapped.
    pub fn local_address(&self) -> Ipv6Addr {
        self.address(raw::rs_sock_local_address)
    }

    /// An IPv4 address comes mapped.
    pub fn peer_address(&self) -> Ipv6Addr {
        self.address(raw::rs_sock_peer_address)
    }

    fn address(&self, read: unsafe extern "C" fn(*mut raw::sock, *mut raw::in6_addr)) -> Ipv6Addr {
        let mut words = [0u32; 4];
        // SAFETY: Either helper only reads fields. `words` has the size and alignment of an `in6_addr`.
        unsafe { read(self.as_raw(), words.as_mut_ptr().cast()) };
        Ipv6Addr::from(
            <[u8; 16] as FromBytes>::read_from_bytes(words.as_bytes()).unwrap_or_default(),
        )
    }

    /// Runs `work` while TCP leaves the sock alone. Sleeps.
    pub fn locked<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: Any sock can be locked, and the lock is released below.
        unsafe { raw::rs_lock_sock(self.as_raw()) };
        let result = work();
        // SAFETY: Locked above.
        unsafe { raw::release_sock(self.as_raw()) };
        result
    }

    /// Resets the TCP connection and reports `error`, unless it was closed already. Sleeps.
    pub fn abort(&self, error: Error) -> bool {
        // SAFETY: Takes the lock itself, and accepts a sock in any state.
        unsafe { raw::tcp_abort(self.as_raw(), error.to_errno().wrapping_neg()) == 0 }
    }

    /// Takes a connection out of TCP's table, so that no segment finds it any more. It must later be
    /// closed without a FIN. Sleeps.
    pub fn go_deaf(&self) {
        if let Some(unhash) = self.tcp_proto().unhash {
            // SAFETY: TCP's own function, under the sock's lock. It does nothing the second time.
            self.locked(|| unsafe { unhash(self.as_raw()) });
        }
    }

    /// Does what `shutdown` does to a connected TCP socket, but wakes nobody. Sleeps.
    pub fn shut_down(&self, read: bool, write: bool) {
        let how = u8::from(read) | u8::from(write) << 1;
        // SAFETY: TCP's own function, under the lock that it needs. It checks the state.
        self.locked(|| unsafe {
            raw::rs_sock_add_shutdown(self.as_raw(), how);
            self.tcp_proto()
                .shutdown
                .map(|shutdown| shutdown(self.as_raw(), how.into()))
        });
    }

    pub(super) fn tcp_proto(&self) -> &'static raw::proto {
        // SAFETY: Both are filled in at boot, and we read only their functions.
        unsafe { &*tcp_proto(self.is_ipv6()) }
    }
}

pub(super) fn tcp_proto(ipv6: bool) -> *mut raw::proto {
    if ipv6 {
        &raw mut raw::tcpv6_prot
    } else {
        &raw mut raw::tcp_prot
    }
}

pub(super) fn tcp_ops(ipv6: bool) -> &'static raw::proto_ops {
    // SAFETY: Both are constants.
    unsafe {
        if ipv6 {
            &raw::inet6_stream_ops
        } else {
            &raw::inet_stream_ops
        }
    }
}
