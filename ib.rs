// SPDX-License-Identifier: GPL-2.0

//! SMC-R's transport: ports of RDMA devices, and links between two of them.

#![forbid(unsafe_code)]

mod link;
mod port;
mod waiting;

pub use link::{Depths, Link, LinkEvents, Notice};
pub use port::{AddressKind, Port};
pub use waiting::SLOTS;
