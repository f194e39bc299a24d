// SPDX-License-Identifier: GPL-2.0

//! What RDMA drivers need that their devices' attributes don't say. No other file asks which driver
//! a device has. The host's tests run this file.

// These are values of `enum rdma_driver_id`, which is part of the kernel's ABI.
const MLX5: u32 = 1;
const IRDMA: u32 = 9;
const QEDR: u32 = 11;
const RXE: u32 = 14;
const ERDMA: u32 = 19;
const MANA: u32 = 20;
const IONIC: u32 = 21;

/// The drivers whose source copies a kernel client's inline bytes whole, and posts their length.
///
/// Others may grant inline sends and then corrupt them. bnxt_re posts each with a length of 0, and
/// hns lets the next request overwrite the last bytes of one.
const INLINE_CORRECTLY: [u32; 6] = [MLX5, IRDMA, QEDR, RXE, ERDMA, IONIC];

/// Returns the inline sizes to ask `driver` for. Devices don't say how much they can inline, so
/// these are tried in turn.
pub fn inline_sizes(driver: u32) -> &'static [u32] {
    if INLINE_CORRECTLY.contains(&driver) {
        &[256, 64, 0]
    } else {
        &[0]
    }
}

/// The workarounds that a driver needs. By default it needs none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quirks {
    /// The driver reports completions from a thread, where scheduling a tasklet would wake
    /// `ksoftirqd` and wait for it. An interrupt to the same CPU runs the tasklet at once.
    pub interrupt_self: bool,
    /// After a lost packet, the driver repeats a memory registration along with the requests before
    /// it, and then fails. A fence keeps the registration back until those have completed.
    pub fence_registrations: bool,
    /// The driver frees a stopped queue pair's packets with interrupts off, which can deadlock on a
    /// card with a page pool. So the queue pair is cut off from its peer before it is stopped.
    pub isolate_before_halt: bool,
    /// The driver retries a lost send for ever, unless the queue pair is stopped before it is
    /// destroyed.
    pub halt_before_destroy: bool,
    /// Destroying a queue pair waits for its packets to leave, which on a dead path they may not.
    /// So a work item of its own does that.
    pub destroy_in_background: bool,
    /// The driver doesn't count a failed completion as solicited, so a link that is only notified
    /// of solicited ones has to poll for failures.
    pub poll_for_failures: bool,
    /// A port may be on a tunnel, whose subnet says nothing about that of a network card.
    pub may_be_on_tunnel: bool,
    /// The device's completion vectors stand for no interrupts, so more queue pairs gain nothing.
    pub lacks_interrupts: bool,
    /// The driver makes reliable-connected queue pairs only for programs.
    pub lacks_kernel_queue_pairs: bool,
    /// The driver gives every fast registration the host's page size, whichever was asked for.
    pub has_only_host_pages: bool,
}

impl Quirks {
    /// Returns the workarounds for `driver`, which is an `rdma_driver_id`.
    pub fn of(driver: u32) -> Self {
        match driver {
            RXE => Self {
                interrupt_self: true,
                fence_registrations: true,
                isolate_before_halt: true,
                halt_before_destroy: true,
                destroy_in_background: true,
                poll_for_failures: true,
                may_be_on_tunnel: true,
                lacks_interrupts: true,
                ..Self::default()
            },
            ERDMA => Self {
                has_only_host_pages: true,
                ..Self::default()
            },
            MANA => Self {
                lacks_kernel_queue_pairs: true,
                ..Self::default()
            },
            _ => Self::default(),
        }
    }
}
