// SPDX-License-Identifier: GPL-2.0

//! `smcctl devices`.

use crate::{
    kernel::devices::Device,
    output::{cell, Row},
};
use serde_json::{json, Value};

fn state(device: &Device) -> &'static str {
    if device.is_active {
        "active"
    } else {
        "down"
    }
}

impl Row for Device {
    const HEADINGS: &'static [&'static str] = &[
        "TRANSPORT",
        "DEVICE",
        "PORT",
        "STATE",
        "INTERFACE",
        "PNET-ID",
        "LINKS",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.transport.name().to_owned(),
            self.name.clone(),
            cell(self.port),
            state(self).to_owned(),
            cell(self.interface.as_ref()),
            cell(self.pnet_id.as_ref()),
            self.links.to_string(),
        ]
    }

    fn json(&self) -> Value {
        json!({
            "transport": self.transport.name(),
            "device": self.name,
            "port": self.port,
            "state": state(self),
            "interface": self.interface,
            "pnet_id": self.pnet_id,
            "pci_id": self.pci_id,
            "links": self.links,
        })
    }
}
