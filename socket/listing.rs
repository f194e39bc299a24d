// SPDX-License-Identifier: GPL-2.0

//! What a listing of sockets shows of a socket.

use super::{SmcSocket, State};
use crate::{
    clc::Reason,
    core::{Listed, Obstacle, Stage},
    sys::net::{GivenBack, Sock, TcpState, Traffic},
    wire::Role,
};
use kernel::sync::{atomic::Relaxed, Arc};

impl Listed for SmcSocket {
    fn sock(&self) -> &Sock {
        &self.sock
    }

    fn role(&self) -> Role {
        if self.is_client.load(Relaxed) {
            Role::Client
        } else {
            Role::Server
        }
    }

    fn stage(&self) -> Stage {
        match (self.state(), self.stream()) {
            (_, Some(connection)) => Stage::Stream(connection),
            _ if self.sock.is(TcpState::Listening) => Stage::Listening,
            (State::Tcp | State::SendingOnTcp, _) if self.reasons().0 != Reason::NONE => Stage::Tcp,
            _ => Stage::Unconnected,
        }
    }

    fn reasons(&self) -> (Reason, Reason) {
        if self.as_listener().is_some() && self.is_disabled() {
            return (Reason::PORT_NOT_ENABLED, Reason::NONE);
        }
        if self.as_listener().is_some() && self.has_excluded_port() {
            return (Reason::EXCLUDED, Reason::NONE);
        }
        let reason = self
            .stream()
            .map_or(Reason(self.reason.load(Relaxed)), |stream| stream.reason());
        (reason, Reason(self.peer_diagnosis.load(Relaxed)))
    }

    fn is_accepted(&self) -> bool {
        self.is_accepted.load(Relaxed)
    }

    fn obstacle(&self) -> Option<Obstacle> {
        self.obstacle()
    }

    fn give_back(self: Arc<Self>, given_back: &mut GivenBack) -> Result<(), Obstacle> {
        Self::give_back(&self, given_back)
    }

    fn traffic(&self) -> Traffic {
        match self.stage() {
            Stage::Stream(connection) => connection.traffic(),
            Stage::Tcp => {
                let all = self.sock.tcp_traffic();
                Traffic {
                    sent: all.sent.saturating_sub(self.clc_sent.load(Relaxed).into()),
                    received: all
                        .received
                        .saturating_sub(self.clc_received.load(Relaxed).into()),
                    ..all
                }
            }
            Stage::Unconnected | Stage::Listening => Traffic::default(),
        }
    }
}
