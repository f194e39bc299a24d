// SPDX-License-Identifier: GPL-2.0

//! The eight bytes that start every CLC message (RFC 7609, appendix A.2), and the lengths that each
//! type of message may have.

use crate::wire::{Reader, Version, Writer};

pub(super) const HEADER_LEN: usize = 8;
pub(super) const TRAILER_LEN: usize = 4;
pub(super) const MAX_PROPOSAL_LEN: usize = 652;

/// The four bytes that start and end a message: "SMCR" or "SMCD" in EBCDIC. Either is valid on any
/// message.
pub(super) type EyeCatcher = [u8; TRAILER_LEN];
pub(super) const SMCR: EyeCatcher = [0xe2, 0xd4, 0xc3, 0xd9];
pub(super) const SMCD: EyeCatcher = [0xe2, 0xd4, 0xc3, 0xc4];

/// The type of a message, with its code on the wire.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Proposal = 1,
    Accept = 2,
    Confirm = 3,
    Decline = 4,
}

impl Kind {
    fn from_code(code: u8) -> Option<Kind> {
        [Kind::Proposal, Kind::Accept, Kind::Confirm, Kind::Decline]
            .into_iter()
            .find(|&kind| kind as u8 == code)
    }
}

/// The transports that a two-bit field of the header names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Types {
    pub(super) rdma: bool,
    pub(super) ism: bool,
}

impl Types {
    pub(super) const RDMA: Types = Types::new(true, false);
    pub(super) const ISM: Types = Types::new(false, true);
    pub(super) const NEITHER: Types = Types::new(false, false);
    const BOTH: Types = Types::new(true, true);

    pub(super) const fn new(rdma: bool, ism: bool) -> Types {
        Types { rdma, ism }
    }

    pub(super) fn from_bits(bits: u8) -> Types {
        match bits & 3 {
            0 => Types::RDMA,
            1 => Types::ISM,
            2 => Types::NEITHER,
            _ => Types::BOTH,
        }
    }

    pub(super) fn bits(self) -> u8 {
        match self {
            Types::RDMA => 0,
            Types::ISM => 1,
            Types::NEITHER => 2,
            Types::BOTH => 3,
        }
    }
}

/// A message's header, without its eye catcher and its length.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) kind: Kind,
    pub(super) version: Version,
    /// Four bits whose meaning depends on the kind.
    pub(super) flags: u8,
}

impl Header {
    /// Returns the header and the whole message's length, if that type of message can be so long.
    pub(super) fn parse(bytes: &[u8]) -> Option<(Header, usize)> {
        let mut reader = Reader::new(bytes);
        if ![SMCR, SMCD].contains(&reader.array()?) {
            return None;
        }
        let kind = Kind::from_code(reader.u8()?)?;
        let len = usize::from(reader.u16()?);
        let last = reader.u8()?;
        let version = match last >> 4 {
            0 => return None,
            1 => Version::V1,
            // A later version has to be readable as this one for the two to negotiate.
            _ => Version::V2,
        };
        let header = Header {
            kind,
            version,
            flags: last & 0x0f,
        };
        header.allows(len).then_some((header, len))
    }

    /// Whether `start` could be the beginning of a header.
    pub(super) fn could_start_with(start: &[u8]) -> bool {
        let matches = |eye: &EyeCatcher| eye.iter().zip(start).all(|(a, b)| a == b);
        let kind = start.get(SMCR.len());
        [SMCR, SMCD].iter().any(matches) && kind.is_none_or(|&k| Kind::from_code(k).is_some())
    }

    /// Whether a message with this header may be `len` bytes long.
    fn allows(&self, len: usize) -> bool {
        use Version::{V1, V2};
        match (self.kind, self.version, Types::from_bits(self.flags)) {
            (Kind::Proposal, V1, Types::NEITHER) => false,
            (Kind::Proposal, V1, _) => (52..=228).contains(&len),
            (Kind::Proposal, V2, _) => (84..=MAX_PROPOSAL_LEN).contains(&len),
            (Kind::Decline, V1, _) => len == 28,
            // Early version 2 stacks send the short form.
            (Kind::Decline, V2, _) => len == 28 || len == 44,
            (_, V1, Types::RDMA) => len == 68,
            (_, V1, Types::ISM) => len == 48,
            (_, V2, Types::RDMA) => len >= 108,
            (_, V2, Types::ISM) => len >= 78,
            _ => false,
        }
    }

    pub(super) fn write(&self, eye_catcher: EyeCatcher, len: usize, writer: &mut Writer<'_>) {
        let version = match self.version {
            Version::V1 => 0x10,
            Version::V2 => 0x20,
        };
        writer.bytes(&eye_catcher);
        writer.u8(self.kind as u8);
        writer.u16(len as u16);
        writer.u8(version | self.flags);
    }
}
