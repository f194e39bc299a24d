// SPDX-License-Identifier: GPL-2.0

//! Our end of a connection that is being negotiated: its receive buffer, and the route to the
//! peer's.

mod route;

pub use route::Route;

use super::host::Host;
use crate::{
    clc::{AcceptConfirm, BufferSize, GroupParams, Reason},
    core::{transport::Tx, Connection},
    ib::{Status, Waiter},
    sys,
};
use kernel::sync::Arc;

/// A connection and its transport's resources, until the handshake ends. Dropping an endpoint that
/// has not been opened discards the connection. Dropping it sleeps.
pub struct Endpoint {
    /// The Accept or Confirm that we send.
    pub accept_confirm: AcceptConfirm,
    /// The peer has been sent our message, and so may write to our buffer.
    pub is_advertised: bool,
    connection: Arc<Connection>,
    route: Route,
    /// The sending half and the size of the peer's buffer, once the peer's message has arrived.
    tx: Option<(Tx, u32)>,
    is_open: bool,
}

/// Returns the size of receive buffer that the connection's settings ask for, up to `max`.
pub fn wanted_size(host: &Host<'_>, max: BufferSize) -> BufferSize {
    BufferSize::at_least(host.settings().ring_bytes(host.sock), max)
}

impl Endpoint {
    pub fn new(connection: Arc<Connection>, accept_confirm: AcceptConfirm, route: Route) -> Self {
        Self {
            accept_confirm,
            is_advertised: false,
            connection,
            route,
            tx: None,
            is_open: false,
        }
    }

    /// Returns whether this connection creates a link, which both ends then have to wait for.
    pub fn creates_link(&self) -> bool {
        self.route.creates_link()
    }

    /// Fills in the rest of our Accept or Confirm, and returns whether it may be sent now. If not,
    /// `waiter` will be woken.
    pub fn try_complete_message(&mut self, waiter: &Arc<dyn Waiter>) -> Result<bool, Reason> {
        let ours = &mut self.accept_confirm.buffer;
        self.route.try_complete_buffer(ours, waiter)
    }

    /// Sets up sending to the buffer in the peer's Accept or Confirm. At first contact, this starts
    /// the link's confirmation.
    pub fn connect(&mut self, theirs: &AcceptConfirm) -> Result<(), Reason> {
        let agreed = GroupParams {
            host_name: theirs.params.host_name,
            system: theirs.params.system,
            other_port: theirs.params.other_port,
            ..self.accept_confirm.params
        };
        self.tx = Some(self.route.tx(&self.connection, &theirs.buffer, &agreed)?);
        Ok(())
    }

    /// Returns the state of the link. While it is being confirmed, `waiter` will be woken.
    pub fn link_status(&self, waiter: &Arc<dyn Waiter>) -> Status {
        self.route.link_status(waiter)
    }

    /// Makes the connection ready for the program, once the handshake has succeeded.
    pub fn open(mut self) -> Result<Arc<Connection>, Reason> {
        let (tx, size) = self.tx.take().ok_or(Reason::NO_ACTIVE_LINK)?;
        self.connection
            .open(tx, size, self.accept_confirm.params.options)?;
        self.is_open = true;
        self.route.opened(&self.accept_confirm.params);
        Ok(self.connection.clone())
    }

    /// Handles the peer's Decline, after which the peer won't write to our buffer. `out_of_sync`
    /// says that the peer has lost its side of the link group, so ours is of no more use.
    pub fn declined(mut self, out_of_sync: bool) {
        self.is_advertised = false;
        if out_of_sync {
            self.route.out_of_sync();
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        sys::might_sleep();
        if self.is_open {
            return;
        }
        self.tx = None;
        self.connection.discard(!self.is_advertised);
    }
}
