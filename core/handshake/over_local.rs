// SPDX-License-Identifier: GPL-2.0

//! The handshake's part for the local device.
//!
//! A client that finds its server's sock in TCP's table makes both ends, and no message is sent.
//! Across namespaces or address translation it can't, and the Accept names the server's end.

use super::{
    endpoint::{Endpoint, Route},
    host::Host,
};
use crate::{
    budget,
    clc::{Buffer, BufferSize, Grant, IsmBuffer, IsmId, Options, Reason, Terms},
    core::{
        local::{Device, Label},
        stats,
        transport::Outlet,
        Connection, Mode, Registry, Settings,
    },
    sys::{self, net::Sock},
};
use kernel::sync::Arc;

impl Host<'_> {
    pub fn local_device(&self, id: &IsmId) -> Option<&Arc<Device>> {
        self.registry.local.as_ref().filter(|it| it.id == *id)
    }
}

fn window(settings: &Settings, sock: &Sock) -> BufferSize {
    BufferSize::at_least(settings.local_window(sock), BufferSize::MAX_ISM)
}

/// An end takes no memory yet, but soon will.
fn admit() -> Result<(), Reason> {
    budget::admits(0).then_some(()).ok_or(Reason::MEMORY_LIMIT)
}

fn options(settings: &Settings) -> Options {
    settings.options().and(Options::FOR_ISM)
}

fn open(connection: Arc<Connection>, sock: &Sock, options: Options) -> Option<Arc<Connection>> {
    let window = connection.local_peer_window()?;
    connection.open(Outlet::Local, window, options).ok()?;
    stats::count_ring(sock, Mode::Ism, false, false);
    Some(connection)
}

/// The client's end, if it could leave the other for its server. Otherwise the messages decide.
pub fn join_child(registry: &Registry, sock: &Sock) -> Option<Arc<Connection>> {
    let device = registry.local.as_ref()?;
    let child = sock.local_peer()?;
    if !child.child_agreed_on_smc() || child.has_ipsec() || admit().is_err() {
        return None;
    }
    let settings = Settings::of(sock);
    let [ours, theirs] = [sock, &child].map(|sock| window(&settings, sock).bytes());
    let server = Connection::new_local(&child, theirs, sys::random_u64()).ok()?;
    server.agree_on(options(&settings));
    let client = server.join(sock, ours).ok();
    if client.is_none() || device.leave(Label::of(&child), &server).is_err() {
        client.iter().for_each(|client| client.discard(true));
        server.discard(true);
        return None;
    }
    child.announce_data();
    open(client?, sock, options(&settings))
}

/// The server's end, if the client has left it.
pub fn collect_child(registry: &Registry, sock: &Sock) -> Option<Arc<Connection>> {
    let connection = registry.local.as_ref()?.collect(Label::of(sock))?;
    let options = connection.options();
    open(connection, sock, options)
}

/// Takes a server's end back when it is dropped, unless the client has collected it.
pub struct LocalRoute(Option<(Arc<Device>, Label)>);

impl Drop for LocalRoute {
    fn drop(&mut self) {
        if let Some((device, label)) = &self.0 {
            device.collect(*label);
        }
    }
}

fn endpoint(
    host: &Host<'_>,
    connection: Arc<Connection>,
    buffer: IsmBuffer,
    terms: Terms,
    route: LocalRoute,
) -> Endpoint {
    stats::count_ring(host.sock, Mode::Ism, false, false);
    let buffer = Buffer::Ism(buffer);
    Endpoint::new(connection, Grant { terms, buffer }, Route::Local(route))
}

/// The server's end. The device remembers no terms, so each contact is a first one.
pub fn accept(host: &Host<'_>, device: &Arc<Device>, mut terms: Terms) -> Result<Endpoint, Reason> {
    admit()?;
    let (size, token) = (window(&host.settings(), host.sock), sys::random_u64());
    let connection = Connection::new_local(host.sock, size.bytes(), token);
    let (connection, label) = (connection.map_err(|_| Reason::MEMORY)?, Label::Token(token));
    device
        .leave(label, &connection)
        .map_err(|_| Reason::MEMORY)?;
    let buffer = IsmBuffer {
        device: device.id,
        token,
        element: 0,
        size,
        link_id: 0,
    };
    terms.first_contact = true;
    let route = LocalRoute(Some((device.clone(), label)));
    Ok(endpoint(host, connection, buffer, terms, route))
}

/// The client's end, for the server's buffer `theirs`.
pub fn follow(
    host: &Host<'_>,
    device: &Device,
    theirs: &IsmBuffer,
    terms: Terms,
) -> Result<Endpoint, Reason> {
    admit()?;
    let server = device.collect(Label::Token(theirs.token));
    let size = window(&host.settings(), host.sock);
    let connection = server
        .ok_or(Reason::BAD_TOKEN)?
        .join(host.sock, size.bytes())?;
    let buffer = IsmBuffer {
        device: device.id,
        token: theirs.token ^ 1,
        element: 0,
        size,
        link_id: 0,
    };
    Ok(endpoint(host, connection, buffer, terms, LocalRoute(None)))
}
