// SPDX-License-Identifier: GPL-2.0

//! A CDC message and its two formats.

use super::cursor::Cursor;

const TYPE: u8 = 0xfe;

/// The producer's flag byte above the connection's.
pub mod flag {
    pub const WRITE_BLOCKED: u16 = 0x8000;
    pub const URGENT_PENDING: u16 = 0x4000;
    /// The last byte produced is urgent.
    pub const URGENT_PRESENT: u16 = 0x2000;
    pub const UPDATE_REQUESTED: u16 = 0x1000;
    pub const FAILOVER_VALIDATION: u16 = 0x0800;
    /// Ours, in a reserved bit, and only if agreed: echoes the peer's `URGENT_PRESENT`.
    pub const URGENT_SEEN: u16 = 0x0100;
    pub const DONE_WRITING: u16 = 0x0080;
    pub const CLOSED: u16 = 0x0040;
    pub const ABORTED: u16 = 0x0020;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub producer: Cursor,
    pub consumer: Cursor,
    pub flags: u16,
    /// Ours, in reserved bytes of SMC-R's format, and only if agreed: an offer of another ring, and
    /// the answer to one.
    pub resize: u64,
}

impl Message {
    #[inline]
    pub fn has(&self, flags: u16) -> bool {
        self.flags & flags != 0
    }
}

/// SMC-R's format: a send on the link, in network order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    pub sequence: u16,
    /// The receiver's name for the connection.
    pub token: u32,
    pub message: Message,
}

impl Packet {
    pub const SIZE: usize = 44;

    #[inline]
    pub fn parse(bytes: &[u8; Self::SIZE]) -> Option<Self> {
        let [TYPE, 44, s0, s1, t0, t1, t2, t3, rest @ ..] = *bytes else {
            return None;
        };
        let (producer, rest) = rest.split_first_chunk()?;
        let (consumer, rest) = rest.split_first_chunk()?;
        let cursor = |&[_, _, w0, w1, c0, c1, c2, c3]: &[u8; 8]| Cursor {
            wrap: u16::from_be_bytes([w0, w1]),
            count: u32::from_be_bytes([c0, c1, c2, c3]),
        };
        let flags = u16::from_be_bytes(*rest.first_chunk()?);
        Some(Self {
            sequence: u16::from_be_bytes([s0, s1]),
            token: u32::from_be_bytes([t0, t1, t2, t3]),
            message: Message {
                producer: cursor(producer),
                consumer: cursor(consumer),
                flags,
                resize: u64::from_be_bytes(*rest.get(4..)?.first_chunk()?),
            },
        })
    }

    #[inline]
    pub fn encode(&self) -> [u8; Self::SIZE] {
        let cursor = |at: Cursor| ((u64::from(at.wrap) << 32) | u64::from(at.count)).to_be_bytes();
        let mut bytes = [0; Self::SIZE];
        (bytes[0], bytes[1]) = (TYPE, Self::SIZE as u8);
        bytes[2..4].copy_from_slice(&self.sequence.to_be_bytes());
        bytes[4..8].copy_from_slice(&self.token.to_be_bytes());
        bytes[8..16].copy_from_slice(&cursor(self.message.producer));
        bytes[16..24].copy_from_slice(&cursor(self.message.consumer));
        bytes[24..26].copy_from_slice(&self.message.flags.to_be_bytes());
        bytes[28..36].copy_from_slice(&self.message.resize.to_be_bytes());
        bytes
    }
}

/// SMC-D's format: four words before the ring, overwritten in place, in host order.
pub struct Header;

impl Header {
    pub const SIZE: u32 = 32;
    pub const PRODUCER: u32 = 8;
    /// Carries the flags too, so it is written last and read first.
    pub const CONSUMER: u32 = 16;

    #[inline]
    pub fn encode(message: &Message) -> [u64; 4] {
        let word = |at: Cursor, flags: u16| {
            let ([w0, w1], [c0, c1, c2, c3]) = (at.wrap.to_ne_bytes(), at.count.to_ne_bytes());
            let [f0, f1] = flags.to_be_bytes();
            u64::from_ne_bytes([w0, w1, c0, c1, c2, c3, f0, f1])
        };
        let kind = u64::from_ne_bytes([TYPE, 0, 0, 0, 0, 0, 0, 0]);
        [
            kind,
            word(message.producer, 0),
            word(message.consumer, message.flags),
            0,
        ]
    }

    /// For a mapped ring, whose reader is this module and may look between two stores. The producer's
    /// word has the urgent flag too, so that the byte is never seen without it.
    #[inline]
    pub fn encode_mapped(message: &Message) -> [u64; 4] {
        let [kind, producer, consumer, last] = Self::encode(message);
        let [f0, f1] = (message.flags & flag::URGENT_PRESENT).to_be_bytes();
        let mark = u64::from_ne_bytes([0, 0, 0, 0, 0, 0, f0, f1]);
        [kind, producer | mark, consumer, last]
    }

    /// Reads a header that the peer may be rewriting; `load` gives the word at an offset.
    #[inline]
    pub fn read<E>(load: impl Fn(u32) -> Result<u64, E>) -> Result<Message, E> {
        let parts = |word: u64| {
            let [w0, w1, c0, c1, c2, c3, f0, f1] = word.to_ne_bytes();
            let (wrap, count) = (
                u16::from_ne_bytes([w0, w1]),
                u32::from_ne_bytes([c0, c1, c2, c3]),
            );
            (Cursor { wrap, count }, u16::from_be_bytes([f0, f1]))
        };
        let (consumer, mut flags) = parts(load(Self::CONSUMER)?);
        let (mut producer, beside) = parts(load(Self::PRODUCER)?);
        // The producer cursor marks the urgent byte if the flag stands both before and after it is read.
        let (_, after) = parts(load(Self::CONSUMER)?);
        if (flags | beside | after) & flag::URGENT_PRESENT != 0 {
            if (beside | after) & flag::URGENT_PRESENT == 0 {
                flags &= !flag::URGENT_PRESENT;
            } else if flags & flag::URGENT_PRESENT == 0 {
                // It has just been raised, and the cursor now waits for us.
                (producer, _) = parts(load(Self::PRODUCER)?);
                flags |= flag::URGENT_PENDING | flag::URGENT_PRESENT;
            }
        }
        Ok(Message {
            producer,
            consumer,
            flags,
            resize: 0,
        })
    }
}
