// SPDX-License-Identifier: GPL-2.0

//! The client's state machine: it sends the Proposal, checks the Accept and sends the Confirm
//! (RFC 7609, sections 3.5.1.2 and 3.5.1.4).

mod proposal;

use self::proposal::Reservations;
use super::{
    deadline::PREPARE_MS, has_ended, local, peek_start, reason_to_stay_on_tcp, Common, Endpoint,
    Phase, Step, Stop, TIMED_OUT,
};
use crate::{
    clc::{self, AcceptConfirm, Proposal, Reason, Start},
    core::{Connection, Registry},
    ib::{Status, Waiter},
    sys::{
        self,
        net::{Sock, SynAck, TcpState},
    },
    wire::Role,
};
use kernel::sync::Arc;

/// The longest time for which TCP delays an ACK.
const DELAYED_ACK_MS: u32 = 200;
/// No server stops waiting for a Proposal sooner than this. So data that arrives earlier comes from
/// a server that doesn't speak CLC.
const MIN_SERVER_WAIT_MS: u32 = 500;

/// The client's states, in the order in which it passes through them.
#[allow(clippy::large_enum_variant)] // The whole handshake is in one box.
pub enum Stage {
    /// TCP's handshake is in progress.
    Connecting,
    /// The program has made TCP delay the last ACK of its handshake, so the server doesn't know of
    /// the connection yet. A health check resets the connection in this state.
    Unacknowledged,
    /// TCP is connected, and both ends have sent the SMC option.
    Established,
    /// The Proposal has been sent, and the client waits for the Accept.
    Proposed(Proposal, #[allow(dead_code)] Reservations),
    /// The Confirm waits until the server can use our buffer.
    Preparing,
    /// The Confirm of a first contact has been sent, and the client waits for CONFIRM LINK.
    Confirmed,
}

impl Stage {
    /// Takes one step from the current state.
    #[inline(never)]
    pub fn step(
        &mut self,
        common: &mut Common,
        sock: &Sock,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Step, Stop> {
        match self {
            Self::Connecting => self.await_syn_ack(common, sock),
            Self::Unacknowledged => self.await_delayed_ack(common, sock),
            Self::Established => self.start(common, sock),
            Self::Proposed(proposal, _) => {
                if !may_receive_reply(common, sock)? {
                    return common.wait_or(TIMED_OUT);
                }
                if !receive_accept(common, sock, proposal)? {
                    return Ok(Step::Wait);
                }
                common.set_timeout(PREPARE_MS);
                *self = Self::Preparing;
                Ok(Step::Again)
            }
            Self::Preparing => self.send_confirm(common, sock, waiter),
            Self::Confirmed => await_link(common, sock, waiter),
        }
    }

    /// Waits for TCP to connect, and goes on only if the SYN-ACK has agreed to SMC.
    fn await_syn_ack(&mut self, common: &mut Common, sock: &Sock) -> Result<Step, Stop> {
        if sock.is(TcpState::SynSent) || sock.is(TcpState::SynReceived) {
            return Ok(Step::Wait);
        }
        if sock.is(TcpState::Closed) {
            return Err(Stop::FallBack(Reason::TCP_CLOSED));
        }
        match sock.syn_ack() {
            // A socket that has connected to itself has no server to answer it.
            _ if sock.is_own_peer() => return Err(Stop::FallBack(Reason::PEER_NOT_SMC)),
            SynAck::Plain => return Err(Stop::FallBack(Reason::PEER_NOT_SMC)),
            SynAck::Mirrored => return Err(Stop::FallBack(Reason::OPTION_MIRRORED)),
            SynAck::Missing => return Ok(Step::SimultaneousOpen),
            SynAck::Agreed => {}
        }
        common.started = sys::now();
        // A connection that will be declined doesn't wait. A sockmap may send without calling us,
        // and the Decline has to precede its data.
        if sock.owes_ack() && reason_to_stay_on_tcp(sock, Role::Client).is_none() {
            common.phase = Phase::Undecided;
            common.set_timeout(DELAYED_ACK_MS);
            *self = Self::Unacknowledged;
        } else {
            *self = Self::Established;
        }
        Ok(Step::Again)
    }

    /// Holds back TCP's last ACK until the program wants to send or the delay is over.
    fn await_delayed_ack(&mut self, common: &Common, sock: &Sock) -> Result<Step, Stop> {
        if sock.owes_ack() && sock.is(TcpState::Established) {
            if !common.wants_to_send && !common.has_timed_out() {
                return Ok(Step::Wait);
            }
            sock.send_ack();
        }
        *self = Self::Established;
        Ok(Step::Again)
    }

    /// Claims the sock, and sends the Proposal unless the server can be reached without CLC.
    fn start(&mut self, common: &mut Common, sock: &Sock) -> Result<Step, Stop> {
        common.phase = Phase::Negotiating;
        if sock.is(TcpState::Closed) {
            return Err(Stop::FallBack(Reason::TCP_CLOSED));
        }
        if sock.has_tcp_data() && peek_start(sock) == Start::Data {
            return Err(Stop::FallBack(Reason::CLC_TIMEOUT));
        }
        if !sock.claim() {
            return Err(Reason::OPTION_UNSUPPORTED.into());
        }
        if let Some(reason) = reason_to_stay_on_tcp(sock, Role::Client) {
            return Err(reason.into());
        }
        let suggested = common.suggested_server.take();
        if let Some(connection) =
            local::connect_without_clc(&common.registry, sock, suggested.as_deref())
        {
            return Ok(Step::ConnectedLocally(connection));
        }
        self.send_proposal(common, sock)?;
        Ok(Step::Again)
    }

    #[inline(never)]
    fn send_proposal(&mut self, common: &mut Common, sock: &Sock) -> Result<(), Stop> {
        self.prepare_proposal(common, sock)?;
        let Self::Proposed(proposal, _) = self else {
            return Err(Reason::INTERNAL.into());
        };
        common.send(sock, |frame| proposal.encode(frame))
    }

    fn send_confirm(
        &mut self,
        common: &mut Common,
        sock: &Sock,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Step, Stop> {
        if !common.send_accept_confirm(sock, waiter, AcceptConfirm::encode_confirm)? {
            return Ok(Step::Wait);
        }
        if !common.endpoint()?.creates_link() {
            return Ok(Step::Connected);
        }
        *self = Self::Confirmed;
        Ok(Step::Again)
    }
}

/// Connects a client to `child` without CLC, if nothing would keep [`Stage::step`] from doing so
/// at once. Sleeps.
pub fn connect_at_once(sock: &Sock, child: &Sock) -> Option<Arc<Connection>> {
    let is_ready = sock.is(TcpState::Established)
        && sock.syn_ack() == SynAck::Agreed
        && !sock.owes_ack()
        && !sock.has_tcp_data()
        && sock.claim()
        && reason_to_stay_on_tcp(sock, Role::Client).is_none();
    let registry = Registry::get().filter(|_| is_ready)?;
    local::connect_without_clc(&registry, sock, Some(child))
}

/// Returns whether the server's bytes may be consumed as a CLC message. Once the server may have
/// stopped waiting for the Proposal, they have to start with an eye catcher.
fn may_receive_reply(common: &Common, sock: &Sock) -> Result<bool, Stop> {
    if !common.frame.is_empty() || common.elapsed_ms() < MIN_SERVER_WAIT_MS {
        return Ok(true);
    }
    match peek_start(sock) {
        // The server's program has begun to send on TCP, so the server drops our Proposal.
        Start::Data => Err(Stop::FallBack(Reason::CLC_TIMEOUT)),
        // If the connection has ended, the attempt to receive reports that.
        Start::Nothing | Start::Unclear => Ok(has_ended(sock)),
        Start::Message => Ok(true),
    }
}

/// Checks the server's Accept, and creates the endpoint for it. Returns false if the Accept hasn't
/// arrived yet.
#[inline(never)]
fn receive_accept(common: &mut Common, sock: &Sock, proposal: &Proposal) -> Result<bool, Stop> {
    let Some(accept) = common.expect_accept_confirm(sock, Role::Server)? else {
        return Ok(false);
    };
    common.version = accept.params.version;
    clc::check_accept(proposal, &accept)?;
    let endpoint = Endpoint::for_client(&common.registry, sock, proposal, &accept)?;
    common.endpoint.insert(endpoint).connect(&accept)?;
    Ok(true)
}

/// Waits for the link of a first contact to come up.
fn await_link(common: &mut Common, sock: &Sock, waiter: &Arc<dyn Waiter>) -> Result<Step, Stop> {
    common.expect_no_message(sock)?;
    match common.endpoint()?.link_status(waiter) {
        Status::Up => Ok(Step::Connected),
        // Even if the link has failed, it is the server's turn to decline.
        Status::Confirming | Status::Down(_) => common.wait_or(TIMED_OUT),
    }
}
