// SPDX-License-Identifier: GPL-2.0

//! What a CLC handshake does with a link group, at first contact and at subsequent contacts
//! (RFC 7609, sections 3.5.1 and 3.5.2).

use super::{table, Control, Group, Status};
use crate::{
    clc::{GroupParams, Options, Reason},
    ib::{Owner, Port, Waiter},
    llc::{self, GroupConfig, LinkAttrs, LinkEnd, LinkId, PeerRmbId, Rtoken},
    sys,
    wire::{Gid, Mac, Role},
};
use kernel::{prelude::*, sync::Arc};

impl Group {
    fn llc_config(&self, params: &GroupParams) -> GroupConfig {
        let negotiates_limits = params.release >= 1;
        GroupConfig {
            role: self.key.role,
            version: self.key.version,
            max_links: params.max_links,
            max_connections: if negotiates_limits {
                params.max_connections
            } else {
                0
            },
            direct: params.direct,
            key_notices: params.options.has(Options::KEY_NOTICES),
            other_port: params.other_port,
            test_link_ms: self.settings.test_link_ms,
            id: self.id,
        }
    }

    fn new_control(&self, params: &GroupParams, ours: LinkEnd) -> Result<KBox<Control>> {
        let own_rmbs = table(llc::MAX_RMBS)?;
        let peer_rmbs = table(llc::MAX_RMBS)?;
        let control = Control::new(self.llc_config(params), ours, own_rmbs, peer_rmbs);
        Ok(KBox::new(control, GFP_KERNEL)?)
    }

    /// Creates the first link's queue pair on `port`. This sleeps.
    pub fn open_first_link(self: &Arc<Self>, port: Port) -> Result<(), Reason> {
        sys::might_sleep();
        let _setup = self.setup.lock();
        let (status, params) = {
            let state = self.state.lock();
            (state.status(), state.params)
        };
        if status != Status::Confirming {
            return Err(Reason::NO_ACTIVE_LINK);
        }
        let ours = self
            .open_link(LinkId::A, port)
            .map_err(|_| Reason::LINK_NOT_READY)?;
        let control = self
            .new_control(&params, ours)
            .map_err(|_| Reason::MEMORY)?;
        self.state.lock().control = Some(control);
        // The port may have gone before `control` knew of the link.
        self.check_ports();
        Ok(())
    }

    /// Connects the first link to the peer's end, and starts the CONFIRM LINK exchange. `params`
    /// are the agreed ones. This sleeps.
    pub fn connect_first_link(
        self: &Arc<Self>,
        theirs: LinkEnd,
        gateway: Option<Mac>,
        params: &GroupParams,
        round_trip_ms: u32,
    ) -> Result<(), Reason> {
        sys::might_sleep();
        let _setup = self.setup.lock();
        self.connect_link(LinkId::A, &theirs, gateway)
            .map_err(|_| Reason::LINK_NOT_READY)?;
        let mut state = self.state.lock();
        state.params = *params;
        if self.key.role == Role::Server {
            self.start_reachability_check(&mut state, round_trip_ms);
        }
        self.drive_llc(&mut state, |control, driver, _| {
            control.start(self.llc_config(params), theirs, driver)
        });
        Ok(())
    }

    /// Returns the group's status. If that is `Confirming`, `waiter` is woken when it changes.
    pub fn status(&self, waiter: Option<&Arc<dyn Waiter>>) -> Status {
        let mut state = self.state.lock();
        let status = state.status();
        if let Some(waiter) = waiter.filter(|_| status == Status::Confirming) {
            state.resources.add_waiter(waiter);
        }
        status
    }

    /// Returns whether a connection from the client's port with `gid` belongs in this group.
    pub(in crate::ib) fn serves(&self, gid: &Gid) -> bool {
        let link_to_port = || self.find_link(|attrs| attrs.theirs.port.gid == *gid);
        let is_out_of_sync = self.state.lock().is_out_of_sync;
        !is_out_of_sync && (self.first_peer == *gid || link_to_port().is_some())
    }

    /// Acts on a Decline which says that the peer has lost the group. Anyone who knows the peer's
    /// ID can send that over TCP, so the connections end only if the links fail TEST LINK.
    pub fn mark_out_of_sync(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if !state.is_out_of_sync {
            state.is_out_of_sync = true;
            self.drive_llc(&mut state, |control, driver, _| control.test_links(driver));
        }
    }

    /// Finds the link that an Accept or a Confirm names. It may have been lost since.
    pub fn named_link(&self, theirs: &LinkEnd) -> Option<LinkId> {
        let name = |end: &LinkEnd| (end.port.gid, end.queue_pair);
        self.find_link(|attrs| name(&attrs.theirs) == name(theirs))
    }

    /// Finds a `wanted` link, and prefers a live one.
    fn find_link(&self, wanted: impl Fn(&LinkAttrs) -> bool) -> Option<LinkId> {
        let state = self.state.lock();
        let control = state.control.as_ref()?;
        let found = LinkId::ALL
            .into_iter()
            .filter(|&id| wanted(control.attrs(id)));
        found.max_by_key(|&id| control.is_live(id))
    }

    /// Puts the connection with `token` on the `named` link, or else on the least loaded one. It
    /// returns our end of that link, and the rkey there of the RMB at `rmb_index`.
    ///
    /// While the peer must not be given the rkey yet, this returns `None` and arranges for `waiter`
    /// to be woken.
    pub fn assign_link(
        &self,
        token: u32,
        rmb_index: usize,
        named: Option<LinkId>,
        waiter: &Arc<dyn Waiter>,
    ) -> Result<Option<(LinkEnd, u32)>, Reason> {
        let mut state = self.state.lock();
        let Some((link, attrs, rkey)) = state.rkey(rmb_index, named, waiter)? else {
            return Ok(None);
        };
        let ours = attrs.ours;
        state.resources.tokens.set_link(token, Some(link));
        Ok(Some((ours, rkey)))
    }

    /// Records the rtoken that the peer's Accept or Confirm gives for `link`, and returns a handle
    /// to that RMB of the peer's.
    pub fn learn_rtoken(&self, link: LinkId, rtoken: Rtoken) -> Option<PeerRmbId> {
        let mut state = self.state.lock();
        state.control.as_mut()?.add_rtoken(link, rtoken)
    }

    /// Sends the peer's messages for `token` to `owner` from now on. This fails if the group has
    /// ended.
    pub fn set_owner(&self, token: u32, owner: Arc<dyn Owner>) -> Result<(), Reason> {
        let mut state = self.state.lock();
        if !state.resources.tokens.contains(token) {
            return Err(Reason::NO_ACTIVE_LINK);
        }
        self.owners.set(token, owner);
        Ok(())
    }
}
