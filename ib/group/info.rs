// SPDX-License-Identifier: GPL-2.0

//! What an administrator is told about a link group: listings, the log and a tracepoint.

use super::{Group, GroupKey};
use crate::{
    clc::GroupParams,
    ib::{BufferType, Port},
    llc::{LinkAttrs, LinkDownReason, LinkId, Symmetry},
    sys::{self, invariant},
};
use core::net::Ipv6Addr;
use kernel::prelude::*;

/// A snapshot of a link group.
pub struct GroupInfo {
    pub id: u32,
    pub key: GroupKey,
    /// The parameters of the first contact, with the peer's host name.
    pub params: GroupParams,
    pub symmetry: Symmetry,
    pub buffer_type: BufferType,
    pub connections: u32,
    /// The size of the RMBs that connections have.
    pub bytes_in_use: u64,
    /// The size of all other RMBs.
    pub bytes_cached: u64,
}

/// A snapshot of a link.
pub struct LinkInfo {
    pub attrs: LinkAttrs,
    /// The link user ID that our CONFIRM LINK carries.
    pub uid: u32,
    pub port: Port,
    /// A link that isn't up is still being set up.
    pub is_up: bool,
    /// How many connections send on the link.
    pub connections: u32,
}

impl Group {
    /// The name of the device that `link` is on, while it has one.
    pub fn device_name(&self, link: LinkId) -> Option<sys::DeviceName> {
        self.link(link).port()?.device.name().ok()
    }

    pub fn info(&self) -> GroupInfo {
        let state = self.state.lock();
        let control = state.control.as_ref();
        let mut info = GroupInfo {
            id: self.id,
            key: self.key,
            params: state.params,
            symmetry: control.map_or(Symmetry::Single, |it| it.symmetry()),
            buffer_type: self.settings.buffer_type,
            connections: state.resources.tokens.count() as u32,
            bytes_in_use: 0,
            bytes_cached: 0,
        };
        for slot in state.resources.pool.iter() {
            let bytes = if slot.is_in_use() {
                &mut info.bytes_in_use
            } else {
                &mut info.bytes_cached
            };
            *bytes = invariant::add(*bytes, slot.rmb.size.bytes().into());
        }
        info
    }

    /// Describes a link, if it is up or being set up.
    pub fn link_info(&self, id: LinkId) -> Option<LinkInfo> {
        let port = self.link(id).port()?;
        let state = self.state.lock();
        let control = state.control.as_ref().filter(|it| it.is_live(id))?;
        Some(LinkInfo {
            attrs: *control.attrs(id),
            uid: self.id.wrapping_add(control.attrs(id).number.into()),
            port,
            is_up: control.is_up(id),
            connections: state.resources.tokens.load(id) as u32,
        })
    }

    /// Traces a link that is about to be closed, and logs it too if the group has connections.
    pub(super) fn report_link_down(&self, id: LinkId) {
        let (link, has_connections) = {
            let state = self.state.lock();
            let control = state.control.as_ref();
            let link = control.map(|it| (*it.attrs(id), it.loss(id)));
            (link, state.resources.tokens.count() != 0)
        };
        // Only a link that was confirmed has the peer's link user ID.
        let confirmed = link.filter(|(attrs, _)| attrs.peer_uid != 0);
        let Some(((attrs, loss), port)) = confirmed.zip(self.link(id).port()) else {
            return;
        };
        let device = port.device.name().unwrap_or(port.device.first_name);
        sys::trace::link_down(self.id, attrs.number, self.key.namespace, &device);
        if let Some(loss) = loss.filter(|_| has_connections) {
            log_link_down(&attrs, loss);
        }
    }
}

fn log_link_down(attrs: &LinkAttrs, loss: LinkDownReason) {
    if sys::may_log() {
        let [ours, theirs] =
            [attrs.ours, attrs.theirs].map(|end| Ipv6Addr::from(end.port.gid).to_canonical());
        let why = loss.text();
        pr_info!(
            "the link from {:?} to {:?} is down: {}\n",
            ours,
            theirs,
            why
        );
    }
}
