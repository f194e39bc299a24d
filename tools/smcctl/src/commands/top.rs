// SPDX-License-Identifier: GPL-2.0

//! `smcctl top`.

use super::ss::{self, Entry};
use crate::{
    cli::Filter,
    error::Result,
    kernel::Transport,
    output::{self, size, Row},
};
use serde_json::Value;
use std::{
    cmp::Reverse,
    collections::HashMap,
    thread,
    time::{Duration, Instant},
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// The column where the rates are inserted, before the totals.
const RATE_COLUMN: usize = 5;

/// A socket with its rates, in bytes per second.
struct RatedEntry {
    entry: Entry,
    send_rate: u64,
    receive_rate: u64,
}

/// Each socket's bytes sent and received, by its cookie.
struct Sample {
    taken: Instant,
    totals: HashMap<u64, (u64, u64)>,
}

impl Sample {
    fn of(entries: &[Entry]) -> Self {
        let totals = entries.iter().filter_map(|Entry { socket, .. }| {
            let stream = socket.stream?;
            Some((socket.cookie, (stream.sent, stream.received)))
        });
        Self {
            taken: Instant::now(),
            totals: totals.collect(),
        }
    }

    fn rates_since(&self, earlier: &Self, entry: Entry) -> RatedEntry {
        let seconds = (self.taken - earlier.taken).as_secs_f64();
        let totals = |sample: &Self| sample.totals.get(&entry.socket.cookie).copied();
        let (now, before) = (
            totals(self).unwrap_or_default(),
            totals(earlier).unwrap_or_default(),
        );
        let rate = |now: u64, before| (now.saturating_sub(before) as f64 / seconds).ceil() as u64;
        RatedEntry {
            send_rate: rate(now.0, before.0),
            receive_rate: rate(now.1, before.1),
            entry,
        }
    }
}

pub fn watch(filter: &Filter, interval: Duration, count: Option<u64>, as_json: bool) -> Result {
    let mut earlier = Sample::of(&ss::entries(filter)?);
    for _ in 0..count.unwrap_or(u64::MAX) {
        thread::sleep(interval);
        let entries = ss::entries(filter)?;
        let sample = Sample::of(&entries);
        let rated = entries
            .into_iter()
            .map(|entry| sample.rates_since(&earlier, entry));
        let mut rows: Vec<_> = rated.collect();
        rows.sort_by_key(|row| Reverse(row.send_rate.saturating_add(row.receive_rate)));
        output::print(&match (as_json, terminal_size()) {
            (true, _) => format!("{}\n", rows.iter().map(RatedEntry::json).collect::<Value>()),
            (false, Some(terminal)) => screenful(&frame(&rows), terminal),
            (false, None) => frame(&rows) + "\n",
        })?;
        earlier = sample;
    }
    Ok(())
}

impl RatedEntry {
    fn json(&self) -> Value {
        let mut value = self.entry.json();
        if let Some(fields) = value.as_object_mut() {
            fields.insert("bytes_sent_per_second".into(), self.send_rate.into());
            fields.insert("bytes_received_per_second".into(), self.receive_rate.into());
        }
        value
    }
}

fn frame(rows: &[RatedEntry]) -> String {
    let counts = [Transport::SmcD, Transport::SmcR, Transport::Tcp].map(|transport| {
        let carried = |row: &&RatedEntry| row.entry.socket.transport == Some(transport);
        format!(
            "{} {}",
            rows.iter().filter(carried).count(),
            transport.name()
        )
    });
    let total =
        |rate: fn(&RatedEntry) -> u64| size(rows.iter().map(rate).fold(0, u64::saturating_add));
    let table = output::table(
        &with_rates(Entry::HEADINGS.to_vec(), ["SEND/S", "RECV/S"]),
        rows.iter().map(|row| {
            with_rates(
                row.entry.cells(),
                [row.send_rate, row.receive_rate].map(size),
            )
        }),
    );
    format!(
        "Connections: {}. Sending {}/s, receiving {}/s.\n{table}",
        counts.join(", "),
        total(|row| row.send_rate),
        total(|row| row.receive_rate),
    )
}

fn with_rates<T>(mut cells: Vec<T>, rates: [T; 2]) -> Vec<T> {
    let rest = cells.split_off(RATE_COLUMN.min(cells.len()));
    cells.into_iter().chain(rates).chain(rest).collect()
}

/// Returns as many lines as fit. Long lines wrap, since their last column has the reason.
fn screenful(frame: &str, terminal: libc::winsize) -> String {
    let mut screen = CLEAR_SCREEN.to_owned();
    let mut rows = 0;
    for line in frame.lines() {
        rows += line.chars().count().div_ceil(terminal.ws_col.into());
        if rows >= terminal.ws_row.into() {
            break;
        }
        screen += line;
        screen.push('\n');
    }
    screen
}

fn terminal_size() -> Option<libc::winsize> {
    let mut size = libc::winsize {
        ws_row: 0,
        ws_col: 0,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: This request writes one `winsize`.
    let status = unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &raw mut size) };
    (status == 0 && size.ws_row != 0 && size.ws_col != 0).then_some(size)
}
