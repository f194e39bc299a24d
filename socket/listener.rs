// SPDX-License-Identifier: GPL-2.0

//! `listen` and `accept`.
//!
//! A client gives up on its handshake after a few seconds, however long the program takes to accept.
//! So children leave TCP's queue at once, negotiate, and wait here. They still count against the
//! backlog, but for those that negotiate while the program is there to accept. TCP's would be gone
//! by then, and otherwise silent clients could keep all others out.

use super::{Carrier, Control, SmcSocket};
use crate::{
    adopt,
    clc::Reason,
    core::Handshake,
    sys::{
        self,
        errno::ECONNABORTED,
        net::{poll, Goodbye, HookUse, Shell, Sock, Socket, TcpState},
        Worker,
    },
    wire::{Instant, Role},
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, Full, Relaxed},
        new_mutex, Arc, Mutex,
    },
};

/// How soon to try again when there is no memory for a child.
const RETRY_MS: u32 = 20;
/// With `SMC_LIMIT_HS`, new clients get TCP while this many children are not ready.
const LOW_HANDSHAKE_LIMIT: u32 = 64;
/// The same without it, unless the backlog is larger.
const HANDSHAKE_LIMIT: u32 = 4096;
/// How long after `accept` or `poll` a program still counts as being there.
const ATTENTION_MS: u32 = 1000;
/// How long after a SYN was refused SMC its child may come.
const REFUSAL_MS: u32 = 3000;

/// What a socket has until it is accepted.
pub struct Child {
    shell: Shell,
    listener: Arc<Listener>,
    /// With `TCP_DEFER_ACCEPT`, until when it waits for its first bytes.
    defer_until: Option<Instant>,
    offered: bool,
}

impl Child {
    /// The sock whose cgroup pays for it.
    pub fn payer(&self) -> &Sock {
        &self.listener.sock
    }
}

struct Place {
    socket: Arc<SmcSocket>,
    ready: bool,
}

#[pin_data]
pub struct Listener {
    sock: ARef<Sock>,
    /// Why children fall back when their SYN wasn't answered with the SMC option.
    reason: Atomic<u32>,
    /// The children that have left TCP's queue, or are about to.
    held: Atomic<i32>,
    ready: Atomic<i32>,
    attentive_until: Atomic<u64>,
    /// The SYNs that a limit on handshakes has refused SMC, and until when their children may come.
    refused: Atomic<i32>,
    refused_until: Atomic<u64>,
    /// Held while children are taken from TCP. It keeps one that there was no memory for.
    #[pin]
    intake: Mutex<Option<Shell>>,
    /// In the order of their arrival.
    #[pin]
    children: Mutex<KVVec<Place>>,
}

impl Listener {
    fn new(sock: &Sock) -> Result<Arc<Self>> {
        let listener = pin_init!(Self {
            sock: sock.into(),
            reason: Atomic::new(Reason::PEER_NOT_SMC.0),
            held: Atomic::new(0),
            ready: Atomic::new(0),
            attentive_until: Atomic::new(0),
            refused: Atomic::new(0),
            refused_until: Atomic::new(0),
            intake <- new_mutex!(None),
            children <- new_mutex!(KVVec::new()),
        });
        Arc::pin_init(listener, GFP_KERNEL_ACCOUNT)
    }

    pub fn held(&self) -> u32 {
        self.held.load(Acquire).unsigned_abs()
    }

    pub fn has_ready(&self) -> bool {
        self.ready.load(Acquire) != 0
    }

    /// The children that count against the backlog.
    pub fn backlog_taken(&self) -> u32 {
        let is_attended =
            sys::now().0 < self.attentive_until.load(Relaxed) || self.sock.is_awaited();
        if is_attended {
            self.ready.load(Acquire).unsigned_abs()
        } else {
            self.held()
        }
    }

    pub fn note_attention(&self) {
        self.attentive_until
            .store(sys::now().after(ATTENTION_MS).0, Relaxed);
    }

    /// Whether a SYN that offers SMC is to get TCP.
    pub fn refuses_handshake(&self, has_low_limit: bool) -> bool {
        let limit = match has_low_limit {
            true => LOW_HANDSHAKE_LIMIT,
            false => HANDSHAKE_LIMIT.max(self.sock.backlog()),
        };
        let ready = self.ready.load(Relaxed).unsigned_abs();
        let children = self.held().saturating_add(self.sock.queued_children());
        let refuses = children.saturating_sub(ready) >= limit;
        if refuses {
            let now = sys::now();
            if self.refused_until.xchg(now.after(REFUSAL_MS).0, Relaxed) <= now.0 {
                self.refused.store(0, Relaxed);
            }
            self.refused.fetch_add(1, Relaxed);
        }
        refuses
    }

    /// Why a child's SYN wasn't answered with the SMC option. TCP doesn't note whether it was asked
    /// to, so refusals go to the next such children.
    fn reason_for_tcp(&self) -> Reason {
        if self.refused.load(Relaxed) > 0 && sys::now().0 < self.refused_until.load(Relaxed) {
            self.refused.fetch_sub(1, Relaxed);
            return Reason::TOO_MANY_HANDSHAKES;
        }
        Reason(self.reason.load(Relaxed))
    }

    pub fn stop_offering(&self, sock: &Sock, reason: Reason) {
        self.reason.store(reason.0, Relaxed);
        sock.set_smc_option(false);
    }

    /// Takes out the first child that `wanted` picks.
    fn remove(&self, wanted: impl Fn(&Place) -> bool) -> Option<Arc<SmcSocket>> {
        let mut children = self.children.lock();
        let index = children.iter().position(wanted)?;
        let place = children.remove(index).ok()?;
        self.ready.fetch_sub(i32::from(place.ready), Full);
        self.held.fetch_sub(1, Full);
        Some(place.socket)
    }

    /// Drops a child whose handshake has failed.
    pub fn reject(&self, child: &Arc<SmcSocket>) {
        if let Some(child) = self.remove(|place| Arc::ptr_eq(&place.socket, child)) {
            child.reset_unaccepted();
        }
    }

    fn mark_ready(&self, child: &Arc<SmcSocket>) {
        if let Some(place) = self
            .children
            .lock()
            .iter_mut()
            .rfind(|place| Arc::ptr_eq(&place.socket, child))
        {
            place.ready = true;
            self.ready.fetch_add(1, Full);
        }
        self.sock.wake_always(poll::IN);
    }

    /// Gives the next of TCP's children its state and its place. `EAGAIN` if there is none.
    fn adopt_next(self: &Arc<Self>, parent: &Arc<SmcSocket>) -> Result<Arc<SmcSocket>> {
        let mut waiting = self.intake.lock();
        if waiting.is_none() {
            if self.sock.queued_children() == 0 || parent.as_listener().is_none() {
                return Err(EAGAIN);
            }
            self.held.fetch_add(1, Full);
            *waiting = Some(self.sock.take_child().inspect_err(|_| {
                self.held.fetch_sub(1, Full);
            })?);
        }
        let shell = waiting.as_ref().ok_or(EAGAIN)?;
        let handshake = shell
            .sock()
            .child_agreed_on_smc()
            .then(|| Handshake::new(Role::Server))
            .transpose()?;
        let reason = if handshake.is_some() {
            Reason::NONE
        } else {
            self.reason_for_tcp()
        };
        let socket = SmcSocket::with_reason(shell.sock(), reason)?;
        // Only the holder of the intake lock adds children, so the room stays.
        self.children.lock().reserve(1, GFP_KERNEL_ACCOUNT)?;
        shell.attach(parent, socket.clone())?;

        let mut control = socket.control.lock();
        // TCP has done the deferring for a child that sent no Proposal.
        let defer_until = self.deferral().filter(|_| handshake.is_some());
        control.child = waiting.take().map(|shell| Child {
            shell,
            listener: self.clone(),
            defer_until,
            offered: false,
        });
        socket.cues.raise();
        match handshake {
            Some(handshake) => socket.begin_handshake(&mut control, handshake),
            None => socket.count_fallback(Role::Server, reason),
        }
        self.children.lock().push(
            Place {
                socket: socket.clone(),
                ready: false,
            },
            GFP_KERNEL_ACCOUNT,
        )?;
        drop(control);
        Ok(socket)
    }

    /// TCP keeps the option as a count of retransmissions, which back off from a second to two minutes.
    fn deferral(&self) -> Option<Instant> {
        let seconds = (0..self.sock.defer_accept())
            .map(|nth| (1u32 << nth.min(7)).min(120))
            .fold(0, u32::saturating_add);
        (seconds != 0).then(|| sys::now().after(seconds.saturating_mul(1000)))
    }
}

impl SmcSocket {
    pub(super) fn listen(self: &Arc<Self>, socket: &Socket, backlog: i32) -> Result {
        let mut control = self.control.lock();
        if self.carrier() != Carrier::Tcp
            || !socket.is_unconnected()
            || !self.sock.is(TcpState::Closed)
        {
            return socket.tcp_listen(backlog);
        }
        if self.listener.as_ref().is_none() {
            // Without the memory, it listens as plain TCP.
            let _ = Listener::new(&self.sock).map(|listener| self.listener.populate(listener));
        }
        self.sock.set_smc_option(self.listener.as_ref().is_some());
        let Some(listener) = self.listener.as_ref() else {
            return socket.tcp_listen(backlog);
        };
        if adopt::excludes_listener(socket) {
            self.explain(Reason::PORT_NOT_ENABLED, Reason::NONE);
            listener.stop_offering(&self.sock, Reason::PORT_NOT_ENABLED);
        } else if control.ruled_out {
            listener.stop_offering(&self.sock, Reason::OPTION_UNSUPPORTED);
        } else {
            control.hooks = HookUse::new(&self.sock)
                .inspect_err(|_| listener.stop_offering(&self.sock, Reason::MEMORY))
                .ok();
        }
        self.set_carrier(Carrier::Listener);
        self.sock.watch_listener();
        socket.tcp_listen(backlog).inspect_err(|_| {
            control.hooks = None;
            self.set_carrier(Carrier::Tcp);
            self.sock.unwatch();
        })
    }

    /// Resets the children that nobody will accept any more.
    pub(super) fn stop_listening(self: &Arc<Self>) {
        let Some(listener) = self.listener.as_ref() else {
            return;
        };
        {
            let mut control = self.control.lock();
            if self.carrier() != Carrier::Listener
                || (self.sock.is(TcpState::Listening) && !control.released)
            {
                return;
            }
            control.hooks = None;
            self.set_carrier(Carrier::Tcp);
            self.sock.unwatch();
        }
        if let Some(shell) = listener.intake.lock().take() {
            listener.held.fetch_sub(1, Full);
            shell.close(Goodbye::Reset);
        }
        while let Some(child) = listener.remove(|_| true) {
            child.reset_unaccepted();
        }
        self.sock.wake_all(0);
    }

    fn reset_unaccepted(self: &Arc<Self>) {
        if let (Some(child), stream) = self.retire() {
            child
                .shell
                .close(stream.map_or(Goodbye::Reset, |connection| connection.abandon()));
        }
        self.cancel_deadline();
    }

    pub(super) fn take_in_children(self: &Arc<Self>, listener: &Arc<Listener>) {
        if !self.sock.is(TcpState::Listening) {
            return self.stop_listening();
        }
        loop {
            match self.sock.charged(|| listener.adopt_next(self)) {
                // The last one is attended to here; others go their own ways.
                Ok(child) if self.sock.queued_children() == 0 => child.attend(),
                Ok(child) => child.run_soon(),
                Err(EAGAIN | EINVAL) => return,
                Err(_) => {
                    let control = self.control.lock();
                    return (!control.released)
                        .then(|| self.run_at(sys::now().after(RETRY_MS)))
                        .unwrap_or(());
                }
            }
        }
    }

    /// Does the workers' pending work. Once a local client's `connect` has returned, TCP would have
    /// its connection ready, and programs rely on that.
    pub(super) fn catch_up(self: &Arc<Self>, listener: &Arc<Listener>) {
        if self.sock.queued_children() == 0
            && listener.held.load(Acquire) == listener.ready.load(Acquire)
        {
            return;
        }
        self.take_in_children(listener);
        let is_due = |place: &&Place| !place.ready && place.socket.cues.are_pending();
        let next_due = || {
            listener
                .children
                .lock()
                .iter()
                .take_while(|place| !place.ready)
                .find(is_due)
                .map(|place| place.socket.clone())
        };
        // Bounded, since a peer can keep cueing its child.
        for child in core::iter::from_fn(next_due).take(listener.held().saturating_mul(2) as usize)
        {
            child.attend();
        }
    }

    /// Makes a child that has negotiated acceptable, once it has been deferred for long enough.
    /// Returns the listener that must reject it instead.
    pub(super) fn offer_to_listener(
        self: &Arc<Self>,
        control: &mut Control,
        failed: bool,
    ) -> Option<Arc<Listener>> {
        let child = control.child.as_mut().filter(|child| !child.offered)?;
        if failed {
            child.offered = true;
            return Some(child.listener.clone());
        }
        if let Some(until) = child.defer_until.filter(|&until| sys::now() < until) {
            self.cues.deferred.xchg(true, Full);
            let has_news = match self.stream() {
                Some(connection) => connection.poll() & poll::IN != 0,
                None => self.sock.has_tcp_data() || !self.sock.is(TcpState::Established),
            };
            if !has_news {
                self.run_at(until);
                return None;
            }
        }
        if self.cues.deferred.xchg(false, Full) && self.carrier() == Carrier::Tcp {
            self.cancel_deadline();
        }
        if self.carrier() == Carrier::Tcp && self.sock.child_agreed_on_smc() {
            self.sock.unwatch();
        }
        child.offered = true;
        child.listener.mark_ready(self);
        None
    }

    pub(super) fn accept(
        self: &Arc<Self>,
        listener: &Arc<Listener>,
        socket: &Socket,
        nonblocking: bool,
    ) -> Result<(Shell, bool)> {
        let mut patience = self.sock.receive_patience(nonblocking);
        let is_listening = || self.sock.is(TcpState::Listening);
        while is_listening() {
            listener.note_attention();
            self.catch_up(listener);
            match listener.remove(|place| place.ready) {
                Some(child) => {
                    let shell = child.control.lock().child.take().ok_or(ECONNABORTED)?.shell;
                    child.is_accepted.store(true, Relaxed);
                    return Ok((shell, listener.has_ready()));
                }
                None => socket
                    .take_turn_unless(&mut patience, || listener.has_ready() || !is_listening())?,
            }
        }
        Err(EINVAL)
    }
}
