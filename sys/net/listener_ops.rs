// SPDX-License-Identifier: GPL-2.0

//! Passes a listener's SYNs and new children to the protocol, before TCP handles them.
//!
//! The listener gets a copy of its `icsk_af_ops` with `conn_request` and `syn_recv_sock` replaced.
//! The copies are static, since a segment may still be using one after the listener has gone.

use super::{
    attachment::with_state, fields, overlay::Overlay, smc_option, sock::read_address, Protocol,
    Registered, Sock,
};
use crate::sys::{raw, sync::claim::StaticCell};
use core::ptr;
use kernel::{prelude::*, sync::rcu};

type FamilyOps = raw::inet_connection_sock_af_ops;
type CongestionCheck = Option<unsafe extern "C" fn(*const raw::sock) -> bool>;

const IPV6_HEADER: u16 = 40;

/// The tables for IPv4 and IPv6, first for TCP and then for MPTCP's subflows.
static TABLES: [Overlay<FamilyOps>; 4] = [const { Overlay::new() }; 4];

/// The `smc_hs_congested` of our listeners, for a kernel whose TCP handles the SMC option.
static CONGESTION_CHECK: StaticCell<CongestionCheck> = StaticCell::new();

/// Stores our functions in the tables.
///
/// # Safety
///
/// No socket has our operations yet, and nothing else calls this.
pub(super) unsafe fn prepare<P: Protocol>(_: Registered<P>) -> Result {
    let check = CONGESTION_CHECK.claim()?;
    // SAFETY: The cell is ours, and only a listener of ours reads it.
    unsafe { check.write(Some(congested::<P>)) };

    macro_rules! prepare {
        ($($index:literal)*) => {$(
            // SAFETY: No listener uses the table yet, and all zeroes are a valid value.
            let ops = unsafe { &mut *TABLES[$index].as_raw() };
            ops.conn_request = Some(conn_request::<P, $index>);
            ops.syn_recv_sock = Some(syn_recv_sock::<P, $index>);
        )*};
    }
    prepare!(0 1 2 3);
    Ok(())
}

/// Returns the table of ours that the sock has, if any.
///
/// # Safety
///
/// `sk` is a TCP sock.
unsafe fn table_of(sk: *mut raw::sock) -> Option<&'static Overlay<FamilyOps>> {
    // SAFETY: A TCP sock has this field, and reading it needs no lock.
    let ops = unsafe { fields::family_ops(sk) };
    TABLES.iter().find(|table| ops == table.as_raw())
}

/// Returns whether the sock is a listener of ours.
///
/// # Safety
///
/// `sk` is a TCP sock.
pub(super) unsafe fn has_our_ops(sk: *mut raw::sock) -> bool {
    // SAFETY: `sk` is a TCP sock.
    unsafe { table_of(sk) }.is_some()
}

/// Gives a listener our table, unless its own isn't the usual one for its family.
///
/// # Safety
///
/// The sock is locked, and has an attachment.
pub(super) unsafe fn install(sock: &Sock, is_subflow: bool) {
    let (sk, ipv6) = (sock.as_raw(), sock.is_ipv6());
    // SAFETY: A TCP sock has this field.
    let original = unsafe { fields::family_ops(sk) };
    // SAFETY: `sk` is a TCP sock.
    if unsafe { has_our_ops(sk) } {
        return;
    }
    // SAFETY: The sock is locked, so it keeps its table.
    let header_len = unsafe { (*original).net_header_len };
    // An IPv6 sock that has connected to an IPv4 address keeps the table for mapped addresses.
    if ipv6 != (header_len == IPV6_HEADER) {
        return;
    }
    let Some(table) = TABLES.get(usize::from(ipv6) | usize::from(is_subflow) << 1) else {
        return;
    };
    let merge = |ours: &FamilyOps, original: &FamilyOps| FamilyOps {
        conn_request: ours.conn_request,
        syn_recv_sock: ours.syn_recv_sock,
        ..*original
    };
    // SAFETY: A listener's table that isn't ours is a constant of the kernel's. It has only
    // integers and optional functions, so zeroes are valid.
    if !unsafe { table.fill_once(original, merge) } {
        return;
    }
    // SAFETY: The sock is locked, and the table is a static copy of the one that it had.
    unsafe { raw::rs_tcp_set_family_ops(sk, table.as_raw()) };
    if !smc_option::is_ours() {
        // SAFETY: The sock is locked, and `prepare` wrote the cell before any attachment existed.
        unsafe { raw::rs_tcp_set_congestion_check(sk, *CONGESTION_CHECK.get()) };
        // SAFETY: The sock is locked, and the helper stores one of its fields.
        unsafe { raw::rs_tcp_set_syn_smc(sk, true) };
    }
}

/// Undoes `install`, for a listener or for a child that has inherited its table.
///
/// # Safety
///
/// The sock is locked.
pub(super) unsafe fn remove(sock: &Sock) {
    let sk = sock.as_raw();
    // The check goes first, so that every child that inherits it passes our `syn_recv_sock`.
    // SAFETY: The sock is locked, and TCP allows the check to be missing.
    unsafe { raw::rs_tcp_set_congestion_check(sk, None) };
    // SAFETY: `sk` is a TCP sock.
    if let Some(original) = unsafe { table_of(sk) }.and_then(Overlay::original) {
        // SAFETY: The sock is locked, and this is the table that ours replaced.
        unsafe { raw::rs_tcp_set_family_ops(sk, original) };
    }
}

/// Returns the listeners in the sock's namespace that have its port, and perhaps its address.
///
/// # Safety
///
/// `like` is an inet sock, and an RCU read-side section outlasts the iterator and its items.
pub(super) unsafe fn listeners_beside(
    like: *mut raw::sock,
) -> impl Iterator<Item = *mut raw::sock> {
    (0..u32::MAX).map_while(move |n| {
        // SAFETY: `like` is an inet sock, and the walk is under RCU.
        Some(unsafe { raw::rs_nth_listener_beside(like, n) }).filter(|sk| !sk.is_null())
    })
}

impl Sock {
    /// Returns whether TCP could migrate this listener's connections to one that isn't ours.
    pub fn could_migrate_to_plain_tcp(&self) -> bool {
        let sk = self.as_raw();
        let _rcu = rcu::read_lock();
        // SAFETY: The reuseport group is read under RCU.
        if !unsafe { raw::rs_reuseport_migrates(sk) } {
            return false;
        }
        for n in 0..u32::MAX {
            // SAFETY: The reuseport group is read under RCU.
            let member = unsafe { raw::rs_reuseport_nth_sock(sk, n) };
            if member.is_null() {
                break;
            }
            // SAFETY: The members are TCP listeners, which are freed after a grace period.
            if !unsafe { has_our_ops(member) } {
                return true;
            }
        }
        false
    }
}

fn original(table: usize) -> Option<&'static FamilyOps> {
    TABLES.get(table)?.original()
}

/// Where TCP handles the SMC option, it calls this for each SYN that has the option.
///
/// # Safety
///
/// `sk` is a TCP listener, and `P` is the registered protocol.
unsafe extern "C" fn congested<P: Protocol>(sk: *const raw::sock) -> bool {
    // SAFETY: A listener is a full TCP sock, and `P` is the registered protocol.
    !unsafe { with_state::<P, _>(sk, |state| state.offers_smc(None)) }
}

/// Drops a SYN if the backlog is full, and otherwise decides whether its SYN-ACK offers SMC.
///
/// # Safety
///
/// `sk` is a listener that has had `TABLES[TABLE]`, `skb` is a SYN for it, and bottom halves are
/// off. `P` is the registered protocol.
unsafe extern "C" fn conn_request<P: Protocol, const TABLE: usize>(
    sk: *mut raw::sock,
    skb: *mut raw::sk_buff,
) -> c_int {
    let Some(request) = original(TABLE).and_then(|ops| ops.conn_request) else {
        return 0;
    };
    // SAFETY: A listener is a full TCP sock, and `P` is the registered protocol.
    if unsafe { with_state::<P, _>(sk, |state| state.backlog_is_full()) } {
        // SAFETY: The helper only counts, in the listener and its namespace.
        unsafe { raw::rs_tcp_count_overflow(sk) };
        return 0;
    }
    let offers_smc = || {
        // SAFETY: The SYN has its IP header, and `read_address` gives room for the address.
        let client = read_address(|to| unsafe { raw::rs_skb_source(skb, to) });
        // SAFETY: A listener is a full TCP sock, and `P` is the registered protocol.
        unsafe { with_state::<P, _>(sk, |state| state.offers_smc(Some(client))) }
    };
    // SAFETY: The function is the one that this replaces, and gets the same arguments.
    let call_tcp = || unsafe { request(sk, skb) };
    // SAFETY: `skb` is the SYN, and bottom halves are off.
    unsafe { smc_option::server::answer_syn(skb, offers_smc, call_tcp) }
}

/// Lets TCP create a child if the protocol admits it, and reports the result to the protocol.
///
/// # Safety
///
/// The arguments are those of TCP's `syn_recv_sock`, so `request` belongs to the listener `sk`, and
/// the callee owns `route`. The listener has had `TABLES[TABLE]`. `P` is the registered protocol.
unsafe extern "C" fn syn_recv_sock<P: Protocol, const TABLE: usize>(
    sk: *const raw::sock,
    skb: *mut raw::sk_buff,
    request: *mut raw::request_sock,
    route: *mut raw::dst_entry,
    unhash: *mut raw::request_sock,
    owned: *mut bool,
    init: Option<unsafe extern "C" fn(*mut raw::sock, *const raw::sock)>,
) -> *mut raw::sock {
    let create = original(TABLE).and_then(|ops| ops.syn_recv_sock);
    // SAFETY: The request is about to get its child.
    let may_be_smc = unsafe { smc_option::server::may_have_agreed(request) };
    // The protocol takes the accept queue's lock. TCP takes callback locks under that one, so ours
    // must be free by then.
    // SAFETY: A listener is a full TCP sock, and `P` is the registered protocol.
    let state = unsafe { with_state::<P, _>(sk, |state| Some(state.clone())) };
    let is_refused = may_be_smc && state.as_ref().is_some_and(|it| !it.admit_child());
    let Some(create) = create.filter(|_| !is_refused) else {
        // SAFETY: The helper only counts, in the listener and its namespace.
        unsafe { raw::rs_tcp_count_overflow(sk) };
        // SAFETY: The route is null, or its reference is ours.
        unsafe { raw::rs_dst_release(route) };
        return ptr::null_mut();
    };
    // SAFETY: The function is the one that this replaces, and gets the same arguments.
    let child = unsafe { create(sk, skb, request, route, unhash, owned, init) };
    let mut queued = None;
    if !child.is_null() {
        // SAFETY: The child is a full TCP sock, and our caller gets a reference on it.
        let sock = unsafe { Sock::from_raw(child) };
        // SAFETY: TCP returns the child locked.
        unsafe { remove(sock) };
        // SAFETY: The child has just been made from the request, and is locked.
        unsafe { smc_option::server::pass_to_child(request, child) };
        // SAFETY: TCP has set `owned`, since it returned a child.
        if unsafe { *owned } {
            queued = Some(sock);
        }
    }
    if let Some(state) = &state {
        P::child_created(state, queued);
    }
    child
}
