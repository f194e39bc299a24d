// SPDX-License-Identifier: GPL-2.0

//! The release of a program's socket, and the ways to end its TCP connection.

use super::{attachment::Attachment, owned_sock::EmptySocket, OwnedSock, Sock, Socket};
use crate::sys::{self, raw};
use core::{cell::Cell, ops::Deref};
use kernel::prelude::*;

/// What a close sends to the peer's TCP.
#[derive(Clone, Copy)]
pub enum CloseMode {
    /// What TCP would send, which depends on `SO_LINGER`.
    Fin,
    /// A FIN, whatever `SO_LINGER` says.
    FinAtOnce,
    Reset,
    Nothing,
}

impl Sock {
    /// Sets TCP's repair mode, in which it ends a connection without sending a segment. Sleeps.
    pub(super) fn set_repair(&self, on: bool) {
        // SAFETY: The helper stores one field, and the sock is locked.
        self.locked(|| unsafe { raw::rs_tcp_set_repair(self.as_raw(), on) });
    }

    /// Sets `SO_LINGER` on or off, with a time of zero. On, it makes a close send a reset. Sleeps.
    pub(super) fn set_zero_linger(&self, on: bool) {
        // SAFETY: The helper stores two fields, and the sock is locked.
        self.locked(|| unsafe { raw::rs_sock_set_linger(self.as_raw(), on) });
    }

    /// Sets the options that make TCP's close send what `mode` says. Sleeps.
    pub(super) fn prepare_close(&self, mode: CloseMode) {
        match mode {
            CloseMode::Fin => {}
            CloseMode::FinAtOnce => self.set_zero_linger(false),
            CloseMode::Reset => self.set_zero_linger(true),
            CloseMode::Nothing => self.set_repair(true),
        }
    }
}

type Release = unsafe extern "C" fn(*mut raw::socket) -> c_int;

/// A program's socket while it is being released. Dropping it closes the sock, and sleeps.
///
/// # Invariants
///
/// The socket has no attachment. `release` has its lower `release` operation for as long as the
/// sock has been neither closed nor moved to an [`OwnedSock`].
pub struct Closing<'a> {
    socket: &'a Socket,
    release: &'a Cell<Option<Release>>,
}

impl Closing<'_> {
    /// Detaches the socket's state, and lets `decide` close or keep the sock. Sleeps.
    ///
    /// # Safety
    ///
    /// `socket` is being released, and the caller doesn't use it again.
    pub(super) unsafe fn run(socket: &Socket, decide: impl FnOnce(Closing<'_>)) {
        let release = &Cell::new(socket.lower().release);
        // SAFETY: No other call is made on a socket that is being released.
        unsafe { Attachment::detach(socket.as_raw()) };
        decide(Closing { socket, release });
        // The socket is about to be freed, so the sock is closed even if `decide` leaked its value.
        drop(Closing { socket, release });
    }

    /// Closes the sock. Sleeps.
    pub fn close(self, mode: CloseMode) {
        if let Some(sock) = self.socket.sock() {
            sock.prepare_close(mode);
        }
    }

    /// Keeps the sock open after the release. That fails if memory is short. Sleeps.
    pub fn keep(self) -> Result<OwnedSock, Self> {
        let sock = self.socket.sock();
        let Some((sock, Ok(empty))) = sock.map(|sock| (sock, EmptySocket::new(sock))) else {
            return Err(self);
        };
        self.release.set(None);
        // SAFETY: We no longer close the sock, and `__sock_release` forgets it.
        Ok(unsafe { empty.fill(sock) })
    }
}

impl Deref for Closing<'_> {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        self.socket
    }
}

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        sys::might_sleep();
        if let Some(release) = self.release.take() {
            // SAFETY: By the invariant this is the socket's lower `release`, and it hasn't run.
            unsafe { release(self.socket.as_raw()) };
        }
    }
}
