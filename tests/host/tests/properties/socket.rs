// SPDX-License-Identifier: GPL-2.0

//! A program's socket, which does for an [`End`] and its TCP connection what the module does: it
//! orders the FIN, begins a return, and takes the steps that [`Return`] asks for.

use crate::end::{Byte, End};
use crate::input::Input;
use crate::tcp::{Octet, Segment, Tcp};
use smc_protocol::cdc::{Fault, Marker, Parsed, Phase, Return, Step};
use smc_protocol::wire::Instant;

pub enum Mode {
    Smc,
    Returning(Return),
    Tcp,
    /// The stream has broken before it came to TCP.
    Broken,
}

pub struct Socket {
    pub tcp: Tcp,
    pub mode: Mode,
    pub now: Instant,
    is_rdma: bool,
    /// The transport is the local device, which loses no message, and so needs no markers.
    pub is_local: bool,
    /// The program has shut down writing, or has closed.
    pub is_shut: bool,
    /// The program has closed with unread bytes, or with a linger time of zero.
    pub has_aborted: bool,
    /// How many bytes the program has written straight to TCP.
    written_to_tcp: u64,
    /// The latest urgent byte among those.
    urgent_on_tcp: Option<Byte>,
    /// The offset of the next byte that TCP has to give the program.
    next_on_tcp: Byte,
    began_at: Instant,
    /// Our marker has gone before the peer's last message or its marker came.
    pub has_sent_unasked: bool,
    /// The program has had something to send during the return.
    was_hurried: bool,
    has_seen_marker: bool,
    pub fault: Option<Fault>,
}

impl Socket {
    pub fn new(end: &mut End, is_rdma: bool) -> Socket {
        end.flow.allow_return(true);
        Socket {
            tcp: Tcp::default(),
            mode: Mode::Smc,
            now: Instant(0),
            is_rdma,
            is_local: false,
            is_shut: false,
            has_aborted: false,
            written_to_tcp: 0,
            urgent_on_tcp: None,
            next_on_tcp: 0,
            began_at: Instant(0),
            has_sent_unasked: false,
            was_hurried: false,
            has_seen_marker: false,
            fault: None,
        }
    }

    pub fn written(&self, end: &End) -> u64 {
        end.flow.outbound.written() + self.written_to_tcp
    }

    pub fn last_urgent(&self, end: &End) -> Option<Byte> {
        self.urgent_on_tcp.or(end.urgent_sent.last().copied())
    }

    /// Returns the program's offset in the peer's stream.
    pub fn read_so_far(&self, end: &End) -> u64 {
        match self.mode {
            Mode::Tcp => self.next_on_tcp,
            _ => end.next_unread(),
        }
    }

    /// Whether a read would return zero. As on TCP, a reset after the end doesn't change that.
    pub fn is_at_clean_end(&self, end: &End) -> bool {
        match self.mode {
            Mode::Tcp => self.tcp.has_fin && self.tcp.unread.is_empty(),
            _ => end.flow.peer_ended() && !end.flow.is_broken() && end.flow.inbound.unread() == 0,
        }
    }

    /// Whether the program would get an error.
    pub fn has_error(&self, end: &End) -> bool {
        match self.mode {
            Mode::Tcp => self.tcp.was_reset,
            _ => end.flow.is_broken(),
        }
    }

    /// Makes one of the program's calls.
    pub fn run_program(&mut self, end: &mut End, input: &mut Input) {
        let call = input.byte();
        input.trace(format_args!("{end:p} makes call {call}"));
        match call {
            _ if end.is_closed => {}
            0..=9 if !matches!(self.mode, Mode::Tcp) => end.spill(input.byte().into(), input),
            0..=119 => _ = self.read(end, input.byte().into(), input),
            120..=219 => self.write(end, 1 + input.below(100) as u32, false),
            220..=234 => self.write(end, 1 + input.below(20) as u32, true),
            235..=244 => self.shut_down(end),
            245..=252 => {
                while self.read(end, u32::MAX, input) {}
                self.close(end, false);
            }
            253..=255 => self.close(end, call == 255),
        }
    }

    /// Reads up to `len` bytes, and returns whether the reader has moved.
    pub fn read(&mut self, end: &mut End, len: u32, input: &mut Input) -> bool {
        if !matches!(self.mode, Mode::Tcp) {
            return end.read(len, input);
        }
        let len = self.tcp.unread.len().min(len as usize);
        for octet in self.tcp.unread.drain(..len) {
            assert_eq!(octet, Octet::Stream(self.next_on_tcp), "a wrong byte");
            self.next_on_tcp += 1;
        }
        len != 0
    }

    fn write(&mut self, end: &mut End, len: u32, is_urgent: bool) {
        match &mut self.mode {
            _ if self.is_shut => {}
            Mode::Smc | Mode::Broken => end.write(len, is_urgent),
            Mode::Returning(state) if !state.has_sent() => {
                state.hurry();
                self.was_hurried = true;
            }
            Mode::Returning(_) | Mode::Tcp => {
                let first = self.written(end);
                let bytes = first..first + u64::from(len);
                let urgent = is_urgent.then_some(bytes.end - 1);
                self.urgent_on_tcp = urgent.or(self.urgent_on_tcp);
                self.written_to_tcp += u64::from(len);
                self.send_bytes(bytes, urgent);
            }
        }
    }

    fn send_bytes(&mut self, bytes: std::ops::Range<Byte>, urgent: Option<Byte>) {
        let urgent = urgent.filter(|byte| bytes.contains(byte));
        self.tcp.send(urgent.map(Segment::Urgent));
        self.tcp.send(bytes.map(Octet::Stream).map(Segment::Data));
    }

    fn shut_down(&mut self, end: &mut End) {
        self.is_shut = true;
        match &mut self.mode {
            Mode::Tcp => return self.tcp.send_fin(),
            Mode::Returning(state) => {
                state.hurry();
                self.was_hurried = true;
            }
            Mode::Smc | Mode::Broken => {}
        }
        end.flow.hold_end(!self.tcp.has_sent_fin);
        end.flow.shut_down(false, true);
    }

    pub fn close(&mut self, end: &mut End, is_abortive: bool) {
        if std::mem::replace(&mut end.is_closed, true) {
            return;
        }
        let has_unread = match self.mode {
            Mode::Tcp => !self.tcp.unread.is_empty(),
            _ => end.flow.inbound.unread() != 0,
        };
        self.has_aborted = is_abortive || has_unread;
        match self.mode {
            Mode::Tcp if self.has_aborted => self.tcp.reset(),
            Mode::Tcp => self.tcp.close(),
            Mode::Smc if self.has_aborted && !end.flow.is_broken() => self.abandon(end),
            _ if self.has_aborted => self.fail(end),
            _ => self.shut_down(end),
        }
        self.is_shut = true;
        end.flow.close();
        if matches!(self.mode, Mode::Smc) {
            self.work_on_smc(end);
        }
    }

    /// Resets the stream by CDC. A FIN goes too, in case two resets cross.
    fn abandon(&mut self, end: &mut End) {
        end.flow.abort();
        self.mode = Mode::Broken;
        if end.flow.peer_closed() || self.is_local {
            self.tcp.reset();
        } else {
            if !self.tcp.has_sent_fin {
                self.tcp.send_marker(Marker::Abandon);
            }
            self.tcp.close();
        }
    }

    fn fail(&mut self, end: &mut End) {
        end.flow.abort();
        self.mode = Mode::Broken;
        self.tcp.reset();
    }

    /// Begins a return, if one is possible.
    fn begin(&mut self, end: &mut End) {
        let flow = &mut end.flow;
        if matches!(self.mode, Mode::Smc) && flow.allows_return() && !flow.is_broken() {
            flow.begin_return();
            self.began_at = self.now;
            let mut state = Return::new(self.now, self.tcp.has_sent_fin, !self.is_rdma);
            if self.is_local {
                state.omit_markers();
            }
            if self.is_shut && !self.tcp.has_sent_fin {
                state.hurry();
                self.was_hurried = true;
            }
            self.mode = Mode::Returning(state);
        }
    }

    /// Asks for a return, as a program or an administrator does.
    pub fn request(&mut self, end: &mut End) {
        self.begin(end);
        if let Mode::Returning(state) = &mut self.mode {
            state.want();
        }
    }

    /// Acts on the last message, which the module does before it lets go of the connection's lock.
    pub fn note_message(&mut self, end: &mut End) {
        if end.was_told_to_return {
            self.begin(end);
        }
    }

    /// Notes that no message can be sent any more. Returns whether those that have arrived count.
    pub fn lose_transport(&mut self, end: &mut End) -> bool {
        let outlives = end.flow.can_outlive_transport();
        if outlives {
            self.begin(end);
            end.flow.stop_sending();
        } else {
            end.flow.transport_lost();
        }
        outlives
    }

    /// Does what the connection's work item would, and returns whether anything has happened.
    pub fn work(&mut self, end: &mut End, input: &mut Input) -> bool {
        match self.mode {
            Mode::Smc => self.work_on_smc(end),
            Mode::Returning(_) => self.take_step(end, input),
            Mode::Tcp | Mode::Broken => false,
        }
    }

    fn work_on_smc(&mut self, end: &mut End) -> bool {
        // The program's close has gone to TCP.
        if !end.flow.allows_return() {
            return false;
        }
        if end.flow.is_broken() || (self.tcp.was_reset && end.flow.phase() != Phase::Closed) {
            self.fail(end);
            return true;
        }
        // Closing TCP on an unread part of a marker would reset the connection.
        let has_marker = matches!(self.tcp.view().start, Parsed::Whole(Marker::Resume(_)));
        if has_marker || (end.is_closed && !self.tcp.unread.is_empty()) {
            self.begin(end);
            return true;
        }
        let is_delivered = end.released == end.flow.outbound.written();
        if is_delivered && end.is_closed {
            self.tcp.close();
            end.flow.allow_return(false);
        } else if is_delivered && self.is_shut && !self.tcp.has_sent_fin {
            self.tcp.send_fin();
        } else {
            return false;
        }
        end.flow.hold_end(false);
        true
    }

    fn take_step(&mut self, end: &mut End, input: &mut Input) -> bool {
        let Mode::Returning(state) = &mut self.mode else {
            return false;
        };
        if state.has_sent() && self.is_shut && !self.tcp.has_sent_fin && !end.flow.is_broken() {
            self.tcp.send_fin();
            return true;
        }
        let (view, backlog) = (self.tcp.view(), end.released..end.flow.outbound.written());
        let received = end.flow.inbound.received();
        let step = state.next(&mut end.flow, &view, !backlog.is_empty(), self.now);
        input.trace(format_args!("{end:p} sees {view:?}, and takes {step:?}"));
        let has_grown = end.flow.inbound.received() != received;
        input.note_if(has_grown, "bytes whose header was lost");
        assert!(
            !has_grown || !self.is_rdma,
            "bytes that no message reported"
        );
        match step {
            Step::Send => {
                assert!(!state.has_sent(), "a second marker");
                state.sent();
                self.has_sent_unasked = !end.flow.peer_is_final() && !self.has_seen_marker;
                let could_wait = !self.was_hurried && self.now < self.began_at.after(1000);
                assert!(!self.has_sent_unasked || !could_wait, "an early marker");
                if !self.is_local {
                    self.tcp.send_marker(Marker::Resume(backlog.start));
                }
                let urgent = end.flow.outbound.unconfirmed_urgent();
                self.send_bytes(backlog, urgent.map(|end| end - 1));
            }
            Step::Discard(len) => self.discard(end, len as usize, input),
            Step::Fail(fault) => {
                self.fault = Some(fault);
                self.fail(end);
            }
            Step::Finish if end.flow.is_broken() => self.fail(end),
            Step::Finish => self.finish(end, input),
            Step::Probe => {
                input.note("a probe");
                return self.tcp.probe();
            }
            Step::Wait => return false,
        }
        true
    }

    fn discard(&mut self, end: &End, len: usize, input: &mut Input) {
        assert!((1..=self.tcp.unread.len()).contains(&len), "a bad count");
        self.has_seen_marker = true;
        for octet in self.tcp.unread.drain(..len) {
            if let Octet::Stream(byte) = octet {
                assert!(byte < end.flow.inbound.received(), "a new byte is dropped");
                input.note("bytes that come twice");
            }
        }
    }

    /// Puts the unread bytes before TCP's own.
    fn finish(&mut self, end: &mut End, input: &mut Input) {
        let unread = end.next_unread()..end.flow.inbound.received();
        input.note_if(!unread.is_empty(), "unread bytes that move to TCP");
        // Reading them compares them.
        while end.read(u32::MAX, input) {}
        end.flow.inbound.forget_unread();
        self.next_on_tcp = unread.start;
        for byte in unread.rev() {
            self.tcp.unread.push_front(Octet::Stream(byte));
        }
        self.mode = Mode::Tcp;
        if end.is_closed {
            self.tcp.close();
        } else if self.is_shut {
            self.tcp.send_fin();
        }
    }
}
