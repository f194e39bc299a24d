// SPDX-License-Identifier: GPL-2.0

//! The CLC handshake on a TCP connection, in either role.
//!
//! It never waits for the peer: `advance` does what can be done and says when to call it again at
//! the latest. So a pending handshake holds no thread, and any thread can drive it.
//!
//! Only the end whose turn it is may decline. Otherwise two messages could cross, and one of them
//! would reach a program. The C client also declines out of turn, when CONFIRM LINK is late, so a
//! server that has declined then makes sure that the two didn't cross.

mod client;
mod endpoint;
mod host;
mod over_ism;
mod over_local;
mod over_rdma;
mod server;

use self::endpoint::Endpoint;
use super::{log_end, Connection, Registry, Waiter};
use crate::{
    clc::{self, Decline, Frame, Grant, Message, Reason},
    sys::{
        self,
        errno::{ECONNABORTED, EPROTO},
        net::{Sock, TcpState},
    },
    wire::{Instant, Role, Version},
};
use kernel::{prelude::*, sync::Arc};

/// How long an end may wait for its link group before it answers. The peer waits `clc::WAIT_MS`.
const PREPARE_MS: u32 = 4000;

pub enum Outcome {
    Smc(Arc<Connection>, Version),
    /// The TCP connection is the program's, as it is.
    Tcp {
        reason: Reason,
        peer_diagnosis: Reason,
    },
    /// The TCP connection must be reset.
    Failed {
        reason: Reason,
        error: Error,
    },
}

pub enum Progress {
    /// Until TCP or the waiter is woken, or the deadline passes.
    Pending(Option<Instant>),
    Done(Outcome),
}

/// Why a handshake ends without SMC.
enum Stop {
    /// Nothing has been said, and nothing need be.
    Silent(Reason),
    Decline(Reason),
    Declined(Decline),
    Fail(Reason, Error),
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Decline(reason)
    }
}

const MALFORMED: Stop = Stop::Fail(Reason::CLC_MALFORMED, EPROTO);
const LATE: Stop = Stop::Fail(Reason::CLC_TIMEOUT, ETIMEDOUT);

/// What one step achieved.
enum Step {
    Again,
    Wait,
    Connected,
    /// With no message, by the local device.
    Joined(Arc<Connection>),
}

/// What both roles have.
struct Common {
    registry: Arc<Registry>,
    frame: Frame,
    /// Of the Decline that we would send.
    version: Version,
    deadline: Option<Instant>,
    endpoint: Option<Endpoint>,
}

#[allow(clippy::large_enum_variant)] // The whole handshake is in one box.
enum Side {
    Client(client::Stage),
    Server(server::Stage),
}

/// Dropping it gives back what it holds, and sleeps.
pub struct Handshake {
    common: Common,
    side: Side,
}

impl Handshake {
    pub fn new(role: Role) -> Result<KBox<Self>> {
        let slot = KBox::new_uninit(GFP_KERNEL_ACCOUNT)?;
        let registry = Registry::get().ok_or(ENODEV)?;
        let common = Common {
            registry,
            frame: Frame::new(),
            version: Version::V1,
            deadline: None,
            endpoint: None,
        };
        let side = match role {
            Role::Client => Side::Client(client::Stage::Connecting),
            Role::Server => Side::Server(server::Stage::Starting),
        };
        Ok(slot.write(Self { common, side }))
    }

    /// Sleeps, but only for memory and devices.
    pub fn advance(&mut self, sock: &Sock, waiter: &Arc<dyn Waiter>) -> Progress {
        let common = &mut self.common;
        loop {
            let step = match &mut self.side {
                Side::Client(stage) => stage.step(common, sock, waiter),
                Side::Server(stage) => stage.step(common, sock, waiter),
            };
            return Progress::Done(match step {
                Ok(Step::Again) => continue,
                Ok(Step::Wait) => return Progress::Pending(common.deadline),
                Ok(Step::Connected) => match common
                    .endpoint
                    .take()
                    .ok_or(Reason::NO_ACTIVE_LINK)
                    .and_then(|endpoint| {
                        let version = endpoint.grant.terms.version;
                        Ok(Outcome::Smc(endpoint.go_live()?, version))
                    }) {
                    Ok(outcome) => outcome,
                    Err(reason) => common.stop(sock, Stop::Fail(reason, ECONNABORTED)),
                },
                Ok(Step::Joined(connection)) => Outcome::Smc(connection, Version::V2),
                Err(stop) => common.stop(sock, stop),
            });
        }
    }
}

impl Common {
    fn allow(&mut self, ms: u32) {
        self.deadline = Some(sys::now().after(ms));
    }

    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= sys::now())
    }

    /// Waits on, or gives `stop` if the time is up.
    fn wait_or(&self, stop: Stop) -> Result<Step, Stop> {
        if self.is_late() {
            Err(stop)
        } else {
            Ok(Step::Wait)
        }
    }

    fn endpoint(&mut self) -> Result<&mut Endpoint, Stop> {
        self.endpoint
            .as_mut()
            .ok_or(Stop::Decline(Reason::NO_ACTIVE_LINK))
    }

    /// Sends the message that `encode` writes, and starts the wait for its answer.
    fn send(&mut self, sock: &Sock, encode: impl FnOnce(&mut Frame)) -> Result<(), Stop> {
        self.frame.clear();
        encode(&mut self.frame);
        let closed = || sock.is(TcpState::Closed);
        // A send would take the error that is the program's to find.
        let sent = if closed() {
            Err(EPIPE)
        } else {
            sock.send_in_band(self.frame.bytes())
        };
        self.frame.clear();
        self.allow(clc::WAIT_MS);
        sent.map_err(|error| {
            if closed() {
                Stop::Silent(Reason::TCP_CLOSED)
            } else {
                Stop::Fail(Reason::MEMORY, error)
            }
        })
    }

    /// Sends our Accept or Confirm, once the peer can use our buffer. Returns whether it has.
    fn grant(
        &mut self,
        sock: &Sock,
        waiter: &Arc<dyn Waiter>,
        encode: fn(&Grant, &mut Frame),
    ) -> Result<bool, Stop> {
        let endpoint = self.endpoint()?;
        if !endpoint.is_ready(waiter)? {
            return self.wait_or(Reason::REGISTRATION.into()).map(|_| false);
        }
        endpoint.granted = true;
        let grant = endpoint.grant;
        self.send(sock, |frame| encode(&grant, frame))
            .map(|()| true)
    }

    /// The peer's next message, once it is whole. Takes no byte beyond it.
    fn poll_message(&mut self, sock: &Sock) -> Result<Option<Message>, Stop> {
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

    /// The same, where the peer owes us one.
    fn expect_message(&mut self, sock: &Sock) -> Result<Option<Message>, Stop> {
        let ended = !sock.is(TcpState::Established) && !sock.is(TcpState::SynReceived);
        match self.poll_message(sock)? {
            None if ended && self.frame.is_empty() => Err(Stop::Silent(Reason::TCP_CLOSED)),
            None if ended => Err(MALFORMED),
            None if self.is_late() => Err(LATE),
            message => Ok(message),
        }
    }

    /// While the link is confirmed, the peer may only decline. A FIN can overtake its reply.
    fn expect_silence(&mut self, sock: &Sock) -> Result<(), Stop> {
        match self.poll_message(sock)? {
            Some(_) => Err(MALFORMED),
            None if sock.is(TcpState::Closed) => Err(Stop::Silent(Reason::TCP_CLOSED)),
            None => Ok(()),
        }
    }

    fn decline(&mut self, sock: &Sock, reason: Reason) -> Result<(), Stop> {
        // If half of a message has arrived, the program would get the rest.
        if !self.frame.is_empty() {
            return Err(MALFORMED);
        }
        let decline = Decline::new(self.version, self.registry.peer_id, reason);
        self.send(sock, |frame| decline.encode(frame))
    }

    fn stop(&mut self, sock: &Sock, stop: Stop) -> Outcome {
        let tcp = |reason| Outcome::Tcp {
            reason,
            peer_diagnosis: Reason::NONE,
        };
        match stop {
            Stop::Silent(reason) => tcp(reason),
            Stop::Decline(reason) => match self.decline(sock, reason) {
                Ok(()) => tcp(reason),
                Err(stop) => self.stop(sock, stop),
            },
            Stop::Declined(decline) => {
                if let Some(endpoint) = self.endpoint.take() {
                    endpoint.declined(decline.out_of_sync);
                }
                Outcome::Tcp {
                    reason: Reason::PEER_DECLINED,
                    peer_diagnosis: decline.diagnosis,
                }
            }
            Stop::Fail(reason, error) => {
                log_end("a handshake", reason);
                Outcome::Failed { reason, error }
            }
        }
    }
}
