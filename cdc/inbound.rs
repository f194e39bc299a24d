// SPDX-License-Identifier: GPL-2.0

//! The ring that the peer writes and the program reads.

use super::{
    cursor::{Position, Span},
    message::{flag, Message},
    BadCursor, Sizes,
};

/// What `recv` with `MSG_OOB` would find.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UrgentByte {
    #[default]
    None,
    Announced,
    Waiting(u8),
}

/// What a message brought for the reader.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    pub span: Span,
    /// The program gets a SIGURG.
    pub signal: bool,
    /// Where in the ring the byte for `Inbound::keep_urgent` is.
    pub urgent_offset: Option<u32>,
}

/// The next thing for a reader to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// The reader stands at the urgent mark, which no single call reads across.
    pub at_mark: bool,
    /// One if the urgent byte is left out before `span`.
    pub skipped: u32,
    /// The one byte of `span`, if the ring may no longer have it.
    pub kept: Option<u8>,
    pub span: Span,
    /// `span` is in the ring that the present one has replaced.
    pub in_former: bool,
}

/// A replaced ring, while it has bytes to read.
#[derive(Clone, Copy, Debug)]
struct Former {
    size: u32,
    /// The stream's length when it was replaced.
    end: u64,
}

#[derive(Debug, Default)]
pub struct Inbound {
    size: u32,
    /// Where cursors wrap: at `size`, or later if either end's ring may be replaced.
    lap: u32,
    /// What the ring holds, or will once the peer has filled it.
    promised: u32,
    /// Set if the ring follows the stream.
    sizes: Option<Sizes>,
    former: Option<Former>,
    /// A larger ring would help.
    pub(super) is_cramped: bool,
    /// Something has happened that concerns the owner of the rings.
    pub(super) is_stirred: bool,
    produced: Position,
    consumed: Position,
    /// What the peer may overwrite: `consumed`, or one more if that is an urgent byte kept aside.
    released: Position,
    /// The `released` that the peer knows of.
    announced: Position,
    /// Where the urgent byte is in the stream, until the reader has passed it.
    mark: Option<u64>,
    urgent: UrgentByte,
    /// The byte at the mark.
    marked_byte: u8,
    /// The next byte to read, while `released` is past it.
    kept_byte: u8,
    peer_flags: u16,
    update_due: bool,
}

impl Inbound {
    pub fn new(size: u32) -> Self {
        Self {
            size,
            lap: size,
            promised: size,
            ..Self::default()
        }
    }

    pub(super) fn stretch(&mut self, lap: u32, sizes: Option<Sizes>) {
        (self.lap, self.sizes) = (lap.max(self.size), sizes);
        self.promised = sizes.map_or(self.size, |sizes| sizes.usual);
    }

    pub(super) fn sizes(&self) -> Option<&Sizes> {
        self.sizes.as_ref()
    }

    pub(super) fn promise_no_more(&mut self) {
        self.promised = self.promised.min(self.size);
    }

    /// The next bytes arrive in a ring of `size`.
    pub(super) fn change_ring(&mut self, size: u32) {
        let (size, end) = (
            core::mem::replace(&mut self.size, size),
            self.produced.total,
        );
        self.former = (self.released.total < end).then_some(Former { size, end });
        self.start_afresh();
    }

    /// Forgets that the ring was too small, and that it couldn't grow.
    pub(super) fn start_afresh(&mut self) {
        self.is_cramped = false;
        self.stretch(self.lap, self.sizes);
        // The next change waits for the reader.
        if self.former.is_some() {
            self.promise_no_more();
        }
    }

    /// Whether a replaced ring still has bytes to read.
    pub fn reads_former(&self) -> bool {
        self.former.is_some()
    }

    /// A full ring that is smaller than usual should grow, whatever the reader does.
    pub(super) fn note_full(&mut self) {
        if self.peer_flags & flag::WRITE_BLOCKED != 0 {
            self.cramp_below(|sizes| sizes.usual);
        }
    }

    #[inline]
    fn cramp_below(&mut self, limit: impl FnOnce(Sizes) -> u32) {
        if !self.is_cramped && self.sizes.is_some_and(|sizes| self.size < limit(sizes)) {
            (self.is_cramped, self.is_stirred) = (true, true);
        }
    }

    #[inline]
    fn leave_former(&mut self) {
        if self
            .former
            .take_if(|it| it.end <= self.released.total)
            .is_some()
        {
            self.is_stirred = true;
        }
    }

    /// How many new bytes `message` reports, if the peer had room for them.
    #[inline]
    pub(super) fn check(&self, message: &Message) -> Result<u32, BadCursor> {
        self.produced
            .distance_to(message.producer, self.lap, self.window())
    }

    /// The place of `len` bytes that start `ahead` of those that have arrived.
    #[inline]
    pub(super) fn coming(&self, ahead: u32, len: u32) -> Span {
        self.produced.advanced(ahead, self.lap).span(len, self.size)
    }

    /// Makes a message whose producer cursor is behind ours say nothing about this ring.
    pub(super) fn catch_up(&self, message: &mut Message) {
        let cursor = message.producer;
        let behind =
            Position { total: 0, cursor }.distance_to(self.produced.cursor, self.lap, self.size);
        if cursor.count < self.lap && behind.is_ok_and(|len| len != 0) {
            message.producer = self.produced.cursor;
            message.flags &= !flag::URGENT_PRESENT;
        }
    }

    pub fn owe_update(&mut self) {
        self.update_due = true;
    }

    /// The room that the peer believes it has.
    pub(super) fn window(&self) -> u32 {
        self.size
            .saturating_sub(self.produced.since(self.announced))
    }

    #[inline]
    pub(super) fn receive(
        &mut self,
        message: &Message,
        len: u32,
        inline: impl Fn() -> bool,
    ) -> Arrival {
        let start = self.produced;
        let mut arrival = Arrival {
            span: start.span(len, self.size),
            ..Arrival::default()
        };
        self.produced = start.advanced(len, self.lap);
        let raised = message.flags & !core::mem::replace(&mut self.peer_flags, message.flags);
        if message.has(flag::UPDATE_REQUESTED | flag::URGENT_PRESENT | flag::URGENT_PENDING) {
            self.obey(message, raised, &mut arrival, inline);
        }
        self.note_freed();
        arrival
    }

    /// The peer is in this kernel, and has handed over the bytes up to `produced`.
    #[inline(always)]
    pub(super) fn take_over(&mut self, produced: Position) {
        self.produced = produced;
    }

    /// Acts on a message's flags, of which `raised` are new.
    #[cold]
    fn obey(
        &mut self,
        message: &Message,
        raised: u16,
        arrival: &mut Arrival,
        inline: impl Fn() -> bool,
    ) {
        // In SMC-D a message can be read twice, so a request counts when it's new or brings data.
        self.update_due |= raised & flag::UPDATE_REQUESTED != 0
            || (arrival.span.len != 0 && message.has(flag::UPDATE_REQUESTED));

        if message.has(flag::URGENT_PRESENT) {
            let mark = self.produced.total.wrapping_sub(1);
            if self.unread() != 0 && self.mark != Some(mark) {
                arrival.signal = self.urgent != UrgentByte::Announced;
                arrival.urgent_offset =
                    Some(self.produced.rewound(1, self.lap).span(1, self.size).offset);
                self.forget_mark(inline());
                self.mark = Some(mark);
                self.release(&inline);
            }
        } else if raised & flag::URGENT_PENDING != 0 {
            arrival.signal = true;
            self.forget_mark(inline());
            self.urgent = UrgentByte::Announced;
        }
    }

    /// As in TCP, an older urgent byte becomes ordinary data unless the reader is right at it.
    fn forget_mark(&mut self, inline: bool) {
        if self.at_mark() && !inline {
            self.consumed = self.consumed.advanced(1, self.lap);
        }
        self.mark = None;
        self.release(|| inline);
    }

    #[inline]
    fn release(&mut self, inline: impl Fn() -> bool) {
        // A sender may wait until its urgent byte is consumed, and the program may never read on.
        let aside = self.at_mark() && !inline();
        let released = self.consumed.advanced(aside.into(), self.lap);
        if released.total > self.released.total {
            (self.released, self.kept_byte) = (released, self.marked_byte);
            self.update_due |= aside;
            self.leave_former();
        }
    }

    /// Takes a message's urgent mark, but not its bytes, as TCP does just before it resets.
    pub(super) fn refuse(
        &mut self,
        message: &Message,
        len: u32,
        inline: impl Fn() -> bool,
    ) -> Arrival {
        let (before, arrival) = (self.produced, self.receive(message, len, inline));
        self.produced = before;
        arrival
    }

    pub fn keep_urgent(&mut self, byte: u8) {
        (self.urgent, self.marked_byte) = (UrgentByte::Waiting(byte), byte);
        if self.at_mark() {
            self.kept_byte = byte;
        }
    }

    #[inline]
    fn has_kept_byte(&self) -> bool {
        self.released.total > self.consumed.total
    }

    pub fn urgent(&self) -> UrgentByte {
        self.urgent
    }

    /// The program has read the urgent byte out of band. The mark stays.
    pub fn take_urgent(&mut self) {
        self.urgent = UrgentByte::None;
    }

    #[inline]
    pub fn at_mark(&self) -> bool {
        self.mark == Some(self.consumed.total)
    }

    #[inline]
    pub fn unread(&self) -> u32 {
        self.produced.since(self.consumed)
    }

    /// What `FIONREAD` reports.
    pub fn unread_before_mark(&self, inline: bool) -> u32 {
        match self.mark {
            Some(mark) if !inline => self
                .unread()
                .min(mark.wrapping_sub(self.consumed.total) as u32),
            _ => self.unread(),
        }
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The peer's last producer cursor and flags, and our consumer cursor.
    pub(super) fn positions(&self) -> (Position, u16, Position) {
        (self.produced, self.peer_flags, self.released)
    }

    pub fn received(&self) -> u64 {
        self.produced.total
    }

    #[inline(always)]
    pub fn consumed(&self) -> u64 {
        self.consumed.total
    }

    /// `is_readable`, for a stream that has had no urgent data.
    #[inline(always)]
    pub fn reaches(&self, low_water: u32) -> bool {
        self.unread() >= low_water || self.unread() >= self.reachable(low_water)
    }

    /// The largest low-water mark that the peer is sure to reach.
    #[inline]
    pub fn reachable(&self, low_water: u32) -> u32 {
        low_water.min(self.promised.saturating_sub(self.promised / 4))
    }

    #[inline]
    pub fn is_readable(&self, low_water: u32, inline: impl Fn() -> bool) -> bool {
        let hidden = u32::from(self.at_mark() && !inline());
        self.unread().saturating_sub(hidden) >= self.reachable(low_water)
    }

    /// Up to `len` of the next bytes, unless there is an urgent mark or a former ring to mind.
    #[inline]
    pub fn unmarked(&self, len: u32) -> Option<Span> {
        (self.mark.is_none() && !self.has_kept_byte() && self.former.is_none())
            .then(|| self.consumed.span(len.min(self.unread()), self.size))
    }

    /// Plans to read up to `len` bytes, starting `ahead` bytes into what is unread.
    #[inline]
    pub fn reading(&self, ahead: u32, len: u32, inline: impl Fn() -> bool) -> Reading {
        let to_mark = self
            .mark
            .and_then(|mark| mark.checked_sub(self.consumed.total.wrapping_add(ahead.into())));
        let at_mark = to_mark == Some(0);
        let skipped = u32::from(at_mark && self.unread() > ahead && !inline());
        let ahead = ahead.saturating_add(skipped);
        let mut len = len.min(self.unread().saturating_sub(ahead)).min(self.size);
        let kept = (ahead == 0 && len != 0 && self.has_kept_byte()).then_some(self.kept_byte);
        if kept.is_some() {
            len = 1;
        }
        if let Some(to_mark @ 1..) = to_mark {
            len = len.min(to_mark as u32);
        }
        let start = self.consumed.advanced(ahead.min(self.size), self.lap);
        let former = self.former.filter(|former| start.total < former.end);
        let span = match former {
            Some(Former { size, end }) => {
                start.span(len.min(end.wrapping_sub(start.total) as u32), size)
            }
            None => start.span(len, self.size),
        };
        Reading {
            at_mark,
            skipped,
            kept,
            span,
            in_former: former.is_some(),
        }
    }

    /// Consumes what `unmarked` gave, or the start of it.
    #[inline(always)]
    pub fn consume_unmarked(&mut self, len: u32) {
        self.consumed = self.consumed.advanced(len, self.lap);
        self.released = self.consumed;
        self.note_freed();
    }

    /// `len` is at most the ring's size.
    #[inline]
    pub fn consume(&mut self, len: u32, inline: impl Fn() -> bool) {
        self.consumed = self.consumed.advanced(len.min(self.unread()), self.lap);
        match self.mark {
            None if self.has_kept_byte() => {}
            None => self.released = self.consumed,
            Some(mark) => {
                if mark < self.consumed.total {
                    (self.mark, self.urgent, self.update_due) = (None, UrgentByte::None, true);
                }
                self.release(inline);
            }
        }
        self.leave_former();
        self.note_freed();
    }

    #[inline]
    fn note_freed(&mut self) {
        let freed = self.released.since(self.announced);
        if freed >= self.size / 4 {
            let blocked = self.window() == 0 || self.peer_flags & flag::WRITE_BLOCKED != 0;
            self.update_due |= blocked || freed >= self.size / 2;
            // Both ends now wait for each other, and only because of the ring.
            if blocked && self.unread() == 0 {
                self.cramp_below(|sizes| sizes.most);
            }
        }
    }

    /// Whether the peer should hear how far we have read, even with nothing else to say.
    #[inline]
    pub fn owes_update(&self) -> bool {
        self.update_due
    }

    #[inline]
    pub(super) fn flags(&self) -> u16 {
        if self.peer_flags & flag::URGENT_PRESENT != 0 {
            flag::URGENT_SEEN
        } else {
            0
        }
    }

    #[inline]
    pub(super) fn announce(&mut self) -> Position {
        (self.announced, self.update_due) = (self.released, false);
        self.announced
    }
}
