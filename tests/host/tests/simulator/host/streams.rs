// SPDX-License-Identifier: GPL-2.0

//! Connects the streams to the group: their links, their RMBs and their completions.

use super::rings::ResizeRmbe;
use super::stream::{Rings, Stream};
use super::Host;
use crate::clock::trace;
use crate::world::Env;
use smc_protocol::cdc::{Delivery, Record};
use smc_protocol::llc::{LinkId, PeerRmbId, TxPath};

impl Host {
    pub(super) fn load(&self, link: LinkId) -> usize {
        self.streams
            .values()
            .filter(|stream| stream.link == link)
            .count()
    }

    /// Gives a stream an input, with its ring, and lets it send what is then due.
    pub(super) fn with_stream(
        &mut self,
        connection: usize,
        env: &mut Env,
        input: impl FnOnce(&mut Stream, Rings<'_>, &mut Env),
    ) {
        let (Some(stream), Some(control)) = (self.streams.get_mut(&connection), &self.control)
        else {
            return;
        };
        let old = stream.spare.map_or(stream.rmb, ResizeRmbe::rmb);
        let mut old = self.rmbs[old].as_ref().unwrap().ring;
        input(
            stream,
            [&mut self.rmbs[stream.rmb].as_mut().unwrap().ring, &mut old],
            env,
        );
        if !control.is_up(stream.link) {
            stream.route = None;
        }
        self.answer_ring_offer(connection, env);
        self.resize_step(connection, env);
        let stream = self.streams.get_mut(&connection).unwrap();
        stream.transmit(env);
        if stream.is_over() {
            trace!(env.clock, "{} connection {connection} is over", self.side);
            let (rmb, is_quiet) = (stream.rmb, !stream.is_severed());
            if let Some(spare) = self.streams.remove(&connection).unwrap().spare {
                let is_offered = matches!(spare, ResizeRmbe::Offered(_));
                env.seen
                    .note_if(is_offered, "a connection that ended with a ring on offer");
                self.release_rmb(spare.rmb(), is_quiet, env);
            }
            self.release_rmb(rmb, is_quiet, env);
        }
    }

    pub(super) fn open_stream(
        &mut self,
        connection: usize,
        peer_rmb: PeerRmbId,
        token: u32,
        env: &mut Env,
    ) {
        self.with_stream(connection, env, |stream, _, env| {
            stream.open(peer_rmb, token, env)
        });
        self.route_stream(connection, env);
    }

    pub(super) fn reroute_streams(&mut self, env: &mut Env) {
        for connection in self.streams.keys().copied().collect::<Vec<_>>() {
            self.route_stream(connection, env);
        }
    }

    fn route_stream(&mut self, connection: usize, env: &mut Env) {
        let stream = &self.streams[&connection];
        let Some(peer_rmb) = stream.peer_rmb.filter(|_| !stream.is_severed()) else {
            return;
        };
        let (tx_path, links) = (
            self.control
                .as_mut()
                .unwrap()
                .tx_path(peer_rmb, stream.link),
            self.links,
        );
        self.with_stream(connection, env, |stream, _, env| match tx_path {
            TxPath::Use(link, key) => {
                if link != stream.link {
                    stream.switch(link, env);
                }
                stream.route = Some((links[link].unwrap(), key));
            }
            TxPath::Wait => stream.route = None,
            TxPath::Lost => assert!(
                !stream.transport_lost(),
                "connection {connection} has no tx path"
            ),
        });
    }

    pub fn run_program(&mut self, connection: usize, env: &mut Env) {
        self.with_stream(connection, env, Stream::run_program);
        // It does no harm to ask for the tx path too soon.
        let is_waiting = |stream: &Stream| stream.route.is_none();
        if self.streams.get(&connection).is_some_and(is_waiting) && env.clock.one_in(4) {
            self.route_stream(connection, env);
        }
    }

    pub(super) fn stream_delivered(
        &mut self,
        connection: usize,
        delivery: Delivery,
        env: &mut Env,
    ) {
        self.with_stream(connection, env, |stream, _, env| {
            stream.delivered(delivery, env)
        });
    }

    pub(super) fn stream_receive(&mut self, record: &Record, link: LinkId, env: &mut Env) {
        let connection = record.packet.token as usize;
        self.with_stream(connection, env, |stream, [ring, _], env| {
            stream.receive(record, link, ring, env)
        });
    }
}
