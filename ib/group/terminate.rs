// SPDX-License-Identifier: GPL-2.0

//! The end of a link group (RFC 7609, section 3.5.4).

use super::{dispatch::GroupLink, Group, Status};
use crate::{
    clc::Reason,
    ib::{link::Link, Waiter},
    llc::{LinkId, Phase, MAX_RMBS},
    sys::{self, WorkItem},
};
use core::mem::take;
use kernel::{
    sync::Arc,
    time::{delay::fsleep, Delta},
};

/// How long the last DELETE LINK may take to be acknowledged.
const DELETE_LINK_MS: u32 = 200;

impl Group {
    /// Has the work item terminate the group. This can be called from any context.
    pub fn schedule_termination(self: &Arc<Self>, reason: Reason) {
        self.state.lock().resources.down.get_or_insert(reason);
        self.queue();
    }

    /// Ends the group and its connections, and tells the peer if a link still works. This sleeps.
    pub fn terminate(self: &Arc<Self>) {
        sys::might_sleep();
        let setup = self.setup.lock();
        if self.status(None) == Status::Down(Reason::LINK_LOST) {
            for id in LinkId::ALL {
                self.report_link_down(id);
            }
        }
        if self.close_llc() {
            self.wait_for_idle_links();
        }
        for id in LinkId::ALL {
            self.link(id).close(&GroupLink::new(self, id));
        }
        self.cancel_timer();
        // The RMBs are freed last, when their connections have let go of them.
        let (_pool, _tokens, reason) = {
            let resources = &mut self.state.lock().resources;
            resources.wake_waiters();
            let slots = resources.pool.iter_mut();
            let rkey_waiters = slots.filter_map(|slot| slot.waiter.take());
            rkey_waiters.for_each(Waiter::wake);
            (
                take(&mut resources.pool),
                take(&mut resources.tokens),
                resources.down,
            )
        };
        drop(setup);

        self.end_connections(reason);
        self.host.remove_group(self);
    }

    /// Stops the LLC flows and marks the group as down. Returns whether the first link had been
    /// confirmed, in which case a DELETE LINK may be on its way.
    fn close_llc(self: &Arc<Self>) -> bool {
        let mut state = self.state.lock();
        let control = state.control.as_ref();
        let was_confirmed = control.is_some_and(|it| it.phase() != Phase::Confirming);
        self.drive_llc(&mut state, |control, driver, _| control.close(driver));
        state.resources.down.get_or_insert(Reason::LINK_LOST);
        was_confirmed
    }

    fn wait_for_idle_links(&self) {
        let deadline = sys::now().after(DELETE_LINK_MS);
        while !self.links.iter().all(Link::is_idle) && sys::now() < deadline {
            fsleep(Delta::from_millis(1));
        }
    }

    fn end_connections(&self, mut unlogged: Option<Reason>) {
        for owner in (0..MAX_RMBS).filter_map(|index| self.owners.take(index)) {
            if let Some(reason) = unlogged.take() {
                self.host.log_failure(reason);
            }
            owner.group_ended();
        }
    }
}
