// SPDX-License-Identifier: GPL-2.0

//! The client's handshake: propose, check the server's choice, confirm.

use super::{
    host::Host, over_ism, over_local, over_rdma, Common, Endpoint, Step, Stop, LATE, MALFORMED,
    PREPARE_MS,
};
use crate::{
    clc::{self, Buffer, Grant, Message, Offer, Proposal, Reason},
    core::{group::Status, Registry, Waiter},
    sys::{
        self,
        net::{Sock, TcpState},
    },
    wire::Version,
};
use kernel::sync::Arc;

#[allow(clippy::large_enum_variant)] // The whole handshake is in one box.
pub enum Stage {
    Connecting,
    Proposed(Proposal, #[allow(dead_code)] Option<over_ism::V1Offer>),
    /// Our buffer's key is on its way to the server.
    Preparing,
    /// First contact: the server confirms the link.
    Confirmed,
}

impl Stage {
    pub fn step(
        &mut self,
        common: &mut Common,
        sock: &Sock,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Step, Stop> {
        *self = match self {
            Self::Connecting if sock.is(TcpState::SynSent) || sock.is(TcpState::SynReceived) => {
                return Ok(Step::Wait)
            }
            Self::Connecting => {
                check_peer(sock)?;
                match over_local::join_child(&common.registry, sock) {
                    Some(connection) => return Ok(Step::Joined(connection)),
                    None => propose(common, sock)?,
                }
            }
            Self::Proposed(proposal, _) => {
                let accept = match common.expect_message(sock)? {
                    Some(Message::Accept(accept)) => accept,
                    Some(_) => return Err(MALFORMED),
                    None => return Ok(Step::Wait),
                };
                common.version = accept.terms.version;
                clc::check_accept(proposal, &accept)?;
                let endpoint = follow(&common.registry, sock, proposal, &accept)?;
                common.endpoint.insert(endpoint).meet(&accept)?;
                common.allow(PREPARE_MS);
                Self::Preparing
            }
            Self::Preparing => {
                if !common.grant(sock, waiter, Grant::encode_confirm)? {
                    return Ok(Step::Wait);
                }
                if !common.endpoint()?.founds_link() {
                    return Ok(Step::Connected);
                }
                Self::Confirmed
            }
            Self::Confirmed => {
                common.expect_silence(sock)?;
                // Even if the link has failed, it is the server's turn to decline.
                return match common.endpoint()?.link_status(waiter) {
                    Status::Up => Ok(Step::Connected),
                    _ => common.wait_or(LATE),
                };
            }
        };
        Ok(Step::Again)
    }
}

fn check_peer(sock: &Sock) -> Result<(), Stop> {
    if sock.is(TcpState::Closed) {
        return Err(Stop::Silent(Reason::TCP_CLOSED));
    }
    // A socket that has connected to itself has no server to answer it.
    if !sock.client_agreed_on_smc() || sock.is_own_peer() {
        return Err(Stop::Silent(Reason::PEER_NOT_SMC));
    }
    if sock.has_ipsec() {
        return Err(Reason::IPSEC.into());
    }
    Ok(())
}

fn propose(common: &mut Common, sock: &Sock) -> Result<Stage, Stop> {
    let (proposal, ism_v1) = {
        let host = Host::new(&common.registry, sock);
        let ism_v1 = host.ism_v1_offer();
        let ism = host.ism_offer(ism_v1.as_ref());
        let [rdma_v1, rdma_v2] =
            [Version::V1, Version::V2].map(|version| host.port(version).map(|port| port.name()));
        let speaks_v1 = rdma_v1.is_some() || ism_v1.is_some();
        let subnets = speaks_v1.then(|| host.subnets()).flatten();
        let offer = Offer {
            peer_id: common.registry.peer_id,
            eids: &host.eids,
            subnets,
            rdma_v1,
            rdma_v2,
            ism_v1: ism_v1.as_ref().map(|offer| offer.id),
            ism: &ism,
            options: clc::Host::options(&host),
        };
        let mut proposal = Proposal::new(&offer).ok_or(Reason::NO_DEVICE)?;
        host.limit(&mut proposal);
        (proposal, ism_v1)
    };
    common.send(sock, |frame| proposal.encode(frame))?;
    Ok(Stage::Proposed(proposal, ism_v1))
}

/// Makes our end on the device that the server has chosen.
fn follow(
    registry: &Registry,
    sock: &Sock,
    proposal: &Proposal,
    accept: &Grant,
) -> Result<Endpoint, Reason> {
    let (host, terms) = (
        Host::new(registry, sock),
        accept.terms.confirming(sys::host_name(), proposal.options),
    );
    match &accept.buffer {
        Buffer::Ism(theirs) => {
            let local = proposal.ism_device_for(accept).ok_or(Reason::NO_DEVICE)?;
            match host.local_device(&local) {
                Some(device) => over_local::follow(&host, device, theirs, terms),
                None => over_ism::follow(&host, &local, theirs, terms, &accept.terms),
            }
        }
        Buffer::Rdma(theirs) => over_rdma::follow(&host, theirs, terms),
    }
}
