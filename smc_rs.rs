// SPDX-License-Identifier: GPL-2.0

//! `AF_SMC` sockets: TCP connections that move their bytes through shared memory or RDMA.

#![allow(unreachable_pub)]
// In a pattern, an errno that the kernel lacks would be a variable that matches every error.
#![deny(non_snake_case)]
#![warn(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod admin;
mod adopt;
mod budget;
mod cdc;
mod clc;
mod core;
mod ib;
mod ism;
mod llc;
mod socket;
mod sys;
mod wire;

use kernel::prelude::*;

module! {
    type: SmcRs,
    name: "smc_rs",
    description: "Shared Memory Communications (AF_SMC) sockets",
    license: "GPL",
}

/// All that the module has registered. The fields are dropped from the top down, which is the
/// reverse of the order in which they are made.
struct SmcRs {
    _adopt: adopt::Registration,
    _sockets: sys::net::Registration,
    _admin: admin::Registration,
    _core: core::Running,
    _workqueue: sys::Workqueue,
    _folios: sys::FolioCache,
}

impl kernel::Module for SmcRs {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let explain = |error: &Error| {
            if *error == EEXIST {
                pr_err!("the kernel's C module, smc, owns AF_SMC: unload it with `rmmod smc_diag smc`\n");
            }
        };
        budget::set_default();
        sys::net::SleepSlot::prepare();
        let folios = sys::FolioCache;
        let workqueue = sys::Workqueue::new()?;
        let core = core::Running::start(sys::parameters::local_device())?;
        let admin = admin::Registration::new(module).inspect_err(explain)?;
        let sockets =
            sys::net::Registration::new::<socket::SmcSocket>(module).inspect_err(explain)?;
        Ok(Self {
            _adopt: adopt::Registration::new(module)?,
            _sockets: sockets,
            _admin: admin,
            _core: core,
            _workqueue: workqueue,
            _folios: folios,
        })
    }
}
