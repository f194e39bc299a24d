// SPDX-License-Identifier: GPL-2.0

//! What `drain` and `unload` share: their wait, and the report of the sockets that are not done.

use crate::{
    kernel::{
        namespaces::{Namespace, Namespaces},
        processes::{self, Holders},
        sockets,
        tcp_return::{Obstacle, Pending},
    },
    output::{self, cell, Row},
};
use serde_json::{json, Value};
use std::{
    cell::LazyCell,
    collections::{BTreeSet, HashMap},
    thread,
    time::{Duration, Instant},
};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
/// This is far shorter than the 5 s for which a request to unload keeps new connections on TCP.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The pauses between repeated requests.
pub struct Wait {
    start: Instant,
    timeout: Duration,
    pause: Duration,
}

impl Wait {
    pub fn new(timeout: Duration) -> Self {
        Self {
            start: Instant::now(),
            timeout,
            pause: FIRST_PAUSE,
        }
    }

    /// Sleeps until the next request is due. It returns false instead once the time is over.
    pub fn pause(&mut self) -> bool {
        let left = self.timeout.saturating_sub(self.start.elapsed());
        thread::sleep(self.pause.min(left));
        self.pause = self.pause.saturating_mul(2).min(LONGEST_PAUSE);
        !left.is_zero()
    }
}

struct Explanation {
    /// The cause's name in JSON.
    name: &'static str,
    text: &'static str,
    fix: &'static str,
}

fn explain(obstacle: Obstacle) -> Explanation {
    let (name, text, fix) = match obstacle {
        Obstacle::PeerCannot => (
            "peer_cannot",
            "the peer can't return to TCP",
            "keep that peer on TCP with `smcctl exclude add ADDRESS`, and close the connection or \
             restart its program",
        ),
        Obstacle::KernelSocket => (
            "kernel_socket",
            "the kernel itself uses the socket",
            "stop the service in the kernel that has it",
        ),
        Obstacle::Returning => (
            "returning",
            "the peer has not answered on TCP",
            "check that the peer is up, and that TCP's packets reach it; the return goes on",
        ),
        Obstacle::Handshake => (
            "handshake",
            "the handshake has not ended",
            "try again once it has, or give a longer --timeout",
        ),
        Obstacle::NotAccepted => (
            "not_accepted",
            "the program has not accepted a client",
            "let the program accept its clients, or restart it",
        ),
        Obstacle::InCall => (
            "in_call",
            "a call on the socket has not returned",
            "let the peer read or send the rest of that call's bytes, or restart the program",
        ),
        Obstacle::OldModule => (
            "old_module",
            "the loaded module can't give sockets back",
            "run `smcctl disable` in that namespace, and restart the program without `smcctl run`",
        ),
        Obstacle::Unknown => (
            "unknown",
            "a cause that this smcctl doesn't know",
            "use the smcctl that came with the loaded module",
        ),
    };
    Explanation { name, text, fix }
}

struct Entry {
    socket: Pending,
    namespace: Option<Namespace>,
    holders: Holders,
}

impl Row for Entry {
    const HEADINGS: &'static [&'static str] = &["PROCESS", "NAMESPACE", "LOCAL", "PEER", "CAUSE"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.holders.to_string(),
            cell(self.namespace.as_ref()),
            cell(self.socket.local),
            cell(self.socket.peer),
            explain(self.socket.obstacle).text.to_owned(),
        ]
    }

    fn json(&self) -> Value {
        let (socket, explanation) = (&self.socket, explain(self.socket.obstacle));
        json!({
            "processes": self.holders.json(),
            "namespace": self.namespace.as_ref().map(ToString::to_string),
            "namespace_inode": socket.namespace_inode,
            "local_address": socket.local.map(|local| local.ip().to_string()),
            "local_port": socket.local.map(|local| local.port()),
            "peer_address": socket.peer.map(|peer| peer.ip().to_string()),
            "peer_port": socket.peer.map(|peer| peer.port()),
            "inode": socket.inode,
            "cause": explanation.name,
            "text": explanation.text,
            "fix": explanation.fix,
        })
    }
}

/// Returns the inode of each SMC listener, by its namespace and port. A caller who may not enter
/// namespaces gets none.
fn listeners(namespaces: &Namespaces) -> HashMap<(u64, u16), u64> {
    let mut inodes = HashMap::new();
    for (namespace, sockets) in namespaces.in_each(sockets::list).unwrap_or_default() {
        for listener in sockets.iter().filter(|socket| socket.is_listening()) {
            inodes.insert((namespace.inode, listener.local.port()), listener.inode);
        }
    }
    inodes
}

/// The sockets that are not done, with their processes and namespaces.
pub struct Report(Vec<Entry>);

impl Report {
    pub fn on(mut sockets: Vec<Pending>) -> Self {
        if sockets.is_empty() {
            return Self(Vec::new());
        }
        sockets.sort_by_key(|one| (one.obstacle, one.namespace_inode, one.local, one.peer));
        let (namespaces, holders) = (Namespaces::find(), processes::socket_holders());
        let listeners = LazyCell::new(|| listeners(&namespaces));
        // A connection that has yet to be accepted belongs to its listener's program.
        let by_listener = |socket: &Pending| {
            let place = (socket.namespace_inode?, socket.local?.port());
            holders.get(listeners.get(&place)?)
        };
        let entries = sockets.into_iter().map(|socket| Entry {
            namespace: socket.namespace_inode.map(|inode| namespaces.get(inode)),
            holders: holders
                .get(&socket.inode)
                .or_else(|| by_listener(&socket))
                .cloned()
                .unwrap_or_default(),
            socket,
        });
        Self(entries.collect())
    }

    pub fn json(&self) -> Value {
        self.0.iter().map(Entry::json).collect()
    }

    /// Returns a table of the sockets, and the fix for each cause in it.
    pub fn text(&self) -> String {
        if self.0.is_empty() {
            return String::new();
        }
        let mut report = output::table_of(&self.0);
        let obstacles = self.0.iter().map(|entry| entry.socket.obstacle);
        for obstacle in obstacles.collect::<BTreeSet<_>>() {
            let Explanation { text, fix, .. } = explain(obstacle);
            report += &format!("fix where {text}: {fix}\n");
        }
        report
    }
}
