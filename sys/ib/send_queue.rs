// SPDX-License-Identifier: GPL-2.0

//! A queue pair's send side: work requests are staged, posted as one chain, and keep the memory
//! that they name until they complete.
//!
//! While the queue is busy, records gather in an open bundle. That goes when it is full, with the
//! next completion, or before any other request, so all keeps its order and nothing waits for time.

use super::{
    buffers::Buffers, bundles::Bundles, memory::Mapping, Domain, Region, Shape, BUNDLE_SIZE,
    MESSAGE_SIZE,
};
use crate::sys::{blank, raw, Pages};
use core::ptr;
use kernel::{error::to_result, prelude::*, sync::Arc};

/// The most work requests in one chain.
const CHAIN: usize = 8;
/// With fewer requests than this under way, a record goes at once.
const BUSY: u32 = 4;
const SIGNALLED_SEND: raw::ib_send_flags = raw::IB_SEND_SIGNALED | raw::IB_SEND_SOLICITED;

/// What a work request keeps alive, or reports when it completes.
#[allow(dead_code)]
enum Slot {
    Idle,
    Inline(Pages),
    Mapped(Mapping),
    /// Its owner keeps the region too, so that this is never the reference whose drop sleeps.
    Registering(Arc<Region>, u64),
    Message(u64),
    LongMessage(Mapping, u64),
    Bundle,
}

impl Slot {
    /// Lets its memory go, and returns any tag.
    #[inline(never)]
    fn vacate(&mut self) -> Option<u64> {
        match core::mem::replace(self, Self::Idle) {
            Self::Registering(_, tag) | Self::LongMessage(_, tag) => Some(tag),
            _ => None,
        }
    }
}

#[repr(C)]
union Request {
    common: raw::ib_send_wr,
    write: raw::ib_rdma_wr,
    register: raw::ib_reg_wr,
}

/// # Invariants
///
/// The `used` slots from `oldest` on belong to requests that are posted or staged, the last
/// `staged` of them being described in `chain`. The queue is dropped after its queue pair has been
/// destroyed, and before the domain.
pub struct SendQueue {
    qp: *mut raw::ib_qp,
    max_inline: u32,
    slots: KVVec<Slot>,
    oldest: u32,
    used: u32,
    staged: usize,
    chain: KBox<[(Request, raw::ib_sge); CHAIN]>,
    /// One for each slot.
    messages: Buffers,
    bundles: Option<Bundles>,
    domain: Arc<Domain>,
}

impl SendQueue {
    /// # Safety
    ///
    /// `attach` must be called before anything is posted.
    pub(super) unsafe fn new(domain: &Arc<Domain>, shape: &Shape) -> Result<Self> {
        let depth = shape.send_depth;
        let mut slots = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
        for _ in 0..depth {
            slots.push(Slot::Idle, GFP_KERNEL)?;
        }
        // SAFETY: The buffers are dropped before `domain`. Requests are integers and pointers.
        let (messages, bundles, chain) = unsafe {
            (
                Buffers::new(domain, depth, MESSAGE_SIZE as u32, raw::DMA_TO_DEVICE)?,
                shape.bundles.then(|| Bundles::new(domain)).transpose()?,
                KBox::new(blank(), GFP_KERNEL)?,
            )
        };
        let (qp, domain) = (ptr::null_mut(), domain.clone());
        Ok(Self {
            qp,
            max_inline: 0,
            slots,
            oldest: 0,
            used: 0,
            staged: 0,
            chain,
            messages,
            bundles,
            domain,
        })
    }

    /// # Safety
    ///
    /// `qp` belongs to the domain, takes as many requests as there are slots, and is destroyed
    /// just before this queue is dropped.
    pub(super) unsafe fn attach(&mut self, qp: *mut raw::ib_qp, max_inline: u32) {
        (self.qp, self.max_inline) = (qp, max_inline);
    }

    fn index(&self, position: u32) -> u32 {
        position & (self.slots.len() as u32).wrapping_sub(1)
    }

    #[inline]
    pub fn has_open_bundle(&self) -> bool {
        self.bundles.as_ref().is_some_and(Bundles::is_open)
    }

    /// How many more requests the queue takes.
    #[inline]
    pub fn free(&self) -> u32 {
        let taken = self.used.wrapping_add(self.has_open_bundle().into());
        (self.slots.len() as u32).saturating_sub(taken)
    }

    /// How many more requests this chain takes.
    #[inline]
    pub fn room_in_chain(&self) -> u32 {
        let taken = self.staged.wrapping_add(self.has_open_bundle().into());
        self.free().min(CHAIN.saturating_sub(taken) as u32)
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.used == 0 && !self.has_open_bundle()
    }

    #[inline]
    fn next_index(&self) -> Result<u32> {
        if self.used as usize >= self.slots.len() || self.staged >= CHAIN {
            return Err(ENOSPC);
        }
        Ok(self.index(self.oldest.wrapping_add(self.used)))
    }

    /// Any open bundle must have been sealed.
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
        // SAFETY: A request is integers and pointers.
        let mut common: raw::ib_send_wr = unsafe { blank() };
        common.__bindgen_anon_1.wr_id = index.into();
        (common.opcode, common.send_flags) = (opcode, flags as c_int);
        (common.sg_list, common.num_sge) = (segment, data.is_some().into());
        request.common = common;
        Ok(request)
    }

    /// Stages an RDMA write, which completes with the next message.
    pub fn write(
        &mut self,
        pages: &Pages,
        offset: u32,
        len: u32,
        address: u64,
        rkey: u32,
    ) -> Result {
        self.seal()?;
        let (slot, flags, from) = if len <= self.max_inline {
            (
                Slot::Inline(pages.clone()),
                raw::IB_SEND_INLINE,
                pages.at(offset, len)? as u64,
            )
        } else {
            // SAFETY: By the invariant, the slot outlasts the request and not the domain.
            let mapping = unsafe {
                Mapping::new(&self.domain, pages.clone(), offset, len, raw::DMA_TO_DEVICE)
            }?;
            let from = mapping.address;
            (Slot::Mapped(mapping), 0, from)
        };
        let request = self.stage(slot, raw::IB_WR_RDMA_WRITE, flags, Some((from, len)))?;
        (request.write.remote_addr, request.write.rkey) = (address, rkey);
        Ok(())
    }

    /// Stages opening `region` to the peer's writes, whose completion reports `tag`. It may take two
    /// requests.
    pub fn register(&mut self, region: &Arc<Region>, tag: u64) -> Result {
        self.seal()?;
        // After a lost packet, soft-RoCE would repeat the registration along with what came before
        // it, and fail. An invalidation is the one request that waits for all earlier ones.
        // SAFETY: The queue pair is valid once it is attached.
        if unsafe { raw::rs_ib_is_soft_roce(self.qp) } {
            let fence = self.stage(Slot::Idle, raw::IB_WR_LOCAL_INV, 0, None)?;
            fence.common.ex.invalidate_rkey = region.rkey;
        }
        let request = self.stage(
            Slot::Registering(region.clone(), tag),
            raw::IB_WR_REG_MR,
            raw::IB_SEND_SIGNALED,
            None,
        )?;
        (request.register.mr, request.register.key) = (region.mr, region.rkey);
        request.register.access =
            (raw::IB_ACCESS_LOCAL_WRITE | raw::IB_ACCESS_REMOTE_WRITE) as c_int;
        Ok(())
    }

    /// Stages a message, whose completion reports `tag`.
    pub fn message(&mut self, bytes: &[u8; MESSAGE_SIZE], tag: u64) -> Result {
        self.seal()?;
        let (page, offset) = self.messages.at(self.next_index()?)?;
        page.pages.write(offset, bytes)?;
        let source = source(page, offset, MESSAGE_SIZE as u32, self.max_inline)?;
        self.stage_send(Slot::Message(tag), source)
    }

    #[inline(always)]
    fn stage_send(&mut self, slot: Slot, (inline, from, len): Source) -> Result {
        let flags = SIGNALLED_SEND | inline;
        self.stage(slot, raw::IB_WR_SEND, flags, Some((from, len)))
            .map(drop)
    }

    /// The same for a message of any length that `pages` have room for.
    pub fn long_message(&mut self, pages: Pages, bytes: &[u8], tag: u64) -> Result {
        self.seal()?;
        let len = u32::try_from(bytes.len())?;
        pages.write(0, bytes)?;
        // SAFETY: By the invariant, the slot outlasts the request and not the domain.
        let mapping = unsafe { Mapping::new(&self.domain, pages, 0, len, raw::DMA_TO_DEVICE) }?;
        let source = (0, mapping.address, len);
        self.stage_send(Slot::LongMessage(mapping, tag), source)
    }

    /// Where a record of up to `len` bytes can be put, if a bundle takes it. That counts as a
    /// request, and `add_record` follows.
    #[inline]
    pub fn place_for_record(&mut self, len: u32) -> Result<Option<(&Pages, u32)>> {
        let takes = |this: &Self| this.bundles.as_ref().is_some_and(|it| it.takes(len));
        if !takes(self) && len <= BUNDLE_SIZE {
            self.seal()?;
        }
        let bundles = self.bundles.as_ref().filter(|_| takes(self));
        let place = bundles.map(Bundles::end).transpose()?;
        Ok(place.map(|(page, offset)| (&page.pages, offset)))
    }

    /// The record has `len` bytes, and its completion reports `tag`.
    #[inline(always)]
    pub fn add_record(&mut self, len: u32, tag: u64) -> Result {
        self.bundles.as_mut().ok_or(ENOSPC)?.extend(len, tag)?;
        if self.used < BUSY {
            self.seal()?;
        }
        Ok(())
    }

    /// Stages the open bundle, if there is one.
    #[inline]
    pub fn seal(&mut self) -> Result {
        let Some(bundles) = self.bundles.as_mut().filter(|it| it.is_open()) else {
            return Ok(());
        };
        let (page, offset, len) = bundles.seal()?;
        let source = source(page, offset, len, self.max_inline)?;
        self.stage_send(Slot::Bundle, source)
    }

    #[inline]
    pub(super) fn post(&mut self) -> Result {
        let staged = core::mem::take(&mut self.staged);
        let mut first = ptr::null_mut();
        for position in (0..staged).rev() {
            let (request, segment) = self.chain.get_mut(position).ok_or(ENOSPC)?;
            (request.common.next, request.common.sg_list) = (first, segment);
            first = ptr::from_mut(request).cast();
        }
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: The chain is well formed, and its slots hold all the memory that it names.
        to_result(unsafe { raw::rs_ib_post_send(self.qp, first) })
    }

    /// Frees the slots up to the request at `index`, which has completed as all before it have, and
    /// reports their tags.
    #[inline]
    pub(super) fn complete(&mut self, index: u64, mut report: impl FnMut(u64)) {
        while self.used as usize > self.staged {
            let oldest = self.index(self.oldest);
            match (self.slots.get_mut(oldest as usize), &mut self.bundles) {
                // These hold nothing, and so can stay until the slot is used again.
                (Some(Slot::Bundle), Some(bundles)) => bundles.complete(&mut report),
                (Some(Slot::Message(tag)), _) => report(*tag),
                (Some(slot), _) => slot.vacate().into_iter().for_each(&mut report),
                (None, _) => {}
            }
            self.oldest = oldest.wrapping_add(1);
            self.used = self.used.wrapping_sub(1);
            if u64::from(oldest) == index {
                return;
            }
        }
    }
}

/// A send's flag for inlining, the address that goes with it, and its length.
type Source = (raw::ib_send_flags, u64, u32);

/// Makes bytes of a buffer ready to be sent.
#[inline]
fn source(page: &Mapping, offset: u32, len: u32, max_inline: u32) -> Result<Source> {
    let start = page.pages.at(offset, len)?;
    if len <= max_inline {
        return Ok((raw::IB_SEND_INLINE, start as u64, len));
    }
    page.sync_for_device(offset, len);
    Ok((0, page.address_of(offset), len))
}
