// SPDX-License-Identifier: GPL-2.0

//! A link group's work item. It runs the timers, and does what `llc::Control` has deferred because
//! it sleeps.

use super::{dispatch::GroupLink, Group, State, Status};
use crate::{
    ib::{link::Link, Owner, Port},
    llc::{self, DeferredWork, LinkDownReason, LinkEnd, LinkId, PerLink},
    sys::{
        self,
        errno::{ENETUNREACH, ENOLINK},
        Work, WorkItem,
    },
    wire::{Gid, Instant, Role},
};
use core::mem::take;
use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta},
};

/// How long a link stays open for messages that the peer's DELETE LINK may have overtaken.
const LAST_MESSAGES_MS: i64 = 200;
/// How long a new link waits for the acknowledgement of the last ADD LINK. That allows for two losses.
const LONG_MESSAGE_MS: u32 = 500;
/// How long a server keeps a group that has no connections.
const SERVER_IDLE_MS: u32 = 600_000;
/// The client waits longer, so that it is the server that ends an idle group.
const CLIENT_IDLE_MS: u32 = 610_000;

impl WorkItem for Group {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(this: &Arc<Self>) {
        if take(&mut this.state.lock().ports_changed) {
            this.review_ports();
        }
        if take(&mut this.state.lock().policies_changed) {
            this.for_each_owner(Owner::policies_changed);
        }
        let next_check = this.advance_reachability_check();
        if this.state.lock().next_tick <= sys::now() {
            this.tick(sys::now());
        }
        this.reclaim_if_due();

        let state = this.state.lock();
        if this.must_end(&state) {
            drop(state);
            return this.terminate();
        }
        let earlier = [state.next_reclaim, next_check].into_iter().flatten();
        this.queue_at(earlier.fold(state.next_tick, Instant::min));
        let deferred = state.control.as_ref().and_then(|it| it.deferred_work());
        drop(state);
        // Reporting the outcome queues the work item again if more is due.
        if let Some(deferred) = deferred {
            this.run_deferred(deferred);
        }
    }
}

impl Group {
    fn must_end(&self, state: &State) -> bool {
        let idle_ms = match self.key.role {
            Role::Server => SERVER_IDLE_MS,
            Role::Client => CLIENT_IDLE_MS,
        };
        let has_timed_out = || state.last_used.after(idle_ms) <= sys::now();
        state.resources.down.is_some()
            || (state.members == 0 && (state.is_out_of_sync || has_timed_out()))
    }

    /// Calls `notify` for each connection, with the group's state unlocked.
    fn for_each_owner(&self, notify: impl Fn(Arc<dyn Owner>)) {
        for index in 0..llc::MAX_RMBS {
            if let Some(owner) = self.owners.at(index) {
                notify(owner);
            }
        }
    }

    /// Fails the links whose ports have gone, and lets `Control` try to add a link.
    fn review_ports(self: &Arc<Self>) {
        for id in LinkId::ALL {
            if self.link(id).has_lost_port() {
                self.link_down(id, LinkDownReason::Port);
            }
        }
        let mut state = self.state.lock();
        if state.status() == Status::Up {
            self.drive_llc(&mut state, |control, driver, _| {
                control.ports_changed(driver)
            });
        }
    }

    fn tick(self: &Arc<Self>, now: Instant) {
        let activity = PerLink(LinkId::ALL.map(|id| self.link(id).take_activity()));
        let completions = self.links.iter().map(Link::take_completions);
        let completions = completions.fold(0, u32::saturating_add);
        self.links.iter().for_each(Link::unmap_unused);
        let mut state = self.state.lock();
        state.completions = completions;
        state.next_tick = now.after(llc::TICK_MS);
        state.next_reclaim = Some(now);
        self.drive_llc(&mut state, |control, driver, _| {
            control.tick(activity, driver)
        });
    }

    /// Does one piece of deferred work, and reports its outcome to `Control`.
    fn run_deferred(self: &Arc<Self>, deferred: DeferredWork) {
        match deferred {
            DeferredWork::Close(link) => {
                self.close_link(link);
                self.drive_llc(&mut self.state.lock(), |control, driver, _| {
                    control.closed(link, driver)
                });
            }
            DeferredWork::Reroute => {
                self.drive_llc(&mut self.state.lock(), |control, _, _| {
                    control.begin_reroute()
                });
                self.for_each_owner(Owner::fail_over);
            }
            DeferredWork::Open {
                link,
                beside,
                must_differ,
                preferred,
            } => {
                let port = self.alternate_port(beside, preferred);
                let port = port.or_else(|| self.link(beside).port().filter(|_| !must_differ));
                let port = port.filter(|_| self.await_long_messages());
                let end = port.and_then(|port| self.open_added_link(link, port).ok());
                self.drive_llc(&mut self.state.lock(), |control, driver, scratch| {
                    control.opened(end, scratch, driver);
                });
            }
            DeferredWork::Connect { link, theirs } => {
                let works =
                    self.await_long_messages() && self.connect_added_link(link, &theirs).is_ok();
                self.drive_llc(&mut self.state.lock(), |control, driver, scratch| {
                    control.connected(works, scratch, driver);
                });
            }
            DeferredWork::FindAlternatePort { beside } => {
                let port = self.alternate_port(beside, None).map(|port| port.name());
                self.drive_llc(&mut self.state.lock(), |control, driver, _| {
                    control.alternate_port_found(port, driver)
                });
            }
        }
    }

    /// Waits until each link can take an ADD LINK, and returns whether they can. The peer's answer
    /// to the last one may come before its acknowledgement, and only this work item sends one.
    fn await_long_messages(&self) -> bool {
        let until = sys::now().after(LONG_MESSAGE_MS);
        while self.links.iter().any(Link::has_long_message) {
            if until <= sys::now() {
                return false;
            }
            fsleep(Delta::from_millis(1));
        }
        true
    }

    /// Finds another port on the network of `link`.
    fn alternate_port(&self, link: LinkId, preferred: Option<Gid>) -> Option<Port> {
        let port = self.link(link).port()?;
        self.host.alternate_port(&self.key, &port, preferred)
    }

    /// Closes a link's queue pair, and frees each RMB's memory region on it.
    fn close_link(self: &Arc<Self>, id: LinkId) {
        if self.expects_last_messages(id) {
            fsleep(Delta::from_millis(LAST_MESSAGES_MS));
        }
        let _setup = self.setup.lock();
        self.report_link_down(id);
        self.link(id).close(&GroupLink::new(self, id));
        for index in 0..llc::MAX_RMBS {
            let mut state = self.state.lock();
            let slot = state.resources.pool.at(index);
            let region = slot.and_then(|slot| slot.rmb.regions.replace(id, None));
            // Dropping a region sleeps.
            drop(state);
            drop(region);
        }
    }

    fn expects_last_messages(&self, id: LinkId) -> bool {
        let state = self.state.lock();
        let control = state.control.as_ref();
        control.is_some_and(|it| it.may_deliver_more(id)) && state.resources.tokens.load(id) != 0
    }

    /// Prepares our end of a link for ADD LINK: a queue pair, and an rkey for each RMB. After a
    /// failure, `DeferredWork::Close` frees what was created.
    fn open_added_link(self: &Arc<Self>, id: LinkId, port: Port) -> Result<LinkEnd> {
        let _setup = self.setup.lock();
        if self.state.lock().resources.down.is_some() {
            return Err(ENOLINK);
        }
        let end = self.open_link(id, port)?;
        for index in 0..llc::MAX_RMBS {
            self.add_region(index, id)?;
        }
        Ok(end)
    }

    /// Gives the RMB at `index`, if there is one, a memory region on `link`. The caller holds
    /// `setup`.
    fn add_region(&self, index: usize, link: LinkId) -> Result {
        let pages = {
            let mut state = self.state.lock();
            match state.resources.pool.at(index) {
                Some(slot) => slot.rmb.pages.clone(),
                None => return Ok(()),
            }
        };
        let region = self.create_region(link, &pages)?.ok_or(ENOLINK)?;
        // The guard is declared after `region`, whose drop may sleep, and so is released first.
        let state = &mut *self.state.lock();
        if let (Some(control), Some(slot)) = (&mut state.control, state.resources.pool.at(index)) {
            control.set_rkey(index, link, region.rkey);
            slot.rmb.regions.replace(link, Some(region.clone()));
        }
        Ok(())
    }

    /// Connects an added link to the peer's end, if the group's path allows that.
    fn connect_added_link(&self, id: LinkId, theirs: &LinkEnd) -> Result {
        let port = self.link(id).port().ok_or(ENOLINK)?;
        let peer = &theirs.port.gid;
        if !port.can_reach(peer) || !self.key.path.allows_link(&port, peer, self.key.version) {
            return Err(ENETUNREACH);
        }
        let is_direct = {
            let state = self.state.lock();
            state.control.as_ref().is_some_and(|it| it.config().direct)
        };
        let gateway = if is_direct { None } else { port.gateway(peer)? };
        let _setup = self.setup.lock();
        self.connect_link(id, theirs, gateway)
    }
}
