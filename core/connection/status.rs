// SPDX-License-Identifier: GPL-2.0

//! What a program or an administrator can ask about a connection.

use super::{Connection, State};
use crate::{
    cdc::{Message, Phase, UrgentByte},
    clc::{Options, Reason},
    core::{transport::Kind, TransportInfo},
    sys::{
        net::{poll, Query, Sock, Socket, StreamCounts, TcpState, Traffic},
        DeviceName,
    },
};
use kernel::sync::atomic::Relaxed;

/// The sizes of a connection's buffers, in bytes.
pub struct Buffers {
    pub ring: u32,
    /// The memory that the receiving side holds.
    pub held: u32,
    pub peer_ring: u32,
    pub queue_limit: u32,
    pub queued: u32,
    /// The queued bytes, and the unread ones unless a ring has them.
    pub in_chunks: u32,
}

impl Connection {
    /// The events that `poll` reports, or `None` if TCP has the connection again.
    #[inline(always)]
    pub fn poll(&self, socket: &Socket) -> Option<u32> {
        let mut state = self.state.lock();
        state.transport.note_poll(socket);
        if state.flow.is_plain()
            && state.queue.is_empty()
            && !state.waits_for_memory
            && !self.sock.has_error_queue()
        {
            let is_readable = state.flow.inbound.reaches_low_water(self.sock.low_water());
            return Some(poll::OUT | if is_readable { poll::IN } else { 0 });
        }
        self.poll_all(&mut state)
    }

    /// Whether `poll` would report `POLLIN`, or `None` if TCP has the connection again.
    pub fn is_readable(&self) -> Option<bool> {
        Some(self.poll_all(&mut self.state.lock())? & poll::IN != 0)
    }

    #[inline(never)]
    fn poll_all(&self, state: &mut State) -> Option<u32> {
        if self.has_returned() {
            return None;
        }
        let writable = if state.returning.sends_on_tcp {
            state.flow.writing_is_over() || self.sock.check_tcp_space()
        } else {
            self.check_space(state)
        };
        let flow = &state.flow;
        let sock = &self.sock;
        let when = |holds: bool, events: u32| if holds { events } else { 0 };
        let events = when(writable, poll::OUT)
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
            );
        Some(events)
    }

    /// Answers one of the ioctls about the queues, unless TCP has that queue again.
    pub fn query(&self, query: Query) -> Option<u32> {
        let state = self.state.lock();
        let flow = &state.flow;
        // TCP counts a FIN that has yet to go as one byte.
        let fin = u32::from(matches!(flow.phase(), Phase::FinWait1 | Phase::LastAck));
        Some(match query {
            _ if self.has_returned() => return None,
            Query::Unread => flow
                .inbound
                .unread_before_mark(self.sock.urgent_is_inline()),
            Query::AtMark => flow.inbound.at_mark().into(),
            _ if state.returning.sends_on_tcp => return None,
            _ if flow.is_broken() => 0,
            Query::Unacknowledged => state
                .queue
                .len()
                .max(flow.outbound.unannounced())
                .saturating_add(fin),
            Query::Unsent => flow.outbound.unannounced().saturating_add(fin),
        })
    }

    /// What `TCP_INFO` shows of the stream.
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

    /// What a listing of sockets shows of the stream.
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
        let mut state = self.state.lock();
        let unread_in_chunks = match state.transport.received_chunks() {
            Some(_) => state.flow.inbound.unread(),
            None => 0,
        };
        Buffers {
            ring: state.flow.inbound.size(),
            held: state.transport.receive_memory(&state.flow.inbound),
            peer_ring: state.flow.outbound.size(),
            queue_limit: self.queue_limit(&state),
            queued: state.queue.len(),
            in_chunks: state.queue.len().saturating_add(unread_in_chunks),
        }
    }

    /// Returns the peer's cursors and flags and our own, and how many bytes have been written, sent
    /// and delivered.
    pub fn cursors(&self) -> ([Message; 2], [u64; 3]) {
        let state = self.state.lock();
        let outbound = &state.flow.outbound;
        let behind = [
            0,
            outbound.unsent(),
            outbound.unsent().max(state.queue.len()),
        ];
        let totals = behind.map(|bytes| outbound.written().saturating_sub(bytes.into()));
        (state.flow.diag_cursors(), totals)
    }

    /// Returns `None` once the transport has been detached.
    pub fn transport_info(&self) -> Option<TransportInfo> {
        self.state.lock().transport.info()
    }

    pub fn device_name(&self) -> Option<DeviceName> {
        self.transport_info()?.device_name()
    }

    /// Returns whether reading is over, and whether writing is.
    pub fn shutdown(&self) -> (bool, bool) {
        let flow = &self.state.lock().flow;
        (flow.reading_is_over(), flow.writing_is_over())
    }

    pub fn is_local(&self) -> bool {
        self.kind == Kind::Local
    }

    pub fn sock(&self) -> &Sock {
        &self.sock
    }

    /// Whether a program still has the connection, or can accept it.
    pub fn is_open_to_program(&self) -> bool {
        !self.state.lock().closing.is_released
    }

    pub fn is_broken(&self) -> bool {
        self.state.lock().flow.is_broken()
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().flow.phase() == Phase::Closed
    }

    /// Whether the peer's end of stream is certain to follow its FIN. It takes no lock.
    pub fn peer_is_closing(&self) -> bool {
        self.peer_is_closing.load(Relaxed)
    }

    /// How many bytes the peer has sent, or `None` if it will send no more.
    pub fn received_so_far(&self) -> Option<u64> {
        let flow = &self.state.lock().flow;
        (!flow.peer_ended() && !flow.is_broken()).then(|| flow.inbound.received())
    }

    /// The extensions that both ends have agreed on.
    pub fn options(&self) -> Options {
        self.state.lock().options
    }

    /// Why the stream broke, if neither program broke it.
    pub fn reason(&self) -> Reason {
        self.state.lock().reason
    }
}
