// SPDX-License-Identifier: GPL-2.0

//! TCP sockets whose operations a [`Protocol`] takes over.
//!
//! The `struct sock` is TCP's own. Its `struct socket` has our operations, which ask the protocol
//! first and leave the rest to TCP. The protocol's state is attached to the socket's inode.
//!
//! | Type | What it is |
//! |---|---|
//! | [`Sock`] | A TCP `struct sock`, which is reference counted |
//! | [`Socket`] | A program's `struct socket`, borrowed for one call |
//! | [`OwnedSock`] | A sock without a descriptor, before `accept` or after `close` |
//! | [`Closing`] | A program's socket while it is being released |

mod accept;
mod accept_queue;
mod adoption;
mod attachment;
mod calls;
mod closing;
mod fields;
mod give_back;
mod handover;
mod identity;
mod in_band;
mod interface;
mod listener_ops;
mod message;
mod multipath;
mod namespace;
mod notifier;
mod ops;
mod option;
mod overlay;
mod owned_sock;
mod protocol;
mod registration;
mod sleep_slot;
mod smc_option;
mod sock;
mod socket;
mod splice;
mod wait;

pub use accept::Accept;
pub use accept_queue::{ExtraBacklog, FirstChild};
pub use adoption::{Candidate, Policy, Probes};
pub use attachment::Anchor;
pub use closing::{CloseMode, Closing};
pub use give_back::{attach_unused_sockets, is_paused, pause_until, GivenBack};
pub use handover::{Unread, UrgentMark};
pub use identity::Traffic;
pub use interface::{Hop, Interface, InterfaceName, PolicyEvents, PolicyWatch, Route};
pub use message::{Incoming, Outgoing};
pub use namespace::{Key, KeyStorage, Net, PerNet, PerNetRegistration};
pub use notifier::{InterfaceEvents, InterfaceWatch};
pub use option::{GetOption, OptionName, SetOption, StreamCounts};
pub use owned_sock::{EmptySocket, OwnedSock};
pub use protocol::{Protocol, Query, Registered, Waker};
pub use registration::Registration;
pub use sleep_slot::SleepSlot;
pub use smc_option::{client::SynAck, is_ours as smc_option_is_ours, HookUse};
pub use sock::{Flag, Sock, TcpState};
pub use socket::{Connect, Socket};
pub use wait::{poll, Timeout, Waiters};
