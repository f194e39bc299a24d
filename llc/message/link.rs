// SPDX-License-Identifier: GPL-2.0

//! The messages that confirm, add and delete links. Each `write` returns the header's flags.

use crate::clc::Port;
use crate::llc::LinkEnd;
use crate::wire::{flag, Gid, Reader, Writer};

/// The body of CONFIRM LINK (RFC 7609, appendix A.3.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConfirmLink {
    /// The sender's port.
    pub port: Port,
    /// The sender's queue pair number.
    pub queue_pair: u32,
    /// The link's number in the group, which the server assigns.
    pub link: u8,
    /// The link's ID in the sender's logs.
    pub uid: u32,
    /// The most links in the group.
    pub max_links: u8,
    /// The most connections in the group, or 0 before version 2.1.
    pub max_connections: u8,
    /// The sender's RMBEs start with an eye catcher, as RFC 7609 has it. Linux's RMBEs have none.
    pub eye_catcher: bool,
}

impl ConfirmLink {
    const NO_EYE_CATCHER: u8 = 0x03;

    pub(super) fn read(flags: u8, reader: &mut Reader<'_>) -> Option<Self> {
        let (mac, gid) = (reader.array()?, reader.array()?);
        Some(ConfirmLink {
            port: Port { gid, mac },
            queue_pair: reader.u24()?,
            link: reader.u8()?,
            uid: reader.u32()?,
            max_links: reader.u8()?,
            max_connections: reader.u8()?,
            eye_catcher: flags & Self::NO_EYE_CATCHER == 0,
        })
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) -> u8 {
        writer.bytes(&self.port.mac);
        writer.bytes(&self.port.gid);
        writer.u24(self.queue_pair);
        writer.u8(self.link);
        writer.u32(self.uid);
        writer.bytes(&[self.max_links, self.max_connections]);
        flag(!self.eye_catcher, Self::NO_EYE_CATCHER)
    }
}

/// The body of ADD LINK (RFC 7609, appendix A.3.2).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddLink {
    /// The sender's end of the new link.
    pub end: LinkEnd,
    /// The new link's number.
    pub link: u8,
    /// In a reply, the client has no alternate path.
    pub rejected: bool,
}

impl AddLink {
    const REJECTED: u8 = 0x40;

    /// Creates the message by which a version 1 client asks for a link on `port`.
    pub fn hint(port: Port) -> Self {
        let end = LinkEnd {
            port,
            ..LinkEnd::default()
        };
        AddLink {
            end,
            ..AddLink::default()
        }
    }

    /// Whether the message names a queue pair, which a valid MTU shows.
    pub fn has_queue_pair(&self) -> bool {
        (1..=5).contains(&self.end.mtu)
    }

    pub(super) fn read(flags: u8, reader: &mut Reader<'_>) -> Option<Self> {
        let [mac @ .., _, _] = reader.array::<8>()?;
        let gid = reader.array()?;
        let queue_pair = reader.u24()?;
        let link = reader.u8()?;
        let end = LinkEnd {
            port: Port { gid, mac },
            queue_pair,
            mtu: reader.u8()? & 0x0f,
            psn: reader.u24()?,
        };
        let rejected = flags & Self::REJECTED != 0;
        Some(AddLink {
            end,
            link,
            rejected,
        })
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) -> u8 {
        writer.bytes(&self.end.port.mac);
        writer.zeros(2);
        writer.bytes(&self.end.port.gid);
        writer.u24(self.end.queue_pair);
        writer.bytes(&[self.link, self.end.mtu & 0x0f]);
        writer.u24(self.end.psn);
        flag(self.rejected, Self::REJECTED)
    }
}

/// The fields that follow an ADD LINK in version 2, before the RMBs' rtoken pairs.
///
/// Linux's C module writes the number of pairs in host order. The methods' `swapped` says that this
/// is not network order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddLinkTail {
    /// No router is between the ports.
    pub direct: bool,
    /// The client's port for the new link. Zero leaves the choice to the client.
    pub client_port: Gid,
}

impl AddLinkTail {
    const DIRECT: u8 = 0x80;

    /// Reads the tail, and as many of its rtoken pairs as `bytes` holds.
    pub fn read(
        bytes: &[u8],
        swapped: bool,
    ) -> Option<(Self, impl Iterator<Item = RtokenPair> + '_)> {
        let mut reader = Reader::new(bytes);
        let [flags, _] = reader.array()?;
        let direct = flags & Self::DIRECT != 0;
        let client_port = reader.array()?;
        reader.skip(8)?;
        let count = reader.u16()?;
        let count = if swapped { count.swap_bytes() } else { count };
        let keys = (0..count).map_while(move |_| RtokenPair::read(&mut reader));
        Some((
            AddLinkTail {
                direct,
                client_port,
            },
            keys,
        ))
    }

    /// Writes the tail, followed by `keys`.
    pub fn write(
        &self,
        keys: impl Iterator<Item = RtokenPair> + Clone,
        swapped: bool,
        writer: &mut Writer<'_>,
    ) {
        writer.bytes(&[flag(self.direct, Self::DIRECT), 0]);
        writer.bytes(&self.client_port);
        writer.zeros(8);
        let count = keys.clone().count() as u16;
        writer.u16(if swapped { count.swap_bytes() } else { count });
        keys.for_each(|key| key.write(writer));
    }
}

/// The body of ADD LINK CONTINUATION (RFC 7609, appendix A.3.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddLinkContinuation {
    /// The new link's number.
    pub link: u8,
    /// How many RMBs are still to be listed, including those in this message.
    pub remaining: u8,
    /// The pairs of the first two of those RMBs.
    pub keys: [RtokenPair; 2],
}

/// The rtoken that an RMB has on a new link, with the rkey by which the peer already knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RtokenPair {
    /// The RMB's rkey on the link that carries the message.
    pub known_rkey: u32,
    /// The RMB's rkey on the new link.
    pub rkey: u32,
    /// The RMB's virtual address on the new link.
    pub address: u64,
}

impl RtokenPair {
    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(RtokenPair {
            known_rkey: reader.u32()?,
            rkey: reader.u32()?,
            address: reader.u64()?,
        })
    }

    fn write(&self, writer: &mut Writer<'_>) {
        writer.u32(self.known_rkey);
        writer.u32(self.rkey);
        writer.u64(self.address);
    }
}

impl AddLinkContinuation {
    /// Returns the pairs that are in use in this message.
    pub fn listed(&self) -> impl Iterator<Item = &RtokenPair> {
        self.keys.iter().take(self.remaining.into())
    }

    /// Whether the sender has more pairs for a further message.
    pub fn has_more(&self) -> bool {
        usize::from(self.remaining) > self.keys.len()
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let [link, remaining, _, _] = reader.array()?;
        let keys = [RtokenPair::read(reader)?, RtokenPair::read(reader)?];
        Some(AddLinkContinuation {
            link,
            remaining,
            keys,
        })
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) -> u8 {
        writer.bytes(&[self.link, self.remaining, 0, 0]);
        self.keys.iter().for_each(|key| key.write(writer));
        0
    }
}

/// The body of REQUEST ADD LINK, which only version 2 has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RequestAddLink {
    /// How many ports the client lists.
    pub gid_count: u8,
    /// The first listed port.
    pub first_gid: Gid,
}

impl RequestAddLink {
    /// Creates a request for a link on the port with `gid`.
    pub fn of(gid: Gid) -> Self {
        RequestAddLink {
            gid_count: 1,
            first_gid: gid,
        }
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Option<Self> {
        reader.skip(20)?;
        let [gid_count, _, _, _] = reader.array()?;
        Some(RequestAddLink {
            gid_count,
            first_gid: reader.array()?,
        })
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) -> u8 {
        writer.zeros(20);
        writer.bytes(&[self.gid_count, 0, 0, 0]);
        writer.bytes(&self.first_gid);
        0
    }
}

/// The body of DELETE LINK (RFC 7609, appendix A.3.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeleteLink {
    /// The link's number, or `None` for the whole group.
    pub link: Option<u8>,
    /// The link still works, and is being shut down.
    pub orderly: bool,
    /// The reason code: why the link is deleted or, in a reply, why it could not be.
    pub cause: u32,
}

impl DeleteLink {
    /// The link has stopped working.
    pub const LOST_PATH: u32 = 0x0001_0000;
    /// The stack has no more use for the link.
    pub const ENDED_BY_PROGRAM: u32 = 0x0003_0000;
    /// A better link has replaced the link.
    pub const NO_LONGER_NEEDED: u32 = 0x0005_0000;
    /// The group has no link of that number.
    pub const UNKNOWN_LINK: u32 = 0x0010_0000;

    const ALL: u8 = 0x40;
    const ORDERLY: u8 = 0x20;

    pub(super) fn read(flags: u8, reader: &mut Reader<'_>) -> Option<Self> {
        Some(DeleteLink {
            link: (flags & Self::ALL == 0).then_some(reader.u8()?),
            orderly: flags & Self::ORDERLY != 0,
            cause: reader.u32()?,
        })
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) -> u8 {
        writer.u8(self.link.unwrap_or(0));
        writer.u32(self.cause);
        flag(self.link.is_none(), Self::ALL) | flag(self.orderly, Self::ORDERLY)
    }
}
