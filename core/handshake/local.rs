// SPDX-License-Identifier: GPL-2.0

//! The local device's part of the handshake.
//!
//! A client that finds its server's sock creates both ends, and no CLC message is sent. If it
//! doesn't, as behind a device that delays packets, the CLC handshake runs as for SMC-D, and the
//! token in the Accept names the server's end.

use super::{
    endpoint::{Endpoint, Route},
    host::Host,
};
use crate::{
    budget,
    clc::{AcceptConfirm, Buffer, BufferSize, GroupParams, IsmBuffer, IsmId, Options, Reason},
    core::{
        host::local_device::{Device, EndKey},
        transport::{local, Tx},
        Connection, Registry, Settings,
    },
    sys::{self, net::Sock},
    wire::Role,
};
use kernel::sync::{aref::ARef, Arc};

impl Host<'_> {
    /// Returns the local device, if `id` names it.
    pub fn local_device(&self, id: &IsmId) -> Option<&Arc<Device>> {
        self.registry
            .local
            .as_ref()
            .filter(|device| device.id == *id)
    }
}

/// Returns how many bytes the end on `sock` accepts ahead of its reader.
fn window(settings: &Settings, sock: &Sock) -> BufferSize {
    BufferSize::at_least(settings.local_window(sock), BufferSize::MAX_ISM)
}

/// Fails if the host's memory limit has been reached. A new end has no buffer yet, but will soon
/// allocate one.
fn check_budget() -> Result<(), Reason> {
    if !budget::admits(0) {
        return Err(Reason::MEMORY_LIMIT);
    }
    Ok(())
}

/// Makes an end that was created without CLC ready for its program.
fn open(connection: Arc<Connection>, options: Options) -> Option<Arc<Connection>> {
    let window = local::peer_window(&connection)?;
    connection.open(Tx::Local, window, options).ok()?;
    Some(connection)
}

/// Returns the other end of a client's connection. Within a namespace it is in TCP's table. In
/// another it can only be the `suggested` one, and as with CLC the host must have an EID.
fn find_server(registry: &Registry, sock: &Sock, suggested: Option<&Sock>) -> Option<ARef<Sock>> {
    match suggested.filter(|it| it.namespace() != sock.namespace()) {
        Some(child) if sock.is_peer_of(child) => {
            let eids = registry.eids();
            (eids.system.is_some() || !eids.user.is_empty()).then(|| child.into())
        }
        _ => sock.local_peer(),
    }
}

/// Creates both ends if the server's sock is in this kernel, stores the server's in the device, and
/// returns the client's. If this returns `None`, the CLC handshake decides.
pub fn connect_without_clc(
    registry: &Registry,
    sock: &Sock,
    suggested: Option<&Sock>,
) -> Option<Arc<Connection>> {
    let device = registry.local.as_ref()?;
    let child = find_server(registry, sock, suggested)?;
    let is_expected = || child.child_agreed_on_smc();
    if !is_expected()
        || super::reason_to_stay_on_tcp(&child, Role::Server).is_some()
        || check_budget().is_err()
    {
        return None;
    }
    let settings = Settings::of(sock);
    let is_beside = child.namespace() == sock.namespace();
    let server_settings = if is_beside {
        settings
    } else {
        Settings::of(&child)
    };
    let options = settings
        .options()
        .and(server_settings.options())
        .and(Options::FOR_ISM);
    let ours = window(&settings, sock).bytes();
    let theirs = window(&server_settings, &child).bytes();
    let server = local::new_connection(&child, theirs, device.next_token()).ok()?;
    local::set_options(&server, options);
    let client = local::join(&server, sock, ours).ok();
    if client.is_none()
        || device
            .insert_pending(EndKey::of_child(&child), &server, is_expected)
            .is_err()
    {
        if let Some(client) = &client {
            client.discard(true);
        }
        server.discard(true);
        return None;
    }
    child.announce_data();
    open(client?, options)
}

/// Returns whether [`connect_without_clc`] has stored an end for `child`.
pub fn is_paired(registry: &Registry, child: &Sock) -> bool {
    let device = registry.local.as_ref();
    device.is_some_and(|it| it.has_pending(EndKey::of_child(child)))
}

/// Returns the server's end, if the client has created it in [`connect_without_clc`].
pub fn accept_without_clc(registry: &Registry, sock: &Sock) -> Option<Arc<Connection>> {
    let connection = registry
        .local
        .as_ref()?
        .take_pending(EndKey::of_child(sock))?;
    let options = connection.options();
    open(connection, options)
}

/// The local device's state for an endpoint. A server's has the key of its pending end. Dropping it
/// removes that end from the device, unless the client has taken it, and sleeps.
pub struct LocalRoute(Option<(Arc<Device>, EndKey)>);

impl LocalRoute {
    /// Returns the sending half and the peer's window. Fails if no client has joined `connection`.
    pub fn tx(&self, connection: &Connection) -> Result<(Tx, u32), Reason> {
        let window = local::peer_window(connection).ok_or(Reason::BAD_TOKEN)?;
        Ok((Tx::Local, window))
    }
}

impl Drop for LocalRoute {
    fn drop(&mut self) {
        if let Some((device, key)) = &self.0 {
            device.take_pending(*key);
        }
    }
}

fn endpoint(
    connection: Arc<Connection>,
    buffer: IsmBuffer,
    params: GroupParams,
    route: LocalRoute,
) -> Endpoint {
    let buffer = Buffer::Ism(buffer);
    Endpoint::new(
        connection,
        AcceptConfirm { params, buffer },
        Route::Local(route),
    )
}

/// Creates the server's endpoint. The device keeps no link groups, so every contact is a first
/// contact.
pub fn server_endpoint(
    host: &Host<'_>,
    device: &Arc<Device>,
    mut params: GroupParams,
) -> Result<Endpoint, Reason> {
    check_budget()?;
    let size = window(&host.settings(), host.sock);
    let token = sys::random_u64();
    let connection =
        local::new_connection(host.sock, size.bytes(), token).map_err(|_| Reason::MEMORY)?;
    let key = EndKey::Token(token);
    device
        .insert_pending(key, &connection, || true)
        .map_err(|_| Reason::MEMORY)?;
    let buffer = IsmBuffer {
        device: device.id,
        token,
        element: 0,
        size,
        link_id: 0,
    };
    params.first_contact = true;
    let route = LocalRoute(Some((device.clone(), key)));
    Ok(endpoint(connection, buffer, params, route))
}

/// Creates the client's endpoint, and joins it to the server's end that `theirs` names.
pub fn client_endpoint(
    host: &Host<'_>,
    device: &Device,
    theirs: &IsmBuffer,
    params: GroupParams,
) -> Result<Endpoint, Reason> {
    check_budget()?;
    let server = device.take_pending(EndKey::Token(theirs.token));
    let size = window(&host.settings(), host.sock);
    let connection = local::join(&server.ok_or(Reason::BAD_TOKEN)?, host.sock, size.bytes())?;
    let buffer = IsmBuffer {
        device: device.id,
        token: theirs.token ^ 1,
        element: 0,
        size,
        link_id: 0,
    };
    Ok(endpoint(connection, buffer, params, LocalRoute(None)))
}
