// SPDX-License-Identifier: GPL-2.0

//! The server's choice among a Proposal's offers (RFC 7609, section 3.5.1.2).

use super::{
    params::{FEATURES, MAX_LINKS, MIN_CONNECTIONS, RELEASE},
    proposal::{
        extension::{IsmOffer, RdmaOffer, V2Offer},
        V1Offer,
    },
    Eid, Eids, GroupParams, IsmId, Options, Port, Proposal, Reason, Subnets,
};
use crate::wire::{Gid, List, PeerId, Roce, Version};

/// What [`choose`] needs to know about the server, as seen from one TCP connection.
pub trait Host {
    /// Returns this host's EIDs.
    fn eids(&self) -> &Eids;
    /// Returns the extensions that may be accepted.
    fn options(&self) -> Options;
    /// Whether the connection's interface is in one of the client's networks.
    fn in_subnets(&self, subnets: &Subnets) -> bool;
    /// Returns a local device that reaches `peer`. In version 1 the peer's fabric may be 0.
    fn ism_device_reaching(&self, peer: &IsmId, version: Version) -> Option<IsmId>;
    /// Whether a local RoCE port can reach `peer` in `version`.
    fn has_rdma_port(&self, version: Version, peer: &Gid) -> bool;
    /// Returns why this connection may not use the host's RoCE ports, if it may not.
    fn rdma_denied_reason(&self) -> Option<Reason> {
        None
    }
}

/// A transport and a version that could carry the connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    /// The Accept's parameters. The caller sets `first_contact`, `direct` and `host_name`.
    pub params: GroupParams,
    /// The devices at the two ends.
    pub path: Path,
}

/// The devices that a connection would use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// The connection would use SMC-D.
    Ism {
        /// Our device.
        local: IsmId,
        /// The client's device.
        peer: IsmId,
    },
    /// The connection would use SMC-R.
    Rdma {
        /// The client's peer ID. Version 2 may leave it zero until the Confirm.
        peer_id: PeerId,
        /// The client's port. Version 2 may leave its MAC zero until the Confirm.
        peer: Port,
        /// The encapsulations that the link may use, the best first.
        encapsulations: &'static [Roce],
    },
}

impl Default for Path {
    fn default() -> Self {
        Path::Ism {
            local: IsmId::default(),
            peer: IsmId::default(),
        }
    }
}

/// Returns the usable offers, or the reason why there is none.
///
/// SMC-D comes before SMC-R, and version 2 before version 1.
#[inline(never)] // Its frame must not be on the stack during the other steps.
pub fn choose(proposal: &Proposal, host: &impl Host) -> Result<List<Choice, 4>, Reason> {
    let mut choices = List::default();
    let mut consider =
        |outcome: Option<Result<Choice, Reason>>| outcome?.map(|choice| choices.push(choice)).err();
    let (v1, v2) = (proposal.v1.as_ref(), proposal.v2.as_ref());

    let ism_v2 = consider(v2.and_then(|v2| Some(ism_v2(proposal, v2, v2.ism.as_ref()?, host))));
    let ism_v1 = consider(v1.and_then(|v1| Some(ism_v1(v1, v1.ism?, host))));
    let rdma_v2 = consider(v2.and_then(|v2| Some(rdma_v2(proposal, v2, v2.rdma?, host))));
    let rdma_v1 = consider(v1.and_then(|v1| Some(rdma_v1(proposal, v1, v1.rdma?, host))));

    if choices.is_empty() {
        // Every host offers its loopback device to every other, so SMC-D's failure is the least
        // informative.
        let reason = host
            .rdma_denied_reason()
            .or(rdma_v2)
            .or(rdma_v1)
            .or(ism_v2)
            .or(ism_v1);
        return Err(reason.unwrap_or(Reason::PEER_NOT_SMC));
    }
    Ok(choices)
}

fn ism_v2(
    proposal: &Proposal,
    v2: &V2Offer,
    offer: &IsmOffer,
    host: &impl Host,
) -> Result<Choice, Reason> {
    let path = proposal
        .v2_ism_devices()
        .find_map(|&peer| ism_path(peer, Version::V2, host))
        .ok_or(Reason::NO_ISM_V2_DEVICE)?;
    let eid = match offer.system_eid {
        Some(eid) if Some(eid) == host.eids().system => eid,
        _ => common_user_eid(v2, host)?,
    };
    let params = v2_params(v2, eid, common_options(proposal, host, Options::FOR_ISM));
    Ok(Choice { params, path })
}

fn ism_v1(v1: &V1Offer, peer: IsmId, host: &impl Host) -> Result<Choice, Reason> {
    let params = v1_params(v1, host)?;
    let path = ism_path(peer, Version::V1, host).ok_or(Reason::NO_ISM_DEVICE)?;
    Ok(Choice { params, path })
}

fn rdma_v2(
    proposal: &Proposal,
    v2: &V2Offer,
    offer: RdmaOffer,
    host: &impl Host,
) -> Result<Choice, Reason> {
    let path = rdma_path(proposal, offer.gid, Version::V2, host)?;
    let options = common_options(proposal, host, Options::FOR_RDMA);
    let mut params = v2_params(v2, common_user_eid(v2, host)?, options);
    if params.release > 0 {
        if offer.max_connections < MIN_CONNECTIONS {
            return Err(Reason::MAX_CONNECTIONS);
        }
        if offer.max_links == 0 {
            return Err(Reason::MAX_LINKS);
        }
        params.max_connections = offer.max_connections;
        params.max_links = offer.max_links.min(MAX_LINKS);
    }
    Ok(Choice { params, path })
}

fn rdma_v1(
    proposal: &Proposal,
    v1: &V1Offer,
    gid: Gid,
    host: &impl Host,
) -> Result<Choice, Reason> {
    let params = v1_params(v1, host)?;
    let path = rdma_path(proposal, gid, Version::V1, host)?;
    Ok(Choice { params, path })
}

fn ism_path(peer: IsmId, version: Version, host: &impl Host) -> Option<Path> {
    let local = host.ism_device_reaching(&peer, version)?;
    Some(Path::Ism { local, peer })
}

fn rdma_path(
    proposal: &Proposal,
    gid: Gid,
    version: Version,
    host: &impl Host,
) -> Result<Path, Reason> {
    if !host.has_rdma_port(version, &gid) {
        return Err(Reason::NO_RDMA_DEVICE);
    }
    let mac = proposal.mac;
    Ok(Path::Rdma {
        peer_id: proposal.peer_id,
        peer: Port { gid, mac },
        encapsulations: proposal.encapsulations(version),
    })
}

fn common_user_eid(v2: &V2Offer, host: &impl Host) -> Result<Eid, Reason> {
    let ours = &host.eids().user;
    let common = v2.user_eids.iter().find(|eid| ours.contains(eid));
    common.copied().ok_or(Reason::NO_COMMON_EID)
}

fn common_options(proposal: &Proposal, host: &impl Host, useful: Options) -> Options {
    proposal.options.and(host.options()).and(useful)
}

fn v1_params(v1: &V1Offer, host: &impl Host) -> Result<GroupParams, Reason> {
    host.in_subnets(&v1.subnets)
        .then(GroupParams::default)
        .ok_or(Reason::DIFFERENT_SUBNET)
}

fn v2_params(v2: &V2Offer, eid: Eid, options: Options) -> GroupParams {
    let release = v2.release.min(RELEASE);
    GroupParams {
        version: Version::V2,
        eid,
        release,
        features: if release > 0 { FEATURES } else { 0 },
        options: if release > 0 { options } else { Options::NONE },
        ..GroupParams::default()
    }
}
