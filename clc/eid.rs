// SPDX-License-Identifier: GPL-2.0

//! Enterprise IDs: two hosts use version 2 only if they have one in common.

use crate::wire::{List, Reader};

const LEN: usize = 32;
pub(super) const MAX_USER_EIDS: usize = 8;

/// An enterprise ID. A peer's EID is only ever compared, so it may hold any bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Eid([u8; LEN]);

impl Eid {
    /// Checks an administrator's EID and pads it with blanks.
    ///
    /// A valid EID has capitals and digits, and after the first character also `.` and `-`.
    pub fn parse(text: &[u8]) -> Option<Eid> {
        let mut padded = [b' '; LEN];
        padded.get_mut(..text.len())?.copy_from_slice(text);
        let (&first, rest) = text.split_first()?;
        let valid = is_capital_or_digit(first)
            && rest
                .iter()
                .skip_while(|&&c| is_capital_or_digit(c) || c == b'.' || c == b'-')
                .all(|&c| is_space(c));
        valid.then_some(Eid(padded))
    }

    /// Returns the system EID that all partitions of an s390 machine share, from a CPU's
    /// identification number and the machine's type.
    pub fn of_s390(ident: u32, machine: u16) -> Eid {
        let mut name = *b"IBM-SYSZ-ISMSEID0000000000000000";
        // The number's high digits name the partition, and are left out.
        let mut digits = ident << 16 | u32::from(machine);
        for letter in name.iter_mut().rev().take(8) {
            let digit = char::from_digit(digits & 0xf, 16).unwrap_or('0');
            *letter = digit.to_ascii_uppercase() as u8;
            digits >>= 4;
        }
        Eid(name)
    }

    /// Returns the EID with its padding.
    pub fn as_bytes(&self) -> &[u8; LEN] {
        &self.0
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Option<Eid> {
        reader.array().map(Eid)
    }
}

// The kernel's character classes are Latin-1, and both modules must take the same EIDs.
fn is_capital_or_digit(c: u8) -> bool {
    matches!(c, b'0'..=b'9' | b'A'..=b'Z' | 0xc0..=0xd6 | 0xd8..=0xde)
}

fn is_space(c: u8) -> bool {
    matches!(c, b' ' | b'\t'..=b'\r' | 0xa0)
}

/// The EIDs of this host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Eids {
    /// The system EID, which identifies the machine and serves SMC-D only. The administrator may
    /// have disabled it.
    pub system: Option<Eid>,
    /// The EIDs that the administrator has set.
    pub user: List<Eid, MAX_USER_EIDS>,
}
