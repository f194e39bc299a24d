// SPDX-License-Identifier: GPL-2.0

//! Link groups, as one entry for each link. An SMC-D group counts as one link.

use super::{attributes::Attributes, family::Family, role, Transport};
use crate::{abi::*, error::Result};

/// The values of [`Link::state`].
pub const STATES: [&str; 3] = ["active", "activating", "inactive"];
/// The values of [`Group::redundancy`]. Each one's index is its value in net/smc's
/// `enum smc_lgr_type`, which is in no public header.
pub const REDUNDANCIES: [&str; 5] = [
    "none",
    "single",
    "symmetric",
    "asymmetric-peer",
    "asymmetric-local",
];

/// The attribute numbers of what both kinds of group have.
struct GroupAttributes {
    id: u32,
    pnet_id: u32,
    v2_common: u32,
}

const RDMA_GROUP: GroupAttributes = GroupAttributes {
    id: SMC_NLA_LGR_R_ID,
    pnet_id: SMC_NLA_LGR_R_PNETID,
    v2_common: SMC_NLA_LGR_R_V2_COMMON,
};

const ISM_GROUP: GroupAttributes = GroupAttributes {
    id: SMC_NLA_LGR_D_ID,
    pnet_id: SMC_NLA_LGR_D_PNETID,
    v2_common: SMC_NLA_LGR_D_V2_COMMON,
};

#[derive(Clone)]
pub struct Group {
    pub id: String,
    pub transport: Transport,
    pub version: u64,
    pub role: Option<&'static str>,
    pub redundancy: Option<&'static str>,
    pub pnet_id: Option<String>,
    pub eid: Option<String>,
    pub peer_host: Option<String>,
    pub extensions: Option<u64>,
}

pub struct Link {
    pub group: Group,
    pub id: Option<u64>,
    pub state: &'static str,
    pub device: Option<String>,
    pub port: Option<u64>,
    pub gid: Option<String>,
    pub peer_gid: Option<String>,
    pub connections: u64,
}

pub fn list() -> Result<Vec<Link>> {
    let family = Family::general()?;
    let replies = family.list("SMC-D link groups", SMC_NETLINK_GET_LGR_SMCD, &[])?;
    let groups = replies
        .iter()
        .filter_map(|reply| reply.nest(SMC_GEN_LGR_SMCD));
    let mut links: Vec<_> = groups.map(|group| ism_link(&group)).collect();

    // Each group is followed by its links.
    let mut latest = None;
    for reply in family.list("SMC-R links", SMC_NETLINK_GET_LINK_SMCR, &[])? {
        if let Some(group) = reply.nest(SMC_GEN_LGR_SMCR) {
            latest = Some(rdma_group(&group));
        }
        if let (Some(group), Some(link)) = (&latest, reply.nest(SMC_GEN_LINK_SMCR)) {
            links.push(rdma_link(group.clone(), &link));
        }
    }
    Ok(links)
}

/// Reads what both kinds of group have.
fn group(transport: Transport, group: &Attributes, kinds: GroupAttributes) -> Group {
    let v2 = group.nest(kinds.v2_common).unwrap_or_default();
    Group {
        id: format!("{:08x}", group.count(kinds.id)),
        transport,
        version: v2.number(SMC_NLA_LGR_V2_VER).unwrap_or(1),
        role: None,
        redundancy: None,
        pnet_id: group.text(kinds.pnet_id),
        eid: v2.text(SMC_NLA_LGR_V2_NEG_EID),
        peer_host: v2.text(SMC_NLA_LGR_V2_PEER_HOST),
        extensions: group.number(SMC_RS_NLA_LGR_ECE),
    }
}

fn rdma_group(attributes: &Attributes) -> Group {
    let kind = usize::try_from(attributes.count(SMC_NLA_LGR_R_TYPE)).unwrap_or(0);
    let redundancy = REDUNDANCIES.get(kind).copied().unwrap_or("none");
    Group {
        role: Some(role(attributes.count(SMC_NLA_LGR_R_ROLE) != 0)),
        redundancy: Some(redundancy),
        ..group(Transport::SmcR, attributes, RDMA_GROUP)
    }
}

fn rdma_link(group: Group, link: &Attributes) -> Link {
    // The kernel writes every digit of a GID, and this shortens it as an IPv6 address.
    let gid = |kind| {
        Some(
            link.text(kind)?
                .parse::<std::net::Ipv6Addr>()
                .ok()?
                .to_string(),
        )
    };
    Link {
        group,
        id: link.number(SMC_NLA_LINK_ID),
        // These are the values of net/smc's `enum smc_link_state`, which is in no public header.
        state: match link.count(SMC_NLA_LINK_STATE) {
            3 => "active",
            2 => "activating",
            _ => "inactive",
        },
        device: link.text(SMC_NLA_LINK_IB_DEV),
        port: link.number(SMC_NLA_LINK_IB_PORT),
        gid: gid(SMC_NLA_LINK_GID),
        peer_gid: gid(SMC_NLA_LINK_PEER_GID),
        connections: link.count(SMC_NLA_LINK_CONN_CNT),
    }
}

fn ism_link(attributes: &Attributes) -> Link {
    let gid = |start, extension| {
        let rest = attributes.number(extension).filter(|&rest| rest != 0);
        let rest = rest.map(|rest| format!("{rest:016x}")).unwrap_or_default();
        Some(format!("{:016x}{rest}", attributes.number(start)?))
    };
    Link {
        group: group(Transport::SmcD, attributes, ISM_GROUP),
        id: None,
        state: "active",
        device: None,
        port: None,
        gid: gid(SMC_NLA_LGR_D_GID, SMC_NLA_LGR_D_EXT_GID),
        peer_gid: gid(SMC_NLA_LGR_D_PEER_GID, SMC_NLA_LGR_D_PEER_EXT_GID),
        connections: attributes.count(SMC_NLA_LGR_D_CONNS_NUM),
    }
}
