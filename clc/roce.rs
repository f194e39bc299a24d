// SPDX-License-Identifier: GPL-2.0

//! Which encapsulation a link of SMC-R version 1 uses.
//!
//! RFC 7609 knows only RoCEv1, which many adapters lack. A GID has the same bytes in both, so two
//! smc_rs ends say which they have, and any other peer is taken to have only RoCEv1.

use super::{Options, Proposal, RdmaBuffer};
use crate::{
    llc::rkey::RMB_ADDRESS,
    wire::{flag, Roce, Version},
};

/// The encapsulations in which a client has the GID of its version 1 offer. The empty set says
/// nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RoceSet(pub(super) u8);

const HAS_V1: u8 = 1;
const HAS_V2: u8 = 2;

impl RoceSet {
    /// Returns the set of the encapsulations that `has` accepts.
    pub fn of(has: impl Fn(Roce) -> bool) -> Self {
        Self(flag(has(Roce::V1), HAS_V1) | flag(has(Roce::V2), HAS_V2))
    }
}

impl Proposal {
    /// Returns the encapsulations that the server may use in `version`, the best first.
    pub(super) fn encapsulations(&self, version: Version) -> &'static [Roce] {
        match (version, self.roce.0 & (HAS_V1 | HAS_V2)) {
            (Version::V2, _) | (_, HAS_V2) => &[Roce::V2],
            (_, HAS_V1) => &[Roce::V1],
            // A client of release 0.1 takes the first of these that it has.
            (_, 0) if self.is_from_smc_rs() => &[Roce::V1, Roce::V2],
            (_, 0) => &[Roce::V1],
            _ => &[Roce::V2, Roce::V1],
        }
    }

    /// Others leave the ISM area out of a version 1 message that offers no ISM device.
    fn is_from_smc_rs(&self) -> bool {
        let has_empty_area = !self.is_short && self.v1_ism_device().is_none();
        self.options != Options::NONE || (self.version() == Version::V1 && has_empty_area)
    }
}

impl RdmaBuffer {
    /// Returns the encapsulations that a client may use for this Accept in `version`, the best first.
    pub fn encapsulations(&self, version: Version) -> &'static [Roce] {
        // Only smc_rs gives this address.
        let is_from_smc_rs = self.address == RMB_ADDRESS;
        match (version, is_from_smc_rs, self.is_roce_v2) {
            (Version::V2, ..) | (_, _, true) => &[Roce::V2],
            // A server of release 0.1 takes the first of these that it has, and doesn't say which.
            (_, true, false) => &[Roce::V1, Roce::V2],
            (_, false, false) => &[Roce::V1],
        }
    }
}
