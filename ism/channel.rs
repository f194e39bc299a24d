// SPDX-License-Identifier: GPL-2.0

//! A connection's pair of DMBs: its own, and the peer's.

use super::{Device, Member};
use crate::{
    budget,
    cdc::{Header, Message},
    clc::{BufferSize, IsmBuffer},
    sys::{
        dibs::{Dmb, Remote, Watch},
        Drain, Pages,
    },
    wire::Gid,
};
use kernel::{prelude::*, rbtree::RBTreeNode, sync::Arc};

pub trait Owner: Send + Sync {
    /// The device, the peer or the link group is gone, and the channel must be dropped. May sleep.
    fn lose_device(self: Arc<Self>);
}

/// What the device knows of a channel. Dropping it sleeps.
pub(super) struct Entry {
    tenant: Option<Tenant>,
    dmb: Arc<Dmb>,
    pub(super) size: BufferSize,
    pub(super) group: u32,
    /// The link group that the peer has put the connection in.
    pub(super) peer_group: Option<u32>,
    /// Its owner has to give it up.
    pub(super) doomed: bool,
    /// A local peer has attached it, and no second one may.
    claimed: bool,
}

impl Entry {
    pub(super) fn take_doomed(&mut self) -> Option<Tenant> {
        self.tenant.take_if(|_| self.doomed)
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
            claimed: false,
        };
        let node = RBTreeNode::new(token, entry, GFP_KERNEL_ACCOUNT)?;
        {
            let mut table = device.table.lock();
            // If the group has ended meanwhile, nobody would evict us.
            if table.group(group).is_none_or(|group| group.has_ended()) {
                return Err(ENOLINK);
            }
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
        let entry = self.member.device.table.lock().buffers.remove(&self.token);
        drop(entry);
    }
}

/// The peer's DMB. Dropping it sleeps.
pub struct Outlet {
    remote: Remote,
    /// Where the peer's element, and so its header, starts.
    base: u32,
    /// The loopback forgets whose a DMB was only if its owner is the last to let go of it.
    _local_peer: Option<Arc<Dmb>>,
}

impl Outlet {
    /// Pairs the peer's buffer with ours, `token`.
    pub fn open(device: &Device, token: u64, peer: &IsmBuffer) -> Result<Self> {
        let local_peer = {
            let mut table = device.table.lock();
            let ours = table.buffers.get_mut(&token).ok_or(ENOLINK)?;
            ours.peer_group = Some(peer.link_id);
            let group = ours.group;
            table.group(group).ok_or(ENOLINK)?.learn(peer.link_id)?;
            let claim = || {
                let entry = table.buffers.get_mut(&peer.token);
                let entry = entry.filter(|entry| !entry.claimed).ok_or(EINVAL)?;
                entry.claimed = true;
                Ok::<_, Error>(entry.dmb.clone())
            };
            device.is_loopback().then(claim).transpose()?
        };
        let remote = device.dibs.remote(peer.token, peer.element)?;
        let base = peer
            .size
            .bytes()
            .checked_mul(peer.element.into())
            .ok_or(EINVAL)?;
        let end = base.checked_add(peer.size.bytes()).ok_or(EINVAL)?;
        if remote.mapping().is_some_and(|pages| pages.len() < end) {
            return Err(EINVAL);
        }
        Ok(Self {
            remote,
            base,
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
            return self.remote.signal(self.base, &Header::encode(message));
        };
        let [kind, producer, consumer, _] = Header::encode_mapped(message);
        // The loopback's copy may tear a word, so it gets only the one that never changes.
        pages.store(self.base.wrapping_add(Header::PRODUCER), producer)?;
        pages.store(self.base.wrapping_add(Header::CONSUMER), consumer)?;
        self.remote.signal(self.base, &[kind])
    }
}
