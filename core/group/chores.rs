// SPDX-License-Identifier: GPL-2.0

//! A group's job: the work that sleeps, and the work that comes with time.

use super::{traffic::Lane, Group, Status};
use crate::{
    core::{ports, Registry},
    ib::Port,
    llc::{self, Chore, LinkEnd, LinkId, Loss, PerLink},
    sys::{
        self,
        errno::{ENETUNREACH, ENOLINK},
        Job, Pages, Worker,
    },
    wire::{Gid, Instant, Role, Version},
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta},
};

/// How long a link stays open for messages that the peer's DELETE LINK may have overtaken.
const LAST_MESSAGES_MS: i64 = 200;

impl Worker for Group {
    fn job(&self) -> &Job<Self> {
        &self.job
    }

    fn run(this: &Arc<Self>) {
        if core::mem::take(&mut this.state.lock().ports_changed) {
            this.review_ports();
        }
        if this.state.lock().next_tick <= sys::now() {
            this.tick(sys::now());
        }
        this.sweep_if_due();
        // A chore's outcome queues the job again if another is due.
        let (lives, chore) = {
            let state = this.state.lock();
            let lives = state.assets.down.is_none()
                && !(state.is_disowned && state.seats == 0)
                && !this.has_idled(state.seats, state.last_used);
            if lives {
                this.run_at(
                    state
                        .next_sweep
                        .unwrap_or(state.next_tick)
                        .min(state.next_tick),
                );
            }
            (
                lives,
                state.control.as_ref().and_then(|control| control.chore()),
            )
        };
        match chore {
            _ if !lives => this.shut_down(),
            Some(chore) => this.carry_out(chore),
            None => {}
        }
    }
}

impl Group {
    fn has_idled(&self, seats: u32, last_used: Instant) -> bool {
        // The client waits longer, so that it's the server that ends an idle group.
        let idle_ms = match self.key.role {
            Role::Server => 600_000,
            Role::Client => 610_000,
        };
        seats == 0 && last_used.after(idle_ms) <= sys::now()
    }

    fn review_ports(self: &Arc<Self>) {
        for id in LinkId::ALL {
            if self
                .link(id)
                .port()
                .is_some_and(|port| port.interface().is_none())
            {
                self.lose_link(id, Loss::Port);
            }
        }
        let mut state = self.state.lock();
        if state.status() == Status::Up {
            self.steer(&mut state, |control, hands, _| control.ports_changed(hands));
        }
    }

    fn tick(self: &Arc<Self>, now: Instant) {
        let pulses = PerLink(LinkId::ALL.map(|id| self.link(id).pulse()));
        let mut state = self.state.lock();
        (state.next_tick, state.next_sweep) = (now.after(llc::TICK_MS), Some(now));
        self.steer(&mut state, |control, hands, _| control.tick(pulses, hands));
    }

    fn carry_out(self: &Arc<Self>, chore: Chore) {
        match chore {
            Chore::Close(link) => {
                self.close_link(link);
                self.steer(&mut self.state.lock(), |control, hands, _| {
                    control.closed(link, hands)
                });
            }
            Chore::Reroute => {
                self.steer(&mut self.state.lock(), |control, _, _| control.rerouting());
                let connections = (0..llc::MAX_RMBS).filter_map(|index| self.tenant(index));
                connections.for_each(|connection| connection.reroute());
            }
            Chore::Open {
                link,
                beside,
                must_differ,
                preferred,
            } => {
                let port = self.port_beside(beside, preferred);
                let port = port.or_else(|| self.link(beside).port().filter(|_| !must_differ));
                let end = port.and_then(|port| self.add_link(link, port).ok());
                self.steer(&mut self.state.lock(), |control, hands, scratch| {
                    control.opened(end, scratch, hands);
                });
            }
            Chore::Connect { link, theirs } => {
                let works = self.join_link(link, &theirs).is_ok();
                self.steer(&mut self.state.lock(), |control, hands, scratch| {
                    control.connected(works, scratch, hands);
                });
            }
            Chore::Scout { beside } => {
                let port = self.port_beside(beside, None).map(|port| port.name());
                self.steer(&mut self.state.lock(), |control, hands, _| {
                    control.scouted(port, hands)
                });
            }
        }
    }

    fn port_beside(&self, link: LinkId, preferred: Option<Gid>) -> Option<Port> {
        let (registry, port) = (Registry::get()?, self.link(link).port()?);
        ports::beside(&registry, &port, self.key.version, preferred)
    }

    fn close_link(self: &Arc<Self>, id: LinkId) {
        let may_be_needed = {
            let state = self.state.lock();
            let control = state.control.as_ref();
            control.is_some_and(|it| it.may_bring_more(id)) && state.assets.tenants.load(id) != 0
        };
        if may_be_needed {
            fsleep(Delta::from_millis(LAST_MESSAGES_MS));
        }
        let _setup = self.setup.lock();
        self.note_link_down(id);
        self.link(id).close(&Lane::new(self, id));
        for index in 0..llc::MAX_RMBS {
            let region = self
                .state
                .lock()
                .assets
                .pool
                .at(index)
                .map(|it| it.rmb.regions[id].take());
            drop(region);
        }
    }

    /// After a failure, `Chore::Close` frees what was made.
    fn add_link(self: &Arc<Self>, id: LinkId, port: Port) -> Result<LinkEnd> {
        let _setup = self.setup.lock();
        if self.state.lock().assets.down.is_some() {
            return Err(ENOLINK);
        }
        if self.key.version == Version::V2 {
            let spare = Pages::zeroed(llc::MAX_SIZE as u32)?;
            self.state.lock().assets.spare = Some(spare);
        }
        let end = self.open_link(id, port)?;
        for index in 0..llc::MAX_RMBS {
            let pages = self
                .state
                .lock()
                .assets
                .pool
                .at(index)
                .map(|it| it.rmb.pages.clone());
            let Some(pages) = pages else { continue };
            let region = self.region(id, &pages)?.ok_or(ENOLINK)?;
            let state = &mut *self.state.lock();
            if let (Some(control), Some(slot)) = (&mut state.control, state.assets.pool.at(index)) {
                control.set_key(index, id, region.rkey);
                slot.rmb.regions[id] = Some(region.clone());
            }
        }
        Ok(end)
    }

    fn join_link(&self, id: LinkId, theirs: &LinkEnd) -> Result {
        let (port, peer) = (self.link(id).port().ok_or(ENOLINK)?, &theirs.port.gid);
        if !port.can_reach(peer) {
            return Err(ENETUNREACH);
        }
        let is_direct = self
            .state
            .lock()
            .control
            .as_ref()
            .is_some_and(|it| it.charter().direct);
        let gateway = if is_direct { None } else { port.gateway(peer)? };
        let _setup = self.setup.lock();
        self.connect_link(id, theirs, gateway)
    }
}
