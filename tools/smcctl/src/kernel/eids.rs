// SPDX-License-Identifier: GPL-2.0

//! The host's table of user EIDs.

use super::family::{string, Family};
use crate::{
    abi::*,
    error::{Error, Result},
    names::EID_LEN,
};
use netlink_packet_core::DefaultNla;
use std::io;

pub fn list() -> Result<Vec<String>> {
    let replies = Family::general()?.list("user EIDs", SMC_NETLINK_DUMP_UEID, &[])?;
    Ok(replies
        .iter()
        .filter_map(|reply| reply.text(SMC_NLA_EID_TABLE_ENTRY))
        .collect())
}

pub fn add(eid: &str) -> Result {
    let Err(error) = Family::general()?.change(SMC_NETLINK_ADD_UEID, &[entry(eid)]) else {
        return Ok(());
    };
    match error.raw_os_error() {
        // A full table is reported before a duplicate.
        Some(libc::EEXIST | libc::ERANGE) if list()?.iter().any(|known| known == eid) => Ok(()),
        Some(libc::ERANGE) => Err(Error::new(format!(
            "cannot add {eid}: there are four user EIDs already; remove one first"
        ))),
        _ => Err(Error::cannot_change(format!("add {eid}"), &error)),
    }
}

pub fn remove(eid: &str) -> Result {
    removed(Family::general()?.change(SMC_NETLINK_REMOVE_UEID, &[entry(eid)])).map_err(|error| {
        match error.kind() {
            io::ErrorKind::NotFound => Error::new(format!("there is no user EID {eid}")),
            _ => Error::cannot_change(format!("remove {eid}"), &error),
        }
    })
}

pub fn flush() -> Result {
    match removed(Family::general()?.change(SMC_NETLINK_FLUSH_UEID, &[])) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::cannot_change("remove the user EIDs", &error))
        }
        _ => Ok(()),
    }
}

fn entry(eid: &str) -> DefaultNla {
    string(SMC_NLA_EID_TABLE_ENTRY, &format!("{eid:EID_LEN$}"))
}

/// Treats `EAGAIN` as success. It means that the last user EID has gone, so the system EID is on.
fn removed(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
        result => result,
    }
}
