// SPDX-License-Identifier: GPL-2.0

//! The local device, which joins two sockets of one kernel. To the wire and to an administrator it
//! is an SMC-D loopback.
//!
//! All that it does is let the two ends find each other: one is left here, and the other collects it.

use super::{Connection, Registry, Stage};
use crate::{
    clc::{self, IsmId, Terms},
    ism::{ConnectionInfo, GroupInfo, GroupKey, LOOPBACK_FABRIC},
    sys::{self, net::Sock, Job, Worker},
    wire::{Instant, Role, Version},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{new_mutex, Arc, Mutex},
};

const SHARDS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    /// A server's end, for the client that repeats this secret from its Accept.
    Token(u64),
    /// An end that a client has made for this child of a listener.
    Child(usize),
}

impl Label {
    pub fn of(child: &Sock) -> Self {
        Self::Child(core::ptr::from_ref(child).addr())
    }
}

struct Left {
    end: Arc<Connection>,
    /// When a child that no listener of ours has taken in is reset.
    until: Instant,
}

/// It must be shut down before it is dropped.
#[pin_data]
pub struct Device {
    pub id: IsmId,
    #[pin]
    shards: [Mutex<RBTree<Label, Left>>; SHARDS],
    #[pin]
    job: Job<Self>,
}

impl Device {
    pub(super) fn new() -> Result<Arc<Self>> {
        let id = IsmId {
            fabric: LOOPBACK_FABRIC,
            gid: sys::random(),
        };
        let device = pin_init!(Self {
            id,
            shards <- pin_init::pin_init_array_from_fn(|_| new_mutex!(RBTree::new())),
            job <- Job::new(),
        });
        Arc::pin_init(device, GFP_KERNEL)
    }

    fn shard(&self, label: Label) -> &Mutex<RBTree<Label, Left>> {
        let (number, [first, ..]) = match label {
            Label::Token(token) => (token as usize, &self.shards),
            Label::Child(address) => (address >> 11, &self.shards),
        };
        self.shards.get(number % SHARDS).unwrap_or(first)
    }

    pub(super) fn leave(self: &Arc<Self>, label: Label, end: &Arc<Connection>) -> Result {
        let (end, until) = (end.clone(), sys::now().after(clc::WAIT_MS));
        let node = RBTreeNode::new(label, Left { end, until }, GFP_KERNEL)?;
        let mut shard = self.shard(label).lock();
        if shard.get(&label).is_some() {
            return Err(EEXIST);
        }
        shard.insert(node);
        self.run_at(until);
        Ok(())
    }

    pub(super) fn collect(&self, label: Label) -> Option<Arc<Connection>> {
        let left = self.shard(label).lock().remove(&label)?;
        Some(left.end)
    }

    /// Resets the children that are `overdue`. A token's handshake keeps its own time.
    fn sweep(self: &Arc<Self>, overdue: impl Fn(Instant) -> bool) {
        for shard in &self.shards {
            let mut shard = shard.lock();
            let mut cursor = shard.cursor_lower_bound_mut(&Label::Child(0));
            while let Some(here) = cursor {
                let (_, Left { end, until }) = here.current();
                cursor = if overdue(*until) {
                    // Under the lock, so that a handshake that misses it finds TCP reset.
                    end.turn_away();
                    here.remove_current().0
                } else {
                    self.run_at(*until);
                    here.move_next()
                };
                // Removing the last entry steps back.
                cursor = cursor.filter(|it| matches!(it.current().0, Label::Child(_)));
            }
        }
    }

    pub(super) fn shut_down(self: &Arc<Self>) {
        self.sweep(|_| true);
        self.cancel_deadline();
    }
}

/// For listings. The connections of one namespace and role count as a link group.
impl Device {
    fn group_id(namespace: u64, role: Role) -> u32 {
        (namespace as u32) << 1 | u32::from(role == Role::Server)
    }

    pub fn connection_info(&self, sock: &Sock, role: Role, token: u64) -> ConnectionInfo {
        ConnectionInfo {
            group: Self::group_id(sock.namespace(), role),
            gid: self.id.gid,
            peer_gid: self.id.gid,
            token,
            peer_token: token ^ 1,
        }
    }

    pub fn groups(&self, registry: &Registry) -> Result<KVec<GroupInfo>> {
        let (mut groups, eids) = (KVec::<GroupInfo>::new(), registry.eids());
        let eid = eids
            .system
            .or(eids.user.first().copied())
            .unwrap_or_default();
        for (socket, _) in registry.sockets.walk(0) {
            let connection = match socket.stage() {
                Stage::Stream(connection) if connection.is_local => connection,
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
                let terms = Terms::with_itself(eid, sys::host_name());
                let empty = GroupInfo {
                    id,
                    key,
                    terms,
                    connections: 0,
                    buffer_bytes: 0,
                };
                groups.push(empty, GFP_KERNEL)?;
            }
            if let Some(group) = groups.iter_mut().find(|group| group.id == id) {
                let held = connection.buffers().held.into();
                group.connections = group.connections.saturating_add(1);
                group.buffer_bytes = group.buffer_bytes.saturating_add(held);
            }
        }
        Ok(groups)
    }
}

impl Worker for Device {
    fn job(&self) -> &Job<Self> {
        &self.job
    }

    fn run(this: &Arc<Self>) {
        let now = sys::now();
        this.sweep(|until| until <= now);
    }
}
