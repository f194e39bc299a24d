// SPDX-License-Identifier: GPL-2.0

//! The Proposal, which lists every transport and version that the client could use. RFC 7609 has
//! version 1's format in appendix A.2.2.
//!
//! | Part | Bytes | Present |
//! |---|---|---|
//! | header, peer ID, GID, MAC, offset of the subnets | 40 | always |
//! | version 1's ISM device, offset of the extension, our options | 40 | always from us; in version 1 without SMC-D, a peer may leave it out |
//! | subnets | 8, and 17 for each IPv6 prefix | with a version 1 offer |
//! | extension | see [`extension`] | with a version 2 offer |

pub(super) mod extension;

use super::header::{Header, Kind, Types, SMCR};
use super::{Frame, IsmId, Options, RoceSet, Subnets};
use crate::wire::{Gid, Mac, PeerId, Reader, Version, Writer};
use extension::V2Offer;

/// The length of the table's second row, which has version 1's ISM device.
const ISM_AREA_LEN: usize = 40;
/// The length of the ISM area after the extension's offset field. The offset counts from there.
const ISM_AREA_TAIL: usize = 28;
/// The length of the ISM area after the vendor's fields.
const ISM_AREA_RESERVED: usize = 20;

/// A client's first message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    /// The version in the header. Linux's C module says 2 even when it offers only version 1.
    pub(super) header_version: Version,
    /// The client's peer ID. The C module sends zero unless it offers SMC-R version 1.
    pub peer_id: PeerId,
    /// The MAC of the client's RoCE port, for both versions. The C module sends zero whenever its
    /// `peer_id` is zero.
    pub mac: Mac,
    /// The message is version 1 without SMC-D, and leaves out the ISM area. We never send this
    /// form, since Wireshark then can't read the rest.
    pub is_short: bool,
    /// The offer in version 1.
    pub v1: Option<V1Offer>,
    /// The offer in version 2.
    pub v2: Option<V2Offer>,
    /// The extensions that are offered with version 2.1.
    pub options: Options,
    /// The encapsulations of the port for SMC-R version 1.
    pub roce: RoceSet,
}

/// The version 1 part of a Proposal, with at least one transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct V1Offer {
    /// The client's subnets. The server must be in one of them.
    pub subnets: Subnets,
    /// The client's RoCE port.
    pub rdma: Option<Gid>,
    /// The client's ISM device.
    pub ism: Option<IsmId>,
}

impl Proposal {
    /// Returns the version in the header, which a Decline in answer should have too.
    pub fn version(&self) -> Version {
        self.header_version
    }

    pub(super) fn v1_ism_device(&self) -> Option<&IsmId> {
        self.v1.as_ref()?.ism.as_ref()
    }

    /// Returns the devices for SMC-D version 2. Version 1's device counts too if it has a fabric.
    pub(super) fn v2_ism_devices(&self) -> impl Iterator<Item = &IsmId> {
        let offer = self.v2.as_ref().and_then(|v2| v2.ism.as_ref());
        let shared = self.v1_ism_device().filter(|device| device.fabric != 0);
        offer
            .into_iter()
            .flat_map(move |ism| shared.into_iter().chain(ism.devices.iter()))
    }

    /// Returns the transports that are offered in `version`.
    pub(super) fn types(&self, version: Version) -> Types {
        match (version, &self.v1, &self.v2) {
            (Version::V1, Some(v1), _) => Types::new(v1.rdma.is_some(), v1.ism.is_some()),
            (Version::V2, _, Some(v2)) => Types::new(v2.rdma.is_some(), v2.ism.is_some()),
            _ => Types::NEITHER,
        }
    }

    /// Encodes the message into `frame`.
    pub fn encode(&self, frame: &mut Frame) {
        let v2_bits = match self.header_version {
            Version::V1 => 0,
            Version::V2 => self.types(Version::V2).bits() << 2,
        };
        let header = Header {
            kind: Kind::Proposal,
            version: self.header_version,
            flags: v2_bits | self.types(Version::V1).bits(),
        };
        frame.compose(header, SMCR, |writer| self.write(writer));
    }

    fn write(&self, writer: &mut Writer<'_>) {
        let v1 = self.v1.as_ref();
        writer.bytes(&self.peer_id);
        writer.bytes(&v1.and_then(|v1| v1.rdma).unwrap_or_default());
        writer.bytes(&self.mac);
        let has_area = v1.is_some() && !self.is_short;
        writer.u16(if has_area { ISM_AREA_LEN as u16 } else { 0 });
        if !self.is_short {
            let device = self.v1_ism_device().copied().unwrap_or_default();
            writer.u64(device.halves().0);
            writer.u16(device.fabric);
            writer.u16(self.v2.as_ref().map_or(0, |_| extension_offset(v1)));
            self.options.write_offer(self.roce, writer);
            writer.zeros(ISM_AREA_RESERVED);
        }
        if let Some(v1) = v1 {
            v1.subnets.write(writer);
        }
        if let Some(v2) = &self.v2 {
            v2.write(writer);
        }
    }

    /// Reads the body. Its parts must follow each other with no gap, and the offsets must agree.
    pub(super) fn read(header: Header, reader: &mut Reader<'_>) -> Option<Proposal> {
        let v1_types = Types::from_bits(header.flags);
        let v2_types = match header.version {
            Version::V1 => Types::NEITHER,
            Version::V2 => Types::from_bits(header.flags >> 2),
        };
        let mut proposal = Proposal {
            header_version: header.version,
            peer_id: reader.array()?,
            mac: Mac::default(),
            is_short: false,
            v1: None,
            v2: None,
            options: Options::NONE,
            roce: RoceSet::default(),
        };
        let gid = reader.array()?;
        proposal.mac = reader.array()?;
        let subnets_offset = usize::from(reader.u16()?);

        let mut device = IsmId::default();
        let mut claimed_offset = 0;
        if header.version == Version::V2 || v1_types.ism {
            if v1_types != Types::NEITHER && subnets_offset != ISM_AREA_LEN {
                return None;
            }
            let first_half = reader.u64()?;
            device = IsmId::from_halves(reader.u16()?, first_half, 0);
            claimed_offset = reader.u16()?;
            (proposal.options, proposal.roce) = Options::read_offer(reader)?;
            reader.skip(ISM_AREA_RESERVED)?;
        } else if subnets_offset == ISM_AREA_LEN {
            reader.skip(ISM_AREA_LEN - ISM_AREA_TAIL)?;
            (_, proposal.roce) = Options::read_offer(reader)?;
            reader.skip(ISM_AREA_RESERVED)?;
        } else {
            if subnets_offset > ISM_AREA_LEN {
                return None;
            }
            reader.skip(subnets_offset)?;
            proposal.is_short = subnets_offset == 0;
        }

        if v1_types != Types::NEITHER {
            proposal.v1 = Some(V1Offer {
                subnets: Subnets::read(reader)?,
                rdma: v1_types.rdma.then_some(gid),
                ism: v1_types.ism.then_some(device),
            });
        }
        if v2_types != Types::NEITHER {
            if claimed_offset != extension_offset(proposal.v1.as_ref()) {
                return None;
            }
            proposal.v2 = Some(V2Offer::read(v2_types, reader)?);
        }
        (reader.remaining() == 0).then_some(proposal)
    }
}

/// Returns the distance from the end of the extension's offset field to the extension.
fn extension_offset(v1: Option<&V1Offer>) -> u16 {
    ISM_AREA_TAIL.saturating_add(v1.map_or(0, |v1| v1.subnets.wire_len())) as u16
}
