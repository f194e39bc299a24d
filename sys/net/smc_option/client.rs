// SPDX-License-Identifier: GPL-2.0

//! Our handling of the SMC option at the end that connects.
//!
//! TCP passes the SYN-ACK that it has accepted, and no other, to `sk_rx_dst_set`. So from the SYN
//! until then, the sock has a copy of its address family's operations with that one replaced.

use super::segment::{self, Segment};
use crate::{
    clc::tcp_option::{self, Presence},
    sys::{
        errno::EOPNOTSUPP,
        net::{attachment::Attachment, fields, registration::tables, sock::tcp_proto, Sock},
        raw, Atomic,
    },
};
use core::mem::offset_of;
use kernel::{error::from_result, prelude::*, sync::atomic::Relaxed, types::Opaque};

/// What a client's SYN-ACK said about SMC.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SynAck {
    /// No SYN-ACK has come, or the two SYNs have crossed.
    Missing = 0,
    /// The SYN-ACK has no SMC option.
    Plain = 1,
    /// The SYN-ACK has the option, but from a server that echoes every option it doesn't know.
    Mirrored = 2,
    /// The server has answered with the option.
    Agreed = 3,
}

/// Reads a client's SYN-ACK, by way of the sock's address family operations.
///
/// # Invariants
///
/// While a sock's family operations are `ops`, those are a copy of `original`, which is a static of
/// TCP's. Both change under that sock's lock.
#[repr(C)]
pub(in crate::sys::net) struct SynAckReader {
    ops: Opaque<raw::inet_connection_sock_af_ops>,
    original: Opaque<*const raw::inet_connection_sock_af_ops>,
    answer: Atomic<u32>,
}

impl SynAckReader {
    pub(in crate::sys::net) const fn new() -> Self {
        Self {
            ops: Opaque::zeroed(),
            original: Opaque::zeroed(),
            answer: Atomic::new(SynAck::Missing as u32),
        }
    }

    pub(super) fn answer(&self) -> SynAck {
        match self.answer.load(Relaxed) {
            1 => SynAck::Plain,
            2 => SynAck::Mirrored,
            3 => SynAck::Agreed,
            _ => SynAck::Missing,
        }
    }

    /// # Safety
    ///
    /// `sk` is a locked TCP sock, and `remove` is called for it before `self` is freed.
    unsafe fn install(&self, sk: *mut raw::sock) {
        // SAFETY: `sk` is a locked TCP sock.
        unsafe { self.remove(sk) };
        self.answer.store(SynAck::Missing as u32, Relaxed);
        // SAFETY: A TCP sock has this field.
        let original = unsafe { fields::family_ops(sk) };
        // SAFETY: The sock's lock covers the reader's fields.
        unsafe { self.original.get().write(original) };
        let ops = raw::inet_connection_sock_af_ops {
            sk_rx_dst_set: Some(read_syn_ack),
            // SAFETY: After `remove` the sock has one of TCP's static tables.
            ..unsafe { original.read() }
        };
        // SAFETY: The sock's lock covers the reader's fields, and nothing points to this one.
        unsafe { self.ops.get().write(ops) };
        // SAFETY: The sock is locked, and the table is valid until `remove` takes it away.
        unsafe { raw::rs_tcp_set_family_ops(sk, self.ops.get()) };
    }

    /// # Safety
    ///
    /// `sk` is a TCP sock, and is locked.
    pub(in crate::sys::net) unsafe fn remove(&self, sk: *mut raw::sock) {
        // SAFETY: A TCP sock has this field.
        if unsafe { fields::family_ops(sk) } == self.ops.get() {
            // SAFETY: The sock is locked, and by the invariant `original` is what it had.
            unsafe { raw::rs_tcp_set_family_ops(sk, *self.original.get()) };
        }
    }
}

/// The `connect` of a sock that is in our handshake.
///
/// The address family is settled only after TCP's `connect`, since the address may be a mapped one.
/// The sock stays locked until the reader is installed, so even a SYN-ACK from this host waits. The
/// sock gets TCP's `struct proto` back, since a BPF program may put it in a sockmap as soon as it
/// is established.
///
/// # Safety
///
/// The arguments are those of `proto::connect`, so `sk` is locked.
pub(in crate::sys::net) unsafe extern "C" fn connect(
    sk: *mut raw::sock,
    address: *mut raw::sockaddr_unsized,
    len: c_int,
) -> c_int {
    from_result(|| {
        // SAFETY: Only a TCP sock is given this function.
        let sock = unsafe { Sock::from_raw(sk) };
        let connect = sock.tcp_proto().connect.ok_or(EOPNOTSUPP)?;
        // SAFETY: TCP's function gets this call's arguments.
        let result = unsafe { connect(sk, address, len) };
        // SAFETY: The sock is locked, and had this protocol before ours.
        unsafe { raw::rs_sock_set_proto(sk, tcp_proto(sock.is_ipv6())) };
        // SAFETY: The attachment is freed only after it has been unset under the sock's lock.
        let attachment = unsafe { Attachment::of(sock).as_ref() };
        if let Some(attachment) = attachment.filter(|_| result == 0) {
            // SAFETY: The sock is locked, and the attachment's `unwatch` removes the reader.
            unsafe { attachment.syn_ack_reader.install(sk) };
        }
        Ok(result)
    })
}

/// Adds the option to a SYN that should offer SMC. Without the memory for that the SYN goes
/// unchanged, and the server answers it as plain TCP.
///
/// # Safety
///
/// `skb` is at `LOCAL_OUT`, and belongs to a full sock.
pub(super) unsafe fn write_syn(skb: *mut raw::sk_buff) {
    // SAFETY: The packet holds its sock.
    if !unsafe { offers_smc(raw::rs_skb_sock(skb)) } {
        return;
    }
    // SAFETY: The packet is the hook's until this returns.
    if let Some(segment) = unsafe { Segment::new(skb) } {
        segment.append_if(tcp_option::for_syn, |has_memory| has_memory);
    }
}

/// Returns whether the sock's SYN should have the option. The first SYN is sent while the sock has
/// our `struct proto`, and retransmissions while it has a `SynAckReader`'s operations.
///
/// # Safety
///
/// `sk` is a full sock of any kind, whose packet is in a netfilter hook.
unsafe fn offers_smc(sk: *mut raw::sock) -> bool {
    // SAFETY: Every full sock has these two fields.
    let (protocol, ipv6) = unsafe { (fields::proto(sk), fields::is_ipv6(sk)) };
    if protocol != tcp_proto(ipv6) {
        return protocol == tables(ipv6).proto.get();
    }
    // SAFETY: A netfilter hook runs under RCU.
    let holder = unsafe { fields::holder(sk) };
    if holder.is_null() {
        return false;
    }
    // SAFETY: A socket is freed a grace period after its sock has left it.
    let attachment = unsafe { Attachment::of_socket(holder) };
    // A packet may pass the hook again without the sock's lock, so these pointers are only
    // compared, and never followed.
    let reader = attachment.wrapping_byte_add(offset_of!(Attachment, syn_ack_reader));
    // SAFETY: A sock that has TCP's protocol is a TCP sock.
    !attachment.is_null() && unsafe { fields::family_ops(sk) } == reader.cast()
}

/// Records what the SYN-ACK says, removes the reader, and calls TCP's own `sk_rx_dst_set`.
///
/// # Safety
///
/// The arguments are those of `sk_rx_dst_set`. The sock is locked, and its family operations are a
/// `SynAckReader`'s.
unsafe extern "C" fn read_syn_ack(sk: *mut raw::sock, skb: *const raw::sk_buff) {
    // SAFETY: The operations are the reader's first field, and the sock's lock keeps the reader.
    let reader = unsafe { &*fields::family_ops(sk).cast::<SynAckReader>() };
    // SAFETY: `sk` is a locked TCP sock.
    unsafe { reader.remove(sk) };
    // SAFETY: TCP has checked the segment's header.
    let has_syn = unsafe { raw::rs_skb_has_syn(skb) };
    let classify = |options: &[u8]| match tcp_option::find(options) {
        _ if !has_syn => SynAck::Missing,
        Presence::Present if tcp_option::has_decoy(options) => SynAck::Mirrored,
        Presence::Present => SynAck::Agreed,
        Presence::Fits | Presence::DoesNotFit => SynAck::Plain,
    };
    // SAFETY: TCP has checked the segment's header.
    let answer = unsafe { segment::with_options(skb, classify) };
    reader.answer.store(answer as u32, Relaxed);
    // SAFETY: The sock has one of TCP's static tables again.
    if let Some(set_route) = unsafe { (*fields::family_ops(sk)).sk_rx_dst_set } {
        // SAFETY: TCP's function gets this call's arguments.
        unsafe { set_route(sk, skb) };
    }
}
