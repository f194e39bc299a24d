// SPDX-License-Identifier: GPL-2.0

//! Monitors the TCP connection under an SMC connection.
//!
//! After the handshake it should stay idle until the stream has ended. A reset, data, or a FIN
//! without SMC's end of stream each mean that the peer has left the SMC connection. Only a marker says that it
//! returns to TCP.

use super::{Control, SmcSocket};
use crate::{
    clc::Reason,
    core::{Connection, ReturnStage},
    sys::{
        self,
        errno::{ECONNRESET, EPROTO},
        net::TcpState,
        WorkItem,
    },
};
use kernel::sync::{atomic::Relaxed, Arc};

/// How long a peer's end of stream may lag behind its FIN. The socket waits this long twice, and
/// gives up only if no byte arrives during the second wait.
const FIN_LAG_MS: u32 = 5000;

impl SmcSocket {
    /// Schedules `check_tcp` if the TCP connection has done something that it has to look at.
    /// Returns whether TCP's state explains a wake-up. Takes no lock.
    pub(super) fn note_tcp_event(self: &Arc<Self>) -> bool {
        let has_failed = self.sock.has_failed();
        if has_failed {
            self.pending_events.tcp_failed.store(true, Relaxed);
        }
        if has_failed || self.sock.has_tcp_data() {
            self.pending_events.raise();
            self.queue();
        } else if self.tcp_has_ended() {
            if self.connection.peek(|it| Some(it.peer_is_closing())) != Some(true) {
                self.queue_at(sys::now().after(FIN_LAG_MS));
            }
        } else {
            return self.sock.is(TcpState::FinWait1) || self.sock.is(TcpState::FinWait2);
        }
        true
    }

    /// Returns whether the peer's FIN has come, or TCP is closed.
    fn tcp_has_ended(&self) -> bool {
        !self.sock.is(TcpState::Established)
            && !self.sock.is(TcpState::FinWait1)
            && !self.sock.is(TcpState::FinWait2)
    }

    /// Ends the SMC connection if its TCP connection shows that the peer has left it.
    pub(super) fn check_tcp(self: &Arc<Self>, control: &mut Control, connection: &Arc<Connection>) {
        let has_stray_data = self.sock.has_tcp_data() && !connection.receive_marker();
        if connection.return_stage() != ReturnStage::NotBegun {
            return;
        }
        if self.pending_events.tcp_failed.load(Relaxed) {
            connection.lose_tcp();
        } else if has_stray_data {
            // This is a Decline, from a peer that has fallen back to TCP without us.
            connection.abort_for(Reason::PEER_DECLINED, EPROTO);
        } else if let Some(received) = connection.received_so_far() {
            if self.tcp_has_ended() {
                self.await_end_of_stream(control, connection, received);
            }
        }
    }

    /// Waits for the end of stream that should follow TCP's FIN, for as long as bytes arrive.
    fn await_end_of_stream(
        self: &Arc<Self>,
        control: &mut Control,
        connection: &Arc<Connection>,
        received: u64,
    ) {
        let now = sys::now();
        match control.orphaned_fin {
            Some((before, until)) if before == received && until <= now => {
                // The link may be dead without our knowing, and a return finds that out.
                if !connection.request_return(Reason::RETURN_LINK_LOST) {
                    connection.abort_for(Reason::TCP_CLOSED, ECONNRESET)
                }
            }
            Some((before, until)) if before == received => self.queue_at(until),
            _ => {
                let until = now.after(FIN_LAG_MS);
                control.orphaned_fin = Some((received, until));
                self.queue_at(until);
            }
        }
    }
}
