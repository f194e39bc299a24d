// SPDX-License-Identifier: GPL-2.0

//! This namespace's network interfaces.

use super::{
    attributes::Attributes,
    netlink::{self, RequestKind},
};
use crate::{
    abi::Structure,
    error::{Error, Result},
};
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
    let wanted = match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    };
    let addresses = list::<libc::ifaddrmsg>(libc::RTM_GETADDR)?;
    let mut names = names()?;
    let found = addresses.iter().find(|(_, entry)| {
        let local = entry.bytes(libc::IFA_LOCAL.into());
        local.or(entry.bytes(libc::IFA_ADDRESS.into())) == Some(&wanted)
    });
    Ok(found.and_then(|(header, _)| names.remove(&header.ifa_index.into())))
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
