// SPDX-License-Identifier: GPL-2.0

//! `smcctl run`.

use crate::{
    error::Error,
    kernel::adoption,
    output::{self, escaped},
};
use std::{
    ffi::{CString, OsString},
    io,
    os::unix::ffi::OsStringExt,
    ptr,
};

// These exit codes are those of env(1).
const NO_SMC: i32 = 125;
const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// Switches SMC on if it can, and executes `command`. It returns only if that fails.
pub fn become_program(command: Vec<OsString>, requires_smc: bool) -> Error {
    if let Err(error) = adoption::adopt_this_process() {
        if requires_smc {
            return error.with_exit_code(NO_SMC);
        }
        let why = error.message.unwrap_or_default();
        output::complain(&format!("warning: the program starts on TCP: {why}"));
    }
    // The arguments came to us as C strings, so none has a NUL in it.
    let as_c_string = |word: OsString| CString::new(word.into_vec()).unwrap_or_default();
    let words: Vec<_> = command.into_iter().map(as_c_string).collect();
    let program = words.first().cloned().unwrap_or_default();
    let pointers = words.iter().map(|word| word.as_ptr());
    let argv: Vec<_> = pointers.chain([ptr::null()]).collect();
    // The standard library's `exec` would reset SIGPIPE, which our parent may have chosen to
    // ignore.
    // SAFETY: `argv` is a list of live strings that ends in null.
    unsafe { libc::execvp(program.as_ptr(), argv.as_ptr()) };
    let cause = io::Error::last_os_error();
    let exit_code = match cause.kind() {
        io::ErrorKind::NotFound => NOT_FOUND,
        _ => NOT_EXECUTABLE,
    };
    Error::cannot(format!("run {}", escaped(program.as_bytes())), &cause).with_exit_code(exit_code)
}
