// SPDX-License-Identifier: GPL-2.0

//! The files of the module's `ib` that run on the host, and what they need from the rest of it.

#[path = "../../../ib"]
mod checkout {
    pub mod adapter;
    pub mod quirks;
    pub mod rmb_pool;
    pub mod spread;
    pub mod tokens;
    pub mod waiting;

    pub mod regions {
        /// Stands in for an RMB's memory regions.
        pub struct Regions;
    }

    /// Stands in for the trait of the connection that an alert token names.
    pub trait Owner {}

    /// Stands in for the trait of a handshake that waits for its link group.
    pub trait Waiter {}
}

pub use checkout::*;
