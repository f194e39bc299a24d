// SPDX-License-Identifier: GPL-2.0

//! Elastic rings: a receiver replaces its ring with a larger or a smaller one while the stream
//! runs.
//!
//! 1. The receiver offers a ring, in each of its messages.
//! 2. The sender stops, waits until all its bytes are acknowledged, and answers in each of its
//!    own. Having accepted, it never writes to the old ring again, not even after a failover.
//! 3. The receiver takes the answer's producer cursor as the old ring's end, and drops the offer.
//! 4. The sender sees that, and goes on in the new ring.
//!
//! No byte is copied: the reader finishes the old ring first. Cursors wrap at the largest size, so
//! those that are in flight keep their meaning.

use super::{
    message::{flag, Message},
    BadCursor, Flow,
};

/// This many reviews in a row must find a ring idle before it shrinks.
const IDLE_REVIEWS: u8 = 3;
/// The highest number of an offer. In an answer, the bit above it means acceptance.
const LAST_NUMBER: u8 = 0x7f;

/// The bounds on an elastic ring's size in bytes. Each is a power of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    /// The size at which a ring starts, and to which an idle ring shrinks.
    pub least: u32,
    /// A full ring grows to this size even if nobody reads, since a program may wait for that much.
    pub usual: u32,
    /// The largest size.
    pub most: u32,
}

impl Sizes {
    /// The sizes that the extension uses on the wire.
    pub const STANDARD: Sizes = Sizes {
        least: 16 << 10,
        usual: 64 << 10,
        most: 512 << 10,
    };
    /// The sizes if both ends have agreed on large rings.
    pub const LARGE: Sizes = Sizes {
        most: 4 << 20,
        ..Self::STANDARD
    };
}

/// A ring that is ready for the peer's writes. It is a whole RMB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The ring's size in bytes.
    pub size: u32,
    /// The number of the link on which `rkey` is valid.
    pub link: u8,
    /// The RMB's rkey.
    pub rkey: u32,
}

/// The peer's answer to our offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The peer writes its next bytes to the offered ring.
    Accepted,
    /// The peer keeps to the present ring.
    Refused,
}

/// The decoded `resize` word of a message.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ResizeFields {
    /// The sender's offer, with its number from 1 to `LAST_NUMBER`.
    offer: Option<(u8, Offer)>,
    /// The sender's answer, with the number of the offer that it answers.
    answer: Option<(u8, Answer)>,
}

impl ResizeFields {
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

/// The state of the offers and answers in both directions.
#[derive(Debug, Default)]
pub(super) struct Resizer {
    /// The bounds on any ring, or `None` unless both ends have agreed on the extension.
    sizes: Option<Sizes>,
    /// The offer and the answer that our messages carry.
    fields: ResizeFields,
    /// The encoding of `fields`.
    pub(super) word: u64,
    /// The peer's offer, until we answer it.
    peer_offer: Option<(u8, Offer)>,
    /// The answer to our offer, until the owner of the rings has taken it.
    outcome: Option<Answer>,
    /// Some offer or answer is under way.
    is_busy: bool,
    /// The number of our last offer.
    last_number: u8,
    /// A change has failed, and the next waits for a review.
    is_backing_off: bool,
    /// The stream's length at the last review.
    received_at_review: u64,
    /// How many reviews in a row have found the ring idle.
    idle_reviews: u8,
}

impl Resizer {
    /// Recomputes `word` and `is_busy` after a change.
    fn refresh(&mut self) {
        self.word = self.fields.encode();
        self.is_busy = self.word != 0 || self.peer_offer.is_some();
    }

    /// Decodes the `resize` word of `message`. Returns `None` if it can't call for any action.
    #[inline]
    pub(super) fn check(&self, message: &Message) -> Result<Option<ResizeFields>, BadCursor> {
        match &self.sizes {
            Some(sizes)
                if self.is_busy || message.resize != 0 || message.has(flag::WRITE_BLOCKED) =>
            {
                ResizeFields::parse(message.resize, sizes).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Returns our offer and its answer, if `fields` answers it.
    fn answered(&self, fields: &ResizeFields) -> Option<(Offer, Answer)> {
        let ((ours, offer), (theirs, answer)) = self.fields.offer.zip(fields.answer)?;
        (ours == theirs).then_some((offer, answer))
    }
}

impl Flow {
    /// Records that both ends have agreed on the extension. Our own ring changes only if it
    /// `adapts`.
    pub fn allow_resizing(&mut self, sizes: Sizes, adapts: bool) {
        self.resizer.sizes = Some(sizes);
        self.inbound
            .set_wrap_size(sizes.most, adapts.then_some(sizes));
        self.outbound.set_wrap_size(sizes.most);
    }

    /// Undoes [`Flow::allow_resizing`], because the peer has not confirmed the extension.
    pub fn forbid_resizing(&mut self) {
        self.resizer = Resizer::default();
        self.inbound.set_wrap_size(0, None);
        self.outbound.set_wrap_size(0);
        self.outbound.is_paused = false;
    }

    /// Refuses an answer that would shrink a ring that isn't empty, since its bytes might not fit
    /// the new window.
    pub(super) fn check_resize(
        &self,
        fields: &ResizeFields,
        arrived: u32,
    ) -> Result<(), BadCursor> {
        match self.resizer.answered(fields) {
            Some((offer, Answer::Accepted))
                if offer.size < self.inbound.size()
                    && (arrived != 0 || self.inbound.window() != self.inbound.size()) =>
            {
                Err(BadCursor)
            }
            _ => Ok(()),
        }
    }

    /// Applies a message's `resize` word. The rest of the message is applied first, since its bytes
    /// are still in the old ring.
    #[cold]
    pub(super) fn on_resize(&mut self, fields: &ResizeFields) {
        if let Some((offer, answer)) = self.resizer.answered(fields) {
            match answer {
                Answer::Accepted => {
                    self.inbound.change_ring(offer.size);
                    self.resizer.idle_reviews = 0;
                }
                Answer::Refused => self.back_off_resizing(),
            }
            self.resizer.fields.offer = None;
            self.resizer.outcome = Some(answer);
            self.inbound.owe_update();
            self.inbound.has_ring_event = true;
        }
        self.inbound.check_full();

        let resizer = &mut self.resizer;
        let offered = fields.offer.map(|(number, _)| number);
        if offered.is_none() || offered != resizer.fields.answer.map(|(number, _)| number) {
            resizer.peer_offer = fields.offer;
            resizer.fields.answer = None;
            self.outbound.is_paused = offered.is_some();
        }
        resizer.refresh();
    }

    /// Whether [`Flow::answer_offer`] or [`Flow::take_ring_event`] may have anything to do.
    #[inline]
    pub fn has_resize_work(&self) -> bool {
        self.inbound.has_ring_event | self.outbound.is_paused
    }

    /// Returns whether, since the last call, an answer has arrived, our ring has proved too small,
    /// or the old ring has been read to its end.
    pub fn take_ring_event(&mut self) -> bool {
        core::mem::take(&mut self.inbound.has_ring_event)
    }

    /// Answers the peer's offer, once all our bytes are acknowledged. `redirect` makes later writes
    /// go to the new ring, and returns whether it could.
    pub fn answer_offer(&mut self, redirect: impl FnOnce(&Offer) -> bool) {
        let is_ready = self.can_produce() && self.outbound.unacked == 0;
        let Some((number, offer)) = self.resizer.peer_offer.take_if(|_| is_ready) else {
            return;
        };
        let outbound = &mut self.outbound;
        let fits = offer.size >= outbound.size() || outbound.is_consumed();
        let answer = if fits && redirect(&offer) {
            outbound.change_ring(offer.size);
            Answer::Accepted
        } else {
            outbound.is_paused = false;
            Answer::Refused
        };
        self.resizer.fields.answer = Some((number, answer));
        self.resizer.refresh();
        self.inbound.owe_update();
    }

    fn can_resize(&self) -> bool {
        self.can_produce() && !self.is_final()
    }

    /// Returns the size that our ring should change to, if an offer can be made now.
    pub fn wanted_ring(&self) -> Option<u32> {
        let (resizer, inbound) = (&self.resizer, &self.inbound);
        let is_changing =
            resizer.fields.offer.is_some() || resizer.outcome.is_some() || inbound.reads_old_ring();
        let sizes = inbound.sizes()?;
        if is_changing || resizer.is_backing_off || !self.can_resize() {
            None
        } else if inbound.size() > sizes.most && inbound.unread() == 0 {
            Some(sizes.most)
        } else if inbound.wants_growth && inbound.size() < sizes.most {
            Some(inbound.size().saturating_mul(2).max(sizes.usual))
        } else {
            (resizer.idle_reviews >= IDLE_REVIEWS && inbound.size() > sizes.least)
                .then_some(sizes.least)
        }
    }

    /// Makes the offer and returns true, unless such a ring is no longer wanted. A ring that grows
    /// may be smaller than [`Flow::wanted_ring`] asked for.
    pub fn offer_ring(&mut self, offer: Offer) -> bool {
        let size = self.inbound.size();
        let is_wanted = self.wanted_ring().is_some_and(|wanted| {
            offer.size == wanted || (size < offer.size && offer.size < wanted)
        });
        if is_wanted {
            let resizer = &mut self.resizer;
            resizer.last_number = (resizer.last_number % LAST_NUMBER).wrapping_add(1);
            resizer.fields.offer = Some((resizer.last_number, offer));
            resizer.refresh();
            self.inbound.owe_update();
        }
        is_wanted
    }

    /// Records that the wanted ring can't be had until the next review, so no reader may count on
    /// it.
    pub fn back_off_resizing(&mut self) {
        self.resizer.is_backing_off = true;
        self.inbound.expect_no_growth();
    }

    /// Takes the answer to our offer. If the peer accepted, the next bytes arrive in the offered
    /// ring, and the ring before it is now the old ring.
    pub fn take_answer(&mut self) -> Option<Answer> {
        self.resizer.outcome.take()
    }

    /// Whether [`Flow::review_ring`] should be called, about once a second.
    pub fn needs_review(&self) -> bool {
        let is_large = |sizes: &Sizes| self.inbound.size() > sizes.least;
        let sizes = self.inbound.sizes();
        sizes.is_some_and(|sizes| is_large(sizes) || self.resizer.is_backing_off)
            && self.can_resize()
    }

    /// Checks whether the ring has been idle since the last call, and ends any back-off.
    pub fn review_ring(&mut self) {
        let (resizer, inbound) = (&mut self.resizer, &mut self.inbound);
        let before = core::mem::replace(&mut resizer.received_at_review, inbound.received());
        let least = inbound.sizes().map_or(0, |sizes| sizes.least);
        if inbound.received().wrapping_sub(before) < least.into() && inbound.unread() == 0 {
            resizer.idle_reviews = resizer.idle_reviews.saturating_add(1);
            inbound.reset_growth();
        } else {
            resizer.idle_reviews = 0;
        }
        resizer.is_backing_off = false;
    }
}
