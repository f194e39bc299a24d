// SPDX-License-Identifier: GPL-2.0

//! One end of a link group, whose peer and owner the test plays.
//!
//! Link 1 connects our port `a1` to the peer's `c1`, and link 2 connects `a2` to `c2`. Our RMB n
//! has the rkeys 0x10n, 0x20n and 0x30n in the three link slots. The peer's first RMB has 0x111 and
//! 0x222.

#![allow(dead_code)] // Each test program uses a part.

use crate::support::hex;
use smc_protocol::clc::Port;
pub use smc_protocol::llc::LinkId::{A, B};
use smc_protocol::llc::*;
pub use smc_protocol::wire::Role::{Client, Server};
pub use smc_protocol::wire::Version::{V1, V2};
use smc_protocol::wire::{Role, Version};

/// The flags of a reply.
pub const REPLY: u8 = 0x80;
/// The virtual address of each of our RMBs.
pub const ADDRESS: &str = "0000000100000000";
pub const BUSY: LinkActivity = LinkActivity {
    heard: true,
    stuck: false,
};
pub const SILENT: LinkActivity = LinkActivity {
    heard: false,
    stuck: false,
};
pub const STUCK: LinkActivity = LinkActivity {
    heard: false,
    stuck: true,
};

/// An LLC message's type, its flags, and the rest in hex.
#[derive(Clone)]
pub struct Text(pub u8, pub u8, pub String);

pub fn text(kind: u8, flags: u8, fields: &str) -> Text {
    Text(kind, flags, fields.into())
}

pub fn port(name: u8) -> Port {
    Port {
        gid: [name; 16],
        mac: [name; 6],
    }
}

pub fn link_end(name: u8) -> LinkEnd {
    LinkEnd {
        port: port(name),
        queue_pair: name.into(),
        psn: 0x0b00,
        mtu: 5,
    }
}

/// Returns the peer's rtoken for `rkey`. Its RMBs have a different address on each link.
pub fn remote(rkey: u32) -> Rtoken {
    Rtoken {
        rkey,
        address: u64::from(rkey) << 16,
    }
}

pub fn remote_hex(rkey: u32) -> String {
    format!("{rkey:08x} {:016x}", remote(rkey).address)
}

pub fn confirm_link(flags: u8, port: u8, link: u8) -> Text {
    let fields = format!("{port:x}*22 0000{port:x} {link:02x} 000001{link:02x} 02 ff");
    Text(1, flags | 0x03, fields)
}

/// Returns an ADD LINK without version 2's tail.
pub fn add_link(flags: u8, port: u8, link: u8) -> Text {
    Text(
        2,
        flags,
        format!("{port:x}*6 0000 {port:x}*16 0000{port:x} {link:02x} 05 000b00 00*8"),
    )
}

pub fn lost_link(link: u8) -> Text {
    Text(4, 0x20, format!("{link:02x} 00010000"))
}

pub fn link_deleted(link: u8) -> Text {
    Text(4, REPLY | 0x20, format!("{link:02x} 00000000"))
}

pub fn test_link(flags: u8) -> Text {
    text(7, flags, "")
}

impl Text {
    pub fn and(self, tail: &str) -> Text {
        Text(self.0, self.1, format!("{} {tail}", self.2))
    }

    pub fn reply(self) -> Text {
        Text(self.0, self.1 | REPLY, self.2)
    }

    fn bytes(&self, version: Version, swapped: bool) -> Vec<u8> {
        let Text(kind, flags, fields) = self;
        let mut bytes = [vec![0; 4], hex(fields)].concat();
        bytes.resize(bytes.len().max(SIZE), 0);
        let [high, low] = (bytes.len() as u16).to_be_bytes();
        let is_rejection = *kind == 2 && flags & 0x40 != 0;
        bytes[..4].copy_from_slice(&match version {
            V1 => [*kind, low, is_rejection.into(), *flags],
            V2 if swapped => [0x20 | kind, low, high, *flags],
            V2 => [0x20 | kind, high, low, *flags],
        });
        bytes
    }
}

#[derive(Default)]
pub struct Log {
    pub sent: Vec<(LinkId, Vec<u8>)>,
    pub registered: Vec<(LinkId, usize)>,
    pub events: Vec<Event>,
    pub tags: Vec<(LinkId, SendTag)>,
}

impl Driver for Log {
    fn send(&mut self, link: LinkId, message: &[u8], tag: SendTag) {
        self.sent.push((link, message.to_vec()));
        self.tags.push((link, tag));
    }

    fn register(&mut self, link: LinkId, rmb: usize, tag: SendTag) {
        self.registered.push((link, rmb));
        self.tags.push((link, tag));
    }

    fn notify(&mut self, event: Event) {
        self.events.push(event);
    }
}

pub fn config(role: Role, version: Version) -> GroupConfig {
    GroupConfig {
        role,
        version,
        max_links: 2,
        max_connections: 255,
        direct: true,
        key_notices: false,
        other_port: None,
        test_link_ms: Some(30_000),
        id: 0x100,
    }
}

pub struct End {
    pub control: Control<Vec<LocalRmbRow>, Vec<PeerRmbRow>>,
    pub log: Log,
    /// The peer's first RMB.
    pub peer_rmb: PeerRmbId,
    /// The peer has version 2's counts with the low byte first, as the C module on x86 does.
    pub peer_swaps: bool,
    rmbs: usize,
}

fn own_key(rmb: usize, link: LinkId) -> u32 {
    0x100 * (link as u32 + 1) + rmb as u32
}

impl End {
    /// Returns an end whose handshake is done, and whose first RMB is registered.
    pub fn started(config: GroupConfig) -> End {
        let (own, peer) = (
            vec![LocalRmbRow::default(); MAX_RMBS],
            vec![PeerRmbRow::default(); MAX_RMBS],
        );
        let mut control = Control::new(config, link_end(0xa1), own, peer);
        let peer_rmb = control.add_rtoken(A, remote(0x111)).unwrap();
        let mut end = End {
            control,
            log: Log::default(),
            peer_rmb,
            peer_swaps: true,
            rmbs: 0,
        };
        end.add_rmb();
        end.control.start(config, link_end(0xc1), &mut end.log);
        assert_eq!(end.take_registered(), [(A, 0)]);
        end.complete();
        end
    }

    /// Returns an end whose first link is confirmed. A server may be about to offer another.
    pub fn up(config: GroupConfig) -> End {
        let mut end = End::started(config);
        end.confirm(A, 1);
        end.complete();
        assert_eq!(end.take_events(), [Event::Up]);
        end
    }

    /// Returns an end of a group that is to have no second link.
    pub fn single(role: Role, version: Version) -> End {
        let mut end = End::started(GroupConfig {
            max_links: 1,
            ..config(role, version)
        });
        end.receive(
            A,
            confirm_link(if role == Server { REPLY } else { 0 }, 0xc1, 1),
        );
        end.complete();
        assert_eq!(std::mem::take(&mut end.log).events, [Event::Up]);
        end
    }

    /// Returns an end that has added link 2 in version 2, with every message checked.
    pub fn symmetric(config: GroupConfig) -> End {
        let mut end = End::up(config);
        let keys = format!("00*8 0100  00000111 {}", remote_hex(0x222));
        let our_keys = format!("00*8 0100  00000100 00000200 {ADDRESS}");
        if config.role == Server {
            end.open(B, Some(0xa2));
            end.expect([(A, add_link(0, 0xa2, 2).and("8000 00*16").and(&our_keys))]);
            end.receive(A, add_link(REPLY, 0xc2, 2).and("8000 c2*16").and(&keys));
            end.connect(B, 0xc2);
        } else {
            // The C module names its own port where the client's should be.
            end.receive(A, add_link(0, 0xc2, 2).and("8000 c2*16").and(&keys));
            end.open(B, Some(0xa2));
            end.connect(B, 0xc2);
            end.expect([(A, add_link(REPLY, 0xa2, 2).and("8000 a2*16").and(&our_keys))]);
        }
        assert_eq!(end.take_registered(), [(B, 0)]);
        end.expect([]);
        end.complete();
        end.confirm(B, 2);
        end.complete();
        assert_eq!(
            (end.control.symmetry(), end.control.deferred_work()),
            (Symmetry::Symmetric, None)
        );
        end
    }

    /// Exchanges CONFIRM LINK in both directions.
    pub fn confirm(&mut self, link: LinkId, number: u8) {
        let (ours, theirs) = (0xa0 + number, 0xc0 + number);
        if self.control.config().role == Server {
            self.expect([(link, confirm_link(0, ours, number))]);
            self.receive(link, confirm_link(REPLY, theirs, number));
        } else {
            self.receive(link, confirm_link(0, theirs, number));
            self.expect([(link, confirm_link(REPLY, ours, number))]);
        }
    }

    pub fn receive(&mut self, link: LinkId, text: Text) {
        let bytes = text.bytes(self.control.config().version, self.peer_swaps);
        let (head, tail) = bytes.split_first_chunk().unwrap();
        self.control.receive(link, head, tail, &mut self.log);
    }

    /// Asserts that exactly these messages have been sent since the last check.
    #[track_caller]
    pub fn expect<const N: usize>(&mut self, texts: [(LinkId, Text); N]) {
        let version = self.control.config().version;
        let show = |(link, bytes): (LinkId, Vec<u8>)| format!("{link:?} {bytes:02x?}");
        let sent: Vec<_> = self.log.sent.drain(..).map(show).collect();
        assert_eq!(
            sent,
            texts.map(|(link, text)| show((link, text.bytes(version, false))))
        );
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.log.events)
    }

    pub fn take_registered(&mut self) -> Vec<(LinkId, usize)> {
        std::mem::take(&mut self.log.registered)
    }

    /// Completes the work requests that have been posted so far.
    pub fn complete(&mut self) {
        for (link, tag) in std::mem::take(&mut self.log.tags) {
            self.control.delivered(link, tag, &mut self.log);
        }
    }

    pub fn wait(&mut self, seconds: u32, activity: [LinkActivity; 2]) {
        for _ in 0..seconds {
            self.control
                .tick(PerLink([activity[0], activity[1], BUSY]), &mut self.log);
        }
    }

    pub fn add_rmb(&mut self) -> usize {
        let rmb = self.rmbs;
        let key = |link| self.control.is_live(link).then_some(own_key(rmb, link));
        self.control
            .add_rmb(rmb, PerLink(LinkId::ALL.map(key)), &mut self.log);
        self.rmbs += 1;
        rmb
    }

    pub fn retire_rmb(&mut self, rmb: usize) {
        self.control.retire_rmb(rmb, &mut self.log);
    }

    pub fn link_down(&mut self, link: LinkId) {
        self.control
            .link_down(link, LinkDownReason::Request, &mut self.log);
    }

    pub fn tx_path(&mut self, link: LinkId) -> TxPath {
        self.control.tx_path(self.peer_rmb, link)
    }

    #[track_caller]
    pub fn open(&mut self, link: LinkId, port: Option<u8>) {
        let deferred_work = self.control.deferred_work();
        assert!(
            matches!(deferred_work, Some(DeferredWork::Open { link: due, .. }) if due == link),
            "{deferred_work:?}"
        );
        (0..self.rmbs).for_each(|rmb| self.control.set_rkey(rmb, link, own_key(rmb, link)));
        self.control
            .opened(port.map(link_end), &mut [0; MAX_SIZE], &mut self.log);
    }

    #[track_caller]
    pub fn connect(&mut self, link: LinkId, port: u8) {
        let theirs = link_end(port);
        assert_eq!(
            self.control.deferred_work(),
            Some(DeferredWork::Connect { link, theirs })
        );
        self.control
            .connected(true, &mut [0; MAX_SIZE], &mut self.log);
    }

    #[track_caller]
    pub fn close(&mut self, link: LinkId) {
        assert_eq!(
            self.control.deferred_work(),
            Some(DeferredWork::Close(link))
        );
        self.control.closed(link, &mut self.log);
    }

    #[track_caller]
    pub fn reroute(&mut self) {
        assert_eq!(self.control.deferred_work(), Some(DeferredWork::Reroute));
        self.control.begin_reroute();
    }

    #[track_caller]
    pub fn find_alternate_port(&mut self, name: Option<u8>) {
        assert!(matches!(
            self.control.deferred_work(),
            Some(DeferredWork::FindAlternatePort { .. })
        ));
        self.control
            .alternate_port_found(name.map(port), &mut self.log);
    }
}
