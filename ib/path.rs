// SPDX-License-Identifier: GPL-2.0

//! The path by which a connection's TCP segments leave this host. Its RoCE packets have to take the
//! same one.
//!
//! Nothing here knows the kinds of tunnel. A port may be used only if it is the interface by which
//! the segments leave unchanged, or has that interface's PNET ID.

use super::Port;
use crate::{
    clc::Reason,
    sys::{
        self,
        net::{Hop, Interface, Route, Sock},
    },
    wire::{Gid, Version},
};
use core::net::Ipv6Addr;

/// The bytes of a PNET ID.
type PnetId = [u8; 16];

/// The bits of a traffic class that ECN uses, and that the adapter sets itself.
const ECN_BITS: u8 = 3;

/// A physical network.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Network {
    Named(PnetId),
    /// Without a PNET ID, each interface counts as its own network, since two networks may use the
    /// same addresses.
    Interface(u32),
}

/// How a connection's segments leave. Connections may share links only if their paths are equal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Path {
    vrf: u32,
    network: Network,
    pub vlan: u16,
    gateway: Option<Ipv6Addr>,
    /// The peer's address is one of our own.
    is_local: bool,
    /// The index of the only interface that links may use, if a binding, a mark or a routing rule
    /// has chosen it.
    pub confined_to: Option<u32>,
    /// The traffic class of the RoCE packets, without the bits of ECN. A queue pair has only one.
    pub(super) traffic_class: u8,
}

impl Path {
    /// Finds the path of `sock`, whose route names `interface`, which may have a `pnet_id`. This
    /// fails unless the segments really leave by that interface. It sleeps.
    ///
    /// A `traffic_class` takes the place of the sock's.
    pub fn find(
        sock: &Sock,
        interface: &Interface,
        pnet_id: Option<PnetId>,
        traffic_class: Option<u8>,
    ) -> Result<Self, Reason> {
        sys::might_sleep();
        let mut path = Self {
            vrf: interface.vrf(),
            network: pnet_id.map_or(Network::Interface(interface.index()), Network::Named),
            vlan: interface.vlan(),
            gateway: None,
            is_local: sock.route() == Route::Local,
            confined_to: None,
            traffic_class: traffic_class.unwrap_or(sock.traffic_class()) & !ECN_BITS,
        };
        if path.is_local {
            return Ok(path);
        }
        let hop = match sock.filtered_route() {
            Route::Via(hop) if hop.interface == *interface => hop,
            Route::Ipsec => return Err(Reason::IPSEC),
            _ => return Err(Reason::OTHER_PATH),
        };
        // Only the administrator knows where such a filter sends frames, and says so by a PNET ID.
        let is_filtered = interface.has_egress_filter() || interface.base().has_egress_filter();
        if is_filtered && pnet_id.is_none() {
            return Err(Reason::OTHER_PATH);
        }
        path.gateway = gateway_of(&hop);
        // A PNET ID allows other interfaces, but not other routers.
        let is_confined = match pnet_id {
            Some(_) => hop.is_gateway && is_diverted(sock, &hop),
            None => is_bound(sock) || is_diverted(sock, &hop),
        };
        path.confined_to = is_confined.then(|| interface.index());
        Ok(path)
    }

    /// Checks that RoCE packets from `port` to `peer` would be handed to the neighbour that gets
    /// TCP's, which leave by `interface`. The peer's GID need not be the address that TCP uses.
    pub fn check_next_hop(
        &self,
        interface: &Interface,
        port: &Port,
        peer: &Gid,
        version: Version,
    ) -> Result<(), Reason> {
        let (from, to) = (port.source.gid.into(), Ipv6Addr::from(*peer));
        let is_same = if self.is_local {
            // Packets between two different ports of this host would cross the network.
            port.interface().is_some_and(|own| own.has_address(to))
        } else if port.source.interface != interface.index() {
            // The port shares the interface's PNET ID, and has routers of its own.
            true
        } else if version == Version::V1 {
            self.gateway.is_none_or(|gateway| gateway == to)
        } else {
            match interface.route(from, to) {
                Route::Via(hop) => self.gateway.map_or(!hop.is_gateway, |it| it == hop.address),
                _ => false,
            }
        };
        if !is_same {
            return Err(Reason::OTHER_PATH);
        }
        Ok(())
    }

    /// Returns whether an added link may connect `port` and `peer`. It is checked like the first
    /// link, as if TCP used the port's interface.
    pub(super) fn allows_link(&self, port: &Port, peer: &Gid, version: Version) -> bool {
        let allows_any_port =
            matches!(self.network, Network::Named(_)) && self.confined_to.is_none();
        let check = |own: Interface| self.check_next_hop(&own, port, peer, version).is_ok();
        (allows_any_port && !self.is_local) || port.interface().is_some_and(check)
    }
}

fn gateway_of(hop: &Hop) -> Option<Ipv6Addr> {
    hop.is_gateway.then_some(hop.address)
}

/// Returns whether `sock` is bound to an interface, and not only to a VRF.
fn is_bound(sock: &Sock) -> bool {
    Interface::bound_to(sock).is_some_and(|bound| bound.vrf() != bound.index())
}

/// Returns whether other packets between the sock's addresses would take another hop than `hop`.
fn is_diverted(sock: &Sock, hop: &Hop) -> bool {
    let bound = Interface::bound_to(sock).map_or(0, |bound| bound.index());
    match Route::between(sock.net(), bound, sock.local_address(), sock.peer_address()) {
        Route::Via(usual) => {
            usual.interface != hop.interface || gateway_of(&usual) != gateway_of(hop)
        }
        _ => true,
    }
}
