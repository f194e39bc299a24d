// SPDX-License-Identifier: GPL-2.0

//! How long a new link or RMB waits for a DMA mapping. Bounce buffers and DMA windows run out for a
//! moment when other devices are busy.

use crate::{sys, wire::Instant};
use kernel::{
    sync::atomic::{Atomic, Relaxed},
    time::{delay::fsleep, Delta},
};

/// The pauses double from 1 ms, so this many take about half a second.
const RETRIES: u32 = 9;
/// This many retries are left while the shortage seems to last.
const SHORT_RETRIES: u32 = 2;
/// How long a wait that was in vain shortens the others.
const SHORTAGE_MS: u32 = 5000;

/// The pool of bounce buffers belongs to the host, so this is shared by all devices.
static SHORTAGE_ENDS: Atomic<u64> = Atomic::new(0);

/// Pauses after a mapping that has had so many earlier `failures`, and returns whether to try again.
pub(super) fn wait_for_mapping(failures: u32) -> bool {
    let now = sys::now();
    if failures >= RETRIES {
        SHORTAGE_ENDS.store(now.after(SHORTAGE_MS).0, Relaxed);
        return false;
    }
    if failures >= SHORT_RETRIES && now < Instant(SHORTAGE_ENDS.load(Relaxed)) {
        return false;
    }
    fsleep(Delta::from_millis(1 << failures));
    true
}
