// SPDX-License-Identifier: GPL-2.0

//! This namespace's counters, and the host's memory.

use super::{attributes::Attributes, family::Family, role, Transport};
use crate::{abi::*, error::Result, reason::Reason};

pub struct Stats {
    pub traffic: [Traffic; 2],
    pub failed_as_client: u64,
    pub failed_as_server: u64,
    /// The commonest reason comes first.
    pub fallbacks: Vec<Fallback>,
    /// The connections that stayed TCP because the peer doesn't speak SMC, which is no fault.
    pub plain_peers: Vec<Fallback>,
    pub endings: Option<Endings>,
    pub memory: Option<Memory>,
}

/// One transport's counters.
pub struct Traffic {
    pub transport: Transport,
    pub open: Option<u64>,
    pub as_client: u64,
    pub as_server: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub sends: u64,
    pub receives: u64,
    pub peer_buffer_full: u64,
}

/// How often one reason has made connections fall back to TCP.
pub struct Fallback {
    pub role: &'static str,
    pub reason: Reason,
    pub count: u64,
}

/// The connections that have stopped using SMC while their programs had them.
pub struct Endings {
    pub returned: Vec<Ended>,
    pub aborted: Vec<Ended>,
}

/// How often one reason has returned or aborted a connection.
pub struct Ended {
    pub reason: Reason,
    pub count: u64,
}

/// The bytes in the module's buffers.
#[derive(Clone, Copy)]
pub struct Memory {
    pub in_use: u64,
    pub cached: u64,
    pub limit: Option<u64>,
}

pub fn read() -> Result<Stats> {
    let family = Family::general()?;
    let replies = family.list("statistics", SMC_NETLINK_GET_STATS, &[])?;
    let nest = |kind| replies.iter().find_map(|reply| reply.nest(kind));
    let stats = nest(SMC_GEN_STATS).unwrap_or_default();
    let open = nest(SMC_RS_GEN_OPEN);
    let of = |transport, kind, open_kind| {
        let open = open.as_ref().map(|open| open.count(open_kind));
        traffic(transport, open, &stats.nest(kind).unwrap_or_default())
    };

    let entries = family.list("fallbacks", SMC_NETLINK_GET_FBACK_STATS, &[])?;
    let mut fallbacks: Vec<_> = entries.iter().filter_map(fallback).collect();
    fallbacks.sort_by_key(|fallback| std::cmp::Reverse(fallback.count));
    let (plain_peers, fallbacks) = fallbacks.into_iter().partition(|fallback| {
        matches!(
            fallback.reason,
            Reason::PEER_NOT_SMC | Reason::OPTION_MIRRORED
        )
    });
    Ok(Stats {
        traffic: [
            of(
                Transport::SmcD,
                SMC_NLA_STATS_SMCD_TECH,
                SMC_RS_NLA_OPEN_SMCD,
            ),
            of(
                Transport::SmcR,
                SMC_NLA_STATS_SMCR_TECH,
                SMC_RS_NLA_OPEN_SMCR,
            ),
        ],
        failed_as_client: stats.count(SMC_NLA_STATS_CLNT_HS_ERR_CNT),
        failed_as_server: stats.count(SMC_NLA_STATS_SRV_HS_ERR_CNT),
        fallbacks,
        plain_peers,
        // A module that counts open connections counts their endings too.
        endings: open.is_some().then(|| Endings {
            returned: ended(&replies, SMC_RS_GEN_RETURNED),
            aborted: ended(&replies, SMC_RS_GEN_ABORTED),
        }),
        memory: nest(SMC_RS_GEN_MEMORY).map(|memory| Memory {
            in_use: memory.count(SMC_RS_NLA_MEMORY_IN_USE),
            cached: memory.count(SMC_RS_NLA_MEMORY_CACHED),
            limit: memory.number(SMC_RS_NLA_MEMORY_LIMIT),
        }),
    })
}

fn traffic(transport: Transport, open: Option<u64>, counters: &Attributes) -> Traffic {
    let both = |v1, v2| counters.count(v1).saturating_add(counters.count(v2));
    let send_buffers = counters
        .nest(SMC_NLA_STATS_T_TX_RMB_STATS)
        .unwrap_or_default();
    Traffic {
        transport,
        open,
        as_client: both(SMC_NLA_STATS_T_CLNT_V1_SUCC, SMC_NLA_STATS_T_CLNT_V2_SUCC),
        as_server: both(SMC_NLA_STATS_T_SRV_V1_SUCC, SMC_NLA_STATS_T_SRV_V2_SUCC),
        bytes_sent: counters.count(SMC_NLA_STATS_T_TX_BYTES),
        bytes_received: counters.count(SMC_NLA_STATS_T_RX_BYTES),
        sends: counters.count(SMC_NLA_STATS_T_TX_CNT),
        receives: counters.count(SMC_NLA_STATS_T_RX_CNT),
        peer_buffer_full: send_buffers.count(SMC_NLA_STATS_RMB_FULL_PEER_CNT),
    }
}

fn fallback(reply: &Attributes) -> Option<Fallback> {
    let entry = reply.nest(SMC_GEN_FBACK_STATS)?;
    let code = entry.number(SMC_NLA_FBACK_STATS_RSN_CODE)?;
    Some(Fallback {
        role: role(entry.number(SMC_NLA_FBACK_STATS_TYPE)? != 0),
        reason: Reason(code.try_into().ok()?),
        count: entry
            .number(SMC_RS_NLA_FBACK_COUNT)
            .or(entry.number(SMC_NLA_FBACK_STATS_RSN_CNT))?,
    })
}

/// Reads the nests of one kind, and puts the commonest reason first.
fn ended(replies: &[Attributes], kind: u32) -> Vec<Ended> {
    let nests = replies.iter().flat_map(|reply| reply.nests(kind));
    let counts = nests.filter_map(|nest| {
        Some(Ended {
            reason: Reason(nest.number(SMC_RS_NLA_ENDED_REASON)?.try_into().ok()?),
            count: nest.number(SMC_RS_NLA_ENDED_COUNT)?,
        })
    });
    let mut counts: Vec<_> = counts.collect();
    counts.sort_by_key(|one| std::cmp::Reverse(one.count));
    counts
}
