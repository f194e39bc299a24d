// SPDX-License-Identifier: GPL-2.0

//! Checks that an Accept keeps to the Proposal, and a Confirm to the Accept.

use super::{
    params::MIN_CONNECTIONS, proposal::extension::V2Offer, AcceptConfirm, Buffer, IsmId, Proposal,
    Reason,
};
use crate::wire::Version;

impl Proposal {
    /// Returns the proposed ISM device that `accept` picked, if there is one.
    pub fn ism_device_for(&self, accept: &AcceptConfirm) -> Option<IsmId> {
        let Buffer::Ism(buffer) = &accept.buffer else {
            return None;
        };
        match accept.params.version {
            Version::V1 => self.v1_ism_device(),
            Version::V2 => self
                .v2_ism_devices()
                .find(|ours| ours.fabric == buffer.device.fabric),
        }
        .copied()
    }
}

/// Checks, on the client, that the server chose something that was proposed and is usable.
pub fn check_accept(proposal: &Proposal, accept: &AcceptConfirm) -> Result<(), Reason> {
    let offered = proposal.types(accept.params.version);
    match accept.buffer {
        Buffer::Rdma(_) => require(offered.rdma, Reason::TYPE_MISMATCH)?,
        Buffer::Ism(_) => {
            require(offered.ism, Reason::TYPE_MISMATCH)?;
            let device = proposal.ism_device_for(accept);
            require(device.is_some(), Reason::NO_ISM_V2_DEVICE)?;
        }
    }
    if let (Version::V2, Some(v2)) = (accept.params.version, &proposal.v2) {
        check_v2_params(v2, accept)?;
    }
    check_buffer(&accept.buffer)
}

fn check_v2_params(
    v2: &V2Offer,
    AcceptConfirm { params, buffer }: &AcceptConfirm,
) -> Result<(), Reason> {
    let (rdma, system_eid) = match buffer {
        Buffer::Rdma(_) => (v2.rdma, None),
        Buffer::Ism(_) => (None, v2.ism.as_ref().and_then(|ism| ism.system_eid)),
    };
    let eid_was_offered = v2.user_eids.contains(&params.eid) || system_eid == Some(params.eid);
    require(eid_was_offered, Reason::NO_COMMON_EID)?;
    require(params.release <= v2.release, Reason::RELEASE)?;
    if let Some(offer) = rdma.filter(|_| params.first_contact && params.release > 0) {
        let connections = MIN_CONNECTIONS..=offer.max_connections;
        require(
            connections.contains(&params.max_connections),
            Reason::MAX_CONNECTIONS,
        )?;
        let links = 1..=offer.max_links;
        require(links.contains(&params.max_links), Reason::MAX_LINKS)?;
    }
    Ok(())
}

/// Checks, on the server, that the Confirm repeats the Accept's parameters and has a usable buffer.
pub fn check_confirm(accept: &AcceptConfirm, confirm: &AcceptConfirm) -> Result<(), Reason> {
    let (ours, theirs) = (&accept.params, &confirm.params);
    require(ours.version == theirs.version, Reason::VERSION_MISMATCH)?;
    let v2 = ours.version == Version::V2;
    let rdma = match (&accept.buffer, &confirm.buffer) {
        (Buffer::Rdma(_), Buffer::Rdma(_)) => true,
        (Buffer::Ism(local), Buffer::Ism(peer)) => {
            let same_fabric = local.device.fabric == peer.device.fabric;
            require(!v2 || same_fabric, Reason::NO_ISM_V2_DEVICE)?;
            false
        }
        _ => return Err(Reason::TYPE_MISMATCH),
    };
    // RFC 7609 has no first-contact flag in the Confirm.
    if v2 {
        let same_contact = ours.first_contact == theirs.first_contact;
        require(same_contact, Reason::OUT_OF_SYNC)?;
        require(ours.eid == theirs.eid, Reason::NO_COMMON_EID)?;
    }
    if ours.has_extension() {
        require(ours.release == theirs.release, Reason::RELEASE)?;
        if rdma && ours.release > 0 {
            let same_connections = ours.max_connections == theirs.max_connections;
            require(same_connections, Reason::MAX_CONNECTIONS)?;
            require(ours.max_links == theirs.max_links, Reason::MAX_LINKS)?;
        }
    }
    check_buffer(&confirm.buffer)
}

fn check_buffer(buffer: &Buffer) -> Result<(), Reason> {
    match buffer {
        Buffer::Rdma(buffer) => {
            require((1..=5).contains(&buffer.mtu), Reason::LINK_NOT_READY)?;
            require(buffer.element_address().is_some(), Reason::BAD_TOKEN)
        }
        Buffer::Ism(buffer) => {
            // A device takes offsets of 32 bits.
            let elements = u32::from(buffer.element).saturating_add(1);
            let end = buffer.size.bytes().checked_mul(elements);
            require(end.is_some(), Reason::BAD_TOKEN)
        }
    }
}

fn require(condition: bool, otherwise: Reason) -> Result<(), Reason> {
    if condition {
        Ok(())
    } else {
        Err(otherwise)
    }
}
