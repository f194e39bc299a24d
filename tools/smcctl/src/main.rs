// SPDX-License-Identifier: GPL-2.0

//! `smcctl`: switches SMC on, and says what it is doing or why it isn't.

// Rust's own start-up ignores SIGPIPE and reopens closed descriptors, and `run` would pass that on.
#![no_main]

mod abi;
mod cli;
mod commands;
mod error;
mod kernel;
mod names;
mod output;
#[path = "../../../adopt/namespace/syntax.rs"]
mod port_syntax;
mod ports;
#[allow(dead_code)]
#[path = "../../../clc/reason.rs"]
mod reason;
mod services;

use std::{
    ffi::{c_char, c_int, CStr, OsStr},
    os::unix::ffi::OsStrExt,
};

/// # Safety
///
/// `argv` points at `argc` strings.
#[no_mangle]
unsafe extern "C" fn main(argc: c_int, argv: *const *const c_char) -> c_int {
    let arguments = (0..usize::try_from(argc).unwrap_or(0)).map(|index| {
        // SAFETY: `index` is below `argc`, and `argv` has that many pointers.
        let argument = unsafe { *argv.add(index) };
        // SAFETY: Each argument is a C string that lasts as long as the process.
        let argument = unsafe { CStr::from_ptr(argument) };
        OsStr::from_bytes(argument.to_bytes()).to_owned()
    });
    let Err(error) = cli::parse(arguments.collect()).and_then(commands::execute) else {
        return 0;
    };
    if let Some(message) = error.message {
        output::complain(&message);
    }
    error.exit_code
}
