// SPDX-License-Identifier: GPL-2.0

//! This namespace's table of PNET IDs.

use super::family::{attribute, string, Family};
use crate::{
    abi::*,
    error::{Error, Result},
};
use std::io;

/// The name that the kernel reports for a member that an entry doesn't have.
const ABSENT: &str = "n/a";

pub struct Entry {
    pub id: String,
    pub interface: Option<String>,
    pub device: Option<String>,
    pub port: Option<u8>,
}

pub fn list() -> Result<Vec<Entry>> {
    let replies = Family::pnet()?.list("PNET IDs", SMC_PNETID_GET, &[])?;
    let entries = replies.iter().filter_map(|reply| {
        let member = |kind| reply.text(kind).filter(|name| name != ABSENT);
        Some(Entry {
            id: reply.text(SMC_PNETID_NAME)?,
            interface: member(SMC_PNETID_ETHNAME),
            device: member(SMC_PNETID_IBNAME),
            port: member(SMC_PNETID_IBNAME)
                .and_then(|_| reply.number(SMC_PNETID_IBPORT)?.try_into().ok()),
        })
    });
    Ok(entries.collect())
}

/// Adds an entry. A member that has an ID already keeps it, and that is no error.
pub fn add(entry: &Entry) -> Result {
    let mut attributes = vec![string(SMC_PNETID_NAME, &entry.id)];
    attributes.extend(
        entry
            .interface
            .iter()
            .map(|name| string(SMC_PNETID_ETHNAME, name)),
    );
    attributes.extend(
        entry
            .device
            .iter()
            .map(|name| string(SMC_PNETID_IBNAME, name)),
    );
    attributes.extend(entry.port.map(|port| attribute(SMC_PNETID_IBPORT, &[port])));
    match Family::pnet()?.change(SMC_PNETID_ADD, &attributes) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            Err(Error::cannot_change(format!("add {}", entry.id), &error))
        }
        _ => Ok(()),
    }
}

pub fn remove(id: &str) -> Result {
    let removed = Family::pnet()?.change(SMC_PNETID_DEL, &[string(SMC_PNETID_NAME, id)]);
    removed.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::new(format!("there is no PNET ID {id}")),
        _ => Error::cannot_change(format!("remove {id}"), &error),
    })
}

pub fn flush() -> Result {
    let flushed = Family::pnet()?.change(SMC_PNETID_FLUSH, &[]);
    flushed.map_err(|error| Error::cannot_change("remove the PNET IDs", &error))
}
