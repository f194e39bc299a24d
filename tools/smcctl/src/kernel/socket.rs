// SPDX-License-Identifier: GPL-2.0

//! An SMC socket of our own, and smc_rs's options on it.

use super::{Cause, Transport};
use crate::abi::*;
use socket2::{Domain, Protocol, Socket, Type};
use std::{
    ffi::c_int,
    io,
    net::{IpAddr, SocketAddr},
    os::fd::AsRawFd,
    time::Duration,
};

pub struct SmcSocket(Socket);

impl From<Socket> for SmcSocket {
    fn from(socket: Socket) -> Self {
        Self(socket)
    }
}

impl SmcSocket {
    /// Makes an `IPPROTO_SMC` socket, since a hardened service may not use `AF_SMC`.
    pub fn new(domain: Domain) -> io::Result<Self> {
        Socket::new(
            domain,
            Type::STREAM,
            Some(Protocol::from(IPPROTO_SMC as c_int)),
        )
        .map(Self)
    }

    /// Makes a TCP socket as any program does, for the module to adopt.
    pub fn tcp(domain: Domain) -> io::Result<Self> {
        Socket::new(domain, Type::STREAM, None).map(Self)
    }

    /// Makes a socket of whichever family this process may use.
    pub fn any() -> io::Result<Self> {
        Self::new(Domain::IPV4).or_else(|error| match error.raw_os_error() {
            Some(libc::EAFNOSUPPORT) => Self::new(Domain::IPV6),
            _ => Err(error),
        })
    }

    pub fn connect(&self, server: SocketAddr, timeout: Duration) -> io::Result<()> {
        self.0.connect_timeout(&server.into(), timeout)
    }

    pub fn local_address(&self) -> Option<IpAddr> {
        Some(self.0.local_addr().ok()?.as_socket()?.ip().to_canonical())
    }

    /// Returns the connection's transport, and why it fell back or broke.
    pub fn outcome(&self) -> io::Result<(Transport, Option<Cause>)> {
        let info: smc_rs_info = self.option(SOL_SMC as c_int, SMC_RS_INFO as c_int)?;
        let cause = Cause::new(info.fallback_reason, info.peer_diagnosis);
        Ok((Transport::from_mode(info.mode), cause))
    }

    /// Whether a TCP segment has arrived. The state doesn't show that, since it stays `SYN_SENT`
    /// until SMC's handshake is over too.
    pub fn tcp_has_answered(&self) -> bool {
        let info = self.option::<libc::tcp_info>(libc::SOL_TCP, libc::TCP_INFO);
        info.is_ok_and(|info| info.tcpi_segs_in != 0)
    }

    fn option<T: Structure>(&self, level: c_int, name: c_int) -> io::Result<T> {
        let mut option = T::zeroed();
        let mut len = size_of::<T>() as libc::socklen_t;
        let (fd, value) = (self.0.as_raw_fd(), (&raw mut option).cast());
        // SAFETY: `value` is valid for writing `len` bytes, and any bytes are a valid `T`.
        checked(unsafe { libc::getsockopt(fd, level, name, value, &mut len) })?;
        Ok(option)
    }

    /// From now on this thread and its descendants get SMC sockets where they ask for TCP.
    pub fn adopt_caller(&self) -> io::Result<()> {
        let on: c_int = 1;
        let (value, len) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
        let (level, name) = (SOL_SMC as c_int, SMC_RS_ADOPT as c_int);
        // SAFETY: `value` is valid for reading `len` bytes.
        checked(unsafe { libc::setsockopt(self.0.as_raw_fd(), level, name, value, len) })
    }
}

fn checked(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
