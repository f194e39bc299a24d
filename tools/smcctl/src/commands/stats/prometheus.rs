// SPDX-License-Identifier: GPL-2.0

//! The statistics in Prometheus's text format.

use super::{Counter, Snapshot, COUNTERS};
use crate::{
    kernel::{
        links::{self, Link},
        namespaces::Namespace,
        stats::{Ended, Fallback},
        Transport,
    },
    reason::Reason,
};
use std::collections::BTreeSet;

// These reasons have a sample from the start, since `increase` misses a series' first value.
const RETURNS: [Reason; 5] = [
    Reason::RETURN_DRAINED,
    Reason::RETURN_OPTION,
    Reason::RETURN_BY_PEER,
    Reason::RETURN_LINK_LOST,
    Reason::RETURN_IPSEC,
];
const ABORTS: [Reason; 4] = [
    Reason::BAD_CURSOR,
    Reason::BAD_MARKER,
    Reason::LINK_LOST,
    Reason::FAILOVER,
];

type Labels = Vec<(&'static str, String)>;

struct Metric {
    /// The name follows `smc_`. A counter's ends in `_total`, and any other metric is a gauge.
    name: String,
    help: &'static str,
    samples: Vec<(Labels, u64)>,
}

/// The metrics in the order of their first use. The format wants each one's samples together.
#[derive(Default)]
pub struct Metrics {
    metrics: Vec<Metric>,
    /// The labels that each new sample starts with.
    common: Labels,
}

impl Metrics {
    pub fn add(&mut self, namespace: Option<&Namespace>, snapshot: &Snapshot) {
        self.common = Vec::from_iter(namespace.map(|one| ("namespace", one.to_string())));
        self.add_connections(snapshot);
        self.add_endings(snapshot);
        self.add_memory(snapshot);
        self.add_links(snapshot);
        self.add_faults(snapshot);
    }

    fn add_connections(&mut self, Snapshot { stats, .. }: &Snapshot) {
        for Counter { label, name, read } in &COUNTERS {
            let samples = stats.traffic.iter();
            let samples = samples.map(|one| (transport(one.transport), read(one)));
            self.put(&format!("{name}_total"), label, samples);
        }
        let open = stats.traffic.iter();
        let open = open.filter_map(|one| Some((transport(one.transport), one.open?)));
        self.put("open_connections", "Connections that use SMC now", open);
        let failed = [
            (label("role", "client"), stats.failed_as_client),
            (label("role", "server"), stats.failed_as_server),
        ];
        self.put("failed_handshakes_total", "Failed handshakes", failed);
        self.put(
            "fallbacks_total",
            "Connections that stayed TCP, other than with a plain TCP peer",
            stats.fallbacks.iter().map(fallback),
        );
        self.put(
            "plain_peers_total",
            "Connections with a peer that does not speak SMC",
            stats.plain_peers.iter().map(fallback),
        );
    }

    fn add_endings(&mut self, Snapshot { stats, .. }: &Snapshot) {
        let Some(endings) = &stats.endings else {
            return;
        };
        self.put(
            "returned_connections_total",
            "SMC connections that have returned to TCP",
            by_reason(&RETURNS, &endings.returned),
        );
        self.put(
            "aborted_connections_total",
            "SMC connections that a fault has ended",
            by_reason(&ABORTS, &endings.aborted),
        );
    }

    fn add_memory(&mut self, Snapshot { stats, .. }: &Snapshot) {
        let Some(memory) = stats.memory else {
            return;
        };
        let amounts = [
            (label("state", "in_use"), memory.in_use),
            (label("state", "cached"), memory.cached),
        ];
        self.put("memory_bytes", "Buffer memory on this host", amounts);
        let limit = memory.limit.map(|limit| (Labels::new(), limit));
        self.put("memory_limit_bytes", "The cap on the host's buffers", limit);
    }

    fn add_links(&mut self, snapshot: &Snapshot) {
        let states = links::STATES.map(|state| (label("state", state), snapshot.links_in(state)));
        self.put("links", "SMC-R links", states);
        let groups = links::REDUNDANCIES.map(|redundancy| {
            let has_it = |link: &&Link| link.group.redundancy == Some(redundancy);
            let links = snapshot.links.iter().filter(has_it);
            let ids: BTreeSet<_> = links.map(|link| &link.group.id).collect();
            (label("redundancy", redundancy), ids.len() as u64)
        });
        self.put("link_groups", "SMC-R link groups", groups);
        let ports = snapshot.devices.iter().filter_map(|device| {
            let labels = [label("device", &device.name), label("port", device.port?)];
            Some((labels.concat(), device.is_active.into()))
        });
        self.put("rdma_port_up", "Whether an RDMA port is active", ports);
    }

    fn add_faults(&mut self, snapshot: &Snapshot) {
        // The counts are a device's, and each of its ports repeats them.
        let first_ports = snapshot.devices.iter().filter(|it| it.port == Some(1));
        for (name, faults) in first_ports.filter_map(|it| Some((&it.name, it.faults?))) {
            let kinds = [
                ("completion", faults.failed_completions),
                ("event", faults.queue_pair_events),
                ("mapping", faults.failed_mappings),
            ];
            let labels = |kind| [label("device", name), label("kind", kind)].concat();
            let samples = kinds.map(|(kind, count)| (labels(kind), count));
            self.put("rdma_faults_total", "Faults in an RDMA device", samples);
        }
    }

    fn put(
        &mut self,
        name: &str,
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        let samples = samples.into_iter();
        let samples = samples.map(|(own, value)| ([self.common.clone(), own].concat(), value));
        match self.metrics.iter_mut().find(|metric| metric.name == name) {
            Some(metric) => metric.samples.extend(samples),
            None => self.metrics.push(Metric {
                name: name.to_owned(),
                help,
                samples: samples.collect(),
            }),
        }
    }

    pub fn text(&self) -> String {
        self.metrics.iter().map(Metric::text).collect()
    }
}

impl Metric {
    fn text(&self) -> String {
        let Self { name, help, .. } = self;
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let mut text = format!("# HELP smc_{name} {help}.\n# TYPE smc_{name} {kind}\n");
        for (labels, value) in &self.samples {
            text += &format!("smc_{name}{} {value}\n", in_braces(labels));
        }
        text
    }
}

fn in_braces(labels: &Labels) -> String {
    if labels.is_empty() {
        return String::new();
    }
    let pairs = labels.iter().map(|(name, value)| {
        let value = value.replace('\\', r"\\").replace('"', r#"\""#);
        format!("{name}=\"{value}\"")
    });
    format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
}

fn label(name: &'static str, value: impl ToString) -> Labels {
    vec![(name, value.to_string())]
}

fn transport(transport: Transport) -> Labels {
    label("transport", transport.name())
}

fn reason(reason: Reason) -> Labels {
    [label("code", reason.code()), label("reason", reason.text())].concat()
}

fn fallback(fallback: &Fallback) -> (Labels, u64) {
    let labels = [label("role", fallback.role), reason(fallback.reason)];
    (labels.concat(), fallback.count)
}

/// Returns a sample for each reason that has occurred, and a 0 for the rest of `expected`.
fn by_reason(expected: &[Reason], counts: &[Ended]) -> Vec<(Labels, u64)> {
    let occurred = counts.iter().map(|one| (reason(one.reason), one.count));
    let is_missing = |&&wanted: &&Reason| counts.iter().all(|one| one.reason != wanted);
    let missing = expected.iter().filter(is_missing);
    occurred
        .chain(missing.map(|&one| (reason(one), 0)))
        .collect()
}
