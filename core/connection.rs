// SPDX-License-Identifier: GPL-2.0

//! A connection: a byte stream that behaves as TCP's would, on any [`Transport`].
//!
//! One spinlock covers its [`State`]. A short copy that needs no page fault is made under that
//! lock. Any other copy takes its direction's [`CopyLock`], and uses a place that was reserved
//! under the spinlock. Changes go through [`Connection::update`], which then sends what is due and
//! wakes whoever can go on. Whatever has to sleep is left to the connection's work item.

mod backoff;
mod charging;
mod chunks;
mod close;
mod copy_lock;
mod cork;
mod failure;
mod messages;
mod orphan;
mod probing;
mod receive;
mod returning;
mod send;
mod send_queue;
mod shared_state;
mod sizing;
mod spill;
mod stall;
mod status;
mod timers;
mod waking;

pub(super) use self::{
    charging::Payer,
    chunks::Chunks,
    copy_lock::READER_RETRY_MS,
    send::TrySend,
    send_queue::SendQueue,
    shared_state::Guard,
    sizing::{Sizing, USUAL_RECEIVE_BUFFER},
};
pub use self::{
    receive::TryRecv,
    returning::{ReturnStage, MOVED},
};

use self::{copy_lock::CopyLock, shared_state::SharedState};
use super::transport::{hooks, Kind, Mode, Transport, Tx};
use crate::{
    cdc::Flow,
    clc::{Options, Reason},
    sys::{
        self,
        net::{poll, Sock},
        Alarm, Alarmed, Atomic, Work, WorkItem,
    },
    wire::Instant,
};
use kernel::{
    prelude::*,
    sync::{aref::ARef, new_mutex, Arc, Mutex},
};

/// The most bytes that a writer or a reader copies under the spinlock.
const SHORT_COPY: u32 = 8192;
/// A message of up to this many bytes is no sign of a stream that needs more memory.
pub(super) const SMALL_MESSAGE: u32 = 2048;

pub(super) struct State {
    /// The cursors and flags of both directions.
    pub flow: Flow,
    pub transport: Transport,
    pub queue: SendQueue,
    /// Unread bytes that have been copied out of the ring to make room.
    spill: Chunks,
    cork: cork::Cork,
    pub sizing: Sizing,
    stall: stall::Stall,
    pub charging: charging::Charging,
    /// The budget has refused the writer, which waits for its queue to drain or for memory.
    waits_for_memory: bool,
    /// A writer or `poll` waits for room in the send queue.
    waits_for_space: bool,
    /// A reader sleeps, perhaps for fewer bytes than the low-water mark.
    pub reader_sleeps: bool,
    /// When the send queue last moved.
    progress_at: Instant,
    pub closing: close::Closing,
    returning: returning::Returning,
    probing: probing::Probing,
    /// The extensions that both ends have agreed on.
    pub options: Options,
    /// Why the stream broke, if neither program broke it.
    reason: Reason,
}

impl State {
    /// Writes the default field by field, which saves copying it from the stack.
    fn blank() -> impl Init<Self> {
        init!(Self {
            flow: Default::default(),
            transport: Default::default(),
            queue: Default::default(),
            spill: Default::default(),
            cork: Default::default(),
            sizing: Default::default(),
            stall: Default::default(),
            charging: Default::default(),
            waits_for_memory: false,
            waits_for_space: false,
            reader_sleeps: false,
            progress_at: Default::default(),
            closing: Default::default(),
            returning: Default::default(),
            probing: Default::default(),
            options: Default::default(),
            reason: Default::default(),
        })
    }

    /// A quick check that neither bytes nor a message should be sent. It may err towards false.
    #[inline(always)]
    fn has_nothing_to_send(&self) -> bool {
        self.flow.has_nothing_to_send(
            #[inline(always)]
            || self.cork.may_hold(&self.transport),
        )
    }
}

/// What a change of the state leaves to be done once the lock is released.
#[derive(Default)]
pub(super) struct Effects {
    /// The poll events whose waiters are woken.
    pub events: u32,
    /// If set, every waiter is woken, as for a change of TCP's state.
    state_change: Option<u32>,
    sigurg: bool,
    pub queue_work: bool,
}

#[pin_data]
pub struct Connection {
    pub(super) sock: ARef<Sock>,
    pub(super) kind: Kind,
    /// `kind`'s mode, which the statistics ask for in each call.
    pub mode: Mode,
    pub(super) state: SharedState,
    /// Whether the work item probes the TCP connection. It changes only under the spinlock.
    is_probing: Atomic<bool>,
    /// The peer is in this kernel and has begun to close, so its end of stream will follow its FIN.
    peer_is_closing: Atomic<bool>,
    /// Bytes that move before this time start no probes.
    probes_from: Instant,
    /// A [`ReturnStage`]. It changes only under the spinlock.
    return_stage: Atomic<u32>,
    #[pin]
    pub(super) sending: CopyLock,
    #[pin]
    pub(super) receiving: CopyLock,
    #[pin]
    tcp: Mutex<close::Tcp>,
    #[pin]
    work: Work<Self>,
    /// This timer wakes a reader that takes its bytes in batches.
    alarm: Alarm<Self>,
}

impl Connection {
    /// Makes a connection whose flow and transport `init` sets, under the spinlock. It receives
    /// from then on, which may be before the peer's buffer is known.
    pub(super) fn new(sock: &Sock, init: impl FnOnce(&mut State)) -> Result<Arc<Self>> {
        let shared = SharedState::new()?;
        let mut state = shared.lock();
        init(&mut state);
        let kind = state.transport.kind();
        drop(state);
        Self::with_state(sock, kind, shared)
    }

    pub(super) fn with_state(sock: &Sock, kind: Kind, state: SharedState) -> Result<Arc<Self>> {
        let connection = pin_init!(Self {
            sock: sock.into(),
            kind,
            mode: kind.mode(),
            state,
            is_probing: Atomic::new(false),
            peer_is_closing: Atomic::new(false),
            probes_from: sys::now().after(probing::HANDSHAKE_MS),
            return_stage: Atomic::new(ReturnStage::NotBegun as u32),
            sending <- CopyLock::new(),
            receiving <- CopyLock::new(),
            tcp <- new_mutex!(close::Tcp::default()),
            work <- Work::new(),
            alarm: Alarm::new(),
        });
        Arc::pin_init(connection, GFP_KERNEL_ACCOUNT)
    }

    /// Makes the connection ready to send to a peer whose buffer has `buffer_size` bytes. Fails if
    /// the transport has been lost meanwhile. Sleeps.
    pub(super) fn open(
        self: &Arc<Self>,
        tx: Tx,
        buffer_size: u32,
        options: Options,
    ) -> Result<(), Reason> {
        let mut tcp = self.tcp.lock();
        // Dropping `tx` sleeps, so it leaves this variable only on success.
        let mut tx = Some(tx);
        self.update(|state, effects| {
            let is_usable = state.transport.is_attached() && !state.closing.transport_failed;
            let tx = tx.take_if(|_| is_usable).ok_or(Reason::NO_ACTIVE_LINK)?;
            state.options = options;
            if options.has(Options::URGENT_ECHO) {
                state.flow.echo_urgent();
            }
            state.probing.sent_at = sys::now();
            state.closing.owns_error = true;
            // The peer may have opened its end and reset it already.
            if let Some(error) = state.closing.early_error {
                self.sock.set_error(error);
                effects.queue_work = true;
            }
            tcp.owner = close::TcpOwner::Program;
            state.flow.allow_return(options.has(Options::RETURN));
            hooks::open(self, state, effects, tx, buffer_size);
            if state.flow.peer_returns() {
                self.follow_peer(state, effects);
            }
            Ok(())
        })
    }

    /// Runs `change` under the lock, sends what is then due, and wakes whoever can go on.
    #[inline(always)]
    pub(super) fn update<R>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State, &mut Effects) -> R,
    ) -> R {
        self.update_both(|state, _, effects| change(state, effects))
    }

    /// Like [`update`](Self::update), but `change` also gets the other state under the lock, which
    /// it passes on to [`hooks`].
    #[inline(always)]
    fn update_both<R>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State, &mut State, &mut Effects) -> R,
    ) -> R {
        self.update_locked(self.state.lock(), change)
    }

    /// Does what [`update_both`](Self::update_both) does, for a caller that holds the lock.
    #[inline(always)]
    fn update_locked<R>(
        self: &Arc<Self>,
        mut guard: Guard<'_>,
        change: impl FnOnce(&mut State, &mut State, &mut Effects) -> R,
    ) -> R {
        let mut effects = Effects::default();
        let (state, other) = guard.both();
        let result = change(state, other, &mut effects);
        self.finish_update(state, &mut effects);
        hooks::unlock(self, guard, &mut effects);
        self.run_effects(effects);
        result
    }

    /// Sends what a change has made due, and notes who can go on.
    #[inline(always)]
    pub(super) fn finish_update(&self, state: &mut State, effects: &mut Effects) {
        hooks::before_transmit(state, effects);
        self.transmit_pending(state, effects);
        hooks::after_transmit(state, effects);
        if state.waits_for_space | state.closing.has_begun() {
            self.note_progress(state, effects);
        }
    }

    fn note_progress(&self, state: &mut State, effects: &mut Effects) {
        if state.waits_for_space {
            self.grow_send_buffer(state);
            if self.is_writable(state) {
                state.waits_for_space = false;
                effects.events |= poll::OUT;
            }
        }
        Self::note_close_progress(state, effects);
    }

    /// Does what `effects` asks. The lock must not be held.
    #[inline(always)]
    pub(super) fn run_effects(self: &Arc<Self>, effects: Effects) {
        if effects.sigurg | effects.queue_work | effects.state_change.is_some() {
            self.run_rare_effects(effects);
        } else if effects.events != 0 {
            self.wake(effects.events);
        }
    }

    #[cold]
    fn run_rare_effects(self: &Arc<Self>, effects: Effects) {
        if effects.sigurg {
            self.sock.send_sigurg();
        }
        if effects.events != 0 {
            self.wake(effects.events);
        }
        if let Some(events) = effects.state_change {
            self.wake_all(events);
        }
        if effects.queue_work {
            self.queue();
        }
    }

    /// Checks again what can be sent and who can be woken, after a change outside the state.
    pub fn resume(self: &Arc<Self>) {
        self.update(|state, effects| effects.queue_work |= self.reader_needs_room(state));
    }
}

impl WorkItem for Connection {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(this: &Arc<Self>) {
        hooks::run_work(this);
        this.handle_stall();
        this.probe_tcp();
        this.advance_close();
        this.advance_return();
    }
}

impl Alarmed for Connection {
    fn alarm(&self) -> &Alarm<Self> {
        &self.alarm
    }

    fn ring(&self) {
        let is_due = hooks::end_batch(&mut self.state.lock());
        if is_due {
            self.wake(poll::IN);
        }
    }
}
