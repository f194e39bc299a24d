// SPDX-License-Identifier: GPL-2.0

//! Reading netlink attributes.

use crate::{abi::Structure, output::escaped};
use netlink_packet_core::NlasIterator;

/// The attributes of a message or a nest, each with its type.
#[derive(Default)]
pub struct Attributes(Vec<(u32, Vec<u8>)>);

impl Attributes {
    /// Parses the attributes that follow a header of `header_len` bytes.
    pub fn after(header_len: usize, message: &[u8]) -> Self {
        let attributes = NlasIterator::new(message.get(header_len..).unwrap_or_default());
        let whole = attributes.map_while(Result::ok);
        Self(
            whole
                .map(|one| (one.kind().into(), one.value().to_vec()))
                .collect(),
        )
    }

    pub fn bytes(&self, kind: u32) -> Option<&[u8]> {
        let (_, value) = self.0.iter().find(|(found, _)| *found == kind)?;
        Some(value)
    }

    pub fn nest(&self, kind: u32) -> Option<Self> {
        Some(Self::after(0, self.bytes(kind)?))
    }

    /// Returns each nest of a kind that may occur several times.
    pub fn nests(&self, kind: u32) -> impl Iterator<Item = Self> + '_ {
        let found = self.0.iter().filter(move |(found, _)| *found == kind);
        found.map(|(_, value)| Self::after(0, value))
    }

    /// Returns a number of any width.
    pub fn number(&self, kind: u32) -> Option<u64> {
        let value = self.bytes(kind)?;
        match value.len() {
            1 => value.first().copied().map(u64::from),
            2 => Some(u16::from_ne_bytes(*value.first_chunk()?).into()),
            4 => Some(u32::from_ne_bytes(*value.first_chunk()?).into()),
            _ => Some(u64::from_ne_bytes(*value.first_chunk()?)),
        }
    }

    /// Returns a number, or 0 if it is missing.
    pub fn count(&self, kind: u32) -> u64 {
        self.number(kind).unwrap_or(0)
    }

    pub fn structure<T: Structure>(&self, kind: u32) -> Option<T> {
        T::read(self.bytes(kind)?)
    }

    pub fn text(&self, kind: u32) -> Option<String> {
        text(self.bytes(kind)?)
    }
}

/// Returns a C string, escaped and without its padding, or `None` if nothing is left.
pub fn text(bytes: &[u8]) -> Option<String> {
    let text = escaped(bytes.split(|&byte| byte == 0).next()?);
    Some(text.trim_end_matches(' ').to_owned()).filter(|text| !text.is_empty())
}
