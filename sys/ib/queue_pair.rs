// SPDX-License-Identifier: GPL-2.0

//! A reliable-connected queue pair, with its own completion queue and receive buffers.

use super::{
    batch::{Batch, Completion, POLL_BATCH},
    interrupt::Interrupt,
    receive_queue::{ReceiveQueue, RECEIVE},
    send_queue::{SendQueue, SizedSendQueue},
    Domain, Source, BUNDLE_SIZE,
};
use crate::{
    sys::{might_sleep, raw, sync::tasklet::Drain},
    wire::{Gid, Mac},
};
use core::{
    net::{Ipv4Addr, Ipv6Addr},
    ptr,
};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
    time::{delay::fsleep, Delta},
};

/// The length of an LLC or CDC message, without any tail (RFC 7609, appendix A).
pub const MESSAGE_SIZE: usize = 44;
/// No host has this address (RFC 7600).
const DUMMY_IPV4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
/// No host has this address (RFC 6666).
const DISCARD_IPV6: Ipv6Addr = Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 0);

/// Steps that only some drivers need. `ib/quirks.rs` says which drivers, and why.
#[derive(Clone, Copy)]
pub struct Workarounds {
    /// A completion event in a thread reaches the tasklet by an interrupt to the same CPU.
    pub interrupt_self: bool,
    /// A memory registration waits until all earlier work requests have completed.
    pub fence_registrations: bool,
    /// `halt` first cuts the queue pair off from its peer.
    pub isolate_before_halt: bool,
    /// Dropping a queue pair halts it, if that hasn't been done.
    pub halt_before_destroy: bool,
}

/// What a queue pair is created with.
#[derive(Clone, Copy)]
pub struct QueuePairConfig {
    /// This has to be a power of two.
    pub send_depth: u32,
    pub receive_depth: u32,
    /// The most bytes to send inline. Creation may fail if the device can't take that many.
    pub max_inline: u32,
    /// The queue pair sends and receives bundles, and its peer marks every send as solicited.
    pub bundles: bool,
    /// The most bytes in a long message, if the queue pair sends and receives those.
    pub longest_message: Option<u32>,
    /// A receive may have two segments, so that all can share the space for a long message.
    pub has_two_segments: bool,
    /// The completion queue's interrupt vector.
    pub vector: u32,
    pub workarounds: Workarounds,
}

impl QueuePairConfig {
    /// Returns the most bytes in a message that isn't a long one.
    pub(super) fn message_size(&self) -> u32 {
        if self.bundles {
            BUNDLE_SIZE
        } else {
            MESSAGE_SIZE as u32
        }
    }
}

/// The peer's queue pair, and how to reach it. The codes are those of `ib_qp_attr`.
pub struct Path {
    pub gid: Gid,
    pub next_hop: Mac,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub queue_pair: u32,
    /// The peer's first packet sequence number.
    pub psn: u32,
    pub mtu: u8,
    /// An acknowledgement may take 4.096 µs times two to this power.
    pub timeout: u8,
    /// How often a request is repeated after a timeout.
    pub retry_count: u8,
    /// How long the peer is asked to wait when we have no receive posted.
    pub rnr_timer: u8,
    /// How often a request is repeated while the peer has no receive posted. 7 means for ever.
    pub rnr_retry: u8,
}

/// A queue pair. Dropping it sleeps.
///
/// # Invariants
///
/// `cq` and `qp` are valid, except that they are null until `new` has created them. `send` belongs
/// to `qp`, and is never replaced. The other fields outlive both handles.
pub struct QueuePair {
    qp: *mut raw::ib_qp,
    cq: *mut raw::ib_cq,
    interrupt: Interrupt,
    receives: ReceiveQueue,
    polled: KBox<[raw::ib_wc; POLL_BATCH]>,
    source: Source,
    workarounds: Workarounds,
    was_connected: bool,
    halted: bool,
    /// The peer marks all its sends as solicited, so we can ask to be interrupted for those alone.
    peer_solicits: bool,
    /// The completion queue is armed for our own sends too.
    armed_for_sends: bool,
    /// This is the last field, because it holds the protection domain.
    send: SizedSendQueue,
}

// SAFETY: Verbs may be called from any thread, and `&mut self` orders the calls.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// Creates a queue pair in the INIT state, with all its receives posted. `owner` is asked to
    /// drain whenever there are completions to `poll`. This sleeps.
    pub fn new<T: Drain>(
        domain: &Arc<Domain>,
        source: Source,
        config: &QueuePairConfig,
        owner: Arc<T>,
    ) -> Result<Self> {
        might_sleep();
        let mut this = Self {
            qp: ptr::null_mut(),
            cq: ptr::null_mut(),
            interrupt: Interrupt::new(owner, domain)?,
            // SAFETY: The queue pair drops the buffers after `qp` and before the domain.
            receives: unsafe { ReceiveQueue::new(domain, config) }?,
            polled: KBox::new(pin_init::zeroed(), GFP_KERNEL)?,
            source,
            workarounds: config.workarounds,
            was_connected: false,
            halted: false,
            peer_solicits: config.bundles,
            armed_for_sends: false,
            // SAFETY: `create_qp` attaches the send queue, or else it is dropped unused.
            send: unsafe { SizedSendQueue::new(domain, config) }?,
        };
        this.create_cq(domain, config)?;
        this.create_qp(domain, config)?;
        this.move_to_init()?;
        (0..config.receive_depth).try_for_each(|index| this.post_receive(index))?;
        this.rearm();
        Ok(this)
    }

    fn create_cq(&mut self, domain: &Domain, config: &QueuePairConfig) -> Result {
        let vector = config.vector.checked_rem(domain.device.limits.vectors);
        let attributes = raw::ib_cq_init_attr {
            cqe: config.send_depth.saturating_add(config.receive_depth),
            comp_vector: vector.unwrap_or(0),
            ..pin_init::zeroed()
        };
        let handler = Interrupt::completion_handler(self.workarounds.interrupt_self);
        let (on_event, context) = self.interrupt.event_handler();
        // SAFETY: The device is valid, and `drop` destroys the queue before `interrupt` is dropped.
        let cq =
            unsafe { raw::rs_ib_create_cq(domain.dev, handler, on_event, context, &attributes) };
        self.cq = from_err_ptr(cq)?;
        Ok(())
    }

    fn create_qp(&mut self, domain: &Domain, config: &QueuePairConfig) -> Result {
        let mut attributes: raw::ib_qp_init_attr = pin_init::zeroed();
        (attributes.event_handler, attributes.qp_context) = self.interrupt.event_handler();
        attributes.send_cq = self.cq;
        attributes.recv_cq = self.cq;
        attributes.qp_type = raw::IB_QPT_RC;
        attributes.sq_sig_type = raw::IB_SIGNAL_REQ_WR;
        attributes.cap.max_send_wr = config.send_depth;
        attributes.cap.max_recv_wr = config.receive_depth;
        attributes.cap.max_send_sge = 1;
        attributes.cap.max_recv_sge = self.receives.segments();
        attributes.cap.max_inline_data = config.max_inline;
        // SAFETY: The domain, the completion queue and `interrupt` all outlive the queue pair.
        let qp = from_err_ptr(unsafe { raw::rs_ib_create_qp(domain.pd, &mut attributes) })?;
        self.qp = qp;
        let max_inline = attributes.cap.max_inline_data.min(config.max_inline);
        // SAFETY: `qp` has the send queue's domain and depth, and `drop` destroys it before `send`.
        unsafe { self.send_queue().attach(qp, max_inline) };
        Ok(())
    }

    fn move_to_init(&mut self) -> Result {
        let mut attributes: raw::ib_qp_attr = pin_init::zeroed();
        attributes.port_num = self.source.port;
        attributes.qp_access_flags =
            (raw::IB_ACCESS_LOCAL_WRITE | raw::IB_ACCESS_REMOTE_WRITE) as c_int;
        let mask = raw::IB_QP_PKEY_INDEX | raw::IB_QP_PORT | raw::IB_QP_ACCESS_FLAGS;
        self.move_to(raw::IB_QPS_INIT, &mut attributes, mask)
    }

    /// Changes the queue pair's state, along with the attributes in `mask`.
    fn move_to(
        &mut self,
        state: raw::ib_qp_state,
        attributes: &mut raw::ib_qp_attr,
        mask: raw::ib_qp_attr_mask,
    ) -> Result {
        attributes.qp_state = state;
        self.modify(attributes, mask | raw::IB_QP_STATE)
    }

    fn modify(&mut self, attributes: &mut raw::ib_qp_attr, mask: raw::ib_qp_attr_mask) -> Result {
        // SAFETY: By the type invariant, the queue pair is valid.
        to_result(unsafe { raw::ib_modify_qp(self.qp, attributes, mask as c_int) })
    }

    /// Returns the queue pair number.
    pub fn number(&self) -> u32 {
        // SAFETY: By the type invariant, the queue pair is valid.
        unsafe { raw::rs_ib_qp_num(self.qp) }
    }

    /// Returns the send queue, where work requests are staged for `post`.
    #[inline]
    pub fn send_queue(&mut self) -> &mut SendQueue {
        &mut self.send
    }

    /// Returns whether every send has completed, and nothing waits in a bundle.
    #[inline]
    pub fn is_idle(&self) -> bool {
        let queue: &SendQueue = &self.send;
        queue.is_idle()
    }

    /// Returns attributes in which only the address vector is set, from our source to `gid`.
    fn address_vector(
        &self,
        gid: Gid,
        next_hop: &Mac,
        hop_limit: u8,
        class: u8,
    ) -> raw::ib_qp_attr {
        let Source { port, index, .. } = self.source;
        let mut gid = raw::ib_gid { raw: gid };
        let mut attributes: raw::ib_qp_attr = pin_init::zeroed();
        let (vector, gid) = (&mut attributes.ah_attr, ptr::from_mut(&mut gid).cast());
        let mac = next_hop.as_ptr();
        // SAFETY: The GID and the MAC address have the sizes that the helper reads.
        unsafe { raw::rs_rdma_ah_set_roce(vector, port, index, gid, mac, hop_limit, class) };
        attributes
    }

    /// Makes the queue pair ready to receive, and then to send, starting at `psn`. This sleeps.
    pub fn connect(&mut self, path: &Path, psn: u32) -> Result {
        might_sleep();
        let mut attributes =
            self.address_vector(path.gid, &path.next_hop, path.hop_limit, path.traffic_class);
        self.was_connected = true;
        attributes.path_mtu = path.mtu.into();
        attributes.dest_qp_num = path.queue_pair;
        attributes.rq_psn = path.psn;
        attributes.max_dest_rd_atomic = 1;
        attributes.min_rnr_timer = path.rnr_timer;
        let receiving = raw::IB_QP_AV
            | raw::IB_QP_PATH_MTU
            | raw::IB_QP_DEST_QPN
            | raw::IB_QP_RQ_PSN
            | raw::IB_QP_MAX_DEST_RD_ATOMIC
            | raw::IB_QP_MIN_RNR_TIMER;
        self.move_to(raw::IB_QPS_RTR, &mut attributes, receiving)?;

        attributes.sq_psn = psn;
        attributes.timeout = path.timeout;
        attributes.retry_cnt = path.retry_count;
        attributes.rnr_retry = path.rnr_retry;
        attributes.max_rd_atomic = 1;
        let sending = raw::IB_QP_SQ_PSN
            | raw::IB_QP_TIMEOUT
            | raw::IB_QP_RETRY_CNT
            | raw::IB_QP_RNR_RETRY
            | raw::IB_QP_MAX_QP_RD_ATOMIC;
        self.move_to(raw::IB_QPS_RTS, &mut attributes, sending)
    }

    /// Gives the receive buffer at `index` to the device.
    #[inline(always)]
    fn post_receive(&mut self, index: u32) -> Result {
        // SAFETY: By the type invariant, the queue pair is valid and `receives` outlives it.
        unsafe { self.receives.post(self.qp, index) }
    }

    /// Replaces the contents of `batch` with new completions, and returns whether more may be
    /// waiting.
    #[inline]
    pub fn poll(&mut self, batch: &mut Batch) -> bool {
        batch.clear();
        // SAFETY: The completion queue is valid, and `polled` has `POLL_BATCH` entries.
        let count =
            unsafe { raw::rs_ib_poll_cq(self.cq, POLL_BATCH as c_int, self.polled.as_mut_ptr()) };
        let Ok(count) = usize::try_from(count) else {
            batch.push(Completion::Failed);
            return false;
        };
        for position in 0..count {
            let Some(completion) = self.polled.get(position) else {
                break;
            };
            // SAFETY: The union is initialised, and any bits are a valid `u64`.
            let id = unsafe { completion.__bindgen_anon_1.wr_id };
            if completion.status != raw::IB_WC_SUCCESS {
                let domain = self.interrupt.domain();
                domain.report_completion(completion, id & RECEIVE != 0);
                batch.push(Completion::Failed);
            } else if id & RECEIVE == 0 {
                self.send_queue()
                    .complete(id, |tag| batch.push(Completion::Sent { tag }));
            } else if self
                .take_message(id as u32, completion.byte_len, batch)
                .is_err()
            {
                batch.push(Completion::Failed);
            }
        }
        // What had completed before an event is reported first.
        if count < POLL_BATCH && self.interrupt.has_seen_error() {
            batch.push(Completion::Failed);
        }
        count == POLL_BATCH
    }

    /// Copies a message into `batch`, and gives its buffer back to the device. If this were
    /// inlined, `poll` would load all the fields that it uses before each loop.
    #[inline(never)]
    fn take_message(&mut self, index: u32, len: u32, batch: &mut Batch) -> Result {
        self.receives.take(index, len, batch)?;
        if self.halted {
            return Ok(());
        }
        self.post_receive(index)
    }

    /// Fills `tail` from the start of the last long message's overflow.
    pub fn read_overflow(&self, tail: &mut [u8]) -> Result {
        self.receives.read_overflow(tail)
    }

    /// Has the owner drain the completion queue, even though there has been no interrupt.
    pub fn schedule_drain(&self) {
        self.interrupt.raise();
    }

    /// Moves the queue pair to the error state for good, and waits for a drain that has begun. This
    /// sleeps.
    pub fn halt(&mut self) {
        might_sleep();
        if self.was_connected && self.workarounds.isolate_before_halt {
            self.isolate();
        }
        self.halted = true;
        let _ = self.move_to(raw::IB_QPS_ERR, &mut pin_init::zeroed(), 0);
        self.interrupt.stop();
    }

    /// Gives the queue pair a peer that doesn't exist, and waits until it has finished with the
    /// packets that have arrived.
    fn isolate(&mut self) {
        let nobody = match Ipv6Addr::from(self.source.gid).to_ipv4_mapped() {
            Some(_) => DUMMY_IPV4.to_ipv6_mapped(),
            None => DISCARD_IPV6,
        };
        let mut attributes = self.address_vector(nobody.octets(), &Mac::default(), 1, 0);
        attributes.max_dest_rd_atomic = 1;
        let _ = self.modify(&mut attributes, raw::IB_QP_AV);
        // No verb waits for the requester, or for a packet that is just being accepted.
        fsleep(Delta::from_millis(10));
        // Setting this attribute waits until the responder has no packet left.
        let _ = self.modify(&mut attributes, raw::IB_QP_MAX_DEST_RD_ATOMIC);
    }

    /// Asks for the next interrupt, and returns whether a completion has arrived before that.
    #[inline]
    pub fn rearm(&mut self) -> bool {
        self.arm(!self.peer_solicits || !self.is_idle())
    }

    #[inline]
    fn arm(&mut self, for_sends: bool) -> bool {
        self.armed_for_sends = for_sends;
        let kind = if for_sends {
            raw::IB_CQ_NEXT_COMP
        } else {
            raw::IB_CQ_SOLICITED
        };
        // SAFETY: By the type invariant, the completion queue is valid.
        unsafe { raw::rs_ib_req_notify_cq(self.cq, kind | raw::IB_CQ_REPORT_MISSED_EVENTS) > 0 }
    }

    /// Posts the staged work requests. After an error the queue pair is of no more use.
    ///
    /// Unless their completion `is_awaited`, it may raise no interrupt. It is then found with the
    /// peer's next message, which is often the answer, or else within two jiffies.
    #[inline]
    pub fn post(&mut self, is_awaited: bool) -> Result {
        if !self.armed_for_sends {
            if !is_awaited {
                self.interrupt.raise_soon();
            } else if self.arm(true) {
                self.schedule_drain();
            }
        }
        self.send_queue().post()
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        might_sleep();
        if !self.qp.is_null() {
            if !self.halted && self.workarounds.halt_before_destroy {
                self.halt();
            }
            // SAFETY: By the type invariant the queue pair is valid, and it isn't used again.
            unsafe { raw::rs_ib_destroy_qp(self.qp) };
        }
        if !self.cq.is_null() {
            // SAFETY: The completion queue is valid, and its only queue pair is gone.
            unsafe { raw::rs_ib_destroy_cq(self.cq) };
        }
    }
}
