// SPDX-License-Identifier: GPL-2.0

//! The commands for enterprise IDs (EIDs): the user EIDs, and the system EID.

use crate::{
    clc::Eid,
    core::Registry,
    sys::{
        abi::*,
        genl::{Kind, Replies, Request},
    },
};
use kernel::prelude::*;

const LEN: usize = 32;
/// The attributes of a request that names a user EID.
pub const ENTRY: &[(u32, Kind)] = &[(SMC_NLA_EID_TABLE_ENTRY, Kind::Text(LEN as u16))];

/// Returns the EID in a request, or `None` if its characters are not valid.
fn entry(request: &Request<'_>) -> Result<Option<Eid>> {
    let bytes = request.bytes(SMC_NLA_EID_TABLE_ENTRY);
    match bytes.and_then(<[u8]>::split_first_chunk::<LEN>) {
        Some((padded, [_])) => Ok(Eid::parse(padded)),
        _ => Err(request.refuse(c"an EID is padded to 32 characters and a NUL", EINVAL)),
    }
}

/// Lists the user EIDs.
pub fn list(_: &Request<'_>, replies: &mut Replies) -> Result {
    for eid in Registry::get().ok_or(ENODEV)?.eids().user.iter() {
        replies.add(|message| message.text(SMC_NLA_EID_TABLE_ENTRY, eid.as_bytes()))?;
    }
    Ok(())
}

/// Adds a user EID.
pub fn add(request: &Request<'_>, _: &mut Replies) -> Result {
    let why = c"an EID has capitals, digits, and after the first character also '.' and '-'";
    let eid = entry(request)?.ok_or_else(|| request.refuse(why, EINVAL))?;
    Registry::get().ok_or(ENODEV)?.add_user_eid(eid)
}

/// Removes a user EID. Removing the last one enables the system EID.
pub fn remove(request: &Request<'_>, _: &mut Replies) -> Result {
    let eid = entry(request)?.ok_or(ENOENT)?;
    let registry = Registry::get().ok_or(ENODEV)?;
    // To programs, `EAGAIN` means that the removal has succeeded and has enabled the system EID.
    if registry.remove_user_eids(|other| *other == eid)? {
        return Err(EAGAIN);
    }
    Ok(())
}

/// Removes every user EID.
pub fn flush(_: &Request<'_>, _: &mut Replies) -> Result {
    match Registry::get().ok_or(ENODEV)?.remove_user_eids(|_| true) {
        Ok(_) | Err(ENOENT) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Reports the system EID, and whether it is enabled.
pub fn show_system(_: &Request<'_>, replies: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    replies.add(|message| {
        message.text(SMC_NLA_SEID_ENTRY, registry.system_eid.as_bytes())?;
        message.put(SMC_NLA_SEID_ENABLED, registry.eids().system.is_some())
    })
}

/// Enables or disables the system EID.
pub fn use_system<const ON: bool>(request: &Request<'_>, _: &mut Replies) -> Result {
    match Registry::get().ok_or(ENODEV)?.use_system_eid(ON) {
        Err(ENOENT) => Err(request.refuse(c"add a user EID first", ENOENT)),
        other => other,
    }
}
