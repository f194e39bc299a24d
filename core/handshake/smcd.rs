// SPDX-License-Identifier: GPL-2.0

//! SMC-D's part of the handshake: which ISM devices are offered and chosen, and the endpoint on
//! one.

use super::{
    endpoint::{wanted_size, Endpoint, Route},
    host::Host,
};
use crate::{
    clc::{AcceptConfirm, Buffer, BufferSize, GroupParams, IsmBuffer, IsmId, Reason},
    core::{
        host::local_device,
        stats,
        transport::{smcd, Tx},
        Mode,
    },
    ism::{self, GroupKey, Member},
    sys::{errno::ENOLINK, net::Sock},
    wire::{Gid, List, Role, Version},
};
use kernel::{prelude::*, sync::Arc};

/// How well a device suits a connection, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Preference {
    /// The device is the DIBS loopback.
    Loopback,
    /// The device has the PNET ID of the connection's interface. Version 1 uses no other kind.
    SameNetwork,
    /// The device has no PNET ID.
    NoNetwork,
    /// The device has another PNET ID. A client doesn't offer it, but a version 2 server may answer
    /// with it.
    OtherNetwork,
}

/// The device that a client offers in version 1. Dropping it sleeps.
pub struct V1Offer {
    pub id: IsmId,
    /// This keeps the device in the VLAN, where the server looks for it before it accepts.
    _vlan: ism::VlanHold,
}

/// The transport behind one of our ISM IDs. On the wire, the local device is an ISM device too.
pub enum IsmDevice<'a> {
    Local(&'a Arc<local_device::Device>),
    Dibs,
}

impl Host<'_> {
    /// Returns which transport our device `id` belongs to.
    pub fn classify_ism(&self, id: &IsmId) -> IsmDevice<'_> {
        self.local_device(id)
            .map_or(IsmDevice::Dibs, IsmDevice::Local)
    }

    fn ism_devices(&self) -> impl Iterator<Item = Arc<ism::Device>> + Clone {
        let devices = self.registry.ism.devices.iter();
        devices.filter(|device| !device.dibs.is_removed())
    }

    fn ism_device(&self, id: &IsmId) -> Result<Arc<ism::Device>, Reason> {
        let device = self.ism_devices().find(|device| device.id.gid == id.gid);
        device.ok_or(Reason::NO_DEVICE)
    }

    fn ism_preference(&self, device: &ism::Device) -> Preference {
        if device.is_loopback() {
            return Preference::Loopback;
        }
        match self.registry.pnet.of_ism(&device.dibs) {
            None => Preference::NoNetwork,
            id if id == self.pnet_id() => Preference::SameNetwork,
            _ => Preference::OtherNetwork,
        }
    }

    /// Returns the VLAN of the link group, or 0 for none. Only version 1 has VLANs.
    fn ism_vlan(&self, version: Version) -> Result<u16, Reason> {
        match version {
            Version::V1 => Ok(self.interface().ok_or(Reason::VLAN_UNKNOWN)?.vlan()),
            Version::V2 => Ok(0),
        }
    }

    /// Returns the device that a client proposes in version 1.
    pub fn ism_v1_offer(&self) -> Option<V1Offer> {
        self.ism_devices()
            .filter(|device| {
                device.speaks_v1() && self.ism_preference(device) == Preference::SameNetwork
            })
            .find_map(|device| {
                // A Proposal that names the device's fabric offers it for version 2 as well.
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

    /// Returns the devices that a client proposes in version 2, the best first. There is one for
    /// each fabric, because an Accept names only the fabric.
    pub fn ism_v2_offer(&self, v1: Option<&V1Offer>) -> List<IsmId, 8> {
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
        for preference in [
            Preference::Loopback,
            Preference::SameNetwork,
            Preference::NoNetwork,
        ] {
            for device in devices
                .clone()
                .filter(|device| self.ism_preference(device) == preference)
            {
                add(device.id);
            }
        }
        offer
    }

    fn ism_reaches(&self, device: &ism::Device, peer: &IsmId, version: Version) -> bool {
        match version {
            Version::V1 => {
                self.ism_preference(device) == Preference::SameNetwork
                    && self
                        .ism_vlan(version)
                        .is_ok_and(|vlan| device.reaches_in_v1(peer, vlan))
            }
            Version::V2 => device.reaches_in_v2(peer),
        }
    }

    /// Returns the server's best device that reaches `peer`.
    pub fn ism_device_for(&self, peer: &IsmId, version: Version) -> Option<IsmId> {
        if version == Version::V2 && self.local_device(peer).is_some() {
            return Some(*peer);
        }
        self.ism_devices()
            .filter(|device| self.ism_reaches(device, peer, version))
            .min_by_key(|device| self.ism_preference(device))
            .map(|device| device.id)
    }

    fn ism_group_key(
        &self,
        role: Role,
        peer: Gid,
        params: &GroupParams,
    ) -> Result<GroupKey, Reason> {
        Ok(GroupKey {
            namespace: self.sock.namespace(),
            role,
            peer,
            vlan: self.ism_vlan(params.version)?,
            version: params.version,
            options: params.options,
        })
    }
}

/// SMC-D's state for an endpoint.
pub struct IsmRoute {
    device: Arc<ism::Device>,
    /// The ID of our link group.
    group: u32,
    /// The token of our DMB.
    token: u64,
}

impl IsmRoute {
    /// Returns the sending half for the peer's DMB.
    pub fn tx(&self, sock: &Sock, peer: &IsmBuffer) -> Result<Tx, Reason> {
        let tx = ism::Tx::open(&self.device, self.token, sock, peer);
        tx.map(Tx::Smcd).map_err(|error| match error {
            ENOLINK | ENODEV | ENOMEM => reason_for(error),
            _ => Reason::BAD_TOKEN,
        })
    }

    /// Records in the link group that the handshake has succeeded. At a server's first contact,
    /// `params` have the values from the Confirm.
    pub fn opened(&self, params: &GroupParams) {
        self.device.confirm_contact(self.group, params);
    }

    /// Stops using the link group, because the peer has lost its side of it.
    pub fn out_of_sync(&self) {
        self.device.disown_group(self.group);
    }
}

/// Creates the server's endpoint for the client's device `peer`. It is on our device `local` or, if
/// that one is full, on another that reaches the client.
#[inline(never)]
pub fn server_endpoint(
    host: &Host<'_>,
    local: &IsmId,
    peer: &IsmId,
    params: GroupParams,
) -> Result<Endpoint, Reason> {
    let key = host.ism_group_key(Role::Server, peer.gid, &params)?;
    let create_on = |device| {
        let mut params = params;
        let member = Member::as_server(&device, key, &mut params)?;
        open(host, device, member, params)
    };
    host.ism_device(local)
        .and_then(create_on)
        .or_else(|reason| {
            host.ism_devices()
                .filter(|other| other.id != *local && host.ism_reaches(other, peer, params.version))
                .find_map(|other| create_on(other).ok())
                .ok_or(reason)
        })
}

/// Creates the client's endpoint on its device `local`, for the server's buffer `theirs`. `params`
/// are those of our Confirm.
#[inline(never)]
pub fn client_endpoint(
    host: &Host<'_>,
    local: &IsmId,
    theirs: &IsmBuffer,
    params: GroupParams,
    accept_params: &GroupParams,
) -> Result<Endpoint, Reason> {
    let device = host.ism_device(local)?;
    let key = host.ism_group_key(Role::Client, theirs.device.gid, &params)?;
    let accepted = GroupParams {
        host_name: accept_params.host_name,
        system: accept_params.system,
        ..params
    };
    let (member, options) = Member::as_client(&device, key, theirs.link_id, &accepted)?;
    open(host, device, member, GroupParams { options, ..params })
}

/// Registers a DMB, and creates the connection and the endpoint for it. `params.options` must be
/// the connection's options, also at a subsequent contact, whose messages don't carry them.
fn open(
    host: &Host<'_>,
    device: Arc<ism::Device>,
    member: Member,
    params: GroupParams,
) -> Result<Endpoint, Reason> {
    let owner = |pages| smcd::new_connection(host.sock, pages);
    let size = wanted_size(host, BufferSize::MAX_ISM);
    let (channel, connection, buffer) =
        ism::Channel::open(member, host.sock, size, owner).map_err(reason_for)?;
    stats::count_ring(host.sock, Mode::Ism, false, buffer.size != size);
    smcd::attach(&connection, channel);
    let route = Route::Ism(IsmRoute {
        device,
        group: buffer.link_id,
        token: buffer.token,
    });
    let buffer = Buffer::Ism(buffer);
    Ok(Endpoint::new(
        connection,
        AcceptConfirm { params, buffer },
        route,
    ))
}

/// Returns the reason to report for an error from `ism`.
fn reason_for(error: Error) -> Reason {
    match error {
        ENOSPC => Reason::TOO_MANY_DMBS,
        ENODEV => Reason::NO_DEVICE,
        ENOLINK => Reason::NO_ACTIVE_LINK,
        _ => crate::budget::shortage(),
    }
}
