// SPDX-License-Identifier: GPL-2.0

//! Connection data control: cursors, flow control, urgent data and closing.
//!
//! Each direction of a connection is a ring in the receiver's memory. A [`Message`] states all that
//! its sender knows: how far it has written, how far it has read, and its flags. A later message
//! therefore replaces an earlier one. [`Flow`] is one end's view; it moves no bytes itself.
//! On SMC-R, [`Sender`] and [`Receiver`] number the messages, and keep the stream whole when it moves
//! to another link.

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

pub use bundle::{Bundle, Record};
pub use cursor::{Cursor, Span};
pub use flow::{Flow, Phase, Reset};
pub use inbound::{Inbound, UrgentByte};
pub use message::{flag, Header, Message, Packet};
pub use receiver::{Receiver, Verdict};
pub use resize::{Answer, Offer, Sizes};
pub use sender::{Delivery, Sender};

/// The peer sent a cursor, or a word about rings, that can't be true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadCursor;

/// A bundle ends inside a record, or has something else in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadBundle;
