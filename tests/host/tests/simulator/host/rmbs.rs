// SPDX-License-Identifier: GPL-2.0

//! The RMBs' memory: it is made, used, cached, used again and retired.

use super::rings::SIZES;
use super::Host;
use crate::clock::{trace, Micros};
use crate::fabric::{QpId, Write};
use crate::world::Env;
use smc_protocol::llc::rkey::RMB_ADDRESS;
use smc_protocol::llc::{LinkId, PerLink, RkeyState, Rtoken};

/// The ring is far smaller than CLC can express, so that short streams wrap and block.
pub const RING: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Use {
    Connection(usize),
    /// The ring has been replaced, but is still being read.
    Old,
    CachedUntil(Micros),
    Retiring,
}

pub struct Rmb {
    pub keys: PerLink<Option<u32>>,
    pub ring: [u8; SIZES.most as usize],
    usage: Use,
}

impl Host {
    /// Reuses or creates an RMB. Returns `None` if the table is full.
    pub(super) fn take_rmb(&mut self, connection: usize, env: &mut Env) -> Option<usize> {
        let usage = Use::Connection(connection);
        let is_cached = |rmb: &Rmb| matches!(rmb.usage, Use::CachedUntil(_));
        if let Some(index) = self
            .rmbs
            .iter()
            .position(|it| it.as_ref().is_some_and(is_cached))
        {
            env.seen.note("a reused RMB");
            self.rmb(index).usage = usage;
            return Some(index);
        }
        if self.rmbs.len() < env.plan.rows() && self.rmbs.iter().all(Option::is_some) {
            self.rmbs.push(None);
        }
        let index = self.rmbs.iter().position(Option::is_none)?;
        let keys = PerLink(
            self.links
                .0
                .map(|id| Some(env.fabric.queue_pairs[id?].new_key())),
        );
        self.rmbs[index] = Some(Rmb {
            keys,
            ring: [0; SIZES.most as usize],
            usage,
        });
        self.drive(env, |control, driver| control.add_rmb(index, keys, driver));
        Some(index)
    }

    pub(super) fn rmb(&mut self, index: usize) -> &mut Rmb {
        self.rmbs[index].as_mut().unwrap()
    }

    /// Marks an RMB that the peer has promised not to write to any more.
    pub(super) fn close_rmb(&mut self, index: usize) {
        self.rmb(index).usage = Use::Old;
    }

    /// Releases an RMB. It is cached only if the peer is known not to write to it any more.
    pub(super) fn release_rmb(&mut self, index: usize, is_quiet: bool, env: &Env) {
        let is_reusable = is_quiet && self.control().rkey_state(index) == RkeyState::Usable;
        let cached = Use::CachedUntil(env.clock.now + env.plan.cache_time);
        let rmb = self.rmb(index);
        rmb.ring.fill(0);
        rmb.usage = if is_reusable { cached } else { Use::Retiring };
    }

    pub(super) fn retire_rmbs(&mut self, env: &mut Env) {
        for index in 0..self.rmbs.len() {
            match self.rmbs[index].as_ref().map(|rmb| rmb.usage) {
                Some(Use::CachedUntil(time)) if time <= env.clock.now => {}
                Some(Use::Retiring) => {}
                _ => continue,
            }
            self.rmb(index).usage = Use::Retiring;
            let is_early = self.control().rkey_state(index) == RkeyState::Pending;
            env.seen
                .note_if(is_early, "an RMB retired before it was announced");
            self.drive(env, |control, driver| control.retire_rmb(index, driver));
            if self.control().rkey_state(index) == RkeyState::Gone {
                trace!(env.clock, "{} frees RMB {index}", self.side);
                self.rmbs[index] = None;
                for id in self.links.0.into_iter().flatten() {
                    env.fabric.queue_pairs[id]
                        .keys
                        .retain(|_, rmb| *rmb != index);
                }
            }
        }
    }

    pub fn land(&mut self, queue_pair: QpId, write: &Write, env: &mut Env) {
        let Write {
            key: Rtoken { rkey, address },
            bytes,
            connection,
        } = write;
        let pair = &env.fabric.queue_pairs[queue_pair];
        let Some(&index) = pair.keys.get(rkey) else {
            panic!("connection {connection} writes with the unregistered key {rkey}");
        };
        let is_late = !env.fabric.queue_pairs[pair.peer.unwrap()].running;
        env.seen
            .note_if(is_late, "a write that landed after its sender had stopped");
        let rmb = self.rmb(index);
        assert_eq!(
            rmb.usage,
            Use::Connection(*connection),
            "a write to the wrong RMB"
        );
        rmb.ring[(address - RMB_ADDRESS) as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Asserts that both tables of RMBs are empty. It fills the rtoken table to find out.
    pub fn assert_no_leak(&mut self, rows: usize) {
        let (side, control) = (self.side, self.control.as_mut().unwrap());
        assert!(
            self.rmbs.iter().all(Option::is_none),
            "{side} has an RMB that never goes"
        );
        for (index, rkey) in (0..rows).zip(1 << 31..) {
            assert_eq!(control.rkey_state(index), RkeyState::Gone);
            let learnt = control.add_rtoken(LinkId::A, Rtoken { rkey, address: 0 });
            assert!(
                learnt.is_some(),
                "{side} still knows of {} RMBs",
                rows - index
            );
        }
        for link in LinkId::ALL {
            let has_queue_pair = self.links[link].is_some();
            assert_eq!(
                has_queue_pair,
                control.is_up(link),
                "{side} has left {link:?} half done"
            );
        }
    }
}
