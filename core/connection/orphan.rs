// SPDX-License-Identifier: GPL-2.0

//! The TCP connection of a socket that was closed while it still had bytes to deliver.

use super::Connection;
use crate::{
    core::{ListEntry, Registry},
    sys::net::{CloseMode, OwnedSock},
};
use kernel::sync::Arc;

/// An orphan's sock. Dropping it closes the sock, and sleeps.
pub struct Orphan {
    sock: OwnedSock,
    _listing: Listing,
}

/// An orphan's entry in the list through which an administrator returns it to TCP.
struct Listing(Option<ListEntry>);

impl Orphan {
    /// A local reader's socket is listed, and has the bytes already. Sleeps.
    pub fn new(connection: &Arc<Connection>, sock: OwnedSock) -> Self {
        let is_listed = connection.kind.writer_holds_unsent() && connection.can_return();
        let registry = is_listed.then(Registry::get).flatten();
        let entry = registry.and_then(|it| it.orphans.insert(connection.clone()).ok());
        Self {
            sock,
            _listing: Listing(entry),
        }
    }

    pub fn close(self, mode: CloseMode) {
        self.sock.close(mode);
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        if let Some((entry, registry)) = self.0.take().zip(Registry::get()) {
            registry.orphans.remove(entry);
        }
    }
}
