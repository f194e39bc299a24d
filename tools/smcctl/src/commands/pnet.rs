// SPDX-License-Identifier: GPL-2.0

//! `smcctl pnet`.

use crate::{
    cli::PnetAction,
    error::{Error, Result},
    kernel::{
        devices, interfaces,
        pnets::{self, Entry},
    },
    names,
    output::{self, cell, escaped, Row},
};
use serde_json::{json, Value};

pub fn execute(action: Option<PnetAction>, as_json: bool) -> Result {
    match action.unwrap_or(PnetAction::List) {
        PnetAction::List => output::list(&pnets::list()?, as_json),
        PnetAction::Add {
            id,
            interface,
            device,
            port,
        } => add(&Entry {
            id,
            interface: interface.as_deref().map(interface_named).transpose()?,
            device: device.as_deref().map(device_named).transpose()?,
            port,
        }),
        PnetAction::Remove { id } => pnets::remove(&id),
        PnetAction::Flush => pnets::flush(),
    }
}

/// Finds `typed` among `names`. The kernel takes any name, so a typing error would go unnoticed
/// until connections fell back.
fn known(kind: &str, typed: &str, mut names: Vec<String>) -> Result<String> {
    names.dedup();
    let found = names::among(typed, &names).map(str::to_owned);
    found.ok_or_else(|| {
        let choice = Some(names.join(", ")).filter(|names| !names.is_empty());
        let choice = choice.as_deref().unwrap_or("none");
        Error::new(format!(
            "there is no {kind} '{}'; there are: {choice}",
            escaped(typed)
        ))
    })
}

fn interface_named(typed: &str) -> Result<String> {
    known(
        "interface",
        typed,
        interfaces::names()?.into_values().collect(),
    )
}

fn device_named(typed: &str) -> Result<String> {
    let names = devices::list()?.into_iter().map(|device| device.name);
    known("device", typed, names.collect())
}

/// Adds the entry. The kernel reports success if it took either member, so this checks each.
fn add(wanted: &Entry) -> Result {
    pnets::add(wanted)?;
    let table = pnets::list()?;
    let holds = |name: &Option<String>, is_its_entry: &dyn Fn(&Entry) -> bool| {
        let Some(name) = name else {
            return Ok(());
        };
        let why = match table.iter().find(|entry| is_its_entry(entry)) {
            Some(entry) if entry.id == wanted.id => return Ok(()),
            Some(entry) => format!("it has {} already", entry.id),
            None => "its firmware or the host's network namespace decides".to_owned(),
        };
        Err(Error::new(format!(
            "cannot give {name} the PNET ID {}: {why}",
            wanted.id
        )))
    };
    let port = |entry: &Entry| entry.port.unwrap_or(1);
    holds(&wanted.interface, &|entry| {
        entry.interface == wanted.interface
    })?;
    holds(&wanted.device, &|entry| {
        entry.device == wanted.device && port(entry) == port(wanted)
    })
}

impl Row for Entry {
    const HEADINGS: &'static [&'static str] = &["PNET-ID", "INTERFACE", "DEVICE", "PORT"];

    fn cells(&self) -> Vec<String> {
        let (interface, device) = (self.interface.as_ref(), self.device.as_ref());
        vec![
            self.id.clone(),
            cell(interface),
            cell(device),
            cell(self.port),
        ]
    }

    fn json(&self) -> Value {
        json!({
            "pnet_id": self.id,
            "interface": self.interface,
            "device": self.device,
            "port": self.port,
        })
    }
}
