// SPDX-License-Identifier: GPL-2.0

//! The commands that report a namespace's statistics.

use super::{format::role_number, groups::may_see};
use crate::{
    budget,
    core::{
        stats::{ByReason, Counters, Direction, Histogram, Usage},
        Mode, Namespace, Registry, Stage,
    },
    sys::{
        abi::*,
        genl::{Message, Replies, Request},
        invariant,
        net::Net,
        Counter, PerCpu,
    },
    wire::{Role, Version},
};
use kernel::{prelude::*, sync::atomic::Relaxed};

/// The bytes in the buffers of one transport's connections.
#[derive(Default)]
struct BufferUse {
    rings: u64,
    queued: u64,
    connections: u64,
}

/// The bytes in connections' buffers at this moment. `rdma` and `ism` cover the request's own
/// namespace.
#[derive(Default)]
struct BufferTotals {
    rdma: BufferUse,
    ism: BufferUse,
    /// The bytes outside any ring, in every namespace that the request may see.
    all_in_chunks: u64,
}

impl BufferTotals {
    fn collect(registry: &Registry, net: &Net) -> Self {
        let mut totals = Self::default();
        for (socket, _) in registry.sockets.walk(0) {
            let Stage::Stream(connection) = socket.stage() else {
                continue;
            };
            let namespace = socket.sock().namespace();
            if !may_see(net, namespace) {
                continue;
            }
            let buffers = connection.buffers();
            totals.all_in_chunks = invariant::add(totals.all_in_chunks, buffers.in_chunks.into());
            if namespace != net.cookie() {
                continue;
            }
            let held = match connection.mode {
                Mode::Rdma => &mut totals.rdma,
                Mode::Ism | Mode::Tcp => &mut totals.ism,
            };
            held.connections = invariant::add(held.connections, 1);
            held.rings = invariant::add(held.rings, buffers.held.into());
            held.queued = invariant::add(held.queued, buffers.queued.into());
        }
        totals
    }
}

/// The netlink attributes for the counters of one direction.
struct DirectionAttributes {
    pick: fn(&Usage) -> &Direction,
    bytes: u32,
    calls: u32,
    call_sizes: u32,
    buffer_sizes: u32,
    buffer_events: u32,
}

const DIRECTIONS: [DirectionAttributes; 2] = [
    DirectionAttributes {
        pick: |usage| &usage.sending,
        bytes: SMC_NLA_STATS_T_TX_BYTES,
        calls: SMC_NLA_STATS_T_TX_CNT,
        call_sizes: SMC_NLA_STATS_T_TXPLOAD_SIZE,
        buffer_sizes: SMC_NLA_STATS_T_TX_RMB_SIZE,
        buffer_events: SMC_NLA_STATS_T_TX_RMB_STATS,
    },
    DirectionAttributes {
        pick: |usage| &usage.receiving,
        bytes: SMC_NLA_STATS_T_RX_BYTES,
        calls: SMC_NLA_STATS_T_RX_CNT,
        call_sizes: SMC_NLA_STATS_T_RXPLOAD_SIZE,
        buffer_sizes: SMC_NLA_STATS_T_RX_RMB_SIZE,
        buffer_events: SMC_NLA_STATS_T_RX_RMB_STATS,
    },
];

/// A function that selects one counter of a `T`.
type Pick<T> = fn(&T) -> &Counter;

#[rustfmt::skip]
const BUFFER_EVENTS: [(u32, Pick<Direction>); 7] = [
    (SMC_NLA_STATS_RMB_SIZE_SM_PEER_CNT, |side| &side.peer_too_small),
    (SMC_NLA_STATS_RMB_SIZE_SM_CNT, |side| &side.too_small),
    (SMC_NLA_STATS_RMB_FULL_PEER_CNT, |side| &side.peer_full),
    (SMC_NLA_STATS_RMB_FULL_CNT, |side| &side.full),
    (SMC_NLA_STATS_RMB_REUSE_CNT, |side| &side.reused_buffers),
    (SMC_NLA_STATS_RMB_ALLOC_CNT, |side| &side.new_buffers),
    (SMC_NLA_STATS_RMB_DGRADE_CNT, |side| &side.shrunk_buffers),
];

#[rustfmt::skip]
const EVENTS: [(u32, Pick<Usage>); 8] = [
    (SMC_NLA_STATS_T_CLNT_V1_SUCC, |usage| usage.connections(Role::Client, Version::V1)),
    (SMC_NLA_STATS_T_CLNT_V2_SUCC, |usage| usage.connections(Role::Client, Version::V2)),
    (SMC_NLA_STATS_T_SRV_V1_SUCC, |usage| usage.connections(Role::Server, Version::V1)),
    (SMC_NLA_STATS_T_SRV_V2_SUCC, |usage| usage.connections(Role::Server, Version::V2)),
    (SMC_NLA_STATS_T_SPLICE_CNT, |usage| &usage.splices),
    (SMC_NLA_STATS_T_CORK_CNT, |usage| &usage.uncorks),
    (SMC_NLA_STATS_T_NDLY_CNT, |usage| &usage.no_delays),
    (SMC_NLA_STATS_T_URG_DATA_CNT, |usage| &usage.urgent_calls),
];

/// The writer of one transport's counters, summed over all CPUs.
struct Report<'a> {
    counters: &'a PerCpu<Counters>,
    mode: Mode,
}

impl Report<'_> {
    fn total(&self, side: &DirectionAttributes, pick: impl Fn(&Direction) -> &Counter) -> u64 {
        self.counters
            .total(|counters| pick((side.pick)(counters.of(self.mode))))
    }

    fn histogram(
        &self,
        side: &DirectionAttributes,
        pick: fn(&Direction) -> &Histogram,
    ) -> [u64; Histogram::CLASSES] {
        core::array::from_fn(|class| self.total(side, |direction| pick(direction).class(class)))
    }

    fn write_direction(&self, message: &mut Message<'_>, side: &DirectionAttributes) -> Result {
        let calls = self.histogram(side, |direction| &direction.calls);
        let buffers = self.histogram(side, |direction| &direction.buffers);
        for (attribute, counts) in [(side.call_sizes, calls), (side.buffer_sizes, buffers)] {
            message.nest(attribute, |nest| {
                (SMC_NLA_STATS_PLOAD_8K..=SMC_NLA_STATS_PLOAD_G_1024K)
                    .zip(counts)
                    .try_for_each(|(class, count)| nest.put(class, count))
            })?;
        }
        message.nest(side.buffer_events, |nest| {
            BUFFER_EVENTS
                .iter()
                .try_for_each(|&(event, pick)| nest.put(event, self.total(side, pick)))
        })?;
        let fruitless = self.total(side, |direction| &direction.empty_calls);
        message.put(
            side.calls,
            calls.into_iter().fold(fruitless, u64::wrapping_add),
        )?;
        message.put(side.bytes, self.total(side, |direction| &direction.bytes))
    }

    fn write(&self, message: &mut Message<'_>, held: &BufferUse) -> Result {
        for side in &DIRECTIONS {
            self.write_direction(message, side)?;
        }
        for (event, pick) in EVENTS {
            let total = self.counters.total(|counters| pick(counters.of(self.mode)));
            message.put(event, total)?;
        }
        // The kernel has no `sendpage` any more, but programs expect the attribute.
        message.put(SMC_NLA_STATS_T_SENDPAGE_CNT, 0u64)?;
        message.uint(SMC_NLA_STATS_T_RX_RMB_USAGE, held.rings)?;
        message.uint(SMC_NLA_STATS_T_TX_RMB_USAGE, held.queued)
    }
}

/// Writes the counters of each transport, and those of failed handshakes.
fn write_counters(
    message: &mut Message<'_>,
    counters: &PerCpu<Counters>,
    totals: &BufferTotals,
) -> Result {
    for (attribute, mode, held) in [
        (SMC_NLA_STATS_SMCD_TECH, Mode::Ism, &totals.ism),
        (SMC_NLA_STATS_SMCR_TECH, Mode::Rdma, &totals.rdma),
    ] {
        message.nest(attribute, |nest| {
            Report { counters, mode }.write(nest, held)
        })?;
    }
    let failed = |role| counters.total(|counters| counters.failed_handshakes.of(role));
    message.put(SMC_NLA_STATS_CLNT_HS_ERR_CNT, failed(Role::Client))?;
    message.put(SMC_NLA_STATS_SRV_HS_ERR_CNT, failed(Role::Server))
}

/// Writes a nest for each reason that has a count.
fn write_ended(message: &mut Message<'_>, attribute: u32, counts: &ByReason) -> Result {
    counts.iter().try_for_each(|(reason, count)| {
        message.nest(attribute, |nest| {
            nest.put(SMC_RS_NLA_ENDED_REASON, reason.0)?;
            nest.put(SMC_RS_NLA_ENDED_COUNT, count)
        })
    })
}

/// Reports the namespace's counters, and the memory in use.
pub fn usage(request: &Request<'_>, replies: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    let namespace = request.net().get::<Namespace>().ok_or(ENODEV)?;
    let counters = &namespace.stats.counters;
    let totals = BufferTotals::collect(&registry, request.net());
    let (in_use, cached) = registry.ring_memory(|owner| may_see(request.net(), owner))?;
    replies.add(|message| {
        message.nest(SMC_GEN_STATS, |nest| {
            write_counters(nest, counters, &totals)
        })?;
        message.nest(SMC_RS_GEN_MEMORY, |memory| {
            memory.put(
                SMC_RS_NLA_MEMORY_IN_USE,
                invariant::add(in_use, totals.all_in_chunks),
            )?;
            memory.put(SMC_RS_NLA_MEMORY_CACHED, cached)?;
            memory.put(SMC_RS_NLA_MEMORY_LIMIT, budget::LIMIT.load(Relaxed) as u64)
        })?;
        message.nest(SMC_RS_GEN_OPEN, |open| {
            open.put(SMC_RS_NLA_OPEN_SMCR, totals.rdma.connections)?;
            open.put(SMC_RS_NLA_OPEN_SMCD, totals.ism.connections)
        })?;
        write_ended(message, SMC_RS_GEN_RETURNED, &namespace.stats.returns)?;
        write_ended(message, SMC_RS_GEN_ABORTED, &namespace.stats.aborts)
    })
}

/// Reports the fallbacks, in one message for each role and reason. The first message also has the
/// totals.
pub fn fallbacks(request: &Request<'_>, replies: &mut Replies) -> Result {
    let namespace = request.net().get::<Namespace>().ok_or(ENODEV)?;
    let counts = |role| namespace.stats.fallbacks.of(role).iter();
    let total = |role| counts(role).fold(0, |sum: u64, (_, count)| sum.wrapping_add(count));
    let mut is_first = true;
    for role in [Role::Server, Role::Client] {
        for (reason, count) in counts(role) {
            let write = |nest: &mut Message<'_>| {
                nest.put(SMC_NLA_FBACK_STATS_TYPE, role_number(role))?;
                if core::mem::take(&mut is_first) {
                    nest.put(SMC_NLA_FBACK_STATS_SRV_CNT, total(Role::Server))?;
                    nest.put(SMC_NLA_FBACK_STATS_CLNT_CNT, total(Role::Client))?;
                }
                nest.put(SMC_NLA_FBACK_STATS_RSN_CODE, reason.0)?;
                nest.put(
                    SMC_NLA_FBACK_STATS_RSN_CNT,
                    u16::try_from(count).unwrap_or(u16::MAX),
                )?;
                nest.put(SMC_RS_NLA_FBACK_COUNT, count)
            };
            replies.add(|message| message.nest(SMC_GEN_FBACK_STATS, write))?;
        }
    }
    Ok(())
}
