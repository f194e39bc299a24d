// SPDX-License-Identifier: GPL-2.0

//! The CLC handshake on a TCP connection, as a client or as a server.
//!
//! The client sends a Proposal, the server answers with an Accept, and the client ends with a
//! Confirm. Either end may send a Decline instead, and the connection then falls back to TCP. At
//! first contact on SMC-R, both ends also wait for CONFIRM LINK. RFC 7609 describes version 1's
//! flows in sections 3.5.1 and 3.5.2, and their errors in appendix C.
//!
//! The handshake never waits for the peer: [`Handshake::advance`] does what can be done now, and
//! says when it must be called again at the latest. So a pending handshake holds no thread, and any
//! thread can drive it.
//!
//! Only the end whose turn it is may decline (RFC 7609, appendix C.3). Otherwise two messages could
//! cross, and one of them would reach a program. The C module's client also declines out of turn,
//! when CONFIRM LINK is late, so a server that has declined at that point checks that two Declines
//! didn't cross.
//!
//! The SMC option doesn't prove that a Proposal will come, since a middlebox may have stripped it
//! from the SYN-ACK. So a server peeks at the first bytes before it consumes them, and gives the
//! connection to its program if the client stays silent.
//!
//! `client` and `server` are the two state machines, and `endpoint` has the resources that they set
//! up. The code of each transport is in `smcr`, `smcd` or `local`, and `endpoint::route` dispatches
//! to it.
//!
//! Messages and endpoints are large. The functions that hold one are not inlined, so that their
//! frames don't add up on the kernel's stack.

mod client;
mod deadline;
mod endpoint;
mod host;
mod local;
mod messages;
mod server;
mod smcd;
mod smcr;

use self::endpoint::Endpoint;
use super::{log_end, Connection, Namespace, Registry};
use crate::{
    clc::{Decline, Frame, Reason, Start},
    ib::Waiter,
    sys::{
        self,
        errno::{ECONNABORTED, EPROTO},
        net::{Sock, TcpState},
    },
    wire::{Instant, Role, Version},
};
use core::ops::ControlFlow;
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};

/// How a handshake has ended.
pub enum Outcome {
    /// The connection uses SMC, in this version of the protocol.
    Smc(Arc<Connection>, Version),
    /// The connection has fallen back, and the program uses the TCP connection as it is.
    Tcp {
        reason: Reason,
        /// The code in the peer's Decline, if it sent one.
        peer_diagnosis: Reason,
    },
    /// The TCP connection must be reset.
    Failed { reason: Reason, error: Error },
}

/// What the program sees while the handshake is pending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The connection is still being made.
    Negotiating,
    /// The socket is connected, but may still use either SMC or TCP. [`Handshake::prepare_to_send`]
    /// must be called before the program sends.
    Undecided,
    /// The connection has fallen back for this reason, and the program may send. The first bytes
    /// that arrive may still be a CLC message.
    SendingOnTcp(Reason),
}

/// The result of [`Handshake::advance`].
pub enum Progress {
    /// The handshake must be advanced again when TCP or the waiter is woken, or at the deadline.
    Pending(Phase, Option<Instant>),
    Done(Outcome),
}

/// Why a handshake ends without SMC.
enum Stop {
    /// The connection falls back, and no Decline has to be sent.
    FallBack(Reason),
    /// The connection falls back after we have sent a Decline.
    Decline(Reason),
    /// The peer has sent this Decline.
    Declined(Decline),
    /// The connection is reset, and the program gets this error.
    Fail(Reason, Error),
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Decline(reason)
    }
}

const MALFORMED: Stop = Stop::Fail(Reason::CLC_MALFORMED, EPROTO);
const TIMED_OUT: Stop = Stop::Fail(Reason::CLC_TIMEOUT, ETIMEDOUT);

/// The result of one step of a state machine.
enum Step {
    /// The next step can be taken at once.
    Again,
    /// Nothing more can be done before a wake-up or the deadline.
    Wait,
    /// The exchange is complete, and the endpoint can be opened.
    Connected,
    /// The local device has connected the two ends, and no CLC message was sent.
    ConnectedLocally(Arc<Connection>),
    /// The two SYNs have crossed, so this end goes on as a server.
    SimultaneousOpen,
}

/// The state that the client and the server have in common.
struct Common {
    registry: Arc<Registry>,
    /// The message that is being sent or received.
    frame: Frame,
    /// The version that our Decline would have.
    version: Version,
    /// When the current wait ends.
    deadline: Option<Instant>,
    /// When the current exchange began.
    started: Instant,
    phase: Phase,
    /// The program has tried to send in [`Phase::Undecided`].
    wants_to_send: bool,
    endpoint: Option<Endpoint>,
    /// A sock in this kernel that may be the other end of a client's connection.
    suggested_server: Option<ARef<Sock>>,
}

#[allow(clippy::large_enum_variant)] // The whole handshake is in one box.
enum Side {
    Client(client::Stage),
    Server(server::Stage),
}

/// A handshake in progress. Dropping it releases its resources, and sleeps.
pub struct Handshake {
    common: Common,
    side: Side,
}

impl Handshake {
    /// How soon either end tries again that has found no memory to start its handshake.
    pub const ALLOCATION_RETRY_MS: u32 = 20;

    #[inline(never)]
    pub fn new(role: Role) -> Result<KBox<Self>> {
        let slot = KBox::new_uninit(GFP_KERNEL_ACCOUNT)?;
        let registry = Registry::get().ok_or(ENODEV)?;
        let common = Common {
            registry,
            frame: Frame::new(),
            version: Version::V1,
            deadline: None,
            started: sys::now(),
            phase: Phase::Negotiating,
            wants_to_send: false,
            endpoint: None,
            suggested_server: None,
        };
        let side = match role {
            Role::Client => Side::Client(client::Stage::Connecting),
            Role::Server => Side::Server(server::Stage::Starting {
                is_simultaneous: false,
            }),
        };
        Ok(slot.write(Self { common, side }))
    }

    /// Returns whether a client in this kernel has made the end of `child` already. The child then
    /// needs no handshake, but only [`Self::accept_paired`]. Sleeps.
    pub fn is_paired(child: &Sock) -> bool {
        Registry::get().is_some_and(|registry| local::is_paired(&registry, child))
    }

    /// Takes the end that a client in this kernel has made for `child`. Sleeps.
    pub fn accept_paired(child: &Sock) -> Outcome {
        child.claim();
        match Registry::get().and_then(|it| local::accept_without_clc(&it, child)) {
            Some(connection) => Outcome::Smc(connection, Version::V2),
            // The end has expired, and the child was reset with it.
            None => Outcome::Failed {
                reason: Reason::NO_ACTIVE_LINK,
                error: ECONNABORTED,
            },
        }
    }

    pub fn has_local_device() -> bool {
        Registry::peek(|it| it.local.is_some()) == Some(true)
    }

    /// Makes the handshake of a client whose SYN is out, unless it can do without one. `child` is a
    /// sock that TCP has created during its `connect`. Sleeps.
    pub fn for_client(
        sock: &Sock,
        child: &mut Option<ARef<Sock>>,
    ) -> ControlFlow<Progress, KBox<Self>> {
        if let Some(connection) = child
            .as_ref()
            .and_then(|it| client::connect_at_once(sock, it))
        {
            return ControlFlow::Break(Progress::Done(Outcome::Smc(connection, Version::V2)));
        }
        match Self::new(Role::Client) {
            Ok(mut handshake) => {
                handshake.common.suggested_server = child.take();
                ControlFlow::Continue(handshake)
            }
            Err(_) if sock.is(TcpState::Closed) => {
                ControlFlow::Break(Progress::Done(Outcome::Tcp {
                    reason: Reason::TCP_CLOSED,
                    peer_diagnosis: Reason::NONE,
                }))
            }
            // The SYN has promised a Proposal or a Decline, and either needs this memory.
            Err(_) => {
                let retry = sys::now().after(Self::ALLOCATION_RETRY_MS);
                ControlFlow::Break(Progress::Pending(Phase::Negotiating, Some(retry)))
            }
        }
    }

    /// Notes that the program wants to send. The next `advance` leaves [`Phase::Undecided`] for
    /// good.
    pub fn prepare_to_send(&mut self) {
        self.common.wants_to_send = true;
    }

    /// Takes every step that is possible now. It sleeps for memory and devices, but never for the
    /// peer.
    pub fn advance(&mut self, sock: &Sock, waiter: &Arc<dyn Waiter>) -> Progress {
        sys::might_sleep();
        let common = &mut self.common;
        loop {
            let step = match &mut self.side {
                Side::Client(stage) => stage.step(common, sock, waiter),
                Side::Server(stage) => stage.step(common, sock, waiter),
            };
            match step {
                Ok(Step::Again) => {}
                Ok(Step::SimultaneousOpen) => {
                    self.side = Side::Server(server::Stage::Starting {
                        is_simultaneous: true,
                    });
                }
                Ok(Step::Wait) => return Progress::Pending(common.phase, common.next_poll(sock)),
                Ok(Step::Connected) => return Progress::Done(common.complete(sock)),
                Ok(Step::ConnectedLocally(connection)) => {
                    return Progress::Done(Outcome::Smc(connection, Version::V2))
                }
                Err(stop) => return Progress::Done(common.stop(sock, stop)),
            }
        }
    }
}

impl Common {
    fn endpoint(&mut self) -> Result<&mut Endpoint, Stop> {
        self.endpoint
            .as_mut()
            .ok_or(Stop::Decline(Reason::NO_ACTIVE_LINK))
    }

    /// Ends a handshake whose exchange is complete. It is too late to decline, so an endpoint that
    /// can't be opened resets the connection.
    fn complete(&mut self, sock: &Sock) -> Outcome {
        match self.open_endpoint() {
            Ok(outcome) => outcome,
            Err(reason) => self.stop(sock, Stop::Fail(reason, ECONNABORTED)),
        }
    }

    #[inline(never)]
    fn open_endpoint(&mut self) -> Result<Outcome, Reason> {
        let endpoint = self.endpoint.take().ok_or(Reason::NO_ACTIVE_LINK)?;
        let version = endpoint.accept_confirm.params.version;
        Ok(Outcome::Smc(endpoint.open()?, version))
    }

    /// Ends a handshake without SMC, and sends the Decline if one is due.
    fn stop(&mut self, sock: &Sock, stop: Stop) -> Outcome {
        let tcp = |reason| Outcome::Tcp {
            reason,
            peer_diagnosis: Reason::NONE,
        };
        match stop {
            Stop::FallBack(reason) => tcp(reason),
            Stop::Decline(reason) => match self.send_decline(sock, reason) {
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

/// Returns why this end of an established connection can't use SMC, if there is a reason.
fn reason_to_stay_on_tcp(sock: &Sock, role: Role) -> Option<Reason> {
    let port = match role {
        Role::Client => sock.peer_port(),
        Role::Server => sock.local_port(),
    };
    let excludes = |it: &Namespace| it.exclusions.covers(Some(sock.peer_address()), port);
    if sock.has_ipsec() {
        Some(Reason::IPSEC)
    } else if sock.needs_segments() || sock.has_other_user() {
        Some(Reason::OPTION_UNSUPPORTED)
    } else if sock.net().peek(excludes) == Some(true) {
        Some(Reason::EXCLUDED)
    } else if sys::net::is_paused() {
        Some(Reason::UNLOADING)
    } else {
        None
    }
}

/// Classifies the peer's first bytes, and leaves them in TCP's receive queue.
fn peek_start(sock: &Sock) -> Start {
    let mut bytes = [0; Start::LEN];
    let len = sock.peek_in_band(&mut bytes);
    Start::of(bytes.get(..len).unwrap_or_default())
}

/// Returns whether either end has closed or reset the TCP connection.
fn has_ended(sock: &Sock) -> bool {
    !sock.is(TcpState::Established) && !sock.is(TcpState::SynReceived)
}
