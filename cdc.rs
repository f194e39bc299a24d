// SPDX-License-Identifier: GPL-2.0

//! Connection data control (CDC): cursors, flow control, urgent data and closing.
//!
//! Each direction of a connection is a ring in the receiver's memory, which on SMC-R is an RMBE. A
//! [`Message`] states all that its sender knows: how far it has written, how far it has read, and
//! its flags. A later message therefore replaces an earlier one. [`Flow`] is one end's view; it
//! moves no bytes itself. On SMC-R, [`Sender`] and [`Receiver`] number the messages, and keep the
//! stream whole when it moves to another link. [`Return`] moves it back to its TCP connection.
//!
//! RFC 7609 has the data flows in section 4.7, failover in 4.6, closing in 4.8 and the message in
//! appendix A.4. `net/smc/smc_cdc.h` is the reference for SMC-D.

#![forbid(unsafe_code)]

mod bundle;
mod cursor;
mod flow;
mod inbound;
mod message;
mod outbound;
mod receiver;
mod resize;
mod sender;
mod tcp_return;

pub use bundle::{Bundle, Record};
pub use cursor::{Cursor, Span};
pub use flow::{Changes, Flow, Phase, Reset};
pub use inbound::{Inbound, Reading, UrgentByte};
pub use message::{flag, Header, Message, Packet};
pub use receiver::{Receiver, Verdict};
pub use resize::{Answer, Offer, Sizes};
pub use sender::{Delivery, Sender};
pub use tcp_return::{Fault, Marker, Parsed, Return, Step, TcpView};

/// The peer sent an impossible cursor, or an impossible offer or answer about an elastic ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadCursor;

/// A bundle ends inside a record, or holds something other than a CDC message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadBundle;
