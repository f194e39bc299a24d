// SPDX-License-Identifier: GPL-2.0

//! The Decline, after which both sides use plain TCP (RFC 7609, appendices A.2.5 and C.1).

use super::header::{Header, Kind, SMCD, SMCR};
use super::{Frame, Reason, OS_LINUX};
use crate::wire::{flag, PeerId, Reader, Version};

const OUT_OF_SYNC: u8 = 0x08;

/// A refusal to use SMC for this connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decline {
    /// The version decides the message's length, so it must be one that the peer knows.
    pub version: Version,
    /// The sender's peer ID, which may be zero.
    pub peer_id: PeerId,
    /// The sender's reason.
    pub diagnosis: Reason,
    /// The sender doesn't know the link group that was named, so the receiver must end that group
    /// (RFC 7609, appendix C.4).
    pub out_of_sync: bool,
}

impl Decline {
    /// Creates a Decline for `reason`.
    pub fn new(version: Version, peer_id: PeerId, reason: Reason) -> Decline {
        Decline {
            version,
            peer_id,
            diagnosis: reason,
            out_of_sync: reason == Reason::OUT_OF_SYNC,
        }
    }

    /// Whether `bytes` start as a Decline does.
    pub fn starts(bytes: &[u8]) -> bool {
        bytes
            .split_first_chunk()
            .is_some_and(|(eye_catcher, rest)| {
                [SMCR, SMCD].contains(eye_catcher) && rest.first() == Some(&(Kind::Decline as u8))
            })
    }

    /// Encodes the message into `frame`.
    pub fn encode(&self, frame: &mut Frame) {
        let header = Header {
            kind: Kind::Decline,
            version: self.version,
            flags: flag(self.out_of_sync, OUT_OF_SYNC),
        };
        frame.compose(header, SMCR, |writer| {
            writer.bytes(&self.peer_id);
            writer.u32(self.diagnosis.0);
            match self.version {
                Version::V1 => writer.zeros(4),
                Version::V2 => {
                    writer.u8(OS_LINUX << 4);
                    // Three reserved bytes precede an optional diagnosis for each type and version.
                    writer.zeros(3 + 4 * 4);
                }
            }
        });
    }

    pub(super) fn read(header: Header, reader: &mut Reader<'_>) -> Option<Decline> {
        Some(Decline {
            version: header.version,
            peer_id: reader.array()?,
            diagnosis: Reason(reader.u32()?),
            out_of_sync: header.flags & OUT_OF_SYNC != 0,
        })
    }
}
