// SPDX-License-Identifier: GPL-2.0

//! Asks the module to turn TCP sockets into SMC sockets.

use super::{module, socket::SmcSocket};
use crate::{
    error::{Error, Result},
    ports::Ports,
};
use socket2::Domain;
use std::{
    fs::{File, OpenOptions},
    io::{self, Read, Write},
};

pub const SYSCTL: &str = "/proc/sys/net/smc/adopt_ports";
/// The buffer for reading the sysctl has room for the longest list.
const LIST_BYTES: usize = 256 * 1024;

pub fn adopt_this_process() -> Result {
    if module::is_visible() {
        module::require_ours()?;
    }
    SmcSocket::any()
        .and_then(|socket| socket.adopt_caller())
        .map_err(|error| explain(&error).unwrap_or_else(|| Error::cannot("switch SMC on", &error)))
}

/// Whether this process runs under `smcctl run`, where a new TCP socket has SMC's options.
pub fn is_this_process_adopted() -> bool {
    SmcSocket::tcp(Domain::IPV4).is_ok_and(|socket| socket.outcome().is_ok())
}

pub fn ports() -> Result<Ports> {
    module::require_ours()?;
    let read = || {
        // A single read gets the list as it was at one moment.
        let mut list = vec![0; LIST_BYTES];
        let len = File::open(SYSCTL)?.read(&mut list)?;
        list.truncate(len);
        String::from_utf8_lossy(&list)
            .parse()
            .map_err(io::Error::other)
    };
    read().map_err(|error| Error::cannot(format!("read {SYSCTL}"), &error))
}

pub fn set_ports(ports: &Ports) -> Result {
    let file = OpenOptions::new().write(true).open(SYSCTL);
    file.and_then(|mut file| file.write_all(format!("{ports}\n").as_bytes()))
        .map_err(|error| {
            explain(&error).unwrap_or_else(|| Error::cannot_change(format!("set {SYSCTL}"), &error))
        })
}

fn explain(error: &io::Error) -> Option<Error> {
    (error.raw_os_error() == Some(libc::EOPNOTSUPP)).then(|| {
        Error::new(
            "cannot switch SMC on: the kernel lacks CONFIG_KPROBES or CONFIG_SECURITY_NETWORK",
        )
    })
}
