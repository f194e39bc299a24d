// SPDX-License-Identifier: GPL-2.0

//! A device's port, with the GID that a link would use on it.

use super::{adapter::Adapter, quirks::Quirks, Unusable};
use crate::{
    clc,
    sys::{
        self,
        errno::ENETUNREACH,
        ib::{Device, Source},
        net::Interface,
    },
    wire::{Gid, Mac, Roce, Version},
};
use core::net::Ipv6Addr;
use kernel::{
    error::{code::EAGAIN, Result},
    page::PAGE_SIZE,
    sync::Arc,
    time::{delay::fsleep, Delta},
};

/// How long it may take to resolve a router's MAC address.
const ARP_MS: u32 = 500;

/// The kind of an IP address or a GID. Over IP, only addresses of one kind reach each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AddressKind {
    Ipv4,
    LinkLocal,
    Ipv6,
}

impl AddressKind {
    /// Classifies an address, in which IPv4 is mapped to IPv6.
    pub fn of(address: impl Into<Ipv6Addr>) -> Self {
        match address.into() {
            address if address.to_ipv4_mapped().is_some() => Self::Ipv4,
            address if address.is_unicast_link_local() => Self::LinkLocal,
            _ => Self::Ipv6,
        }
    }
}

impl Device {
    pub(super) fn adapter(&self) -> Adapter<'_> {
        Adapter {
            limits: &self.limits,
            quirks: Quirks::of(self.driver),
            host_page: PAGE_SIZE as u32,
        }
    }

    /// Returns why the device can't carry links, if it can't.
    pub fn why_unusable(&self) -> Option<Unusable> {
        self.adapter().why_unusable()
    }
}

/// A port of an RDMA device, with one of its GIDs.
#[derive(Clone)]
pub struct Port {
    pub device: Arc<Device>,
    pub source: Source,
}

impl Port {
    /// Returns the kinds of GID that `version` can use for such an address, the best first.
    pub fn encapsulations(version: Version, address: AddressKind) -> &'static [Roce] {
        match (version, address) {
            // Many devices have no RoCEv1 GIDs. Their GID tables show that, so it is no quirk.
            (Version::V1, _) => &[Roce::V1, Roce::V2],
            (Version::V2, AddressKind::Ipv4) => &[Roce::V2],
            (Version::V2, _) => &[],
        }
    }

    /// Returns the port with the same GID in the encapsulation `roce`, if it has that.
    pub fn with_roce(&self, roce: Roce) -> Option<Self> {
        if self.source.roce == roce {
            return Some(self.clone());
        }
        let source = self
            .device
            .find_source(&self.interface()?, self.source.gid, roce)?;
        let device = self.device.clone();
        (source.port == self.source.port).then_some(Self { device, source })
    }

    /// Returns how many groups one peer's connections may be spread over, given that `setting`.
    pub fn queue_pairs(&self, setting: u32) -> u32 {
        self.device.adapter().queue_pairs(setting)
    }

    /// Returns the port as CLC and LLC messages name it.
    pub fn name(&self) -> clc::Port {
        clc::Port {
            gid: self.source.gid,
            mac: self.source.mac,
        }
    }

    /// Returns whether the two are the same physical port, whatever their GIDs.
    pub fn shares_hardware(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.device, &other.device) && self.source.port == other.source.port
    }

    /// Returns whether the port's own interface may be a tunnel instead of a network card.
    pub fn may_be_on_tunnel(&self) -> bool {
        Quirks::of(self.device.driver).may_be_on_tunnel
    }

    /// Returns the interface that has the GID, or `None` once the port is down or has lost the GID
    /// or its device.
    pub fn interface(&self) -> Option<Interface> {
        self.device.interface_of(&self.source)
    }

    /// Returns whether the port sends where `interface`, which has its GID, would. The RDMA core
    /// also gives a port the addresses of tunnels above it, which an adapter would bypass.
    pub fn is_exit_of(&self, interface: &Interface) -> bool {
        let own = self.device.own_interface(self.source.port);
        own.is_some_and(|own| interface.leads_only_to(&|it| *it == own || it.is_bonded_with(&own)))
    }

    /// Returns whether the port can address `peer`. RoCEv2 needs both GIDs to be of one IP version.
    pub fn can_reach(&self, peer: &Gid) -> bool {
        let is_ipv4 = |gid: &Gid| AddressKind::of(*gid) == AddressKind::Ipv4;
        self.source.roce == Roce::V1 || is_ipv4(peer) == is_ipv4(&self.source.gid)
    }

    /// Returns the MAC address of the router on the way to `peer`, or `None` if `peer` is a
    /// neighbour. This sleeps.
    pub fn gateway(&self, peer: &Gid) -> Result<Option<Mac>> {
        sys::might_sleep();
        let interface = self.interface().filter(|_| self.can_reach(peer));
        let interface = interface.ok_or(ENETUNREACH)?;
        let (from, to) = (self.source.gid.into(), (*peer).into());
        let deadline = sys::now().after(ARP_MS);
        loop {
            match interface.gateway(from, to) {
                Err(EAGAIN) if sys::now() < deadline => fsleep(Delta::from_millis(2)),
                found => return found,
            }
        }
    }
}
