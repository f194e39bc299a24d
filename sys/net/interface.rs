// SPDX-License-Identifier: GPL-2.0

//! Network interfaces, how they are stacked, and the routes through them.

mod policy;
mod route;

pub use policy::{PolicyEvents, PolicyWatch};
pub use route::{Hop, Route};

use super::{Net, Sock};
use crate::sys::{self, adapter, raw};
use core::net::Ipv6Addr;
use kernel::sync::rcu;

/// The greatest depth to which the kernel stacks interfaces.
const MAX_NESTING: u32 = 8;

/// A reference to a `struct net_device`. It delays the interface's removal, so keep it briefly.
///
/// # Invariants
///
/// It holds a reference on the device.
pub struct Interface(*mut raw::net_device);

/// An interface's name, padded with zeros.
pub type InterfaceName = [u8; 16];

/// An IPv6 address with the alignment of an `in6_addr`.
#[repr(C, align(4))]
struct Address([u8; 16]);

impl Address {
    fn as_raw(&self) -> *const raw::in6_addr {
        core::ptr::from_ref(self).cast()
    }
}

/// Calls a helper that only reads an interface's device, and needs RCU for that.
macro_rules! read_under_rcu {
    ($interface:expr, $helper:ident) => {{
        let Interface(dev) = *$interface;
        let _rcu = rcu::read_lock();
        // SAFETY: The device is held, and the helper only reads it, under RCU.
        unsafe { raw::$helper(dev) }
    }};
}

impl Interface {
    /// Returns the interface that has the sock's local address, if that is in the sock's VRF.
    pub fn with_address_of(sock: &Sock) -> Option<Self> {
        let address = sock.local_address();
        let bound = Self::bound_to(sock);
        let vrf = bound.as_ref().map_or(0, Self::vrf);
        if let Some(bound) = bound.filter(|bound| bound.has_address(address)) {
            return Some(bound);
        }
        let _rcu = rcu::read_lock();
        let found = if let Some(ipv4) = address.to_ipv4_mapped() {
            // SAFETY: The sock is valid, and the lookup is under RCU.
            unsafe { raw::rs_ip_dev_find(sock.as_raw(), u32::from_ne_bytes(ipv4.octets())) }
        } else {
            // SAFETY: The sock and the address are valid, and the lookup is under RCU.
            unsafe { raw::rs_ipv6_dev_find(sock.as_raw(), Address(address.octets()).as_raw()) }
        };
        // SAFETY: A device that is found under RCU stays valid under it.
        unsafe { Self::hold(found) }.filter(|owner| owner.vrf() == vrf)
    }

    /// The interface or VRF that the sock is bound to.
    pub fn bound_to(sock: &Sock) -> Option<Self> {
        let _rcu = rcu::read_lock();
        // SAFETY: A device that is found under RCU stays valid under it.
        unsafe { Self::hold(raw::rs_dev_bound_to(sock.as_raw())) }
    }

    /// Looks up an interface by its name.
    pub fn named(net: &Net, name: &InterfaceName) -> Option<Self> {
        let name: InterfaceName = sys::padded(name);
        let _rcu = rcu::read_lock();
        // SAFETY: `padded` terminates the name, and a device that is found under RCU stays valid
        // under it.
        unsafe { Self::hold(raw::dev_get_by_name_rcu(net.as_raw(), name.as_ptr())) }
    }

    /// Takes a reference on a device.
    ///
    /// # Safety
    ///
    /// `dev` is null or valid.
    pub(in crate::sys) unsafe fn hold(dev: *mut raw::net_device) -> Option<Self> {
        if dev.is_null() {
            return None;
        }
        // SAFETY: The device isn't null, so it is valid.
        unsafe { raw::rs_dev_hold(dev) };
        Some(Self(dev))
    }

    /// Returns the `n`th of the interfaces directly below this one.
    fn lower(&self, n: u32) -> Option<Self> {
        let _rcu = rcu::read_lock();
        // SAFETY: The device is held, and one that is found under RCU stays valid under it.
        unsafe { Self::hold(raw::rs_dev_nth_lower(self.0, n)) }
    }

    /// Returns the device at the bottom of the stack, such as a VLAN's parent or a bond's first
    /// member.
    pub fn base(&self) -> Self {
        let mut base = self.clone();
        while let Some(lower) = base.lower(0) {
            base = lower;
        }
        base
    }

    /// Returns whether each frame that this interface sends reaches one for which `is_exit` holds,
    /// changed by one VLAN tag at most. Only bonds, bridges, macvlans and VLANs are known to pass
    /// frames on in that way.
    pub fn leads_only_to(&self, is_exit: &dyn Fn(&Self) -> bool) -> bool {
        self.leads_down(is_exit, true, MAX_NESTING)
    }

    fn leads_down(&self, is_exit: &dyn Fn(&Self) -> bool, may_tag: bool, levels: u32) -> bool {
        if is_exit(self) {
            return true;
        }
        // SAFETY: The device is held.
        let tags = unsafe { raw::rs_dev_is_8021q(self.0) };
        // SAFETY: The device is held.
        let switches = unsafe { raw::rs_dev_is_switch(self.0) };
        let passes_frames_on = switches || (tags && may_tag);
        let Some(levels) = levels.checked_sub(1).filter(|_| passes_frames_on) else {
            return false;
        };
        let mut count = 0u32;
        while let Some(lower) = self.lower(count) {
            if !lower.leads_down(is_exit, may_tag && !tags, levels) {
                return false;
            }
            count = count.saturating_add(1);
        }
        count != 0
    }

    /// Returns the index of the VRF that the interface is or belongs to, or 0.
    pub fn vrf(&self) -> u32 {
        read_under_rcu!(self, rs_dev_vrf)
    }

    /// Returns whether both interfaces are hardware, and in the same bond or team.
    pub fn is_bonded_with(&self, other: &Self) -> bool {
        let bond = read_under_rcu!(self, rs_dev_bond);
        bond != 0
            && bond == read_under_rcu!(other, rs_dev_bond)
            && self.is_adapter()
            && other.is_adapter()
    }

    /// Returns whether the interface is hardware, and not a virtual device.
    pub fn is_adapter(&self) -> bool {
        read_under_rcu!(self, rs_dev_is_adapter)
    }

    /// Returns whether both interfaces have the same `ip link` type, or are both hardware.
    pub fn is_like(&self, other: &Self) -> bool {
        // SAFETY: Both devices are held.
        unsafe { raw::rs_dev_is_like(self.0, other.0) }
    }

    /// Returns whether tc, BPF or nftables sees outgoing frames, and so could redirect them.
    pub fn has_egress_filter(&self) -> bool {
        read_under_rcu!(self, rs_dev_has_egress_filter)
    }

    /// Runs `work`, which must not sleep, on the interface's namespace.
    pub fn with_net<R>(&self, work: impl FnOnce(&Net) -> R) -> R {
        let _rcu = rcu::read_lock();
        // SAFETY: The device is held, and a namespace that it leaves outlasts this section.
        work(unsafe { Net::from_raw(raw::rs_dev_net(self.0)) })
    }

    /// Returns the interface's index, which is never 0.
    pub fn index(&self) -> u32 {
        // SAFETY: The device is held.
        unsafe { raw::rs_dev_index(self.0) }
    }

    pub fn name(&self) -> InterfaceName {
        // SAFETY: The device is held.
        let name = unsafe { raw::rs_dev_name(self.0) }.cast::<InterfaceName>();
        // SAFETY: The name is an array of this size. A concurrent rename only mixes two names.
        sys::padded(&unsafe { name.read_volatile() })
    }

    /// Returns the PNET ID that the firmware has given the interface's port, if any.
    pub fn firmware_pnet_id(&self) -> Option<[u8; 16]> {
        // SAFETY: The device is held, and keeps its parent.
        unsafe { adapter::firmware_pnet_id(raw::rs_dev_parent(self.0), raw::rs_dev_port(self.0)) }
    }

    pub(in crate::sys) fn as_raw(&self) -> *mut raw::net_device {
        self.0
    }

    /// Returns the VLAN ID of the interface or of one below it, or 0.
    pub fn vlan(&self) -> u16 {
        let mut interface = self.clone();
        loop {
            match (read_under_rcu!(&interface, rs_dev_vlan), interface.lower(0)) {
                (0, Some(lower)) => interface = lower,
                (vlan, _) => return vlan,
            }
        }
    }

    pub fn has_address(&self, address: Ipv6Addr) -> bool {
        let ipv6 = address.to_ipv4_mapped().is_none();
        self.addresses(ipv6).any(|(own, _)| own == address)
    }

    /// Returns the addresses of one family with their prefix lengths. IPv4 addresses are mapped.
    pub fn addresses(&self, ipv6: bool) -> impl Iterator<Item = (Ipv6Addr, u8)> + '_ {
        let nth = if ipv6 {
            raw::rs_dev_nth_ipv6
        } else {
            raw::rs_dev_nth_ipv4
        };
        (0..u32::MAX).map_while(move |n| {
            let (mut address, mut len) = (Address([0; 16]), 0);
            let _rcu = rcu::read_lock();
            // SAFETY: The device is held, the walk is under RCU, and both results have room.
            unsafe { nth(self.0, n, (&raw mut address).cast(), &mut len) }
                .then(|| (address.0.into(), len))
        })
    }
}

impl Clone for Interface {
    fn clone(&self) -> Self {
        // SAFETY: The device is held.
        unsafe { raw::rs_dev_hold(self.0) };
        Self(self.0)
    }
}

impl PartialEq for Interface {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Drop for Interface {
    fn drop(&mut self) {
        // SAFETY: By the invariant we hold a reference.
        unsafe { raw::rs_dev_put(self.0) };
    }
}
