// SPDX-License-Identifier: GPL-2.0

//! `AF_SMC` and `IPPROTO_SMC`: both make a TCP socket with our operations.

use super::{
    attachment::{congested, gated_child, gated_request},
    ops, smc_option,
    sock::{tcp_ops, tcp_proto},
    Protocol, Sock,
};
use crate::sys::{
    blank,
    errno::{EAFNOSUPPORT, EOPNOTSUPP, EPROTONOSUPPORT, ESOCKTNOSUPPORT},
    probe, raw,
};
use core::ptr;
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    types::Opaque,
};

/// One address family's variants of TCP's tables.
///
/// # Invariants
///
/// They are filled in before the first socket is made, and we never write them again.
pub(super) struct Tables {
    pub(super) ops: Opaque<raw::proto_ops>,
    /// Shares TCP's caches, and so is never passed to `proto_register`.
    pub(super) proto: Opaque<raw::proto>,
    pub(super) gated: Opaque<raw::inet_connection_sock_af_ops>,
    /// TCP's original of `gated`; null if the family is switched off.
    pub(super) ungated: Atomic<*mut raw::inet_connection_sock_af_ops>,
    pub(super) congested: Opaque<Option<unsafe extern "C" fn(*const raw::sock) -> bool>>,
    switch: Opaque<raw::inet_protosw>,
}

struct Statics {
    ipv4: Tables,
    ipv6: Tables,
    family: Opaque<raw::net_proto_family>,
}

// SAFETY: By the invariant of `Tables`, which holds for `family` too.
unsafe impl Sync for Statics {}

static STATICS: Statics = Statics {
    ipv4: Tables::empty(),
    ipv6: Tables::empty(),
    family: Opaque::zeroed(),
};

pub(super) fn tables(ipv6: bool) -> &'static Tables {
    if ipv6 {
        &STATICS.ipv6
    } else {
        &STATICS.ipv4
    }
}

impl Tables {
    const fn empty() -> Self {
        Self {
            ops: Opaque::zeroed(),
            proto: Opaque::zeroed(),
            gated: Opaque::zeroed(),
            ungated: Atomic::new(ptr::null_mut()),
            congested: Opaque::zeroed(),
            switch: Opaque::zeroed(),
        }
    }

    /// # Safety
    ///
    /// Nothing uses the tables yet.
    unsafe fn fill<P: Protocol, const IPV6: bool>(module: &ThisModule) -> Result {
        let this = tables(IPV6);
        // SAFETY: The caller's promise. The sample socket only shows a table that isn't exported.
        unsafe {
            let sample = tcp_socket(&raw mut raw::init_net, IPV6, 1)?;
            let ungated = raw::rs_tcp_family_ops((*sample).sk);
            raw::sock_release(sample);

            this.ops
                .get()
                .write(ops::socket_ops::<P>(tcp_ops(IPV6), module));
            this.proto.get().write(raw::proto {
                owner: module.as_ptr().cast(),
                init: Some(become_tcp),
                connect: Some(smc_option::client::connect),
                ioctl: Some(ops::ioctl::<P>),
                recvmsg: Some(ops::proto_receive),
                ..tcp_proto(IPV6).read()
            });
            this.gated.get().write(raw::inet_connection_sock_af_ops {
                conn_request: Some(gated_request::<P, IPV6>),
                syn_recv_sock: Some(gated_child::<P, IPV6>),
                ..ungated.read()
            });
            this.congested.get().write(Some(congested::<P>));
            this.switch.get().write(raw::inet_protosw {
                type_: raw::SOCK_STREAM as c_ushort,
                protocol: raw::IPPROTO_SMC as c_ushort,
                prot: this.proto.get(),
                ops: this.ops.get(),
                flags: raw::INET_PROTOSW_ICSK as c_uchar,
                ..blank()
            });
            this.ungated.store(ungated.cast_mut(), Relaxed);
        }
        Ok(())
    }
}

/// Dropping it sleeps.
pub struct Registration {
    ipv6: bool,
    _option: smc_option::Registration,
}

impl Registration {
    /// Called once, when the module loads. `EEXIST` means that another module has `AF_SMC`.
    pub fn new<P: Protocol>(module: &'static ThisModule) -> Result<Self> {
        // SAFETY: The statics are unused so far, and outlast the registration.
        unsafe {
            Tables::fill::<P, false>(module)?;
            let ipv6 = match Tables::fill::<P, true>(module) {
                Err(error) if error == EAFNOSUPPORT => false,
                result => result.map(|()| true)?,
            };
            let (family, owner) = (raw::AF_SMC as c_int, module.as_ptr().cast());
            STATICS.family.get().write(raw::net_proto_family {
                family,
                create: Some(create::<P>),
                owner,
            });
            let option = smc_option::Registration::new()?;
            to_result(raw::sock_register(STATICS.family.get()))?;
            raw::inet_register_protosw(STATICS.ipv4.switch.get());
            Ok(Self {
                ipv6: ipv6 && raw::inet6_register_protosw(STATICS.ipv6.switch.get()) == 0,
                _option: option,
            })
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: Undoes `new`.
        unsafe {
            if self.ipv6 {
                raw::inet6_unregister_protosw(STATICS.ipv6.switch.get());
            }
            raw::inet_unregister_protosw(STATICS.ipv4.switch.get());
            raw::sock_unregister(raw::AF_SMC as c_int);
        }
    }
}

/// # Safety
///
/// `net` is a live namespace.
unsafe fn tcp_socket(net: *mut raw::net, ipv6: bool, kernel: c_int) -> Result<*mut raw::socket> {
    let mut socket = ptr::null_mut();
    let (family, kind) = (tcp_ops(ipv6).family, raw::SOCK_STREAM as c_int);
    // SAFETY: The caller's promise; `socket` receives the result.
    to_result(unsafe {
        raw::__sock_create(
            net,
            family,
            kind,
            raw::IPPROTO_TCP as c_int,
            &mut socket,
            kernel,
        )
    })?;
    Ok(socket)
}

/// Makes an `AF_SMC` socket, by taking the sock out of a new TCP socket.
///
/// # Safety
///
/// As for `net_proto_family::create`.
unsafe extern "C" fn create<P: Protocol>(
    net: *mut raw::net,
    socket: *mut raw::socket,
    protocol: c_int,
    kernel: c_int,
) -> c_int {
    // SAFETY: `socket` is new and empty. TCP's release accepts a socket without a sock.
    from_result(|| unsafe {
        if (*socket).type_ != raw::SOCK_STREAM as c_short {
            return Err(ESOCKTNOSUPPORT);
        }
        let ipv6 = match protocol {
            0 => false,
            1 => true,
            _ => return Err(EPROTONOSUPPORT),
        };
        let donor = tcp_socket(net, ipv6, kernel)?;
        raw::rs_sock_graft((&raw mut (*donor).sk).replace(ptr::null_mut()), socket);
        raw::sock_release(donor);
        ((*socket).ops, (*socket).state) = (tables(ipv6).ops.get(), raw::SS_UNCONNECTED);
        raw::rs_socket_allow_zerocopy(socket);
        ops::open_or_adopt::<P>(socket);
        Ok(0)
    })
}

/// Turns a new `IPPROTO_SMC` sock into a TCP sock; the protocol number goes into IP headers.
///
/// # Safety
///
/// `sk` is new, is in a socket, and was allocated from our `struct proto`.
unsafe extern "C" fn become_tcp(sk: *mut raw::sock) -> c_int {
    // SAFETY: Nobody else knows the sock, and it came from TCP's cache.
    from_result(|| unsafe {
        let tcp = tcp_proto(raw::rs_sock_is_ipv6(sk));
        raw::rs_sock_set_protocol(sk, raw::IPPROTO_TCP as u16);
        raw::rs_sock_set_proto(sk, tcp);
        probe::pass_port_check_to(sk);
        Ok((*tcp).init.ok_or(EOPNOTSUPP)?(sk))
    })
}

/// An `IPPROTO_SMC` sock pins this module until it's freed, TIME_WAIT included. Its socket's
/// operations pin us for long enough, so this must be called during one of them.
pub(super) fn drop_creator(sock: &Sock) {
    let ours = tables(sock.is_ipv6()).proto.get();
    // SAFETY: Both creators free to the same cache, TCP's has no owner, and only the winner of the
    // exchange gives up the reference.
    unsafe {
        let creator = Atomic::from_ptr(raw::rs_sock_creator(sock.as_raw()));
        if creator.load(Relaxed) == ours
            && creator
                .cmpxchg(ours, tcp_proto(sock.is_ipv6()), Relaxed)
                .is_ok()
        {
            raw::module_put((*ours).owner);
        }
    }
}
