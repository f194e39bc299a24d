// SPDX-License-Identifier: GPL-2.0

//! Files of the module, unchanged, as a library for the host.
//!
//! The protocol's files need only Rust's `core`. A few containers also use the `kernel` crate and
//! other parts of the module, and `stand_ins` has small replacements for those.

#![no_std]
// The kernel builds these files without this lint.
#![allow(clippy::precedence)]

// This makes the path `kernel::prelude` lead to the stand-in that is exported below.
extern crate self as kernel;

#[path = "../../.."]
mod checkout {
    pub mod cdc;
    pub mod clc;
    pub mod llc;
    #[path = "adopt/namespace/syntax.rs"]
    pub mod port_syntax;
    pub mod wire;
}

pub mod core;
pub mod ib;

mod stand_ins {
    pub mod budget;
    pub mod kernel;
    pub mod sys;
}

pub use checkout::*;
pub use stand_ins::{
    budget,
    kernel::{page, prelude, sync},
    sys,
};
