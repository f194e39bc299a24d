// SPDX-License-Identifier: GPL-2.0

//! A namespace's table of the PNET IDs that its administrator has assigned.

use super::PnetId;
use crate::sys::{
    net::{Interface, InterfaceName},
    Atomic, DeviceName, RcuVec,
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};

/// The interface or device that an entry is for. It need not exist.
#[derive(Clone, Copy)]
pub enum EntryName {
    Interface(InterfaceName),
    /// An RDMA or DIBS device, and a port number that counts from 1.
    Device(DeviceName, u8),
}

/// One assignment of an ID.
pub struct Entry {
    pub id: PnetId,
    pub name: EntryName,
    /// The index of the interface that has or had the name, or 0. An interface keeps its ID when it
    /// is renamed.
    ifindex: Atomic<u32>,
}

/// The entries of one namespace. Reading them takes no lock.
#[pin_data]
pub struct Table {
    #[pin]
    entries: RcuVec<Arc<Entry>>,
}

impl Table {
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self { entries <- RcuVec::new() })
    }

    /// Iterates over the entries, in the order in which they were added.
    pub fn entries(&self) -> impl Iterator<Item = Arc<Entry>> {
        self.entries.iter()
    }

    /// Adds an entry. Returns false if the name has one already.
    pub(super) fn add(&self, id: PnetId, name: EntryName, ifindex: u32) -> Result<bool> {
        let is_duplicate = |entry: Arc<Entry>| match (&entry.name, &name) {
            (EntryName::Interface(one), EntryName::Interface(other)) => one == other,
            (EntryName::Device(one, _), EntryName::Device(other, _)) => one == other,
            _ => false,
        };
        if self.entries().any(is_duplicate) {
            return Ok(false);
        }
        let ifindex = Atomic::new(ifindex);
        let entry = Arc::new(Entry { id, name, ifindex }, GFP_KERNEL)?;
        self.entries
            .edit(|entries| Ok(entries.push(entry, GFP_KERNEL)?))
            .map(|()| true)
    }

    /// Removes the entries whose IDs `should_remove` selects, and returns whether there were any.
    pub(super) fn remove(&self, should_remove: impl Fn(PnetId) -> bool) -> Result<bool> {
        let found = self.entries().any(|entry| should_remove(entry.id));
        if found {
            self.entries.edit(|entries| {
                entries.retain(|entry| !should_remove(entry.id));
                Ok(())
            })?;
        }
        Ok(found)
    }

    fn entries_of(&self, interface: &Interface) -> impl Iterator<Item = Arc<Entry>> {
        let index = interface.index();
        self.entries()
            .filter(move |entry| entry.ifindex.load(Relaxed) == index)
    }

    pub(super) fn id_of(&self, interface: &Interface) -> Option<PnetId> {
        Some(self.entries_of(interface).next()?.id)
    }

    /// Gives an interface the entry with its name, unless another interface has that entry.
    pub(super) fn bind(&self, interface: &Interface) {
        let interface_name = interface.name();
        for entry in self.entries() {
            if matches!(entry.name, EntryName::Interface(wanted) if wanted == interface_name) {
                let _ = entry.ifindex.cmpxchg(0, interface.index(), Relaxed);
            }
        }
    }

    /// Frees the entries of an interface that is going away.
    pub(super) fn unbind(&self, interface: &Interface) {
        self.entries_of(interface)
            .for_each(|entry| entry.ifindex.store(0, Relaxed));
    }
}
