// SPDX-License-Identifier: GPL-2.0

//! Elastic rings: a receiver replaces its ring with a larger or a smaller one while the stream runs.
//!
//! 1. The receiver offers a ring, in each of its messages.
//! 2. The sender stops, waits until no byte is in doubt, and answers in each of its own. Having
//!    accepted, it never writes to the old ring again, not even after a failover.
//! 3. The receiver takes the answer's producer cursor as the old ring's end, and drops the offer.
//! 4. The sender sees that, and goes on in the new ring.
//!
//! No byte is copied: the reader finishes the old ring first. Cursors count in laps of the largest
//! size, so those that are on their way keep their meaning.

use super::{
    message::{flag, Message},
    BadCursor, Flow,
};

/// So many reviews in a row must find a ring idle before it shrinks.
const IDLE_REVIEWS: u8 = 3;
const LAST_NUMBER: u8 = 0x7f;

/// What a ring may measure. Each is a power of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    pub least: u32,
    /// A full ring grows to this even if nobody reads, since a program may wait for that much.
    pub usual: u32,
    pub most: u32,
}

impl Sizes {
    /// Those of the wire.
    pub const STANDARD: Sizes = Sizes {
        least: 16 << 10,
        usual: 64 << 10,
        most: 512 << 10,
    };
}

/// A ring that is ready for the peer's writes: a whole RMB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub size: u32,
    /// The number of the link on which `rkey` holds.
    pub link: u8,
    pub rkey: u32,
}

/// What the peer has made of our offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    Refused,
}

/// A message's `resize` word.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Note {
    /// With its number, from 1 to `LAST_NUMBER`.
    offer: Option<(u8, Offer)>,
    answer: Option<(u8, Answer)>,
}

impl Note {
    fn parse(word: u64, sizes: &Sizes) -> Result<Self, BadCursor> {
        let [number, bits, link, answer, key @ ..] = word.to_be_bytes();
        let size = 1u32.checked_shl(bits.into());
        let size = size.filter(|size| (sizes.least..=sizes.most).contains(size));
        let rkey = u32::from_be_bytes(key);
        let offer = match (number, size) {
            (0, _) => None,
            (..=LAST_NUMBER, Some(size)) => Some((number, Offer { size, link, rkey })),
            _ => return Err(BadCursor),
        };
        let answer = match answer & LAST_NUMBER {
            0 => None,
            number if number == answer => Some((number, Answer::Refused)),
            number => Some((number, Answer::Accepted)),
        };
        Ok(Self { offer, answer })
    }

    fn encode(&self) -> u64 {
        let offer = self
            .offer
            .map_or(0, |(number, Offer { size, link, rkey })| {
                let [a, b, c, d] = rkey.to_be_bytes();
                u64::from_be_bytes([number, size.trailing_zeros() as u8, link, 0, a, b, c, d])
            });
        let answer = match self.answer {
            None => 0,
            Some((number, Answer::Refused)) => number,
            Some((number, Answer::Accepted)) => number | !LAST_NUMBER,
        };
        offer | (u64::from(answer) << 32)
    }
}

#[derive(Debug, Default)]
pub(super) struct Resizer {
    /// Set if both ends know the extension.
    sizes: Option<Sizes>,
    /// What our messages say, and that encoded.
    note: Note,
    pub(super) word: u64,
    /// The peer's offer, until we answer it.
    heard: Option<(u8, Offer)>,
    /// The answer to ours, until the owner of the rings has taken it.
    outcome: Option<Answer>,
    /// Some offer or answer is under way.
    is_busy: bool,
    last_number: u8,
    /// A change has failed, and the next waits for a review.
    rests: bool,
    received_at_review: u64,
    idle_reviews: u8,
}

impl Resizer {
    fn refresh(&mut self) {
        self.word = self.note.encode();
        self.is_busy = self.word != 0 || self.heard.is_some();
    }

    /// What `message` says of rings, if there is anything to do about it.
    #[inline]
    pub(super) fn check(&self, message: &Message) -> Result<Option<Note>, BadCursor> {
        match &self.sizes {
            Some(sizes)
                if self.is_busy || message.resize != 0 || message.has(flag::WRITE_BLOCKED) =>
            {
                Note::parse(message.resize, sizes).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Our offer, and what `note` answers to it.
    fn answered(&self, note: &Note) -> Option<(Offer, Answer)> {
        let ((ours, offer), (theirs, answer)) = self.note.offer.zip(note.answer)?;
        (ours == theirs).then_some((offer, answer))
    }
}

impl Flow {
    /// Both ends know the extension. Our own ring changes only if it `adapts`.
    pub fn allow_resizing(&mut self, sizes: Sizes, adapts: bool) {
        self.resizer.sizes = Some(sizes);
        self.inbound.stretch(sizes.most, adapts.then_some(sizes));
        self.outbound.stretch(sizes.most);
    }

    /// The peer has not confirmed the extension after all.
    pub fn forbid_resizing(&mut self) {
        self.resizer = Resizer::default();
        self.inbound.stretch(0, None);
        self.outbound.stretch(0);
        self.outbound.is_paused = false;
    }

    /// A ring shrinks only while it is empty, or its bytes might not fit the new window.
    pub(super) fn check_note(&self, note: &Note, arrived: u32) -> Result<(), BadCursor> {
        match self.resizer.answered(note) {
            Some((offer, Answer::Accepted))
                if offer.size < self.inbound.size()
                    && (arrived != 0 || self.inbound.window() != self.inbound.size()) =>
            {
                Err(BadCursor)
            }
            _ => Ok(()),
        }
    }

    /// Follows the rest of a message, whose bytes are still the old ring's.
    #[cold]
    pub(super) fn hear_note(&mut self, note: &Note) {
        if let Some((offer, answer)) = self.resizer.answered(note) {
            match answer {
                Answer::Accepted => {
                    self.inbound.change_ring(offer.size);
                    self.resizer.idle_reviews = 0;
                }
                Answer::Refused => self.forgo_resizing(),
            }
            (self.resizer.note.offer, self.resizer.outcome) = (None, Some(answer));
            self.inbound.owe_update();
            self.inbound.is_stirred = true;
        }
        self.inbound.note_full();

        let resizer = &mut self.resizer;
        let offered = note.offer.map(|(number, _)| number);
        if offered.is_none() || offered != resizer.note.answer.map(|(number, _)| number) {
            (resizer.heard, resizer.note.answer) = (note.offer, None);
            self.outbound.is_paused = offered.is_some();
        }
        resizer.refresh();
    }

    /// Whether [`Flow::answer_offer`] or [`Flow::take_stir`] may have anything to do.
    #[inline]
    pub fn minds_rings(&self) -> bool {
        self.inbound.is_stirred | self.outbound.is_paused
    }

    /// Whether an answer has come since the last call, our ring has proved small, or the former
    /// one has been read to its end.
    pub fn take_stir(&mut self) -> bool {
        core::mem::take(&mut self.inbound.is_stirred)
    }

    /// Answers the peer's offer, if the time has come. `aim` makes later writes go to the new ring,
    /// and returns whether it could.
    pub fn answer_offer(&mut self, aim: impl FnOnce(&Offer) -> bool) {
        let is_ready = self.can_produce() && self.outbound.in_doubt == 0;
        let Some((number, offer)) = self.resizer.heard.take_if(|_| is_ready) else {
            return;
        };
        let outbound = &mut self.outbound;
        let fits = offer.size >= outbound.size() || outbound.is_consumed();
        let answer = if fits && aim(&offer) {
            outbound.change_ring(offer.size);
            Answer::Accepted
        } else {
            outbound.is_paused = false;
            Answer::Refused
        };
        self.resizer.note.answer = Some((number, answer));
        self.resizer.refresh();
        self.inbound.owe_update();
    }

    fn can_resize(&self) -> bool {
        self.can_produce() && !self.is_final()
    }

    /// The size that our ring should have, if an offer of it can be made now.
    pub fn wanted_ring(&self) -> Option<u32> {
        let (resizer, inbound) = (&self.resizer, &self.inbound);
        let is_changing =
            resizer.note.offer.is_some() || resizer.outcome.is_some() || inbound.reads_former();
        let sizes = inbound.sizes()?;
        if is_changing || resizer.rests || !self.can_resize() {
            None
        } else if inbound.is_cramped {
            Some(inbound.size().saturating_mul(2).max(sizes.usual))
        } else {
            (resizer.idle_reviews >= IDLE_REVIEWS && inbound.size() > sizes.least)
                .then_some(sizes.least)
        }
    }

    /// Makes the offer, unless such a ring is no longer wanted. It may be smaller than was asked for.
    pub fn offer_ring(&mut self, offer: Offer) -> bool {
        let size = self.inbound.size();
        let is_wanted = self.wanted_ring().is_some_and(|wanted| {
            offer.size == wanted || (size < offer.size && offer.size < wanted)
        });
        if is_wanted {
            let resizer = &mut self.resizer;
            resizer.last_number = (resizer.last_number % LAST_NUMBER).wrapping_add(1);
            resizer.note.offer = Some((resizer.last_number, offer));
            resizer.refresh();
            self.inbound.owe_update();
        }
        is_wanted
    }

    /// The wanted ring can't be had for now, so readers must make do with the present one.
    pub fn forgo_resizing(&mut self) {
        self.resizer.rests = true;
        self.inbound.promise_no_more();
    }

    /// If it was accepted, the offered ring takes the next bytes, and the old one is the former.
    pub fn take_answer(&mut self) -> Option<Answer> {
        self.resizer.outcome.take()
    }

    /// Whether [`Flow::review_ring`] should be called, about once a second.
    pub fn needs_review(&self) -> bool {
        let is_large = |sizes: &Sizes| self.inbound.size() > sizes.least;
        let sizes = self.inbound.sizes();
        sizes.is_some_and(|sizes| is_large(sizes) || self.resizer.rests) && self.can_resize()
    }

    /// Looks at what the ring has carried since the last call.
    pub fn review_ring(&mut self) {
        let (resizer, inbound) = (&mut self.resizer, &mut self.inbound);
        let before = core::mem::replace(&mut resizer.received_at_review, inbound.received());
        let least = inbound.sizes().map_or(0, |sizes| sizes.least);
        if inbound.received().wrapping_sub(before) < least.into() && inbound.unread() == 0 {
            resizer.idle_reviews = resizer.idle_reviews.saturating_add(1);
            inbound.start_afresh();
        } else {
            resizer.idle_reviews = 0;
        }
        resizer.rests = false;
    }
}
