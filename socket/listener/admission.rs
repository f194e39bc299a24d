// SPDX-License-Identifier: GPL-2.0

//! Decides which SYNs a listener admits, and to which it offers SMC. Nothing here sleeps.
//!
//! Children that are ready count against the backlog, as TCP's do. Those that are negotiating count
//! only while the program isn't accepting. If it is, TCP's children would have been accepted by
//! then, and counting ours would let silent clients keep all others out.

use super::{Listener, LocalChild};
use crate::{
    adopt,
    clc::Reason,
    socket::SmcSocket,
    sys::{
        self,
        net::{Flag, Sock, TcpState},
    },
    wire::Role,
};
use core::net::Ipv6Addr;
use kernel::sync::{
    atomic::{Full, Relaxed},
    Arc,
};

/// With `SMC_LIMIT_HS`, new clients get TCP while this many children are not ready.
const LOW_HANDSHAKE_LIMIT: u32 = 64;
/// The limit without `SMC_LIMIT_HS`, unless the backlog is larger.
const HANDSHAKE_LIMIT: u32 = 4096;
/// How long after a call of `accept` or `poll` a program still counts as accepting.
const ACTIVE_MS: u32 = 1000;
/// How long after a SYN was refused SMC its child may come.
const REFUSAL_MS: u32 = 3000;
/// How long TCP keeps a SYN that has no child, with its default of five retransmissions.
const REQUEST_MS: u32 = 64_000;

impl Listener {
    /// Returns the number of children that are really in TCP's queue.
    pub(super) fn tcp_queue_length(&self) -> u32 {
        let length = self.sock.queue_length();
        length.saturating_sub(self.extra_backlog.count())
    }

    /// Returns the number of children that TCP's count of its queue leaves out.
    pub fn uncounted_children(&self) -> u32 {
        let ready = self.ready.get().saturating_sub(self.extra_backlog.count());
        ready.saturating_add(self.negotiating.get())
    }

    /// Adds the ready children to TCP's count of its queue, unless the listener is stopping.
    pub(super) fn update_backlog(&self) {
        self.sock.set_extra_backlog(&self.extra_backlog, || {
            if self.is_stopping.load(Relaxed) {
                0
            } else {
                self.ready.get()
            }
        });
    }

    /// Returns whether more children count against the backlog than `times` its size.
    fn exceeds_backlog(&self, times: u32) -> bool {
        let most = self.sock.backlog().saturating_mul(times);
        let waiting = self.tcp_queue_length().saturating_add(self.ready.get());
        let is_active = || sys::now().0 < self.active_until.load(Relaxed) || self.sock.is_awaited();
        waiting > most || (waiting.saturating_add(self.negotiating.get()) > most && !is_active())
    }

    /// Returns whether a SYN should be dropped.
    pub fn backlog_is_full(&self) -> bool {
        self.exceeds_backlog(1)
    }

    /// Returns whether TCP may create a child that will negotiate. A client whose SYN was answered
    /// still waits for our CLC reply where a TCP client would be connected, so this limit is wider
    /// than the backlog.
    pub fn admit_child(&self) -> bool {
        let has_room = !self.exceeds_backlog(2);
        if has_room && self.sock.queue_length() > self.sock.backlog() {
            // TCP's own check would refuse the child. `child_created` restores the count.
            self.sock.set_extra_backlog(&self.extra_backlog, || 0);
        }
        has_room
    }

    /// Counts the child that TCP is about to queue, if there is one.
    pub fn child_created(self: &Arc<Self>, parent: &Arc<SmcSocket>, child: Option<&Sock>) {
        if self.extra_backlog.count() != self.ready.get() {
            self.update_backlog();
        }
        match child {
            Some(child) if child.child_agreed_on_smc() => {
                self.note_smc();
                LocalChild::offer(parent, self, child);
                self.queued_smc.increment();
            }
            // TCP doesn't record which SYN was refused SMC, so the refusals are attributed to the
            // next plain children.
            Some(_) if sys::now().0 < self.refused_until.load(Relaxed) => {
                if self.refused.try_decrement() {
                    self.refused_children.increment();
                }
            }
            Some(_) | None => {}
        }
    }

    /// Takes the ready children out of TCP's count, before TCP stops listening.
    pub fn listen_stopping(&self) {
        if !self.is_stopping.xchg(true, Full) {
            self.update_backlog();
        }
    }

    /// Returns whether a wake-up by TCP needs the work item, and whether it may concern the
    /// program.
    pub fn classify_wake_up(&self) -> (bool, bool) {
        let queued_smc = self.queued_smc.get();
        let has_stopped = !self.sock.is(TcpState::Listening);
        let needs_work = self.needs_dequeuing() || has_stopped;
        let concerns_program =
            queued_smc == 0 || self.tcp_queue_length() > queued_smc || has_stopped;
        (needs_work, concerns_program)
    }

    /// Records that a listener which joins this one's port may inherit SMC connections.
    pub(super) fn note_smc(&self) {
        if !self.sock.has(Flag::HadSmc) {
            self.sock.set(Flag::HadSmc);
        }
    }

    /// Returns whether the listener has a child that has agreed on SMC, or may still get one. No SYN
    /// may be answered with SMC meanwhile.
    pub fn expects_smc_children(&self) -> bool {
        if !self.sock.has_requests() {
            self.offered_until.store(0, Relaxed);
        }
        // A child is added to each count before it leaves the one before, so they are read in order.
        let counts = [&self.queued_smc, &self.negotiating, &self.ready];
        sys::now().0 < self.offered_until.load(Relaxed) || counts.iter().any(|it| it.get() != 0)
    }

    /// Records that the program is accepting.
    pub(super) fn note_activity(&self) {
        let until = sys::now().after(ACTIVE_MS);
        self.active_until.store(until.0, Relaxed);
    }

    /// Returns whether a SYN that offers SMC gets TCP because too many children are not ready, and
    /// counts it if so.
    fn refuses_handshake(&self, has_low_limit: bool) -> bool {
        let limit = if has_low_limit {
            LOW_HANDSHAKE_LIMIT
        } else {
            HANDSHAKE_LIMIT.max(self.sock.backlog())
        };
        let refuses = self.negotiating.get().saturating_add(self.queued_smc.get()) >= limit;
        if refuses {
            let now = sys::now();
            if self.refused_until.xchg(now.after(REFUSAL_MS).0, Relaxed) <= now.0 {
                self.refused.clear();
            }
            self.refused.increment();
        }
        refuses
    }
}

impl SmcSocket {
    /// Returns whether the listener was adopted for its port, and that is no longer enabled.
    pub(in crate::socket) fn is_disabled(&self) -> bool {
        adopt::excludes(&self.sock, self.sock.bound_port())
    }

    /// Returns whether the listener's port is excluded, whoever connects.
    pub(in crate::socket) fn has_excluded_port(&self) -> bool {
        let port = self.sock.bound_port();
        self.namespace.exclusions.covers(None, port)
    }

    /// Returns why a client gets TCP from this listener whatever it offers, if it does. `client` is
    /// its address, if that is known.
    pub(super) fn fallback_reason(
        &self,
        listener: &Listener,
        client: Option<Ipv6Addr>,
    ) -> Option<Reason> {
        let sock = &self.sock;
        let port = sock.bound_port();
        let has_failed = |client| self.namespace.failed_peers.has(Role::Server, client, port);
        if self.is_disabled() {
            Some(Reason::PORT_NOT_ENABLED)
        } else if self.namespace.exclusions.covers(client, port) {
            Some(Reason::EXCLUDED)
        } else if sys::net::is_paused() {
            Some(Reason::UNLOADING)
        } else if sock.needs_segments()
            || sock.passes_on_other_user()
            || (sock.reuses_port() && sock.could_migrate_to_plain_tcp())
        {
            Some(Reason::OPTION_UNSUPPORTED)
        } else if !listener.has_hooks.load(Relaxed) {
            Some(Reason::MEMORY)
        } else if client.is_some_and(has_failed) {
            Some(Reason::PEER_FAILED)
        } else {
            None
        }
    }

    /// Returns whether the SYN-ACK for a SYN with the SMC option gets the option too.
    pub(in crate::socket) fn answers_with_smc(&self, client: Option<Ipv6Addr>) -> bool {
        let Some(listener) = self.as_listener() else {
            return false;
        };
        let offers = self.fallback_reason(listener, client).is_none()
            && !listener.refuses_handshake(self.limits_handshakes.load(Relaxed));
        if offers {
            listener.note_smc();
            let until = sys::now().after(REQUEST_MS);
            listener.offered_until.store(until.0, Relaxed);
        }
        offers
    }
}
