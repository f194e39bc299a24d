// SPDX-License-Identifier: GPL-2.0

//! The PNET ID, which is the name of a physical network.

/// A PNET ID. It is padded with zeros, and is never empty.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PnetId([u8; Self::LEN]);

impl PnetId {
    /// The most characters in an ID.
    pub const LEN: usize = 16;

    /// Parses an administrator's ID, which is letters and digits with any white space around them.
    /// Lower case becomes upper case. The character classes are Latin-1's, so that this module
    /// accepts the same IDs as the C module.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = trim(text);
        let mut id = [0; Self::LEN];
        for (to, &from) in id.get_mut(..text.len())?.iter_mut().zip(text) {
            *to = match from {
                b'0'..=b'9' | b'A'..=b'Z' | 0xc0..=0xd6 | 0xd8..=0xde => from,
                b'a'..=b'z' | 0xdf..=0xf6 | 0xf8..=0xff => from & !0x20,
                _ => return None,
            };
        }
        (!text.is_empty()).then_some(Self(id))
    }

    /// Takes `text` as it is, up to its padding of blanks or zeros. Returns `None` if that is empty
    /// or too long.
    pub fn exactly(text: &[u8]) -> Option<Self> {
        let text = text.split(|c| matches!(c, b' ' | 0)).next()?;
        let mut id = [0; Self::LEN];
        id.get_mut(..text.len())?.copy_from_slice(text);
        (!text.is_empty()).then_some(Self(id))
    }

    pub fn as_bytes(&self) -> &[u8; Self::LEN] {
        &self.0
    }
}

/// Returns `text` without the white space at its ends.
pub fn trim(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t'..=b'\r' | 0xa0, rest @ ..] | [rest @ .., b' ' | b'\t'..=b'\r' | 0xa0] =
        text
    {
        text = rest;
    }
    text
}
