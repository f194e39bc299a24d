// SPDX-License-Identifier: GPL-2.0

//! The kernel's log.

use crate::{
    error::{Error, Result},
    output::escaped,
};
use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
};

/// The kernel gives one record for each read, and refuses a buffer that is too short for it.
const RECORD_BYTES: usize = 8192;

/// Returns the lines that the kernel still has, as `dmesg` prints them.
pub fn lines() -> Result<Vec<String>> {
    read().map_err(|error| Error::cannot_without("CAP_SYSLOG", "read the kernel's log", &error))
}

fn read() -> io::Result<Vec<String>> {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    let mut log = options.open("/dev/kmsg")?;
    let (mut lines, mut record) = (Vec::new(), [0; RECORD_BYTES]);
    loop {
        match log.read(&mut record) {
            Ok(0) => return Ok(lines),
            Ok(length) => lines.extend(record.get(..length).and_then(line)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(lines),
            // Records were overwritten, and the next read gives the oldest that is left.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) => return Err(error),
        }
    }
}

fn line(record: &[u8]) -> Option<String> {
    let record = String::from_utf8_lossy(record);
    let (header, text) = record.lines().next()?.split_once(';')?;
    let microseconds: u64 = header.split(',').nth(2)?.parse().ok()?;
    let seconds = microseconds as f64 / 1e6;
    Some(format!("[{seconds:12.6}] {}", escaped(text)))
}
