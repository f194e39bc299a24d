// SPDX-License-Identifier: GPL-2.0

//! The one message that an end sends on the TCP connection after the handshake.
//!
//! It is framed like a CLC message, with a type that RFC 7609 doesn't assign.

/// The eye catcher, the type and the length.
const HEAD: [u8; 7] = [0xe2, 0xd4, 0xc3, 0xd9, 0x52, 0, Marker::SIZE as u8];
const TRAILER: [u8; 4] = [0xe2, 0xd4, 0xc3, 0xd9];
const RESUME: u8 = 1;
const ABANDON: u8 = 2;

/// What the sender's further bytes on TCP mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    /// They continue its stream, from this offset on.
    Resume(u64),
    /// There are none, and its FIN doesn't mean that its stream is complete.
    Abandon,
}

/// What the first unread bytes of the TCP connection are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parsed {
    /// They begin with a whole marker.
    Whole(Marker),
    /// They may become a marker, or there are none.
    Partial,
    /// They are no marker.
    Other,
}

impl Marker {
    /// The length on the wire.
    pub const SIZE: usize = 20;

    /// Returns the bytes to send.
    pub fn encode(self) -> [u8; Self::SIZE] {
        let (kind, offset) = match self {
            Self::Resume(offset) => (RESUME, offset),
            Self::Abandon => (ABANDON, 0),
        };
        let mut bytes = [0; Self::SIZE];
        bytes[..7].copy_from_slice(&HEAD);
        bytes[7] = kind;
        bytes[8..16].copy_from_slice(&offset.to_be_bytes());
        bytes[16..].copy_from_slice(&TRAILER);
        bytes
    }

    /// Looks for a marker at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Parsed {
        if bytes.iter().zip(HEAD).any(|(&byte, head)| byte != head) {
            return Parsed::Other;
        }
        let Some(&[_, _, _, _, _, _, _, kind, offset @ .., t0, t1, t2, t3]) =
            bytes.first_chunk::<{ Self::SIZE }>()
        else {
            return Parsed::Partial;
        };
        match (kind, [t0, t1, t2, t3]) {
            (RESUME, TRAILER) => Parsed::Whole(Self::Resume(u64::from_be_bytes(offset))),
            (ABANDON, TRAILER) => Parsed::Whole(Self::Abandon),
            _ => Parsed::Other,
        }
    }
}
