// SPDX-License-Identifier: GPL-2.0

//! Driving a socket's handshake, and watching its TCP connection afterwards.

use super::{listener::Child, Carrier, Control, SmcSocket};
use crate::{
    clc::Reason,
    core::{Connection, Handshake, Outcome, Progress, Waiter},
    sys::{
        self,
        errno::{ECONNRESET, EPROTO},
        net::{poll, Protocol, TcpState, Waker},
        Worker,
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed, Release},
        Arc,
    },
};

/// How long a peer's end of stream may lag behind its FIN. It is counted twice, the second time
/// with no byte arriving.
const FIN_LAG_MS: u32 = 5000;

/// What wake-ups, which can't take the control lock, tell the socket and need to know of it.
pub struct Cues {
    raised: Atomic<u32>,
    /// The `raised` that the socket has attended to.
    attended: Atomic<u32>,
    /// The calls to `connect` that drive the handshake themselves.
    drivers: Atomic<i32>,
    /// A child waits for its first bytes.
    pub deferred: Atomic<bool>,
    tcp_failed: Atomic<bool>,
    /// The program's `SO_RCVLOWAT` while it would keep CLC messages from waking us; otherwise zero.
    low_water: Atomic<i32>,
}

impl Cues {
    pub fn new() -> Self {
        Self {
            raised: Atomic::new(0),
            attended: Atomic::new(0),
            drivers: Atomic::new(0),
            deferred: Atomic::new(false),
            tcp_failed: Atomic::new(false),
            low_water: Atomic::new(0),
        }
    }

    /// Whether something has happened that `attend` has yet to finish with.
    pub fn are_pending(&self) -> bool {
        self.raised.load(Acquire) != self.attended.load(Acquire)
    }

    pub fn raise(&self) {
        self.raised.fetch_add(1, Full);
    }
}

impl Waiter for SmcSocket {
    fn wake(self: Arc<Self>) {
        if self.cue() {
            self.sock.wake_all(0);
        }
    }
}

impl SmcSocket {
    /// Has the socket attended to. Returns whether that's up to a caller asleep on the socket.
    fn cue(self: &Arc<Self>) -> bool {
        self.cues.raise();
        let driven = self.cues.drivers.load(Relaxed) != 0;
        if !driven {
            self.run_soon();
        }
        driven
    }

    /// Runs `drive`, which attends to the socket itself and so spares it a trip through a worker.
    pub(super) fn driving<R>(self: &Arc<Self>, drive: impl FnOnce() -> R) -> R {
        self.cues.drivers.fetch_add(1, Full);
        let result = drive();
        self.cues.drivers.fetch_sub(1, Full);
        if self.cues.are_pending() {
            self.run_soon();
        }
        result
    }

    pub(super) fn woken(self: &Arc<Self>, by: Waker) -> bool {
        if self.cues.deferred.load(Relaxed) {
            self.cue();
        }
        match (by, self.carrier()) {
            (Waker::Stream, _) | (_, Carrier::Tcp) => true,
            (_, Carrier::Handshake) => self.cue(),
            (_, Carrier::Listener) => {
                self.run_soon();
                !self.sock.is(TcpState::Listening)
            }
            (_, Carrier::Stream) => {
                if !self.notice_tcp() {
                    // TCP also wakes when `SO_SNDBUF` has grown.
                    self.cue();
                }
                self.sock.has_error_queue()
            }
        }
    }

    /// Looks for what the TCP connection under a stream shouldn't do. Takes no lock.
    /// Returns whether there was anything to see.
    fn notice_tcp(self: &Arc<Self>) -> bool {
        let failed = self.sock.has_failed();
        if failed {
            self.cues.tcp_failed.store(true, Relaxed);
        }
        if failed || self.sock.has_tcp_data() {
            self.cues.raise();
            self.run_soon();
        } else if self.tcp_has_ended() {
            self.run_at(sys::now().after(FIN_LAG_MS));
        } else {
            return self.sock.is(TcpState::FinWait1) || self.sock.is(TcpState::FinWait2);
        }
        true
    }

    fn tcp_has_ended(&self) -> bool {
        ![
            TcpState::Established,
            TcpState::FinWait1,
            TcpState::FinWait2,
        ]
        .into_iter()
        .any(|state| self.sock.is(state))
    }

    pub(super) fn begin_handshake(&self, control: &mut Control, handshake: KBox<Handshake>) {
        control.handshake = Some(handshake);
        (control.shut_read, control.shut_write, control.orphaned_fin) = (false, false, None);
        self.cues.tcp_failed.store(false, Relaxed);
        self.set_carrier(Carrier::Handshake);
        self.sock.watch_connection(|| self.apply_low_water());
    }

    /// Leaves the socket to TCP.
    pub(super) fn end_handshake(&self, control: &mut Control) {
        self.leave_handshake(control, Carrier::Tcp);
        self.sock.unwatch();
    }

    fn leave_handshake(&self, control: &mut Control, carrier: Carrier) {
        control.handshake = None;
        control.hooks = None;
        self.sock.locked(|| {
            if let bytes @ 1.. = self.cues.low_water.xchg(0, Relaxed) {
                self.sock.set_low_water(bytes);
            }
            self.set_carrier(carrier);
        });
    }

    /// Acts on the sock's `SO_RCVLOWAT`, under its lock.
    pub(super) fn apply_low_water(&self) {
        if self.carrier() == Carrier::Handshake {
            self.cues
                .low_water
                .store(self.sock.raw_low_water(), Relaxed);
            self.sock.set_low_water(1);
        } else if let Some(connection) = self.stream() {
            connection.resume();
            if connection.poll() & poll::IN != 0 {
                self.sock.wake(poll::IN);
            }
        }
    }

    /// Deals with all that has happened to the socket. Sleeps, but never for the peer.
    pub(super) fn attend(self: &Arc<Self>) {
        let mut control = self.control.lock();
        let raised = self.cues.raised.load(Acquire);
        if let Some(connection) = self.stream().filter(|_| !control.released) {
            self.check_tcp(&mut control, &connection);
            connection.resume();
        }
        let mut failed = false;
        let Control {
            handshake, child, ..
        } = &mut *control;
        if let Some(handshake) = handshake {
            let payer = child.as_ref().map_or(&*self.sock, Child::payer);
            let waiter: Arc<dyn Waiter> = self.clone();
            match payer.charged(|| handshake.advance(&self.sock, &waiter)) {
                Progress::Pending(None) => {}
                Progress::Pending(Some(deadline)) => self.run_at(deadline),
                Progress::Done(outcome) => {
                    // A client that resets before it has answered never saw a connection.
                    failed = match outcome {
                        Outcome::Smc(..) => false,
                        Outcome::Tcp { reason, .. } => {
                            reason == Reason::TCP_CLOSED && self.sock.is(TcpState::Closed)
                        }
                        Outcome::Failed { .. } => true,
                    };
                    self.conclude(&mut control, outcome);
                }
            }
        }
        let rejected = control
            .handshake
            .is_none()
            .then(|| self.offer_to_listener(&mut control, failed))
            .flatten();
        self.cues.attended.store(raised, Release);
        drop(control);
        if let Some(listener) = rejected {
            listener.reject(self);
        }
    }

    fn conclude(self: &Arc<Self>, control: &mut Control, outcome: Outcome) {
        self.cancel_deadline();
        match outcome {
            Outcome::Smc(connection, version) => {
                connection.tune(&self.namespace.tunables.read());
                self.count_connection(&connection, version);
                self.connection.replace(Some(connection));
                self.leave_handshake(control, Carrier::Stream);
                self.notice_tcp();
            }
            Outcome::Tcp {
                reason,
                peer_diagnosis,
            } => {
                self.explain(reason, peer_diagnosis);
                self.count_return_to_tcp(reason);
                self.leave_handshake(control, Carrier::Tcp);
                // A child that waits for its first bytes is watched until then.
                if control.child.is_none() {
                    self.sock.unwatch();
                }
            }
            Outcome::Failed { reason, error } => {
                self.explain(reason, Reason::NONE);
                self.count_failed_handshake();
                self.sock.abort_dropping_unread(error);
                self.end_handshake(control);
            }
        }
        if control.shut_read || control.shut_write {
            match self.stream() {
                Some(connection) => {
                    connection.shut_down(control.shut_read, control.shut_write);
                }
                None => self.sock.shut_down(control.shut_read, control.shut_write),
            }
        }
        if control.child.is_none() {
            self.sock.wake_all(if self.sock.has_error() {
                poll::ERR
            } else {
                poll::OUT
            });
            if self
                .query(sys::net::Query::Unread)
                .map_or(self.sock.has_tcp_data(), |unread| unread != 0)
            {
                self.sock.wake_all(poll::IN);
            }
        }
    }

    fn check_tcp(self: &Arc<Self>, control: &mut Control, connection: &Arc<Connection>) {
        if self.cues.tcp_failed.load(Relaxed) {
            return connection.lose_tcp();
        }
        if self.sock.has_tcp_data() {
            // Only a Decline comes this late, from a peer that has gone over to TCP without us.
            return connection.disown(Reason::PEER_DECLINED, EPROTO);
        }
        let Some(received) = connection
            .received_so_far()
            .filter(|_| self.tcp_has_ended())
        else {
            return;
        };
        let now = sys::now();
        match control.orphaned_fin {
            Some((before, until)) if before == received && until <= now => {
                connection.disown(Reason::TCP_CLOSED, ECONNRESET)
            }
            Some((before, until)) if before == received => self.run_at(until),
            _ => self.run_at(
                control
                    .orphaned_fin
                    .insert((received, now.after(FIN_LAG_MS)))
                    .1,
            ),
        }
    }
}
