// SPDX-License-Identifier: GPL-2.0

//! What an RDMA device says that it can do. The host's tests run this file.

/// A device's capabilities and maxima.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The work requests in one queue.
    pub work_requests: u32,
    /// The entries in one completion queue.
    pub completions: u32,
    /// The scatter/gather entries in one receive.
    pub receive_segments: u32,
    /// The pages in one fast-registered memory region. It is zero without fast registration.
    pub region_pages: u32,
    /// A bit for each page size that a memory region can have.
    pub page_sizes: u64,
    /// The bytes in one DMA mapping.
    pub largest_mapping: usize,
    /// The number of completion vectors.
    pub vectors: u32,
    /// The number of CPUs in the device's NUMA node.
    pub nearby_cpus: u32,
    /// Some port speaks RoCE, and not InfiniBand or iWARP.
    pub has_roce: bool,
}
