// SPDX-License-Identifier: GPL-2.0

//! Drops a value in a work item, for values whose drop may take long.
//!
//! `Queue::try_spawn` can't do this. It allocates and queues in one call, but our workqueue is
//! valid only under RCU, where an allocation must not sleep. Unloading doesn't drain the system's
//! queues.

use crate::sys::{might_sleep, new_bh_lock, BhLock, Work, WorkItem};
use kernel::{prelude::*, sync::Arc};

#[pin_data]
struct DeferredDrop<T: Send + Unpin + 'static> {
    #[pin]
    value: BhLock<Option<T>>,
    #[pin]
    work: Work<Self>,
}

impl<T: Send + Unpin + 'static> WorkItem for DeferredDrop<T> {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(this: &Arc<Self>) {
        let value = this.value.lock().take();
        drop(value);
    }
}

/// Drops `value` in a work item, or here if there is no memory for one. It sleeps.
pub fn drop_later<T: Send + Unpin + 'static>(value: T) {
    might_sleep();
    let item = pin_init!(DeferredDrop { value <- new_bh_lock!(Some(value)), work <- Work::new() });
    if let Ok(item) = Arc::pin_init(item, GFP_KERNEL) {
        item.queue();
    }
}
