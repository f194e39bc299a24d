// SPDX-License-Identifier: GPL-2.0

//! The handshake's part that is SMC-R's alone.

use super::{
    endpoint::{wanted_size, Endpoint, Route},
    host::Host,
};
use crate::{
    cdc::Sizes,
    clc::{self, Buffer, BufferSize, Grant, Options, Proposal, RdmaBuffer, Reason, Terms},
    core::{
        group::{Group, GroupKey, Status},
        groups::Placement,
        ports,
        seat::Seat,
        stats,
        transport::{Inlet, Outlet, RdmaInlet, RdmaOutlet},
        Connection, Mode, Waiter,
    },
    ib::Port,
    llc::{rkey::RMB_ADDRESS, LinkEnd, LinkId, RemoteKey},
    sys::net::Interface,
    wire::{Mac, PeerId, Role, Version},
};
use kernel::sync::Arc;

impl Host<'_> {
    pub fn port(&self, version: Version) -> Option<Port> {
        self.registry.rdma.devices.iter().next()?;
        ports::first(
            self.registry,
            self.interface()?,
            self.sock.local_address(),
            version,
        )
    }

    /// Lowers what a client offers to what this namespace allows.
    pub fn limit(&self, proposal: &mut Proposal) {
        if let Some(offer) = proposal.v2.as_mut().and_then(|v2| v2.rdma.as_mut()) {
            offer.max_connections = offer.max_connections.min(self.settings().max_connections);
            offer.max_links = offer.max_links.min(self.settings().max_links);
        }
    }

    fn group_key(&self, role: Role, peer_id: PeerId, terms: &Terms) -> GroupKey {
        GroupKey {
            role,
            version: terms.version,
            namespace: self.sock.namespace(),
            vlan: self.interface().map_or(0, Interface::vlan),
            peer_id,
            client: (role == Role::Server).then(|| self.sock.peer_address()),
            options: if role == Role::Server {
                terms.options
            } else {
                Options::NONE
            },
        }
    }
}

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

/// Dropping it ends a group that it was to found, unless that has come up.
pub struct RdmaRoute {
    group: Arc<Group>,
    token: u32,
    /// Our RMB's place in the group.
    rmb: usize,
    /// A server picks its link as late as it can.
    link: Option<LinkId>,
    /// At first contact.
    founding: Option<Founding>,
}

#[derive(Clone, Copy)]
struct Founding {
    gateway: Option<Mac>,
}

impl RdmaRoute {
    fn later(seat: &Seat, link: Option<LinkId>) -> Self {
        Self {
            group: seat.group.clone(),
            token: 0,
            rmb: 0,
            link,
            founding: None,
        }
    }

    fn first(seat: &Seat) -> Self {
        let mut route = Self::later(seat, Some(LinkId::A));
        route.founding = Some(Founding { gateway: None });
        route
    }

    /// Whether this connection sets up a link, which both ends then wait for.
    pub fn founds_link(&self) -> bool {
        self.founding.is_some()
    }

    pub fn status(&self, waiter: &Arc<dyn Waiter>) -> Status {
        self.group.status(Some(waiter))
    }

    /// Fills in how the peer reaches `ours`, if it may be told yet. If not, `waiter` will be woken.
    pub fn address(&self, ours: &mut RdmaBuffer, waiter: &Arc<dyn Waiter>) -> Result<bool, Reason> {
        let mut state = self.group.state.lock();
        let Some((link, facts, rkey)) = state.key(self.rmb, self.link, waiter)? else {
            return Ok(false);
        };
        let end = facts.ours;
        state.assets.tenants.set_link(self.token, Some(link));
        (ours.port, ours.queue_pair, ours.psn) = (end.port, end.queue_pair, end.psn);
        (ours.mtu, ours.rkey) = (ours.mtu.min(end.mtu), rkey);
        Ok(true)
    }

    /// The way to the peer's buffer. At first contact this starts the link's confirmation, on the
    /// `agreed` terms.
    pub fn outlet(&self, theirs: &RdmaBuffer, agreed: &Terms) -> Result<Outlet, Reason> {
        let start = theirs.element_address().ok_or(Reason::BAD_TOKEN)?;
        let link = self.link.or_else(|| self.group.named_link(&end_of(theirs)));
        let link = link.ok_or(Reason::UNKNOWN_LINK)?;
        let key = RemoteKey {
            rkey: theirs.rkey,
            address: theirs.address,
        };
        let rmb = self
            .group
            .state
            .lock()
            .control
            .as_mut()
            .and_then(|it| it.learn(link, key));
        let rmb = rmb.ok_or(Reason::BAD_TOKEN)?;
        if let Some(Founding { gateway }) = self.founding {
            self.group.connect(end_of(theirs), gateway, agreed)?;
        }
        let offset = start.wrapping_sub(theirs.address);
        Ok(Outlet::Rdma(RdmaOutlet::new(
            rmb,
            offset,
            link,
            theirs.token,
        )))
    }

    /// The peer says that it has lost its side of the group.
    pub fn out_of_sync(&self) {
        self.group.disown();
    }

    /// The endpoint's `terms.options` are the connection's, at a later contact too.
    fn furnish(
        mut self,
        host: &Host<'_>,
        seat: Seat,
        mut terms: Terms,
        mtu: u8,
    ) -> Result<Endpoint, Reason> {
        if !self.founds_link() {
            terms.options = self.group.state.lock().terms.options;
        }
        let is_elastic = terms.options.has(Options::ELASTIC_RINGS);
        let adapts = is_elastic && !host.settings().fixes_ring(host.sock);
        let wanted = match adapts {
            true => BufferSize::at_least(Sizes::STANDARD.least, BufferSize::MAX_RDMA),
            false => wanted_size(host, BufferSize::MAX_RDMA),
        };
        let (lease, is_cached) = seat.furnish(wanted)?;
        let (token, size) = (lease.room.token, lease.room.size);
        stats::count_ring(host.sock, Mode::Rdma, is_cached, size != wanted);
        let buffer = Buffer::Rdma(RdmaBuffer {
            peer_id: host.registry.peer_id,
            port: clc::Port::default(),
            queue_pair: 0,
            psn: 0,
            mtu,
            rkey: 0,
            address: RMB_ADDRESS,
            element: 1,
            token,
            size,
        });
        let connection = Connection::new(
            host.sock,
            Mode::Rdma,
            lease.room.pages.clone(),
            size.bytes(),
        )
        .map_err(|_| Reason::MEMORY)?;
        if is_elastic {
            connection.allow_resizing(adapts);
        }
        (self.token, self.rmb) = (token, lease.room.index);
        connection.listen_on(Inlet::Rdma(RdmaInlet::new(lease)));
        let housed = self
            .group
            .state
            .lock()
            .assets
            .tenants
            .house(token, &connection);
        let endpoint = Endpoint::new(connection, Grant { terms, buffer }, Route::Rdma(self));
        housed.map(|()| endpoint).ok_or(Reason::NO_ACTIVE_LINK)
    }
}

impl Drop for RdmaRoute {
    fn drop(&mut self) {
        if self.founds_link() && self.group.status(None) == Status::Confirming {
            self.group.break_down(Reason::LINK_NOT_READY);
        }
    }
}

/// The server's end, for the client at `peer`. `None` if it has to wait for a first contact.
pub fn accept(
    host: &Host<'_>,
    peer_id: PeerId,
    peer: &clc::Port,
    mut terms: Terms,
    waiter: &Arc<dyn Waiter>,
) -> Result<Option<Endpoint>, Reason> {
    if terms.release > 0 {
        terms.max_connections = terms.max_connections.min(host.settings().max_connections);
        terms.max_links = terms.max_links.min(host.settings().max_links);
    }
    let (key, groups) = (
        host.group_key(Role::Server, peer_id, &terms),
        &host.registry.rdma,
    );
    let (route, seat) = match groups.place(key, &peer.gid, &terms, host.settings(), waiter)? {
        Placement::Wait => return Ok(None),
        Placement::Existing(seat) => (RdmaRoute::later(&seat, None), seat),
        Placement::First(seat) => {
            let mut route = RdmaRoute::first(&seat);
            let port = host.port(terms.version).ok_or(Reason::NO_RDMA_DEVICE)?;
            // Version 1 has no routers.
            let gateway = match terms.version {
                Version::V1 => None,
                Version::V2 => port.gateway(&peer.gid).map_err(|_| Reason::NO_ROUTE)?,
            };
            (terms.first_contact, terms.direct) = (true, gateway.is_none());
            route.founding = Some(Founding { gateway });
            route.group.open(port)?;
            (route, seat)
        }
    };
    route.furnish(host, seat, terms, u8::MAX).map(Some)
}

/// The client's end, for the server's buffer `theirs`.
pub fn follow(host: &Host<'_>, theirs: &RdmaBuffer, mut terms: Terms) -> Result<Endpoint, Reason> {
    let (key, groups) = (
        host.group_key(Role::Client, theirs.peer_id, &terms),
        &host.registry.rdma,
    );
    if !terms.first_contact {
        let (seat, link) = groups.follow(key, &end_of(theirs))?;
        return RdmaRoute::later(&seat, Some(link)).furnish(host, seat, terms, theirs.mtu);
    }
    let (version, peer) = (terms.version, &theirs.port.gid);
    let port = host.port(version).filter(|port| port.can_reach(peer));
    let port = port.ok_or(Reason::NO_RDMA_DEVICE)?;
    let gateway = match terms.direct {
        true => None,
        false => {
            let gateway = port.gateway(peer).map_err(|_| Reason::NO_ROUTE)?;
            Some(gateway.ok_or(Reason::ROUTE_MISMATCH)?)
        }
    };
    if version == Version::V2 {
        let other = ports::beside(host.registry, &port, version, None);
        terms.other_port = other.map(|other| other.source.gid);
    }
    let seat = groups.found(key, peer, &terms, host.settings())?;
    let mut route = RdmaRoute::first(&seat);
    route.founding = Some(Founding { gateway });
    route.group.open(port)?;
    route.furnish(host, seat, terms, theirs.mtu)
}
