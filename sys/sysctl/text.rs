// SPDX-License-Identifier: GPL-2.0

//! A sysctl whose text Rust reads and writes.

use crate::sys::{self, net::Net, raw};
use core::slice;
use kernel::{error::from_result, prelude::*, sync::Arc};

/// The most text that one read or write handles. A list of every port is shorter.
const LONGEST_TRANSFER: usize = 512 << 10;

/// The value behind a [`TextSysctl`]. In both methods, `position` is the offset in the file.
pub trait TextSetting: Send + Sync + 'static {
    /// Writes the text from `position` on to `buffer`, and returns its length.
    fn read(&self, position: u64, buffer: &mut [u8]) -> usize;
    /// Takes the `text` of one write, which is never empty.
    fn write(&self, position: u64, text: &[u8]) -> Result;
}

/// A registered sysctl file. It must be dropped before its namespace is freed, and that sleeps.
///
/// # Invariants
///
/// `header` is registered with `entry`, whose data is the setting.
pub struct TextSysctl<T> {
    header: *mut raw::ctl_table_header,
    _entry: KBox<raw::ctl_table>,
    _setting: Arc<T>,
}

// SAFETY: Only the sysctl core reads the entry, and the setting is shared as an `Arc` may be.
unsafe impl<T: TextSetting> Send for TextSysctl<T> {}

impl<T: TextSetting> TextSysctl<T> {
    /// Registers the file. Anyone may read it, and the namespace's administrator may write. Sleeps.
    pub fn new(net: &Net, directory: &CStr, name: &'static CStr, setting: Arc<T>) -> Result<Self> {
        sys::might_sleep();
        let entry = raw::ctl_table {
            procname: name.as_char_ptr(),
            data: Arc::as_ptr(&setting).cast_mut().cast(),
            mode: 0o644,
            proc_handler: Some(access::<T>),
            ..pin_init::zeroed()
        };
        let mut entry = KBox::new(entry, GFP_KERNEL)?;
        // SAFETY: The entry and the setting are kept until `drop`.
        let header = unsafe {
            raw::register_net_sysctl_sz(net.as_raw(), directory.as_char_ptr(), &raw mut *entry, 1)
        };
        if header.is_null() {
            return Err(ENOMEM);
        }
        Ok(Self {
            header,
            _entry: entry,
            _setting: setting,
        })
    }
}

impl<T> Drop for TextSysctl<T> {
    fn drop(&mut self) {
        sys::might_sleep();
        // SAFETY: By the invariant the header is registered. This waits for readers and writers.
        unsafe { raw::unregister_net_sysctl_table(self.header) };
    }
}

/// # Safety
///
/// The arguments are those of a `proc_handler`, and `entry` is that of a `TextSysctl<T>`.
unsafe extern "C" fn access<T: TextSetting>(
    entry: *const raw::ctl_table,
    writes: c_int,
    text: *mut c_void,
    len: *mut usize,
    position: *mut raw::loff_t,
) -> c_int {
    // SAFETY: The entry's data is the setting, which is kept while the entry is registered.
    let setting = unsafe { &*(*entry).data.cast::<T>() };
    // SAFETY: The sysctl core lends both to this call alone.
    let (len, position) = unsafe { (&mut *len, &mut *position) };
    // SAFETY: The core has allocated and initialised `len` bytes at `text` for this call.
    let text = unsafe { slice::from_raw_parts_mut(text.cast::<u8>(), LONGEST_TRANSFER.min(*len)) };
    from_result(|| {
        let start = u64::try_from(*position)?;
        *len = match text {
            [] => 0,
            _ if writes == 0 => setting.read(start, text),
            _ => setting.write(start, text).map(|()| text.len())?,
        };
        *position = position.saturating_add(raw::loff_t::try_from(*len)?);
        Ok(0)
    })
}
