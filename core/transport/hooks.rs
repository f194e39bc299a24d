// SPDX-License-Identifier: GPL-2.0

//! The points at which a connection lets its transport act on all of its state.
//!
//! A function that takes a [`State`] runs under the connection's lock. `other` is the second state
//! under that lock, which only a local peer uses.

use super::{local, smcd, smcr, Kind, Transport, Tx};
use crate::{
    core::connection::{Chunks, Connection, Effects, Guard, Payer, State, TrySend},
    sys::net::Outgoing,
    wire::Instant,
};
use kernel::sync::{rcu, Arc};

/// Installs `tx`, for a peer whose buffer has `buffer_size` bytes.
pub fn open(
    connection: &Arc<Connection>,
    state: &mut State,
    effects: &mut Effects,
    tx: Tx,
    buffer_size: u32,
) {
    match tx {
        Tx::Smcr(tx) => smcr::open(connection, state, effects, tx, buffer_size),
        Tx::Smcd(tx) => smcd::open(state, tx, buffer_size),
        Tx::Local => local::open(state, buffer_size),
    }
}

/// Runs after each change of the state, before the connection sends what is due.
#[inline(always)]
pub fn before_transmit(state: &mut State, effects: &mut Effects) {
    let flow = &mut state.flow;
    match &mut state.transport {
        Transport::Smcr(smcr) => smcr.answer_resizing(flow, effects),
        Transport::Smcd(_) => {}
        Transport::Local(local) => local.unblock_peer(flow),
    }
}

/// Runs after the connection has sent what was due.
#[inline(always)]
pub fn after_transmit(state: &mut State, effects: &mut Effects) {
    match &mut state.transport {
        Transport::Smcd(smcd) => smcd.wake_writer(&state.flow, &state.queue, effects),
        Transport::Smcr(_) | Transport::Local(_) => {}
    }
}

/// Releases the connection's lock at the end of a change.
#[inline(always)]
pub fn unlock(connection: &Connection, guard: Guard<'_>, effects: &mut Effects) {
    match &guard.transport {
        Transport::Local(local) if local.has_message() => {
            local::deliver(connection, guard, effects)
        }
        Transport::Smcd(_) => smcd::unlock(guard),
        Transport::Local(_) | Transport::Smcr(_) => drop(guard),
    }
}

/// Takes all `len` bytes of a short message, if the transport has a cheaper way than the general
/// one.
#[inline(always)]
pub fn try_send(
    connection: &Arc<Connection>,
    message: &mut Outgoing<'_>,
    len: u32,
    rcu: &rcu::Guard,
) -> TrySend {
    match connection.kind {
        Kind::Local => local::try_send(connection, message, len, rcu),
        Kind::Smcr if connection.append_to_queue(message, len) => TrySend::Took,
        Kind::Smcr | Kind::Smcd => TrySend::Undecided,
    }
}

/// Delivers the `len` bytes that have just joined the unsent chunks and releases the lock, if the
/// transport needs no message for that. Otherwise it returns the guard.
#[inline(always)]
pub fn hand_over<'a>(connection: &Connection, guard: Guard<'a>, len: u32) -> Option<Guard<'a>> {
    match connection.kind {
        Kind::Local => local::hand_over(connection, guard, len),
        Kind::Smcr | Kind::Smcd => Some(guard),
    }
}

/// The chain that holds the bytes which the program has written and which are still unsent.
#[inline]
pub fn unsent_chunks<'a>(state: &'a mut State, other: &'a mut State) -> &'a mut Chunks {
    let own = &mut state.queue.chunks;
    match state.transport {
        Transport::Smcr(_) | Transport::Smcd(_) => own,
        Transport::Local(_) => other.transport.received_chunks().unwrap_or(own),
    }
}

/// Whether the reader takes the bytes in batches, so that more writes will follow into a chunk.
#[inline]
pub fn reader_batches(other: &State) -> bool {
    match &other.transport {
        Transport::Smcr(_) | Transport::Smcd(_) => false,
        Transport::Local(local) => local.is_batching(),
    }
}

/// A chunk has been added to the unsent bytes, after `before` others.
#[inline]
pub fn chunk_added(
    connection: &Connection,
    state: &mut State,
    other: &mut State,
    before: u32,
    payer: Payer,
) {
    match state.transport {
        Transport::Smcr(_) | Transport::Smcd(_) => {}
        Transport::Local(_) => local::chunk_added(connection, state, other, before, payer),
    }
}

/// The budget has refused the writer a chunk.
pub fn writer_blocked(state: &mut State, other: &mut State) {
    match &state.transport {
        Transport::Smcr(_) | Transport::Smcd(_) => {}
        Transport::Local(local) => local.ask_peer_to_read(other),
    }
}

/// The program has read more than a small message, or has copied outside the lock.
#[inline]
pub fn after_read(connection: &Arc<Connection>, state: &mut State) {
    match state.transport {
        Transport::Smcr(_) | Transport::Smcd(_) => {}
        Transport::Local(_) => local::after_read(connection, state),
    }
}

/// Lets a full receiving side take up to `capacity` unread bytes. Returns the capacity to spill
/// for, if the transport can't provide it.
pub fn make_room(
    connection: &Connection,
    state: &mut State,
    other: &mut State,
    capacity: u32,
) -> Option<u32> {
    match state.transport {
        Transport::Smcr(_) | Transport::Smcd(_) => connection.grow_ring(state, capacity),
        Transport::Local(_) => {
            local::widen_window(connection, state, other, capacity);
            None
        }
    }
}

/// Has the peer take all unsent bytes whatever its buffer's size, and returns whether it could.
pub fn force_delivery(state: &mut State, other: &mut State) -> bool {
    match state.transport {
        Transport::Smcr(_) | Transport::Smcd(_) => false,
        Transport::Local(_) => {
            local::admit_all(state, other);
            true
        }
    }
}

/// Whether our memory has bytes that the peer has yet to send, and may still give to TCP.
pub fn holds_peers_unsent(state: &State, other: &State) -> bool {
    match state.transport {
        Transport::Smcr(_) | Transport::Smcd(_) => false,
        Transport::Local(_) => !other.queue.is_empty() && !state.flow.is_broken(),
    }
}

/// The sock's buffer sizes have been set for the program.
pub fn apply_buffer_sizes(connection: &Connection, state: &mut State) {
    match state.transport {
        Transport::Smcr(_) => smcr::limit_ring(connection, state),
        Transport::Smcd(_) | Transport::Local(_) => {}
    }
}

/// The program is about to wait for bytes.
#[inline]
pub fn before_sleep(state: &mut State, other: &mut State) {
    match &state.transport {
        Transport::Smcr(_) | Transport::Smcd(_) => {}
        Transport::Local(local) => local.end_peers_batch(other),
    }
}

/// The connection's alarm has rung or was cancelled. Returns whether its reader has to be woken.
pub fn end_batch(state: &mut State) -> bool {
    match &mut state.transport {
        Transport::Smcr(_) | Transport::Smcd(_) => false,
        Transport::Local(local) => local.end_batch(),
    }
}

/// Acts on the transport's deadline, if it has passed.
pub fn expire(connection: &Connection, state: &mut State, effects: &mut Effects, now: Instant) {
    match &mut state.transport {
        Transport::Smcr(_) => smcr::check_failover(connection, state, effects, now),
        Transport::Smcd(smcd) => smcd.expire(effects, now),
        Transport::Local(_) => {}
    }
}

/// Does the transport's share of the connection's work item, without the lock. Sleeps.
pub fn run_work(connection: &Arc<Connection>) {
    match connection.kind {
        Kind::Smcr => smcr::resize_ring(connection),
        Kind::Smcd | Kind::Local => {}
    }
}

/// The handshake has failed. Returns a peer that gets no message about it, and has to be woken.
pub fn unpair(state: &mut State, other: &mut State) -> Option<Arc<Connection>> {
    match &mut state.transport {
        Transport::Smcr(_) | Transport::Smcd(_) => None,
        Transport::Local(local) => local.unpair(other),
    }
}
