// SPDX-License-Identifier: GPL-2.0

//! Our end of a connection that is being negotiated: its buffer, and the way to the peer's.

use super::{host::Host, over_ism::IsmRoute, over_local::LocalRoute, over_rdma::RdmaRoute};
use crate::{
    clc::{Buffer, BufferSize, Grant, Reason, Terms},
    core::{group::Status, transport::Outlet, Connection, Waiter},
};
use kernel::sync::Arc;

pub enum Route {
    Ism(IsmRoute),
    Local(#[allow(dead_code)] LocalRoute),
    Rdma(RdmaRoute),
}

/// Dropping it undoes it, and sleeps.
pub struct Endpoint {
    /// What we tell the peer.
    pub grant: Grant,
    /// The peer has been told, and may write to our buffer.
    pub granted: bool,
    connection: Arc<Connection>,
    route: Route,
    outlet: Option<(Outlet, u32)>,
    live: bool,
}

pub fn wanted_size(host: &Host<'_>, most: BufferSize) -> BufferSize {
    BufferSize::at_least(host.settings().ring_bytes(host.sock), most)
}

impl Endpoint {
    pub fn new(connection: Arc<Connection>, grant: Grant, route: Route) -> Self {
        Self {
            grant,
            granted: false,
            connection,
            route,
            outlet: None,
            live: false,
        }
    }

    /// Whether this connection sets up a link, which both ends then wait for.
    pub fn founds_link(&self) -> bool {
        matches!(&self.route, Route::Rdma(route) if route.founds_link())
    }

    /// Completes the grant, if it may be sent yet. If not, `waiter` will be woken.
    pub fn is_ready(&mut self, waiter: &Arc<dyn Waiter>) -> Result<bool, Reason> {
        match (&self.route, &mut self.grant.buffer) {
            (Route::Rdma(route), Buffer::Rdma(ours)) => route.address(ours, waiter),
            _ => Ok(true),
        }
    }

    /// Takes in the peer's grant. At first contact, that starts the link's confirmation.
    pub fn meet(&mut self, theirs: &Grant) -> Result<(), Reason> {
        let agreed = Terms {
            host_name: theirs.terms.host_name,
            system: theirs.terms.system,
            other_port: theirs.terms.other_port,
            ..self.grant.terms
        };
        self.outlet = Some(match (&self.route, &theirs.buffer) {
            (Route::Ism(route), Buffer::Ism(peer)) => (route.outlet(peer)?, peer.size.bytes()),
            (Route::Local(_), Buffer::Ism(_)) => {
                let window = self.connection.local_peer_window();
                (Outlet::Local, window.ok_or(Reason::BAD_TOKEN)?)
            }
            (Route::Rdma(route), Buffer::Rdma(peer)) => {
                (route.outlet(peer, &agreed)?, peer.size.bytes())
            }
            _ => return Err(Reason::BAD_TOKEN),
        });
        Ok(())
    }

    pub fn link_status(&self, waiter: &Arc<dyn Waiter>) -> Status {
        match &self.route {
            Route::Rdma(route) => route.status(waiter),
            Route::Ism(_) | Route::Local(_) => Status::Up,
        }
    }

    pub fn go_live(mut self) -> Result<Arc<Connection>, Reason> {
        let (outlet, size) = self.outlet.take().ok_or(Reason::NO_ACTIVE_LINK)?;
        self.connection
            .open(outlet, size, self.grant.terms.options)?;
        self.live = true;
        if let Route::Ism(route) = &self.route {
            route.went_live(&self.grant.terms);
        }
        Ok(self.connection.clone())
    }

    /// The peer has declined. If it has lost its side of the group, ours is of no more use.
    pub fn declined(mut self, out_of_sync: bool) {
        self.granted = false;
        match &self.route {
            Route::Ism(route) if out_of_sync => route.out_of_sync(),
            Route::Rdma(route) if out_of_sync => route.out_of_sync(),
            _ => {}
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.live {
            return;
        }
        self.outlet = None;
        self.connection.discard(!self.granted);
    }
}
