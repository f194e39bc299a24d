// SPDX-License-Identifier: GPL-2.0

//! The client's IP subnets in a Proposal (RFC 7609, appendix A.2.2). Version 1 is not routable, so
//! the server must be in one of them.

use crate::wire::{List, Reader, Writer};
use core::net::{Ipv4Addr, Ipv6Addr};

const MAX_PREFIXES: usize = 8;

/// An IPv6 prefix, or an IPv4 subnet with a v4-mapped address and a length of up to 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    /// The network's address.
    pub address: Ipv6Addr,
    /// The prefix length in bits.
    pub len: u8,
}

impl Prefix {
    /// Returns the network of `len` bits that `address` is in.
    pub fn of(address: Ipv6Addr, len: u8) -> Prefix {
        let width = width(address);
        let len = len.min(width);
        let host_bits = u32::from(width.saturating_sub(len));
        let mask = u128::MAX.checked_shl(host_bits).unwrap_or(0);
        Prefix {
            address: Ipv6Addr::from_bits(address.to_bits() & mask),
            len,
        }
    }

    /// Whether `address` is in this network.
    pub fn contains(&self, address: Ipv6Addr) -> bool {
        Prefix::of(address, self.len) == Prefix::of(self.address, self.len)
    }

    /// Returns `None` if `len` is too long for the address's family.
    fn checked(address: Ipv6Addr, len: u8) -> Option<Prefix> {
        (len <= width(address)).then(|| Prefix::of(address, len))
    }
}

impl Default for Prefix {
    fn default() -> Self {
        Prefix::of(Ipv6Addr::UNSPECIFIED, 0)
    }
}

/// Returns the number of bits in an address of this family.
fn width(address: Ipv6Addr) -> u8 {
    match address.to_ipv4_mapped() {
        Some(_) => 32,
        None => 128,
    }
}

/// The networks of the interface that carries the TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subnets {
    /// The subnet of the connection's own address.
    V4(Prefix),
    /// The interface's prefixes, other than link-local ones.
    V6(List<Prefix, MAX_PREFIXES>),
}

impl Subnets {
    /// Whether `local` is exactly one of these networks. An overlap is not enough.
    pub fn includes(&self, local: Prefix) -> bool {
        let same = |prefix: &Prefix| prefix.len == local.len && prefix.contains(local.address);
        match self {
            Subnets::V4(subnet) => same(subnet),
            Subnets::V6(prefixes) => prefixes.iter().any(same),
        }
    }

    /// Whether the list is empty. It can't be sent then, since it would read as the IPv4 subnet
    /// 0.0.0.0/0.
    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Subnets::V6(prefixes) if prefixes.is_empty())
    }

    pub(super) fn wire_len(&self) -> usize {
        match self {
            Subnets::V4(_) => 8,
            Subnets::V6(prefixes) => prefixes.len().saturating_mul(17).saturating_add(8),
        }
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Option<Subnets> {
        let subnet = Ipv4Addr::from_bits(reader.u32()?);
        let [subnet_len, _, _, prefix_count] = reader.array()?;
        if prefix_count == 0 {
            return Prefix::checked(subnet.to_ipv6_mapped(), subnet_len).map(Subnets::V4);
        }
        let mut prefixes = List::default();
        for _ in 0..prefix_count {
            let address = Ipv6Addr::from(reader.array::<16>()?);
            let prefix = Prefix::checked(address, reader.u8()?)?;
            if !prefixes.push(prefix) {
                return None;
            }
        }
        Some(Subnets::V6(prefixes))
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) {
        match self {
            Subnets::V4(subnet) => {
                writer.u32(subnet.address.to_bits() as u32);
                writer.u8(subnet.len);
                writer.zeros(3);
            }
            Subnets::V6(prefixes) => {
                writer.zeros(7);
                writer.u8(prefixes.len() as u8);
                for prefix in prefixes.iter() {
                    writer.bytes(&prefix.address.octets());
                    writer.u8(prefix.len);
                }
            }
        }
    }
}
