// SPDX-License-Identifier: GPL-2.0

//! Names as people type them, checked and put in the form that the kernel wants.

use crate::{abi::SMC_MAX_EID_LEN, services};

pub const EID_LEN: usize = SMC_MAX_EID_LEN as usize;
const PNET_ID_LEN: usize = 16;

pub fn eid(text: &str) -> Result<String, String> {
    let eid = text.trim().to_ascii_uppercase();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '.' || c == '-';
    let is_valid = eid.len() <= EID_LEN
        && eid.starts_with(|c: char| c.is_ascii_alphanumeric())
        && eid.chars().all(is_allowed);
    is_valid.then_some(eid).ok_or_else(|| {
        format!("an EID has up to {EID_LEN} letters, digits, dots and hyphens, and starts with a letter or digit")
    })
}

pub fn pnet_id(text: &str) -> Result<String, String> {
    let id = text.trim().to_ascii_uppercase();
    let is_valid =
        (1..=PNET_ID_LEN).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric());
    is_valid
        .then_some(id)
        .ok_or_else(|| format!("a PNET ID has up to {PNET_ID_LEN} letters and digits"))
}

/// Returns the one of `known` that `typed` means. Letter case counts only where it tells two apart.
pub fn among<'a>(typed: &str, known: &'a [String]) -> Option<&'a str> {
    let typed = typed.trim();
    let alike = known.iter().filter(|name| name.eq_ignore_ascii_case(typed));
    match alike.collect::<Vec<_>>().as_slice() {
        [only] => Some(only.as_str()),
        several => several
            .iter()
            .find(|name| **name == typed)
            .map(|name| name.as_str()),
    }
}

pub struct Server {
    pub host: String,
    pub port: u16,
}

/// Parses `HOST:PORT`, `HOST PORT` or a URL. A port may be a service's name, and in a URL without
/// one the scheme is that name.
pub fn server(text: &str) -> Result<Server, String> {
    const ADVICE: &str =
        "give a host and a port, as in db1:5432, db1 postgresql or [2001:db8::1]:5432";
    let (host, port) = match text.split_whitespace().collect::<Vec<_>>().as_slice() {
        [address] => split_address(address).ok_or(ADVICE)?,
        [host, port] => (*host, *port),
        _ => return Err(ADVICE.to_owned()),
    };
    let bracketed = host.strip_prefix('[').and_then(|h| h.strip_suffix(']'));
    let host = bracketed.unwrap_or(host);
    let port = if port.starts_with(char::is_alphabetic) {
        services::port(port).map_err(|why| format!("{why}; {ADVICE}"))?
    } else {
        port.parse().map_err(|_| ADVICE)?
    };
    // An IPv6 address has at least two colons, so a single one is the start of a second port.
    if host.is_empty() || host.matches(':').count() == 1 || port == 0 {
        return Err(ADVICE.to_owned());
    }
    let host = host.to_owned();
    Ok(Server { host, port })
}

/// Splits `HOST:PORT` or a URL into the host and the port.
fn split_address(text: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = text.split_once("://").unzip();
    let rest = rest.unwrap_or(text);
    let authority = rest.split_once('/').map_or(rest, |(start, _)| start);
    let address = authority.rsplit_once('@').map_or(authority, |(_, end)| end);
    match address.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => Some((host, port)),
        Some(_) if !address.ends_with(']') => None,
        _ => Some((address, scheme?)),
    }
}
