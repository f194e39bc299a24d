// SPDX-License-Identifier: GPL-2.0

//! The module's generic netlink families.

use super::{
    attributes::Attributes,
    module,
    netlink::{self, RequestKind},
};
use crate::{
    abi::*,
    error::{Error, Result},
};
use netlink_packet_core::{DefaultNla, Emitable};
use netlink_sys::protocols::NETLINK_GENERIC;
use std::{ffi::CStr, io};

const CONTROL: Family = Family(libc::GENL_ID_CTRL as u16);
const HEADER_LEN: usize = size_of::<libc::genlmsghdr>();
/// Both SMC families and the controller accept this version.
const VERSION: u8 = SMC_GENL_FAMILY_VERSION as u8;

/// A family, by the ID that the kernel has given it.
pub struct Family(u16);

impl Family {
    pub fn general() -> Result<Self> {
        Self::named(SMC_GENL_FAMILY_NAME)
    }

    pub fn pnet() -> Result<Self> {
        Self::named(SMCR_GENL_FAMILY_NAME)
    }

    fn named(name: &CStr) -> Result<Self> {
        let name = name.to_string_lossy();
        module::require_any()?;
        let by_name = [string(libc::CTRL_ATTR_FAMILY_NAME as u32, &name)];
        let replies = CONTROL.request(
            libc::CTRL_CMD_GETFAMILY as u32,
            RequestKind::Plain,
            &by_name,
        );
        let id = replies.and_then(|replies| {
            let id = |reply: &Attributes| reply.number(libc::CTRL_ATTR_FAMILY_ID as u32);
            let id = replies
                .first()
                .and_then(id)
                .and_then(|id| id.try_into().ok());
            id.ok_or(io::ErrorKind::InvalidData.into())
        });
        id.map(Self)
            .map_err(|error| Error::cannot(format!("find the netlink family {name}"), &error))
    }

    /// Asks for a dump. In an error message, `what` follows "cannot list".
    pub fn list(&self, what: &str, command: u32, with: &[DefaultNla]) -> Result<Vec<Attributes>> {
        self.dump(command, with)
            .map_err(|error| Error::cannot(format!("list {what}"), &error))
    }

    pub fn dump(&self, command: u32, with: &[DefaultNla]) -> io::Result<Vec<Attributes>> {
        self.request(command, RequestKind::Dump, with)
    }

    pub fn change(&self, command: u32, with: &[DefaultNla]) -> io::Result<()> {
        self.request(command, RequestKind::Plain, with).map(drop)
    }

    fn request(
        &self,
        command: u32,
        request_kind: RequestKind,
        with: &[DefaultNla],
    ) -> io::Result<Vec<Attributes>> {
        let mut attributes = vec![0; with.buffer_len()];
        with.emit(&mut attributes);
        let body = [&[command as u8, VERSION, 0, 0], attributes.as_slice()].concat();
        let replies = netlink::request(NETLINK_GENERIC, self.0, request_kind, body)?;
        let parsed = replies
            .iter()
            .map(|reply| Attributes::after(HEADER_LEN, reply));
        Ok(parsed.collect())
    }
}

pub fn attribute(kind: u32, value: &[u8]) -> DefaultNla {
    DefaultNla::new(kind as u16, value.to_vec())
}

/// Makes an attribute of `text` and a NUL.
pub fn string(kind: u32, text: &str) -> DefaultNla {
    attribute(kind, &[text.as_bytes(), b"\0"].concat())
}
