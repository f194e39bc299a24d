// SPDX-License-Identifier: GPL-2.0

//! A `struct socket` during a call on it, and TCP's own version of each call.

use super::{
    attachment::Attachment, registration::tables, sock::tcp_ops, Goodbye, OptionName, SetOption,
    Sock,
};
use crate::sys::{errno::EOPNOTSUPP, raw};
use core::{marker::PhantomData, ptr};
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::{Acquire, Release},
    types::Opaque,
};

/// # Invariants
///
/// `address` is valid for `len` bytes.
pub struct Connect<'a> {
    pub(super) address: *mut raw::sockaddr_unsized,
    pub(super) len: c_int,
    pub(super) flags: c_int,
    pub(super) call: PhantomData<&'a ()>,
}

impl Connect<'_> {
    pub fn nonblocking(&self) -> bool {
        self.flags & raw::O_NONBLOCK as c_int != 0
    }

    /// 0 if the address is too short to have one.
    pub fn port(&self) -> u16 {
        if self.len < 4 {
            return 0;
        }
        // SAFETY: By the invariant these bytes are there. In both families they follow the family.
        u16::from_be(unsafe { self.address.cast::<u16>().add(1).read_unaligned() })
    }

    /// Whether this dissolves the connection instead.
    pub fn disconnects(&self) -> bool {
        // SAFETY: By the invariant the family, which comes first, is there if the length says so.
        let family = || unsafe { self.address.cast::<u16>().read_unaligned() };
        self.len >= 2 && u32::from(family()) == raw::AF_UNSPEC
    }
}

/// # Invariants
///
/// Its `sk` is a TCP sock, and stays so while the reference lives.
#[repr(transparent)]
pub struct Socket(Opaque<raw::socket>);

impl Socket {
    /// # Safety
    ///
    /// `socket` meets the invariant for `'a`.
    pub(super) unsafe fn from_raw<'a>(socket: *mut raw::socket) -> &'a Self {
        // SAFETY: The caller's promise, and the type is transparent.
        unsafe { &*socket.cast() }
    }

    pub(super) fn as_raw(&self) -> *mut raw::socket {
        self.0.get()
    }

    #[inline]
    pub fn sock(&self) -> &Sock {
        // SAFETY: The invariant.
        unsafe { Sock::from_raw((*self.as_raw()).sk) }
    }

    fn state(&self) -> raw::socket_state {
        // SAFETY: Reads one aligned word of a valid socket.
        unsafe { (&raw const (*self.as_raw()).state).read_volatile() }
    }

    /// Whether `connect` would start a new connection, provided that TCP is closed.
    pub fn is_unconnected(&self) -> bool {
        self.state() == raw::SS_UNCONNECTED
    }

    /// Whether `connect` has yet to report how its attempt ended.
    pub fn is_connecting(&self) -> bool {
        self.state() == raw::SS_CONNECTING
    }

    #[inline]
    pub(super) fn attachment(&self) -> Option<&Attachment> {
        // SAFETY: Only releasing the socket frees its attachment.
        unsafe { Attachment::of(self.sock()).as_ref() }
    }

    /// TCP's operations, or those of a layer such as TLS that has been put over it.
    pub(super) fn lower(&self) -> &raw::proto_ops {
        let layered = self
            .attachment()
            .map_or(ptr::null_mut(), |attachment| attachment.lower.load(Acquire));
        // SAFETY: A layer's operations are constant, and its module is pinned by the sock.
        unsafe { layered.as_ref() }.unwrap_or_else(|| tcp_ops(self.sock().is_ipv6()))
    }

    pub fn tcp_connect(&self, request: &Connect<'_>, nonblocking: bool) -> Result {
        let flags = request.flags
            | if nonblocking {
                raw::O_NONBLOCK as c_int
            } else {
                0
            };
        // SAFETY: TCP's function on a TCP socket, with the caller's address.
        to_result(unsafe {
            self.lower().connect.ok_or(EOPNOTSUPP)?(
                self.as_raw(),
                request.address,
                request.len,
                flags,
            )
        })
    }

    pub fn tcp_disconnect(&self, request: &Connect<'_>, goodbye: Goodbye) -> Result {
        if !matches!(goodbye, Goodbye::Nothing) {
            return self.tcp_connect(request, true);
        }
        self.sock().set_mute(true);
        let result = self.tcp_connect(request, true);
        self.sock().set_mute(false);
        result
    }

    pub fn tcp_listen(&self, backlog: i32) -> Result {
        // SAFETY: TCP's function on a TCP socket.
        to_result(unsafe { self.lower().listen.ok_or(EOPNOTSUPP)?(self.as_raw(), backlog) })
    }

    pub fn tcp_shutdown(&self, how: i32) -> Result {
        // SAFETY: TCP's function on a TCP socket.
        to_result(unsafe { self.lower().shutdown.ok_or(EOPNOTSUPP)?(self.as_raw(), how) })
    }

    /// Some options replace a socket's operations. Ours stay on top, or `release` would never
    /// reach us. Calls on one socket must not overlap.
    pub fn tcp_set_option(&self, option: &SetOption<'_>) -> Result {
        let lower = self.lower();
        let set = lower.setsockopt.ok_or(EOPNOTSUPP)?;
        // SAFETY: The pointer is read and written whole, as the kernel does, and always holds
        // operations that suit the sock. The option is the caller's.
        unsafe {
            let ops = &raw mut (*self.as_raw()).ops;
            let ours = ops.read_volatile();
            if option.name() == OptionName::UpperLayer {
                // TLS builds its tables, for every socket, from the ones that it finds here.
                ops.write_volatile(lower);
            }
            let result = set(
                self.as_raw(),
                option.level,
                option.number,
                option.value,
                option.len,
            );
            let found = ops.read_volatile();
            if found != ours {
                if let Some(attachment) = self.attachment() {
                    attachment.lower.store(found.cast_mut(), Release);
                }
                ops.write_volatile(tables(self.sock().is_ipv6()).ops.get());
            }
            to_result(result)
        }
    }
}
