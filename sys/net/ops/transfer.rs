// SPDX-License-Identifier: GPL-2.0

//! Has TCP do a send or a receive, or the rest of one that the protocol has begun.

use crate::sys::{
    count_or_error,
    errno::ENOTCONN,
    net::{calls::Sleeper, Socket, TcpState},
};
use kernel::prelude::*;

/// How a call passes to TCP.
pub(super) struct Transfer {
    /// How many bytes the protocol has moved already.
    pub done: usize,
    /// A blocking call returns with fewer bytes than this only if something stops it.
    pub target: usize,
    pub is_blocking: bool,
    /// The program can't tell if the kernel starts the call again before it has moved a byte.
    pub is_restartable: bool,
}

impl Transfer {
    /// Runs `call`, which gets the number of bytes so far and returns a count or a negative errno.
    /// Returns the count of the whole call.
    #[inline]
    pub(super) fn run(
        self,
        socket: &Socket,
        mut call: impl FnMut(usize) -> isize,
    ) -> Result<usize> {
        if !self.is_blocking {
            return add(socket, self.done, count_or_error(call(self.done)));
        }
        Sleeper::run(socket, self.is_restartable && self.done == 0, |sleeper| {
            let mut done = self.done;
            loop {
                let result = count_or_error(call(done));
                done = add(socket, done, result).map_err(|error| sleeper.restart_for(error))?;
                if result.unwrap_or(0) == 0 || done >= self.target || !sleeper.may_go_on() {
                    return Ok(done);
                }
            }
        })
    }
}

/// Adds TCP's `result` to the bytes that were `done` before. As in TCP, the connection's error is
/// left for the next call if it follows some bytes.
fn add(socket: &Socket, done: usize, result: Result<usize>) -> Result<usize> {
    match result {
        Err(error) if done != 0 => {
            let is_the_calls =
                [EAGAIN, EINTR, ERESTARTSYS, EPIPE, EFAULT, ENOTCONN].contains(&error);
            if let Some(sock) = socket
                .sock()
                .filter(|it| !is_the_calls && it.is(TcpState::Closed))
            {
                sock.set_error(error);
            }
            Ok(done)
        }
        result => result.map(|more| done.saturating_add(more)),
    }
}
