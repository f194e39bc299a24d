// SPDX-License-Identifier: GPL-2.0

//! The CLC handshake, in encoded frames. The first connection creates the group.

use super::stream::Stream;
use super::{Control, Host};
use crate::clock::{trace, Micros, SimEvent, CLIENT, MS, SECOND, SERVER};
use crate::fabric::PortId;
use crate::plan::ProtocolLevel;
use crate::support::{bare_offer, eids, encode, parse, prefix, PEER_ID};
use crate::world::Env;
use smc_protocol::clc::{self, check_accept, check_confirm, choose, Buffer, BufferSize, Decline};
use smc_protocol::clc::{
    AcceptConfirm, Eids, IsmId, Message, Offer, Options, Proposal, RdmaBuffer,
};
use smc_protocol::clc::{GroupParams, Reason, Subnets};
use smc_protocol::llc::rkey::RMB_ADDRESS;
use smc_protocol::llc::CONFIRM_WAIT_MS;
use smc_protocol::llc::{GroupConfig, LinkEnd, LinkId, PeerRmbId, RkeyState, Rtoken};
use smc_protocol::wire::{Gid, Role, Version};

/// How long an end waits for its group or its RMB before it declines.
const HANDSHAKE_TIMEOUT: Micros = 4 * SECOND;
const MAX_CONNECTIONS: usize = 255;
pub const TEST_LINK_MS: u32 = 10_000;

#[allow(clippy::large_enum_variant)]
enum Step {
    /// The client waits for the Accept.
    Proposed(Proposal),
    /// The server waits for its group and its RMB.
    Chosen(GroupParams),
    /// The server waits for the Confirm. The number is [`Host::changes`] when it sent the Accept.
    Accepted(AcceptConfirm, usize),
    /// The client has the Accept and its own parameters, and waits for its group and its RMB.
    Following(AcceptConfirm, GroupParams),
    /// A first contact has the peer's RMBE, and waits for CONFIRM LINK.
    Linking(RdmaBuffer),
}

pub struct Handshake {
    step: Step,
    rmb: Option<usize>,
    until: Micros,
}

struct Listener(Eids, Options);

impl clc::Host for Listener {
    fn eids(&self) -> &Eids {
        &self.0
    }

    fn options(&self) -> Options {
        self.1
    }

    fn in_subnets(&self, subnets: &Subnets) -> bool {
        subnets.includes(prefix("192.0.2.1/24"))
    }

    fn ism_device_reaching(&self, _: &IsmId, _: Version) -> Option<IsmId> {
        None
    }

    fn has_rdma_port(&self, _: Version, _: &Gid) -> bool {
        true
    }
}

fn rdma(accept_confirm: &AcceptConfirm) -> RdmaBuffer {
    match accept_confirm.buffer {
        Buffer::Rdma(buffer) => buffer,
        Buffer::Ism(_) => panic!("SMC-D was never offered"),
    }
}

fn link_end(
    RdmaBuffer {
        port,
        queue_pair,
        psn,
        mtu,
        ..
    }: RdmaBuffer,
) -> LinkEnd {
    LinkEnd {
        port,
        queue_pair,
        psn,
        mtu,
    }
}

impl Host {
    fn first_port(&self) -> PortId {
        PortId {
            side: self.side,
            index: 0,
        }
    }

    fn send_clc(&self, connection: usize, message: &Message, env: &mut Env) {
        let delay = env.clock.delay(env.plan.latency, 400 * MS);
        env.clock.after(
            delay,
            SimEvent::Clc(1 - self.side, connection, encode(message)),
        );
    }

    pub fn connect(&mut self, connection: usize, env: &mut Env) {
        let (eids, port) = (eids("CLIENT", &["FLEET"]), self.first_port().address());
        let offer = Offer {
            rdma_v1: Some(port),
            rdma_v2: (env.plan.level != ProtocolLevel::V1).then_some(port),
            options: env.plan.options[CLIENT],
            ..bare_offer(&eids)
        };
        let mut proposal = Proposal::new(&offer).unwrap();
        if let Some(v2) = &mut proposal.v2 {
            v2.release = u8::from(env.plan.level == ProtocolLevel::V2_1);
            v2.rdma.as_mut().unwrap().max_links = env.plan.max_links;
        }
        self.send_clc(connection, &Message::Proposal(proposal.clone()), env);
        let (step, rmb, until) = (Step::Proposed(proposal), None, Micros::MAX);
        self.handshakes
            .insert(connection, Handshake { step, rmb, until });
    }

    pub fn receive_clc(&mut self, connection: usize, bytes: &[u8], env: &mut Env) {
        let (step, mut rmb) = match self.handshakes.remove(&connection) {
            Some(Handshake { step, rmb, .. }) => (Some(step), rmb),
            None => (None, None),
        };
        let mut until = env.clock.now + HANDSHAKE_TIMEOUT;
        let step = match (parse(bytes).unwrap(), step) {
            (Message::Decline(_), _) => return self.drop_handshake(connection, rmb, env),
            (Message::Proposal(proposal), None) => {
                let listener = Listener(eids("SERVER", &["FLEET"]), env.plan.options[SERVER]);
                let mut params = choose(&proposal, &listener).unwrap()[0].params;
                params.first_contact = self.control.is_none();
                if params.first_contact {
                    rmb = self.create_group(connection, &params, env);
                }
                Step::Chosen(params)
            }
            (Message::Accept(accept), Some(Step::Proposed(proposal))) => {
                assert_eq!(check_accept(&proposal, &accept), Ok(()));
                let mut params = accept.params.confirming([b'C'; 32], proposal.options);
                if params.first_contact {
                    let spare = env.fabric.active_ports(CLIENT).find(|port| port.index != 0);
                    params.other_port = spare.map(|port| port.address().gid);
                    rmb = self.create_group(connection, &params, env);
                    self.start_group(&params, rdma(&accept), env);
                }
                Step::Following(accept, params)
            }
            (Message::Confirm(confirm), Some(Step::Accepted(accept, changes))) => {
                assert_eq!(check_confirm(&accept, &confirm), Ok(()));
                if self.is_up() && self.link_to(&rdma(&confirm)).is_none() {
                    // This is a known limit. The module resets the connection; here the run ends.
                    assert!(
                        self.changes() >= changes + 2,
                        "a Confirm names a forgotten link"
                    );
                    env.may_end = true;
                    return self.end_group(env);
                }
                if !accept.params.first_contact {
                    return self.establish(connection, rdma(&confirm), env);
                }
                if self.ended_at.is_none() {
                    self.start_group(&confirm.params, rdma(&confirm), env);
                }
                until = env.clock.now + Micros::from(CONFIRM_WAIT_MS) * MS;
                Step::Linking(rdma(&confirm))
            }
            (message, _) => panic!("out of turn: {message:?}"),
        };
        self.continue_handshake(connection, Handshake { step, rmb, until }, env);
    }

    fn config(&self, params: &GroupParams) -> GroupConfig {
        GroupConfig {
            role: [Role::Client, Role::Server][self.side],
            version: params.version,
            max_links: params.max_links,
            max_connections: if params.release > 0 {
                params.max_connections
            } else {
                0
            },
            direct: params.direct,
            key_notices: params.options.has(Options::KEY_NOTICES),
            other_port: params.other_port.filter(|_| self.side == SERVER),
            test_link_ms: Some(TEST_LINK_MS),
            id: 0x100,
        }
    }

    /// Creates the link group, and returns its first RMB.
    fn create_group(
        &mut self,
        connection: usize,
        params: &GroupParams,
        env: &mut Env,
    ) -> Option<usize> {
        let ours = self.open_link(LinkId::A, self.first_port(), env);
        let rows = env.plan.rows();
        let (own, peer) = (
            vec![Default::default(); rows],
            vec![Default::default(); rows],
        );
        self.control = Some(Control::new(self.config(params), ours, own, peer));
        (self.options, self.first_contact) = (params.options, Some(connection));
        self.take_rmb(connection, env)
    }

    fn start_group(&mut self, params: &GroupParams, theirs: RdmaBuffer, env: &mut Env) {
        let both = env.plan.options[CLIENT].and(env.plan.options[SERVER]);
        let (expected, name) = match env.plan.level {
            ProtocolLevel::V1 => ((Version::V1, 0, Options::NONE), "version 1"),
            ProtocolLevel::V2 => ((Version::V2, 0, Options::NONE), "version 2.0"),
            ProtocolLevel::V2_1 if both.has(Options::KEY_NOTICES) => {
                ((Version::V2, 1, both), "version 2.1 with key notices")
            }
            ProtocolLevel::V2_1 => ((Version::V2, 1, both), "version 2.1 without key notices"),
        };
        assert_eq!((params.version, params.release, params.options), expected);
        env.seen.note(name);
        self.add_rtoken(LinkId::A, &theirs);
        let (config, theirs) = (self.config(params), link_end(theirs));
        env.fabric.connect(self.links[LinkId::A].unwrap(), theirs);
        self.drive(env, |control, driver| control.start(config, theirs, driver));
    }

    pub(super) fn continue_handshakes(&mut self, env: &mut Env) {
        let waits_here =
            |it: &Handshake| !matches!(it.step, Step::Proposed(_) | Step::Accepted(..));
        let waiting = self.handshakes.iter().filter(|(_, it)| waits_here(it));
        for connection in waiting
            .map(|(&connection, _)| connection)
            .collect::<Vec<_>>()
        {
            let handshake = self.handshakes.remove(&connection).unwrap();
            self.continue_handshake(connection, handshake, env);
        }
    }

    fn continue_handshake(&mut self, connection: usize, mut it: Handshake, env: &mut Env) {
        if self.ended_at.is_some() || it.until <= env.clock.now {
            return self.decline(connection, it.rmb, env);
        }
        if it.rmb.is_none() && self.is_up() {
            it.rmb = self.take_rmb(connection, env);
        }
        let is_usable = |&rmb: &usize| self.control().rkey_state(rmb) == RkeyState::Usable;
        match (&it.step, it.rmb.filter(is_usable)) {
            (Step::Chosen(_), Some(_)) if self.streams.len() >= MAX_CONNECTIONS => {
                return self.decline(connection, it.rmb, env);
            }
            (&Step::Chosen(params), Some(rmb)) => {
                let link = self.control().least_loaded(|link| self.load(link));
                let accept =
                    self.accept_confirm(connection, params, rmb, link.unwrap_or(LinkId::A), env);
                self.send_clc(connection, &Message::Accept(accept), env);
                it.step = Step::Accepted(accept, self.changes());
            }
            (&Step::Following(accept, params), Some(rmb)) => {
                let theirs = rdma(&accept);
                let Some(link) = self
                    .link_to(&theirs)
                    .filter(|&it| self.control().is_live(it))
                else {
                    return self.decline(connection, it.rmb, env);
                };
                let confirm = self.accept_confirm(connection, params, rmb, link, env);
                self.send_clc(connection, &Message::Confirm(confirm), env);
                if !params.first_contact {
                    return self.establish(connection, theirs, env);
                }
                (it.step, it.until) =
                    (Step::Linking(theirs), env.clock.now + 2 * HANDSHAKE_TIMEOUT);
            }
            (&Step::Linking(theirs), _) if self.is_up() => {
                return self.establish(connection, theirs, env);
            }
            _ => {}
        }
        self.handshakes.insert(connection, it);
    }

    fn link_to(&self, theirs: &RdmaBuffer) -> Option<LinkId> {
        let peer_of = |link| self.control().attrs(link).theirs.queue_pair;
        LinkId::ALL
            .into_iter()
            .find(|&link| peer_of(link) == theirs.queue_pair)
    }

    /// Builds an Accept or a Confirm. It also creates the stream, since the peer may write from now
    /// on.
    fn accept_confirm(
        &mut self,
        connection: usize,
        params: GroupParams,
        rmb: usize,
        link: LinkId,
        env: &Env,
    ) -> AcceptConfirm {
        let LinkEnd {
            port,
            queue_pair,
            psn,
            mtu,
        } = self.control().attrs(link).ours;
        let rkey = self.control().key(rmb, link).unwrap();
        trace!(
            env.clock,
            "{} {link:?} gives connection {connection} RMB {rmb} as {rkey}",
            self.side
        );
        let stream = Stream::new(connection, self.side, rmb, link, self.options, env);
        self.streams.insert(connection, stream);
        let buffer = Buffer::Rdma(RdmaBuffer {
            peer_id: PEER_ID,
            port,
            queue_pair,
            psn,
            mtu,
            is_roce_v2: false,
            rkey,
            address: RMB_ADDRESS,
            element: 1,
            token: connection as u32,
            size: BufferSize::at_least(0, BufferSize::MAX_RDMA),
        });
        AcceptConfirm { params, buffer }
    }

    fn establish(&mut self, connection: usize, theirs: RdmaBuffer, env: &mut Env) {
        if self.ended_at.is_some() {
            return;
        }
        let link = self.link_to(&theirs).unwrap();
        env.seen.note_if(
            !self.control().is_up(link),
            "a link lost between Accept and Confirm",
        );
        let peer_rmb = self.add_rtoken(link, &theirs);
        self.open_stream(connection, peer_rmb, theirs.token, env);
    }

    fn add_rtoken(&mut self, link: LinkId, theirs: &RdmaBuffer) -> PeerRmbId {
        let key = Rtoken {
            rkey: theirs.rkey,
            address: theirs.element_address().unwrap(),
        };
        self.control
            .as_mut()
            .unwrap()
            .add_rtoken(link, key)
            .unwrap()
    }

    fn decline(&mut self, connection: usize, rmb: Option<usize>, env: &mut Env) {
        env.seen.note("a declined connection");
        let decline = Decline::new(Version::V1, PEER_ID, Reason::LINK_NOT_READY);
        self.send_clc(connection, &Message::Decline(decline), env);
        self.drop_handshake(connection, rmb, env);
    }

    fn drop_handshake(&mut self, connection: usize, rmb: Option<usize>, env: &mut Env) {
        trace!(
            env.clock,
            "{} connection {connection} falls back",
            self.side
        );
        self.streams.remove(&connection);
        if self.first_contact == Some(connection) {
            self.end_group(env);
        } else if let Some(rmb) = rmb {
            self.release_rmb(rmb, true, env);
        }
    }
}
