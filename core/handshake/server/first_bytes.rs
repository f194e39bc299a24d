// SPDX-License-Identifier: GPL-2.0

//! The server's wait for the client's first bytes, which may be a program's data instead of a CLC
//! message.

use crate::{
    clc::{Reason, Start},
    core::handshake::{
        has_ended, local, peek_start, Common, Phase, Step, Stop, MALFORMED, TIMED_OUT,
    },
    sys::{self, net::Sock},
    wire::Instant,
};

/// The least time between two probes of a silent client. Linux answers at most one in 500 ms.
const PROBE_MS: u32 = 600;

/// The state of the wait.
pub struct FirstBytes {
    /// The two SYNs have crossed, so the peer may be waiting for us to send first.
    pub is_simultaneous: bool,
    /// When the next probe is due.
    probe_at: Instant,
    has_probed: bool,
}

impl FirstBytes {
    pub fn new(is_simultaneous: bool) -> Self {
        Self {
            is_simultaneous,
            probe_at: sys::now().after(PROBE_MS),
            has_probed: false,
        }
    }

    /// Takes one step of the wait. Returns `None` once the start of a CLC message has arrived.
    pub fn step(&mut self, common: &mut Common, sock: &Sock) -> Result<Option<Step>, Stop> {
        if let Phase::SendingOnTcp(reason) = common.phase {
            return drop_late_message(common, sock, reason).map(Some);
        }
        let ended = has_ended(sock);
        let start = peek_start(sock);
        let falls_back = common.wants_to_send && start == Start::Nothing;
        if falls_back {
            sock.withdraw_smc();
        }
        // A local client creates our end before it closes. So this check comes after those of the
        // sock, and can't miss the end of a client that has closed.
        if let Some(connection) = local::accept_without_clc(&common.registry, sock) {
            return Ok(Some(Step::ConnectedLocally(connection)));
        }
        if start != Start::Nothing {
            if common.phase == Phase::Undecided {
                common.begin_exchange(sock);
            }
            common.deadline = Some(common.exchange_deadline(sock));
        }
        match start {
            Start::Data => Err(Stop::FallBack(self.fallback_reason())),
            Start::Message => Ok(None),
            Start::Unclear if ended => Err(MALFORMED),
            Start::Unclear => common.wait_or(TIMED_OUT).map(Some),
            Start::Nothing if ended => Err(Stop::FallBack(Reason::TCP_CLOSED)),
            Start::Nothing if falls_back => {
                common.phase = Phase::SendingOnTcp(self.fallback_reason());
                common.deadline = None;
                Ok(Some(Step::Again))
            }
            Start::Nothing => self.probe_or_wait(common, sock).map(Some),
        }
    }

    /// Returns why the connection falls back if no CLC message comes.
    fn fallback_reason(&self) -> Reason {
        if self.is_simultaneous {
            Reason::SIMULTANEOUS_OPEN
        } else {
            Reason::PEER_NOT_SMC
        }
    }

    /// Probes a silent client, and enters [`Phase::Undecided`] once it is clear that the client has
    /// sent nothing.
    ///
    /// If a Proposal is being retransmitted, the answer to a probe shows the missing bytes, or
    /// there is no answer. Otherwise the client may be waiting for our program to send first.
    fn probe_or_wait(&mut self, common: &mut Common, sock: &Sock) -> Result<Step, Stop> {
        let now = sys::now();
        if common.phase == Phase::Undecided {
            return Ok(Step::Wait);
        }
        if self.probe_at <= now {
            if self.has_probed && !sock.has_unanswered_probe() && !sock.misses_data() {
                common.phase = Phase::Undecided;
                common.deadline = None;
                return Ok(Step::Wait);
            }
            sock.send_probe();
            self.has_probed = true;
            self.probe_at = now.after(PROBE_MS.max(common.elapsed_ms() / 4));
        }
        if common.exchange_deadline(sock) <= now {
            return Err(TIMED_OUT);
        }
        common.deadline = Some(self.probe_at.min(common.exchange_deadline(sock)));
        Ok(Step::Wait)
    }
}

/// Waits for the client's first bytes after the program has sent on TCP, and drops them if they are
/// a CLC message.
#[inline(never)]
fn drop_late_message(common: &mut Common, sock: &Sock, reason: Reason) -> Result<Step, Stop> {
    let (ended, _) = sock.tcp_shutdown();
    let start = if common.frame.is_empty() {
        peek_start(sock)
    } else {
        Start::Message
    };
    match start {
        Start::Data => return Err(Stop::FallBack(reason)),
        Start::Nothing if ended => return Err(Stop::FallBack(reason)),
        Start::Nothing => return Ok(Step::Wait),
        Start::Message if common.poll_message(sock)?.is_some() => {
            return Err(Stop::FallBack(Reason::CLC_TIMEOUT))
        }
        Start::Message | Start::Unclear if ended => return Err(MALFORMED),
        Start::Message | Start::Unclear => {}
    }
    if common.deadline.is_none() {
        common.started = sys::now();
        common.deadline = Some(common.exchange_deadline(sock));
    }
    common.wait_or(TIMED_OUT)
}
