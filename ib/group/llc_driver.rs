// SPDX-License-Identifier: GPL-2.0

//! Gives input to a group's `llc::Control`, and carries out the requests that need no sleep.

use super::{Control, Group, Resources, State};
use crate::{
    llc::{self, Driver, Event, LinkDownReason, LinkId, PerLink, SendTag},
    sys::WorkItem,
};
use kernel::{prelude::*, sync::Arc};

/// A group's links and resources, for the length of one call into `Control`.
pub(in crate::ib) struct LlcDriver<'a> {
    group: &'a Group,
    resources: &'a mut Resources,
    /// The links that have refused a work request. `Control` is told once it has returned.
    failed: PerLink<bool>,
}

impl Driver for LlcDriver<'_> {
    fn send(&mut self, link: LinkId, message: &[u8], tag: SendTag) {
        let tag = tag.0.into();
        let posted =
            self.group.link(link).send_control(|queue| {
                match <&[u8; llc::SIZE]>::try_from(message) {
                    Ok(short) => queue.message(short, tag),
                    Err(_) => queue.long_message(message, tag),
                }
            });
        self.failed[link] |= posted.is_err();
    }

    fn register(&mut self, link: LinkId, rmb: usize, tag: SendTag) {
        let slot = self.resources.pool.at(rmb);
        let region = slot.and_then(|slot| slot.rmb.regions.get(link));
        let posted = self
            .group
            .link(link)
            .send_control(|queue| queue.register(&region.ok_or(EINVAL)?, tag.0.into()));
        self.failed[link] |= posted.is_err();
    }

    fn notify(&mut self, event: Event) {
        match event {
            Event::Up => self.resources.wake_waiters(),
            Event::RkeyStateChanged { rmb } => {
                let slot = self.resources.pool.at(rmb);
                if let Some(waiter) = slot.and_then(|slot| slot.waiter.take()) {
                    waiter.wake();
                }
            }
            Event::Down(reason) => _ = self.resources.down.get_or_insert(reason),
        }
    }
}

impl Group {
    /// Calls `input` with the group's `Control`, a driver and a buffer for the longest LLC message.
    /// It then queues the work item if that has something to do. Before the first link has been
    /// opened, this does nothing.
    pub(in crate::ib) fn drive_llc(
        self: &Arc<Self>,
        state: &mut State,
        input: impl FnOnce(&mut Control, &mut LlcDriver<'_>, &mut [u8]),
    ) {
        let State {
            control: Some(control),
            resources,
            scratch,
            ..
        } = state
        else {
            return;
        };
        let was_down = resources.down.is_some();
        let mut driver = LlcDriver {
            group: self,
            resources,
            failed: PerLink::default(),
        };
        input(control, &mut driver, scratch);
        // The loop ends, because each pass fails a live link and nothing is posted on a failed one.
        while let Some(link) = LinkId::ALL.into_iter().find(|&link| driver.failed[link]) {
            control.link_down(link, LinkDownReason::Request, &mut driver);
            driver.failed[link] = false;
        }
        if !was_down && (resources.down.is_some() || control.deferred_work().is_some()) {
            self.queue();
        }
    }

    /// Reports that a link's queue pair has failed or that its port has gone, which starts a
    /// failover (RFC 7609, section 4.6). This can be called from any context.
    pub fn link_down(self: &Arc<Self>, link: LinkId, loss: LinkDownReason) {
        self.drive_llc(&mut self.state.lock(), |control, driver, _| {
            control.link_down(link, loss, driver)
        });
    }
}
