// SPDX-License-Identifier: GPL-2.0

//! The server's handshake: choose among what is proposed, accept, check the confirmation.

use super::{
    host::Host, over_ism, over_local, over_rdma, Common, Endpoint, Step, Stop, LATE, MALFORMED,
    PREPARE_MS,
};
use crate::{
    clc::{self, Choice, Decline, Grant, Message, Path, Reason, Terms},
    core::{group::Status, Registry, Waiter},
    llc,
    sys::{
        self,
        errno::EPROTO,
        net::{Sock, TcpState},
    },
    wire::{Instant, List},
};
use kernel::{prelude::*, sync::Arc};

/// TCP wakes nobody for an acknowledgement.
const ACKNOWLEDGEMENT_POLL_MS: u32 = 10;

#[allow(clippy::large_enum_variant)] // The whole handshake is in one box.
pub enum Stage {
    Starting,
    Listening,
    /// May wait for another connection's first contact with this client.
    Choosing(List<Choice, 4>),
    /// Our buffer's key is on its way to the client.
    Preparing,
    Accepted,
    /// First contact: we have asked the client to confirm the link.
    Confirming,
    /// The link was not confirmed. The client has until then to acknowledge our Decline.
    Declined(Reason, Instant),
}

impl Stage {
    pub fn step(
        &mut self,
        common: &mut Common,
        sock: &Sock,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Step, Stop> {
        *self = match self {
            Self::Starting => {
                common.allow(clc::WAIT_MS);
                Self::Listening
            }
            Self::Listening => {
                // A local client leaves our end before it closes, so look for that last.
                let message = common.expect_message(sock);
                if let Some(connection) = over_local::collect_child(&common.registry, sock) {
                    return Ok(Step::Joined(connection));
                }
                let proposal = match message? {
                    Some(Message::Proposal(proposal)) => proposal,
                    Some(_) => return Err(MALFORMED),
                    None => return Ok(Step::Wait),
                };
                if sock.is(TcpState::CloseWait) {
                    // The client has closed, and would answer an Accept with a reset.
                    return Err(Stop::Silent(Reason::TCP_CLOSED));
                }
                common.version = proposal.version();
                if sock.has_ipsec() {
                    return Err(Reason::IPSEC.into());
                }
                common.allow(PREPARE_MS);
                Self::Choosing(clc::choose(&proposal, &Host::new(&common.registry, sock))?)
            }
            Self::Choosing(choices) => match first_usable(&common.registry, sock, choices, waiter)?
            {
                None => return common.wait_or(Reason::NO_ACTIVE_LINK.into()),
                endpoint => {
                    common.endpoint = endpoint;
                    Self::Preparing
                }
            },
            Self::Preparing => {
                if !common.grant(sock, waiter, Grant::encode_accept)? {
                    return Ok(Step::Wait);
                }
                Self::Accepted
            }
            Self::Accepted => {
                let confirm = match common.expect_message(sock)? {
                    Some(Message::Confirm(confirm)) => confirm,
                    Some(_) => return Err(MALFORMED),
                    None => return Ok(Step::Wait),
                };
                let endpoint = common.endpoint()?;
                let terms = &mut endpoint.grant.terms;
                if terms.first_contact {
                    terms.options = confirm.terms.options.answering(terms.options);
                    terms.host_name = confirm.terms.host_name;
                    terms.system = confirm.terms.system;
                }
                let met = clc::check_confirm(&endpoint.grant, &confirm)
                    .and_then(|()| endpoint.meet(&confirm));
                if !endpoint.founds_link() {
                    // The client has begun to use SMC, and reads no Decline.
                    return met
                        .map(|()| Step::Connected)
                        .map_err(|reason| Stop::Fail(reason, EPROTO));
                }
                met?;
                common.allow(llc::CONFIRM_WAIT_MS);
                Self::Confirming
            }
            Self::Confirming => {
                common.expect_silence(sock)?;
                let reason = match common.endpoint()?.link_status(waiter) {
                    Status::Up => return Ok(Step::Connected),
                    Status::Confirming if !common.is_late() => return Ok(Step::Wait),
                    Status::Confirming => Reason::LINK_TIMEOUT,
                    Status::Down(Reason::LINK_LOST) => Reason::LINK_NOT_READY,
                    Status::Down(reason) => reason,
                };
                common.decline(sock, reason)?;
                common.endpoint = None;
                Self::Declined(reason, sys::now().after(clc::WAIT_MS))
            }
            Self::Declined(reason, until) => {
                // What the client sent before it had our Decline arrives before its acknowledgement.
                let is_settled = sock.is_acknowledged() || sock.is(TcpState::Closed);
                let mut start = [0; 5];
                let has_data = sock.peek_in_band(&mut start) != 0;
                if Decline::starts(&start) || (!is_settled && *until <= sys::now()) {
                    return Err(LATE);
                }
                if is_settled || has_data {
                    return Err(Stop::Silent(*reason));
                }
                common.allow(ACKNOWLEDGEMENT_POLL_MS);
                return Ok(Step::Wait);
            }
        };
        Ok(Step::Again)
    }
}

/// Our end for the best choice that there are resources for, or `None` if that has to wait.
fn first_usable(
    registry: &Registry,
    sock: &Sock,
    choices: &[Choice],
    waiter: &Arc<dyn Waiter>,
) -> Result<Option<Endpoint>, Reason> {
    let (host, mut first_failure) = (Host::new(registry, sock), None);
    for choice in choices {
        match prepare(&host, choice, waiter) {
            Err(reason) => first_failure = first_failure.or(Some(reason)),
            usable => return usable,
        }
    }
    Err(first_failure.unwrap_or(Reason::NO_DEVICE))
}

fn prepare(
    host: &Host<'_>,
    choice: &Choice,
    waiter: &Arc<dyn Waiter>,
) -> Result<Option<Endpoint>, Reason> {
    let terms = Terms {
        host_name: sys::host_name(),
        ..choice.terms
    };
    match choice.path {
        Path::Ism { local, peer } => match host.local_device(&local) {
            Some(device) => over_local::accept(host, device, terms),
            None => over_ism::accept(host, &local, &peer, terms),
        }
        .map(Some),
        Path::Rdma { peer_id, peer } => over_rdma::accept(host, peer_id, &peer, terms, waiter),
    }
}
