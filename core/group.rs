// SPDX-License-Identifier: GPL-2.0

//! An SMC-R link group: the links to one peer, and the connections on them.
//!
//! `llc::Control` makes its decisions. `steering` carries out those that can be carried out at
//! once, `chores` those that sleep, and `traffic` passes on what the links report.

mod chores;
mod report;
mod steering;
mod sweeping;
mod traffic;

pub use report::{GroupInfo, LinkInfo};

use self::traffic::Lane;
use super::{log_end, rmb_pool::RmbPool, tenants::Tenants, Registry, Settings, Waiter};
use crate::{
    clc::{Options, Reason, Terms},
    ib::{Depths, Link, Port},
    llc::{self, Charter, LinkEnd, LinkFacts, LinkId, OwnRmb, PeerRmb, Phase, Standing},
    sys::{self, errno::ENOLINK, ib::Region, new_bh_lock, BhLock, Job, Pages, Worker},
    wire::{Gid, Instant, Mac, PeerId, Role, Version},
};
use core::{mem::take, net::Ipv6Addr};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
    time::{delay::fsleep, Delta},
};

/// How long a goodbye may take to be acknowledged.
const GOODBYE_MS: u32 = 200;

type Control = llc::Control<KVVec<OwnRmb>, KVVec<PeerRmb>>;

/// Connections with equal keys may share a group that has a link to the peer's port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct GroupKey {
    pub role: Role,
    pub version: Version,
    pub namespace: u64,
    pub vlan: u16,
    pub peer_id: PeerId,
    /// On a server: the TCP client's. Anyone can name another's ID and port, and a bad key would
    /// then end that one's links.
    pub client: Option<Ipv6Addr>,
    /// On a server: those that it would agree to, so that a change of them starts a new group.
    pub options: Options,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Confirming,
    Up,
    Down(Reason),
}

/// What the control flows act on.
pub struct Assets {
    pub pool: RmbPool,
    pub tenants: Tenants,
    down: Option<Reason>,
    waiters: KVec<Arc<dyn Waiter>>,
    /// For the one long message of the link that is being added.
    spare: Option<Pages>,
}

impl Assets {
    fn wake_waiters(&mut self) {
        self.waiters.drain_all().for_each(Waiter::wake);
        let slots = self.pool.iter_mut();
        slots
            .filter_map(|slot| slot.waiter.take())
            .for_each(Waiter::wake);
    }
}

pub struct State {
    pub control: Option<KBox<Control>>,
    pub assets: Assets,
    /// Takes the longest message.
    scratch: KVVec<u8>,
    /// The first contact's, with the peer's name once that is over.
    pub terms: Terms,
    pub seats: u32,
    pub last_used: Instant,
    next_tick: Instant,
    /// When to look for RMBs to free, if before the next tick.
    next_sweep: Option<Instant>,
    ports_changed: bool,
    /// It takes no more of the peer's clients, and ends with its last connection.
    is_disowned: bool,
}

impl State {
    pub fn status(&self) -> Status {
        match (
            self.assets.down,
            self.control.as_ref().map(|control| control.phase()),
        ) {
            (Some(reason), _) => Status::Down(reason),
            (None, Some(Phase::Up)) => Status::Up,
            (None, _) => Status::Confirming,
        }
    }

    /// The `named` link, or else the best, and the key there of our RMB at `index`. `None` until
    /// the peer may be told, which `waiter` will hear of.
    pub fn key(
        &mut self,
        index: usize,
        named: Option<LinkId>,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Option<(LinkId, &LinkFacts, u32)>, Reason> {
        let Assets {
            pool,
            tenants,
            down,
            ..
        } = &mut self.assets;
        let control = self.control.as_ref().filter(|_| down.is_none());
        let (control, slot) = control.zip(pool.at(index)).ok_or(Reason::NO_ACTIVE_LINK)?;
        match control.standing(index) {
            Standing::Usable => {}
            Standing::Pending => {
                slot.waiter = Some(waiter.clone());
                return Ok(None);
            }
            Standing::Unusable | Standing::Gone => return Err(Reason::REGISTRATION),
        }
        let link = named
            .or_else(|| control.least_loaded(|link| tenants.load(link)))
            .filter(|&link| control.is_live(link))
            .ok_or(Reason::UNKNOWN_LINK)?;
        let rkey = control.key(index, link).ok_or(Reason::UNKNOWN_LINK)?;
        Ok(Some((link, control.facts(link), rkey)))
    }
}

#[pin_data]
pub struct Group {
    pub key: GroupKey,
    pub capacity: u32,
    pub id: u32,
    /// The peer's port in the first contact.
    pub first_peer: Gid,
    pub settings: Settings,
    /// The CPU doesn't see a device's writes unasked.
    pub needs_sync: Atomic<bool>,
    #[pin]
    links: [Link; 3],
    #[pin]
    pub state: BhLock<State>,
    /// Orders opening and closing links, and making RMBs, each of which has a key on every link.
    #[pin]
    pub setup: Mutex<()>,
    #[pin]
    job: Job<Self>,
}

fn table<T: Clone + Default>(len: usize) -> Result<KVVec<T>> {
    Ok(KVVec::from_elem(T::default(), len, GFP_KERNEL)?)
}

impl Group {
    pub fn new(
        key: GroupKey,
        first_peer: Gid,
        terms: &Terms,
        settings: Settings,
    ) -> Result<Arc<Self>> {
        let capacity = match key.role {
            Role::Server => terms.max_connections.into(),
            // A client's sockets may outlast the server's, which has then seated others.
            Role::Client => llc::MAX_RMBS as u32,
        };
        let assets = Assets {
            pool: RmbPool::new()?,
            tenants: Tenants::new()?,
            down: None,
            waiters: KVec::new(),
            spare: None,
        };
        let state = State {
            control: None,
            assets,
            scratch: table(if key.version == Version::V2 {
                llc::MAX_SIZE
            } else {
                0
            })?,
            terms: *terms,
            seats: 0,
            last_used: sys::now(),
            next_tick: sys::now().after(llc::TICK_MS),
            next_sweep: None,
            ports_changed: false,
            is_disowned: false,
        };
        let group = pin_init!(Self {
            key,
            capacity,
            // A link's name has its number in the low byte.
            id: u32::from_ne_bytes(sys::random()) << 8,
            first_peer,
            settings,
            needs_sync: Atomic::new(false),
            links <- pin_init::pin_init_array_from_fn(|_| Link::new()),
            state <- new_bh_lock!(state),
            setup <- new_mutex!(()),
            job <- Job::new(),
        });
        Arc::pin_init(group, GFP_KERNEL)
    }

    #[inline]
    pub fn link(&self, id: LinkId) -> &Link {
        let [a, b, c] = &self.links;
        llc::PerLink([a, b, c])[id]
    }

    fn charter(&self, terms: &Terms) -> Charter {
        let negotiates = terms.release >= 1;
        Charter {
            role: self.key.role,
            version: self.key.version,
            max_links: terms.max_links,
            max_connections: if negotiates { terms.max_connections } else { 0 },
            direct: terms.direct,
            key_notices: terms.options.has(Options::KEY_NOTICES),
            other_port: terms.other_port,
            test_link_ms: self.settings.test_link_ms,
            id: self.id,
        }
    }

    /// Needs `setup`.
    fn open_link(self: &Arc<Self>, id: LinkId, port: Port) -> Result<LinkEnd> {
        let depths = Depths {
            bundles: self.state.lock().terms.options.has(Options::BUNDLES),
            send: self.settings.max_send_requests,
            receive: self.settings.max_receive_requests,
        };
        let lane = Arc::new(Lane::new(self, id), GFP_KERNEL)?;
        sys::memory::shared(|| self.link(id).open(port, self.key.version, depths, lane))
    }

    /// Prepares `pages` for the peer's writes on a link, if that is open. Needs `setup`.
    pub fn region(&self, id: LinkId, pages: &Pages) -> Result<Option<Arc<Region>>> {
        let region = self.link(id).region(pages)?;
        if region.as_ref().is_some_and(|region| region.needs_sync) {
            self.needs_sync.store(true, Relaxed);
        }
        Ok(region)
    }

    /// Makes the first link's queue pair, at first contact. Sleeps.
    pub fn open(self: &Arc<Self>, port: Port) -> Result<(), Reason> {
        let _setup = self.setup.lock();
        let (status, terms) = {
            let state = self.state.lock();
            (state.status(), state.terms)
        };
        if status != Status::Confirming {
            return Err(Reason::NO_ACTIVE_LINK);
        }
        let ours = self
            .open_link(LinkId::A, port)
            .map_err(|_| Reason::LINK_NOT_READY)?;
        let make = || {
            let (own, peer) = (table(llc::MAX_RMBS)?, table(llc::MAX_RMBS)?);
            let control = Control::new(self.charter(&terms), ours, own, peer);
            Ok::<_, Error>(KBox::new(control, GFP_KERNEL)?)
        };
        let control = make().map_err(|_| Reason::MEMORY)?;
        self.state.lock().control = Some(control);
        // Its port may have gone while nobody knew of the link.
        self.check_ports();
        Ok(())
    }

    /// Joins the first link to the peer's end, and has it confirmed. `terms` are the agreed ones.
    /// Sleeps.
    pub fn connect(
        self: &Arc<Self>,
        theirs: LinkEnd,
        gateway: Option<Mac>,
        terms: &Terms,
    ) -> Result<(), Reason> {
        let _setup = self.setup.lock();
        self.connect_link(LinkId::A, &theirs, gateway)
            .map_err(|_| Reason::LINK_NOT_READY)?;
        let mut state = self.state.lock();
        state.terms = *terms;
        self.steer(&mut state, |control, hands, _| {
            control.start(self.charter(terms), theirs, hands)
        });
        Ok(())
    }

    /// Needs `setup`.
    fn connect_link(&self, id: LinkId, theirs: &LinkEnd, gateway: Option<Mac>) -> Result {
        let ours = self
            .state
            .lock()
            .control
            .as_ref()
            .ok_or(ENOLINK)?
            .facts(id)
            .ours;
        self.link(id).connect(&ours, theirs, gateway)
    }

    /// While the first link is being confirmed, `waiter` is noted to hear how that ends.
    pub fn status(&self, waiter: Option<&Arc<dyn Waiter>>) -> Status {
        let mut state = self.state.lock();
        let (status, waiters) = (state.status(), &mut state.assets.waiters);
        let is_new = |waiter: &&Arc<dyn Waiter>| !waiters.iter().any(|it| Arc::ptr_eq(it, waiter));
        if let Some(waiter) = waiter
            .filter(|_| status == Status::Confirming)
            .filter(is_new)
        {
            // A waiter that is left out looks again at its deadline.
            let _ = waiters.push(waiter.clone(), GFP_ATOMIC | __GFP_NOWARN);
        }
        status
    }

    /// Whether a connection from the peer's port with `gid` belongs here.
    pub fn serves(&self, gid: &Gid) -> bool {
        let has_link = || self.find_link(|facts| facts.theirs.port.gid == *gid);
        let is_disowned = self.state.lock().is_disowned;
        !is_disowned && (self.first_peer == *gid || has_link().is_some())
    }

    /// A handshake says that the peer has lost the group. Anyone who knows the peer's name can say
    /// that over TCP, so the connections end only if the links don't answer.
    pub fn disown(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if !core::mem::replace(&mut state.is_disowned, true) {
            self.steer(&mut state, |control, hands, _| control.test_links(hands));
        }
    }

    /// The link that a CLC message names. It may have been lost since.
    pub fn named_link(&self, theirs: &LinkEnd) -> Option<LinkId> {
        let name = |end: &LinkEnd| (end.port.gid, end.queue_pair);
        self.find_link(|facts| name(&facts.theirs) == name(theirs))
    }

    fn find_link(&self, wanted: impl Fn(&LinkFacts) -> bool) -> Option<LinkId> {
        let state = self.state.lock();
        let control = state.control.as_ref()?;
        let found = LinkId::ALL
            .into_iter()
            .filter(|&id| wanted(control.facts(id)));
        found.max_by_key(|&id| control.is_live(id))
    }

    /// A port has come, gone or changed. Any context.
    pub fn check_ports(self: &Arc<Self>) {
        self.state.lock().ports_changed = true;
        self.run_soon();
    }

    /// Gives the group up, from any context.
    pub fn break_down(self: &Arc<Self>, reason: Reason) {
        self.state.lock().assets.down.get_or_insert(reason);
        self.run_soon();
    }

    /// Ends the group and its connections, with a goodbye if a link still works. Sleeps.
    pub fn shut_down(self: &Arc<Self>) {
        let setup = self.setup.lock();
        if self.status(None) == Status::Down(Reason::LINK_LOST) {
            LinkId::ALL
                .into_iter()
                .for_each(|id| self.note_link_down(id));
        }
        let says_goodbye = {
            let mut state = self.state.lock();
            let was_up = state
                .control
                .as_ref()
                .is_some_and(|it| it.phase() != Phase::Confirming);
            self.steer(&mut state, |control, hands, _| control.close(hands));
            state.assets.down.get_or_insert(Reason::LINK_LOST);
            was_up
        };
        let deadline = sys::now().after(GOODBYE_MS);
        while says_goodbye && !self.links.iter().all(Link::is_idle) && sys::now() < deadline {
            fsleep(Delta::from_millis(1));
        }
        for id in LinkId::ALL {
            self.link(id).close(&Lane::new(self, id));
        }
        self.cancel_deadline();
        let (_pool, tenants, reason) = {
            let assets = &mut self.state.lock().assets;
            assets.wake_waiters();
            (
                take(&mut assets.pool),
                take(&mut assets.tenants),
                assets.down,
            )
        };
        drop(setup);

        if let Some(reason) = reason.filter(|_| tenants.connections().next().is_some()) {
            log_end("a link group", reason);
        }
        tenants
            .connections()
            .for_each(|connection| connection.lose_transport());
        if let Some(registry) = Registry::get() {
            registry.rdma.remove_group(self);
        }
    }
}
