// SPDX-License-Identifier: GPL-2.0

//! The exchange of the RMBs' rtokens for a new link (RFC 7609, sections 3.5.1.6.3 and 3.5.5.2.3).
//!
//! Version 1 sends them two at a time in ADD LINK CONTINUATION. Version 2 has them all in the tail
//! of ADD LINK.

use super::add_link::{AddLinkFlow, Stage};
use super::confirm_link::ConfirmProgress;
use super::Control;
use crate::llc::link::{AddLinkContinuation, AddLinkTail, RtokenPair};
use crate::llc::rkey::RMB_ADDRESS;
use crate::llc::{Body, Driver, LinkId, LocalRmbRow, Message, PeerRmbRow, Rtoken, SendTag};
use crate::wire::Gid;
use core::ops::DerefMut;

impl<O, P> Control<O, P>
where
    O: DerefMut<Target = [LocalRmbRow]>,
    P: DerefMut<Target = [PeerRmbRow]>,
{
    /// Stores the rtokens in a version 2 message's tail, and returns the client's port that it
    /// names.
    pub(super) fn store_tail_rtokens(
        &mut self,
        link: LinkId,
        via: LinkId,
        bytes: &[u8],
    ) -> Option<Gid> {
        let (tail, keys) = AddLinkTail::read(bytes, self.peer_swaps)?;
        keys.for_each(|key| self.store_new_rtoken(link, via, &key));
        Some(tail.client_port)
    }

    /// Returns our RMBs from index `first` on, with their rkeys on the old link and on the new.
    pub(super) fn new_keys(
        &self,
        flow: &AddLinkFlow,
        first: usize,
    ) -> impl Iterator<Item = (usize, RtokenPair)> + Clone + '_ {
        let (link, via) = (flow.link, flow.via);
        let mut confirmed = self.local.confirmed(first);
        // `filter_map` would give a symbol that is too long for objtool.
        core::iter::from_fn(move || loop {
            let (rmb, row) = confirmed.next()?;
            if let (Some(known_rkey), Some(rkey)) = (row.keys[via], row.keys[link]) {
                let key = RtokenPair {
                    known_rkey,
                    rkey,
                    address: RMB_ADDRESS,
                };
                return Some((rmb, key));
            }
        })
    }

    /// Stores the rtoken that one of the peer's RMBs has on the new `link`.
    pub(super) fn store_new_rtoken(&mut self, link: LinkId, via: LinkId, new: &RtokenPair) {
        let (rkey, address) = (new.rkey, new.address);
        let key = Rtoken { rkey, address };
        let known = core::iter::once((via, new.known_rkey));
        // With one link the peer sent no notice, and the CLC message that names the RMB may not
        // have been read yet.
        if self.rtokens.extend(known, &[(link, key)]).is_none() && self.config.key_notices {
            let known = Rtoken {
                rkey: new.known_rkey,
                address,
            };
            self.rtokens.add_rtoken(&[(via, known), (link, key)]);
        }
    }

    /// Sends the next two rtoken pairs.
    pub(super) fn send_add_link_continuation(
        &self,
        flow: &AddLinkFlow,
        progress: &mut ConfirmProgress,
        driver: &mut impl Driver,
    ) {
        let unlisted = self.new_keys(flow, progress.to_list);
        let mut message = AddLinkContinuation {
            link: self.attrs(flow.link).number,
            remaining: u8::try_from(unlisted.clone().count()).unwrap_or(u8::MAX),
            keys: Default::default(),
        };
        for (slot, (rmb, key)) in message.keys.iter_mut().zip(unlisted) {
            *slot = key;
            progress.to_list = rmb.saturating_add(1);
        }
        let reply = !self.is_server();
        let body = Body::AddLinkContinuation(message);
        self.send(
            flow.via,
            Message { reply, body },
            SendTag::default(),
            driver,
        );
    }

    /// Stores the peer's pairs, and sends ours for as long as either end has more.
    pub(super) fn on_add_link_continuation(
        &mut self,
        via: LinkId,
        theirs: &AddLinkContinuation,
        reply: bool,
        driver: &mut impl Driver,
    ) {
        let is_expected = |(flow, progress): &(AddLinkFlow, ConfirmProgress)| {
            let is_ours = flow.via == via && self.attrs(flow.link).number == theirs.link;
            is_ours && reply == self.is_server() && !progress.may_confirm
        };
        let Some((flow, mut progress)) = self.confirm_stage().filter(is_expected) else {
            return;
        };
        for key in theirs.listed() {
            self.store_new_rtoken(flow.link, via, key);
        }
        let has_more = self.new_keys(&flow, progress.to_list).next().is_some();
        if !reply || has_more || theirs.has_more() {
            self.send_add_link_continuation(&flow, &mut progress, driver);
        } else {
            progress.may_confirm = true;
        }
        self.await_peer(Stage::Confirm(progress));
    }
}
