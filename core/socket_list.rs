// SPDX-License-Identifier: GPL-2.0

//! Every SMC socket that a program has, or can accept, for an administrator to look at.
//!
//! The list is in shards, chosen by CPU, so that making a socket takes no lock of the whole host.

use super::Connection;
use crate::{
    clc::Reason,
    sys::net::{Sock, Traffic},
    wire::Role,
};
use core::mem;
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

const SHARDS: usize = 16;
/// A shard with more places gives them back once all are free.
const KEPT_PLACES: usize = 256;

pub enum Stage {
    /// It has not connected, or is still negotiating.
    Unconnected,
    Listening,
    Stream(Arc<Connection>),
    /// It has fallen back, or its handshake has failed.
    Tcp,
}

pub trait Listed: Send + Sync {
    fn sock(&self) -> &Sock;
    fn role(&self) -> Role;
    fn stage(&self) -> Stage;
    /// Why it isn't a stream, and the code in the peer's Decline.
    fn reasons(&self) -> (Reason, Reason);
    fn is_accepted(&self) -> bool;
    /// The program's bytes. Sleeps.
    fn traffic(&self) -> Traffic;
}

enum Place {
    Taken(Arc<dyn Listed>),
    /// With the index of the next free one.
    Free(Option<usize>),
}

#[derive(Default)]
struct Shard {
    places: KVVec<Place>,
    first_free: Option<usize>,
    taken: usize,
}

/// Where a socket is. It never moves, so a walk that is resumed neither repeats nor misses one.
pub struct Ticket {
    shard: usize,
    index: usize,
}

#[pin_data]
pub struct SocketList {
    #[pin]
    shards: [Mutex<Shard>; SHARDS],
}

impl SocketList {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            shards <- pin_init::pin_init_array_from_fn(|_| new_mutex!(Shard::default())),
        })
    }

    pub fn insert(&self, socket: Arc<dyn Listed>) -> Result<Ticket> {
        let number = CpuId::current().as_u32() as usize % SHARDS;
        let shard = &mut *self.shards.get(number).ok_or(EINVAL)?.lock();
        let index = shard.first_free.unwrap_or(shard.places.len());
        match shard.places.get_mut(index) {
            Some(place) => {
                if let Place::Free(next) = mem::replace(place, Place::Taken(socket)) {
                    shard.first_free = next;
                }
            }
            None => shard.places.push(Place::Taken(socket), GFP_KERNEL)?,
        }
        shard.taken = shard.taken.saturating_add(1);
        Ok(Ticket {
            shard: number,
            index,
        })
    }

    pub fn remove(&self, Ticket { shard, index }: Ticket) {
        let Some(mut shard) = self.shards.get(shard).map(Mutex::lock) else {
            return;
        };
        let next = shard.first_free.replace(index);
        if let Some(place) = shard.places.get_mut(index) {
            *place = Place::Free(next);
        }
        shard.taken = shard.taken.saturating_sub(1);
        if shard.taken == 0 && shard.places.len() > KEPT_PLACES {
            *shard = Shard::default();
        }
    }

    /// The sockets from `start` on, each with the start of those behind it. The first start is 0.
    pub fn walk(&self, start: usize) -> impl Iterator<Item = (Arc<dyn Listed>, usize)> + '_ {
        let (mut shard, mut index) = (start % SHARDS, start / SHARDS);
        core::iter::from_fn(move || loop {
            let places = &self.shards.get(shard)?.lock().places;
            while let Some(place) = places.get(index) {
                index = index.checked_add(1)?;
                if let Place::Taken(socket) = place {
                    let next = index.checked_mul(SHARDS)?.checked_add(shard)?;
                    return Some((socket.clone(), next));
                }
            }
            (shard, index) = (shard.checked_add(1)?, 0);
        })
    }
}
