// SPDX-License-Identifier: GPL-2.0

//! Tests the search for the SMC option among a TCP header's other options.

use smc_protocol::clc::tcp_option::{find, for_syn, has_decoy, Presence, MAX_OPTIONS, PADDED};

/// The segment size, SACK, timestamps and the window scale, as Linux sends them.
const USUAL: [u8; 20] = [
    2, 4, 5, 180, 4, 2, 8, 10, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3, 3, 7,
];

#[test]
fn the_option_is_that_of_the_rfc() {
    assert_eq!(PADDED, [1, 1, 254, 6, 0xe2, 0xd4, 0xc3, 0xd9]);
}

#[test]
fn it_is_found_before_and_after_others() {
    assert_eq!(find(&[&USUAL[..], &PADDED].concat()), Presence::Present);
    assert_eq!(find(&[&PADDED[..], &USUAL].concat()), Presence::Present);
}

#[test]
fn it_fits_until_the_header_is_full() {
    assert_eq!(find(&[]), Presence::Fits);
    assert_eq!(find(&[1; MAX_OPTIONS - 8]), Presence::Fits);
    assert_eq!(find(&[1; MAX_OPTIONS - 4]), Presence::DoesNotFit);
}

#[test]
fn a_signed_header_is_left_alone() {
    for kind in [19, 29] {
        assert_eq!(find(&[kind, 4, 0, 0]), Presence::DoesNotFit);
    }
}

#[test]
fn its_bytes_inside_another_option_or_after_the_end_are_not_it() {
    assert_eq!(find(&[&[99, 10][..], &PADDED].concat()), Presence::Fits);
    assert_eq!(find(&[&[0, 2][..], &PADDED].concat()), Presence::DoesNotFit);
}

#[test]
fn multipath_tcp_is_left_alone() {
    assert_eq!(find(&[30, 4, 1, 1]), Presence::DoesNotFit);
}

#[test]
fn a_syn_gets_the_decoy_where_there_is_room() {
    for (room, is_roomy) in [(8, false), (12, true), (MAX_OPTIONS, true)] {
        let options = for_syn(room);
        assert!(options.len() <= room && options.len() % 4 == 0);
        assert_eq!(find(options), Presence::Present);
        assert_eq!(has_decoy(&[&USUAL[..], options].concat()), is_roomy);
    }
    assert!(!has_decoy(&[&[99, 14][..], for_syn(12)].concat()));
}

#[test]
fn only_an_eye_catcher_starts_a_message() {
    use smc_protocol::clc::Start;
    assert_eq!(Start::of(&[]), Start::Nothing);
    assert_eq!(Start::of(&[0xe2, 0xd4, 0xc3]), Start::Unclear);
    assert_eq!(Start::of(&[0xe2, 0xd4, 0xc3, 0xc4]), Start::Message);
    assert_eq!(Start::of(&[0xe2, 0xd4, 0xc3, 0xd9]), Start::Message);
    assert_eq!(Start::of("€".as_bytes()), Start::Data);
    assert_eq!(Start::of(b"G"), Start::Data);
}

/// Every pair of bytes is tried as the start of an option, with each length of header.
#[test]
fn wherever_it_fits_it_is_found_once_appended() {
    for [kind, len] in (0..=u16::MAX).map(u16::to_be_bytes) {
        for header in (4..=MAX_OPTIONS).step_by(4) {
            let mut options = vec![1; header];
            options[..2].copy_from_slice(&[kind, len]);
            let before = find(&options);
            assert_ne!(before, Presence::Present);
            options.extend(PADDED);
            if before == Presence::Fits {
                assert!(options.len() <= MAX_OPTIONS && find(&options) == Presence::Present);
            }
        }
    }
}
