// SPDX-License-Identifier: GPL-2.0

//! Updates the statistics and fires the tracepoints for a socket.

use super::SmcSocket;
use crate::{
    clc::Reason,
    core::{stats::BufferPressure, Connection, Listed},
    sys::{
        net::{SynAck, Traffic},
        trace,
    },
    wire::{Role, Version},
};
use kernel::sync::{atomic::Relaxed, Arc};

impl SmcSocket {
    pub(super) fn count_connection(&self, connection: &Connection, version: Version) {
        let sizes = connection.buffers();
        self.namespace.stats.count(connection.mode, |usage| {
            usage.connections(self.role(), version).add(1);
            usage.receiving.buffers.add(sizes.ring);
            usage.sending.buffers.add(sizes.queue_limit);
            usage.sending.new_buffers.add(1);
            // A ring is counted when it is allocated, and a local connection has none.
            usage
                .receiving
                .new_buffers
                .add(connection.is_local().into());
        });
    }

    pub(super) fn count_fallback(&self, role: Role, reason: Reason) {
        // The administrator wants TCP here, so this is no fallback.
        if [Reason::PORT_NOT_ENABLED, Reason::EXCLUDED].contains(&reason) {
            return;
        }
        self.namespace.stats.fallbacks.of(role).add(reason);
        trace::fallback(&self.sock, reason.0);
    }

    pub(super) fn count_failed_handshake(&self) {
        let counters = &self.namespace.stats.counters;
        counters.count(|counters| counters.failed_handshakes.of(self.role()).add(1));
    }

    /// Records how many of TCP's bytes were CLC messages, as a handshake ends. If the program
    /// `was_sending` already, all the bytes sent are its own.
    pub(super) fn count_clc_bytes(&self, was_sending: bool) {
        let Traffic {
            sent,
            received,
            unsent,
            unread,
        } = self.sock.tcp_traffic();
        if !was_sending {
            self.clc_sent
                .store((sent as u32).wrapping_add(unsent), Relaxed);
        }
        self.clc_received
            .store((received as u32).wrapping_sub(unread), Relaxed);
    }

    /// Counts a handshake that has left the connection to TCP.
    pub(super) fn count_handshake_left_to_tcp(&self, reason: Reason) {
        if reason != Reason::TCP_CLOSED {
            self.count_fallback(self.role(), reason);
        } else if self.role() == Role::Server || self.sock.syn_ack() == SynAck::Agreed {
            self.count_failed_handshake();
        }
    }

    /// Adds a return's markers to TCP's bytes that weren't the program's.
    pub(super) fn count_markers(&self, connection: &Connection) {
        let [sent, received] = connection.marker_bytes();
        self.clc_sent.add(sent, Relaxed);
        self.clc_received.add(received, Relaxed);
    }

    #[inline(always)]
    pub(super) fn count_sent(
        &self,
        connection: &Arc<Connection>,
        len: usize,
        pressure: &BufferPressure,
    ) {
        self.namespace.stats.count(connection.mode, |usage| {
            usage.sending.add_call(len);
            usage.sending.add_pressure(pressure);
        });
        if len != 0 {
            self.sock.count_sent(len);
            connection.note_traffic();
            trace::sent(&self.sock, len, || connection.device_name());
        }
    }

    #[inline(always)]
    pub(super) fn count_received(
        &self,
        connection: &Arc<Connection>,
        len: usize,
        pressure: &BufferPressure,
    ) {
        self.namespace.stats.count(connection.mode, |usage| {
            usage.receiving.add_call(len);
            usage.receiving.add_pressure(pressure);
        });
        if len != 0 {
            self.sock.count_received(len);
            connection.note_traffic();
            trace::received(&self.sock, len, || connection.device_name());
        }
    }

    /// Counts the `len` bytes that a call had received when TCP took it over.
    #[cold]
    #[inline(never)]
    pub(super) fn count_moved_receive(&self, connection: &Arc<Connection>, len: u32) {
        self.count_received(connection, len as usize, &BufferPressure::default());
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
