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
    }
}
