// SPDX-License-Identifier: GPL-2.0

//! An SMC-R link group: the links to one peer, and the connections and RMBs that use them
//! (RFC 7609, section 2.2).
//!
//! `llc::Control` makes the group's decisions, and the files here own its resources:
//!
//! - `llc_driver` gives `Control` its input, and carries out the requests that need no sleep.
//! - `work` is the group's work item, which runs the timers and carries out the other requests.
//! - `dispatch` passes each link's completions to a connection or to `Control`.
//! - `contact` has what a CLC handshake does with the group.
//! - `reachability` checks that RoCE packets still get through.
//! - `reclaim` frees unused RMBs, and `terminate` ends the group.
//! - `info` describes the group to an administrator.

mod contact;
mod dispatch;
mod info;
mod llc_driver;
mod reachability;
mod reclaim;
mod terminate;
mod work;

pub use info::{GroupInfo, LinkInfo};
pub use reachability::AcceptTiming;

use self::{dispatch::GroupLink, reachability::Reachability};
use super::{
    link::{Link, QueueConfig},
    owners::Owners,
    rmb_pool::RmbPool,
    spread::Load,
    tokens::TokenTable,
    GroupSettings, Host, Path, Port, Waiter,
};
use crate::{
    clc::{GroupParams, Options, Reason},
    llc::{self, LinkAttrs, LinkEnd, LinkId, LocalRmbRow, PeerRmbRow, Phase, RkeyState},
    sys::{self, errno::ENOLINK, ib::Region, new_bh_lock, BhLock, Pages, Work, WorkItem},
    wire::{Gid, Instant, Mac, PeerId, Role, Version},
};
use core::net::Ipv6Addr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};

type Control = llc::Control<KVVec<LocalRmbRow>, KVVec<PeerRmbRow>>;

/// Connections with equal keys may share a group that has a link to the peer's port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct GroupKey {
    pub role: Role,
    pub version: Version,
    /// The network namespace's cookie.
    pub namespace: u64,
    pub vlan: u16,
    pub path: Path,
    pub peer_id: PeerId,
    /// The TCP peer's address. Without it, any host could claim another's peer ID and GID, and end
    /// that one's links with a bad rkey.
    pub peer_address: Ipv6Addr,
    /// The extensions that a server would agree to, so that a change of them starts a new group.
    /// A client has none here.
    pub options: Options,
}

/// What a first contact creates a group from.
#[derive(Clone, Copy)]
pub struct NewGroup<'a> {
    pub key: GroupKey,
    /// The GID of the peer's port.
    pub peer: Gid,
    /// The peer ID by which the peer knows us.
    pub own_peer_id: PeerId,
    pub params: &'a GroupParams,
    pub settings: GroupSettings,
}

/// Whether a group can carry connections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// The first link has yet to be confirmed by CONFIRM LINK.
    Confirming,
    Up,
    Down(Reason),
}

/// The part of a group's state that `Control`'s requests act on.
pub(super) struct Resources {
    pub(super) pool: RmbPool,
    pub(super) tokens: TokenTable,
    /// Why the group has ended or is about to.
    down: Option<Reason>,
    /// The handshakes that wait for the first link or for a reachability check.
    waiters: KVec<Arc<dyn Waiter>>,
}

impl Resources {
    fn new() -> Result<Self> {
        Ok(Self {
            pool: RmbPool::new()?,
            tokens: TokenTable::new()?,
            down: None,
            waiters: KVec::new(),
        })
    }

    fn add_waiter(&mut self, waiter: &Arc<dyn Waiter>) {
        if !self.waiters.iter().any(|it| Arc::ptr_eq(it, waiter)) {
            // A waiter that is left out checks again at its deadline.
            let _ = self.waiters.push(waiter.clone(), GFP_ATOMIC | __GFP_NOWARN);
        }
    }

    fn wake_waiters(&mut self) {
        self.waiters.drain_all().for_each(Waiter::wake);
    }
}

/// What a group's spinlock protects.
pub(super) struct State {
    /// This is `None` until the first link has been opened.
    pub(super) control: Option<KBox<Control>>,
    pub(super) resources: Resources,
    /// A buffer for the longest LLC message. It is empty in version 1, which has no long ones.
    scratch: KVVec<u8>,
    /// The parameters of the first contact. They have the peer's host name once that is over.
    pub(super) params: GroupParams,
    /// How many members and quarantined RMBs count against the group's capacity.
    pub(super) members: u32,
    /// When a member last left.
    pub(super) last_used: Instant,
    next_tick: Instant,
    /// The links' completions in the last tick.
    completions: u32,
    /// When to look for RMBs to free, if that is before the next tick.
    next_reclaim: Option<Instant>,
    ports_changed: bool,
    policies_changed: bool,
    reachability: Reachability,
    /// The peer is said to have lost the group. A server adds no more connections to it, and it
    /// ends with its last one.
    is_out_of_sync: bool,
}

impl State {
    fn new(version: Version, params: &GroupParams) -> Result<Self> {
        let scratch_len = match version {
            Version::V1 => 0,
            Version::V2 => llc::MAX_SIZE,
        };
        Ok(Self {
            control: None,
            resources: Resources::new()?,
            scratch: table(scratch_len)?,
            params: *params,
            members: 0,
            last_used: sys::now(),
            next_tick: sys::now().after(llc::TICK_MS),
            completions: 0,
            next_reclaim: None,
            ports_changed: false,
            policies_changed: false,
            reachability: Reachability::Confirmed(sys::now()),
            is_out_of_sync: false,
        })
    }

    fn status(&self) -> Status {
        let phase = self.control.as_ref().map(|control| control.phase());
        match (self.resources.down, phase) {
            (Some(reason), _) => Status::Down(reason),
            (None, Some(Phase::Up)) => Status::Up,
            (None, _) => Status::Confirming,
        }
    }

    /// Returns the `named` link, or else the least loaded one, with the rkey that our RMB at
    /// `index` has there. While the peer must not be given the rkey yet, this returns `None` and
    /// arranges for `waiter` to be woken.
    pub(super) fn rkey(
        &mut self,
        index: usize,
        named: Option<LinkId>,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Option<(LinkId, &LinkAttrs, u32)>, Reason> {
        let Resources {
            pool, tokens, down, ..
        } = &mut self.resources;
        let control = self.control.as_ref().filter(|_| down.is_none());
        let (control, slot) = control.zip(pool.at(index)).ok_or(Reason::NO_ACTIVE_LINK)?;
        match control.rkey_state(index) {
            RkeyState::Usable => {}
            RkeyState::Pending => {
                slot.waiter = Some(waiter.clone());
                return Ok(None);
            }
            RkeyState::Unusable | RkeyState::Gone => return Err(Reason::REGISTRATION),
        }
        let link = named
            .or_else(|| control.least_loaded(|link| tokens.load(link)))
            .filter(|&link| control.is_live(link))
            .ok_or(Reason::UNKNOWN_LINK)?;
        let rkey = control.key(index, link).ok_or(Reason::UNKNOWN_LINK)?;
        Ok(Some((link, control.attrs(link), rkey)))
    }
}

/// A link group. Its open links hold references to it, so it lives until `terminate` has run.
#[pin_data]
pub struct Group {
    pub key: GroupKey,
    /// The most members that it takes.
    pub(super) capacity: u32,
    /// The low byte is zero, because a link's user ID is this plus the link's number.
    id: u32,
    /// The GID of the peer's port in the first contact.
    pub first_peer: Gid,
    /// The peer ID by which the peer knows us.
    pub own_peer_id: PeerId,
    /// This tells the groups with one peer apart, and so gives them different completion vectors.
    pub(super) ordinal: u32,
    pub(super) settings: GroupSettings,
    pub(super) owners: Owners,
    host: &'static dyn Host,
    /// Some RMB needs a DMA sync before the CPU can see the peer's writes.
    pub(super) needs_sync: Atomic<bool>,
    #[pin]
    links: [Link; 3],
    #[pin]
    pub(super) state: BhLock<State>,
    /// Serialises opening links, closing them and creating RMBs, since each RMB needs an rkey on
    /// every link.
    #[pin]
    pub(super) setup: Mutex<()>,
    #[pin]
    work: Work<Self>,
}

/// Allocates `len` default values.
fn table<T: Clone + Default>(len: usize) -> Result<KVVec<T>> {
    Ok(KVVec::from_elem(T::default(), len, GFP_KERNEL)?)
}

impl Group {
    /// Creates a group that has no link yet.
    pub(super) fn new(
        new: &NewGroup<'_>,
        ordinal: u32,
        host: &'static dyn Host,
    ) -> Result<Arc<Self>> {
        let (key, params) = (new.key, new.params);
        let capacity = match key.role {
            Role::Server => params.max_connections.into(),
            // A client's sockets may outlast the server's, which has then accepted others.
            Role::Client => llc::MAX_RMBS as u32,
        };
        let state = State::new(key.version, params)?;
        let owners = Owners::new()?;
        let group = pin_init!(Self {
            key,
            capacity,
            id: u32::from_ne_bytes(sys::random()) << 8,
            first_peer: new.peer,
            own_peer_id: new.own_peer_id,
            ordinal,
            settings: new.settings,
            owners,
            host,
            needs_sync: Atomic::new(false),
            links <- pin_init::pin_init_array_from_fn(|_| Link::new()),
            state <- new_bh_lock!(state),
            setup <- new_mutex!(()),
            work <- Work::new(),
        });
        Arc::pin_init(group, GFP_KERNEL)
    }

    /// Returns one of the group's links, which need not be open.
    #[inline]
    pub(super) fn link(&self, id: LinkId) -> &Link {
        let [a, b, c] = &self.links;
        llc::PerLink([a, b, c])[id]
    }

    /// Returns the extensions that were agreed at first contact.
    pub fn options(&self) -> Options {
        self.state.lock().params.options
    }

    /// Returns what the group carries, unless it takes no more connections.
    pub(super) fn load(&self) -> Option<Load> {
        let state = self.state.lock();
        let (status, connections) = (state.status(), state.resources.tokens.count());
        let has_room = state.members < self.capacity
            && connections < state.params.max_connections.into()
            && !state.is_out_of_sync;
        (has_room && !matches!(status, Status::Down(_))).then_some(Load {
            connections,
            completions: state.completions,
            is_up: status == Status::Up,
        })
    }

    /// Creates the queue pair of a link. The caller holds `setup`.
    fn open_link(self: &Arc<Self>, id: LinkId, port: Port) -> Result<LinkEnd> {
        // The peer's address keeps the first groups of all peers from sharing a vector.
        let first_vector = self.key.peer_address.segments().into_iter().map(u32::from);
        let config = QueueConfig {
            options: self.options(),
            vector: first_vector.fold(self.ordinal, u32::wrapping_add),
            send_depth: self.settings.max_send_requests,
            receive_depth: self.settings.max_receive_requests,
        };
        let group_link = Arc::new(GroupLink::new(self, id), GFP_KERNEL)?;
        sys::memory::shared(|| {
            self.link(id)
                .open(port, self.key.version, config, group_link)
        })
    }

    /// Connects a link's queue pair to the peer's. The caller holds `setup`.
    fn connect_link(&self, id: LinkId, theirs: &LinkEnd, gateway: Option<Mac>) -> Result {
        let ours = {
            let state = self.state.lock();
            state.control.as_ref().ok_or(ENOLINK)?.attrs(id).ours
        };
        self.link(id)
            .connect(&ours, theirs, gateway, self.key.path.traffic_class)
    }

    /// Creates a memory region for `pages` on a link, or returns `None` if the link isn't open. The
    /// caller holds `setup`.
    pub(super) fn create_region(&self, id: LinkId, pages: &Pages) -> Result<Option<Arc<Region>>> {
        let region = self.link(id).create_region(pages)?;
        if region.as_ref().is_some_and(|region| region.needs_sync) {
            self.needs_sync.store(true, Relaxed);
        }
        Ok(region)
    }

    /// Has the work item check the links' ports, after one has come, gone or changed. This can be
    /// called from any context.
    pub(super) fn check_ports(self: &Arc<Self>) {
        self.state.lock().ports_changed = true;
        self.queue();
    }

    /// Has the work item tell each connection that an IPsec policy has changed. This can be called
    /// from any context.
    pub(super) fn check_policies(self: &Arc<Self>) {
        self.state.lock().policies_changed = true;
        self.queue();
    }
}
