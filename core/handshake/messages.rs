// SPDX-License-Identifier: GPL-2.0

//! Sending and receiving CLC messages on the TCP connection, without blocking.

use super::{has_ended, Common, Stop, MALFORMED, TIMED_OUT};
use crate::{
    cdc::{Marker, Parsed},
    clc::{AcceptConfirm, Decline, Frame, Message, Reason},
    ib::Waiter,
    sys::net::{Sock, TcpState},
    wire::Role,
};
use kernel::{prelude::*, sync::Arc};

impl Common {
    /// Sends the message that `encode` writes, and starts the wait for its answer.
    pub(super) fn send(
        &mut self,
        sock: &Sock,
        encode: impl FnOnce(&mut Frame),
    ) -> Result<(), Stop> {
        self.frame.clear();
        encode(&mut self.frame);
        let is_closed = || sock.is(TcpState::Closed);
        // A send on a closed sock would consume the pending error, which the program must see.
        let sent = if is_closed() {
            Err(EPIPE)
        } else {
            sock.send_in_band(self.frame.bytes())
        };
        self.frame.clear();
        self.deadline = Some(self.exchange_deadline(sock));
        sent.map_err(|error| {
            if is_closed() {
                Stop::FallBack(Reason::TCP_CLOSED)
            } else {
                Stop::Fail(Reason::MEMORY, error)
            }
        })
    }

    /// Sends our Accept or Confirm if the peer can use our buffer by now. Returns whether the
    /// message was sent.
    pub(super) fn send_accept_confirm(
        &mut self,
        sock: &Sock,
        waiter: &Arc<dyn Waiter>,
        encode: fn(&AcceptConfirm, &mut Frame),
    ) -> Result<bool, Stop> {
        let endpoint = self.endpoint()?;
        if !endpoint.try_complete_message(waiter)? {
            return self.wait_or(Reason::REGISTRATION.into()).map(|_| false);
        }
        endpoint.is_advertised = true;
        let accept_confirm = endpoint.accept_confirm;
        self.send(sock, |frame| encode(&accept_confirm, frame))?;
        Ok(true)
    }

    pub(super) fn send_decline(&mut self, sock: &Sock, reason: Reason) -> Result<(), Stop> {
        // If a part of a message has arrived, a fallback would give the rest to the program.
        if !self.frame.is_empty() {
            return Err(MALFORMED);
        }
        let decline = Decline::new(self.version, self.registry.peer_id, reason);
        self.send(sock, |frame| decline.encode(frame))
    }

    /// Returns the peer's next message once all of it has arrived, and consumes no byte beyond it.
    /// A Decline stops the handshake.
    pub(super) fn poll_message(&mut self, sock: &Sock) -> Result<Option<Message>, Stop> {
        loop {
            let count = sock.receive_in_band(self.frame.space());
            if count == 0 {
                return Ok(None);
            }
            if self.frame.fill(count).map_err(|_| MALFORMED)? {
                let message = self.frame.parse().map_err(|_| MALFORMED)?;
                self.frame.clear();
                return match message {
                    Message::Decline(decline) => Err(Stop::Declined(decline)),
                    message => Ok(Some(message)),
                };
            }
        }
    }

    /// Polls for a message that the peer has to send. The handshake stops if the TCP connection
    /// ends or the deadline passes first.
    pub(super) fn expect_message(&mut self, sock: &Sock) -> Result<Option<Message>, Stop> {
        let ended = has_ended(sock);
        match self.poll_message(sock)? {
            None if ended && self.frame.is_empty() => Err(Stop::FallBack(Reason::TCP_CLOSED)),
            None if ended => Err(MALFORMED),
            None if self.has_timed_out() => Err(TIMED_OUT),
            message => Ok(message),
        }
    }

    /// Polls for the Accept if the peer is a server, or for the Confirm if it is a client.
    #[inline(never)]
    pub(super) fn expect_accept_confirm(
        &mut self,
        sock: &Sock,
        peer: Role,
    ) -> Result<Option<AcceptConfirm>, Stop> {
        match (self.expect_message(sock)?, peer) {
            (Some(Message::Accept(message)), Role::Server)
            | (Some(Message::Confirm(message)), Role::Client) => Ok(Some(message)),
            (Some(_), _) => Err(MALFORMED),
            (None, _) => Ok(None),
        }
    }

    /// Checks that the peer sends nothing but a Decline while the link is being confirmed. A FIN
    /// doesn't stop the handshake, because it can overtake the peer's reply on the link.
    #[inline(never)]
    pub(super) fn expect_no_message(&mut self, sock: &Sock) -> Result<(), Stop> {
        // So can the marker of a peer that has connected, and already returns to TCP.
        let mut start = [0; Marker::SIZE];
        if self.frame.is_empty()
            && sock.peek_in_band(&mut start) == Marker::SIZE
            && Marker::parse(&start) != Parsed::Other
            && !sock.is(TcpState::Closed)
        {
            return Ok(());
        }
        match self.poll_message(sock)? {
            Some(_) => Err(MALFORMED),
            None if sock.is(TcpState::Closed) => Err(Stop::FallBack(Reason::TCP_CLOSED)),
            None => Ok(()),
        }
    }
}
