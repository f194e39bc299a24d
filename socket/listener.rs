// SPDX-License-Identifier: GPL-2.0

//! A listening socket.
//!
//! A client on the C module gives up on its handshake after a few seconds, however long the program
//! takes to accept. So a child that has agreed on SMC leaves TCP's queue at once, negotiates, and
//! then waits in the listener's own list. Plain children stay in TCP's queue.
//!
//! | File | Job |
//! |---|---|
//! | `admission` | The backlog, and the answer to each SYN |
//! | `dequeue` | Taking children out of TCP's queue, and migrating them |
//! | `local_client` | Letting a client in this kernel do that for its own connection |
//! | `children` | The list of those children, and the stage of each |
//! | `accept` | `accept` and `poll` |
//! | `spares` | The sockets that children have until `accept`, kept for reuse |

mod accept;
mod admission;
mod children;
mod counter;
mod dequeue;
mod local_client;
mod spares;

pub use self::{children::Child, local_client::LocalChild};

use self::{children::Children, counter::Counter, spares::Spares};
use super::{Control, SmcSocket, State};
use crate::{
    adopt,
    clc::Reason,
    sys::{
        self,
        net::{ExtraBacklog, HookUse, OwnedSock, Sock, Socket, TcpState},
        Atomic,
    },
};
use kernel::{
    prelude::*,
    sync::{aref::ARef, atomic::Relaxed, new_mutex, Arc, Mutex},
};

/// The state of a listening socket. A socket that stops listening keeps it for the next time.
#[pin_data]
pub struct Listener {
    sock: ARef<Sock>,
    /// Whether the socket has a [`HookUse`], without which it can't send the SMC option.
    has_hooks: Atomic<bool>,
    /// The children that have agreed on SMC and are still in TCP's queue.
    queued_smc: Counter,
    /// The number of [`LocalChild`] values for this listener.
    left_to_clients: Counter,
    /// The children that have left TCP's queue, or are about to, and can't be accepted yet.
    negotiating: Counter,
    /// The children that have left TCP's queue and can be accepted.
    ready: Counter,
    /// How many ready children TCP's count of its queue includes.
    extra_backlog: ExtraBacklog,
    /// Whether TCP has stopped listening, or may be about to.
    is_stopping: Atomic<bool>,
    /// Until when the program counts as accepting, in milliseconds.
    active_until: Atomic<u64>,
    /// Until when a SYN that was answered with SMC may get its child, in milliseconds.
    offered_until: Atomic<u64>,
    /// The SYNs that were refused SMC because of the limit on handshakes, and have no child yet.
    refused: Counter,
    /// Until when the children of those SYNs may come, in milliseconds.
    refused_until: Atomic<u64>,
    /// The children of refused SYNs that have yet to be accepted.
    refused_children: Counter,
    /// How many plain children have been accepted.
    plain_accepted: Atomic<u64>,
    /// This lock is held while a child is taken from TCP's queue. It keeps a child for whose state
    /// there was no memory, with the number of plain children that were before it.
    #[pin]
    dequeue_lock: Mutex<Option<(OwnedSock, u32)>>,
    #[pin]
    children: Mutex<Children>,
    #[pin]
    spares: Mutex<Spares>,
}

impl Listener {
    fn new(sock: &Sock) -> Result<Arc<Self>> {
        let listener = pin_init!(Self {
            sock: sock.into(),
            has_hooks: Atomic::new(false),
            queued_smc: Counter::zero(),
            left_to_clients: Counter::zero(),
            negotiating: Counter::zero(),
            ready: Counter::zero(),
            extra_backlog: ExtraBacklog::none(),
            is_stopping: Atomic::new(false),
            active_until: Atomic::new(0),
            offered_until: Atomic::new(0),
            refused: Counter::zero(),
            refused_until: Atomic::new(0),
            refused_children: Counter::zero(),
            plain_accepted: Atomic::new(0),
            dequeue_lock <- new_mutex!(None),
            children <- new_mutex!(Children::new()),
            spares <- new_mutex!(Spares::default()),
        });
        Arc::pin_init(listener, GFP_KERNEL_ACCOUNT)
    }

    /// Resets what is left from the last time that the socket listened.
    fn start(&self, has_hooks: bool) {
        self.has_hooks.store(has_hooks, Relaxed);
        self.is_stopping.store(false, Relaxed);
        self.queued_smc.clear();
        self.refused_children.clear();
        self.children.lock().open();
    }
}

impl SmcSocket {
    pub(super) fn listen(self: &Arc<Self>, socket: &Socket, backlog: i32) -> Result {
        let mut control = self.control.lock();
        if !socket.is_unconnected()
            || !self.sock.is(TcpState::Closed)
            || !self.start_listening(&mut control, socket)
        {
            return socket.tcp_listen(backlog);
        }
        socket
            .tcp_listen(backlog)
            .inspect_err(|_| self.leave_listening_to_tcp(&mut control))
    }

    /// Makes the socket a listener of ours, and returns whether it could. Without the memory for
    /// that, the socket listens as plain TCP.
    pub(super) fn start_listening(&self, control: &mut Control, socket: &Socket) -> bool {
        if self.state() != State::Tcp || !socket.has_file() || control.released {
            return false;
        }
        if self.listener.as_ref().is_none() {
            if let Ok(listener) = Listener::new(&self.sock) {
                self.listener.populate(listener);
            }
        }
        let Some(listener) = self.listener.as_ref() else {
            return false;
        };
        control.hooks = HookUse::new(&self.sock).ok();
        // A later listener on this port has to be adopted, since TCP may migrate children to it.
        control.probes = if self.sock.reuses_port() {
            adopt::ProbeUse::new().ok()
        } else {
            None
        };
        listener.start(control.hooks.is_some());
        self.set_reason(Reason::NONE, Reason::NONE);
        self.set_state(State::Listener);
        socket.watch_listener();
        true
    }

    pub(super) fn leave_listening_to_tcp(&self, control: &mut Control) {
        control.hooks = None;
        control.probes = None;
        self.set_state(State::Tcp);
        self.sock.unwatch();
        self.sock.set_smc_option(false);
    }

    /// Runs a call of TCP's that may stop the listener, with no extra backlog during the call.
    pub(super) fn with_listen_stopping(&self, call: impl FnOnce() -> Result) -> Result {
        let Some(listener) = self.as_listener() else {
            return call();
        };
        listener.listen_stopping();
        let result = call();
        if self.sock.is(TcpState::Listening) {
            listener.is_stopping.store(false, Relaxed);
            listener.update_backlog();
        }
        result
    }

    /// If TCP has stopped listening or the socket is released, migrates or resets the children that
    /// have left TCP's queue. Sleeps.
    pub(super) fn stop_listening(self: &Arc<Self>) {
        sys::might_sleep();
        let Some(listener) = self.listener.as_ref() else {
            return;
        };
        let mut control = self.control.lock();
        if self.state() != State::Listener
            || (self.sock.is(TcpState::Listening) && !control.released)
        {
            return;
        }
        self.leave_listening_to_tcp(&mut control);
        drop(control);
        self.migrate_or_reset_children(listener);
        listener.free_spares();
        self.sock.wake_all(0);
    }
}
