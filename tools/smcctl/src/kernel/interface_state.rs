// SPDX-License-Identifier: GPL-2.0

//! Takes an interface down, and brings it back with what the kernel deleted meanwhile.

use super::netlink::{self, RequestKind};
use crate::error::{Error, Result};
use netlink_sys::protocols::NETLINK_ROUTE;
use std::{
    collections::HashSet,
    io::{self, ErrorKind},
    thread,
    time::{Duration, Instant},
};

/// An IPv6 route can't name its source until that address has passed duplicate detection.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(10);
const RESTORE_PAUSE: Duration = Duration::from_millis(200);
const RTPROT_DHCP: u8 = 16;
const RTNH_F_ONLINK: u32 = 4;

/// Something that the kernel deletes with an interface's state, and that nothing else puts back.
struct Table {
    noun: &'static str,
    list: u16,
    add: u16,
    header_len: usize,
    /// Turns an entry of the dump into a request that adds it, unless it comes back by itself.
    request: fn(Vec<u8>) -> Option<Vec<u8>>,
}

const TABLES: [Table; 3] = [
    Table {
        noun: "an address",
        list: libc::RTM_GETADDR,
        add: libc::RTM_NEWADDR,
        header_len: 8,
        request: static_ipv6_address,
    },
    Table {
        noun: "a route",
        list: libc::RTM_GETROUTE,
        add: libc::RTM_NEWROUTE,
        header_len: 12,
        request: static_route,
    },
    Table {
        noun: "a neighbour",
        list: libc::RTM_GETNEIGH,
        add: libc::RTM_NEWNEIGH,
        header_len: 12,
        request: static_neighbour,
    },
];

/// The message starts with `struct ifaddrmsg`.
fn static_ipv6_address(message: Vec<u8>) -> Option<Vec<u8>> {
    let [family, _, flags, scope] = *message.first_chunk()?;
    let is_static = u32::from(flags) & libc::IFA_F_PERMANENT != 0 && scope != libc::RT_SCOPE_LINK;
    (i32::from(family) == libc::AF_INET6 && is_static).then_some(message)
}

/// The message starts with `struct rtmsg`.
fn static_route(mut message: Vec<u8>) -> Option<Vec<u8>> {
    let [_, _, _, _, _, protocol, _, _, flags @ ..] = message.first_chunk_mut::<12>()?;
    // The other flags report a state, and the kernel refuses a request that has them.
    *flags = (u32::from_ne_bytes(*flags) & RTNH_F_ONLINK).to_ne_bytes();
    let is_static = [libc::RTPROT_BOOT, libc::RTPROT_STATIC, RTPROT_DHCP].contains(protocol);
    is_static.then_some(message)
}

/// The message starts with `struct ndmsg`.
fn static_neighbour(message: Vec<u8>) -> Option<Vec<u8>> {
    let state = u16::from_ne_bytes(*message.get(8..)?.first_chunk()?);
    (state & libc::NUD_PERMANENT != 0).then_some(message)
}

struct Entry {
    table: &'static Table,
    request: Vec<u8>,
}

fn entries() -> io::Result<Vec<Entry>> {
    let is_ip = |message: &Vec<u8>| {
        let family = message.first().copied().map(i32::from);
        matches!(family, Some(libc::AF_INET | libc::AF_INET6))
    };
    let mut entries = Vec::new();
    for table in &TABLES {
        let header = vec![0; table.header_len];
        let dump = netlink::request(NETLINK_ROUTE, table.list, RequestKind::Dump, header)?;
        let requests = dump.into_iter().filter(is_ip).filter_map(table.request);
        entries.extend(requests.map(|request| Entry { table, request }));
    }
    Ok(entries)
}

#[derive(Clone)]
pub struct Interface {
    pub name: String,
    pub index: u32,
}

/// An interface that has been taken down.
#[must_use]
pub struct Down<'a> {
    interface: &'a Interface,
    deleted: Vec<Entry>,
}

impl Interface {
    /// Fails if this process may not change the interface. It changes nothing.
    pub fn require_right_to_change(&self) -> Result {
        self.set_flags(0, 0).map_err(|error| self.cannot(&error))
    }

    pub fn take_down(&self) -> Result<Down<'_>> {
        let mut deleted = entries().map_err(|error| self.cannot(&error))?;
        let taken = self.set_flags(0, libc::IFF_UP);
        taken.map_err(|error| self.cannot(&error))?;
        // If this dump fails, everything is added again, and what is still there is refused.
        let left = entries().unwrap_or_default();
        let left: HashSet<_> = left.iter().map(|entry| &entry.request).collect();
        deleted.retain(|entry| !left.contains(&entry.request));
        Ok(Down {
            interface: self,
            deleted,
        })
    }

    fn cannot(&self, error: &io::Error) -> Error {
        Error::cannot_change(format!("take {} down", self.name), error)
    }

    fn set_flags(&self, flags: i32, mask: i32) -> io::Result<()> {
        // These are the four words of `struct ifinfomsg`.
        let words = [0, self.index, flags as u32, mask as u32];
        let body = words.map(u32::to_ne_bytes).concat();
        netlink::request(NETLINK_ROUTE, libc::RTM_SETLINK, RequestKind::Plain, body).map(drop)
    }
}

impl Down<'_> {
    pub fn bring_back(mut self) -> Result {
        let name = &self.interface.name;
        let up = self.interface.set_flags(libc::IFF_UP, libc::IFF_UP);
        up.map_err(|error| Error::cannot_change(format!("bring {name} up again"), &error))?;
        let start = Instant::now();
        // A route may depend on one that comes later in the dump.
        loop {
            let mut failure = None;
            self.deleted.retain(|Entry { table, request }| {
                let body = request.clone();
                match netlink::request(NETLINK_ROUTE, table.add, RequestKind::Create, body) {
                    Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                        let action = format!("give {name} {} back", table.noun);
                        failure = Some(Error::cannot(action, &error));
                        true
                    }
                    _ => false,
                }
            });
            match failure {
                None => return Ok(()),
                Some(error) if start.elapsed() > RESTORE_TIMEOUT => return Err(error),
                Some(_) => thread::sleep(RESTORE_PAUSE),
            }
        }
    }
}
