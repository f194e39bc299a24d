// SPDX-License-Identifier: GPL-2.0

//! Writes settings into a file's text. Comments stay, and so does a value that hasn't changed.

use super::{parse, settings::*};
use crate::{
    error::{Error, Result},
    kernel::exclusions::Peers,
    output::escaped,
    ports::Ports,
};
use std::collections::BTreeSet;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Value};

const NEW_FILE: &str = "\
# Settings of smc_rs, which are applied whenever the module is loaded.
# `smcctl save` writes this file, and `smcctl restore` applies it after an edit.
version = 1
";

/// Returns the text for `live`. `old` has the file's text and settings, if there is a file.
pub fn file(old: Option<(String, Settings)>, live: &Settings) -> Result<String> {
    let (text, old) = old.unwrap_or_else(|| (NEW_FILE.to_owned(), Settings::default()));
    let mut document = text.parse().map_err(|error| cannot(format!("{error}")))?;
    let to = &mut document;
    update(to, PORTS, &old.ports, &live.ports, ports);
    update(
        to,
        EXCLUDE_PORTS,
        &old.exclude_ports,
        &live.exclude_ports,
        ports,
    );
    update(
        to,
        EXCLUDE_PEERS,
        &old.exclude_peers,
        &live.exclude_peers,
        peers,
    );
    update(to, EIDS, &old.eids, &live.eids, |eids| list(eids));
    update(to, PNET_IDS, &old.pnet_ids, &live.pnet_ids, pnet_ids);
    document.entry(VERSION).or_insert(FORMAT.into());
    let text = document.to_string();
    // Other tools can give the kernel names that smcctl doesn't take.
    let (text, _) = parse::file(text.as_bytes()).map_err(|bad| cannot(bad.why))?;
    Ok(text)
}

fn cannot(why: String) -> Error {
    Error::new(format!("cannot save the settings: {}", escaped(why)))
}

fn update<T: PartialEq>(
    document: &mut DocumentMut,
    key: &str,
    old: &Option<T>,
    live: &Option<T>,
    render: impl Fn(&T) -> Value,
) {
    let Some(mut new) = live.as_ref().filter(|_| live != old).map(render) else {
        return;
    };
    match document.get_mut(key).and_then(Item::as_value_mut) {
        Some(value) => {
            *new.decor_mut() = value.decor().clone();
            *value = new;
        }
        None => drop(document.insert(key, new.into())),
    }
}

fn ports(ports: &Ports) -> Value {
    if ports.is_all() {
        "all".into()
    } else {
        ports.to_string().into()
    }
}

fn peers(peers: &Peers) -> Value {
    list(peers.texts())
}

fn pnet_ids(all: &BTreeSet<Assignment>) -> Value {
    list(all.iter().map(|Assignment { id, member }| {
        let mut table = InlineTable::from_iter([("id", id)]);
        match member {
            Member::Interface(name) => table.extend([("interface", name)]),
            Member::Device(name, port) => {
                table.extend([("device", name)]);
                table.extend([("port", i64::from(*port))]);
            }
        }
        table
    }))
}

/// Gives each item a line, so that a mistake's line number points at it.
fn list(items: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    let mut array = Array::new();
    for item in items {
        array.push_formatted(item.into().decorated("\n    ", ""));
        array.set_trailing_comma(true);
        array.set_trailing("\n");
    }
    array.into()
}
