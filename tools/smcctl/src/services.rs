// SPDX-License-Identifier: GPL-2.0

//! The names of TCP services, such as `redis` for port 6379.

use std::{ffi::CString, fs};

pub const FILE: &str = "/etc/services";
/// A name is suggested if it is at least this similar to the word, on a scale from 0 to 1.
const LEAST_SIMILARITY: f64 = 0.7;

/// Returns the port of the service `name`, in any letter case.
pub fn port(name: &str) -> Result<u16, String> {
    let lowered = name.to_lowercase();
    let found = look_up(name).or_else(|| look_up(&lowered));
    found.ok_or_else(|| match similar(&lowered) {
        Some(meant) => format!("{FILE} has no service '{name}' (did you mean '{meant}'?)"),
        None => format!("{FILE} has no service '{name}'"),
    })
}

fn look_up(name: &str) -> Option<u16> {
    let name = CString::new(name).ok()?;
    // SAFETY: Both arguments are C strings, and smcctl has only one thread.
    let entry = unsafe { libc::getservbyname(name.as_ptr(), c"tcp".as_ptr()) };
    // SAFETY: The result is null, or valid until the next such call.
    let entry = unsafe { entry.as_ref() }?;
    entry.s_port.try_into().ok().map(u16::from_be)
}

fn similar(word: &str) -> Option<String> {
    let file = fs::read_to_string(FILE).ok()?;
    let entries = file.lines().filter_map(|line| line.split('#').next());
    let entries = entries.filter(|entry| entry.contains("/tcp"));
    let names = entries.flat_map(str::split_whitespace);
    let scored = names.map(|name| (strsim::normalized_damerau_levenshtein(word, name), name));
    let (score, name) = scored.max_by(|one, other| one.0.total_cmp(&other.0))?;
    (score >= LEAST_SIMILARITY).then(|| name.to_owned())
}
