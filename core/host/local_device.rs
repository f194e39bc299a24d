// SPDX-License-Identifier: GPL-2.0

//! The local device, which connects two sockets of one kernel. On the wire and to an administrator
//! it is an SMC-D loopback device.
//!
//! The device only lets the two ends find each other. One side stores the server's end here under a
//! key, and the other side takes it out.

use super::{Registry, Stage};
use crate::{
    clc::{GroupParams, IsmId},
    core::{
        transport::{local, Kind},
        Connection,
    },
    ism::{ConnectionInfo, GroupInfo, GroupKey, LOOPBACK_FABRIC},
    sys::{self, invariant, net::Sock, Atomic, Work, WorkItem},
    wire::{Instant, Role, Version},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{atomic::Relaxed, new_mutex, Arc, Mutex},
};

const SHARDS: usize = 16;
/// How long a pending end waits for the listener to start the child's handshake. The listener may
/// be short of memory.
const PENDING_MS: u32 = 110_000;

/// The key of a pending end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum EndKey {
    /// The server has created the end, for the client that repeats this secret from the Accept.
    Token(u64),
    /// The client has created the end, for the listener's child whose sock has this address.
    Child(usize),
}

impl EndKey {
    pub fn of_child(child: &Sock) -> Self {
        Self::Child(core::ptr::from_ref(child).addr())
    }
}

/// A server's end that waits for the other side to take it.
struct PendingEnd {
    end: Arc<Connection>,
    /// When a child is reset if no listener of ours has taken its end.
    expiry: Instant,
}

struct Shard {
    ends: RBTree<EndKey, PendingEnd>,
    /// The memory of an entry that has been removed. A shard seldom has more than one entry.
    spare: Option<RBTreeNodeReservation<EndKey, PendingEnd>>,
}

/// The local device. It must be shut down before it is dropped.
#[pin_data]
pub struct Device {
    /// The ID under which CLC messages and listings name the device.
    pub id: IsmId,
    /// The last token of a connection that was made without CLC.
    last_token: Atomic<u64>,
    #[pin]
    shards: [Mutex<Shard>; SHARDS],
    /// This work item resets the children whose ends have expired.
    #[pin]
    work: Work<Self>,
}

impl Device {
    pub(in crate::core) fn new() -> Result<Arc<Self>> {
        let id = IsmId {
            fabric: LOOPBACK_FABRIC,
            gid: sys::random(),
        };
        let device = pin_init!(Self {
            id,
            last_token: Atomic::new(0),
            shards <- pin_init::pin_init_array_from_fn(|_| new_mutex!(Shard { ends: RBTree::new(), spare: None })),
            work <- Work::new(),
        });
        Arc::pin_init(device, GFP_KERNEL)
    }

    /// Returns a token that only names a connection in listings, and so needn't be secret.
    pub(in crate::core) fn next_token(&self) -> u64 {
        self.last_token.fetch_add(2, Relaxed).wrapping_add(2)
    }

    fn shard(&self, key: EndKey) -> &Mutex<Shard> {
        let number = match key {
            EndKey::Token(token) => token as usize,
            // Socks are large, so the low bits of their addresses say little.
            EndKey::Child(address) => address >> 11,
        };
        let [first, ..] = &self.shards;
        self.shards.get(number % SHARDS).unwrap_or(first)
    }

    /// Stores `end` under `key`. Fails if the key is in use or `is_expected` returns false. That is
    /// called under the lock, so nobody can look for the end between the check and the insertion.
    pub(in crate::core) fn insert_pending(
        self: &Arc<Self>,
        key: EndKey,
        end: &Arc<Connection>,
        is_expected: impl FnOnce() -> bool,
    ) -> Result {
        sys::might_sleep();
        let end = end.clone();
        let expiry = sys::now().after(PENDING_MS);
        let shard = &mut *self.shard(key).lock();
        let allocate = || RBTreeNodeReservation::new(GFP_KERNEL);
        let slot = shard.spare.take().map_or_else(allocate, Ok)?;
        if shard.ends.get(&key).is_some() || !is_expected() {
            return Err(EEXIST);
        }
        shard
            .ends
            .insert(slot.into_node(key, PendingEnd { end, expiry }));
        self.queue_at(expiry);
        Ok(())
    }

    /// Returns whether an end is stored under `key`. Sleeps.
    pub(in crate::core) fn has_pending(&self, key: EndKey) -> bool {
        self.shard(key).lock().ends.get(&key).is_some()
    }

    /// Removes the end that is stored under `key`, and returns it. Sleeps.
    pub(in crate::core) fn take_pending(&self, key: EndKey) -> Option<Arc<Connection>> {
        sys::might_sleep();
        let shard = &mut *self.shard(key).lock();
        let end = shard.ends.get(&key)?.end.clone();
        shard.spare = shard.ends.remove_node(&key).map(|it| it.into_reservation());
        Some(end)
    }

    /// Resets the children whose ends have expired. An end with a token is left alone, because its
    /// handshake has a deadline of its own.
    fn expire(self: &Arc<Self>, is_expired: impl Fn(Instant) -> bool) {
        for shard in &self.shards {
            let mut shard = shard.lock();
            let mut cursor = shard.ends.cursor_lower_bound_mut(&EndKey::Child(0));
            while let Some(entry) = cursor {
                let (_, PendingEnd { end, expiry }) = entry.current();
                cursor = if is_expired(*expiry) {
                    // This happens under the lock, so a handshake that doesn't find the end finds
                    // the TCP connection reset.
                    local::reject(end);
                    entry.remove_current().0
                } else {
                    self.queue_at(*expiry);
                    entry.move_next()
                };
                // Removing the last entry moves the cursor back, possibly to a token's entry.
                cursor = cursor.filter(|it| matches!(it.current().0, EndKey::Child(_)));
            }
        }
    }

    /// Resets every child that still has a pending end, and stops the work item. Sleeps.
    pub(in crate::core) fn shut_down(self: &Arc<Self>) {
        sys::might_sleep();
        self.expire(|_| true);
        self.cancel_timer();
    }
}

/// The device has no link groups. In listings, the connections with the same namespace and role
/// appear as one.
impl Device {
    fn group_id(namespace: u64, role: Role) -> u32 {
        (namespace as u32) << 1 | u32::from(role == Role::Server)
    }

    /// Describes the connection on `sock` as an SMC-D connection.
    pub fn connection_info(&self, sock: &Sock, role: Role, token: u64) -> ConnectionInfo {
        ConnectionInfo {
            group: Self::group_id(sock.namespace(), role),
            gid: self.id.gid,
            peer_gid: self.id.gid,
            token,
            peer_token: token ^ 1,
        }
    }

    /// Lists the link groups, by walking all sockets. Sleeps.
    pub fn groups(&self, registry: &Registry) -> Result<KVec<GroupInfo>> {
        sys::might_sleep();
        let mut groups = KVec::<GroupInfo>::new();
        let eids = registry.eids();
        let eid = eids
            .system
            .or(eids.user.first().copied())
            .unwrap_or_default();
        for (socket, _) in registry.sockets.walk(0) {
            let connection = match socket.stage() {
                Stage::Stream(connection) if connection.kind == Kind::Local => connection,
                _ => continue,
            };
            let key = GroupKey {
                namespace: socket.sock().namespace(),
                role: socket.role(),
                peer: self.id.gid,
                vlan: 0,
                version: Version::V2,
                options: connection.options(),
            };
            let id = Self::group_id(key.namespace, key.role);
            if groups.iter().all(|group| group.id != id) {
                let params = GroupParams::with_itself(eid, sys::host_name());
                let empty = GroupInfo {
                    id,
                    key,
                    params,
                    connections: 0,
                    buffer_bytes: 0,
                };
                groups.push(empty, GFP_KERNEL)?;
            }
            if let Some(group) = groups.iter_mut().find(|group| group.id == id) {
                let held = connection.buffers().held.into();
                group.connections = invariant::add(group.connections, 1);
                group.buffer_bytes = invariant::add(group.buffer_bytes, held);
            }
        }
        Ok(groups)
    }
}

impl WorkItem for Device {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(this: &Arc<Self>) {
        let now = sys::now();
        this.expire(|expiry| expiry <= now);
    }
}
