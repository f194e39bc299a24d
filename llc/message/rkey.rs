// SPDX-License-Identifier: GPL-2.0

//! The messages that confirm and delete the rkeys of RMBs. Each `write` returns the header's flags.

use crate::wire::{flag, List, Reader, Version, Writer};

/// The virtual address that we give for every RMB, so that the peer learns no real address of ours.
pub const RMB_ADDRESS: u64 = 1 << 32;

const REFUSED: u8 = 0x20;

/// An RMB's rtoken on another link of the group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkRtoken {
    /// The other link's number.
    pub link: u8,
    /// The RMB's rkey on that link.
    pub rkey: u32,
    /// The RMB's virtual address on that link.
    pub address: u64,
}

/// Reads `count` rtokens, but no more than the `N` that a message has room for.
fn read_keys<const N: usize>(count: u8, reader: &mut Reader<'_>) -> Option<List<LinkRtoken, N>> {
    let mut keys = List::default();
    for _ in (0..count).take(N) {
        keys.push(LinkRtoken {
            link: reader.u8()?,
            rkey: reader.u32()?,
            address: reader.u64()?,
        });
    }
    Some(keys)
}

fn write_keys(keys: &[LinkRtoken], writer: &mut Writer<'_>) {
    for key in keys {
        writer.u8(key.link);
        writer.u32(key.rkey);
        writer.u64(key.address);
    }
}

/// The body of CONFIRM RKEY (RFC 7609, appendix A.3.5).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConfirmRkey {
    /// The RMB's rkey on the link that carries the message.
    pub rkey: u32,
    /// The RMB's virtual address on that link.
    pub address: u64,
    /// How many other links the group has.
    pub other_links: u8,
    /// The RMB's rtokens on the first two of the other links.
    pub others: List<LinkRtoken, 2>,
    /// In a reply, the RMB can't be used.
    pub refused: bool,
}

impl ConfirmRkey {
    pub(super) fn read(flags: u8, reader: &mut Reader<'_>) -> Option<Self> {
        let other_links = reader.u8()?;
        Some(ConfirmRkey {
            rkey: reader.u32()?,
            address: reader.u64()?,
            other_links,
            others: read_keys(other_links, reader)?,
            refused: flags & REFUSED != 0,
        })
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) -> u8 {
        writer.u8(self.other_links);
        writer.u32(self.rkey);
        writer.u64(self.address);
        write_keys(&self.others, writer);
        flag(self.refused, REFUSED)
    }
}

/// The body of CONFIRM RKEY CONTINUATION (RFC 7609, appendix A.3.6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConfirmRkeyContinuation {
    /// How many links are still to be listed, including those in this message.
    pub remaining: u8,
    /// The RMB's rtokens on the first three of those links.
    pub keys: List<LinkRtoken, 3>,
    /// In a reply, the RMB can't be used.
    pub refused: bool,
}

impl ConfirmRkeyContinuation {
    pub(super) fn read(flags: u8, reader: &mut Reader<'_>) -> Option<Self> {
        let remaining = reader.u8()?;
        Some(ConfirmRkeyContinuation {
            remaining,
            keys: read_keys(remaining, reader)?,
            refused: flags & REFUSED != 0,
        })
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) -> u8 {
        writer.u8(self.remaining);
        write_keys(&self.keys, writer);
        flag(self.refused, REFUSED)
    }
}

/// The body of DELETE RKEY (RFC 7609, appendix A.3.7).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeleteRkey {
    /// How many RMBs are deleted. Version 1 allows up to 8.
    pub count: u8,
    /// The rkeys of the first nine RMBs. A version 2 reply may have zeros instead.
    pub rkeys: List<u32, 9>,
    /// In a reply, the rkeys that were unknown: a bit mask in version 1, a count in version 2.
    pub unknown: u8,
}

impl DeleteRkey {
    /// Creates a request that deletes one RMB.
    pub fn of(rkey: u32) -> Self {
        let mut delete = DeleteRkey {
            count: 1,
            ..DeleteRkey::default()
        };
        delete.rkeys.push(rkey);
        delete
    }

    /// Returns every rkey, including those in a version 2 message's `tail`.
    pub fn all<'a>(&'a self, tail: &'a [u8]) -> impl Iterator<Item = u32> + 'a {
        let mut reader = Reader::new(tail);
        let more = core::iter::from_fn(move || reader.u32());
        self.rkeys
            .iter()
            .copied()
            .chain(more)
            .take(self.count.into())
    }

    pub(super) fn read(version: Version, flags: u8, reader: &mut Reader<'_>) -> Option<Self> {
        let [count, unknown, _, _] = reader.array()?;
        if version == Version::V1 && count > 8 {
            return None;
        }
        let mut rkeys = List::default();
        for rkey in (0..count).map_while(|_| reader.u32()) {
            rkeys.push(rkey);
        }
        Some(DeleteRkey {
            count,
            rkeys,
            unknown: flag(flags & REFUSED != 0, unknown),
        })
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) -> u8 {
        writer.bytes(&[self.count, self.unknown, 0, 0]);
        for &rkey in self.rkeys.iter() {
            writer.u32(rkey);
        }
        flag(self.unknown != 0, REFUSED)
    }
}
