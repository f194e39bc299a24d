// SPDX-License-Identifier: GPL-2.0

//! A group's links and their states.

use super::{watchdog::Watchdog, LinkDownReason};
use crate::clc::Port;
use crate::wire::Instant;
use core::ops::{Index, IndexMut};

/// A slot for a link. A group keeps two links, and has a third while a better link replaces one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkId {
    /// The first slot, which has the first contact's link.
    #[default]
    A,
    /// The second slot.
    B,
    /// The third slot.
    C,
}

impl LinkId {
    /// Every slot.
    pub const ALL: [LinkId; 3] = [LinkId::A, LinkId::B, LinkId::C];
}

/// A value for each slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerLink<T>(pub [T; 3]);

impl<T> Index<LinkId> for PerLink<T> {
    type Output = T;

    #[inline]
    fn index(&self, link: LinkId) -> &T {
        let [a, b, c] = &self.0;
        match link {
            LinkId::A => a,
            LinkId::B => b,
            LinkId::C => c,
        }
    }
}

impl<T> IndexMut<LinkId> for PerLink<T> {
    #[inline]
    fn index_mut(&mut self, link: LinkId) -> &mut T {
        let [a, b, c] = &mut self.0;
        match link {
            LinkId::A => a,
            LinkId::B => b,
            LinkId::C => c,
        }
    }
}

/// What the peer needs to know of a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkEnd {
    /// The queue pair's port.
    pub port: Port,
    /// The queue pair's number.
    pub queue_pair: u32,
    /// The queue pair's first packet sequence number.
    pub psn: u32,
    /// InfiniBand's code for the MTU, or 0 where a message names no queue pair.
    pub mtu: u8,
}

/// The attributes of a link that both ends know (RFC 7609, section 2.2.4).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkAttrs {
    /// The link's number on the wire, which the server assigns. It is 0 in a slot that was never
    /// used.
    pub number: u8,
    /// Our end.
    pub ours: LinkEnd,
    /// The peer's end.
    pub theirs: LinkEnd,
    /// The peer's ID for the link in logs.
    pub peer_uid: u32,
}

/// How well a group would survive the loss of a port (RFC 7609, section 2.2.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symmetry {
    /// The group has one link.
    Single,
    /// The group is asymmetric: its links share our port.
    AsymmetricLocal,
    /// The group is asymmetric: its links share the peer's port.
    AsymmetricPeer,
    /// Two links share no port.
    Symmetric,
}

/// The state of a link's slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    /// The slot is free. It keeps the attributes of its last link, which late messages may name.
    #[default]
    Free,
    /// The link is being added or confirmed.
    Activating,
    /// Connections can use the link.
    Up,
    /// The link has been taken down, but its queue pair still exists.
    Stopping,
    /// Our queue pair is gone. The peer's may still deliver what we sent.
    Stopped,
}

/// The next step of the DELETE LINK flow, for a link that has been taken down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum DeleteStep {
    /// No message is due from either end.
    #[default]
    Done,
    /// We have to send a request.
    SendRequest,
    /// We have to reply to the server's request.
    SendReply,
    /// We wait until this time for the peer's DELETE LINK, which shows that its queue pair has
    /// stopped.
    AwaitPeer(Instant),
}

/// A link, or the free slot that it has left.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Link {
    pub state: State,
    pub attrs: LinkAttrs,
    /// Orders the group's links by their creation. The newest has the highest rank.
    pub age_rank: u32,
    /// Orders the slots by when they were freed. The latest has the highest rank.
    pub free_rank: u32,
    /// The link has been up, so connections may have used it.
    pub was_up: bool,
    /// Why the link was taken down, if it was up then.
    pub loss: Option<LinkDownReason>,
    pub delete_step: DeleteStep,
    pub watchdog: Watchdog,
}

impl Link {
    /// Whether the link is up or being activated.
    pub fn is_live(&self) -> bool {
        matches!(self.state, State::Activating | State::Up)
    }

    /// Whether the link has been taken down, and its slot is not yet free.
    pub fn is_leaving(&self) -> bool {
        matches!(self.state, State::Stopping | State::Stopped)
    }
}

pub(super) type Links = PerLink<Link>;

impl Links {
    pub(super) fn matching<'a>(
        &'a self,
        wanted: impl Fn(&Link) -> bool + 'a,
    ) -> impl Iterator<Item = LinkId> + 'a {
        LinkId::ALL.into_iter().filter(move |&id| wanted(&self[id]))
    }

    pub(super) fn up(&self) -> impl Iterator<Item = LinkId> + '_ {
        self.matching(|link| link.state == State::Up)
    }

    /// Returns the link that carries our LLC requests, which is the oldest that is up.
    pub(super) fn llc_link(&self) -> Option<LinkId> {
        self.up().min_by_key(|&id| self[id].age_rank)
    }

    /// Returns the link that has, or last had, `number`.
    pub(super) fn by_number(&self, number: u8) -> Option<LinkId> {
        self.matching(move |link| link.attrs.number == number && number != 0)
            .max_by_key(|&id| self[id].age_rank)
    }

    /// Returns the free slot whose last link a late message is least likely to name.
    pub(super) fn free_slot(&self) -> Option<LinkId> {
        self.matching(|link| link.state == State::Free)
            .min_by_key(|&id| (self[id].was_up, self[id].free_rank))
    }

    pub(super) fn free(&mut self, link: LinkId) {
        let latest = self.0.iter().map(|link| link.free_rank).max().unwrap_or(0);
        self[link].state = State::Free;
        self[link].free_rank = latest.saturating_add(1);
    }

    /// Returns whether two links have different ports at our end, and whether they do at the
    /// peer's.
    pub(super) fn ports_differ(&self, one: LinkId, other: LinkId) -> (bool, bool) {
        let (one, other) = (&self[one].attrs, &self[other].attrs);
        (
            one.ours.port.gid != other.ours.port.gid,
            one.theirs.port.gid != other.theirs.port.gid,
        )
    }

    pub(super) fn symmetry(&self) -> Symmetry {
        let mut symmetry = Symmetry::Single;
        for (one, other) in self.up().flat_map(|a| self.up().map(move |b| (a, b))) {
            symmetry = match self.ports_differ(one, other) {
                _ if one == other => continue,
                (true, true) => return Symmetry::Symmetric,
                (false, _) => Symmetry::AsymmetricLocal,
                (true, false) => Symmetry::AsymmetricPeer,
            };
        }
        symmetry
    }
}
