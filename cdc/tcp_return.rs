// SPDX-License-Identifier: GPL-2.0

//! Returns a running connection to its TCP connection. This is our extension.
//!
//! Each direction moves by itself. Its sender keeps every byte until the transport has delivered
//! it, and sends a [`Marker`] with the offset of the oldest byte that it still has, followed by the
//! stream from there on. The receiver takes the transport's bytes up to at least that offset, and
//! drops those that then come twice. So no end reports what it has received, and an end that has
//! sent its FIN needs to send nothing: a FIN is sent only once all bytes have been delivered.
//!
//! While the transport works, the ends first exchange their last CDC messages. That keeps a marker
//! from meeting a socket that has just been closed, which would answer with a reset.

mod marker;

pub use marker::{Marker, Parsed};

use super::Flow;
use crate::wire::Instant;

/// How long the marker waits for the peer's last CDC message.
const ANSWER_MS: u32 = 1000;
/// How long the transport may take to bring what TCP has announced. It covers the time in which a
/// silent link is given up.
const ARRIVAL_MS: u32 = 30_000;

/// What the TCP connection shows at one moment.
#[derive(Clone, Copy, Debug)]
pub struct TcpView {
    /// What the first unread bytes are.
    pub start: Parsed,
    /// The number of unread bytes.
    pub unread: u32,
    /// The peer's FIN has arrived.
    pub has_fin: bool,
    /// The connection has been reset, has timed out, or has ended in both directions.
    pub is_closed: bool,
    /// The last [`Step::Probe`] has been answered.
    pub is_reachable: bool,
}

/// Why a return has failed. The caller breaks the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The peer has sent something other than a marker.
    Malformed,
    /// The peer has left out bytes that never arrived.
    Gap,
    /// The TCP connection has ended before the stream.
    Ended,
}

/// What the caller has to do next. It asks again after each step but the last three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Send a marker and the bytes that are not known to be delivered, and call [`Return::sent`].
    Send,
    /// Drop this many of TCP's unread bytes.
    Discard(u32),
    /// The stream can't go on.
    Fail(Fault),
    /// Give the unread bytes to TCP, which has the connection from now on.
    Finish,
    /// Send a keepalive probe, and wait.
    Probe,
    /// Wait for the peer or for time to pass.
    Wait,
}

/// How far the peer's direction has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Inbound {
    AwaitingMarker,
    /// The peer's FIN stands for its marker, and the transport has yet to bring its last message.
    AwaitingEnd(Instant),
    /// The transport has yet to bring the bytes before `offset`.
    AwaitingBytes {
        offset: u64,
        until: Instant,
    },
    /// The peer has abandoned the connection, and only its last message can say how it ended.
    Abandoned(Instant),
    /// TCP repeats this many more bytes that the transport has brought.
    Skipping(u64),
    Moved,
}

/// One end's state during a return.
#[derive(Debug)]
pub struct Return {
    inbound: Inbound,
    /// Our marker has been sent, or our FIN stands for it.
    has_sent: bool,
    /// When the marker stops waiting for the peer's last message.
    answer_due: Instant,
    /// Somebody waits for the return, so it doesn't wait for TCP's path to be proven.
    is_wanted: bool,
    /// The program has something to send, so the marker waits for nothing.
    is_urgent: bool,
    /// The peer's bytes are in our ring even if the message that reports them is lost.
    ring_precedes_messages: bool,
    uses_markers: bool,
    has_peers_marker: bool,
}

impl Return {
    /// Makes the state for a flow that has [begun to return](Flow::begin_return) at `now`.
    pub fn new(now: Instant, has_sent_fin: bool, ring_precedes_messages: bool) -> Self {
        Self {
            inbound: Inbound::AwaitingMarker,
            has_sent: has_sent_fin,
            answer_due: now.after(ANSWER_MS),
            is_wanted: false,
            is_urgent: false,
            ring_precedes_messages,
            uses_markers: true,
            has_peers_marker: false,
        }
    }

    /// Does without markers, for a transport that loses no message. Each end's last message then
    /// says where TCP continues, and the caller sends only the bytes for [`Step::Send`].
    pub fn omit_markers(&mut self) {
        self.uses_markers = false;
    }

    /// Records that a program or an administrator waits for the return.
    pub fn want(&mut self) {
        self.is_wanted = true;
    }

    /// Records that the program has bytes or a FIN to send.
    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// Records that TCP has taken all that [`Step::Send`] asked for.
    pub fn sent(&mut self) {
        self.has_sent = true;
    }

    /// Whether the program's further bytes, and its FIN, may go straight to TCP.
    pub fn has_sent(&self) -> bool {
        self.has_sent
    }

    /// Decides on the next step. `has_backlog` says that written bytes may not be delivered yet.
    pub fn next(
        &mut self,
        flow: &mut Flow,
        tcp: &TcpView,
        has_backlog: bool,
        now: Instant,
    ) -> Step {
        if flow.is_broken() {
            return Step::Finish;
        }
        if let Some(step) = self.receive(flow, tcp, now) {
            return step;
        }
        self.has_sent |= tcp.is_closed || flow.peer_closed();
        if self.has_sent {
            return if self.inbound == Inbound::Moved {
                Step::Finish
            } else {
                Step::Wait
            };
        }
        let peer_is_ready = flow.peer_returns() || self.has_peers_marker;
        if self.is_urgent || peer_is_ready {
            Step::Send
        } else if now < self.answer_due && !flow.peer_is_final() {
            Step::Wait
        } else if self.is_wanted || has_backlog || tcp.is_reachable {
            Step::Send
        } else {
            // An idle TCP connection outlives any outage, but one with a marker in flight doesn't.
            Step::Probe
        }
    }

    /// Whether the peer's marker has come, so that any further [`Step::Discard`] is for bytes of the
    /// stream.
    pub fn has_peers_marker(&self) -> bool {
        self.has_peers_marker
    }

    /// Advances the peer's direction. Returns `None` if it has moved, or has to wait.
    fn receive(&mut self, flow: &mut Flow, tcp: &TcpView, now: Instant) -> Option<Step> {
        loop {
            let before = self.inbound;
            let step = self.receive_once(flow, tcp, now);
            if step.is_some() || self.inbound == before {
                return step;
            }
        }
    }

    fn receive_once(&mut self, flow: &mut Flow, tcp: &TcpView, now: Instant) -> Option<Step> {
        let has_ended = tcp.has_fin || tcp.is_closed;
        match self.inbound {
            Inbound::AwaitingMarker if !self.uses_markers => {
                if flow.peer_is_final() {
                    self.stop_transport(flow, 0);
                } else if tcp.is_closed {
                    return Some(Step::Fail(Fault::Ended));
                }
            }
            Inbound::AwaitingMarker => return self.receive_marker(flow, tcp, now),
            Inbound::AwaitingEnd(_) if flow.peer_ended() || flow.peer_is_final() => {
                self.stop_transport(flow, 0)
            }
            Inbound::Abandoned(_) if flow.peer_ended() => self.stop_transport(flow, 0),
            Inbound::AwaitingEnd(until) | Inbound::Abandoned(until) => {
                if flow.peer_is_final() || until <= now {
                    return Some(Step::Fail(Fault::Ended));
                }
            }
            Inbound::AwaitingBytes { offset, until } => {
                if let Some(repeated) = flow.inbound.received().checked_sub(offset) {
                    self.stop_transport(flow, repeated);
                } else if self.can_take_unreported(flow) && flow.inbound.receive_unreported(offset)
                {
                    self.stop_transport(flow, 0);
                } else if flow.peer_is_final() || until <= now {
                    return Some(Step::Fail(Fault::Gap));
                }
            }
            Inbound::Skipping(0) => self.inbound = Inbound::Moved,
            Inbound::Skipping(left) if tcp.unread != 0 => {
                let len = u32::try_from(left).map_or(tcp.unread, |left| left.min(tcp.unread));
                self.inbound = Inbound::Skipping(left.wrapping_sub(len.into()));
                return Some(Step::Discard(len));
            }
            Inbound::Skipping(_) if has_ended => return Some(Step::Fail(Fault::Ended)),
            Inbound::Skipping(_) | Inbound::Moved => {}
        }
        None
    }

    fn receive_marker(&mut self, flow: &Flow, tcp: &TcpView, now: Instant) -> Option<Step> {
        let until = now.after(ARRIVAL_MS);
        match tcp.start {
            Parsed::Whole(marker) => {
                self.has_peers_marker = marker != Marker::Abandon;
                self.inbound = match marker {
                    Marker::Resume(offset) => Inbound::AwaitingBytes { offset, until },
                    Marker::Abandon => Inbound::Abandoned(until),
                };
                return Some(Step::Discard(Marker::SIZE as u32));
            }
            Parsed::Other => return Some(Step::Fail(Fault::Malformed)),
            Parsed::Partial if tcp.has_fin && tcp.unread == 0 => {
                self.inbound = Inbound::AwaitingEnd(until)
            }
            Parsed::Partial if tcp.is_closed && tcp.unread == 0 && flow.peer_closed() => {
                self.inbound = Inbound::AwaitingEnd(until)
            }
            Parsed::Partial if tcp.has_fin || tcp.is_closed => {
                return Some(Step::Fail(Fault::Ended))
            }
            Parsed::Partial => {}
        }
        None
    }

    /// Whether the peer's last message was lost with the transport, but its bytes were not.
    fn can_take_unreported(&self, flow: &Flow) -> bool {
        let is_lost = flow.peer_is_final() && !flow.peer_returns() && !flow.peer_closed();
        self.ring_precedes_messages && is_lost && !flow.peer_ended()
    }

    /// Takes no more bytes from the transport. TCP's next `repeated` bytes have arrived already.
    fn stop_transport(&mut self, flow: &mut Flow, repeated: u64) {
        flow.stop_receiving();
        self.inbound = Inbound::Skipping(repeated);
    }
}
