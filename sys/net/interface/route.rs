// SPDX-License-Identifier: GPL-2.0

//! Finds the route that a sock's packets take.
//!
//! A sock's own route isn't enough, since netfilter may mark, translate or reroute each packet. So
//! a sample segment is passed through the hooks, and is then freed instead of sent. Unlike a hook
//! of our own, that costs other connections nothing.

use super::{Address, Interface};
use crate::{
    sys::{
        errno::ENETUNREACH,
        net::{Net, Sock, TcpState},
        raw,
    },
    wire::Mac,
};
use core::{net::Ipv6Addr, ptr::NonNull};
use kernel::{prelude::*, sync::rcu};

/// The neighbour to which a packet is handed, unchanged.
#[derive(PartialEq)]
pub struct Hop {
    pub interface: Interface,
    pub address: Ipv6Addr,
    /// Whether the neighbour is a router, and not the packet's destination.
    pub is_gateway: bool,
}

/// Where a packet goes.
#[derive(PartialEq)]
pub enum Route {
    /// The packet stays in its namespace.
    Local,
    Via(Hop),
    /// An IPsec policy applies to the packet.
    Ipsec,
    /// The route wraps the packet, or there is none, or a filter has taken the packet.
    Other,
}

/// A counted reference to a `struct dst_entry`.
///
/// # Invariants
///
/// It holds a reference on the entry.
struct Entry(NonNull<raw::dst_entry>);

impl Entry {
    fn find(net: &Net, interface: u32, from: Ipv6Addr, to: Ipv6Addr) -> Option<Self> {
        let [from, to] = [from, to].map(|address| Address(address.octets()));
        // SAFETY: The namespace and both addresses are valid. A route comes with a reference.
        let found = unsafe { raw::rs_route(net.as_raw(), interface, from.as_raw(), to.as_raw()) };
        NonNull::new(found).map(Self)
    }

    fn read(&self, to: Ipv6Addr) -> Route {
        // SAFETY: By the invariant the entry is valid.
        unsafe { Route::read(self.0.as_ptr(), &Address(to.octets())) }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // SAFETY: By the invariant we hold a reference.
        unsafe { raw::rs_dst_release(self.0.as_ptr()) };
    }
}

impl Route {
    /// Returns the route of a packet that has no mark, user or port. `interface` is the index of an
    /// interface or a VRF, or 0.
    pub fn between(net: &Net, interface: u32, from: Ipv6Addr, to: Ipv6Addr) -> Self {
        Entry::find(net, interface, from, to).map_or(Self::Other, |entry| entry.read(to))
    }

    /// # Safety
    ///
    /// `entry` is valid.
    unsafe fn read(entry: *mut raw::dst_entry, to: &Address) -> Self {
        let _rcu = rcu::read_lock();
        let mut hop: raw::rs_hop = pin_init::zeroed();
        // SAFETY: The entry and the address are valid, and RCU is held.
        unsafe { raw::rs_route_read(entry, to.as_raw(), &mut hop) };
        // SAFETY: An entry's device stays valid under RCU.
        let interface = unsafe { Interface::hold(hop.dev) };
        match interface {
            _ if hop.is_ipsec => Self::Ipsec,
            _ if hop.is_encapsulated => Self::Other,
            _ if hop.is_local => Self::Local,
            None => Self::Other,
            Some(interface) => Self::Via(Hop {
                interface,
                // SAFETY: Each member of the union is the same 16 bytes.
                address: unsafe { hop.address.in6_u.u6_addr8 }.into(),
                is_gateway: hop.is_gateway,
            }),
        }
    }
}

/// The ACK that TCP would send now, as an `sk_buff` that is never sent.
///
/// # Invariants
///
/// It owns the packet, which has an IP header and holds its own route.
struct Sample(NonNull<raw::sk_buff>);

impl Sample {
    /// Builds a sample and passes it through netfilter. Returns `None` if there is no memory, or if
    /// a hook has taken the packet.
    ///
    /// # Safety
    ///
    /// The sock is locked, `route` is its route, and RCU is held.
    unsafe fn filtered(sock: &Sock, route: &Entry) -> Option<Self> {
        // SAFETY: The sock is locked, the route is its own, and RCU is held.
        let skb = NonNull::new(unsafe { raw::rs_sample_new(sock.as_raw(), route.0.as_ptr()) })?;
        // SAFETY: The helper takes the packet that was built for this sock, and returns it or null.
        NonNull::new(unsafe { raw::rs_sample_filter(sock.as_raw(), skb.as_ptr()) }).map(Self)
    }

    fn route(&self) -> Route {
        let mut to = Address([0; 16]);
        // SAFETY: The packet has an IP header, and `to` has room for its destination.
        let entry = unsafe { raw::rs_sample_route(self.0.as_ptr(), (&raw mut to).cast()) };
        if entry.is_null() {
            return Route::Other;
        }
        // SAFETY: The packet holds the entry.
        unsafe { Route::read(entry, &to) }
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        // SAFETY: By the invariant the packet is ours.
        unsafe { raw::rs_consume_skb(self.0.as_ptr()) };
    }
}

impl Sock {
    /// Runs `work` under the sock's lock, on its present route.
    fn with_route(&self, work: impl FnOnce(&Entry) -> Route) -> Route {
        self.locked(|| {
            if self.is(TcpState::Closed) || self.is(TcpState::Listening) {
                return Route::Other;
            }
            // SAFETY: The sock is locked, and has a peer. A route comes with a reference.
            let entry = NonNull::new(unsafe { raw::rs_sock_route(self.as_raw()) }).map(Entry);
            entry.as_ref().map_or(Route::Other, work)
        })
    }

    /// The route that TCP gives its segments. Sleeps.
    pub fn route(&self) -> Route {
        self.with_route(|entry| entry.read(self.peer_address()))
    }

    /// Returns the route that TCP's segments have once netfilter has seen them. Sleeps.
    pub fn filtered_route(&self) -> Route {
        self.with_route(|entry| {
            let _rcu = rcu::read_lock();
            // IP options may name another first hop, or carry a security label.
            // SAFETY: The sock is locked, and RCU is held.
            if unsafe { raw::rs_sock_has_ip_options(self.as_raw()) } {
                return Route::Other;
            }
            // SAFETY: The sock is locked, `entry` is its route, and RCU is held.
            let sample = unsafe { Sample::filtered(self, entry) };
            sample.map_or(Route::Other, |sample| sample.route())
        })
    }

    /// Returns TCP's smoothed round-trip time.
    pub fn round_trip_ms(&self) -> u32 {
        // SAFETY: This reads one field of a TCP sock.
        unsafe { raw::rs_tcp_round_trip_ms(self.as_raw()) }
    }

    /// How long ago TCP last received data.
    pub fn quiet_ms(&self) -> u32 {
        // SAFETY: This reads one field of a TCP sock.
        unsafe { raw::rs_tcp_quiet_ms(self.as_raw()) }
    }
}

impl Interface {
    /// Returns the route of a packet that has to leave by this interface, as RoCE's do.
    pub fn route(&self, from: Ipv6Addr, to: Ipv6Addr) -> Route {
        self.with_net(|net| Route::between(net, self.index(), from, to))
    }

    /// Returns the MAC address of the router between two addresses, or `None` if they are
    /// neighbours. `EAGAIN` means that the neighbour lookup has only just been started.
    pub fn gateway(&self, from: Ipv6Addr, to: Ipv6Addr) -> Result<Option<Mac>> {
        let entry = self.with_net(|net| Entry::find(net, self.index(), from, to));
        let entry = entry.ok_or(ENETUNREACH)?;
        match entry.read(to) {
            Route::Via(hop) if hop.is_gateway => {}
            Route::Via(_) | Route::Local => return Ok(None),
            Route::Ipsec | Route::Other => return Err(ENETUNREACH),
        }
        let (to, mut mac) = (Address(to.octets()), [0; raw::RS_MAX_ADDR_LEN]);
        // SAFETY: The entry is valid, and `mac` has the length that the helper needs.
        if !unsafe { raw::rs_route_next_hop(entry.0.as_ptr(), to.as_raw(), mac.as_mut_ptr()) } {
            return Err(EAGAIN);
        }
        Ok(mac.first_chunk().copied())
    }
}
