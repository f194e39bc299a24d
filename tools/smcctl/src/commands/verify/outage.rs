// SPDX-License-Identifier: GPL-2.0

//! A process that takes an interface down, and brings it back whatever becomes of its parent.
//!
//! It acts when its socket to the parent ends, so even SIGKILL to the parent restores the
//! interface. It reports each of its two actions with a line, which is empty for a success.

use super::{control::text_of, stream::await_events};
use crate::{
    error::{Error, Result},
    kernel::interface_state::Interface,
    output,
};
use std::{
    io::{self, BufRead, BufReader, Read, Write},
    mem::MaybeUninit,
    net::Shutdown,
    os::unix::net::UnixStream,
    ptr,
    time::Duration,
};

/// The interface comes back after this long, even if the parent has been stopped.
const LONGEST: Duration = Duration::from_secs(60);

pub struct Outage {
    child: libc::pid_t,
    line: BufReader<UnixStream>,
}

impl Outage {
    /// Starts the process, which changes nothing yet.
    ///
    /// # Safety
    ///
    /// No other thread is running.
    pub unsafe fn prepare(interface: &Interface) -> Result<Self> {
        let cannot = |error| Error::cannot("start a process", &error);
        let (ours, theirs) = UnixStream::pair().map_err(cannot)?;
        // SAFETY: There is one thread, so the child inherits no lock that is held.
        match unsafe { libc::fork() } {
            0 => {
                drop(ours);
                serve(interface, theirs);
                // SAFETY: This only ends the child, without running its parent's destructors.
                unsafe { libc::_exit(0) }
            }
            child @ 1.. => Ok(Self {
                child,
                line: BufReader::new(ours),
            }),
            _ => Err(cannot(io::Error::last_os_error())),
        }
    }

    pub fn begin(&mut self) -> Result {
        let asked = self.line.get_mut().write_all(b"\n");
        self.answer(asked)
    }

    pub fn end(&mut self) -> Result {
        let asked = self.line.get_ref().shutdown(Shutdown::Write);
        self.answer(asked)
    }

    fn answer(&mut self, asked: io::Result<()>) -> Result {
        let mut answer = String::new();
        // The answer is there even if the request failed because the child had acted already.
        let read = self.line.read_line(&mut answer);
        match answer.as_str() {
            "\n" => Ok(()),
            "" => Err(Error::cannot(
                "hear from the process that changes the interface",
                &asked
                    .and(read)
                    .err()
                    .unwrap_or(io::ErrorKind::UnexpectedEof.into()),
            )),
            why => Err(Error::new(why.trim_end())),
        }
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        // This fails only if the child has gone.
        let _ = self.line.get_ref().shutdown(Shutdown::Both);
        // SAFETY: The status may be null.
        unsafe { libc::waitpid(self.child, ptr::null_mut(), 0) };
    }
}

fn serve(interface: &Interface, mut parent: UnixStream) {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initializes the set. A new session escapes the parent's group's signals.
    unsafe {
        libc::sigfillset(signals.as_mut_ptr());
        libc::sigprocmask(libc::SIG_BLOCK, signals.as_ptr(), ptr::null_mut());
        libc::setsid();
    }
    if parent.read_exact(&mut [0]).is_err() {
        return;
    }
    match interface.take_down() {
        Ok(down) => {
            tell(&parent, Ok(()));
            // The interface comes back however the wait ends.
            let _ = await_events(&parent, libc::POLLIN, LONGEST);
            tell(&parent, down.bring_back());
        }
        Err(error) => tell(&parent, Err(error)),
    }
}

fn tell(mut parent: &UnixStream, result: Result) {
    let why = result.err().map(text_of).unwrap_or_default();
    if writeln!(parent, "{why}").is_err() && !why.is_empty() {
        output::complain(&why);
    }
}
