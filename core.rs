// SPDX-License-Identifier: GPL-2.0

//! Connections, their transports, the handshake that sets them up, and the host's tables.
//!
//! The module's locks nest in this order. The first three kinds sleep, and the others are spinlocks
//! that tasklets take too.
//!
//! 1. The round of an unload, then a listener's dequeue lock, then a socket's control lock, then a listener's children.
//! 2. The list of link groups, a group's set-up lock, and a device's
//!    buffers or pending ends.
//! 3. A connection's TCP mutex, then its copy locks or a shard of a socket list, then the TCP sock's
//!    lock.
//! 4. A link's batch of completions, then a connection's state. The two ends of a local connection
//!    share that lock.
//! 5. A link group's state.
//! 6. A link's send queue, an alert token's owner, an RMB's regions, or the DIBS device's own locks.
//! 7. A socket's wait queue.

#![forbid(unsafe_code)]

mod connection;
mod handshake;
pub mod host;
mod transport;

pub use connection::{Connection, ReturnStage, TryRecv, MOVED};
pub use handshake::{Handshake, Outcome, Phase, Progress};
pub use host::{
    pnet, stats, ListEntry, Listed, Namespace, Obstacle, PnetId, Registry, Running, Settings, Stage,
};
pub use transport::{Mode, TransportInfo};

use crate::{clc::Reason, sys};
use kernel::prelude::*;

/// Logs the `reason` for which `what` has ended, as often as the log's rate limit allows.
fn log_end(what: &str, reason: Reason) {
    if sys::may_log() {
        pr_info!("{} ended: {} ({:#010x})\n", what, reason.text(), reason.0);
    }
}
