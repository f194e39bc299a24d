// SPDX-License-Identifier: GPL-2.0

//! Gives input to a group's control flows, and does at once what they ask.

use super::{Assets, Control, Group, State};
use crate::{
    core::Waiter,
    llc::{self, Driver, Event, LinkId, Loss, PerLink, Receipt},
    sys::Worker,
};
use kernel::{prelude::*, sync::Arc};

pub struct Hands<'a> {
    group: &'a Group,
    assets: &'a mut Assets,
    failed: PerLink<bool>,
}

impl Driver for Hands<'_> {
    fn send(&mut self, link: LinkId, message: &[u8], receipt: Receipt) {
        let (spare, tag) = (&mut self.assets.spare, receipt.0.into());
        let posted =
            self.group.link(link).send_control(|queue| {
                match <&[u8; llc::SIZE]>::try_from(message) {
                    Ok(short) => queue.message(short, tag),
                    Err(_) => queue.long_message(spare.take().ok_or(ENOMEM)?, message, tag),
                }
            });
        self.failed[link] |= posted.is_err();
    }

    fn register(&mut self, link: LinkId, rmb: usize, receipt: Receipt) {
        let slot = self.assets.pool.at(rmb);
        let region = slot.and_then(|slot| slot.rmb.regions[link].as_ref());
        let link_itself = self.group.link(link);
        let posted = link_itself
            .send_control(|queue| queue.register(region.ok_or(EINVAL)?, receipt.0.into()));
        self.failed[link] |= posted.is_err();
    }

    fn tell(&mut self, event: Event) {
        match event {
            Event::Up => self.assets.waiters.drain_all().for_each(Waiter::wake),
            Event::Announced { rmb } => {
                let waiter = self.assets.pool.at(rmb).and_then(|slot| slot.waiter.take());
                waiter.into_iter().for_each(Waiter::wake);
            }
            Event::Down(reason) => _ = self.assets.down.get_or_insert(reason),
        }
    }
}

impl Group {
    /// `input` also gets a buffer that takes the longest message.
    pub(in crate::core) fn steer(
        self: &Arc<Self>,
        state: &mut State,
        input: impl FnOnce(&mut Control, &mut Hands<'_>, &mut [u8]),
    ) {
        let State {
            control: Some(control),
            assets,
            scratch,
            ..
        } = state
        else {
            return;
        };
        let was_down = assets.down.is_some();
        let mut hands = Hands {
            group: self,
            assets,
            failed: PerLink::default(),
        };
        input(control, &mut hands, scratch);
        // Each turn loses a link that was live, and nothing is posted on the others.
        while let Some(link) = LinkId::ALL.into_iter().find(|&link| hands.failed[link]) {
            control.lose_link(link, Loss::Request, &mut hands);
            hands.failed[link] = false;
        }
        if !was_down && (assets.down.is_some() || control.chore().is_some()) {
            self.run_soon();
        }
    }

    /// The link's queue pair has failed, or its port has gone. Any context.
    pub fn lose_link(self: &Arc<Self>, link: LinkId, loss: Loss) {
        self.steer(&mut self.state.lock(), |control, hands, _| {
            control.lose_link(link, loss, hands)
        });
    }
}
