// SPDX-License-Identifier: GPL-2.0

//! Socket options. TCP stores them all, and this file handles those that also concern SMC.

use super::{SmcSocket, State};
use crate::{
    adopt,
    clc::{Options, Reason, VENDOR_ID},
    core::{Connection, Mode},
    sys::{
        abi,
        errno::{ENOPROTOOPT, ENOTCONN, EOPNOTSUPP},
        net::{
            Flag, GetOption, OptionName, Protocol, Query, SetOption, Socket, StreamCounts, TcpState,
        },
    },
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

const INFO: OptionName = OptionName::Smc(abi::SMC_RS_INFO as i32);
const ADOPT: OptionName = OptionName::Smc(abi::SMC_RS_ADOPT as i32);
const RETURN: OptionName = OptionName::Smc(abi::SMC_RS_RETURN as i32);
const LIMIT_HANDSHAKES: OptionName = OptionName::Smc(abi::SMC_LIMIT_HS as i32);

/// Returns whether the option acts on TCP's own bytes, which an SMC connection would bypass.
fn needs_tcp(option: &SetOption<'_>) -> bool {
    match option.name() {
        OptionName::UpperLayer | OptionName::Signature | OptionName::IpsecPolicy => true,
        OptionName::Repair => option.integer().is_some_and(|on| on > 0),
        _ => false,
    }
}

/// Returns whether the option acts on TCP's segments, and so would do nothing on an SMC connection.
fn needs_segments(option: &SetOption<'_>) -> bool {
    match option.name() {
        OptionName::Filter => true,
        OptionName::Timestamps | OptionName::Delay => option.integer().is_some_and(|it| it != 0),
        OptionName::Pacing => option.integer().is_some_and(|rate| rate != -1),
        _ => false,
    }
}

impl SmcSocket {
    pub(super) fn set_option(self: &Arc<Self>, socket: &Socket, option: &SetOption<'_>) -> Result {
        match option.name() {
            ADOPT => adopt::set_for_caller(option.integer().ok_or(EINVAL)? != 0),
            RETURN if option.checked_integer()? == 0 => Ok(()),
            RETURN => self.return_and_wait(socket),
            LIMIT_HANDSHAKES => {
                let is_on = option.checked_integer()? != 0;
                self.limits_handshakes.store(is_on, Relaxed);
                Ok(())
            }
            _ => {
                self.set_tcp_option(socket, option)?;
                if let Some(connection) = self.stream() {
                    self.apply_option(&connection, option);
                }
                Ok(())
            }
        }
    }

    /// Has TCP store an option, unless that needs TCP's bytes and the connection can't return.
    fn set_tcp_option(self: &Arc<Self>, socket: &Socket, option: &SetOption<'_>) -> Result {
        let name = option.name();
        // This may read user memory, so it comes before the lock.
        let needs_tcp = needs_tcp(option);
        if (needs_tcp || needs_segments(option))
            && self.return_and_wait(socket) == Err(ERESTARTNOINTR)
        {
            return Err(ERESTARTNOINTR);
        }
        let _control = self.control.lock();
        if needs_tcp && self.hides_tcp() {
            return Err(EOPNOTSUPP);
        }
        let result = socket.tcp_set_option(option);
        // TLS can't be set before the connection exists, but the request shows that it will be.
        if name == OptionName::UpperLayer && result == Err(ENOTCONN) {
            self.sock.set(Flag::WantsUpperLayer);
        }
        result
    }

    /// Makes the SMC connection act on an option that TCP has just stored.
    fn apply_option(&self, connection: &Arc<Connection>, option: &SetOption<'_>) {
        let stats = &self.namespace.stats;
        match option.name() {
            OptionName::Cork if !self.sock.is_corked() => {
                stats.count(connection.mode, |usage| usage.uncorks.add(1));
                connection.flush()
            }
            OptionName::NoDelay if option.integer() != Some(0) => {
                stats.count(connection.mode, |usage| usage.no_delays.add(1));
                connection.flush()
            }
            OptionName::UserTimeout => connection.update_timer(),
            OptionName::UnsentLowWater => connection.resume(),
            _ => {}
        }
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
                // TCP reports the end of the stream to this option as `EIO`.
                Some(if unread == 0 && ended {
                    Err(EIO)
                } else {
                    option.reply_with_nothing_mapped(unread)
                })
            }
            _ => None,
        }
    }

    /// Returns the value of `SMC_RS_INFO`.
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

    /// Returns the figures that replace TCP's in `TCP_INFO`, or `None` if TCP's are right.
    fn counts(&self) -> Option<StreamCounts> {
        let empty = |state, held| StreamCounts {
            state,
            sent: 0,
            acknowledged: 0,
            received: 0,
            unsent: 0,
            held,
        };
        match self.state() {
            State::Tcp | State::Undecided | State::SendingOnTcp => None,
            State::Handshake => Some(empty(TcpState::SynSent, 0)),
            State::Stream => {
                let mut counts = self.stream().filter(|it| !it.has_returned())?.counts();
                // TCP counts a client's SYN as a byte.
                counts.acknowledged = counts
                    .acknowledged
                    .saturating_add(self.is_client.load(Relaxed).into());
                Some(counts)
            }
            State::Listener => Some(empty(
                TcpState::Listening,
                self.listener.as_ref()?.uncounted_children(),
            )),
        }
    }
}
