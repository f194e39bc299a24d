// SPDX-License-Identifier: GPL-2.0

//! Tables, JSON, and text that is safe to print.

use crate::error::{Error, Result};
use serde_json::Value;
use std::io::{self, Write};

/// Something that a command lists.
pub trait Row {
    const HEADINGS: &'static [&'static str];

    fn cells(&self) -> Vec<String>;
    fn json(&self) -> Value;
}

pub fn list<R: Row>(rows: &[R], as_json: bool) -> Result {
    if as_json {
        print_json(&rows.iter().map(R::json).collect())
    } else {
        print(&table_of(rows))
    }
}

pub fn print(text: &str) -> Result {
    let mut out = io::stdout().lock();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::silent(128 + libc::SIGPIPE),
        _ => Error::cannot("write the output", &error),
    })
}

/// Writes one line to the standard error.
pub fn complain(message: &str) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "smcctl: {message}");
}

pub fn print_json(value: &Value) -> Result {
    print(&format!("{value:#}\n"))
}

pub fn table_of<R: Row>(rows: &[R]) -> String {
    table(R::HEADINGS, rows.iter().map(R::cells))
}

pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut lines = vec![headings.iter().map(ToString::to_string).collect()];
    lines.extend(rows);
    let mut widths = vec![0; headings.len()];
    for cells in &lines {
        for (width, cell) in widths.iter_mut().zip(cells) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut text = String::new();
    for cells in &lines {
        let padded = cells.iter().zip(&widths);
        let line: Vec<_> = padded
            .map(|(cell, &width)| format!("{cell:width$}"))
            .collect();
        text += line.join("  ").trim_end();
        text.push('\n');
    }
    text
}

/// Formats a cell, with a dash if it has no value.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// Formats a count with its noun, as in "1 socket" and "2 sockets".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Escapes all that a terminal acts on, in text from a peer, a process or a user.
pub fn escaped(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\'' => text.push(character),
                _ => text.extend(character.escape_debug()),
            }
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}

/// Formats a number of bytes, with at most one decimal of a binary unit.
pub fn size(bytes: u64) -> String {
    let mut amount = bytes as f64;
    let mut unit = "";
    for larger in ["K", "M", "G", "T", "P", "E"] {
        if amount >= 1024.0 {
            amount /= 1024.0;
            unit = larger;
        }
    }
    format!("{}{unit}", format!("{amount:.1}").trim_end_matches(".0"))
}
