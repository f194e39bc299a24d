// SPDX-License-Identifier: GPL-2.0

//! The checks that compare every byte.

use super::{
    connections::{proven, Kind, Session},
    control::Side,
    report::Outcome,
    stream::{at_once, Stream},
};
use crate::{
    error::{Error, Result},
    kernel::Transport,
    output::{counted, size},
};
use serde_json::json;
use std::slice;

/// A check, given the host that is the server.
type Check = fn(&mut Session, Side) -> Result<Outcome>;

pub const CHECKS: [(&str, Check); 4] = [
    ("write sizes", write_sizes),
    ("many at once", many_at_once),
    ("half closes", half_closes),
    ("short lives", short_lives),
];

/// Every size up to this one is tried, which covers inline sends and bundles on any adapter.
const SHORT_WRITE: usize = 1100;
const BURST_WRITES: usize = 8;
/// Pages, send chunks and rings are all powers of two in this range.
const LONG_WRITE_BITS: std::ops::RangeInclusive<u32> = 11..=22;
/// This is more than one link group holds.
const MANY: usize = 300;
const SHORT_LIVES: usize = 100;
const HALF_CLOSE_LENGTHS: [usize; 4] = [0, 1, 5003, 600_011];

/// What a check's connections have carried.
#[derive(Default)]
pub struct Tally {
    connections: usize,
    bytes: u64,
    transport: Option<Transport>,
}

impl Tally {
    /// Counts `streams`, if the work on them has succeeded and SMC has carried it.
    pub fn add<T>(&mut self, streams: &[Stream], work: Result<T>) -> Result {
        let (_, transport) = proven(Kind::Smc, streams, work)?;
        if *self.transport.get_or_insert(transport) != transport {
            return Err(Error::new("the connections have different transports"));
        }
        self.connections += streams.len();
        self.bytes += streams.iter().map(Stream::bytes).sum::<u64>();
        Ok(())
    }

    pub fn outcome(&self) -> Outcome {
        let transport = self.transport.map(Transport::name);
        Outcome {
            text: format!(
                "{} compared on {} over {}",
                size(self.bytes),
                counted(self.connections, "connection"),
                transport.unwrap_or_default()
            ),
            figures: json!({
                "transport": transport,
                "connections": self.connections,
                "bytes": self.bytes,
            }),
        }
    }
}

/// Does `work` on `count` connections at once, and then sees each stream end.
fn on_each(
    session: &mut Session,
    server: Side,
    count: usize,
    work: impl Fn(&mut Stream) -> Result + Sync,
) -> Result<Outcome> {
    let mut streams = session.open(Kind::Smc, server, count)?;
    let done = at_once(&mut streams, |stream| {
        work(stream)?;
        stream.end_sending()?;
        stream.await_end()
    });
    let mut tally = Tally::default();
    session.control.agree(tally.add(&streams, done))?;
    Ok(tally.outcome())
}

pub fn connect(session: &mut Session, server: Side) -> Result<Outcome> {
    on_each(session, server, 1, |stream| stream.exchange(1000, 1))
}

fn write_sizes(session: &mut Session, server: Side) -> Result<Outcome> {
    let long = LONG_WRITE_BITS.flat_map(|bits| (1 << bits) - 1..=(1 << bits) + 1);
    on_each(session, server, 1, |stream| {
        let alone = (1..=SHORT_WRITE).chain(long.clone()).map(|size| (size, 1));
        let in_bursts = (1..=SHORT_WRITE).map(|size| (size, BURST_WRITES));
        alone.chain(in_bursts).try_for_each(|(size, writes)| {
            stream.exchange(size, writes).map_err(|error| {
                let why = error.message.unwrap_or_default();
                Error::new(format!("with writes of {size} bytes, {why}"))
            })
        })
    })
}

fn many_at_once(session: &mut Session, server: Side) -> Result<Outcome> {
    on_each(session, server, MANY, |stream| stream.exchange(10_007, 4))
}

/// One end sends and shuts down, and the other answers only after the end of the stream.
fn half_closes(session: &mut Session, server: Side) -> Result<Outcome> {
    let mut tally = Tally::default();
    for first in Side::BOTH {
        for length in HALF_CLOSE_LENGTHS {
            let mut streams = session.open(Kind::Smc, server, 1)?;
            let is_first = first == session.control.side;
            let done = streams.iter_mut().try_for_each(|stream| {
                if is_first {
                    stream.send(length)?;
                    stream.end_sending()?;
                    stream.receive(length + 1)?;
                    stream.await_end()
                } else {
                    stream.receive(length)?;
                    stream.await_end()?;
                    stream.send(length + 1)?;
                    stream.end_sending()
                }
            });
            session.control.agree(tally.add(&streams, done))?;
        }
    }
    Ok(tally.outcome())
}

/// The ends take turns to answer a request and close at once, so buffers are soon used again.
fn short_lives(session: &mut Session, server: Side) -> Result<Outcome> {
    session.prepare(Kind::Smc, server)?;
    let mut tally = Tally::default();
    let mut turns = (1..=SHORT_LIVES).zip(Side::BOTH.into_iter().cycle());
    let done = turns.try_for_each(|(number, closer)| {
        let mut stream = session.next(Kind::Smc, server)?;
        let (request, answer) = (number, number * 211);
        let done = if closer == session.control.side {
            stream.receive(request).and_then(|()| stream.send(answer))
        } else {
            (stream.send(request))
                .and_then(|()| stream.receive(answer))
                .and_then(|()| stream.await_end())
        };
        tally.add(slice::from_ref(&stream), done)
    });
    session.control.agree(done)?;
    Ok(tally.outcome())
}
