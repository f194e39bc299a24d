// SPDX-License-Identifier: GPL-2.0

//! The peer's CONFIRM RKEY and DELETE RKEY requests, which fill and empty the rtoken table (RFC
//! 7609, sections 3.5.5.2.1 and 3.5.5.2.2).

use super::Control;
use crate::llc::rkey::{ConfirmRkey, ConfirmRkeyContinuation, DeleteRkey, LinkRtoken};
use crate::llc::{Body, Driver, LinkId, LocalRmbRow, PeerRmbRow, Phase, Rtoken};
use crate::wire::{List, Version};
use core::ops::DerefMut;

impl<O, P> Control<O, P>
where
    O: DerefMut<Target = [LocalRmbRow]>,
    P: DerefMut<Target = [PeerRmbRow]>,
{
    /// Stores the rtokens of a new RMB, or refuses it if the table is full.
    pub(super) fn on_confirm_rkey(
        &mut self,
        via: LinkId,
        new: ConfirmRkey,
        driver: &mut impl Driver,
    ) {
        let (rkey, address) = (new.rkey, new.address);
        let mut keys = List::<_, 3>::default();
        for other in new
            .others
            .iter()
            .filter_map(|key| self.resolve_link_key(key))
        {
            keys.push(other);
        }
        keys.push((via, Rtoken { rkey, address }));
        let stored = self.rtokens.add_rtoken(&keys);
        self.last_confirmed = stored.unwrap_or_default();
        let refused = stored.is_none();
        self.reply_to_rkey_request(
            via,
            Body::ConfirmRkey(ConfirmRkey { refused, ..new }),
            driver,
        );
    }

    /// Stores further rtokens of the RMB that the last CONFIRM RKEY named.
    pub(super) fn on_confirm_rkey_continuation(
        &mut self,
        via: LinkId,
        more: ConfirmRkeyContinuation,
        driver: &mut impl Driver,
    ) {
        for key in more.keys.iter() {
            if let Some((link, key)) = self.resolve_link_key(key) {
                self.rtokens.set(self.last_confirmed, link, key);
            }
        }
        self.reply_to_rkey_request(via, Body::ConfirmRkeyContinuation(more), driver);
    }

    /// Removes the rtokens of the listed RMBs, and reports those that were unknown.
    pub(super) fn on_delete_rkey(
        &mut self,
        via: LinkId,
        gone: DeleteRkey,
        tail: &[u8],
        driver: &mut impl Driver,
    ) {
        let mut unknown = 0u8;
        for (position, rkey) in gone.all(tail).enumerate() {
            if !self.rtokens.remove(via, rkey) {
                unknown = match self.config.version {
                    Version::V1 => unknown | 0x80u8.checked_shr(position as u32).unwrap_or(0),
                    Version::V2 => unknown.saturating_add(1),
                };
            }
        }
        // The reply has no tail.
        let count = gone.rkeys.len() as u8;
        let reply = DeleteRkey {
            count,
            unknown,
            ..gone
        };
        self.reply_to_rkey_request(via, Body::DeleteRkey(reply), driver);
    }

    /// Sends a reply, unless the request was a notice.
    fn reply_to_rkey_request(&self, link: LinkId, body: Body, driver: &mut impl Driver) {
        if !self.config.key_notices && self.phase == Phase::Up {
            self.reply(link, body, driver);
        }
    }

    /// Returns the slot of the link that `key` names by its number, and the rtoken.
    fn resolve_link_key(&self, key: &LinkRtoken) -> Option<(LinkId, Rtoken)> {
        let (rkey, address) = (key.rkey, key.address);
        Some((self.links.by_number(key.link)?, Rtoken { rkey, address }))
    }
}
