// SPDX-License-Identifier: GPL-2.0

//! The list of every SMC socket that a program has or can accept, for the administrator's listings.
//!
//! The list is split into shards, which are chosen by CPU, so that creating a socket takes no
//! global lock.

use crate::{
    clc::Reason,
    core::{Connection, Obstacle},
    sys::{
        self, invariant,
        net::{GivenBack, Sock, Traffic},
    },
    wire::Role,
};
use core::mem;
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

const SHARDS: usize = 16;
/// A shard with more slots than this frees them once all are unused.
const KEPT_SLOTS: usize = 256;

/// The state of a socket, as a listing shows it.
pub enum Stage {
    /// The socket has not connected, or its handshake is pending.
    Unconnected,
    Listening,
    /// The socket uses SMC.
    Stream(Arc<Connection>),
    /// The socket has fallen back, or its handshake has failed.
    Tcp,
}

/// What a listing can ask of a socket.
pub trait Listed: Send + Sync {
    fn sock(&self) -> &Sock;
    fn role(&self) -> Role;
    fn stage(&self) -> Stage;
    /// Returns why the socket doesn't use SMC, and the code in the peer's Decline.
    fn reasons(&self) -> (Reason, Reason);
    /// Returns false for a listener's child that the program has not accepted yet.
    fn is_accepted(&self) -> bool;
    /// Returns the counts of the program's bytes. Sleeps.
    fn traffic(&self) -> Traffic;
    /// Returns what keeps the socket from being given back to TCP now.
    fn obstacle(&self) -> Option<Obstacle>;
    /// Gives the socket back to TCP, and takes it off the list. Sleeps.
    fn give_back(self: Arc<Self>, given_back: &mut GivenBack) -> Result<(), Obstacle>;
}

enum Slot<T: ?Sized> {
    Taken(Arc<T>),
    /// A free slot has the index of the next free one.
    Free(Option<usize>),
}

struct Shard<T: ?Sized> {
    slots: KVVec<Slot<T>>,
    first_free: Option<usize>,
    /// The number of slots in use.
    taken: usize,
}

impl<T: ?Sized> Shard<T> {
    fn empty() -> Self {
        Self {
            slots: KVVec::new(),
            first_free: None,
            taken: 0,
        }
    }
}

/// A socket's position in the list. It never changes, so a walk that is resumed neither repeats nor
/// misses a socket.
pub struct ListEntry {
    shard: u8,
    index: u32,
}

/// The sockets, or the orphans, of all namespaces.
#[pin_data]
pub struct SocketList<T: ?Sized> {
    #[pin]
    shards: [Mutex<Shard<T>>; SHARDS],
}

impl<T: ?Sized> SocketList<T> {
    pub(in crate::core) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            shards <- pin_init::pin_init_array_from_fn(|_| new_mutex!(Shard::empty())),
        })
    }

    /// Adds a socket, which the list keeps alive until it is removed. Sleeps.
    pub fn insert(&self, socket: Arc<T>) -> Result<ListEntry> {
        sys::might_sleep();
        let number = CpuId::current().as_u32() as usize % SHARDS;
        let shard = &mut *self.shards.get(number).ok_or(EINVAL)?.lock();
        let index = shard.first_free.unwrap_or(shard.slots.len());
        let entry = ListEntry {
            shard: number as u8,
            index: index.try_into()?,
        };
        match shard.slots.get_mut(index) {
            Some(slot) => {
                if let Slot::Free(next) = mem::replace(slot, Slot::Taken(socket)) {
                    shard.first_free = next;
                }
            }
            None => shard.slots.push(Slot::Taken(socket), GFP_KERNEL)?,
        }
        shard.taken = invariant::add(shard.taken, 1);
        Ok(entry)
    }

    /// Removes a socket. Sleeps.
    pub fn remove(&self, ListEntry { shard, index }: ListEntry) {
        sys::might_sleep();
        let index = index as usize;
        let Some(mut shard) = self.shards.get(usize::from(shard)).map(Mutex::lock) else {
            return;
        };
        let next = shard.first_free.replace(index);
        if let Some(slot) = shard.slots.get_mut(index) {
            *slot = Slot::Free(next);
        }
        shard.taken = invariant::sub(shard.taken, 1);
        if shard.taken == 0 && shard.slots.len() > KEPT_SLOTS {
            *shard = Shard::empty();
        }
    }

    /// Iterates over the sockets from the position `start` on, where 0 is the beginning. Each comes
    /// with the position at which to resume after it. The iterator sleeps.
    pub fn walk(&self, start: usize) -> impl Iterator<Item = (Arc<T>, usize)> + '_ {
        let mut shard = start % SHARDS;
        let mut index = start / SHARDS;
        core::iter::from_fn(move || loop {
            let slots = &self.shards.get(shard)?.lock().slots;
            while let Some(slot) = slots.get(index) {
                index = index.checked_add(1)?;
                if let Slot::Taken(socket) = slot {
                    let next = index.checked_mul(SHARDS)?.checked_add(shard)?;
                    return Some((socket.clone(), next));
                }
            }
            shard = shard.checked_add(1)?;
            index = 0;
        })
    }
}
