// SPDX-License-Identifier: GPL-2.0

//! A namespace's statistics.

use super::Namespace;
use crate::{
    clc::Reason,
    core::Mode,
    sys::{net::Sock, Atomic, Counter, PerCpu},
    wire::{Role, Version},
};
use kernel::{prelude::*, sync::atomic::Relaxed};

/// The number of slots for reasons. There are fewer reasons than this.
const MAX_REASONS: usize = 64;

/// Counts by size. The classes are up to 8 KiB, up to 16 KiB and so on, and the last is above 1
/// MiB.
#[derive(Default)]
pub struct Histogram([Counter; Self::CLASSES]);

impl Histogram {
    pub const CLASSES: usize = 9;

    /// Returns the counter of a size class.
    #[inline(always)]
    pub fn class(&self, class: usize) -> &Counter {
        let [.., largest] = &self.0;
        self.0.get(class).unwrap_or(largest)
    }

    /// Counts one item of `size` bytes.
    #[inline(always)]
    pub fn add(&self, size: u32) {
        let class = u32::BITS.wrapping_sub((size.wrapping_sub(1) >> 13).leading_zeros());
        self.class(class as usize).add(1);
    }
}

/// How the buffers have limited one send or receive call. The fields about the peer's ring apply
/// only to a send.
#[derive(Default, PartialEq, Eq)]
#[repr(align(4))] // One comparison then covers all the fields.
pub struct BufferPressure {
    /// The call sent more than our buffer holds, or read less than had arrived.
    pub too_small: bool,
    pub full: bool,
    pub peer_too_small: bool,
    pub peer_full: bool,
}

/// The counters for sending, or those for receiving.
#[derive(Default)]
pub struct Direction {
    pub bytes: Counter,
    /// The calls that moved bytes, by how many they moved.
    pub calls: Histogram,
    /// The calls that moved no bytes.
    pub empty_calls: Counter,
    /// This and the next three count the calls with that kind of [`BufferPressure`].
    pub too_small: Counter,
    pub full: Counter,
    pub peer_too_small: Counter,
    pub peer_full: Counter,
    /// The connections' buffers, by size.
    pub buffers: Histogram,
    pub new_buffers: Counter,
    pub reused_buffers: Counter,
    /// The buffers that are smaller than wanted, for lack of memory.
    pub shrunk_buffers: Counter,
}

impl Direction {
    /// Counts a call that has moved `bytes`.
    #[inline(always)]
    pub fn add_call(&self, bytes: usize) {
        if bytes == 0 {
            return self.empty_calls.add(1);
        }
        self.bytes.add(bytes as u64);
        self.calls.add(bytes as u32);
    }

    #[inline(always)]
    pub fn add_pressure(&self, pressure: &BufferPressure) {
        if *pressure != BufferPressure::default() {
            self.too_small.add(pressure.too_small.into());
            self.full.add(pressure.full.into());
            self.peer_too_small.add(pressure.peer_too_small.into());
            self.peer_full.add(pressure.peer_full.into());
        }
    }
}

/// One value for clients, and one for servers.
#[derive(Default)]
pub struct ByRole<T> {
    pub client: T,
    pub server: T,
}

impl<T> ByRole<T> {
    pub fn of(&self, role: Role) -> &T {
        match role {
            Role::Client => &self.client,
            Role::Server => &self.server,
        }
    }
}

/// The counters of SMC-R, or of SMC-D.
#[derive(Default)]
pub struct Usage {
    pub sending: Direction,
    pub receiving: Direction,
    v1_connections: ByRole<Counter>,
    v2_connections: ByRole<Counter>,
    pub splices: Counter,
    pub uncorks: Counter,
    pub no_delays: Counter,
    pub urgent_calls: Counter,
}

impl Usage {
    /// Returns the counter of successful handshakes.
    pub fn connections(&self, role: Role, version: Version) -> &Counter {
        match version {
            Version::V1 => self.v1_connections.of(role),
            Version::V2 => self.v2_connections.of(role),
        }
    }
}

/// One CPU's counters.
#[derive(Default)]
pub struct Counters {
    rdma: Usage,
    ism: Usage,
    pub failed_handshakes: ByRole<Counter>,
}

impl Counters {
    /// Returns the counters of a transport. TCP has none of its own, and no connection has that
    /// mode.
    #[inline(always)]
    pub fn of(&self, mode: Mode) -> &Usage {
        match mode {
            Mode::Rdma => &self.rdma,
            Mode::Ism | Mode::Tcp => &self.ism,
        }
    }
}

/// A count for each reason. A reason takes the first free slot, and keeps it.
pub struct ByReason([(Atomic<u32>, Atomic<u64>); MAX_REASONS]);

impl Default for ByReason {
    fn default() -> Self {
        Self([const { (Atomic::new(0), Atomic::new(0)) }; MAX_REASONS])
    }
}

impl ByReason {
    /// Counts one event. It takes no lock.
    pub fn add(&self, reason: Reason) {
        for (code, count) in &self.0 {
            let owner = match code.load(Relaxed) {
                0 => code.cmpxchg(0, reason.0, Relaxed).err().unwrap_or(reason.0),
                owner => owner,
            };
            if owner == reason.0 {
                count.add(1, Relaxed);
                return;
            }
        }
    }

    /// Iterates over the reasons that have occurred, with their counts.
    pub fn iter(&self) -> impl Iterator<Item = (Reason, u64)> + '_ {
        let slots = self.0.iter();
        slots
            .map(|(reason, count)| (Reason(reason.load(Relaxed)), count.load(Relaxed)))
            .filter(|&(_, count)| count != 0)
    }
}

/// The statistics of one namespace.
pub struct Stats {
    pub counters: PerCpu<Counters>,
    pub fallbacks: KBox<ByRole<ByReason>>,
    /// The connections that have returned to TCP.
    pub returns: KBox<ByReason>,
    /// The connections that something other than a program has broken.
    pub aborts: KBox<ByReason>,
}

impl Stats {
    pub(in crate::core) fn new() -> Result<Self> {
        Ok(Self {
            counters: PerCpu::new()?,
            fallbacks: KBox::new(ByRole::default(), GFP_KERNEL_ACCOUNT)?,
            returns: KBox::new(ByReason::default(), GFP_KERNEL_ACCOUNT)?,
            aborts: KBox::new(ByReason::default(), GFP_KERNEL_ACCOUNT)?,
        })
    }

    /// Calls `count` with this CPU's counters for `mode`. It may be called only in process context.
    #[inline(always)]
    pub fn count(&self, mode: Mode, count: impl FnOnce(&Usage)) {
        self.counters.count(|counters| count(counters.of(mode)));
    }
}

/// Counts a connection that has returned to TCP.
pub fn count_return(sock: &Sock, reason: Reason) {
    if let Some(namespace) = sock.net().get::<Namespace>() {
        namespace.stats.returns.add(reason);
    }
}

/// Counts a connection that has been broken for `reason`. It may be called in any context.
pub fn count_abort(sock: &Sock, reason: Reason) {
    if let Some(namespace) = sock.net().get::<Namespace>() {
        namespace.stats.aborts.add(reason);
    }
}

/// Counts a connection's new ring. `reused` says that it came from a cache, and `shrunk` that it is
/// smaller than wanted, for lack of memory.
pub fn count_ring(sock: &Sock, mode: Mode, reused: bool, shrunk: bool) {
    if let Some(namespace) = sock.net().get::<Namespace>() {
        namespace.stats.count(mode, |usage| {
            usage.receiving.reused_buffers.add(reused.into());
            usage.receiving.new_buffers.add((!reused).into());
            usage.receiving.shrunk_buffers.add(shrunk.into());
        });
    }
}
