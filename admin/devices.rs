// SPDX-License-Identifier: GPL-2.0

//! The commands that list devices.

use super::format::pnet_text;
use crate::{
    clc::IsmId,
    core::{
        pnet::{AssignedId, PnetDevice, PORTS},
        Registry,
    },
    llc::{LinkId, Symmetry},
    sys::{
        self,
        abi::*,
        genl::{Kind, Message, Replies, Request},
        ib, Adapter, DeviceName, Pci,
    },
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

/// The attributes of a request for the SMC-D devices.
pub const FILTER: &[(u32, Kind)] = &[(SMC_RS_NLA_ALL_DEVICES, Kind::Flag)];

fn write_pci(message: &mut Message<'_>, pci: &Pci) -> Result {
    message.put(SMC_NLA_DEV_PCI_FID, pci.function)?;
    message.put(SMC_NLA_DEV_PCI_CHID, pci.channel)?;
    message.put(SMC_NLA_DEV_PCI_VENDOR, pci.vendor)?;
    message.put(SMC_NLA_DEV_PCI_DEVICE, pci.device)?;
    message.text(SMC_NLA_DEV_PCI_ID, &pci.address)
}

fn write_pnet_id(message: &mut Message<'_>, assigned: Option<AssignedId>) -> Result {
    message.put(
        SMC_NLA_DEV_PORT_PNET_USR,
        assigned.is_some_and(|assigned| assigned.from_table),
    )?;
    message.text(
        SMC_NLA_DEV_PORT_PNETID,
        &pnet_text(assigned.map(|assigned| assigned.id)),
    )
}

/// An SMC-D device in a listing.
struct IsmDevice {
    id: IsmId,
    name: DeviceName,
    pci: Option<Pci>,
    assigned: Option<AssignedId>,
    groups: usize,
}

impl IsmDevice {
    fn write(self, message: &mut Message<'_>) -> Result {
        message.put(SMC_NLA_DEV_USE_CNT, u32::try_from(self.groups)?)?;
        // A device with a link group is critical, since an SMC-D group has no other device to move
        // to.
        message.put(SMC_NLA_DEV_IS_CRIT, self.groups != 0)?;
        let without_pci = Pci {
            channel: self.id.fabric,
            ..Pci::default()
        };
        write_pci(message, &self.pci.unwrap_or(without_pci))?;
        message.nest(SMC_NLA_DEV_PORT, |port| write_pnet_id(port, self.assigned))?;
        message.text(SMC_RS_NLA_DEV_NAME, &self.name)?;
        message.bytes(SMC_RS_NLA_DEV_GID, &self.id.gid)
    }
}

/// Lists the SMC-D devices. The local device and the DIBS loopback appear only if the request asks
/// for all devices.
pub fn of_ism(request: &Request<'_>, replies: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    let wants_all = request.bytes(SMC_RS_NLA_ALL_DEVICES).is_some();
    let mut list = |device: IsmDevice| {
        replies.add(|message| message.nest(SMC_GEN_DEV_SMCD, |nest| device.write(nest)))
    };
    if let Some(device) = registry.local.as_ref().filter(|_| wants_all) {
        list(IsmDevice {
            id: device.id,
            name: sys::padded(b"local"),
            pci: None,
            assigned: None,
            groups: device.groups(&registry)?.len(),
        })?;
    }
    for device in registry.ism.devices.iter() {
        let known = registry
            .pnet
            .devices()
            .find(|known| known.adapter.is_ism(&device.dibs));
        if let Some(known) = known.filter(|_| wants_all || !device.is_loopback()) {
            let [assigned, _] = known.ids;
            list(IsmDevice {
                id: device.id,
                name: known.adapter.name().unwrap_or([0; 64]),
                pci: known.adapter.pci(),
                assigned,
                groups: device.group_count(),
            })?;
        }
    }
    Ok(())
}

/// How link groups use an RDMA device.
#[derive(Default)]
struct LinkUse {
    /// The number of links on each port.
    links: [u32; PORTS as usize],
    /// A link group on this device has no link on another port of ours.
    is_critical: bool,
}

impl LinkUse {
    fn of(registry: &Registry, device: &Arc<ib::Device>) -> Result<Self> {
        let mut usage = Self::default();
        for group in registry.rdma.list()? {
            let links = LinkId::ALL.into_iter().filter_map(|id| group.link_info(id));
            for link in links.filter(|link| Arc::ptr_eq(&link.port.device, device)) {
                let index = link.port.source.port.wrapping_sub(1) as usize;
                if let Some(count) = usage.links.get_mut(index) {
                    *count = sys::invariant::add(*count, 1);
                }
                usage.is_critical |= matches!(
                    group.info().symmetry,
                    Symmetry::Single | Symmetry::AsymmetricLocal
                );
            }
        }
        Ok(usage)
    }
}

/// Writes why the device can't be used, and what has gone wrong in it.
fn write_health(message: &mut Message<'_>, device: &ib::Device) -> Result {
    if let Some(reason) = device.why_unusable() {
        message.put(SMC_RS_NLA_DEV_UNUSABLE, reason as u32)?;
    }
    let faults = &device.faults;
    message.put(
        SMC_RS_NLA_DEV_FAILED_COMPLETIONS,
        faults.completions.load(Relaxed),
    )?;
    message.put(
        SMC_RS_NLA_DEV_QUEUE_PAIR_EVENTS,
        faults.events.load(Relaxed),
    )?;
    message.put(
        SMC_RS_NLA_DEV_FAILED_MAPPINGS,
        faults.mappings.load(Relaxed),
    )
}

fn write_rdma(message: &mut Message<'_>, known: &PnetDevice, usage: &LinkUse) -> Result {
    message.put(SMC_NLA_DEV_IS_CRIT, usage.is_critical)?;
    if let Some(pci) = known.adapter.pci() {
        write_pci(message, &pci)?;
    }
    message.text(
        SMC_NLA_DEV_IB_NAME,
        &known.adapter.name().unwrap_or([0; 64]),
    )?;
    let ports = [(1, SMC_NLA_DEV_PORT), (2, SMC_NLA_DEV_PORT2)].into_iter();
    for (((number, attribute), assigned), links) in ports.zip(known.ids).zip(usage.links) {
        let Some(port) = known.adapter.rdma_port(number) else {
            continue;
        };
        message.nest(attribute, |nest| {
            write_pnet_id(nest, assigned)?;
            nest.put(SMC_NLA_DEV_PORT_NETDEV, port.interface)?;
            nest.put(SMC_NLA_DEV_PORT_VALID, true)?;
            nest.put(SMC_NLA_DEV_PORT_STATE, port.is_active)?;
            nest.put(SMC_NLA_DEV_PORT_LNK_CNT, links)
        })?;
    }
    Ok(())
}

/// Lists the RDMA devices that are visible in the request's namespace.
pub fn of_rdma(request: &Request<'_>, replies: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    for known in registry.pnet.devices() {
        let device = match &known.adapter {
            Adapter::Rdma(device) => device,
            Adapter::Ism(_) => continue,
        };
        if known.adapter.is_visible_in(request.net()) {
            let usage = LinkUse::of(&registry, device)?;
            let write = |nest: &mut Message<'_>| {
                write_rdma(nest, &known, &usage)?;
                write_health(nest, device)
            };
            replies.add(|message| message.nest(SMC_GEN_DEV_SMCR, write))?;
        }
    }
    Ok(())
}
