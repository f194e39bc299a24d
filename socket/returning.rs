// SPDX-License-Identifier: GPL-2.0

//! Leaves a socket to TCP when its connection has returned, and gives it back for an unload.

use super::{Control, SmcSocket, State};
use crate::{
    clc::Reason,
    core::{Obstacle, ReturnStage},
    sys::{
        errno::EOPNOTSUPP,
        net::{GivenBack, Socket, TcpState, Timeout},
        WorkItem,
    },
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

/// How long `setsockopt` waits for a return.
const RETURN_MS: u32 = 10_000;

impl SmcSocket {
    /// Returns how far the connection's return has come. Takes no lock.
    #[inline]
    pub(super) fn return_stage(&self) -> ReturnStage {
        let stage = self.connection.peek(|it| Some(it.return_stage()));
        stage.unwrap_or(ReturnStage::NotBegun)
    }

    /// Leaves the socket to TCP if its connection has just returned.
    pub(super) fn settle_return(&self, control: &mut Control) {
        let Some(connection) = self.stream().filter(|it| it.has_returned()) else {
            return;
        };
        self.reason.store(connection.return_reason().0, Relaxed);
        self.count_markers(&connection);
        self.set_state(State::Tcp);
        // A child that waits for its first bytes stays watched until it is ready.
        if control.child.as_ref().is_none_or(|child| child.is_ready()) {
            self.sock.unwatch();
        }
        self.sock.wake_all(0);
    }

    /// Returns the socket's SMC connection to TCP, if it has one, and waits for that. Sleeps.
    pub(super) fn return_and_wait(self: &Arc<Self>, socket: &Socket) -> Result {
        let Some(connection) = self.stream() else {
            return Ok(());
        };
        if !connection.request_return(Reason::RETURN_OPTION) {
            return Err(EOPNOTSUPP);
        }
        let mut timeout = Timeout::from_ms(RETURN_MS);
        let has_returned = || self.state() != State::Stream;
        loop {
            self.process_events();
            if has_returned() {
                return Ok(());
            }
            match socket.sleep_unless(&mut timeout, has_returned) {
                Ok(()) => {}
                Err(EAGAIN) => return Err(ETIMEDOUT),
                // On TCP no signal interrupts `setsockopt`.
                Err(_) => return Err(ERESTARTNOINTR),
            }
        }
    }

    /// Returns what keeps the socket from being given back now.
    pub(super) fn obstacle(&self) -> Option<Obstacle> {
        let is_accepted = self.is_accepted.load(Relaxed);
        match (self.state(), self.stream()) {
            (_, Some(connection)) if !connection.can_return() => Some(Obstacle::PeerCannot),
            // A socket that is being created has no file yet, but no connection either.
            _ if is_accepted && !self.sock.has_file() && !self.sock.is(TcpState::Closed) => {
                Some(Obstacle::NoFile)
            }
            (State::Stream, _) => Some(Obstacle::Returning),
            (State::Handshake | State::Undecided | State::SendingOnTcp, _) => {
                Some(Obstacle::Handshake)
            }
            (State::Listener, _) => {
                let is_busy = self
                    .as_listener()
                    .is_some_and(|it| it.expects_smc_children());
                is_busy.then_some(Obstacle::NotAccepted)
            }
            (State::Tcp, _) => (!is_accepted).then_some(Obstacle::NotAccepted),
        }
    }

    /// Gives the socket TCP's own operations. Sleeps.
    pub(super) fn give_back(self: &Arc<Self>, given_back: &mut GivenBack) -> Result<(), Obstacle> {
        let mut control = self.control.lock();
        if let Some(obstacle) = self.obstacle() {
            return Err(obstacle);
        }
        // A socket that is being released leaves the list by itself.
        if control.released {
            return Ok(());
        }
        let stop_listening = || {
            if self.state() == State::Listener {
                self.leave_listening_to_tcp(&mut control);
            }
        };
        given_back
            .add(&self.sock, stop_listening)
            .map_err(|_| Obstacle::InCall)?;
        control.released = true;
        drop(control);
        self.tear_down();
        self.cancel_timer();
        Ok(())
    }
}
