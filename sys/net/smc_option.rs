// SPDX-License-Identifier: GPL-2.0

//! The SMC option of SYN and SYN-ACK. A kernel with `CONFIG_SMC` handles it, and otherwise we do:
//!
//! | Segment | Written by | Read by |
//! |---|---|---|
//! | SYN | The netfilter hook, for a sock that is in our handshake | The listener's `conn_request` |
//! | SYN-ACK | The hook, for a request whose SYN had it | The client's `sk_rx_dst_set` |
//!
//! Either way a connection's `rx_opt.smc_ok` or `syn_smc` ends up saying that both had it.

pub(super) mod client;
pub(super) mod server;

mod hooks;
mod segment;

pub use hooks::HookUse;

use self::hooks::Hooks;
use super::{PerNetRegistration, Sock};
use crate::sys::{parameters, raw};
use kernel::{prelude::*, sync::atomic::Relaxed};

/// Whether the module writes and reads the option itself.
#[inline]
pub fn is_ours() -> bool {
    !raw::RS_HAS_SMC_OPTION || parameters::own_option()
}

/// Dropping it sleeps.
pub(super) struct Registration {
    _hooks: Option<PerNetRegistration<Hooks>>,
}

impl Registration {
    pub(super) fn new() -> Result<Self> {
        if !is_ours() {
            // SAFETY: Switches a static key on, in process context.
            unsafe { raw::rs_tcp_enable_smc_option() };
        }
        Ok(Self {
            _hooks: is_ours().then(PerNetRegistration::new).transpose()?,
        })
    }
}

impl Sock {
    /// Decides whether the next `connect`, or a listener from now on, offers SMC. The caller must
    /// hold a [`HookUse`] for as long as segments shall carry the option. Sleeps.
    pub fn set_smc_option(&self, on: bool) {
        if is_ours() {
            self.with_attachment(|attachment| {
                attachment.offers_smc.store(on, Relaxed);
                // SAFETY: The sock is locked, as the bit's neighbours need.
                unsafe { raw::rs_tcp_set_smc_ok(self.as_raw(), false) };
            });
        } else {
            // SAFETY: Stores one field of a TCP sock.
            unsafe { raw::rs_tcp_set_syn_smc(self.as_raw(), on) };
        }
    }

    /// Of a listener's child: whether its SYN and its SYN-ACK both had the option.
    pub fn child_agreed_on_smc(&self) -> bool {
        let read = match is_ours() {
            true => raw::rs_tcp_smc_ok,
            false => raw::rs_tcp_syn_smc,
        };
        // SAFETY: Either helper reads one field of a TCP sock.
        unsafe { read(self.as_raw()) }
    }

    /// Of a client: whether it offered SMC and the peer did too. Sleeps.
    pub fn client_agreed_on_smc(&self) -> bool {
        let sk = self.as_raw();
        if is_ours() {
            // TCP shows the connection as established just before it lets us read the SYN-ACK.
            // SAFETY: Reads one field of a TCP sock.
            self.locked(|| unsafe { raw::rs_tcp_smc_ok(sk) })
        } else {
            // After a simultaneous open `syn_smc` stays set, whatever the peer sent.
            // SAFETY: Reads two fields of a TCP sock.
            unsafe { raw::rs_tcp_syn_smc(sk) && raw::rs_tcp_smc_ok(sk) }
        }
    }
}

/// The netfilter hook's work. Returns whether the packet may pass.
///
/// # Safety
///
/// `skb` is at `LOCAL_OUT`, and belongs to a request or to a sock that is connecting.
#[no_mangle]
unsafe extern "C" fn rs_write_smc_option(skb: *mut raw::sk_buff) -> bool {
    // SAFETY: The packet holds its sock, and the hook owns the packet.
    unsafe {
        let request = raw::rs_skb_request(skb);
        if request.is_null() {
            client::write_syn(skb);
            true
        } else {
            server::write_syn_ack(skb, request)
        }
    }
}
