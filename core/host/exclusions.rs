// SPDX-License-Identifier: GPL-2.0

//! The ports and peers whose connections stay on TCP, whoever asks for SMC.

mod prefix;

pub use self::prefix::Prefix;

use crate::sys::{probe::PortList, ArcCell};
use core::net::Ipv6Addr;
use kernel::prelude::*;

/// A namespace's exclusions. A cell is empty when its list is, so that it costs one load.
pub struct Exclusions {
    /// The value of `net.smc.exclude_ports`.
    pub ports: ArcCell<PortList>,
    /// The value of `net.smc.exclude_peers`.
    pub peers: ArcCell<KVec<Prefix>>,
}

impl Exclusions {
    pub const fn new() -> Self {
        Self {
            ports: ArcCell::empty(),
            peers: ArcCell::empty(),
        }
    }

    /// Returns whether a connection must stay on TCP. `port` is the server's port, and `peer` is
    /// the other end's address if that is known, with an IPv4 address mapped. Callable from any
    /// context.
    #[inline]
    pub fn covers(&self, peer: Option<Ipv6Addr>, port: u16) -> bool {
        (!self.ports.is_empty() && self.has_port(port))
            || (!self.peers.is_empty() && peer.is_some_and(|peer| self.has_peer(peer)))
    }

    fn has_port(&self, port: u16) -> bool {
        self.ports.peek(|ports| Some(ports.contains(port))) == Some(true)
    }

    fn has_peer(&self, peer: Ipv6Addr) -> bool {
        let is_in = |prefix: &Prefix| prefix.contains(peer);
        self.peers.peek(|peers| Some(peers.iter().any(is_in))) == Some(true)
    }
}
