// SPDX-License-Identifier: GPL-2.0

//! The dispatch from an endpoint to the code of its transport.
//!
//! No `match` here has a wildcard arm, so the compiler lists what a new transport has to provide.

use super::Endpoint;
use crate::{
    clc::{AcceptConfirm, Buffer, Choice, GroupParams, Path, Proposal, Reason},
    core::{
        handshake::{
            host::Host,
            local::{self, LocalRoute},
            smcd::{self, IsmDevice, IsmRoute},
            smcr::{self, RdmaRoute},
        },
        transport::Tx,
        Connection, Registry,
    },
    ib::{Status, Waiter},
    sys::{self, net::Sock},
};
use kernel::sync::Arc;

/// The state that a transport keeps for an endpoint during the handshake.
pub enum Route {
    Ism(IsmRoute),
    Local(LocalRoute),
    Rdma(RdmaRoute),
}

impl Endpoint {
    /// Creates the server's endpoint for `choice`. Returns `None` if that has to wait for another
    /// connection's first contact, in which case `waiter` will be woken.
    pub fn for_server(
        host: &Host<'_>,
        choice: &Choice,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Option<Self>, Reason> {
        let params = GroupParams {
            host_name: sys::host_name(),
            ..choice.params
        };
        match choice.path {
            Path::Ism { local: ours, peer } => match host.classify_ism(&ours) {
                IsmDevice::Local(device) => local::server_endpoint(host, device, params),
                IsmDevice::Dibs => smcd::server_endpoint(host, &ours, &peer, params),
            }
            .map(Some),
            Path::Rdma {
                peer_id,
                peer,
                encapsulations,
            } => smcr::server_endpoint(host, peer_id, &peer.gid, encapsulations, params, waiter),
        }
    }

    /// Creates the client's endpoint on the device that the server has chosen in `accept`.
    pub fn for_client(
        registry: &Registry,
        sock: &Sock,
        proposal: &Proposal,
        accept: &AcceptConfirm,
    ) -> Result<Self, Reason> {
        let host = Host::new(registry, sock);
        let params = accept.params.confirming(sys::host_name(), proposal.options);
        match &accept.buffer {
            Buffer::Ism(theirs) => {
                let ours = proposal.ism_device_for(accept).ok_or(Reason::NO_DEVICE)?;
                match host.classify_ism(&ours) {
                    IsmDevice::Local(device) => {
                        local::client_endpoint(&host, device, theirs, params)
                    }
                    IsmDevice::Dibs => {
                        smcd::client_endpoint(&host, &ours, theirs, params, &accept.params)
                    }
                }
            }
            Buffer::Rdma(theirs) => smcr::client_endpoint(&host, proposal.peer_id, theirs, params),
        }
    }
}

impl Route {
    pub(super) fn creates_link(&self) -> bool {
        match self {
            Self::Rdma(route) => route.creates_link(),
            Self::Ism(_) | Self::Local(_) => false,
        }
    }

    /// Fills in how the peer reaches our buffer. Returns false if the peer may not be told yet.
    pub(super) fn try_complete_buffer(
        &self,
        ours: &mut Buffer,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<bool, Reason> {
        match (self, ours) {
            (Self::Rdma(route), Buffer::Rdma(ours)) => route.try_complete_buffer(ours, waiter),
            (Self::Ism(_) | Self::Local(_), Buffer::Ism(_)) => Ok(true),
            // One transport has made both the route and the buffer, so their kinds never differ.
            (Self::Rdma(_), Buffer::Ism(_)) | (Self::Ism(_) | Self::Local(_), Buffer::Rdma(_)) => {
                sys::invariant::holds(false);
                Ok(true)
            }
        }
    }

    /// Returns the sending half for the peer's buffer, and the size of that buffer in bytes.
    pub(super) fn tx(
        &self,
        connection: &Connection,
        theirs: &Buffer,
        agreed: &GroupParams,
    ) -> Result<(Tx, u32), Reason> {
        match (self, theirs) {
            (Self::Ism(route), Buffer::Ism(peer)) => {
                Ok((route.tx(connection.sock(), peer)?, peer.size.bytes()))
            }
            (Self::Local(route), Buffer::Ism(_)) => route.tx(connection),
            (Self::Rdma(route), Buffer::Rdma(peer)) => {
                Ok((route.tx(peer, agreed)?, peer.size.bytes()))
            }
            (Self::Rdma(_), Buffer::Ism(_)) | (Self::Ism(_) | Self::Local(_), Buffer::Rdma(_)) => {
                Err(Reason::BAD_TOKEN)
            }
        }
    }

    pub(super) fn link_status(&self, waiter: &Arc<dyn Waiter>) -> Status {
        match self {
            Self::Rdma(route) => route.status(waiter),
            Self::Ism(_) | Self::Local(_) => Status::Up,
        }
    }

    /// Tells the transport that the handshake has succeeded with these `params`.
    pub(super) fn opened(&self, params: &GroupParams) {
        match self {
            Self::Ism(route) => route.opened(params),
            Self::Local(_) | Self::Rdma(_) => {}
        }
    }

    /// Tells the transport that the peer has lost its side of the link group.
    pub(super) fn out_of_sync(&self) {
        match self {
            Self::Ism(route) => route.out_of_sync(),
            Self::Rdma(route) => route.out_of_sync(),
            Self::Local(_) => {}
        }
    }
}
