// SPDX-License-Identifier: GPL-2.0

//! Asks the module to return connections to TCP, and to give sockets back.

use super::{
    attributes::Attributes,
    family::{attribute, Family},
};
use crate::{abi::*, ports::Ports};
use netlink_packet_core::DefaultNla;
use std::{
    io,
    net::{Ipv6Addr, SocketAddr},
};

/// Why a socket is not done.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    PeerCannot,
    KernelSocket,
    Returning,
    Handshake,
    NotAccepted,
    InCall,
    /// The module lacks the requests of this file.
    OldModule,
    /// A later module has named a cause that this smcctl doesn't know.
    Unknown,
}

impl Obstacle {
    fn from_code(code: u64) -> Self {
        match u32::try_from(code) {
            Ok(SMC_RS_PENDING_PEER_CANNOT) => Self::PeerCannot,
            Ok(SMC_RS_PENDING_NO_FILE) => Self::KernelSocket,
            Ok(SMC_RS_PENDING_RETURNING) => Self::Returning,
            Ok(SMC_RS_PENDING_HANDSHAKE) => Self::Handshake,
            Ok(SMC_RS_PENDING_NOT_ACCEPTED) => Self::NotAccepted,
            Ok(SMC_RS_PENDING_IN_CALL) => Self::InCall,
            _ => Self::Unknown,
        }
    }

    pub fn ends_by_waiting(self) -> bool {
        !matches!(
            self,
            Self::PeerCannot | Self::KernelSocket | Self::OldModule
        )
    }
}

/// A socket that is not done.
pub struct Pending {
    pub obstacle: Obstacle,
    /// It is 0 if no program has the socket.
    pub inode: u64,
    /// This and the addresses are `None` for a call whose socket the module doesn't know.
    pub namespace_inode: Option<u64>,
    pub local: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
}

/// Whether the error means that the loaded module lacks these requests.
pub fn is_unsupported(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EOPNOTSUPP)
}

/// The module's two requests. Neither waits, so the caller repeats one until nothing is pending.
pub struct Requests(Family);

impl Requests {
    pub fn new() -> crate::error::Result<Self> {
        Family::general().map(Self)
    }

    /// Begins to return this namespace's connections on `ports`, and says how many have begun.
    pub fn begin_drain(&self, ports: &Ports) -> io::Result<(u64, Vec<Pending>)> {
        let with = [attribute(SMC_RS_NLA_DRAIN_BEGIN, &[]), bitmap(ports)];
        let replies = self.0.dump(SMC_RS_NETLINK_DRAIN, &with)?;
        let begun = replies.iter().map(|one| one.count(SMC_RS_NLA_DRAIN_BEGUN));
        Ok((begun.fold(0, u64::saturating_add), all_pending(&replies)))
    }

    /// Lists this namespace's connections on `ports` that are still returning.
    pub fn returning(&self, ports: &Ports) -> io::Result<Vec<Pending>> {
        let replies = self.0.dump(SMC_RS_NETLINK_DRAIN, &[bitmap(ports)])?;
        Ok(all_pending(&replies))
    }

    /// Takes the next step in giving every socket of the host back to TCP.
    pub fn give_back(&self) -> io::Result<Vec<Pending>> {
        Ok(all_pending(&self.0.dump(SMC_RS_NETLINK_UNLOAD, &[])?))
    }
}

fn bitmap(ports: &Ports) -> DefaultNla {
    let byte = |first: u16| {
        let bits = (0..8).filter(|&bit| ports.contains(first | bit));
        bits.fold(0u8, |byte, bit| byte | (1 << bit))
    };
    let bytes: Vec<_> = (0..=u16::MAX).step_by(8).map(byte).collect();
    attribute(SMC_RS_NLA_DRAIN_PORTS, &bytes)
}

fn all_pending(replies: &[Attributes]) -> Vec<Pending> {
    replies.iter().filter_map(pending).collect()
}

fn pending(reply: &Attributes) -> Option<Pending> {
    let end = |address, port| {
        let address = Ipv6Addr::from(*reply.bytes(address)?.first_chunk::<16>()?);
        let port = reply.number(port)?.try_into().ok()?;
        Some(SocketAddr::new(address.to_canonical(), port))
    };
    let peer = end(
        SMC_RS_NLA_PENDING_PEER_ADDRESS,
        SMC_RS_NLA_PENDING_PEER_PORT,
    );
    Some(Pending {
        obstacle: Obstacle::from_code(reply.number(SMC_RS_NLA_PENDING_CAUSE)?),
        inode: reply.count(SMC_RS_NLA_PENDING_INODE),
        namespace_inode: reply.number(SMC_RS_NLA_PENDING_NETNS),
        local: end(SMC_RS_NLA_PENDING_ADDRESS, SMC_RS_NLA_PENDING_PORT),
        peer: peer.filter(|peer| peer.port() != 0),
    })
}
