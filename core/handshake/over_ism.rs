// SPDX-License-Identifier: GPL-2.0

//! The handshake's part that is SMC-D's alone.

use super::{
    endpoint::{wanted_size, Endpoint, Route},
    host::Host,
};
use crate::{
    clc::{Buffer, BufferSize, Grant, IsmBuffer, IsmId, Reason, Terms},
    core::{
        stats,
        transport::{Inlet, Outlet},
        Connection, Mode,
    },
    ism::{self, GroupKey, Member},
    sys::{errno::ENOLINK, Pages},
    wire::{Gid, List, Role, Version},
};
use kernel::{prelude::*, sync::Arc};

/// How well a device suits a connection, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Loopback,
    /// It has the PNET ID of the connection's interface. Version 1 uses no other.
    SameNetwork,
    NoNetwork,
    /// A client doesn't offer it, but a server may answer with it in version 2.
    OtherNetwork,
}

/// A client's device for version 1. Dropping it sleeps.
pub struct V1Offer {
    pub id: IsmId,
    /// The server looks for the device in this VLAN before it accepts.
    _vlan: ism::VlanHold,
}

impl Host<'_> {
    fn ism_devices(&self) -> impl Iterator<Item = Arc<ism::Device>> + Clone {
        let devices = self.registry.ism.devices.iter();
        devices.filter(|device| !device.dibs.is_removed())
    }

    fn ism_device(&self, id: &IsmId) -> Result<Arc<ism::Device>, Reason> {
        let device = self.ism_devices().find(|device| device.id.gid == id.gid);
        device.ok_or(Reason::NO_DEVICE)
    }

    fn ism_fit(&self, device: &ism::Device) -> Fit {
        if device.is_loopback() {
            return Fit::Loopback;
        }
        match self.registry.pnet.of_ism(&device.dibs) {
            None => Fit::NoNetwork,
            id if id == self.pnet_id() => Fit::SameNetwork,
            _ => Fit::OtherNetwork,
        }
    }

    fn ism_vlan(&self, version: Version) -> Result<u16, Reason> {
        match version {
            Version::V1 => Ok(self.interface().ok_or(Reason::VLAN_UNKNOWN)?.vlan()),
            Version::V2 => Ok(0),
        }
    }

    /// What a client proposes in version 1.
    pub fn ism_v1_offer(&self) -> Option<V1Offer> {
        self.ism_devices()
            .filter(|device| device.speaks_v1() && self.ism_fit(device) == Fit::SameNetwork)
            .find_map(|device| {
                // Naming its fabric offers it for version 2 as well.
                let fabric = if device.speaks_v2() {
                    device.id.fabric
                } else {
                    0
                };
                let id = IsmId {
                    fabric,
                    ..device.id
                };
                let vlan = ism::VlanHold::new(device, self.ism_vlan(Version::V1).ok()?).ok()?;
                Some(V1Offer { id, _vlan: vlan })
            })
    }

    /// What it proposes in version 2: one device on each fabric, since an Accept names only that.
    pub fn ism_offer(&self, v1: Option<&V1Offer>) -> List<IsmId, 8> {
        let mut offer = List::<IsmId, 8>::default();
        let mut add = |id: IsmId| {
            if offer.iter().all(|other| other.fabric != id.fabric) {
                offer.push(id);
            }
        };
        if let Some(v1) = v1.filter(|v1| v1.id.fabric != 0) {
            add(v1.id);
        }
        if let Some(device) = &self.registry.local {
            add(device.id);
        }
        let devices = self.ism_devices().filter(|device| device.speaks_v2());
        for fit in [Fit::Loopback, Fit::SameNetwork, Fit::NoNetwork] {
            for device in devices.clone().filter(|device| self.ism_fit(device) == fit) {
                add(device.id);
            }
        }
        offer
    }

    fn ism_reaches(&self, device: &ism::Device, peer: &IsmId, version: Version) -> bool {
        match version {
            Version::V1 => {
                self.ism_fit(device) == Fit::SameNetwork
                    && self
                        .ism_vlan(version)
                        .is_ok_and(|vlan| device.reaches_in_v1(peer, vlan))
            }
            Version::V2 => device.reaches_in_v2(peer),
        }
    }

    /// A server's best device that reaches `peer`.
    pub fn ism_device_for(&self, peer: &IsmId, version: Version) -> Option<IsmId> {
        if version == Version::V2 && self.local_device(peer).is_some() {
            return Some(*peer);
        }
        self.ism_devices()
            .filter(|device| self.ism_reaches(device, peer, version))
            .min_by_key(|device| self.ism_fit(device))
            .map(|device| device.id)
    }

    fn ism_group_key(&self, role: Role, peer: Gid, terms: &Terms) -> Result<GroupKey, Reason> {
        Ok(GroupKey {
            namespace: self.sock.namespace(),
            role,
            peer,
            vlan: self.ism_vlan(terms.version)?,
            version: terms.version,
            options: terms.options,
        })
    }
}

pub struct IsmRoute {
    device: Arc<ism::Device>,
    group: u32,
    /// Of our DMB.
    token: u64,
}

impl IsmRoute {
    pub fn outlet(&self, peer: &IsmBuffer) -> Result<Outlet, Reason> {
        let outlet = ism::Outlet::open(&self.device, self.token, peer);
        outlet.map(Outlet::Dibs).map_err(|error| match error {
            ENOLINK | ENODEV | ENOMEM => reason_for(error),
            _ => Reason::BAD_TOKEN,
        })
    }

    /// The handshake has succeeded. At a server's first contact, `terms` are the Confirm's.
    pub fn went_live(&self, terms: &Terms) {
        self.device.confirm_contact(self.group, terms);
    }

    /// The peer has lost its side of the group.
    pub fn out_of_sync(&self) {
        self.device.disown_group(self.group);
    }
}

/// The server's end, towards the client's `peer`: on its device `local`, or on another that reaches
/// the client if that one is full.
pub fn accept(
    host: &Host<'_>,
    local: &IsmId,
    peer: &IsmId,
    terms: Terms,
) -> Result<Endpoint, Reason> {
    let key = host.ism_group_key(Role::Server, peer.gid, &terms)?;
    let open_on = |device| {
        let mut terms = terms;
        let member = Member::as_server(&device, key, &mut terms)?;
        open(host, device, member, terms)
    };
    host.ism_device(local).and_then(open_on).or_else(|reason| {
        host.ism_devices()
            .filter(|other| other.id != *local && host.ism_reaches(other, peer, terms.version))
            .find_map(|other| open_on(other).ok())
            .ok_or(reason)
    })
}

/// The client's end, on its device `local`, for the server's buffer `theirs`.
pub fn follow(
    host: &Host<'_>,
    local: &IsmId,
    theirs: &IsmBuffer,
    terms: Terms,
    servers: &Terms,
) -> Result<Endpoint, Reason> {
    let device = host.ism_device(local)?;
    let key = host.ism_group_key(Role::Client, theirs.device.gid, &terms)?;
    let accepted = Terms {
        host_name: servers.host_name,
        system: servers.system,
        ..terms
    };
    let (member, options) = Member::as_client(&device, key, theirs.link_id, &accepted)?;
    open(host, device, member, Terms { options, ..terms })
}

/// The endpoint's `terms.options` are the connection's, at a later contact too.
fn open(
    host: &Host<'_>,
    device: Arc<ism::Device>,
    member: Member,
    terms: Terms,
) -> Result<Endpoint, Reason> {
    let owner = |pages: Pages| {
        let size = pages.len();
        Connection::new(host.sock, Mode::Ism, pages, size)
    };
    let size = wanted_size(host, BufferSize::MAX_ISM);
    let (channel, connection, buffer) =
        ism::Channel::open(member, size, owner).map_err(reason_for)?;
    stats::count_ring(host.sock, Mode::Ism, false, buffer.size != size);
    connection.listen_on(Inlet::Dibs(channel));
    let route = Route::Ism(IsmRoute {
        device,
        group: buffer.link_id,
        token: buffer.token,
    });
    let buffer = Buffer::Ism(buffer);
    Ok(Endpoint::new(connection, Grant { terms, buffer }, route))
}

fn reason_for(error: Error) -> Reason {
    match error {
        ENOSPC => Reason::TOO_MANY_DMBS,
        ENODEV => Reason::NO_DEVICE,
        ENOLINK => Reason::NO_ACTIVE_LINK,
        _ => crate::budget::shortage(),
    }
}
