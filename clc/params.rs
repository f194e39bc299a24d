// SPDX-License-Identifier: GPL-2.0

//! The parameters that two hosts agree on for a link group, and version 2's first-contact
//! extension, which carries them.

use super::{Eid, Options, OS_LINUX};
use crate::wire::{flag, Gid, Reader, Version, Writer};

/// Our release of version 2. Release 1 adds the limits and the features.
pub(super) const RELEASE: u8 = 1;
/// Our optional features: emulated ISM devices.
pub(super) const FEATURES: u16 = 1;
/// The lowest limit that the protocol allows on the connections in an SMC-R link group.
pub(super) const MIN_CONNECTIONS: u8 = 16;
/// The highest limit that the protocol allows on the connections in an SMC-R link group.
pub(super) const MAX_CONNECTIONS: u8 = 255;
/// The number of links that we keep in a group.
pub(super) const MAX_LINKS: u8 = 2;

const DIRECT: u8 = 0x80;

/// The link group's parameters in an Accept or a Confirm.
///
/// Version 1 carries only `version` and `first_contact`. A subsequent contact in version 2 adds
/// only `eid`. Fields that a message lacks parse to their defaults, as the limits do for SMC-D and
/// for release 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupParams {
    /// The protocol's version.
    pub version: Version,
    /// This connection starts a new link group (RFC 7609, section 3.5.1).
    pub first_contact: bool,
    /// The EID that both hosts have.
    pub eid: Eid,
    /// The release of version 2.
    pub release: u8,
    /// The most connections in an SMC-R link group.
    pub max_connections: u8,
    /// The most links in an SMC-R link group.
    pub max_links: u8,
    /// No router is between the RoCE ports.
    pub direct: bool,
    /// The sender's host name, padded with blanks.
    pub host_name: [u8; 32],
    /// The sender's operating system.
    pub system: u8,
    /// A bit for each optional feature.
    pub features: u16,
    /// Our extensions. The Confirm's value is the one that takes effect.
    pub options: Options,
    /// In a Confirm, another port of the client's, to which the server may add a link.
    pub other_port: Option<Gid>,
}

impl Default for GroupParams {
    fn default() -> Self {
        GroupParams {
            version: Version::V1,
            first_contact: false,
            eid: Eid::default(),
            release: 0,
            max_connections: MAX_CONNECTIONS,
            max_links: MAX_LINKS,
            direct: true,
            host_name: [b' '; 32],
            system: OS_LINUX,
            features: 0,
            options: Options::NONE,
            other_port: None,
        }
    }
}

impl GroupParams {
    /// Returns the parameters that a host would agree on with itself.
    pub fn with_itself(eid: Eid, host_name: [u8; 32]) -> GroupParams {
        GroupParams {
            version: Version::V2,
            eid,
            release: RELEASE,
            host_name,
            ..GroupParams::default()
        }
    }

    /// Returns the Confirm's parameters in answer to an Accept that had these. The client's
    /// Proposal had the options `offered`.
    pub fn confirming(&self, host_name: [u8; 32], offered: Options) -> GroupParams {
        GroupParams {
            host_name,
            system: OS_LINUX,
            features: self.features & FEATURES,
            options: self.options.answering(offered),
            ..*self
        }
    }

    /// Whether the message has the first-contact extension.
    pub(super) fn has_extension(&self) -> bool {
        self.version == Version::V2 && self.first_contact
    }

    pub(super) fn read_extension(&mut self, rdma: bool, reader: &mut Reader<'_>) -> Option<()> {
        let [routing, os_and_release, _, _] = reader.array()?;
        self.direct = !rdma || routing & DIRECT != 0;
        self.system = os_and_release >> 4;
        self.release = os_and_release & 0x0f;
        self.host_name = reader.array()?;
        if self.release > 0 {
            let limits = reader.array()?;
            if rdma {
                [self.max_connections, self.max_links] = limits;
            }
            self.features = reader.u16()?;
            self.options = Options::read_answer(reader)?;
            reader.skip(8)?;
        }
        Some(())
    }

    pub(super) fn write_extension(&self, rdma: bool, writer: &mut Writer<'_>) {
        writer.u8(flag(rdma && self.direct, DIRECT));
        writer.u8((OS_LINUX << 4) | (self.release & 0x0f));
        writer.zeros(2);
        writer.bytes(&self.host_name);
        if self.release > 0 {
            let limits = [self.max_connections, self.max_links];
            writer.bytes(if rdma { &limits } else { &[0; 2] });
            writer.u16(self.features);
            self.options.write_answer(writer);
            writer.zeros(8);
        } else if rdma {
            // Release 0 reserves this room, so a GID list starts at the same place in both.
            writer.zeros(16);
        }
    }
}
