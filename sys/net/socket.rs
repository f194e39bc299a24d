// SPDX-License-Identifier: GPL-2.0

//! A `struct socket` during a call on it, and TCP's own version of each call.

use super::{
    attachment::Attachment,
    fields, multipath,
    registration::{are_tcp_variants, tables},
    sock::tcp_ops,
    CloseMode, OptionName, SetOption, Sock,
};
use crate::sys::{errno::EOPNOTSUPP, invariant, raw};
use core::{
    marker::PhantomData,
    net::{Ipv4Addr, Ipv6Addr},
    ptr,
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::{Acquire, Release},
    types::Opaque,
};

/// The arguments of a call of `connect`.
///
/// # Invariants
///
/// `address` is valid for `len` bytes, which don't change, during `'a`.
pub struct Connect<'a> {
    address: *mut raw::sockaddr_unsized,
    len: c_int,
    flags: c_int,
    call: PhantomData<&'a ()>,
}

impl Connect<'_> {
    /// # Safety
    ///
    /// `address` is valid for `len` bytes, which don't change, while the result lives.
    pub(super) unsafe fn new(
        address: *mut raw::sockaddr_unsized,
        len: c_int,
        flags: c_int,
    ) -> Self {
        Self {
            address,
            len,
            flags,
            call: PhantomData,
        }
    }

    pub fn nonblocking(&self) -> bool {
        self.flags & raw::O_NONBLOCK as c_int != 0
    }

    /// Returns the destination port, or 0 if the address is too short to have one.
    pub fn port(&self) -> u16 {
        if self.len < 4 {
            return 0;
        }
        // SAFETY: By the invariant four bytes are there. In both families the port is the last two.
        u16::from_be(unsafe { self.address.cast::<u16>().add(1).read_unaligned() })
    }

    /// Returns the destination address, with an IPv4 address mapped. Returns `None` if it is too
    /// short, or of another family.
    pub fn host(&self) -> Option<Ipv6Addr> {
        let len = usize::try_from(self.len).ok()?;
        // SAFETY: By the invariant these bytes are there, and don't change.
        let bytes: &[u8] = unsafe { core::slice::from_raw_parts(self.address.cast(), len) };
        match u32::from(u16::from_ne_bytes(*bytes.first_chunk()?)) {
            raw::AF_INET => Some(Ipv4Addr::from(*bytes.get(4..)?.first_chunk()?).to_ipv6_mapped()),
            raw::AF_INET6 => Some(Ipv6Addr::from(*bytes.get(8..)?.first_chunk::<16>()?)),
            _ => None,
        }
    }

    /// Returns whether the address is `AF_UNSPEC`, which dissolves the connection.
    pub fn disconnects(&self) -> bool {
        // SAFETY: By the invariant the family, which comes first, is there if the length says so.
        let family = || unsafe { self.address.cast::<u16>().read_unaligned() };
        self.len >= 2 && u32::from(family()) == raw::AF_UNSPEC
    }
}

/// A program's `struct socket`, borrowed for one call.
///
/// # Invariants
///
/// It had our operations when the call began, and isn't released while the reference lives. Its `sk` is a TCP sock, or
/// else MPTCP's.
#[repr(transparent)]
pub struct Socket(Opaque<raw::socket>);

impl Socket {
    /// # Safety
    ///
    /// `socket` meets the invariant for `'a`.
    pub(super) unsafe fn from_raw<'a>(socket: *mut raw::socket) -> &'a Self {
        // SAFETY: The socket is valid for `'a`, and the type is transparent.
        unsafe { &*socket.cast() }
    }

    pub(super) fn as_raw(&self) -> *mut raw::socket {
        self.0.get()
    }

    /// Returns the socket's inet sock, which is TCP's or MPTCP's.
    #[inline]
    pub(super) fn raw_sock(&self) -> *mut raw::sock {
        // SAFETY: The socket is valid, and only its release changes this field.
        unsafe { (*self.as_raw()).sk }
    }

    /// Returns the socket's TCP sock, or `None` for an MPTCP socket.
    #[inline]
    pub(super) fn sock(&self) -> Option<&Sock> {
        // SAFETY: By the invariant a sock that isn't MPTCP's is TCP's, and the socket keeps it.
        (!self.is_multipath()).then(|| unsafe { Sock::from_raw(self.raw_sock()) })
    }

    #[inline]
    fn ops(&self) -> *const raw::proto_ops {
        // SAFETY: The socket is valid, and the kernel writes this aligned pointer whole.
        unsafe { (&raw const (*self.as_raw()).ops).read_volatile() }
    }

    /// # Safety
    ///
    /// `ops` suit the sock. Unless the socket is being given back, it has ours again before the
    /// current call returns.
    pub(super) unsafe fn set_ops(&self, ops: *const raw::proto_ops) {
        // SAFETY: The socket is valid, and the kernel reads this aligned pointer whole.
        unsafe { (&raw mut (*self.as_raw()).ops).write_volatile(ops) };
    }

    #[inline]
    fn multipath_ops(&self) -> Option<&'static raw::proto_ops> {
        multipath::original_of(self.ops())
    }

    #[inline]
    pub(super) fn is_multipath(&self) -> bool {
        // SAFETY: This reads one field of the socket's sock.
        u32::from(unsafe { fields::protocol(self.raw_sock()) }) == raw::IPPROTO_MPTCP
    }

    pub(super) fn has_our_ops(&self) -> bool {
        are_tcp_variants(self.ops()) || self.multipath_ops().is_some()
    }

    /// Whether the socket has been [given back](super::GivenBack) during the call.
    pub(super) fn is_given_back(&self) -> bool {
        self.attachment().is_none() && !self.has_our_ops()
    }

    fn is_ipv6(&self) -> bool {
        // SAFETY: This reads one field of the socket's sock.
        unsafe { fields::is_ipv6(self.raw_sock()) }
    }

    /// Returns whether the socket has a file. The kernel's own sockets have none, and their users
    /// rely on TCP's callbacks.
    pub fn has_file(&self) -> bool {
        // SAFETY: The socket is valid.
        unsafe { fields::has_file(self.as_raw()) }
    }

    fn state(&self) -> raw::socket_state {
        // SAFETY: This reads one aligned word of a valid socket.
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
        // SAFETY: An attachment is freed by its socket's release, or when all calls have ended.
        unsafe { Attachment::of_socket(self.as_raw()).as_ref() }
    }

    /// Returns the operations below ours: TCP's, MPTCP's, or those of a layer such as TLS.
    pub(super) fn lower(&self) -> &raw::proto_ops {
        let layered = self
            .attachment()
            .map_or(ptr::null_mut(), |attachment| attachment.lower.load(Acquire));
        // SAFETY: A layer's operations are constant, and its module is pinned by the sock.
        if let Some(layered) = unsafe { layered.as_ref() } {
            return layered;
        }
        let ops = self.ops();
        if are_tcp_variants(ops) {
            return tcp_ops(self.is_ipv6());
        }
        // SAFETY: Operations that aren't ours are the lower ones, which are constant.
        multipath::original_of(ops).unwrap_or_else(|| unsafe { &*ops })
    }

    /// Calls the lower `connect`. With `nonblocking` it doesn't wait, whatever the request says.
    pub fn tcp_connect(&self, request: &Connect<'_>, nonblocking: bool) -> Result {
        let mut flags = request.flags;
        if nonblocking {
            flags |= raw::O_NONBLOCK as c_int;
        }
        let connect = self.lower().connect.ok_or(EOPNOTSUPP)?;
        // SAFETY: The operation is this socket's, and the request's address is valid.
        to_result(unsafe { connect(self.as_raw(), request.address, request.len, flags) })
    }

    /// Passes a request that disconnects to TCP, which sends its reset only if `mode` is `Reset`.
    pub fn tcp_disconnect(&self, request: &Connect<'_>, mode: CloseMode) -> Result {
        let Some(sock) = self.sock().filter(|_| !matches!(mode, CloseMode::Reset)) else {
            return self.tcp_connect(request, true);
        };
        sock.set_repair(true);
        let result = self.tcp_connect(request, true);
        sock.set_repair(false);
        result
    }

    /// Calls the lower `listen`.
    pub fn tcp_listen(&self, backlog: i32) -> Result {
        let listen = self.lower().listen.ok_or(EOPNOTSUPP)?;
        // SAFETY: The operation is this socket's, and checks the backlog itself.
        to_result(unsafe { listen(self.as_raw(), backlog) })
    }

    /// Calls the lower `shutdown`.
    pub fn tcp_shutdown(&self, how: i32) -> Result {
        let shutdown = self.lower().shutdown.ok_or(EOPNOTSUPP)?;
        // SAFETY: The operation is this socket's, and checks `how` itself.
        to_result(unsafe { shutdown(self.as_raw(), how) })
    }

    /// Calls the lower `setsockopt`. The caller must serialise the calls on one socket, since one
    /// that overlaps another fails with `EBUSY`.
    pub fn tcp_set_option(&self, option: &SetOption<'_>) -> Result {
        let Some(attachment) = self.attachment() else {
            // The option may be one that rules SMC out, and there is nowhere to record that.
            if self.has_our_ops() {
                return Err(ENOMEM);
            }
            return self.call_lower_setsockopt(option);
        };
        if !invariant::holds(!attachment.is_setting_option.xchg(true, Acquire)) {
            return Err(EBUSY);
        }
        let result = self.set_option_below(attachment, option);
        attachment.is_setting_option.store(false, Release);
        result
    }

    /// Some options replace a socket's operations. The new ones become the lower ones and ours stay
    /// on top, or `release` would never reach us.
    fn set_option_below(&self, attachment: &Attachment, option: &SetOption<'_>) -> Result {
        let lower = self.lower();
        let ours = self.ops();
        if option.name() == OptionName::UpperLayer {
            // TLS builds its tables, for every socket, from the ones that it finds here.
            // SAFETY: The lower operations suit the sock, and ours are put back below.
            unsafe { self.set_ops(lower) };
        }
        let result = self.call_lower_setsockopt(option);
        let found = self.ops();
        if found != ours {
            attachment.lower.store(found.cast_mut(), Release);
            // SAFETY: The table is ours for the sock's family, which `IPV6_ADDRFORM` can change.
            unsafe { self.set_ops(tables(self.is_ipv6()).ops.get()) };
        }
        result
    }

    /// The socket layer leaves `SOL_SOCKET` to us while the connection is watched.
    fn call_lower_setsockopt(&self, option: &SetOption<'_>) -> Result {
        let (level, number) = (option.level, option.number);
        let setsockopt = match level as u32 {
            raw::SOL_SOCKET => raw::sock_setsockopt,
            _ => self.lower().setsockopt.ok_or(EOPNOTSUPP)?,
        };
        // SAFETY: The operation is this socket's, and the value is valid by the option's invariant.
        to_result(unsafe { setsockopt(self.as_raw(), level, number, option.value, option.len) })
    }
}
