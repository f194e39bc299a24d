// SPDX-License-Identifier: GPL-2.0

//! One end of a connection, which sends a pattern and compares each byte that it receives.

use crate::error::{Error, Result};
use socket2::Socket;
use std::{
    ffi::c_short,
    hash::{BuildHasher, RandomState},
    io::{self, ErrorKind, Read, Write},
    net::Shutdown,
    os::fd::AsRawFd,
    thread::{self, Scope, ScopedJoinHandle},
    time::Duration,
};

/// This is longer than either module takes to give up a silent link.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(40);
const READ_BYTES: usize = 256 << 10;

/// The bytes of one direction. Each depends on the seed and on its offset, so a byte that is
/// stale, misplaced or another connection's differs.
struct Pattern {
    seed: u64,
    offset: u64,
}

impl Pattern {
    /// Puts the next `length` bytes in `buffer`, and returns them.
    fn next<'a>(&mut self, length: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let (first, skipped) = (self.offset / 8, (self.offset % 8) as usize);
        buffer.resize((skipped + length).next_multiple_of(8), 0);
        for (index, bytes) in (first..).zip(buffer.chunks_exact_mut(8)) {
            // This is the SplitMix64 generator, which can start at any index.
            let mut word = self
                .seed
                .wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
            bytes.copy_from_slice(&(word ^ (word >> 31)).to_le_bytes());
        }
        self.offset += length as u64;
        buffer.get(skipped..skipped + length).unwrap_or_default()
    }

    fn compare(&mut self, received: &[u8], buffer: &mut Vec<u8>) -> Result {
        let start = self.offset;
        let expected = self.next(received.len(), buffer);
        if received == expected {
            return Ok(());
        }
        let pairs = (start..).zip(received.iter().zip(expected));
        let mut wrong = pairs.filter(|(_, (got, wanted))| got != wanted);
        let (offset, (got, wanted)) = wrong.next().unwrap_or((start, (&0, &0)));
        Err(Error::new(format!(
            "byte {offset} of a stream is {got:#04x} instead of {wanted:#04x} ({} wrong in a read of {})",
            wrong.count() + 1,
            received.len()
        )))
    }
}

pub struct Stream {
    pub socket: Socket,
    outgoing: Pattern,
    incoming: Pattern,
}

impl Stream {
    /// The client picks the seed, and sends it first.
    pub fn of_client(mut socket: Socket) -> io::Result<Self> {
        let seed = RandomState::new().hash_one(());
        socket.write_all(&seed.to_le_bytes())?;
        Ok(Self::new(socket, seed, !seed))
    }

    pub fn of_server(mut socket: Socket) -> io::Result<Self> {
        let mut seed = [0; 8];
        let read = socket.read_exact(&mut seed);
        read.map_err(super::connections::as_timeout)?;
        let seed = u64::from_le_bytes(seed);
        Ok(Self::new(socket, !seed, seed))
    }

    fn new(socket: Socket, outgoing: u64, incoming: u64) -> Self {
        let [outgoing, incoming] = [outgoing, incoming].map(|seed| Pattern { seed, offset: 0 });
        Self {
            socket,
            outgoing,
            incoming,
        }
    }

    /// Returns how many bytes of the pattern have been sent or received.
    pub fn bytes(&self) -> u64 {
        self.outgoing.offset + self.incoming.offset
    }

    /// Makes `writes` writes of `size` bytes, and meanwhile takes as many bytes from the peer.
    pub fn exchange(&mut self, size: usize, writes: usize) -> Result {
        self.transfer(size, writes, size * writes)
    }

    pub fn send(&mut self, length: usize) -> Result {
        self.transfer(length, usize::from(length != 0), 0)
    }

    pub fn receive(&mut self, length: usize) -> Result {
        self.transfer(0, 0, length)
    }

    fn transfer(&mut self, size: usize, writes: usize, length: usize) -> Result {
        let moved = (self.socket.set_nonblocking(true))
            .map_err(|error| Error::cannot("set up a socket", &error))
            .and_then(|()| self.pump(size, writes, length));
        if moved.is_err() {
            // This only saves the peer from waiting, so its own failure adds nothing.
            let _ = self.socket.shutdown(Shutdown::Both);
        }
        moved
    }

    fn pump(&mut self, size: usize, mut writes: usize, mut unread: usize) -> Result {
        let (mut to_send, mut expected) = (Vec::new(), Vec::new());
        let mut received = vec![0; unread.min(READ_BYTES)];
        let mut unsent: &[u8] = &[];
        loop {
            // All the writes that fit go first, so that short ones queue behind each other.
            while !unsent.is_empty() || writes != 0 {
                if unsent.is_empty() {
                    unsent = self.outgoing.next(size, &mut to_send);
                    writes -= 1;
                }
                match unless_blocked(self.socket.write(unsent), "send")? {
                    Some(count) => unsent = unsent.get(count..).unwrap_or_default(),
                    None => break,
                }
            }
            received.truncate(unread);
            if unread != 0 {
                match unless_blocked(self.socket.read(&mut received), "receive")? {
                    Some(0) => {
                        return Err(Error::new(format!("a stream ended {unread} bytes early")))
                    }
                    Some(count) => {
                        let bytes = received.get(..count).unwrap_or_default();
                        self.incoming.compare(bytes, &mut expected)?;
                        unread -= count;
                    }
                    None => {}
                }
            }
            match (unread != 0, !unsent.is_empty()) {
                (false, false) => return Ok(()),
                (true, false) => self.await_peer(libc::POLLIN)?,
                (false, true) => self.await_peer(libc::POLLOUT)?,
                (true, true) => self.await_peer(libc::POLLIN | libc::POLLOUT)?,
            }
        }
    }

    /// Tells the peer whether this end wants to go on, and returns whether both do.
    pub fn both_go_on(&mut self, is_willing: bool) -> Result<bool> {
        loop {
            match unless_blocked(self.socket.write(&[is_willing.into()]), "send")? {
                Some(_) => break,
                None => self.await_peer(libc::POLLOUT)?,
            }
        }
        match self.next_byte()? {
            Some(answer @ (0 | 1)) => Ok(is_willing && answer == 1),
            Some(_) => Err(Error::new("a byte between two rounds is wrong")),
            None => Err(Error::new("a stream ended early")),
        }
    }

    pub fn end_sending(&self) -> Result {
        let ended = self.socket.shutdown(Shutdown::Write);
        ended.map_err(|error| Error::cannot("end a stream", &error))
    }

    pub fn await_end(&mut self) -> Result {
        match self.next_byte()? {
            Some(_) => Err(Error::new("a stream has more bytes than were sent")),
            None => Ok(()),
        }
    }

    fn next_byte(&mut self) -> Result<Option<u8>> {
        let mut byte = [0];
        loop {
            self.await_peer(libc::POLLIN)?;
            if let Some(count) = unless_blocked(self.socket.read(&mut byte), "receive")? {
                return Ok(byte.into_iter().take(count).next());
            }
        }
    }

    fn await_peer(&self, events: c_short) -> Result {
        await_events(&self.socket, events, STALL_TIMEOUT).map_err(|error| {
            let (sent, received) = (self.outgoing.offset, self.incoming.offset);
            let action = format!("go on with {sent} bytes to send in all and {received} received");
            Error::cannot(action, &error)
        })
    }
}

fn unless_blocked(result: io::Result<usize>, action: &str) -> Result<Option<usize>> {
    match result {
        Ok(count) => Ok(Some(count)),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        Err(error) => Err(Error::cannot(action, &error)),
    }
}

pub fn await_events(file: &impl AsRawFd, events: c_short, timeout: Duration) -> io::Result<()> {
    let mut entry = libc::pollfd {
        fd: file.as_raw_fd(),
        events,
        revents: 0,
    };
    let milliseconds = timeout.as_millis().try_into().unwrap_or(i32::MAX);
    // SAFETY: `entry` is one valid `pollfd`.
    match unsafe { libc::poll(&mut entry, 1, milliseconds) } {
        0 => Err(ErrorKind::TimedOut.into()),
        1 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A thread for each stream.
pub struct Workers<'scope, T>(Vec<io::Result<ScopedJoinHandle<'scope, Result<T>>>>);

impl<'scope, T: Send + 'scope> Workers<'scope, T> {
    /// `work` gets each stream with its index.
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        streams: &'scope mut [Stream],
        work: &'scope (impl Fn(usize, &mut Stream) -> Result<T> + Sync),
    ) -> Self {
        let threads = streams.iter_mut().enumerate().map(|(index, stream)| {
            thread::Builder::new().spawn_scoped(scope, move || work(index, stream))
        });
        Self(threads.collect())
    }

    pub fn has_one_ended(&self) -> bool {
        let mut threads = self.0.iter();
        threads.any(|thread| thread.as_ref().map_or(true, ScopedJoinHandle::is_finished))
    }

    pub fn join(self) -> Result<Vec<T>> {
        let results = self.0.into_iter().map(|thread| {
            let thread = thread.map_err(|error| Error::cannot("start a thread", &error))?;
            thread.join().map_err(|_| Error::new("a thread failed"))?
        });
        results.collect()
    }
}

pub fn at_once<T: Send>(
    streams: &mut [Stream],
    work: impl Fn(&mut Stream) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let work = |_, stream: &mut Stream| work(stream);
    thread::scope(|scope| Workers::start(scope, streams, &work).join())
}
