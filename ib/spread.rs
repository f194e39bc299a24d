// SPDX-License-Identifier: GPL-2.0

//! Spreads a busy peer's connections over several link groups, and so over several queue pairs and
//! completion vectors. The host's tests run this file.
//!
//! A group is the unit, because a link group has at most two links, and any peer accepts a first
//! contact at any time.

/// A group with this many connections is loaded, even if they are idle now. Programs tend to open
/// all their connections before they use any.
const LOADED_CONNECTIONS: usize = 4;
/// A group that completes this many work requests in a tick is loaded.
const LOADED_COMPLETIONS: u32 = 1000;
/// A host with this many groups has enough queue pairs for its vectors, and keeps the rest of its
/// limit for new peers.
const ENOUGH_GROUPS: usize = 256;

/// How much a group that has room for another connection carries.
#[derive(Clone, Copy)]
pub struct Load {
    pub connections: usize,
    /// The completions in the last tick.
    pub completions: u32,
    /// The first link has been confirmed.
    pub is_up: bool,
}

impl Load {
    fn is_high(&self) -> bool {
        self.connections >= LOADED_CONNECTIONS
            || (self.connections != 0 && self.completions >= LOADED_COMPLETIONS)
    }
}

/// Where a new connection should go.
#[derive(Debug, PartialEq, Eq)]
pub struct Spread<G> {
    /// The least loaded group that is up.
    pub lightest: G,
    /// A new group would be better, if one can be made.
    pub wants_another: bool,
}

/// Chooses among a peer's `groups`, of which there may be `most`, on a host that has `on_host` in
/// all. Returns `None` if none is up.
pub fn choose<G>(
    groups: impl Iterator<Item = (G, Load)>,
    most: u32,
    on_host: usize,
) -> Option<Spread<G>> {
    let (mut count, mut is_one_starting) = (0u32, false);
    let counted = groups.inspect(|(_, load)| {
        count = count.saturating_add(1);
        is_one_starting |= !load.is_up;
    });
    let (lightest, load) = counted
        .filter(|(_, load)| load.is_up)
        .min_by_key(|(_, load)| (load.is_high(), load.connections))?;
    let may_add = count < most && !is_one_starting && on_host < ENOUGH_GROUPS;
    Some(Spread {
        lightest,
        wants_another: may_add && load.is_high(),
    })
}
