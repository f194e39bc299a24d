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

/// Says why the device isn't used, or else what has gone wrong in it.
fn note(device: &Device) -> Option<String> {
    if let Some(unusable) = device.unusable {
        return Some(format!("not used: {}", unusable.text));
    }
    let faults = device.faults?;
    let counts = [
        ("failed completions", faults.failed_completions),
        ("queue pair events", faults.queue_pair_events),
        ("failed mappings", faults.failed_mappings),
    ];
    let counts = counts.iter().filter(|(_, count)| *count != 0);
    let parts: Vec<_> = counts.map(|(what, n)| format!("{what}: {n}")).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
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
        "NOTE",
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
            cell(note(self)),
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
            "unusable": self.unusable.map(|it| it.word),
            "failed_completions": self.faults.map(|it| it.failed_completions),
            "queue_pair_events": self.faults.map(|it| it.queue_pair_events),
            "failed_mappings": self.faults.map(|it| it.failed_mappings),
        })
    }
}
