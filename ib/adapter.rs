// SPDX-License-Identifier: GPL-2.0

//! Whether an RDMA device can carry links, and how to use it within its limits. The host's tests run
//! this file.

use super::quirks::Quirks;
use crate::sys::ib::Limits;
use core::iter::successors;

/// The fewest work requests in a link's send queue.
pub const MIN_SEND_DEPTH: u32 = 64;
/// The most queue pairs that one peer's connections are spread over, unless a number is set.
const MAX_QUEUE_PAIRS: u32 = 8;

/// Why a device can't carry links. The numbers are those of `SMC_RS_UNUSABLE_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unusable {
    NotRoce = 1,
    NoQueuePairs = 2,
    NoFastRegistration = 3,
    PageSize = 4,
    ShortQueues = 5,
}

/// A device's limits and its driver's quirks, on a host whose pages have `host_page` bytes.
pub struct Adapter<'a> {
    pub limits: &'a Limits,
    pub quirks: Quirks,
    pub host_page: u32,
}

impl Adapter<'_> {
    /// Returns why the device can't carry links, if it can't.
    pub fn why_unusable(&self) -> Option<Unusable> {
        let limits = self.limits;
        if !limits.has_roce {
            Some(Unusable::NotRoce)
        } else if self.quirks.lacks_kernel_queue_pairs {
            Some(Unusable::NoQueuePairs)
        } else if limits.region_pages == 0 {
            Some(Unusable::NoFastRegistration)
        } else if self
            .page_size(self.host_page, self.host_page.into())
            .is_none()
        {
            Some(Unusable::PageSize)
        } else if self.max_depth() < MIN_SEND_DEPTH || limits.receive_segments == 0 {
            Some(Unusable::ShortQueues)
        } else {
            None
        }
    }

    /// Returns the most work requests in each of two queues that share a completion queue.
    pub fn max_depth(&self) -> u32 {
        self.limits.work_requests.min(self.limits.completions / 2)
    }

    /// Returns the page size for a memory region of `len` bytes, whose mappings are aligned to
    /// `alignment`. That is the host's or the next below it, unless only a larger one needs few
    /// enough pages.
    pub fn page_size(&self, len: u32, alignment: u64) -> Option<u32> {
        let suits = |&size: &u32| {
            self.limits.page_sizes & u64::from(size) != 0
                && (size == self.host_page || !self.quirks.has_only_host_pages)
                && u64::from(size) <= alignment
                && len.div_ceil(size.max(1)) <= self.limits.region_pages
        };
        let from_host = |next: fn(&u32) -> Option<u32>| successors(Some(self.host_page), next);
        let smaller = from_host(|&size| (size > 1).then_some(size / 2));
        let larger = from_host(|size| size.checked_mul(2));
        smaller.chain(larger).find(suits)
    }

    /// Returns the most bytes of an RMB to map in one piece. A mapping of the largest size needs a
    /// whole segment of bounce buffers, which a busy pool seldom has.
    pub fn largest_piece(&self) -> u32 {
        let most = u32::try_from(self.limits.largest_mapping / 4).unwrap_or(u32::MAX);
        let bits = most.checked_ilog2().unwrap_or(0);
        self.host_page.max(1 << bits)
    }

    /// Returns how many completion vectors interrupt a CPU in the device's NUMA node. Drivers give
    /// their first vectors to those CPUs.
    pub fn nearby_vectors(&self) -> u32 {
        self.limits.vectors.min(self.limits.nearby_cpus).max(1)
    }

    /// Returns how many queue pairs one peer's connections may be spread over. A `setting` of zero
    /// leaves that to the device.
    pub fn queue_pairs(&self, setting: u32) -> u32 {
        match setting {
            0 if self.quirks.lacks_interrupts => 1,
            0 => self.nearby_vectors().min(MAX_QUEUE_PAIRS),
            _ => setting,
        }
    }
}
