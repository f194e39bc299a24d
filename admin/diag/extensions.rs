// SPDX-License-Identifier: GPL-2.0

//! What `sock_diag` adds about a connection, when it is asked to.

use crate::{
    admin::format::{device_of, gid_text, halves, role_number, wire_id},
    cdc::{self, Cursor},
    core::{Connection, LinkInfo, Listed, Registry, Way},
    ism,
    sys::{abi::*, genl::Message, DeviceName},
    wire::Role,
};
use kernel::prelude::*;
use zerocopy_derive::Immutable;

/// `struct smc_diag_cursor`
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct DiagCursor {
    reserved: u16,
    wrap: u16,
    count: u32,
}

impl From<Cursor> for DiagCursor {
    fn from(Cursor { wrap, count }: Cursor) -> Self {
        Self {
            reserved: 0,
            wrap,
            count,
        }
    }
}

/// `struct smc_diag_conninfo`. Each pair has the peer's side first, and then ours.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Cursors {
    token: u32,
    send_buffer: u32,
    ring: u32,
    peer_ring: u32,
    producer_and_consumer: [[DiagCursor; 2]; 2],
    flags: [[u8; 2]; 2],
    written_sent_and_delivered: [DiagCursor; 3],
}

/// `struct smc_diag_lgrinfo`
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Link {
    number: u8,
    device: DeviceName,
    port: u8,
    gid: [u8; 40],
    peer_gid: [u8; 40],
    role: u8,
}

/// `struct smcd_diag_dmbinfo`
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Dmbs {
    group: u32,
    padding: u32,
    peer_gid: u64,
    gid: u64,
    token: u64,
    peer_token: u64,
    peer_gid_extension: u64,
    gid_extension: u64,
}

fn cursors(connection: &Connection, token: u32) -> Cursors {
    let (buffers, (messages, totals)) = (connection.buffers(), connection.cursors());
    // The send queue is no ring, so its cursors are those that a ring of its limit would have.
    let in_queue = |total: u64| Cursor {
        wrap: total.checked_div(buffers.queue_limit.into()).unwrap_or(0) as u16,
        count: total.checked_rem(buffers.queue_limit.into()).unwrap_or(0) as u32,
    };
    let places = |message: cdc::Message| [message.producer.into(), message.consumer.into()];
    Cursors {
        token,
        send_buffer: buffers.queue_limit,
        ring: buffers.ring,
        peer_ring: buffers.peer_ring,
        producer_and_consumer: messages.map(places),
        flags: messages.map(|message| message.flags.to_be_bytes()),
        written_sent_and_delivered: totals.map(|total| in_queue(total).into()),
    }
}

fn link_of(info: &LinkInfo, role: Role) -> Link {
    Link {
        number: info.facts.number,
        device: device_of(info),
        port: info.port.source.port as u8,
        gid: gid_text(&info.port.source.gid),
        peer_gid: gid_text(&info.facts.theirs.port.gid),
        role: role_number(role),
    }
}

fn dmbs(info: &ism::ConnectionInfo) -> Dmbs {
    let ([gid, gid_extension], [peer_gid, peer_gid_extension]) =
        (halves(&info.gid), halves(&info.peer_gid));
    Dmbs {
        group: wire_id(info.group),
        padding: 0,
        peer_gid,
        gid,
        token: info.token,
        peer_token: info.peer_token,
        peer_gid_extension,
        gid_extension,
    }
}

pub fn write(
    message: &mut Message<'_>,
    socket: &dyn Listed,
    connection: &Connection,
    wanted: u8,
    cookie: u64,
) -> Result {
    let wants = |extension: u32| (u32::from(wanted) << 1) & (1 << extension) != 0;
    let way = connection.way();
    if wants(SMC_DIAG_CONNINFO) {
        let token = match way {
            Some(Way::Rdma { token, .. }) => token,
            // SMC-D has no alert tokens.
            _ => cookie as u32,
        };
        message.put(SMC_DIAG_CONNINFO, cursors(connection, token))?;
    }
    match way {
        Some(Way::Ism(info)) if wants(SMC_DIAG_DMBINFO) => {
            message.put(SMC_DIAG_DMBINFO, dmbs(&info))
        }
        Some(Way::Local { token }) if wants(SMC_DIAG_DMBINFO) => {
            let device = Registry::get().and_then(|registry| registry.local.clone());
            let info = device
                .ok_or(ENODEV)?
                .connection_info(socket.sock(), socket.role(), token);
            message.put(SMC_DIAG_DMBINFO, dmbs(&info))
        }
        Some(Way::Rdma { group, link, .. }) if wants(SMC_DIAG_LGRINFO) => {
            let write = |info| message.put(SMC_DIAG_LGRINFO, link_of(&info, group.key.role));
            group.link_info(link).map_or(Ok(()), write)
        }
        _ => Ok(()),
    }
}
