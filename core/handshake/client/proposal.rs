// SPDX-License-Identifier: GPL-2.0

//! The client's Proposal, which combines what each transport has to offer.

use super::Stage;
use crate::{
    clc::{self, Offer, Proposal, Reason, RoceSet},
    core::handshake::{host::Host, smcd, Common, Stop},
    ib::Port,
    sys::net::Sock,
    wire::Version,
};

/// The resources that keep a Proposal's offers valid until the server has answered. Dropping them
/// sleeps.
pub struct Reservations {
    _ism_v1: Option<smcd::V1Offer>,
}

impl Stage {
    /// Builds the Proposal, and enters [`Stage::Proposed`]. A Proposal is large, so it is stored
    /// here instead of being returned.
    #[inline(never)]
    pub(super) fn prepare_proposal(&mut self, common: &Common, sock: &Sock) -> Result<(), Stop> {
        let host = Host::new(&common.registry, sock);
        let ism_v1 = host.ism_v1_offer();
        let ism_v2 = host.ism_v2_offer(ism_v1.as_ref());
        let [rdma_v1, rdma_v2] = [Version::V1, Version::V2].map(|version| host.port(version));
        let has_roce = |roce| rdma_v1.as_ref().and_then(|it| it.with_roce(roce)).is_some();
        let subnets = if rdma_v1.is_some() || ism_v1.is_some() {
            host.subnets()
        } else {
            None
        };
        let peer_id = match rdma_v2.as_ref().or(rdma_v1.as_ref()) {
            Some(port) => host.proposal_peer_id(port)?,
            None => common.registry.peer_id,
        };
        let offer = Offer {
            peer_id,
            eids: &host.eids,
            subnets,
            rdma_v1: rdma_v1.as_ref().map(Port::name),
            roce: RoceSet::of(has_roce),
            rdma_v2: rdma_v2.as_ref().map(Port::name),
            ism_v1: ism_v1.as_ref().map(|offer| offer.id),
            ism: &ism_v2,
            options: clc::Host::options(&host),
        };
        let why_no_offer = || host.why_no_port().unwrap_or(Reason::NO_DEVICE);
        let mut proposal = Proposal::new(&offer).ok_or_else(why_no_offer)?;
        host.limit_proposal(&mut proposal);
        *self = Self::Proposed(proposal, Reservations { _ism_v1: ism_v1 });
        Ok(())
    }
}
