// SPDX-License-Identifier: GPL-2.0

//! A short list that is read without a lock, and copied to be changed.

use crate::sys::{might_sleep, ArcCell};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// A vector that is protected by RCU.
#[pin_data]
pub struct RcuVec<T> {
    items: ArcCell<KVec<T>>,
    #[pin]
    editing: Mutex<()>,
}

impl<T: Clone> RcuVec<T> {
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self { items: ArcCell::empty(), editing <- new_mutex!(()) })
    }

    /// Iterates over the items as they are at the time of the call.
    pub fn iter(&self) -> impl Iterator<Item = T> + Clone {
        let items = self.items.get();
        (0..usize::MAX).map_while(move |index| items.as_ref()?.get(index).cloned())
    }

    /// Publishes the list as `change` leaves it, unless that fails. It sleeps.
    pub fn edit(&self, change: impl FnOnce(&mut KVec<T>) -> Result) -> Result {
        might_sleep();
        let _editing = self.editing.lock();
        let mut items = KVec::new();
        self.iter()
            .try_for_each(|item| items.push(item, GFP_KERNEL))?;
        change(&mut items)?;
        self.items.replace(Some(Arc::new(items, GFP_KERNEL)?));
        Ok(())
    }
}
