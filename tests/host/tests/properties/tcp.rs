// SPDX-License-Identifier: GPL-2.0

//! A model of one end of a TCP connection. It loses nothing, and closes and resets as Linux does.

use crate::end::Byte;
use smc_protocol::cdc::{Marker, TcpView};
use std::collections::VecDeque;

/// A byte on the TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Octet {
    /// It is a part of a marker, or stands where one should be.
    Framing(u8),
    Stream(Byte),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Data(Octet),
    /// The urgent pointer names this byte of the stream.
    Urgent(Byte),
    Fin,
    Reset,
    Probe,
    ProbeAnswer,
}

#[derive(Default)]
pub struct Tcp {
    /// The segments that are on their way to the peer.
    pub outgoing: VecDeque<Segment>,
    pub unread: VecDeque<Octet>,
    pub urgent_heard: Option<Byte>,
    pub has_fin: bool,
    pub has_sent_fin: bool,
    /// The peer's reset has arrived.
    pub was_reset: bool,
    /// We have reset the connection, so any segment draws a reset.
    is_gone: bool,
    /// Nobody will read any more, so data draws a reset.
    is_closed: bool,
    has_probed: bool,
    is_reachable: bool,
}

impl Tcp {
    pub fn send(&mut self, segments: impl IntoIterator<Item = Segment>) {
        assert!(!self.has_sent_fin, "a segment after the FIN");
        if !self.was_reset && !self.is_gone {
            self.outgoing.extend(segments);
        }
    }

    pub fn send_marker(&mut self, marker: Marker) {
        self.send(marker.encode().map(Octet::Framing).map(Segment::Data));
    }

    pub fn send_fin(&mut self) {
        if !self.has_sent_fin {
            self.send([Segment::Fin]);
            self.has_sent_fin = true;
        }
    }

    /// Sends a probe unless one has gone already, and returns whether it has.
    pub fn probe(&mut self) -> bool {
        let is_due = !std::mem::replace(&mut self.has_probed, true);
        self.outgoing.extend(is_due.then_some(Segment::Probe));
        is_due
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        match self.unread.is_empty() {
            true => self.send_fin(),
            false => self.reset(),
        }
    }

    /// Resets the connection. Of the segments on their way, only the first has left the host.
    pub fn reset(&mut self) {
        if !self.was_reset && !self.is_gone {
            self.outgoing.truncate(1);
            self.outgoing.push_back(Segment::Reset);
        }
        self.is_gone = true;
    }

    pub fn receive(&mut self, segment: Segment) {
        match segment {
            _ if self.was_reset => {}
            Segment::Reset if self.is_gone => {}
            Segment::Reset => {
                self.was_reset = true;
                self.outgoing.truncate(1);
            }
            _ if self.is_gone => self.outgoing.push_back(Segment::Reset),
            Segment::Data(_) if self.is_closed => self.reset(),
            Segment::Data(_) if self.has_fin => {}
            Segment::Data(octet) => self.unread.push_back(octet),
            Segment::Urgent(byte) => self.urgent_heard = Some(byte),
            Segment::Fin => self.has_fin = true,
            Segment::Probe => self.outgoing.push_back(Segment::ProbeAnswer),
            Segment::ProbeAnswer => self.is_reachable = true,
        }
    }

    pub fn view(&self) -> TcpView {
        let value = |octet: &Octet| match *octet {
            Octet::Framing(value) => value,
            Octet::Stream(byte) => byte as u8,
        };
        let start: Vec<u8> = self.unread.iter().take(Marker::SIZE).map(value).collect();
        TcpView {
            start: Marker::parse(&start),
            unread: self.unread.len() as u32,
            has_fin: self.has_fin,
            is_closed: self.was_reset || (self.has_fin && self.has_sent_fin),
            is_reachable: self.is_reachable,
        }
    }
}
