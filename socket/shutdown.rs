// SPDX-License-Identifier: GPL-2.0

//! `shutdown`, which has to wait if it comes during the handshake.

use super::{Control, SmcSocket, State};
use crate::sys::{
    errno::ENOTCONN,
    net::{Socket, TcpState},
};
use core::mem;
use kernel::{prelude::*, sync::Arc};

const SHUT_RD: i32 = 0;
const SHUT_WR: i32 = 1;
const SHUT_RDWR: i32 = 2;

impl SmcSocket {
    pub(super) fn shutdown(self: &Arc<Self>, socket: &Socket, how: i32) -> Result {
        let (read, write) = match how {
            SHUT_RD => (true, false),
            SHUT_WR => (false, true),
            SHUT_RDWR => (true, true),
            _ => return Err(EINVAL),
        };
        let mut control = self.control.lock();
        self.settle_return(&mut control);
        if let Some(connection) = self.stream() {
            drop(control);
            if !connection.shut_down(read, write) {
                return Err(ENOTCONN);
            }
            return Ok(());
        }
        let has_handshake = self.state().has_handshake();
        if matches!(self.state(), State::Handshake | State::Undecided)
            && (self.sock.is(TcpState::Established) || self.sock.is(TcpState::CloseWait))
        {
            // A FIN now would cut the handshake short.
            control.shut_read |= read;
            control.shut_write |= write;
            drop(control);
            self.decide_now();
            return Ok(());
        }
        let result = self.with_listen_stopping(|| socket.tcp_shutdown(how));
        drop(control);
        if has_handshake {
            self.process_events();
        } else if !self.sock.is(TcpState::Listening) {
            self.stop_listening();
        }
        result
    }

    /// Carries out a `shutdown` that came during the handshake.
    pub(super) fn run_deferred_shutdown(&self, control: &mut Control) {
        let read = mem::take(&mut control.shut_read);
        let write = mem::take(&mut control.shut_write);
        if !read && !write {
            return;
        }
        if let Some(connection) = self.stream() {
            connection.shut_down(read, write);
        } else {
            self.sock.shut_down(read, write);
        }
    }
}
