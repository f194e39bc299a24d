// SPDX-License-Identifier: GPL-2.0

//! The buffer that holds one CLC message on its way to or from TCP.

use super::header::{
    EyeCatcher, Header, Kind, HEADER_LEN, MAX_PROPOSAL_LEN, SMCD, SMCR, TRAILER_LEN,
};
use super::{AcceptConfirm, Decline, Malformed, Message, Proposal};
use crate::wire::{Reader, Writer};
use core::ops::Range;

const CAPACITY: usize = 768;
/// The middle of a message that exceeds `CAPACITY` is discarded by writing it here again and again.
/// The range lies past every field that we read.
const SCRATCH: Range<usize> = 256..CAPACITY - TRAILER_LEN;
const _: () = assert!(MAX_PROPOSAL_LEN <= CAPACITY);

/// What the first bytes from a peer turn out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// No byte has arrived.
    Nothing,
    /// The bytes are the start of an eye catcher, but not yet a whole one.
    Unclear,
    /// The bytes begin a CLC message, which may be malformed.
    Message,
    /// The bytes are application data.
    Data,
}

impl Start {
    /// The number of bytes that rules out [`Start::Unclear`].
    pub const LEN: usize = TRAILER_LEN;

    /// Classifies the first bytes of a stream.
    pub fn of(bytes: &[u8]) -> Start {
        let agrees = |eye: &EyeCatcher| eye.iter().zip(bytes).all(|(a, b)| a == b);
        match bytes.len() {
            0 => Start::Nothing,
            _ if ![SMCR, SMCD].iter().any(agrees) => Start::Data,
            Self::LEN.. => Start::Message,
            _ => Start::Unclear,
        }
    }
}

/// A buffer for one message.
///
/// To receive, alternate [`Frame::space`] and [`Frame::fill`]. The frame never asks for a byte past
/// the message, because after a Decline that byte is application data.
pub struct Frame {
    buffer: [u8; CAPACITY],
    /// How many bytes of the message have been seen, including any that were discarded.
    taken: usize,
}

impl Frame {
    /// Creates an empty frame.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Frame {
        Frame {
            buffer: [0; CAPACITY],
            taken: 0,
        }
    }

    /// Empties the frame for the next message.
    pub fn clear(&mut self) {
        self.taken = 0;
    }

    /// Whether the frame holds no byte of a message.
    pub fn is_empty(&self) -> bool {
        self.taken == 0
    }

    /// Returns the message that was encoded or received.
    pub fn bytes(&self) -> &[u8] {
        self.buffer.get(..self.taken).unwrap_or(&self.buffer)
    }

    /// Returns where the next bytes from TCP go. The slice is empty once the message is complete.
    pub fn space(&mut self) -> &mut [u8] {
        let range = self.next_range();
        self.buffer.get_mut(range).unwrap_or_default()
    }

    /// Records that `count` bytes were put in [`Frame::space`], and returns whether the message is
    /// now complete.
    pub fn fill(&mut self, count: usize) -> Result<bool, Malformed> {
        if count > self.next_range().len() {
            return Err(Malformed);
        }
        self.taken = self.taken.saturating_add(count);
        match Header::parse(self.bytes()) {
            Some((_, len)) => Ok(self.taken == len),
            None if self.taken < HEADER_LEN && Header::could_start_with(self.bytes()) => Ok(false),
            None => Err(Malformed),
        }
    }

    fn next_range(&self) -> Range<usize> {
        let Some((_, len)) = Header::parse(self.bytes()) else {
            return self.taken..HEADER_LEN;
        };
        let missing = len.saturating_sub(self.taken);
        if len <= CAPACITY {
            self.taken..len
        } else if self.taken < SCRATCH.start {
            self.taken..SCRATCH.start
        } else if missing > TRAILER_LEN {
            let middle = missing.saturating_sub(TRAILER_LEN);
            SCRATCH.start..SCRATCH.end.min(SCRATCH.start.saturating_add(middle))
        } else {
            CAPACITY.saturating_sub(missing)..CAPACITY
        }
    }

    /// Parses the complete message.
    pub fn parse(&self) -> Result<Message, Malformed> {
        let (header, body) = self.header_and_body().ok_or(Malformed)?;
        let body = &mut Reader::new(body);
        match header.kind {
            Kind::Proposal => Proposal::read(header, body).map(Message::Proposal),
            Kind::Accept => AcceptConfirm::read(header, body).map(Message::Accept),
            Kind::Confirm => AcceptConfirm::read(header, body).map(Message::Confirm),
            Kind::Decline => Decline::read(header, body).map(Message::Decline),
        }
        .ok_or(Malformed)
    }

    /// Returns the header and the bytes between it and the trailer, if the message is complete.
    fn header_and_body(&self) -> Option<(Header, &[u8])> {
        let (header, len) = Header::parse(self.bytes())?;
        let (body, trailer) = self.bytes().get(HEADER_LEN..)?.split_last_chunk()?;
        (self.taken == len && [SMCR, SMCD].contains(trailer)).then_some((header, body))
    }

    /// Replaces the contents with a message whose body `write_body` supplies.
    pub(super) fn compose(
        &mut self,
        header: Header,
        eye_catcher: EyeCatcher,
        write_body: impl FnOnce(&mut Writer<'_>),
    ) {
        let mut writer = Writer::new(&mut self.buffer);
        writer.zeros(HEADER_LEN);
        write_body(&mut writer);
        writer.bytes(&eye_catcher);
        self.taken = writer.written();
        header.write(eye_catcher, self.taken, &mut Writer::new(&mut self.buffer));
    }
}
