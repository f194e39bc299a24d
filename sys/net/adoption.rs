// SPDX-License-Identifier: GPL-2.0

//! Gives a program's TCP socket our operations.
//!
//! The socket layer calls the security hooks just before it reads a socket's operations. Probes on
//! those hooks show the socket to a [`Policy`], which may adopt it. Until then it is plain TCP.

use super::{
    fields,
    give_back::is_paused,
    listener_ops, multipath,
    registration::{are_tables_filled, tables},
    sock::tcp_ops,
    Connect, Flag, Net, Sock, TcpState,
};
use crate::sys::{
    self,
    probe::{Handler, Probe},
    raw, Atomic,
};
use core::marker::PhantomData;
use kernel::{
    prelude::*,
    sync::{atomic::Full, rcu},
};

/// Decides which sockets are adopted. The methods run in a probe, in the task that makes the call,
/// and must not sleep.
pub trait Policy {
    /// Returns whether `created` should be called for the current task's new socket.
    fn wants_new_socket() -> bool;
    /// Called when the socket has just been created.
    fn created(socket: Candidate<'_>);
    /// Called just before the socket's `connect`.
    fn connecting(socket: Candidate<'_>, request: &Connect<'_>);
    /// Called just before the socket's `listen`.
    fn listening(socket: Candidate<'_>);
}

/// The probes that call a [`Policy`]. Dropping it sleeps.
pub struct Probes(#[allow(dead_code)] [Probe; 4]);

impl Probes {
    /// Registers the probes. Fails with `EOPNOTSUPP` if the kernel has no kprobes or no security
    /// hooks on sockets, and with `ENODEV` if no protocol has been registered. Sleeps.
    pub fn new<P: Policy>() -> Result<Self> {
        sys::might_sleep();
        if !are_tables_filled() {
            return Err(ENODEV);
        }
        Ok(Self([
            Probe::new::<SetUlp>()?,
            Probe::new::<PostCreate<P>>()?,
            Probe::new::<PreConnect<P>>()?,
            Probe::new::<PreListen<P>>()?,
        ]))
    }
}

/// Replaces the operations `from`, which are built into the kernel, unless `rmmod` has begun.
/// Returns whether it has replaced them.
///
/// # Safety
///
/// `socket` isn't released meanwhile, and `to` is a filled table of ours that suits its sock.
pub(super) unsafe fn replace_ops(
    socket: *mut raw::socket,
    from: *const raw::proto_ops,
    to: *const raw::proto_ops,
) -> bool {
    // SAFETY: The kernel reads and writes this aligned pointer whole.
    let ops = unsafe { Atomic::<*mut raw::proto_ops>::from_ptr((&raw mut (*socket).ops).cast()) };
    // The socket's release gives this reference up.
    // SAFETY: The module's code is running, so its structure is valid.
    if !unsafe { raw::rs_try_module_get() } {
        return false;
    }
    let replaced = ops.cmpxchg(from.cast_mut(), to.cast_mut(), Full).is_ok();
    if !replaced {
        // SAFETY: The reference was taken above, and the socket hasn't got it.
        unsafe { raw::rs_module_put() };
    }
    replaced
}

/// A program's TCP or MPTCP socket that is neither connected nor ours.
///
/// # Invariants
///
/// `socket` holds the inet sock `sk`, had the operations `ops`, and isn't released during `'a`. Our
/// tables have been filled in.
pub struct Candidate<'a> {
    socket: *mut raw::socket,
    sk: *mut raw::sock,
    ops: *const raw::proto_ops,
    is_multipath: bool,
    call: PhantomData<&'a ()>,
}

impl Candidate<'_> {
    /// Returns `None` if the socket can't be adopted.
    ///
    /// # Safety
    ///
    /// `socket` is the address of a socket of any kind, which isn't released while the result
    /// lives. The caller is a handler of [`Probes`].
    unsafe fn new(socket: usize) -> Option<Self> {
        let socket = socket as *mut raw::socket;
        // SAFETY: The socket is valid, and the kernel writes its `ops` pointer whole.
        let (sk, ops) = unsafe { ((*socket).sk, (&raw const (*socket).ops).read_volatile()) };
        // SAFETY: Operations that aren't null last as long as their socket.
        if sk.is_null() || ops.is_null() || !unsafe { (*ops).owner }.is_null() {
            return None;
        }
        // SAFETY: The sock lasts as long as its socket, and every sock has this field.
        let protocol = u32::from(unsafe { fields::protocol(sk) });
        // SAFETY: The sock lasts as long as its socket, and every sock has this field.
        let family = u32::from(unsafe { fields::family(sk) });
        // SAFETY: These only read fields that every socket and every sock has.
        let is_unused = unsafe {
            matches!(family, raw::AF_INET | raw::AF_INET6)
                && (*socket).type_ == raw::SOCK_STREAM as c_short
                && (*socket).state == raw::SS_UNCONNECTED
                && fields::state(sk) == TcpState::Closed as u8
                && !raw::rs_sock_is_kern(sk)
        };
        let is_multipath = protocol == raw::IPPROTO_MPTCP;
        let is_tcp = protocol == raw::IPPROTO_TCP && ops == tcp_ops(family == raw::AF_INET6);
        (is_unused && (is_tcp || is_multipath) && !is_paused()).then_some(Self {
            socket,
            sk,
            ops,
            is_multipath,
            call: PhantomData,
        })
    }

    pub fn is_multipath(&self) -> bool {
        self.is_multipath
    }

    pub fn net(&self) -> &Net {
        // SAFETY: A sock keeps its namespace from being freed.
        unsafe { Net::from_raw(raw::rs_sock_net(self.sk)) }
    }

    /// Returns the local port, or 0 if the socket isn't bound.
    pub fn bound_port(&self) -> u16 {
        // SAFETY: The helper reads one field of an inet sock.
        unsafe { raw::rs_sock_bound_port(self.sk) }
    }

    /// Returns whether, once this socket listens, TCP could migrate connections to it from a
    /// listener that has `flag`.
    pub fn could_inherit_from(&self, flag: Flag) -> bool {
        let _rcu = rcu::read_lock();
        // SAFETY: The helper reads one field of a valid sock.
        if !unsafe { raw::rs_sock_reuses_port(self.sk) } {
            return false;
        }
        // SAFETY: The sock is an inet one, and the read-side section lasts until we return.
        let mut listeners = unsafe { listener_ops::listeners_beside(self.sk) };
        listeners.any(|sk| {
            // SAFETY: A listener is a full TCP sock, and outlasts the read-side section.
            let listener = unsafe { Sock::from_raw(sk) };
            // SAFETY: The reuseport group is read under RCU.
            let migrates = unsafe { raw::rs_reuseport_migrates(sk) };
            migrates && listener.has(flag)
        })
    }

    /// Sets `flag` on the socket, if there is one, and then gives it our operations. That can fail,
    /// and the socket then stays as the program made it.
    pub fn adopt(self, flag: Option<Flag>) {
        // SAFETY: The sock is valid.
        let ipv6 = unsafe { fields::is_ipv6(self.sk) };
        let ours = if self.is_multipath {
            // SAFETY: An unused MPTCP socket has MPTCP's table, and ours have been prepared.
            unsafe { multipath::ops_over(self.ops, ipv6) }
        } else {
            tables(ipv6).ops.get()
        };
        if let Some(flag) = flag {
            // SAFETY: The socket is valid, and the kernel doesn't use this bit.
            unsafe { raw::rs_socket_set_flag(self.socket, flag as u32) };
        }
        if !ours.is_null() {
            // SAFETY: The socket is valid, and the table is for its sock's protocol and family.
            unsafe { replace_ops(self.socket, self.ops, ours) };
        }
    }
}

struct PostCreate<P>(PhantomData<P>);

impl<P: Policy> Handler for PostCreate<P> {
    const FUNCTION: &'static CStr = c"security_socket_post_create";

    unsafe fn entered([socket, ..]: [usize; 3]) {
        if !P::wants_new_socket() {
            return;
        }
        // SAFETY: The hook's caller is still creating the socket.
        if let Some(socket) = unsafe { Candidate::new(socket) } {
            P::created(socket);
        }
    }
}

struct PreConnect<P>(PhantomData<P>);

impl<P: Policy> Handler for PreConnect<P> {
    const FUNCTION: &'static CStr = c"security_socket_connect";

    unsafe fn entered([socket, address, len]: [usize; 3]) {
        // SAFETY: The hook's caller holds the socket's file.
        if let Some(socket) = unsafe { Candidate::new(socket) } {
            let address = address as *mut raw::sockaddr_unsized;
            // SAFETY: The hook's caller has copied `len` bytes to `address`.
            P::connecting(socket, &unsafe { Connect::new(address, len as c_int, 0) });
        }
    }
}

struct PreListen<P>(PhantomData<P>);

impl<P: Policy> Handler for PreListen<P> {
    const FUNCTION: &'static CStr = c"security_socket_listen";

    unsafe fn entered([socket, ..]: [usize; 3]) {
        // SAFETY: The hook's caller holds the socket's file.
        if let Some(socket) = unsafe { Candidate::new(socket) } {
            P::listening(socket);
        }
    }
}

/// Records a request for kernel TLS. TCP refuses one before there is a connection, and keeps no
/// record of it.
struct SetUlp;

impl Handler for SetUlp {
    const FUNCTION: &'static CStr = c"tcp_set_ulp";

    unsafe fn entered([sk, ..]: [usize; 3]) {
        // SAFETY: The first argument of `tcp_set_ulp` is a locked TCP sock.
        unsafe { Sock::from_raw(sk as *const raw::sock) }.set(Flag::WantsUpperLayer);
    }
}
