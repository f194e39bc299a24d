// SPDX-License-Identifier: GPL-2.0

//! Passes what a link reports to the connection or the control flow that it is for.

use super::Group;
use crate::{
    cdc::{Bundle, Delivery, Packet},
    core::{tenants::index_of, Connection},
    ib::{Link, LinkEvents},
    llc::{LinkId, Loss, Receipt},
    sys::Drain,
};
use kernel::sync::Arc;

/// A group, as one of its links sees it.
pub struct Lane {
    group: Arc<Group>,
    id: LinkId,
}

impl Lane {
    pub fn new(group: &Arc<Group>, id: LinkId) -> Self {
        Self {
            group: group.clone(),
            id,
        }
    }

    #[inline]
    fn connection(&self, token: u32) -> Option<Arc<Connection>> {
        let state = self.group.state.lock();
        let (tenant, connection) = state.assets.tenants.tenant(index_of(token))?;
        (tenant == token).then(|| connection.clone())
    }

    #[inline(never)]
    fn received_control(&self, message: &[u8], overflow: u16) {
        let (group, id) = (&self.group, self.id);
        let Some((head, start)) = message.split_first_chunk() else {
            return;
        };
        group.steer(&mut group.state.lock(), |control, hands, scratch| {
            let tail = join_tail(start, overflow, group.link(id), scratch);
            control.receive(id, head, tail.unwrap_or_default(), hands);
        });
    }
}

/// A control message's tail: its `start`, and then what has overflowed.
fn join_tail<'a>(
    start: &[u8],
    overflow: u16,
    link: &Link,
    scratch: &'a mut [u8],
) -> Option<&'a [u8]> {
    let tail = scratch.get_mut(..start.len().checked_add(overflow.into())?)?;
    let (first, rest) = tail.split_at_mut_checked(start.len())?;
    first.copy_from_slice(start);
    if !rest.is_empty() {
        link.read_overflow(rest).ok()?;
    }
    Some(tail)
}

impl Group {
    /// The tag of a connection's request. A control flow's has no token, which is never zero.
    #[inline]
    pub fn tag(token: u32, delivery: Delivery) -> u64 {
        u64::from(token) << 32 | u64::from(delivery.0)
    }

    /// Takes in what its links have completed, without waiting for an interrupt. No spinlock may
    /// be held.
    pub fn busy_poll(self: &Arc<Self>) {
        for id in LinkId::ALL {
            self.link(id).busy_poll(&Lane::new(self, id));
        }
    }

    pub(super) fn tenant(&self, index: usize) -> Option<Arc<Connection>> {
        let state = self.state.lock();
        state
            .assets
            .tenants
            .tenant(index)
            .map(|(_, connection)| connection.clone())
    }
}

impl LinkEvents for Lane {
    fn received(&self, message: &[u8], overflow: u16) {
        let Some(bundle) = Bundle::parse(message) else {
            return self.received_control(message, overflow);
        };
        if overflow != 0 && message.len() != Packet::SIZE {
            return self.group.lose_link(self.id, Loss::Message);
        }
        for record in bundle {
            let Ok(record) = record else {
                return self.group.lose_link(self.id, Loss::Message);
            };
            if let Some(connection) = self.connection(record.packet.token) {
                connection.receive_record(&record, self.id);
            }
        }
    }

    fn delivered(&self, tag: u64) {
        let (token, rest) = ((tag >> 32) as u32, tag as u32);
        if token == 0 {
            self.group
                .steer(&mut self.group.state.lock(), |control, hands, _| {
                    control.delivered(self.id, Receipt(rest), hands);
                });
        } else if let Some(connection) = self.connection(token) {
            connection.delivered(Delivery(rest));
        }
    }

    fn has_room(&self, slot: usize) {
        if let Some(connection) = self.group.tenant(slot) {
            connection.resume();
        }
    }

    fn failed(&self) {
        self.group.lose_link(self.id, Loss::Request);
    }
}

impl Drain for Lane {
    fn drain(this: &Arc<Self>) -> bool {
        this.group.link(this.id).drain(&**this)
    }
}
