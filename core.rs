// SPDX-License-Identifier: GPL-2.0

//! Link groups, connections and their buffers, and the handshake that sets them up.
//!
//! Locks nest in this order. Those before the line sleep; those after it are taken in tasklets too.
//!
//! 1. a listener's intake, then a socket's control, then a listener's children
//! 2. a shard of the socket list, the registry's groups, a group's set-up, a device's buffers
//!    or waiting ends
//! 3. a connection's sending, receiving or TCP mutex, then the TCP sock's lock
//! ---
//! 4. a link's batch of completions, then a connection's state, which is one lock for the two ends
//!    of a local one
//! 5. a group's state
//! 6. a link's send queue, or the DIBS device's own locks
//! 7. a socket's wait queue

#![forbid(unsafe_code)]

mod chunks;
mod connection;
mod group;
mod groups;
mod handshake;
mod ism_devices;
pub mod local;
mod namespace;
pub mod pnet;
mod ports;
mod registry;
mod rmb_pool;
mod room;
mod seat;
mod send_queue;
mod settings;
mod socket_list;
pub mod stats;
mod tenants;
mod transport;
mod way;

pub use connection::{Connection, Glance, Mode};
pub use group::{GroupInfo, LinkInfo};
pub use handshake::{Handshake, Outcome, Progress};
pub use namespace::Namespace;
pub use pnet::PnetId;
pub use registry::{Registry, Running};
pub use settings::Settings;
pub use socket_list::{Listed, Stage, Ticket};
pub use way::Way;

use crate::{clc::Reason, sys};
use kernel::{prelude::*, sync::Arc};

/// A handshake that waits for its link group.
pub trait Waiter: Send + Sync {
    /// Called in softirq context.
    fn wake(self: Arc<Self>);
}

/// Says why something was ended, as often as the log's rate limit allows.
fn log_end(what: &str, reason: Reason) {
    if sys::may_log() {
        pr_info!("{} ended: {} ({:#010x})\n", what, reason.text(), reason.0);
    }
}
