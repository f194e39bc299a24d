// SPDX-License-Identifier: GPL-2.0

//! Gives programs SMC sockets where they ask for TCP.
//!
//! A thread can ask for that for itself and its descendants, and is then *marked*. An administrator
//! can enable it for ports of a network namespace. There a socket stays plain TCP until it connects
//! to an enabled port or listens on one. Neither applies to a port or a peer that is excluded.

#![forbid(unsafe_code)]

mod namespace;
mod probes;

pub use self::probes::ProbeUse;

use self::namespace::Adoption;
use crate::{
    core::Namespace,
    sys::{
        net::{self, Candidate, Connect, Flag, Net, PerNetRegistration, Sock},
        probe::{self, Mark},
    },
};
use core::net::Ipv6Addr;
use kernel::prelude::*;

/// Adoption is available while this exists. Dropping it sleeps.
pub struct Registration {
    _namespaces: PerNetRegistration<Adoption>,
    _probes: probes::Registration,
}

impl Registration {
    pub fn new(_module: &'static ThisModule) -> Result<Self> {
        let probes = probes::Registration::new()?;
        // Tasks keep their marks when the module is reloaded. The module loads even if it can't
        // register the probes for them.
        if Mark::ADOPTED.is_on_some_task() {
            drop(ProbeUse::new());
        }
        Ok(Self {
            _namespaces: PerNetRegistration::new()?,
            _probes: probes,
        })
    }
}

/// Switches adoption on or off for the calling thread, and for the threads and children that it
/// creates. Sleeps.
pub fn set_for_caller(on: bool) -> Result {
    crate::sys::might_sleep();
    // This keeps the probes registered until the mark does.
    let _until_marked = on.then(ProbeUse::new).transpose()?;
    Mark::ADOPTED.set(on);
    Ok(())
}

/// Returns whether the sock was adopted for its port, and `port` isn't enabled now. Such a sock
/// must stay on TCP. Callable from any context.
#[inline]
pub fn excludes(sock: &Sock, port: u16) -> bool {
    sock.has(Flag::ByPort) && !is_enabled(sock.net(), port)
}

fn is_enabled(net: &Net, port: u16) -> bool {
    net.peek(|it: &Adoption| it.covers(port)) == Some(true)
}

fn is_excluded(net: &Net, peer: Option<Ipv6Addr>, port: u16) -> bool {
    net.peek(|it: &Namespace| it.exclusions.covers(peer, port)) == Some(true)
}

/// Returns whether the current task gets SMC on every port.
fn is_caller_marked() -> bool {
    // Like `LD_PRELOAD`, a user's mark has no effect on a set-user-ID program.
    Mark::ADOPTED.is_set() && !probe::runs_set_id()
}

/// Decides which of the sockets that the probes see are adopted.
struct Policy;

impl net::Policy for Policy {
    fn wants_new_socket() -> bool {
        is_caller_marked()
    }

    /// A marked task's TCP sockets are ours from the start, so that they have the options of
    /// `SOL_SMC`.
    fn created(socket: Candidate<'_>) {
        if !socket.is_multipath() {
            socket.adopt(None);
        }
    }

    fn connecting(socket: Candidate<'_>, request: &Connect<'_>) {
        // A client that asks for MPTCP keeps it.
        if socket.is_multipath() {
            return;
        }
        let (net, port) = (socket.net(), request.port());
        let is_allowed = || !is_excluded(net, request.host(), port);
        if is_caller_marked() && is_allowed() {
            socket.adopt(None);
        } else if !request.disconnects() && is_enabled(net, port) && is_allowed() {
            socket.adopt(Some(Flag::ByPort));
        }
    }

    /// A listener to which TCP could migrate SMC connections has to be ours, even if its port is
    /// excluded or no longer enabled.
    fn listening(socket: Candidate<'_>) {
        let (net, port) = (socket.net(), socket.bound_port());
        let is_allowed = || !is_excluded(net, None, port);
        if is_caller_marked() && is_allowed() {
            socket.adopt(None);
        } else if (is_enabled(net, port) && is_allowed()) || socket.could_inherit_from(Flag::HadSmc)
        {
            socket.adopt(Some(Flag::ByPort));
        }
    }
}
