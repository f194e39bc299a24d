// SPDX-License-Identifier: GPL-2.0

//! A connection's pair of DMBs: its own, and the peer's.

use super::{group::Group, table::Table, targets::Target, Device, Member};
use crate::{
    budget,
    cdc::{flag, Header, Message},
    clc::{BufferSize, IsmBuffer},
    sys::{
        dibs::{self, Dmb, Remote, Watch},
        errno::ENOLINK,
        Drain, Pages,
    },
    wire::{Gid, Role},
};
use kernel::{prelude::*, rbtree::RBTreeNode, sync::Arc};

/// ISM hardware is told an offset in the low bits of the token, below one that asks for a signal.
const OFFSET_BITS: u32 = 23;

pub trait Owner: Send + Sync {
    /// The device, the peer or the link group is gone, and the channel must be dropped. May sleep.
    fn lose_device(self: Arc<Self>);
}

/// What the device knows of a channel. Dropping it sleeps.
pub(super) struct Entry {
    tenant: Option<Tenant>,
    dmb: Arc<Dmb>,
    size: BufferSize,
    pub(super) group: u32,
    /// The link group that the peer has put the connection in.
    pub(super) peer_group: Option<u32>,
    /// Its owner has to give it up, as when its group has ended.
    pub(super) doomed: bool,
    role: Role,
    /// On the loopback, the token of the only buffer whose owner may write here.
    partner: Option<u64>,
    /// On hardware, where its owner writes.
    target: Option<Arc<Target>>,
}

impl Table {
    /// The first owner, from the token `from` on, that has to give its buffer up.
    pub(super) fn take_doomed(&mut self, from: u64) -> Option<(u64, Tenant)> {
        let mut cursor = self.buffers.cursor_lower_bound_mut(&from)?;
        loop {
            let (&token, entry) = cursor.current_mut();
            let doomed = entry.doomed || self.groups.get(entry.group).is_none_or(Group::has_ended);
            if let Some(tenant) = entry.tenant.take_if(|_| doomed) {
                return Some((token, tenant));
            }
            cursor = cursor.move_next()?;
        }
    }

    /// Dooms the buffers in a group whose peers' buffers can't be written any more.
    pub(super) fn doom_orphans(&mut self, group: u32, device: &Arc<dibs::Device>) {
        let is_gone = |target: &Target| {
            // The header's first word never changes.
            let ([kind, ..], peer) = (Header::encode(&Message::default()), &target.grant);
            let remote = device.remote(peer.token, peer.element);
            target.is_spent()
                || remote
                    .and_then(|it| it.signal(target.start(), &[kind]))
                    .is_err()
        };
        for entry in self.buffers.values_mut().filter(|it| it.group == group) {
            entry.doomed |= entry.target.as_deref().is_some_and(is_gone);
            self.has_doomed |= entry.doomed;
        }
    }

    /// Pairs two of the loopback's buffers. Tokens are no secret once a connection exists, so a
    /// client gets only a server's buffer that is still free, and a server only that client's.
    fn pair(&mut self, token: u64, peer: &IsmBuffer) -> Result<Arc<Dmb>> {
        let role = self.buffers.get(&token).ok_or(ENOLINK)?.role;
        let theirs = self.buffers.get_mut(&peer.token).ok_or(EINVAL)?;
        let expected = (role == Role::Server).then_some(token);
        let is_whole = peer.element == 0 && peer.size == theirs.size;
        if theirs.role == role || theirs.partner != expected || !is_whole {
            return Err(EINVAL);
        }
        theirs.partner = Some(token);
        let dmb = theirs.dmb.clone();
        self.buffers.get_mut(&token).ok_or(ENOLINK)?.partner = Some(peer.token);
        Ok(dmb)
    }
}

pub(super) struct Tenant {
    watch: Watch,
    owner: Arc<dyn Owner>,
}

impl Tenant {
    pub(super) fn evict(self) {
        // This waits for the tasklet, so a close that the peer signalled in time is still clean.
        drop(self.watch);
        self.owner.lose_device();
    }
}

/// A connection, for a listing.
#[derive(Clone, Copy)]
pub struct ConnectionInfo {
    pub group: u32,
    pub gid: Gid,
    pub peer_gid: Gid,
    pub token: u64,
    /// Zero during the handshake.
    pub peer_token: u64,
}

/// Our DMB. Dropping it sleeps.
pub struct Channel {
    member: Member,
    token: u64,
}

impl Channel {
    /// Registers the largest DMB, up to `size`, that there is memory for. `make_owner` gets its
    /// pages; the owner drains it whenever the peer signals.
    pub fn open<T: Drain + Owner>(
        member: Member,
        mut size: BufferSize,
        make_owner: impl FnOnce(Pages) -> Result<Arc<T>>,
    ) -> Result<(Self, Arc<T>, IsmBuffer)> {
        let (device, group) = (&member.device, member.group);
        let (dmb, pages) = loop {
            let registered = match budget::admits(size.bytes()) {
                true => device
                    .dibs
                    .register(&member.peer, member.vlan, size.bytes()),
                false => Err(ENOMEM),
            };
            match (registered, size.smaller()) {
                (Err(error), Some(smaller)) if error == ENOMEM => size = smaller,
                (result, _) => break result?,
            }
        };
        let (dmb, owner) = (Arc::new(dmb, GFP_KERNEL_ACCOUNT)?, make_owner(pages)?);
        let (token, watch) = (dmb.token(), dmb.watch(owner.clone())?);
        let entry = Entry {
            tenant: Some(Tenant {
                watch,
                owner: owner.clone(),
            }),
            dmb,
            size,
            group,
            peer_group: None,
            doomed: false,
            role: member.role,
            partner: None,
            target: None,
        };
        let node = RBTreeNode::new(token, entry, GFP_KERNEL_ACCOUNT)?;
        {
            let mut table = device.table.lock();
            // If the group has ended meanwhile, nobody would evict us.
            let group = table.group(group).filter(|group| !group.has_ended());
            let bytes = &mut group.ok_or(ENOLINK)?.buffer_bytes;
            *bytes = bytes.saturating_add(size.bytes().into());
            table.buffers.insert(node);
        }
        let buffer = IsmBuffer {
            device: device.id,
            token,
            element: 0,
            size,
            link_id: group,
        };
        Ok((Self { member, token }, owner, buffer))
    }

    pub fn info(&self, outlet: Option<&Outlet>) -> ConnectionInfo {
        ConnectionInfo {
            group: self.member.group,
            gid: self.member.device.id.gid,
            peer_gid: self.member.peer,
            token: self.token,
            peer_token: outlet.map_or(0, |outlet| outlet.remote.token()),
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let mut table = self.member.device.table.lock();
        let Some(entry) = table.buffers.remove(&self.token) else {
            return;
        };
        if let Some(group) = table.group(entry.group) {
            group.buffer_bytes = group.buffer_bytes.saturating_sub(entry.size.bytes().into());
        }
        if let Some(target) = &entry.target {
            table.targets.release(target);
        }
        drop(table);
        drop(entry);
    }
}

/// The peer's DMB. Dropping it sleeps.
pub struct Outlet {
    remote: Remote,
    /// Where the peer's element, and so its header, starts.
    base: u32,
    target: Option<Arc<Target>>,
    /// The loopback forgets whose a DMB was only if its owner is the last to let go of it.
    _local_peer: Option<Arc<Dmb>>,
}

impl Outlet {
    /// Pairs the peer's buffer with ours, `token`.
    pub fn open(device: &Device, token: u64, peer: &IsmBuffer) -> Result<Self> {
        let size = peer.size.bytes();
        let base = size.checked_mul(peer.element.into()).ok_or(EINVAL)?;
        let end = base.checked_add(size).ok_or(EINVAL)?;
        let (mut local_peer, mut target) = (None, None);
        {
            let table = &mut *device.table.lock();
            let ours = table.buffers.get_mut(&token).ok_or(ENOLINK)?;
            ours.peer_group = Some(peer.link_id);
            let group = ours.group;
            if device.is_loopback() {
                local_peer = Some(table.pair(token, peer)?);
            } else {
                let buffer = match device.id.is_emulated() {
                    true => peer.token,
                    false if end <= 1 << OFFSET_BITS => peer.token >> (OFFSET_BITS + 1),
                    false => return Err(EINVAL),
                };
                ours.target = Some(table.targets.claim(peer, buffer, base..end)?);
                target.clone_from(&ours.target);
            }
            table.group(group).ok_or(ENOLINK)?.learn(peer.link_id)?;
        }
        let remote = device.dibs.remote(peer.token, peer.element)?;
        if remote.mapping().is_some_and(|pages| pages.len() < end) {
            return Err(EINVAL);
        }
        Ok(Self {
            remote,
            base,
            target,
            _local_peer: local_peer,
        })
    }

    fn ring_base(&self) -> u32 {
        self.base.wrapping_add(Header::SIZE)
    }

    /// The pages that hold the peer's ring, and where in them it starts, if the device maps it.
    pub fn mapped_ring(&self) -> Option<(&Pages, u32)> {
        Some((self.remote.mapping()?, self.ring_base()))
    }

    pub fn write(&self, ring_offset: u32, source: &Pages, source_offset: u32, len: u32) -> Result {
        let offset = self.ring_base().wrapping_add(ring_offset);
        match self.remote.mapping() {
            Some(pages) => pages.copy_from(offset, source, source_offset, len),
            None => self.remote.write(offset, source, source_offset, len),
        }
    }

    #[inline]
    pub fn publish(&self, message: &Message) -> Result {
        let Some(pages) = self.remote.mapping() else {
            if message.has(flag::CLOSED | flag::ABORTED) {
                self.target.iter().for_each(|target| target.spend());
            }
            return self.remote.signal(self.base, &Header::encode(message));
        };
        let [kind, producer, consumer, _] = Header::encode_mapped(message);
        // The loopback's copy may tear a word, so it gets only the one that never changes.
        pages.store(self.base.wrapping_add(Header::PRODUCER), producer)?;
        pages.store(self.base.wrapping_add(Header::CONSUMER), consumer)?;
        self.remote.signal(self.base, &[kind])
    }
}
