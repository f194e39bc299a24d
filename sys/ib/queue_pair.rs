// SPDX-License-Identifier: GPL-2.0

//! A reliable-connected queue pair with its own completion queue and receive buffers.

use super::{
    batch::{Batch, Completion, POLL_BATCH},
    buffers::Buffers,
    interrupt::{completed, Interrupt},
    memory::Mapping,
    send_queue::SendQueue,
    Domain, Source, BUNDLE_SIZE,
};
use crate::sys::{blank, raw, tasklet::Drain, Pages};
use crate::wire::{Gid, Mac};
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

/// The length of a message, without any tail.
pub const MESSAGE_SIZE: usize = 44;
/// Marks the `wr_id` of a receive; a failed completion has no opcode.
const RECEIVE: u64 = 1 << 32;
/// No host has these (RFC 7600, RFC 6666).
const DUMMY_IPV4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
const DISCARD_IPV6: Ipv6Addr = Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 0);

pub struct Shape {
    /// A power of two.
    pub send_depth: u32,
    pub receive_depth: u32,
    pub max_inline: u32,
    /// It sends and receives bundles.
    pub bundles: bool,
    /// The bytes past its own buffer that a message may have. All messages share that room.
    pub overflow: u32,
}

impl Shape {
    pub(super) fn receive_size(&self) -> u32 {
        if self.bundles {
            BUNDLE_SIZE
        } else {
            MESSAGE_SIZE as u32
        }
    }
}

/// The other end, and how to reach it.
pub struct Path {
    pub gid: Gid,
    pub next_hop: Mac,
    pub hop_limit: u8,
    pub queue_pair: u32,
    pub psn: u32,
    pub mtu: u8,
    /// An acknowledgement may take 4.096 µs times two to this power.
    pub timeout: u8,
    pub rnr_timer: u8,
}

/// Dropping it sleeps.
///
/// # Invariants
///
/// `cq` and `qp` are valid, or null while `new` is failing. The other fields outlive both.
pub struct QueuePair {
    qp: *mut raw::ib_qp,
    cq: *mut raw::ib_cq,
    interrupt: Interrupt,
    receives: Buffers,
    receive_size: u32,
    overflow: Option<(Mapping, u32)>,
    polled: KBox<[raw::ib_wc; POLL_BATCH]>,
    source: Source,
    local_key: u32,
    was_connected: bool,
    halted: bool,
    /// The peer marks all its sends as solicited, so those alone can be made to interrupt.
    peer_solicits: bool,
    /// Our own requests' completions interrupt too.
    hears_sends: bool,
    /// Last, because it holds the domain.
    pub send: SendQueue,
}

// SAFETY: Verbs may be called from any thread, and `&mut self` orders the calls.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// `owner` is asked to drain whenever there are completions to `poll`.
    pub fn new<T: Drain>(
        domain: &Arc<Domain>,
        source: Source,
        shape: &Shape,
        owner: Arc<T>,
    ) -> Result<Self> {
        // SAFETY: The queue pair drops its mappings after `qp` and before the domain.
        let map = |len| unsafe {
            Mapping::new(domain, Pages::zeroed(len)?, 0, len, raw::DMA_FROM_DEVICE)
        };
        let (count, receive_size) = (shape.receive_depth, shape.receive_size());
        let mut this = Self {
            qp: ptr::null_mut(),
            cq: ptr::null_mut(),
            interrupt: Interrupt::new(owner)?,
            // SAFETY: As for the mappings.
            receives: unsafe { Buffers::new(domain, count, receive_size, raw::DMA_FROM_DEVICE) }?,
            receive_size,
            overflow: match shape.overflow {
                0 => None,
                len => Some((map(len)?, len)),
            },
            // SAFETY: A work completion is integers and pointers.
            polled: KBox::new(unsafe { blank() }, GFP_KERNEL)?,
            source,
            local_key: domain.local_key,
            was_connected: false,
            halted: false,
            peer_solicits: shape.bundles,
            hears_sends: false,
            // SAFETY: `create` attaches it, or the queue pair is dropped unused.
            send: unsafe { SendQueue::new(domain, shape) }?,
        };
        this.create(domain, shape)?;

        // SAFETY: The attributes are integers and pointers.
        let mut attributes: raw::ib_qp_attr = unsafe { blank() };
        attributes.port_num = source.port;
        attributes.qp_access_flags =
            (raw::IB_ACCESS_LOCAL_WRITE | raw::IB_ACCESS_REMOTE_WRITE) as c_int;
        this.modify(
            raw::IB_QPS_INIT,
            &mut attributes,
            raw::IB_QP_PKEY_INDEX | raw::IB_QP_PORT | raw::IB_QP_ACCESS_FLAGS,
        )?;
        (0..shape.receive_depth).try_for_each(|index| this.post_receive(index))?;
        this.rearm();
        Ok(this)
    }

    fn create(&mut self, domain: &Domain, shape: &Shape) -> Result {
        // SAFETY: The attributes are integers and pointers, and the domain is valid. `drop`
        // destroys the completion queue before the interrupt, and the queue pair before `send`.
        unsafe {
            let vectors = raw::rs_ib_vector_count(domain.dev);
            let cq = raw::ib_cq_init_attr {
                cqe: shape.send_depth.saturating_add(shape.receive_depth),
                comp_vector: u32::from_ne_bytes(crate::sys::random())
                    .checked_rem(vectors)
                    .unwrap_or(0),
                ..blank()
            };
            self.cq = from_err_ptr(raw::rs_ib_create_cq(
                domain.dev,
                Some(completed),
                self.interrupt.context(),
                &cq,
            ))?;

            let mut qp: raw::ib_qp_init_attr = blank();
            (qp.send_cq, qp.recv_cq) = (self.cq, self.cq);
            (qp.qp_type, qp.sq_sig_type) = (raw::IB_QPT_RC, raw::IB_SIGNAL_REQ_WR);
            (qp.cap.max_send_wr, qp.cap.max_recv_wr) = (shape.send_depth, shape.receive_depth);
            (qp.cap.max_send_sge, qp.cap.max_inline_data) = (1, shape.max_inline);
            qp.cap.max_recv_sge = if self.overflow.is_some() { 2 } else { 1 };
            self.qp = from_err_ptr(raw::rs_ib_create_qp(domain.pd, &mut qp))?;
            self.send
                .attach(self.qp, qp.cap.max_inline_data.min(shape.max_inline));
        }
        Ok(())
    }

    fn modify(
        &mut self,
        state: raw::ib_qp_state,
        attributes: &mut raw::ib_qp_attr,
        mask: raw::ib_qp_attr_mask,
    ) -> Result {
        attributes.qp_state = state;
        // SAFETY: The queue pair is valid.
        to_result(unsafe {
            raw::ib_modify_qp(self.qp, attributes, (mask | raw::IB_QP_STATE) as c_int)
        })
    }

    pub fn number(&self) -> u32 {
        // SAFETY: The queue pair is valid.
        unsafe { raw::rs_ib_qp_number(self.qp) }
    }

    fn route(&self, gid: Gid, next_hop: &Mac, hop_limit: u8) -> raw::ib_qp_attr {
        let (Source { port, index, .. }, mut gid) = (self.source, raw::ib_gid { raw: gid });
        // SAFETY: The attributes are integers and pointers. The GID and the MAC address have the
        // sizes that the helper reads.
        unsafe {
            let mut attributes: raw::ib_qp_attr = blank();
            let (path, gid) = (&mut attributes.ah_attr, ptr::from_mut(&mut gid).cast());
            raw::rs_ib_set_path(path, port, index, gid, next_hop.as_ptr(), hop_limit);
            attributes
        }
    }

    /// Soft-RoCE frees a stopped queue pair's packets with interrupts off, which can deadlock on a
    /// card with a page pool. So it is first given a peer that doesn't exist, and then the time to
    /// finish with what has arrived.
    fn deafen_soft_roce(&mut self) {
        // SAFETY: The queue pair is valid.
        if !self.was_connected || !unsafe { raw::rs_ib_is_soft_roce(self.qp) } {
            return;
        }
        let nobody = match Ipv6Addr::from(self.source.gid).to_ipv4_mapped() {
            Some(_) => DUMMY_IPV4.to_ipv6_mapped(),
            None => DISCARD_IPV6,
        };
        let mut attributes = self.route(nobody.octets(), &Mac::default(), 1);
        attributes.max_dest_rd_atomic = 1;
        let mut change = |mask| {
            // SAFETY: The queue pair is valid.
            unsafe { raw::ib_modify_qp(self.qp, &mut attributes, mask as c_int) }
        };
        change(raw::IB_QP_AV);
        // Nothing waits for the requester, or for a packet that is just being let in.
        fsleep(Delta::from_millis(10));
        // This waits until the responder has no packet left.
        change(raw::IB_QP_MAX_DEST_RD_ATOMIC);
    }

    /// Makes it ready to receive and to send, starting at `psn`. Sleeps.
    pub fn connect(&mut self, path: &Path, psn: u32) -> Result {
        let mut attributes = self.route(path.gid, &path.next_hop, path.hop_limit);
        self.was_connected = true;
        (attributes.dest_qp_num, attributes.rq_psn) = (path.queue_pair, path.psn);
        (attributes.path_mtu, attributes.min_rnr_timer) = (path.mtu.into(), path.rnr_timer);
        let receiving = raw::IB_QP_AV
            | raw::IB_QP_PATH_MTU
            | raw::IB_QP_DEST_QPN
            | raw::IB_QP_RQ_PSN
            | raw::IB_QP_MAX_DEST_RD_ATOMIC
            | raw::IB_QP_MIN_RNR_TIMER;
        attributes.max_dest_rd_atomic = 1;
        self.modify(raw::IB_QPS_RTR, &mut attributes, receiving)?;

        (attributes.sq_psn, attributes.timeout) = (psn, path.timeout);
        (
            attributes.retry_cnt,
            attributes.rnr_retry,
            attributes.max_rd_atomic,
        ) = (7, 7, 1);
        let sending = raw::IB_QP_SQ_PSN
            | raw::IB_QP_TIMEOUT
            | raw::IB_QP_RETRY_CNT
            | raw::IB_QP_RNR_RETRY
            | raw::IB_QP_MAX_QP_RD_ATOMIC;
        self.modify(raw::IB_QPS_RTS, &mut attributes, sending)
    }

    #[inline(always)]
    fn post_receive(&mut self, index: u32) -> Result {
        let ((page, offset), length, lkey) =
            (self.receives.at(index)?, self.receive_size, self.local_key);
        page.pages.at(offset, length)?;
        page.sync_for_device(offset, length);
        let mut segments = [raw::ib_sge {
            addr: page.address_of(offset),
            length,
            lkey,
        }; 2];
        // SAFETY: A request is integers and pointers.
        let mut request: raw::ib_recv_wr = unsafe { blank() };
        request.__bindgen_anon_1.wr_id = RECEIVE | u64::from(index);
        request.num_sge = 1;
        if let Some((overflow, length)) = &self.overflow {
            segments[1] = raw::ib_sge {
                addr: overflow.address,
                length: *length,
                lkey,
            };
            request.num_sge = 2;
        }
        request.sg_list = segments.as_mut_ptr();
        // SAFETY: The segments lie in mappings that outlive the queue pair.
        to_result(unsafe { raw::rs_ib_post_recv(self.qp, &request) })
    }

    /// Fills `batch` anew, and returns whether more may be waiting.
    #[inline]
    pub fn poll(&mut self, batch: &mut Batch) -> bool {
        batch.clear();
        // SAFETY: The completion queue is valid, and `polled` has room for the batch.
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
            // SAFETY: Our requests carry an id, and any bits are a valid one.
            let id = unsafe { completion.__bindgen_anon_1.wr_id };
            if completion.status != raw::IB_WC_SUCCESS {
                batch.push(Completion::Failed);
            } else if id & RECEIVE == 0 {
                self.send
                    .complete(id, |tag| batch.push(Completion::Sent { tag }));
            } else if self
                .take_message(id as u32, completion.byte_len, batch)
                .is_err()
            {
                batch.push(Completion::Failed);
            }
        }
        count == POLL_BATCH
    }

    /// Copies a message out, and gives its buffer back to the device. Kept apart, or the loop around
    /// it would load all its fields first.
    #[inline(never)]
    fn take_message(&mut self, index: u32, len: u32, batch: &mut Batch) -> Result {
        let ((page, offset), own) = (self.receives.at(index)?, len.min(self.receive_size));
        page.sync_for_cpu(offset, own);
        let overflow = u16::try_from(len.wrapping_sub(own))?;
        batch.push_message(u16::try_from(own)?, overflow, |bytes| {
            page.pages.read_into(offset, bytes)
        })?;
        if self.halted {
            return Ok(());
        }
        self.post_receive(index)
    }

    /// Copies the start of the last long message's overflow.
    pub fn read_overflow(&self, tail: &mut [u8]) -> Result {
        let ((overflow, _), len) = (
            self.overflow.as_ref().ok_or(ERANGE)?,
            u32::try_from(tail.len())?,
        );
        overflow.sync_for_cpu(0, len);
        let copied = overflow.pages.read_into(0, tail);
        overflow.sync_for_device(0, len);
        copied
    }

    /// Has its owner drain it, even with no interrupt.
    pub fn poke(&self) {
        self.interrupt.raise();
    }

    /// Stops it for good, and waits for a drain that has begun. Sleeps.
    pub fn halt(&mut self) {
        self.deafen_soft_roce();
        self.halted = true;
        // SAFETY: The attributes are integers and pointers.
        let _ = self.modify(raw::IB_QPS_ERR, &mut unsafe { blank() }, 0);
        self.interrupt.stop();
    }

    /// Asks for the next interrupt, and returns whether a completion slipped in before that.
    #[inline]
    pub fn rearm(&mut self) -> bool {
        self.arm(!self.peer_solicits || !self.send.is_idle())
    }

    #[inline]
    fn arm(&mut self, hears_sends: bool) -> bool {
        self.hears_sends = hears_sends;
        let kind = match hears_sends {
            true => raw::IB_CQ_NEXT_COMP,
            false => raw::IB_CQ_SOLICITED,
        };
        // SAFETY: The completion queue is valid.
        unsafe { raw::rs_ib_req_notify_cq(self.cq, kind | raw::IB_CQ_REPORT_MISSED_EVENTS) > 0 }
    }

    /// Posts what is staged. After an error the queue pair is of no more use.
    ///
    /// Unless its completion `is_awaited`, that may cause no interrupt. It is then found with the
    /// peer's next message, which is often the answer, or else within two jiffies.
    #[inline]
    pub fn post(&mut self, is_awaited: bool) -> Result {
        match (self.hears_sends, is_awaited) {
            (true, _) => {}
            (false, false) => self.interrupt.raise_soon(),
            (false, true) => {
                if self.arm(true) {
                    self.poke();
                }
            }
        }
        self.send.post()
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        if !self.qp.is_null() && !self.halted {
            // Without this, soft-RoCE would retry a lost send for ever.
            self.halt();
        }
        // SAFETY: Each handle is valid unless null.
        unsafe {
            if !self.qp.is_null() {
                raw::rs_ib_destroy_qp(self.qp);
            }
            if !self.cq.is_null() {
                raw::rs_ib_destroy_cq(self.cq);
            }
        }
    }
}
