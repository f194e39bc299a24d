// SPDX-License-Identifier: GPL-2.0

//! The table of alert tokens: which connection a token names, and how many send on each link.

use smc_protocol::{
    ib::{
        tokens::{index_of, TokenOwner, TokenTable},
        waiting::{WaitingSenders, SLOTS},
        Owner,
    },
    llc::{LinkId, MAX_RMBS},
};
use std::{collections::HashSet, sync::Arc};

struct Connection;

impl Owner for Connection {}

fn table() -> TokenTable {
    TokenTable::new().unwrap()
}

fn loads(table: &TokenTable) -> [usize; 3] {
    LinkId::ALL.map(|link| table.load(link))
}

#[test]
fn each_token_has_its_own_index() {
    let mut table = table();
    let tokens: Vec<_> = (0..MAX_RMBS).map(|_| table.allocate().unwrap()).collect();
    assert!(tokens.iter().all(|&token| table.contains(token)));
    let indices: HashSet<_> = tokens.into_iter().map(index_of).collect();
    assert_eq!(indices, (0..MAX_RMBS).collect());
}

#[test]
fn full_table_refuses_until_a_token_is_freed() {
    let mut table = table();
    let tokens: Vec<_> = (0..MAX_RMBS).map(|_| table.allocate().unwrap()).collect();
    assert_eq!(table.allocate(), None);
    assert_eq!(table.count(), MAX_RMBS);

    table.free(tokens[7]);
    assert_eq!(table.count(), MAX_RMBS - 1);
    assert_eq!(table.allocate().map(index_of), Some(index_of(tokens[7])));
    assert_eq!(table.allocate(), None);
}

#[test]
fn stale_token_does_not_touch_the_next_connection_at_its_index() {
    let mut table = table();
    let stale = table.allocate().unwrap();
    table.free(stale);
    let token = table.allocate().unwrap();
    assert_eq!(index_of(token), index_of(stale));

    assert!(!table.contains(stale));
    assert!(TokenOwner::new(token, Arc::new(Connection))
        .get(stale)
        .is_none());
    table.set_link(stale, Some(LinkId::A));
    table.free(stale);
    assert!(table.contains(token));
    assert_eq!((table.count(), loads(&table)), (1, [0, 0, 0]));
}

#[test]
fn only_its_own_token_names_a_connection() {
    let token = table().allocate().unwrap();
    let owner: Arc<dyn Owner> = Arc::new(Connection);
    let mut slot = TokenOwner::new(token, owner.clone());
    assert!(Arc::ptr_eq(slot.get(token).unwrap(), &owner));
    assert!(Arc::ptr_eq(slot.any().unwrap(), &owner));
    let flipped = (0..32).map(|bit| token ^ (1 << bit));
    for made_up in flipped.chain([0, u32::MAX]) {
        assert!(slot.get(made_up).is_none(), "{made_up:#x}");
    }
    drop(slot.take());
    assert!(slot.get(token).is_none() && slot.any().is_none());
    assert_eq!(Arc::strong_count(&owner), 1);
    assert!(TokenOwner::default().get(0).is_none());
}

#[test]
fn freeing_twice_counts_once() {
    let mut table = table();
    let token = table.allocate().unwrap();
    table.free(token);
    table.free(token);
    assert_eq!(table.count(), 0);

    let indices: HashSet<_> = (0..3).map(|_| table.allocate().map(index_of)).collect();
    assert_eq!(indices.len(), 3);
}

#[test]
fn token_is_never_zero_and_repeats_only_when_its_generation_wraps() {
    let generations = u32::MAX / SLOTS as u32;
    let mut table = table();
    let mut next = || {
        let token = table.allocate().unwrap();
        table.free(token);
        token
    };
    let first = next();
    assert_ne!(first, 0);
    for _ in 1..generations {
        let token = next();
        assert!(token != 0 && token != first, "{token:#x}");
    }
    assert_eq!(next(), first);
}

#[test]
fn loads_follow_failovers_and_closes() {
    let [a, b, _] = LinkId::ALL;
    let mut table = table();
    let tokens = [(); 3].map(|()| table.allocate().unwrap());
    for token in tokens {
        table.set_link(token, Some(a));
    }
    table.set_link(tokens[0], Some(a));
    assert_eq!(loads(&table), [3, 0, 0]);
    table.set_link(tokens[0], Some(b));
    assert_eq!(loads(&table), [2, 1, 0]);
    table.set_link(tokens[1], None);
    table.free(tokens[0]);
    assert_eq!(loads(&table), [1, 0, 0]);
}

/// A group that ends leaves the default table behind, while its members still exist.
#[test]
fn table_of_an_ended_group_ignores_its_members() {
    let mut table = table();
    let token = table.allocate().unwrap();
    table.set_link(token, Some(LinkId::A));
    drop(std::mem::take(&mut table));

    assert_eq!(table.allocate(), None);
    assert!(!table.contains(token));
    table.free(token);
    assert_eq!((table.count(), loads(&table)), (0, [0, 0, 0]));
}

#[test]
fn connections_that_wait_for_a_link_are_served_in_turn() {
    let mut table = table();
    let slots = [(); 3].map(|()| index_of(table.allocate().unwrap()));
    let mut waiting = WaitingSenders::default();
    for slot in slots {
        assert!(waiting.set(slot, true));
        assert!(!waiting.set(slot, true));
    }
    // Each one finds the queue full again at once.
    let mut serve = || {
        let slot = waiting.pop().unwrap();
        waiting.set(slot, true);
        slot
    };
    for _ in 0..2 {
        assert_eq!(HashSet::from([serve(), serve(), serve()]), slots.into());
    }
    assert_eq!(std::iter::from_fn(|| waiting.pop()).count(), 3);
    assert!(waiting.is_empty());
}
