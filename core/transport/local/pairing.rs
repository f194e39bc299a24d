// SPDX-License-Identifier: GPL-2.0

//! How the handshake makes the two ends of a local connection.

use super::{forget_peer, Local, Stage};
use crate::{
    clc::{Options, Reason},
    core::{
        connection::{Connection, State},
        transport::{Kind, Transport},
    },
    sys::{errno::ECONNRESET, net::Sock},
};
use kernel::{prelude::*, sync::Arc};

fn attach(state: &mut State, window: u32, token: u64, peer: Option<Arc<Connection>>) {
    state.flow.make_local(window);
    state.transport = Transport::Local(Local {
        stage: Stage::Attached,
        token,
        peer,
        ..Local::default()
    });
}

/// Makes the first end, which takes `window` bytes ahead of its reader.
pub fn new_connection(sock: &Sock, window: u32, token: u64) -> Result<Arc<Connection>> {
    Connection::new(sock, |state| attach(state, window, token, None))
}

/// Makes the second end, for `sock`. Only one caller may join `first`.
pub fn join(first: &Arc<Connection>, sock: &Sock, window: u32) -> Result<Arc<Connection>, Reason> {
    let second = Connection::with_state(sock, Kind::Local, first.state.other_half());
    let second = second.map_err(|_| Reason::MEMORY)?;
    let mut guard = first.state.lock();
    let (state, other) = guard.both();
    let local = Local::of(&mut state.transport).filter(|it| it.is_attached());
    let local = local.ok_or(Reason::NO_ACTIVE_LINK)?;
    attach(other, window, local.token ^ 1, Some(first.clone()));
    local.peer = Some(second.clone());
    Ok(second)
}

/// Stores the agreed extensions in an end that another thread will open.
pub fn set_options(connection: &Connection, options: Options) {
    connection.state.lock().options = options;
}

/// The other end's window, once that end exists.
pub fn peer_window(connection: &Connection) -> Option<u32> {
    let mut guard = connection.state.lock();
    let (_, other) = guard.both();
    Some(other.flow.inbound.size()).filter(|&size| size != 0)
}

/// Resets an end that a client made for a child which no listener has taken. Sleeps.
pub fn reject(connection: &Arc<Connection>) {
    connection.sock.abort(ECONNRESET);
    connection.discard(false);
}

impl Local {
    /// Makes the two ends forget each other, and returns the peer.
    pub(in crate::core::transport) fn unpair(
        &mut self,
        other: &mut State,
    ) -> Option<Arc<Connection>> {
        let peer = self.peer.take()?;
        forget_peer(other);
        Some(peer)
    }
}
