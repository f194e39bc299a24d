// SPDX-License-Identifier: GPL-2.0

//! The TCP option by which a SYN and its SYN-ACK say that CLC will follow (RFC 7609, section 3.1
//! and appendix A.1).

const END: u8 = 0;
const NO_OPERATION: u8 = 1;
const MD5_SIGNATURE: u8 = 19;
const AUTHENTICATION: u8 = 29;
const MULTIPATH: u8 = 30;
const EXPERIMENT: u8 = 254;
/// The experiment's ID, which is "SMCR" in EBCDIC.
const EXPERIMENT_ID: [u8; 4] = [0xe2, 0xd4, 0xc3, 0xd9];

/// The most bytes of options that a TCP header can have.
pub const MAX_OPTIONS: usize = 40;

/// The option, padded to a whole number of words.
pub const PADDED: [u8; 8] = {
    let [s, m, c, r] = EXPERIMENT_ID;
    [NO_OPERATION, NO_OPERATION, EXPERIMENT, 6, s, m, c, r]
};

/// An experimental option that no stack knows. A peer that sends it back echoes options without
/// knowing them, so its SMC option means nothing.
const DECOY: [u8; 4] = [EXPERIMENT, 4, b'R', b'S'];

/// Returns what to append to a SYN whose header has `room` bytes left: the SMC option, with the
/// decoy if that fits.
pub fn for_syn(room: usize) -> &'static [u8] {
    const BOTH: [u8; 12] = {
        let ([a, b, c, d, e, f, g, h], [i, j, k, l]) = (PADDED, DECOY);
        [i, j, k, l, a, b, c, d, e, f, g, h]
    };
    if room >= BOTH.len() {
        &BOTH
    } else {
        &PADDED
    }
}

/// Whether a SYN-ACK's options echo the decoy of [`for_syn`].
pub fn has_decoy(options: &[u8]) -> bool {
    let mut has_it = false;
    walk(options, |option| has_it |= option == DECOY);
    has_it
}

/// Passes `visit` each option, apart from the usual ones, whose kinds are low. Returns
/// false if the list has an end mark or is malformed.
#[inline(always)]
fn walk(options: &[u8], mut visit: impl FnMut(&[u8])) -> bool {
    let mut at: usize = match options {
        // Linux starts with the segment size, SACK, a timestamp and the window scale.
        [2, 4, _, _, 4, 2, 8, 10, _, _, _, _, _, _, _, _, NO_OPERATION, 3, 3, _, ..] => 20,
        _ => 0,
    };
    while let Some(&kind) = options.get(at) {
        if kind == NO_OPERATION {
            at = at.wrapping_add(1);
            continue;
        }
        let len = options.get(at.wrapping_add(1)).copied().unwrap_or(0);
        let end = at.wrapping_add(len.into());
        if kind == END || len < 2 || end > options.len() {
            return false;
        }
        if kind >= MD5_SIGNATURE {
            visit(options.get(at..end).unwrap_or_default());
        }
        at = end;
    }
    true
}

/// Whether a TCP header has the SMC option, or could take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// The header has the option.
    Present,
    /// The header lacks the option, and [`PADDED`] can be appended.
    Fits,
    /// The header lacks the option and can't take it: it is full, signed or MPTCP's, or it ends in
    /// a way that would hide a further option.
    DoesNotFit,
}

/// Looks for the SMC option. It walks the options as Linux's TCP does, so that both agree on
/// whether a segment has it.
pub fn find(options: &[u8]) -> Presence {
    let mut fits = options.len().saturating_add(PADDED.len()) <= MAX_OPTIONS;
    let mut is_present = false;
    let is_whole = walk(options, |option| match option {
        [EXPERIMENT, len, value @ ..] => {
            is_present |= len % 2 == 0 && value.starts_with(&EXPERIMENT_ID)
        }
        [MD5_SIGNATURE | AUTHENTICATION | MULTIPATH, ..] => fits = false,
        _ => {}
    });
    if is_present {
        Presence::Present
    } else if fits && is_whole {
        Presence::Fits
    } else {
        Presence::DoesNotFit
    }
}
