// SPDX-License-Identifier: GPL-2.0

//! A list of peers as the text of a sysctl, such as `192.0.2.7, 10.0.0.0/8, 2001:db8::/32`.
//!
//! Commas, semicolons and white space separate items. The list is kept sorted, without repeats.

use super::text::List;
use crate::core::host::Prefix;
use core::{fmt, mem, str};
use kernel::prelude::*;

/// The most items in a list, all of which a new connection is compared with.
const MOST_PEERS: usize = 1024;
const LONGEST_WORD: usize = "ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255/128".len();

/// Parses a list that arrives in pieces, which may be cut anywhere.
#[derive(Clone, Copy)]
pub struct Parser {
    word: [u8; LONGEST_WORD],
    word_len: usize,
    /// The list's first error.
    result: Result,
}

impl Parser {
    fn extend_word(&mut self, byte: u8) -> Result {
        *self.word.get_mut(self.word_len).ok_or(EINVAL)? = byte;
        self.word_len = self.word_len.saturating_add(1);
        Ok(())
    }

    fn end_word(&mut self, peers: &mut KVec<Prefix>) -> Result {
        let len = mem::take(&mut self.word_len);
        let word = str::from_utf8(self.word.get(..len).unwrap_or_default())?;
        if word.is_empty() {
            return Ok(());
        }
        let prefix = Prefix::parse(word).ok_or(EINVAL)?;
        let Err(place) = peers.binary_search(&prefix) else {
            return Ok(());
        };
        if peers.len() >= MOST_PEERS {
            return Err(E2BIG);
        }
        peers.reserve(1, GFP_KERNEL_ACCOUNT)?;
        Ok(peers.insert_within_capacity(place, prefix)?)
    }
}

impl List for KVec<Prefix> {
    type Parser = Parser;

    fn parser() -> Parser {
        Parser {
            word: [0; LONGEST_WORD],
            word_len: 0,
            result: Ok(()),
        }
    }

    fn empty() -> Result<Self> {
        Ok(Self::new())
    }

    fn copy(&self) -> Result<Self> {
        let mut peers = Self::new();
        peers.extend_from_slice(self, GFP_KERNEL_ACCOUNT)?;
        Ok(peers)
    }

    fn is_empty(&self) -> bool {
        KVec::is_empty(self)
    }

    fn feed(&mut self, parser: &mut Parser, text: &[u8]) {
        if parser.result.is_ok() {
            parser.result = text.iter().try_for_each(|&byte| match byte {
                b' ' | b'\t'..=b'\r' | b',' | b';' | 0 => parser.end_word(self),
                _ => parser.extend_word(byte),
            });
        }
    }

    fn finish(&mut self, mut parser: Parser) -> Result {
        parser.result?;
        parser.end_word(self)
    }

    fn write(&self, out: &mut impl fmt::Write) -> fmt::Result {
        let mut separator = "";
        for prefix in self {
            write!(out, "{separator}{prefix}")?;
            separator = ",";
        }
        Ok(())
    }
}
