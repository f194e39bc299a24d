// SPDX-License-Identifier: GPL-2.0

//! What must hold of CLC, LLC and CDC for any input. Seeds make the inputs here, and libFuzzer in
//! `../../fuzz`. `SEEDS=17` or `SEEDS=0..1000000` picks others, and `TRACE=1` prints the steps.

mod cdc;
mod clc;
mod end;
mod extensions;
mod input;
mod llc;
mod markers;
mod pair;
mod returns;
mod socket;
mod stream;
#[path = "../support/mod.rs"]
mod support;
mod tcp;

use input::Input;
use std::collections::HashSet;
use std::ops::Range;
use support::Random;

const USUAL_SEEDS: Range<u64> = 0..20_000;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else {
        return USUAL_SEEDS;
    };
    let number = |text: &str| text.parse().expect("SEEDS is a number, or FIRST..END");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// Runs `check` on each seed's input. Together they must come across all of the `cases`.
fn holds(check: fn(&mut Input), cases: &[&str]) {
    let mut seen = HashSet::new();
    assert!(!seeds().is_empty(), "no seeds");
    for seed in seeds() {
        let mut random = Random(seed);
        let bytes: Vec<u8> = (0..random.below(3000)).map(|_| random.byte()).collect();
        let run = std::panic::catch_unwind(|| {
            let mut input = Input::new(&bytes);
            check(&mut input);
            input.seen
        });
        seen.extend(run.unwrap_or_else(|_| panic!("it fails with SEEDS={seed}")));
    }
    if seeds().count() >= USUAL_SEEDS.count() {
        let missing: Vec<_> = cases.iter().filter(|&&it| !seen.contains(it)).collect();
        assert!(missing.is_empty(), "these never came up: {missing:?}");
    }
}

#[test]
fn a_handshake_agrees_only_on_what_was_offered() {
    holds(clc::check, clc::CASES);
}

#[test]
fn a_group_stays_sound_whatever_its_peer_says() {
    holds(llc::check, llc::CASES);
}

#[test]
fn a_connection_stays_sound_whatever_its_peer_says() {
    holds(cdc::check, cdc::CASES);
}

#[test]
fn bundles_and_elastic_rings_stay_sound_whatever_the_peer_says() {
    holds(extensions::check, extensions::CASES);
}

#[test]
fn honest_ends_carry_whole_streams() {
    holds(stream::check, stream::CASES);
}

#[test]
fn honest_ends_return_whole_streams_to_tcp() {
    holds(returns::check, returns::CASES);
}

#[test]
fn a_return_stays_sound_whatever_the_peer_says() {
    holds(markers::check, markers::CASES);
}
