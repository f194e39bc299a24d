// SPDX-License-Identifier: GPL-2.0

//! Makes the connections of a check, and proves which transport carries them.

use super::{
    control::{both, Control, Side},
    stream::{self, Stream, STALL_TIMEOUT},
};
use crate::{
    abi::AF_SMC,
    error::{Error, Result},
    kernel::{
        module::{self, Module},
        socket::SmcSocket,
        sockets, Cause, Transport,
    },
};
use socket2::{Domain, Protocol, SockAddr, SockFilter, Socket, Type};
use std::{
    ffi::c_int,
    fs,
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    time::{Duration, Instant},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The server waits longer than the client, so that the client's error is the one reported.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(20);
const BACKLOG: c_int = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Smc,
    /// Only the listener serves these.
    Tcp,
}

pub struct Session {
    pub control: Control,
    smc_listener: Option<Socket>,
}

impl Session {
    pub fn new(control: Control) -> Self {
        Self {
            control,
            smc_listener: None,
        }
    }

    /// Takes a step in which both hosts make `count` connections.
    pub fn open(&mut self, kind: Kind, server: Side, count: usize) -> Result<Vec<Stream>> {
        self.prepare(kind, server)?;
        let streams = (0..count).map(|_| self.next(kind, server)).collect();
        self.control.agree(streams)
    }

    /// Takes a step after which the server listens, and has no client of an earlier check waiting.
    pub fn prepare(&mut self, kind: Kind, server: Side) -> Result {
        let mut ready = Ok(());
        if server == self.control.side {
            if kind == Kind::Smc && self.smc_listener.is_none() {
                let address = self.address_of(kind, server);
                ready = listen(kind, address)
                    .map(|listener| self.smc_listener = Some(listener))
                    .map_err(|error| Error::cannot(format!("listen on {address}"), &error));
            }
            if let Ok(listener) = self.listener(kind) {
                (0..BACKLOG)
                    .map_while(|_| listener.accept().ok())
                    .for_each(drop);
            }
        }
        self.control.agree(ready)
    }

    /// Makes this host's end of one connection.
    pub fn next(&self, kind: Kind, server: Side) -> Result<Stream> {
        let address = self.address_of(kind, server);
        if server == self.control.side {
            let (peer, deadline) = (self.control.peer.ip(), Instant::now() + ACCEPT_TIMEOUT);
            self.listener(kind)
                .and_then(|listener| accept(listener, Some(peer), deadline))
                .and_then(Stream::of_server)
                .map_err(|error| Error::cannot(format!("accept on {address}"), &error))
        } else {
            connect(kind, Some(self.control.local), address)
                .and_then(Stream::of_client)
                .map_err(|error| Error::cannot(format!("connect to {address}"), &error))
        }
    }

    fn listener(&self, kind: Kind) -> io::Result<&Socket> {
        let listener = match kind {
            Kind::Smc => &self.smc_listener,
            Kind::Tcp => &self.control.tcp_listener,
        };
        listener.as_ref().ok_or(ErrorKind::NotConnected.into())
    }

    /// The peer chooses neither the address nor the port that this host connects to.
    fn address_of(&self, kind: Kind, server: Side) -> SocketAddr {
        let control = &self.control;
        let is_here = server == control.side;
        let mut address = if is_here { control.local } else { control.peer };
        address.set_port(control.port().saturating_add(match (kind, server) {
            (Kind::Tcp, _) => 0,
            (Kind::Smc, Side::Listener) => 1,
            (Kind::Smc, Side::Initiator) => 2,
        }));
        address
    }
}

fn new_socket(kind: Kind, address: SocketAddr) -> io::Result<Socket> {
    match kind {
        Kind::Tcp => Socket::new(Domain::for_address(address), Type::STREAM, None),
        // Older C modules have no `IPPROTO_SMC`. In `AF_SMC`, protocol 1 means IPv6.
        Kind::Smc => Socket::new(
            Domain::from(AF_SMC as c_int),
            Type::STREAM,
            Some(Protocol::from(c_int::from(address.is_ipv6()))),
        ),
    }
}

pub fn listen(kind: Kind, address: SocketAddr) -> io::Result<Socket> {
    let socket = new_socket(kind, address)?;
    socket.set_reuse_address(true)?;
    if kind == Kind::Tcp && address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Returns the next connection from `peer`, or from anyone if there is none, and closes others.
pub fn accept(listener: &Socket, peer: Option<IpAddr>, deadline: Instant) -> io::Result<Socket> {
    loop {
        let left = deadline.checked_duration_since(Instant::now());
        stream::await_events(listener, libc::POLLIN, left.ok_or(ErrorKind::TimedOut)?)?;
        match listener.accept() {
            Ok((socket, address)) => {
                let address = canonical(&address)?.ip();
                if peer.is_none_or(|peer| peer == address) {
                    return configured(socket);
                }
            }
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::ConnectionAborted => {}
                _ => return Err(error),
            },
        }
    }
}

pub fn connect(kind: Kind, source: Option<SocketAddr>, server: SocketAddr) -> io::Result<Socket> {
    let socket = new_socket(kind, server)?;
    if let Some(mut source) = source {
        source.set_port(0);
        socket.bind(&source.into())?;
    }
    // smc_rs leaves a socket with a filter on TCP, even where `smcctl enable` covers the port.
    if kind == Kind::Tcp {
        let keep_all = SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, u32::MAX);
        socket.attach_filter(&[keep_all])?;
    }
    socket.connect_timeout(&server.into(), CONNECT_TIMEOUT)?;
    if kind == Kind::Tcp {
        socket.detach_filter()?;
    }
    configured(socket)
}

fn configured(socket: Socket) -> io::Result<Socket> {
    socket.set_tcp_nodelay(true)?;
    socket.set_read_timeout(Some(STALL_TIMEOUT))?;
    socket.set_write_timeout(Some(STALL_TIMEOUT))?;
    Ok(socket)
}

/// Gives an IPv4 address its own form, where an IPv6 socket has reported it.
pub fn canonical(address: &SockAddr) -> io::Result<SocketAddr> {
    let mut address = address.as_socket().ok_or(ErrorKind::InvalidData)?;
    address.set_ip(address.ip().to_canonical());
    Ok(address)
}

/// A blocking call reports its time-out as `EAGAIN`, whose message would mislead.
pub fn as_timeout(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
        _ => error,
    }
}

/// Returns the result of some work on `streams` with their transport, which must be of `kind`.
///
/// A connection can leave SMC but never enter it, so its transport afterwards is the proof.
pub fn proven<T>(kind: Kind, streams: &[Stream], work: Result<T>) -> Result<(T, Transport)> {
    match transport_of(kind, streams) {
        Ok(transport) => Ok((work?, transport)),
        Err(error) => both(Err(error), work.map(drop)),
    }
}

fn transport_of(kind: Kind, streams: &[Stream]) -> Result<Transport> {
    let outcomes: Vec<_> = match (module::require_any()?, kind) {
        (Module::Rust, _) => {
            let outcomes = streams.iter().map(|stream| outcome(kind, stream));
            outcomes.collect::<Result<_>>()?
        }
        (Module::C, Kind::Smc) => {
            let entries = entries_of(streams)?.into_iter();
            entries
                .map(|entry| (entry.transport.unwrap_or(Transport::Tcp), entry.cause))
                .collect()
        }
        // The C module never takes over a TCP socket.
        (Module::C, Kind::Tcp) => return Ok(Transport::Tcp),
    };
    let mut common = None;
    for (transport, cause) in outcomes {
        let (name, is_tcp) = (transport.name(), transport == Transport::Tcp);
        let problem = match (kind, cause) {
            (Kind::Tcp, _) if !is_tcp => format!("a TCP connection was carried by {name}"),
            (Kind::Smc, Some(cause)) if is_tcp => format!("a connection fell back to TCP: {cause}"),
            (Kind::Smc, Some(cause)) => format!("a connection over {name} broke: {cause}"),
            (Kind::Smc, None) if is_tcp => "a connection fell back to TCP".to_owned(),
            _ if *common.get_or_insert(transport) == transport => continue,
            _ => "the connections have different transports".to_owned(),
        };
        return Err(Error::new(problem));
    }
    common.ok_or_else(|| Error::new("no connection was made"))
}

fn outcome(kind: Kind, stream: &Stream) -> Result<(Transport, Option<Cause>)> {
    let socket = stream.socket.try_clone();
    let socket = socket.map_err(|error| Error::cannot("examine a socket", &error))?;
    match SmcSocket::from(socket).outcome() {
        // A TCP socket that the module has not adopted lacks the option.
        Err(_) if kind == Kind::Tcp => Ok((Transport::Tcp, None)),
        found => found.map_err(|error| Error::cannot("find a connection's transport", &error)),
    }
}

/// Returns what `smcctl ss` knows of each stream.
pub fn entries_of(streams: &[Stream]) -> Result<Vec<sockets::Socket>> {
    let mut all = sockets::list()?;
    let entry_of = |stream: &Stream| {
        let file = fs::metadata(format!("/proc/self/fd/{}", stream.socket.as_raw_fd()));
        let file = file.map_err(|error| Error::cannot("examine a socket", &error))?;
        let place = all.iter().position(|entry| entry.inode == file.ino());
        let place = place.ok_or_else(|| Error::new("the kernel doesn't list a connection"))?;
        Ok(all.swap_remove(place))
    };
    streams.iter().map(entry_of).collect()
}
