// SPDX-License-Identifier: GPL-2.0

//! The local device, on which both ends of a connection are in this kernel.
//!
//! The two ends share one lock, and each applies its CDC messages to the other directly. There is
//! no ring: the writer puts its bytes straight into the reader's chain of pages, and they count as
//! arrived once the producer cursor has passed them. The ring's size is only a window.

mod batching;
mod memory;
mod pairing;

pub(super) use memory::{admit_all, after_read, chunk_added, widen_window};
pub use pairing::{join, new_connection, peer_window, reject, set_options};

use self::batching::{Batching, Epoll, Wake, BATCH_BYTES};
use super::{Pieces, Sent, Transport, TransportInfo};
use crate::{
    cdc::{Flow, Inbound, Message, Span},
    core::connection::{Chunks, Connection, Effects, Guard, State, TrySend},
    sys::{
        net::{poll, Outgoing, Sock, Socket, Waiters},
        Alarmed, Pages,
    },
};
use kernel::sync::{rcu, Arc};

#[derive(Default)]
pub struct Local {
    stage: Stage,
    /// Our token. The peer's differs from it in the lowest bit.
    token: u64,
    /// The other end, for as long as it takes messages.
    peer: Option<Arc<Connection>>,
    /// Our message for the peer, which is applied before the lock is released.
    message: Option<Message>,
    /// The bytes that the peer has written and our program has not read.
    chunks: Chunks,
    /// The number of bytes in the stream before those in `chunks`.
    freed: u64,
    /// The budget has refused the peer's writer, which goes on once our program has read.
    blocks_peer: bool,
    /// The wider window that our reader has been given because it stalled.
    stalled_window: u32,
    /// The most unread bytes that our cgroup could pay for, if it has refused a chunk.
    cgroup_limit: Option<u32>,
    batching: Batching,
    epoll: Epoll,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Detached,
    /// The end receives, but doesn't send yet.
    Attached,
    Open,
}

impl Local {
    /// Returns the local end in `transport`. Both states of a local connection have one.
    #[inline]
    fn of(transport: &mut Transport) -> Option<&mut Self> {
        let Transport::Local(local) = transport else {
            return None;
        };
        Some(local)
    }

    #[inline]
    pub(super) fn is_attached(&self) -> bool {
        self.stage != Stage::Detached
    }

    /// Returns whether the end was attached.
    pub(super) fn detach(&mut self) -> bool {
        core::mem::take(&mut self.stage) != Stage::Detached
    }

    pub(super) fn clear(&mut self) {
        self.peer = None;
        self.chunks.clear();
    }

    #[inline]
    pub(super) fn peer(&self) -> Option<&Arc<Connection>> {
        self.peer.as_ref()
    }

    #[inline]
    pub(super) fn chunks(&mut self) -> &mut Chunks {
        &mut self.chunks
    }

    #[inline(always)]
    pub(super) fn find(&self, before: u64, span: Span) -> Option<(&Pages, Pieces, u32)> {
        let skipped = before.wrapping_sub(self.freed) as u32;
        let (pages, offset, len) = self.chunks.piece(skipped, span.len).ok()?;
        Some((pages, [(offset, len), (0, 0)], len))
    }

    /// The peer has the bytes already, so only the producer cursor moves.
    #[inline]
    pub(super) fn transmit(&mut self, flow: &mut Flow, limit: u32) -> Sent {
        if self.stage != Stage::Open {
            return Sent::Blocked;
        }
        flow.outbound.produce(limit);
        self.message = Some(flow.announce());
        Sent::Released(limit)
    }

    #[inline]
    pub(super) fn has_message(&self) -> bool {
        self.message.is_some()
    }

    #[inline]
    pub(super) fn note_write(&mut self) {
        self.batching.note_reply();
    }

    #[inline]
    pub(super) fn note_poll(&mut self, socket: &Socket) {
        self.epoll = if socket.is_only_in_epoll() {
            Epoll::Alone
        } else {
            Epoll::NotAlone
        };
    }

    /// Returns whether a wake-up has been waiting for the timer.
    pub(super) fn end_batch(&mut self) -> bool {
        self.batching.end()
    }

    /// Wakes the peer, whose state is `other`, if that waits for more writes than will come.
    #[inline]
    pub(super) fn end_peers_batch(&self, other: &mut State) {
        let has_batch = Self::of(&mut other.transport).is_some_and(Self::end_batch);
        if let Some(peer) = self.peer.as_ref().filter(|_| has_batch) {
            peer.cancel_alarm();
            peer.wake(poll::IN);
        }
    }

    /// Whether the peer writes a stream that our reader takes in batches.
    #[inline]
    pub(super) fn is_batching(&self) -> bool {
        self.batching.is_on()
    }

    pub(super) fn info(&self) -> Option<TransportInfo> {
        (self.stage == Stage::Open).then_some(TransportInfo::Local { token: self.token })
    }
}

pub(super) fn open(state: &mut State, window: u32) {
    if let Some(local) = Local::of(&mut state.transport) {
        local.stage = Stage::Open;
    }
    state.flow.outbound.open(window);
}

#[inline]
fn take_message(state: &mut State) -> Option<Message> {
    Local::of(&mut state.transport)?.message.take()
}

/// Passes messages back and forth until neither end has one, and releases the lock.
#[inline(never)]
pub(super) fn deliver(connection: &Connection, mut guard: Guard<'_>, effects: &mut Effects) {
    let (state, other) = guard.both();
    let mut next = take_message(state);
    let Some(peer) = state.transport.reader().cloned() else {
        return;
    };
    let mut peer_effects = Effects::default();
    while let Some(message) = next {
        receive(&peer, other, state, &mut peer_effects, &message);
        if let Some(answer) = take_message(other).filter(|_| !state.flow.has_left()) {
            receive(connection, state, other, effects, &answer);
        }
        next = take_message(state);
    }
    if peer_effects.events == poll::IN && other.flow.is_plain() {
        let may_wait =
            may_wait(&connection.sock, &other.flow.inbound) && peer.is_awaited(&rcu::read_lock());
        let batching = Local::of(&mut other.transport).filter(|it| it.is_attached());
        if batching.is_some_and(|it| {
            it.batching.join(may_wait) || delay_wake(&peer, &mut it.batching, may_wait)
        }) {
            peer_effects.events = 0;
        }
    }
    // The reference would keep the sock of an end that needs no more messages.
    if state.flow.needs_no_message() {
        forget_peer(other);
    }
    if other.flow.needs_no_message() {
        forget_peer(state);
    }
    drop(guard);
    peer.run_effects(peer_effects);
}

/// Whether the wake-up for what `writer` has added to `inbound` may wait for more writes.
#[inline(always)]
fn may_wait(writer: &Sock, inbound: &Inbound) -> bool {
    !writer.has_no_delay() && inbound.unread() < BATCH_BYTES.min(inbound.size() / 2)
}

/// Leaves the wake-up for a write that has joined no batch to the timer, if that is worth it.
/// Returns whether it has.
#[inline(always)]
fn delay_wake(reader: &Arc<Connection>, batching: &mut Batching, may_wait: bool) -> bool {
    match batching.plan(may_wait) {
        Wake::Now => false,
        Wake::EndBatch => {
            reader.cancel_alarm();
            false
        }
        Wake::BeginBatch(microseconds) => reader.set_alarm(microseconds) || !batching.end(),
    }
}

#[inline]
fn forget_peer(state: &mut State) {
    if let Some(local) = Local::of(&mut state.transport) {
        local.peer = None;
    }
}

/// Applies a message from `sender` to the end that has `state`.
#[inline(never)]
fn receive(
    connection: &Connection,
    state: &mut State,
    sender: &mut State,
    effects: &mut Effects,
    message: &Message,
) {
    let before = state.flow.inbound.received();
    connection.apply(state, effects, message);
    let arrived = state.flow.inbound.received().wrapping_sub(before);
    if arrived != 0 {
        // The window is fitted on each arrival, since nothing reports a change of `SO_RCVBUF`.
        let was_full = state.flow.inbound.is_full();
        memory::fit_window(connection, state, sender);
        if !was_full && state.flow.inbound.is_full() {
            connection.note_full(state, effects);
        }
    }
    connection.finish_update(state, effects);
}

/// Gives the peer all of a short message without a CDC message, if only cursors would change.
#[inline(always)]
pub(super) fn try_send(
    connection: &Connection,
    message: &mut Outgoing<'_>,
    len: u32,
    rcu: &rcu::Guard,
) -> TrySend {
    let guard = connection.state.lock();
    if !connection.sending.is_free() {
        return TrySend::Undecided;
    }
    let moved = move_cursors(
        connection,
        guard,
        len,
        rcu,
        #[inline(always)]
        |chunks| {
            chunks.append(
                len,
                #[inline(always)]
                |buffer| message.try_append_to(buffer, len),
            )
        },
    );
    match moved {
        Ok(()) => TrySend::Took,
        Err((_, outcome)) => outcome,
    }
}

/// Gives the peer the last `len` bytes of its chain without a CDC message, if only cursors would
/// change. Otherwise it returns the guard.
#[inline(never)]
pub(super) fn hand_over<'a>(
    connection: &Connection,
    mut guard: Guard<'a>,
    len: u32,
) -> Option<Guard<'a>> {
    let (state, other) = guard.both();
    let Some(peer) = state.transport.reader() else {
        return Some(guard);
    };
    let before = other.flow.inbound.size();
    let window = memory::window(peer, other).unwrap_or(before);
    other.flow.set_window(&mut state.flow, window);
    let (mut guard, _) = move_cursors(connection, guard, len, &rcu::read_lock(), |_| true).err()?;
    // A window may narrow only as bytes arrive. A reader that has none would never open it.
    let (state, other) = guard.both();
    other.flow.set_window(&mut state.flow, before);
    Some(guard)
}

/// Counts the `len` bytes that `append` adds to the peer's chain as arrived, releases the lock and
/// wakes the reader. Fails if the bytes need a message, or `append` returns false.
#[inline(always)]
fn move_cursors<'a>(
    connection: &Connection,
    mut guard: Guard<'a>,
    len: u32,
    rcu: &rcu::Guard,
    append: impl FnOnce(&mut Chunks) -> bool,
) -> Result<(), (Guard<'a>, TrySend)> {
    let (state, other) = guard.both();
    let (
        Transport::Local(Local {
            peer: Some(peer),
            batching: replies,
            ..
        }),
        Transport::Local(theirs),
    ) = (&mut state.transport, &mut other.transport)
    else {
        return Err((guard, TrySend::Undecided));
    };
    if !state.flow.can_hand_over(&other.flow, len) {
        return Err((guard, TrySend::Undecided));
    }
    if !append(&mut theirs.chunks) {
        return Err((guard, TrySend::NeedsChunk));
    }
    state.flow.hand_over(&mut other.flow, len);
    replies.note_reply();
    let may_wait = may_wait(&connection.sock, &other.flow.inbound);
    if theirs.batching.join(may_wait) {
        return Ok(());
    }
    let sleeps = core::mem::take(&mut other.reader_sleeps);
    let waiters = peer.sock.waiters(rcu);
    let is_woken = theirs.epoll == Epoll::Woken
        && other.flow.inbound.unread() != len
        && !waiters.as_ref().is_some_and(Waiters::wants_signals);
    let wakes_reader =
        sleeps || (!is_woken && other.flow.inbound.reaches_low_water(peer.sock.low_water()));
    if !wakes_reader || (may_wait && !peer.is_awaited(rcu)) {
        return Ok(());
    }
    let may_wait = may_wait && theirs.stage != Stage::Detached;
    if !delay_wake(peer, &mut theirs.batching, may_wait) {
        if theirs.epoll == Epoll::Alone {
            theirs.epoll = Epoll::Woken;
        }
        drop(guard);
        connection.state.other_reader().wake(rcu);
        if let Some(waiters) = waiters {
            waiters.wake(poll::IN);
        }
    }
    Ok(())
}
