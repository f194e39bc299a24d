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
    let mut rest = options;
    while let Some((option, after)) = split_first(rest) {
        if option == DECOY {
            return true;
        }
        rest = after;
    }
    false
}

/// Splits off the first option. Returns `None` if the list ends here or is malformed.
#[inline(always)]
fn split_first(options: &[u8]) -> Option<(&[u8], &[u8])> {
    match *options {
        [NO_OPERATION, ..] => options.split_at_checked(1),
        [kind, len @ 2..=u8::MAX, ..] if kind != END => options.split_at_checked(len.into()),
        _ => None,
    }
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
    let mut rest = options;
    while let Some((option, after)) = split_first(rest) {
        rest = after;
        match option {
            // The options that every segment has are dismissed with one comparison.
            [..MD5_SIGNATURE, ..] => {}
            [EXPERIMENT, len, value @ ..] if len % 2 == 0 && value.starts_with(&EXPERIMENT_ID) => {
                return Presence::Present
            }
            [MD5_SIGNATURE | AUTHENTICATION | MULTIPATH, ..] => fits = false,
            _ => {}
        }
    }
    if fits && rest.is_empty() {
        Presence::Fits
    } else {
        Presence::DoesNotFit
    }
}
