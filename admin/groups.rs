// SPDX-License-Identifier: GPL-2.0

//! The commands that list link groups and links.

use super::format::{device_of, gid_text, halves, pnet_text, role_number, wire_id};
use crate::{
    clc::{GroupParams, IsmId},
    core::{PnetId, Registry},
    ib::{GroupInfo, LinkInfo},
    ism,
    llc::{LinkId, Symmetry},
    sys::{
        abi::*,
        genl::{Message, Replies, Request},
        invariant,
        net::Net,
        trace::{LINK_ACTIVATING, LINK_ACTIVE},
    },
    wire::Version,
};
use kernel::prelude::*;

/// Returns whether `net` may see a link group of the namespace whose cookie is `owner`. The initial
/// namespace sees every group, and any other sees only its own.
pub(super) fn may_see(net: &Net, owner: u64) -> bool {
    net.is_initial() || net.cookie() == owner
}

/// Writes the attributes that version 2 adds. `params` must have the peer's host name.
fn write_v2(message: &mut Message<'_>, attribute: u32, params: &GroupParams) -> Result {
    if params.version == Version::V1 {
        return Ok(());
    }
    message.nest(attribute, |nest| {
        nest.put(SMC_NLA_LGR_V2_VER, 2u8)?;
        nest.put(SMC_NLA_LGR_V2_REL, params.release)?;
        nest.put(SMC_NLA_LGR_V2_OS, params.system)?;
        nest.text(SMC_NLA_LGR_V2_PEER_HOST, &params.host_name)?;
        nest.text(SMC_NLA_LGR_V2_NEG_EID, params.eid.as_bytes())
    })
}

fn write_ism_group(
    message: &mut Message<'_>,
    device: &IsmId,
    pnet_id: Option<PnetId>,
    group: &ism::GroupInfo,
) -> Result {
    let [gid, extension] = halves(&device.gid);
    let [peer, peer_extension] = halves(&group.key.peer);
    message.put(SMC_NLA_LGR_D_ID, wire_id(group.id))?;
    message.put(SMC_NLA_LGR_D_GID, gid)?;
    message.put(SMC_NLA_LGR_D_EXT_GID, extension)?;
    message.put(SMC_NLA_LGR_D_PEER_GID, peer)?;
    message.put(SMC_NLA_LGR_D_PEER_EXT_GID, peer_extension)?;
    // One byte is too narrow for a VLAN ID, but programs read the attribute as that.
    message.put(SMC_NLA_LGR_D_VLAN_ID, group.key.vlan as u8)?;
    message.put(SMC_NLA_LGR_D_CONNS_NUM, group.connections)?;
    // The C module sends four bytes, whatever its header says.
    message.put(SMC_NLA_LGR_D_CHID, u32::from(device.fabric))?;
    // Send queues belong to connections, and not to their group.
    message.uint(SMC_NLA_LGR_D_SNDBUF_ALLOC, 0)?;
    message.uint(SMC_NLA_LGR_D_DMB_ALLOC, group.buffer_bytes)?;
    message.text(SMC_NLA_LGR_D_PNETID, &pnet_text(pnet_id))?;
    write_v2(message, SMC_NLA_LGR_D_V2_COMMON, &group.params)?;
    message.put(SMC_RS_NLA_LGR_ECE, u32::from(group.key.options.0))
}

/// Lists the SMC-D link groups, with the local device's first.
pub fn of_ism(request: &Request<'_>, replies: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    let mut list = |device: &IsmId, pnet_id, groups: &[ism::GroupInfo]| {
        let visible = |group: &&ism::GroupInfo| may_see(request.net(), group.key.namespace);
        groups.iter().filter(visible).try_for_each(|group| {
            let write = |nest: &mut Message<'_>| write_ism_group(nest, device, pnet_id, group);
            replies.add(|message| message.nest(SMC_GEN_LGR_SMCD, write))
        })
    };
    if let Some(device) = &registry.local {
        list(&device.id, None, &device.groups(&registry)?)?;
    }
    for device in registry.ism.devices.iter() {
        let pnet_id = registry.pnet.of_ism(&device.dibs);
        list(&device.id, pnet_id, &device.groups()?)?;
    }
    Ok(())
}

fn write_rdma_group(
    message: &mut Message<'_>,
    group: &GroupInfo,
    pnet_id: Option<PnetId>,
) -> Result {
    let kind: u8 = match group.symmetry {
        Symmetry::Single => 1,
        Symmetry::Symmetric => 2,
        Symmetry::AsymmetricPeer => 3,
        Symmetry::AsymmetricLocal => 4,
    };
    let params = &group.params;
    message.put(SMC_NLA_LGR_R_ID, group.id)?;
    message.put(SMC_NLA_LGR_R_CONNS_NUM, group.connections)?;
    message.put(SMC_NLA_LGR_R_ROLE, role_number(group.key.role))?;
    message.put(SMC_NLA_LGR_R_TYPE, kind)?;
    message.put(SMC_NLA_LGR_R_BUF_TYPE, group.buffer_type as u8)?;
    message.put(SMC_NLA_LGR_R_VLAN_ID, group.key.vlan as u8)?;
    message.put(SMC_NLA_LGR_R_NET_COOKIE, group.key.namespace)?;
    message.text(SMC_NLA_LGR_R_PNETID, &pnet_text(pnet_id))?;
    message.uint(SMC_NLA_LGR_R_SNDBUF_ALLOC, 0)?;
    message.uint(
        SMC_NLA_LGR_R_RMB_ALLOC,
        invariant::add(group.bytes_in_use, group.bytes_cached),
    )?;
    write_v2(message, SMC_NLA_LGR_R_V2_COMMON, params)?;
    if params.version == Version::V2 {
        message.nest(SMC_NLA_LGR_R_V2, |nest| {
            nest.put(SMC_NLA_LGR_R_V2_DIRECT, params.direct)?;
            nest.put(SMC_NLA_LGR_R_V2_MAX_CONNS, params.max_connections)?;
            nest.put(SMC_NLA_LGR_R_V2_MAX_LINKS, params.max_links)
        })?;
    }
    message.put(SMC_RS_NLA_LGR_ECE, u32::from(params.options.0))
}

fn write_link(message: &mut Message<'_>, link: &LinkInfo) -> Result {
    let attrs = &link.attrs;
    let source = &link.port.source;
    let state = if link.is_up {
        LINK_ACTIVE
    } else {
        LINK_ACTIVATING
    };
    message.put(SMC_NLA_LINK_ID, attrs.number)?;
    message.put(SMC_NLA_LINK_STATE, state)?;
    message.put(SMC_NLA_LINK_CONN_CNT, link.connections)?;
    message.put(SMC_NLA_LINK_IB_PORT, source.port as u8)?;
    message.put(SMC_NLA_LINK_NET_DEV, source.interface)?;
    message.text(SMC_NLA_LINK_IB_DEV, &device_of(link))?;
    message.put(SMC_NLA_LINK_UID, wire_id(link.uid))?;
    message.put(SMC_NLA_LINK_PEER_UID, wire_id(attrs.peer_uid))?;
    message.text(SMC_NLA_LINK_GID, &gid_text(&source.gid))?;
    message.text(SMC_NLA_LINK_PEER_GID, &gid_text(&attrs.theirs.port.gid))
}

/// Lists the SMC-R link groups. With `WITH_LINKS`, a message for each link follows that of its
/// group.
pub fn of_rdma<const WITH_LINKS: bool>(request: &Request<'_>, replies: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    for group in registry.rdma.list()? {
        let info = group.info();
        let links = LinkId::ALL.map(|id| group.link_info(id));
        let first = links.iter().flatten().next();
        let Some(first) = first.filter(|_| may_see(request.net(), info.key.namespace)) else {
            continue;
        };
        let pnet_id = registry
            .pnet
            .of_rdma(&first.port.device, first.port.source.port);
        replies.add_as(SMC_NETLINK_GET_LGR_SMCR, |message| {
            message.nest(SMC_GEN_LGR_SMCR, |nest| {
                write_rdma_group(nest, &info, pnet_id)
            })
        })?;
        for link in links.iter().flatten().filter(|_| WITH_LINKS) {
            replies
                .add(|message| message.nest(SMC_GEN_LINK_SMCR, |nest| write_link(nest, link)))?;
        }
    }
    Ok(())
}
