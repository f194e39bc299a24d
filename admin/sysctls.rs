// SPDX-License-Identifier: GPL-2.0

//! The files in `/proc/sys/net/smc`, and the values that each takes.

use crate::{
    budget,
    core::Namespace,
    sys::{
        memory,
        net::{Key, KeyStorage, Net, PerNet},
        Sysctl::{self, Any, Flag, Gauge, Optional, Size, Within},
        Sysctls,
    },
};
use core::ops::RangeInclusive;
use kernel::{prelude::*, sync::Arc};

/// The values of `rmem` and `wmem`.
const BUFFER: RangeInclusive<i32> = 16 << 10..=i32::MAX / 2;
/// What `rmem` and `wmem` show while they are unset. It is the C module's default.
const UNSET_BUFFER: i32 = 64 << 10;
/// The values of the limits on work requests.
const REQUESTS: RangeInclusive<i32> = 2..=2048;
/// The values of a time in seconds, whose milliseconds must fit an `i32`.
const SECONDS: RangeInclusive<i32> = 0..=i32::MAX / 1000;

/// Returns the files that every namespace has.
#[rustfmt::skip]
fn files(namespace: &Namespace) -> [(&'static CStr, Sysctl<'_>); 13] {
    let values = &namespace.tunables;
    [
        (c"autocorking_size", Any(&values.autocorking_size)),
        (c"ece_mask", Any(&values.ece_mask)),
        (c"limit_smc_hs", Flag(&values.limit_smc_hs)),
        (c"rmem", Optional(&values.rmem, BUFFER, UNSET_BUFFER)),
        (c"wmem", Optional(&values.wmem, BUFFER, UNSET_BUFFER)),
        (c"smcr_buf_type", Within(&values.smcr_buf_type, 0..=2)),
        (c"smcr_max_conns_per_lgr", Within(&values.smcr_max_conns_per_lgr, 16..=255)),
        (c"smcr_max_links_per_lgr", Within(&values.smcr_max_links_per_lgr, 1..=2)),
        (c"smcr_max_recv_wr", Within(&values.smcr_max_recv_wr, REQUESTS)),
        (c"smcr_max_send_wr", Within(&values.smcr_max_send_wr, REQUESTS)),
        (c"smcr_queue_pairs", Within(&values.smcr_queue_pairs, 0..=64)),
        (c"smcr_testlink_time", Within(&values.smcr_testlink_time, SECONDS)),
        (c"smcr_traffic_class", Within(&values.smcr_traffic_class, 0..=255)),
    ]
}

/// Returns the files that only the initial namespace has.
fn host_files(_: &Namespace) -> [(&'static CStr, Sysctl<'_>); 2] {
    [
        (c"max_memory", Size(&budget::LIMIT)),
        (c"used_memory", Gauge(memory::used)),
    ]
}

/// A namespace's registration of `/proc/sys/net/smc`.
pub struct Directory {
    /// A namespace that was being destroyed when the module was loaded has no files.
    _files: Option<Sysctls<Namespace>>,
    _host_files: Option<Sysctls<Namespace>>,
}

impl PerNet for Directory {
    const KEY: Key<Self> = {
        static STORAGE: KeyStorage<Directory> = KeyStorage::new();
        Key::new(&STORAGE)
    };

    fn new(net: &Net) -> Result<Arc<Self>> {
        let register = |namespace| Sysctls::new(net, c"net/smc", namespace, files);
        let files = net.get().map(register).transpose()?;
        let register = |namespace| Sysctls::new(net, c"net/smc", namespace, host_files);
        let host = net.get().filter(|_| net.is_initial());
        let directory = Self {
            _files: files,
            _host_files: host.map(register).transpose()?,
        };
        Ok(Arc::new(directory, GFP_KERNEL_ACCOUNT)?)
    }
}
