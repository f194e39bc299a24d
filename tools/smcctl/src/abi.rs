// SPDX-License-Identifier: GPL-2.0

//! The constants and structures of the kernel's headers that `abi.h` lists.

#[allow(dead_code, non_camel_case_types)]
mod generated;

pub use generated::*;

/// A C structure that is exchanged with the kernel as bytes.
///
/// # Safety
///
/// Any bytes of its size must be a valid value of the type.
pub unsafe trait Structure: Copy {
    fn zeroed() -> Self {
        // SAFETY: Any bytes are a valid `Self`, so zeros are too.
        unsafe { std::mem::zeroed() }
    }

    /// Reads the structure from the start of `bytes`, if they are long enough.
    fn read(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.get(..size_of::<Self>())?;
        // SAFETY: `bytes` has the size of `Self`, and any bytes are a valid `Self`.
        Some(unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() })
    }
}

macro_rules! impl_structure {
    ($($name:ty),*) => {$(
        // SAFETY: Each of the listed types consists of integers only.
        unsafe impl Structure for $name {}
    )*};
}

impl_structure!(
    inet_diag_msg,
    smc_diag_conninfo,
    smc_diag_fallback,
    smc_diag_lgrinfo,
    smc_diag_msg,
    smc_rs_diag_stream,
    smc_rs_info,
    libc::ifaddrmsg,
    libc::ifinfomsg,
    libc::tcp_info
);
