// SPDX-License-Identifier: GPL-2.0

//! The optional sock_diag attributes of a connection, which a request has to ask for.

use crate::{
    admin::format::{device_of, gid_text, halves, role_number, wire_id},
    cdc::{self, Cursor},
    core::{Connection, Listed, Registry, TransportInfo},
    ib::LinkInfo,
    ism,
    sys::{abi::*, genl::Message, DeviceName},
    wire::Role,
};
use kernel::prelude::*;
use zerocopy_derive::Immutable;

/// The layout of `struct smc_diag_cursor`.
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

/// The layout of `struct smc_diag_conninfo`. Each pair has the peer's side first, and then ours.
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

/// The layout of `struct smc_diag_lgrinfo`.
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

/// The layout of `struct smcd_diag_dmbinfo`.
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
    let buffers = connection.buffers();
    let (messages, totals) = connection.cursors();
    // The send queue is not a ring, so this reports the cursors that a ring as large as its limit
    // would have.
    let in_queue = |total: u64| Cursor {
        wrap: total.checked_div(buffers.queue_limit.into()).unwrap_or(0) as u16,
        count: total.checked_rem(buffers.queue_limit.into()).unwrap_or(0) as u32,
    };
    let cursors_of = |message: cdc::Message| [message.producer.into(), message.consumer.into()];
    Cursors {
        token,
        send_buffer: buffers.queue_limit,
        ring: buffers.ring,
        peer_ring: buffers.peer_ring,
        producer_and_consumer: messages.map(cursors_of),
        flags: messages.map(|message| message.flags.to_be_bytes()),
        written_sent_and_delivered: totals.map(|total| in_queue(total).into()),
    }
}

fn link_of(info: &LinkInfo, role: Role) -> Link {
    Link {
        number: info.attrs.number,
        device: device_of(info),
        port: info.port.source.port as u8,
        gid: gid_text(&info.port.source.gid),
        peer_gid: gid_text(&info.attrs.theirs.port.gid),
        role: role_number(role),
    }
}

fn dmbs(info: &ism::ConnectionInfo) -> Dmbs {
    let [gid, gid_extension] = halves(&info.gid);
    let [peer_gid, peer_gid_extension] = halves(&info.peer_gid);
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

/// Returns whether a request's mask of extensions has `extension`. Bit 0 stands for extension 1.
fn is_wanted(wanted: u8, extension: u32) -> bool {
    (u32::from(wanted) << 1) & (1 << extension) != 0
}

/// Returns the connection's alert token, if its transport has those.
fn alert_token(transport: &TransportInfo) -> Option<u32> {
    match transport {
        TransportInfo::Rdma { token, .. } => Some(*token),
        TransportInfo::Ism(_) | TransportInfo::Local { .. } => None,
    }
}

/// Writes the attribute that describes the connection's transport, if it is wanted.
fn write_transport(
    message: &mut Message<'_>,
    socket: &dyn Listed,
    transport: &TransportInfo,
    wanted: u8,
) -> Result {
    match transport {
        TransportInfo::Ism(info) => {
            if is_wanted(wanted, SMC_DIAG_DMBINFO) {
                message.put(SMC_DIAG_DMBINFO, dmbs(info))?;
            }
        }
        TransportInfo::Local { token } => {
            if is_wanted(wanted, SMC_DIAG_DMBINFO) {
                let device = Registry::get().and_then(|registry| registry.local.clone());
                let device = device.ok_or(ENODEV)?;
                let info = device.connection_info(socket.sock(), socket.role(), *token);
                message.put(SMC_DIAG_DMBINFO, dmbs(&info))?;
            }
        }
        TransportInfo::Rdma { group, link, .. } => {
            if is_wanted(wanted, SMC_DIAG_LGRINFO) {
                if let Some(info) = group.link_info(*link) {
                    message.put(SMC_DIAG_LGRINFO, link_of(&info, group.key.role))?;
                }
            }
        }
    }
    Ok(())
}

/// Writes the extensions in the mask `wanted`. `cookie` is the socket's, and stands in for the
/// alert token of a connection that has none.
pub fn write(
    message: &mut Message<'_>,
    socket: &dyn Listed,
    connection: &Connection,
    wanted: u8,
    cookie: u64,
) -> Result {
    let transport = connection.transport_info();
    if is_wanted(wanted, SMC_DIAG_CONNINFO) {
        let token = transport.as_ref().and_then(alert_token);
        let token = token.unwrap_or(cookie as u32);
        message.put(SMC_DIAG_CONNINFO, cursors(connection, token))?;
    }
    match &transport {
        Some(transport) => write_transport(message, socket, transport, wanted),
        None => Ok(()),
    }
}
