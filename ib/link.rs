// SPDX-License-Identifier: GPL-2.0

//! A place for a link: one queue pair, shared by connections and by its group's control messages.

use super::{waiting::Waiting, Port};
use crate::{
    llc::{self, LinkEnd, Pulse},
    sys::{
        self,
        errno::{ENOLINK, EOPNOTSUPP},
        ib::{Batch, Completion, Domain, Path, QueuePair, Region, SendQueue, Shape},
        new_bh_lock, BhLock, Drain, Pages,
    },
    wire::{Mac, Version},
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};

/// Requests that data never takes, so that control messages always fit.
const RESERVED: u32 = 3 * llc::WINDOW as u32;
/// The least that a sender is let in for: a write on each side of the wrap, and a message.
const LEAST_BATCH: u32 = 3;
/// Devices don't say how much they can inline, so these are tried in turn.
const INLINE_SIZES: [u32; 3] = [256, 64, 0];
const BATCHES_PER_DRAIN: usize = 8;

/// What a link reports, in order and with its send queue unlocked. None of these may sleep.
pub trait LinkEvents {
    /// The message's next `overflow` bytes can be had from `Link::read_overflow`.
    fn received(&self, message: &[u8], overflow: u16);
    fn delivered(&self, tag: u64);
    /// The sender in `slot`, which was turned away, may try again.
    fn has_room(&self, slot: usize);
    fn failed(&self);
}

/// How many requests a link should take in each direction, and whether they may be bundles.
#[derive(Clone, Copy)]
pub struct Depths {
    pub send: u32,
    pub receive: u32,
    pub bundles: bool,
}

/// How soon a sender must hear that its request has completed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    Prompt,
    /// Within two jiffies, which can save an interrupt.
    Leisurely,
}

#[derive(Default)]
struct State {
    queue_pair: Option<QueuePair>,
    home: Option<(Port, Arc<Domain>)>,
    waiting: Waiting,
    bundles: bool,
    /// A request was refused, which leaves the queue in no known state.
    broken: bool,
    /// Since the last pulse.
    heard: bool,
    stuck: bool,
}

impl State {
    #[inline]
    fn working(&mut self) -> Result<&mut QueuePair> {
        let queue_pair = self.queue_pair.as_mut();
        queue_pair.filter(|_| !self.broken).ok_or(ENOLINK)
    }

    #[inline]
    fn post_open_bundle(&mut self) -> Result {
        let Some(queue_pair) = self.working().ok().filter(|it| it.send.has_open_bundle()) else {
            return Ok(());
        };
        let posted = queue_pair.send.seal().and(queue_pair.post(true));
        posted.inspect_err(|_| self.broken = true)
    }

    fn is_idle(&self) -> bool {
        let queue_pair = self.queue_pair.as_ref();
        queue_pair.is_none_or(|queue_pair| queue_pair.send.is_idle())
    }
}

/// `open`, `connect`, `register` and `close` sleep, and must not overlap.
#[pin_data]
pub struct Link {
    /// Held while completions are taken and reported, which keeps them in order.
    #[pin]
    batch: BhLock<Batch>,
    #[pin]
    state: BhLock<State>,
}

impl Link {
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            batch <- new_bh_lock!(Batch::default()),
            state <- new_bh_lock!(State::default()),
        })
    }

    /// Makes the queue pair. `owner`'s tasklet must call `drain`.
    pub fn open<T: Drain>(
        &self,
        port: Port,
        version: Version,
        depths: Depths,
        owner: Arc<T>,
    ) -> Result<LinkEnd> {
        let Port { device, source } = &port;
        let most = device
            .limits
            .work_requests
            .min(device.limits.completions / 2);
        let wanted = depths.send.max(2 * RESERVED).checked_next_power_of_two();
        let send_depth = wanted
            .and_then(|wanted| wanted.min(most).checked_ilog2())
            .map(|bits| 1 << bits)
            .filter(|&depth| depth >= 2 * RESERVED)
            .ok_or(ENOSPC)?;
        let overflow = match version {
            Version::V1 => 0,
            Version::V2 => llc::MAX_SIZE as u32,
        };
        let (mtu, domain) = (device.mtu(source)?, Domain::new(device)?);
        let shape = |max_inline| Shape {
            send_depth,
            receive_depth: depths.receive.min(most),
            max_inline,
            bundles: depths.bundles,
            overflow,
        };
        let make = |shape| QueuePair::new(&domain, *source, &shape, owner.clone()).ok();
        let batch = Batch::new(&shape(0))?;
        let mut shapes = INLINE_SIZES.into_iter().map(shape);
        let queue_pair = shapes.find_map(make).ok_or(ENOMEM)?;
        let end = LinkEnd {
            port: port.name(),
            queue_pair: queue_pair.number(),
            psn: u32::from_ne_bytes(sys::random()) & 0xff_ffff,
            mtu,
        };
        self.replace_batch(batch);
        let mut state = self.state.lock();
        (state.queue_pair, state.home) = (Some(queue_pair), Some((port, domain)));
        state.bundles = depths.bundles;
        Ok(end)
    }

    fn replace_batch(&self, batch: Batch) {
        let old = core::mem::replace(&mut *self.batch.lock(), batch);
        drop(old);
    }

    /// Its port, while it is open.
    pub fn port(&self) -> Option<Port> {
        self.state
            .lock()
            .home
            .as_ref()
            .map(|(port, _)| port.clone())
    }

    pub fn connect(&self, ours: &LinkEnd, theirs: &LinkEnd, gateway: Option<Mac>) -> Result {
        let path = Path {
            gid: theirs.port.gid,
            next_hop: gateway.unwrap_or(theirs.port.mac),
            hop_limit: if gateway.is_some() { 64 } else { 1 },
            queue_pair: theirs.queue_pair,
            psn: theirs.psn,
            mtu: theirs.mtu.min(ours.mtu),
            timeout: 15,
            rnr_timer: 5,
        };
        let mut queue_pair = self.state.lock().queue_pair.take().ok_or(ENOLINK)?;
        let result = queue_pair.connect(&path, ours.psn);
        // Its tasklet may have come for a completion meanwhile.
        self.state.lock().queue_pair.insert(queue_pair).poke();
        result
    }

    /// Stops the queue pair, reports what it had completed, and lets it go. Afterwards no event is
    /// reported, and neither end's writes pass.
    pub fn close(&self, events: &impl LinkEvents) {
        let queue_pair = self.state.lock().queue_pair.take();
        if let Some(mut queue_pair) = queue_pair {
            queue_pair.halt();
            let mut more = true;
            while more {
                let batch = &mut *self.batch.lock();
                more = queue_pair.poll(batch);
                report(batch, events);
            }
            // Soft-RoCE waits for its packets to leave, which on a dead path they may not.
            sys::drop_later(queue_pair);
        }
        self.replace_batch(Batch::default());
        let state = core::mem::take(&mut *self.state.lock());
        drop(state);
    }

    /// The most that one RMB may have.
    pub fn largest_rmb(&self) -> Option<u32> {
        let pages = self.port()?.device.limits.region_pages;
        Some(pages.saturating_mul(PAGE_SIZE as u32))
    }

    /// Prepares `pages` for the peer's writes on this link, if it is open. Sleeps.
    pub fn region(&self, pages: &Pages) -> Result<Option<Arc<Region>>> {
        let (domain, bundles) = {
            let state = self.state.lock();
            let domain = state.home.as_ref().map(|(_, domain)| domain.clone());
            (domain, state.bundles)
        };
        let region = |domain| {
            let region = Region::new(&domain, pages.clone())?;
            // A sync would undo what the CPU has copied there from a bundle.
            if bundles && region.needs_sync {
                return Err(EOPNOTSUPP);
            }
            Ok(Arc::new(region, GFP_KERNEL)?)
        };
        domain.map(region).transpose()
    }

    /// Posts what `stage` puts into the send queue, which may use the reserve.
    pub fn send_control(&self, stage: impl FnOnce(&mut SendQueue) -> Result) -> Result {
        let mut state = self.state.lock();
        let queue_pair = state.working()?;
        stage(&mut queue_pair.send)
            .and(queue_pair.post(true))
            .inspect_err(|_| state.broken = true)
    }

    /// Posts what `stage` puts into the send queue, in no more requests than it is told. Without
    /// room it returns `None`, and `has_room` follows.
    #[inline]
    pub fn send_data(
        &self,
        slot: usize,
        stage: impl FnOnce(&mut SendQueue, u32) -> Result<Notice>,
    ) -> Result<Option<Notice>> {
        let state = &mut *self.state.lock();
        let queue_pair = state.working()?;
        let queue = &mut queue_pair.send;
        let room = queue
            .free()
            .saturating_sub(RESERVED)
            .min(queue.room_in_chain());
        if room < LEAST_BATCH {
            state.waiting.set(slot, true);
            return Ok(None);
        }
        let staged = stage(queue, room);
        queue_pair
            .post(staged != Ok(Notice::Leisurely))
            .and(staged)
            .map(Some)
            .inspect_err(|_| state.broken = true)
    }

    /// Whether all that was sent has been acknowledged.
    pub fn is_idle(&self) -> bool {
        self.state.lock().is_idle()
    }

    /// What it has done since the last call.
    pub fn pulse(&self) -> Pulse {
        let mut state = self.state.lock();
        let pulse = Pulse {
            heard: state.heard,
            stuck: state.stuck,
        };
        (state.heard, state.stuck) = (false, !state.is_idle());
        // Soft-RoCE doesn't count a failure as solicited, so an idle link's may be waiting.
        if let Some(queue_pair) = state.queue_pair.as_ref().filter(|_| state.bundles) {
            queue_pair.poke();
        }
        pulse
    }

    /// Copies the start of the last long message's overflow. Nothing comes of a link that is closing.
    pub fn read_overflow(&self, tail: &mut [u8]) -> Result {
        let state = self.state.lock();
        state
            .queue_pair
            .as_ref()
            .ok_or(ENOLINK)?
            .read_overflow(tail)
    }

    /// Reports a bounded number of completions, and returns whether more are waiting.
    pub fn drain(&self, events: &impl LinkEvents) -> bool {
        let batch = &mut *self.batch.lock();
        (0..BATCHES_PER_DRAIN).all(|_| self.drain_batch(batch, events, true))
    }

    /// Reports some completions without waiting for their interrupt, unless another CPU is at it.
    pub fn busy_poll(&self, events: &impl LinkEvents) {
        if let Some(mut batch) = self.batch.try_lock() {
            self.drain_batch(&mut batch, events, false);
        }
    }

    fn drain_batch(&self, batch: &mut Batch, events: &impl LinkEvents, rearms: bool) -> bool {
        let (more, someone_waits, refused) = {
            let state = &mut *self.state.lock();
            let Some(queue_pair) = &mut state.queue_pair else {
                return false;
            };
            let more = queue_pair.poll(batch) || (rearms && queue_pair.rearm());
            let mut has_moved = false;
            for completion in batch.completions() {
                match completion {
                    Completion::Received { .. } => state.heard = true,
                    Completion::Sent { .. } => has_moved = true,
                    Completion::Failed => state.broken = true,
                }
            }
            state.stuck &= !has_moved;
            let refused = has_moved && state.post_open_bundle().is_err();
            (more, !state.waiting.is_empty(), refused)
        };
        // Those who were turned away go first, or a busy sender would starve them.
        while let Some(slot) = someone_waits.then(|| self.next_waiter()).flatten() {
            events.has_room(slot);
        }
        report(batch, events);
        if refused {
            events.failed();
        }
        more
    }

    fn next_waiter(&self) -> Option<usize> {
        let mut state = self.state.lock();
        let has_room = state.working().ok()?.send.free() >= RESERVED + LEAST_BATCH;
        has_room.then(|| state.waiting.next()).flatten()
    }
}

#[inline]
fn report(batch: &Batch, events: &impl LinkEvents) {
    for completion in batch.completions() {
        match *completion {
            Completion::Received { at, len, overflow } => {
                events.received(batch.message(at, len), overflow)
            }
            Completion::Sent { tag } => events.delivered(tag),
            Completion::Failed => events.failed(),
        }
    }
}
