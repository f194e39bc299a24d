// SPDX-License-Identifier: GPL-2.0

//! The interface between the socket layer's calls and the protocol that answers them.

use super::{
    Accept, Anchor, Closing, Connect, GetOption, Incoming, Outgoing, SetOption, Sock, Socket,
};
use core::{marker::PhantomData, net::Ipv6Addr};
use kernel::{prelude::*, sync::Arc};

/// What an ioctl asks about a socket's queues.
#[derive(Clone, Copy)]
pub enum Query {
    /// `SIOCINQ`.
    Unread,
    /// `SIOCOUTQ`.
    Unacknowledged,
    /// `SIOCOUTQNSD`.
    Unsent,
    /// `SIOCATMARK`.
    AtMark,
}

/// The source of a wake-up on a watched socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waker {
    Tcp,
    /// The module itself. These wake-ups are reported only until the socket has been accepted.
    Stream,
}

/// Proof that `P` is the registered protocol, and so the type of every socket's state.
///
/// # Invariants
///
/// `P` is the type argument of the one call of `Registration::new` that claimed the tables.
pub struct Registered<P>(PhantomData<fn(P) -> P>);

impl<P> Registered<P> {
    /// # Safety
    ///
    /// `P` is the registered protocol.
    pub(super) unsafe fn new() -> Self {
        Self(PhantomData)
    }
}

impl<P> Clone for Registered<P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Registered<P> {}

/// A socket's state, and the operations on it. Where a method returns `None`, TCP does the work.
pub trait Protocol: Send + Sync + Sized + 'static {
    /// Creates the state when it is first needed. If this fails, the socket is plain TCP.
    fn new(registered: Registered<Self>, sock: &Sock) -> Result<Arc<Self>>;
    fn anchor(&self) -> &Anchor<Self>;
    /// Called once the state is attached. `accepted` says whether a program has the socket.
    fn attached(this: &Arc<Self>, accepted: bool);
    /// Called when the last descriptor is gone. No other method is called after this has begun.
    fn release(this: &Arc<Self>, socket: Closing<'_>);

    fn connect(this: &Arc<Self>, socket: &Socket, request: &Connect<'_>) -> Result;
    fn listen(this: &Arc<Self>, socket: &Socket, backlog: i32) -> Result;
    /// Called instead of `listen` for an MPTCP socket, after MPTCP has made the sock listen.
    fn started_listening(this: &Arc<Self>, socket: &Socket);
    fn accept(this: &Arc<Self>, socket: &Socket, call: &Accept<'_>) -> Option<Result>;
    fn shutdown(this: &Arc<Self>, socket: &Socket, how: i32) -> Result;
    /// Returns whether `getpeername` should succeed.
    fn has_peer(&self) -> Option<bool>;

    /// Returns the socket's [`poll`](super::poll) events.
    fn poll(this: &Arc<Self>, socket: &Socket) -> Option<u32>;
    fn send(this: &Arc<Self>, socket: &Socket, message: &mut Outgoing<'_>)
        -> Option<Result<usize>>;
    fn receive(
        this: &Arc<Self>,
        socket: &Socket,
        message: &mut Incoming<'_>,
    ) -> Option<Result<usize>>;
    /// Returns whether the program must not read TCP's receive queue.
    fn hides_tcp(&self) -> bool;
    /// Called when a splice that promised more bytes has ended.
    fn flush(&self);
    /// Answers an ioctl.
    fn query(&self, query: Query) -> Option<u32>;

    fn set_option(this: &Arc<Self>, socket: &Socket, option: &SetOption<'_>) -> Result;
    fn get_option(&self, option: &GetOption<'_>) -> Option<Result>;
    /// Called under the sock's lock, after TCP has stored the new `SO_RCVLOWAT`.
    fn low_water_changed(&self);

    /// Called under the wait queue's lock. Returns whether the program's waiters should wake.
    fn woken(this: &Arc<Self>, by: Waker) -> bool;

    // The remaining methods concern a listener, and must not sleep.

    /// Returns whether to drop a SYN because of children that TCP doesn't count.
    fn backlog_is_full(&self) -> bool;
    /// Returns whether the SYN-ACK for a SYN with the SMC option gets the option too. `client` is
    /// the SYN's source address, if that is known.
    fn offers_smc(&self, client: Option<Ipv6Addr>) -> bool;
    /// Returns whether TCP may create a child that will negotiate. If so, `child_created` follows.
    fn admit_child(&self) -> bool;
    /// Called after TCP has tried to create a child, with the one that it will queue. That is locked.
    fn child_created(this: &Arc<Self>, child: Option<&Sock>);
    /// Called just before TCP stops listening and empties its queue. Interrupts may be off.
    fn listen_stopping(&self);
}
