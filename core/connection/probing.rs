// SPDX-License-Identifier: GPL-2.0

//! Keepalive probes on the TCP connection of a stream whose bytes move.
//!
//! Firewalls and load balancers forget a connection on which they see no packet. On a transport
//! that follows TCP's path the probes also stand in for the data: while a firewall drops them, the
//! stream waits.

use super::{close::TcpOwner, Connection, Effects, State};
use crate::{
    clc::Reason,
    sys::{self, WorkItem},
    wire::Instant,
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

const PROBE_MS: u32 = 10_000;
/// For bytes that move this soon, the handshake's packets do what a probe would. So a short
/// connection sets no timer.
pub(super) const HANDSHAKE_MS: u32 = 20;
/// How soon a probe that stands in for the data is repeated if it got no answer.
const RETRY_MS: u32 = 1000;
/// After this many unanswered probes in a row, the stream waits.
const STALL_AFTER: u32 = 6;
/// After this many the stream fails, at about the time at which TCP's retransmissions end.
const FAIL_AFTER: u32 = 920;

#[derive(Default)]
pub struct Probing {
    /// When the last probe went, or else the handshake's last packet.
    pub(super) sent_at: Instant,
    due: Option<Instant>,
    /// The `progress` of the stream at the last probe.
    progress: u64,
    /// The number of probes in a row that got no answer.
    unanswered: u32,
}

/// A number that grows whenever bytes move.
fn progress(state: &State) -> u64 {
    let (outbound, inbound) = (&state.flow.outbound, &state.flow.inbound);
    let sent = outbound.written().wrapping_sub(outbound.unsent().into());
    outbound
        .written()
        .wrapping_add(sent)
        .wrapping_add(inbound.received())
}

impl Connection {
    /// Starts the probes if they have stopped, because the program has sent or received bytes.
    #[inline]
    pub fn note_traffic(self: &Arc<Self>) {
        if !self.is_probing.load(Relaxed) && self.probes_from <= sys::now() {
            self.start_probing();
        }
    }

    #[cold]
    fn start_probing(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        self.is_probing.store(true, Relaxed);
        if state.transport.is_attached() {
            let probing = &mut state.probing;
            let wait = self.probe_interval(probing);
            self.queue_at(*probing.due.get_or_insert(probing.sent_at.after(wait)));
        }
    }

    fn probe_interval(&self, probing: &Probing) -> u32 {
        if self.kind.follows_tcp_path() && probing.unanswered != 0 {
            RETRY_MS
        } else {
            PROBE_MS
        }
    }

    /// Sends a probe if one is due. Sleeps.
    pub(super) fn probe_tcp(self: &Arc<Self>) {
        if !self.is_probing.load(Relaxed) {
            return;
        }
        // A BPF program sets its options without a call that we see.
        if self.sock.needs_segments() {
            self.request_return(Reason::RETURN_OPTION);
        }
        let tcp = self.tcp.lock();
        let has_tcp = matches!(tcp.owner, TcpOwner::Program | TcpOwner::Connection(_));
        if self.update(|state, effects| self.plan_probe(state, effects, has_tcp)) {
            self.sock.send_probe();
        }
    }

    /// Judges the last probe and schedules the next. Returns whether one should be sent now.
    fn plan_probe(
        self: &Arc<Self>,
        state: &mut State,
        effects: &mut Effects,
        has_tcp: bool,
    ) -> bool {
        let now = sys::now();
        let Some(due) = state.probing.due.filter(|_| state.transport.is_attached()) else {
            return false;
        };
        if now < due {
            self.queue_at(due);
            return false;
        }
        // A probe to a peer that has closed would in time draw a reset that TCP's reader never
        // sees.
        let is_open = has_tcp && state.flow.can_produce();
        let is_lost = is_open && self.kind.follows_tcp_path() && self.sock.has_unanswered_probe();
        let progress = progress(state);
        let has_unsent = state.flow.outbound.unsent() != 0;
        let probing = &mut state.probing;
        let has_moved = core::mem::replace(&mut probing.progress, progress) != progress;
        probing.unanswered = match (is_lost, has_unsent) {
            (false, _) => 0,
            (true, false) => probing.unanswered.saturating_add(1).min(STALL_AFTER),
            (true, true) => probing.unanswered.saturating_add(1),
        };
        let is_stalled = probing.unanswered >= STALL_AFTER;
        state.flow.outbound.is_stalled = is_stalled;

        let needs_answer = is_lost && (has_unsent || !is_stalled);
        let probes = is_open && (has_moved || needs_answer) && probing.unanswered < FAIL_AFTER;
        probing.due = probes.then(|| now.after(self.probe_interval(probing)));
        self.is_probing.store(probes, Relaxed);
        if let Some(due) = probing.due {
            probing.sent_at = now;
            self.queue_at(due);
        } else if probing.unanswered >= FAIL_AFTER {
            self.fail(state, effects, Some(ETIMEDOUT));
        }
        probes
    }
}
