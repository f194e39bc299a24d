// SPDX-License-Identifier: GPL-2.0

//! This host as one connection sees it: the devices, subnets and EIDs that the connection may use.
//!
//! Each transport's file adds the methods that find its own devices.

use crate::{
    clc::{self, Eids, IsmId, Options, Prefix, Reason, Subnets},
    core::{PnetId, Registry, Settings},
    ib::Path,
    sys::net::{Interface, Route, Sock},
    wire::{Gid, List, Version},
};
use core::cell::OnceCell;

/// A view of the host for one step of one connection's handshake.
pub struct Host<'a> {
    pub registry: &'a Registry,
    pub sock: &'a Sock,
    pub eids: Eids,
    settings: Settings,
    /// The interface and the path are looked up only if a device needs them.
    interface: OnceCell<Option<Interface>>,
    path: OnceCell<Result<Path, Reason>>,
}

impl<'a> Host<'a> {
    pub fn new(registry: &'a Registry, sock: &'a Sock) -> Self {
        Self {
            registry,
            sock,
            eids: registry.eids(),
            settings: Settings::of(sock),
            interface: OnceCell::new(),
            path: OnceCell::new(),
        }
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// Returns the PNET ID of the network that TCP's segments are sent on.
    pub fn pnet_id(&self) -> Option<PnetId> {
        let id = self.registry.pnet.of_interface(self.interface()?);
        id.filter(|_| self.path().is_ok_and(|path| path.confined_to.is_none()))
    }

    /// Returns the interface that the connection's route names. For a local connection, that is the
    /// one with the sock's address. This sleeps.
    pub fn interface(&self) -> Option<&Interface> {
        let find = || match self.sock.route() {
            Route::Local => Interface::with_address_of(self.sock),
            Route::Via(hop) => Some(hop.interface),
            Route::Ipsec | Route::Other => None,
        };
        self.interface.get_or_init(find).as_ref()
    }

    /// Returns the path that TCP's segments take, or why no device can follow it.
    pub fn path(&self) -> Result<Path, Reason> {
        *self.path.get_or_init(|| {
            let interface = self.interface().ok_or(Reason::OTHER_PATH)?;
            let pnet_id = self.registry.pnet.of_interface(interface);
            let pnet_id = pnet_id.map(|id| *id.as_bytes());
            Path::find(self.sock, interface, pnet_id, self.settings.traffic_class)
        })
    }

    /// Returns the interface's prefixes. A link-local prefix matches on every network, so a
    /// connection gets those only if its own address is link-local, and then no others.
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

    /// Returns the subnets for a version 1 Proposal. The first is that of the connection's address.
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
        if devices.any(|device| device.may_need_sync()) {
            self.settings.options().without(Options::BUNDLES)
        } else {
            self.settings.options()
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

    fn rdma_denied_reason(&self) -> Option<Reason> {
        self.why_no_port()
    }
}
