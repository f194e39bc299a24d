// SPDX-License-Identifier: GPL-2.0

//! Finds the SMC option in a packet, and appends it.

use crate::{
    clc::tcp_option::{self, Presence, MAX_OPTIONS},
    sys::raw,
};

/// Runs `read` on a copy of the packet's TCP options.
///
/// # Safety
///
/// `skb` has a whole TCP header in its linear part, at its transport offset.
pub(super) unsafe fn with_options<R>(skb: *const raw::sk_buff, read: impl FnOnce(&[u8]) -> R) -> R {
    let mut options = [0; MAX_OPTIONS];
    // SAFETY: The header is there, and its four bits of length keep the options within `options`.
    let len = unsafe { raw::rs_skb_copy_tcp_options(skb, options.as_mut_ptr()) };
    read(options.get(..len).unwrap_or_default())
}

/// Returns whether the packet has the option, or else room for it.
///
/// # Safety
///
/// `skb` has a whole TCP header in its linear part, at its transport offset.
pub(super) unsafe fn presence(skb: *const raw::sk_buff) -> Presence {
    // SAFETY: The packet has a whole TCP header at its transport offset.
    unsafe { with_options(skb, tcp_option::find) }
}

/// A SYN or SYN-ACK on its way out that lacks the option, and could have it.
///
/// # Invariants
///
/// The packet is ours to change, and ends with a TCP header that has `room` for more options.
pub(super) struct Segment {
    skb: *mut raw::sk_buff,
    room: usize,
}

impl Segment {
    /// Returns `None` unless the packet is such a segment. Some packets pass the hook twice, as in
    /// a VRF or a tunnel, and give `None` the second time.
    ///
    /// # Safety
    ///
    /// `skb` is at `LOCAL_OUT`, and stays the caller's while the result lives.
    pub(super) unsafe fn new(skb: *mut raw::sk_buff) -> Option<Self> {
        // SAFETY: At `LOCAL_OUT` a packet has its IP header.
        if !unsafe { raw::rs_skb_is_bare_syn(skb) } {
            return None;
        }
        let room_in = |options: &[u8]| {
            (tcp_option::find(options) == Presence::Fits)
                .then_some(MAX_OPTIONS.saturating_sub(options.len()))
        };
        // SAFETY: That check has found the whole TCP header in the linear part.
        let room = unsafe { with_options(skb, room_in) }?;
        Some(Self { skb, room })
    }

    /// Appends the option that `choose` returns for the header's free room, if `is_wanted` agrees.
    /// `is_wanted` is told whether there is the memory for it. Returns false if the option is
    /// wanted but couldn't be added.
    pub(super) fn append_if(
        self,
        choose: fn(usize) -> &'static [u8],
        is_wanted: impl FnOnce(bool) -> bool,
    ) -> bool {
        let Self { skb, room } = self;
        let option = choose(room);
        let len = option.len().min(room) as u32 & !3;
        // SAFETY: The packet is ours to change.
        let has_memory = unsafe { raw::rs_skb_cow_head(skb, len) };
        if !is_wanted(has_memory) {
            return true;
        }
        if has_memory {
            // SAFETY: The header and the buffer both have the room, and no clone uses that.
            unsafe { raw::rs_skb_add_tcp_option(skb, option.as_ptr(), len) };
        }
        has_memory
    }
}
