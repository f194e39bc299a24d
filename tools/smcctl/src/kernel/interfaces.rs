// SPDX-License-Identifier: GPL-2.0

//! This namespace's network interfaces.

use super::{
    attributes::Attributes,
    family::attribute,
    netlink::{self, RequestKind},
};
use crate::{
    abi::Structure,
    error::{Error, Result},
};
use netlink_packet_core::Emitable;
use netlink_sys::protocols::NETLINK_ROUTE;
use std::{collections::BTreeMap, net::IpAddr};

/// Returns the interfaces' names by their indices.
pub fn names() -> Result<BTreeMap<u64, String>> {
    let links = list::<libc::ifinfomsg>(libc::RTM_GETLINK)?.into_iter();
    let named = links.filter_map(|(header, link)| {
        let index = header.ifi_index.try_into().ok()?;
        Some((index, link.text(libc::IFLA_IFNAME.into())?))
    });
    Ok(named.collect())
}

/// Returns the name of the interface that has `address`.
pub fn with_address(address: IpAddr) -> Result<Option<String>> {
    let wanted = octets(address);
    let addresses = list::<libc::ifaddrmsg>(libc::RTM_GETADDR)?;
    let mut names = names()?;
    let found = addresses.iter().find(|(_, entry)| {
        let local = entry.bytes(libc::IFA_LOCAL.into());
        local.or(entry.bytes(libc::IFA_ADDRESS.into())) == Some(&wanted)
    });
    Ok(found.and_then(|(header, _)| names.remove(&header.ifa_index.into())))
}

/// Returns the name of the interface by which packets from `source` leave for `destination`.
pub fn towards(destination: IpAddr, source: IpAddr) -> Result<Option<String>> {
    /// The size of `struct rtmsg`, which starts with the family and the two prefixes' lengths.
    const HEADER_LEN: usize = 12;
    let (family, bits) = match destination {
        IpAddr::V4(_) => (libc::AF_INET, 32),
        IpAddr::V6(_) => (libc::AF_INET6, 128),
    };
    let ends = [
        attribute(libc::RTA_DST.into(), &octets(destination)),
        attribute(libc::RTA_SRC.into(), &octets(source)),
    ];
    let mut attributes = vec![0; ends.as_slice().buffer_len()];
    ends.as_slice().emit(&mut attributes);
    let mut body = vec![family as u8, bits, bits];
    body.resize(HEADER_LEN, 0);
    body.extend(attributes);
    let replies = netlink::request(NETLINK_ROUTE, libc::RTM_GETROUTE, RequestKind::Plain, body)
        .map_err(|error| Error::cannot(format!("find the route to {destination}"), &error))?;
    let index = replies
        .iter()
        .find_map(|reply| Attributes::after(HEADER_LEN, reply).number(libc::RTA_OIF.into()));
    let mut names = names()?;
    Ok(index.and_then(|index| names.remove(&index)))
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

/// Asks for a dump whose messages start with the header `H`.
fn list<H: Structure>(kind: u16) -> Result<Vec<(H, Attributes)>> {
    let replies = netlink::request(
        NETLINK_ROUTE,
        kind,
        RequestKind::Dump,
        vec![0; size_of::<H>()],
    )
    .map_err(|error| Error::cannot("list network interfaces", &error))?;
    let entries = replies
        .iter()
        .filter_map(|reply| Some((H::read(reply)?, Attributes::after(size_of::<H>(), reply))));
    Ok(entries.collect())
}
