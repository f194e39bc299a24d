// SPDX-License-Identifier: GPL-2.0

//! One end of a connection: the program, which checks every byte, and the CDC state under it.

use super::rings::{ResizeRmbe, SIZES};
use super::rmbs::RING;
use crate::clock::{trace, Micros, Side, SimEvent, SECOND};
use crate::fabric::{QpId, Tag, Work, Write};
use crate::plan::{byte, Ending, Script};
use crate::world::Env;
use smc_protocol::cdc::{Delivery, Flow, Message, Receiver, Record, Reset, Sender, Verdict};
use smc_protocol::clc::Options;
use smc_protocol::llc::{LinkId, PeerRmbId, Rtoken};
use std::convert::Infallible;

const SEND_BUFFER: u64 = 3 * RING as u64;
/// The limit is low, so that a failover's replay takes several rounds.
const MOST_PACKETS: u32 = 3;
/// How long a message that a validation has named may stay missing.
const VALIDATION_TIMEOUT: Micros = 10 * SECOND;

/// The present ring and the one that it has replaced.
pub type Rings<'a> = [&'a mut [u8]; 2];

pub struct Stream {
    connection: usize,
    side: Side,
    script: Script,
    pub rmb: usize,
    pub spare: Option<ResizeRmbe>,
    pub peer_rmb: Option<PeerRmbId>,
    pub link: LinkId,
    /// The queue pair and the rtoken for writes, or `None` while the stream has nowhere to write.
    pub route: Option<(QpId, Rtoken)>,
    pub flow: Flow,
    sender: Sender,
    receiver: Receiver<LinkId>,
    /// The bytes before this offset have left the send queue.
    released: u64,
    /// The bytes before this offset have been written to the peer's ring at least once.
    furthest: u64,
    packets_out: u32,
    bundles: bool,
    has_moved: bool,
    validating_since: Option<Micros>,
    /// The reader's offset in the stream.
    read: u64,
    last_urgent: Option<u64>,
    is_asleep: bool,
    is_closed: bool,
    is_severed: bool,
}

impl Stream {
    pub fn new(
        connection: usize,
        side: Side,
        rmb: usize,
        link: LinkId,
        options: Options,
        env: &Env,
    ) -> Stream {
        let mut flow = Flow::new(RING);
        if options.has(Options::URGENT_ECHO) {
            flow.echo_urgent();
        }
        if options.has(Options::ELASTIC_RINGS) {
            flow.allow_resizing(SIZES, connection % 8 != 7);
        }
        Stream {
            connection,
            side,
            script: env.scripts[connection].clone(),
            rmb,
            spare: None,
            peer_rmb: None,
            link,
            route: None,
            flow,
            sender: Sender::default(),
            receiver: Receiver::default(),
            released: 0,
            furthest: 0,
            packets_out: 0,
            bundles: options.has(Options::BUNDLES),
            has_moved: false,
            validating_since: None,
            read: 0,
            last_urgent: None,
            is_asleep: false,
            is_closed: false,
            is_severed: false,
        }
    }

    pub fn open(&mut self, peer_rmb: PeerRmbId, token: u32, env: &mut Env) {
        (self.peer_rmb, self.sender) = (Some(peer_rmb), Sender::new(token));
        self.flow.outbound.open(RING);
        self.is_asleep = true;
        self.wake(env);
    }

    fn wake(&mut self, env: &mut Env) {
        if std::mem::take(&mut self.is_asleep) {
            let pause = 1 + env.clock.below(self.script.pace);
            env.clock
                .after(pause, SimEvent::Program(self.side, self.connection));
        }
    }

    /// Makes the program's next calls.
    pub fn run_program(&mut self, rings: Rings<'_>, env: &mut Env) {
        let is_busy = self.read(rings, env) | self.write(env);
        let has_written = self.flow.outbound.written() == self.script.lengths[self.side];
        let has_read = self.flow.peer_ended() && self.flow.inbound.unread() == 0;
        match self.script.ending {
            _ if self.flow.is_broken() => self.close(),
            _ if !has_written => {}
            Ending::Abort(side) if side == self.side => {
                self.flow.abort();
                self.close();
            }
            Ending::Close(side) | Ending::CloseEarly(side) if side == self.side => self.close(),
            _ if has_read => {
                let (peer, script) = (1 - self.side, &self.script);
                assert_eq!(self.read, script.lengths[peer], "a short stream");
                assert_eq!(
                    self.last_urgent,
                    script.urgent[peer].last().copied(),
                    "a lost mark"
                );
                env.seen.note("a whole stream");
                self.close();
            }
            _ => self.flow.shut_down(false, true),
        }
        self.is_asleep = !self.is_closed;
        if is_busy {
            self.wake(env);
        }
    }

    fn close(&mut self) {
        if self.flow.inbound.unread() != 0 {
            self.flow.abort();
        }
        self.flow.close();
        self.is_closed = true;
    }

    fn read(&mut self, rings: Rings<'_>, env: &mut Env) -> bool {
        let (peer, inline, inbound) = (1 - self.side, self.script.inline, &mut self.flow.inbound);
        let reading = inbound.reading(0, 1 + env.clock.below(RING.into()) as u32, || inline);
        let start = inbound.received() - u64::from(inbound.unread()) + u64::from(reading.skipped);
        for skipped in self.read..start {
            assert!(
                !inline && self.script.urgent[peer].contains(&skipped),
                "a lost byte"
            );
        }
        assert!(start >= self.read, "a repeated byte");
        let ring = &*rings[usize::from(reading.in_old_ring)];
        let places = reading
            .span
            .pieces(0)
            .into_iter()
            .flat_map(|(at, len)| at..at + len);
        for (position, place) in (start..).zip(places) {
            let (found, connection) = (
                reading.kept.unwrap_or(ring[place as usize]),
                self.connection,
            );
            let expected = byte(connection, peer, position);
            assert_eq!(
                found, expected,
                "byte {position} of connection {connection} has changed"
            );
        }
        self.read = start + u64::from(reading.span.len);
        inbound.consume(reading.skipped, || inline);
        inbound.consume(reading.span.len, || inline);
        reading.skipped + reading.span.len != 0
    }

    fn write(&mut self, env: &mut Env) -> bool {
        let written = self.flow.outbound.written();
        let urgent = self.script.urgent[self.side]
            .iter()
            .find(|&&at| at >= written);
        let end = urgent.map_or(self.script.lengths[self.side], |at| at + 1);
        let room = (self.released + SEND_BUFFER).saturating_sub(written);
        let len = (end - written).min(room).min(1 + env.clock.below(400));
        if len == 0 || self.flow.writing_is_over() {
            return false;
        }
        let reset = self
            .flow
            .write(len as u32, urgent.is_some() && written + len == end);
        self.note_reset(reset, env);
        true
    }

    fn note_reset(&self, reset: Option<Reset>, env: &mut Env) {
        if reset.is_some() {
            assert!(
                !self.script.is_orderly(),
                "connection {} is reset",
                self.connection
            );
            env.seen.note("a reset by the peer's program");
        }
    }

    pub fn transmit(&mut self, env: &mut Env) {
        let Some((queue_pair, key)) = self.route else {
            return;
        };
        while self.packets_out < MOST_PACKETS {
            let outbound = &self.flow.outbound;
            let (ready, written) = (outbound.unsent().min(outbound.room()), outbound.written());
            let limit = if self.flow.can_produce() { ready } else { 0 };
            if limit == 0 && !self.flow.owes_message(false) {
                return;
            }
            let (connection, side) = (self.connection, self.side);
            let pieces = env.clock.pick(&[1, 2, 4]);
            let carries = self.bundles && self.sender.can_carry() && !env.clock.one_in(3);
            let mut carried = vec![];
            let put = |offset: u32, back: u32, most: u32| {
                let len = most.min(env.clock.pick(&[40, RING, RING]));
                let (start, end) = (written - u64::from(back), written - u64::from(back - len));
                assert!(
                    start >= self.released,
                    "bytes are sent after they were freed"
                );
                env.seen
                    .note_if(start < self.furthest, "bytes written again");
                self.furthest = self.furthest.max(end);
                let bytes = (start..end).map(|at| byte(connection, side, at));
                if carries {
                    carried.extend(bytes);
                    return Ok(len);
                }
                let key = Rtoken {
                    address: key.address + u64::from(offset),
                    ..key
                };
                let work = Work::Write(Write {
                    key,
                    bytes: bytes.collect(),
                    connection,
                });
                env.fabric
                    .post(queue_pair, work, Tag::Unsignalled, &mut env.clock);
                Ok::<_, Infallible>(len)
            };
            let Ok((packet, delivery)) = self.sender.transmit(&mut self.flow, limit, pieces, put);
            trace!(env.clock, "{side} {:?} sends {packet:x?}", self.link);
            let head = Record::head(&packet, carried.len() as u16);
            let (work, tag) = (
                Work::Send([&head[..], &carried].concat().into()),
                Tag::Stream(connection, delivery),
            );
            env.fabric.post(queue_pair, work, tag, &mut env.clock);
            self.packets_out += 1;
        }
    }

    pub fn delivered(&mut self, delivery: Delivery, env: &mut Env) {
        self.released += u64::from(self.sender.delivered(&mut self.flow, delivery));
        assert!(
            self.released <= self.furthest,
            "bytes are freed before they were sent"
        );
        self.packets_out -= 1;
        self.wake(env);
    }

    pub fn receive(&mut self, record: &Record, link: LinkId, ring: &mut [u8], env: &mut Env) {
        let (connection, packet) = (self.connection, &record.packet);
        if let Some((span, bytes)) = record.place(&self.flow) {
            let places = span
                .pieces(0)
                .into_iter()
                .flat_map(|(at, len)| at..at + len);
            places
                .zip(bytes)
                .for_each(|(at, &byte)| ring[at as usize] = byte);
            env.seen.note("bytes carried in a bundle");
            env.seen
                .note_if(self.has_moved, "bytes carried after a failover");
        }
        let verdict = self.receiver.receive(packet, link, &self.flow);
        trace!(env.clock, "{} {link:?} receives {packet:x?}", self.side);
        if let Verdict::Apply(message) | Verdict::ApplyAndRelease(message) = verdict {
            self.apply(message, ring, env);
        }
        while let Some((held, _)) = self.receiver.release(&self.flow) {
            assert!(matches!(verdict, Verdict::ApplyAndRelease(_)));
            self.apply(held, ring, env);
        }
        let since = self.validating_since.unwrap_or(env.clock.now);
        self.validating_since = self.receiver.is_validating().then_some(since);
        assert!(
            env.clock.now - since < VALIDATION_TIMEOUT,
            "connection {connection} fails validation"
        );
    }

    fn apply(&mut self, message: Message, ring: &[u8], env: &mut Env) {
        let (connection, peer) = (self.connection, 1 - self.side);
        let Ok(changes) = self.flow.receive(&message, || self.script.inline) else {
            panic!("connection {connection} has a bad cursor: {message:?}");
        };
        let received = self.flow.inbound.received();
        if let Some(offset) = changes
            .arrival
            .urgent_offset
            .filter(|_| changes.reset.is_none())
        {
            let (position, found) = (received - 1, ring[offset as usize]);
            assert!(
                self.script.urgent[peer].contains(&position),
                "a mark in the wrong place"
            );
            assert!(
                self.last_urgent.replace(position) < Some(position),
                "a repeated mark"
            );
            assert_eq!(
                found,
                byte(connection, peer, position),
                "a changed urgent byte"
            );
            env.seen.note("an urgent byte");
            env.seen
                .note_if(self.has_moved, "an urgent byte after a failover");
        }
        if let Some(offset) = changes.arrival.urgent_offset {
            self.flow.inbound.keep_urgent(ring[offset as usize]);
        }
        if changes.ended && !self.is_closed {
            assert_eq!(
                received, self.script.lengths[peer],
                "connection {connection} ends early"
            );
        }
        self.note_reset(changes.reset, env);
        self.wake(env);
    }

    pub fn switch(&mut self, link: LinkId, env: &mut Env) {
        trace!(
            env.clock,
            "{} connection {} moves to {link:?}",
            self.side,
            self.connection
        );
        env.seen.note("a failover");
        env.seen
            .note_if(self.flow.is_final(), "a failover of a closed connection");
        env.seen.note_if(
            matches!(self.spare, Some(ResizeRmbe::Offered(_))),
            "a failover while a ring was replaced",
        );
        let read = self.sender.switch(&mut self.flow);
        env.seen
            .note_if(read != 0, "unacknowledged bytes that the peer had read");
        self.released += u64::from(read);
        (self.link, self.packets_out, self.has_moved) = (link, 0, true);
        self.wake(env);
    }

    /// Records that no message will pass any more. Returns whether the program gets an error.
    pub fn transport_lost(&mut self) -> bool {
        let (inbound, peer) = (&self.flow.inbound, 1 - self.side);
        let is_short = inbound.received() < self.script.lengths[peer];
        let is_cut = self.flow.transport_lost();
        assert!(
            !is_short || self.is_closed || self.flow.is_broken(),
            "a loss with no error"
        );
        (self.is_severed, self.route) = (true, None);
        is_cut && !self.is_closed
    }

    pub fn is_severed(&self) -> bool {
        self.is_severed
    }

    /// Whether the stream can be dropped. Our last message must have arrived, or the peer would
    /// wait for it.
    pub fn is_over(&self) -> bool {
        let is_settled = self.flow.is_final() && self.flow.peer_is_final() && self.packets_out == 0;
        self.is_closed && (is_settled || self.is_severed)
    }
}
