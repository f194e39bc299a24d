// SPDX-License-Identifier: GPL-2.0

//! Chooses the RDMA port for a link.
//!
//! Ports and interfaces with one PNET ID are on one physical network. Without an ID, the first link
//! uses the port that TCP's segments leave by, and an added link uses a port with an address in the
//! same subnet.

use super::{PnetId, Registry};
use crate::{
    clc::Prefix,
    ib::{AddressKind, Path, Port},
    sys::{ib::Device, net::Interface},
    wire::{Gid, Roce, Version},
};
use core::net::Ipv6Addr;
use kernel::sync::Arc;

fn usable_devices(registry: &Registry) -> impl Iterator<Item = Arc<Device>> + '_ {
    let devices = registry.rdma.devices.iter();
    devices.filter(|device| device.why_unusable().is_none())
}

/// What a port must have in common with an interface and its address.
struct Criteria {
    version: Version,
    namespace: u64,
    vrf: u32,
    vlan: u16,
    pnet_id: Option<PnetId>,
    address: Ipv6Addr,
}

impl Criteria {
    fn new(
        version: Version,
        interface: &Interface,
        pnet_id: Option<PnetId>,
        address: Ipv6Addr,
    ) -> Self {
        Self {
            version,
            namespace: interface.with_net(|net| net.cookie()),
            vrf: interface.vrf(),
            vlan: interface.vlan(),
            pnet_id,
            address,
        }
    }

    /// Returns whether `port`, whose GID belongs to `interface`, meets all criteria but the subnet.
    fn matches(&self, registry: &Registry, port: &Port, interface: &Interface) -> bool {
        AddressKind::of(port.source.gid) == AddressKind::of(self.address)
            && interface.with_net(|net| net.cookie()) == self.namespace
            && interface.vrf() == self.vrf
            && interface.vlan() == self.vlan
            && registry.pnet.of_rdma(&port.device, port.source.port) == self.pnet_id
    }

    /// Returns whether the subnet that `gid` has on `interface` contains our address.
    fn shares_subnet(&self, interface: &Interface, gid: Gid) -> bool {
        let kind = AddressKind::of(self.address);
        kind == AddressKind::LinkLocal
            || interface
                .addresses(kind != AddressKind::Ipv4)
                .any(|(address, len)| {
                    address.octets() == gid && Prefix::of(address, len).contains(self.address)
                })
    }

    /// Finds the best matching port that `allows` accepts. The `preferred` GID counts most, then
    /// the subnet, and then the encapsulation. Without a PNET ID, the subnet has to be the same.
    fn find(
        &self,
        registry: &Registry,
        allows: impl Fn(&Port) -> bool,
        preferred: Option<Gid>,
    ) -> Option<Port> {
        let kind = AddressKind::of(self.address);
        let encapsulations = Port::encapsulations(self.version, kind);
        let mut best = None;
        for device in usable_devices(registry) {
            for (source, interface) in device.sources() {
                let port = Port {
                    device: device.clone(),
                    source,
                };
                let Some(order) = encapsulations.iter().position(|&roce| roce == source.roce)
                else {
                    continue;
                };
                if !self.matches(registry, &port, &interface)
                    || !allows(&port)
                    || !port.is_exit_of(&interface)
                {
                    continue;
                }
                let in_subnet = self.shares_subnet(&interface, source.gid);
                let rank = (Some(source.gid) != preferred, !in_subnet, order);
                let is_better = best.as_ref().is_none_or(|(best, _)| rank < *best);
                if is_better && (in_subnet || self.pnet_id.is_some()) {
                    best = Some((rank, port));
                }
            }
        }
        best.map(|(_, port)| port)
    }
}

/// Finds the port for the first link of a connection from `address` whose segments leave by
/// `interface`. That is the interface's own port, or with `by_pnet_id` any that shares its PNET ID.
pub fn for_first_link(
    registry: &Registry,
    interface: &Interface,
    address: Ipv6Addr,
    version: Version,
    by_pnet_id: bool,
) -> Option<Port> {
    let pnet_id = registry.pnet.of_interface(interface);
    let own = |address| {
        let port = with_address(registry, interface, address, version)?;
        let id = registry.pnet.of_rdma(&port.device, port.source.port);
        (pnet_id.is_none() || id == pnet_id).then_some(port)
    };
    let same_pnet = |wanted: Option<Gid>| {
        let criteria = Criteria::new(version, interface, pnet_id, address);
        let allows = |port: &Port| wanted.is_none_or(|gid| port.source.gid == gid);
        if pnet_id.is_none() || !by_pnet_id {
            return None;
        }
        criteria.find(registry, allows, None)
    };
    if let Some(port) = own(address).or_else(|| same_pnet(Some(address.octets()))) {
        return Some(port);
    }
    // The address may belong to another interface, so the interface's own addresses are tried. A
    // link-local address may have no GID, and then one of any kind will do.
    let kind = AddressKind::of(address);
    for ipv6 in [false, true] {
        for (other, _) in interface.addresses(ipv6) {
            let suits = kind == AddressKind::LinkLocal || kind == AddressKind::of(other);
            if let Some(port) = suits.then(|| own(other)).flatten() {
                return Some(port);
            }
        }
    }
    same_pnet(None)
}

/// Returns whether any port has a GID for `address` on `interface`, wherever that port would send.
pub fn exists_for(registry: &Registry, interface: &Interface, address: Ipv6Addr) -> bool {
    let has = |device: &Device, roce| {
        device
            .find_source(interface, address.octets(), roce)
            .is_some()
    };
    usable_devices(registry).any(|device| has(&device, Roce::V2) || has(&device, Roce::V1))
}

/// Finds the port that has a GID for `address` on `interface`, and sends where that does.
fn with_address(
    registry: &Registry,
    interface: &Interface,
    address: Ipv6Addr,
    version: Version,
) -> Option<Port> {
    let encapsulations = Port::encapsulations(version, AddressKind::of(address));
    usable_devices(registry).find_map(|device| {
        let find = |&roce| device.find_source(interface, address.octets(), roce);
        let source = encapsulations.iter().find_map(find)?;
        Some(Port { device, source }).filter(|port| port.is_exit_of(interface))
    })
}

/// Finds another port on the network of `port`, for an added link, if `path` allows one. The port
/// with the `preferred` GID wins if it qualifies.
pub fn alternate(
    registry: &Registry,
    path: &Path,
    port: &Port,
    version: Version,
    preferred: Option<Gid>,
) -> Option<Port> {
    let pnet_id = registry.pnet.of_rdma(&port.device, port.source.port);
    let criteria = Criteria::new(version, &port.interface()?, pnet_id, port.source.gid.into());
    let own = port.device.own_interface(port.source.port)?;
    let allows = |other: &Port| {
        let (ours, theirs) = (&port.source, &other.source);
        // A tunnel's subnet says nothing about a card's, so the interfaces have to be of one type.
        let subnets_compare = || {
            if !port.may_be_on_tunnel() && !other.may_be_on_tunnel() {
                return true;
            }
            let interface = other.device.own_interface(theirs.port);
            interface.is_some_and(|it| it.is_like(&own))
        };
        !other.shares_hardware(port)
            && theirs.roce == ours.roce
            && theirs.gid != ours.gid
            && path.confined_to.is_none_or(|only| only == theirs.interface)
            && (pnet_id.is_some() || subnets_compare())
    };
    criteria.find(registry, allows, preferred)
}
