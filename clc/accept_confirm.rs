// SPDX-License-Identifier: GPL-2.0

//! The Accept and the Confirm, which share one layout (RFC 7609, appendices A.2.3 and A.2.4).

use super::header::{Header, Kind, Types, SMCD, SMCR};
use super::{Buffer, Eid, Frame, GroupParams, IsmBuffer, IsmId, RdmaBuffer};
use crate::wire::{flag, Gid, Reader, Version, Writer};

const FIRST_CONTACT: u8 = 0x08;

/// An Accept or a Confirm. It allows the peer to write to the sender's receive buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AcceptConfirm {
    /// The parameters of the link group.
    pub params: GroupParams,
    /// The sender's receive buffer.
    pub buffer: Buffer,
}

impl AcceptConfirm {
    /// Encodes the message into `frame` as the server's Accept.
    pub fn encode_accept(&self, frame: &mut Frame) {
        self.encode(Kind::Accept, frame);
    }

    /// Encodes the message into `frame` as the client's Confirm.
    pub fn encode_confirm(&self, frame: &mut Frame) {
        self.encode(Kind::Confirm, frame);
    }

    fn encode(&self, kind: Kind, frame: &mut Frame) {
        let (types, eye_catcher) = match self.buffer {
            Buffer::Rdma(_) => (Types::RDMA, SMCR),
            Buffer::Ism(_) => (Types::ISM, SMCD),
        };
        let header = Header {
            kind,
            version: self.params.version,
            flags: flag(self.params.first_contact, FIRST_CONTACT) | types.bits(),
        };
        frame.compose(header, eye_catcher, |writer| match &self.buffer {
            Buffer::Rdma(buffer) => write_rdma(kind, &self.params, buffer, writer),
            Buffer::Ism(buffer) => write_ism(&self.params, buffer, writer),
        });
    }

    /// Reads the body. Bytes after the known fields, such as a later release's, are ignored.
    pub(super) fn read(header: Header, reader: &mut Reader<'_>) -> Option<AcceptConfirm> {
        let mut params = GroupParams {
            version: header.version,
            first_contact: header.flags & FIRST_CONTACT != 0,
            ..GroupParams::default()
        };
        let rdma = Types::from_bits(header.flags).rdma;
        let buffer = if rdma {
            Buffer::Rdma(read_rdma(&mut params, reader)?)
        } else {
            Buffer::Ism(read_ism(&mut params, reader)?)
        };
        if params.has_extension() {
            params.read_extension(rdma, reader)?;
            if let (Kind::Confirm, Buffer::Rdma(buffer)) = (header.kind, &buffer) {
                params.other_port = read_other_port(&params, &buffer.port.gid, reader);
            }
        }
        Some(AcceptConfirm { params, buffer })
    }
}

fn read_rdma(params: &mut GroupParams, reader: &mut Reader<'_>) -> Option<RdmaBuffer> {
    let buffer = RdmaBuffer::read(reader)?;
    if params.version == Version::V2 {
        params.eid = Eid::read(reader)?;
        reader.skip(8)?;
    }
    Some(buffer)
}

/// Returns the first GID in a Confirm's list that isn't `in_use`. The list may be missing.
fn read_other_port(params: &GroupParams, in_use: &Gid, reader: &mut Reader<'_>) -> Option<Gid> {
    if params.release == 0 {
        reader.skip(16)?;
    }
    let [count, _, _, _] = reader.array()?;
    (0..count)
        .map_while(|_| reader.array())
        .find(|gid| gid != in_use)
}

fn write_rdma(kind: Kind, params: &GroupParams, buffer: &RdmaBuffer, writer: &mut Writer<'_>) {
    buffer.write(writer);
    if params.version == Version::V2 {
        writer.bytes(params.eid.as_bytes());
        writer.zeros(8);
    }
    if params.has_extension() {
        params.write_extension(true, writer);
        if kind == Kind::Confirm {
            let gids = || core::iter::once(buffer.port.gid).chain(params.other_port);
            writer.bytes(&[gids().count() as u8, 0, 0, 0]);
            gids().for_each(|gid| writer.bytes(&gid));
        }
    }
}

fn read_ism(params: &mut GroupParams, reader: &mut Reader<'_>) -> Option<IsmBuffer> {
    let mut buffer = IsmBuffer::read(reader)?;
    if params.version == Version::V2 {
        let fabric = reader.u16()?;
        params.eid = Eid::read(reader)?;
        buffer.device = IsmId::from_halves(fabric, buffer.device.halves().0, reader.u64()?);
    }
    Some(buffer)
}

fn write_ism(params: &GroupParams, buffer: &IsmBuffer, writer: &mut Writer<'_>) {
    buffer.write(writer);
    match params.version {
        Version::V1 => writer.zeros(12),
        Version::V2 => {
            writer.u16(buffer.device.fabric);
            writer.bytes(params.eid.as_bytes());
            writer.u64(buffer.device.halves().1);
        }
    }
    if params.has_extension() {
        params.write_extension(false, writer);
    }
}
