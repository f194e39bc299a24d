// SPDX-License-Identifier: GPL-2.0

//! A directory of a network namespace's sysctls, each of which is an atomic in some owner.

use super::{blank, net::Net, raw};
use core::ops::RangeInclusive;
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

const SIZE_LEN: c_int = size_of::<usize>() as c_int;

pub enum Sysctl<'a> {
    Flag(&'a Atomic<bool>),
    Any(&'a Atomic<u32>),
    Within(&'a Atomic<u32>, RangeInclusive<i32>),
    Size(&'a Atomic<usize>),
    /// Read only.
    Gauge(fn() -> usize),
}

/// Dropping it sleeps.
///
/// # Invariants
///
/// `header` is registered, and points only into the other fields' allocations.
pub struct Sysctls<T> {
    header: *mut raw::ctl_table_header,
    _table: KVec<raw::ctl_table>,
    _ranges: KVec<[i32; 2]>,
    _owner: Arc<T>,
}

// SAFETY: Only the sysctl core reads the table, and the owner is shared as an `Arc` may be.
unsafe impl<T: Send + Sync> Send for Sysctls<T> {}
// SAFETY: As above.
unsafe impl<T: Send + Sync> Sync for Sysctls<T> {}

impl<T> Sysctls<T> {
    /// Anyone may read them, and the namespace's administrator may write.
    pub fn new<const N: usize>(
        net: &Net,
        path: &CStr,
        owner: Arc<T>,
        list: fn(&T) -> [(&'static CStr, Sysctl<'_>); N],
    ) -> Result<Self> {
        let mut table = KVec::with_capacity(N, GFP_KERNEL)?;
        let mut ranges = KVec::from_elem([0; 2], N, GFP_KERNEL)?;
        for ((name, sysctl), range) in list(&owner).into_iter().zip(&mut ranges) {
            // SAFETY: The structure is integers, pointers and an optional function.
            let mut entry: raw::ctl_table = unsafe { blank() };
            (entry.procname, entry.mode, entry.maxlen) = (name.as_char_ptr(), 0o644, 4);
            match sysctl {
                Sysctl::Flag(value) => {
                    (entry.data, entry.maxlen) = (value.as_ptr().cast(), 1);
                    entry.proc_handler = Some(raw::proc_dobool);
                }
                Sysctl::Any(value) => {
                    entry.data = value.as_ptr().cast();
                    entry.proc_handler = Some(raw::proc_douintvec);
                }
                Sysctl::Within(value, limits) => {
                    *range = limits.into_inner().into();
                    let [least, most] = range;
                    entry.data = value.as_ptr().cast();
                    (entry.extra1, entry.extra2) =
                        ((&raw mut *least).cast(), (&raw mut *most).cast());
                    entry.proc_handler = Some(raw::proc_dointvec_minmax);
                }
                Sysctl::Size(value) => {
                    (entry.data, entry.maxlen) = (value.as_ptr().cast(), SIZE_LEN);
                    entry.proc_handler = Some(raw::proc_doulongvec_minmax);
                }
                Sysctl::Gauge(read) => {
                    (entry.data, entry.maxlen) = (read as *mut c_void, SIZE_LEN);
                    entry.mode = 0o444;
                    entry.proc_handler = Some(show_gauge);
                }
            }
            table.push(entry, GFP_KERNEL)?;
        }
        // SAFETY: The table has `N` entries, and all that they point to is kept until `drop`. The
        // handlers read and write each value whole.
        let header = unsafe {
            raw::register_net_sysctl_sz(net.as_raw(), path.as_char_ptr(), table.as_mut_ptr(), N)
        };
        if header.is_null() {
            return Err(ENOMEM);
        }
        Ok(Self {
            header,
            _table: table,
            _ranges: ranges,
            _owner: owner,
        })
    }
}

/// # Safety
///
/// The arguments are a handler's, and `entry` was made from a `Sysctl::Gauge`.
unsafe extern "C" fn show_gauge(
    entry: *const raw::ctl_table,
    writes: c_int,
    text: *mut c_void,
    len: *mut usize,
    position: *mut raw::loff_t,
) -> c_int {
    // SAFETY: The caller's promise, and the copy of the entry points to a value that outlives it.
    unsafe {
        let mut value = core::mem::transmute::<*mut c_void, fn() -> usize>((*entry).data)();
        let entry = raw::ctl_table {
            data: (&raw mut value).cast(),
            ..*entry
        };
        raw::proc_doulongvec_minmax(&entry, writes, text, len, position)
    }
}

impl<T> Drop for Sysctls<T> {
    fn drop(&mut self) {
        // SAFETY: The invariant. This waits for readers and writers.
        unsafe { raw::unregister_net_sysctl_table(self.header) };
    }
}
