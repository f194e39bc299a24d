// SPDX-License-Identifier: GPL-2.0

//! The version 2 part of a Proposal.
//!
//! | Part | Bytes |
//! |---|---|
//! | counts, release, offset of the SMC-D part, RoCE GID, limits, features | 40 |
//! | user EIDs | 32 each |
//! | with SMC-D: the system EID | 48 |
//! | with SMC-D: entries of half a GID and a fabric | 10 each |

use crate::clc::eid::MAX_USER_EIDS;
use crate::clc::header::Types;
use crate::clc::{Eid, IsmId};
use crate::wire::{flag, Gid, List, Reader, Writer};

const MAX_ISM_ENTRIES: usize = 8;
const HAS_SYSTEM_EID: u8 = 0x01;

/// The version 2 part of a Proposal, with at least one transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct V2Offer {
    /// The client's latest release.
    pub release: u8,
    /// A bit for each of the client's optional features.
    pub features: u16,
    /// The client's user EIDs.
    pub user_eids: List<Eid, MAX_USER_EIDS>,
    /// The offer of SMC-R.
    pub rdma: Option<RdmaOffer>,
    /// The offer of SMC-D.
    pub ism: Option<IsmOffer>,
}

/// An offer of SMC-R version 2. Its two limits have no meaning in release 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RdmaOffer {
    /// The client's RoCE v2 port.
    pub gid: Gid,
    /// The most connections that the client wants in a link group.
    pub max_connections: u8,
    /// The most links that the client wants in a link group.
    pub max_links: u8,
}

/// An offer of SMC-D version 2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IsmOffer {
    /// The client's system EID, if it may be used.
    pub system_eid: Option<Eid>,
    /// The client's devices, the best first.
    pub devices: List<IsmId, MAX_ISM_ENTRIES>,
}

impl V2Offer {
    pub(super) fn read(types: Types, reader: &mut Reader<'_>) -> Option<V2Offer> {
        let [eid_count, entry_count, _, flags, _, _] = reader.array()?;
        let claimed_offset = reader.u16()?;
        let rdma = RdmaOffer {
            gid: reader.array()?,
            max_connections: reader.u8()?,
            max_links: reader.u8()?,
        };
        let mut offer = V2Offer {
            release: flags >> 4,
            features: reader.u16()?,
            user_eids: List::default(),
            rdma: types.rdma.then_some(rdma),
            ism: None,
        };
        reader.skip(12)?;
        for _ in 0..eid_count {
            if !offer.user_eids.push(Eid::read(reader)?) {
                return None;
            }
        }
        if types.ism {
            if claimed_offset != offer.ism_offset() {
                return None;
            }
            let has_system_eid = flags & HAS_SYSTEM_EID != 0;
            offer.ism = Some(IsmOffer::read(has_system_eid, entry_count, reader)?);
        }
        Some(offer)
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) {
        let ism = self.ism.as_ref();
        let has_system_eid = ism.is_some_and(|ism| ism.system_eid.is_some());
        let rdma = self.rdma.unwrap_or_default();
        writer.u8(self.user_eids.len() as u8);
        writer.u8(ism.map_or(0, IsmOffer::entry_count) as u8);
        writer.zeros(1);
        writer.u8((self.release << 4) | flag(has_system_eid, HAS_SYSTEM_EID));
        writer.zeros(2);
        writer.u16(ism.map_or(0, |_| self.ism_offset()));
        writer.bytes(&rdma.gid);
        writer.bytes(&[rdma.max_connections, rdma.max_links]);
        writer.u16(self.features);
        writer.zeros(12);
        for eid in self.user_eids.iter() {
            writer.bytes(eid.as_bytes());
        }
        if let Some(ism) = ism {
            ism.write(writer);
        }
    }

    /// Returns the distance from the end of the offset's own field to the SMC-D part.
    fn ism_offset(&self) -> u16 {
        self.user_eids.len().saturating_mul(32).saturating_add(32) as u16
    }
}

impl IsmOffer {
    /// Adds `device` if there is room and its fabric is new, since an Accept names only the fabric.
    pub fn add(&mut self, device: &IsmId) {
        let fits = self.entry_count().saturating_add(entries_for(device)) <= MAX_ISM_ENTRIES;
        if fits && self.devices.iter().all(|d| d.fabric != device.fabric) {
            self.devices.push(*device);
        }
    }

    fn entry_count(&self) -> usize {
        self.devices.iter().map(entries_for).sum()
    }

    fn read(has_system_eid: bool, entry_count: u8, reader: &mut Reader<'_>) -> Option<IsmOffer> {
        if usize::from(entry_count) > MAX_ISM_ENTRIES {
            return None;
        }
        let mut offer = IsmOffer {
            system_eid: has_system_eid.then_some(Eid::read(reader)?),
            devices: List::default(),
        };
        reader.skip(16)?;
        // An emulated device whose second entry is missing is left out. The others remain usable.
        let mut unpaired: Option<IsmId> = None;
        for _ in 0..entry_count {
            let (half, fabric) = (reader.u64()?, reader.u16()?);
            let entry = IsmId::from_halves(fabric, half, 0);
            if let Some(first) = unpaired.take().filter(|first| first.fabric == fabric) {
                let device = IsmId::from_halves(fabric, first.halves().0, half);
                offer.devices.push(device);
            } else if entry.is_emulated() {
                unpaired = Some(entry);
            } else {
                offer.devices.push(entry);
            }
        }
        Some(offer)
    }

    fn write(&self, writer: &mut Writer<'_>) {
        writer.bytes(self.system_eid.unwrap_or_default().as_bytes());
        writer.zeros(16);
        for device in self.devices.iter() {
            let (first, second) = device.halves();
            for half in [first, second].into_iter().take(entries_for(device)) {
                writer.u64(half);
                writer.u16(device.fabric);
            }
        }
    }
}

/// Returns how many entries `device` takes. An emulated device has one for each half of its GID.
fn entries_for(device: &IsmId) -> usize {
    if device.is_emulated() {
        2
    } else {
        1
    }
}
