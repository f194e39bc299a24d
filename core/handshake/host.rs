// SPDX-License-Identifier: GPL-2.0

//! This host as one connection sees it: the devices, subnets and EIDs that it may use.

use crate::{
    clc::{self, Eids, IsmId, Options, Prefix, Subnets},
    core::{PnetId, Registry, Settings},
    sys::net::{Interface, Sock},
    wire::{Gid, List, Version},
};
use core::cell::OnceCell;

pub struct Host<'a> {
    pub registry: &'a Registry,
    pub sock: &'a Sock,
    pub eids: Eids,
    settings: Settings,
    /// Looked up only if a device needs it.
    interface: OnceCell<Option<Interface>>,
}

impl<'a> Host<'a> {
    pub fn new(registry: &'a Registry, sock: &'a Sock) -> Self {
        Self {
            registry,
            sock,
            eids: registry.eids(),
            settings: Settings::of(sock),
            interface: OnceCell::new(),
        }
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    pub fn pnet_id(&self) -> Option<PnetId> {
        self.registry.pnet.of_interface(self.interface()?)
    }

    pub fn interface(&self) -> Option<&Interface> {
        self.interface
            .get_or_init(|| Interface::of(self.sock))
            .as_ref()
    }

    /// The interface's prefixes. Link-local ones match everywhere, so only such a connection has them.
    fn prefixes(&self, ipv6: bool) -> impl Iterator<Item = Prefix> + '_ {
        let link_local = self.sock.local_address().is_unicast_link_local();
        let mut addresses = self.interface().map(|interface| interface.addresses(ipv6));
        // A chain of adapters would give symbols that are too long for objtool.
        core::iter::from_fn(move || loop {
            let (address, len) = addresses.as_mut()?.next()?;
            if address.is_unicast_link_local() == link_local {
                return Some(Prefix::of(address, len));
            }
        })
    }

    /// What a version 1 Proposal says of where we are.
    pub fn subnets(&self) -> Option<Subnets> {
        let address = self.sock.local_address();
        let ipv6 = address.to_ipv4_mapped().is_none();
        let own = self
            .prefixes(ipv6)
            .find(|prefix| prefix.contains(address))?;
        if !ipv6 {
            return Some(Subnets::V4(own));
        }
        let mut list = List::default();
        for prefix in core::iter::once(own).chain(self.prefixes(true)) {
            if !list.contains(&prefix) && !list.push(prefix) {
                break;
            }
        }
        Some(Subnets::V6(list))
    }
}

impl clc::Host for Host<'_> {
    fn eids(&self) -> &Eids {
        &self.eids
    }

    fn options(&self) -> Options {
        let mut devices = self.registry.rdma.devices.iter();
        match devices.any(|device| device.may_need_sync()) {
            true => self.settings.options().without(Options::BUNDLES),
            false => self.settings.options(),
        }
    }

    fn in_subnets(&self, subnets: &Subnets) -> bool {
        self.prefixes(matches!(subnets, Subnets::V6(_)))
            .any(|prefix| subnets.includes(prefix))
    }

    fn ism_device_reaching(&self, peer: &IsmId, version: Version) -> Option<IsmId> {
        self.ism_device_for(peer, version)
    }

    fn has_rdma_port(&self, version: Version, peer: &Gid) -> bool {
        self.port(version).is_some_and(|port| port.can_reach(peer))
    }
}
