// SPDX-License-Identifier: GPL-2.0

//! A link group's RMB pool: caching, quarantine, eviction, and the limits on each.

use smc_protocol::{
    clc::BufferSize,
    ib::{
        rmb_pool::{cached_pages, Rmb, RmbPool, ELASTIC_KEYS, PLAIN_KEYS},
        Waiter,
    },
    llc::MAX_RMBS,
    sys::{allocated, Pages},
    wire::Instant,
};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const START: Instant = Instant(1_000);
const CACHE_MS: u32 = 10_000;
const QUARANTINE_MS: u32 = 60_000;
/// This is 4 pages.
const SMALL: u32 = 16 << 10;
/// This is 16 pages.
const LARGE: u32 = 64 << 10;

/// Makes the tests run one at a time, because all pools share the count of cached pages. The guard
/// has to be declared before the pool.
fn exclusive() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

fn rmb(bytes: u32) -> Option<Rmb> {
    Some(Rmb {
        pages: Pages::zeroed(bytes).unwrap(),
        size: BufferSize::at_least(bytes, BufferSize::MAX_RDMA),
        regions: smc_protocol::ib::regions::Regions,
    })
}

fn insert(pool: &mut RmbPool, bytes: u32) -> usize {
    pool.insert(&mut rmb(bytes)).unwrap().0
}

/// Returns a pool with an RMB in use for each of `sizes`.
fn pool_of(sizes: &[u32]) -> RmbPool {
    let mut pool = RmbPool::new().unwrap();
    for (index, &bytes) in sizes.iter().enumerate() {
        assert_eq!(insert(&mut pool, bytes), index);
    }
    pool
}

/// Returns a pool whose RMBs were all cached at `START`.
fn cached_pool_of(sizes: &[u32]) -> RmbPool {
    let mut pool = pool_of(sizes);
    (0..sizes.len()).for_each(|index| pool.release(index, true, START));
    pool
}

fn reuse_any(pool: &mut RmbPool) -> Option<usize> {
    pool.reuse(|_, _| true).map(|(index, _)| index)
}

fn retired(pool: &RmbPool) -> Vec<usize> {
    std::iter::successors(pool.next_retired(0), |index| pool.next_retired(index + 1)).collect()
}

#[test]
fn rmb_in_use_is_never_reused_evicted_or_retired() {
    let _lock = exclusive();
    let mut pool = pool_of(&[SMALL]);
    assert_eq!(reuse_any(&mut pool), None);
    assert_eq!(pool.evict(usize::MAX, START), 0);
    assert_eq!(pool.expire(START.after(u32::MAX)), 0);
    assert!(pool.at(0).unwrap().is_in_use());
}

#[test]
fn cached_rmb_goes_to_one_connection_that_it_suits() {
    let _lock = exclusive();
    let mut pool = cached_pool_of(&[SMALL, LARGE, LARGE]);
    let mut large_but_not = |avoided| {
        let found = pool.reuse(|index, size| size.bytes() == LARGE && index != avoided);
        found.map(|(index, rmb)| (index, rmb.pages.len()))
    };
    assert_eq!(large_but_not(1), Some((2, LARGE)));
    assert_eq!(large_but_not(1), None);
    assert_eq!(large_but_not(0), Some((1, LARGE)));
    assert_eq!(reuse_any(&mut pool), Some(0));
    assert_eq!(reuse_any(&mut pool), None);
    assert_eq!(pool.count(), 3);
}

#[test]
fn cached_rmb_is_retired_after_ten_seconds() {
    let _lock = exclusive();
    let mut pool = cached_pool_of(&[SMALL]);
    pool.expire(START.after(CACHE_MS - 1));
    assert_eq!(retired(&pool), []);
    assert_eq!(pool.expire(START.after(CACHE_MS)), 0);
    assert_eq!(retired(&pool), [0]);
    assert_eq!(reuse_any(&mut pool), None);
}

#[test]
fn reuse_starts_the_time_in_the_cache_anew() {
    let _lock = exclusive();
    let mut pool = cached_pool_of(&[SMALL]);
    reuse_any(&mut pool).unwrap();
    pool.release(0, true, START.after(1));
    pool.expire(START.after(CACHE_MS));
    assert_eq!(retired(&pool), []);
}

#[test]
fn rmb_that_the_peer_may_write_stays_unused_for_a_minute() {
    let _lock = exclusive();
    let mut pool = pool_of(&[SMALL]);
    pool.release(0, false, START);
    assert_eq!(reuse_any(&mut pool), None);
    assert_eq!((cached_pages(), pool.evict(usize::MAX, START)), (0, 0));
    assert_eq!(pool.expire(START.after(QUARANTINE_MS - 1)), 0);
    assert_eq!(retired(&pool), []);

    // The group counts each end of a quarantine off its members, so it is reported only once.
    assert_eq!(pool.expire(START.after(QUARANTINE_MS)), 1);
    assert_eq!(pool.expire(START.after(QUARANTINE_MS)), 0);
    assert_eq!(retired(&pool), [0]);
    assert_eq!(reuse_any(&mut pool), None);
}

#[test]
fn cached_pages_follow_every_way_out_of_the_cache() {
    let _lock = exclusive();
    let mut pool = cached_pool_of(&[SMALL, LARGE]);
    let other = cached_pool_of(&[LARGE]);
    assert_eq!(cached_pages(), 36);
    reuse_any(&mut pool).unwrap();
    assert_eq!(cached_pages(), 32);
    pool.expire(START.after(CACHE_MS));
    assert_eq!(cached_pages(), 16);
    drop(other);
    assert_eq!(cached_pages(), 0);
}

#[test]
fn eviction_stops_at_the_wanted_pages_and_counts_each_rmb_once() {
    let _lock = exclusive();
    let mut pool = cached_pool_of(&[SMALL, LARGE, SMALL, SMALL]);
    assert_eq!(pool.evict(0, START), 0);
    assert_eq!(pool.evict(5, START), 20);
    assert_eq!(pool.evict(4, START), 4);
    pool.expire(START);
    assert_eq!(retired(&pool), [0, 1, 2]);
    assert_eq!(reuse_any(&mut pool), Some(3));
}

#[test]
fn removal_frees_the_memory_and_the_index_and_moves_no_other_rmb() {
    let _lock = exclusive();
    let mut pool = pool_of(&[SMALL, SMALL, LARGE]);
    assert!(pool.remove(1).is_some());
    assert!(pool.remove(1).is_none());
    assert_eq!((pool.count(), allocated()), (2, SMALL + LARGE));
    assert_eq!(pool.at(2).unwrap().rmb.size.bytes(), LARGE);
    assert_eq!(insert(&mut pool, SMALL), 1);
    assert_eq!(insert(&mut pool, SMALL), 3);
}

/// Dropping an RMB sleeps, so the pool must not do that under the group's spinlock.
#[test]
fn full_pool_leaves_the_rmb_with_its_caller() {
    let _lock = exclusive();
    let mut pool = pool_of(&[SMALL; MAX_RMBS]);
    let mut extra = rmb(SMALL);
    assert!(pool.insert(&mut extra).is_none());
    assert!(extra.is_some());
    assert_eq!(pool.count(), MAX_RMBS);

    pool.remove(9);
    assert_eq!(pool.insert(&mut extra).map(|(index, _)| index), Some(9));
    assert!(extra.is_none());
}

/// A group that ends leaves the default pool behind, while its connections still have RMBEs.
#[test]
fn pool_of_an_ended_group_takes_nothing() {
    let _lock = exclusive();
    let mut pool = RmbPool::default();
    let mut extra = rmb(SMALL);
    assert!(pool.insert(&mut extra).is_none());
    assert!(extra.is_some());
    pool.release(0, true, START);
    assert_eq!((pool.count(), cached_pages()), (0, 0));
}

#[test]
fn release_drops_the_waiter() {
    struct Handshake;
    impl Waiter for Handshake {}

    let _lock = exclusive();
    let mut pool = pool_of(&[SMALL]);
    let waiter = Arc::new(Handshake);
    pool.at(0).unwrap().waiter = Some(waiter.clone());
    pool.release(0, true, START);
    assert_eq!(Arc::strong_count(&waiter), 1);
}

#[test]
fn at_most_160_connections_have_a_second_rmb() {
    let _lock = exclusive();
    let connections = 255;
    let mut pool = pool_of(&vec![SMALL; connections + 159]);
    assert!(pool.allows_resize(connections));
    let last = insert(&mut pool, SMALL);
    assert!(!pool.allows_resize(connections));
    pool.release(last, true, START);
    assert!(pool.allows_resize(connections));
    // A connection is counted before it has an RMB.
    assert!(pool_of(&[]).allows_resize(1));
}

#[test]
fn small_pool_retires_all_at_once() {
    let _lock = exclusive();
    let mut pool = cached_pool_of(&[SMALL; PLAIN_KEYS]);
    pool.expire(START.after(CACHE_MS));
    assert_eq!(retired(&pool).len(), PLAIN_KEYS);
}

/// A retired RMB holds its index until the peer has answered, and no connection can use it.
#[test]
fn crowded_pool_retires_64_at_a_time() {
    let _lock = exclusive();
    let later = START.after(CACHE_MS);
    let mut pool = cached_pool_of(&[SMALL; ELASTIC_KEYS]);
    pool.expire(later);
    pool.expire(later);
    assert_eq!(retired(&pool), Vec::from_iter(0..64));

    (0..10).for_each(|index| drop(pool.remove(index)));
    pool.expire(later);
    assert_eq!(retired(&pool), Vec::from_iter(10..74));
    assert_eq!(reuse_any(&mut pool), Some(74));
}
