// SPDX-License-Identifier: GPL-2.0

//! An IPv4 or IPv6 network, written as `ADDRESS/PREFIX`.

use core::{
    fmt,
    net::{IpAddr, Ipv6Addr},
};

/// The length of the prefix under which IPv4 addresses are mapped.
const MAPPED_BITS: u32 = 96;

/// The addresses of one family that begin with the same bits. IPv4 networks sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix {
    is_ipv6: bool,
    /// The first address, which is mapped for IPv4.
    network: u128,
    mask: u128,
}

impl Prefix {
    /// Parses `ADDRESS` or `ADDRESS/PREFIX`, and ignores the address's bits beyond the prefix.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, len) = match text.split_once('/') {
            Some((address, len)) => (address, Some(len)),
            None => (text, None),
        };
        let (address, skipped) = match address.parse().ok()? {
            IpAddr::V4(address) => (address.to_ipv6_mapped(), MAPPED_BITS),
            IpAddr::V6(address) => (address, 0),
        };
        let len = match len {
            Some(len) if len.starts_with('+') => return None,
            Some(len) => len.parse::<u32>().ok()?.checked_add(skipped)?,
            None => u128::BITS,
        };
        let host_bits = u128::BITS.checked_sub(len)?;
        let mask = u128::MAX.checked_shl(host_bits).unwrap_or(0);
        let network = address.to_bits() & mask;
        Some(Self {
            is_ipv6: is_ipv6(Ipv6Addr::from_bits(network)),
            network,
            mask,
        })
    }

    /// Returns whether `address` is in the network. An IPv6 network, even `::/0`, has no mapped
    /// IPv4 address.
    pub fn contains(&self, address: Ipv6Addr) -> bool {
        address.to_bits() & self.mask == self.network && is_ipv6(address) == self.is_ipv6
    }
}

fn is_ipv6(address: Ipv6Addr) -> bool {
    address.to_ipv4_mapped().is_none()
}

impl fmt::Display for Prefix {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = Ipv6Addr::from_bits(self.network).to_canonical();
        let skipped = if self.is_ipv6 { 0 } else { MAPPED_BITS };
        let len = self.mask.leading_ones().saturating_sub(skipped);
        write!(out, "{address}/{len}")
    }
}
