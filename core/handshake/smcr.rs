// SPDX-License-Identifier: GPL-2.0

//! The SMC-R part of the handshake: choosing a port and a link group, and exchanging rtokens.
//!
//! The steps have large stack frames. They are not inlined, so that those don't add up.

use super::{
    endpoint::{wanted_size, Endpoint, Route},
    host::Host,
};
use crate::{
    cdc::Sizes,
    clc::{
        self, AcceptConfirm, Buffer, BufferSize, GroupParams, Options, Proposal, RdmaBuffer, Reason,
    },
    core::{
        host::ports,
        stats,
        transport::{
            smcr::{self, RingSizing},
            Tx,
        },
        Mode, Registry,
    },
    ib::{
        AcceptTiming, Channel, Group, GroupKey, Member, NewGroup, Path, Peer, Placement, Port,
        Status, Waiter,
    },
    llc::{rkey::RMB_ADDRESS, LinkEnd, LinkId, Rtoken},
    sys::{self, net::Interface, Atomic},
    wire::{Gid, Instant, Mac, PeerId, Roce, Role, Version},
};
use kernel::sync::{atomic::Relaxed, Arc};

impl Host<'_> {
    fn has_rdma_device(&self) -> bool {
        self.registry.rdma.devices.iter().next().is_some()
    }

    /// Finds the RDMA port that sends where the connection's TCP segments go.
    pub fn port(&self, version: Version) -> Option<Port> {
        if !self.has_rdma_device() {
            return None;
        }
        let interface = self.interface()?;
        let address = self.sock.local_address();
        let find = |by_pnet_id| {
            ports::for_first_link(self.registry, interface, address, version, by_pnet_id)
        };
        // The path costs more to find than the port, so it is looked up second.
        let port = find(true)?;
        match self.path().ok()?.confined_to {
            Some(only) if only != port.source.interface => find(false),
            _ => Some(port),
        }
    }

    /// Finds our port for a link to the peer's port with the GID `peer`, in the first of the
    /// `encapsulations` that reaches it.
    #[inline(never)]
    fn port_towards(
        &self,
        peer: &Gid,
        version: Version,
        encapsulations: &[Roce],
    ) -> Result<Port, Reason> {
        let path = self.path()?;
        let port = self.port(version).filter(|port| port.can_reach(peer));
        let (port, interface) = port.zip(self.interface()).ok_or(Reason::NO_RDMA_DEVICE)?;
        let mut ports = encapsulations.iter().filter_map(|&it| port.with_roce(it));
        let port = ports
            .find(|port| port.can_reach(peer))
            .ok_or(Reason::ROCE_VERSION)?;
        path.check_next_hop(interface, &port, peer, version)?;
        Ok(port)
    }

    /// Returns why the connection may use no port, even though one has its address.
    pub fn why_no_port(&self) -> Option<Reason> {
        if !self.has_rdma_device() {
            return None;
        }
        let owner = Interface::with_address_of(self.sock)?;
        let address = self.sock.local_address();
        let is_barred =
            ports::exists_for(self.registry, &owner, address) && self.port(Version::V1).is_none();
        is_barred.then(|| self.path().err().unwrap_or(Reason::OTHER_PATH))
    }

    /// Returns our peer ID towards the TCP peer on `path`. It differs for each peer address and
    /// each path, so that even the C module starts a link group for each, as `GroupKey` needs.
    fn peer_id(&self, path: &Path) -> PeerId {
        self.nth_peer_id(path, 0)
    }

    /// Returns one of the peer IDs over which a client spreads its connections.
    fn nth_peer_id(&self, path: &Path, n: u32) -> PeerId {
        let relation = (self.sock.namespace(), self.sock.peer_address(), path, n);
        self.registry.peer_id_for(relation)
    }

    /// Returns the peer ID for a Proposal that offers SMC-R on `port`. This fails if first contacts
    /// with this server have just failed.
    pub fn proposal_peer_id(&self, port: &Port) -> Result<PeerId, Reason> {
        let path = self.path()?;
        let id = self.peer_id(&path);
        let (namespace, address) = (self.sock.namespace(), self.sock.peer_address());
        let queue_pairs = port.queue_pairs(self.settings().group.queue_pairs);
        let ids = (0..queue_pairs).map(|n| self.nth_peer_id(&path, n));
        let groups = &self.registry.rdma;
        let chosen = groups.choose_peer_id(namespace, address, &path, id, ids);
        chosen.ok_or(Reason::PEER_FAILED)
    }

    /// Lowers the connections and links that a Proposal offers to what this namespace allows.
    pub fn limit_proposal(&self, proposal: &mut Proposal) {
        if let Some(offer) = proposal.v2.as_mut().and_then(|v2| v2.rdma.as_mut()) {
            offer.max_connections = offer.max_connections.min(self.settings().max_connections);
            offer.max_links = offer.max_links.min(self.settings().max_links);
        }
    }

    fn group_key(
        &self,
        role: Role,
        peer_id: PeerId,
        params: &GroupParams,
    ) -> Result<GroupKey, Reason> {
        let path = self.path()?;
        Ok(GroupKey {
            role,
            version: params.version,
            namespace: self.sock.namespace(),
            vlan: path.vlan,
            path,
            peer_id,
            peer_address: self.sock.peer_address(),
            options: if role == Role::Server {
                params.options
            } else {
                Options::NONE
            },
        })
    }
}

/// Returns the end of a link that an Accept or a Confirm describes.
fn end_of(buffer: &RdmaBuffer) -> LinkEnd {
    let RdmaBuffer {
        port,
        queue_pair,
        psn,
        mtu,
        ..
    } = *buffer;
    LinkEnd {
        port,
        queue_pair,
        psn,
        mtu,
    }
}

/// A handshake's hold on its link group. If it is dropped during a first contact whose link hasn't
/// come up, it ends the group.
pub struct RdmaRoute {
    group: Arc<Group>,
    /// Our alert token, once `into_endpoint` has run.
    token: u32,
    /// The index of our RMB in the group, once `into_endpoint` has run.
    rmb_index: usize,
    /// This is `None` on a server at a subsequent contact, which picks its link as late as it can.
    link: Option<LinkId>,
    first_contact: Option<FirstContact>,
    /// This is set at a subsequent contact if the link is to be tested before we confirm.
    accept_timing: Option<AcceptTiming>,
}

/// What a handshake needs to set up the first link of a new group.
struct FirstContact {
    /// The link belongs to version 1 of SMC, but uses RoCEv2.
    is_roce_v2: bool,
    /// The router on the way to the peer's port, if there is one.
    gateway: Option<Mac>,
    /// Our first peer ID towards the peer, under which its failures are recorded.
    own_peer_id: PeerId,
    round_trip_ms: u32,
    /// When the link's confirmation began, in milliseconds. Until then it is 0.
    confirming_since: Atomic<u64>,
}

impl RdmaRoute {
    /// Starts a subsequent contact, in the group of `member`.
    fn new(member: &Member, link: Option<LinkId>) -> Self {
        Self {
            group: member.group.clone(),
            token: 0,
            rmb_index: 0,
            link,
            first_contact: None,
            accept_timing: None,
        }
    }

    /// Starts a first contact, by opening the first link of the member's new group on `port`.
    #[inline(never)]
    fn first_contact(
        host: &Host<'_>,
        member: &Member,
        port: Port,
        params: &mut GroupParams,
    ) -> Result<Self, Reason> {
        let group = &member.group;
        let mut route = Self::new(member, Some(LinkId::A));
        let contact = route.first_contact.insert(FirstContact {
            is_roce_v2: params.version == Version::V1 && port.source.roce == Roce::V2,
            gateway: None,
            own_peer_id: host.peer_id(&group.key.path),
            round_trip_ms: host.sock.round_trip_ms(),
            confirming_since: Atomic::new(0),
        });
        // Version 1 has no routers. In version 2 each end follows its own route, since only one of
        // the two GIDs may be behind a router.
        if params.version == Version::V2 {
            contact.gateway = port
                .gateway(&group.first_peer)
                .map_err(|_| Reason::NO_ROUTE)?;
        }
        if group.key.role == Role::Server {
            params.first_contact = true;
            params.direct = contact.gateway.is_none();
        }
        group.open_first_link(port)?;
        Ok(route)
    }

    /// Returns whether this is a first contact, so that both ends have to wait for its link.
    pub fn creates_link(&self) -> bool {
        self.first_contact.is_some()
    }

    /// Returns the group's status. If that is `Confirming`, `waiter` is woken when it changes.
    pub fn status(&self, waiter: &Arc<dyn Waiter>) -> Status {
        self.group.status(Some(waiter))
    }

    /// Fills in the link and the rkey by which the peer reaches `ours`. If the peer must not be
    /// given them yet, this returns false and arranges for `waiter` to be woken.
    pub fn try_complete_buffer(
        &self,
        ours: &mut RdmaBuffer,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<bool, Reason> {
        let group = &self.group;
        if let Some(timing) = self.accept_timing {
            if !group.check_reachability(timing, waiter)? {
                return Ok(false);
            }
        }
        let assigned = group.assign_link(self.token, self.rmb_index, self.link, waiter)?;
        let Some((end, rkey)) = assigned else {
            return Ok(false);
        };
        ours.port = end.port;
        ours.queue_pair = end.queue_pair;
        ours.psn = end.psn;
        ours.mtu = ours.mtu.min(end.mtu);
        ours.rkey = rkey;
        Ok(true)
    }

    /// Returns the sending half for the peer's RMBE. At first contact this also connects the link
    /// and starts its confirmation, with the `agreed` parameters.
    pub fn tx(&self, theirs: &RdmaBuffer, agreed: &GroupParams) -> Result<Tx, Reason> {
        let group = &self.group;
        let start = theirs.element_address().ok_or(Reason::BAD_TOKEN)?;
        let link = self.link.or_else(|| group.named_link(&end_of(theirs)));
        let link = link.ok_or(Reason::UNKNOWN_LINK)?;
        let rtoken = Rtoken {
            rkey: theirs.rkey,
            address: theirs.address,
        };
        let rmb = group.learn_rtoken(link, rtoken).ok_or(Reason::BAD_TOKEN)?;
        if let Some(contact) = &self.first_contact {
            group.connect_first_link(
                end_of(theirs),
                contact.gateway,
                agreed,
                contact.round_trip_ms,
            )?;
            contact.confirming_since.store(sys::now().0, Relaxed);
        }
        let offset = start.wrapping_sub(theirs.address);
        Ok(Tx::Smcr(smcr::Tx::new(rmb, offset, link, theirs.token)))
    }

    /// Acts on a Decline which says that the peer has lost its side of the group (RFC 7609,
    /// appendix C.4).
    pub fn out_of_sync(&self) {
        self.group.mark_out_of_sync();
    }

    /// Gives `member` an RMB and a connection, and returns our end of the handshake. At a
    /// subsequent contact, the group's extensions replace those in `params`.
    fn into_endpoint(
        mut self,
        host: &Host<'_>,
        member: Member,
        mut params: GroupParams,
        mtu: u8,
    ) -> Result<Endpoint, Reason> {
        if self.first_contact.is_none() {
            params.options = self.group.options();
        }
        let sizing = ring_sizing(host, params.options);
        let channel = alloc_rmb(host, member, sizing)?;
        let buffer = Buffer::Rdma(self.describe_rmbe(&channel, mtu));
        self.token = channel.token();
        self.rmb_index = channel.rmbe.index;
        let connection = smcr::new_connection(host.sock, channel, sizing, params.options)
            .map_err(|_| Reason::MEMORY)?;
        let owner_set = self.group.set_owner(self.token, connection.clone());
        // The endpoint is made even after a failure, because its drop releases the channel.
        let endpoint = Endpoint::new(
            connection,
            AcceptConfirm { params, buffer },
            Route::Rdma(self),
        );
        owner_set.map(|()| endpoint)
    }

    /// Describes our RMBE for an Accept or a Confirm. `try_complete_buffer` fills in the link and
    /// the rkey later.
    fn describe_rmbe(&self, channel: &Channel, mtu: u8) -> RdmaBuffer {
        let is_roce_v2 = self.first_contact.as_ref().is_some_and(|it| it.is_roce_v2);
        RdmaBuffer {
            peer_id: self.group.own_peer_id,
            port: clc::Port::default(),
            queue_pair: 0,
            psn: 0,
            mtu,
            is_roce_v2: is_roce_v2 && self.group.key.role == Role::Server,
            rkey: 0,
            address: RMB_ADDRESS,
            element: 1,
            token: channel.token(),
            size: channel.rmbe.size,
        }
    }

    /// Records whether the link of a first contact came up, if its confirmation ever began.
    fn record_outcome(&self, contact: &FirstContact, status: Status) {
        let since = contact.confirming_since.load(Relaxed);
        let Some(registry) = Registry::get().filter(|_| since != 0) else {
            return;
        };
        let waited_ms = u32::try_from(sys::now().0.saturating_sub(since)).unwrap_or(u32::MAX);
        let wasted_ms = (status != Status::Up).then_some(waited_ms);
        let peer = match self.group.key.role {
            Role::Server => Peer::client(self.group.key, self.group.first_peer),
            Role::Client => Peer::Server(contact.own_peer_id),
        };
        registry.rdma.record_first_contact(peer, wasted_ms);
    }
}

impl Drop for RdmaRoute {
    fn drop(&mut self) {
        let Some(contact) = &self.first_contact else {
            return;
        };
        let status = self.group.status(None);
        self.record_outcome(contact, status);
        if status == Status::Confirming {
            self.group.schedule_termination(Reason::LINK_NOT_READY);
        }
    }
}

fn ring_sizing(host: &Host<'_>, options: Options) -> RingSizing {
    if !options.has(Options::ELASTIC_RINGS) {
        RingSizing::Fixed
    } else if host.settings().fixes_ring(host.sock) {
        RingSizing::PeerOnly
    } else {
        RingSizing::Elastic
    }
}

/// Gives `member` its first RMB, and counts that in the statistics.
fn alloc_rmb(host: &Host<'_>, member: Member, sizing: RingSizing) -> Result<Channel, Reason> {
    let wanted = if sizing == RingSizing::Elastic {
        BufferSize::at_least(Sizes::STANDARD.least, BufferSize::MAX_RDMA)
    } else {
        wanted_size(host, BufferSize::MAX_RDMA)
    };
    let (channel, is_cached) = member.alloc_rmb(wanted)?;
    stats::count_ring(
        host.sock,
        Mode::Rdma,
        is_cached,
        channel.rmbe.size != wanted,
    );
    Ok(channel)
}

/// Prepares the server's end for the client whose port has the GID `peer`. If it has to wait for another
/// connection's first contact, this returns `None` and arranges for `waiter` to be woken.
#[inline(never)]
pub fn server_endpoint(
    host: &Host<'_>,
    peer_id: PeerId,
    peer: &Gid,
    encapsulations: &[Roce],
    mut params: GroupParams,
    waiter: &Arc<dyn Waiter>,
) -> Result<Option<Endpoint>, Reason> {
    if params.release > 0 {
        params.max_connections = params.max_connections.min(host.settings().max_connections);
        params.max_links = params.max_links.min(host.settings().max_links);
    }
    let port = host.port_towards(peer, params.version, encapsulations)?;
    let key = host.group_key(Role::Server, peer_id, &params)?;
    let new = NewGroup {
        key,
        peer: *peer,
        own_peer_id: host.peer_id(&key.path),
        params: &params,
        settings: host.settings().group,
    };
    let queue_pairs = port.queue_pairs(new.settings.queue_pairs);
    let (route, member) = match host.registry.rdma.place(&new, queue_pairs, waiter)? {
        Placement::Wait => return Ok(None),
        Placement::Existing(member) => (RdmaRoute::new(&member, None), member),
        Placement::First(member) => (
            RdmaRoute::first_contact(host, &member, port, &mut params)?,
            member,
        ),
    };
    route.into_endpoint(host, member, params, u8::MAX).map(Some)
}

/// Prepares the client's end for the RMBE `theirs`, which the server's Accept describes. Our
/// Proposal had `own_peer_id`.
#[inline(never)]
pub fn client_endpoint(
    host: &Host<'_>,
    own_peer_id: PeerId,
    theirs: &RdmaBuffer,
    mut params: GroupParams,
) -> Result<Endpoint, Reason> {
    let key = host.group_key(Role::Client, theirs.peer_id, &params)?;
    let groups = &host.registry.rdma;
    if !params.first_contact {
        let (member, link) = groups.join_named(key, &end_of(theirs))?;
        let mut route = RdmaRoute::new(&member, Some(link));
        // The link is tested only with key notices. The C module has none, and waits for a CONFIRM
        // RKEY of its own instead.
        if member.group.options().has(Options::KEY_NOTICES) {
            route.accept_timing = Some(AcceptTiming {
                arrived_at: Instant(sys::now().0.saturating_sub(host.sock.quiet_ms().into())),
                round_trip_ms: host.sock.round_trip_ms(),
            });
        }
        return route.into_endpoint(host, member, params, theirs.mtu);
    }
    let (version, peer) = (params.version, &theirs.port.gid);
    let port = host.port_towards(peer, version, theirs.encapsulations(version))?;
    if version == Version::V2 {
        let other = ports::alternate(host.registry, &key.path, &port, version, None);
        params.other_port = other.map(|other| other.source.gid);
    }
    let member = groups.create(&NewGroup {
        key,
        peer: *peer,
        own_peer_id,
        params: &params,
        settings: host.settings().group,
    })?;
    let route = RdmaRoute::first_contact(host, &member, port, &mut params)?;
    route.into_endpoint(host, member, params, theirs.mtu)
}
