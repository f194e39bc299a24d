// SPDX-License-Identifier: GPL-2.0

//! The table of our RMBs: their rkeys on each link, and what the peer knows of them.

use super::{LinkId, PerLink};
use core::ops::DerefMut;

/// What an RMB's owner may do with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RkeyState {
    /// The owner must wait for [`super::Event::RkeyStateChanged`].
    Pending,
    /// A CLC message may name the RMB.
    Usable,
    /// The peer has refused the RMB, or it is being deleted.
    Unusable,
    /// The peer no longer has the RMB's rtokens, so the owner may free it.
    Gone,
}

/// The state of one of our RMBs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    /// The row is unused.
    #[default]
    Absent,
    /// The RMB waits for its CONFIRM RKEY flow to start.
    New,
    /// The RMB's CONFIRM RKEY flow is running.
    Confirming,
    /// The peer knows of the RMB.
    Confirmed,
    /// The peer has refused the RMB.
    Refused,
    /// The peer knows of the RMB, which waits for its DELETE RKEY flow to start.
    Retired,
    /// The RMB's DELETE RKEY flow is running.
    Deleting,
}

/// The row of one of our RMBs.
#[derive(Clone, Copy, Debug, Default)]
pub struct LocalRmbRow {
    pub(super) state: State,
    pub(super) keys: PerLink<Option<u32>>,
}

/// The table of our RMBs, which the owner indexes. `T` holds its rows.
#[derive(Debug)]
pub(super) struct LocalRkeys<T> {
    rows: T,
    /// Only this many rows at the start have ever been used.
    used: usize,
}

impl<T: DerefMut<Target = [LocalRmbRow]>> LocalRkeys<T> {
    pub fn new(rows: T) -> Self {
        LocalRkeys { rows, used: 0 }
    }

    pub fn get(&self, rmb: usize) -> LocalRmbRow {
        self.rows.get(rmb).copied().unwrap_or_default()
    }

    pub fn set_state(&mut self, rmb: usize, state: State) {
        if let Some(row) = self.rows.get_mut(rmb) {
            row.state = state;
            self.used = self.used.max(rmb.saturating_add(1));
        }
    }

    pub fn set_rkey(&mut self, rmb: usize, link: LinkId, key: Option<u32>) {
        if let Some(row) = self.rows.get_mut(rmb) {
            row.keys[link] = key;
        }
    }

    /// Returns the rows from index `first` on, with their indices.
    pub fn rows_from(&self, first: usize) -> impl Iterator<Item = (usize, &LocalRmbRow)> + Clone {
        self.rows.iter().enumerate().take(self.used).skip(first)
    }

    /// Returns the rows from index `first` on whose RMBs the peer knows of.
    pub fn confirmed(&self, first: usize) -> impl Iterator<Item = (usize, &LocalRmbRow)> + Clone {
        self.rows_from(first)
            .filter(|(_, row)| matches!(row.state, State::Confirmed | State::Retired))
    }

    /// Forgets every rkey on `link`, whose slot a new link is about to take.
    pub fn clear_link(&mut self, link: LinkId) {
        self.rows.iter_mut().for_each(|row| row.keys[link] = None);
    }

    pub fn rkey_state(&self, rmb: usize) -> RkeyState {
        match self.get(rmb).state {
            State::Absent => RkeyState::Gone,
            State::New | State::Confirming => RkeyState::Pending,
            State::Confirmed => RkeyState::Usable,
            State::Refused | State::Retired | State::Deleting => RkeyState::Unusable,
        }
    }
}
