// SPDX-License-Identifier: GPL-2.0

//! A set of TCP ports, written as in `80,443,8000-8099`.

use crate::{
    port_syntax::{self, Parser},
    services,
};
use std::{collections::BTreeSet, fmt, str::FromStr};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Ports(BTreeSet<u16>);

impl Ports {
    /// Returns all ports. They include 0, which is the port of a socket that listens without
    /// binding.
    pub fn all() -> Self {
        Self((0..=u16::MAX).collect())
    }

    pub fn is_all(&self) -> bool {
        self.0.len() > u16::MAX.into()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, port: u16) -> bool {
        self.0.contains(&port)
    }

    pub fn with(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    /// Parses what a user typed, which may have the names of services. An empty list is a mistake,
    /// and doesn't mean "all".
    pub fn parse_some(text: &str) -> Result<Self, String> {
        let mut numeric = String::new();
        for piece in text.split_inclusive(is_separator) {
            let word = piece.trim_end_matches(is_separator);
            if word.starts_with(char::is_alphabetic) && !word.eq_ignore_ascii_case("all") {
                let port = services::port(word).map_err(|why| format!("{why}; {}", advice()))?;
                numeric += &format!("{port},");
            } else {
                numeric += piece;
            }
        }
        let ports: Self = numeric.parse()?;
        (!ports.is_empty()).then_some(ports).ok_or_else(advice)
    }

    /// Joins the lists of an argument that may be repeated. With no list, it returns all ports.
    pub fn all_of<'a>(lists: impl IntoIterator<Item = &'a Self>) -> Self {
        let joined = lists
            .into_iter()
            .cloned()
            .reduce(|all, more| all.with(&more));
        joined.unwrap_or_else(Self::all)
    }
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || character == ',' || character == ';'
}

fn advice() -> String {
    "give ports up to 65535 or names of services, as in 80,443,8000-8099,redis".to_owned()
}

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut ports = BTreeSet::new();
        let add = &mut |range| ports.extend(range);
        let mut parser = Parser::new(false);
        // Pasted text may have any of Unicode's spaces.
        parser.feed(text.replace(char::is_whitespace, " ").as_bytes(), add);
        parser.finish(add).map_err(|_| advice())?;
        Ok(Self(ports))
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        port_syntax::write(out, self.0.iter().copied())
    }
}
