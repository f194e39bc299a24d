// SPDX-License-Identifier: GPL-2.0

//! SMC-D devices, and the ports of RDMA devices.

use super::{
    attributes::Attributes,
    family::{attribute, Family},
    interfaces,
    module::{self, Module},
    Transport,
};
use crate::{abi::*, error::Result};
use std::path::Path;

/// An SMC-D device, or one port of an RDMA device.
pub struct Device {
    pub transport: Transport,
    pub name: String,
    pub port: Option<u8>,
    pub is_active: bool,
    pub interface: Option<String>,
    pub pnet_id: Option<String>,
    pub pci_id: Option<String>,
    pub links: u64,
    /// The module makes no link on the device, for this reason.
    pub unusable: Option<Unusable>,
    /// The C module counts no faults, and an SMC-D device has none of these.
    pub faults: Option<Faults>,
}

/// Why an RDMA device can't carry links.
#[derive(Clone, Copy)]
pub struct Unusable {
    pub word: &'static str,
    pub text: &'static str,
}

impl Unusable {
    fn of(code: u64) -> Self {
        let (word, text) = match u32::try_from(code) {
            Ok(SMC_RS_UNUSABLE_NOT_ROCE) => ("not_roce", "it speaks InfiniBand or iWARP, not RoCE"),
            Ok(SMC_RS_UNUSABLE_NO_QUEUE_PAIRS) => (
                "no_queue_pairs",
                "its driver gives the kernel no reliable queue pairs",
            ),
            Ok(SMC_RS_UNUSABLE_NO_FAST_REGISTRATION) => {
                ("no_fast_registration", "it has no fast memory registration")
            }
            Ok(SMC_RS_UNUSABLE_PAGE_SIZE) => ("page_size", "it can't use the kernel's page size"),
            Ok(SMC_RS_UNUSABLE_SHORT_QUEUES) => ("short_queues", "its queues are too short"),
            _ => (
                "unknown",
                "the module gives a reason that smcctl doesn't know",
            ),
        };
        Self { word, text }
    }
}

/// What has gone wrong in an RDMA device, on any of its ports.
#[derive(Clone, Copy)]
pub struct Faults {
    pub failed_completions: u64,
    pub queue_pair_events: u64,
    pub failed_mappings: u64,
}

impl Faults {
    fn of(device: &Attributes) -> Option<Self> {
        Some(Self {
            failed_completions: device.number(SMC_RS_NLA_DEV_FAILED_COMPLETIONS)?,
            queue_pair_events: device.number(SMC_RS_NLA_DEV_QUEUE_PAIR_EVENTS)?,
            failed_mappings: device.number(SMC_RS_NLA_DEV_FAILED_MAPPINGS)?,
        })
    }
}

impl Device {
    /// Of the RDMA drivers, only soft-RoCE gives its devices the file `parent`.
    pub fn is_soft_roce(&self) -> bool {
        let directory = Path::new("/sys/class/infiniband").join(&self.name);
        self.transport == Transport::SmcR && directory.join("parent").exists()
    }
}

pub fn list() -> Result<Vec<Device>> {
    let family = Family::general()?;
    let interfaces = interfaces::names()?;
    // This attribute asks for the loopback device too. The C module refuses it.
    let all = match module::require_any()? {
        Module::Rust => vec![attribute(SMC_RS_NLA_ALL_DEVICES, &[])],
        Module::C => Vec::new(),
    };
    let mut devices = Vec::new();
    for reply in family.list("SMC-D devices", SMC_NETLINK_GET_DEV_SMCD, &all)? {
        devices.extend(reply.nest(SMC_GEN_DEV_SMCD).as_ref().map(ism_device));
    }
    for reply in family.list("RDMA devices", SMC_NETLINK_GET_DEV_SMCR, &[])? {
        let device = reply.nest(SMC_GEN_DEV_SMCR).unwrap_or_default();
        for (number, kind) in [(1, SMC_NLA_DEV_PORT), (2, SMC_NLA_DEV_PORT2)] {
            devices.extend(device.nest(kind).map(|port| {
                Device {
                    transport: Transport::SmcR,
                    name: device.text(SMC_NLA_DEV_IB_NAME).unwrap_or_default(),
                    port: Some(number),
                    is_active: port.count(SMC_NLA_DEV_PORT_STATE) != 0,
                    interface: interfaces
                        .get(&port.count(SMC_NLA_DEV_PORT_NETDEV))
                        .cloned(),
                    pnet_id: port.text(SMC_NLA_DEV_PORT_PNETID),
                    pci_id: device.text(SMC_NLA_DEV_PCI_ID),
                    links: port.count(SMC_NLA_DEV_PORT_LNK_CNT),
                    unusable: device.number(SMC_RS_NLA_DEV_UNUSABLE).map(Unusable::of),
                    faults: Faults::of(&device),
                }
            }));
        }
    }
    Ok(devices)
}

fn ism_device(device: &Attributes) -> Device {
    Device {
        transport: Transport::SmcD,
        name: device
            .text(SMC_RS_NLA_DEV_NAME)
            .or(device.text(SMC_NLA_DEV_PCI_ID))
            .unwrap_or_default(),
        port: None,
        is_active: true,
        interface: None,
        pnet_id: device
            .nest(SMC_NLA_DEV_PORT)
            .and_then(|port| port.text(SMC_NLA_DEV_PORT_PNETID)),
        pci_id: device.text(SMC_NLA_DEV_PCI_ID),
        links: device.count(SMC_NLA_DEV_USE_CNT),
        unusable: None,
        faults: None,
    }
}
