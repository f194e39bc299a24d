// SPDX-License-Identifier: GPL-2.0

//! The socket's operations, which behave as TCP's do but use an SMC connection once there is one.
//!
//! An SMC socket is a TCP socket, so binding, options and fallback are TCP's own. Its [`State`]
//! says what handles the other calls.

#![forbid(unsafe_code)]

mod connect;
mod events;
mod handshake;
mod listener;
mod listing;
mod options;
mod returning;
mod shutdown;
mod stats;
mod stream;
mod tcp_monitor;

use self::{
    events::PendingEvents,
    listener::{Child, Listener},
};
use crate::{
    adopt,
    clc::Reason,
    core::{Connection, Handshake, ListEntry, Namespace, Registry, ReturnStage},
    sys::{
        net::{
            Accept, Anchor, Closing, Connect, GetOption, HookUse, Incoming, Outgoing, Protocol,
            Query, Registered, SetOption, Sock, Socket, TcpState, Waker,
        },
        ArcCell, Atomic, Work, WorkItem,
    },
    wire::Instant,
};
use core::net::Ipv6Addr;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Relaxed, Release},
        new_mutex, Arc, Mutex, SetOnce,
    },
};

/// What handles the program's calls.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// TCP handles them, before `connect` or `listen` and after a fallback.
    Tcp = 0,
    /// The handshake is running, and the program sees a connection that is still being made.
    Handshake = 1,
    /// An SMC [`Connection`] carries the bytes.
    Stream = 2,
    /// The socket listens, and has a [`Listener`].
    Listener = 3,
    /// The program sees a connection, and the first bytes will decide whether it is SMC or TCP.
    Undecided = 4,
    /// TCP carries the program's bytes, but the peer's first bytes may still be a CLC message.
    SendingOnTcp = 5,
}

impl State {
    fn has_handshake(self) -> bool {
        matches!(self, Self::Handshake | Self::Undecided | Self::SendingOnTcp)
    }
}

/// What has to happen before a connection is SMC or TCP.
#[derive(Default)]
enum Opening {
    #[default]
    Nothing,
    /// A client's SYN is out. It may have caused this child, and then it may need no handshake.
    Connecting(Option<ARef<Sock>>),
    Handshake(KBox<Handshake>),
    /// A client in this kernel has made both ends, and the child only has to take its own.
    Paired,
}

/// The part of a socket that seldom changes. Its mutex is called the control lock.
#[derive(Default)]
struct Control {
    opening: Opening,
    /// A client holds this during its handshake, and a listener while it listens.
    hooks: Option<HookUse>,
    /// A listener holds this if it shares its port.
    probes: Option<adopt::ProbeUse>,
    /// A listener's child has this until it is accepted.
    child: Option<Child>,
    /// These two record a `shutdown` that came during the handshake.
    shut_read: bool,
    shut_write: bool,
    /// Set once TCP's FIN has come without SMC's end of stream. It has the number of bytes received
    /// by then, and the time by which more must arrive.
    orphaned_fin: Option<(u64, Instant)>,
    /// Whether the socket has been released, or given back to TCP.
    released: bool,
    /// The socket's entry in the list that sock_diag dumps.
    listing: Option<ListEntry>,
}

/// The state that is attached to each SMC socket.
#[pin_data]
pub struct SmcSocket {
    registered: Registered<Self>,
    anchor: Anchor<Self>,
    sock: ARef<Sock>,
    namespace: Arc<Namespace>,
    /// A [`State`]. It changes only under the control lock.
    state: Atomic<u32>,
    connection: ArcCell<Connection>,
    listener: SetOnce<Arc<Listener>>,
    is_client: Atomic<bool>,
    is_accepted: Atomic<bool>,
    /// `SMC_LIMIT_HS`.
    limits_handshakes: Atomic<bool>,
    /// The [`Reason`] why the connection isn't SMC.
    reason: Atomic<u32>,
    /// The diagnosis code in the peer's Decline, if it sent one.
    peer_diagnosis: Atomic<u32>,
    /// These two count the bytes on the TCP connection that were CLC messages or markers.
    clc_sent: Atomic<u32>,
    clc_received: Atomic<u32>,
    pending_events: PendingEvents,
    #[pin]
    control: Mutex<Control>,
    #[pin]
    work: Work<Self>,
}

impl SmcSocket {
    fn with_reason(registered: Registered<Self>, sock: &Sock, reason: Reason) -> Result<Arc<Self>> {
        let namespace = sock.net().get::<Namespace>().ok_or(ENODEV)?;
        let limits_handshakes = namespace.tunables.limit_smc_hs.load(Relaxed);
        let socket = pin_init!(Self {
            registered,
            anchor: Anchor::new(sock),
            sock: sock.into(),
            namespace,
            state: Atomic::new(State::Tcp as u32),
            connection: ArcCell::empty(),
            listener: SetOnce::new(),
            is_client: Atomic::new(false),
            is_accepted: Atomic::new(false),
            limits_handshakes: Atomic::new(limits_handshakes),
            reason: Atomic::new(reason.0),
            peer_diagnosis: Atomic::new(0),
            clc_sent: Atomic::new(0),
            clc_received: Atomic::new(0),
            pending_events: PendingEvents::new(),
            control <- new_mutex!(Control::default()),
            work <- Work::new(),
        });
        Arc::pin_init(socket, GFP_KERNEL_ACCOUNT)
    }

    #[inline]
    fn state(&self) -> State {
        match self.state.load(Acquire) {
            1 => State::Handshake,
            2 => State::Stream,
            3 => State::Listener,
            4 => State::Undecided,
            5 => State::SendingOnTcp,
            _ => State::Tcp,
        }
    }

    /// The caller holds the control lock.
    fn set_state(&self, state: State) {
        self.state.store(state as u32, Release);
    }

    /// Records why the connection isn't SMC, and forgets the byte counts of any earlier handshake.
    fn set_reason(&self, reason: Reason, peer_diagnosis: Reason) {
        self.reason.store(reason.0, Relaxed);
        self.peer_diagnosis.store(peer_diagnosis.0, Relaxed);
        self.clc_sent.store(0, Relaxed);
        self.clc_received.store(0, Relaxed);
    }

    /// Returns the SMC connection, if that carries the socket's bytes.
    #[inline]
    fn stream(&self) -> Option<Arc<Connection>> {
        (self.state() == State::Stream)
            .then(|| self.connection.get())
            .flatten()
    }

    fn as_listener(&self) -> Option<&Arc<Listener>> {
        self.listener
            .as_ref()
            .filter(|_| self.state() == State::Listener)
    }

    /// Stops everything that runs on the socket's behalf, and returns its [`Child`] and its
    /// connection for the caller to close. Sleeps.
    fn tear_down(self: &Arc<Self>) -> (Option<Child>, Option<Arc<Connection>>) {
        let mut control = self.control.lock();
        control.released = true;
        control.opening = Opening::Nothing;
        control.hooks = None;
        control.probes = None;
        if let Some((list_entry, registry)) = control.listing.take().zip(Registry::get()) {
            registry.sockets.remove(list_entry);
        }
        let parts = (control.child.take(), self.stream());
        drop(control);
        self.stop_listening();
        parts
    }
}

impl WorkItem for SmcSocket {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(this: &Arc<Self>) {
        match this.as_listener() {
            Some(listener) => {
                this.dequeue_children(listener);
                listener.wake_for_plain_child();
                this.expire_spares(listener);
            }
            None => this.process_events(),
        }
    }
}

impl Protocol for SmcSocket {
    fn new(registered: Registered<Self>, sock: &Sock) -> Result<Arc<Self>> {
        // If the socket is in use already, there was no memory for its state when it connected.
        let reason = if sock.is(TcpState::Closed) {
            Reason::NONE
        } else {
            Reason::MEMORY
        };
        Self::with_reason(registered, sock, reason)
    }

    fn anchor(&self) -> &Anchor<Self> {
        &self.anchor
    }

    fn attached(this: &Arc<Self>, accepted: bool) {
        this.is_accepted.store(accepted, Relaxed);
        // Without the memory for an entry in the list, the socket works but isn't listed.
        let list = |registry: Arc<Registry>| registry.sockets.insert(this.clone()).ok();
        this.control.lock().listing = Registry::get().and_then(list);
    }

    fn release(this: &Arc<Self>, socket: Closing<'_>) {
        let (_, stream) = this.tear_down();
        this.cancel_timer();
        if let Some(connection) = stream {
            connection.close(socket);
        }
    }

    fn connect(this: &Arc<Self>, socket: &Socket, request: &Connect<'_>) -> Result {
        if request.disconnects() {
            this.disconnect(socket, request)
        } else {
            this.connect(socket, request)
        }
    }

    fn listen(this: &Arc<Self>, socket: &Socket, backlog: i32) -> Result {
        this.listen(socket, backlog)
    }

    fn started_listening(this: &Arc<Self>, socket: &Socket) {
        if this.sock.is(TcpState::Listening) {
            this.start_listening(&mut this.control.lock(), socket);
        }
    }

    fn accept(this: &Arc<Self>, socket: &Socket, call: &Accept<'_>) -> Option<Result> {
        Some(this.accept(this.as_listener()?, socket, call))
    }

    fn shutdown(this: &Arc<Self>, socket: &Socket, how: i32) -> Result {
        this.shutdown(socket, how)
    }

    fn has_peer(&self) -> Option<bool> {
        Some(!self.stream()?.is_closed())
    }

    #[inline]
    fn poll(this: &Arc<Self>, socket: &Socket) -> Option<u32> {
        this.readiness(socket)
    }

    #[inline]
    fn send(
        this: &Arc<Self>,
        socket: &Socket,
        message: &mut Outgoing<'_>,
    ) -> Option<Result<usize>> {
        this.send(socket, message)
    }

    #[inline]
    fn receive(
        this: &Arc<Self>,
        socket: &Socket,
        message: &mut Incoming<'_>,
    ) -> Option<Result<usize>> {
        this.receive(socket, message)
    }

    fn hides_tcp(&self) -> bool {
        match self.state() {
            State::Tcp | State::Listener => false,
            State::Stream => self.return_stage() != ReturnStage::Done,
            State::Handshake | State::Undecided | State::SendingOnTcp => true,
        }
    }

    fn flush(&self) {
        if let Some(connection) = self.stream().filter(|_| !self.sock.is_corked()) {
            connection.flush();
        }
    }

    fn query(&self, query: Query) -> Option<u32> {
        match self.state() {
            State::Handshake | State::Undecided => Some(0),
            State::SendingOnTcp => matches!(query, Query::Unread | Query::AtMark).then_some(0),
            _ => self.stream()?.query(query),
        }
    }

    fn set_option(this: &Arc<Self>, socket: &Socket, option: &SetOption<'_>) -> Result {
        this.set_option(socket, option)
    }

    fn get_option(&self, option: &GetOption<'_>) -> Option<Result> {
        self.get_option(option)
    }

    fn low_water_changed(&self) {
        self.apply_low_water();
    }

    fn woken(this: &Arc<Self>, by: Waker) -> bool {
        this.woken(by)
    }

    fn backlog_is_full(&self) -> bool {
        self.as_listener().is_some_and(|it| it.backlog_is_full())
    }

    fn offers_smc(&self, client: Option<Ipv6Addr>) -> bool {
        self.answers_with_smc(client)
    }

    fn admit_child(&self) -> bool {
        self.as_listener().is_none_or(|it| it.admit_child())
    }

    fn child_created(this: &Arc<Self>, child: Option<&Sock>) {
        if let Some(listener) = this.as_listener() {
            listener.child_created(this, child);
        }
    }

    fn listen_stopping(&self) {
        if let Some(listener) = self.listener.as_ref() {
            listener.listen_stopping();
        }
    }
}
