// SPDX-License-Identifier: GPL-2.0

//! One end of a link group, whose peer may send anything. It asks its owner only for what can be
//! done, writes only with rkeys that the peer gave, and leaves nothing waiting for ever.

use crate::input::Input;
use smc_protocol::clc::Port;
use smc_protocol::llc::link::*;
use smc_protocol::llc::rkey::*;
use smc_protocol::llc::*;
use smc_protocol::wire::{List, Role, Version};
use std::collections::VecDeque;

pub const CASES: &[&str] = &[
    "bytes that are no message",
    "a group that comes up",
    "two links in version 1",
    "two links in version 2",
    "a symmetric group",
    "a connection that moves",
    "a peer's RMB that is lost",
    "an RMB that is announced",
    "an RMB that is refused",
    "an RMB that is withdrawn",
    "a full table of the peer's RMBs",
    "a silent peer that is given up",
];

const RMBS: usize = 12;
/// The table is far smaller than in the module, so that a short input can fill it.
const PEER_RMBS: usize = 6;
/// The most work requests that one input may cause: a window of them on each link, and a few about
/// links.
const MOST_REQUESTS: usize = 4 * WINDOW + 4;
/// This many ticks outlast the timeouts of all flows together.
const LONG_ENOUGH_TICKS: u32 = 400;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
enum QueuePair {
    #[default]
    None,
    Open,
    Connected,
}

/// The group's resources, and what has been asked of them.
#[derive(Default)]
struct Owner {
    queue_pairs: PerLink<QueuePair>,
    keys: [PerLink<Option<u32>>; RMBS],
    registered: [PerLink<bool>; RMBS],
    /// The outstanding work requests, each with its RMB if it is a registration.
    posted: PerLink<VecDeque<(SendTag, Option<usize>)>>,
    may_send_long: bool,
    sent: Vec<(LinkId, Vec<u8>)>,
    requests: usize,
    events: Vec<Event>,
}

impl Driver for Owner {
    fn send(&mut self, link: LinkId, message: &[u8], tag: SendTag) {
        assert_eq!(self.queue_pairs[link], QueuePair::Connected);
        assert!(message.len() == SIZE || std::mem::take(&mut self.may_send_long));
        self.sent.push((link, message.to_vec()));
        self.posted[link].push_back((tag, None));
        self.requests += 1;
    }

    fn register(&mut self, link: LinkId, rmb: usize, tag: SendTag) {
        assert_eq!(self.queue_pairs[link], QueuePair::Connected);
        assert!(self.keys[rmb][link].is_some(), "no region to register");
        self.posted[link].push_back((tag, Some(rmb)));
        self.requests += 1;
    }

    fn notify(&mut self, event: Event) {
        self.events.push(event);
    }
}

struct Group {
    control: Control<Vec<LocalRmbRow>, Vec<PeerRmbRow>>,
    owner: Owner,
    phase: Phase,
    /// The work that the owner has begun.
    deferred_work: Option<DeferredWork>,
    last_key: u32,
    standings: [RkeyState; RMBS],
    is_retired: [bool; RMBS],
    /// For each connection, the peer's RMB that it writes to and the link that it uses.
    connections: Vec<(PeerRmbId, LinkId)>,
    /// Every message and CLC key that the peer has given.
    heard: Vec<u8>,
    unanswered: VecDeque<(LinkId, Message)>,
}

fn link_end(name: u8) -> LinkEnd {
    LinkEnd {
        port: Port {
            gid: [name; 16],
            mac: [name; 6],
        },
        queue_pair: name.into(),
        psn: 7,
        mtu: 5,
    }
}

fn peer_key(input: &mut Input) -> Rtoken {
    let rkey = 0x7700_0000 + input.below(2 * PEER_RMBS) as u32;
    let address = u64::from(rkey) << 20;
    Rtoken { rkey, address }
}

fn new_key(input: &mut Input) -> RtokenPair {
    let Rtoken { rkey, address } = peer_key(input);
    RtokenPair {
        known_rkey: peer_key(input).rkey,
        rkey,
        address,
    }
}

pub fn check(input: &mut Input) {
    let mut group = Group::start(input);
    while !input.is_empty() {
        let link = input.pick(&LinkId::ALL);
        match input.byte() {
            0..=49 => group.complete(link),
            50..=99 => group.work(input),
            100..=159 => group.answer(input),
            160..=199 => group.receive_request(input),
            200..=204 => group.receive_noise(link, input),
            205..=219 => group.add_rmb(input.below(RMBS)),
            220..=229 => group.retire_rmb(input.below(RMBS)),
            230..=237 => group.connect(link, peer_key(input), input),
            238..=251 => group.tick(!input.one_in(4), input.one_in(8)),
            252 | 253 => group.control.ports_changed(&mut group.owner),
            254 if input.one_in(8) => {
                group.control.close(&mut group.owner);
                group.phase = Phase::Down;
                group.owner.sent.clear();
                group.owner.requests = 0;
            }
            254 => {}
            255 => group
                .control
                .link_down(link, LinkDownReason::Request, &mut group.owner),
        }
        group.review(input);
    }
    group.outwait_peer(input);
}

impl Group {
    fn start(input: &mut Input) -> Group {
        let config = GroupConfig {
            role: input.pick(&[Role::Server, Role::Client]),
            version: input.pick(&[Version::V2, Version::V1]),
            max_links: input.pick(&[2, 2, 2, 1]),
            key_notices: input.one_in(2),
            other_port: input.pick(&[None, Some([0xc2; 16])]),
            test_link_ms: input.pick(&[Some(10_000), Some(1000), None]),
            max_connections: 255,
            direct: true,
            id: 0x100,
        };
        let (own, peer) = (vec![LocalRmbRow::default(); RMBS], PeerRmbRow::default());
        let mut group = Group {
            control: Control::new(config, link_end(0xa1), own, vec![peer; PEER_RMBS]),
            owner: Owner::default(),
            phase: Phase::Confirming,
            deferred_work: None,
            last_key: 0,
            standings: [RkeyState::Gone; RMBS],
            is_retired: [false; RMBS],
            connections: vec![],
            heard: vec![],
            unanswered: VecDeque::new(),
        };
        group.owner.queue_pairs[LinkId::A] = QueuePair::Connected;
        group.give_rmb(0);
        group.connect(LinkId::A, peer_key(input), input);
        let (control, owner) = (&mut group.control, &mut group.owner);
        control.start(config, link_end(0xc1), owner);
        group.review(input);
        group
    }

    fn make_key(&mut self, rmb: usize, link: LinkId) -> u32 {
        self.last_key += 1;
        self.owner.keys[rmb][link] = Some(self.last_key);
        self.last_key
    }

    fn give_rmb(&mut self, rmb: usize) {
        (self.owner.keys[rmb], self.owner.registered[rmb]) = Default::default();
        for link in LinkId::ALL {
            if self.owner.queue_pairs[link] != QueuePair::None {
                self.make_key(rmb, link);
            }
        }
        (self.standings[rmb], self.is_retired[rmb]) = (RkeyState::Pending, false);
        let keys = self.owner.keys[rmb];
        self.control.add_rmb(rmb, keys, &mut self.owner);
    }

    fn add_rmb(&mut self, rmb: usize) {
        if self.phase == Phase::Up && self.standings[rmb] == RkeyState::Gone {
            self.give_rmb(rmb);
        }
    }

    fn retire_rmb(&mut self, rmb: usize) {
        self.is_retired[rmb] = true;
        self.control.retire_rmb(rmb, &mut self.owner);
    }

    /// Adds a connection, whose CLC message names an RMB of the peer's.
    fn connect(&mut self, link: LinkId, key: Rtoken, input: &mut Input) {
        if self.connections.is_empty() || self.control.is_up(link) {
            self.heard.extend(key.rkey.to_be_bytes());
            self.heard.extend(key.address.to_be_bytes());
            let rmb = self.control.add_rtoken(link, key);
            input.note_if(rmb.is_none(), "a full table of the peer's RMBs");
            self.connections.truncate(PEER_RMBS);
            self.connections.extend(rmb.map(|rmb| (rmb, link)));
        }
    }

    fn complete(&mut self, link: LinkId) {
        if let Some((tag, rmb)) = self.owner.posted[link].pop_front() {
            if let Some(rmb) = rmb {
                self.owner.registered[rmb][link] = true;
            }
            self.control.delivered(link, tag, &mut self.owner);
        }
    }

    fn tick(&mut self, heard: bool, stuck: bool) {
        let activity = PerLink([LinkActivity { heard, stuck }; 3]);
        self.control.tick(activity, &mut self.owner);
    }

    /// Begins or ends the deferred work. Anything may happen between the two.
    fn work(&mut self, input: &mut Input) {
        let Some(deferred_work) = self.deferred_work.take() else {
            self.deferred_work = self.control.deferred_work();
            return;
        };
        input.trace(format_args!("{deferred_work:x?} ends"));
        let works = !input.one_in(8);
        let end = works.then(|| link_end(input.pick(&[0xa2, 0xa1])));
        let buffer = &mut [0; 512];
        match deferred_work {
            DeferredWork::Close(link) => {
                assert!(!self.control.is_live(link), "a working link is closed");
                self.owner.queue_pairs[link] = QueuePair::None;
                self.owner.posted[link].clear();
                for rmb in 0..RMBS {
                    (self.owner.keys[rmb][link], self.owner.registered[rmb][link]) = (None, false);
                }
                self.control.closed(link, &mut self.owner);
            }
            DeferredWork::Reroute => {
                self.control.begin_reroute();
                self.reroute(input);
            }
            DeferredWork::Open { link, .. } => {
                let place = &mut self.owner.queue_pairs[link];
                assert_eq!(*place, QueuePair::None, "a queue pair leaks");
                *place = QueuePair::Open;
                for rmb in (0..RMBS).filter(|_| works) {
                    if self.standings[rmb] != RkeyState::Gone {
                        let key = self.make_key(rmb, link);
                        self.control.set_rkey(rmb, link, key);
                    }
                }
                self.owner.may_send_long = true;
                self.control.opened(end, buffer, &mut self.owner);
            }
            DeferredWork::Connect { link, theirs } => {
                assert_eq!(self.owner.queue_pairs[link], QueuePair::Open);
                assert!((1..=5).contains(&theirs.mtu));
                if works {
                    self.owner.queue_pairs[link] = QueuePair::Connected;
                }
                self.owner.may_send_long = true;
                self.control.connected(works, buffer, &mut self.owner);
            }
            DeferredWork::FindAlternatePort { .. } => self
                .control
                .alternate_port_found(end.map(|it| it.port), &mut self.owner),
        }
        self.owner.may_send_long = false;
    }

    fn reroute(&mut self, input: &mut Input) {
        for (rmb, link) in &mut self.connections {
            match self.control.tx_path(*rmb, *link) {
                TxPath::Use(new, key) => {
                    assert!(self.control.is_up(new));
                    let given = [&key.rkey.to_be_bytes()[..], &key.address.to_be_bytes()].concat();
                    let with_notices = self.control.config().key_notices;
                    // ADD LINK can give an RMB's old rkey without its address.
                    let given = if with_notices { &given[..4] } else { &given };
                    assert!(self.heard.windows(given.len()).any(|it| it == given));
                    input.note_if(new != *link, "a connection that moves");
                    *link = new;
                }
                TxPath::Wait => {}
                TxPath::Lost => input.note("a peer's RMB that is lost"),
            }
        }
    }

    fn receive(&mut self, link: LinkId, bytes: &[u8], input: &mut Input) {
        let (head, tail) = bytes.split_first_chunk().unwrap();
        match Message::parse(head) {
            Some(message) => {
                let version = [Version::V1, Version::V2][usize::from(head[0] >= 0x20)];
                assert_eq!(Message::parse(&message.encode(version)), Some(message));
            }
            None => input.note("bytes that are no message"),
        }
        if self.owner.queue_pairs[link] == QueuePair::Connected {
            input.trace(format_args!(
                "{link:?} receives {:x?}",
                Message::parse(head)
            ));
            self.heard.extend(bytes);
            self.control.receive(link, head, tail, &mut self.owner);
        }
    }

    fn receive_noise(&mut self, link: LinkId, input: &mut Input) {
        let mut bytes = input.array::<SIZE>().to_vec();
        let tail_len = input.below(80);
        bytes.extend(input.take(tail_len));
        if !input.one_in(4) {
            (bytes[0], bytes[1]) = (bytes[0] & 0x2f, SIZE as u8);
        }
        self.receive(link, &bytes, input);
    }

    fn receive_message(&mut self, link: LinkId, message: Message, input: &mut Input) {
        let version = self.control.config().version;
        let mut bytes = message.encode(version).to_vec();
        if matches!(message.body, Body::AddLink(_)) && version == Version::V2 {
            let keys: Vec<_> = (0..input.below(6)).map(|_| new_key(input)).collect();
            let tail = AddLinkTail {
                direct: true,
                client_port: [0xa2; 16],
            };
            let buffer = &mut [0; 256];
            let write = |writer: &mut smc_protocol::wire::Writer| {
                tail.write(keys.iter().copied(), false, writer)
            };
            bytes = message.encode_long(buffer, write).to_vec();
        }
        if input.one_in(16) {
            input.damage(&mut bytes);
        }
        self.receive(link, &bytes, input);
    }

    /// Has the peer answer the oldest of our messages, mostly correctly.
    fn answer(&mut self, input: &mut Input) {
        let Some((link, Message { mut body, reply })) = self.unanswered.pop_front() else {
            return;
        };
        match &mut body {
            _ if reply => return,
            Body::AddLink(add) => {
                (add.end, add.rejected) = (link_end(input.pick(&[0xc2, 0xc1])), input.one_in(8));
            }
            Body::AddLinkContinuation(keys) => keys.keys = [new_key(input), new_key(input)],
            Body::ConfirmRkey(new) => new.refused = input.one_in(8),
            _ => {}
        }
        self.receive_message(link, Message { reply: true, body }, input);
    }

    /// Receives a random request. It is often one that could come next, so that flows get far.
    fn receive_request(&mut self, input: &mut Input) {
        let (via, about) = (input.pick(&LinkId::ALL), input.pick(&LinkId::ALL));
        let (link, end) = (self.control.attrs(about).number, input.pick(&[0xc2, 0xc1]));
        let Rtoken { rkey, address } = peer_key(input);
        fn link_keys<const N: usize>(link: u8, input: &mut Input) -> List<LinkRtoken, N> {
            let (mut keys, Rtoken { rkey, address }) = (List::default(), peer_key(input));
            keys.push(LinkRtoken {
                link,
                rkey,
                address,
            });
            keys
        }
        let body = match input.below(32) {
            0..=11 => Body::ConfirmLink(ConfirmLink {
                port: link_end(end).port,
                queue_pair: 1,
                link: self.control.attrs(via).number,
                uid: 1,
                max_links: 2,
                max_connections: 255,
                eye_catcher: false,
            }),
            12..=15 => Body::AddLink(AddLink {
                end: link_end(end),
                link: link.wrapping_add(input.pick(&[1, 2, 0])),
                rejected: false,
            }),
            16..=18 => Body::AddLinkContinuation(AddLinkContinuation {
                link,
                remaining: input.below(5) as u8,
                keys: [new_key(input), new_key(input)],
            }),
            19 | 20 => Body::DeleteLink(DeleteLink {
                link: (!input.one_in(16)).then_some(link),
                orderly: true,
                cause: DeleteLink::LOST_PATH,
            }),
            21 => Body::RequestAddLink(RequestAddLink::of([end; 16])),
            22..=26 => Body::ConfirmRkey(ConfirmRkey {
                rkey,
                address,
                other_links: 1,
                others: link_keys(link, input),
                refused: false,
            }),
            27 => Body::ConfirmRkeyContinuation(ConfirmRkeyContinuation {
                remaining: 1,
                keys: link_keys(link, input),
                refused: false,
            }),
            28..=30 => Body::DeleteRkey(DeleteRkey::of(rkey)),
            _ => Body::TestLink([end; 16]),
        };
        let reply = input.one_in(16);
        self.receive_message(via, Message { reply, body }, input);
    }

    /// Asserts what must hold after every step.
    fn review(&mut self, input: &mut Input) {
        let (before, after) = (self.phase, self.control.phase());
        let requests = std::mem::take(&mut self.owner.requests);
        assert!(
            requests
                <= if before == Phase::Down {
                    0
                } else {
                    MOST_REQUESTS
                }
        );
        let mut announced = [false; RMBS];
        for event in std::mem::take(&mut self.owner.events) {
            match (self.phase, event) {
                (Phase::Confirming, Event::Up) => self.phase = Phase::Up,
                (Phase::Confirming | Phase::Up, Event::Down(_)) => self.phase = Phase::Down,
                (Phase::Up, Event::RkeyStateChanged { rmb }) => announced[rmb] = true,
                unexpected => panic!("{unexpected:?}"),
            }
        }
        assert_eq!(self.phase, after, "the phase changes without its event");
        for (link, bytes) in std::mem::take(&mut self.owner.sent) {
            input.trace(format_args!("{link:?} sends {bytes:02x?}"));
            self.review_sent(link, &bytes);
        }
        if after == Phase::Up {
            input.note_if(before != after, "a group that comes up");
            self.review_links(input);
            (0..RMBS).for_each(|rmb| self.review_rmb(rmb, announced[rmb], input));
        }
    }

    fn review_sent(&mut self, link: LinkId, bytes: &[u8]) {
        let is_v2 = self.control.config().version == Version::V2;
        let stated = [bytes[1].into(), u16::from_be_bytes([bytes[1], bytes[2]])];
        assert_eq!(usize::from(stated[usize::from(is_v2)]), bytes.len());
        // A request in the other version's form is answered with its own type, which we can't read.
        let Some(message) = Message::parse(bytes.first_chunk().unwrap()) else {
            return assert!(bytes[3] & 0x80 != 0, "we can't read our own request");
        };
        if let (Body::ConfirmRkey(new), false) = (message.body, message.reply) {
            let is_ours = |keys: &PerLink<Option<u32>>| keys[link] == Some(new.rkey);
            assert!(self.owner.keys.iter().any(is_ours), "a key of no RMB");
            assert_eq!(new.address, RMB_ADDRESS, "an address goes on the wire");
        }
        self.unanswered.push_back((link, message));
    }

    fn review_links(&self, input: &mut Input) {
        let (control, mut numbers) = (&self.control, vec![]);
        for link in LinkId::ALL.into_iter().filter(|&it| control.is_up(it)) {
            assert_eq!(self.owner.queue_pairs[link], QueuePair::Connected);
            let number = control.attrs(link).number;
            assert!(!numbers.contains(&number), "two links share a number");
            numbers.push(number);
        }
        let most = [1, 3][usize::from(control.config().max_links > 1)];
        assert!((1..=most).contains(&numbers.len()));
        assert!(control.is_up(control.least_loaded(|link| link as usize).unwrap()));
        if numbers.len() > 1 {
            let is_v1 = control.config().version == Version::V1;
            input.note(["two links in version 2", "two links in version 1"][usize::from(is_v1)]);
            let is_symmetric = control.symmetry() == Symmetry::Symmetric;
            input.note_if(is_symmetric, "a symmetric group");
        }
    }

    fn review_rmb(&mut self, rmb: usize, is_announced: bool, input: &mut Input) {
        use RkeyState::*;
        let (before, after) = (self.standings[rmb], self.control.rkey_state(rmb));
        match (before, after) {
            // The handshake announces the first RMB.
            (Pending, Usable) if is_announced || self.owner.keys[rmb].0.contains(&Some(1)) => {
                input.note_if(is_announced, "an RMB that is announced");
            }
            (Pending, Unusable) if is_announced => input.note("an RMB that is refused"),
            (Pending | Usable | Unusable, Unusable | Gone) if self.is_retired[rmb] => {
                input.note_if(
                    (before, after) == (Unusable, Gone),
                    "an RMB that is withdrawn",
                );
            }
            _ => assert_eq!((before, is_announced), (after, false), "RMB {rmb}"),
        }
        self.standings[rmb] = after;
        for link in LinkId::ALL {
            if after == Usable && self.control.is_up(link) {
                assert!(self.owner.registered[rmb][link], "the peer can't write");
                assert_eq!(self.control.key(rmb, link), self.owner.keys[rmb][link]);
            }
        }
    }

    /// Runs the timers while the peer answers nothing. The handshake times a group that isn't up.
    fn outwait_peer(&mut self, input: &mut Input) {
        let (calm, sends_data) = (&mut Input::new(&[]), self.last_key % 2 == 0);
        let is_tested = !sends_data && self.control.config().test_link_ms.is_some();
        for _ in 0..LONG_ENOUGH_TICKS {
            let is_idle = (0..1000).any(|_| {
                let busy = |&link: &LinkId| !self.owner.posted[link].is_empty();
                match LinkId::ALL.into_iter().find(busy) {
                    Some(link) => self.complete(link),
                    None if self
                        .deferred_work
                        .or(self.control.deferred_work())
                        .is_some() =>
                    {
                        self.work(calm)
                    }
                    None => return true,
                }
                self.review(calm);
                false
            });
            assert!(is_idle, "endless work");
            if self.phase != Phase::Up {
                return input.note_if(is_tested, "a silent peer that is given up");
            }
            if !is_tested && !self.is_waiting() {
                return;
            }
            self.tick(sends_data, false);
            self.review(calm);
        }
        panic!("the group waits for ever: {:?}", self.control);
    }

    fn is_waiting(&mut self) -> bool {
        let is_unsettled = |link| match self.control.is_up(link) {
            true => false,
            false => self.owner.queue_pairs[link] != QueuePair::None,
        };
        self.standings.contains(&RkeyState::Pending)
            || LinkId::ALL.into_iter().any(is_unsettled)
            || (self.connections.iter())
                .any(|&(rmb, link)| self.control.tx_path(rmb, link) == TxPath::Wait)
    }
}
