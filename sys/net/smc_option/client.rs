// SPDX-License-Identifier: GPL-2.0

//! Our own SMC option at the end that connects.
//!
//! TCP passes the SYN-ACK that it has accepted, and no other, to `sk_rx_dst_set`. So from the SYN
//! until then, the sock has a copy of its address family's operations with that one replaced.

use super::segment::{self, Segment};
use crate::{
    clc::tcp_option::Presence,
    sys::{
        errno::EOPNOTSUPP,
        net::{attachment::Attachment, registration::tables, Sock},
        raw,
    },
};
use kernel::{error::from_result, prelude::*, types::Opaque};

/// # Invariants
///
/// While a sock's family operations are `ops`, those are a copy of `original`, which is a static of
/// TCP's. Both change under that sock's lock.
#[repr(C)]
pub(in crate::sys::net) struct SynAckReader {
    ops: Opaque<raw::inet_connection_sock_af_ops>,
    original: Opaque<*const raw::inet_connection_sock_af_ops>,
}

impl SynAckReader {
    pub(in crate::sys::net) const fn new() -> Self {
        Self {
            ops: Opaque::zeroed(),
            original: Opaque::zeroed(),
        }
    }

    /// # Safety
    ///
    /// `sk` is locked, and `remove` is called for it before `self` is freed.
    unsafe fn install(&self, sk: *mut raw::sock) {
        // SAFETY: After `remove` the sock has one of TCP's tables, and nothing points to ours.
        unsafe {
            self.remove(sk);
            let original = raw::rs_tcp_family_ops(sk);
            self.original.get().write(original);
            self.ops.get().write(raw::inet_connection_sock_af_ops {
                sk_rx_dst_set: Some(read_syn_ack),
                ..original.read()
            });
            raw::rs_tcp_set_family_ops(sk, self.ops.get());
        }
    }

    /// # Safety
    ///
    /// `sk` is a TCP sock, and is locked.
    pub(in crate::sys::net) unsafe fn remove(&self, sk: *mut raw::sock) {
        // SAFETY: By the invariant `original` is what the sock had.
        unsafe {
            if raw::rs_tcp_family_ops(sk) == self.ops.get() {
                raw::rs_tcp_set_family_ops(sk, *self.original.get());
            }
        }
    }
}

/// The `connect` of a sock that is in our handshake.
///
/// Only after TCP's is the address family settled, since the address may be a mapped one. The sock
/// stays locked meanwhile, so even a SYN-ACK from this host waits.
///
/// # Safety
///
/// As for `proto::connect`, which includes that `sk` is locked.
pub(in crate::sys::net) unsafe extern "C" fn connect(
    sk: *mut raw::sock,
    address: *mut raw::sockaddr_unsized,
    len: c_int,
) -> c_int {
    from_result(|| {
        // SAFETY: Only a TCP sock is given this function.
        let sock = unsafe { Sock::from_raw(sk) };
        let connect = sock.tcp_proto().connect.ok_or(EOPNOTSUPP)?;
        // SAFETY: TCP's function, with its own arguments.
        let result = unsafe { connect(sk, address, len) };
        // SAFETY: The attachment is freed only after it has been unset under the sock's lock.
        let attachment = unsafe { Attachment::of(sock).as_ref() };
        if let Some(attachment) = attachment.filter(|_| result == 0 && super::is_ours()) {
            // SAFETY: The sock is locked, and the attachment removes the reader as it stands down.
            unsafe { attachment.syn_ack_reader.install(sk) };
        }
        Ok(result)
    })
}

/// Without the memory the SYN goes as it is, and the server answers it as plain TCP.
///
/// # Safety
///
/// `skb` is at `LOCAL_OUT`, and belongs to a full sock.
pub(super) unsafe fn write_syn(skb: *mut raw::sk_buff) {
    // SAFETY: Any full sock has a protocol.
    let protocol = unsafe { raw::rs_sock_proto(raw::rs_skb_sock(skb)) };
    if ![false, true]
        .map(|ipv6| tables(ipv6).proto.get())
        .contains(&protocol)
    {
        return;
    }
    // SAFETY: The packet is the hook's until this returns.
    if let Some(segment) = unsafe { Segment::new(skb) } {
        segment.append_if(|has_memory| has_memory);
    }
}

/// # Safety
///
/// As for `sk_rx_dst_set`, on a locked sock whose family operations are a `SynAckReader`'s.
unsafe extern "C" fn read_syn_ack(sk: *mut raw::sock, skb: *const raw::sk_buff) {
    // SAFETY: The operations are the reader's first field. TCP has checked the segment's header.
    unsafe {
        (*raw::rs_tcp_family_ops(sk).cast::<SynAckReader>()).remove(sk);
        let agreed = raw::rs_skb_has_syn(skb) && segment::presence(skb) == Presence::Present;
        raw::rs_tcp_set_smc_ok(sk, agreed);
        if let Some(set_route) = (*raw::rs_tcp_family_ops(sk)).sk_rx_dst_set {
            set_route(sk, skb);
        }
    }
}
