// SPDX-License-Identifier: GPL-2.0

//! Stands in for `budget`, with one account for each thread, and so for each test.

extern crate std;

use core::cell::Cell;

std::thread_local! {
    static RESERVED: Cell<u32> = const { Cell::new(0) };
}

/// The bytes in this thread's live reservations.
pub fn reserved() -> u32 {
    RESERVED.get()
}

#[derive(Clone, Copy)]
pub struct Account;

impl Account {
    pub fn reserve(self, bytes: u32) -> Reservation {
        RESERVED.set(RESERVED.get() + bytes);
        Reservation(bytes)
    }
}

pub struct Reservation(u32);

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.set(RESERVED.get() - self.0);
    }
}
