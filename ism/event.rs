// SPDX-License-Identifier: GPL-2.0

//! Events: a failed device on the fabric, and the signals that SMC-D peers send each other.

use super::{group::Group, table::Table};
use crate::{sys::dibs::Event, wire::Gid};

const SHUTDOWN: u32 = 0x80;
const TEST_LINK: u32 = 0x83;

const REQUEST: u16 = 1;
const REPLY: u16 = 2;

const EVERY_VLAN: u16 = 0x0fff;

/// A signal's eight bytes. The group's id is as in CLC, and the rest in the host's order.
struct Info {
    group: u32,
    vlan: u16,
    kind: u16,
}

impl Info {
    fn decode(word: u64) -> Self {
        let [group @ .., v0, v1, k0, k1] = word.to_ne_bytes();
        Self {
            group: u32::from_be_bytes(group),
            vlan: u16::from_ne_bytes([v0, v1]),
            kind: u16::from_ne_bytes([k0, k1]),
        }
    }

    fn encode(&self) -> u64 {
        let [g0, g1, g2, g3] = self.group.to_be_bytes();
        let ([v0, v1], [k0, k1]) = (self.vlan.to_ne_bytes(), self.kind.to_ne_bytes());
        u64::from_ne_bytes([g0, g1, g2, g3, v0, v1, k0, k1])
    }
}

impl Table {
    pub(super) fn take_in_events(&mut self) {
        let Some(control) = &self.control else {
            return;
        };
        for event in control.take_events() {
            match event {
                Event::Failed(gid) if gid == self.own_gid || gid == Gid::default() => {
                    self.end_all_groups()
                }
                Event::Failed(gid) => self.change_groups_with(&gid, Group::end),
                Event::Signal { from, code, info } => self.hear(&from, code, Info::decode(info)),
            }
        }
    }

    fn hear(&mut self, peer: &Gid, code: u32, info: Info) {
        match code {
            SHUTDOWN => self.hear_shutdown(peer, &info),
            TEST_LINK if info.kind == REQUEST => self.signal(
                peer,
                TEST_LINK,
                &Info {
                    kind: REPLY,
                    ..info
                },
            ),
            _ => {}
        }
    }

    /// A group that we know of takes only its own connections with it, since the C module sends
    /// this for an idle group while its others go on. Any other name stands for the whole VLAN.
    fn hear_shutdown(&mut self, peer: &Gid, info: &Info) {
        let mut named = false;
        self.change_groups_with(peer, |group| {
            if group.knows(info.group) {
                named = true;
                group.close();
                group.peer_ids.retain(|id| *id != info.group);
            }
        });
        if named {
            self.has_doomed = true;
            for entry in self.buffers.values_mut() {
                let is_peers = |group: &Group| group.key.peer == *peer;
                entry.doomed |= entry.peer_group == Some(info.group)
                    && self.groups.get(entry.group).is_some_and(is_peers);
            }
        } else if !self.parted.contains(&info.group) {
            self.change_groups_with(peer, |group| {
                if [group.key.vlan, EVERY_VLAN].contains(&info.vlan) {
                    group.end();
                }
            });
        }
    }

    pub(super) fn signal_shutdown(&self, group: &Group) {
        // The other end of such a group is in this table, and ends in the same way.
        if group.key.peer != self.own_gid {
            let info = Info {
                group: group.id,
                vlan: group.key.vlan,
                kind: REQUEST,
            };
            self.signal(&group.key.peer, SHUTDOWN, &info);
        }
    }

    fn signal(&self, peer: &Gid, code: u32, info: &Info) {
        if let Some(control) = &self.control {
            // The peer may be gone, and not every device has signals.
            let _ = control.signal(peer, code, info.encode());
        }
    }
}
