// SPDX-License-Identifier: GPL-2.0

//! What this host has: its identity, its devices and its link groups.

use super::{
    groups::Groups, ism_devices::IsmDevices, local, pnet::Pnet, socket_list::SocketList, Namespace,
};
use crate::{
    clc::{Eid, Eids},
    sys::{
        self, dibs, ib,
        net::{InterfaceWatch, PerNetRegistration},
        ArcCell, Roster,
    },
    wire::PeerId,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

static REGISTRY: ArcCell<Registry> = ArcCell::empty();

/// As many as the C module takes.
const MAX_USER_EIDS: usize = 4;

#[pin_data]
pub struct Registry {
    pub(super) peer_id: PeerId,
    /// Random, so it matches only this host's own, and local sockets need no user EID.
    pub system_eid: Eid,
    /// Changes only while the user EIDs are being edited, and is set when there is none.
    uses_system_eid: Atomic<bool>,
    #[pin]
    user_eids: Roster<Eid>,
    #[pin]
    pub rdma: Groups,
    #[pin]
    pub ism: IsmDevices,
    /// Unless the module's parameter has switched it off.
    pub local: Option<Arc<local::Device>>,
    #[pin]
    pub pnet: Pnet,
    #[pin]
    pub sockets: SocketList,
}

impl Registry {
    pub fn get() -> Option<Arc<Self>> {
        REGISTRY.get()
    }

    fn new(with_local_device: bool) -> Result<Arc<Self>> {
        let mut name = *b"SMC-RS-0000000000000000000000000";
        for (letter, random) in name.iter_mut().skip(7).zip(sys::random::<25>()) {
            *letter = b'A'.wrapping_add(random % 26);
        }
        let system_eid = Eid::parse(&name).ok_or(EINVAL)?;
        let local = with_local_device.then(local::Device::new).transpose()?;
        let registry = pin_init!(Self {
            peer_id: sys::random(),
            system_eid,
            uses_system_eid: Atomic::new(true),
            user_eids <- Roster::new(),
            rdma <- Groups::new(),
            ism <- IsmDevices::new(),
            local,
            pnet <- Pnet::new(),
            sockets <- SocketList::new(),
        });
        Arc::pin_init(registry, GFP_KERNEL)
    }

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

    pub fn add_user_eid(&self, eid: Eid) -> Result {
        self.user_eids.edit(|eids| match eids.len() {
            MAX_USER_EIDS.. => Err(ERANGE),
            _ if eids.contains(&eid) => Err(EEXIST),
            _ => Ok(eids.push(eid, GFP_KERNEL)?),
        })
    }

    /// Takes out the EIDs that `doomed` picks, and fails if there is none. Returns whether that has
    /// put the system EID back in use.
    pub fn remove_user_eids(&self, doomed: impl Fn(&Eid) -> bool) -> Result<bool> {
        let mut revived = false;
        self.user_eids.edit(|eids| {
            eids.iter().any(&doomed).then_some(()).ok_or(ENOENT)?;
            eids.retain(|eid| !doomed(eid));
            revived = eids.is_empty() && !self.uses_system_eid.xchg(true, Relaxed);
            Ok(())
        })?;
        Ok(revived)
    }

    /// `ENOENT` if that would leave no EID.
    pub fn use_system_eid(&self, on: bool) -> Result {
        self.user_eids.edit(|eids| {
            (on || !eids.is_empty()).then_some(()).ok_or(ENOENT)?;
            self.uses_system_eid.store(on, Relaxed);
            Ok(())
        })
    }

    /// The bytes in the rings that connections have, and in those kept for later ones, in the
    /// namespaces that `counts` picks.
    pub fn ring_memory(&self, counts: impl Fn(u64) -> bool) -> Result<(u64, u64)> {
        let (mut in_use, mut cached) = (0u64, 0u64);
        for group in self
            .rdma
            .list()?
            .iter()
            .filter(|it| counts(it.key.namespace))
        {
            let info = group.info();
            in_use = in_use.saturating_add(info.bytes_in_use);
            cached = cached.saturating_add(info.bytes_cached);
        }
        for device in self.ism.devices.iter() {
            let groups = device.groups()?;
            in_use = groups
                .iter()
                .filter(|group| counts(group.key.namespace))
                .map(|group| group.buffer_bytes)
                .fold(in_use, u64::saturating_add);
        }
        Ok((in_use, cached))
    }
}

/// A new device has its PNET IDs before a transport hears of it.
impl dibs::Client for Registry {
    fn added(device: Arc<dibs::Device>) {
        Self::get().inspect(|registry| registry.pnet.ism_added(&device));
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

/// The registry and its device clients. Dropping it ends the connections that outlived their
/// sockets.
pub struct Running {
    _shrinker: sys::Shrinker,
    _dibs: dibs::Registration,
    _ib: ib::Registration,
    _interfaces: InterfaceWatch,
    _published: Published,
    _namespaces: PerNetRegistration<Namespace>,
}

impl Running {
    pub fn start(with_local_device: bool) -> Result<Self> {
        let namespaces = PerNetRegistration::new()?;
        REGISTRY.replace(Some(Registry::new(with_local_device)?));
        let published = Published;
        let interfaces = InterfaceWatch::new::<Pnet>()?;
        let ib = ib::Registration::new::<Groups>()?;
        let shrinker = sys::Shrinker::new::<Groups>()?;
        let dibs = dibs::Registration::new::<Registry>()?;
        Ok(Self {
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
        // DIBS refuses to let a client go that still has buffers, before it removes any device.
        if let Some(registry) = Registry::get() {
            registry.ism.retire();
            registry.local.iter().for_each(|device| device.shut_down());
        }
    }
}
