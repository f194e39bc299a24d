// SPDX-License-Identifier: GPL-2.0

//! Types that the protocol modules share: big-endian fields, a bounded list, identifiers and time.

#![forbid(unsafe_code)]
#![warn(clippy::arithmetic_side_effects, clippy::indexing_slicing)]
#![warn(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

use core::ops::Deref;

/// A RoCE port's global identifier, or an ISM device's UUID.
pub type Gid = [u8; 16];
/// An Ethernet address.
pub type Mac = [u8; 6];
/// Identifies one running instance of an SMC stack (RFC 7609, appendix A.2.1).
pub type PeerId = [u8; 8];

/// The protocol's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// Version 1, which RFC 7609 defines. It needs both hosts to be in one subnet.
    V1,
    /// Version 2, which has no RFC. It needs both hosts to have an enterprise ID in common.
    V2,
}

/// The encapsulation that a RoCE port's GID stands for. Packets of one never reach the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Roce {
    /// RoCEv1 sends plain Ethernet frames.
    V1,
    /// RoCEv2 sends UDP, which can be routed.
    V2,
}

/// Which end of the TCP connection this host is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// This end called `connect`.
    Client,
    /// This end called `listen`.
    Server,
}

/// Milliseconds on a monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub u64);

impl Instant {
    /// Returns the instant `ms` milliseconds later.
    pub fn after(self, ms: u32) -> Instant {
        Instant(self.0.saturating_add(u64::from(ms)))
    }
}

/// A list of up to `N` values, stored inline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct List<T: Copy + Default, const N: usize> {
    items: [T; N],
    len: usize,
}

impl<T: Copy + Default, const N: usize> List<T, N> {
    /// Appends `item`, or returns false if the list is full.
    pub fn push(&mut self, item: T) -> bool {
        let Some(slot) = self.items.get_mut(self.len) else {
            return false;
        };
        *slot = item;
        self.len = self.len.saturating_add(1);
        true
    }
}

impl<T: Copy + Default, const N: usize> Default for List<T, N> {
    fn default() -> Self {
        List {
            items: [T::default(); N],
            len: 0,
        }
    }
}

impl<T: Copy + Default, const N: usize> Deref for List<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.items.get(..self.len).unwrap_or_default()
    }
}

/// Returns `bits` if `condition` holds and zero otherwise, for building a byte of flags.
pub fn flag(condition: bool, bits: u8) -> u8 {
    if condition {
        bits
    } else {
        0
    }
}

/// Reads big-endian fields from the front of a message.
///
/// Each method returns `None` if the message is too short.
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Starts at the first of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Reader(bytes)
    }

    /// Returns how many bytes are left.
    pub fn remaining(&self) -> usize {
        self.0.len()
    }

    /// Skips `count` bytes.
    pub fn skip(&mut self, count: usize) -> Option<()> {
        self.0 = self.0.get(count..)?;
        Some(())
    }

    /// Reads `N` bytes.
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    /// Reads a byte.
    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    /// Reads 16 bits.
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    /// Reads 24 bits.
    pub fn u24(&mut self) -> Option<u32> {
        let [high, middle, low] = self.array()?;
        Some(u32::from_be_bytes([0, high, middle, low]))
    }

    /// Reads 32 bits.
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// Reads 64 bits.
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }
}

/// Appends big-endian fields to a buffer that was sized for the longest message.
///
/// A field that doesn't fit is dropped, so that no encoder can fail or panic.
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    written: usize,
}

impl<'a> Writer<'a> {
    /// Starts at the first byte of `buffer`.
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Writer { buffer, written: 0 }
    }

    /// Returns how many bytes have been written.
    pub fn written(&self) -> usize {
        self.written
    }

    fn reserve(&mut self, count: usize) -> Option<&mut [u8]> {
        let end = self.written.checked_add(count)?;
        let field = self.buffer.get_mut(self.written..end)?;
        self.written = end;
        Some(field)
    }

    /// Appends `bytes` as they are.
    pub fn bytes(&mut self, bytes: &[u8]) {
        if let Some(field) = self.reserve(bytes.len()) {
            field.copy_from_slice(bytes);
        }
    }

    /// Appends `count` zero bytes.
    pub fn zeros(&mut self, count: usize) {
        if let Some(field) = self.reserve(count) {
            field.fill(0);
        }
    }

    /// Appends a byte.
    pub fn u8(&mut self, value: u8) {
        self.bytes(&[value]);
    }

    /// Appends 16 bits.
    pub fn u16(&mut self, value: u16) {
        self.bytes(&value.to_be_bytes());
    }

    /// Appends the low 24 bits of `value`.
    pub fn u24(&mut self, value: u32) {
        let [_, low @ ..] = value.to_be_bytes();
        self.bytes(&low);
    }

    /// Appends 32 bits.
    pub fn u32(&mut self, value: u32) {
        self.bytes(&value.to_be_bytes());
    }

    /// Appends 64 bits.
    pub fn u64(&mut self, value: u64) {
        self.bytes(&value.to_be_bytes());
    }
}
