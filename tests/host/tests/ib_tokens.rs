// SPDX-License-Identifier: GPL-2.0

//! The table of alert tokens: which connection a token names, and how many send on each link.

use smc_protocol::{
    ib::{
        tokens::{index_of, TokenTable},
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

/// Allocates a token, and gives it a new owner.
fn connect(table: &mut TokenTable) -> (u32, Arc<dyn Owner>) {
    let token = table.allocate().unwrap();
    let owner: Arc<dyn Owner> = Arc::new(Connection);
    table.set_owner(token, owner.clone()).unwrap();
    (token, owner)
}

fn is(found: Option<&Arc<dyn Owner>>, owner: &Arc<dyn Owner>) -> bool {
    found.is_some_and(|found| Arc::ptr_eq(found, owner))
}

fn loads(table: &TokenTable) -> [usize; 3] {
    LinkId::ALL.map(|link| table.load(link))
}

#[test]
fn each_token_names_its_own_connection() {
    let mut table = table();
    let connections: Vec<_> = (0..MAX_RMBS).map(|_| connect(&mut table)).collect();
    for (token, owner) in &connections {
        assert!(is(table.owner(*token), owner));
        assert!(is(table.owner_at(index_of(*token)), owner));
    }
    assert_eq!(table.owners().count(), MAX_RMBS);
}

#[test]
fn token_counts_before_it_has_an_owner() {
    let mut table = table();
    let token = table.allocate().unwrap();
    assert_eq!(table.count(), 1);
    assert!(table.owner(token).is_none());
    assert_eq!(table.owners().count(), 0);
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
    let (stale, _) = connect(&mut table);
    table.free(stale);
    let (token, owner) = connect(&mut table);
    assert_eq!(index_of(token), index_of(stale));

    assert!(table.owner(stale).is_none());
    assert!(table.set_owner(stale, Arc::new(Connection)).is_none());
    table.set_link(stale, Some(LinkId::A));
    table.free(stale);
    assert!(is(table.owner(token), &owner));
    assert_eq!((table.count(), loads(&table)), (1, [0, 0, 0]));
}

#[test]
fn made_up_token_names_nobody() {
    let mut table = table();
    let (freed, _) = connect(&mut table);
    let (token, _) = connect(&mut table);
    table.free(freed);
    let flipped = (0..32).map(|bit| token ^ (1 << bit));
    for made_up in flipped.chain([0, freed, u32::MAX]) {
        assert!(table.owner(made_up).is_none(), "{made_up:#x}");
    }
    assert!(table.owner_at(SLOTS).is_none());
}

#[test]
fn freeing_drops_the_owner_and_counts_once() {
    let mut table = table();
    let (token, owner) = connect(&mut table);
    assert_eq!(Arc::strong_count(&owner), 2);
    table.free(token);
    table.free(token);
    assert_eq!((Arc::strong_count(&owner), table.count()), (1, 0));

    let indices: HashSet<_> = (0..3).map(|_| index_of(connect(&mut table).0)).collect();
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
    let (token, owner) = connect(&mut table);
    table.set_link(token, Some(LinkId::A));
    drop(std::mem::take(&mut table));

    assert_eq!(table.allocate(), None);
    assert!(table.set_owner(token, owner).is_none());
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
