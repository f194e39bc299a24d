// SPDX-License-Identifier: GPL-2.0

//! This namespace's SMC sockets, from `sock_diag`.

use super::{
    attributes::{text, Attributes},
    module,
    netlink::{self, RequestKind},
    Cause, Transport,
};
use crate::{
    abi::*,
    error::{Error, Result},
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use std::{
    mem::offset_of,
    net::{IpAddr, SocketAddr},
};

/// The value of `diag_ext` that asks for all attributes.
const EVERY_EXTENSION: u8 = u8::MAX;

pub struct Socket {
    /// The number that tells it from every other socket since boot.
    pub cookie: u64,
    pub inode: u64,
    pub uid: u32,
    pub state: &'static str,
    pub local: SocketAddr,
    pub peer: Option<SocketAddr>,
    /// It is `None` for a listener, and until a connection has been made.
    pub transport: Option<Transport>,
    pub rdma_device: Option<String>,
    pub rdma_port: Option<u8>,
    pub cause: Option<Cause>,
    pub buffers: Option<Buffers>,
    pub stream: Option<Stream>,
}

impl Socket {
    pub fn is_listening(&self) -> bool {
        self.state == "listening"
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, "closed" | "aborted")
    }
}

/// The sizes of a connection's buffers, in bytes.
#[derive(Clone, Copy)]
pub struct Buffers {
    pub send: u32,
    pub receive: u32,
}

/// A connection's byte counts, which only smc_rs reports.
#[derive(Clone, Copy)]
pub struct Stream {
    pub sent: u64,
    pub received: u64,
    pub unread: u32,
    pub unsent: u32,
    is_ipv6: bool,
}

pub fn list() -> Result<Vec<Socket>> {
    module::require_any()?;
    // These are `diag_family`, the padding and `diag_ext`. A dump ignores the rest.
    let mut request = vec![AF_SMC as u8, 0, 0, EVERY_EXTENSION];
    const { assert!(offset_of!(smc_diag_req, diag_ext) == 3) };
    request.resize(size_of::<smc_diag_req>(), 0);
    let kind = SOCK_DIAG_BY_FAMILY as u16;
    let replies =
        netlink::request(NETLINK_SOCK_DIAG, kind, RequestKind::Dump, request).map_err(|error| {
            match error.raw_os_error() {
                Some(libc::ENOENT) => {
                    Error::new("the C module lists sockets only after `modprobe smc_diag`")
                }
                _ => Error::cannot("list sockets", &error),
            }
        })?;
    Ok(replies.iter().filter_map(|reply| socket(reply)).collect())
}

fn socket(message: &[u8]) -> Option<Socket> {
    let header = smc_diag_msg::read(message)?;
    let attributes = Attributes::after(size_of::<smc_diag_msg>(), message);
    let stream = attributes.structure(SMC_RS_DIAG_STREAM).map(stream);
    let cause = attributes.structure(SMC_DIAG_FALLBACK).and_then(cause);

    let id = header.id;
    // The C module doesn't report the family.
    let is_ipv6 = stream.map_or_else(
        || is_long(id.idiag_src) || is_long(id.idiag_dst),
        |stream| stream.is_ipv6,
    );
    let end = |address, port| SocketAddr::new(ip_address(address, is_ipv6), u16::from_be(port));
    let peer = Some(end(id.idiag_dst, id.idiag_dport)).filter(|peer| peer.port() != 0);
    let state = state_name(header.diag_state, peer.is_some(), cause.is_some());
    let has_transport = peer.is_some() && state != "connecting";
    // SAFETY: Both fields of the union are the same byte.
    let mode = unsafe { header.__bindgen_anon_1.diag_mode };
    let [cookie_low, cookie_high] = id.idiag_cookie.map(u64::from);
    Some(Socket {
        cookie: (cookie_high << 32) | cookie_low,
        inode: header.diag_inode,
        uid: header.diag_uid,
        state,
        local: end(id.idiag_src, id.idiag_sport),
        peer,
        transport: has_transport.then(|| Transport::from_mode(mode.into())),
        rdma_device: attributes.structure(SMC_DIAG_LGRINFO).and_then(rdma_device),
        rdma_port: attributes.structure(SMC_DIAG_LGRINFO).map(rdma_port),
        cause,
        buffers: attributes.structure(SMC_DIAG_CONNINFO).map(buffers),
        stream,
    })
}

/// The numbers are those of net/smc's `enum smc_state`, which is in no public header.
fn state_name(state: u8, has_peer: bool, has_fallen_back: bool) -> &'static str {
    match state {
        2 if !has_peer => "unconnected",
        2 if !has_fallen_back => "connecting",
        1 | 2 => "established",
        7 => "closed",
        10 => "listening",
        26 | 27 => "aborted",
        _ => "closing",
    }
}

/// Whether an address uses more than the one word of IPv4.
fn is_long([_, rest @ ..]: [__be32; 4]) -> bool {
    rest != [0; 3]
}

pub(super) fn ip_address(words: [__be32; 4], is_ipv6: bool) -> IpAddr {
    let words = words.map(u32::from_be);
    if !is_ipv6 {
        return IpAddr::V4(words[0].into());
    }
    let append = |bits: u128, word| (bits << 32) | u128::from(word);
    IpAddr::V6(words.into_iter().fold(0, append).into()).to_canonical()
}

fn cause(fallback: smc_diag_fallback) -> Option<Cause> {
    Cause::new(fallback.reason, fallback.peer_diagnosis)
}

fn rdma_device(group: smc_diag_lgrinfo) -> Option<String> {
    text(&group.lnk[0].ibname)
}

fn rdma_port(group: smc_diag_lgrinfo) -> u8 {
    group.lnk[0].ibport
}

fn buffers(connection: smc_diag_conninfo) -> Buffers {
    Buffers {
        send: connection.sndbuf_size,
        receive: connection.rmbe_size,
    }
}

fn stream(stream: smc_rs_diag_stream) -> Stream {
    Stream {
        sent: stream.bytes_sent,
        received: stream.bytes_received,
        unread: stream.unread,
        unsent: stream.unsent,
        is_ipv6: stream.family == libc::AF_INET6 as u32,
    }
}
