// SPDX-License-Identifier: GPL-2.0

//! What a program or an administrator can ask about a connection.

use super::{Connection, State};
use crate::{
    cdc::{Message, Phase, UrgentByte},
    clc::{Options, Reason},
    core::Way,
    sys::{
        net::{poll, Query, StreamCounts, TcpState, Traffic},
        DeviceName,
    },
};

/// In bytes.
pub struct Buffers {
    pub ring: u32,
    /// The ring again, or with a local peer only the unread bytes.
    pub held: u32,
    pub peer_ring: u32,
    pub queue_limit: u32,
    pub queued: u32,
}

impl Connection {
    #[inline]
    pub fn poll(&self) -> u32 {
        let mut state = self.state.lock();
        if state.flow.is_plain()
            && state.queue.is_empty()
            && !state.held_up
            && !self.sock.has_error_queue()
        {
            let is_readable = state.flow.inbound.reaches(self.sock.low_water());
            return poll::OUT | if is_readable { poll::IN } else { 0 };
        }
        self.poll_all(&mut state)
    }

    #[inline(never)]
    fn poll_all(&self, state: &mut State) -> u32 {
        let writable = self.await_space(state);
        let (flow, sock) = (&state.flow, &self.sock);
        let when = |holds: bool, events: u32| if holds { events } else { 0 };
        when(writable, poll::OUT)
            | when(
                flow.inbound
                    .is_readable(sock.low_water(), || sock.urgent_is_inline()),
                poll::IN,
            )
            | when(flow.reading_is_over(), poll::IN | poll::RDHUP)
            | when(flow.reading_is_over() && flow.writing_is_over(), poll::HUP)
            | when(
                matches!(flow.inbound.urgent(), UrgentByte::Waiting(_)),
                poll::PRI,
            )
            | when(
                (flow.is_broken() && sock.has_error()) || sock.has_error_queue(),
                poll::ERR,
            )
    }

    pub fn query(&self, query: Query) -> u32 {
        let state = self.state.lock();
        let flow = &state.flow;
        // TCP counts a FIN that has yet to go as one byte.
        let fin = u32::from(matches!(flow.phase(), Phase::FinWait1 | Phase::LastAck));
        match query {
            Query::Unread => flow
                .inbound
                .unread_before_mark(self.sock.urgent_is_inline()),
            Query::AtMark => flow.inbound.at_mark().into(),
            _ if flow.is_broken() => 0,
            Query::Unacknowledged => state
                .queue
                .len()
                .max(flow.outbound.unannounced())
                .saturating_add(fin),
            Query::Unsent => flow.outbound.unannounced().saturating_add(fin),
        }
    }

    pub fn counts(&self) -> StreamCounts {
        let state = self.state.lock();
        let (inbound, outbound) = (&state.flow.inbound, &state.flow.outbound);
        let unsent = outbound.unannounced();
        // TCP counts a FIN as a byte.
        let (fin_sent, fin_received) = (state.flow.has_ended(), state.flow.peer_ended());
        StreamCounts {
            state: match state.flow.phase() {
                Phase::Established => TcpState::Established,
                Phase::FinWait1 => TcpState::FinWait1,
                Phase::FinWait2 => TcpState::FinWait2,
                Phase::CloseWait => TcpState::CloseWait,
                Phase::LastAck => TcpState::LastAck,
                Phase::Closed => TcpState::Closed,
            },
            sent: outbound.written().saturating_sub(unsent.into()),
            acknowledged: outbound
                .written()
                .saturating_sub(unsent.max(state.queue.len()).into())
                .saturating_add(fin_sent.into()),
            received: inbound.received().saturating_add(fin_received.into()),
            unsent,
            held: 0,
        }
    }

    pub fn traffic(&self) -> Traffic {
        let flow = &self.state.lock().flow;
        let unsent = flow.outbound.unannounced();
        Traffic {
            sent: flow.outbound.written().saturating_sub(unsent.into()),
            received: flow.inbound.received(),
            unsent: if flow.is_broken() { 0 } else { unsent },
            unread: flow.inbound.unread(),
        }
    }

    pub fn buffers(&self) -> Buffers {
        let state = self.state.lock();
        Buffers {
            ring: state.flow.inbound.size(),
            held: match self.is_local {
                true => state.flow.inbound.unread(),
                false => state.flow.inbound.size(),
            },
            peer_ring: state.flow.outbound.size(),
            queue_limit: self.queue_limit(&state.hold),
            queued: state.queue.len(),
        }
    }

    /// The peer's cursors and flags, and ours; and how many bytes have been written, sent and delivered.
    pub fn cursors(&self) -> ([Message; 2], [u64; 3]) {
        let state = self.state.lock();
        let outbound = &state.flow.outbound;
        let behind = [
            0,
            outbound.unsent(),
            outbound.unsent().max(state.queue.len()),
        ];
        let totals = behind.map(|bytes| outbound.written().saturating_sub(bytes.into()));
        (state.flow.both_sides(), totals)
    }

    /// `None` once the transport has been given back.
    pub fn way(&self) -> Option<Way> {
        Way::of(self.state.lock().transport.as_ref()?)
    }

    pub fn device_name(&self) -> Option<DeviceName> {
        self.way()?.device_name()
    }

    /// Whether reading is over, and writing.
    pub fn shutdown(&self) -> (bool, bool) {
        let flow = &self.state.lock().flow;
        (flow.reading_is_over(), flow.writing_is_over())
    }

    pub fn is_broken(&self) -> bool {
        self.state.lock().flow.is_broken()
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().flow.phase() == Phase::Closed
    }

    /// How much the peer has sent, while it may still send more.
    pub fn received_so_far(&self) -> Option<u64> {
        let flow = &self.state.lock().flow;
        (!flow.peer_ended() && !flow.is_broken()).then(|| flow.inbound.received())
    }

    /// The extensions that its link group has agreed on.
    pub fn options(&self) -> Options {
        self.state.lock().options
    }

    /// Why it broke, if that was neither end's wish.
    pub fn reason(&self) -> Reason {
        self.state.lock().reason
    }
}
