// SPDX-License-Identifier: GPL-2.0

//! This namespace's TCP listeners, with or without SMC, from `sock_diag`.

use super::{
    netlink::{self, RequestKind},
    sockets::ip_address,
};
use crate::{
    abi::*,
    error::{Error, Result},
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use std::{mem::offset_of, net::SocketAddr};

const TCP_LISTEN: u32 = 10;

pub struct Listener {
    pub inode: u64,
    pub local: SocketAddr,
}

pub fn list() -> Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        // These are the family, the protocol, no extensions, the padding and the states.
        let mut request = vec![family as u8, libc::IPPROTO_TCP as u8, 0, 0];
        const { assert!(offset_of!(inet_diag_req_v2, idiag_states) == 4) };
        request.extend((1u32 << TCP_LISTEN).to_ne_bytes());
        request.resize(size_of::<inet_diag_req_v2>(), 0);
        let kind = SOCK_DIAG_BY_FAMILY as u16;
        let replies = netlink::request(NETLINK_SOCK_DIAG, kind, RequestKind::Dump, request)
            .map_err(|error| Error::cannot("list TCP's listeners", &error))?;
        let headers = replies.iter().filter_map(|one| inet_diag_msg::read(one));
        listeners.extend(headers.map(|header| Listener {
            inode: header.idiag_inode.into(),
            local: SocketAddr::new(
                ip_address(header.id.idiag_src, family == libc::AF_INET6),
                u16::from_be(header.id.idiag_sport),
            ),
        }));
    }
    Ok(listeners)
}
