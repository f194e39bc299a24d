// SPDX-License-Identifier: GPL-2.0

//! A connection's pair of DMBs: its own, which it reads, and the peer's, which it writes.

use super::{
    group::Group,
    spares::{Buffer, KEPT_MS},
    table::Table,
    targets::Target,
    Device, Member,
};
use crate::{
    budget,
    cdc::{flag, Header, Message},
    clc::{BufferSize, IsmBuffer},
    sys::{
        self,
        dibs::{self, Dmb, Remote, Watch},
        errno::ENOLINK,
        invariant,
        net::Sock,
        Drain, Pages,
    },
    wire::{Gid, Role},
};
use kernel::{
    prelude::*,
    rbtree::RBTreeNode,
    sync::{aref::ARef, Arc},
};

/// ISM hardware takes an offset in this many low bits of a token. The next bit asks for a signal.
const OFFSET_BITS: u32 = 23;

/// The connection that a [`Channel`] belongs to.
pub trait Owner: Send + Sync {
    /// Tells the owner that the device, the peer or the link group is gone, so that it must drop
    /// the channel. It may sleep.
    fn device_lost(self: Arc<Self>);

    /// Tells the owner that a peer on the loopback device has written to the DMB's header. It never
    /// sleeps.
    fn signal(self: Arc<Self>);
}

/// The device's record of a channel. Dropping it sleeps.
pub(super) struct Entry {
    /// This is `None` once the owner has been evicted.
    attachment: Option<Attachment>,
    buffer: Buffer,
    /// A server's DMB that has been used before may be paired only for this client.
    client: Option<ARef<Sock>>,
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

    /// Pairs our DMB `token`, which is for `sock`, with another DMB of the loopback device.
    ///
    /// A token is no secret once its connection exists. So a client may pair only with a server's
    /// DMB that has no partner yet, and a server only with the DMB of that client.
    fn pair(&mut self, token: u64, sock: &Sock, peer: &IsmBuffer) -> Result<LocalPeer> {
        let role = self.buffers.get(&token).ok_or(ENOLINK)?.role;
        let theirs = self.buffers.get_mut(&peer.token).ok_or(EINVAL)?;
        let expected = (role == Role::Server).then_some(token);
        let is_whole = peer.element == 0 && peer.size == theirs.buffer.size;
        let is_for_us = theirs
            .client
            .as_deref()
            .is_none_or(|it| core::ptr::eq(it, sock));
        if theirs.role == role || theirs.partner != expected || !is_whole || !is_for_us {
            return Err(EINVAL);
        }
        theirs.partner = Some(token);
        theirs.client = None;
        let peer_end = LocalPeer {
            _dmb: theirs.buffer.dmb.clone(),
            owner: theirs.attachment.as_ref().map(|it| it.owner.clone()),
        };
        self.buffers.get_mut(&token).ok_or(ENOLINK)?.partner = Some(peer.token);
        Ok(peer_end)
    }
}

/// The other end of a connection on the loopback device.
struct LocalPeer {
    /// The device forgets who registered a DMB only if that side is the last to release it. So this
    /// keeps the peer's DMB registered until it has been detached.
    _dmb: Arc<Dmb>,
    owner: Option<Arc<dyn Owner>>,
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
    is_released: bool,
}

/// Registers the largest DMB, up to `size`, that there is memory for.
fn register_dmb(member: &Member, mut size: BufferSize) -> Result<Buffer> {
    loop {
        let registered = if budget::admits(size.bytes()) {
            let dibs = &member.device.dibs;
            dibs.register(&member.peer, member.vlan, size.bytes())
        } else {
            Err(ENOMEM)
        };
        match (registered, size.smaller()) {
            (Err(error), Some(smaller)) if error == ENOMEM => size = smaller,
            (result, _) => {
                let (dmb, pages) = result?;
                let dmb = Arc::new(dmb, GFP_KERNEL_ACCOUNT)?;
                return Ok(Buffer { dmb, pages, size });
            }
        }
    }
}

/// Returns a spare DMB for the connection on `sock`, and for a server the client that may use it.
fn take_spare(
    member: &Member,
    sock: &Sock,
    size: BufferSize,
) -> Option<(Buffer, Option<ARef<Sock>>)> {
    if !member.device.is_loopback() || !budget::admits(0) {
        return None;
    }
    let client = match member.role {
        Role::Server => Some(sock.local_peer()?),
        Role::Client => None,
    };
    let spare = member.device.table.lock().spares.take(size)?;
    // Any other holder has paired with the DMB, and may still attach it.
    let dmb = Arc::into_unique_or_drop(spare.dmb)?.into();
    Some((Buffer { dmb, ..spare }, client))
}

impl Channel {
    /// Registers a DMB of `size`, or a smaller one if memory is short. Returns the channel, its
    /// owner, and the DMB's description for an Accept or a Confirm. Sleeps.
    ///
    /// `make_owner` gets the DMB's pages. The owner drains the DMB whenever the peer signals.
    pub fn open<T: Drain + Owner>(
        member: Member,
        sock: &Sock,
        size: BufferSize,
        make_owner: impl FnOnce(Pages) -> Result<Arc<T>>,
    ) -> Result<(Self, Arc<T>, IsmBuffer)> {
        sys::might_sleep();
        let device = &member.device;
        let group = member.group;
        let (buffer, client) = match take_spare(&member, sock, size) {
            Some(spare) => spare,
            None => (register_dmb(&member, size)?, None),
        };
        let owner = make_owner(buffer.pages.clone())?;
        let (token, size) = (buffer.dmb.token(), buffer.size);
        let watch = buffer.dmb.watch(owner.clone())?;
        let entry = Entry {
            attachment: Some(Attachment {
                watch,
                owner: owner.clone(),
            }),
            buffer,
            client,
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
        let channel = Self {
            member,
            token,
            is_released: false,
        };
        Ok((channel, owner, buffer))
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

    /// Gives up the DMB of a connection that has ended in good order, after `received` bytes. On the
    /// loopback device it is kept for another. Sleeps.
    pub fn release(mut self, received: u64) {
        // The token may soon be another channel's.
        self.is_released = true;
        let device = &self.member.device;
        let Some(entry) = self.remove_entry().filter(|_| device.is_loopback()) else {
            return;
        };
        // The next owner's watch takes the place of this one.
        drop(entry.attachment);
        let mut table = device.table.lock();
        if entry.partner.is_none() || table.is_shutting_down || budget::is_tight() {
            return drop(table);
        }
        let until = sys::now().after(KEPT_MS);
        let refused = table.spares.keep(entry.buffer, received, until);
        device.arm_timer(&mut table, until);
        drop(table);
        drop(refused);
    }

    /// The entry unregisters the DMB, which must not happen under the mutex.
    fn remove_entry(&self) -> Option<Entry> {
        sys::might_sleep();
        let mut table = self.member.device.table.lock();
        let entry = table.buffers.remove(&self.token)?;
        if let Some(group) = table.group(entry.group) {
            let bytes = entry.buffer.size.bytes().into();
            group.buffer_bytes = invariant::sub(group.buffer_bytes, bytes);
        }
        if let Some(target) = &entry.target {
            table.targets.release(target);
        }
        Some(entry)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if !self.is_released {
            self.remove_entry();
        }
    }
}

/// The peer's DMB, which a connection sends to. Dropping it sleeps.
pub struct Tx {
    remote: Remote,
    /// The offset of the peer's element in its DMB. The element starts with the CDC header.
    base: u32,
    target: Option<Arc<Target>>,
    /// This is dropped after `remote`.
    local_peer: Option<LocalPeer>,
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
    pub fn open(device: &Device, token: u64, sock: &Sock, peer: &IsmBuffer) -> Result<Self> {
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
                local_peer = Some(table.pair(token, sock, peer)?);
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
            local_peer,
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

    /// The owner of the peer's DMB, if that is in this kernel and can be told of a message directly.
    #[inline]
    pub fn local_owner(&self) -> Option<&Arc<dyn Owner>> {
        self.local_peer.as_ref()?.owner.as_ref()
    }

    /// Returns that owner, and leaves any further signal to the device.
    pub fn take_local_owner(&mut self) -> Option<Arc<dyn Owner>> {
        self.local_peer.as_mut()?.owner.take()
    }

    /// Writes a CDC message to the header of the peer's element, and interrupts the peer. If the
    /// caller `can_signal` the [`local_owner`](Self::local_owner), it may leave that to the caller,
    /// and then returns true.
    #[inline]
    pub fn publish(&self, message: &Message, can_signal: bool) -> Result<bool> {
        let Some(pages) = self.remote.mapping() else {
            if message.has(flag::CLOSED | flag::ABORTED) {
                self.target.iter().for_each(|target| target.close());
            }
            let header = Header::encode(message);
            return self.remote.signal(self.base, &header).map(|()| false);
        };
        let [kind, producer, consumer, _] = Header::encode_mapped(message);
        // The loopback device's copy may tear a word, so the cursors are stored directly. The
        // device copies only the word that never changes.
        pages.store(self.base.wrapping_add(Header::PRODUCER), producer)?;
        pages.store(self.base.wrapping_add(Header::CONSUMER), consumer)?;
        if can_signal && self.local_owner().is_some() {
            return Ok(true);
        }
        self.remote.signal(self.base, &[kind]).map(|()| false)
    }
}
