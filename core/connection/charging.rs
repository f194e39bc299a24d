// SPDX-License-Identifier: GPL-2.0

//! The chunks in which bytes wait: whether a writer may have one, and which cgroup pays for it.
//!
//! As on TCP, a reader's cgroup pays for the bytes that have arrived, and a writer's for its send
//! queue. If a reader stalls on bytes in chunks that another cgroup paid for, they are copied to
//! pages of its own.

use super::{
    backoff::Backoff,
    chunks::{Chunk, Chunks, LARGE_CHUNK, STREAM_CHUNK},
    stall::MEMORY_RETRY_MS,
    Connection, State,
};
use crate::{
    budget::{self, Account, Tenant},
    core::transport::hooks,
    sys::{self, net::Sock, Node, PageBuffer, WorkItem},
    wire::Instant,
};
use kernel::{prelude::*, sync::Arc};

/// How long an emptied chain may keep a page for the next small message.
const SPARE_MS: u32 = 3000;
/// How long a stream's empty chunks are kept for its writer.
const SPENT_MS: u32 = 250;
/// A chain keeps a spare page only after its writer has needed this many chunks within `BUSY_MS`.
/// So a connection that is short, or mostly idle, holds no page and sets no timer.
const BUSY_CHUNKS: u8 = 3;
const BUSY_MS: u32 = 1000;
/// About how many writes a reader that batches them takes at once.
const WRITES_IN_BATCH: u32 = 16;

#[derive(Default)]
pub struct Charging {
    /// When the connection's chains free their spare pages.
    spare_until: Option<Instant>,
    /// When the connection's chains free their spent chunks.
    spent_until: Option<Instant>,
    /// How many chunks the writer has needed in the period that ends at `period_ends`.
    recent_chunks: u8,
    period_ends: Instant,
    /// When a writer that waits for memory asks the budget again.
    retry: Backoff,
    /// Our cgroup may not be paying for every chunk of received bytes.
    pub needs_check: bool,
}

impl Charging {
    pub(super) fn deadline(&self) -> Option<Instant> {
        let deadlines = [self.spare_until, self.spent_until, self.retry.due];
        deadlines.into_iter().flatten().min()
    }

    /// Counts a chunk, and returns whether the writer needs them often.
    #[inline]
    fn count_chunk(&mut self) -> bool {
        let now = sys::now();
        if self.period_ends <= now {
            (self.period_ends, self.recent_chunks) = (now.after(BUSY_MS), 0);
        }
        self.recent_chunks = self.recent_chunks.saturating_add(1);
        self.recent_chunks >= BUSY_CHUNKS
    }
}

/// The budget's permission to allocate a chunk.
pub struct ChunkPermit {
    size: u32,
    account: Account,
    /// The reader, if the chunk starts inside its window and its cgroup isn't the writer's.
    reader: Option<Arc<Connection>>,
}

/// Whose cgroup has paid for a new chunk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Payer {
    Writer,
    Reader,
    /// The reader's cgroup should have paid, but it is full.
    WriterForFullReader,
}

impl State {
    /// The chain that holds received bytes.
    pub(super) fn received_chunks(&mut self) -> &mut Chunks {
        self.transport.received_chunks().unwrap_or(&mut self.spill)
    }
}

impl Connection {
    /// The tenant whose share the unsent bytes count against. That is the reader's if they are in
    /// its memory, since only the reader can free them.
    fn tenant(&self, state: &State) -> Tenant {
        let sock = state.transport.reader().map_or(&self.sock, |it| &it.sock);
        Tenant::of(sock, state.flow.inbound.unread() >= budget::LEAST_QUEUE)
    }

    /// Asks the budget for a chunk for `len` bytes. If it refuses, the writer waits for memory.
    #[inline]
    pub(super) fn permit_chunk(
        self: &Arc<Self>,
        state: &mut State,
        other: &mut State,
        len: u32,
    ) -> Option<ChunkPermit> {
        let waiting = hooks::unsent_chunks(state, other).len();
        // A queue that is growing gets larger chunks.
        let mut size = len.max(waiting);
        if hooks::reader_batches(other) && !budget::is_tight() {
            size = size.max(len.saturating_mul(WRITES_IN_BATCH));
        }
        // A chunk that has to change its payer is copied, for which a smaller one is easier to get.
        let is_long = len.min(waiting / 2) >= STREAM_CHUNK
            && state
                .transport
                .reader()
                .is_some_and(|it| it.sock.cgroup() == self.sock.cgroup());
        let size = if is_long {
            STREAM_CHUNK
        } else {
            size.min(LARGE_CHUNK)
        };
        let (size, account) = match Account::admit(size, || self.tenant(state)) {
            Some(account) => (size, account),
            None if waiting < budget::LEAST_QUEUE => (0, Account::guaranteed()),
            None => {
                self.wait_for_memory(state, other);
                return None;
            }
        };
        let pays = |reader: &&Arc<Self>| {
            waiting < other.flow.inbound.size() && reader.sock.cgroup() != self.sock.cgroup()
        };
        Some(ChunkPermit {
            size,
            account,
            reader: state.transport.reader().filter(pays).cloned(),
        })
    }

    #[cold]
    fn wait_for_memory(self: &Arc<Self>, state: &mut State, other: &mut State) {
        state.waits_for_memory = true;
        if state.charging.retry.due.is_none() && state.transport.is_attached() {
            self.queue_at(state.charging.retry.start(sys::now()));
        }
        hooks::writer_blocked(state, other);
    }

    /// Allocates a chunk for up to `len` bytes. Also returns how many bytes fit, and who has paid.
    /// Sleeps.
    #[inline]
    pub(super) fn new_chunk(
        &self,
        permit: &ChunkPermit,
        len: u32,
    ) -> Result<(Node<Chunk>, u32, Payer)> {
        let (sock, payer): (&Sock, _) = match &permit.reader {
            None => (&self.sock, Payer::Writer),
            Some(it) if it.sock.charged(budget::cgroup_has_room) => (&it.sock, Payer::Reader),
            Some(_) => (&self.sock, Payer::WriterForFullReader),
        };
        let cgroup = sock.cgroup();
        let buffer = sock.charged(|| Chunk::buffer_for(permit.size))?;
        let len = len.min(buffer.capacity());
        let chunk = Chunk::new(buffer, cgroup, permit.account)?;
        Ok((chunk, len, payer))
    }

    /// Allocates an empty chunk for references. Their pages stay charged to whoever has them, which
    /// counts as the writer. Sleeps.
    pub(super) fn new_chunk_for_references(&self) -> Result<Node<Chunk>> {
        Chunk::new(
            PageBuffer::for_references()?,
            self.sock.cgroup(),
            Account::NONE,
        )
    }

    /// Appends a filled chunk to the unsent bytes.
    #[inline]
    pub(super) fn add_chunk(
        self: &Arc<Self>,
        state: &mut State,
        other: &mut State,
        chunk: Node<Chunk>,
        payer: Payer,
    ) {
        let chunks = hooks::unsent_chunks(state, other);
        let before = chunks.len();
        chunks.push(chunk);
        hooks::chunk_added(self, state, other, before, payer);
        self.note_chunk_needed(state, other);
    }

    /// Counts a chunk that the writer has needed, new or spent. A busy chain then keeps a spare page.
    #[inline]
    pub(super) fn note_chunk_needed(self: &Arc<Self>, state: &mut State, other: &mut State) {
        if state.charging.count_chunk() {
            hooks::unsent_chunks(state, other).keep_spare();
            match state.transport.reader() {
                Some(reader) => reader.time_spare_page(other),
                None => self.time_spare_page(state),
            }
        }
    }

    /// Sets the time at which the connection's chains free their spare pages.
    #[inline]
    fn time_spare_page(self: &Arc<Self>, state: &mut State) {
        self.start_deadline(&mut state.charging.spare_until, SPARE_MS, &state.transport);
    }

    /// Sets the time at which the connection's chains free their spent chunks.
    #[inline]
    pub(in crate::core) fn time_spent_chunks(self: &Arc<Self>, state: &mut State) {
        self.start_deadline(&mut state.charging.spent_until, SPENT_MS, &state.transport);
    }

    /// Frees the empty chunks, and lets a waiting writer ask the budget again, as far as either is
    /// due.
    pub(super) fn expire_memory_timers(self: &Arc<Self>, state: &mut State, now: Instant) {
        let spent_until = &mut state.charging.spent_until;
        if spent_until.take_if(|until| *until <= now).is_some() {
            drop(state.queue.chunks.take_spent());
            drop(state.received_chunks().take_spent());
        }
        let spare_until = &mut state.charging.spare_until;
        if spare_until.take_if(|until| *until <= now).is_some() {
            state.queue.chunks.give_up_spare();
            if let Some(chunks) = state.transport.received_chunks() {
                chunks.give_up_spare();
            }
            if state.charging.needs_check {
                self.check_stall_soon(state);
            }
        }
        if state.charging.retry.due.is_some_and(|due| due <= now) {
            state.waits_for_memory &= !state.flow.writing_is_over()
                && Account::admit(LARGE_CHUNK, || self.tenant(state)).is_none();
            if state.waits_for_memory {
                state.charging.retry.repeat(now, MEMORY_RETRY_MS);
            } else {
                state.charging.retry.stop();
            }
        }
    }

    /// Clears `needs_check` if our cgroup pays for every chunk of received bytes.
    pub(super) fn check_payers(&self, state: &mut State) {
        let chunks = state.received_chunks();
        if self.sock.has_file() && chunks.first_unpaid(self.sock.cgroup()).is_none() {
            drop(chunks.take_spent());
            state.charging.needs_check = false;
            state.transport.lift_cgroup_limit();
        }
    }

    /// Moves the received bytes into pages that our cgroup pays for, as far as it can. Sleeps.
    pub(super) fn recharge(self: &Arc<Self>) {
        // A sock joins its cgroup when it is accepted.
        if !self.sock.has_file() {
            return;
        }
        let cgroup = self.sock.cgroup();
        let mut pages = None;
        loop {
            let mut state = self.state.lock();
            let unread = state.flow.inbound.unread();
            let chunks = state.received_chunks();
            if pages.take().is_some_and(|it| !chunks.repay(cgroup, it)) {
                return;
            }
            let size = match chunks.first_unpaid(cgroup) {
                Some((_, before, size)) if before < unread => size,
                _ => break,
            };
            drop(state);
            let allocate = || budget::cgroup_has_room().then(|| PageBuffer::with_capacity(size));
            match self.sock.charged(allocate) {
                Some(Ok(new)) => pages = Some(new),
                _ => return,
            }
        }
        if self.sock.charged(budget::cgroup_has_room) {
            self.state.lock().transport.lift_cgroup_limit();
        }
    }
}
