// SPDX-License-Identifier: GPL-2.0

//! Round trips and throughput, over SMC and over TCP. These loops only count their bytes.

use super::{
    connections::{as_timeout, proven, Kind, Session},
    control::Side,
    report::Outcome,
    stream::{at_once, Stream},
};
use crate::{
    error::{Error, Result},
    kernel::Transport,
    output::counted,
};
use serde_json::{json, Map, Value};
use socket2::Socket;
use std::{
    io::{self, ErrorKind, Read, Write},
    net::Shutdown,
    ops::RangeInclusive,
    time::{Duration, Instant},
};

pub const SECONDS: RangeInclusive<f64> = 0.1..=30.0;
pub const STREAMS: RangeInclusive<u16> = 2..=64;

const MESSAGE_BYTES: usize = 64;
const WRITE_BYTES: usize = 256 << 10;
const MOST_ROUND_TRIPS: usize = 2_000_000;
/// How long a receiver goes on after its sender should have stopped.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Load {
    pub length: Duration,
    pub streams: u16,
}

impl Load {
    pub fn json(self) -> Value {
        json!({ "seconds": self.length.as_secs_f64(), "streams": self.streams })
    }

    pub fn from_peer(load: Option<&Value>) -> Result<Self> {
        let within_limits = |load: &Value| {
            let seconds = load.get("seconds")?.as_f64()?;
            let streams = load.get("streams")?.as_u64()?.try_into().ok()?;
            (SECONDS.contains(&seconds) && STREAMS.contains(&streams)).then(|| Self {
                length: Duration::from_secs_f64(seconds),
                streams,
            })
        };
        let load = load.and_then(within_limits);
        load.ok_or_else(|| Error::new("the other host asks for a benchmark beyond the limits"))
    }
}

#[derive(Clone, Copy)]
pub struct Measurement {
    /// The host that sends, or that starts each round trip.
    sender: Side,
    length: Duration,
    /// It is `None` for round trips.
    streams: Option<u16>,
}

/// Returns each measurement with its name and its sender.
pub fn measurements(load: Load) -> [(&'static str, Side, Measurement); 5] {
    [
        ("round trips", Side::Initiator, None),
        ("one stream", Side::Listener, Some(1)),
        ("one stream", Side::Initiator, Some(1)),
        ("streams", Side::Listener, Some(load.streams)),
        ("streams", Side::Initiator, Some(load.streams)),
    ]
    .map(|(name, sender, streams)| {
        let length = load.length;
        (
            name,
            sender,
            Measurement {
                sender,
                length,
                streams,
            },
        )
    })
}

impl Measurement {
    pub fn compare(self, session: &mut Session) -> Result<Outcome> {
        let (mut texts, mut figures) = (Vec::new(), Map::new());
        for kind in [Kind::Smc, Kind::Tcp] {
            let count = self.streams.unwrap_or(1).into();
            let mut streams = session.open(kind, Side::Listener, count)?;
            let (transport, outcome) = match self.streams {
                Some(_) => self.throughput(session, kind, &mut streams)?,
                None => self.round_trips(session, kind, &mut streams)?,
            };
            texts.push(format!("{} {}", transport.name(), outcome.text));
            figures.insert(transport.name().to_owned(), outcome.figures);
        }
        let what = match self.streams {
            Some(count) => counted(count.into(), "stream"),
            None => format!("median for {MESSAGE_BYTES} bytes"),
        };
        Ok(Outcome {
            text: format!("{} ({what})", texts.join(", ")),
            figures: figures.into(),
        })
    }

    fn throughput(
        self,
        session: &mut Session,
        kind: Kind,
        streams: &mut [Stream],
    ) -> Result<(Transport, Outcome)> {
        let is_sender = self.sender == session.control.side;
        let start = Instant::now();
        let counts = at_once(streams, |stream| {
            let moved = match is_sender {
                true => pour(&stream.socket, start + self.length),
                false => drain(&stream.socket, start + self.length + DRAIN_TIMEOUT),
            };
            moved.map_err(|error| Error::cannot("go on with a stream", &as_timeout(error)))
        });
        let seconds = start.elapsed().as_secs_f64();
        let bytes = proven(kind, streams, counts.map(|each| each.iter().sum::<u64>()));
        let summary = |(bytes, _): &(u64, _)| json!({ "bytes": bytes, "seconds": seconds });
        let ((bytes, transport), theirs) = session.control.share(bytes, summary)?;
        if theirs.get("bytes").and_then(Value::as_u64) != Some(bytes) {
            return Err(Error::new(format!(
                "the hosts counted different numbers of bytes over {}",
                transport.name()
            )));
        }
        // Only the receiver knows when the last byte arrived.
        let seconds = if is_sender {
            figure(&theirs, "seconds")?
        } else {
            seconds
        };
        let rate = bytes as f64 * 8.0 / seconds / 1e9;
        let outcome = Outcome {
            text: format!("{rate:.3} Gb/s"),
            figures: json!({
                "streams": streams.len(),
                "write_bytes": WRITE_BYTES,
                "bytes": bytes,
                "seconds": seconds,
                "gigabits_per_second": rate,
            }),
        };
        Ok((transport, outcome))
    }

    fn round_trips(
        self,
        session: &mut Session,
        kind: Kind,
        streams: &mut [Stream],
    ) -> Result<(Transport, Outcome)> {
        let is_sender = self.sender == session.control.side;
        let deadline = Instant::now() + self.length;
        let mut times = Vec::new();
        let done = streams.iter().try_for_each(|stream| match is_sender {
            true => ask(&stream.socket, deadline, &mut times),
            false => answer(&stream.socket, deadline + DRAIN_TIMEOUT),
        });
        let done = done.map_err(|error| Error::cannot("make a round trip", &as_timeout(error)));
        times.sort_unstable();
        let percentile = |rank: usize| {
            let time = times.get(times.len() * rank / 100);
            time.map(|time| time.as_nanos() as f64 / 1e3)
        };
        let ours = json!({
            "count": times.len(),
            "median": percentile(50),
            "p99": percentile(99),
        });
        let done = proven(kind, streams, done);
        let (((), transport), theirs) = session.control.share(done, |_| ours.clone())?;
        let measured = if is_sender { ours } else { theirs };
        let median = figure(&measured, "median")?;
        let outcome = Outcome {
            text: format!("{median:.1} us"),
            figures: json!({
                "message_bytes": MESSAGE_BYTES,
                "round_trips": figure(&measured, "count")? as u64,
                "median_microseconds": median,
                "p99_microseconds": figure(&measured, "p99")?,
            }),
        };
        Ok((transport, outcome))
    }
}

fn figure(figures: &Value, key: &str) -> Result<f64> {
    let figure = figures.get(key).and_then(Value::as_f64);
    figure
        .filter(|figure| (1e-9..1e12).contains(figure))
        .ok_or_else(|| Error::new("the other host's figures make no sense"))
}

fn pour(mut socket: &Socket, deadline: Instant) -> io::Result<u64> {
    // Zeros would all be read from one page, and so from the CPU's cache.
    let (buffer, mut total) = (vec![0x5a; WRITE_BYTES], 0);
    loop {
        total += socket.write(&buffer)? as u64;
        if Instant::now() >= deadline {
            return socket.shutdown(Shutdown::Write).map(|()| total);
        }
    }
}

fn drain(mut socket: &Socket, deadline: Instant) -> io::Result<u64> {
    let (mut buffer, mut total) = (vec![0; WRITE_BYTES], 0);
    while Instant::now() < deadline {
        match socket.read(&mut buffer)? {
            0 => return Ok(total),
            count => total += count as u64,
        }
    }
    Err(ErrorKind::TimedOut.into())
}

fn ask(mut socket: &Socket, deadline: Instant, times: &mut Vec<Duration>) -> io::Result<()> {
    let mut message = [0; MESSAGE_BYTES];
    loop {
        let start = Instant::now();
        socket.write_all(&message)?;
        socket.read_exact(&mut message)?;
        times.push(start.elapsed());
        if start >= deadline || times.len() == MOST_ROUND_TRIPS {
            return socket.shutdown(Shutdown::Write);
        }
    }
}

fn answer(mut socket: &Socket, deadline: Instant) -> io::Result<()> {
    let mut message = [0; MESSAGE_BYTES];
    while Instant::now() < deadline {
        match socket.read(&mut message)? {
            0 => return Ok(()),
            count => socket.write_all(message.get(..count).unwrap_or_default())?,
        }
    }
    Err(ErrorKind::TimedOut.into())
}
