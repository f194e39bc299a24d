// SPDX-License-Identifier: GPL-2.0

//! What this host has: its identity, its devices and its link groups.

use super::{
    draining::Unloading,
    ism_devices::IsmDevices,
    local_device,
    pnet::Pnet,
    rdma::{PolicyWork, RdmaHost},
    socket_list::{Listed, SocketList},
    Namespace,
};
use crate::{
    clc::{Eid, Eids},
    core::Connection,
    ib::Groups,
    sys::{
        self, dibs, ib, invariant,
        net::{InterfaceWatch, PerNetRegistration, PolicyWatch},
        ArcCell, Atomic, RcuVec,
    },
    wire::PeerId,
};
use core::hash::{Hash, Hasher};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

static REGISTRY: ArcCell<Registry> = ArcCell::empty();

/// The C module takes this many user EIDs.
const MAX_USER_EIDS: usize = 4;

/// The state that all namespaces share. There is one registry while the module is loaded.
#[pin_data]
pub struct Registry {
    /// The peer ID in our Declines. Link groups get theirs from `peer_id_for`.
    pub(in crate::core) peer_id: PeerId,
    /// The secret key of `peer_id_for`.
    peer_id_key: [u64; 2],
    /// This matches only this machine's own, so local sockets need no user EID.
    pub system_eid: Eid,
    /// This changes only under the lock of `user_eids`, and is set whenever that list is empty.
    uses_system_eid: Atomic<bool>,
    #[pin]
    user_eids: RcuVec<Eid>,
    #[pin]
    pub rdma: Groups,
    pub(super) policy_work: Arc<PolicyWork>,
    #[pin]
    pub ism: IsmDevices,
    /// The local device, unless the module's parameter has switched it off.
    pub local: Option<Arc<local_device::Device>>,
    #[pin]
    pub pnet: Pnet,
    #[pin]
    pub sockets: SocketList<dyn Listed>,
    /// The connections whose sockets are closed, and that could still return to TCP.
    #[pin]
    pub(in crate::core) orphans: SocketList<Connection>,
    pub(super) unloading: Arc<Unloading>,
}

/// Returns the machine's EID on s390, and a random one elsewhere.
fn system_eid() -> Result<Eid> {
    if let Some((ident, machine)) = sys::s390_cpu_id() {
        return Ok(Eid::of_s390(ident, machine));
    }
    let mut name = *b"SMC-RS-0000000000000000000000000";
    for (letter, random) in name.iter_mut().skip(7).zip(sys::random::<25>()) {
        *letter = b'A'.wrapping_add(random % 26);
    }
    Eid::parse(&name).ok_or(EINVAL)
}

impl Registry {
    /// Returns the registry, or `None` while the module is being loaded or unloaded.
    pub fn get() -> Option<Arc<Self>> {
        REGISTRY.get()
    }

    /// Runs `look`, which must not sleep, on the registry without taking a reference.
    #[inline]
    pub fn peek<R>(look: impl FnOnce(&Self) -> R) -> Option<R> {
        REGISTRY.peek(|it| Some(look(it)))
    }

    fn new(with_local_device: bool) -> Result<Arc<Self>> {
        let system_eid = system_eid()?;
        let local = with_local_device
            .then(local_device::Device::new)
            .transpose()?;
        let policy_work = PolicyWork::new()?;
        let unloading = Unloading::new()?;
        let registry = pin_init!(Self {
            peer_id: sys::random(),
            peer_id_key: [sys::random_u64(), sys::random_u64()],
            system_eid,
            uses_system_eid: Atomic::new(true),
            user_eids <- RcuVec::new(),
            rdma <- Groups::new(&RdmaHost),
            policy_work,
            ism <- IsmDevices::new(),
            local,
            pnet <- Pnet::new(),
            sockets <- SocketList::new(),
            orphans <- SocketList::new(),
            unloading,
        });
        Arc::pin_init(registry, GFP_KERNEL)
    }

    /// Returns the peer ID that this host uses in one `relation`. A peer keeps the link groups of
    /// two IDs apart, and can't work out one ID from another.
    #[allow(deprecated)] // The replacement is in `std`.
    pub(in crate::core) fn peer_id_for(&self, relation: impl Hash) -> PeerId {
        let [first, second] = self.peer_id_key;
        let mut hasher = core::hash::SipHasher::new_with_keys(first, second);
        relation.hash(&mut hasher);
        hasher.finish().to_ne_bytes()
    }

    /// Returns the EIDs that a handshake may offer or accept.
    pub fn eids(&self) -> Eids {
        let mut eids = Eids {
            system: self
                .uses_system_eid
                .load(Relaxed)
                .then_some(self.system_eid),
            user: Default::default(),
        };
        for eid in self.user_eids.iter() {
            eids.user.push(eid);
        }
        eids
    }

    /// Adds a user EID. This fails with `ERANGE` if the list is full, and with `EEXIST` if it has
    /// `eid` already.
    pub fn add_user_eid(&self, eid: Eid) -> Result {
        self.user_eids.edit(|eids| match eids.len() {
            MAX_USER_EIDS.. => Err(ERANGE),
            _ if eids.contains(&eid) => Err(EEXIST),
            _ => Ok(eids.push(eid, GFP_KERNEL)?),
        })
    }

    /// Removes the user EIDs that `matches` picks, and fails with `ENOENT` if there is none.
    /// Returns whether that has put the system EID back in use.
    pub fn remove_user_eids(&self, matches: impl Fn(&Eid) -> bool) -> Result<bool> {
        let mut reenabled = false;
        self.user_eids.edit(|eids| {
            if !eids.iter().any(&matches) {
                return Err(ENOENT);
            }
            eids.retain(|eid| !matches(eid));
            reenabled = eids.is_empty() && !self.uses_system_eid.xchg(true, Relaxed);
            Ok(())
        })?;
        Ok(reenabled)
    }

    /// Switches the system EID on or off. This fails with `ENOENT` if it would leave no EID.
    pub fn use_system_eid(&self, on: bool) -> Result {
        self.user_eids.edit(|eids| {
            if !on && eids.is_empty() {
                return Err(ENOENT);
            }
            self.uses_system_eid.store(on, Relaxed);
            Ok(())
        })
    }

    /// Returns the bytes in the rings that connections have, and in those that are cached for later
    /// ones. It covers the namespaces whose cookies `counts` accepts.
    pub fn ring_memory(&self, counts: impl Fn(u64) -> bool) -> Result<(u64, u64)> {
        let (mut in_use, mut cached) = (0u64, 0u64);
        for group in self
            .rdma
            .list()?
            .iter()
            .filter(|it| counts(it.key.namespace))
        {
            let info = group.info();
            in_use = invariant::add(in_use, info.bytes_in_use);
            cached = invariant::add(cached, info.bytes_cached);
        }
        for device in self.ism.devices.iter() {
            let groups = device.groups()?;
            in_use = groups
                .iter()
                .filter(|group| counts(group.key.namespace))
                .map(|group| group.buffer_bytes)
                .fold(in_use, invariant::add);
        }
        Ok((in_use, cached))
    }
}

impl dibs::Client for Registry {
    fn added(device: Arc<dibs::Device>) {
        // The device must have its PNET ID before a handshake can find it.
        if let Some(registry) = Self::get() {
            registry.pnet.ism_added(&device);
        }
        IsmDevices::added(device);
    }

    fn removed(device: &Arc<dibs::Device>) {
        IsmDevices::removed(device);
    }
}

/// Unpublishes the registry when it is dropped.
struct Published;

impl Drop for Published {
    fn drop(&mut self) {
        REGISTRY.replace(None);
    }
}

/// The registry, with its registrations for the kernel's events. Dropping it sleeps, and ends the
/// connections that have outlived their sockets. The fields are dropped from the top down.
pub struct Running {
    _policies: PolicyWatch,
    _shrinker: sys::Shrinker,
    _dibs: dibs::Registration,
    _ib: ib::Registration,
    _interfaces: InterfaceWatch,
    _published: Published,
    _namespaces: PerNetRegistration<Namespace>,
}

impl Running {
    /// Publishes the registry, and registers for devices and events. This sleeps.
    pub fn start(with_local_device: bool) -> Result<Self> {
        sys::might_sleep();
        let namespaces = PerNetRegistration::new()?;
        REGISTRY.replace(Some(Registry::new(with_local_device)?));
        let published = Published;
        let interfaces = InterfaceWatch::new::<Pnet>()?;
        let ib = ib::Registration::new::<RdmaHost>()?;
        let shrinker = sys::Shrinker::new::<RdmaHost>()?;
        let dibs = dibs::Registration::new::<Registry>()?;
        Ok(Self {
            _policies: PolicyWatch::new::<RdmaHost>()?,
            _shrinker: shrinker,
            _dibs: dibs,
            _ib: ib,
            _interfaces: interfaces,
            _published: published,
            _namespaces: namespaces,
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        sys::might_sleep();
        // DIBS refuses to unregister a client that still has buffers, and checks that before it
        // removes any device.
        if let Some(registry) = Registry::get() {
            registry.ism.retire();
            registry.local.iter().for_each(|device| device.shut_down());
        }
    }
}
