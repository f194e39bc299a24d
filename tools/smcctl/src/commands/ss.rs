// SPDX-License-Identifier: GPL-2.0

//! `smcctl ss`.

use crate::{
    cli::Filter,
    error::Result,
    kernel::{
        namespaces::Namespaces,
        processes::{self, Holders},
        sockets::{self, Socket},
        Transport,
    },
    output::{self, cell, size, Row},
    ports::Ports,
};
use serde_json::{json, Value};
use std::collections::HashMap;

pub struct Entry {
    pub socket: Socket,
    pub holders: Holders,
}

pub fn entries(filter: &Filter) -> Result<Vec<Entry>> {
    let sockets = select(filter, &filter.ports())?;
    Ok(with_holders(sockets, &mut processes::socket_holders()))
}

pub fn list_all_namespaces(filter: &Filter, as_json: bool) -> Result {
    let ports = filter.ports();
    let found = Namespaces::find().in_each(|| select(filter, &ports))?;
    let mut holders = processes::socket_holders();
    let mut rows = Vec::new();
    for (namespace, sockets) in found {
        let entries = with_holders(sockets, &mut holders);
        rows.push((namespace, entries));
    }
    let rows = rows
        .iter()
        .flat_map(|(namespace, entries)| entries.iter().map(move |entry| (namespace, entry)));
    if as_json {
        let objects = rows.map(|(namespace, entry)| namespace.added_to(entry.json()));
        return output::print_json(&objects.collect());
    }
    let cells =
        rows.map(|(namespace, entry)| [vec![namespace.to_string()], entry.cells()].concat());
    let headings = [&["NAMESPACE"], Entry::HEADINGS].concat();
    output::print(&output::table(&headings, cells))
}

/// Takes each socket's processes out of `holders`.
pub fn with_holders(sockets: Vec<Socket>, holders: &mut HashMap<u64, Holders>) -> Vec<Entry> {
    let entries = sockets.into_iter().map(|socket| Entry {
        holders: holders.remove(&socket.inode).unwrap_or_default(),
        socket,
    });
    entries.collect()
}

/// Returns this namespace's sockets that have one of `ports` and the filter's transport.
fn select(filter: &Filter, ports: &Ports) -> Result<Vec<Socket>> {
    let mut sockets = sockets::list()?;
    sockets.retain(|socket| {
        let mut ends = [Some(socket.local), socket.peer].into_iter().flatten();
        ends.any(|end| ports.contains(end.port()))
            && filter
                .transport
                .is_none_or(|wanted| socket.transport == Some(wanted))
    });
    sockets.sort_by_key(|socket| (socket.peer.is_some(), socket.local, socket.peer));
    Ok(sockets)
}

impl Row for Entry {
    const HEADINGS: &'static [&'static str] = &[
        "STATE",
        "LOCAL",
        "PEER",
        "PROCESS",
        "TRANSPORT",
        "SENT",
        "RECEIVED",
        "SEND-BUF",
        "RECV-BUF",
        "REASON",
    ];

    fn cells(&self) -> Vec<String> {
        let socket = &self.socket;
        let stream = socket.peer.and(socket.stream);
        let used = |held: Option<u32>, room: u32| match held {
            Some(held) => format!("{}/{}", size(held.into()), size(room.into())),
            None => size(room.into()),
        };
        let buffers = socket.buffers;
        vec![
            socket.state.to_owned(),
            socket.local.to_string(),
            cell(socket.peer),
            self.holders.to_string(),
            cell(socket.transport.map(Transport::name)),
            cell(stream.map(|stream| size(stream.sent))),
            cell(stream.map(|stream| size(stream.received))),
            cell(buffers.map(|buffers| used(stream.map(|stream| stream.unsent), buffers.send))),
            cell(buffers.map(|buffers| used(stream.map(|stream| stream.unread), buffers.receive))),
            cell(socket.cause),
        ]
    }

    fn json(&self) -> Value {
        let socket = &self.socket;
        let stream = socket.peer.and(socket.stream);
        json!({
            "state": socket.state,
            "local_address": socket.local.ip().to_string(),
            "local_port": socket.local.port(),
            "peer_address": socket.peer.map(|peer| peer.ip().to_string()),
            "peer_port": socket.peer.map(|peer| peer.port()),
            "uid": socket.uid,
            "inode": socket.inode,
            "processes": self.holders.json(),
            "transport": socket.transport.map(Transport::name),
            "rdma_device": socket.rdma_device,
            "bytes_sent": stream.map(|stream| stream.sent),
            "bytes_received": stream.map(|stream| stream.received),
            "bytes_unsent": stream.map(|stream| stream.unsent),
            "bytes_unread": stream.map(|stream| stream.unread),
            "send_buffer": socket.buffers.map(|buffers| buffers.send),
            "receive_buffer": socket.buffers.map(|buffers| buffers.receive),
            "reason": socket.cause.map(|cause| cause.json()),
        })
    }
}
