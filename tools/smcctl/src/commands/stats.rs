// SPDX-License-Identifier: GPL-2.0

//! `smcctl stats`, in its three formats.

mod prometheus;

use crate::{
    error::{Error, Result, BAD_ARGUMENT},
    kernel::{
        devices::{self, Device},
        links::{self, Link},
        namespaces::{Namespace, Namespaces},
        stats::{self, Ended, Fallback, Stats, Traffic},
        Transport,
    },
    output::{self, cell, size, table},
};
use serde_json::{json, Map, Value};

struct Counter {
    label: &'static str,
    /// The counter's key in JSON. For Prometheus, it goes between `smc_` and `_total`.
    name: &'static str,
    read: fn(&Traffic) -> u64,
}

const fn counter(label: &'static str, name: &'static str, read: fn(&Traffic) -> u64) -> Counter {
    Counter { label, name, read }
}

const COUNTERS: [Counter; 7] = [
    counter("Connections made", "client_connections", |t| t.as_client),
    counter("Connections taken", "server_connections", |t| t.as_server),
    counter("Bytes sent", "sent_bytes", |t| t.bytes_sent),
    counter("Bytes received", "received_bytes", |t| t.bytes_received),
    counter("Send calls", "sends", |t| t.sends),
    counter("Receive calls", "receives", |t| t.receives),
    counter("Peer's buffer full", "peer_buffer_full", |t| {
        t.peer_buffer_full
    }),
];

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Json,
    Prometheus,
}

impl Format {
    pub fn chosen(as_json: bool, for_prometheus: bool) -> Result<Self> {
        match (as_json, for_prometheus) {
            (true, true) => Err(Error::new("give either --prometheus or --json, not both")
                .with_exit_code(BAD_ARGUMENT)),
            (true, false) => Ok(Self::Json),
            (false, true) => Ok(Self::Prometheus),
            (false, false) => Ok(Self::Text),
        }
    }
}

/// What one namespace sees.
struct Snapshot {
    stats: Stats,
    /// SMC-D's groups are left out, since they have no links that could fail.
    links: Vec<Link>,
    devices: Vec<Device>,
}

impl Snapshot {
    fn take() -> Result<Self> {
        let stats = stats::read()?;
        let mut links = links::list()?;
        links.retain(|link| link.group.transport == Transport::SmcR);
        let devices = devices::list()?;
        Ok(Self {
            stats,
            links,
            devices,
        })
    }

    fn links_in(&self, state: &str) -> u64 {
        self.links.iter().filter(|link| link.state == state).count() as u64
    }
}

pub fn show(format: Format) -> Result {
    let snapshot = Snapshot::take()?;
    match format {
        Format::Text => output::print(&text(&snapshot)),
        Format::Json => output::print_json(&json(&snapshot)),
        Format::Prometheus => print_metrics([(None, &snapshot)]),
    }
}

pub fn show_all_namespaces(format: Format) -> Result {
    let snapshots = Namespaces::find().in_each(Snapshot::take)?;
    let each = snapshots.iter();
    match format {
        Format::Text => {
            let parts =
                each.map(|(namespace, one)| format!("Namespace {namespace}\n{}", text(one)));
            output::print(&parts.collect::<Vec<_>>().join("\n"))
        }
        Format::Json => {
            let objects = each.map(|(namespace, one)| namespace.added_to(json(one)));
            output::print_json(&objects.collect())
        }
        Format::Prometheus => print_metrics(each.map(|(namespace, one)| (Some(namespace), one))),
    }
}

fn print_metrics<'a>(
    snapshots: impl IntoIterator<Item = (Option<&'a Namespace>, &'a Snapshot)>,
) -> Result {
    let mut metrics = prometheus::Metrics::default();
    for (namespace, snapshot) in snapshots {
        metrics.add(namespace, snapshot);
    }
    output::print(&metrics.text())
}

fn text(snapshot: &Snapshot) -> String {
    let stats = &snapshot.stats;
    let [one, other] = &stats.traffic;
    let open = vec!["Connections open".into(), cell(one.open), cell(other.open)];
    let rows = COUNTERS.iter().map(|Counter { label, read, .. }| {
        vec![
            label.to_string(),
            read(one).to_string(),
            read(other).to_string(),
        ]
    });
    let headings = ["", one.transport.name(), other.transport.name()];
    let mut text = table(&headings, [open].into_iter().chain(rows));
    text += &format!(
        "\nFailed handshakes: {} as client, {} as server\n",
        stats.failed_as_client, stats.failed_as_server
    );
    let plain = |role| {
        let counts = stats.plain_peers.iter().filter(|one| one.role == role);
        counts.map(|one| one.count).fold(0, u64::saturating_add)
    };
    let (as_client, as_server) = (plain("client"), plain("server"));
    text += &format!("With plain TCP peers: {as_client} as client, {as_server} as server\n");
    let states = links::STATES.map(|state| format!("{} {state}", snapshot.links_in(state)));
    text += &format!("SMC-R links: {}\n", states.join(", "));
    if let Some(memory) = stats.memory {
        let (in_use, cached) = (size(memory.in_use), size(memory.cached));
        text += &format!("Memory on this host: {in_use} in use, {cached} cached");
        text.extend(memory.limit.map(|cap| format!(", at most {}", size(cap))));
        text.push('\n');
    }
    text += &fallback_table(&stats.fallbacks);
    if let Some(endings) = &stats.endings {
        text += &ending_table("RETURNED", &endings.returned);
        text += &ending_table("ABORTED", &endings.aborted);
    }
    text
}

fn fallback_table(fallbacks: &[Fallback]) -> String {
    if fallbacks.is_empty() {
        return "Fallbacks: none\n".to_owned();
    }
    let rows = fallbacks.iter().map(|fallback| {
        let (reason, count) = (fallback.reason, fallback.count.to_string());
        vec![
            count,
            fallback.role.into(),
            reason.code(),
            reason.text().into(),
        ]
    });
    format!("\n{}", table(&["FALLBACKS", "AS", "CODE", "REASON"], rows))
}

fn ending_table(heading: &str, counts: &[Ended]) -> String {
    if counts.is_empty() {
        return String::new();
    }
    let rows = counts.iter().map(|Ended { reason, count }| {
        vec![count.to_string(), reason.code(), reason.text().into()]
    });
    format!("\n{}", table(&[heading, "CODE", "REASON"], rows))
}

fn json(snapshot: &Snapshot) -> Value {
    let stats = &snapshot.stats;
    let transports = stats.traffic.iter().map(|traffic| {
        let value = |counter: &Counter| (counter.name.into(), (counter.read)(traffic).into());
        let counters: Map<_, _> = COUNTERS.iter().map(value).collect();
        (traffic.transport.name().to_owned(), counters.into())
    });
    let open = stats.traffic.iter();
    let open = open.map(|one| Some((one.transport.name().to_owned(), one.open?.into())));
    let links = links::STATES.map(|state| (state.to_owned(), snapshot.links_in(state).into()));
    let endings = stats.endings.as_ref();
    json!({
        "transports": transports.collect::<Map<_, _>>(),
        "open_connections": open.collect::<Option<Map<_, _>>>(),
        "failed_handshakes": { "client": stats.failed_as_client, "server": stats.failed_as_server },
        "fallbacks": fallback_list(&stats.fallbacks),
        "plain_peers": fallback_list(&stats.plain_peers),
        "returned": endings.map(|endings| ending_list(&endings.returned)),
        "aborted": endings.map(|endings| ending_list(&endings.aborted)),
        "links": Map::from_iter(links),
        "memory": stats.memory.map(|memory| {
            json!({
                "in_use_bytes": memory.in_use,
                "cached_bytes": memory.cached,
                "limit_bytes": memory.limit,
            })
        }),
    })
}

fn fallback_list(fallbacks: &[Fallback]) -> Value {
    let objects = fallbacks.iter().map(|fallback| {
        json!({
            "role": fallback.role,
            "code": fallback.reason.code(),
            "text": fallback.reason.text(),
            "count": fallback.count,
        })
    });
    objects.collect()
}

fn ending_list(counts: &[Ended]) -> Value {
    let objects = counts.iter().map(|Ended { reason, count }| {
        json!({ "code": reason.code(), "text": reason.text(), "count": count })
    });
    objects.collect()
}
