// SPDX-License-Identifier: GPL-2.0

//! A directory of a network namespace's sysctls, whose values are atomics in one owner.

mod text;

pub use text::{TextSetting, TextSysctl};

use super::{might_sleep, net::Net, raw};
use crate::sys::Atomic;
use core::ops::RangeInclusive;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use pin_init::zeroed;

const SIZE_LEN: c_int = size_of::<usize>() as c_int;

/// A sysctl's value, and how it is checked.
pub enum Sysctl<'a> {
    /// 0 or 1.
    Flag(&'a Atomic<bool>),
    /// Any unsigned number.
    Any(&'a Atomic<u32>),
    /// A number in the range.
    Within(&'a Atomic<u32>, RangeInclusive<i32>),
    /// A number in the range, or zero for "not set". It then reads as the third field.
    Optional(&'a Atomic<u32>, RangeInclusive<i32>, i32),
    /// A number of bytes.
    Size(&'a Atomic<usize>),
    /// A read-only number that the function computes.
    Gauge(fn() -> usize),
}

impl Sysctl<'_> {
    /// Makes the table's entry, which points to the value and may point into `range`.
    fn entry(self, name: &'static CStr, range: &mut [i32; 3]) -> raw::ctl_table {
        let mut entry = raw::ctl_table {
            procname: name.as_char_ptr(),
            mode: 0o644,
            maxlen: size_of::<u32>() as c_int,
            ..zeroed()
        };
        match self {
            Self::Flag(value) => {
                entry.data = value.as_ptr().cast();
                entry.maxlen = size_of::<bool>() as c_int;
                entry.proc_handler = Some(raw::proc_dobool);
            }
            Self::Any(value) => {
                entry.data = value.as_ptr().cast();
                entry.proc_handler = Some(raw::proc_douintvec);
            }
            Self::Within(value, limits) => {
                *range = [*limits.start(), *limits.end(), 0];
                let [least, most, _] = range;
                entry.data = value.as_ptr().cast();
                entry.extra1 = (&raw mut *least).cast();
                entry.extra2 = (&raw mut *most).cast();
                entry.proc_handler = Some(raw::proc_dointvec_minmax);
            }
            Self::Optional(value, limits, unset) => {
                *range = [*limits.start(), *limits.end(), unset];
                entry.data = value.as_ptr().cast();
                entry.extra1 = (&raw mut *range).cast();
                entry.proc_handler = Some(handle_optional);
            }
            Self::Size(value) => {
                entry.data = value.as_ptr().cast();
                entry.maxlen = SIZE_LEN;
                entry.proc_handler = Some(raw::proc_doulongvec_minmax);
            }
            Self::Gauge(read) => {
                entry.data = read as *mut c_void;
                entry.maxlen = SIZE_LEN;
                entry.mode = 0o444;
                entry.proc_handler = Some(show_gauge);
            }
        }
        entry
    }
}

/// A registered directory of sysctls. Dropping it sleeps.
///
/// # Invariants
///
/// `header` is registered, and points only into the other fields' allocations.
pub struct Sysctls<T> {
    header: *mut raw::ctl_table_header,
    _table: KVec<raw::ctl_table>,
    _ranges: KVec<[i32; 3]>,
    _owner: Arc<T>,
}

// SAFETY: Only the sysctl core reads the table, and the owner is shared as an `Arc` may be.
unsafe impl<T: Send + Sync> Send for Sysctls<T> {}
// SAFETY: A shared reference gives no access to any field.
unsafe impl<T: Send + Sync> Sync for Sysctls<T> {}

impl<T> Sysctls<T> {
    /// Registers the sysctls that `list` finds in `owner`. Anyone may read them, and the
    /// namespace's administrator may write.
    pub fn new<const N: usize>(
        net: &Net,
        path: &CStr,
        owner: Arc<T>,
        list: fn(&T) -> [(&'static CStr, Sysctl<'_>); N],
    ) -> Result<Self> {
        let mut table = KVec::with_capacity(N, GFP_KERNEL)?;
        let mut ranges = KVec::from_elem([0; 3], N, GFP_KERNEL)?;
        for ((name, sysctl), range) in list(&owner).into_iter().zip(&mut ranges) {
            table.push(sysctl.entry(name, range), GFP_KERNEL)?;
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
    // SAFETY: The table outlasts its handlers' calls.
    let mut entry = unsafe { *entry };
    // SAFETY: `Sysctl::entry` stored a function of this type in a gauge's `data`.
    let read = unsafe { core::mem::transmute::<*mut c_void, fn() -> usize>(entry.data) };
    let mut value = read();
    entry.data = (&raw mut value).cast();
    // SAFETY: The copy of the entry points to `value`, which outlives the call.
    unsafe { raw::proc_doulongvec_minmax(&entry, writes, text, len, position) }
}

/// # Safety
///
/// The arguments are a handler's, and `entry` was made from a `Sysctl::Optional`.
unsafe extern "C" fn handle_optional(
    entry: *const raw::ctl_table,
    writes: c_int,
    text: *mut c_void,
    len: *mut usize,
    position: *mut raw::loff_t,
) -> c_int {
    /// `value` keeps this if a write has no number in it.
    const UNCHANGED: i32 = i32::MIN;
    // SAFETY: The table outlasts its handlers' calls.
    let entry = unsafe { *entry };
    // SAFETY: `data` of such an entry is an atomic of the owner, which outlasts the table.
    let stored = unsafe { Atomic::<u32>::from_ptr(entry.data.cast()) };
    // SAFETY: `extra1` of such an entry is one of the ranges, which outlast the table.
    let [least, most, unset] = unsafe { *entry.extra1.cast::<[i32; 3]>() };
    let mut value = match stored.load(Relaxed) {
        _ if writes != 0 => UNCHANGED,
        0 => unset,
        set => set as i32,
    };
    let mut zero = 0i32;
    let entry = raw::ctl_table {
        data: (&raw mut value).cast(),
        extra1: (&raw mut zero).cast(),
        ..entry
    };
    // SAFETY: The copy of the entry points to integers that outlive the call.
    let result = unsafe { raw::proc_dointvec_minmax(&entry, writes, text, len, position) };
    if result != 0 || writes == 0 || value == UNCHANGED {
        return result;
    }
    if value != 0 && !(least..=most).contains(&value) {
        return EINVAL.to_errno();
    }
    stored.store(value.unsigned_abs(), Relaxed);
    0
}

impl<T> Drop for Sysctls<T> {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: By the invariant, `header` is registered. This waits for readers and writers.
        unsafe { raw::unregister_net_sysctl_table(self.header) };
    }
}
