// SPDX-License-Identifier: GPL-2.0

//! The list of a listener's SMC children, from when they leave TCP's queue until `accept`.

use super::Listener;
use crate::{
    socket::{Control, SmcSocket, State},
    sys::{
        self,
        net::{poll, CloseMode, FirstChild, OwnedSock, Sock, TcpState},
        WorkItem,
    },
    wire::Instant,
};
use kernel::{
    rbtree::{RBTree, RBTreeNode, RBTreeNodeReservation},
    sync::{
        atomic::{Full, Relaxed},
        Arc,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Negotiating,
    Ready,
    Failed,
}

/// The part of a listener's child that exists only until it is accepted.
pub struct Child {
    pub(super) owned: OwnedSock,
    listener: Arc<Listener>,
    /// The child's key in that listener's list.
    number: u64,
    stage: Stage,
    /// With `TCP_DEFER_ACCEPT`, the time until which the child waits for its first bytes.
    defer_until: Option<Instant>,
}

impl Child {
    pub(super) fn new(owned: OwnedSock, listener: &Arc<Listener>, number: u64) -> Self {
        Self {
            owned,
            listener: listener.clone(),
            number,
            stage: Stage::Negotiating,
            defer_until: listener.defer_deadline(),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.stage == Stage::Ready
    }

    /// Returns the sock whose cgroup is charged for the child's memory.
    pub fn charged_sock(&self) -> &Sock {
        &self.listener.sock
    }
}

pub(super) struct Entry {
    socket: Arc<SmcSocket>,
    /// The child is next in order once the listener has accepted this many plain children.
    turn: u64,
}

/// The memory for one child's entry in the list.
pub(super) type Slot = RBTreeNodeReservation<u64, Entry>;

/// A listener's children by their numbers, which are in the order of their arrival.
pub(super) struct Children {
    negotiating: RBTree<u64, Entry>,
    ready: RBTree<u64, Entry>,
    last_number: u64,
    /// Whether children may be added, which ends when the listener stops.
    is_open: bool,
}

impl Children {
    pub(super) fn new() -> Self {
        Self {
            negotiating: RBTree::new(),
            ready: RBTree::new(),
            last_number: 0,
            is_open: false,
        }
    }

    pub(super) fn open(&mut self) {
        self.is_open = true;
    }
}

fn first(tree: &RBTree<u64, Entry>) -> Option<(u64, &Entry)> {
    tree.iter().next().map(|(number, entry)| (*number, entry))
}

impl Listener {
    /// Adds a child that is already counted as negotiating, and returns its number. If the list is
    /// closed, it takes the child off that count instead.
    pub(super) fn insert(
        &self,
        slot: Slot,
        socket: &Arc<SmcSocket>,
        plain_before: u32,
    ) -> Option<u64> {
        let mut children = self.children.lock();
        if !children.is_open {
            self.negotiating.try_decrement();
            return None;
        }
        let number = children.last_number.wrapping_add(1);
        let entry = Entry {
            socket: socket.clone(),
            turn: self
                .plain_accepted
                .load(Relaxed)
                .wrapping_add(plain_before.into()),
        };
        children.last_number = number;
        children.negotiating.insert(slot.into_node(number, entry));
        Some(number)
    }

    fn mark_ready(&self, number: u64) {
        let mut children = self.children.lock();
        if let Some(node) = children.negotiating.remove_node(&number) {
            children.ready.insert(node);
            self.ready.increment();
            self.negotiating.try_decrement();
            drop(children);
            self.update_backlog();
            self.sock.wake_always(poll::IN);
        }
    }

    /// Removes the first ready child, unless a plain one that came before it still waits. Also
    /// returns the memory of its entry.
    pub(super) fn take_ready(&self) -> Option<(Arc<SmcSocket>, Slot)> {
        let mut children = self.children.lock();
        let cursor = children.ready.cursor_front_mut()?;
        let is_early = self.plain_accepted.load(Relaxed) < cursor.current().1.turn;
        if is_early && self.sock.first_child() == FirstChild::Plain {
            return None;
        }
        let socket = cursor.current().1.socket.clone();
        let slot = cursor.remove_current().1.into_reservation();
        self.ready.try_decrement();
        drop(children);
        self.update_backlog();
        Some((socket, slot))
    }

    /// Closes the list, and removes its oldest ready child, or else its oldest negotiating one.
    pub(super) fn close_and_take(&self) -> Option<(Arc<SmcSocket>, RBTreeNode<u64, Entry>)> {
        let children = &mut *self.children.lock();
        children.is_open = false;
        let (tree, count) = if children.ready.is_empty() {
            (&mut children.negotiating, &self.negotiating)
        } else {
            (&mut children.ready, &self.ready)
        };
        let (number, socket) = first(tree).map(|(number, entry)| (number, entry.socket.clone()))?;
        count.try_decrement();
        Some((socket, tree.remove_node(&number)?))
    }

    /// Removes and resets a child whose handshake has failed. Sleeps.
    pub fn reject(&self, number: u64) {
        sys::might_sleep();
        let entry = self.children.lock().negotiating.remove(&number);
        if let Some(entry) = entry {
            self.negotiating.try_decrement();
            entry.socket.reset_unaccepted();
        }
    }

    /// Returns the first negotiating child after number `after` that has pending events, unless a
    /// ready child came before it.
    pub(super) fn next_due(&self, after: u64) -> Option<(u64, Arc<SmcSocket>)> {
        let children = self.children.lock();
        let first_ready = first(&children.ready).map_or(u64::MAX, |(number, _)| number);
        let mut cursor = children
            .negotiating
            .cursor_lower_bound(&after.checked_add(1)?)?;
        loop {
            let (&number, entry) = cursor.current();
            if number > first_ready {
                return None;
            }
            if entry.socket.pending_events.are_pending() {
                return Some((number, entry.socket.clone()));
            }
            cursor = children
                .negotiating
                .cursor_lower_bound(&number.checked_add(1)?)?;
        }
    }

    /// Takes over a child of a listener that has stopped. Returns whether it could.
    pub(super) fn inherit(self: &Arc<Self>, socket: &Arc<SmcSocket>, slot: Slot) -> bool {
        let mut control = socket.control.lock();
        let Some(child) = control
            .child
            .as_mut()
            .filter(|it| it.stage != Stage::Failed)
        else {
            return false;
        };
        self.negotiating.increment();
        let Some(number) = self.insert(slot, socket, self.tcp_queue_length()) else {
            return false;
        };
        self.note_smc();
        child.listener = self.clone();
        child.number = number;
        if child.stage == Stage::Ready {
            self.mark_ready(number);
        }
        true
    }

    /// Returns until when `TCP_DEFER_ACCEPT` holds back a child that arrives now. TCP stores the
    /// option as a count of retransmissions, whose intervals double from a second to two minutes.
    fn defer_deadline(&self) -> Option<Instant> {
        let seconds = (0..self.sock.defer_accept())
            .map(|nth| (1u32 << nth.min(7)).min(120))
            .fold(0, u32::saturating_add);
        (seconds != 0).then(|| sys::now().after(seconds.saturating_mul(1000)))
    }
}

impl SmcSocket {
    /// Resets a child that the program will never get. Sleeps.
    pub(super) fn reset_unaccepted(self: &Arc<Self>) {
        if let (Some(child), stream) = self.tear_down() {
            let mode = stream.and_then(|connection| connection.reset());
            child.owned.close(mode.unwrap_or(CloseMode::Reset));
        }
        self.cancel_timer();
    }

    /// Makes a child ready once its handshake allows that, unless `TCP_DEFER_ACCEPT` holds it back.
    /// If the handshake has `failed`, returns the listener that must reject the child, and the
    /// child's number there.
    pub(in crate::socket) fn update_child(
        self: &Arc<Self>,
        control: &mut Control,
        failed: bool,
    ) -> Option<(Arc<Listener>, u64)> {
        let child = control
            .child
            .as_mut()
            .filter(|it| it.stage == Stage::Negotiating)?;
        if failed {
            child.stage = Stage::Failed;
            return Some((child.listener.clone(), child.number));
        }
        if self.defer_accept(child) {
            return None;
        }
        if self.pending_events.deferred.xchg(false, Full) && self.state() == State::Tcp {
            self.cancel_timer();
        }
        if self.state() == State::Tcp {
            self.sock.unwatch();
        }
        child.stage = Stage::Ready;
        child.listener.mark_ready(child.number);
        None
    }

    /// Returns whether the child has to wait for its first bytes. If so, those bytes or its
    /// deadline will run the work item again.
    fn defer_accept(self: &Arc<Self>, child: &Child) -> bool {
        // For a client that has sent nothing, TCP has done the deferring already.
        if self.state() == State::Undecided {
            return false;
        }
        let Some(until) = child.defer_until.filter(|&until| sys::now() < until) else {
            return false;
        };
        // The flag is set before the check, so that bytes which arrive after it raise an event.
        self.pending_events.deferred.xchg(true, Full);
        let has_input = match self
            .stream()
            .and_then(|connection| connection.is_readable())
        {
            Some(is_readable) => is_readable,
            None => {
                self.sock.has_tcp_data()
                    || !self.sock.is(TcpState::Established)
                    || self.sock.has_other_user()
            }
        };
        if !has_input {
            self.queue_at(until);
        }
        !has_input
    }
}
