// SPDX-License-Identifier: GPL-2.0

//! The server's state machine: it chooses among the Proposal's offers, sends the Accept and checks
//! the Confirm (RFC 7609, sections 3.5.1.3 and 3.5.2.2).

mod first_bytes;

use self::first_bytes::FirstBytes;
use super::{
    deadline::PREPARE_MS, host::Host, reason_to_stay_on_tcp, Common, Endpoint, Step, Stop,
    MALFORMED, TIMED_OUT,
};
use crate::{
    clc::{self, AcceptConfirm, Choice, Decline, Message, Reason},
    ib::{Status, Waiter},
    llc,
    sys::{
        self,
        errno::EPROTO,
        net::{Sock, TcpState},
    },
    wire::{Instant, List, Role},
};
use kernel::{prelude::*, sync::Arc};

/// How often the server polls for the ACK of its Decline, since an ACK causes no wake-up.
const ACK_POLL_MS: u32 = 10;

/// The server's states, in the order in which it passes through them. `is_simultaneous` says that
/// the connection comes from a simultaneous open.
#[allow(clippy::large_enum_variant)] // The whole handshake is in one box.
pub enum Stage {
    Starting {
        is_simultaneous: bool,
    },
    /// The server doesn't know yet whether the client speaks CLC.
    AwaitingFirstBytes(FirstBytes),
    /// The start of the client's first CLC message has arrived.
    ReceivingProposal {
        is_simultaneous: bool,
    },
    /// These offers are usable, the best first. The server may have to wait for another
    /// connection's first contact with this client.
    Choosing(List<Choice, 4>),
    /// The Accept waits until the client can use our buffer.
    Preparing,
    /// The Accept has been sent, and the server waits for the Confirm.
    Accepted,
    /// This is a first contact, and the server waits for the reply to its CONFIRM LINK.
    ConfirmingLink,
    /// The link was not confirmed, and the client has `until` then to acknowledge our Decline.
    Declined {
        reason: Reason,
        until: Instant,
    },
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
        match *self {
            Self::Starting { is_simultaneous } => self.start(common, sock, is_simultaneous),
            Self::AwaitingFirstBytes(ref mut wait) => {
                if let Some(step) = wait.step(common, sock)? {
                    return Ok(step);
                }
                let is_simultaneous = wait.is_simultaneous;
                *self = Self::ReceivingProposal { is_simultaneous };
                Ok(Step::Again)
            }
            Self::ReceivingProposal { is_simultaneous } => {
                self.receive_proposal(common, sock, is_simultaneous)
            }
            Self::Choosing(ref choices) => {
                if !create_endpoint(common, sock, choices, waiter)? {
                    return common.wait_or(Reason::NO_ACTIVE_LINK.into());
                }
                *self = Self::Preparing;
                Ok(Step::Again)
            }
            Self::Preparing => self.send_accept(common, sock, waiter),
            Self::Accepted => self.receive_confirm(common, sock),
            Self::ConfirmingLink => self.await_link(common, sock, waiter),
            Self::Declined { reason, until } => await_decline_ack(common, sock, reason, until),
        }
    }

    fn start(
        &mut self,
        common: &mut Common,
        sock: &Sock,
        is_simultaneous: bool,
    ) -> Result<Step, Stop> {
        // If the sock has another user, the claim fails, and the Proposal is declined later.
        sock.claim();
        common.begin_exchange(sock);
        *self = Self::AwaitingFirstBytes(FirstBytes::new(is_simultaneous));
        Ok(Step::Again)
    }

    /// Receives the Proposal, and lists the offers in it that this host can use.
    #[inline(never)]
    fn receive_proposal(
        &mut self,
        common: &mut Common,
        sock: &Sock,
        is_simultaneous: bool,
    ) -> Result<Step, Stop> {
        let proposal = match common.expect_message(sock)? {
            Some(Message::Proposal(proposal)) => proposal,
            Some(_) => return Err(MALFORMED),
            None => return Ok(Step::Wait),
        };
        if sock.is(TcpState::CloseWait) {
            // The client has closed, and would answer an Accept with a reset.
            return Err(Stop::FallBack(Reason::TCP_CLOSED));
        }
        common.version = proposal.version();
        if is_simultaneous {
            return Err(Reason::SIMULTANEOUS_OPEN.into());
        }
        if let Some(reason) = reason_to_stay_on_tcp(sock, Role::Server) {
            return Err(reason.into());
        }
        common.set_timeout(PREPARE_MS);
        *self = Self::Choosing(clc::choose(&proposal, &Host::new(&common.registry, sock))?);
        Ok(Step::Again)
    }

    fn send_accept(
        &mut self,
        common: &mut Common,
        sock: &Sock,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Step, Stop> {
        if !common.send_accept_confirm(sock, waiter, AcceptConfirm::encode_accept)? {
            return Ok(Step::Wait);
        }
        *self = Self::Accepted;
        Ok(Step::Again)
    }

    /// Checks the client's Confirm, and connects the endpoint to the buffer that it names.
    #[inline(never)]
    fn receive_confirm(&mut self, common: &mut Common, sock: &Sock) -> Result<Step, Stop> {
        let Some(confirm) = common.expect_accept_confirm(sock, Role::Client)? else {
            return Ok(Step::Wait);
        };
        let endpoint = common.endpoint()?;
        let params = &mut endpoint.accept_confirm.params;
        if params.first_contact {
            params.options = confirm.params.options.answering(params.options);
            params.host_name = confirm.params.host_name;
            params.system = confirm.params.system;
        }
        let connected = clc::check_confirm(&endpoint.accept_confirm, &confirm)
            .and_then(|()| endpoint.connect(&confirm));
        if !endpoint.creates_link() {
            // The client has begun to use SMC, and would not read a Decline.
            connected.map_err(|reason| Stop::Fail(reason, EPROTO))?;
            return Ok(Step::Connected);
        }
        connected?;
        common.set_timeout(llc::CONFIRM_WAIT_MS);
        *self = Self::ConfirmingLink;
        Ok(Step::Again)
    }

    /// Waits for the link of a first contact to come up, and declines if it doesn't.
    fn await_link(
        &mut self,
        common: &mut Common,
        sock: &Sock,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Step, Stop> {
        common.expect_no_message(sock)?;
        let reason = match common.endpoint()?.link_status(waiter) {
            Status::Up => return Ok(Step::Connected),
            Status::Confirming if !common.has_timed_out() => return Ok(Step::Wait),
            Status::Confirming => Reason::LINK_TIMEOUT,
            Status::Down(Reason::LINK_LOST) => Reason::LINK_NOT_READY,
            Status::Down(reason) => reason,
        };
        common.send_decline(sock, reason)?;
        common.endpoint = None;
        let until = common.exchange_deadline(sock);
        *self = Self::Declined { reason, until };
        Ok(Step::Again)
    }
}

/// Creates the endpoint for the best choice that there are resources for. Returns false if that
/// has to wait, in which case `waiter` will be woken.
#[inline(never)]
fn create_endpoint(
    common: &mut Common,
    sock: &Sock,
    choices: &[Choice],
    waiter: &Arc<dyn Waiter>,
) -> Result<bool, Reason> {
    let host = Host::new(&common.registry, sock);
    let mut first_failure = None;
    for choice in choices {
        match Endpoint::for_server(&host, choice, waiter) {
            Err(reason) => first_failure = first_failure.or(Some(reason)),
            Ok(endpoint) => {
                common.endpoint = endpoint;
                return Ok(common.endpoint.is_some());
            }
        }
    }
    Err(first_failure.unwrap_or(Reason::NO_DEVICE))
}

/// Falls back for `reason` once it is certain that no Decline of the client's has crossed ours.
fn await_decline_ack(
    common: &mut Common,
    sock: &Sock,
    reason: Reason,
    until: Instant,
) -> Result<Step, Stop> {
    // Whatever the client sent before it had our Decline arrives before its ACK does.
    let is_settled = sock.is_acknowledged() || sock.is(TcpState::Closed);
    let mut start = [0; 5];
    let has_data = sock.peek_in_band(&mut start) != 0;
    if Decline::starts(&start) || (!is_settled && until <= sys::now()) {
        return Err(TIMED_OUT);
    }
    if is_settled || has_data {
        return Err(Stop::FallBack(reason));
    }
    common.set_timeout(ACK_POLL_MS);
    Ok(Step::Wait)
}
