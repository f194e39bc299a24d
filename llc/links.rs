// SPDX-License-Identifier: GPL-2.0

//! A group's links, and where each is in its life.

use super::{watchdog::Watchdog, Loss};
use crate::clc::Port;
use crate::wire::Instant;
use core::ops::{Index, IndexMut};

/// A place for a link. A group keeps two, and has a third while a better one replaces one of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkId {
    /// The first contact's link is here.
    #[default]
    A,
    /// The second place.
    B,
    /// The third.
    C,
}

impl LinkId {
    /// Every place.
    pub const ALL: [LinkId; 3] = [LinkId::A, LinkId::B, LinkId::C];
}

/// A value for each place.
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
    /// Its port.
    pub port: Port,
    /// Its number.
    pub queue_pair: u32,
    /// Its first packet sequence number.
    pub psn: u32,
    /// InfiniBand's code for its MTU; 0 where a message names no queue pair.
    pub mtu: u8,
}

/// What both ends know of a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkFacts {
    /// Its number on the wire, which the server assigns; 0 if there never was a link here.
    pub number: u8,
    /// Our end.
    pub ours: LinkEnd,
    /// The peer's end.
    pub theirs: LinkEnd,
    /// The peer's name for it in logs.
    pub peer_uid: u32,
}

/// How well a group would survive the loss of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symmetry {
    /// It has one link.
    Single,
    /// Its links share our port.
    OnePortHere,
    /// Its links share the peer's port.
    OnePortThere,
    /// Two links share no port.
    Symmetric,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    /// The facts are those of the last link here, which late messages may still name.
    #[default]
    Free,
    Joining,
    Up,
    /// Given up, but its queue pair still exists.
    Stopping,
    /// Our queue pair is gone. The peer's may yet deliver what we sent.
    Stopped,
}

/// What remains to be said about a link that has been given up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Farewell {
    #[default]
    Nothing,
    Request,
    Reply,
    /// The peer's DELETE LINK will show that its queue pair has stopped.
    Awaited(Instant),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Link {
    pub state: State,
    pub facts: LinkFacts,
    /// Counts up with each link of the group.
    pub age_rank: u32,
    /// Counts up with each place that is freed.
    pub free_rank: u32,
    /// Connections may have used it.
    pub was_up: bool,
    /// Why it was given up, if it was up then.
    pub loss: Option<Loss>,
    pub farewell: Farewell,
    pub watchdog: Watchdog,
}

impl Link {
    pub fn is_live(&self) -> bool {
        matches!(self.state, State::Joining | State::Up)
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.state, State::Stopping | State::Stopped)
    }
}

pub(super) type Links = PerLink<Link>;

impl Links {
    pub(super) fn those<'a>(
        &'a self,
        wanted: impl Fn(&Link) -> bool + 'a,
    ) -> impl Iterator<Item = LinkId> + 'a {
        LinkId::ALL.into_iter().filter(move |&id| wanted(&self[id]))
    }

    pub(super) fn up(&self) -> impl Iterator<Item = LinkId> + '_ {
        self.those(|link| link.state == State::Up)
    }

    /// The link that carries our requests: the oldest that works.
    pub(super) fn carrier(&self) -> Option<LinkId> {
        self.up().min_by_key(|&id| self[id].age_rank)
    }

    /// The link that has or last had `number`.
    pub(super) fn numbered(&self, number: u8) -> Option<LinkId> {
        self.those(move |link| link.facts.number == number && number != 0)
            .max_by_key(|&id| self[id].age_rank)
    }

    /// The free place whose last link a late message is least likely to name.
    pub(super) fn vacancy(&self) -> Option<LinkId> {
        self.those(|link| link.state == State::Free)
            .min_by_key(|&id| (self[id].was_up, self[id].free_rank))
    }

    pub(super) fn free(&mut self, link: LinkId) {
        let latest = self.0.iter().map(|link| link.free_rank).max().unwrap_or(0);
        (self[link].state, self[link].free_rank) = (State::Free, latest.saturating_add(1));
    }

    /// Whether the two have different ports here, and at the peer.
    pub(super) fn differ(&self, one: LinkId, other: LinkId) -> (bool, bool) {
        let (one, other) = (&self[one].facts, &self[other].facts);
        (
            one.ours.port.gid != other.ours.port.gid,
            one.theirs.port.gid != other.theirs.port.gid,
        )
    }

    pub(super) fn symmetry(&self) -> Symmetry {
        let mut symmetry = Symmetry::Single;
        for (one, other) in self.up().flat_map(|a| self.up().map(move |b| (a, b))) {
            symmetry = match self.differ(one, other) {
                _ if one == other => continue,
                (true, true) => return Symmetry::Symmetric,
                (false, _) => Symmetry::OnePortHere,
                (true, false) => Symmetry::OnePortThere,
            };
        }
        symmetry
    }
}
