// SPDX-License-Identifier: GPL-2.0

//! Registers `AF_SMC` and `IPPROTO_SMC`. Both create a TCP socket with our operations.

use super::{
    accept_queue::ListenStopProbe,
    fields, give_back, listener_ops, multipath, ops, smc_option,
    sock::{tcp_ops, tcp_proto},
    Protocol, Registered, Sock,
};
use crate::sys::{
    self,
    errno::{EAFNOSUPPORT, EOPNOTSUPP, EPROTONOSUPPORT, ESOCKTNOSUPPORT},
    raw,
    sync::claim::StaticCell,
    Atomic,
};
use core::ptr;
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::atomic::{Acquire, Relaxed, Release},
    types::Opaque,
};

/// Our variants of TCP's tables for one address family.
///
/// # Invariants
///
/// They are filled in before the first socket gets them, and we never write them again.
pub(super) struct Tables {
    pub(super) ops: Opaque<raw::proto_ops>,
    /// It shares TCP's caches, and so is never passed to `proto_register`.
    pub(super) proto: Opaque<raw::proto>,
    protosw: Opaque<raw::inet_protosw>,
}

struct Statics {
    ipv4: Tables,
    ipv6: Tables,
    family: Opaque<raw::net_proto_family>,
    /// `ops::has_state` for the registered protocol.
    has_state: Opaque<unsafe fn(*mut raw::socket) -> bool>,
}

/// The call of `Registration::new` that claims this cell decides which protocol is registered.
static STATICS: StaticCell<Statics> = StaticCell::new();

static ARE_TABLES_FILLED: Atomic<bool> = Atomic::new(false);

fn statics() -> &'static Statics {
    // SAFETY: Every field is `Opaque`, so a shared reference is valid whatever is written to it.
    unsafe { &*STATICS.get() }
}

pub(super) fn tables(ipv6: bool) -> &'static Tables {
    if ipv6 {
        &statics().ipv6
    } else {
        &statics().ipv4
    }
}

/// Returns whether `ops` are our variant of TCP's, for either family.
#[inline]
pub(super) fn are_tcp_variants(ops: *const raw::proto_ops) -> bool {
    ops == tables(false).ops.get() || ops == tables(true).ops.get()
}

/// Gives a socket the registered protocol's state, unless it has one or has been given back.
///
/// # Safety
///
/// `socket` has had our variant of TCP's operations, and isn't released during the call.
pub(super) unsafe fn create_state(socket: *mut raw::socket) -> Result {
    // SAFETY: The field was written before any socket got our operations.
    let has_state = unsafe { *statics().has_state.get() };
    // SAFETY: The socket meets the function's requirements, which are this one's.
    if unsafe { has_state(socket) } {
        return Ok(());
    }
    Err(ENOMEM)
}

/// Returns whether a socket can be given our operations. Once that is so, it stays so.
pub(super) fn are_tables_filled() -> bool {
    ARE_TABLES_FILLED.load(Acquire)
}

impl Tables {
    /// Fills in one family's tables. Fails with `EAFNOSUPPORT` if the family is switched off.
    ///
    /// # Safety
    ///
    /// The caller has claimed `STATICS`, and nothing uses the tables yet.
    unsafe fn fill<P: Protocol, const IPV6: bool>(
        registered: Registered<P>,
        module: &ThisModule,
    ) -> Result {
        // SAFETY: The initial namespace is always live.
        let trial = unsafe { tcp_socket(&raw mut raw::init_net, IPV6, 1) }?;
        // SAFETY: The socket is ours. It only served to show that the family works.
        unsafe { raw::sock_release(trial) };

        let this = tables(IPV6);
        let ops = ops::socket_ops(registered, tcp_ops(IPV6), module);
        // SAFETY: Only the claimant writes the table, and nothing reads it yet.
        unsafe { this.ops.get().write(ops) };

        let proto = raw::proto {
            owner: module.as_ptr().cast(),
            init: Some(become_tcp),
            connect: Some(smc_option::client::connect),
            ioctl: Some(ops::proto::ioctl::<P>),
            recvmsg: Some(ops::proto::recvmsg),
            // SAFETY: TCP's table is a static that was filled in at boot.
            ..unsafe { tcp_proto(IPV6).read() }
        };
        // SAFETY: Only the claimant writes the table, and nothing reads it yet.
        unsafe { this.proto.get().write(proto) };

        let protosw = raw::inet_protosw {
            type_: raw::SOCK_STREAM as c_ushort,
            protocol: raw::IPPROTO_SMC as c_ushort,
            prot: this.proto.get(),
            ops: this.ops.get(),
            flags: raw::INET_PROTOSW_ICSK as c_uchar,
            ..pin_init::zeroed()
        };
        // SAFETY: Only the claimant writes the entry, and it isn't registered yet.
        unsafe { this.protosw.get().write(protosw) };
        Ok(())
    }
}

/// Claims and fills in every static table. Returns the proof that `P` is now the registered
/// protocol, and whether the kernel has IPv6.
fn fill_statics<P: Protocol>(module: &ThisModule) -> Result<(Registered<P>, bool)> {
    STATICS.claim()?;
    // SAFETY: This is the one call that has claimed the tables.
    let registered = unsafe { Registered::<P>::new() };
    // SAFETY: The tables are claimed, and no socket can get them before this function returns.
    unsafe { Tables::fill::<P, false>(registered, module) }?;
    // SAFETY: The tables are claimed, and no socket can get them before this function returns.
    let has_ipv6 = match unsafe { Tables::fill::<P, true>(registered, module) } {
        Ok(()) => true,
        Err(error) if error == EAFNOSUPPORT => false,
        Err(error) => return Err(error),
    };
    let family = raw::net_proto_family {
        family: raw::AF_SMC as c_int,
        create: Some(create::<P>),
        owner: module.as_ptr().cast(),
    };
    // SAFETY: Only the claimant writes the family, and it isn't registered yet.
    unsafe { statics().family.get().write(family) };
    // SAFETY: Only the claimant writes the field, and no socket has our operations yet.
    unsafe { statics().has_state.get().write(ops::has_state::<P>) };
    // SAFETY: Only the claimant gets here, and no socket has our operations yet.
    unsafe { listener_ops::prepare(registered) }?;
    // SAFETY: Only the claimant gets here, and adoption needs the flag that is set below.
    unsafe { multipath::prepare(registered, module) };
    ARE_TABLES_FILLED.store(true, Release);
    Ok((registered, has_ipv6))
}

/// Programs can create SMC sockets while this exists. Dropping it sleeps.
///
/// # Invariants
///
/// The family and IPv4's `protosw` are registered, and IPv6's is if `ipv6` is set.
pub struct Registration {
    ipv6: bool,
    _option: smc_option::Registration,
    _listen_stop: ListenStopProbe,
}

impl Registration {
    /// Makes `P` the protocol of every SMC socket. Fails with `EEXIST` if another module has
    /// `AF_SMC`, and with `EBUSY` on any call but the first. Sleeps.
    pub fn new<P: Protocol>(module: &'static ThisModule) -> Result<Self> {
        sys::might_sleep();
        let (registered, has_ipv6) = fill_statics::<P>(module)?;
        let listen_stop = ListenStopProbe::new(registered);
        let option = smc_option::Registration::new()?;
        // SAFETY: The family is static, and has been filled in.
        to_result(unsafe { raw::sock_register(statics().family.get()) })?;
        // SAFETY: The entry is static, has been filled in, and is registered only here.
        unsafe { raw::inet_register_protosw(tables(false).protosw.get()) };
        let protosw = tables(true).protosw.get();
        // SAFETY: With IPv6, the entry has been filled in. It is static, and registered only here.
        let ipv6 = has_ipv6 && unsafe { raw::inet6_register_protosw(protosw) } == 0;
        Ok(Self {
            ipv6,
            _option: option,
            _listen_stop: listen_stop,
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        sys::might_sleep();
        if self.ipv6 {
            // SAFETY: By the invariant IPv6's entry is registered.
            unsafe { raw::inet6_unregister_protosw(tables(true).protosw.get()) };
        }
        // SAFETY: By the invariant IPv4's entry is registered.
        unsafe { raw::inet_unregister_protosw(tables(false).protosw.get()) };
        // SAFETY: By the invariant the family is ours.
        unsafe { raw::sock_unregister(raw::AF_SMC as c_int) };
        give_back::wait_for_last_calls();
    }
}

/// Creates a TCP socket, which the caller must release.
///
/// # Safety
///
/// `net` is a live namespace.
unsafe fn tcp_socket(net: *mut raw::net, ipv6: bool, kernel: c_int) -> Result<*mut raw::socket> {
    let mut socket = ptr::null_mut();
    let family = tcp_ops(ipv6).family;
    let kind = raw::SOCK_STREAM as c_int;
    let protocol = raw::IPPROTO_TCP as c_int;
    // SAFETY: The namespace is live, and `socket` has room for the result.
    to_result(unsafe { raw::__sock_create(net, family, kind, protocol, &mut socket, kernel) })?;
    Ok(socket)
}

/// Creates an `AF_SMC` socket, by taking the sock out of a new TCP socket.
///
/// # Safety
///
/// `net` is live, `socket` is new and has no sock, and `P` is the registered protocol.
unsafe extern "C" fn create<P: Protocol>(
    net: *mut raw::net,
    socket: *mut raw::socket,
    protocol: c_int,
    kernel: c_int,
) -> c_int {
    from_result(|| {
        // SAFETY: The socket is valid, and nobody else knows it yet.
        if unsafe { (*socket).type_ } != raw::SOCK_STREAM as c_short {
            return Err(ESOCKTNOSUPPORT);
        }
        // The two protocols are `SMCPROTO_SMC` and `SMCPROTO_SMC6`.
        let ipv6 = match protocol {
            0 => false,
            1 => true,
            _ => return Err(EPROTONOSUPPORT),
        };
        // SAFETY: The namespace is live.
        let donor = unsafe { tcp_socket(net, ipv6, kernel) }?;
        // SAFETY: The donor is valid, and nobody else knows it.
        let sk = unsafe { (&raw mut (*donor).sk).replace(ptr::null_mut()) };
        // SAFETY: The sock has just left its socket, and the new socket has none.
        unsafe { raw::rs_sock_graft(sk, socket) };
        // SAFETY: The donor is ours, and TCP's `release` accepts a socket without a sock.
        unsafe { raw::sock_release(donor) };
        // SAFETY: Nobody else knows the socket yet, and the table is for its sock's family.
        unsafe {
            (*socket).ops = tables(ipv6).ops.get();
            (*socket).state = raw::SS_UNCONNECTED;
        }
        // SAFETY: The helper sets one flag of a valid socket.
        unsafe { raw::rs_socket_allow_zerocopy(socket) };
        // SAFETY: The socket now has our operations and a sock.
        unsafe { ops::state_or_create::<P>(socket) };
        Ok(0)
    })
}

/// Turns a new `IPPROTO_SMC` sock into a TCP sock, since the protocol number goes into IP headers.
///
/// # Safety
///
/// `sk` is new, is in a socket, and was allocated from our `struct proto`.
unsafe extern "C" fn become_tcp(sk: *mut raw::sock) -> c_int {
    // SAFETY: The sock is valid.
    let tcp = tcp_proto(unsafe { fields::is_ipv6(sk) });
    // SAFETY: Nobody else knows the sock yet.
    unsafe { raw::rs_sock_set_protocol(sk, raw::IPPROTO_TCP as u16) };
    // SAFETY: The sock came from TCP's cache, so it has the size that TCP's functions need.
    unsafe { raw::rs_sock_set_proto(sk, tcp) };
    from_result(|| {
        // SAFETY: TCP's table is a static whose functions never change.
        let init = unsafe { (*tcp).init }.ok_or(EOPNOTSUPP)?;
        // SAFETY: The sock is now a new TCP sock, which is what TCP's `init` takes.
        Ok(unsafe { init(sk) })
    })
}

/// Makes TCP the creator of an `IPPROTO_SMC` sock, which would otherwise pin this module until it
/// is freed, TIME_WAIT included. The caller must be one of the socket's operations, so that the
/// socket still pins the module.
pub(super) fn drop_creator(sock: &Sock) {
    let ours = tables(sock.is_ipv6()).proto.get();
    // SAFETY: The field is an aligned pointer that lives as long as the sock.
    let creator = unsafe { Atomic::from_ptr(raw::rs_sock_creator(sock.as_raw())) };
    // Both creators free to the same cache, and TCP's has no module to release.
    let tcp = tcp_proto(sock.is_ipv6());
    if creator.load(Relaxed) == ours && creator.cmpxchg(ours, tcp, Relaxed).is_ok() {
        // SAFETY: The sock held a reference on our table's owner, and only the winner of the
        // exchange gives it up.
        unsafe { raw::module_put((*ours).owner) };
    }
}
