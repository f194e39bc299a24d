// SPDX-License-Identifier: GPL-2.0

//! What the host and each of its namespaces have: devices, settings, statistics and sockets.

mod draining;
mod exclusions;
mod failed_peers;
mod ism_devices;
pub mod local_device;
mod namespace;
pub mod pnet;
pub mod ports;
mod rdma;
mod registry;
pub mod settings;
mod socket_list;
pub mod stats;

pub use draining::Obstacle;
pub use exclusions::Prefix;
pub use namespace::Namespace;
pub use pnet::PnetId;
pub use registry::{Registry, Running};
pub use settings::Settings;
pub use socket_list::{ListEntry, Listed, Stage};
