// SPDX-License-Identifier: GPL-2.0

//! This host's RDMA devices and SMC-R link groups, and the choice of a group for a new connection.

use super::{
    failed_links::{Failures, Peer},
    group::{Group, GroupKey, NewGroup, Status},
    member::Member,
    spread, Host, Path, Waiter,
};
use crate::{
    clc::{Options, Reason},
    llc::{LinkEnd, LinkId},
    sys::{self, ib, invariant, RcuVec},
    wire::{PeerId, Role},
};
use core::net::Ipv6Addr;
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{new_mutex, Arc, Mutex},
};

/// The most groups with one `PeerKey`. At 255 connections each, that is more than a client has TCP
/// ports for.
const MAX_GROUPS_PER_PEER: usize = 128;
const MAX_GROUPS: usize = 2048;

/// What the groups with one peer have in common. The peer ID is left out, since a peer can choose
/// any number of those.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PeerKey {
    namespace: u64,
    address: Ipv6Addr,
    we_are_server: bool,
}

impl PeerKey {
    fn of(key: &GroupKey) -> Self {
        Self {
            namespace: key.namespace,
            address: key.peer_address,
            we_are_server: key.role == Role::Server,
        }
    }
}

/// What the mutex of `Groups` protects.
struct GroupList {
    /// The groups are in the order of their creation.
    all: KVec<Arc<Group>>,
    /// Each list ends with the group that last took a connection, which will likely take the next.
    by_peer: RBTree<PeerKey, KVec<Arc<Group>>>,
    failures: Failures,
    /// Each new group gets this.
    host: &'static dyn Host,
}

impl GroupList {
    fn with_peer(&self, peer: &PeerKey) -> &[Arc<Group>] {
        self.by_peer.get(peer).map_or(&[], |groups| groups)
    }

    /// Tries `find` on the groups with `key`, the most recently used first. The group for which it
    /// succeeds becomes the most recently used.
    fn pick<T>(&mut self, key: &GroupKey, find: impl Fn(&Arc<Group>) -> Option<T>) -> Option<T> {
        let groups = self.by_peer.get_mut(&PeerKey::of(key))?;
        let (index, found) = groups
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, group)| group.key == *key)
            .find_map(|(index, group)| Some((index, find(group)?)))?;
        for position in index..invariant::sub(groups.len(), 1) {
            groups.swap(position, invariant::add(position, 1));
        }
        Some(found)
    }

    /// Creates a group, and returns its first member.
    fn create(&mut self, new: &NewGroup<'_>) -> Result<Member, Reason> {
        let others = self.with_peer(&PeerKey::of(&new.key));
        if self.all.len() >= MAX_GROUPS || others.len() >= MAX_GROUPS_PER_PEER {
            return Err(Reason::LINK_GROUP_LIMIT);
        }
        let is_free = |ordinal: &u32| others.iter().all(|other| other.ordinal != *ordinal);
        let ordinal = (0..MAX_GROUPS_PER_PEER as u32).find(is_free).unwrap_or(0);
        let group = Group::new(new, ordinal, self.host).map_err(|_| Reason::MEMORY)?;
        let member = Member::join(&group).ok_or(Reason::MEMORY)?;
        if self.insert(&group).is_err() {
            self.remove(&group);
            return Err(Reason::MEMORY);
        }
        Ok(member)
    }

    /// On a server, joins the least loaded of a peer's groups that are up, or creates another if
    /// that one is loaded and the peer has fewer than `most`.
    fn spread(&mut self, new: &NewGroup<'_>, most: u32) -> Option<Placement> {
        let others = self.with_peer(&PeerKey::of(&new.key));
        let suits = |group: &&Arc<Group>| group.key == new.key && group.serves(&new.peer);
        let loads = others.iter().filter(suits);
        let loads = loads.filter_map(|group| Some((group.clone(), group.load()?)));
        // A client that spreads its connections itself has groups under several peer IDs.
        let has_other_id = |group: &&Arc<Group>| {
            let peer_id = new.key.peer_id;
            group.key != new.key
                && GroupKey {
                    peer_id,
                    ..group.key
                } == new.key
        };
        let most = most.saturating_sub(others.iter().filter(has_other_id).count() as u32);
        let spread = spread::choose(loads, most, self.all.len())?;
        if spread.wants_another && self.failures.may_try(&Peer::client(new.key, new.peer)) {
            if let Ok(member) = self.create(new) {
                return Some(Placement::First(member));
            }
        }
        Member::join(&spread.lightest).map(Placement::Existing)
    }

    /// Adds `group` to both lists. After a failure, `remove` undoes what was done.
    fn insert(&mut self, group: &Arc<Group>) -> Result {
        let peer = PeerKey::of(&group.key);
        if self.by_peer.get(&peer).is_none() {
            self.by_peer
                .try_create_and_insert(peer, KVec::new(), GFP_KERNEL)?;
        }
        let groups = self.by_peer.get_mut(&peer).ok_or(ENOENT)?;
        groups.push(group.clone(), GFP_KERNEL)?;
        Ok(self.all.push(group.clone(), GFP_KERNEL)?)
    }

    fn remove(&mut self, group: &Arc<Group>) {
        self.all.retain(|other| !Arc::ptr_eq(other, group));
        let peer = PeerKey::of(&group.key);
        if let Some(groups) = self.by_peer.get_mut(&peer) {
            groups.retain(|other| !Arc::ptr_eq(other, group));
            if groups.is_empty() {
                self.by_peer.remove(&peer);
            }
        }
    }

    /// Returns the reason for declining an Accept that names a link which no group with `key` has.
    fn why_link_is_unknown(&self, key: &GroupKey, theirs: &LinkEnd) -> Reason {
        // The route may have changed since the Proposal. "Out of sync" would end a working group.
        let has_other_path =
            |group: &Arc<Group>| group.key.path != key.path && group.named_link(theirs).is_some();
        if self.with_peer(&PeerKey::of(key)).iter().any(has_other_path) {
            Reason::OTHER_PATH
        } else {
            Reason::OUT_OF_SYNC
        }
    }
}

/// All RDMA devices and link groups of the host. Its methods sleep, except for `evict_cached`.
#[pin_data]
pub struct Groups {
    /// A removed device that can't be taken out, for lack of memory, stays here and refuses all
    /// use.
    #[pin]
    pub devices: RcuVec<Arc<ib::Device>>,
    /// This is held only to search or change the list.
    #[pin]
    groups: Mutex<GroupList>,
}

/// Where a server puts a new connection.
pub enum Placement {
    /// This is a subsequent contact, in a group that is up.
    Existing(Member),
    /// This is a first contact, in a new group that has no link yet.
    First(Member),
    /// Another first contact with that peer is under way. The waiter is woken when it ends.
    Wait,
}

impl Groups {
    pub fn new(host: &'static dyn Host) -> impl PinInit<Self> {
        let list = GroupList {
            all: KVec::new(),
            by_peer: RBTree::new(),
            failures: Failures::default(),
            host,
        };
        pin_init!(Self { devices <- RcuVec::new(), groups <- new_mutex!(list) })
    }

    /// On a server, finds the group for a connection, or creates the `new` one. The peer's
    /// connections are spread over up to `queue_pairs` groups.
    pub fn place(
        &self,
        new: &NewGroup<'_>,
        queue_pairs: u32,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Placement, Reason> {
        sys::might_sleep();
        let (key, peer) = (new.key, &new.peer);
        let mut groups = self.groups.lock();
        if queue_pairs > 1 {
            if let Some(placement) = groups.spread(new, queue_pairs) {
                return Ok(placement);
            }
        }
        let join_if_up = |group: &Arc<Group>| {
            if !group.serves(peer) || group.status(None) != Status::Up {
                return None;
            }
            Member::join(group)
        };
        if let Some(member) = groups.pick(&key, join_if_up) {
            return Ok(Placement::Existing(member));
        }
        if !groups.failures.may_try(&Peer::client(key, *peer)) {
            return Err(Reason::PEER_FAILED);
        }
        let wait_or_join = |group: &Arc<Group>| {
            if !group.serves(peer) {
                return None;
            }
            match group.status(Some(waiter)) {
                Status::Confirming => Some(Placement::Wait),
                // The group may have come up since the first search.
                Status::Up => Member::join(group).map(Placement::Existing),
                Status::Down(_) => None,
            }
        };
        match groups.pick(&key, wait_or_join) {
            Some(placement) => Ok(placement),
            None => groups.create(new).map(Placement::First),
        }
    }

    /// On a client, chooses one of the `own_ids` to propose to the server at `address`. A server
    /// keeps a group for each ID, so this spreads the connections to one that doesn't do so itself.
    /// Returns `None` if first contacts with the server have just failed, and no group with it is up.
    pub fn choose_peer_id(
        &self,
        namespace: u64,
        address: Ipv6Addr,
        path: &Path,
        first_id: PeerId,
        own_ids: impl ExactSizeIterator<Item = PeerId>,
    ) -> Option<PeerId> {
        sys::might_sleep();
        let peer = PeerKey {
            namespace,
            address,
            we_are_server: false,
        };
        let mut groups = self.groups.lock();
        let works =
            |group: &Arc<Group>| group.key.path == *path && group.status(None) == Status::Up;
        let may_propose = groups.failures.may_try(&Peer::Server(first_id))
            || groups.with_peer(&peer).iter().any(works);
        may_propose.then(|| Self::spread(&groups, &peer, path, own_ids).unwrap_or(first_id))
    }

    /// Returns `None` unless the server leaves spreading to us, and has a group that is up.
    fn spread(
        groups: &GroupList,
        peer: &PeerKey,
        path: &Path,
        mut own_ids: impl ExactSizeIterator<Item = PeerId>,
    ) -> Option<PeerId> {
        if own_ids.len() == 1 {
            return None;
        }
        let suits =
            |group: &&Arc<Group>| group.key.path == *path && group.options() == Options::NONE;
        let others = groups.with_peer(peer).iter().filter(suits);
        let loads = others.filter_map(|group| Some((group.own_peer_id, group.load()?)));
        let spread = spread::choose(loads.clone(), own_ids.len() as u32, groups.all.len())?;
        let is_unused = |id: &PeerId| loads.clone().all(|(used, _)| used != *id);
        let another = spread.wants_another.then(|| own_ids.find(is_unused));
        another.flatten().or(Some(spread.lightest))
    }

    /// Records how a first contact with `peer` has ended. If its link never came up, `wasted_ms` is
    /// how long the connection waited for it.
    pub fn record_first_contact(&self, peer: Peer, wasted_ms: Option<u32>) {
        sys::might_sleep();
        let failures = &mut self.groups.lock().failures;
        match wasted_ms {
            Some(wasted_ms) => failures.record(peer, wasted_ms),
            None => failures.forget(&peer),
        }
    }

    /// On a client at first contact, creates a group and returns its first member.
    pub fn create(&self, new: &NewGroup<'_>) -> Result<Member, Reason> {
        sys::might_sleep();
        self.groups.lock().create(new)
    }

    /// On a client at a subsequent contact, joins the group whose link the server's Accept names.
    pub fn join_named(&self, key: GroupKey, theirs: &LinkEnd) -> Result<(Member, LinkId), Reason> {
        sys::might_sleep();
        let join_if_named = |group: &Arc<Group>| {
            let link = group.named_link(theirs)?;
            match group.status(None) {
                Status::Confirming | Status::Up => Some((Member::join(group), link)),
                Status::Down(_) => None,
            }
        };
        let mut groups = self.groups.lock();
        let Some((member, link)) = groups.pick(&key, join_if_named) else {
            return Err(groups.why_link_is_unknown(&key, theirs));
        };
        Ok((member.ok_or(Reason::MEMORY)?, link))
    }

    /// Takes a group that has ended out of the list.
    pub fn remove(&self, group: &Arc<Group>) {
        self.groups.lock().remove(group);
    }

    /// Returns the groups that exist at the time of the call.
    pub fn list(&self) -> Result<KVec<Arc<Group>>> {
        let mut list = KVec::new();
        list.extend_from_slice(&self.groups.lock().all, GFP_KERNEL)?;
        Ok(list)
    }

    /// Has every group check its ports, after one has come, gone or changed.
    pub fn check_ports(&self) {
        self.groups.lock().all.iter().for_each(Group::check_ports);
    }

    /// Has every connection check whether an IPsec policy now covers it.
    pub fn check_policies(&self) {
        let groups = self.groups.lock();
        groups.all.iter().for_each(Group::check_policies);
    }

    /// Terminates every group, the oldest first.
    pub fn terminate_all(&self) {
        // The mutex is released in between, because `terminate` removes the group from the list.
        let oldest = || self.groups.lock().all.first().cloned();
        while let Some(group) = oldest() {
            group.terminate();
        }
    }

    /// Has about `pages` of cached RMBs freed soon, and returns how many pages that will be.
    pub fn evict_cached(&self, pages: usize) -> usize {
        // The task that holds the mutex may be the one that is reclaiming memory.
        let Some(groups) = self.groups.try_lock() else {
            return 0;
        };
        let mut evicted = 0;
        for group in &groups.all {
            if evicted >= pages {
                break;
            }
            let wanted = invariant::sub(pages, evicted);
            evicted = invariant::add(evicted, group.evict(&mut group.state.lock(), wanted));
        }
        evicted
    }
}
