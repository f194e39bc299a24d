// SPDX-License-Identifier: GPL-2.0

//! Joins the streams to the group: their links, their RMBs and their completions.

use super::stream::Stream;
use super::Host;
use crate::clock::trace;
use crate::world::Env;
use smc_protocol::cdc::{Delivery, Record};
use smc_protocol::llc::{LinkId, PeerRef, Way};

impl Host {
    pub(super) fn load(&self, link: LinkId) -> usize {
        self.streams
            .values()
            .filter(|stream| stream.link == link)
            .count()
    }

    /// Gives a stream an input, with its ring, and lets it send what is then due.
    fn with_stream(
        &mut self,
        connection: usize,
        env: &mut Env,
        input: impl FnOnce(&mut Stream, &mut [u8], &mut Env),
    ) {
        let (Some(stream), Some(control)) = (self.streams.get_mut(&connection), &self.control)
        else {
            return;
        };
        input(
            stream,
            &mut self.rmbs[stream.rmb].as_mut().unwrap().ring,
            env,
        );
        if !control.is_up(stream.link) {
            stream.route = None;
        }
        stream.transmit(env);
        if stream.is_over() {
            trace!(env.clock, "{} connection {connection} is over", self.side);
            let (rmb, is_quiet) = (stream.rmb, !stream.is_severed());
            self.streams.remove(&connection);
            self.release_rmb(rmb, is_quiet, env);
        }
    }

    pub(super) fn open_stream(
        &mut self,
        connection: usize,
        peer_rmb: PeerRef,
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
        let (way, links) = (
            self.control.as_mut().unwrap().way(peer_rmb, stream.link),
            self.links,
        );
        self.with_stream(connection, env, |stream, _, env| match way {
            Way::Use(link, key) => {
                if link != stream.link {
                    stream.switch(link, env);
                }
                stream.route = Some((links[link].unwrap(), key));
            }
            Way::Wait => stream.route = None,
            Way::Lost => assert!(!stream.sever(), "connection {connection} has lost its way"),
        });
    }

    pub fn run_program(&mut self, connection: usize, env: &mut Env) {
        self.with_stream(connection, env, Stream::run_program);
        // It does no harm to ask for the way too soon.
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
        self.with_stream(connection, env, |stream, ring, env| {
            stream.receive(record, link, ring, env)
        });
    }
}
