// SPDX-License-Identifier: GPL-2.0

//! Sends, receives and polls, in whichever state the socket is.
//!
//! Sending and receiving each try a fast path first, which takes no reference and never sleeps.

use super::{SmcSocket, State};
use crate::{
    clc::Reason,
    core::{stats::BufferPressure, Connection, TryRecv, MOVED},
    sys::{
        errno::{EALREADY, EISCONN},
        net::{poll, Incoming, Outgoing, Socket, TcpState, Timeout},
    },
    wire::Role,
};
use kernel::{
    prelude::*,
    sync::{rcu, Arc},
};

impl SmcSocket {
    /// Runs `look`, which must not sleep, on the SMC connection without taking a reference.
    #[inline(always)]
    fn peek_stream<R>(
        &self,
        look: impl FnOnce(&Arc<Connection>, &rcu::Guard) -> Option<R>,
    ) -> Option<R> {
        if self.state() != State::Stream {
            return None;
        }
        let rcu = rcu::read_lock();
        self.connection.peek_under(
            &rcu,
            #[inline(always)]
            |connection| look(connection, &rcu),
        )
    }

    /// Waits until the handshake lets the program send, or with `sends` false, receive.
    #[cold]
    #[inline(never)]
    fn await_handshake(&self, socket: &Socket, timeout: &mut Timeout, sends: bool) -> Result {
        let is_over = || match self.state() {
            State::SendingOnTcp => sends,
            state => !state.has_handshake(),
        };
        while !is_over() {
            socket.sleep_unless(timeout, is_over)?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn send(
        self: &Arc<Self>,
        socket: &Socket,
        message: &mut Outgoing<'_>,
    ) -> Option<Result<usize>> {
        let sent = self.peek_stream(|connection, rcu| {
            let len = connection.try_send(message, rcu)?;
            self.count_sent(connection, len, &BufferPressure::default());
            Some(len)
        });
        match sent {
            Some(len) => Some(Ok(len)),
            None => self.send_slow(socket, message),
        }
    }

    #[inline(never)]
    fn send_slow(
        self: &Arc<Self>,
        socket: &Socket,
        message: &mut Outgoing<'_>,
    ) -> Option<Result<usize>> {
        let mut timeout = self.sock.send_timeout(message.nonblocking());
        if message.fast_open() {
            match self.state() {
                State::Handshake => return Some(Err(EALREADY)),
                State::Stream | State::Undecided => return Some(Err(EISCONN)),
                // Fast Open puts the data in the SYN, before a handshake could take place.
                _ if self.sock.is(TcpState::Closed) => {
                    self.set_reason(Reason::OPTION_UNSUPPORTED, Reason::NONE);
                    self.count_fallback(Role::Client, Reason::OPTION_UNSUPPORTED);
                }
                _ => {}
            }
            if self.state() == State::Tcp {
                self.sock.set_smc_option(false);
            }
        }
        if self.state().has_handshake() {
            self.decide_now();
            if let Err(error) = self.await_handshake(socket, &mut timeout, true) {
                return Some(Err(error));
            }
        }
        let connection = self.stream()?;
        let mut pressure = BufferPressure::default();
        if message.urgent() {
            self.count_urgent_call(&connection);
        }
        let wanted = message.left();
        let result = message.send_as_tcp(&self.sock, |message| {
            connection.send(socket, message, timeout, &mut pressure)
        });
        if result == Err(MOVED) {
            self.count_sent(
                &connection,
                wanted.saturating_sub(message.left()) as usize,
                &pressure,
            );
            return None;
        }
        self.count_sent(&connection, result.unwrap_or(0), &pressure);
        Some(result)
    }

    #[inline]
    pub(super) fn receive(
        &self,
        socket: &Socket,
        message: &mut Incoming<'_>,
    ) -> Option<Result<usize>> {
        let mut empty = None;
        let taken = self.peek_stream(|connection, _| {
            // Reporting the unread bytes may fault, which the fast path must not do.
            if message.asks_for_unread(&self.sock) {
                return None;
            }
            let mut pressure = BufferPressure::default();
            match connection.try_receive(message, &mut pressure) {
                TryRecv::Took(len) => {
                    self.count_received(connection, len as usize, &pressure);
                    return Some(len as usize);
                }
                TryRecv::Empty => empty = Some(connection.clone()),
                TryRecv::Undecided => {}
            }
            None
        });
        match (taken, empty) {
            (Some(len), _) => Some(Ok(len)),
            (None, Some(connection)) => self.receive_later(socket, message, connection),
            (None, None) => self.receive_slow(socket, message),
        }
    }

    /// Goes on with a call for which the fast path has found nothing to read.
    #[inline(never)]
    fn receive_later(
        &self,
        socket: &Socket,
        message: &mut Incoming<'_>,
        connection: Arc<Connection>,
    ) -> Option<Result<usize>> {
        let mut timeout = self.sock.receive_timeout(message.nonblocking());
        let mut pressure = BufferPressure::default();
        let result =
            match connection.wait_and_try_receive(socket, message, &mut timeout, &mut pressure) {
                Ok(Some(len)) => Ok(len as usize),
                Ok(None) => return self.receive_from(&connection, socket, message, timeout),
                Err(error) => Err(error),
            };
        self.count_received(&connection, result.unwrap_or(0), &pressure);
        Some(result)
    }

    #[inline(never)]
    fn receive_slow(&self, socket: &Socket, message: &mut Incoming<'_>) -> Option<Result<usize>> {
        if message.error_queue() {
            return None;
        }
        let mut timeout = self.sock.receive_timeout(message.nonblocking());
        if self.state().has_handshake() {
            let waited = if message.urgent() {
                Err(EINVAL)
            } else {
                self.await_handshake(socket, &mut timeout, false)
            };
            if let Err(error) = waited {
                return Some(Err(error));
            }
        }
        self.receive_from(&self.stream()?, socket, message, timeout)
    }

    /// The general path, for any call.
    #[inline(never)]
    fn receive_from(
        &self,
        connection: &Arc<Connection>,
        socket: &Socket,
        message: &mut Incoming<'_>,
        timeout: Timeout,
    ) -> Option<Result<usize>> {
        let mut pressure = BufferPressure::default();
        let result = connection.receive(socket, message, timeout, &mut pressure);
        if result == Err(MOVED) {
            self.count_moved_receive(connection, message.done_before_tcp());
            return None;
        }
        if message.urgent() && result.is_ok() {
            self.count_urgent_call(connection);
        } else if message.is_splice() {
            self.count_splice(connection);
        }
        // Peeked bytes are counted later, by the call that consumes them.
        let taken = result.ok().filter(|_| !message.peek());
        self.count_received(connection, taken.unwrap_or(0), &pressure);
        Some(result)
    }

    /// Returns the socket's `poll` events, or `None` if TCP's are right.
    #[inline]
    pub(super) fn readiness(self: &Arc<Self>, socket: &Socket) -> Option<u32> {
        match self.state() {
            State::Tcp | State::SendingOnTcp => None,
            State::Handshake => Some(0),
            State::Undecided => Some(poll::OUT),
            State::Stream => self.connection.peek(|stream| stream.poll(socket)),
            State::Listener => {
                let listener = self
                    .as_listener()
                    .filter(|_| self.sock.is(TcpState::Listening))?;
                Some(self.poll_listener(listener))
            }
        }
    }
}
