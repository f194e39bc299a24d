// SPDX-License-Identifier: GPL-2.0

//! TCP sockets whose operations a [`Protocol`] takes over.
//!
//! The `struct sock` is TCP's own. Its `struct socket` has our operations, which ask the protocol
//! first and leave the rest to TCP. The protocol's state hangs from the sock.

mod attachment;
mod identity;
mod in_band;
mod interface;
mod message;
mod namespace;
mod notifier;
mod ops;
mod option;
mod registration;
mod shell;
mod smc_option;
mod sock;
mod socket;
mod splice;
mod wait;

pub use identity::Traffic;
pub use interface::{Interface, InterfaceName};
pub use message::{Incoming, Outgoing};
pub use namespace::{Key, Net, PerNet, PerNetRegistration};
pub use notifier::{InterfaceEvents, InterfaceWatch};
pub use option::{GetOption, OptionName, SetOption, StreamCounts};
pub use registration::Registration;
pub use shell::{Closing, Goodbye, Shell};
pub use smc_option::{is_ours as smc_option_is_ours, HookUse};
pub use sock::{Sock, TcpState};
pub use socket::{Connect, Socket};
pub use wait::{poll, Patience};

use kernel::{prelude::*, sync::Arc};

/// What an ioctl asks about the queues.
#[derive(Clone, Copy)]
pub enum Query {
    Unread,
    Unacknowledged,
    Unsent,
    AtMark,
}

/// Who is waking a watched socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waker {
    Tcp,
    /// Our own wake-ups are reported only until the socket has been accepted.
    Stream,
}

/// Where a method returns `None`, TCP does the work.
pub trait Protocol: Send + Sync + Sized + 'static {
    /// Makes the state when it is first needed. Without it the socket is plain TCP.
    fn new(sock: &Sock) -> Result<Arc<Self>>;
    /// The state has been put on its sock, which `accepted` says that a program has.
    fn attached(this: &Arc<Self>, accepted: bool);
    /// The last descriptor is gone. No other method is called after this has begun.
    fn release(this: &Arc<Self>, socket: Closing<'_>);

    fn connect(this: &Arc<Self>, socket: &Socket, request: &Connect<'_>) -> Result;
    fn listen(this: &Arc<Self>, socket: &Socket, backlog: i32) -> Result;
    /// The next child, and whether another is ready.
    fn accept(
        this: &Arc<Self>,
        socket: &Socket,
        nonblocking: bool,
    ) -> Option<Result<(Shell, bool)>>;
    fn shutdown(this: &Arc<Self>, socket: &Socket, how: i32) -> Result;
    /// Whether `getpeername` should succeed.
    fn has_peer(&self) -> Option<bool>;

    fn poll(this: &Arc<Self>) -> Option<u32>;
    fn send(this: &Arc<Self>, socket: &Socket, message: &mut Outgoing<'_>)
        -> Option<Result<usize>>;
    fn receive(
        this: &Arc<Self>,
        socket: &Socket,
        message: &mut Incoming<'_>,
    ) -> Option<Result<usize>>;
    /// Whether TCP's receive queue is not the program's to read.
    fn hides_tcp(&self) -> bool;
    /// A splice has ended after promising more.
    fn flush(&self);
    fn query(&self, query: Query) -> Option<u32>;

    fn set_option(this: &Arc<Self>, socket: &Socket, option: &SetOption<'_>) -> Result;
    fn get_option(&self, option: &GetOption<'_>) -> Option<Result>;
    /// Called under the sock's lock, after TCP has stored the new `SO_RCVLOWAT`.
    fn low_water_changed(&self);

    /// Called under the wait queue's lock. Returns whether the program's waiters should wake.
    fn woken(this: &Arc<Self>, by: Waker) -> bool;
    /// How many children that have left TCP's queue count against the backlog. Called
    /// in softirq context.
    fn held_children(&self) -> u32;
    /// Whether a SYN should be answered without the SMC option. Called in softirq context.
    fn is_congested(&self) -> bool;
}
