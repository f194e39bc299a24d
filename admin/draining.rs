// SPDX-License-Identifier: GPL-2.0

//! The commands that return connections to TCP, and that ready the module for unloading.

use crate::{
    core::{Obstacle, Registry},
    sys::{
        abi::*,
        genl::{Kind, Replies, Request},
        net::Sock,
    },
};
use kernel::prelude::*;

/// The size of a bitmap of all ports.
const PORT_BYTES: u16 = 8192;

pub const DRAIN: &[(u32, Kind)] = &[
    (SMC_RS_NLA_DRAIN_BEGIN, Kind::Flag),
    (SMC_RS_NLA_DRAIN_PORTS, Kind::Bytes(PORT_BYTES)),
];

fn report(replies: &mut Replies, sock: Option<&Sock>, obstacle: Obstacle) -> Result {
    let cause = match obstacle {
        Obstacle::PeerCannot => SMC_RS_PENDING_PEER_CANNOT,
        Obstacle::NoFile => SMC_RS_PENDING_NO_FILE,
        Obstacle::Returning => SMC_RS_PENDING_RETURNING,
        Obstacle::Handshake => SMC_RS_PENDING_HANDSHAKE,
        Obstacle::NotAccepted => SMC_RS_PENDING_NOT_ACCEPTED,
        Obstacle::InCall => SMC_RS_PENDING_IN_CALL,
    };
    replies.add(|message| {
        message.put(SMC_RS_NLA_PENDING_CAUSE, cause)?;
        let Some(sock) = sock else {
            return Ok(());
        };
        let identity = sock.identity();
        let (local, peer) = (identity.local, identity.peer);
        message.put(SMC_RS_NLA_PENDING_INODE, identity.inode)?;
        message.put(SMC_RS_NLA_PENDING_NETNS, sock.namespace_inode())?;
        message.put(SMC_RS_NLA_PENDING_ADDRESS, local.ip().octets())?;
        message.put(SMC_RS_NLA_PENDING_PORT, u32::from(local.port()))?;
        message.put(SMC_RS_NLA_PENDING_PEER_ADDRESS, peer.ip().octets())?;
        message.put(SMC_RS_NLA_PENDING_PEER_PORT, u32::from(peer.port()))
    })
}

fn has_port(bitmap: &[u8], port: u16) -> bool {
    let byte = bitmap.get(usize::from(port / 8));
    byte.is_some_and(|byte| byte >> (port % 8) & 1 != 0)
}

/// Lists the namespace's connections that are returning, after beginning their return if asked to.
pub fn drain(request: &Request<'_>, replies: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    let begins = request.bytes(SMC_RS_NLA_DRAIN_BEGIN).is_some();
    let ports = request.bytes(SMC_RS_NLA_DRAIN_PORTS);
    let picks = |sock: &Sock| {
        let ends = [sock.local_port(), sock.peer_port()];
        sock.namespace() == request.net().cookie()
            && ports.is_none_or(|ports| ends.iter().any(|&port| has_port(ports, port)))
    };
    let begun = registry.drain(begins, &picks, &mut |sock, obstacle| {
        report(replies, sock, obstacle)
    })?;
    if !begins {
        return Ok(());
    }
    replies.add(|message| message.put(SMC_RS_NLA_DRAIN_BEGUN, begun))
}

/// Runs one round of unloading, and lists the sockets that are still in its way.
pub fn unload(_: &Request<'_>, replies: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    registry.prepare_unload(&mut |sock, obstacle| report(replies, sock, obstacle))
}
