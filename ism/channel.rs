// SPDX-License-Identifier: GPL-2.0

//! A connection's pair of DMBs: its own, which it reads, and the peer's, which it writes.

use super::{group::Group, table::Table, targets::Target, Device, Member};
use crate::{
    budget,
    cdc::{flag, Header, Message},
    clc::{BufferSize, IsmBuffer},
    sys::{
        self,
        dibs::{self, Dmb, Remote, Watch},
        errno::ENOLINK,
        invariant, Drain, Pages,
    },
    wire::{Gid, Role},
};
use kernel::{prelude::*, rbtree::RBTreeNode, sync::Arc};

/// ISM hardware takes an offset in this many low bits of a token. The next bit asks for a signal.
const OFFSET_BITS: u32 = 23;

/// The connection that a [`Channel`] belongs to.
pub trait Owner: Send + Sync {
    /// Tells the owner that the device, the peer or the link group is gone, so that it must drop
    /// the channel. It may sleep.
    fn device_lost(self: Arc<Self>);
}

/// The device's record of a channel. Dropping it sleeps.
pub(super) struct Entry {
    /// This is `None` once the owner has been evicted.
    attachment: Option<Attachment>,
    dmb: Arc<Dmb>,
    size: BufferSize,
    /// The ID of our link group.
    pub(super) group: u32,
    /// The ID of the link group that the peer has put the connection in.
    pub(super) peer_group: Option<u32>,
    /// The owner has to give up the DMB, even if the link group has not ended.
    pub(super) must_evict: bool,
    role: Role,
    /// On the loopback device, this is the token of the only DMB whose owner may write to this one.
    partner: Option<u64>,
    /// On hardware, this is the part of the peer's DMB that the owner writes to.
    target: Option<Arc<Target>>,
}

impl Table {
    /// Detaches the first owner, from the token `from` on, that has to give up its DMB. Returns it
    /// with the DMB's token.
    pub(super) fn take_next_eviction(&mut self, from: u64) -> Option<(u64, Attachment)> {
        let mut cursor = self.buffers.cursor_lower_bound_mut(&from)?;
        loop {
            let (&token, entry) = cursor.current_mut();
            let must_evict =
                entry.must_evict || self.groups.get(entry.group).is_none_or(Group::has_ended);
            if let Some(attachment) = entry.attachment.take_if(|_| must_evict) {
                return Some((token, attachment));
            }
            cursor = cursor.move_next()?;
        }
    }

    /// Marks for eviction the DMBs in `group` whose peer's DMB can no longer be written.
    pub(super) fn mark_orphans(&mut self, group: u32, device: &Arc<dibs::Device>) {
        let is_gone = |target: &Target| {
            // The test writes the header's first word, which never changes.
            let [kind, ..] = Header::encode(&Message::default());
            let peer = &target.advertised;
            let remote = device.remote(peer.token, peer.element);
            target.is_closed()
                || remote
                    .and_then(|it| it.signal(target.start(), &[kind]))
                    .is_err()
        };
        for entry in self.buffers.values_mut().filter(|it| it.group == group) {
            entry.must_evict |= entry.target.as_deref().is_some_and(is_gone);
            self.has_evictions |= entry.must_evict;
        }
    }

    /// Pairs our DMB `token` with another DMB of the loopback device, and returns that one.
    ///
    /// A token is no secret once its connection exists. So a client may pair only with a server's
    /// DMB that has no partner yet, and a server only with the DMB of that client.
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

/// A DMB's owner, and the watch that passes the DMB's interrupts on to it.
pub(super) struct Attachment {
    watch: Watch,
    owner: Arc<dyn Owner>,
}

impl Attachment {
    /// Stops the interrupts, and makes the owner give up the DMB. Sleeps.
    pub(super) fn evict(self) {
        // Dropping the watch waits for the tasklet, so a close that the peer has signalled in time
        // is still a clean one.
        drop(self.watch);
        self.owner.device_lost();
    }
}

/// The description of a connection in a listing.
#[derive(Clone, Copy)]
pub struct ConnectionInfo {
    pub group: u32,
    pub gid: Gid,
    pub peer_gid: Gid,
    pub token: u64,
    /// This is zero during the handshake.
    pub peer_token: u64,
}

/// A connection's own DMB, and its membership of a link group. Dropping it sleeps.
pub struct Channel {
    member: Member,
    token: u64,
}

/// Registers the largest DMB, up to `size`, that there is memory for.
fn register_dmb(member: &Member, mut size: BufferSize) -> Result<(Dmb, Pages, BufferSize)> {
    loop {
        let registered = if budget::admits(size.bytes()) {
            let dibs = &member.device.dibs;
            dibs.register(&member.peer, member.vlan, size.bytes())
        } else {
            Err(ENOMEM)
        };
        match (registered, size.smaller()) {
            (Err(error), Some(smaller)) if error == ENOMEM => size = smaller,
            (result, _) => return result.map(|(dmb, pages)| (dmb, pages, size)),
        }
    }
}

impl Channel {
    /// Registers a DMB of `size`, or a smaller one if memory is short. Returns the channel, its
    /// owner, and the DMB's description for an Accept or a Confirm. Sleeps.
    ///
    /// `make_owner` gets the DMB's pages. The owner drains the DMB whenever the peer signals.
    pub fn open<T: Drain + Owner>(
        member: Member,
        size: BufferSize,
        make_owner: impl FnOnce(Pages) -> Result<Arc<T>>,
    ) -> Result<(Self, Arc<T>, IsmBuffer)> {
        sys::might_sleep();
        let device = &member.device;
        let group = member.group;
        let (dmb, pages, size) = register_dmb(&member, size)?;
        let dmb = Arc::new(dmb, GFP_KERNEL_ACCOUNT)?;
        let owner = make_owner(pages)?;
        let token = dmb.token();
        let watch = dmb.watch(owner.clone())?;
        let entry = Entry {
            attachment: Some(Attachment {
                watch,
                owner: owner.clone(),
            }),
            dmb,
            size,
            group,
            peer_group: None,
            must_evict: false,
            role: member.role,
            partner: None,
            target: None,
        };
        let node = RBTreeNode::new(token, entry, GFP_KERNEL_ACCOUNT)?;
        {
            let mut table = device.table.lock();
            // If the group has ended meanwhile, nothing would evict the owner later.
            let group = table.group(group).filter(|group| !group.has_ended());
            let bytes = &mut group.ok_or(ENOLINK)?.buffer_bytes;
            *bytes = invariant::add(*bytes, size.bytes().into());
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

    /// Describes the connection for a listing. It takes no lock.
    pub fn info(&self, tx: Option<&Tx>) -> ConnectionInfo {
        ConnectionInfo {
            group: self.member.group,
            gid: self.member.device.id.gid,
            peer_gid: self.member.peer,
            token: self.token,
            peer_token: tx.map_or(0, |tx| tx.remote.token()),
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        sys::might_sleep();
        let mut table = self.member.device.table.lock();
        let Some(entry) = table.buffers.remove(&self.token) else {
            return;
        };
        if let Some(group) = table.group(entry.group) {
            group.buffer_bytes = invariant::sub(group.buffer_bytes, entry.size.bytes().into());
        }
        if let Some(target) = &entry.target {
            table.targets.release(target);
        }
        // The entry unregisters the DMB, which must not happen under the mutex.
        drop(table);
        drop(entry);
    }
}

/// The peer's DMB, which a connection sends to. Dropping it sleeps.
pub struct Tx {
    remote: Remote,
    /// The offset of the peer's element in its DMB. The element starts with the CDC header.
    base: u32,
    target: Option<Arc<Target>>,
    /// The loopback device forgets who registered a DMB only if that side is the last to release
    /// it. So this keeps the peer's DMB registered until `remote` has been dropped.
    _local_peer: Option<Arc<Dmb>>,
}

/// Returns a number that is the same for all tokens that name one DMB of a peer. Fails if the
/// device can't address the DMB up to the offset `end`.
fn dmb_id(device: &Device, token: u64, end: u32) -> Result<u64> {
    if device.id.is_emulated() {
        Ok(token)
    } else if end <= 1 << OFFSET_BITS {
        Ok(token >> (OFFSET_BITS + 1))
    } else {
        Err(EINVAL)
    }
}

impl Tx {
    /// Pairs the peer's DMB with our DMB `token`. Fails with `EINVAL` if the peer has named memory
    /// that this connection may not write to. Sleeps.
    pub fn open(device: &Device, token: u64, peer: &IsmBuffer) -> Result<Self> {
        sys::might_sleep();
        let size = peer.size.bytes();
        let base = size.checked_mul(peer.element.into()).ok_or(EINVAL)?;
        let end = base.checked_add(size).ok_or(EINVAL)?;
        let mut local_peer = None;
        let mut target = None;
        {
            let table = &mut *device.table.lock();
            let ours = table.buffers.get_mut(&token).ok_or(ENOLINK)?;
            ours.peer_group = Some(peer.link_id);
            let group = ours.group;
            if device.is_loopback() {
                local_peer = Some(table.pair(token, peer)?);
            } else {
                let buffer = dmb_id(device, peer.token, end)?;
                ours.target = Some(table.targets.claim(peer, buffer, base..end)?);
                target.clone_from(&ours.target);
            }
            let group = table.group(group).ok_or(ENOLINK)?;
            group.add_peer_id(peer.link_id)?;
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

    /// Returns the pages that hold the peer's ring and the ring's offset in them, if the device
    /// maps the DMB.
    pub fn mapped_ring(&self) -> Option<(&Pages, u32)> {
        Some((self.remote.mapping()?, self.ring_base()))
    }

    /// Copies `len` bytes from `source` to `ring_offset` in the peer's ring.
    pub fn write(&self, ring_offset: u32, source: &Pages, source_offset: u32, len: u32) -> Result {
        let offset = self.ring_base().wrapping_add(ring_offset);
        match self.remote.mapping() {
            Some(pages) => pages.copy_from(offset, source, source_offset, len),
            None => self.remote.write(offset, source, source_offset, len),
        }
    }

    /// Writes a CDC message to the header of the peer's element, and interrupts the peer.
    #[inline]
    pub fn publish(&self, message: &Message) -> Result {
        let Some(pages) = self.remote.mapping() else {
            if message.has(flag::CLOSED | flag::ABORTED) {
                self.target.iter().for_each(|target| target.close());
            }
            return self.remote.signal(self.base, &Header::encode(message));
        };
        let [kind, producer, consumer, _] = Header::encode_mapped(message);
        // The loopback device's copy may tear a word, so the cursors are stored directly. The
        // device copies only the word that never changes.
        pages.store(self.base.wrapping_add(Header::PRODUCER), producer)?;
        pages.store(self.base.wrapping_add(Header::CONSUMER), consumer)?;
        self.remote.signal(self.base, &[kind])
    }
}
