// SPDX-License-Identifier: GPL-2.0

//! The arguments of `setsockopt` and `getsockopt`.

use super::{Sock, TcpState};
use crate::sys::{self, raw};
use core::{marker::PhantomData, slice};
use kernel::{prelude::*, uaccess::UserSlice};

/// The options that concern SMC.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OptionName {
    Smc(i32),
    Cork,
    NoDelay,
    UserTimeout,
    UnsentLowWater,
    Info,
    MappedReceive,
    UpperLayer,
    Repair,
    Signature,
    IpsecPolicy,
    Pacing,
    Timestamps,
    Filter,
    Delay,
    Other,
}

impl OptionName {
    fn of(level: c_int, name: c_int) -> Self {
        match (level as u32, name as u32) {
            (raw::SOL_SMC, _) => Self::Smc(name),
            (raw::SOL_TCP, raw::TCP_CORK) => Self::Cork,
            (raw::SOL_TCP, raw::TCP_NODELAY) => Self::NoDelay,
            (raw::SOL_TCP, raw::TCP_USER_TIMEOUT) => Self::UserTimeout,
            (raw::SOL_TCP, raw::TCP_NOTSENT_LOWAT) => Self::UnsentLowWater,
            (raw::SOL_TCP, raw::TCP_INFO) => Self::Info,
            (raw::SOL_TCP, raw::TCP_ZEROCOPY_RECEIVE) => Self::MappedReceive,
            (raw::SOL_TCP, raw::TCP_ULP) => Self::UpperLayer,
            (raw::SOL_TCP, raw::TCP_REPAIR) => Self::Repair,
            (raw::SOL_TCP, raw::TCP_MD5SIG | raw::TCP_MD5SIG_EXT | raw::TCP_AO_ADD_KEY) => {
                Self::Signature
            }
            (raw::SOL_IP, raw::IP_XFRM_POLICY | raw::IP_IPSEC_POLICY)
            | (raw::SOL_IPV6, raw::IPV6_XFRM_POLICY | raw::IPV6_IPSEC_POLICY) => Self::IpsecPolicy,
            (raw::SOL_TCP, raw::TCP_TX_DELAY) => Self::Delay,
            (raw::SOL_SOCKET, raw::SO_MAX_PACING_RATE) => Self::Pacing,
            (raw::SOL_SOCKET, raw::SO_ATTACH_FILTER | raw::SO_ATTACH_BPF) => Self::Filter,
            (
                raw::SOL_SOCKET,
                raw::SO_TIMESTAMP_OLD
                | raw::SO_TIMESTAMP_NEW
                | raw::SO_TIMESTAMPNS_OLD
                | raw::SO_TIMESTAMPNS_NEW
                | raw::SO_TIMESTAMPING_OLD
                | raw::SO_TIMESTAMPING_NEW,
            ) => Self::Timestamps,
            _ => Self::Other,
        }
    }
}

/// The arguments of a call of `setsockopt`.
///
/// # Invariants
///
/// `value` is the caller's, and valid for `len` bytes if it is a kernel pointer.
pub struct SetOption<'a> {
    pub(super) level: c_int,
    pub(super) number: c_int,
    pub(super) value: raw::sockptr_t,
    pub(super) len: c_uint,
    pub(super) call: PhantomData<&'a ()>,
}

impl SetOption<'_> {
    pub fn name(&self) -> OptionName {
        OptionName::of(self.level, self.number)
    }

    /// Returns the value as an integer, or `None` if it can't be read as one.
    pub fn integer(&self) -> Option<i32> {
        self.checked_integer().ok()
    }

    /// Returns the value as an integer, or the error that `setsockopt` should report.
    pub fn checked_integer(&self) -> Result<i32> {
        let mut value = 0i32;
        if self.len < 4 {
            return Err(EINVAL);
        }
        // SAFETY: By the invariant four bytes are there, or the copy from user space fails.
        let missed = unsafe { raw::rs_copy_from_sockptr((&raw mut value).cast(), self.value, 4) };
        if missed != 0 {
            return Err(EFAULT);
        }
        Ok(value)
    }
}

/// The arguments of a call of `getsockopt`.
pub struct GetOption<'a> {
    pub(super) level: c_int,
    pub(super) number: c_int,
    pub(super) value: UserPtr,
    pub(super) len: UserPtr,
    pub(super) call: PhantomData<&'a ()>,
}

/// What `TCP_INFO` should say in place of TCP's own figures.
pub struct StreamCounts {
    pub state: TcpState,
    pub sent: u64,
    pub acknowledged: u64,
    pub received: u64,
    pub unsent: u32,
    /// The number of a listener's children that TCP no longer counts.
    pub held: u32,
}

impl GetOption<'_> {
    pub fn name(&self) -> OptionName {
        OptionName::of(self.level, self.number)
    }

    /// Answers with as much of `bytes` as the caller has room for.
    pub fn reply(&self, bytes: &[u8]) -> Result {
        let (mut reader, mut writer) = UserSlice::new(self.len, 4).reader_writer();
        let room = usize::try_from(reader.read::<i32>()?).map_err(|_| EINVAL)?;
        let bytes = bytes.get(..room).unwrap_or(bytes);
        writer.write(&i32::try_from(bytes.len())?)?;
        UserSlice::new(self.value, bytes.len())
            .writer()
            .write_slice(bytes)
    }

    /// Answers `TCP_ZEROCOPY_RECEIVE`: nothing could be mapped, and `unread` bytes need a `recv`.
    pub fn reply_with_nothing_mapped(&self, unread: u32) -> Result {
        let mut request: raw::tcp_zerocopy_receive = pin_init::zeroed();
        let len = usize::try_from(UserSlice::new(self.len, 4).reader().read::<i32>()?)?;
        if len < core::mem::offset_of!(raw::tcp_zerocopy_receive, recv_skip_hint) {
            return Err(EINVAL);
        }
        let len = len.min(size_of_val(&request));
        // SAFETY: The bytes lie in `request`, which is integers without padding.
        let bytes = unsafe { slice::from_raw_parts_mut((&raw mut request).cast(), len) };
        UserSlice::new(self.value, len).reader().read_slice(bytes)?;
        let reply = raw::tcp_zerocopy_receive {
            address: request.address,
            copybuf_address: request.copybuf_address,
            recv_skip_hint: unread,
            inq: unread,
            ..pin_init::zeroed()
        };
        // SAFETY: The bytes lie in `reply`, which is integers without padding.
        self.reply(unsafe { slice::from_raw_parts((&raw const reply).cast(), len) })
    }

    /// Answers `TCP_INFO` with TCP's own figures, except for those in `counts`. Sleeps.
    pub fn reply_with_info(&self, sock: &Sock, counts: &StreamCounts) -> Result {
        sys::might_sleep();
        let mut info: raw::tcp_info = pin_init::zeroed();
        // SAFETY: It is a TCP sock, and `tcp_get_info` takes its lock itself.
        unsafe { raw::tcp_get_info(sock.as_raw(), &mut info) };
        info.tcpi_state = counts.state as u8;
        info.tcpi_unacked = info.tcpi_unacked.saturating_add(counts.held);
        info.tcpi_bytes_sent = counts.sent;
        info.tcpi_bytes_acked = counts.acknowledged;
        info.tcpi_bytes_received = counts.received;
        info.tcpi_notsent_bytes = counts.unsent;
        // SAFETY: `tcp_get_info` has initialised every byte of `info`.
        self.reply(unsafe { slice::from_raw_parts((&raw const info).cast(), size_of_val(&info)) })
    }
}
