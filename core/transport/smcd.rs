// SPDX-License-Identifier: GPL-2.0

//! SMC-D on a DIBS device. Each end has a DMB, in which the peer writes a CDC header and a ring.

use super::{Ring, Sent, Transport, TransportInfo};
use crate::{
    cdc::{Changes, Flow, Header},
    core::connection::{Connection, Effects, Guard, SendQueue, State},
    ism,
    sys::{
        self,
        net::{poll, Sock},
        Drain, Pages, WorkItem,
    },
    wire::Instant,
};
use kernel::{prelude::*, sync::Arc};

/// How long a writer waits for room in a mapped ring. That lets a runnable reader have its turn.
const WAIT_MS: u32 = 2 * sys::TICK_MS;

pub struct Smcd {
    ring: Ring,
    attachment: Option<Attachment>,
    writer: Writer,
    /// When a writer that waits gives up. It is kept apart so that the connection's state stays small.
    wait_ends: Instant,
    signal: Signal,
}

/// How a peer in this kernel learns of our message. It is idle whenever the lock is free.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Signal {
    Idle,
    /// The peer is called once the lock has been released, which saves the device's tasklet.
    Owed,
    /// The change answers the peer's message. A call might not end, so the device signals.
    Answering,
}

/// The two DMBs. Dropping it sleeps.
pub struct Attachment {
    /// The peer's DMB, once the connection is open.
    tx: Option<ism::Tx>,
    rx: ism::Channel,
}

impl Attachment {
    /// Frees both. Ours has had `received` bytes, and may serve again if it `is_reusable`. Sleeps.
    pub(super) fn free(self, received: u64, is_reusable: bool) {
        drop(self.tx);
        if is_reusable {
            self.rx.release(received);
        }
    }
}

/// What a blocking writer knows about a mapped ring that is full.
#[derive(Default)]
pub struct Writer {
    /// The writer sleeps until the ring has room, which saves a copy through the send queue.
    waits: bool,
    /// The peer has stopped reading, so waiting is of no use until it makes room.
    pub has_given_up: bool,
}

/// The peer's ring, on a device that maps it into this kernel.
pub struct MappedRing<'a> {
    pub pages: &'a Pages,
    /// The offset in `pages` at which the ring starts.
    pub base: u32,
    pub writer: &'a mut Writer,
}

/// Makes a connection that receives in the DMB `pages`, once it has been [attached](attach).
pub fn new_connection(sock: &Sock, pages: Pages) -> Result<Arc<Connection>> {
    Connection::new(sock, |state| {
        state.flow = Flow::new(pages.len().saturating_sub(Header::SIZE));
        state.transport = Transport::Smcd(Smcd {
            ring: Ring {
                pages,
                base: Header::SIZE,
            },
            attachment: None,
            writer: Writer::default(),
            wait_ends: Instant::default(),
            signal: Signal::Idle,
        });
    })
}

/// Gives the connection its DMB's registration, which needs the connection as its owner first.
pub fn attach(connection: &Connection, rx: ism::Channel) {
    if let Transport::Smcd(smcd) = &mut connection.state.lock().transport {
        smcd.attachment = Some(Attachment { tx: None, rx });
    }
}

pub(super) fn open(state: &mut State, tx: ism::Tx, buffer_size: u32) {
    if let Transport::Smcd(Smcd {
        attachment: Some(attachment),
        ..
    }) = &mut state.transport
    {
        attachment.tx = Some(tx);
    }
    let ring_size = buffer_size.saturating_sub(Header::SIZE);
    state.flow.outbound.open(ring_size);
    state.flow.forbid_resizing();
}

/// Releases the lock, and gives a peer in this kernel the signal that it is owed.
#[inline(always)]
pub(super) fn unlock(mut guard: Guard<'_>) {
    let is_final = guard.flow.is_final();
    let Transport::Smcd(smcd) = &mut guard.transport else {
        return;
    };
    let is_owed = core::mem::replace(&mut smcd.signal, Signal::Idle) == Signal::Owed;
    let peer = match smcd.attachment.as_mut().and_then(|it| it.tx.as_mut()) {
        // The reference would keep the sock of a peer that gets no more messages.
        Some(tx) if is_final => tx.take_local_owner(),
        Some(tx) if is_owed => tx.local_owner().cloned(),
        _ => return,
    };
    drop(guard);
    if let Some(peer) = peer.filter(|_| is_owed) {
        peer.signal();
    }
}

/// Moves up to `limit` bytes from `queue` to the peer's ring, and returns how many that was.
#[inline(never)]
fn fill(tx: &ism::Tx, flow: &mut Flow, queue: &SendQueue, limit: u32) -> Result<u32> {
    flow.outbound.fill(limit, u32::MAX, |to, back, most| {
        let (pages, from, len) = queue.piece(back, most)?;
        tx.write(to, pages, from, len).map(|()| len)
    })
}

/// Notes that a blocking writer waits for room in the peer's mapped ring. Returns false if it needn't.
#[inline]
pub fn begin_wait(connection: &Arc<Connection>, state: &mut State) -> bool {
    let Transport::Smcd(smcd) = &mut state.transport else {
        return false;
    };
    if !smcd.is_attached() || smcd.writer.has_given_up || ring_has_room(&state.flow, &state.queue) {
        return false;
    }
    if !core::mem::replace(&mut smcd.writer.waits, true) {
        // The connection's timer serves all the waits that begin within one tick.
        let end = sys::now().after(WAIT_MS);
        if core::mem::replace(&mut smcd.wait_ends, end) != end {
            connection.queue_at(end);
        }
    }
    true
}

/// Whether a writer that waits for the peer's ring should look again.
fn ring_has_room(flow: &Flow, queue: &SendQueue) -> bool {
    (queue.is_empty() && flow.outbound.room() != 0) || flow.writing_is_over() || !flow.can_produce()
}

impl Smcd {
    #[inline]
    pub(super) fn is_attached(&self) -> bool {
        self.attachment.is_some()
    }

    pub(super) fn detach(&mut self) -> Option<Attachment> {
        self.attachment.take()
    }

    #[inline]
    pub(super) fn ring(&self) -> &Ring {
        &self.ring
    }

    #[inline]
    pub(super) fn mapped_ring(&mut self) -> Option<MappedRing<'_>> {
        let (pages, base) = self.attachment.as_ref()?.tx.as_ref()?.mapped_ring()?;
        Some(MappedRing {
            pages,
            base,
            writer: &mut self.writer,
        })
    }

    #[inline]
    pub(super) fn transmit(
        &mut self,
        flow: &mut Flow,
        queue: &SendQueue,
        limit: u32,
    ) -> Result<Sent> {
        let Some(Attachment { tx: Some(tx), .. }) = &self.attachment else {
            return Ok(Sent::Blocked);
        };
        let moved = if limit == 0 {
            0
        } else {
            fill(tx, flow, queue, limit)?
        };
        if tx.publish(&flow.announce(), self.signal != Signal::Answering)? {
            self.signal = Signal::Owed;
        }
        Ok(match moved {
            0 => Sent::Posted,
            len => Sent::Released(len),
        })
    }

    #[inline]
    pub(super) fn note_changes(&mut self, changes: &Changes) {
        self.writer.has_given_up &= !changes.room;
    }

    #[inline]
    pub(super) fn wake_writer(&mut self, flow: &Flow, queue: &SendQueue, effects: &mut Effects) {
        if self.writer.waits && ring_has_room(flow, queue) {
            self.writer.waits = false;
            effects.events |= poll::OUT;
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.writer.waits.then_some(self.wait_ends)
    }

    /// Sends a writer that has waited for too long to the send queue.
    pub(super) fn expire(&mut self, effects: &mut Effects, now: Instant) {
        if !self.writer.waits {
            // The timer may have fired, so the next wait has to set it.
            self.wait_ends = Instant::default();
        } else if self.wait_ends <= now {
            self.writer.waits = false;
            self.writer.has_given_up = true;
            effects.events |= poll::OUT;
        }
    }

    pub(super) fn info(&self) -> Option<TransportInfo> {
        let Attachment { tx, rx } = self.attachment.as_ref()?;
        Some(TransportInfo::Ism(rx.info(Some(tx.as_ref()?))))
    }
}

/// The DMB's tasklet or a peer in this kernel calls this, when the CDC header has changed.
impl Drain for Connection {
    fn drain(this: &Arc<Self>) -> bool {
        this.update(|state, effects| {
            let Transport::Smcd(smcd) = &mut state.transport else {
                return;
            };
            // A peer's call may come after the DMB has been given up.
            if !smcd.is_attached() {
                return;
            }
            smcd.signal = Signal::Answering;
            if let Ok(message) = Header::read(|offset| smcd.ring.pages.load(offset)) {
                this.apply(state, effects, &message);
            }
        });
        false
    }
}

impl ism::Owner for Connection {
    fn device_lost(self: Arc<Self>) {
        // The peer's last message may be in the header, and a return to TCP counts on it.
        Self::drain(&self);
        self.lose_transport();
    }

    fn signal(self: Arc<Self>) {
        Self::drain(&self);
    }
}
