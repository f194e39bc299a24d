// SPDX-License-Identifier: GPL-2.0

//! The socket's operations: TCP's behaviour, over a connection once there is one.
//!
//! An SMC socket is a TCP socket, so binding, options and fallback are TCP's own. Its [`Carrier`]
//! says who does the rest.

#![forbid(unsafe_code)]

mod account;
mod connect;
mod listener;
mod negotiate;
mod options;
mod stream;

use self::listener::{Child, Listener};
use crate::{
    clc::Reason,
    core::{Connection, Handshake, Namespace, Registry, Ticket},
    sys::{
        net::{
            Closing, Connect, GetOption, HookUse, Incoming, Outgoing, Protocol, Query, SetOption,
            Shell, Sock, Socket, TcpState, Waker,
        },
        ArcCell, Job, Worker,
    },
    wire::Instant,
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, Relaxed, Release},
        new_mutex, Arc, Mutex, SetOnce,
    },
};

/// Who answers the program's calls.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Carrier {
    /// Before `connect` or `listen`, and after a fallback.
    Tcp = 0,
    /// The program sees a connection that is still being made.
    Handshake = 1,
    Stream = 2,
    Listener = 3,
}

/// What changes seldom, and may sleep while it does.
#[derive(Default)]
struct Control {
    handshake: Option<KBox<Handshake>>,
    /// Held by a client during its handshake, and by a listener that has offered SMC.
    hooks: Option<HookUse>,
    /// A listener's child, until it is accepted.
    child: Option<Child>,
    /// An option has ruled SMC out.
    ruled_out: bool,
    /// What `shutdown` asked for during the handshake.
    shut_read: bool,
    shut_write: bool,
    /// How much the peer had sent when its FIN came without an end of stream, and until when it
    /// may stay at that.
    orphaned_fin: Option<(u64, Instant)>,
    released: bool,
    listing: Option<Ticket>,
}

#[pin_data]
pub struct SmcSocket {
    sock: ARef<Sock>,
    namespace: Arc<Namespace>,
    carrier: Atomic<u32>,
    connection: ArcCell<Connection>,
    listener: SetOnce<Arc<Listener>>,
    is_client: Atomic<bool>,
    is_accepted: Atomic<bool>,
    /// `SMC_LIMIT_HS`.
    limits_handshakes: Atomic<bool>,
    reason: Atomic<u32>,
    peer_diagnosis: Atomic<u32>,
    /// After a fallback, how many of TCP's bytes were the handshake's.
    clc_sent: Atomic<u32>,
    clc_received: Atomic<u32>,
    cues: negotiate::Cues,
    #[pin]
    control: Mutex<Control>,
    #[pin]
    job: Job<Self>,
}

impl SmcSocket {
    fn with_reason(sock: &Sock, reason: Reason) -> Result<Arc<Self>> {
        let namespace = sock.net().get::<Namespace>().ok_or(ENODEV)?;
        let limits_handshakes = namespace.tunables.limit_smc_hs.load(Relaxed);
        let socket = pin_init!(Self {
            sock: sock.into(),
            namespace,
            carrier: Atomic::new(Carrier::Tcp as u32),
            connection: ArcCell::empty(),
            listener: SetOnce::new(),
            is_client: Atomic::new(false),
            is_accepted: Atomic::new(false),
            limits_handshakes: Atomic::new(limits_handshakes),
            reason: Atomic::new(reason.0),
            peer_diagnosis: Atomic::new(0),
            clc_sent: Atomic::new(0),
            clc_received: Atomic::new(0),
            cues: negotiate::Cues::new(),
            control <- new_mutex!(Control::default()),
            job <- Job::new(),
        });
        Arc::pin_init(socket, GFP_KERNEL_ACCOUNT)
    }

    #[inline]
    fn carrier(&self) -> Carrier {
        match self.carrier.load(Acquire) {
            1 => Carrier::Handshake,
            2 => Carrier::Stream,
            3 => Carrier::Listener,
            _ => Carrier::Tcp,
        }
    }

    /// Only with the control lock.
    fn set_carrier(&self, carrier: Carrier) {
        self.carrier.store(carrier as u32, Release);
    }

    fn explain(&self, reason: Reason, peer_diagnosis: Reason) {
        self.reason.store(reason.0, Relaxed);
        self.peer_diagnosis.store(peer_diagnosis.0, Relaxed);
        self.clc_sent.store(0, Relaxed);
        self.clc_received.store(0, Relaxed);
    }

    #[inline]
    fn stream(&self) -> Option<Arc<Connection>> {
        (self.carrier() == Carrier::Stream)
            .then(|| self.connection.get())
            .flatten()
    }

    fn as_listener(&self) -> Option<&Arc<Listener>> {
        self.listener
            .as_ref()
            .filter(|_| self.carrier() == Carrier::Listener)
    }

    /// Stops everything that runs on the socket's behalf. Returns its child part and its stream.
    fn retire(self: &Arc<Self>) -> (Option<Child>, Option<Arc<Connection>>) {
        let mut control = self.control.lock();
        control.released = true;
        control.handshake = None;
        control.hooks = None;
        if let Some((ticket, registry)) = control.listing.take().zip(Registry::get()) {
            registry.sockets.remove(ticket);
        }
        let parts = (control.child.take(), self.stream());
        drop(control);
        self.stop_listening();
        parts
    }
}

impl Worker for SmcSocket {
    fn job(&self) -> &Job<Self> {
        &self.job
    }

    fn run(this: &Arc<Self>) {
        match this.as_listener() {
            Some(listener) => this.take_in_children(listener),
            None => this.attend(),
        }
    }
}

impl Protocol for SmcSocket {
    fn new(sock: &Sock) -> Result<Arc<Self>> {
        // A socket that is in use has been plain TCP so far, for lack of memory.
        Self::with_reason(
            sock,
            if sock.is(TcpState::Closed) {
                Reason::NONE
            } else {
                Reason::MEMORY
            },
        )
    }

    fn attached(this: &Arc<Self>, accepted: bool) {
        this.is_accepted.store(accepted, Relaxed);
        // Without the memory for a place in the list, it works unlisted.
        let list = |registry: Arc<Registry>| registry.sockets.insert(this.clone()).ok();
        this.control.lock().listing = Registry::get().and_then(list);
    }

    fn release(this: &Arc<Self>, socket: Closing<'_>) {
        let (_, stream) = this.retire();
        this.cancel_deadline();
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

    fn accept(
        this: &Arc<Self>,
        socket: &Socket,
        nonblocking: bool,
    ) -> Option<Result<(Shell, bool)>> {
        Some(this.accept(this.as_listener()?, socket, nonblocking))
    }

    fn shutdown(this: &Arc<Self>, socket: &Socket, how: i32) -> Result {
        this.shutdown(socket, how)
    }

    fn has_peer(&self) -> Option<bool> {
        Some(!self.stream()?.is_closed())
    }

    #[inline]
    fn poll(this: &Arc<Self>) -> Option<u32> {
        this.readiness()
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
        matches!(self.carrier(), Carrier::Handshake | Carrier::Stream)
    }

    fn flush(&self) {
        if let Some(connection) = self.stream().filter(|_| !self.sock.is_corked()) {
            connection.flush();
        }
    }

    fn query(&self, query: Query) -> Option<u32> {
        match self.carrier() {
            Carrier::Handshake => Some(0),
            _ => Some(self.stream()?.query(query)),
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

    fn held_children(&self) -> u32 {
        self.listener.as_ref().map_or(0, |it| it.backlog_taken())
    }

    fn is_congested(&self) -> bool {
        let has_low_limit = self.limits_handshakes.load(Relaxed);
        let listener = self.listener.as_ref();
        listener.is_some_and(|listener| listener.refuses_handshake(has_low_limit))
    }
}
