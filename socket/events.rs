// SPDX-License-Identifier: GPL-2.0

//! Gets a socket's events from the wake-ups that report them to a thread that may sleep.
//!
//! A wake-up can't take the control lock, so it only raises an event. The event is processed by the
//! socket's work item, or by a thread that is in `connect`, `accept` or `poll` anyway.

use super::{SmcSocket, State};
use crate::{
    core::ReturnStage,
    ib::Waiter,
    sys::{self, net::Waker, Atomic, WorkItem},
};
use kernel::sync::{
    atomic::{Acquire, Full, Relaxed, Release},
    Arc,
};

/// The part of a socket that wake-ups read and write, without the control lock.
pub struct PendingEvents {
    /// The number of events so far.
    raised: Atomic<u32>,
    /// The value of `raised` that the last complete `process_events` began with.
    processed: Atomic<u32>,
    /// The number of calls to `connect` that process the events themselves.
    drivers: Atomic<i32>,
    /// Whether the socket is a child that `TCP_DEFER_ACCEPT` holds back until its first bytes.
    pub deferred: Atomic<bool>,
    /// Whether the TCP connection under the SMC connection has been reset or has timed out.
    pub tcp_failed: Atomic<bool>,
    /// The program's `SO_RCVLOWAT` during the handshake, when it would keep CLC messages from
    /// waking the socket. It is zero at other times.
    pub low_water: Atomic<i32>,
}

impl PendingEvents {
    pub fn new() -> Self {
        Self {
            raised: Atomic::new(0),
            processed: Atomic::new(0),
            drivers: Atomic::new(0),
            deferred: Atomic::new(false),
            tcp_failed: Atomic::new(false),
            low_water: Atomic::new(0),
        }
    }

    /// Returns whether there is an event that `process_events` has yet to finish with.
    pub fn are_pending(&self) -> bool {
        self.raised.load(Acquire) != self.processed.load(Acquire)
    }

    /// Counts an event. The caller sees to it that the event is processed.
    pub fn raise(&self) {
        self.raised.fetch_add(1, Full);
    }
}

impl Waiter for SmcSocket {
    fn wake(self: Arc<Self>) {
        if self.raise_event() {
            self.sock.wake_all(0);
        }
    }
}

impl SmcSocket {
    /// Raises an event. Returns true if a thread in `connect` has to be woken to process it, and
    /// otherwise queues the work item.
    fn raise_event(self: &Arc<Self>) -> bool {
        self.pending_events.raise();
        let has_driver = self.pending_events.drivers.load(Relaxed) != 0;
        if !has_driver {
            self.queue();
        }
        has_driver
    }

    /// Runs `drive`, which processes the socket's events itself and so saves a switch to a worker.
    pub(super) fn drive_handshake<R>(self: &Arc<Self>, drive: impl FnOnce() -> R) -> R {
        self.pending_events.drivers.fetch_add(1, Full);
        let result = drive();
        self.pending_events.drivers.fetch_sub(1, Full);
        if self.pending_events.are_pending() {
            self.queue();
        }
        result
    }

    /// Handles a wake-up, under the wait queue's lock. Returns whether the program should wake too.
    pub(super) fn woken(self: &Arc<Self>, by: Waker) -> bool {
        if self.pending_events.deferred.load(Relaxed) {
            self.raise_event();
        }
        match (by, self.state()) {
            (Waker::Stream, _) | (_, State::Tcp) => true,
            (_, State::Handshake | State::Undecided) => self.raise_event(),
            (_, State::SendingOnTcp) => {
                self.raise_event();
                true
            }
            (_, State::Listener) => {
                let Some(listener) = self.listener.as_ref() else {
                    return false;
                };
                let (needs_work, concerns_program) = listener.classify_wake_up();
                if needs_work {
                    self.queue();
                }
                concerns_program
            }
            (_, State::Stream) if self.return_stage() != ReturnStage::NotBegun => {
                self.raise_event();
                true
            }
            (_, State::Stream) => {
                if !self.note_tcp_event() {
                    // TCP also wakes the socket when `SO_SNDBUF` has grown.
                    self.raise_event();
                }
                self.sock.has_error_queue()
            }
        }
    }

    /// Processes every pending event. Sleeps, but never waits for the peer.
    pub(super) fn process_events(self: &Arc<Self>) {
        sys::might_sleep();
        let mut control = self.control.lock();
        let raised = self.pending_events.raised.load(Acquire);
        if let Some(connection) = self.stream().filter(|_| !control.released) {
            self.check_tcp(&mut control, &connection);
            connection.resume();
            connection.advance_return();
            self.settle_return(&mut control);
        }
        let has_failed = self.advance_handshake(&mut control);
        let rejected = if self.state() == State::Handshake {
            None
        } else {
            self.update_child(&mut control, has_failed)
        };
        self.pending_events.processed.store(raised, Release);
        // Rejecting a child takes its control lock.
        drop(control);
        if let Some((listener, number)) = rejected {
            listener.reject(number);
        }
    }
}
