// SPDX-License-Identifier: GPL-2.0

//! The check that connects to a server.

use super::{host::Host, remedy, Finding, Verdict};
use crate::{
    error::{describe, Result},
    kernel::{adoption, interfaces, socket::SmcSocket, Cause, Transport},
    names::Server,
    output::escaped,
    reason::Reason,
};
use socket2::Domain;
use std::{
    io::ErrorKind,
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

const CHECK: &str = "handshake";
/// This is longer than the module waits for a link, but far shorter than it waits for a CLC
/// message.
const TIMEOUT: Duration = Duration::from_secs(15);

/// Goes through the server's addresses as a client would, until one answers.
pub fn with(server: &Server, host: &Host) -> Result<Vec<Finding>> {
    let name = escaped(&server.host);
    let mut failure = Verdict::Problem.on(CHECK, format!("found no address for {name}"));
    let is_adopted = host.ports.contains(server.port) || adoption::is_this_process_adopted();
    let addresses = (server.host.as_str(), server.port).to_socket_addrs();
    for address in addresses.into_iter().flatten() {
        let client = if host.exclusions.covers(address.ip(), address.port()) {
            Client::Excluded
        } else if is_adopted {
            Client::Adopted
        } else {
            Client::Plain
        };
        match attempt(address, client, host)? {
            Attempt::Answered(finding) if client == Client::Plain => {
                return Ok(vec![not_enabled(server.port), under_run(finding)]);
            }
            Attempt::Answered(finding) => return Ok(vec![finding]),
            Attempt::Unreachable(why) => {
                let text = format!("no TCP connection to {address}: {why}");
                let fix = "start the server, and check the address, routes and firewall";
                failure = Verdict::Problem.on(CHECK, text).fixed_by(fix);
            }
        }
    }
    Ok(vec![failure])
}

/// What the module does for a program in this namespace that connects to the address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Client {
    Adopted,
    /// It stays on TCP, unless it is started under `smcctl run`.
    Plain,
    /// It stays on TCP, whatever it asks for.
    Excluded,
}

/// This is no problem in itself, since the real client may be started under `smcctl run`.
fn not_enabled(port: u16) -> Finding {
    let text = format!("a program in this namespace gets TCP, since port {port} is not enabled");
    let fix = format!("run `smcctl enable {port}`, or start the program with `smcctl run`");
    Finding {
        cause: Some(Cause {
            reason: Reason::PORT_NOT_ENABLED,
            from_peer: false,
        }),
        ..Verdict::Note.on("client", text).fixed_by(fix)
    }
}

fn under_run(finding: Finding) -> Finding {
    let text = format!("under `smcctl run`, {}", finding.text);
    Finding { text, ..finding }
}

enum Attempt {
    Answered(Finding),
    Unreachable(String),
}

fn attempt(address: SocketAddr, client: Client, host: &Host) -> Result<Attempt> {
    let domain = Domain::for_address(address);
    // Only an SMC socket tells what the handshake gives, or why there is none.
    let socket = match client {
        Client::Adopted => SmcSocket::tcp(domain),
        Client::Plain | Client::Excluded => SmcSocket::new(domain),
    };
    let socket = match socket {
        Ok(socket) => socket,
        Err(error) => return Ok(Attempt::Unreachable(describe(&error))),
    };
    let connected = socket.connect(address, TIMEOUT);
    // A TCP socket that the module has not adopted lacks the option.
    let (transport, mut cause) = socket.outcome().unwrap_or((Transport::Tcp, None));
    let gave_up = matches!(&connected, Err(error) if error.kind() == ErrorKind::TimedOut);
    if gave_up && cause.is_none() && socket.tcp_has_answered() {
        cause = Some(Cause {
            reason: Reason::CLC_TIMEOUT,
            from_peer: false,
        });
    }
    let ending = match connected {
        Ok(()) if transport != Transport::Tcp => {
            let text = format!("{address} is reached over {}", transport.name());
            return Ok(Attempt::Answered(Verdict::Ok.on(CHECK, text)));
        }
        Ok(()) => "fell back to TCP",
        Err(error)
            if client == Client::Excluded
                || cause.is_none_or(|cause| cause.reason == Reason::TCP_CLOSED) =>
        {
            return Ok(Attempt::Unreachable(describe(&error)));
        }
        Err(_) => "failed",
    };
    let interface = socket
        .local_address()
        .map(interfaces::with_address)
        .transpose()?
        .flatten();
    let mut text = format!("the connection to {address} {ending}");
    text.extend(cause.map(|cause| format!(": {cause}")));
    Ok(Attempt::Answered(Finding {
        cause,
        fix: cause.map(|cause| remedy::for_cause(cause, host, interface.as_deref())),
        ..Verdict::Problem.on(CHECK, text)
    }))
}
