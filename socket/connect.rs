// SPDX-License-Identifier: GPL-2.0

//! `connect`, including the disconnect that an `AF_UNSPEC` address asks for.

use super::{listener::LocalChild, Control, Opening, SmcSocket, State};
use crate::{
    adopt,
    clc::Reason,
    core::Handshake,
    sys::{
        errno::{EALREADY, ECONNABORTED, ECONNRESET, EINPROGRESS, EISCONN},
        net::{self, poll, CloseMode, Connect, HookUse, Socket, TcpState, Timeout},
    },
    wire::Role,
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

/// What a call of `connect` has found or begun.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    /// This call has begun a connection that offers SMC.
    New,
    /// An earlier call has begun one, and its result has yet to be reported.
    Earlier,
    /// No handshake is involved, so the call is TCP's.
    Tcp,
}

impl SmcSocket {
    pub(super) fn connect(self: &Arc<Self>, socket: &Socket, request: &Connect<'_>) -> Result {
        let mut timeout = self.sock.send_timeout(request.nonblocking());
        let attempt = self.drive_handshake(|| {
            let mut child = None;
            let attempt = self.start_connect(socket, request, &mut child)?;
            if let Some(child) = child {
                self.process_events();
                if self.state() == State::Stream {
                    child.dequeue();
                }
            }
            match self.run_handshake(socket, &mut timeout) {
                Ok(()) => Ok(attempt),
                Err(EAGAIN) if attempt == Attempt::New => Err(EINPROGRESS),
                Err(EAGAIN) => Err(EALREADY),
                Err(error) => Err(error),
            }
        })?;
        match attempt {
            // TCP hardly ever reports the result in the nonblocking call that starts a connection,
            // and programs rely on that.
            Attempt::New if request.nonblocking() => Err(EINPROGRESS),
            Attempt::New | Attempt::Earlier => self.finish_connect(socket, request),
            Attempt::Tcp => socket.tcp_connect(request, false),
        }
    }

    /// Processes the socket's events in the calling thread, until the program would see a result.
    /// Fails with `EAGAIN` when the timeout is spent.
    #[inline]
    fn run_handshake(self: &Arc<Self>, socket: &Socket, timeout: &mut Timeout) -> Result {
        let has_event = || self.pending_events.are_pending() || self.state() != State::Handshake;
        while self.state() == State::Handshake {
            self.process_events();
            if !has_event() {
                socket.sleep_unless(timeout, has_event)?;
            }
        }
        Ok(())
    }

    /// Begins a connection that offers SMC, if this call is one that should. Sets `child` if a
    /// listener in this kernel has answered at once.
    fn start_connect(
        self: &Arc<Self>,
        socket: &Socket,
        request: &Connect<'_>,
        child: &mut Option<LocalChild>,
    ) -> Result<Attempt> {
        let mut control = self.control.lock();
        match self.state() {
            _ if control.released => return Ok(Attempt::Tcp),
            State::Handshake => return Ok(Attempt::Earlier),
            State::Stream | State::Undecided | State::SendingOnTcp if socket.is_connecting() => {
                return Ok(Attempt::Earlier)
            }
            State::Tcp if socket.is_unconnected() && self.sock.is(TcpState::Closed) => {}
            State::Tcp => return Ok(Attempt::Tcp),
            _ => return Err(EISCONN),
        }
        let prepared = self.prepare_client(socket, request);
        let reason = prepared.as_ref().err().copied().unwrap_or(Reason::NONE);
        self.set_reason(reason, Reason::NONE);
        self.sock.set_smc_option(prepared.is_ok());
        let Ok(hooks) = prepared else {
            self.count_fallback(Role::Client, reason);
            return Ok(Attempt::Tcp);
        };

        self.is_client.store(true, Relaxed);
        control.hooks = Some(hooks);
        self.begin_handshake(&mut control, Opening::Connecting(None), Role::Client);
        let connect = || socket.tcp_connect(request, true);
        let result;
        (result, *child) = if Handshake::has_local_device() {
            LocalChild::collect(connect)
        } else {
            (connect(), None)
        };
        control.opening = Opening::Connecting(child.as_ref().map(|it| it.sock.clone()));
        match result {
            Ok(()) | Err(EINPROGRESS) => Ok(Attempt::New),
            Err(error) => {
                self.sock.set_smc_option(false);
                self.end_handshake(&mut control);
                Err(error)
            }
        }
    }

    /// Returns what a client needs to offer SMC, or the reason why it won't offer it.
    fn prepare_client(&self, socket: &Socket, request: &Connect<'_>) -> Result<HookUse, Reason> {
        let port = request.port();
        let has_failed = |host| self.namespace.failed_peers.has(Role::Client, host, port);
        if adopt::excludes(&self.sock, port) {
            return Err(Reason::PORT_NOT_ENABLED);
        }
        if self.namespace.exclusions.covers(request.host(), port) {
            return Err(Reason::EXCLUDED);
        }
        if net::is_paused() {
            return Err(Reason::UNLOADING);
        }
        if self.sock.needs_segments() || self.sock.has_other_user() || !socket.has_file() {
            return Err(Reason::OPTION_UNSUPPORTED);
        }
        if request.host().is_some_and(has_failed) {
            return Err(Reason::PEER_FAILED);
        }
        HookUse::new(&self.sock).map_err(|_| Reason::MEMORY)
    }

    /// Reports how the attempt ended, and lets TCP record that it has been reported.
    fn finish_connect(self: &Arc<Self>, socket: &Socket, request: &Connect<'_>) -> Result {
        let mut control = self.control.lock();
        if socket.is_unconnected() {
            // Another thread has disconnected the socket.
            return Err(self.sock.take_error().unwrap_or(ECONNABORTED));
        }
        let stream = self.stream();
        if stream.as_ref().is_some_and(|it| it.is_closed()) && request.nonblocking() {
            // TCP reports a connection that has ended in the meantime as one that failed.
            let error = self.sock.take_error().unwrap_or(ECONNABORTED);
            self.sock.abort(error);
        }
        match socket.tcp_connect(request, true) {
            Ok(()) | Err(EISCONN) => Ok(()),
            Err(error) => {
                self.drop_stream(&mut control);
                Err(error)
            }
        }
    }

    /// Resets the SMC connection, if there is one, and leaves the socket to TCP. Returns what TCP
    /// should send for its part of the reset.
    fn drop_stream(&self, control: &mut Control) -> CloseMode {
        let mode = self.stream().and_then(|connection| connection.abandon());
        if !matches!(self.state(), State::Tcp | State::Listener) {
            self.end_handshake(control);
            self.connection.replace(None);
        }
        mode.unwrap_or(CloseMode::Reset)
    }

    /// Handles a `connect` to `AF_UNSPEC`.
    pub(super) fn disconnect(self: &Arc<Self>, socket: &Socket, request: &Connect<'_>) -> Result {
        let mut control = self.control.lock();
        self.settle_return(&mut control);
        // The pending error that the disconnect leaves depends on the SMC connection's state, and
        // not on that of the TCP connection under it.
        let stream_error = self.stream().map(|connection| {
            if connection.is_closed() {
                self.sock.take_error()
            } else {
                Some(ECONNRESET)
            }
        });
        let mode = self.drop_stream(&mut control);
        let result = self.with_listen_stopping(|| socket.tcp_disconnect(request, mode));
        if let Some(error) = stream_error {
            self.sock.take_error();
            if let Some(error) = error {
                self.sock.set_error(error);
            }
        }
        self.sock.set_smc_option(false);
        drop(control);
        self.stop_listening();
        self.sock.wake_all(poll::ERR);
        result
    }
}
