// SPDX-License-Identifier: GPL-2.0

//! Two ends in one kernel. They share a lock, and each applies its messages to the other.

use super::{
    end::{End, Held},
    inbox::Inbox,
    Connection, Effects, Mode, State,
};
use crate::{
    budget,
    cdc::Flow,
    clc::{Options, Reason},
    core::transport::{Inlet, Transport},
    sys::{
        self,
        errno::ECONNRESET,
        net::{poll, Outgoing, Sock},
    },
    wire::Instant,
};
use kernel::{
    prelude::*,
    sync::{rcu, Arc},
};

const SPENT_MS: u32 = 250;

impl State {
    fn local(window: u32, token: u64) -> Self {
        Self {
            flow: Flow::new(window),
            transport: Some(Transport {
                outlet: None,
                inlet: Inlet::Local { token },
            }),
            ..Self::default()
        }
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self.inbox, Inbox::Local { .. })
    }
}

impl Connection {
    /// An end that takes `window` bytes ahead of its reader, for another to join.
    pub(in crate::core) fn new_local(sock: &Sock, window: u32, token: u64) -> Result<Arc<Self>> {
        Self::with_end(
            sock,
            Mode::Ism,
            true,
            End::new(State::local(window, token))?,
        )
    }

    /// Makes the other end. Only one caller may.
    pub(in crate::core) fn join(
        self: &Arc<Self>,
        sock: &Sock,
        window: u32,
    ) -> Result<Arc<Self>, Reason> {
        let end = self.state.opposite();
        let joiner = Self::with_end(sock, Mode::Ism, true, end).map_err(|_| Reason::MEMORY)?;
        let mut held = self.state.lock();
        let (state, other) = held.both();
        let Some(Inlet::Local { token }) = state.transport.as_ref().map(|it| &it.inlet) else {
            return Err(Reason::NO_ACTIVE_LINK);
        };
        *other = State::local(window, token ^ 1);
        (state.peer, other.peer) = (Some(joiner.clone()), Some(self.clone()));
        Ok(joiner)
    }

    /// Notes the extensions for an end that another thread will open.
    pub(in crate::core) fn agree_on(&self, options: Options) {
        self.state.lock().options = options;
    }

    /// Resets an end that was made for a child that no listener has taken in. Sleeps.
    pub(in crate::core) fn turn_away(self: &Arc<Self>) {
        self.sock.abort(ECONNRESET);
        self.discard(false);
    }

    /// The other end's window, once there is one.
    pub(in crate::core) fn local_peer_window(&self) -> Option<u32> {
        let mut held = self.state.lock();
        Some(held.both().1.flow.inbound.size()).filter(|&size| size != 0)
    }

    /// Passes messages back and forth until neither end has one, and releases the lock.
    #[inline(never)]
    pub(super) fn deliver(&self, mut held: Held<'_>, effects: &mut Effects) {
        let (state, other) = held.both();
        let (mut mail, mut theirs) = (state.mail.take(), Effects::default());
        let Some(peer) = state.peer.clone() else {
            return;
        };
        while let Some(message) = mail {
            peer.apply(other, &mut theirs, &message);
            peer.settle(other, &mut theirs);
            if let Some(answer) = other.mail.take() {
                self.apply(state, effects, &answer);
                self.settle(state, effects);
            }
            mail = state.mail.take();
        }
        // An end that has said its last needs no more news, and its sock can go.
        if state.flow.is_final() {
            other.peer = None;
        }
        if other.flow.is_final() {
            state.peer = None;
        }
        drop(held);
        peer.carry_out(theirs);
    }

    /// Whether the program would find enough to read, and doesn't wait for more.
    fn has_enough(&self, state: &State) -> bool {
        let (inbound, inline) = (&state.flow.inbound, || self.sock.urgent_is_inline());
        !state.reader_sleeps && inbound.is_readable(self.sock.low_water(), inline)
    }

    /// Whether a writer has to wait for its reader. The window has no memory behind it, so at the
    /// cap it can't be the limit.
    #[inline]
    pub(super) fn is_held_up(state: &mut State, other: &mut State) -> bool {
        let most = budget::queue_bytes(u32::MAX);
        let is_full = other.inbox.chunks().is_some_and(|it| it.len() >= most);
        if is_full && state.peer.as_ref().is_some_and(|it| it.has_enough(other)) {
            (state.held_up, other.holds_up_peer) = (true, true);
            return true;
        }
        false
    }

    /// Any message lets the writer go on.
    #[cold]
    pub(super) fn relieve_peer(&self, state: &mut State) {
        if !self.has_enough(state) {
            state.holds_up_peer = false;
            state.flow.inbound.owe_update();
        }
    }

    /// Lets go of what has been read. For a while, a bulk stream's chunks stay for its writer.
    #[inline]
    pub(super) fn recycle(self: &Arc<Self>, state: &mut State) {
        let may_keep = state.transport.is_some() && budget::queue_bytes(u32::MAX) == u32::MAX;
        state.inbox.keep_unread(&state.flow.inbound, may_keep);
        if state.spent_until.is_none() && state.inbox.chunks().is_some_and(|it| it.has_spent()) {
            state.spent_until = Some(sys::now().after(SPENT_MS));
            self.set_deadline(state);
        }
    }

    pub(super) fn drop_spent(state: &mut State, now: Instant) {
        if state.spent_until.take_if(|until| *until <= now).is_some() {
            drop(state.inbox.chunks().map(|chunks| chunks.take_spent()));
        }
    }

    /// Gives a local peer all of a short message, with no CDC message, if nothing stands in the way.
    #[inline(always)]
    pub(super) fn hand_over(&self, message: &mut Outgoing<'_>, len: u32) -> bool {
        let mut held = self.state.lock();
        let (state, other) = held.both();
        let (Some(peer), Some(chunks)) = (&state.peer, other.inbox.chunks()) else {
            return false;
        };
        let copied = state.flow.can_hand_over(&other.flow, len)
            && self.sending.is_free()
            && chunks.append(len, |pages, offset| {
                message.try_copy_to(pages, [(offset, len), (0, 0)])
            });
        if !copied {
            return false;
        }
        state.flow.hand_over(&mut other.flow, len);
        state.trickle.answered();
        other.trickle.dripped();
        let is_news = core::mem::take(&mut other.reader_sleeps)
            || other.flow.inbound.reaches(peer.sock.low_water());
        let rcu = rcu::read_lock();
        let waiters = is_news.then(|| peer.sock.waiters(&rcu)).flatten();
        drop(held);
        if let Some(waiters) = waiters {
            waiters.wake(poll::IN);
        }
        true
    }
}
