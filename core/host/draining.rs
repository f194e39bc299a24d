// SPDX-License-Identifier: GPL-2.0

//! Returns many connections to TCP for an administrator, and readies the module for unloading.
//!
//! Nothing here waits for a peer. Each call does what it can, and reports the sockets that are left.

use super::{Listed, Registry, Stage};
use crate::{
    clc::Reason,
    core::{Connection, ReturnStage},
    sys::{
        self,
        net::{self, GivenBack, Sock},
        ModuleUse, Work, WorkItem,
    },
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// How long one round of unloading keeps new connections on TCP. If no other round follows, the
/// module carries on by itself.
const PAUSE_MS: u32 = 5000;
/// How often the work item checks whether the last calls have ended.
const CHECK_MS: u32 = 1000;

/// What keeps a connection from having returned, or a socket from being given back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    /// The peer hasn't agreed to the extension.
    PeerCannot,
    /// The socket belongs to the kernel.
    NoFile,
    Returning,
    Handshake,
    /// The socket is an SMC child that has yet to be accepted, or a listener that may get one.
    NotAccepted,
    InCall,
}

impl Obstacle {
    fn is_permanent(self) -> bool {
        matches!(self, Self::PeerCannot | Self::NoFile)
    }
}

/// Takes note of a socket that is left. The sock is `None` if it isn't known.
pub type Report<'a> = &'a mut dyn FnMut(Option<&Sock>, Obstacle) -> Result;

impl Registry {
    /// Iterates over the SMC connections, with or without a socket. The iterator sleeps.
    fn connections(&self) -> impl Iterator<Item = Arc<Connection>> + '_ {
        let mut sockets = self.sockets.walk(0);
        let mut orphans = self.orphans.walk(0);
        core::iter::from_fn(move || {
            for (socket, _) in sockets.by_ref() {
                if let Stage::Stream(connection) = socket.stage() {
                    return Some(connection);
                }
            }
            orphans.next().map(|(connection, _)| connection)
        })
    }

    /// Reports the connections that `picks` accepts and that are returning. If `begins`, they all
    /// begin to return first, and the result says how many have. Sleeps.
    pub fn drain(
        &self,
        begins: bool,
        picks: &dyn Fn(&Sock) -> bool,
        report: Report<'_>,
    ) -> Result<u64> {
        let picked = || self.connections().filter(|it| picks(it.sock()));
        let has_begun = |it: &Connection| it.return_stage() != ReturnStage::NotBegun;
        // The count comes first, since a connection's peer may be on this host and follow it.
        let begun = picked().filter(|it| begins && it.can_return() && !has_begun(it));
        let begun = begun.count() as u64;
        for connection in picked() {
            if begins && !connection.request_return(Reason::RETURN_DRAINED) {
                // An orphan that has delivered everything is about to go.
                if connection.is_open_to_program() {
                    report(Some(connection.sock()), Obstacle::PeerCannot)?;
                }
            } else if has_begun(&connection) {
                report(Some(connection.sock()), Obstacle::Returning)?;
            }
        }
        Ok(begun)
    }

    /// Reports the sockets whose obstacles `counts` accepts, and returns whether there are any.
    fn report_obstacles(&self, counts: fn(Obstacle) -> bool, report: Report<'_>) -> Result<bool> {
        let mut has_any = false;
        for (socket, _) in self.sockets.walk(0) {
            if let Some(obstacle) = socket.obstacle().filter(|&it| counts(it)) {
                report(Some(socket.sock()), obstacle)?;
                has_any = true;
            }
        }
        Ok(has_any)
    }

    /// Runs one round of unloading. If it reports nothing, no socket holds the module. Sleeps.
    pub fn prepare_unload(&self, report: Report<'_>) -> Result {
        let mut round = self.unloading.round.lock();
        if self.report_obstacles(Obstacle::is_permanent, report)? {
            return Ok(());
        }
        net::pause_until(sys::now().after(PAUSE_MS));
        for connection in self.connections() {
            connection.request_return(Reason::RETURN_DRAINED);
        }
        let mut has_obstacle = self.report_obstacles(|_| true, report)?;
        for (orphan, _) in self.orphans.walk(0) {
            report(Some(orphan.sock()), Obstacle::Returning)?;
            has_obstacle = true;
        }
        if has_obstacle {
            return Ok(());
        }
        net::attach_unused_sockets()?;
        let given = self.give_back_sockets(&mut round, report);
        self.unloading.finish(&mut round);
        given?;
        round.as_ref().map_or(Ok(()), |it| it.report_calls(report))
    }

    fn give_back_sockets(&self, round: &mut Option<Round>, report: Report<'_>) -> Result {
        for (socket, _) in self.sockets.walk(0) {
            let round = match round {
                Some(round) => round,
                None => round.insert(Round::new()?),
            };
            round.sockets.reserve(1, GFP_KERNEL)?;
            match socket.clone().give_back(&mut round.given_back) {
                Ok(()) => round.sockets.push(socket, GFP_KERNEL)?,
                Err(obstacle) => report(Some(socket.sock()), obstacle)?,
            }
        }
        Ok(())
    }
}

/// The sockets that have been given back, while earlier calls may still be in the module.
struct Round {
    given_back: GivenBack,
    sockets: KVVec<Arc<dyn Listed>>,
}

impl Round {
    fn new() -> Result<Self> {
        Ok(Self {
            given_back: GivenBack::new(ModuleUse::take().ok_or(ENODEV)?),
            sockets: KVVec::new(),
        })
    }

    fn report_calls(&self, report: Report<'_>) -> Result {
        let mut has_named = false;
        for socket in self
            .sockets
            .iter()
            .filter(|it| it.sock().has_sleeping_call())
        {
            report(Some(socket.sock()), Obstacle::InCall)?;
            has_named = true;
        }
        if has_named {
            return Ok(());
        }
        report(None, Obstacle::InCall)
    }
}

/// The state of an unload. Its work item finishes one that the administrator has given up.
#[pin_data]
pub struct Unloading {
    #[pin]
    round: Mutex<Option<Round>>,
    #[pin]
    work: Work<Self>,
}

impl Unloading {
    pub(super) fn new() -> Result<Arc<Self>> {
        let unloading = pin_init!(Self {
            round <- new_mutex!(None),
            work <- Work::new(),
        });
        Arc::pin_init(unloading, GFP_KERNEL)
    }

    /// Lets the module go if the calls have ended, and otherwise checks again later. Sleeps.
    fn finish(self: &Arc<Self>, round: &mut Option<Round>) {
        let Some(Round {
            given_back,
            sockets,
        }) = round.take()
        else {
            return;
        };
        self.cancel_timer();
        if let Err(given_back) = given_back.finish() {
            *round = Some(Round {
                given_back,
                sockets,
            });
            self.queue_at(sys::now().after(CHECK_MS));
        }
    }
}

impl WorkItem for Unloading {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(this: &Arc<Self>) {
        this.finish(&mut this.round.lock());
    }
}
