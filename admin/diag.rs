// SPDX-License-Identifier: GPL-2.0

//! The sock_diag dump of SMC sockets, which `smcss` asks for.

mod extensions;

use crate::{
    clc::{Options, Reason, VENDOR_ID},
    core::{Connection, Listed, Mode, Registry, Stage},
    sys::{
        abi::*,
        diag::{Request, Sockets},
        genl::Replies,
        net::{Sock, TcpState},
    },
};
use core::net::Ipv6Addr;
use kernel::prelude::*;
use zerocopy_derive::Immutable;

const AF_INET: u32 = 2;
const AF_INET6: u32 = 10;
const AF_SMC: u8 = 43;
/// How many sockets are described before any is sent.
const BATCH: usize = 32;

/// The C module's socket states, which programs know by number.
#[derive(Clone, Copy)]
enum State {
    Active = 1,
    Init = 2,
    Closed = 7,
    Listen = 10,
    /// We have stopped writing.
    PeerCloseWait = 20,
    /// The peer has stopped writing.
    AppCloseWait = 22,
    /// Both ends have stopped writing.
    AppCloseWait2 = 23,
    ProcessAbort = 27,
}

impl State {
    /// Returns the state that corresponds to the TCP state for which `is` returns true.
    fn from_tcp(is: impl Fn(TcpState) -> bool) -> Self {
        let states = [
            (TcpState::SynSent, Self::Init),
            (TcpState::SynReceived, Self::Active),
            (TcpState::Established, Self::Active),
            (TcpState::FinWait1, Self::PeerCloseWait),
            (TcpState::FinWait2, Self::PeerCloseWait),
            (TcpState::CloseWait, Self::AppCloseWait),
        ];
        let found = states.into_iter().find(|(tcp, _)| is(*tcp));
        found.map_or(Self::AppCloseWait2, |(_, state)| state)
    }
}

/// The layout of `struct smc_diag_msg`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    family: u8,
    state: u8,
    mode: u8,
    shutdown: u8,
    ports: [[u8; 2]; 2],
    addresses: [[u8; 16]; 2],
    interface: u32,
    cookie: [u32; 2],
    user: u32,
    inode: u64,
}

/// The layout of `struct smc_rs_diag_stream`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Stream {
    bytes_sent: u64,
    bytes_received: u64,
    unread: u32,
    unsent: u32,
    vendor_id: u32,
    attr_mod: u32,
    family: u32,
    reserved: u32,
}

/// Returns an address as sock_diag has it. An IPv4 address comes first, and zeros follow it.
fn address_of(sock: &Sock, address: &Ipv6Addr) -> [u8; 16] {
    if sock.is_ipv6() {
        address.octets()
    } else {
        (address.to_bits() << 96).to_be_bytes()
    }
}

fn stream_of(socket: &dyn Listed, options: Options) -> Stream {
    let traffic = socket.traffic();
    Stream {
        bytes_sent: traffic.sent,
        bytes_received: traffic.received,
        unread: traffic.unread,
        unsent: traffic.unsent,
        vendor_id: if options == Options::NONE {
            0
        } else {
            VENDOR_ID
        },
        attr_mod: options.0.into(),
        family: if socket.sock().is_ipv6() {
            AF_INET6
        } else {
            AF_INET
        },
        reserved: 0,
    }
}

/// The values in a listing that depend on a socket's stage.
struct Status {
    state: State,
    mode: Mode,
    /// Whether reading and writing have been shut down.
    shutdown: (bool, bool),
    options: Options,
}

impl Status {
    fn of(sock: &Sock, stage: &Stage) -> Self {
        let shutdown = sock.tcp_shutdown();
        // As with the C module, a socket that has no transport yet reports SMC-R.
        let (state, mode) = match stage {
            Stage::Unconnected => (State::Init, Mode::Rdma),
            Stage::Listening => (State::Listen, Mode::Rdma),
            Stage::Tcp if sock.is(TcpState::Closed) => (State::Closed, Mode::Tcp),
            Stage::Tcp => (State::from_tcp(|state| sock.is(state)), Mode::Tcp),
            Stage::Stream(connection) => return Self::of_connection(connection),
        };
        Self {
            state,
            mode,
            shutdown,
            options: Options::NONE,
        }
    }

    fn of_connection(connection: &Connection) -> Self {
        let shutdown = connection.shutdown();
        let options = connection.options();
        let tcp = connection.counts().state;
        let state = if connection.is_broken() {
            State::ProcessAbort
        } else {
            State::from_tcp(|state| state == tcp)
        };
        Self {
            state,
            mode: connection.mode,
            shutdown,
            options,
        }
    }
}

/// Adds the message for one socket. `wanted` is the request's mask of extensions.
fn describe(
    socket: &dyn Listed,
    request: &Request<'_>,
    wanted: u8,
    replies: &mut Replies,
) -> Result {
    let sock = socket.sock();
    let stage = socket.stage();
    let status = Status::of(sock, &stage);
    let identity = sock.identity();
    let ends = [identity.local, identity.peer];
    let header = Header {
        family: AF_SMC,
        state: status.state as u8,
        mode: status.mode as u8,
        shutdown: 0,
        ports: ends.map(|end| end.port().to_be_bytes()),
        addresses: ends.map(|end| address_of(sock, end.ip())),
        interface: identity.interface,
        cookie: [identity.cookie as u32, (identity.cookie >> 32) as u32],
        user: request.user_of(sock),
        inode: if socket.is_accepted() {
            identity.inode
        } else {
            0
        },
    };
    replies.add_after(header.as_bytes(), |message| {
        let (read, write) = status.shutdown;
        let (Reason(reason), Reason(diagnosis)) = socket.reasons();
        message.put(SMC_DIAG_SHUTDOWN, u8::from(read) | (u8::from(write) << 1))?;
        message.put(SMC_DIAG_FALLBACK, [reason, diagnosis])?;
        if let Stage::Stream(connection) = &stage {
            extensions::write(message, socket, connection, wanted, identity.cookie)?;
        }
        if u32::from(wanted) & SMC_RS_DIAG_EXT != 0 {
            message.put(SMC_RS_DIAG_STREAM, stream_of(socket, status.options))?;
        }
        Ok(())
    })
}

/// The sock_diag handler for `AF_SMC`.
pub struct Listing;

impl Sockets for Listing {
    fn continue_dump(request: &Request<'_>, position: &mut usize, replies: &mut Replies) -> Result {
        let &[_family, _, _, wanted, ..] = request.bytes() else {
            return Err(EINVAL);
        };
        let registry = Registry::get().ok_or(ENODEV)?;
        let namespace = request.net().cookie();
        let sockets = registry.sockets.walk(*position);
        let visible = sockets.filter(|(socket, _)| socket.sock().namespace() == namespace);
        for (socket, next) in visible.take(BATCH) {
            describe(&*socket, request, wanted, replies)?;
            *position = next;
        }
        Ok(())
    }
}
