// SPDX-License-Identifier: GPL-2.0

//! The receive buffer that each side lets the other write to.

use super::{IsmId, Port};
use crate::wire::{flag, PeerId, Reader, Writer};

/// Our flag in the reserved byte after the MTU.
const ROCE_V2: u8 = 1;

/// The size of an RMBE or a DMBE: 16 KiB times a power of two, up to 512 MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BufferSize(u8);

impl BufferSize {
    /// The largest size that RFC 7609 defines, 512 KiB.
    pub const MAX_RDMA: BufferSize = BufferSize(5);
    /// The largest size that an elastic ring grows to, 4 MiB.
    pub const MAX_ELASTIC: BufferSize = BufferSize(8);
    /// The largest size that an ISM device takes, 1 MiB.
    pub const MAX_ISM: BufferSize = BufferSize(6);

    /// Returns the smallest size that holds `bytes`, but no more than `max`.
    pub fn at_least(bytes: u32, max: BufferSize) -> BufferSize {
        (0..max.0)
            .map(BufferSize)
            .find(|size| size.bytes() >= bytes)
            .unwrap_or(max)
    }

    /// Returns the size in bytes.
    pub fn bytes(self) -> u32 {
        0x4000_u32.wrapping_shl(u32::from(self.0))
    }

    /// Returns half this size, or `None` if this is the smallest.
    pub fn smaller(self) -> Option<BufferSize> {
        self.0.checked_sub(1).map(BufferSize)
    }

    fn from_high_bits(byte: u8) -> BufferSize {
        BufferSize(byte >> 4)
    }

    fn high_bits(self) -> u8 {
        self.0 << 4
    }
}

/// A receive buffer, and how the peer reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// An RMBE, for SMC-R.
    Rdma(RdmaBuffer),
    /// A DMBE, for SMC-D.
    Ism(IsmBuffer),
}

/// An RMBE, and the sender's end of the link that reaches it (RFC 7609, appendix A.2.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RdmaBuffer {
    /// The sender's peer ID.
    pub peer_id: PeerId,
    /// The sender's port.
    pub port: Port,
    /// The sender's queue pair number, 24 bits.
    pub queue_pair: u32,
    /// The queue pair's first packet sequence number, 24 bits.
    pub psn: u32,
    /// InfiniBand's code for the path MTU: 1 for 256 bytes to 5 for 4096.
    pub mtu: u8,
    /// In a version 1 Accept from smc_rs, the link uses RoCEv2.
    pub is_roce_v2: bool,
    /// The RMB's rkey on this link.
    pub rkey: u32,
    /// The RMB's virtual address on this link.
    pub address: u64,
    /// The RMBE's index in the RMB, counted from 1.
    pub element: u8,
    /// The alert token, which identifies the connection in CDC messages to the sender.
    pub token: u32,
    /// The size of each RMBE in the RMB.
    pub size: BufferSize,
}

impl RdmaBuffer {
    /// Returns the RMBE's address, or `None` if its index is 0 or its end would overflow.
    pub fn element_address(&self) -> Option<u64> {
        let size = u64::from(self.size.bytes());
        let offset = size.checked_mul(u64::from(self.element.checked_sub(1)?))?;
        let start = self.address.checked_add(offset)?;
        start.checked_add(size).map(|_| start)
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Option<RdmaBuffer> {
        let peer_id = reader.array()?;
        let port = Port {
            gid: reader.array()?,
            mac: reader.array()?,
        };
        let queue_pair = reader.u24()?;
        let rkey = reader.u32()?;
        let element = reader.u8()?;
        let token = reader.u32()?;
        let [size_and_mtu, flags] = reader.array()?;
        let address = reader.u64()?;
        reader.skip(1)?;
        Some(RdmaBuffer {
            peer_id,
            port,
            queue_pair,
            psn: reader.u24()?,
            mtu: size_and_mtu & 0x0f,
            is_roce_v2: flags & ROCE_V2 != 0,
            rkey,
            address,
            element,
            token,
            size: BufferSize::from_high_bits(size_and_mtu),
        })
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) {
        writer.bytes(&self.peer_id);
        writer.bytes(&self.port.gid);
        writer.bytes(&self.port.mac);
        writer.u24(self.queue_pair);
        writer.u32(self.rkey);
        writer.u8(self.element);
        writer.u32(self.token);
        writer.u8(self.size.high_bits() | (self.mtu & 0x0f));
        writer.u8(flag(self.is_roce_v2, ROCE_V2));
        writer.u64(self.address);
        writer.zeros(1);
        writer.u24(self.psn);
    }
}

/// A DMBE: one element of a DMB, which is SMC-D's counterpart of an RMB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IsmBuffer {
    /// The sender's device.
    pub device: IsmId,
    /// The token that identifies the DMB to the device.
    pub token: u64,
    /// The DMBE's index in the DMB, counted from 0.
    pub element: u8,
    /// The size of each DMBE in the DMB.
    pub size: BufferSize,
    /// The sender's ID for the link group.
    pub link_id: u32,
}

impl IsmBuffer {
    /// Reads the fields of version 1, which give only the first half of the device's GID.
    pub(super) fn read(reader: &mut Reader<'_>) -> Option<IsmBuffer> {
        let device = IsmId::from_halves(0, reader.u64()?, 0);
        let token = reader.u64()?;
        let [element, size, _, _] = reader.array()?;
        Some(IsmBuffer {
            device,
            token,
            element,
            size: BufferSize::from_high_bits(size),
            link_id: reader.u32()?,
        })
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) {
        writer.u64(self.device.halves().0);
        writer.u64(self.token);
        writer.bytes(&[self.element, self.size.high_bits(), 0, 0]);
        writer.u32(self.link_id);
    }
}
