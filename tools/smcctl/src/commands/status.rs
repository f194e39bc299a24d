// SPDX-License-Identifier: GPL-2.0

//! `smcctl status`.

use super::{
    enable,
    ss::{self, Entry},
};
use crate::{
    error::Result,
    kernel::{
        adoption, exclusions, listeners,
        module::{self, Module},
        processes::{self, Holders},
        sockets, Transport,
    },
    output::{self, cell, size, Row},
    ports::Ports,
};
use serde_json::{json, Value};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    net::SocketAddr,
};

/// With this many rows in each table, the output fits 24 lines.
const MOST_ROWS: usize = 5;
/// A longer list is cut to this many characters.
const LONGEST_LIST: usize = 60;

#[derive(Default)]
struct Status {
    enabled: Ports,
    excluded_ports: Ports,
    excluded_peers: Vec<String>,
    total: Load,
    /// The program with the most SMC connections comes first.
    programs: Vec<Program>,
    need_restart: Vec<PlainListener>,
}

/// The counts of some SMC sockets.
#[derive(Default)]
struct Load {
    listeners: u64,
    smc_d: u64,
    smc_r: u64,
    tcp: u64,
    /// The bytes that the SMC connections have sent and received.
    bytes: u64,
}

/// The SMC sockets of the processes that have one name.
struct Program {
    command: Option<String>,
    load: Load,
}

/// A listener that began before its port was enabled, or that `unload` gave back.
struct PlainListener {
    local: SocketAddr,
    holders: Holders,
}

pub fn show(as_json: bool) -> Result {
    // Looking must not load the module, least of all just after `unload`.
    let module = module::loaded();
    let status = match module {
        Some(Module::Rust) => Status::read()?,
        Some(Module::C) | None => Status::default(),
    };
    if as_json {
        return output::print_json(&status.json(module));
    }
    output::print(&match module {
        Some(Module::Rust) => status.text(),
        Some(Module::C) => line(
            "Module",
            "the kernel's C module is loaded in place of smc_rs",
        ),
        None => line("Module", "smc_rs is not loaded, so every connection is TCP"),
    })
}

impl Status {
    fn read() -> Result<Self> {
        let (enabled, excluded) = (adoption::ports()?, exclusions::read()?);
        // TCP's list is read first, so that a listener that begins meanwhile isn't taken for plain.
        let mut listeners = listeners::list()?;
        let sockets = sockets::list()?;
        let ours: HashSet<_> = sockets.iter().map(|socket| socket.inode).collect();
        let wanted = enabled.without(&excluded.ports);
        listeners.retain(|one| !ours.contains(&one.inode) && wanted.contains(one.local.port()));
        listeners.sort_by_key(|one| (one.local.port(), one.local));

        let mut holders = processes::socket_holders();
        let entries = ss::with_holders(sockets, &mut holders);
        let need_restart = listeners.into_iter().map(|listener| PlainListener {
            local: listener.local,
            holders: holders.remove(&listener.inode).unwrap_or_default(),
        });
        Ok(Self {
            total: Load::of(&entries),
            programs: programs(entries),
            need_restart: need_restart.collect(),
            excluded_peers: excluded.peers.texts(),
            excluded_ports: excluded.ports,
            enabled,
        })
    }

    fn text(&self) -> String {
        let or_none = |list: String| {
            if list.is_empty() {
                "none".into()
            } else {
                cut(list)
            }
        };
        let Load {
            smc_d, smc_r, tcp, ..
        } = self.total;
        let mut text = [
            line("Module", "smc_rs is loaded"),
            line("Enabled", &cut(enable::extent(&self.enabled))),
            line("Excluded ports", &or_none(self.excluded_ports.to_string())),
            line("Excluded peers", &or_none(self.excluded_peers.join(", "))),
            line(
                "Connections",
                &format!("{smc_d} on SMC-D, {smc_r} on SMC-R, {tcp} on TCP"),
            ),
        ]
        .concat();
        if !self.programs.is_empty() {
            text += &format!("\n{}", short_table(&self.programs));
        }
        if self.need_restart.is_empty() {
            return text + "\nNo listener needs a restart.\n";
        }
        text += "\nThese listeners need a restart to use SMC:\n";
        text + &short_table(&self.need_restart)
    }

    fn json(&self, module: Option<Module>) -> Value {
        json!({
            "module": module.map(Module::name),
            "enabled_ports": self.enabled.to_string(),
            "excluded_ports": self.excluded_ports.to_string(),
            "excluded_peers": self.excluded_peers,
            "listeners": self.total.listeners,
            "connections": self.total.connections(),
            "programs": self.programs.iter().map(Row::json).collect::<Value>(),
            "need_restart": self.need_restart.iter().map(Row::json).collect::<Value>(),
        })
    }
}

fn programs(entries: Vec<Entry>) -> Vec<Program> {
    let mut by_command = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        let command = entry.holders.command().map(str::to_owned);
        by_command.entry(command).or_default().push(entry);
    }
    let programs = by_command.into_iter().map(|(command, entries)| Program {
        command,
        load: Load::of(&entries),
    });
    let mut programs: Vec<_> = programs.collect();
    programs.sort_by_key(|one| Reverse(one.load.smc_d.saturating_add(one.load.smc_r)));
    programs
}

impl Load {
    fn of(entries: &[Entry]) -> Self {
        let mut load = Self::default();
        for Entry { socket, .. } in entries {
            let count = match socket.transport {
                _ if socket.has_ended() => continue,
                Some(Transport::SmcD) => &mut load.smc_d,
                Some(Transport::SmcR) => &mut load.smc_r,
                Some(Transport::Tcp) => &mut load.tcp,
                None if socket.is_listening() => &mut load.listeners,
                None => continue,
            };
            *count = count.saturating_add(1);
            let is_smc = socket.transport.is_some_and(|one| one != Transport::Tcp);
            if let Some(stream) = socket.stream.filter(|_| is_smc) {
                let bytes = stream.sent.saturating_add(stream.received);
                load.bytes = load.bytes.saturating_add(bytes);
            }
        }
        load
    }

    fn connections(&self) -> Value {
        json!({
            Transport::SmcD.name(): self.smc_d,
            Transport::SmcR.name(): self.smc_r,
            Transport::Tcp.name(): self.tcp,
        })
    }
}

impl Row for Program {
    const HEADINGS: &'static [&'static str] =
        &["PROGRAM", "LISTENERS", "SMC-D", "SMC-R", "TCP", "SMC-BYTES"];

    fn cells(&self) -> Vec<String> {
        let load = &self.load;
        let counts = [load.listeners, load.smc_d, load.smc_r, load.tcp];
        let mut cells = vec![cell(self.command.as_ref())];
        cells.extend(counts.map(|count| count.to_string()));
        cells.push(size(load.bytes));
        cells
    }

    fn json(&self) -> Value {
        json!({
            "command": self.command,
            "listeners": self.load.listeners,
            "connections": self.load.connections(),
            "smc_bytes": self.load.bytes,
        })
    }
}

impl Row for PlainListener {
    const HEADINGS: &'static [&'static str] = &["LOCAL", "PROCESS"];

    fn cells(&self) -> Vec<String> {
        vec![self.local.to_string(), self.holders.to_string()]
    }

    fn json(&self) -> Value {
        json!({
            "local_address": self.local.ip().to_string(),
            "local_port": self.local.port(),
            "processes": self.holders.json(),
        })
    }
}

fn line(label: &str, value: &str) -> String {
    format!("{label:16}{value}\n")
}

fn cut(list: String) -> String {
    if list.len() <= LONGEST_LIST {
        return list;
    }
    let start = list.get(..LONGEST_LIST).unwrap_or_default();
    let whole_items = start.rsplit_once(',').map_or(start, |(items, _)| items);
    format!("{whole_items},...")
}

fn short_table<R: Row>(rows: &[R]) -> String {
    match rows.split_at_checked(MOST_ROWS) {
        Some((shown, rest)) if !rest.is_empty() => {
            let (table, count) = (output::table_of(shown), rest.len());
            format!("{table}and {count} more, which --json lists\n")
        }
        _ => output::table_of(rows),
    }
}
