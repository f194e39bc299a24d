// SPDX-License-Identifier: GPL-2.0

//! Device events: the failure of a device on the fabric, and the signals that SMC-D peers send to
//! each other.

use super::{group::Group, table::Table};
use crate::{sys::dibs::Event, wire::Gid};

/// The codes of the signals.
const SHUTDOWN: u32 = 0x80;
const TEST_LINK: u32 = 0x83;

/// The values of [`SignalInfo::kind`].
const REQUEST: u16 = 1;
const REPLY: u16 = 2;

/// A shutdown with this VLAN ID applies to all VLANs.
const EVERY_VLAN: u16 = 0x0fff;

/// The eight bytes of a signal. The group's ID is big-endian, as in CLC, and the other fields are
/// in the host's byte order.
struct SignalInfo {
    group: u32,
    vlan: u16,
    kind: u16,
}

impl SignalInfo {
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
    /// Handles the events that have arrived since the last call.
    pub(super) fn handle_events(&mut self) {
        let Some(control) = &self.control else {
            return;
        };
        for event in control.take_events() {
            match event {
                Event::Failed(gid) if gid == self.own_gid || gid == Gid::default() => {
                    self.end_all_groups()
                }
                Event::Failed(gid) => self.change_groups_with(&gid, Group::end),
                Event::Signal { from, code, info } => {
                    self.handle_signal(&from, code, SignalInfo::decode(info))
                }
            }
        }
    }

    fn handle_signal(&mut self, peer: &Gid, code: u32, info: SignalInfo) {
        match code {
            SHUTDOWN => self.handle_shutdown(peer, &info),
            TEST_LINK if info.kind == REQUEST => {
                let reply = SignalInfo {
                    kind: REPLY,
                    ..info
                };
                self.signal(peer, TEST_LINK, &reply);
            }
            _ => {}
        }
    }

    /// Handles the shutdown of one of the peer's link groups.
    ///
    /// If we know the group, only its own connections end, because the C module sends this signal
    /// for an idle group while its other groups go on. Any other ID stands for the whole VLAN.
    fn handle_shutdown(&mut self, peer: &Gid, info: &SignalInfo) {
        if self.forget_peer_group(peer, info.group) {
            self.mark_peer_group(peer, info.group);
        } else if !self.expired_peer_ids.contains(&info.group) {
            self.change_groups_with(peer, |group| {
                if [group.key.vlan, EVERY_VLAN].contains(&info.vlan) {
                    group.end();
                }
            });
        }
    }

    /// Closes each of our groups that has had a connection in the peer's group `id`. Returns
    /// whether there was one.
    fn forget_peer_group(&mut self, peer: &Gid, id: u32) -> bool {
        let mut was_known = false;
        self.change_groups_with(peer, |group| {
            if group.has_peer_id(id) {
                was_known = true;
                group.close();
                group.peer_ids.retain(|other| *other != id);
            }
        });
        was_known
    }

    /// Marks for eviction the DMBs whose connections are in the peer's group `id`.
    fn mark_peer_group(&mut self, peer: &Gid, id: u32) {
        self.has_evictions = true;
        for entry in self.buffers.values_mut() {
            let is_with_peer = |group: &Group| group.key.peer == *peer;
            entry.must_evict |= entry.peer_group == Some(id)
                && self.groups.get(entry.group).is_some_and(is_with_peer);
        }
    }

    /// Tells the peer that `group` has ended.
    pub(super) fn signal_shutdown(&self, group: &Group) {
        // If the peer is this device, its side of the group is in this table and ends in the same
        // way, so it needs no signal.
        if group.key.peer != self.own_gid {
            let info = SignalInfo {
                group: group.id,
                vlan: group.key.vlan,
                kind: REQUEST,
            };
            self.signal(&group.key.peer, SHUTDOWN, &info);
        }
    }

    fn signal(&self, peer: &Gid, code: u32, info: &SignalInfo) {
        if let Some(control) = &self.control {
            // The peer may be gone, and not every device has signals.
            let _ = control.signal(peer, code, info.encode());
        }
    }
}
