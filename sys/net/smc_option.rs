// SPDX-License-Identifier: GPL-2.0

//! The TCP option by which a SYN and its SYN-ACK announce SMC. The module writes and reads it
//! itself, unless the kernel has no netfilter:
//!
//! | Segment | Written by | Read by |
//! |---|---|---|
//! | SYN | The netfilter hook, for a sock that is in our handshake | The listener's `conn_request` |
//! | SYN-ACK | The hook, for a request whose SYN had it | The client's `sk_rx_dst_set` |
//!
//! A kernel without netfilter has `CONFIG_SMC`, and there TCP handles the option. That both
//! segments had it is recorded in a child's `rx_opt.smc_ok` if we handle it, and in its `syn_smc`
//! if TCP does.

pub(super) mod client;
pub(super) mod server;

mod hooks;
mod segment;

pub use hooks::HookUse;

use self::{client::SynAck, hooks::Hooks};
use super::{PerNetRegistration, Sock};
use crate::sys::{parameters, raw};
use kernel::prelude::*;

/// Whether the module writes and reads the option itself.
#[inline]
pub fn is_ours() -> bool {
    !raw::RS_HAS_SMC_OPTION || (raw::RS_HAS_NETFILTER && parameters::own_option())
}

/// Enables whichever handling of the option is in use. Dropping it sleeps.
pub(super) struct Registration {
    _hooks: Option<PerNetRegistration<Hooks>>,
}

impl Registration {
    pub(super) fn new() -> Result<Self> {
        if !is_ours() {
            // SAFETY: The helper enables a static key, which needs only process context.
            unsafe { raw::rs_tcp_enable_smc_option() };
        }
        Ok(Self {
            _hooks: is_ours().then(PerNetRegistration::new).transpose()?,
        })
    }
}

impl Sock {
    /// Where TCP handles the option, tells it whether the next SYN offers SMC. Where we handle it,
    /// a sock offers SMC while it is watched, and the caller must hold a [`HookUse`] for that long.
    pub fn set_smc_option(&self, on: bool) {
        // SAFETY: The helper stores one field of a TCP sock.
        unsafe { raw::rs_tcp_set_syn_smc(self.as_raw(), on && !is_ours()) };
    }

    /// Makes a listener's child count as not having agreed on SMC. Sleeps.
    pub fn withdraw_smc(&self) {
        self.set_smc_option(false);
        // SAFETY: The sock is locked, which protects the other bit fields in the same word.
        self.locked(|| unsafe { raw::rs_tcp_set_smc_ok(self.as_raw(), false) });
    }

    /// For a listener's child, returns whether its SYN and its SYN-ACK both had the option.
    pub fn child_agreed_on_smc(&self) -> bool {
        let read = if is_ours() {
            raw::rs_tcp_smc_ok
        } else {
            raw::rs_tcp_syn_smc
        };
        // SAFETY: Either helper reads one field of a TCP sock.
        unsafe { read(self.as_raw()) }
    }

    /// For a watched client, returns what its SYN-ACK said about SMC. Sleeps.
    pub fn syn_ack(&self) -> SynAck {
        // TCP shows the connection as established just before it lets us read the SYN-ACK, so this
        // needs the sock's lock.
        self.with_attachment(|attachment| attachment.syn_ack_reader.answer())
            .unwrap_or(SynAck::Plain)
    }
}

/// Adds the option to a packet, for the netfilter hook. Returns whether the packet may pass.
///
/// # Safety
///
/// `skb` is at `LOCAL_OUT`, and belongs to a request or to a sock that is connecting.
#[no_mangle]
unsafe extern "C" fn rs_write_smc_option(skb: *mut raw::sk_buff) -> bool {
    // SAFETY: The packet has a sock, and holds a reference on it.
    let request = unsafe { raw::rs_skb_request(skb) };
    if request.is_null() {
        // SAFETY: The packet is at `LOCAL_OUT`, and a sock that is connecting is a full one.
        unsafe { client::write_syn(skb) };
        true
    } else {
        // SAFETY: The packet is at `LOCAL_OUT`, and belongs to the request.
        unsafe { server::write_syn_ack(skb, request) }
    }
}
