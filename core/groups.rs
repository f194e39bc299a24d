// SPDX-License-Identifier: GPL-2.0

//! This host's RDMA devices, and the link groups on them.

use super::{
    group::{Group, GroupKey, Status},
    rmb_pool,
    seat::Seat,
    Registry, Settings, Waiter,
};
use crate::{
    clc::{Reason, Terms},
    llc::{LinkEnd, LinkId},
    sys::{self, ib, Roster},
    wire::{Gid, PeerId, Role},
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{new_mutex, Arc, Mutex},
};

/// In one role and namespace. At 255 connections each, that is more than a client has ports for.
const MOST_WITH_A_PEER: usize = 128;
const MOST_IN_ALL: usize = 2048;

/// A namespace, a peer, and whether we are its server.
type Party = (u64, PeerId, bool);

fn party(key: &GroupKey) -> Party {
    (key.namespace, key.peer_id, key.role == Role::Server)
}

struct Directory {
    /// The oldest first.
    all: KVec<Arc<Group>>,
    /// Each list ends with the group that last took a connection, and will likely take the next.
    by_party: RBTree<Party, KVec<Arc<Group>>>,
}

impl Directory {
    /// The first thing that `find` makes of a group with `key`.
    fn pick<T>(&mut self, key: &GroupKey, find: impl Fn(&Arc<Group>) -> Option<T>) -> Option<T> {
        let groups = self.by_party.get_mut(&party(key))?;
        let (index, found) = groups
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, group)| group.key == *key)
            .find_map(|(index, group)| Some((index, find(group)?)))?;
        for pair in index..groups.len().saturating_sub(1) {
            groups.swap(pair, pair.saturating_add(1));
        }
        Some(found)
    }

    /// A seat in a new group, with the peer's port `peer`.
    fn found(
        &mut self,
        key: GroupKey,
        peer: &Gid,
        terms: &Terms,
        settings: Settings,
    ) -> Result<Seat, Reason> {
        // A peer chooses its own ID, so a server goes by its address, and a client by its port too.
        let is_theirs = |group: &&Arc<Group>| {
            (group.key.namespace, group.key.client) == (key.namespace, key.client)
                && (key.client.is_some()
                    || group.key.peer_id == key.peer_id
                    || group.first_peer == *peer)
        };
        if self.all.len() >= MOST_IN_ALL
            || self.all.iter().filter(is_theirs).count() >= MOST_WITH_A_PEER
        {
            return Err(Reason::LINK_GROUP_LIMIT);
        }
        let group = Group::new(key, *peer, terms, settings).map_err(|_| Reason::MEMORY)?;
        let seat = Seat::take(&group).ok_or(Reason::MEMORY)?;
        if self.enter(&group).is_err() {
            self.remove(&group);
            return Err(Reason::MEMORY);
        }
        Ok(seat)
    }

    fn enter(&mut self, group: &Arc<Group>) -> Result {
        let party = party(&group.key);
        if self.by_party.get(&party).is_none() {
            self.by_party
                .try_create_and_insert(party, KVec::new(), GFP_KERNEL)?;
        }
        let groups = self.by_party.get_mut(&party).ok_or(ENOENT)?;
        groups.push(group.clone(), GFP_KERNEL)?;
        Ok(self.all.push(group.clone(), GFP_KERNEL)?)
    }

    fn remove(&mut self, group: &Arc<Group>) {
        self.all.retain(|other| !Arc::ptr_eq(other, group));
        let party = party(&group.key);
        if let Some(groups) = self.by_party.get_mut(&party) {
            groups.retain(|other| !Arc::ptr_eq(other, group));
            if groups.is_empty() {
                self.by_party.remove(&party);
            }
        }
    }
}

#[pin_data]
pub struct Groups {
    /// One that can't leave, for lack of memory, stays and refuses all use.
    #[pin]
    pub devices: Roster<Arc<ib::Device>>,
    /// Held only to search or change the list.
    #[pin]
    groups: Mutex<Directory>,
}

/// Where a server puts a new connection.
pub(super) enum Placement {
    Existing(Seat),
    First(Seat),
    /// A first contact with that peer is under way, and the waiter will hear of its end.
    Wait,
}

impl Groups {
    pub fn new() -> impl PinInit<Self> {
        let directory = Directory {
            all: KVec::new(),
            by_party: RBTree::new(),
        };
        pin_init!(Self { devices <- Roster::new(), groups <- new_mutex!(directory) })
    }

    /// As a server: a seat in a group with the client at `peer`, or in a new one.
    pub(super) fn place(
        &self,
        key: GroupKey,
        peer: &Gid,
        terms: &Terms,
        settings: Settings,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Placement, Reason> {
        let mut groups = self.groups.lock();
        let seat_if_up = |group: &Arc<Group>| {
            let suits = group.serves(peer) && group.status(None) == Status::Up;
            suits.then(|| Seat::take(group))?
        };
        if let Some(seat) = groups.pick(&key, seat_if_up) {
            return Ok(Placement::Existing(seat));
        }
        let wait_or_seat =
            |group: &Arc<Group>| match group.serves(peer).then(|| group.status(Some(waiter)))? {
                Status::Confirming => Some(Placement::Wait),
                // It may have come up since the first search.
                Status::Up => Seat::take(group).map(Placement::Existing),
                Status::Down(_) => None,
            };
        match groups.pick(&key, wait_or_seat) {
            Some(placement) => Ok(placement),
            None => groups
                .found(key, peer, terms, settings)
                .map(Placement::First),
        }
    }

    /// As a client, at first contact: a seat in a new group.
    pub(super) fn found(
        &self,
        key: GroupKey,
        peer: &Gid,
        terms: &Terms,
        settings: Settings,
    ) -> Result<Seat, Reason> {
        self.groups.lock().found(key, peer, terms, settings)
    }

    /// As a client, at a later contact: a seat in the group whose link the server has named.
    pub(super) fn follow(&self, key: GroupKey, theirs: &LinkEnd) -> Result<(Seat, LinkId), Reason> {
        let seat_if_named = |group: &Arc<Group>| {
            let link = group.named_link(theirs)?;
            (!matches!(group.status(None), Status::Down(_))).then(|| (Seat::take(group), link))
        };
        let found = self.groups.lock().pick(&key, seat_if_named);
        let (seat, link) = found.ok_or(Reason::OUT_OF_SYNC)?;
        Ok((seat.ok_or(Reason::MEMORY)?, link))
    }

    pub(super) fn remove_group(&self, group: &Arc<Group>) {
        self.groups.lock().remove(group);
    }

    /// The groups at the time of the call.
    pub fn list(&self) -> Result<KVec<Arc<Group>>> {
        let mut list = KVec::new();
        list.extend_from_slice(&self.groups.lock().all, GFP_KERNEL)?;
        Ok(list)
    }
}

/// The RMBs that wait for later connections.
impl sys::Cache for Groups {
    fn cached_pages() -> usize {
        rmb_pool::cached_pages()
    }

    fn release(pages: usize) -> usize {
        let Some(registry) = Registry::get() else {
            return 0;
        };
        // Its holder may be the one that is short of memory.
        let Some(groups) = registry.rdma.groups.try_lock() else {
            return 0;
        };
        let mut released = 0usize;
        for group in &groups.all {
            let left @ 1.. = pages.saturating_sub(released) else {
                break;
            };
            released = released.saturating_add(group.evict(&mut group.state.lock(), left));
        }
        released
    }
}

impl ib::Client for Groups {
    fn added(device: Arc<ib::Device>) -> Result {
        let registry = Registry::get().ok_or(ENODEV)?;
        registry.pnet.rdma_added(&device);
        registry
            .rdma
            .devices
            .edit(|devices| Ok(devices.push(device, GFP_KERNEL)?))?;
        Self::changed();
        Ok(())
    }

    fn changed() {
        if let Some(registry) = Registry::get() {
            registry
                .rdma
                .groups
                .lock()
                .all
                .iter()
                .for_each(Group::check_ports);
        }
    }

    fn removed() {
        if let Some(registry) = Registry::get() {
            let _ = registry.rdma.devices.edit(|devices| {
                devices.retain(|other| !other.is_removed());
                Ok(())
            });
        }
        Self::changed();
    }

    fn leaving() {
        let next = || Registry::get()?.rdma.groups.lock().all.first().cloned();
        while let Some(group) = next() {
            group.shut_down();
        }
    }
}
