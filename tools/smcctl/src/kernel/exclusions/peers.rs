// SPDX-License-Identifier: GPL-2.0

//! A set of IPv4 and IPv6 networks, written as in `192.0.2.7,10.0.0.0/8,2001:db8::/32`.

use ipnet::IpNet;
use std::{
    collections::BTreeSet,
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

/// The most networks that the module takes.
const MOST: usize = 1024;
/// The length of the prefix under which IPv6 maps IPv4's addresses.
const MAPPED_BITS: u8 = 96;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Peers(BTreeSet<IpNet>);

impl Peers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &IpNet> {
        self.0.iter()
    }

    pub fn texts(&self) -> Vec<String> {
        self.iter().map(IpNet::to_string).collect()
    }

    pub fn add(&mut self, more: &Self) -> Result<(), String> {
        self.0.extend(&more.0);
        if self.0.len() > MOST {
            return Err(format!(
                "at most {MOST} peers can be excluded; use shorter prefixes"
            ));
        }
        Ok(())
    }

    /// Removes just this network, and none that it contains.
    pub fn remove(&mut self, network: &IpNet) {
        self.0.remove(network);
    }
}

/// Parses `ADDRESS` or `ADDRESS/PREFIX` into the form that the module shows.
fn network(word: &str) -> Result<IpNet, String> {
    if word.parse::<SocketAddr>().is_ok() {
        return Err(format!(
            "'{word}' has both an address and a port; exclude one or the other"
        ));
    }
    let (address, len) = match word.split_once('/') {
        Some((address, len)) => (address, Some(len)),
        None => (word, None),
    };
    let bracketed = address.strip_prefix('[').and_then(|a| a.strip_suffix(']'));
    let address: IpAddr = bracketed.unwrap_or(address).parse().map_err(|_| {
        format!("'{word}' is not an IP address, as in 192.0.2.7, 10.0.0.0/8 or 2001:db8::/32")
    })?;
    let host = IpNet::from(address);
    let longest = host.prefix_len();
    let len = len.map_or(Some(longest), |len| len.parse().ok());
    let network = len
        .and_then(|len| IpNet::new(address, len).ok())
        .ok_or_else(|| format!("the prefix of '{word}' is not a length from 0 to {longest}"))?;
    Ok(unmapped(network.trunc()))
}

fn unmapped(network: IpNet) -> IpNet {
    let address = network.addr().to_canonical();
    let len = network.prefix_len().checked_sub(MAPPED_BITS);
    let ipv4 = len.filter(|_| address.is_ipv4());
    ipv4.and_then(|len| IpNet::new(address, len).ok())
        .unwrap_or(network)
}

impl FromStr for Peers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.replace([',', ';'], " ");
        let networks = text.split_whitespace().map(network);
        Ok(Self(networks.collect::<Result<_, _>>()?))
    }
}

impl fmt::Display for Peers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.texts().join(","))
    }
}
