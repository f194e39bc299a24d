// SPDX-License-Identifier: GPL-2.0

//! Shares out the second half of the cap: a tenant may take no more of it than it leaves free.
//!
//! Nothing is counted here while less than half of the cap is in use.

use super::{is_tight, LIMIT};
use crate::sys::{memory, net::Sock, Atomic};
use kernel::sync::atomic::Relaxed;

/// The number of tenants that are counted separately. Any further ones share a ledger.
const LEDGERS: usize = 64;

/// The sockets of one user, memory cgroup and network namespace.
#[derive(Clone, Copy)]
pub struct Tenant(u64);

/// The bytes that one tenant has reserved.
struct Ledger {
    /// Another tenant may take the ledger over once `bytes` is zero. A race only makes two share
    /// it.
    tenant: Atomic<u64>,
    bytes: Atomic<usize>,
}

impl Ledger {
    const fn new() -> Self {
        Self {
            tenant: Atomic::new(0),
            bytes: Atomic::new(0),
        }
    }
}

static TENANTS: [Ledger; LEDGERS] = [const { Ledger::new() }; LEDGERS];
/// Counts the pages that keep refused streams moving. They take nothing from other tenants' shares.
static GUARANTEED: Ledger = Ledger::new();

impl Tenant {
    /// Returns the tenant of `sock`.
    ///
    /// Streams that are backed up `both_ways` have a share of their own, since neither of their
    /// programs may read before it has finished writing.
    pub fn of(sock: &Sock, both_ways: bool) -> Self {
        let parts = [
            sock.namespace(),
            sock.cgroup().id(),
            sock.owner().into(),
            both_ways.into(),
        ];
        let mix = |hash: u64, part: u64| (hash ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(parts.into_iter().fold(0, mix))
    }

    fn ledger(self) -> &'static Ledger {
        if let Some(ledger) = TENANTS.iter().find(|it| it.tenant.load(Relaxed) == self.0) {
            return ledger;
        }
        if let Some(ledger) = TENANTS.iter().find(|it| it.bytes.load(Relaxed) == 0) {
            ledger.tenant.store(self.0, Relaxed);
            return ledger;
        }
        let [first, ..] = &TENANTS;
        let index = (self.0 >> 32) as usize % LEDGERS;
        TENANTS.get(index).unwrap_or(first)
    }
}

/// The ledger, if any, that a queue's new pages are counted in.
#[derive(Clone, Copy)]
pub struct Account(Option<&'static Ledger>);

impl Account {
    /// The account for memory that is taken while the cap is far off.
    pub const NONE: Self = Self(None);

    /// Returns the tenant's account, or `None` if the tenant may not take `bytes` more.
    #[inline]
    pub fn admit(bytes: u32, tenant: impl FnOnce() -> Tenant) -> Option<Self> {
        if !is_tight() {
            return Some(Self::NONE);
        }
        let ledger = tenant().ledger();
        let taken = ledger.bytes.load(Relaxed).saturating_add(bytes as usize);
        let limit = LIMIT.load(Relaxed);
        let mark = limit.checked_sub(taken)?;
        let mark = mark.saturating_add(GUARANTEED.bytes.load(Relaxed));
        (!memory::exceeds(mark)).then_some(Self(Some(ledger)))
    }

    /// Returns the account for the one page that a short queue gets in any case.
    pub fn guaranteed() -> Self {
        Self(Some(&GUARANTEED))
    }

    /// Counts `bytes` against the account.
    #[inline]
    pub fn reserve(self, bytes: u32) -> Reservation {
        if let Some(ledger) = self.0 {
            ledger.bytes.fetch_add(bytes as usize, Relaxed);
        }
        Reservation {
            account: self,
            bytes,
        }
    }
}

/// Bytes that count against an account for as long as this exists.
pub struct Reservation {
    account: Account,
    bytes: u32,
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        if let Some(ledger) = self.account.0 {
            ledger.bytes.fetch_sub(self.bytes as usize, Relaxed);
        }
    }
}
