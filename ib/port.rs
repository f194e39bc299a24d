// SPDX-License-Identifier: GPL-2.0

//! A device's port, with the GID that a link would use on it.

use crate::{
    clc,
    sys::{
        self,
        errno::ENETUNREACH,
        ib::{Device, Roce, Source},
        net::Interface,
    },
    wire::{Gid, Mac, Version},
};
use core::net::Ipv6Addr;
use kernel::{
    error::{code::EAGAIN, Result},
    sync::Arc,
    time::{delay::fsleep, Delta},
};

/// How long a router may take to give its address.
const ARP_MS: u32 = 500;

/// Over IP, only addresses of one kind reach each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AddressKind {
    Ipv4,
    LinkLocal,
    Ipv6,
}

impl AddressKind {
    pub fn of(address: impl Into<Ipv6Addr>) -> Self {
        match address.into() {
            address if address.to_ipv4_mapped().is_some() => Self::Ipv4,
            address if address.is_unicast_link_local() => Self::LinkLocal,
            _ => Self::Ipv6,
        }
    }
}

#[derive(Clone)]
pub struct Port {
    pub device: Arc<Device>,
    pub source: Source,
}

impl Port {
    /// The kinds of GID that `version` can use for such an address, the best first.
    pub fn encapsulations(version: Version, address: AddressKind) -> &'static [Roce] {
        match (version, address) {
            // Soft-RoCE has no RoCEv1 GIDs.
            (Version::V1, _) => &[Roce::V1, Roce::V2],
            (Version::V2, AddressKind::Ipv4) => &[Roce::V2],
            (Version::V2, _) => &[],
        }
    }

    pub fn can_speak(device: &Device, version: Version) -> bool {
        // Version 2's longest messages are received in two segments.
        device.limits.receive_segments >= if version == Version::V2 { 2 } else { 1 }
    }

    pub fn name(&self) -> clc::Port {
        clc::Port {
            gid: self.source.gid,
            mac: self.source.mac,
        }
    }

    /// Whether the two are one socket on one adapter, whatever their addresses.
    pub fn shares_hardware(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.device, &other.device) && self.source.port == other.source.port
    }

    /// `None` once the port is down, or has lost its address or its device.
    pub fn interface(&self) -> Option<Interface> {
        self.device.interface_of(&self.source)
    }

    pub fn can_reach(&self, peer: &Gid) -> bool {
        let is_ipv4 = |gid: &Gid| AddressKind::of(*gid) == AddressKind::Ipv4;
        self.source.roce == Roce::V1 || is_ipv4(peer) == is_ipv4(&self.source.gid)
    }

    /// The router on the way to `peer`, or `None` if it is a neighbour. Sleeps.
    pub fn gateway(&self, peer: &Gid) -> Result<Option<Mac>> {
        let ipv4 = |gid: &Gid| Ipv6Addr::from(*gid).to_ipv4_mapped().ok_or(ENETUNREACH);
        let interface = self.interface().ok_or(ENETUNREACH)?;
        let (from, to) = (ipv4(&self.source.gid)?, ipv4(peer)?);
        let deadline = sys::now().after(ARP_MS);
        loop {
            match interface.gateway(from, to) {
                Err(EAGAIN) if sys::now() < deadline => fsleep(Delta::from_millis(2)),
                found => return found,
            }
        }
    }
}
