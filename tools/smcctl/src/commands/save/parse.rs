// SPDX-License-Identifier: GPL-2.0

//! Checks the whole of a settings file, and finds the line of its first mistake.

use super::settings::*;
use crate::{
    kernel::{exclusions::Peers, pnets::Entry},
    names,
    output::escaped,
    ports::Ports,
};
use std::{collections::BTreeSet, ops::Range, str};
use toml_edit::{Document, Item, Key, Table, TableLike, Value};

const MOST_EIDS: usize = 4;
const LONGEST_INTERFACE: usize = 15;
const LONGEST_DEVICE: usize = 63;

pub struct BadLine {
    pub number: usize,
    pub why: String,
}

/// What is wrong, and at which byte of the file.
struct Mistake {
    offset: usize,
    why: String,
}

type Result<T> = std::result::Result<T, Mistake>;

fn mistake(span: Option<Range<usize>>, why: impl Into<String>) -> Mistake {
    Mistake {
        offset: span.map_or(0, |span| span.start),
        why: why.into(),
    }
}

/// Returns a file's text and its settings.
pub fn file(bytes: &[u8]) -> std::result::Result<(String, Settings), BadLine> {
    let parse = || {
        let text = str::from_utf8(bytes).map_err(|error| Mistake {
            offset: error.valid_up_to(),
            why: "this is not UTF-8 text".to_owned(),
        })?;
        let document =
            Document::parse(text).map_err(|error| mistake(error.span(), error.message()))?;
        Ok((text.to_owned(), settings(&document)?))
    };
    parse().map_err(|Mistake { offset, why }| {
        let before = bytes.iter().take(offset);
        let number = 1 + before.filter(|&&byte| byte == b'\n').count();
        BadLine { number, why }
    })
}

fn settings(table: &Table) -> Result<Settings> {
    // A later format may have other keys, so its version is the mistake to report.
    if let Some(version) = table.get(VERSION) {
        if version.as_integer() != Some(FORMAT) {
            let why = format!("this smcctl reads only files with version = {FORMAT}");
            return Err(mistake(version.span(), why));
        }
    }
    let keys = [VERSION, PORTS, EXCLUDE_PORTS, EXCLUDE_PEERS, EIDS, PNET_IDS];
    require_keys_among(table, &keys)?;
    Ok(Settings {
        ports: table.get(PORTS).map(ports).transpose()?,
        exclude_ports: table.get(EXCLUDE_PORTS).map(ports).transpose()?,
        exclude_peers: table.get(EXCLUDE_PEERS).map(peers).transpose()?,
        eids: table.get(EIDS).map(eids).transpose()?,
        pnet_ids: table.get(PNET_IDS).map(pnet_ids).transpose()?,
    })
}

fn require_keys_among(table: &dyn TableLike, keys: &[&str]) -> Result<()> {
    let Some((unknown, _)) = table.iter().find(|(key, _)| !keys.contains(key)) else {
        return Ok(());
    };
    let why = format!("'{unknown}' is not one of {}", keys.join(", "));
    Err(mistake(table.key(unknown).and_then(Key::span), why))
}

/// Passes each text of a list to `take`. A single text or number counts as a list.
fn for_each_text(
    item: &Item,
    mut take: impl FnMut(&str) -> std::result::Result<(), String>,
) -> Result<()> {
    let expected = "give a text in quotes, or a list of those in brackets";
    let values = match item.as_value() {
        Some(Value::Array(values)) => values.iter().collect(),
        Some(value) => vec![value],
        None => return Err(mistake(item.span(), expected)),
    };
    for value in values {
        let result = match value {
            Value::String(text) => take(text.value()),
            Value::Integer(number) => take(&number.value().to_string()),
            _ => Err(expected.to_owned()),
        };
        result.map_err(|why| mistake(value.span(), why))?;
    }
    Ok(())
}

fn ports(item: &Item) -> Result<Ports> {
    let mut ports = Ports::default();
    for_each_text(item, |text| {
        if !text.trim().is_empty() {
            ports = ports.with(&Ports::parse_some(text)?);
        }
        Ok(())
    })?;
    Ok(ports)
}

fn peers(item: &Item) -> Result<Peers> {
    let mut peers = Peers::default();
    for_each_text(item, |text| peers.add(&text.parse()?))?;
    Ok(peers)
}

fn eids(item: &Item) -> Result<BTreeSet<String>> {
    let mut eids = BTreeSet::new();
    for_each_text(item, |text| {
        for word in text
            .split([',', ';'])
            .filter(|word| !word.trim().is_empty())
        {
            eids.insert(names::eid(word)?);
        }
        if eids.len() > MOST_EIDS {
            return Err(format!("a host has at most {MOST_EIDS} user EIDs"));
        }
        Ok(())
    })?;
    Ok(eids)
}

fn pnet_ids(item: &Item) -> Result<BTreeSet<Assignment>> {
    let expected = "give a list such as [{ id = \"NET1\", interface = \"eth0\" }]";
    let mut tables: Vec<(&dyn TableLike, _)> = Vec::new();
    match item {
        Item::ArrayOfTables(list) => {
            for table in list {
                tables.push((table, table.span()));
            }
        }
        Item::Value(Value::Array(list)) => {
            for value in list {
                let table = value.as_inline_table();
                let table = table.ok_or_else(|| mistake(value.span(), expected))?;
                tables.push((table, value.span()));
            }
        }
        _ => return Err(mistake(item.span(), expected)),
    }
    let mut all = BTreeSet::new();
    for (table, span) in tables {
        for new in Assignment::all_in(pnet_entry(table, span.clone())?) {
            if let Some(why) = all.iter().find_map(|old| conflict(old, &new)) {
                return Err(mistake(span, why));
            }
            all.insert(new);
        }
    }
    Ok(all)
}

/// Says why the kernel's table can't hold both, since it has one entry for each name.
fn conflict(old: &Assignment, new: &Assignment) -> Option<String> {
    match (&old.member, &new.member) {
        (Member::Interface(name), Member::Interface(other))
        | (Member::Device(name, _), Member::Device(other, _))
            if name == other && old != new =>
        {
            Some(format!("{name} has an entry already, with {}", old.id))
        }
        _ => None,
    }
}

/// The names needn't exist yet, since an interface or a device may appear after the module.
fn pnet_entry(table: &dyn TableLike, span: Option<Range<usize>>) -> Result<Entry> {
    require_keys_among(table, &["id", "interface", "device", "port"])?;
    let id = field(table, "id", names::pnet_id)?;
    let interface = field(table, "interface", |text| name(text, LONGEST_INTERFACE))?;
    let device = field(table, "device", |text| name(text, LONGEST_DEVICE))?;
    let port = table.get("port").map(|port| match port.as_integer() {
        Some(number @ 1..=2) if device.is_some() => Ok(number as u8),
        _ => Err(mistake(port.span(), "a port is a device's, and is 1 or 2")),
    });
    let port = port.transpose()?;
    match id {
        Some(id) if interface.is_some() || device.is_some() => Ok(Entry {
            id,
            interface,
            device,
            port,
        }),
        _ => Err(mistake(span, "give an id, and an interface or a device")),
    }
}

fn field(
    table: &dyn TableLike,
    key: &str,
    check: impl Fn(&str) -> std::result::Result<String, String>,
) -> Result<Option<String>> {
    let Some(item) = table.get(key) else {
        return Ok(None);
    };
    let text = item.as_str().ok_or(format!("give the {key} in quotes"));
    let checked = text.and_then(check);
    checked.map(Some).map_err(|why| mistake(item.span(), why))
}

fn name(text: &str, longest: usize) -> std::result::Result<String, String> {
    let name = text.trim();
    let is_plain = escaped(name) == name && !name.contains([' ', '/']);
    if !is_plain || !(1..=longest).contains(&name.len()) {
        return Err(format!(
            "'{name}' is not a name of up to {longest} bytes without spaces, slashes or escapes"
        ));
    }
    Ok(name.to_owned())
}
