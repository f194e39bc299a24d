// SPDX-License-Identifier: GPL-2.0

//! The TCP option by which a SYN and its SYN-ACK say that CLC will follow (RFC 7609, appendix A.1).

const END: u8 = 0;
const NO_OPERATION: u8 = 1;
const MD5_SIGNATURE: u8 = 19;
const AUTHENTICATION: u8 = 29;
const EXPERIMENT: u8 = 254;
/// "SMCR" in EBCDIC.
const EXPERIMENT_ID: [u8; 4] = [0xe2, 0xd4, 0xc3, 0xd9];

/// The most bytes of options that a TCP header can have.
pub const MAX_OPTIONS: usize = 40;

/// The option, padded to a whole number of words.
pub const PADDED: [u8; 8] = {
    let [s, m, c, r] = EXPERIMENT_ID;
    [NO_OPERATION, NO_OPERATION, EXPERIMENT, 6, s, m, c, r]
};

/// What a TCP header's options say about ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// The header has the option.
    Present,
    /// It hasn't, and [`PADDED`] can be appended.
    Fits,
    /// It hasn't, and is full, signed, or ends in a way that would hide a further option.
    DoesNotFit,
}

/// Walks the options as Linux's TCP does, so that both agree on whether a segment has ours.
pub fn find(options: &[u8]) -> Presence {
    let mut fits = options.len().saturating_add(PADDED.len()) <= MAX_OPTIONS;
    let mut rest = options;
    loop {
        rest = match *rest {
            [] if fits => return Presence::Fits,
            [NO_OPERATION, ref after @ ..] => after,
            [kind, len @ 2..=u8::MAX, ..] if kind != END => {
                let Some(([_, _, value @ ..], after)) = rest.split_at_checked(len.into()) else {
                    return Presence::DoesNotFit;
                };
                if kind == EXPERIMENT && len % 2 == 0 && value.starts_with(&EXPERIMENT_ID) {
                    return Presence::Present;
                }
                fits &= !matches!(kind, MD5_SIGNATURE | AUTHENTICATION);
                after
            }
            _ => return Presence::DoesNotFit,
        };
    }
}
