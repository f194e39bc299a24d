// SPDX-License-Identifier: GPL-2.0

//! Passes each of a link's completions to the connection that it is for, or to `llc::Control`.

use super::Group;
use crate::{
    cdc::{Bundle, Delivery, Packet},
    ib::link::{Link, LinkEvents},
    llc::{LinkDownReason, LinkId, SendTag},
    sys::Drain,
};
use kernel::sync::Arc;

/// A group and the ID of one of its links. It handles that link's completions.
pub(super) struct GroupLink {
    group: Arc<Group>,
    id: LinkId,
}

impl GroupLink {
    pub(super) fn new(group: &Arc<Group>, id: LinkId) -> Self {
        Self {
            group: group.clone(),
            id,
        }
    }

    #[inline(never)]
    fn received_llc(&self, message: &[u8], overflow: u16) {
        let (group, id) = (&self.group, self.id);
        let Some((head, start)) = message.split_first_chunk() else {
            return;
        };
        group.drive_llc(&mut group.state.lock(), |control, driver, scratch| {
            let tail = join_tail(start, overflow, group.link(id), scratch);
            control.receive(id, head, tail.unwrap_or_default(), driver);
        });
    }

    /// Handles the completion of a work request that `Control` asked for.
    fn delivered_llc(&self, tag: SendTag) {
        let mut state = self.group.state.lock();
        // Any other tag may be that of a memory registration, which never leaves the host.
        if tag == SendTag::default() {
            state.confirm_reachability();
        }
        self.group.drive_llc(&mut state, |control, driver, _| {
            control.delivered(self.id, tag, driver);
        });
    }
}

/// Puts a long LLC message's tail together in `scratch`. Its `start` was in the receive buffer, and
/// `overflow` more bytes are in the link's overflow buffer.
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
    /// Returns the tag for a work request of the connection with the alert token `token`. No token
    /// is zero, so a tag whose high half is zero belongs to `Control`.
    #[inline]
    pub(in crate::ib) fn tag(token: u32, delivery: Delivery) -> u64 {
        u64::from(token) << 32 | u64::from(delivery.0)
    }

    /// Handles the links' completions without waiting for an interrupt. The caller must hold no
    /// spinlock.
    pub fn busy_poll(self: &Arc<Self>) {
        for id in LinkId::ALL {
            self.link(id).busy_poll(&GroupLink::new(self, id));
        }
    }
}

impl LinkEvents for GroupLink {
    fn received(&self, message: &[u8], overflow: u16) {
        let Some(bundle) = Bundle::parse(message) else {
            return self.received_llc(message, overflow);
        };
        if overflow != 0 && message.len() != Packet::SIZE {
            return self.group.link_down(self.id, LinkDownReason::Message);
        }
        for record in bundle {
            let Ok(record) = record else {
                return self.group.link_down(self.id, LinkDownReason::Message);
            };
            if let Some(owner) = self.group.owners.get(record.packet.token) {
                owner.received(&record, self.id);
            }
        }
    }

    fn delivered(&self, tag: u64) {
        let (token, low_half) = ((tag >> 32) as u32, tag as u32);
        if token == 0 {
            self.delivered_llc(SendTag(low_half));
        } else if let Some(owner) = self.group.owners.get(token) {
            owner.delivered(Delivery(low_half));
        }
    }

    fn has_room(&self, slot: usize) {
        if let Some(owner) = self.group.owners.at(slot) {
            owner.send_queue_has_room();
        }
    }

    fn failed(&self) {
        self.group.link_down(self.id, LinkDownReason::Request);
    }
}

impl Drain for GroupLink {
    fn drain(this: &Arc<Self>) -> bool {
        this.group.link(this.id).drain(&**this)
    }
}
