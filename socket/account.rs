// SPDX-License-Identifier: GPL-2.0

//! What a socket tells the statistics, the tracepoints and a listing of sockets.

use super::{Carrier, SmcSocket};
use crate::{
    clc::Reason,
    core::{stats::Strain, Connection, Listed, Stage},
    sys::{
        net::{Sock, TcpState, Traffic},
        trace,
    },
    wire::{Role, Version},
};
use kernel::sync::atomic::Relaxed;

impl SmcSocket {
    pub(super) fn count_connection(&self, connection: &Connection, version: Version) {
        let sizes = connection.buffers();
        self.namespace.stats.count(connection.mode, |usage| {
            usage.connections(self.role(), version).add(1);
            usage.receiving.buffers.add(sizes.ring);
            usage.sending.buffers.add(sizes.queue_limit);
            usage.sending.new_buffers.add(1);
        });
    }

    pub(super) fn count_fallback(&self, role: Role, reason: Reason) {
        // The program never asked for SMC, and the administrator didn't for this port.
        if reason == Reason::PORT_NOT_ENABLED {
            return;
        }
        self.namespace.stats.fallbacks.of(role).add(reason);
        trace::fallback(&self.sock, reason.0);
    }

    pub(super) fn count_failed_handshake(&self) {
        let counters = &self.namespace.stats.counters;
        counters.count(|counters| counters.failed_handshakes.of(self.role()).add(1));
    }

    /// A handshake has left the connection to TCP, whose counts include the handshake's bytes.
    pub(super) fn count_return_to_tcp(&self, reason: Reason) {
        let Traffic {
            sent,
            received,
            unsent,
            unread,
        } = self.sock.tcp_traffic();
        self.clc_sent
            .store((sent as u32).wrapping_add(unsent), Relaxed);
        self.clc_received
            .store((received as u32).wrapping_sub(unread), Relaxed);
        if reason != Reason::TCP_CLOSED {
            self.count_fallback(self.role(), reason);
        } else if self.role() == Role::Server || self.sock.client_agreed_on_smc() {
            self.count_failed_handshake();
        }
    }

    #[inline(always)]
    pub(super) fn count_sent(&self, connection: &Connection, len: usize, strain: &Strain) {
        self.namespace.stats.count(connection.mode, |usage| {
            usage.sending.add_call(len);
            usage.sending.add_strain(strain);
        });
        if len != 0 {
            trace::sent(&self.sock, len, || connection.device_name());
        }
    }

    #[inline(always)]
    pub(super) fn count_received(&self, connection: &Connection, len: usize, strain: &Strain) {
        self.namespace.stats.count(connection.mode, |usage| {
            usage.receiving.add_call(len);
            usage.receiving.add_strain(strain);
        });
        if len != 0 {
            trace::received(&self.sock, len, || connection.device_name());
        }
    }

    #[cold]
    pub(super) fn count_urgent_call(&self, connection: &Connection) {
        let stats = &self.namespace.stats;
        stats.count(connection.mode, |usage| usage.urgent_calls.add(1));
    }

    #[cold]
    pub(super) fn count_splice(&self, connection: &Connection) {
        let stats = &self.namespace.stats;
        stats.count(connection.mode, |usage| usage.splices.add(1));
    }
}

impl Listed for SmcSocket {
    fn sock(&self) -> &Sock {
        &self.sock
    }

    fn role(&self) -> Role {
        if self.is_client.load(Relaxed) {
            Role::Client
        } else {
            Role::Server
        }
    }

    fn stage(&self) -> Stage {
        match (self.carrier(), self.stream()) {
            (_, Some(connection)) => Stage::Stream(connection),
            _ if self.sock.is(TcpState::Listening) => Stage::Listening,
            (Carrier::Tcp, _) if self.reasons().0 != Reason::NONE => Stage::Tcp,
            _ => Stage::Unconnected,
        }
    }

    fn reasons(&self) -> (Reason, Reason) {
        let reason = self
            .stream()
            .map_or(Reason(self.reason.load(Relaxed)), |stream| stream.reason());
        (reason, Reason(self.peer_diagnosis.load(Relaxed)))
    }

    fn is_accepted(&self) -> bool {
        self.is_accepted.load(Relaxed)
    }

    fn traffic(&self) -> Traffic {
        match self.stage() {
            Stage::Stream(connection) => connection.traffic(),
            Stage::Tcp => {
                let all = self.sock.tcp_traffic();
                Traffic {
                    sent: all.sent.saturating_sub(self.clc_sent.load(Relaxed).into()),
                    received: all
                        .received
                        .saturating_sub(self.clc_received.load(Relaxed).into()),
                    ..all
                }
            }
            Stage::Unconnected | Stage::Listening => Traffic::default(),
        }
    }
}
