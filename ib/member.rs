// SPDX-License-Identifier: GPL-2.0

//! A connection's membership of an SMC-R link group.

use super::{
    group::{Group, State},
    rmb::Rmbe,
    tokens::index_of,
    Notice,
};
use crate::{
    cdc::{Delivery, Offer, Span},
    clc::{BufferSize, Reason},
    llc::{LinkDownReason, LinkId, PeerRmbId, Rtoken, TxPath},
    sys::{self, errno::ENOLINK, ib::SendQueue, invariant},
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

/// A connection's alert token. It counts against the group's capacity until it is dropped.
pub struct Member {
    pub group: Arc<Group>,
    token: u32,
}

impl Member {
    /// Joins `group`, unless that is full or has been terminated.
    pub(super) fn join(group: &Arc<Group>) -> Option<Self> {
        let mut state = group.state.lock();
        if state.members >= group.capacity {
            return None;
        }
        let token = state.resources.tokens.allocate()?;
        state.members = invariant::add(state.members, 1);
        let group = group.clone();
        Some(Self { group, token })
    }

    /// Gives the member an RMB, and returns whether that came from the group's cache. This sleeps.
    pub fn alloc_rmb(self, size: BufferSize) -> Result<(Channel, bool), Reason> {
        sys::might_sleep();
        let (rmbe, is_cached) = Rmbe::initial(&self.group, size)?;
        let channel = Channel {
            rmbe,
            resize: None,
            member: self,
        };
        Ok((channel, is_cached))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // The token is still ours, so no other connection has its index.
        self.group.owners.take(index_of(self.token));
        let mut state = self.group.state.lock();
        state.resources.tokens.free(self.token);
        state.members = invariant::sub(state.members, 1);
        state.last_used = sys::now();
    }
}

/// A connection's second RMBE, which it has while its ring is being resized.
pub enum ResizeRmbe {
    /// This is to be the next ring, but the peer hasn't been told of it yet.
    Next(Rmbe),
    /// The peer has been offered this ring, and hasn't answered yet.
    Offered(Rmbe),
    /// The peer has stopped writing to this ring, but the reader may not have finished with it.
    Old(Rmbe),
    /// The peer has refused this ring.
    Refused(Rmbe),
}

/// A member with its RMBE: all that a connection holds of its link group.
pub struct Channel {
    pub rmbe: Rmbe,
    pub resize: Option<ResizeRmbe>,
    member: Member,
}

impl Channel {
    pub fn group(&self) -> &Arc<Group> {
        &self.member.group
    }

    /// The connection's alert token.
    pub fn token(&self) -> u32 {
        self.member.token
    }

    /// The tag that brings a work request's completion back to this connection, as `delivery`.
    #[inline]
    pub fn tag(&self, delivery: Delivery) -> u64 {
        Group::tag(self.member.token, delivery)
    }

    /// Posts on `link` the work requests that `stage` adds, which is told how many it may use.
    ///
    /// If this returns `None`, either the send queue is full or the link has failed. The owner is
    /// told when it can go on.
    #[inline]
    pub fn send(
        &self,
        link: LinkId,
        stage: impl FnOnce(&mut SendQueue, u32) -> Result<Notice>,
    ) -> Option<Notice> {
        let group = &self.member.group;
        match group
            .link(link)
            .send_data(index_of(self.member.token), stage)
        {
            Ok(notice) => notice,
            // The group has given the link up already.
            Err(ENOLINK) => None,
            Err(_) => {
                group.link_down(link, LinkDownReason::Request);
                None
            }
        }
    }

    /// Receives in `next` from now on, after `received` bytes, and returns the old RMBE.
    pub fn replace_rmbe(&mut self, next: Rmbe, received: u64) -> Rmbe {
        let mut old = core::mem::replace(&mut self.rmbe, next);
        old.written = u32::try_from(received).unwrap_or(u32::MAX);
        old
    }

    /// Finds the link and the rtoken for writing to the peer's RMB, for a connection that has used
    /// `link` so far.
    ///
    /// If that link still works and the connection `has_rtoken` for it, this returns `None` without
    /// a lookup, because the C module withdraws an rkey before its connection's last message.
    pub fn tx_path(&self, peer: PeerRmbId, link: LinkId, has_rtoken: bool) -> Option<TxPath> {
        let State {
            control, resources, ..
        } = &mut *self.member.group.state.lock();
        let control = control.as_mut()?;
        if has_rtoken && control.is_up(link) {
            return None;
        }
        let tx_path = control.tx_path(peer, link);
        if let TxPath::Use(link, _) = tx_path {
            resources.tokens.set_link(self.member.token, Some(link));
        }
        Some(tx_path)
    }

    /// Finds the RMB that the peer has offered as its next ring, and its rtoken on `link`.
    pub fn tx_path_to(&self, offer: &Offer, link: LinkId) -> Option<(PeerRmbId, Rtoken)> {
        let mut state = self.member.group.state.lock();
        let control = state.control.as_mut()?;
        control.add_offered_rtoken(offer.link, offer.rkey, link)
    }

    /// Makes bytes that the peer has written over `link` visible to the CPU.
    #[inline]
    pub fn sync_for_cpu(&self, span: Span, link: LinkId) {
        if self.member.group.needs_sync.load(Relaxed) {
            self.rmbe.syncer.sync_for_cpu(span, link);
        }
    }

    /// Returns whether bytes that the peer has written over `link` can still be read. They can't if
    /// they were in a bounce buffer, and the link has been closed.
    pub fn can_sync(&self, link: LinkId) -> bool {
        !self.member.group.needs_sync.load(Relaxed) || self.rmbe.syncer.has(link)
    }

    /// Records that the connection is over, after it has `received` so many bytes. Its RMBEs are
    /// `reusable` only if the peer has promised to write no more (RFC 7609, section 4.8).
    pub fn end(&mut self, received: u64, reusable: bool) {
        // No byte lies further into a ring than into the stream.
        self.rmbe.written = u32::try_from(received).unwrap_or(u32::MAX);
        self.rmbe.reusable = reusable;
        // A former ring is still here if the group has ended while a reader was using it.
        if let Some(ResizeRmbe::Offered(rmbe) | ResizeRmbe::Old(rmbe)) = &mut self.resize {
            rmbe.reusable = reusable;
        }
    }
}
