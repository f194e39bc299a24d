// SPDX-License-Identifier: GPL-2.0

//! The state that each network namespace has.

use super::{
    exclusions::Exclusions, failed_peers::FailedPeers, pnet::Table, settings::Tunables,
    stats::Stats,
};
use crate::sys::net::{Key, KeyStorage, Net, PerNet};
use kernel::{prelude::*, sync::Arc};

/// One network namespace's settings, statistics and tables.
#[pin_data]
pub struct Namespace {
    /// The values of the sysctls in `net.smc`.
    pub tunables: Tunables,
    pub stats: Stats,
    pub exclusions: Exclusions,
    /// The peers that are offered no SMC for a while.
    pub failed_peers: FailedPeers,
    /// The PNET table.
    #[pin]
    pub pnet: Table,
}

impl PerNet for Namespace {
    const KEY: Key<Self> = {
        static STORAGE: KeyStorage<Namespace> = KeyStorage::new();
        Key::new(&STORAGE)
    };

    fn new(_: &Net) -> Result<Arc<Self>> {
        let stats = Stats::new()?;
        let namespace = pin_init!(Self {
            tunables: Tunables::new(),
            stats,
            exclusions: Exclusions::new(),
            failed_peers: FailedPeers::new(),
            pnet <- Table::new(),
        });
        Arc::pin_init(namespace, GFP_KERNEL_ACCOUNT)
    }
}
