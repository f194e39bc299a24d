// SPDX-License-Identifier: GPL-2.0

//! The TCP connection that keeps the two hosts in step. Each message is a line of JSON.

use super::{
    connections::{self, Kind},
    Arguments,
};
use crate::{
    error::{describe, Error, Result},
    output::{self, escaped},
};
use serde_json::{json, Value};
use socket2::Socket;
use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::{Duration, Instant},
};

/// This changes whenever the checks do, since both hosts must run the same ones.
const PROTOCOL: u64 = 1;
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// The peer answers when it has done its part of a step, which may wait for the operator.
const STEP_TIMEOUT: Duration = Duration::from_secs(360);
/// The listener's facts are the only long message.
const FACTS_BYTES: u64 = 4 << 20;
const MESSAGE_BYTES: u64 = 16 << 10;
const ERROR_CHARACTERS: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The host that was given `--listen`.
    Listener,
    Initiator,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Listener, Self::Initiator];

    pub fn name(self) -> &'static str {
        match self {
            Self::Listener => "listener",
            Self::Initiator => "initiator",
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Listener => Self::Initiator,
            Self::Initiator => Self::Listener,
        }
    }
}

pub struct Control {
    pub side: Side,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// The listener keeps its socket, for the benchmark's TCP connections.
    pub tcp_listener: Option<Socket>,
    /// It is `None` once the connection is lost.
    line: Option<BufReader<Socket>>,
}

impl Control {
    /// Returns the connection and the listener's greeting. If `admit` refuses the local and the
    /// peer's address, the listener is left waiting for another run.
    pub fn connect(
        addresses: &[SocketAddr],
        greeting: &Value,
        admit: impl Fn(IpAddr, IpAddr) -> Result,
    ) -> Result<(Self, Value)> {
        let mut failure = Error::new("the host has no address");
        for &address in addresses {
            let connected = connections::connect(Kind::Tcp, None, address);
            match connected.and_then(|socket| Self::new(Side::Initiator, socket)) {
                Ok(mut control) => {
                    admit(control.local.ip(), control.peer.ip())?;
                    let answer = control.greet(greeting)?;
                    return Ok((control, answer));
                }
                Err(error) => {
                    let why = describe(&error);
                    failure = Error::new(format!(
                        "cannot connect to {address}: {why}; is `smcctl verify --listen` running there?"
                    ));
                }
            }
        }
        Err(failure)
    }

    /// Waits for an initiator, and returns the connection and its greeting.
    pub fn accept(arguments: &Arguments, greeting: &Value) -> Result<(Self, Value)> {
        let port = arguments.port;
        let listen = |any: IpAddr| connections::listen(Kind::Tcp, SocketAddr::new(any, port));
        let listener = listen(Ipv6Addr::UNSPECIFIED.into())
            .or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into()))
            .map_err(|error| Error::cannot(format!("listen on port {port}"), &error))?;
        output::complain(&format!("waiting on port {port} for `smcctl verify HOST`"));
        let deadline = Instant::now() + arguments.timeout;
        loop {
            let socket = connections::accept(&listener, arguments.from, deadline)
                .map_err(|error| Error::cannot("get a connection from the other host", &error))?;
            let Ok(mut control) = Self::new(Side::Listener, socket) else {
                continue;
            };
            match control.greet(greeting) {
                Ok(answer) => {
                    control.tcp_listener = Some(listener);
                    return Ok((control, answer));
                }
                Err(error) => output::complain(&format!("{}; still waiting", text_of(error))),
            }
        }
    }

    fn new(side: Side, socket: Socket) -> io::Result<Self> {
        Ok(Self {
            side,
            local: connections::canonical(&socket.local_addr()?)?,
            peer: connections::canonical(&socket.peer_addr()?)?,
            tcp_listener: None,
            line: Some(BufReader::new(socket)),
        })
    }

    fn greet(&mut self, greeting: &Value) -> Result<Value> {
        let message = json!({ "smcctl_verify": PROTOCOL, "greeting": greeting });
        // A listener may be busy with a stray connection, so the initiator waits longer.
        let timeout = match self.side {
            Side::Listener => GREETING_TIMEOUT,
            Side::Initiator => 4 * GREETING_TIMEOUT,
        };
        let peer = self.peer.ip();
        let answer = self.try_swap(&message, timeout).map_err(|error| {
            let why = describe(&error);
            Error::new(format!(
                "{peer} did not answer as `smcctl verify` does: {why}"
            ))
        })?;
        match answer.get("smcctl_verify").and_then(Value::as_u64) {
            Some(PROTOCOL) => Ok(answer.get("greeting").cloned().unwrap_or_default()),
            _ => Err(Error::new(format!(
                "{peer} runs another version of `smcctl verify`"
            ))),
        }
    }

    /// Returns the port that the listener was given.
    pub fn port(&self) -> u16 {
        match self.side {
            Side::Listener => self.local.port(),
            Side::Initiator => self.peer.port(),
        }
    }

    pub fn is_lost(&self) -> bool {
        self.line.is_none()
    }

    /// Waits for the peer to get here too, and returns its message.
    pub fn swap(&mut self, message: &Value) -> Result<Value> {
        self.try_swap(message, STEP_TIMEOUT).map_err(|error| {
            self.line = None;
            let why = describe(&error);
            Error::new(format!("the control connection was lost: {why}"))
        })
    }

    fn try_swap(&mut self, message: &Value, timeout: Duration) -> io::Result<Value> {
        let line = self.line.as_mut().ok_or(ErrorKind::NotConnected)?;
        line.get_ref().set_read_timeout(Some(timeout))?;
        let text = format!("{message}\n");
        match self.side {
            Side::Initiator => {
                line.get_mut().write_all(text.as_bytes())?;
                receive(line, FACTS_BYTES)
            }
            Side::Listener => {
                let answer = receive(line, MESSAGE_BYTES)?;
                line.get_mut().write_all(text.as_bytes())?;
                Ok(answer)
            }
        }
    }

    /// Ends a step. It fails on both hosts if it has failed on either, which keeps them in step.
    pub fn agree<T>(&mut self, ours: Result<T>) -> Result<T> {
        let (ours, _) = self.share(ours, |_| Value::Null)?;
        Ok(ours)
    }

    /// Works as `agree` does, and also returns what the peer's `summary` made of its result.
    pub fn share<T>(
        &mut self,
        ours: Result<T>,
        summary: impl FnOnce(&T) -> Value,
    ) -> Result<(T, Value)> {
        let ours = ours.map_err(text_of);
        let answer = self.swap(&match &ours {
            Ok(result) => json!({ "done": summary(result) }),
            Err(why) => json!({ "failed": shortened(why) }),
        });
        let at = |side: Side, why: &str| format!("at the {}, {why}", side.name());
        let theirs = answer.map_err(text_of).and_then(|answer| {
            answer.get("done").cloned().ok_or_else(|| {
                let why = answer.get("failed").and_then(Value::as_str);
                let why = shortened(why.unwrap_or("the answer made no sense"));
                at(self.side.other(), &escaped(why))
            })
        });
        match (ours.map_err(|why| at(self.side, &why)), theirs) {
            (Ok(ours), Ok(theirs)) => Ok((ours, theirs)),
            (Err(one), Err(other)) => Err(Error::new(format!("{one}; {other}"))),
            (Err(why), _) | (_, Err(why)) => Err(Error::new(why)),
        }
    }
}

fn receive(line: &mut impl BufRead, limit: u64) -> io::Result<Value> {
    let mut text = Vec::new();
    let read = line.take(limit).read_until(b'\n', &mut text);
    if read.map_err(connections::as_timeout)? == 0 {
        return Err(io::Error::other("the peer has closed it"));
    }
    serde_json::from_slice(&text).map_err(|_| io::Error::other("a message is malformed"))
}

fn shortened(text: &str) -> String {
    text.chars().take(ERROR_CHARACTERS).collect()
}

pub fn text_of(error: Error) -> String {
    error.message.unwrap_or_default()
}

/// Returns the first result, unless either is an error. It keeps the messages of both.
pub fn both<T>(first: Result<T>, second: Result) -> Result<T> {
    match (first, second) {
        (Err(one), Err(other)) => Err(Error::new(format!("{}; {}", text_of(one), text_of(other)))),
        (first, second) => second.and(first),
    }
}
