// SPDX-License-Identifier: GPL-2.0

//! Socket options. TCP stores them all; here are those that also concern the stream.

use super::{Carrier, SmcSocket};
use crate::{
    adopt,
    clc::{Options, Reason, VENDOR_ID},
    core::Mode,
    sys::{
        abi,
        errno::{ENOPROTOOPT, ENOTCONN, EOPNOTSUPP},
        net::{GetOption, OptionName, Protocol, Query, SetOption, Socket, StreamCounts, TcpState},
    },
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

const INFO: OptionName = OptionName::Smc(abi::SMC_RS_INFO as i32);
const ADOPT: OptionName = OptionName::Smc(abi::SMC_RS_ADOPT as i32);
const LIMIT_HANDSHAKES: OptionName = OptionName::Smc(abi::SMC_LIMIT_HS as i32);

/// Whether the option works on TCP's own bytes, and so would be bypassed by a stream.
fn needs_tcp(option: &SetOption<'_>) -> bool {
    match option.name() {
        OptionName::UpperLayer | OptionName::Signature | OptionName::IpsecPolicy => true,
        OptionName::Repair | OptionName::FastOpenConnect => {
            option.integer().is_some_and(|on| on > 0)
        }
        _ => false,
    }
}

impl SmcSocket {
    pub(super) fn set_option(self: &Arc<Self>, socket: &Socket, option: &SetOption<'_>) -> Result {
        let (name, needs_tcp) = (option.name(), needs_tcp(option));
        if name == ADOPT {
            return adopt::set_for_caller(option.integer().ok_or(EINVAL)? != 0);
        }
        if name == LIMIT_HANDSHAKES {
            self.limits_handshakes
                .store(option.checked_integer()? != 0, Relaxed);
            return Ok(());
        }
        let mut control = self.control.lock();
        // TCP has an errno of its own for Fast Open on a connection.
        if needs_tcp && self.hides_tcp() && name != OptionName::FastOpenConnect {
            return Err(EOPNOTSUPP);
        }
        let result = socket.tcp_set_option(option);
        // TLS can't be set before the connection exists, but asking says that it will be. IPsec is
        // found by the handshake, which tells the peer why.
        let asks_for_tls = name == OptionName::UpperLayer && result == Err(ENOTCONN);
        if needs_tcp && name != OptionName::IpsecPolicy && (result.is_ok() || asks_for_tls) {
            control.ruled_out = true;
            if let Some(listener) = self.as_listener() {
                listener.stop_offering(&self.sock, Reason::OPTION_UNSUPPORTED);
            }
        }
        drop(control);
        result?;
        let stats = &self.namespace.stats;
        match (self.stream(), name) {
            (Some(connection), OptionName::Cork) if !self.sock.is_corked() => {
                stats.count(connection.mode, |usage| usage.uncorks.add(1));
                connection.flush()
            }
            (Some(connection), OptionName::NoDelay) if option.integer() != Some(0) => {
                stats.count(connection.mode, |usage| usage.no_delays.add(1));
                connection.flush()
            }
            (Some(connection), OptionName::UserTimeout) => connection.reschedule(),
            (Some(connection), OptionName::UnsentLowWater) => connection.resume(),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn get_option(&self, option: &GetOption<'_>) -> Option<Result> {
        match option.name() {
            INFO => Some(option.reply(self.info().as_bytes())),
            LIMIT_HANDSHAKES => {
                Some(option.reply(i32::from(self.limits_handshakes.load(Relaxed)).as_bytes()))
            }
            OptionName::Smc(_) => Some(Err(ENOPROTOOPT)),
            OptionName::Info => Some(option.reply_with_info(&self.sock, &self.counts()?)),
            OptionName::MappedReceive => {
                let unread = self.query(Query::Unread)?;
                let ended = self
                    .stream()
                    .is_some_and(|connection| connection.received_so_far().is_none());
                // That is how TCP reports the end of the stream here.
                Some(if unread == 0 && ended {
                    Err(EIO)
                } else {
                    option.reply_with_nothing_mapped(unread)
                })
            }
            _ => None,
        }
    }

    fn info(&self) -> [u32; 5] {
        let (mode, reason, options) = match self.stream() {
            Some(connection) => (connection.mode, connection.reason(), connection.options()),
            None => (Mode::Tcp, Reason(self.reason.load(Relaxed)), Options::NONE),
        };
        let vendor = if options == Options::NONE {
            0
        } else {
            VENDOR_ID
        };
        let diagnosis = self.peer_diagnosis.load(Relaxed);
        [mode as u32, reason.0, diagnosis, vendor, options.0.into()]
    }

    fn counts(&self) -> Option<StreamCounts> {
        let empty = |state, held| StreamCounts {
            state,
            sent: 0,
            acknowledged: 0,
            received: 0,
            unsent: 0,
            held,
        };
        match self.carrier() {
            Carrier::Tcp => None,
            Carrier::Handshake => Some(empty(TcpState::SynSent, 0)),
            Carrier::Stream => {
                let mut counts = self.stream()?.counts();
                // TCP counts a client's SYN as a byte.
                counts.acknowledged = counts
                    .acknowledged
                    .saturating_add(self.is_client.load(Relaxed).into());
                Some(counts)
            }
            Carrier::Listener => Some(empty(TcpState::Listening, self.listener.as_ref()?.held())),
        }
    }
}
