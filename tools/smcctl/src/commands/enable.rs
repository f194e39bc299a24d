// SPDX-License-Identifier: GPL-2.0

//! `smcctl enable` and `disable`.

use super::save;
use crate::{
    error::Result,
    kernel::{
        adoption,
        module::{self, Module},
        namespaces,
    },
    output,
    ports::Ports,
};
use serde_json::json;
use std::path::Path;

pub fn enable(ports: &Ports, as_json: bool) -> Result {
    change(|enabled| enabled.with(ports), as_json)
}

pub fn disable(ports: &Ports, as_json: bool) -> Result {
    if module::loaded() == Some(Module::Rust) {
        change(|enabled| enabled.without(ports), as_json)
    } else if as_json {
        output::print_json(&json!({ "ports": "" }))
    } else if Path::new(save::PATH).exists() {
        output::print(&format!(
            "smc_rs is not loaded, so no port is enabled until a load restores {}\n",
            save::PATH
        ))
    } else {
        output::print("smc_rs is not loaded, so no port is enabled\n")
    }
}

fn change(edit: impl FnOnce(Ports) -> Ports, as_json: bool) -> Result {
    let turn = namespaces::take_turn();
    let ports = edit(adoption::ports()?);
    adoption::set_ports(&ports)?;
    drop(turn);
    if as_json {
        output::print_json(&json!({ "ports": ports.to_string() }))
    } else {
        output::print(&format!("{}\n", describe(&ports)))
    }
}

pub fn describe(ports: &Ports) -> String {
    let extent = extent(ports);
    format!("new TCP sockets in this network namespace use SMC {extent}")
}

/// Says where SMC is used, given the enabled ports.
pub fn extent(ports: &Ports) -> String {
    let (listed, others) = (ports.to_string(), Ports::all().without(ports).to_string());
    if ports.is_empty() {
        "only under `smcctl run`".to_owned()
    } else if ports.is_all() {
        "on all ports".to_owned()
    } else if others.len() < listed.len() {
        format!("on all ports but {others}")
    } else {
        format!("on these ports: {listed}")
    }
}
