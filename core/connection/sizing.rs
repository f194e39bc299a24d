// SPDX-License-Identifier: GPL-2.0

//! How large a connection's buffers may be.
//!
//! The limits are the sock's own `SO_SNDBUF` and `SO_RCVBUF`. TCP would raise them as its windows
//! open; here they follow the bytes that have lately been read, within TCP's sysctls.

use super::{Connection, State};
use crate::{
    core::{transport::hooks, Settings},
    sys,
    wire::Instant,
};
use kernel::sync::Arc;

/// The default of `tcp_rmem`.
pub const USUAL_RECEIVE_BUFFER: u32 = 128 << 10;
/// This is about what TCP's send buffer reaches within its first round trips.
const FIRST_SEND_BUFFER: u32 = 256 << 10;
/// In slow start, TCP's send buffer grows by about this many bytes for each that is acknowledged.
const SEND_GAIN: u32 = 4;
/// A receive buffer stays within this many times the largest burst, so a dialogue's stays small.
const BURSTS: u32 = 64;
const PERIOD_MS: u32 = 1000;

/// Measures how far a count has moved in this period and the one before it.
#[derive(Default)]
struct Rate {
    starts: [u64; 2],
    period_ends: Instant,
}

impl Rate {
    /// Takes the present `count`, and returns how far it has moved lately.
    #[inline]
    fn recent(&mut self, count: u64) -> u32 {
        let now = sys::now();
        if self.period_ends <= now {
            let [_, last] = self.starts;
            let has_paused = self.period_ends.after(PERIOD_MS) <= now;
            self.starts = [if has_paused { count } else { last }, count];
            self.period_ends = now.after(PERIOD_MS);
        }
        let [start, _] = self.starts;
        u32::try_from(count.saturating_sub(start)).unwrap_or(u32::MAX)
    }
}

#[derive(Default)]
pub struct Sizing {
    /// `SO_RCVBUF` when the connection was made, and zero before that.
    pub first_receive_buffer: u32,
    /// The ring's size, if `net.smc.rmem` has chosen it.
    pub fixed_ring: Option<u32>,
    /// `net.smc.wmem`, if it is set.
    fixed_send_buffer: Option<u32>,
    /// How far into the unread bytes a peek has wanted to see.
    pub(super) peeked: u32,
    /// The most bytes that have been unread at once.
    largest_burst: u32,
    reading: Rate,
    peer_reading: Rate,
}

impl Connection {
    /// Applies the sysctls, as the connection passes to its program.
    #[inline]
    pub fn apply_settings(self: &Arc<Self>, settings: &Settings) {
        let state = &mut *self.state.lock();
        state.cork.autocorking_size = settings.autocorking_size;
        state.sizing.fixed_send_buffer = settings.wmem;
        state.sizing.first_receive_buffer = self.sock.receive_buffer();
        state.sizing.fixed_ring = settings.rmem.map(|_| state.flow.inbound.size());
        hooks::apply_buffer_sizes(self, state);
        // The peer may have filled the ring before our handshake ended.
        if state.flow.inbound.is_full() {
            self.check_stall_soon(state);
        }
    }

    /// The most bytes that the send queue takes.
    #[inline]
    pub(super) fn queue_limit(&self, state: &State) -> u32 {
        let ours = state.sizing.fixed_send_buffer;
        ours.filter(|_| !self.sock.send_buffer_is_set())
            .unwrap_or(self.sock.send_buffer())
    }

    /// Raises `SO_SNDBUF` about as far as TCP's would have grown with these bytes.
    #[inline]
    pub(super) fn grow_send_buffer(&self, state: &mut State) {
        let largest = self.sock.largest_send_buffer();
        if self.sock.send_buffer() >= largest || state.sizing.fixed_send_buffer.is_some() {
            return;
        }
        let outbound = &state.flow.outbound;
        let read = state.sizing.peer_reading.recent(outbound.consumed());
        let acknowledged = read.saturating_add(outbound.unconsumed().min(USUAL_RECEIVE_BUFFER));
        let wanted = FIRST_SEND_BUFFER.saturating_add(acknowledged.saturating_mul(SEND_GAIN));
        self.sock.raise_send_buffer(wanted.min(largest));
    }

    /// Notes that the program has read `len` bytes. As on TCP, `SO_RCVBUF` grows only for a reader
    /// that keeps up.
    #[inline]
    pub(super) fn grow_receive_buffer(&self, state: &mut State, len: u32) {
        let inbound = &state.flow.inbound;
        let sizing = &mut state.sizing;
        let before = inbound.consumed().saturating_sub(len.into());
        let read = sizing.reading.recent(before).saturating_add(len);
        let burst = inbound.unread().saturating_add(len);
        sizing.largest_burst = sizing.largest_burst.max(burst);
        sizing.peeked = sizing.peeked.saturating_sub(len);
        if inbound.unread() != 0 {
            return;
        }
        sizing.peeked = 0;
        let wanted = read.min(sizing.largest_burst.saturating_mul(BURSTS));
        if wanted > self.sock.receive_buffer() && sizing.fixed_ring.is_none() {
            let largest = self.sock.largest_receive_buffer();
            self.sock.raise_receive_buffer(wanted.min(largest));
        }
    }

    /// How many unread bytes the program waits to see at once, as far as its buffer allows.
    #[inline]
    pub(in crate::core) fn awaited(&self, state: &State) -> u32 {
        match self.sock.low_water().max(state.sizing.peeked) {
            1 => 1,
            bytes => bytes.min(self.sock.largest_receive_buffer()),
        }
    }

    /// How many unread bytes the connection takes for a reader that has stalled.
    pub(super) fn capacity(&self, state: &State) -> u32 {
        let ours = state.sizing.fixed_ring;
        ours.filter(|_| !self.sock.receive_buffer_is_set())
            .unwrap_or(self.sock.receive_buffer())
    }
}
