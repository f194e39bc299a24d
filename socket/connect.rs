// SPDX-License-Identifier: GPL-2.0

//! `connect` and `shutdown`.

use super::{Carrier, Control, SmcSocket};
use crate::{
    adopt,
    clc::Reason,
    core::Handshake,
    sys::{
        errno::{EALREADY, ECONNABORTED, ECONNRESET, EINPROGRESS, EISCONN, ENOTCONN},
        net::{poll, Connect, Goodbye, HookUse, Protocol, Socket, TcpState},
    },
    wire::Role,
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

impl SmcSocket {
    pub(super) fn connect(self: &Arc<Self>, socket: &Socket, request: &Connect<'_>) -> Result {
        let mut patience = self.sock.send_patience(request.nonblocking());
        let pending = self.driving(|| {
            let pending = self.start(socket, request)?;
            while self.carrier() == Carrier::Handshake {
                self.attend();
                let is_cued = || self.cues.are_pending() || self.carrier() != Carrier::Handshake;
                if !is_cued() {
                    let slept = socket.sleep_unless(&mut patience, is_cued);
                    slept.map_err(|error| {
                        if error == EAGAIN {
                            pending.unwrap_or(EALREADY)
                        } else {
                            error
                        }
                    })?;
                }
            }
            Ok::<_, Error>(pending)
        })?;
        match pending {
            // TCP hardly ever reports the outcome in the call that starts it, and programs rely on that.
            Some(EINPROGRESS) if request.nonblocking() => Err(EINPROGRESS),
            Some(_) => self.finish(socket, request),
            None => {
                // No handshake is involved, so TCP can do its own waiting.
                socket.tcp_connect(request, false)
            }
        }
    }

    /// Begins a connection that offers SMC, if this call is one that would. Returns what a call
    /// that can't wait for it reports, or `None` if the call is TCP's alone.
    fn start(self: &Arc<Self>, socket: &Socket, request: &Connect<'_>) -> Result<Option<Error>> {
        let mut control = self.control.lock();
        match self.carrier() {
            Carrier::Handshake => return Ok(Some(EALREADY)),
            Carrier::Stream if socket.is_connecting() => return Ok(Some(EALREADY)),
            Carrier::Stream | Carrier::Listener => return Err(EISCONN),
            Carrier::Tcp if socket.is_unconnected() && self.sock.is(TcpState::Closed) => {}
            Carrier::Tcp => return Ok(None),
        }
        let handshake = if adopt::excludes(socket, request.port()) {
            Err(Reason::PORT_NOT_ENABLED)
        } else if control.ruled_out {
            Err(Reason::OPTION_UNSUPPORTED)
        } else {
            HookUse::new(&self.sock)
                .and_then(|hooks| Ok((Handshake::new(Role::Client)?, hooks)))
                .map_err(|_| Reason::MEMORY)
        };
        self.explain(
            handshake.as_ref().err().copied().unwrap_or(Reason::NONE),
            Reason::NONE,
        );
        self.sock.set_smc_option(handshake.is_ok());
        let (handshake, hooks) = match handshake {
            Ok(both) => both,
            Err(reason) => {
                self.count_fallback(Role::Client, reason);
                return Ok(None);
            }
        };

        self.is_client.store(true, Relaxed);
        control.hooks = Some(hooks);
        self.begin_handshake(&mut control, handshake);
        match socket.tcp_connect(request, true) {
            Ok(()) | Err(EINPROGRESS) => Ok(Some(EINPROGRESS)),
            Err(error) => {
                self.sock.set_smc_option(false);
                self.end_handshake(&mut control);
                Err(error)
            }
        }
    }

    /// Reports how the attempt ended, and lets TCP note that it has been reported.
    fn finish(self: &Arc<Self>, socket: &Socket, request: &Connect<'_>) -> Result {
        let mut control = self.control.lock();
        if socket.is_unconnected() {
            // Another thread has broken it off.
            return Err(self.sock.take_error().unwrap_or(ECONNABORTED));
        }
        let stream = self.stream();
        if stream
            .as_ref()
            .is_some_and(|connection| connection.is_closed())
            && request.nonblocking()
        {
            // TCP reports a connection that has ended since as one that failed.
            self.sock
                .abort(self.sock.take_error().unwrap_or(ECONNABORTED));
        }
        match socket.tcp_connect(request, true) {
            Ok(()) | Err(EISCONN) => Ok(()),
            Err(error) => {
                self.drop_stream(&mut control);
                Err(error)
            }
        }
    }

    /// Resets the stream, if there is one, and leaves the socket to TCP. Returns what TCP's part in
    /// the reset should be.
    fn drop_stream(&self, control: &mut Control) -> Goodbye {
        let goodbye = self
            .stream()
            .map_or(Goodbye::Reset, |connection| connection.abandon());
        if self.hides_tcp() {
            self.end_handshake(control);
            self.connection.replace(None);
        }
        goodbye
    }

    /// `connect` to `AF_UNSPEC`.
    pub(super) fn disconnect(self: &Arc<Self>, socket: &Socket, request: &Connect<'_>) -> Result {
        let mut control = self.control.lock();
        // The error that TCP would be left with depends on the stream's state, and not on its own.
        let error = self.stream().map(|connection| {
            if connection.is_closed() {
                self.sock.take_error()
            } else {
                Some(ECONNRESET)
            }
        });
        let result = socket.tcp_disconnect(request, self.drop_stream(&mut control));
        if let Some(error) = error {
            self.sock.take_error();
            error
                .into_iter()
                .for_each(|error| self.sock.set_error(error));
        }
        self.sock.set_smc_option(false);
        drop(control);
        self.stop_listening();
        self.sock.wake_all(poll::ERR);
        result
    }

    pub(super) fn shutdown(self: &Arc<Self>, socket: &Socket, how: i32) -> Result {
        let (read, write) = match how {
            0 => (true, false),
            1 => (false, true),
            2 => (true, true),
            _ => return Err(EINVAL),
        };
        let mut control = self.control.lock();
        if let Some(connection) = self.stream() {
            drop(control);
            return connection
                .shut_down(read, write)
                .then_some(())
                .ok_or(ENOTCONN);
        }
        let handshaking = self.carrier() == Carrier::Handshake;
        if handshaking && (self.sock.is(TcpState::Established) || self.sock.is(TcpState::CloseWait))
        {
            // A FIN now would cut the handshake short.
            (control.shut_read, control.shut_write) =
                (control.shut_read || read, control.shut_write || write);
            return Ok(());
        }
        let result = socket.tcp_shutdown(how);
        drop(control);
        if handshaking {
            self.attend();
        } else if !self.sock.is(TcpState::Listening) {
            self.stop_listening();
        }
        result
    }
}
