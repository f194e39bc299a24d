// SPDX-License-Identifier: GPL-2.0

//! Parses and prints a list of ports, such as `80, 443, 8000 - 8099`. This file needs only `core`,
//! and smcctl shares it.
//!
//! An item is a port, a range or `all`. Commas, semicolons and white space separate items.

use core::{fmt, mem, ops::RangeInclusive, str};

/// The length of the longest number that the kernel's own lists of ports accept.
const LONGEST_WORD: usize = 20;

/// The error for text that isn't a list of ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadList;

/// The part of the current item that has been read.
#[derive(Clone, Copy, Default)]
enum Item {
    #[default]
    None,
    /// A port, which a dash may still make the start of a range.
    Port(u16),
    /// A port and a dash.
    RangeFrom(u16),
    /// The list is bad, whatever follows.
    Bad,
}

/// Parses a list that arrives in pieces, which may be cut anywhere.
#[derive(Clone, Copy, Default)]
pub struct Parser {
    item: Item,
    word: [u8; LONGEST_WORD],
    word_len: usize,
    takes_octal: bool,
}

impl Parser {
    /// With `takes_octal`, a leading zero means octal, as it does in every sysctl and so in stored
    /// settings. Otherwise a leading zero is refused, since `1,024` would be read as two ports.
    pub fn new(takes_octal: bool) -> Self {
        Self {
            takes_octal,
            ..Self::default()
        }
    }

    /// Passes each complete item to `add`. Only `finish` reports whether the list is valid.
    pub fn feed(&mut self, text: &[u8], add: &mut impl FnMut(RangeInclusive<u16>)) {
        for &byte in text {
            match byte {
                b' ' | b'\t'..=b'\r' => self.end_word(add),
                b',' | b';' | 0 => self.end_item(add),
                b'-' => self.start_range(add),
                _ => self.extend_word(byte),
            }
        }
    }

    /// Passes the last item to `add`, and reports whether the whole list was valid.
    pub fn finish(mut self, add: &mut impl FnMut(RangeInclusive<u16>)) -> Result<(), BadList> {
        self.end_item(add);
        match self.item {
            Item::Bad => Err(BadList),
            _ => Ok(()),
        }
    }

    fn extend_word(&mut self, byte: u8) {
        match self.word.get_mut(self.word_len) {
            Some(place) => {
                *place = byte.to_ascii_lowercase();
                self.word_len = self.word_len.saturating_add(1);
            }
            None => self.item = Item::Bad,
        }
    }

    fn end_word(&mut self, add: &mut impl FnMut(RangeInclusive<u16>)) {
        let len = mem::take(&mut self.word_len);
        let word = self.word.get(..len).unwrap_or_default();
        if word.is_empty() {
            return;
        }
        self.item = match (self.item, port(word, self.takes_octal)) {
            (Item::None, Some(port)) => Item::Port(port),
            (Item::Port(earlier), Some(port)) => {
                add(earlier..=earlier);
                Item::Port(port)
            }
            (Item::RangeFrom(first), Some(last)) if first <= last => {
                add(first..=last);
                Item::None
            }
            (Item::None | Item::Port(_), None) if word == b"all" => {
                add(0..=u16::MAX);
                Item::None
            }
            _ => Item::Bad,
        };
    }

    fn start_range(&mut self, add: &mut impl FnMut(RangeInclusive<u16>)) {
        self.end_word(add);
        self.item = match self.item {
            Item::Port(first) => Item::RangeFrom(first),
            _ => Item::Bad,
        };
    }

    fn end_item(&mut self, add: &mut impl FnMut(RangeInclusive<u16>)) {
        self.end_word(add);
        self.item = match self.item {
            Item::None => Item::None,
            Item::Port(port) => {
                add(port..=port);
                Item::None
            }
            Item::RangeFrom(_) | Item::Bad => Item::Bad,
        };
    }
}

/// Parses one port. The kernel's own lists accept hexadecimal, so this does too.
fn port(word: &[u8], takes_octal: bool) -> Option<u16> {
    let (digits, radix) = match word {
        [b'0', b'x', digits @ ..] => (digits, 16),
        [b'0', _, ..] if takes_octal => (word, 8),
        [b'0', _, ..] => return None,
        digits => (digits, 10),
    };
    if digits.starts_with(b"+") {
        return None;
    }
    u16::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

/// Writes `ports`, which ascend, in the shortest form.
pub fn write(out: &mut impl fmt::Write, ports: impl Iterator<Item = u16>) -> fmt::Result {
    let mut ports = ports.peekable();
    let mut separator = "";
    while let Some(first) = ports.next() {
        let mut last = first;
        while let Some(next) = ports.next_if(|&next| last.checked_add(1) == Some(next)) {
            last = next;
        }
        write!(out, "{separator}{first}")?;
        if last != first {
            write!(out, "-{last}")?;
        }
        separator = ",";
    }
    Ok(())
}
