// SPDX-License-Identifier: GPL-2.0

//! Sending, receiving and polling, by whichever carrier the socket has.

use super::{Carrier, SmcSocket};
use crate::{
    clc::Reason,
    core::{stats::Strain, Connection, Glance},
    sys::{
        errno::{EALREADY, EISCONN},
        net::{poll, Incoming, Outgoing, Patience, Socket, TcpState},
    },
    wire::Role,
};
use kernel::{prelude::*, sync::Arc};

impl SmcSocket {
    /// `look` must not sleep.
    #[inline(always)]
    fn peek_stream<R>(&self, look: impl FnOnce(&Arc<Connection>) -> Option<R>) -> Option<R> {
        (self.carrier() == Carrier::Stream)
            .then(|| self.connection.peek(look))
            .flatten()
    }

    #[inline(never)]
    fn await_handshake(&self, socket: &Socket, patience: &mut Patience) -> Result {
        let is_over = || self.carrier() != Carrier::Handshake;
        while !is_over() {
            socket.sleep_unless(patience, is_over)?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn send(
        &self,
        socket: &Socket,
        message: &mut Outgoing<'_>,
    ) -> Option<Result<usize>> {
        let sent = self.peek_stream(|connection| {
            let len = connection.try_send(message)?;
            self.count_sent(connection, len, &Strain::default());
            Some(len)
        });
        sent.map(Ok).or_else(|| self.send_any(socket, message))
    }

    #[inline(never)]
    fn send_any(&self, socket: &Socket, message: &mut Outgoing<'_>) -> Option<Result<usize>> {
        let mut patience = self.sock.send_patience(message.nonblocking());
        if message.fast_open() {
            match self.carrier() {
                Carrier::Handshake => return Some(Err(EALREADY)),
                Carrier::Stream => return Some(Err(EISCONN)),
                // Its data goes in the SYN, before any handshake could.
                _ if self.sock.is(TcpState::Closed) => {
                    self.explain(Reason::OPTION_UNSUPPORTED, Reason::NONE);
                    self.count_fallback(Role::Client, Reason::OPTION_UNSUPPORTED);
                }
                _ => {}
            }
            if self.carrier() == Carrier::Tcp {
                self.sock.set_smc_option(false);
            }
        }
        if let Err(error) = self.await_handshake(socket, &mut patience) {
            return Some(Err(error));
        }
        let (connection, mut strain) = (self.stream()?, Strain::default());
        if message.urgent() {
            self.count_urgent_call(&connection);
        }
        let result = message.send_as_tcp(&self.sock, |message| {
            connection.send(socket, message, patience, &mut strain)
        });
        self.count_sent(&connection, result.unwrap_or(0), &strain);
        Some(result)
    }

    #[inline]
    pub(super) fn receive(
        &self,
        socket: &Socket,
        message: &mut Incoming<'_>,
    ) -> Option<Result<usize>> {
        let seen = self.peek_stream(|connection| {
            // Its answer may fault.
            (!message.asks_for_unread(&self.sock)).then_some(())?;
            let mut strain = Strain::default();
            let seen = connection.glance(message, &mut strain);
            if let Glance::Took(len) = seen {
                self.count_received(connection, len as usize, &strain);
            }
            Some(seen)
        });
        match seen {
            Some(Glance::Took(len)) => Some(Ok(len as usize)),
            seen => self.receive_any(socket, message, seen),
        }
    }

    #[inline(never)]
    fn receive_any(
        &self,
        socket: &Socket,
        message: &mut Incoming<'_>,
        seen: Option<Glance>,
    ) -> Option<Result<usize>> {
        if message.error_queue() {
            return None;
        }
        let mut patience = self.sock.receive_patience(message.nonblocking());
        if self.carrier() == Carrier::Handshake {
            let waited = if message.urgent() {
                Err(EINVAL)
            } else {
                self.await_handshake(socket, &mut patience)
            };
            if let Err(error) = waited {
                return Some(Err(error));
            }
        }
        let (connection, mut strain) = (self.stream()?, Strain::default());
        let result = connection.receive(socket, message, seen, patience, &mut strain);
        if message.urgent() && result.is_ok() {
            self.count_urgent_call(&connection);
        } else if message.is_splice() {
            self.count_splice(&connection);
        }
        // A peek's bytes are counted when they are taken.
        let taken = result.ok().filter(|_| !message.peek());
        self.count_received(&connection, taken.unwrap_or(0), &strain);
        Some(result)
    }

    #[inline]
    pub(super) fn readiness(self: &Arc<Self>) -> Option<u32> {
        match self.carrier() {
            Carrier::Tcp => None,
            Carrier::Handshake => Some(0),
            Carrier::Stream => self.connection.peek(|stream| Some(stream.poll())),
            Carrier::Listener => {
                let listener = self
                    .as_listener()
                    .filter(|_| self.sock.is(TcpState::Listening))?;
                listener.note_attention();
                if !listener.has_ready() {
                    self.catch_up(listener);
                }
                Some(if listener.has_ready() { poll::IN } else { 0 })
            }
        }
    }
}
