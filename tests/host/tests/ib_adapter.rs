// SPDX-License-Identifier: GPL-2.0

//! Which RDMA devices are used, with which page sizes, and over how many queue pairs.

use smc_protocol::{
    ib::{
        adapter::{Adapter, Unusable},
        quirks::Quirks,
        spread::{choose, Load, Spread},
    },
    sys::ib::Limits,
};

const K: u32 = 1 << 10;
const M: u32 = 1 << 20;
// These are values of `enum rdma_driver_id`.
const MLX5: u32 = 1;
const IRDMA: u32 = 9;
const RXE: u32 = 14;
const ERDMA: u32 = 19;
const MANA: u32 = 20;

const ROOMY: Limits = Limits {
    work_requests: 32_768,
    completions: 1 << 22,
    receive_segments: 30,
    region_pages: 65_536,
    page_sizes: !0xfff,
    largest_mapping: usize::MAX,
    vectors: 63,
    nearby_cpus: 16,
    has_roce: true,
};

fn changed(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = ROOMY;
    change(&mut limits);
    limits
}

fn adapter(limits: &Limits, driver: u32, host_page: u32) -> Adapter<'_> {
    let quirks = Quirks::of(driver);
    Adapter {
        limits,
        quirks,
        host_page,
    }
}

#[test]
fn each_lack_is_named() {
    let why = |limits, driver| adapter(&limits, driver, 4 * K).why_unusable();
    assert_eq!(why(ROOMY, MLX5), None);
    assert_eq!(why(changed(|it| it.receive_segments = 1), ERDMA), None);
    assert_eq!(why(ROOMY, MANA), Some(Unusable::NoQueuePairs));
    for (limits, reason) in [
        (changed(|it| it.has_roce = false), Unusable::NotRoce),
        (
            changed(|it| it.region_pages = 0),
            Unusable::NoFastRegistration,
        ),
        (changed(|it| it.page_sizes = 1 << 16), Unusable::PageSize),
        (changed(|it| it.work_requests = 63), Unusable::ShortQueues),
        (changed(|it| it.completions = 127), Unusable::ShortQueues),
    ] {
        assert_eq!(why(limits, MLX5), Some(reason));
    }
}

#[test]
fn a_device_without_the_hosts_page_size_gets_the_next_below() {
    let intel = changed(|it| it.page_sizes = (4 << 10) | (2 << 20) | (1 << 30));
    for host_page in [4 * K, 16 * K, 64 * K] {
        for len in [64 * K, 512 * K, 4 * M] {
            let size =
                |limits, driver| adapter(limits, driver, host_page).page_size(len, len.into());
            assert_eq!(size(&intel, IRDMA), Some(4 * K));
            assert_eq!(size(&ROOMY, MLX5), Some(host_page));
        }
    }
}

#[test]
fn larger_pages_serve_only_a_ring_that_needs_them_and_is_aligned_to_them() {
    let short = changed(|it| it.region_pages = 512);
    let size = |driver, len, alignment: u32| {
        adapter(&short, driver, 4 * K).page_size(len, alignment.into())
    };
    assert_eq!(size(RXE, 2 * M, 2 * M), Some(4 * K));
    assert_eq!(size(RXE, 4 * M, 4 * M), Some(8 * K));
    assert_eq!(size(RXE, 4 * M, 4 * K), None);
    assert_eq!(size(ERDMA, 4 * M, 4 * M), None);
    assert_eq!(size(RXE, 16 * K, 2 * K), None);
}

#[test]
fn a_ring_is_mapped_in_pieces_that_bounce_buffers_can_hold() {
    let piece = |most, host_page| {
        adapter(&changed(|it| it.largest_mapping = most), MLX5, host_page).largest_piece()
    };
    assert!(piece(usize::MAX, 4 * K) >= 4 * M);
    assert_eq!(piece(256 << 10, 4 * K), 64 * K);
    assert_eq!(piece(252 << 10, 4 * K), 32 * K);
    assert_eq!(piece(252 << 10, 64 * K), 64 * K);
    assert_eq!(piece(0, 4 * K), 4 * K);
}

#[test]
fn queue_pairs_follow_the_vectors_near_the_device_unless_they_are_set() {
    let count = |limits, driver, setting| adapter(&limits, driver, 4 * K).queue_pairs(setting);
    assert_eq!(adapter(&ROOMY, MLX5, 4 * K).nearby_vectors(), 16);
    assert_eq!(count(ROOMY, MLX5, 0), 8);
    assert_eq!(count(changed(|it| it.nearby_cpus = 3), MLX5, 0), 3);
    assert_eq!(count(changed(|it| it.vectors = 0), MLX5, 0), 1);
    assert_eq!([0, 1, 20].map(|it| count(ROOMY, RXE, it)), [1, 1, 20]);
}

fn up(connections: usize, completions: u32) -> Load {
    Load {
        connections,
        completions,
        is_up: true,
    }
}

/// Returns the index of the lightest group, and whether another is wanted.
fn spread(loads: &[Load], most: u32, on_host: usize) -> Option<(usize, bool)> {
    let Spread {
        lightest,
        wants_another,
    } = choose(loads.iter().copied().enumerate(), most, on_host)?;
    Some((lightest, wants_another))
}

#[test]
fn another_group_is_wanted_only_when_all_are_loaded() {
    assert_eq!(spread(&[], 4, 0), None);
    assert_eq!(spread(&[up(3, 10)], 4, 1), Some((0, false)));
    assert_eq!(spread(&[up(4, 0)], 4, 1), Some((0, true)));
    assert_eq!(spread(&[up(1, 50_000)], 4, 1), Some((0, true)));
    assert_eq!(spread(&[up(0, 50_000)], 4, 1), Some((0, false)));
    assert_eq!(spread(&[up(1, 50_000), up(3, 0)], 4, 2), Some((1, false)));
    assert_eq!(
        spread(&[up(9, 0), up(5, 0), up(7, 0)], 4, 3),
        Some((1, true))
    );
}

#[test]
fn no_group_is_wanted_beyond_the_limits_or_while_one_starts() {
    let starting = Load {
        is_up: false,
        ..up(1, 0)
    };
    assert_eq!(spread(&[up(9, 0), up(5, 0)], 2, 2), Some((1, false)));
    assert_eq!(spread(&[up(9, 0)], 4, 256), Some((0, false)));
    assert_eq!(spread(&[starting, up(9, 0)], 4, 2), Some((1, false)));
    assert_eq!(spread(&[starting], 4, 1), None);
}
