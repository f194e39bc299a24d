// SPDX-License-Identifier: GPL-2.0

//! Builds a client's Proposal from the devices that it has (RFC 7609, section 3.5.1.2).

use super::{
    params::{FEATURES, MAX_CONNECTIONS, MAX_LINKS, RELEASE},
    proposal::{
        extension::{IsmOffer, RdmaOffer, V2Offer},
        V1Offer,
    },
    Eids, IsmId, Options, Port, Proposal, RoceSet, Subnets,
};
use crate::wire::{PeerId, Version};

/// The devices and identifiers that a client can propose for one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer<'a> {
    /// This host's peer ID.
    pub peer_id: PeerId,
    /// This host's EIDs.
    pub eids: &'a Eids,
    /// The networks of the connection's interface. Version 1 needs them.
    pub subnets: Option<Subnets>,
    /// A port for SMC-R version 1.
    pub rdma_v1: Option<Port>,
    /// The encapsulations that `rdma_v1` has.
    pub roce: RoceSet,
    /// A port for SMC-R version 2, which also needs a user EID.
    pub rdma_v2: Option<Port>,
    /// A device for SMC-D version 1. If it has a fabric, it is version 2's first choice too.
    pub ism_v1: Option<IsmId>,
    /// The devices for SMC-D version 2, the best first.
    pub ism: &'a [IsmId],
    /// The extensions that may be offered.
    pub options: Options,
}

impl Proposal {
    /// Proposes all that `offer` allows, or returns `None` if it allows nothing.
    pub fn new(offer: &Offer<'_>) -> Option<Proposal> {
        let (v1, v2) = (offer.v1(), offer.v2());
        let header_version = match (&v1, &v2) {
            (_, Some(_)) => Version::V2,
            (Some(_), None) => Version::V1,
            (None, None) => return None,
        };
        // There is room for one MAC, and version 1 has no other way to learn it.
        let v1_port = offer.rdma_v1.filter(|_| v1.is_some());
        Some(Proposal {
            header_version,
            is_short: false,
            peer_id: offer.peer_id,
            mac: v1_port.or(offer.rdma_v2).unwrap_or_default().mac,
            options: v2.map_or(Options::NONE, |_| offer.options.and(Options::KNOWN)),
            roce: v1_port.map_or(RoceSet::default(), |_| offer.roce),
            v1,
            v2,
        })
    }
}

impl Offer<'_> {
    fn v1(&self) -> Option<V1Offer> {
        let subnets = self.subnets.filter(|subnets| !subnets.is_empty())?;
        let rdma = self.rdma_v1.map(|port| port.gid);
        // Version 1 has no room for an emulated device's whole GID.
        let ism = self.ism_v1.filter(|id| !id.is_emulated());
        (rdma.is_some() || ism.is_some()).then_some(V1Offer { subnets, rdma, ism })
    }

    fn v2(&self) -> Option<V2Offer> {
        let port = self.rdma_v2.filter(|_| !self.eids.user.is_empty());
        let rdma = port.map(|port| RdmaOffer {
            gid: port.gid,
            max_connections: MAX_CONNECTIONS,
            max_links: MAX_LINKS,
        });
        let ism = (!self.ism.is_empty()).then(|| {
            let mut offer = IsmOffer {
                system_eid: self.eids.system,
                ..IsmOffer::default()
            };
            self.ism.iter().for_each(|device| offer.add(device));
            offer
        });
        (rdma.is_some() || ism.is_some()).then_some(V2Offer {
            release: RELEASE,
            features: FEATURES,
            user_eids: self.eids.user,
            rdma,
            ism,
        })
    }
}
