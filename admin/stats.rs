// SPDX-License-Identifier: GPL-2.0

//! The commands that report a namespace's statistics.

use super::{format::role_number, groups::may_see};
use crate::{
    core::{
        stats::{Counters, Direction, Histogram, Usage},
        Mode, Namespace, Registry, Stage,
    },
    sys::{
        abi::*,
        genl::{Message, Replies, Request},
        net::Net,
        Counter, PerCpu,
    },
    wire::{Role, Version},
};
use kernel::prelude::*;

/// The bytes in some connections' buffers at this moment.
#[derive(Default)]
struct Held {
    rings: u64,
    queued: u64,
}

#[derive(Default)]
struct Census {
    rdma: Held,
    ism: Held,
    /// The bytes outside any ring, in every namespace that the asker may see.
    all_in_chunks: u64,
}

impl Census {
    fn take(registry: &Registry, net: &Net) -> Self {
        let mut census = Self::default();
        for (socket, _) in registry.sockets.walk(0) {
            let connection = match socket.stage() {
                Stage::Stream(connection) if may_see(net, socket.sock().namespace()) => connection,
                _ => continue,
            };
            let buffers = connection.buffers();
            let unread = if connection.is_local { buffers.held } else { 0 };
            let in_chunks = buffers.queued.saturating_add(unread);
            census.all_in_chunks = census.all_in_chunks.saturating_add(in_chunks.into());
            let held = match connection.mode {
                _ if socket.sock().namespace() != net.cookie() => continue,
                Mode::Rdma => &mut census.rdma,
                _ => &mut census.ism,
            };
            held.rings = held.rings.saturating_add(buffers.held.into());
            held.queued = held.queued.saturating_add(buffers.queued.into());
        }
        census
    }
}

/// The attributes of one direction.
struct Side {
    pick: fn(&Usage) -> &Direction,
    bytes: u32,
    calls: u32,
    call_sizes: u32,
    buffer_sizes: u32,
    buffer_events: u32,
}

const SIDES: [Side; 2] = [
    Side {
        pick: |usage| &usage.sending,
        bytes: SMC_NLA_STATS_T_TX_BYTES,
        calls: SMC_NLA_STATS_T_TX_CNT,
        call_sizes: SMC_NLA_STATS_T_TXPLOAD_SIZE,
        buffer_sizes: SMC_NLA_STATS_T_TX_RMB_SIZE,
        buffer_events: SMC_NLA_STATS_T_TX_RMB_STATS,
    },
    Side {
        pick: |usage| &usage.receiving,
        bytes: SMC_NLA_STATS_T_RX_BYTES,
        calls: SMC_NLA_STATS_T_RX_CNT,
        call_sizes: SMC_NLA_STATS_T_RXPLOAD_SIZE,
        buffer_sizes: SMC_NLA_STATS_T_RX_RMB_SIZE,
        buffer_events: SMC_NLA_STATS_T_RX_RMB_STATS,
    },
];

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

struct Report<'a> {
    counters: &'a PerCpu<Counters>,
    mode: Mode,
}

impl Report<'_> {
    fn total(&self, side: &Side, pick: impl Fn(&Direction) -> &Counter) -> u64 {
        self.counters
            .total(|counters| pick((side.pick)(counters.of(self.mode))))
    }

    fn histogram(
        &self,
        side: &Side,
        pick: fn(&Direction) -> &Histogram,
    ) -> [u64; Histogram::CLASSES] {
        core::array::from_fn(|class| self.total(side, |direction| pick(direction).class(class)))
    }

    fn write_side(&self, message: &mut Message<'_>, side: &Side) -> Result {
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
        let fruitless = self.total(side, |direction| &direction.fruitless_calls);
        message.put(
            side.calls,
            calls.into_iter().fold(fruitless, u64::wrapping_add),
        )?;
        message.put(side.bytes, self.total(side, |direction| &direction.bytes))
    }

    fn write(&self, message: &mut Message<'_>, held: &Held) -> Result {
        for side in &SIDES {
            self.write_side(message, side)?;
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

pub fn usage(request: &Request<'_>, replies: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    let namespace = request.net().get::<Namespace>().ok_or(ENODEV)?;
    let (counters, census) = (
        &namespace.stats.counters,
        Census::take(&registry, request.net()),
    );
    let (in_use, cached) = registry.ring_memory(|owner| may_see(request.net(), owner))?;
    replies.add(|message| {
        message.nest(SMC_GEN_STATS, |stats| {
            for (attribute, mode, held) in [
                (SMC_NLA_STATS_SMCD_TECH, Mode::Ism, &census.ism),
                (SMC_NLA_STATS_SMCR_TECH, Mode::Rdma, &census.rdma),
            ] {
                stats.nest(attribute, |nest| {
                    Report { counters, mode }.write(nest, held)
                })?;
            }
            let failed = |role| counters.total(|counters| counters.failed_handshakes.of(role));
            stats.put(SMC_NLA_STATS_CLNT_HS_ERR_CNT, failed(Role::Client))?;
            stats.put(SMC_NLA_STATS_SRV_HS_ERR_CNT, failed(Role::Server))
        })?;
        message.nest(SMC_RS_GEN_MEMORY, |memory| {
            memory.put(
                SMC_RS_NLA_MEMORY_IN_USE,
                in_use.saturating_add(census.all_in_chunks),
            )?;
            memory.put(SMC_RS_NLA_MEMORY_CACHED, cached)
        })
    })
}

/// A message for each role and reason. The first also has the totals.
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
