// SPDX-License-Identifier: GPL-2.0

//! The header of an LLC message, which has its type, length and flags (RFC 7609, appendix A.3). The
//! submodules have the bodies.

pub mod link;
pub mod rkey;

use self::link::{AddLink, AddLinkContinuation, ConfirmLink, DeleteLink, RequestAddLink};
use self::rkey::{ConfirmRkey, ConfirmRkeyContinuation, DeleteRkey};
use super::{MAX_SIZE, SIZE};
use crate::wire::{flag, Reader, Version, Writer};

const CONFIRM_LINK: u8 = 1;
const ADD_LINK: u8 = 2;
const ADD_LINK_CONTINUATION: u8 = 3;
const DELETE_LINK: u8 = 4;
const REQUEST_ADD_LINK: u8 = 5;
const CONFIRM_RKEY: u8 = 6;
const TEST_LINK: u8 = 7;
const CONFIRM_RKEY_CONTINUATION: u8 = 8;
const DELETE_RKEY: u8 = 9;

const VERSION_2: u8 = 0x20;
const REPLY: u8 = 0x80;
/// The reason code of a rejected ADD LINK. Version 2's longer length field leaves no room for it.
const NO_ALTERNATE_PATH: u8 = 1;

/// A request or a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The message answers a request of the same type.
    pub reply: bool,
    /// The message's type and fields.
    pub body: Body,
}

/// The types of message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// CONFIRM LINK proves that a new link works.
    ConfirmLink(ConfirmLink),
    /// ADD LINK offers another link, or asks for one.
    AddLink(AddLink),
    /// ADD LINK CONTINUATION gives the RMBs' rtokens on a new link. Only version 1 has it.
    AddLinkContinuation(AddLinkContinuation),
    /// DELETE LINK ends a link, or the group.
    DeleteLink(DeleteLink),
    /// REQUEST ADD LINK is a client's request for another link. Only version 2 has it.
    RequestAddLink(RequestAddLink),
    /// CONFIRM RKEY gives the rtokens of a new RMB.
    ConfirmRkey(ConfirmRkey),
    /// TEST LINK asks the peer to echo these bytes (RFC 7609, appendix A.3.8).
    TestLink([u8; 16]),
    /// CONFIRM RKEY CONTINUATION gives an RMB's rtokens beyond the third link. Only version 1 has
    /// it.
    ConfirmRkeyContinuation(ConfirmRkeyContinuation),
    /// DELETE RKEY withdraws RMBs.
    DeleteRkey(DeleteRkey),
}

impl Message {
    /// Parses a message of either version. Returns `None` if its type is unknown or its length is
    /// wrong.
    pub fn parse(bytes: &[u8; SIZE]) -> Option<Message> {
        use Version::{V1, V2};
        let reader = &mut Reader::new(bytes);
        let [first, length @ .., flags] = reader.array::<4>()?;
        let version = version_of(first, length)?;
        let body = match (first & 0x0f, version) {
            (CONFIRM_LINK, _) => Body::ConfirmLink(ConfirmLink::read(flags, reader)?),
            (ADD_LINK, _) => Body::AddLink(AddLink::read(flags, reader)?),
            (ADD_LINK_CONTINUATION, V1) => {
                Body::AddLinkContinuation(AddLinkContinuation::read(reader)?)
            }
            (DELETE_LINK, _) => Body::DeleteLink(DeleteLink::read(flags, reader)?),
            (REQUEST_ADD_LINK, V2) => Body::RequestAddLink(RequestAddLink::read(reader)?),
            (CONFIRM_RKEY, _) => Body::ConfirmRkey(ConfirmRkey::read(flags, reader)?),
            (TEST_LINK, _) => Body::TestLink(reader.array()?),
            (CONFIRM_RKEY_CONTINUATION, V1) => {
                Body::ConfirmRkeyContinuation(ConfirmRkeyContinuation::read(flags, reader)?)
            }
            (DELETE_RKEY, _) => Body::DeleteRkey(DeleteRkey::read(version, flags, reader)?),
            _ => return None,
        };
        let reply = flags & REPLY != 0;
        Some(Message { reply, body })
    }

    /// Encodes the message for a link group of `version`.
    pub fn encode(&self, version: Version) -> [u8; SIZE] {
        let mut bytes = [0; SIZE];
        let [first, second, third, last, fields @ ..] = &mut bytes;
        let writer = &mut Writer::new(fields);
        let (kind, flags) = match &self.body {
            Body::ConfirmLink(body) => (CONFIRM_LINK, body.write(writer)),
            Body::AddLink(body) => (ADD_LINK, body.write(writer)),
            Body::AddLinkContinuation(body) => (ADD_LINK_CONTINUATION, body.write(writer)),
            Body::DeleteLink(body) => (DELETE_LINK, body.write(writer)),
            Body::RequestAddLink(body) => (REQUEST_ADD_LINK, body.write(writer)),
            Body::ConfirmRkey(body) => (CONFIRM_RKEY, body.write(writer)),
            Body::TestLink(data) => {
                writer.bytes(data);
                (TEST_LINK, 0)
            }
            Body::ConfirmRkeyContinuation(body) => (CONFIRM_RKEY_CONTINUATION, body.write(writer)),
            Body::DeleteRkey(body) => (DELETE_RKEY, body.write(writer)),
        };
        let rejected = matches!(self.body, Body::AddLink(add) if add.rejected);
        [*first, *second, *third] = match version {
            Version::V1 => [kind, SIZE as u8, flag(rejected, NO_ALTERNATE_PATH)],
            Version::V2 => [VERSION_2 | kind, 0, SIZE as u8],
        };
        *last = flags | flag(self.reply, REPLY);
        bytes
    }

    /// Encodes a version 2 message into `buffer`, with the tail that `write` appends.
    pub fn encode_long<'a>(
        &self,
        buffer: &'a mut [u8],
        write: impl FnOnce(&mut Writer<'_>),
    ) -> &'a [u8] {
        let mut writer = Writer::new(buffer);
        writer.bytes(&self.encode(Version::V2));
        write(&mut writer);
        let len = writer.written();
        if let [_, high, low, ..] = buffer {
            [*high, *low] = (len as u16).to_be_bytes();
        }
        buffer.get(..len).unwrap_or_default()
    }

    /// Whether a message with no tail has version 2's length with the low byte first.
    pub fn is_swapped(bytes: &[u8; SIZE]) -> bool {
        let [first, low, ..] = *bytes;
        first & 0xf0 == VERSION_2 && usize::from(low) == SIZE
    }
}

/// Returns the version that a header's first byte names, if that version allows the length.
///
/// Linux's C module writes version 2's length in host order, and takes ours in either.
fn version_of(first: u8, length: [u8; 2]) -> Option<Version> {
    let [v1_length, _] = length;
    match first & 0xf0 {
        0 => (usize::from(v1_length) == SIZE).then_some(Version::V1),
        VERSION_2 => [u16::from_be_bytes(length), u16::from_le_bytes(length)]
            .into_iter()
            .any(|length| (SIZE..=MAX_SIZE).contains(&usize::from(length)))
            .then_some(Version::V2),
        _ => None,
    }
}
