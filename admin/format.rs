// SPDX-License-Identifier: GPL-2.0

//! The formats of values that several listings have.

use crate::{
    core::PnetId,
    ib::LinkInfo,
    sys::DeviceName,
    wire::{Gid, Role},
};

/// Returns an ISM device's GID and its extension as numbers.
pub fn halves(gid: &Gid) -> [u64; 2] {
    let whole = u128::from_be_bytes(*gid);
    [(whole >> 64) as u64, whole as u64]
}

/// Formats a GID as eight groups of four hexadecimal digits, with a NUL at the end.
pub fn gid_text(gid: &Gid) -> [u8; 40] {
    let mut text = [0; 40];
    for (group, bytes) in text.chunks_mut(5).zip(gid.chunks(2)) {
        group.fill(b':');
        let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        for (place, digit) in group.iter_mut().zip(digits) {
            *place = char::from_digit(digit.into(), 16).map_or(0, |digit| digit as u8);
        }
    }
    let [.., end] = &mut text;
    *end = 0;
    text
}

/// Returns an ID with its bytes in network order, as programs get it from the C module.
pub fn wire_id(id: u32) -> u32 {
    id.to_be()
}

/// Returns a PNET ID's bytes, or zeros if there is none.
pub fn pnet_text(id: Option<PnetId>) -> [u8; PnetId::LEN] {
    id.map(|id| *id.as_bytes()).unwrap_or_default()
}

/// Returns the C module's number for a role.
pub fn role_number(role: Role) -> u8 {
    u8::from(role == Role::Server)
}

/// Returns the name of a link's device. If that can't be read any more, it is the name that the
/// device had when it was added.
pub fn device_of(link: &LinkInfo) -> DeviceName {
    link.port
        .device
        .name()
        .unwrap_or(link.port.device.first_name)
}
