// SPDX-License-Identifier: GPL-2.0

//! The `SMC_PNETID` generic netlink family, which `smc_pnet` uses.

use crate::{
    core::{
        pnet::{self, EntryName},
        Namespace, PnetId, Registry,
    },
    sys::{
        self,
        abi::*,
        genl::{self, Command, Kind, Replies, Request},
    },
};
use kernel::prelude::*;

const ATTRIBUTES: &[(u32, Kind)] = &[
    (SMC_PNETID_NAME, Kind::Name(PnetId::LEN as u16)),
    (SMC_PNETID_ETHNAME, Kind::Name(15)),
    (SMC_PNETID_IBNAME, Kind::Name(63)),
    (SMC_PNETID_IBPORT, Kind::U8),
];
/// An entry is for an interface or for a device. A reply has these values in the attributes of the
/// other kind.
const NO_NAME: &[u8] = b"n/a";
const NO_PORT: u8 = u8::MAX;

/// The commands that list and change a namespace's PNET table.
pub struct Family;

impl genl::Family for Family {
    const NAME: &'static CStr = c"SMC_PNETID";
    const VERSION: u32 = 1;
    const LENIENT: bool = true;
    const COMMANDS: &'static [Command] = &[
        Command::list(SMC_PNETID_GET, list).taking(ATTRIBUTES),
        Command::change(SMC_PNETID_ADD, add).taking(ATTRIBUTES),
        Command::change(SMC_PNETID_DEL, remove).taking(ATTRIBUTES),
        Command::change(SMC_PNETID_FLUSH, flush).taking(ATTRIBUTES),
    ];
}

/// Returns the text of the PNET ID in a request.
fn named_id<'a>(request: &'a Request<'_>) -> Result<&'a [u8]> {
    let missing = || request.refuse(c"the request names no PNET ID", EINVAL);
    request.text(SMC_PNETID_NAME).ok_or_else(missing)
}

/// Lists the whole table in a dump, and otherwise the entries with the request's ID.
fn list(request: &Request<'_>, replies: &mut Replies) -> Result {
    let namespace = request.net().get::<Namespace>().ok_or(ENODEV)?;
    let only = (!request.is_dump()).then(|| named_id(request).map(PnetId::exactly));
    let only = only.transpose()?;
    for entry in namespace.pnet.entries() {
        if only.is_some_and(|only| only != Some(entry.id)) {
            continue;
        }
        let (interface, device, port): (&[u8], &[u8], _) = match &entry.name {
            EntryName::Interface(name) => (name, NO_NAME, NO_PORT),
            EntryName::Device(name, port) => (NO_NAME, name, *port),
        };
        replies.add(|message| {
            message.text(SMC_PNETID_NAME, entry.id.as_bytes())?;
            message.text(SMC_PNETID_ETHNAME, interface)?;
            message.text(SMC_PNETID_IBNAME, device)?;
            message.put(SMC_PNETID_IBPORT, port)
        })?;
    }
    Ok(())
}

/// Adds entries for the request's interface and device. It succeeds if either of them is new.
fn add(request: &Request<'_>, _: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    let net = request.net();
    let id = PnetId::parse(named_id(request)?)
        .ok_or_else(|| request.refuse(c"a PNET ID is 1 to 16 letters and digits", EINVAL))?;
    let device = request.text(SMC_PNETID_IBNAME).filter(|_| net.is_initial());
    let port = request.number(SMC_PNETID_IBPORT).unwrap_or(1);
    if device.is_some() && !(1..=pnet::PORTS).contains(&port) {
        return Err(request.refuse(c"the port is 1 or 2", EINVAL));
    }
    let mut added = false;
    if let Some(name) = request.text(SMC_PNETID_ETHNAME) {
        added |= registry.pnet.add_interface(net, id, sys::padded(name))?;
    }
    if let Some(name) = device.map(pnet::trim) {
        added |= registry.pnet.add_device(id, sys::padded(name), port)?;
    }
    if !added {
        let why = c"the request names nothing that this namespace may give a first PNET ID";
        return Err(request.refuse(why, EEXIST));
    }
    Ok(())
}

fn remove(request: &Request<'_>, _: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    let unwanted = PnetId::exactly(named_id(request)?);
    let found = registry
        .pnet
        .remove(request.net(), |id| Some(id) == unwanted)?;
    if !found {
        return Err(ENOENT);
    }
    Ok(())
}

fn flush(request: &Request<'_>, _: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    registry.pnet.remove(request.net(), |_| true).map(drop)
}
