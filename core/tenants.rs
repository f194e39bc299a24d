// SPDX-License-Identifier: GPL-2.0

//! A link group's connections, by the tokens that name them in the peer's messages.

use super::Connection;
use crate::{
    ib::SLOTS,
    llc::{LinkId, PerLink, MAX_RMBS},
};
use kernel::{prelude::*, sync::Arc};

#[derive(Default)]
struct Tenancy {
    /// The row's index, below a count that tells its tenants apart. Zero while it is vacant.
    token: u32,
    connection: Option<Arc<Connection>>,
    /// The link that it sends on.
    link: Option<LinkId>,
}

#[derive(Default)]
pub struct Tenants {
    rows: KVVec<Tenancy>,
    vacant: KVec<u16>,
    tenancies: u32,
    loads: PerLink<usize>,
}

pub fn index_of(token: u32) -> usize {
    token as usize % SLOTS
}

impl Tenants {
    pub fn new() -> Result<Self> {
        Ok(Self {
            rows: KVVec::with_capacity(MAX_RMBS, GFP_KERNEL)?,
            vacant: KVec::with_capacity(MAX_RMBS, GFP_KERNEL)?,
            ..Self::default()
        })
    }

    /// A new token, which is never zero.
    pub fn admit(&mut self) -> Option<u32> {
        const SHIFT: u32 = SLOTS.trailing_zeros();
        let index = self.vacant.pop().map_or(self.rows.len(), usize::from);
        if index == self.rows.len() && index < MAX_RMBS {
            self.rows.push_within_capacity(Tenancy::default()).ok()?;
        }
        self.tenancies = (self.tenancies % (u32::MAX >> SHIFT)).wrapping_add(1);
        let token = self.tenancies << SHIFT | index as u32;
        self.rows.get_mut(index)?.token = token;
        Some(token)
    }

    fn row(&mut self, token: u32) -> Option<&mut Tenancy> {
        let row = self.rows.get_mut(index_of(token));
        row.filter(|row| row.token == token)
    }

    /// Sends the peer's messages for `token` to `connection`, unless the group has ended.
    pub fn house(&mut self, token: u32, connection: &Arc<Connection>) -> Option<()> {
        self.row(token)?.connection = Some(connection.clone());
        Some(())
    }

    pub fn set_link(&mut self, token: u32, link: Option<LinkId>) {
        let Some(row) = self.row(token) else { return };
        if let Some(old) = core::mem::replace(&mut row.link, link) {
            self.loads[old] = self.loads[old].saturating_sub(1);
        }
        if let Some(new) = link {
            self.loads[new] = self.loads[new].saturating_add(1);
        }
    }

    pub fn dismiss(&mut self, token: u32) {
        self.set_link(token, None);
        if let Some(row) = self.row(token) {
            *row = Tenancy::default();
            // It has room for every row.
            let _ = self.vacant.push_within_capacity(index_of(token) as u16);
        }
    }

    /// The connection at `index`, with its token.
    #[inline]
    pub fn tenant(&self, index: usize) -> Option<(u32, &Arc<Connection>)> {
        let row = self.rows.get(index)?;
        Some((row.token, row.connection.as_ref()?))
    }

    pub fn connections(&self) -> impl Iterator<Item = &Arc<Connection>> {
        self.rows.iter().filter_map(|row| row.connection.as_ref())
    }

    pub fn count(&self) -> usize {
        self.rows.len().saturating_sub(self.vacant.len())
    }

    /// How many connections send on `link`.
    pub fn load(&self, link: LinkId) -> usize {
        self.loads[link]
    }
}
