// SPDX-License-Identifier: GPL-2.0

//! TCP socks that no descriptor refers to: before `accept`, and after `close`.

use super::{attachment::Attachment, sock::tcp_ops, Protocol, Sock, Socket};
use crate::sys::{blank, errno::EOPNOTSUPP, raw};
use core::{mem, ops::Deref, ptr};
use kernel::{error::to_result, prelude::*, sync::Arc};

/// What the peer's TCP hears of a close.
#[derive(Clone, Copy)]
pub enum Goodbye {
    Fin,
    Reset,
    Nothing,
}

impl Sock {
    /// TCP ends a connection that is under repair without a word.
    pub(super) fn set_mute(&self, mute: bool) {
        // SAFETY: Changes a field under the sock's lock.
        self.locked(|| unsafe { raw::rs_tcp_set_repair(self.as_raw(), mute) });
    }

    fn plan(&self, goodbye: Goodbye) {
        // SAFETY: Changes a field under the sock's lock.
        unsafe {
            match goodbye {
                Goodbye::Fin => {}
                Goodbye::Reset => self.locked(|| raw::rs_sock_set_linger(self.as_raw(), true)),
                Goodbye::Nothing => self.set_mute(true),
            }
        }
    }

    /// Takes the next child from a listener's TCP queue. Sleeps.
    pub fn take_child(&self) -> Result<Shell> {
        let accept = self.tcp_proto().accept.ok_or(EOPNOTSUPP)?;
        let shell = Empty::new(self)?;
        // SAFETY: TCP's function, which checks the state itself. The child is then ours alone.
        unsafe {
            let mut arguments = raw::proto_accept_arg {
                flags: raw::O_NONBLOCK as c_int,
                ..blank()
            };
            let child = accept(self.as_raw(), &mut arguments);
            if child.is_null() {
                return Err(Error::from_errno(arguments.err));
            }
            Ok(shell.fill(Sock::from_raw(child)))
        }
    }
}

/// A socket without a file or operations.
pub(super) struct Empty(*mut raw::socket);

impl Empty {
    fn new(like: &Sock) -> Result<Self> {
        let mut socket = ptr::null_mut();
        let (family, kind) = (tcp_ops(like.is_ipv6()).family, raw::SOCK_STREAM as c_int);
        // SAFETY: `socket` receives the result.
        to_result(unsafe {
            raw::sock_create_lite(family, kind, raw::IPPROTO_TCP as c_int, &mut socket)
        })?;
        Ok(Self(socket))
    }

    /// # Safety
    ///
    /// The duty to close `sock` passes to the shell.
    unsafe fn fill(self, sock: &Sock) -> Shell {
        // SAFETY: The socket is empty, and the lock keeps TCP from seeing half of the move.
        sock.locked(|| unsafe { raw::rs_sock_graft(sock.as_raw(), self.0) });
        Shell(self)
    }
}

impl Drop for Empty {
    fn drop(&mut self) {
        // SAFETY: The socket is ours; without operations, this only frees it.
        unsafe { raw::sock_release(self.0) };
    }
}

/// Owns a sock. Dropping it closes the sock, and sleeps.
///
/// # Invariants
///
/// The socket holds a TCP sock.
pub struct Shell(Empty);

// SAFETY: A socket may be used and released by any thread.
unsafe impl Send for Shell {}

impl Shell {
    pub fn sock(&self) -> &Sock {
        // SAFETY: The invariant.
        unsafe { Sock::from_raw((*self.0 .0).sk) }
    }

    /// Gives a listener's child its own state.
    pub fn attach<P: Protocol>(&self, _listener: &Arc<P>, state: Arc<P>) -> Result {
        // SAFETY: The listener's type is the registered one, and dropping the shell detaches.
        unsafe { Attachment::attach(self.sock(), state, false) }
    }

    pub fn close(self, goodbye: Goodbye) {
        self.sock().plan(goodbye);
    }

    /// Completes `accept`, as the accepting task, whose cgroup the sock joins.
    ///
    /// # Safety
    ///
    /// `socket` is empty, and has our operations.
    pub(super) unsafe fn hand_over(self, listener: &Socket, socket: *mut raw::socket) {
        let sock = self.sock();
        // SAFETY: The sock moves under its lock, and the shell is freed without closing it.
        unsafe {
            sock.locked(|| {
                raw::__inet_accept(listener.as_raw(), socket, sock.as_raw());
                if let Some(attachment) = Attachment::of(sock).as_ref() {
                    attachment.accept(socket);
                }
            });
            drop(ptr::read(&self.0));
        }
        mem::forget(self);
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let sock = self.sock();
        // SAFETY: No program can reach a shell, and closing the sock is its duty.
        unsafe {
            Attachment::detach(sock);
            if !sock.lingers_for_no_time() {
                // A worker has no business waiting for the peer.
                sock.locked(|| raw::rs_sock_set_linger(sock.as_raw(), false));
            }
            if let Some(release) = tcp_ops(sock.is_ipv6()).release {
                release(self.0 .0);
            }
        }
    }
}

/// A program's socket while it is being released. Dropping it closes the sock, and sleeps.
pub struct Closing<'a> {
    socket: &'a Socket,
    release: Option<unsafe extern "C" fn(*mut raw::socket) -> c_int>,
}

impl<'a> Closing<'a> {
    /// # Safety
    ///
    /// `socket` is being released, and the caller doesn't use it again.
    pub(super) unsafe fn new(socket: &'a Socket) -> Self {
        let release = socket.lower().release;
        // SAFETY: No other call is made on a socket that is being released.
        unsafe { Attachment::detach(socket.sock()) };
        Self { socket, release }
    }

    pub fn close(self, goodbye: Goodbye) {
        self.socket.sock().plan(goodbye);
    }

    /// Keeps the sock open past the release. Without the memory for that, it is closed.
    pub fn keep(mut self) -> Option<Shell> {
        let shell = Empty::new(self.socket.sock()).ok()?;
        self.release = None;
        // SAFETY: We no longer close the sock, and `__sock_release` forgets it.
        Some(unsafe { shell.fill(self.socket.sock()) })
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
        if let Some(release) = self.release {
            // SAFETY: TCP's function, called once on a socket that is being released.
            unsafe { release(self.socket.as_raw()) };
        }
    }
}
