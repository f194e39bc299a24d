// SPDX-License-Identifier: GPL-2.0

//! What an administrator is told of a group.

use super::{Group, GroupKey};
use crate::{
    clc::Terms,
    core::settings::BufferType,
    ib::Port,
    llc::{LinkFacts, LinkId, Symmetry},
    sys,
};
use core::net::Ipv6Addr;
use kernel::prelude::*;

pub struct GroupInfo {
    pub id: u32,
    pub key: GroupKey,
    /// The first contact's, with the peer's name.
    pub terms: Terms,
    pub symmetry: Symmetry,
    pub buffer_type: BufferType,
    pub connections: u32,
    pub bytes_in_use: u64,
    pub bytes_cached: u64,
}

pub struct LinkInfo {
    pub facts: LinkFacts,
    /// Our name for it.
    pub uid: u32,
    pub port: Port,
    /// Otherwise it is being set up.
    pub is_up: bool,
    pub connections: u32,
}

impl Group {
    pub fn info(&self) -> GroupInfo {
        let state = self.state.lock();
        let mut info = GroupInfo {
            id: self.id,
            key: self.key,
            terms: state.terms,
            symmetry: state
                .control
                .as_ref()
                .map_or(Symmetry::Single, |it| it.symmetry()),
            buffer_type: self.settings.buffer_type,
            connections: state.assets.tenants.count() as u32,
            bytes_in_use: 0,
            bytes_cached: 0,
        };
        for slot in state.assets.pool.iter() {
            let bytes = if slot.is_taken() {
                &mut info.bytes_in_use
            } else {
                &mut info.bytes_cached
            };
            *bytes = bytes.saturating_add(slot.rmb.size.bytes().into());
        }
        info
    }

    /// `None` unless the link is up, or on its way there.
    pub fn link_info(&self, id: LinkId) -> Option<LinkInfo> {
        let (port, state) = (self.link(id).port()?, self.state.lock());
        let control = state
            .control
            .as_ref()
            .filter(|control| control.is_live(id))?;
        Some(LinkInfo {
            facts: *control.facts(id),
            uid: self.id.wrapping_add(control.facts(id).number.into()),
            port,
            is_up: control.is_up(id),
            connections: state.assets.tenants.load(id) as u32,
        })
    }

    /// For a link that is about to be closed. The log has it only if the group has connections.
    pub(super) fn note_link_down(&self, id: LinkId) {
        let (link, is_used) = {
            let state = self.state.lock();
            let link = state
                .control
                .as_ref()
                .map(|it| (*it.facts(id), it.loss(id)));
            (link, state.assets.tenants.count() != 0)
        };
        // Only a link that was confirmed knows the peer's name for it.
        let confirmed = link.filter(|(facts, _)| facts.peer_uid != 0);
        let Some(((facts, loss), port)) = confirmed.zip(self.link(id).port()) else {
            return;
        };
        let device = port.device.name().unwrap_or(port.device.first_name);
        sys::trace::link_down(self.id, facts.number, self.key.namespace, &device);
        if let Some(loss) = loss.filter(|_| is_used && sys::may_log()) {
            let [ours, theirs] =
                [facts.ours, facts.theirs].map(|end| Ipv6Addr::from(end.port.gid).to_canonical());
            let why = loss.text();
            pr_info!(
                "the link from {:?} to {:?} is down: {}\n",
                ours,
                theirs,
                why
            );
        }
    }
}
