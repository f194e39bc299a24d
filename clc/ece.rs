// SPDX-License-Identifier: GPL-2.0

//! Enhanced connection establishment: our extensions, agreed in version 2.1's vendor fields.

use super::RoceSet;
use crate::wire::{Reader, Writer};

/// Our vendor ID. It is a locally administered OUI, so it can't be a real vendor's.
pub const VENDOR_ID: u32 = 0x02_5253;
/// Replaces the OUI in an Accept or a Confirm, which have no room for it.
const TAG: u16 = 0x5253;

/// A set of extensions. A peer's set may have bits that we don't know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options(pub u16);

impl Options {
    /// The empty set, which means plain SMC.
    pub const NONE: Options = Options(0);
    /// On SMC-R, CONFIRM RKEY and DELETE RKEY are notices, which get no reply.
    pub const KEY_NOTICES: Options = Options(1);
    /// A receiver echoes the urgent flag, so that the bytes behind it follow at once.
    pub const URGENT_ECHO: Options = Options(2);
    /// On SMC-R, one send holds several CDC messages, and the data of short writes.
    pub const BUNDLES: Options = Options(4);
    /// Either end may return a connection to TCP.
    pub const RETURN: Options = Options(8);
    /// On SMC-R, a receiver may replace its ring while the stream runs.
    pub const ELASTIC_RINGS: Options = Options(0x100);
    /// With elastic rings, a ring may grow to 4 MiB.
    pub const LARGE_RINGS: Options = Options(0x200);

    /// The extensions that apply to SMC-R.
    pub(super) const FOR_RDMA: Options = Options(
        Self::FOR_ISM.0
            | Self::KEY_NOTICES.0
            | Self::BUNDLES.0
            | Self::ELASTIC_RINGS.0
            | Self::LARGE_RINGS.0,
    );
    /// The extensions that apply to SMC-D.
    pub const FOR_ISM: Options = Options(Self::URGENT_ECHO.0 | Self::RETURN.0);
    pub(super) const KNOWN: Options = Options(Self::FOR_RDMA.0 | Self::FOR_ISM.0);

    /// Whether all of `options` are in the set.
    pub fn has(self, options: Options) -> bool {
        self.and(options) == options
    }

    /// Returns the options that are in both sets.
    pub fn and(self, other: Options) -> Options {
        Options(self.0 & other.0)
    }

    /// Returns the set without `options`.
    pub fn without(self, options: Options) -> Options {
        Options(self.0 & !options.0)
    }

    /// Returns what is agreed if `self` is the answer to `asked`. An answer that adds an option
    /// agrees on nothing.
    pub fn answering(self, asked: Options) -> Options {
        if asked.has(self) {
            self
        } else {
            Options::NONE
        }
    }

    /// Reads a Proposal's eight vendor bytes. Another vendor's bytes say nothing.
    pub(super) fn read_offer(reader: &mut Reader<'_>) -> Option<(Options, RoceSet)> {
        let (vendor, [roce, _, _], bits) = (reader.u24()?, reader.array()?, reader.u16()?);
        if vendor != VENDOR_ID {
            return Some(Default::default());
        }
        Some((Options(bits), RoceSet(roce)))
    }

    pub(super) fn write_offer(self, roce: RoceSet, writer: &mut Writer<'_>) {
        let says_nothing = self == Options::NONE && roce == RoceSet::default();
        writer.u24(if says_nothing { 0 } else { VENDOR_ID });
        writer.bytes(&[roce.0, 0, 0]);
        writer.u16(self.0);
    }

    /// Reads the four vendor bytes of a first contact's Accept or Confirm.
    pub(super) fn read_answer(reader: &mut Reader<'_>) -> Option<Options> {
        let (tag, bits) = (reader.u16()?, reader.u16()?);
        Some(Options(if tag == TAG { bits } else { 0 }))
    }

    pub(super) fn write_answer(self, writer: &mut Writer<'_>) {
        writer.u16(if self == Options::NONE { 0 } else { TAG });
        writer.u16(self.0);
    }
}
