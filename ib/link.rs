// SPDX-License-Identifier: GPL-2.0

//! An SMC-R link: one queue pair, which connections share with their group's LLC messages.

use super::{
    adapter::MIN_SEND_DEPTH,
    bundles,
    mapping_wait::wait_for_mapping,
    quirks::{self, Quirks},
    waiting::WaitingSenders,
    Port,
};
use crate::{
    clc::Options,
    llc::{self, rkey::RMB_ADDRESS, LinkActivity, LinkEnd},
    sys::{
        self,
        errno::{ENOLINK, EOPNOTSUPP},
        ib::{
            Batch, Completion, Domain, Path, QueuePair, QueuePairConfig, Region, SendQueue,
            Workarounds,
        },
        new_bh_lock, BhLock, Drain, Pages,
    },
    wire::{Mac, Version},
};
use core::mem::{replace, take};
use kernel::{prelude::*, sync::Arc};

/// How many work requests data never takes, so that LLC messages always fit.
const RESERVED: u32 = 3 * llc::WINDOW as u32;
/// The fewest work requests that a sender is admitted for: an RDMA write on each side of the ring's
/// wrap, and a CDC message.
const MIN_DATA_REQUESTS: u32 = 3;
/// The most work requests for data that are outstanding towards a peer without extensions. The C
/// module posts 48 receives, and each message beyond those would stall the link for a retry.
const PLAIN_DATA_REQUESTS: u32 = 32;
/// The most receives on a device that has only one segment for each, so that each holds the longest
/// message.
const MAX_LONG_RECEIVES: u32 = 128;
/// How often one run of the tasklet polls the completion queue, at most.
const BATCHES_PER_DRAIN: usize = 8;
/// A packet sequence number has 24 bits.
const PSN_MASK: u32 = 0xff_ffff;

// Data gets at least as many work requests as the reserve.
const _: () = assert!(MIN_SEND_DEPTH >= 2 * RESERVED);

/// What a link reports, in order and with its send queue unlocked. None of these may sleep.
pub(super) trait LinkEvents {
    /// A message has arrived. `Link::read_overflow` has its next `overflow` bytes.
    fn received(&self, message: &[u8], overflow: u16);
    /// The work request with `tag` has completed.
    fn delivered(&self, tag: u64);
    /// The sender in `slot`, which found the send queue full, may try again.
    fn has_room(&self, slot: usize);
    /// A work request has failed, and the link is of no more use.
    fn failed(&self);
}

/// What a group wants of a link's queues. The device's limits may lower the depths.
#[derive(Clone, Copy)]
pub(super) struct QueueConfig {
    pub(super) send_depth: u32,
    pub(super) receive_depth: u32,
    /// The extensions that both ends have agreed to.
    pub(super) options: Options,
    /// Any number, which picks one of the completion vectors near the device.
    pub(super) vector: u32,
}

impl QueueConfig {
    /// Fits this to the device of `port`. The result asks for no inline sends.
    fn fit_to(self, port: &Port, version: Version) -> Result<QueuePairConfig> {
        let adapter = port.device.adapter();
        let max_depth = adapter.max_depth();
        let wanted = self.send_depth.max(MIN_SEND_DEPTH);
        let send_depth = wanted
            .checked_next_power_of_two()
            .and_then(|wanted| wanted.min(max_depth).checked_ilog2())
            .map(|bits| 1 << bits)
            .filter(|&depth| depth >= MIN_SEND_DEPTH)
            .ok_or(ENOSPC)?;
        let has_two_segments = adapter.limits.receive_segments >= 2;
        let mut receive_depth = self.receive_depth.min(max_depth);
        if version == Version::V2 && !has_two_segments {
            receive_depth = receive_depth.min(MAX_LONG_RECEIVES);
        }
        // Two ports of one device share its vectors.
        let vector = self.vector.wrapping_add(port.source.port);
        let quirks = adapter.quirks;
        Ok(QueuePairConfig {
            send_depth,
            receive_depth,
            max_inline: 0,
            bundles: self.options.has(Options::BUNDLES),
            longest_message: (version == Version::V2).then_some(llc::MAX_SIZE as u32),
            has_two_segments,
            vector: vector.checked_rem(adapter.nearby_vectors()).unwrap_or(0),
            workarounds: Workarounds {
                interrupt_self: quirks.interrupt_self,
                fence_registrations: quirks.fence_registrations,
                isolate_before_halt: quirks.isolate_before_halt,
                halt_before_destroy: quirks.halt_before_destroy,
            },
        })
    }
}

/// How soon a sender must be told that its work request has completed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    /// The completion raises an interrupt.
    Prompt,
    /// The completion is found within two jiffies, which can save an interrupt.
    Deferred,
}

/// The default is the state of a closed link.
#[derive(Default)]
struct State {
    /// `connect` takes this out while it sleeps.
    queue_pair: Option<QueuePair>,
    /// The port that the link is open on, and its protection domain.
    port: Option<(Port, Arc<Domain>)>,
    waiting: WaitingSenders,
    /// How many of the send queue's work requests data never takes.
    reserved: u32,
    bundles: bool,
    quirks: Quirks,
    /// A work request was refused or has failed, which leaves the queue in no known state.
    broken: bool,
    /// A message has arrived since `take_activity`.
    heard: bool,
    /// Sends were outstanding at `take_activity`, and none has completed since.
    stuck: bool,
    /// A message has arrived since `take_has_received`.
    has_received: bool,
    /// The completions since `take_completions`.
    completions: u32,
}

impl State {
    /// Returns the queue pair, if requests may be posted to it.
    #[inline]
    fn working(&mut self) -> Result<&mut QueuePair> {
        let queue_pair = self.queue_pair.as_mut();
        queue_pair.filter(|_| !self.broken).ok_or(ENOLINK)
    }

    /// Notes what `batch` says about the link's health, and returns whether a send has completed.
    #[inline]
    fn note_completions(&mut self, batch: &Batch) -> bool {
        let mut has_sent = false;
        for completion in batch.completions() {
            match completion {
                Completion::Received { .. } => {
                    self.heard = true;
                    self.has_received = true;
                }
                Completion::Sent { .. } => has_sent = true,
                Completion::Failed => self.broken = true,
            }
        }
        self.stuck &= !has_sent;
        let count = batch.completions().len() as u32;
        self.completions = self.completions.wrapping_add(count);
        has_sent
    }

    #[inline]
    fn post_open_bundle(&mut self) -> Result {
        let Ok(queue_pair) = self.working() else {
            return Ok(());
        };
        bundles::on_send_completion(queue_pair).inspect_err(|_| self.broken = true)
    }

    fn is_idle(&self) -> bool {
        self.queue_pair.as_ref().is_none_or(QueuePair::is_idle)
    }
}

/// One of a group's links, which can be opened and closed many times.
///
/// `open`, `connect`, `create_region` and `close` sleep, and must not overlap. The group's `setup`
/// mutex sees to that.
#[pin_data]
pub struct Link {
    /// This is held while completions are polled and reported, which keeps them in order.
    #[pin]
    batch: BhLock<Batch>,
    #[pin]
    state: BhLock<State>,
}

impl Link {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            batch <- new_bh_lock!(Batch::default()),
            state <- new_bh_lock!(State::default()),
        })
    }

    /// Creates the queue pair on `port`, and returns what the peer needs to connect to it. The
    /// tasklet of `owner` must call `drain`.
    pub(super) fn open<T: Drain>(
        &self,
        port: Port,
        version: Version,
        wanted: QueueConfig,
        owner: Arc<T>,
    ) -> Result<LinkEnd> {
        sys::might_sleep();
        let Port { device, source } = &port;
        let config = wanted.fit_to(&port, version)?;
        let mtu = device.mtu(source)?;
        let domain = Domain::new(device, wait_for_mapping)?;
        let batch = Batch::new(&config)?;
        let mut created = Err(EINVAL);
        for &max_inline in quirks::inline_sizes(device.driver) {
            let config = QueuePairConfig {
                max_inline,
                ..config
            };
            created = QueuePair::new(&domain, *source, &config, owner.clone());
            if matches!(created, Ok(_) | Err(EAGAIN)) {
                break;
            }
        }
        let queue_pair =
            created.inspect_err(|&error| domain.log_refusal("create a queue pair", error))?;
        let end = LinkEnd {
            port: port.name(),
            queue_pair: queue_pair.number(),
            psn: u32::from_ne_bytes(sys::random()) & PSN_MASK,
            mtu,
        };
        self.replace_batch(batch);
        let mut state = self.state.lock();
        state.queue_pair = Some(queue_pair);
        state.quirks = Quirks::of(device.driver);
        state.port = Some((port, domain));
        state.bundles = config.bundles;
        state.reserved = if wanted.options == Options::NONE {
            RESERVED.max(config.send_depth.saturating_sub(PLAIN_DATA_REQUESTS))
        } else {
            RESERVED
        };
        Ok(end)
    }

    fn replace_batch(&self, batch: Batch) {
        // Freeing the old one may sleep, so that happens after the lock is released.
        let old = replace(&mut *self.batch.lock(), batch);
        drop(old);
    }

    /// Returns the link's port, while the link is open.
    pub fn port(&self) -> Option<Port> {
        let state = self.state.lock();
        state.port.as_ref().map(|(port, _)| port.clone())
    }

    /// Returns whether the link is open on a port that is down, or has lost its GID or its device.
    pub(super) fn has_lost_port(&self) -> bool {
        self.port().is_some_and(|port| port.interface().is_none())
    }

    /// Connects the queue pair to the peer's, directly or through the router `gateway`.
    pub(super) fn connect(
        &self,
        ours: &LinkEnd,
        theirs: &LinkEnd,
        gateway: Option<Mac>,
        traffic_class: u8,
    ) -> Result {
        sys::might_sleep();
        let path = Path {
            gid: theirs.port.gid,
            next_hop: gateway.unwrap_or(theirs.port.mac),
            hop_limit: if gateway.is_some() { 64 } else { 1 },
            traffic_class,
            queue_pair: theirs.queue_pair,
            psn: theirs.psn,
            mtu: theirs.mtu.min(ours.mtu),
            timeout: 15,
            retry_count: 7,
            rnr_timer: 5,
            rnr_retry: 7,
        };
        let mut queue_pair = self.state.lock().queue_pair.take().ok_or(ENOLINK)?;
        let result = queue_pair.connect(&path, ours.psn);
        // The tasklet may have run for a completion in the meantime, and found no queue pair.
        let mut state = self.state.lock();
        state.queue_pair.insert(queue_pair).schedule_drain();
        if let (Err(error), Some((_, domain))) = (result, &state.port) {
            domain.log_refusal("connect a queue pair", error);
        }
        result
    }

    /// Stops the queue pair, reports what it had completed, and destroys it. Afterwards no event is
    /// reported, and neither end's RDMA writes get through.
    pub(super) fn close(&self, events: &impl LinkEvents) {
        sys::might_sleep();
        let (queue_pair, quirks) = {
            let mut state = self.state.lock();
            (state.queue_pair.take(), state.quirks)
        };
        if let Some(mut queue_pair) = queue_pair {
            queue_pair.halt();
            let mut more = true;
            while more {
                let batch = &mut *self.batch.lock();
                more = queue_pair.poll(batch);
                report(batch, events);
            }
            if quirks.destroy_in_background {
                sys::drop_later(queue_pair);
            }
        }
        self.replace_batch(Batch::default());
        // Dropping the protection domain sleeps, so that happens after the lock is released.
        let state = take(&mut *self.state.lock());
        drop(state);
    }

    /// Creates a memory region for the RMB in `pages`, or returns `None` if the link isn't open. It
    /// fails with `EAGAIN` or `E2BIG` if a smaller RMB might succeed.
    pub(super) fn create_region(&self, pages: &Pages) -> Result<Option<Arc<Region>>> {
        sys::might_sleep();
        let (domain, bundles) = {
            let state = self.state.lock();
            let domain = state.port.as_ref().map(|(_, domain)| domain.clone());
            (domain, state.bundles)
        };
        let Some(domain) = domain else {
            return Ok(None);
        };
        let adapter = domain.device.adapter();
        let page_size = |alignment| adapter.page_size(pages.len(), alignment);
        let region = Region::new(
            &domain,
            pages,
            RMB_ADDRESS,
            adapter.largest_piece(),
            page_size,
        )
        .inspect_err(|&error| domain.log_refusal("create a memory region", error))?;
        // A DMA sync would overwrite the bytes that the CPU has copied there from a bundle.
        if bundles && region.needs_sync {
            return Err(EOPNOTSUPP);
        }
        Ok(Some(Arc::new(region, GFP_KERNEL)?))
    }

    /// Posts the work requests that `stage` puts into the send queue. They may use the reserve.
    pub(super) fn send_control(&self, stage: impl FnOnce(&mut SendQueue) -> Result) -> Result {
        let mut state = self.state.lock();
        let queue_pair = state.working()?;
        stage(queue_pair.send_queue())
            .and(queue_pair.post(true))
            .inspect_err(|_| state.broken = true)
    }

    /// Posts the work requests that `stage` puts into the send queue. `stage` is told how many it
    /// may use. If there is no room, this returns `None`, and the sender in `slot` is told when
    /// there is.
    #[inline]
    pub(super) fn send_data(
        &self,
        slot: usize,
        stage: impl FnOnce(&mut SendQueue, u32) -> Result<Notice>,
    ) -> Result<Option<Notice>> {
        let state = &mut *self.state.lock();
        let reserved = state.reserved;
        let queue_pair = state.working()?;
        let queue = queue_pair.send_queue();
        let room = room_for_data(queue, reserved).min(queue.room_in_chain());
        if room < MIN_DATA_REQUESTS {
            state.waiting.set(slot, true);
            return Ok(None);
        }
        let staged = stage(queue, room);
        queue_pair
            .post(staged != Ok(Notice::Deferred))
            .and(staged)
            .map(Some)
            .inspect_err(|_| state.broken = true)
    }

    /// Returns whether the link works, and can't take a long message until its last has completed.
    pub(super) fn has_long_message(&self) -> bool {
        let mut state = self.state.lock();
        state
            .working()
            .is_ok_and(|it| it.send_queue().has_long_message())
    }

    /// Returns whether everything that was sent has been acknowledged.
    pub(super) fn is_idle(&self) -> bool {
        self.state.lock().is_idle()
    }

    /// Returns whether a message has arrived since the last call.
    pub(super) fn take_has_received(&self) -> bool {
        take(&mut self.state.lock().has_received)
    }

    /// Returns how many completions there have been since the last call.
    pub(super) fn take_completions(&self) -> u32 {
        take(&mut self.state.lock().completions)
    }

    /// Unmaps the chunks that connections have freed.
    pub(super) fn unmap_unused(&self) {
        if let Some(queue_pair) = &mut self.state.lock().queue_pair {
            queue_pair.send_queue().unmap_unused();
        }
    }

    /// Returns what the link has done since the last call.
    pub(super) fn take_activity(&self) -> LinkActivity {
        let mut state = self.state.lock();
        let activity = LinkActivity {
            heard: state.heard,
            stuck: state.stuck,
        };
        state.heard = false;
        state.stuck = !state.is_idle();
        // An idle link with bundles is notified of solicited completions only.
        let must_poll = state.bundles && state.quirks.poll_for_failures;
        if let Some(queue_pair) = state.queue_pair.as_ref().filter(|_| must_poll) {
            queue_pair.schedule_drain();
        }
        activity
    }

    /// Fills `tail` from the start of the last long message's overflow. This fails on a link that
    /// is being closed.
    pub(super) fn read_overflow(&self, tail: &mut [u8]) -> Result {
        let state = self.state.lock();
        let queue_pair = state.queue_pair.as_ref().ok_or(ENOLINK)?;
        queue_pair.read_overflow(tail)
    }

    /// Reports a bounded number of completions, and returns whether more are waiting.
    pub(super) fn drain(&self, events: &impl LinkEvents) -> bool {
        let batch = &mut *self.batch.lock();
        (0..BATCHES_PER_DRAIN).all(|_| self.drain_batch(batch, events, true))
    }

    /// Reports one batch of completions without waiting for their interrupt, unless another CPU is
    /// already draining the link.
    pub(super) fn busy_poll(&self, events: &impl LinkEvents) {
        if let Some(mut batch) = self.batch.try_lock() {
            self.drain_batch(&mut batch, events, false);
        }
    }

    /// Polls once and reports the result. Returns whether more completions may be waiting. If none
    /// are and it `rearms`, it asks for the next interrupt.
    fn drain_batch(&self, batch: &mut Batch, events: &impl LinkEvents, rearms: bool) -> bool {
        let (more, has_waiting_senders, post_failed) = {
            let state = &mut *self.state.lock();
            let Some(queue_pair) = &mut state.queue_pair else {
                return false;
            };
            let more = queue_pair.poll(batch) || (rearms && queue_pair.rearm());
            let has_sent = state.note_completions(batch);
            let post_failed = has_sent && state.post_open_bundle().is_err();
            (more, !state.waiting.is_empty(), post_failed)
        };
        // The senders that found the queue full go first, or a busy one would starve them.
        if has_waiting_senders {
            while let Some(slot) = self.next_waiting_sender() {
                events.has_room(slot);
            }
        }
        report(batch, events);
        if post_failed {
            events.failed();
        }
        more
    }

    /// Takes the next waiting sender's slot, if the send queue has room for it.
    fn next_waiting_sender(&self) -> Option<usize> {
        let mut state = self.state.lock();
        let reserved = state.reserved;
        if room_for_data(state.working().ok()?.send_queue(), reserved) < MIN_DATA_REQUESTS {
            return None;
        }
        state.waiting.pop()
    }
}

/// Returns how many work requests data may take now. While mappings fail, senders take turns with
/// the queue's own buffer.
#[inline]
fn room_for_data(queue: &SendQueue, reserved: u32) -> u32 {
    if queue.lacks_mappings() {
        return 0;
    }
    queue.free().saturating_sub(reserved)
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
