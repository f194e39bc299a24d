// SPDX-License-Identifier: GPL-2.0

//! The reader's chain of pages on the local device: its window, its cgroup and its empty chunks.
//!
//! The chain is both the writer's send queue and the reader's receive buffer, so a chunk is charged
//! to the reader if it starts inside the window, and to the writer otherwise.

use super::Local;
use crate::{
    budget,
    cdc::{Flow, Inbound},
    core::{
        connection::{Connection, Payer, Sizing, State, SMALL_MESSAGE, USUAL_RECEIVE_BUFFER},
        host::settings::LOCAL_WINDOW,
        transport::Transport,
    },
    sys::{net::Sock, WorkItem},
};
use kernel::sync::Arc;

impl Local {
    /// Frees the bytes that the program has read. With `may_keep`, its chunks are kept for the writer.
    #[inline(always)]
    pub(in crate::core::transport) fn free_consumed(&mut self, inbound: &Inbound, may_keep: bool) {
        let before = core::mem::replace(&mut self.freed, inbound.consumed());
        let len = inbound.consumed().wrapping_sub(before) as u32;
        self.chunks.release_and_keep(len, may_keep);
    }

    pub(in crate::core::transport) fn lift_cgroup_limit(&mut self) {
        self.cgroup_limit = None;
    }

    #[inline]
    pub(in crate::core::transport) fn blocks_peer(&self) -> bool {
        self.blocks_peer
    }

    /// Tells the peer, whose state is `other`, that our writer waits for it to read.
    pub(in crate::core::transport) fn ask_peer_to_read(&self, other: &mut State) {
        let (Some(peer), Some(theirs)) = (&self.peer, Self::of(&mut other.transport)) else {
            return;
        };
        theirs.blocks_peer = true;
        if peer.reader_needs_room(other) {
            peer.queue();
        }
    }

    /// Lets a blocked peer go on once our chain is short. Any message has that effect.
    #[inline]
    pub(in crate::core::transport) fn unblock_peer(&mut self, flow: &mut Flow) {
        if self.blocks_peer && self.chunks.len() < budget::LEAST_QUEUE {
            self.blocks_peer = false;
            flow.inbound.owe_update();
        }
    }
}

/// Frees what the program has read, and restores the usual window once it has read everything.
#[inline]
pub fn after_read(connection: &Arc<Connection>, state: &mut State) {
    let Some(local) = Local::of(&mut state.transport) else {
        return;
    };
    if state.flow.inbound.unread() == 0 {
        local.stalled_window = 0;
        local.cgroup_limit = None;
    }
    let may_keep = local.chunks.keeps_spare() && local.is_attached() && !budget::is_tight();
    local.free_consumed(&state.flow.inbound, may_keep);
    if local.chunks.has_spent() {
        connection.time_spent_chunks(state);
    }
}

/// Lets the reader know of a chunk that `writer` has added to its chain, after `before` bytes.
#[inline]
pub fn chunk_added(
    writer: &Connection,
    state: &mut State,
    other: &mut State,
    before: u32,
    payer: Payer,
) {
    let (Some(reader), Some(theirs)) = (state.transport.reader(), Local::of(&mut other.transport))
    else {
        return;
    };
    if payer == Payer::WriterForFullReader {
        let limit = before.max(budget::LEAST_QUEUE);
        theirs.cgroup_limit = Some(limit.min(theirs.cgroup_limit.unwrap_or(u32::MAX)));
    }
    let waiting = theirs.chunks.len();
    if !reader.sock.has_file() {
        other.charging.needs_check = true;
        // A short request will have been read before its page is worth copying.
        if waiting > SMALL_MESSAGE {
            reader.check_stall_soon(other);
        }
    } else if payer != Payer::Reader && reader.sock.cgroup() != writer.sock.cgroup() {
        other.charging.needs_check = true;
        reader.check_stall_soon(other);
    }
}

/// The window of a stream whose reader keeps up.
#[inline]
fn usual_window(sock: &Sock, sizing: &Sizing) -> u32 {
    let first = sizing.first_receive_buffer;
    if sock.receive_buffer_is_set() {
        sock.receive_buffer() / 2
    } else if let Some(fixed) = sizing.fixed_ring {
        fixed
    } else if first < USUAL_RECEIVE_BUFFER || !sock.has_file() || sock.cgroup_is_limited() {
        // Where memory may be scarce, a reader gets no more than TCP would give it.
        first
    } else {
        first.max(LOCAL_WINDOW.min(sock.largest_receive_buffer()))
    }
}

/// The window that the buffer of `reader` has room for, once its program's settings are known.
#[inline]
pub(super) fn window(reader: &Connection, state: &State) -> Option<u32> {
    let Transport::Local(local) = &state.transport else {
        return None;
    };
    (state.sizing.first_receive_buffer != 0).then(|| {
        usual_window(&reader.sock, &state.sizing)
            .max(local.stalled_window.min(reader.sock.receive_buffer()))
            .max(reader.awaited(state))
            .min(local.cgroup_limit.unwrap_or(u32::MAX))
    })
}

/// Gives `writer` that window.
#[inline]
pub(super) fn fit_window(reader: &Connection, state: &mut State, writer: &mut State) {
    if let Some(window) = window(reader, state) {
        state.flow.set_window(&mut writer.flow, window);
    }
}

/// Widens the window of a stalled `reader` to `capacity`, until it has read everything.
pub fn widen_window(reader: &Connection, state: &mut State, writer: &mut State, capacity: u32) {
    if let Some(local) = Local::of(&mut state.transport) {
        local.stalled_window = local.stalled_window.max(capacity);
    }
    fit_window(reader, state, writer);
}

/// Widens the reader's window over all that the writer has written.
pub fn admit_all(writer: &mut State, reader: &mut State) {
    let unconsumed = writer.flow.outbound.unconsumed();
    let window = unconsumed.saturating_add(writer.queue.len());
    reader.flow.set_window(&mut writer.flow, window);
}
