// SPDX-License-Identifier: GPL-2.0

//! A queue pair's send side. Work requests are staged, and then posted as one chain. Each keeps the
//! memory that it names until it completes.
//!
//! Staging any request seals the open bundle first, so everything is sent in order.

use super::{
    buffers::Buffers, bundles::Bundles, mapped_chunks::MappedChunks, mapping::Mapping, Domain,
    QueuePairConfig, Region, MESSAGE_SIZE,
};
use crate::sys::{raw, Pages};
use core::ptr;
use kernel::{error::to_result, page::PAGE_SIZE, prelude::*, sync::Arc};
use pin_init::Zeroable;

/// The most work requests in one chain.
const CHAIN: usize = 8;
/// Every send raises a completion at our end, and a solicited event at the peer's.
const SIGNALLED_SEND: raw::ib_send_flags = raw::IB_SEND_SIGNALED | raw::IB_SEND_SOLICITED;

/// What a work request keeps alive, and the tag that its completion reports. Some fields are never
/// read, and exist only to be dropped.
#[allow(dead_code)]
enum Slot {
    Idle,
    Inline(Pages),
    /// The write has a mapping of its own.
    Mapped(Mapping),
    /// The write reads from the entry of `chunks` with this index.
    Chunk(usize),
    /// The write reads from the `reserve`.
    Reserve,
    /// The region's owner keeps it too, so this is never the last reference, whose drop sleeps.
    Registering(Arc<Region>, u64),
    Message(u64),
    LongMessage(u64),
    Bundle,
}

/// A buffer that stays mapped, and serves one work request at a time.
struct Staging {
    mapping: Mapping,
    is_busy: bool,
}

impl Staging {
    /// # Safety
    ///
    /// The buffer must be dropped before `domain`, and after the device has finished with it.
    unsafe fn new(domain: &Domain, len: u32) -> Result<Self> {
        Ok(Self {
            // SAFETY: The caller drops the buffer in time.
            mapping: unsafe { Mapping::buffer(domain, len, raw::DMA_TO_DEVICE) }?,
            is_busy: false,
        })
    }

    /// Has `copy` put `len` bytes into the buffer, and returns their DMA address.
    fn fill(&mut self, len: u32, copy: impl FnOnce(&Pages) -> Result) -> Result<u64> {
        if self.is_busy || !self.mapping.covers(0, len) {
            return Err(ENOSPC);
        }
        copy(&self.mapping.pages)?;
        self.mapping.sync_for_device(0, len);
        self.is_busy = true;
        Ok(self.mapping.address)
    }
}

/// The bytes of an RDMA write.
#[derive(Clone, Copy)]
pub struct WriteSource<'a> {
    pub pages: &'a Pages,
    pub offset: u32,
    pub len: u32,
    /// The pages will likely be written from again, so they stay mapped.
    pub is_reused: bool,
}

/// A work request of any kind that we post. Each kind starts with `common`.
#[repr(C)]
union Request {
    common: raw::ib_send_wr,
    write: raw::ib_rdma_wr,
    register: raw::ib_reg_wr,
}

// SAFETY: Each member of the union is `Zeroable`.
unsafe impl Zeroable for Request {}

/// The send queue of a `QueuePair`.
///
/// The type is unsized, so that safe code can't use a `&mut SendQueue` to swap the queues of two
/// queue pairs. One of them would then post to a freed queue pair, or free memory under a request.
///
/// # Invariants
///
/// The `used` slots from `oldest` on belong to requests that are posted or staged, and `chain`
/// describes the last `staged` of them. Once attached, `qp` is valid whenever a method is called.
/// The queue is dropped after its queue pair has been destroyed.
pub struct SendQueue<Tail: ?Sized = [()]> {
    qp: *mut raw::ib_qp,
    max_inline: u32,
    fence_registrations: bool,
    /// The length is a power of two. A request's `wr_id` is the index of its slot.
    slots: KVVec<Slot>,
    oldest: u32,
    used: u32,
    staged: usize,
    chain: KBox<[(Request, raw::ib_sge); CHAIN]>,
    /// Each slot has a buffer here for a message.
    messages: Buffers,
    bundles: Option<Bundles>,
    chunks: MappedChunks,
    /// Bytes that can't be mapped are copied here, so that a stream goes on without mappings.
    reserve: Staging,
    long_message: Option<Staging>,
    /// This is dropped after all the mappings above.
    domain: Arc<Domain>,
    _tail: Tail,
}

/// The form in which a `QueuePair` stores its send queue. A reference to it coerces to `SendQueue`.
pub(super) type SizedSendQueue = SendQueue<[(); 0]>;

impl SizedSendQueue {
    /// # Safety
    ///
    /// `attach` must be called before anything is posted.
    pub(super) unsafe fn new(domain: &Arc<Domain>, config: &QueuePairConfig) -> Result<Self> {
        let depth = config.send_depth;
        let mut slots = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
        for _ in 0..depth {
            slots.push(Slot::Idle, GFP_KERNEL)?;
        }
        let size = MESSAGE_SIZE as u32;
        // SAFETY: The queue drops the buffers before its domain and after its queue pair.
        let messages = unsafe { Buffers::new(domain, depth, size, raw::DMA_TO_DEVICE) }?;
        let bundles = if config.bundles {
            // SAFETY: The queue drops the buffers before its domain and after its queue pair.
            Some(unsafe { Bundles::new(domain) }?)
        } else {
            None
        };
        let staging = |len| {
            // SAFETY: The queue drops the buffer before its domain and after its queue pair.
            unsafe { Staging::new(domain, len) }
        };
        Ok(Self {
            qp: ptr::null_mut(),
            max_inline: 0,
            fence_registrations: config.workarounds.fence_registrations,
            slots,
            oldest: 0,
            used: 0,
            staged: 0,
            chain: KBox::new(pin_init::zeroed(), GFP_KERNEL)?,
            messages,
            bundles,
            chunks: MappedChunks::new()?,
            reserve: staging(PAGE_SIZE as u32)?,
            long_message: config.longest_message.map(staging).transpose()?,
            domain: domain.clone(),
            _tail: [],
        })
    }
}

impl SendQueue {
    /// # Safety
    ///
    /// `qp` belongs to the domain, takes as many requests as there are slots and `max_inline` bytes
    /// inline, and is destroyed just before this queue is dropped.
    pub(super) unsafe fn attach(&mut self, qp: *mut raw::ib_qp, max_inline: u32) {
        self.qp = qp;
        self.max_inline = max_inline;
    }

    fn index(&self, position: u32) -> u32 {
        position & (self.slots.len() as u32).wrapping_sub(1)
    }

    /// Returns whether there are records that haven't been staged yet.
    #[inline]
    pub fn has_open_bundle(&self) -> bool {
        self.bundles.as_ref().is_some_and(Bundles::is_open)
    }

    /// Returns how many requests are staged, or posted and not yet completed.
    #[inline]
    pub fn outstanding(&self) -> u32 {
        self.used
    }

    /// Returns how many more requests the queue takes. An open bundle counts as one.
    #[inline]
    pub fn free(&self) -> u32 {
        let taken = self.used.wrapping_add(self.has_open_bundle().into());
        (self.slots.len() as u32).saturating_sub(taken)
    }

    /// Returns how many more requests can be staged before the next post.
    #[inline]
    pub fn room_in_chain(&self) -> u32 {
        let taken = self.staged.wrapping_add(self.has_open_bundle().into());
        self.free().min(CHAIN.saturating_sub(taken) as u32)
    }

    /// Returns whether no request is outstanding, and no bundle is open.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.used == 0 && !self.has_open_bundle()
    }

    /// Returns the slot for the next request, if the queue and the chain have room.
    #[inline]
    fn next_index(&self) -> Result<u32> {
        if self.used as usize >= self.slots.len() || self.staged >= CHAIN {
            return Err(ENOSPC);
        }
        Ok(self.index(self.oldest.wrapping_add(self.used)))
    }

    /// Appends a request to the chain, with `data` as its address and length. The caller has sealed
    /// any open bundle.
    #[inline(always)]
    fn stage(
        &mut self,
        slot: Slot,
        opcode: raw::ib_wr_opcode,
        flags: raw::ib_send_flags,
        data: Option<(u64, u32)>,
    ) -> Result<&mut Request> {
        let index = self.next_index()?;
        // A free slot holds nothing that needs a drop.
        let place = self.slots.get_mut(index as usize).ok_or(ENOSPC)?;
        core::mem::forget(core::mem::replace(place, slot));
        let (request, segment) = self.chain.get_mut(self.staged).ok_or(ENOSPC)?;
        self.used = self.used.wrapping_add(1);
        self.staged = self.staged.wrapping_add(1);

        let (addr, length) = data.unwrap_or_default();
        *segment = raw::ib_sge {
            addr,
            length,
            lkey: self.domain.local_key,
        };
        let mut common: raw::ib_send_wr = pin_init::zeroed();
        common.__bindgen_anon_1.wr_id = index.into();
        common.opcode = opcode;
        common.send_flags = flags as c_int;
        common.sg_list = segment;
        common.num_sge = data.is_some().into();
        request.common = common;
        Ok(request)
    }

    /// Returns whether the next write may find no way to the device, until a request completes.
    #[inline]
    pub fn lacks_mappings(&self) -> bool {
        self.reserve.is_busy
    }

    /// Stages an RDMA write from `source` to the peer's `address`. It is unsignalled, and so
    /// completes with the next message.
    ///
    /// Returns how many bytes it takes. That is fewer than all if they can't be mapped, and can be
    /// none if the queue `lacks_mappings`.
    pub fn write(&mut self, source: WriteSource<'_>, address: u64, rkey: u32) -> Result<u32> {
        self.seal_bundle()?;
        self.next_index()?;
        let WriteSource {
            pages,
            offset,
            mut len,
            ..
        } = source;
        let (slot, flags, from) = if len <= self.max_inline {
            let from = pages.at(offset, len)? as u64;
            (Slot::Inline(pages.clone()), raw::IB_SEND_INLINE, from)
        } else {
            match self.map(source) {
                Ok((slot, from)) => (slot, 0, from),
                Err(EAGAIN) if self.lacks_mappings() => return Ok(0),
                Err(EAGAIN) => {
                    self.chunks.unmap_idle();
                    len = len.min(self.reserve.mapping.len);
                    let copy = |reserve: &Pages| reserve.copy_from(0, pages, offset, len);
                    (Slot::Reserve, 0, self.reserve.fill(len, copy)?)
                }
                Err(error) => return Err(error),
            }
        };
        let request = self.stage(slot, raw::IB_WR_RDMA_WRITE, flags, Some((from, len)))?;
        request.write.remote_addr = address;
        request.write.rkey = rkey;
        Ok(len)
    }

    /// Returns the DMA address of `source`, and the slot that keeps it valid.
    fn map(&mut self, source: WriteSource<'_>) -> Result<(Slot, u64)> {
        let WriteSource {
            pages,
            offset,
            len,
            is_reused,
        } = source;
        let domain = &self.domain;
        if is_reused {
            // SAFETY: The queue drops the table before its domain and after its queue pair, and only
            // the completion of the slot releases the entry.
            if let Some((from, entry)) = unsafe { self.chunks.acquire(domain, pages, offset, len) }?
            {
                return Ok((Slot::Chunk(entry), from));
            }
        }
        // SAFETY: A slot outlasts its request, and is dropped before the domain.
        let mapping = unsafe { Mapping::try_new(domain, pages, offset, len, raw::DMA_TO_DEVICE) }?;
        let from = mapping.address;
        Ok((Slot::Mapped(mapping), from))
    }

    /// Unmaps the chunks that their connections have freed. Their pages stay in use until then.
    pub fn unmap_unused(&mut self) {
        self.chunks.unmap_unused();
    }

    /// Stages the fast registration that opens `region` to the peer's writes. Its completion
    /// reports `tag`. With a fence, this takes two requests.
    pub fn register(&mut self, region: &Arc<Region>, tag: u64) -> Result {
        self.seal_bundle()?;
        if self.fence_registrations {
            // An invalidation is the one request that waits for all earlier ones.
            let fence = self.stage(Slot::Idle, raw::IB_WR_LOCAL_INV, 0, None)?;
            fence.common.ex.invalidate_rkey = region.rkey;
        }
        let request = self.stage(
            Slot::Registering(region.clone(), tag),
            raw::IB_WR_REG_MR,
            raw::IB_SEND_SIGNALED,
            None,
        )?;
        request.register.mr = region.mr;
        request.register.key = region.rkey;
        request.register.access =
            (raw::IB_ACCESS_LOCAL_WRITE | raw::IB_ACCESS_REMOTE_WRITE) as c_int;
        Ok(())
    }

    /// Stages a message, whose completion reports `tag`.
    pub fn message(&mut self, bytes: &[u8; MESSAGE_SIZE], tag: u64) -> Result {
        self.seal_bundle()?;
        let (page, offset) = self.messages.at(self.next_index()?)?;
        page.pages.write(offset, bytes)?;
        let payload = payload(page, offset, MESSAGE_SIZE as u32, self.max_inline)?;
        self.stage_send(Slot::Message(tag), payload)
    }

    #[inline(always)]
    fn stage_send(&mut self, slot: Slot, (inline, from, len): Payload) -> Result {
        let flags = SIGNALLED_SEND | inline;
        self.stage(slot, raw::IB_WR_SEND, flags, Some((from, len)))
            .map(drop)
    }

    /// Stages a message of up to `longest_message` bytes, whose completion reports `tag`. This fails
    /// while another long message is outstanding.
    pub fn long_message(&mut self, bytes: &[u8], tag: u64) -> Result {
        self.seal_bundle()?;
        self.next_index()?;
        let len = u32::try_from(bytes.len())?;
        let buffer = self.long_message.as_mut().ok_or(ENOSPC)?;
        let from = buffer.fill(len, |pages| pages.write(0, bytes))?;
        self.stage_send(Slot::LongMessage(tag), (0, from, len))
    }

    /// Returns whether a long message is outstanding.
    pub fn has_long_message(&self) -> bool {
        self.long_message.as_ref().is_some_and(|it| it.is_busy)
    }

    /// Returns whether `len` more bytes fit into the open bundle, or into a new one if none is
    /// open.
    #[inline]
    pub fn bundle_has_room(&self, len: u32) -> bool {
        self.bundles.as_ref().is_some_and(|it| it.has_room(len))
    }

    /// Returns the page and the offset for the bundle's next record, if `len` bytes fit there.
    #[inline]
    pub fn bundle_end(&self, len: u32) -> Result<Option<(&Pages, u32)>> {
        let bundles = self.bundles.as_ref().filter(|it| it.has_room(len));
        let end = bundles.map(Bundles::end).transpose()?;
        Ok(end.map(|(page, offset)| (&page.pages, offset)))
    }

    /// Adds the `len` bytes at `bundle_end` to the bundle, as a record whose completion reports
    /// `tag`.
    #[inline(always)]
    pub fn extend_bundle(&mut self, len: u32, tag: u64) -> Result {
        self.bundles.as_mut().ok_or(ENOSPC)?.extend(len, tag)
    }

    /// Stages the open bundle, if there is one.
    #[inline]
    pub fn seal_bundle(&mut self) -> Result {
        let Some(bundles) = self.bundles.as_mut().filter(|it| it.is_open()) else {
            return Ok(());
        };
        let (page, offset, len) = bundles.seal()?;
        let payload = payload(page, offset, len, self.max_inline)?;
        self.stage_send(Slot::Bundle, payload)
    }

    /// Links the staged requests, and posts them.
    #[inline]
    pub(super) fn post(&mut self) -> Result {
        let staged = core::mem::take(&mut self.staged);
        let mut first = ptr::null_mut();
        for position in (0..staged).rev() {
            let (request, segment) = self.chain.get_mut(position).ok_or(ENOSPC)?;
            request.common.next = first;
            request.common.sg_list = segment;
            first = ptr::from_mut(request).cast();
        }
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: `qp` is valid, the chain is well formed, and its slots hold all the memory that
        // it names.
        to_result(unsafe { raw::rs_ib_post_send(self.qp, first) })
            .inspect_err(|&error| self.domain.log_refusal("post a send", error))
    }

    /// Frees the slots up to and including `index`, and reports their tags. Requests complete in
    /// order, so the completion of that one covers all before it.
    #[inline]
    pub(super) fn complete(&mut self, index: u64, mut report: impl FnMut(u64)) {
        while self.used as usize > self.staged {
            let oldest = self.index(self.oldest);
            match (self.slots.get_mut(oldest as usize), &mut self.bundles) {
                // These two own no memory, and so can stay until the slot is used again.
                (Some(Slot::Bundle), Some(bundles)) => bundles.complete(&mut report),
                (Some(Slot::Message(tag)), _) => report(*tag),
                _ => self.release(oldest).into_iter().for_each(&mut report),
            }
            self.oldest = oldest.wrapping_add(1);
            self.used = self.used.wrapping_sub(1);
            if u64::from(oldest) == index {
                return;
            }
        }
    }

    /// Releases the memory of the slot at `index`, and returns its tag if it has one.
    #[inline(never)]
    fn release(&mut self, index: u32) -> Option<u64> {
        match core::mem::replace(self.slots.get_mut(index as usize)?, Slot::Idle) {
            Slot::Chunk(entry) => self.chunks.release(entry),
            Slot::Reserve => self.reserve.is_busy = false,
            Slot::Registering(_, tag) => return Some(tag),
            Slot::LongMessage(tag) => {
                self.long_message.as_mut()?.is_busy = false;
                return Some(tag);
            }
            _ => {}
        }
        None
    }
}

/// What a send carries: its inline flag, its address and its length. The address is the CPU's for
/// an inline send, and the device's otherwise.
type Payload = (raw::ib_send_flags, u64, u32);

/// Prepares `len` bytes of a buffer for sending, inline if they are few enough.
#[inline]
fn payload(page: &Mapping, offset: u32, len: u32, max_inline: u32) -> Result<Payload> {
    let start = page.pages.at(offset, len)?;
    if len <= max_inline {
        return Ok((raw::IB_SEND_INLINE, start as u64, len));
    }
    page.sync_for_device(offset, len);
    Ok((0, page.address_of(offset), len))
}
