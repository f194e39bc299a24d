// SPDX-License-Identifier: GPL-2.0

//! A CDC message, and its formats on SMC-R and SMC-D.

use super::cursor::Cursor;

const TYPE: u8 = 0xfe;

/// The flags of a message. The high byte has the producer's flags, and the low byte the
/// connection's state.
pub mod flag {
    /// The sender has filled the receiver's ring.
    pub const WRITE_BLOCKED: u16 = 0x8000;
    /// The sender has urgent data, which may not be in the ring yet.
    pub const URGENT_PENDING: u16 = 0x4000;
    /// The last byte produced is urgent.
    pub const URGENT_PRESENT: u16 = 0x2000;
    /// The sender asks for the receiver's consumer cursor.
    pub const UPDATE_REQUESTED: u16 = 0x1000;
    /// The sender has moved to this link. Only the sequence number and the alert token count.
    pub const FAILOVER_VALIDATION: u16 = 0x0800;
    /// Together with `CLOSED`, the sender has not closed the connection but returns it to TCP. This
    /// is our extension, in a reserved bit.
    pub const RETURNING: u16 = 0x0200;
    /// Echoes the peer's `URGENT_PRESENT`. This is our extension, in a reserved bit, and is used
    /// only if both ends have agreed.
    pub const URGENT_SEEN: u16 = 0x0100;
    /// The sender has ended its stream.
    pub const DONE_WRITING: u16 = 0x0080;
    /// The sender has closed the connection, and won't write to the receiver's ring again.
    pub const CLOSED: u16 = 0x0040;
    /// The sender has reset the connection.
    pub const ABORTED: u16 = 0x0020;
}

/// The contents of a CDC message, in either format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// How far the sender has written in the receiver's ring.
    pub producer: Cursor,
    /// How far the sender has read in its own ring.
    pub consumer: Cursor,
    /// A set of the bits in [`flag`].
    pub flags: u16,
    /// An offer of another ring, and the answer to one. This is our extension, in reserved bytes of
    /// SMC-R's format, and is used only if both ends have agreed.
    pub resize: u64,
}

impl Message {
    /// Whether any of `flags` is set.
    #[inline]
    pub fn has(&self, flags: u16) -> bool {
        self.flags & flags != 0
    }
}

/// SMC-R's format, which is a send on the link, in network order (RFC 7609, appendix A.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    /// The message's number among those of its connection and direction.
    pub sequence: u16,
    /// The alert token, by which the receiver finds the connection.
    pub token: u32,
    /// The cursors and the flags.
    pub message: Message,
}

impl Packet {
    /// The length on the wire.
    pub const SIZE: usize = 44;

    /// Returns `None` unless `bytes` has the type and the length of a CDC message.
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

    /// Returns the bytes to send.
    #[inline]
    pub fn encode(&self) -> [u8; Self::SIZE] {
        let cursor = |at: Cursor| ((u64::from(at.wrap) << 32) | u64::from(at.count)).to_be_bytes();
        let mut bytes = [0; Self::SIZE];
        bytes[0] = TYPE;
        bytes[1] = Self::SIZE as u8;
        bytes[2..4].copy_from_slice(&self.sequence.to_be_bytes());
        bytes[4..8].copy_from_slice(&self.token.to_be_bytes());
        bytes[8..16].copy_from_slice(&cursor(self.message.producer));
        bytes[16..24].copy_from_slice(&cursor(self.message.consumer));
        bytes[24..26].copy_from_slice(&self.message.flags.to_be_bytes());
        bytes[28..36].copy_from_slice(&self.message.resize.to_be_bytes());
        bytes
    }
}

/// SMC-D's format, which is four words before the ring. They are in host order, and each message
/// overwrites the last.
pub struct Header;

impl Header {
    /// The header's length in bytes.
    pub const SIZE: u32 = 32;
    /// The offset of the producer cursor's word.
    pub const PRODUCER: u32 = 8;
    /// The offset of the consumer cursor's word. It has the flags too, so it is written last and
    /// read first.
    pub const CONSUMER: u32 = 16;

    /// Returns the header's four words.
    #[inline]
    pub fn encode(message: &Message) -> [u64; 4] {
        // The cursor is in the host's byte order, and the flags are big-endian.
        let word = |at: Cursor, flags: u16| {
            let (wrap, count) = (u64::from(at.wrap.to_le()), u64::from(at.count.to_le()));
            (wrap | count << 16 | u64::from(flags.swap_bytes()) << 48).to_le()
        };
        let kind = u64::from_ne_bytes([TYPE, 0, 0, 0, 0, 0, 0, 0]);
        [
            kind,
            word(message.producer, 0),
            word(message.consumer, message.flags),
            0,
        ]
    }

    /// Encodes a header for a mapped ring, whose reader is this module and may look between two
    /// stores. The producer's word has the urgent flag too, so that the urgent byte is never seen
    /// without it.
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
            let word = u64::from_le(word);
            let (wrap, count) = (u16::from_le(word as u16), u32::from_le((word >> 16) as u32));
            (Cursor { wrap, count }, ((word >> 48) as u16).swap_bytes())
        };
        let (consumer, mut flags) = parts(load(Self::CONSUMER)?);
        let (mut producer, beside) = parts(load(Self::PRODUCER)?);
        // The producer cursor marks the urgent byte if the flag is set both before and after the
        // cursor is read.
        let (_, after) = parts(load(Self::CONSUMER)?);
        if (flags | beside | after) & flag::URGENT_PRESENT != 0 {
            if (beside | after) & flag::URGENT_PRESENT == 0 {
                flags &= !flag::URGENT_PRESENT;
            } else if flags & flag::URGENT_PRESENT == 0 {
                // The flag has just been raised, so the cursor stays where it is until we answer.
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
