// SPDX-License-Identifier: GPL-2.0

//! Two hosts' real CLC, LLC and CDC code under virtual time, with seeded delays and faults.
//!
//! `SEEDS=17 cargo test --test simulator` traces one run, and `SEEDS=0..1000000` makes many. With
//! `-- --nocapture` it prints how often each case came up. In a trace, 0 is the client.

mod clock;
mod coverage;
mod fabric;
mod faults;
mod host;
mod plan;
#[path = "../support/mod.rs"]
mod support;
mod world;

use coverage::Coverage;
use std::ops::Range;
use world::World;

/// These seeds are enough to reach every case that [`Coverage`] asks for.
const USUAL_SEEDS: Range<u64> = 0..2500;
const MOST_FAILURES: usize = 20;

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

#[test]
fn streams_stay_whole_while_a_link_survives() {
    let (seeds, mut seen, mut failed) = (seeds(), Coverage::default(), vec![]);
    let count = seeds.clone().count();
    assert_ne!(count, 0, "no seeds");
    for seed in seeds {
        match std::panic::catch_unwind(|| World::new(seed, count == 1).run()) {
            Ok(run) => seen.add(run),
            Err(_) => {
                eprintln!("to trace it: SEEDS={seed} cargo test --test simulator");
                failed.push(seed);
            }
        }
        if failed.len() == MOST_FAILURES {
            break;
        }
    }
    assert_eq!(failed, [], "these seeds have failed");
    for (case, count) in &seen.counts {
        println!("{count:10} {case:?}");
    }
    if count >= USUAL_SEEDS.count() {
        assert_eq!(seen.missing(), [], "these cases never came up");
    }
}
